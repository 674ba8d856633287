"""The automatic choice for the most probable assignment where the junction tree is too slow."""

import contextlib
import dataclasses
import math

import numpy as np

from fgraph._support.types import Array
from fgraph.errors import TooLargeError
from fgraph.factors.kinds import DISTANCES, LOGICAL
from fgraph.graph.model import Model, Values, peaks_of
from fgraph.solvers import costs
from fgraph.solvers.base import Answer, Query, is_proven
from fgraph.solvers.budget import (
    DEFAULT_SECONDS,
    Budget,
    message_sweep_seconds,
    require_time_for_tables,
)
from fgraph.solvers.local.effort import UNSETTLED, Effort, possible_in_tables, with_extra_states
from fgraph.solvers.local.expansion import exact_cut, make_moves
from fgraph.solvers.local.landscape import building_seconds
from fgraph.solvers.local.local_search import improve
from fgraph.solvers.local.neighbourhoods import as_tables, sum_of_peaks
from fgraph.solvers.magnitudes import extremes_of
from fgraph.solvers.passing.bp import BP
from fgraph.solvers.passing.compiled import layout_of
from fgraph.solvers.passing.trws import TRWS
from fgraph.solvers.rewriting import lowered
from fgraph.solvers.search.feasibility import NONE_FOUND, best_alone, possible_states
from fgraph.solvers.separately import solve_separately

_LIKELY_SHARE = 0.25
_FEWEST_PASSES = 5  # over the tables of logical factors, that the budget must buy
_LARGE_MESSAGES = 2**21  # entries; from here on memory sets the pace, and float32 nearly halves it
_LARGEST_IN_FLOAT32 = 2.0**20
_FIRST_SWEEPS, _FRUSTRATED_GAP, _PENALISED_GAP = 8, 0.12, 200  # see _first_sweeps
_LANDSCAPES = 10  # the time to lay out so many, for annealing to be worth a try after TRW-S
_LARGE_SWEEP = 2e-4  # of the budget: with sweeps this slow, they are the best use of the time


def best_assignment(query: Query) -> Answer:
    """A cut if that is exact, else TRW-S, then moves and local search."""
    if query.model.is_plain:
        answer = _best_found(_without_needless_penalties(query))
    elif query.seconds_left > costs.SECONDS_PER_SEARCH * query.n_rows * query.n_parts:
        return solve_separately(query, best_assignment)
    else:
        has_logic = len(query.model.structure.factors_of(*LOGICAL)) > 0
        answer = (BP(damping=0.5) if has_logic else TRWS()).solve(query)
    if query.initial_states is not None:
        _keep_better(answer, query.model, query.initial_states)
    return answer


def _keep_better(answer: Answer, model: Model, states: Array) -> None:
    assert answer.states is not None
    states = np.ascontiguousarray(np.broadcast_to(states, answer.states.shape))
    scores, parts = model.log_scores(states), model.structure.parts
    is_better = scores > answer.value
    is_taken = is_better.repeat(np.diff(parts.variable_start), axis=1) if parts else is_better
    answer.states = np.where(is_taken, states, answer.states)
    answer.value = np.where(is_better, scores, answer.value)


def _without_needless_penalties(query: Query) -> Query:
    """If some assignment pays no huge penalty, all can be zeros, which suit search better."""
    if query.penalty == math.inf:
        return query
    values, data = query.model.values, query.model.values.common.data
    hard = np.where(np.abs(data) > query.penalty / 2, np.copysign(np.inf, data), data)
    model = query.model._replace(values=Values(values.table_of, values.common._replace(data=hard)))
    found = possible_states(model, best_alone(model)[1], query.seconds_left / 3, effort=1 / 3)[1]
    is_possible = found is not None and model.log_scores(found[None]).item() > -math.inf
    return dataclasses.replace(query, model=model) if is_possible else query


def _best_found(query: Query) -> Answer:
    try:
        require_time_for_tables(query, _FEWEST_PASSES, DEFAULT_SECONDS)
        model = lowered(query.model, maximise=True).model
    except TooLargeError:
        return _without_tables(query)
    own = dataclasses.replace(query, model=model)
    is_pairwise = np.diff(model.structure.scope_start).max(initial=0) <= 2
    answer = exact_cut(own, model) if is_pairwise and _is_binary(model) else None
    answer = answer or _search(own, query.model, is_pairwise, _rival(query, model))
    assert answer.states is not None
    answer.states = np.ascontiguousarray(answer.states[:, : len(query.model.structure.n_states)])
    answer.value = query.model.log_scores(answer.states)
    answer.culprit = lowered(query.model, maximise=True).original_variables(answer.culprit)
    return answer


def _without_tables(query: Query) -> Answer:
    """Where the logical factors are too large to write out, annealing may still count them."""
    answer = BP(damping=0.5).solve(query.within(0.5))
    if answer.states is not None and not answer.is_optimal().item():
        effort = Effort(query.model, Budget(query, 0.95), answer.upper_bound.item())
        effort.offer(answer.states[0])
        with contextlib.suppress(TooLargeError):
            if effort.budget.left > 2 * building_seconds(query.model):
                _improve(answer, effort, None)
    return answer


def _improve(answer: Answer, effort: Effort, promise: Array | None, anneals: bool = True) -> None:
    answer.converged[:] = improve(effort, promise, anneals=anneals)
    if effort.best_score > -math.inf:
        answer.states, answer.value = effort.best[None], np.array([[effort.best_score]])
        answer.warning = None if answer.converged.item() else UNSETTLED
    answer.solver += " + LocalSearch"


def _rival(query: Query, chains: Model) -> Array | None:
    """The caller's start or, on codes and other logical models, a decoder's answer, which is often
    one that no local move reaches."""
    initial = query.initial_states
    if chains is query.model:
        return None if initial is None else initial[0]
    decoder = BP("parallel", damping=0.2, tol=0, max_iter=100, stop_when_feasible=True)
    rivals = [] if initial is None else [initial]
    if not query.model.structure.has_global_constraints:
        found = decoder.solve(dataclasses.replace(query.within(0.3), progress=None)).states
        rivals = rivals if found is None else [found, *rivals]
    scores = [query.model.log_scores(states).item() for states in rivals]
    if max(scores, default=-math.inf) == -math.inf:
        return None
    return with_extra_states(chains, rivals[np.argmax(scores)][0])


def _is_binary(model: Model) -> bool:
    structure = model.structure
    if model.allowed is None:
        return bool(structure.n_states.max(initial=0) <= 2)
    return bool(np.add.reduceat(model.allowed, structure.state_start[:-1], dtype=int).max() <= 2)


def _search(query: Query, given: Model, is_pairwise: bool, rival: Array | None) -> Answer:
    model, budget = query.model, Budget(query, 0.98)
    sweep_seconds = message_sweep_seconds(model)
    is_large = sweep_seconds > _LARGE_SWEEP * budget.total
    cuts = is_pairwise and len(model.structure.factors_of(*DISTANCES)) > 0
    share = 0.15
    if is_large:
        polish = costs.SECONDS_PER_POLISHED_STATE * model.structure.state_start[-1] if cuts else 0
        share = 0.97 - min(polish / max(budget.total, 1e-9), 0.45)
    answer, is_frustrated = _first_sweeps(query, budget) if is_large else (None, False)
    if answer is None or not (is_frustrated or answer.is_optimal().item()):
        start = query.start if answer is None else answer.state
        sweeps = None if budget.is_timed else budget.sweeps(model, share)
        answer = _pass_messages(dataclasses.replace(query, start=start), share, sweeps)
    assert answer.states is not None
    states, bound = answer.states[0], answer.upper_bound.item()
    if bound == -math.inf or is_proven(answer.value.item(), bound):
        return answer
    budget.charge(min(sweep_seconds * answer.iterations.item(), share * budget.total))
    messages = answer.state.warm_start("messages")
    promise = messages.in_given_order(messages.beliefs[0])
    if rival is not None and model.log_scores(rival[None]) > answer.value:
        states[:] = rival
    elif answer.value.item() == -math.inf:
        outcome, found = possible_in_tables(given, model, promise, budget.clock_left)
        if found is None:
            answer.upper_bound[:] = -math.inf if outcome == "impossible" else bound
            answer.warning, answer.converged[:] = NONE_FOUND, False
            return answer
        states[:] = found
    query.offer(states, bound)
    cuts = cuts and _attracts(model)
    if cuts and budget.left > 3 * sweep_seconds:
        make_moves(_among_likely_states(model, states, promise), states, budget)
        answer.solver += " + Expansion"
    if cuts and budget.left > 10 * sweep_seconds:
        make_moves(model, states, budget)
    if is_frustrated or budget.left > 30 * sweep_seconds:
        with contextlib.suppress(TooLargeError):
            effort = Effort(given, budget, bound, as_tables(model, True))
            effort.offer(states)
            anneals = is_frustrated or budget.left > _LANDSCAPES * building_seconds(given)
            _improve(answer, effort, promise, anneals)
            return answer
    score = model.log_scores(states[None]).item()
    answer.converged |= is_proven(score, bound)
    if not answer.converged.item():
        answer.warning = (
            f"the budget ran out with the score {bound - score:.3g} below a bound that was still "
            "falling; a longer time_limit may improve both"
        )
    return answer


def _attracts(model: Model) -> bool:
    """Whether most distance factors prefer near states, as cuts and TRW-S need."""
    weights = model.values.first_values(model.structure.factors_of(*DISTANCES))
    return bool(4 * np.count_nonzero(weights < 0) < len(weights))


def _first_sweeps(query: Query, budget: Budget) -> tuple[Answer | None, bool]:
    """A few sweeps of TRW-S, and whether they end so far from their bound that annealing is the
    better use of the time. A random assignment gives the scale, unless it pays penalties.
    How far the bound has fallen limits it then."""
    model = query.model
    if _attracts(model) or building_seconds(model) > budget.left / 3:
        return None, False
    seconds = message_sweep_seconds(model)
    sweeps = min(max(int(0.02 * budget.total / seconds), 2), _FIRST_SWEEPS)
    answer = _pass_messages(query, 0.1, sweeps)
    budget.charge(3 * seconds)  # for the layout and the decoding
    guess = np.random.default_rng(0).integers(model.structure.n_states, dtype=np.int32)
    bound, chance = answer.upper_bound.item(), model._replace(allowed=None).log_scores(guess[None])
    scale = bound - chance.item()
    if scale < math.inf and len(model.structure.factors_of(*DISTANCES)) == 0:
        scale = min(scale, _PENALISED_GAP * (sum_of_peaks(model) - bound))
    return answer, bound - answer.value.item() >= _FRUSTRATED_GAP * scale


def _pass_messages(query: Query, share: float, sweeps: int | None) -> Answer:
    is_large = layout_of(query.model.structure).message_size > _LARGE_MESSAGES
    fits = extremes_of(query.model).largest <= _LARGEST_IN_FLOAT32
    dtype = "float32" if is_large and fits else query.dtype
    return TRWS(max_iter=sweeps).pass_messages(
        dataclasses.replace(query.within(share), dtype=dtype)
    )


def _among_likely_states(model: Model, states: Array, beliefs: Array) -> Model:
    """Most states are far below their variable's best, and leaving them out shrinks every cut."""
    start, n_states = model.structure.state_start[:-1], model.structure.n_states
    with np.errstate(invalid="ignore"):
        deficit = peaks_of(beliefs, start, n_states) - beliefs
    sample = np.sort(deficit[:: len(deficit) // 5000 * 2 + 1])
    allowed = (deficit <= sample[int(_LIKELY_SHARE * len(sample))]) & (deficit < np.inf)
    allowed[start + states] = True
    return model._replace(allowed=allowed)

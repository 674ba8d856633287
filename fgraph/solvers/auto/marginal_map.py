"""The automatic choice for marginal MAP where no constrained order is affordable.

1. The most probable assignment of all the variables is the first candidate.
2. Mini-buckets give a bound, and a second candidate.
3. Local search improves them.
4. If the sum was too costly for the search to compute, it is computed or estimated at the end.
"""

import dataclasses
import math

import numpy as np

from fgraph._support.types import Array
from fgraph.errors import TooLargeError
from fgraph.graph.model import Model, peak_states
from fgraph.graph.observed import observe, with_mask
from fgraph.solvers import costs
from fgraph.solvers.base import NO_STATE, Answer, Query, Solver, is_proven
from fgraph.solvers.budget import DEFAULT_SECONDS, Budget, require_time_for_tables
from fgraph.solvers.exact.elimination import ExactPlan, maximised_variables, reduced_plan
from fgraph.solvers.exact.mixed_bound import relaxation
from fgraph.solvers.local.marginal_search import MarginalSearch
from fgraph.solvers.local.neighbourhoods import as_tables
from fgraph.solvers.rewriting import Lowered, with_factors
from fgraph.solvers.separately import solve_separately

_FEWEST_PASSES = 20  # over the model, without time for which nothing is searched


def best_of_asked(query: Query, auto: Solver) -> Answer:
    structure = query.model.structure
    each = costs.SECONDS_PER_SEARCH * query.n_parts
    each += costs.SECONDS_PER_CLUSTERED_FACTOR * (len(structure.kind) + len(structure.n_states))
    if query.seconds_left < _FEWEST_PASSES * each * query.n_rows:
        return _projected(query, auto)
    if not query.model.is_plain:
        answer = solve_separately(query, auto.marginal_map)
        answer.optimal = is_proven(answer.lower_bound, answer.upper_bound)  # not by an estimate
        return answer
    try:
        require_time_for_tables(query, _FEWEST_PASSES, DEFAULT_SECONDS)
        plan = _plan_of_tables(query)
    except TooLargeError:
        return _projected(query, auto)
    return _searched(query, plan, auto)


def _plan_of_tables(query: Query) -> ExactPlan:
    assert query.asked is not None
    plan = reduced_plan(query.model, False, query.asked, query.seconds_left / 20)
    model, is_maximised = as_tables(query.model, False), maximised_variables(plan, query.asked)
    return dataclasses.replace(
        plan, original=model, lowered=Lowered(model), is_maximised=is_maximised
    )


def _most_probable(query: Query, model: Model, auto: Solver) -> Answer:
    def offer(states: Array | None, bound: float) -> None:
        query.offer(states)

    is_same = model.structure.n_states.shape == query.model.structure.n_states.shape
    return auto.solve(
        dataclasses.replace(
            query,
            model=model,
            task="most_probable",
            asked=None,
            initial_states=query.initial_states if is_same else None,
            start=NO_STATE,
            on_offer=offer if query.on_offer else None,
        )
    )


def _log_z_given(query: Query, states: Array, auto: Solver) -> Answer:
    """`states` has a row for each of the query's."""
    assert query.asked is not None
    ids = np.flatnonzero(query.asked)
    own = states[0, ids] if query.model.n_rows is None else states[:, ids]
    model = with_mask(observe(query.model, ids, own))
    return auto.solve(
        dataclasses.replace(
            query,
            model=model,
            task="log_z",
            asked=None,
            initial_states=None,
            start=NO_STATE,
            on_offer=None,
        )
    )


def _projected(query: Query, auto: Solver) -> Answer:
    """A sum is at most its largest term times the number of its terms."""
    assert query.asked is not None
    structure = query.model.structure
    answer = _most_probable(query.within(0.7), query.model, auto)
    assert answer.states is not None
    terms = np.append(0, np.where(query.asked, 0, np.log(structure.n_states)).cumsum())
    answer.upper_bound = answer.upper_bound + (
        np.diff(terms[structure.parts.variable_start]) if structure.parts else terms[-1]
    )
    return _summed(query, answer, [], auto)


def _summed(query: Query, answer: Answer, rivals: list[Array], auto: Solver) -> Answer:
    """Replaces a value that is only a part of the sum by the whole, and then keeps the best of the
    answer, its `rivals` and the caller's start."""
    assert answer.states is not None
    own, parts, bound = answer.states, query.model.structure.parts, answer.upper_bound
    if query.initial_states is not None:
        rivals = [*rivals, np.broadcast_to(query.initial_states, own.shape)]
    candidates = [own, *(states for states in rivals if (states != own)[:, query.asked].any())]
    answer.lower_bound = answer.value
    for done, states in enumerate(candidates):
        summed = _log_z_given(query.within(0.95 / (len(candidates) - done)), states, auto)
        if states is own:  # an estimate does not make an impossible assignment possible
            is_better = (answer.value > -np.inf) | summed.exact[:, None]
            lower, answer.exact = np.maximum(answer.value, summed.lower_bound), summed.exact
        else:
            is_better, lower = summed.value > answer.value, summed.lower_bound
            answer.exact = answer.exact & (summed.exact | ~is_better.any(axis=1))
        is_taken = is_better.repeat(np.diff(parts.variable_start), axis=1) if parts else is_better
        answer.states = np.where(is_taken, states, answer.states)
        answer.value = np.where(is_better, summed.value.clip(lower, bound), answer.value)
        answer.lower_bound = np.where(is_better, lower, answer.lower_bound)
        answer.converged = answer.converged & summed.converged
        answer.warning = answer.warning or summed.warning
        names = f"{answer.solver} + {summed.solver}".split(" + ")
        answer.solver = " + ".join(dict.fromkeys(names))
    answer.optimal = is_proven(answer.lower_bound, bound)
    return answer


def _searched(query: Query, plan: ExactPlan, auto: Solver) -> Answer:
    model, reduced, is_maximised = plan.original, plan.reduced, plan.is_maximised
    assert is_maximised is not None and query.asked is not None
    n_variables = len(query.asked)
    relevant = with_factors(model, np.flatnonzero(reduced.active))
    joint = _most_probable(query.within(0.45), relevant, auto)
    assert joint.states is not None
    if joint.value.item() == -math.inf:
        joint.states, joint.exact[:] = joint.states[:, :n_variables], False
        joint.upper_bound[joint.upper_bound > -np.inf] = np.inf
        joint.culprit[joint.culprit >= n_variables] = -1
        return joint
    terms = np.log(reduced.size[~is_maximised].clip(1)).sum() + reduced.dropped_log.sum()
    bound = joint.upper_bound.item() + terms

    budget = Budget(query, 0.97, DEFAULT_SECONDS)
    search = MarginalSearch(plan, budget)
    if not search.is_exact and budget.is_timed:
        budget.total *= 0.6
    search.bound = bound
    search.evaluate(joint.states[0])
    if query.initial_states is not None:
        search.evaluate(np.append(query.initial_states[0], joint.states[0, n_variables:]))
    rival = None
    if not search.is_over:
        own = dataclasses.replace(query, model=model, asked=is_maximised)
        relaxed = relaxation(own, is_maximised, budget, 0.2 * budget.left)
        search.bound, search.promise = min(bound, relaxed.bound), relaxed.beliefs
        query.offer(None, search.bound)
        rival = search.evaluate(
            peak_states(model, np.where(search.is_alive, relaxed.beliefs, -np.inf))
        )
        search.fuse(rival.states)
    has_settled = search.run()

    score, name = search.best.score, f"{joint.solver} + MarginalSearch"
    answer = Answer.of_one(name, (score, score, search.bound), has_settled, 1, search.steps)
    answer.states, answer.exact[:] = search.best.states[None, :n_variables], True
    if not search.has_climbed:
        answer.warning = (
            "the budget ran out early in the search; a longer time_limit may improve it"
        )
    if search.is_exact:
        return answer
    rivals = [rival.states[None, :n_variables]] if rival and rival.score > -math.inf else []
    return _summed(query, answer, rivals, auto)

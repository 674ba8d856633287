"""The automatic choice for marginals and log Z, where the junction tree cannot afford them."""

import contextlib
import dataclasses
import math

import numpy as np

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError, TooLargeError
from fgraph.factors.kinds import LOGICAL, Code
from fgraph.graph.model import Model
from fgraph.solvers import costs
from fgraph.solvers.auto.counting import counted, may_be_counted
from fgraph.solvers.auto.estimates import improved, with_unweighed_modes
from fgraph.solvers.auto.modes import has_rival, may_have_modes
from fgraph.solvers.base import Answer, Query
from fgraph.solvers.budget import DEFAULT_SECONDS, Budget, require_time_for_tables
from fgraph.solvers.exact.mini_buckets import Refinement
from fgraph.solvers.local.mean_field import MeanField
from fgraph.solvers.passing.bp import BP
from fgraph.solvers.passing.schedules import is_one_forest
from fgraph.solvers.rewriting import lowered
from fgraph.solvers.sampling.chains import MarkovChains
from fgraph.solvers.sampling.islands import Sampler
from fgraph.solvers.sampling.replicas import Replicas
from fgraph.solvers.search.feasibility import has_constraints
from fgraph.solvers.separately import solve_separately

_TOLERANCE = 1e-3  # below the usual error of the approximation itself
_MOST_CONSTANTS = 32
_SETTLED = 0.03  # if larger clusters move no marginal by more, sampling has little to add
_PASSES_FOR_CLUSTERS, _PASSES_FOR_BOUNDS = 80, 8  # that the budget must buy to make them worthwhile


def approximate_marginals(query: Query) -> Answer:
    """Counting if hard constraints may make that quick, and otherwise an estimate."""

    def by_counting(one: Query) -> Answer:
        answer, samplers = counted(one)
        return answer or _estimated(one, samplers)

    goes_by_row = query.model.is_plain or _affordable_passes(query) >= _PASSES_FOR_CLUSTERS
    if goes_by_row and may_be_counted(query):
        return solve_separately(query, by_counting)
    return _estimated(query, [])


def _estimated(query: Query, samplers: list[Sampler]) -> Answer:
    """Message passing, between clusters if they are affordable, and sampling where it may err."""
    passes = _affordable_passes(query)
    if passes >= _PASSES_FOR_CLUSTERS:
        with contextlib.suppress(TooLargeError):
            return solve_separately(query, lambda one: _by_clusters(one, samplers))
    if samplers:
        return _by_bp_and_sampling(query, samplers)
    if not (may_have_modes(query.model) or _is_worth_sampling(query)):
        return _by_bp_and_bounds(query, passes)
    if _affords_sampling(query):
        return solve_separately(query, lambda one: _by_bp_and_sampling(one, []))
    return with_unweighed_modes(_by_bp_and_bounds(query, passes))


def _is_worth_sampling(query: Query) -> bool:
    """On one graph with logical factors. Samplers get nowhere among parity checks."""
    structure = query.model.structure
    if not query.model.is_plain:
        return False
    has_rules = len(structure.factors_of(*LOGICAL)) and not len(structure.factors_of(Code.PARITY))
    return bool(has_rules) and affords_bounds(query)


def _affords_sampling(query: Query) -> bool:
    budget = Budget(query, 0.75 / (max(query.n_rows, 1) if query.time_limit < math.inf else 1))
    if query.task == "marginals" and MarkovChains.suits(query, budget):
        return True
    return Replicas.suits(query, budget) or affords_bounds(query)


def affords_bounds(query: Query) -> bool:
    """Along with sampling, which gets most of the budget."""
    passes = _affordable_passes(query)
    if not passes:
        with contextlib.suppress(TooLargeError):
            require_time_for_tables(query, _PASSES_FOR_CLUSTERS, DEFAULT_SECONDS)
            tables = lowered(query.model, maximise=False).model
            passes = _affordable_passes(dataclasses.replace(query, model=tables))
    return passes >= 4 * _PASSES_FOR_BOUNDS


def _affordable_passes(query: Query) -> float:
    """Logical factors would become chains, which BP solves without loss and clusters cut."""
    structure = query.model.structure
    if len(structure.factors_of(*LOGICAL)):
        return 0
    seconds = costs.SECONDS_PER_CLUSTERED_FACTOR * len(structure.kind)
    seconds += costs.SECONDS_PER_CLUSTERED_PART * query.n_parts
    seconds += costs.SECONDS_PER_CLUSTERED_ENTRY * structure.table_sizes().sum()
    budget = Budget(query)
    return float(budget.total / seconds / (max(query.n_rows, 1) if budget.is_timed else 1))


def _by_bp(query: Query, share: float = 1.0) -> Answer:
    """Undamped is fastest where it works; where it does not, damping carries on from there."""
    tolerance = 1e-6 if query.dtype == "float64" else 1e-4
    budget = Budget(query)
    sweeps = None if budget.is_timed else budget.sweeps(query.model, 0.4 * share)
    if query.model.structure.has_global_constraints:  # whose parallel sweeps swing unless damped
        return BP(damping=0 if is_one_forest(query.model) else 0.3, tol=tolerance).solve(query)
    first = BP(tol=tolerance, max_iter=min(sweeps or 200, 200)).solve(query.within(0.4))
    if first.warning is None or budget.clock_left < 2 * budget.spent / first.iterations.max(
        initial=1
    ):
        return first
    again = dataclasses.replace(query, start=first.state)
    second = BP(damping=0.5, tol=tolerance, max_iter=sweeps).solve(again)
    second.iterations = first.iterations + second.iterations
    second.updates = first.updates + second.updates
    return second


def _by_bp_and_bounds(query: Query, passes: float) -> Answer:
    if query.task != "log_z" or passes < _PASSES_FOR_BOUNDS:
        return _by_bp(query)
    answer = _by_bp(query.within(0.5))
    with contextlib.suppress(TooLargeError):
        _add_bounds(query, answer, solve_separately(query, _bounds))
    return answer


def _by_clusters(query: Query, samplers: list[Sampler]) -> Answer:
    budget, refinement = Budget(query, 0.97), Refinement(query, False, _TOLERANCE, None)
    share = 0.08 if samplers else 0.2  # clusters tell little about a formula
    may_be_easy = (
        query.task == "marginals"
        and not samplers
        and not (budget.is_timed or has_constraints(query.model) or may_have_modes(query.model))
    )
    answer = refinement.run(budget.part(1.0 if may_be_easy else share), None)
    is_easy = may_be_easy and answer.converged.item() and refinement.drift <= _SETTLED
    if answer.exact.item() or (is_easy and not has_rival(query, answer)):
        return answer
    if not answer.converged.item():
        answer.warning = "JoinGraph did not converge; a longer time_limit may help"
    budget.charge(share * budget.total)
    return _sampled(query, answer, budget, refinement, samplers)


def _by_bp_and_sampling(query: Query, samplers: list[Sampler]) -> Answer:
    budget = Budget(query, 0.97)
    answer = _by_bp(query.within(0.25), 0.25)
    budget.charge(0.1 * budget.total)
    return (
        _sampled(query, answer, budget, None, samplers)
        if answer.value.item() > -math.inf
        else answer
    )


def _sampled(
    query: Query,
    answer: Answer,
    budget: Budget,
    earlier: Refinement | None,
    samplers: list[Sampler],
) -> Answer:
    """The bounds give samplers their proposal, and show when one has missed the main mode."""
    proposal, guide = None, None
    if earlier and earlier.best:
        guide = earlier.best.marginals[0]
    elif answer.marginals is not None:
        guide = answer.marginals[0]
    if earlier or affords_bounds(query):
        with contextlib.suppress(TooLargeError):
            proposal = earlier or Refinement(query, True, _TOLERANCE, None)
            part = budget.part(0.15 if samplers else 0.45 if query.task == "log_z" else 0.25)
            bounds = _bounds(query, part, proposal, guide)
            if bounds.exact.item():
                return bounds
            _add_bounds(query, answer, bounds)
            budget.charge(part.spent)
    return improved(query, answer, proposal, guide, budget, samplers)


def _bounds(
    query: Query,
    budget: Budget | None = None,
    refinement: Refinement | None = None,
    guide: Array | None = None,
) -> Answer:
    budget = budget or Budget(query, 0.9, seconds=1.1)
    refinement = refinement or Refinement(query, True, _TOLERANCE, None)
    refinement.bounds, lower, part = True, -math.inf, budget.part(0.25)
    starts = [None if guide is None else np.log(np.maximum(guide, 1e-300, dtype=float))]
    if may_have_modes(query.model):  # message passing may have ended between them
        starts.insert(0, _best_constant(query.model))
    if query.task == "log_z" or not has_constraints(query.model):  # under which it is loose
        for start in starts:
            with contextlib.suppress(FactorGraphError):  # it may find no possible start
                lower = max(lower, MeanField(tol=1e-3).fit(query, part, start).lower_bound.item())
    budget.charge(part.spent)
    answer = refinement.run(budget, None)
    answer.lower_bound = np.minimum(np.maximum(answer.lower_bound, lower), answer.upper_bound)
    return answer


def _best_constant(model: Model) -> Array:
    """Log scores that favour the best assignment in which all variables take the same state."""
    sizes, start = model.structure.n_states, model.structure.state_start
    numbers = np.arange(min(sizes.max(), _MOST_CONSTANTS), dtype=np.int32)
    states = np.minimum(numbers[:, None], sizes - 1)
    scores = np.full(start[-1], -30.0)
    scores[start[:-1] + states[model.log_scores(states).argmax()]] = 0
    return scores


def _add_bounds(query: Query, answer: Answer, bounds: Answer) -> None:
    answer.upper_bound = np.minimum(answer.upper_bound, bounds.upper_bound)
    answer.lower_bound = np.minimum(bounds.lower_bound, answer.upper_bound)
    answer.value = answer.value.clip(answer.lower_bound, answer.upper_bound)
    answer.solver += " + MiniBuckets + MeanField" * (query.task == "log_z")

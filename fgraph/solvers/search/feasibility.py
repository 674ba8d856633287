"""Replaces an assignment that breaks a hard constraint with one that does not."""

import math
import time

import numpy as np

from fgraph._native import search
from fgraph._native.local import Local
from fgraph._support.types import Array
from fgraph.errors import FactorGraphError, TooLargeError
from fgraph.factors.kinds import LOGICAL
from fgraph.graph.model import Model, Values, peak_states
from fgraph.solvers import costs
from fgraph.solvers.base import Answer, Query
from fgraph.solvers.rewriting import lowered, one_part

NONE_FOUND = (
    "found no assignment that meets every hard constraint, nor proof that there is none; "
    "the one returned has log_score -inf"
)
_WORK = 10**9  # table entries and variables visited: a few seconds
_FEWEST_SECONDS = 0.05


def has_constraints(model: Model, deepest: float = math.inf) -> bool:
    """Whether a factor on several variables may be zero, or a value as large as `deepest`."""
    structure, values = model.structure, model.values
    if len(structure.factors_of(*LOGICAL)):
        return True
    zeros = np.flatnonzero(np.abs(values.common.data) >= deepest)
    tables = np.searchsorted(values.common.start, zeros, side="right")
    has_zero = np.bincount(tables - 1, minlength=values.common.count) > 0
    return bool(has_zero[values.table_of[np.diff(structure.scope_start) > 1]].any())


def best_alone(model: Model) -> tuple[Array, Array]:
    """Each variable's best state by its unary tables and evidence, and the scores of all states."""
    structure, values = model.structure, model.values
    start = structure.state_start
    unary = np.flatnonzero((np.diff(structure.scope_start) == 1) & (structure.kind == 0))
    tables = values.common.take(values.table_of[unary])
    first = start[structure.scope[structure.scope_start[unary]]] - tables.start[:-1]
    places = np.repeat(first, np.diff(tables.start)) + np.arange(len(tables.data))
    scores = np.bincount(places, tables.data, start[-1]).astype(float)
    if model.allowed is not None:
        scores[~model.allowed] = -np.inf
    return peak_states(model, scores), scores


def possible_peaks(model: Model, guide: Array) -> Array | None:
    """Does the work of `possible_start` for a model without constraints."""
    states = peak_states(model, guide)
    return None if model.log_scores(states[None]).item() == -np.inf else states


def possible_start(model: Model, guide: Array, seconds: float) -> Array | None:
    """A possible assignment of one plain graph; None if there is proof that it has none."""
    outcome, states = possible_states(model, guide, max(seconds, _FEWEST_SECONDS))
    if outcome == "gave up":
        raise FactorGraphError(
            "in the time allowed, found no assignment that meets every hard constraint to start "
            "from; give a longer time_limit=, or check that the constraints can all be met"
        )
    return None if states is None or model.log_scores(states[None]).item() == -np.inf else states


def possible_states(
    model: Model, guide: Array, seconds: float, effort: float = 1
) -> tuple[str, Array | None]:
    """For one plain graph. `guide` starts with a log score for each of its states.

    Without a limit in `seconds`, `effort` is the share of the usual work that it may take.
    """
    try:
        if model.structure.has_global_constraints:
            return meeting_constraints(model, guide, seconds, effort)
        tables = lowered(model, maximise=True).model
    except TooLargeError:
        return "gave up", None
    n_states = model.structure.state_start[-1]
    promise = np.zeros(tables.structure.state_start[-1])
    promise[:n_states] = guide[:n_states]
    if tables.allowed is not None:
        promise[~tables.allowed] = -np.inf
    outcome, found = _search_and_anneal(tables, promise, seconds, effort)
    return outcome, None if found is None else found[: len(model.structure.n_states)]


def meeting_constraints(
    model: Model, guide: Array, seconds: float, effort: float
) -> tuple[str, Array | None]:
    """As `possible_states`, by the search that takes sums and counts as inequalities."""
    from fgraph.solvers.constraints.search import ConstraintSearch

    deadline, alone = time.monotonic() + seconds, best_alone(model)[1]
    promise = np.where(alone > -np.inf, guide[: len(alone)].clip(max=1e300), alone)
    search, spent = ConstraintSearch(model, promise, seconds), 0.0
    for step in search.steps:
        if search.best is not None:
            break
        spent += step if seconds == math.inf else 0
        if (
            time.monotonic() > deadline
            or spent > effort * _WORK * costs.SECONDS_PER_CONSTRAINT_WORK
        ):
            return "gave up", None
    return "impossible" if search.best is None else "found", search.best


def _search_and_anneal(
    model: Model, promise: Array, seconds: float, effort: float
) -> tuple[str, Array | None]:
    """Search is complete, and suits structured constraints; annealing suits random ones. They take
    turns of doubling length, and each search is guided by where the annealing ended."""
    deadline, structure = time.monotonic() + seconds, model.structure
    work = spent = 10**6 + 200 * int(structure.table_sizes().clip(max=1e4).sum())
    guide, local = promise, None
    while True:
        outcome, found = search.possible_states(model, guide, work, deadline - time.monotonic())
        if outcome != "gave up" or time.monotonic() > deadline:
            return outcome, found
        if seconds == math.inf and spent > effort * _WORK:
            return outcome, found
        if local is None:
            local, states = Local(_constraints_only(model)), best_alone(model)[0]
        sweeps = max(int(work / (len(structure.scope) + 1) / 5), 1)
        for stretch in np.array_split(np.geomspace(0.4, 0.12, sweeps), work // 10**7 + 1):
            if time.monotonic() < deadline:
                local.gibbs(states, stretch, lowest=-1.0)
        guide, chosen = promise.copy(), structure.state_start[:-1] + states
        guide[chosen[promise[chosen] > -np.inf]] = np.inf
        work, spent = 2 * work, spent + 4 * work


def _constraints_only(model: Model) -> Model:
    values = model.values
    data = np.where(np.isinf(values.common.data), values.common.data, 0.0)
    return model._replace(values=Values(values.table_of, values.common._replace(data=data)))


def needs_repair(answer: Answer) -> bool:
    return bool(np.count_nonzero(_is_broken(answer)))


def _is_broken(answer: Answer) -> Array:
    is_broken: Array = (answer.value == -np.inf) & (answer.upper_bound > -np.inf)
    return is_broken


def repair(query: Query, answer: Answer, promise: Array) -> None:
    """Searches wherever `answer` scores -inf without proof, guided by a log score per state."""
    model, states = query.model, answer.states
    assert states is not None
    parts = model.structure.parts
    broken = np.argwhere(_is_broken(answer)).tolist()
    gave_up = False
    for row, part in broken:
        first = parts.variable_start[part] if parts else 0
        seconds = max(query.seconds_left, _FEWEST_SECONDS / len(broken))
        guide = promise[row, model.structure.state_start[first] :]
        outcome, found = possible_states(one_part(model, row, part), guide, seconds)
        if found is not None:
            states[row, first : first + len(found)] = found
        elif outcome == "impossible":
            answer.upper_bound[row, part] = -np.inf
        else:
            gave_up = True
    answer.value = model.log_scores(states)
    if gave_up:
        answer.warning = NONE_FOUND

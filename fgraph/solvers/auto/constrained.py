"""The automatic choice under `AllDifferent` and `Linear`, where it differs from the usual one."""

import contextlib
import dataclasses
import math
from collections.abc import Callable

import numpy as np

from fgraph._support.types import Array
from fgraph.errors import TooLargeError
from fgraph.graph.observed import observe, with_mask
from fgraph.solvers import costs
from fgraph.solvers.base import NO_STATE, Answer, Query, is_proven
from fgraph.solvers.budget import (
    DEFAULT_SECONDS,
    Budget,
    message_sweep_seconds,
    require_time_for_tables,
)
from fgraph.solvers.constraints.assignment import assign, is_assignment_problem
from fgraph.solvers.constraints.cliques import Cliques
from fgraph.solvers.constraints.search import ConstraintSearch
from fgraph.solvers.exact.elimination import Limits, half_of_memory
from fgraph.solvers.exact.junction_tree import answer_exactly, plan_for, whole_elimination
from fgraph.solvers.passing.bp import BP
from fgraph.solvers.passing.constraints import constraint_seconds, decoding_seconds
from fgraph.solvers.passing.schedules import is_one_forest
from fgraph.solvers.search.feasibility import NONE_FOUND, best_alone
from fgraph.solvers.separately import solve_separately

_FIRST_SHARE = 0.1  # of the budget, after which exact methods get their turn
_FEWEST_PASSES = 20  # over the constraints' tables, that make the solvers of tables worth a turn
_PATIENCE = 3  # budgets, if there is no time limit and no possible assignment yet
_FEWEST_SECONDS = 0.05


def best_under_constraints(query: Query, solve_part: Callable[[Query], Answer]) -> Answer:
    if query.model.is_plain:
        return _best_of_one(query)
    together = _exactly(query, costs.SECONDS_PER_SEARCH * query.n_parts)
    return together or solve_separately(query, solve_part)


def _best_of_one(query: Query) -> Answer:
    """A matching if that is all there is to do. Else a short search, which often proves its
    answer; an exact method, if one is affordable; and then search for the rest of the budget."""
    model = query.model
    if is_assignment_problem(model):
        return _matched(query, math.inf) or _impossible(query, "Matching")
    budget = Budget(query, 0.95)
    try:
        search = ConstraintSearch(model, best_alone(model)[1], budget.clock_left)
    except TooLargeError:  # a custom factor that only BP can take
        return BP(damping=0.5).solve(query)
    if query.initial_states is not None:
        search.offer(query.initial_states[0])
    _run(search, budget, _FIRST_SHARE * budget.total)
    if not search.is_finished and (exact := _exactly(query, budget.left / 2)):
        return exact
    name = "ConstraintSearch"
    if not search.is_finished and (search.best is None or not search.program.is_hard):
        _run(search, budget, budget.total / 3)
        name += _with_tables(query, search)
    _run(search, budget, budget.total)
    if search.best is None:
        _run(search, budget, _FEWEST_SECONDS if budget.is_timed else _PATIENCE * budget.total)
    return _answer(query, search, name)


def best_of_cliques(query: Query, cliques: Cliques) -> Answer | None:
    """None if equal states only cost a penalty, and a matching does not prove that none pays it."""
    own = dataclasses.replace(query, model=cliques.model)
    if cliques.penalty == math.inf:
        answer: Answer | None = _best_of_one(own)
    else:
        answer = _matched(own, cliques.penalty) if is_assignment_problem(own.model) else None
    if answer and answer.states is not None and answer.value.item() > -math.inf:
        is_optimal = answer.is_optimal()  # the same sum as `log_score`, to the last bit
        answer.value = answer.lower_bound = query.model.log_scores(answer.states)
        answer.upper_bound = np.where(is_optimal, answer.value, answer.upper_bound)
    return answer


def joint_of_forest(query: Query, variables: Array) -> Answer | None:
    """The last variable's marginal for each assignment of the others, as a batch that needs none
    of the constraints' tables. None if that would be slow."""
    structure = query.model.structure
    shape = structure.n_states[variables].tolist()
    n_rows = math.prod(shape[:-1])
    each = constraint_seconds(structure, maximise=False) + message_sweep_seconds(query.model)
    is_slow = n_rows > min(DEFAULT_SECONDS, query.seconds_left / 2) / each
    if is_slow or len(set(variables.tolist())) != len(shape) or len(shape) < 2:
        return None
    given = np.indices(shape[:-1]).reshape(len(shape) - 1, n_rows).T.copy()
    batch = with_mask(observe(query.model.with_rows(n_rows), variables[:-1], given))
    rows = BP().solve(dataclasses.replace(query, model=batch, dtype="float64", start=NO_STATE))
    log_z = np.logaddexp.reduce(rows.value[:, 0])
    if log_z == -math.inf or not rows.exact.all():
        return None
    assert rows.marginals is not None
    last = rows.marginals[:, structure.state_start[variables[-1]] :][:, : shape[-1]]
    answer = Answer.of_one(rows.solver, (log_z,) * 3, True, 1, int(rows.updates.sum()))
    table = np.where(rows.value > -np.inf, last, 0) * np.exp(rows.value - log_z)
    answer.table, answer.exact[:] = table.reshape(1, *shape), True
    return answer


def _matched(query: Query, penalty: float) -> Answer | None:
    states, gains = best_alone(query.model)
    if not (price := assign(query.model, states, gains)) <= penalty or price == math.inf:
        return None
    answer = Answer.of_assignment("Matching", query.model, states, 0, True, 1, 0)
    answer.upper_bound, answer.exact[:] = answer.value, True
    return answer


def _impossible(query: Query, name: str) -> Answer:
    answer = Answer.impossible(query, name)
    answer.states = np.zeros((1, len(query.model.structure.n_states)), np.int32)
    return answer


def _run(search: ConstraintSearch, budget: Budget, until: float) -> None:
    offered = None
    while budget.spent < until and (seconds := next(search.steps, None)) is not None:
        budget.query.offer(None if search.best is offered else search.best, search.bound)
        offered = search.best
        budget.charge(seconds)


def _exactly(query: Query, seconds: float) -> Answer | None:
    """If that takes no more than so many seconds a row."""
    seconds = min(seconds, query.seconds_left / max(query.n_rows, 1))
    with contextlib.suppress(TooLargeError):
        if decoding_seconds(query.model.structure) <= seconds and is_one_forest(query.model):
            return BP().solve(query)
        entries = max(seconds, 0) * costs.CLIQUE_ENTRIES_PER_SECOND
        require_time_for_tables(query, 4, seconds)
        limits = Limits(entries, half_of_memory(), query.seconds_left / 8)
        return answer_exactly(
            query, whole_elimination(plan_for(query, limits), True, limits), limits
        )
    return None


def _with_tables(query: Query, search: ConstraintSearch) -> str:
    """Message passing and local search know more about soft couplings. Returns their names."""
    from fgraph.solvers.auto.assignment import best_assignment

    if search.is_finished:
        return ""
    try:
        require_time_for_tables(query, _FEWEST_PASSES, DEFAULT_SECONDS)
        start = None if search.best is None else search.best[None]
        answer = best_assignment(dataclasses.replace(query.within(0.7), initial_states=start))
    except TooLargeError:
        return ""
    assert answer.states is not None
    search.offer(answer.states[0])
    bound = answer.upper_bound.item()
    search.bound = search.score if is_proven(search.score, bound) else min(search.bound, bound)
    return f" + {answer.solver}"


def _answer(query: Query, search: ConstraintSearch, name: str) -> Answer:
    if search.bound == -math.inf:
        return _impossible(query, name)
    states = best_alone(query.model)[0] if search.best is None else search.best
    answer = Answer.of_assignment(name, query.model, states, search.bound, search.is_finished, 1, 0)
    if answer.value.item() == -math.inf:
        answer.warning = NONE_FOUND
    elif not search.is_finished:
        answer.warning = (
            f"the budget ran out with the score {search.bound - search.score:.3g} below its bound; "
            "a longer time_limit may improve both"
        )
    return answer

"""Samples, joint tables and the k best assignments, from the junction tree."""

import dataclasses
import heapq

import numpy as np

from fgraph._types import Array
from fgraph.errors import FactorGraphError, TooLargeError
from fgraph.solvers.auto import Auto, default_limits
from fgraph.solvers.base import Answer, Query, Solver
from fgraph.solvers.elimination import Elimination
from fgraph.solvers.junction_tree import (
    JunctionTree,
    exact_answer,
    marginals_of_factors,
    plan_for,
    reporter,
    whole_elimination,
    with_joint_factor,
)


def sample(solver: Solver, query: Query, n: int, seed: int) -> Answer:
    from fgraph.solvers.gibbs import Gibbs  # which would slow every other first call

    if isinstance(solver, Gibbs):
        return solver.draw(query, n, np.random.default_rng(seed))
    try:
        elimination = _prepare(solver, query, "draw samples")
    except TooLargeError:
        if isinstance(solver, Auto):
            return sample(Gibbs(), query, n, seed)
        raise
    report = reporter(query, elimination)
    outputs = elimination.run(query.threads, n_assignments=max(n, 1), seed=seed, report=report)
    assert outputs.states is not None
    answer = exact_answer(query, elimination, outputs)
    answer.states = outputs.states[:, :n, : len(query.model.structure.n_states)]
    return answer


def joint(solver: Solver, query: Query, ids: Array) -> Answer:
    structure = query.model.structure
    query = dataclasses.replace(query, model=with_joint_factor(query.model, ids))
    elimination = _prepare(solver, query, "give a joint distribution")
    factor, report = np.array([len(structure.kind)]), reporter(query, elimination)
    outputs = marginals_of_factors(elimination, factor, query.threads, report)
    assert outputs.factor_tables is not None
    answer = exact_answer(query, elimination, outputs)
    answer.table = outputs.factor_tables.reshape(query.n_rows, *structure.n_states[ids])
    return answer


def k_best(solver: Solver, query: Query, k: int) -> Answer:
    elimination = _prepare(solver, query, "list the best assignments")
    outputs = elimination.run(query.threads, n_assignments=1, report=reporter(query, elimination))
    assert outputs.states is not None
    answer, states = exact_answer(query, elimination, outputs), outputs.states[0]
    if outputs.totals.item() > -np.inf:
        states = _best_assignments(elimination, states[0], k)
    answer.states = np.ascontiguousarray(states[None, :, : len(query.model.structure.n_states)])
    return answer


def _prepare(solver: Solver, query: Query, purpose: str) -> Elimination:
    if not isinstance(solver, Auto | JunctionTree):
        raise FactorGraphError(f"{type(solver).__name__} cannot {purpose}; JunctionTree can")
    limits = solver.limits(query) if isinstance(solver, JunctionTree) else default_limits(query)
    return whole_elimination(plan_for(query, limits), True, limits)


def _best_assignments(elimination: Elimination, best: Array, k: int) -> Array:
    """Up to `k` possible assignments, after a run of `elimination` that gave `best`.

    Going down the tree and always taking the best state gives the best assignment. Any other first
    departs from such a descent at some variable, and loses a known regret by it. So each one that
    is found offers its later departures as candidates, and the cheapest candidate comes next.
    """
    state_start = elimination.model.structure.state_start
    descent = elimination.selection.order[::-1]
    depth = np.zeros(len(best), np.intp)
    depth[descent] = np.arange(len(descent))
    variable_of = np.repeat(np.arange(len(best)), np.diff(state_start))
    found: list[Array] = []
    departures: list[tuple[Array, Array]] = []  # per assignment, by rising loss: losses, states
    candidates: list[tuple[float, int, int]] = []  # loss, assignment, which of its departures

    def offer(parent: int, rank: int) -> None:
        if rank < len(departures[parent][0]):
            heapq.heappush(candidates, (departures[parent][0][rank], parent, rank))

    states, loss, n_given = best.copy(), 0.0, 0
    while True:
        regrets = np.full(state_start[-1], np.inf)
        elimination.kernel.complete(states, n_given, regrets)
        found.append(states)
        options = np.flatnonzero(regrets < np.inf)
        options = options[np.argsort(regrets[options], kind="stable")[: k - len(found)]]
        departures.append((loss + regrets[options], options))
        offer(len(found) - 1, 0)
        if len(found) == k or not candidates:
            return np.array(found)
        loss, parent, rank = heapq.heappop(candidates)
        offer(parent, rank + 1)
        state = departures[parent][1][rank]
        variable, states = variable_of[state], found[parent].copy()
        states[variable], n_given = state - state_start[variable], depth[variable] + 1

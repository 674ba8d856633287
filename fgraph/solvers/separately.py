"""Lets a solver that takes one plain graph answer for a batch or a union."""

import dataclasses
from collections.abc import Callable

import numpy as np

from fgraph._support.types import Array
from fgraph.graph.tables import weighted_sum
from fgraph.solvers.base import NO_STATE, Answer, Query, State
from fgraph.solvers.rewriting import one_part


def solve_separately(
    query: Query, solve: Callable[[Query], Answer], firsts: Array | None = None
) -> Answer:
    """Answers for a batch or a union by calling `solve` on each row and part as a plain graph.

    Each gets an equal share of the time that is left, and no `start`. The joined answer's state
    serves `r.factor`, but has no `warm_start`. A plain graph goes straight to `solve`.

    firsts: if given, the numbers of some parts, rising from 0. The parts from one of them up to the
        next stay together, as a smaller union.
    """
    model, n_rows = query.model, query.n_rows
    if model.is_plain:
        return solve(query)
    parts, firsts = model.structure.parts, np.arange(query.n_parts) if firsts is None else firsts
    bounds = [*firsts.tolist(), query.n_parts]
    starts = parts.variable_start[bounds] if parts else [0, len(model.structure.n_states)]
    found, initial = [], query.initial_states
    for done, (row, piece) in enumerate(np.ndindex(n_rows, len(firsts))):
        own = slice(starts[piece], starts[piece + 1])
        single = dataclasses.replace(
            query.within(1 / (n_rows * len(firsts) - done)),
            model=one_part(model, row, bounds[piece], bounds[piece + 1] - bounds[piece]),
            initial_states=None if initial is None else initial[[row % len(initial)], own],
            start=NO_STATE,
            asked=None if query.asked is None else query.asked[own],
        )
        found.append(solve(single))
        found[-1].culprit = np.where(found[-1].culprit < 0, -1, found[-1].culprit + own.start)
    return _joined(query, found, firsts)


def _joined(query: Query, found: list[Answer], firsts: Array) -> Answer:
    structure, n_pieces = query.model.structure, len(firsts)

    def numbers(name: str) -> Array:
        return np.array([getattr(answer, name).item() for answer in found]).reshape(-1, n_pieces)

    def arrays(name: str, width: int) -> Array:
        own = [getattr(answer, name) for answer in found]
        rows = [np.concatenate(own[i : i + n_pieces], -1) for i in range(0, len(own), n_pieces)]
        return np.concatenate(rows) if rows else np.empty((0, width), np.int32)

    answer = Answer(
        solver=" + ".join({name: 0 for answer in found for name in answer.solver.split(" + ")}),
        value=arrays("value", query.n_parts).astype(float),
        lower_bound=arrays("lower_bound", query.n_parts).astype(float),
        upper_bound=arrays("upper_bound", query.n_parts).astype(float),
        exact=numbers("exact").sum(axis=1) == n_pieces,
        converged=numbers("converged").sum(axis=1) == n_pieces,
        iterations=numbers("iterations").max(axis=1),
        updates=numbers("updates").sum(axis=1),
        culprit=numbers("culprit").max(axis=1),
        warning=next((answer.warning for answer in found if answer.warning), None),
    )
    if any(own.standard_error is not None for own in found):
        errors = np.concatenate([own.error_of_value() for own in found], axis=1)
        answer.standard_error = errors.reshape(answer.value.shape)
    if query.task == "marginals":
        answer.marginals = arrays("marginals", structure.state_start[-1]).astype(query.dtype)
        factor_start = structure.parts.factor_start[firsts] if structure.parts else firsts
        answer.state = Pieces(factor_start, [answer.state for answer in found])
    elif query.task != "log_z":
        answer.states = arrays("states", len(structure.n_states))
    if any(own.optimal is not None for own in found):
        for own in found:
            own.optimal = own.is_optimal()
        answer.optimal = arrays("optimal", query.n_parts)
    return answer


class Pieces(State):
    """What the solver of each row and part left behind."""

    def __init__(self, factor_start: Array, states: list[State]) -> None:
        self.factor_start, self.states = factor_start, states

    def factor_marginals(
        self, factors: Array, shape: tuple[int, ...], weights: Array | None
    ) -> Array:
        first = self.factor_start
        part_of = np.searchsorted(first, factors, side="right") - 1
        tables = np.full((len(self.states) // len(first), len(factors), *shape), np.nan)
        for row, part in np.ndindex(len(tables), len(first)):
            state, here = self.states[row * len(first) + part], part_of == part
            if here.any():
                tables[row, here] = state.factor_marginals(factors[here] - first[part], shape, None)
        return weighted_sum(tables, weights)

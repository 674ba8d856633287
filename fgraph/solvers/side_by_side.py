"""Solves the rows of a narrow forest side by side, so that they fill the vector lanes.

A chain sends one message at a time. Copies of it, one per row, form a union that sends many.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from fgraph._model import Model, Structure, Tables, Values, joined_starts
from fgraph._names import Names
from fgraph._types import Array
from fgraph.assembly import joined_structure
from fgraph.results import Progress
from fgraph.solvers.base import Answer, Query
from fgraph.solvers.messages import Messages
from fgraph.solvers.schedules import is_one_forest, plans_by_row

_FEWEST_ROWS, _MANY_ROWS = 16, 1024
_WIDE_ENOUGH = 12  # nodes or variables in a step
_MOST_STATES = 64  # with more, one variable's states fill the lanes


def copies_for(query: Query) -> int:
    """How many rows should go side by side; 1 if it would not pay."""
    model, n_rows = query.model, query.n_rows
    if n_rows < _FEWEST_ROWS or query.trace or model.structure.parts or not is_one_forest(model):
        return 1
    passes = plans_by_row(model, None, n_rows)[0][0].passes
    assert passes is not None
    if not 0 < passes.width < _WIDE_ENOUGH or model.structure.n_states.max() > _MOST_STATES:
        return 1
    return 16 if n_rows < _MANY_ROWS else 32


def solve_side_by_side(query: Query, copies: int, solve: Callable[[Query], Answer]) -> Answer:
    """The answer's state is that of the union."""
    n_rows, progress = query.n_rows, query.progress

    def report(found: Progress) -> None:
        assert progress is not None
        done = min(found.done * copies, n_rows) if found.unit == "rows" else n_rows
        progress(found._replace(done=done, total=n_rows, unit="rows"))

    model = _folded(query.model, copies)
    answer = solve(dataclasses.replace(query, model=model, progress=progress and report))
    for name in ("value", "lower_bound", "upper_bound", "marginals", "states"):
        if (array := getattr(answer, name)) is not None:
            setattr(answer, name, _unfolded(array, copies)[:n_rows])
    for name in ("exact", "converged", "iterations", "updates"):
        setattr(answer, name, getattr(answer, name).repeat(copies)[:n_rows])
    answer.updates //= copies
    answer.culprit = np.full(n_rows, -1)
    first = np.flatnonzero((answer.upper_bound == -np.inf).any(axis=1))[:1]
    if len(first):  # the union may have named a variable of another row
        alone = dataclasses.replace(query, model=query.model.take_rows(first), progress=None)
        answer.culprit[first] = solve(alone).culprit
    return answer


def factor_marginals_side_by_side(
    state: Messages, model: Model, factors: Array, shape: tuple[int, ...], weights: Array | None
) -> Array:
    """For the rows of `model`, from the messages of their union."""
    n_factors, (n_rows,) = len(model.structure.kind), model.row_shape
    ids = np.add.outer(np.arange(0, len(state.given.structure.kind), n_factors), factors)
    if weights is None:
        return _unfolded(state.factor_marginals(ids.ravel(), shape, None), len(ids))[:n_rows]
    rows = _padded_rows(n_rows, len(ids)).reshape(-1, len(ids)).T
    sums = [
        state.factor_marginals(own, shape, weights[which] if weights.ndim == 2 else weights)
        for own, which in zip(ids, rows, strict=True)
    ]
    return _unfolded(np.concatenate(sums, axis=1), len(ids))[:n_rows]


def _padded_rows(n_rows: int, copies: int) -> Array:
    return np.arange(n_rows + -n_rows % copies).clip(max=n_rows - 1)


def _unfolded(array: Array, copies: int) -> Array:
    return array.reshape(len(array) * copies, array.shape[1] // copies, *array.shape[2:])


def _folded(model: Model, copies: int) -> Model:
    """Each row of the result holds several consecutive rows of `model`."""
    (n_rows,) = model.row_shape
    if n_rows % copies:
        model = model.take_rows(_padded_rows(n_rows, copies))
    n_rows, allowed = -(-n_rows // copies), model.allowed
    if allowed is not None:
        allowed = allowed.reshape(n_rows, -1) if allowed.ndim == 2 else np.tile(allowed, copies)
    values = _folded_values(model.values, copies, n_rows)
    return Model(_copies_of(model.structure, copies), values, allowed, n_rows)


def _folded_values(values: Values, copies: int, n_rows: int) -> Values:
    found: Values | None = values.cache.get(("copies", copies))
    if found is None:
        per_row, varies = values.per_row, values.table_of < 0
        shifts = np.outer(np.arange(copies) * per_row.count, varies)
        table_of = (values.table_of - shifts).astype(np.int32).ravel()
        if per_row.count:
            start = joined_starts([per_row.start] * copies)
            per_row = Tables(per_row.data.reshape(n_rows, -1), start)
        found = values.cache["copies", copies] = Values(table_of, values.common, per_row)
    return found


def _copies_of(old: Structure, copies: int) -> Structure:
    found: Structure | None = old.cache.get(("copies", copies))
    if found is None:
        names = Names(len(old.n_states), {}, {}, {})
        nameless = Structure(names, old.n_states, old.scope_start, old.scope, old.kind, old.kinds)
        found = old.cache["copies", copies] = joined_structure([nameless] * copies)
    return found

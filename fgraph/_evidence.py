"""Evidence, in each form that users give it, as a mask of allowed states."""

from collections.abc import Set
from typing import Any

import numpy as np

from fgraph._model import Model, Structure
from fgraph._names import integer_array
from fgraph._native import storage
from fgraph._types import Array, Evidence
from fgraph.errors import FactorGraphError


def conditioned(model: Model, evidence: Evidence) -> Model:
    """`model` given a mapping from variables to a state or a set of states."""
    if not hasattr(evidence, "items"):
        raise FactorGraphError(f"evidence maps variables to states; got {type(evidence).__name__}")
    structure = model.structure
    names = structure.names
    allowed = _copy_of_allowed(model, ())
    observed, states = [], []
    for key, value in evidence.items():
        variable = names.id(key)
        count = structure.n_states.item(variable)
        if isinstance(value, Set):
            row = np.zeros(count, bool)
            row[[names.state(variable, count, state) for state in value]] = True
            start = structure.state_start[variable]
            allowed[..., start : start + count] &= row
        else:
            observed.append(variable)
            states.append(names.state(variable, count, value))
    storage.observe(allowed, structure.state_start, np.array(observed), np.array([states]))
    return model._replace(allowed=allowed)


def conditioned_on_states(model: Model, variables: Array, states: Any) -> Model:
    states = integer_array(states, "states")
    if states.shape not in ((), variables.shape):
        raise FactorGraphError(f"states must have shape {variables.shape}, not {states.shape}")
    states, variables = np.broadcast_to(states, variables.shape).ravel(), variables.ravel()
    check_states(model.structure, variables, states, lowest=-1)
    allowed = _copy_of_allowed(model, ())
    storage.observe(allowed, model.structure.state_start, variables, states[None])
    return model._replace(allowed=allowed)


def conditioned_on_masks(model: Model, variables: Array, masks: Any) -> Model:
    masks = np.asarray(masks)
    counts = model.structure.n_states[variables]
    shape = (*variables.shape, int(counts.max(initial=0)))
    if masks.dtype != bool or (variables.size and masks.shape not in (shape, shape[-1:])):
        raise FactorGraphError(
            f"allowed must be a boolean array of shape {shape}, not {masks.dtype} {masks.shape}"
        )
    allowed = _copy_of_allowed(model, ())
    if variables.size:
        columns = np.arange(shape[-1])
        banned = ~masks & (columns < counts[..., None])
        positions = np.add.outer(model.structure.state_start[variables], columns)
        allowed[..., positions[banned]] = False
    return model._replace(allowed=allowed)


def conditioned_on_rows(model: Model, table: Any) -> Model:
    if not hasattr(table, "items"):
        raise FactorGraphError(f"rows come as a DataFrame or a mapping, not {type(table).__name__}")
    structure = model.structure
    variables, columns = [], []
    for key, column in table.items():
        variables.append(structure.names.id(key))
        columns.append(_column_states(structure, variables[-1], column))
    lengths = {len(column) for column in columns}
    if not columns and hasattr(table, "index"):
        lengths = {len(table.index)}
    if len(lengths) != 1:
        raise FactorGraphError(f"the columns must have one length, not {sorted(lengths)}")
    model = model.with_rows(lengths.pop())
    allowed = _copy_of_allowed(model, model.row_shape)
    if columns:
        storage.observe(allowed, structure.state_start, np.array(variables), np.stack(columns, 1))
    return model._replace(allowed=allowed)


def check_states(structure: Structure, variables: Array, states: Array, lowest: int) -> None:
    """Checks indices shaped (..., len(variables))."""
    bad = (states < lowest) | (states >= structure.n_states[variables])
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        variable = variables[place[-1]]
        raise FactorGraphError(
            f"variable {structure.names.label(variable)!r} has states 0 to "
            f"{structure.n_states[variable] - 1}, not {states[place]}"
        )


def _copy_of_allowed(model: Model, rows: tuple[int, ...]) -> Array:
    if model.allowed is None:
        return np.ones((*rows, model.structure.state_start[-1]), bool)
    shape = np.broadcast_shapes((*rows, 1), model.allowed.shape)
    return np.array(np.broadcast_to(model.allowed, shape), order="C")


def _column_states(structure: Structure, variable: int, column: Any) -> Array:
    """State indices, with -1 for unobserved. Each distinct value is looked up once."""
    dtype = getattr(column, "dtype", None)
    is_numeric = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    if hasattr(column, "isna") and not is_numeric:  # pandas has several spellings of "missing"
        column = column.to_numpy(dtype=object, na_value=None)
    column = np.asarray(column, dtype=None if is_numeric else object)
    if column.ndim != 1:
        name = structure.names.label(variable)
        raise FactorGraphError(f"the column of variable {name!r} must be a list of states")
    codes, first_rows = storage.factorize(column)
    count = structure.n_states.item(variable)
    states = np.empty(len(first_rows), np.int32)
    for code, row in enumerate(first_rows):
        try:
            states[code] = structure.names.state(variable, count, column.item(row))
        except FactorGraphError as error:
            raise FactorGraphError(f"row {row}: {error}") from None
    return np.append(states, np.int32(-1))[codes]

"""Tables of cases, from whichever library, as state indices."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fgraph._native import storage
from fgraph._support.types import Array
from fgraph._support.warning import warn
from fgraph.errors import FactorGraphError
from fgraph.graph.model import Structure
from fgraph.graph.values import States, in_order, name_of_cell, spelt_once

_DROPPED_BY_READ_CSV = frozenset(
    ["None", "NA", "N/A", "n/a", "<NA>", "NULL", "null", "NaN", "nan", "#N/A", "#NA"]
)


def has_columns(table: Any) -> bool:
    if isinstance(table, np.ndarray):
        return bool(table.dtype.names)
    return hasattr(table, "items") or hasattr(table, "columns")


def table_states(structure: Structure, table: Any) -> tuple[Array, Array]:
    """The columns' variables, and state indices shaped (rows, columns), with -1 for no value."""
    labelled = columns_of(table)
    variables = structure.names.column_ids([label for label, _ in labelled])
    columns, doubtful = [], []
    for variable, column in zip(variables, _in_one_order([c for _, c in labelled]), strict=True):
        states = structure.names.states(variable, structure.n_states.item(variable))
        columns.append(found := _column_states(states, column))
        if hasattr(column, "isna"):
            for name in _DROPPED_BY_READ_CSV.intersection(states.names):
                if (found < 0).any() and states.names.index(name) not in found:
                    doubtful.append((states.label, name))
    lengths = {len(column) for column in columns}
    if not columns and not isinstance(table, Mapping):
        lengths = {len(table)}
    if len(lengths) != 1:
        raise FactorGraphError(f"the columns must have one length, not {sorted(lengths)}")
    if doubtful:
        warn(
            f"the gaps in column {doubtful[0][0]!r} count as unobserved, but pandas.read_csv also "
            f"makes gaps of its state {doubtful[0][1]!r}; if the table came from a file, read it "
            "with keep_default_na=False"
        )
    rows = np.stack(columns, 1) if columns else np.empty((lengths.pop(), 0), np.int32)
    return np.array(variables, np.intp), rows


def row_states(structure: Structure, row: Any) -> tuple[Array, Array]:
    """As `table_states`, for one value per label."""
    return table_states(structure, [dict(row.items())])


def columns_of(table: Any) -> list[tuple[Any, Any]]:
    if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        labels = dict.fromkeys(label for row in table for label in row)
        return [(label, [row.get(label) for row in table]) for label in labels]
    if not has_columns(table) or len(getattr(table, "axes", ())) == 1:
        raise FactorGraphError(
            "rows come as a DataFrame, a mapping of columns or a list of mappings, "
            f"not {type(table).__name__}"
        )
    if hasattr(table, "items"):
        return list(table.items())
    names = table.dtype.names if isinstance(table, np.ndarray) else None
    return [(n, table[n]) for n in names or getattr(table, "column_names", None) or table.columns]


def _in_one_order(columns: list[Any]) -> list[Any]:
    """Separate pandas Series are matched by their row labels, as a DataFrame would match them."""
    first = next((column.index for column in columns if hasattr(column, "loc")), None)
    for i, column in enumerate(columns):
        if first is None or not hasattr(column, "loc") or column.index.equals(first):
            continue
        own = column.index
        if not (own.is_unique and first.is_unique and own.symmetric_difference(first).empty):
            raise FactorGraphError(
                "the columns have different row labels; join them in a DataFrame, "
                "or pass each one's .to_numpy() to pair them by position"
            )
        columns[i] = column.reindex(first)
    return columns


def found_states(column: Any, label: object) -> list[str]:
    """Names for a column's values: its categories in their order, or else the values, sorted."""
    categories = getattr(getattr(column, "dtype", None), "categories", None)
    if categories is not None and hasattr(categories, "__len__") and len(categories):
        return [name for name in map(name_of_cell, categories) if name.strip()]
    cells, unnamed = _cells(column, label), States(label, (), 0)
    distinct = cells[storage.factorize(cells)[1]]
    names = dict.fromkeys(name_of_cell(cell) for cell in distinct if not unnamed.is_missing(cell))
    return in_order(spelt_once(tuple(names)))


def _cells(column: Any, label: object) -> Array:
    dtype = getattr(column, "dtype", None)
    if isinstance(column, np.ma.MaskedArray):
        column = column.tolist()
    elif hasattr(column, "isna") and not (isinstance(dtype, np.dtype) and dtype.kind in "biuf"):
        column = column.to_numpy(dtype=object, na_value=None)
    elif hasattr(column, "to_pylist"):  # Arrow's own conversion fills a dictionary's nulls
        column = column.to_pylist()
    cells = np.asarray(column, dtype=None if hasattr(column, "__array__") else object)
    if cells.ndim != 1:
        raise FactorGraphError(f"the column of variable {label!r} must be a list of states")
    if cells.dtype.kind not in "biufO":
        cells = np.fromiter(cells, object) if cells.dtype.kind in "Mm" else cells.astype(object)
    return cells


def _column_states(states: States, column: Any) -> Array:
    """Each distinct value is looked up once."""
    cells = _cells(column, states.label)
    codes, first_rows = storage.factorize(cells)
    indices = np.full(len(first_rows) + 1, -1, np.int32)
    for code, row in enumerate(first_rows):
        try:
            if not states.is_missing(cell := cells[row]):
                indices[code] = states.of_cell(cell)
        except FactorGraphError as error:
            raise FactorGraphError(f"row {row}: {error}") from None
    found: Array = indices[codes]
    return found

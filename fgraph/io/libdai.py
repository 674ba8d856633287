"""libDAI's `.fg` format: labelled variables, and sparse tables whose first variable is fastest."""

import numpy as np

from fgraph._limits import MAX_STATES, max_described
from fgraph._model import Model, Tables, table_sizes
from fgraph._names import Names
from fgraph._native import storage, text
from fgraph._types import Array, FilePath, Name
from fgraph.io.plain import (
    POTENTIAL_DIGITS,
    Plain,
    check_scopes,
    check_total_states,
    plain,
)
from fgraph.io.tokens import Tokens, interleaved, ranges


def read(path: FilePath) -> Model:
    tokens = Tokens(path)
    n_factors = tokens.count(0, "the number of factors")
    at = text.find_lists(tokens.numbers, 1, 2 * n_factors, 2)
    if len(at) <= 2 * n_factors:
        factor, in_table = divmod(len(at) - 1, 2)
        raise tokens.broken_list(
            at[-1], f"{'entries' if in_table else 'variables'} of factor {factor}"
        )
    tokens.check_end(at[-1])
    arity, n_entries = ((np.diff(at) - 1) // 2).reshape(-1, 2).T

    label_at = ranges(at[:-1:2] + 1, arity)
    extent_at = label_at + np.repeat(arity, arity)
    labels = tokens.integers(label_at, "a variable's label", 0, 2**53)
    extents = tokens.integers(extent_at, "a number of states", 1, MAX_STATES)
    labels, first, scope = np.unique(labels, return_index=True, return_inverse=True)
    check_scopes(tokens, label_at, arity, scope)
    n_states = extents[first]
    check_total_states(tokens, 0, n_states)
    if (extents != n_states[scope]).any():
        bad = (extents != n_states[scope]).argmax()
        raise tokens.unexpected(
            extent_at[bad],
            f"{n_states[scope[bad]]} states for variable {labels[scope[bad]]}",
        )
    sizes = table_sizes(arity, extents)
    limit = max_described(len(tokens.text))  # tables are stored in full
    if sizes.sum() > limit:
        raise tokens.error(
            at[2 * sizes.argmax()],
            f"the tables have {sizes.sum():.3g} entries, past this file's limit of {limit:,}",
        )

    start = storage.starts(sizes)
    factor_of = np.repeat(np.arange(n_factors), n_entries)
    index_at = ranges(at[1::2] + 1, n_entries, step=2)
    index = tokens.integers(index_at, "an entry's index", 0, sizes[factor_of] - 1)
    values = tokens.log_potentials(index_at + 1, "potentials")
    places = start[factor_of] + _with_axes_reversed(index, factor_of, arity, extents, True)
    order = np.argsort(places, kind="stable")
    repeats = order[1:][np.diff(places[order]) == 0]
    if len(repeats):
        raise tokens.error(index_at[repeats[0]], f"entry {index[repeats[0]]} is given twice")
    logs = np.full(start[-1], -np.inf)
    logs[places] = values
    return Plain(n_states, arity, scope, Tables(logs, start)).model(_names(labels))


def encode(model: Model, path: FilePath) -> bytes:
    found = plain(model, path).with_every_variable()
    arity, extents, start = found.arity, found.n_states[found.scope], found.tables.start
    potentials = found.potentials(path)
    places = np.flatnonzero(potentials)
    factor_of = np.searchsorted(start, places, side="right") - 1
    index = _with_axes_reversed(places - start[factor_of], factor_of, arity, extents, False)
    order = np.argsort(start[factor_of] + index)
    n_entries = np.bincount(factor_of, minlength=len(arity))
    entries = np.column_stack([index, potentials[places]])[order].ravel()
    fields: list[tuple[Array, Array | int, int]] = [
        (arity, 1, 1),
        (_labels(model.structure.names)[found.scope], arity, 1),
        (extents, arity, 1),
        (n_entries, 1, 1),
        (entries, 2 * n_entries, 2),
    ]
    return f"{len(arity)}\n\n".encode() + interleaved(fields, POTENTIAL_DIGITS, last_in_pairs=True)


def _with_axes_reversed(
    index: Array, factor_of: Array, arity: Array, extents: Array, first_is_fastest: bool
) -> Array:
    """Flat indices into tables, converted to the other order of the axes."""
    start, result = storage.starts(arity), np.zeros_like(index)
    for step in range(arity.max(initial=0)):
        axis = np.minimum(step, arity - 1) if first_is_fastest else np.maximum(arity - 1 - step, 0)
        extent = np.where(step < arity, extents.take(start[:-1] + axis, mode="clip"), 1)[factor_of]
        index, digit = np.divmod(index, extent)
        result = result * extent + digit
    return result


def _names(labels: Array) -> Names:
    """Labels that are not simply the ids become names."""
    has_gaps = len(labels) and labels[-1] != len(labels) - 1
    name_of: dict[int, Name] = dict(enumerate(map(str, labels.tolist()))) if has_gaps else {}
    return Names(len(labels), {name: v for v, name in name_of.items()}, name_of, {})


def _labels(names: Names) -> Array:
    """The names if they are labels in rising order, else the ids."""
    given = list(map(names.name_of.get, range(names.count)))
    if all(isinstance(name, str) and name.isdecimal() and len(name) < 16 for name in given):
        labels = np.array(given, dtype=np.int64)
        if (np.diff(labels) > 0).all():
            return labels
    return np.arange(names.count)

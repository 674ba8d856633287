"""Checks on the tables that users pass, and their conversion to log-potentials."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fgraph._native import storage
from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.graph.names import containers, unpacked

_VECTORISED_LOGS = 1000  # entries from which NumPy's log repays its fixed cost
_RULES = {
    "potentials": "finite and not negative",
    "log_potentials": "below +inf and not NaN",
    "energies": "above -inf and not NaN",
}


def number_array(values: Any, what: str) -> Array:
    """`values` as a contiguous float64 array, which may be the caller's own."""
    return _as_floats(values if type(values) is np.ndarray else unpacked(values, what)[0], what)


def _as_floats(array: Array, what: str) -> Array:
    if array.dtype.kind not in "fiub":
        if array.dtype != object:
            raise FactorGraphError(f"{what} must be real numbers, not {array.dtype}")
        for kind in {*map(type, array.flat)}:  # as pandas makes of columns of several types
            if not issubclass(kind, Real | np.bool_):
                raise FactorGraphError(f"{what} must be real numbers, not {kind.__name__}")
    array = np.asarray(array, np.float64, order="C")
    return array if array.flags.aligned else array.copy()


def all_of(flags: Array) -> bool:
    """`flags.all()`, in a quarter of its time on a small array."""
    return bool(np.count_nonzero(flags) == flags.size)


class GivenTable(NamedTuple):
    """Numbers as the user gave them, and the keyword that they came by."""

    keyword: str
    array: Array
    labelled: Any = None  # the Series or DataFrame that they came in, until they are aligned

    def logs(self) -> Array:
        logs = np.empty(self.array.shape)
        self.write_logs(logs)
        return logs

    def write_logs(self, out: Array) -> None:
        values, keyword = self.array, self.keyword
        if keyword == "potentials" and values.size >= _VECTORISED_LOGS:
            with np.errstate(all="ignore"):
                values, keyword = np.log(values, out=out.reshape(values.shape)), "log_potentials"
        bad = storage.to_log_potentials(values, keyword, out)
        if bad >= 0:
            place = list(map(int, np.unravel_index(bad, self.array.shape)))
            raise FactorGraphError(
                f"{self.keyword} must be {_RULES[self.keyword]}, "
                f"but entry {place} is {self.array.flat[bad]}"
            )


def given_table(potentials: Any, log_potentials: Any, energies: Any) -> GivenTable:
    if log_potentials is None and energies is None and potentials is not None:
        keyword, values = "potentials", potentials
    elif potentials is None and energies is None and log_potentials is not None:
        keyword, values = "log_potentials", log_potentials
    elif potentials is None and log_potentials is None and energies is not None:
        keyword, values = "energies", energies
    else:
        raise FactorGraphError("give exactly one of potentials=, log_potentials= and energies=")
    array = values if type(values) is np.ndarray else storage.plain_floats(values)
    array, parts = unpacked(values, keyword) if array is None else (array, ())
    labelled = values if parts and any(map(has_labels, parts)) else None
    # Twice as quick as the class's own constructor, which shows when factors come one by one.
    return tuple.__new__(GivenTable, (keyword, _as_floats(array, keyword), labelled))


def holds_labels(values: Any, n_axes: int) -> bool:
    """Whether they have labels, or are lists with a part that has."""
    return any(map(has_labels, containers(values, n_axes)))


def last_labels(values: Any, n_axes: int) -> list[list[Any]]:
    """The labels along the last axis, of each part that has any."""
    parts = filter(has_labels, containers(values, n_axes))
    return [list(part.axes[-1] if hasattr(part, "axes") else part.columns) for part in parts]


def has_labels(values: Any) -> bool:
    """Whether they are a pandas Series or any library's DataFrame."""
    return hasattr(values, "axes") or hasattr(values, "columns")


def is_shared(
    what: str, given: tuple[int, ...], factors: tuple[int, ...], table: tuple[int, ...]
) -> bool:
    """Whether an array of shape `given` is one table for all `factors`, rather than one each."""
    if given == table:
        return True
    if given == factors + table:
        return False
    each = f", or {factors + table} for one per factor" if factors else ""
    raise FactorGraphError(f"{what} must have shape {table}{each}, not {given}")


def weighted_sum(tables: Array, weights: Array | None) -> Array:
    """Sums tables shaped (rows, n, ...) over `n`, keeping that axis; without weights, does nothing.

    `weights` are shaped (n,) or (rows, n).
    """
    if weights is None:
        return tables
    rows, n, *shape = tables.shape
    sums: Array = weights[..., None, :] @ tables.reshape(rows, n, math.prod(shape))
    return sums.reshape(rows, 1, *shape)

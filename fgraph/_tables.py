"""Checks on the tables that users pass, and their conversion to log-potentials."""

import math
from typing import Any, NamedTuple

import numpy as np

from fgraph._native import storage
from fgraph._types import Array
from fgraph.errors import FactorGraphError

_VECTORISED_LOGS = 1000  # entries from which NumPy's log repays its fixed cost
_RULES = {
    "potentials": "finite and not negative",
    "log_potentials": "below +inf and not NaN",
    "energies": "above -inf and not NaN",
}


def number_array(values: Any, what: str) -> Array:
    """`values` as a contiguous float64 array, which may be the caller's own."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise FactorGraphError(f"{what} must form a rectangular array") from None
    if array.dtype.kind not in "fiub":
        raise FactorGraphError(f"{what} must be real numbers, not {array.dtype}")
    array = np.asarray(array, np.float64, order="C")
    return array if array.flags.aligned else array.copy()


def all_of(flags: Array) -> bool:
    """`flags.all()`, in a quarter of its time on a small array."""
    return bool(np.count_nonzero(flags) == flags.size)


class GivenTable(NamedTuple):
    """Numbers as the user gave them, and the keyword that they came by."""

    keyword: str
    array: Array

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
        return GivenTable("potentials", number_array(potentials, "potentials"))
    if potentials is None and energies is None and log_potentials is not None:
        return GivenTable("log_potentials", number_array(log_potentials, "log_potentials"))
    if potentials is None and log_potentials is None and energies is not None:
        return GivenTable("energies", number_array(energies, "energies"))
    raise FactorGraphError("give exactly one of potentials=, log_potentials= and energies=")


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

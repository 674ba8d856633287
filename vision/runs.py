"""Runs of equal values, which keep a label image small and make work on it quick."""

from typing import NamedTuple, Self

import numpy as np

from vision._types import Array


def runs_of(*rows: Array) -> tuple[Array, Array]:
    """The starts and lengths of the runs along which each of some flat arrays is constant."""
    size = len(rows[0])
    is_border = np.ones(size + 1, bool)
    np.not_equal(rows[0][1:], rows[0][:-1], out=is_border[1:size])
    for row in rows[1:]:
        is_border[1:size] |= row[1:] != row[:-1]
    borders = is_border.nonzero()[0]
    return borders[:-1], borders[1:] - borders[:-1]


class Runs(NamedTuple):
    """In row-major order, `lengths[i]` pixels hold `values[i]`."""

    values: Array
    lengths: Array
    shape: tuple[int, ...]

    @classmethod
    def of(cls, labels: Array) -> Self:
        flat = labels.ravel()
        starts, lengths = runs_of(flat)
        return cls(flat[starts], lengths.astype(np.int32), labels.shape)

    def painted(self) -> Array:
        return self.values.repeat(self.lengths).reshape(self.shape)

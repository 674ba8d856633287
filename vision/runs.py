"""Label images kept small, as runs of equal values."""

from typing import NamedTuple, Self

import numpy as np

from vision._types import Array


class Runs(NamedTuple):
    """In row-major order, `lengths[i]` pixels hold `values[i]`."""

    values: Array
    lengths: Array
    shape: tuple[int, ...]

    @classmethod
    def of(cls, labels: Array) -> Self:
        flat = labels.ravel()
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        return cls(flat[starts], np.diff(starts, append=flat.size).astype(np.int32), labels.shape)

    def painted(self) -> Array:
        return self.values.repeat(self.lengths).reshape(self.shape)

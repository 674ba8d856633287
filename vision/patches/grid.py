"""Square patches on a lattice."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array

from vision._types import Array
from vision.part import check_count
from vision.patches.base import Patcher, Patches
from vision.picture import MAX_PIXELS, Picture

MAX_OVERLAP = 8  # the support holds (size / step)² weights for each pixel


@dataclass(eq=False)
class Grid(Patcher):
    """Windows of `size` pixels a side, `step` apart, weighted by a Gaussian of deviation size / 6.

    The lattice is centred on the image, and each pixel is owned by the nearest centre.
    """

    size: int = 20
    step: int = 10

    def __post_init__(self) -> None:
        check_count("step", self.step, most=MAX_PIXELS)
        check_count(f"size, with step {self.step},", self.size, self.step, MAX_OVERLAP * self.step)

    def divide(self, picture: Picture) -> Patches:
        rows, row_owners, row_windows, row_weights = self._axis(picture.shape[0])
        columns, column_owners, column_windows, column_weights = self._axis(picture.shape[1])
        labels = row_owners[:, None] * len(columns) + column_owners
        # Both are shaped (height, width, k * k), where k windows cover a pixel along each axis.
        k = row_windows.shape[1]
        windows = (row_windows * len(columns)).repeat(k, 1)[:, None] + np.tile(column_windows, k)
        weights = row_weights.repeat(k, 1)[:, None] * np.tile(column_weights, k)
        index = np.int32 if windows.size < 2**31 else np.int64
        starts = np.arange(0, windows.size + 1, k * k, dtype=index)
        centres = np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=2).reshape(-1, 2)
        support = csc_array((weights.ravel(), windows.ravel(), starts), (len(centres), labels.size))
        support.eliminate_zeros()
        return Patches(labels, support, centres)

    def _axis(self, length: int) -> tuple[Array, Array, Array, Array]:
        """The centres; and each pixel's owner, the windows that may cover it and their weights."""
        count, pixels = -(-length // self.step), np.arange(length)
        margin = (count * self.step - length) // 2
        first = (self.step - 1) / 2 - margin
        lowest = np.floor((pixels - first - self.size / 2) / self.step).astype(np.int32) + 1
        windows = lowest[:, None] + np.arange(-(-self.size // self.step), dtype=np.int32)
        offsets = (pixels[:, None] - first - windows * self.step) / self.size
        inside = (windows >= 0) & (windows < count) & (offsets >= -0.5)
        weights = (inside * np.exp(-0.5 * np.square(6 * offsets))).astype(np.float32)
        owners = ((pixels + margin) // self.step).astype(np.int32)
        return first + self.step * np.arange(count), owners, windows.clip(0, count - 1), weights

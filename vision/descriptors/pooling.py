"""Patch means of a map that is coarser than the image, without enlarging the map."""

import numpy as np
from scipy.sparse import csc_array, csr_array

from vision._types import Array
from vision.descriptors import _planes
from vision.patches import Patches
from vision.patches.enlarging import bilinear


def pool(patches: Patches, cells: Array) -> Array:
    """Each patch's mean of a map shaped (rows, columns, d) stretched over the image."""
    means: Array = cell_weights(patches, cells.shape[:2]) @ cells.reshape(-1, cells.shape[2])
    return means


def cell_weights(patches: Patches, shape: tuple[int, int]) -> csc_array:
    """Each cell's part in each patch under bilinear interpolation, shaped (patches, cells)."""
    down, across = map(_interpolation, patches.labels.shape, shape)
    arrays = _planes.cell_shares(down, across, *patches.owners(), patches.count)
    weights = csc_array(arrays, (patches.count, shape[0] * shape[1]))
    weights.data /= patches.totals.astype(np.float32)[weights.indices]
    return weights


def _interpolation(n_pixels: int, n_cells: int) -> _planes.Axis:
    cells, weights = bilinear(n_pixels, n_cells)
    starts = np.arange(0, cells.size + 1, 2, dtype=np.int32)
    matrix = csr_array((weights.ravel(), cells.ravel(), starts), (n_pixels, n_cells))
    return _planes.Axis(matrix.tocsc())

"""Patch means of a map that is coarser than the image, without enlarging the map."""

import numpy as np
from scipy.sparse import csc_array, csr_array, kron

from vision._types import Array
from vision.descriptors.coding import one_hot
from vision.patches import Patches
from vision.patches.enlarging import bilinear

STRIP_PIXELS = 1 << 20


def pool(patches: Patches, cells: Array) -> Array:
    """Each patch's mean of a map shaped (rows, columns, d) stretched over the image."""
    means: Array = cell_weights(patches, cells.shape[:2]) @ cells.reshape(-1, cells.shape[2])
    return means


def cell_weights(patches: Patches, shape: tuple[int, int]) -> csr_array:
    """Each cell's part in each patch under bilinear interpolation, shaped (patches, cells)."""
    height, width = patches.labels.shape
    down, across = _interpolation(height, shape[0]), _interpolation(width, shape[1])
    step = max(STRIP_PIXELS // width, 1)
    weights = csr_array((patches.count, shape[0] * shape[1]), dtype=np.float32)
    for top in range(0, height, step):
        rows = down[top : top + step]
        weights += _pixel_weights(patches, top, rows.shape[0]).tocsr() @ kron(rows, across, "csr")
    weights.data /= np.repeat(weights.sum(axis=1), np.diff(weights.indptr))
    return weights


def _pixel_weights(patches: Patches, top: int, n_rows: int) -> csc_array:
    if patches.support is None:
        return one_hot(patches.labels[top : top + n_rows].ravel(), patches.count)
    width = patches.labels.shape[1]
    return patches.support[:, top * width : (top + n_rows) * width]


def _interpolation(n_pixels: int, n_cells: int) -> csr_array:
    cells, weights = bilinear(n_pixels, n_cells)
    starts = np.arange(0, cells.size + 1, 2, dtype=np.int32)
    return csr_array((weights.ravel(), cells.ravel(), starts), (n_pixels, n_cells))

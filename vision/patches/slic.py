"""Superpixels by k-means on colour and position."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from vision._types import Array
from vision.part import check_count, check_number
from vision.patches import _pixels
from vision.patches.base import Patcher, Patches
from vision.patches.regions import connected
from vision.picture import Picture

SAMPLES_ACROSS = 7  # a cell's side is sampled about this often while the centres move


@dataclass(eq=False)
class SLIC(Patcher):
    """Simple linear iterative clustering (Achanta et al.), making at most `n_patches`.

    `compactness` is the colour distance, in `Picture.colours`, that counts as much as the spacing
    of the patches: more makes them squarer.
    """

    n_patches: int = 300
    compactness: float = 20.0
    iterations: int = 8

    def __post_init__(self) -> None:
        check_count("n_patches", self.n_patches)
        check_number("compactness", self.compactness, 1e-3, 1e6)
        check_count("iterations", self.iterations, 0, 1000)

    def divide(self, picture: Picture) -> Patches:
        rows, columns = _cell_bounds(picture.shape, self.n_patches)
        n_cells = (len(rows) - 1) * (len(columns) - 1)
        spacing = math.sqrt(math.prod(picture.shape) / n_cells)
        stride = max(1, int(min(spacing, rows[1], columns[1]) / SAMPLES_ACROSS))
        colours = _denoised(picture.colours, spacing)
        # Distances grow with the number of channels, and position must keep up.
        scale = self.compactness / spacing * math.sqrt(max(colours.shape[2] / 3, 1))
        cells = colours, rows, columns, scale
        centres = np.zeros((n_cells, colours.shape[2] + 2), np.float32)
        for sweep in range(self.iterations + 1):
            sums = np.zeros((n_cells, centres.shape[1] + 1))
            _pixels.slic_sweep(*cells, stride, sweep, min(sweep, 1), centres, None, sums)
            np.divide(sums[:, :-1], sums[:, -1:], out=centres, where=sums[:, -1:] > 0)
        clusters = np.empty(picture.shape, np.int32)
        _pixels.slic_sweep(*cells, 1, 0, 1, centres, clusters, None)
        return connected(clusters, colours, self.n_patches)


def _cell_bounds(shape: tuple[int, int], count: int) -> tuple[Array, Array]:
    """Where the rows and columns of about `count` squarish cells begin and end."""
    short, long = sorted(shape)
    ideal = math.sqrt(min(count, short * long) * short / long)
    choices = [min(max(n, 1), short) for n in (round(ideal), int(ideal), int(ideal) + 1)]
    layouts = [(n, min(max(count // n, 1), long)) for n in choices]
    across, along = max(layouts, key=math.prod)
    n_rows, n_columns = (across, along) if shape[0] == short else (along, across)
    return (
        np.arange(n_rows + 1, dtype=np.int64) * shape[0] // n_rows,
        np.arange(n_columns + 1, dtype=np.int64) * shape[1] // n_columns,
    )


def _denoised(colours: Array, spacing: float) -> Array:
    """Without the grain that would shatter clusters into specks. Many channels average it out."""
    if spacing < 8 or colours.shape[2] > 4:
        return colours
    return cv2.GaussianBlur(colours, (3, 3), 0).reshape(colours.shape)

"""Local descriptors on regular grids: of gradients, of colours and of filter responses."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vision._types import Array
from vision.descriptors.filters import N_ORIENTATIONS, SPACINGS, filter_strengths
from vision.intensities import resized
from vision.picture import Picture

CELL = 4  # pixels a side, at each zoom
GRADIENT_ZOOMS = (1.41, 1.0, 0.71, 0.5, 0.35)
COLOUR_ZOOMS = (1.0, 0.5)
N_DIRECTIONS = 8
FAINT_GRADIENT = 0.003  # below this, a histogram fades instead of magnifying noise
MOST_WINDOWED_CHANNELS = 16


class Grids(NamedTuple):
    """Maps of the whole image, each (rows, columns, d), and the order of d that mirrors them."""

    maps: list[Array]
    mirror: Array


def gradients(picture: Picture) -> Grids:
    """Root SIFT: 4 x 4 cells of 8 directions, then the contrast."""
    maps = []
    for zoom in GRADIENT_ZOOMS:
        cells = _direction_cells(_zoomed(picture.grey[..., None], zoom)[..., 0])
        contrast = cv2.blur(cells.sum(axis=2), (4, 4))[..., None]
        roots = _windows(np.sqrt(cells), 4, spare=1)
        roots *= 1 / np.sqrt(16 * (contrast + FAINT_GRADIENT))
        roots[..., -1:] = 0.1 * np.log(contrast + FAINT_GRADIENT)
        maps.append(roots)
    order = np.arange(16 * N_DIRECTIONS).reshape(4, 4, -1)
    turned = (N_DIRECTIONS // 2 - np.arange(N_DIRECTIONS)) % N_DIRECTIONS
    return Grids(maps, np.append(order[:, ::-1, turned], order.size))


def colours(picture: Picture) -> Grids:
    """Every channel's mean and spread, in 3 x 3 cells."""
    channels, maps = balanced_colours(picture), []
    side = 3 if channels.shape[2] <= MOST_WINDOWED_CHANNELS else 1
    squares = np.square(channels)
    for zoom in COLOUR_ZOOMS:
        shape = _scaled(picture.shape, zoom / CELL)
        mean, power = (resized(each, shape, cv2.INTER_AREA) for each in (channels, squares))
        spread = np.sqrt(np.maximum(power - mean * mean, 0))
        maps.append(_windows(np.dstack([mean, np.sqrt(spread)]), side))
    return Grids(maps, np.arange(maps[0].shape[2]).reshape(side, side, -1)[:, ::-1].ravel())


def textures(picture: Picture) -> Grids:
    """The filter bank's strengths, beside the colour."""
    strengths = picture.shared(filter_strengths)
    colour = resized(balanced_colours(picture), strengths.shape[1:], cv2.INTER_AREA)
    cells = np.dstack([strengths.transpose(1, 2, 0), colour * (6 * (3 / colour.shape[2]) ** 0.5)])
    turned = -np.arange(N_ORIENTATIONS) % N_ORIENTATIONS
    one_scale = np.concatenate([turned, N_ORIENTATIONS + turned, [2 * N_ORIENTATIONS]])
    order = np.add.outer(len(one_scale) * np.arange(len(SPACINGS)), one_scale)
    return Grids([cells], np.append(order, np.arange(order.size, cells.shape[2])))


def balanced_colours(picture: Picture) -> Array:
    """`Picture.colours` over 100, with hue counting for more than shading."""
    is_rgb = picture.pixels.shape[2] == 3
    balanced: Array = picture.colours * np.array([0.01, 0.03, 0.03] if is_rgb else 0.01, np.float32)
    return balanced


KINDS: dict[str, Callable[[Picture], Grids]] = {
    "gradients": gradients,
    "colours": colours,
    "textures": textures,
}


def _scaled(shape: tuple[int, ...], zoom: float) -> tuple[int, int]:
    return max(round(shape[0] * zoom), 1), max(round(shape[1] * zoom), 1)


def _zoomed(channels: Array, zoom: float) -> Array:
    """With sides that are whole numbers of cells."""
    rows, columns = _scaled(channels.shape, zoom / CELL)
    method = cv2.INTER_CUBIC if zoom >= 1 else cv2.INTER_AREA
    return resized(channels, (CELL * rows, CELL * columns), method)


def _direction_cells(grey: Array) -> Array:
    along, down = cv2.Sobel(grey, -1, 1, 0, scale=0.5), cv2.Sobel(grey, -1, 0, 1, scale=0.5)
    # A gradient counts for the directions within one step of its own.
    floor = cv2.magnitude(along, down) * np.float32(np.cos(2 * np.pi / N_DIRECTIONS))
    size, cells = (grey.shape[1] // CELL, grey.shape[0] // CELL), []
    for angle in 2 * np.pi * np.arange(N_DIRECTIONS) / N_DIRECTIONS:
        share = cv2.addWeighted(along, np.cos(angle), down, np.sin(angle), 0)
        share -= floor
        share = cv2.blur(np.maximum(share, 0, out=share), (3, 3))
        cells.append(cv2.resize(share, size, interpolation=cv2.INTER_AREA))
    return np.maximum(np.dstack(cells), 0)


def _windows(cells: Array, side: int, spare: int = 0) -> Array:
    """At each cell, the `side` x `side` cells around it, then `spare` zeros."""
    margins = (side // 2, (side - 1) // 2)
    padded = np.pad(cells, (margins, margins, (0, 0)), "edge")
    rows, columns, d = cells.shape
    runs = sliding_window_view(padded.reshape(len(padded), -1), side * d, axis=1)[:, ::d]
    windows = np.zeros((rows, columns, side * side * d + spare), np.float32)
    for row in range(side):
        windows[..., row * side * d : (row + 1) * side * d] = runs[row : row + rows]
    return windows

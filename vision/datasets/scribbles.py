"""Strokes painted over an image, as classes."""

from typing import Any

import cv2
import numpy as np

from vision._types import Array, FilePath
from vision.datasets.images import read_raster
from vision.datasets.legend import Legend
from vision.datasets.masks import as_mask, pack, unpack
from vision.datasets.values import BLACK, name_of
from vision.errors import VisionError

MAX_STROKE_COLOURS = 64
_NOISE = 24  # how far compression moves a colour, in RGB levels


def read_scribbles(path: FilePath) -> tuple[Array, Legend]:
    """Class indices with -1 for unlabelled, and the legend of the strokes' values or colours."""
    raster = read_raster(path)
    pixels = raster.pixels
    if raster.palette is not None:
        pixels = raster.palette.take(pixels, axis=0)
    if raster.alpha is not None:
        pixels = np.dstack([*[pixels] * (3 if pixels.ndim == 2 else 1), raster.alpha])
    return decode_scribbles(pixels, str(path))


def decode_scribbles(scribbles: Any, name: str = "the scribbles") -> tuple[Array, Legend]:
    """As `read_scribbles`, for whole numbers, RGB or RGBA. 0, -1, black and clear are unlabelled.

    Colours that only fringe the strokes, as anti-aliasing leaves them, are unlabelled too.
    """
    pixels = np.asarray(scribbles)
    if pixels.ndim == 3 and pixels.shape[2] in (3, 4) and pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    is_rgb = pixels.ndim == 3 and pixels.shape[2] in (3, 4)
    if pixels.dtype == np.uint8 and pixels.size and (is_rgb or _is_shaded(pixels)):
        return _decode_paint(pixels, name)
    mask = as_mask(pixels, name)
    values = [value for value in mask.tally.values if value not in (-1, 0, BLACK)]
    if not values:
        raise VisionError(f"{name}: has no strokes; 0, black and transparent are unlabelled")
    legend = Legend.of({value: name_of(value) for value in values}, ignore=0)
    return legend.decode(mask), legend


def _is_shaded(pixels: Array) -> bool:
    """Whether one channel holds painted greys, which may be anti-aliased, and not indices."""
    return pixels.ndim == 2 and pixels.max() >= MAX_STROKE_COLOURS


def _decode_paint(pixels: Array, name: str) -> tuple[Array, Legend]:
    rgb = np.dstack([pixels] * 3) if pixels.ndim == 2 else np.ascontiguousarray(pixels[..., :3])
    codes = pack(rgb) & 0xFFFFFF
    if pixels.shape[2:] == (4,):
        codes *= pixels[..., 3] > pixels[..., 3].max() // 2
    painted = codes > 0
    found, inverse, counts = np.unique(codes[painted], return_inverse=True, return_counts=True)
    colours = unpack(found).astype(np.float32)
    strokes = _stroke_colours(rgb * painted[..., None], painted, colours, inverse, counts, name)
    distances = np.stack([np.linalg.norm(colours - colours[i], axis=1) for i in strokes])
    labels = np.full(codes.shape, -1, np.int16)
    labels[painted] = np.where(distances.min(axis=0) <= _NOISE, distances.argmin(axis=0), -1)[
        inverse
    ]
    values = [tuple(colour) for colour in unpack(found[strokes]).tolist()]
    spec = {value[0] if pixels.ndim == 2 else value: name_of(value) for value in values}
    if pixels.ndim == 2:
        spec = {value: str(value) for value in spec}
    return labels, Legend.of(spec, ignore=0)


def _stroke_colours(
    rgb: Array, painted: Array, colours: Array, inverse: Array, counts: Array, name: str
) -> list[int]:
    """Which of the `colours` were chosen by the painter, as opposed to blended from those.

    From the commonest down, a colour is a new stroke if many of its pixels lie inside an area of
    that colour, or if most lie away from the strokes so far, as a thin line's do.
    """
    square = np.ones((3, 3), np.uint8)
    spread = cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, square)[painted].max(axis=1)
    solid = np.bincount(inverse, spread == 0, len(colours)) / counts
    is_blended = len(colours) > 16 and np.mean(solid == 0) > 0.5
    left = colours.max(axis=1, initial=0) > (2 * _NOISE if is_blended else 0)
    strokes: list[int] = []
    taken = np.zeros(painted.shape, np.uint8)
    while left.any():
        if len(strokes) == MAX_STROKE_COLOURS:
            raise VisionError(
                f"{name}: has over {MAX_STROKE_COLOURS} colours; "
                "save the strokes alone, on black or on a transparent layer"
            )
        index = int(np.argmax(counts * left))
        strokes.append(index)
        same = np.linalg.norm(colours - colours[index], axis=1) <= (_NOISE if is_blended else 0)
        taken[painted] |= same[inverse]
        near = cv2.dilate(taken, square, iterations=4 if is_blended else 1)[painted]
        is_fringe = (np.bincount(inverse, near, len(colours)) > counts / 2) & (solid < 0.1)
        left &= ~(same | is_fringe)
    if not strokes:
        raise VisionError(f"{name}: has no strokes; 0, black and transparent are unlabelled")
    return sorted(strokes, key=lambda index: colours[index].tolist())

"""Strokes painted over an image, as classes."""

from typing import Any

import cv2
import numpy as np

from vision._types import Array, FilePath
from vision.datasets.images import read_raster
from vision.datasets.legend import Legend
from vision.datasets.masks import as_mask, pack, unpack
from vision.datasets.values import BLACK, Value, as_value, name_of
from vision.errors import VisionError

MAX_STROKE_COLOURS = 64
_NOISE = 24  # how far compression moves a colour, in RGB levels
_ADVICE = "save the strokes alone, on black or on a transparent layer"
_SQUARE = np.ones((3, 3), np.uint8)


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
    legend = _legend_of([v for v in mask.tally.values if v not in (-1, 0, BLACK)], name)
    return legend.decode(mask), legend


def _is_shaded(pixels: Array) -> bool:
    """Whether one channel holds painted greys, which may be anti-aliased, and not indices."""
    return pixels.ndim == 2 and pixels.max() >= MAX_STROKE_COLOURS


def _decode_paint(pixels: Array, name: str) -> tuple[Array, Legend]:
    rgb = np.dstack([pixels] * 3) if pixels.ndim == 2 else np.ascontiguousarray(pixels[..., :3])
    if pixels.shape[2:] == (4,):
        rgb = rgb * (pixels[..., 3:] > pixels[..., 3].max() // 2)
    codes, brightness = pack(rgb), _largest_channel(rgb)
    painted = brightness > 0
    is_solid = _largest_channel(cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, _SQUARE)) == 0
    n_colours = len(np.unique(codes[painted]))
    is_blended = n_colours > max(16, 2 * len(np.unique(codes[painted & is_solid])))
    if n_colours > MAX_STROKE_COLOURS and np.mean((brightness > _NOISE) & ~is_solid) > 0.4:
        raise VisionError(f"{name}: looks like a photograph; {_ADVICE}")
    if is_blended:  # a stroke fading into black passes through darker strokes' colours
        painted = (brightness > _NOISE) & (cv2.dilate(brightness, _SQUARE) - brightness <= _NOISE)
    found, inverse = np.unique(codes[painted], return_inverse=True)
    colours = unpack(found).astype(np.int16)
    solidity = np.bincount(inverse, is_solid[painted]) / np.bincount(inverse)
    strokes = _strokes(colours, solidity, painted, inverse, _NOISE * is_blended, name)
    classes = np.full(len(colours), -1, np.int16)
    for label, (_, members) in enumerate(strokes):
        classes[members] = label
    labels = np.full(codes.shape, -1, np.int16)
    labels[painted] = classes[inverse]
    values = [as_value(colour[0] if pixels.ndim == 2 else colour) for colour, _ in strokes]
    return labels, _legend_of(values, name)


def _strokes(
    colours: Array, solidity: Array, painted: Array, inverse: Array, tolerance: int, name: str
) -> list[tuple[list[int], Array]]:
    """The colours that the painter chose, each with the `colours` that count as it.

    From the commonest down, a colour is a new stroke if some of its pixels lie inside an area of
    that colour, or if most lie away from the strokes so far, as a thin line's do.
    """
    counts = np.bincount(inverse)
    left = colours.max(axis=1, initial=0) > 2 * tolerance
    strokes: list[tuple[list[int], Array]] = []
    taken = np.zeros(painted.shape, np.uint8)
    while left.any():
        if len(strokes) == MAX_STROKE_COLOURS:
            raise VisionError(f"{name}: has over {MAX_STROKE_COLOURS} colours; {_ADVICE}")
        colour = colours[np.argmax(counts * left)]
        members = np.abs(colours - colour).max(axis=1) <= tolerance
        strokes.append((colour.tolist(), members))
        taken[painted] |= members[inverse]
        near = cv2.dilate(taken, _SQUARE, iterations=6 if tolerance else 1)[painted]
        is_fringe = (np.bincount(inverse, near) > counts / 2) & (solidity < 0.1)
        left &= ~(members | is_fringe)
    return sorted(strokes, key=lambda stroke: stroke[0])


def _largest_channel(rgb: Array) -> Array:
    largest: Array = np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])
    return largest


def _legend_of(values: list[Value], name: str) -> Legend:
    if not values:
        raise VisionError(f"{name}: has no strokes; 0, black and transparent are unlabelled")
    return Legend.of({value: name_of(value) for value in values}, ignore=0)

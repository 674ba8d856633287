"""The colours that a painter chose, told from those that anti-aliasing and compression add."""

from collections.abc import Iterator
from functools import reduce
from itertools import product

import cv2
import numpy as np

from vision._types import Array
from vision.datasets.masks import distinct, pack, unpack
from vision.errors import VisionError
from vision.runs import runs_of

MAX_STROKE_COLOURS = 64
_NOISE = 24  # how far compression moves a colour, in RGB levels
_ADVICE = "save the strokes alone, on black or on a transparent layer"


def painted_classes(image: Array, name: str) -> tuple[Array, Array, list[list[int]]]:
    """The flat indices of the strokes' pixels, the class of each, and each class's colour.

    `image` is 8-bit grey, RGB or RGBA. After one pass over it, only painted pixels are visited.
    """
    shape, (pixels, codes) = image.shape[:2], _painted(image)
    is_solid = np.ones(len(pixels), bool)
    for beside in _neighbours(pixels, codes, shape):
        is_solid &= beside == codes
    brightness = reduce(np.maximum, unpack(codes).T)
    n_colours = len(_distinct(codes))
    n_speckled = np.count_nonzero((brightness > _NOISE) & ~is_solid)
    if n_colours > MAX_STROKE_COLOURS and n_speckled > 0.4 * shape[0] * shape[1]:
        raise VisionError(f"{name}: looks like a photograph; {_ADVICE}")
    is_blended = n_colours > max(16, 2 * len(_distinct(codes[is_solid])))
    if is_blended:  # a stroke fading into black passes through darker strokes' colours
        brightest = reduce(np.maximum, _neighbours(pixels, brightness, shape))
        is_kept = (brightness > _NOISE) & (brightest - brightness <= _NOISE)
        pixels, codes, is_solid = pixels[is_kept], codes[is_kept], is_solid[is_kept]
    found = _distinct(codes)
    colours, inverse = unpack(found).astype(np.int16), found.searchsorted(codes)
    strokes = _strokes(colours, inverse, is_solid, pixels, shape, is_blended, name)
    classes = np.full(len(colours), -1, np.int16)
    for label, (_, members) in enumerate(strokes):
        classes[members] = label
    classes = classes[inverse]
    return pixels[classes >= 0], classes[classes >= 0], [colour for colour, _ in strokes]


def _painted(image: Array) -> tuple[Array, Array]:
    """The flat indices of the pixels that are neither black nor mostly clear, and their codes."""
    if image.ndim == 2:
        pixels = np.flatnonzero(image > 0)
        colours = image.take(pixels)[:, None].repeat(3, axis=1)
    elif image.shape[2] == 3:
        pixels = np.flatnonzero(cv2.inRange(image, (0, 0, 0), (0, 0, 0)) == 0)
        colours = image.reshape(-1, 3).take(pixels, axis=0)
    else:
        alpha = cv2.extractChannel(image, 3)
        pixels = np.flatnonzero(alpha > alpha.max() // 2)
        colours = image.reshape(-1, 4).take(pixels, axis=0)
    codes = pack(colours[None, :, :3])[0] & 0xFFFFFF if len(pixels) else np.zeros(0, np.uint32)
    return pixels[codes > 0], codes[codes > 0]


def _neighbours(pixels: Array, values: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The values in the 3 x 3 square around each pixel, one place at a time; 0 if unpainted."""
    height, width = shape
    plane = np.zeros(height * width, values.dtype)
    plane[pixels] = values
    columns = pixels % width
    vertical = -width * (pixels >= width), 0, width * (pixels < plane.size - width)
    horizontal = -1 * (columns > 0), 0, 1 * (columns < width - 1)
    for down, across in product(vertical, horizontal):
        yield plane.take(pixels + down + across)


def _distinct(codes: Array) -> Array:
    return distinct(codes[runs_of(codes)[0]])


def _strokes(
    colours: Array,
    inverse: Array,
    is_solid: Array,
    pixels: Array,
    shape: tuple[int, ...],
    is_blended: bool,
    name: str,
) -> list[tuple[list[int], Array]]:
    """The colours that the painter chose, each with the `colours` that count as it.

    From the commonest down, a colour is a new stroke if some of its pixels lie inside an area of
    that colour, or if most lie away from the strokes so far, as a thin line's do.
    """
    counts, tolerance = np.bincount(inverse), _NOISE * is_blended
    is_thin = np.bincount(inverse, is_solid) / counts < 0.1
    left = colours.max(axis=1, initial=0) > 2 * tolerance
    strokes: list[tuple[list[int], Array]] = []
    taken, reach = np.zeros(shape, np.uint8), np.ones((13, 13) if is_blended else (3, 3), np.uint8)
    while left.any():
        if len(strokes) == MAX_STROKE_COLOURS:
            raise VisionError(f"{name}: has over {MAX_STROKE_COLOURS} colours; {_ADVICE}")
        colour = colours[np.argmax(counts * left)]
        members = np.abs(colours - colour).max(axis=1) <= tolerance
        strokes.append((colour.tolist(), members))
        left &= ~members
        if (left & is_thin).any():
            taken.put(pixels[members[inverse]], 1)
            near = cv2.dilate(taken, reach).take(pixels)
            left &= ~(is_thin & (np.bincount(inverse, near) > counts / 2))
    return sorted(strokes, key=lambda stroke: stroke[0])

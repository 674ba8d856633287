"""Masks as runs of equal values, which makes counting and decoding them cheap."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from vision._image_files.reading import is_jpeg, name_of_slice, read_raster
from vision._types import Array, FilePath
from vision.datasets.values import MAX_CLASSES, Value
from vision.errors import VisionError
from vision.runs import Runs, runs_of

PHOTOGRAPH = "looks like a photograph, or paint over one; save the paint alone, on its own layer"
_STRIP_PIXELS = 2**18


class Tally(NamedTuple):
    """The distinct values in a mask and the pixels of each; `colours` are a palette's for them."""

    name: str
    shape: tuple[int, ...]
    values: list[Value]
    counts: Array
    n_runs: int
    read: Callable[..., "Mask"]  # the mask again, for the few checks that need its pixels
    colours: list[Value] | None = None
    is_file: bool = False
    no_data: float | None = None
    read_image: Callable[[], Any] | None = None  # the image that it labels, if that is at hand
    names: list[str] | None = None  # of the values, where an annotation file names its classes
    numbers: dict[str, int] | None = None  # of all the names in its data set


class Mask(NamedTuple):
    """Run i, in row-major order, is `lengths[i]` pixels of `tally.values[runs[i]]`."""

    tally: Tally
    runs: Array
    lengths: Array

    def paint(self, table: Any) -> Array:
        """Each pixel's entry in `table`, which is ordered like the tally's values."""
        return np.asarray(table)[self.runs].repeat(self.lengths).reshape(self.tally.shape)


def read_mask(path: FilePath, index: int | None = None) -> Mask:
    """The stored numbers, however a viewer would show them. Transparent pixels count as black."""
    (pixels, palette, alpha, _), header = read_raster(path, index)
    name, no_data = name_of_slice(path, index), header.no_data
    if alpha is not None and header.is_map and pixels.ndim == 2 and palette is None:
        pixels = np.where(alpha, pixels, np.int8(-1))
    elif alpha is not None and palette is None and alpha.dtype != bool and alpha.min() < 255:
        pixels = np.dstack([*[pixels] * (3 if pixels.ndim == 2 else 1), alpha])
    if pixels.dtype.kind == "f" and no_data is not None and not 0 <= no_data < 2**32:
        pixels = np.where(np.isnan(pixels) | (pixels == no_data), -1, pixels)
    tally, *runs = as_mask(_without_ringing(pixels, name) if is_jpeg(path) else pixels, name)
    colours: Any = None if palette is None else list(map(tuple, palette[tally.values].tolist()))
    read = partial(read_mask, path, index)
    return Mask(tally._replace(read=read, colours=colours, is_file=True, no_data=no_data), *runs)


def as_mask(mask: Any, name: str) -> Mask:
    pixels = checked_mask(mask, name)
    step = 1 + _STRIP_PIXELS // pixels.shape[1]  # a strip at a time stays in the cache
    strips = (pixels[top : top + step] for top in range(0, len(pixels), step))
    found = [Runs.of(strip if strip.ndim == 2 else pack(strip))[:2] for strip in strips]
    firsts, lengths = map(np.concatenate, zip(*found, strict=True))
    codes = distinct(firsts)
    if not (np.abs(codes.astype(float)) < 2**32).all() or np.any(codes % 1):
        raise VisionError(f"{name}: a mask must hold whole numbers, below 2**32")
    if len(codes) > (MAX_CLASSES if pixels.ndim == 3 else 2**20):
        raise VisionError(f"{name}: with {len(codes):,} different values, {PHOTOGRAPH}")
    runs, codes = codes.searchsorted(firsts), codes.astype(int)
    values = codes.tolist() if pixels.ndim == 2 else list(map(tuple, unpack(codes).tolist()))
    counts, read = np.bincount(runs, lengths).astype(int), partial(as_mask, mask, name)
    return Mask(Tally(name, pixels.shape[:2], values, counts, len(runs), read), runs, lengths)


def distinct(values: Array) -> Array:
    """As `np.unique`, which takes several times as long."""
    ordered = np.sort(values, kind="stable" if values.itemsize <= 2 else None)  # stable is by radix
    return ordered.take(runs_of(ordered)[0])


def pack(rgb: Array) -> Array:
    """One integer for each pixel of an 8-bit RGB image."""
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA).view("<u4").squeeze(2)


def unpack(codes: Array) -> Array:
    return codes.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3]


def checked_mask(mask: Any, name: str) -> Array:
    """Shaped (height, width), or 8-bit RGB. A masked array's masked numbers become -1."""
    pixels = np.asarray(mask)
    if pixels.dtype.kind in "buif" and pixels.size:
        if pixels.ndim == 2 or pixels.shape[2:] == (1,):
            pixels = mask.astype(float).filled(-1) if np.ma.is_masked(mask) else pixels
            return pixels.reshape(pixels.shape[:2])
        is_rgb = pixels.shape[2:] in ((3,), (4,)) and pixels.dtype.kind in "ui"
        # Three such channels are valid colours too, which only the whole data set can tell.
        if not (is_rgb and pixels.shape[2] == 3) and is_one_hot(pixels):
            return np.asarray(pixels.argmax(axis=2))
        if is_rgb and (pixels.dtype == np.uint8 or (pixels.min() >= 0 and pixels.max() <= 255)):
            pixels = np.ascontiguousarray(pixels, np.uint8)
            if pixels.shape[2] == 3:
                return pixels
            if pixels.max() != 1:
                return _flattened(pixels, name)
    raise VisionError(
        f"{name}: a mask is whole numbers shaped (height, width), 8-bit RGB, or one-hot with "
        f"exactly one class a pixel on its last axis; this is {pixels.dtype} shaped {pixels.shape}"
    )


def is_one_hot(pixels: Array) -> bool:
    if pixels.ndim != 3 or np.count_nonzero(pixels[0, 0]) != 1:
        return False
    top = pixels[0, 0].max()
    if top not in (1, 255) or (top == 255 and pixels.shape[2] == 4 and pixels[..., 3].all()):
        return False  # the latter is opaque RGBA
    return bool((np.count_nonzero(pixels, axis=2) == 1).all() and (pixels.max(axis=2) == top).all())


def _flattened(rgba: Array, name: str) -> Array:
    is_clear, is_black = rgba[..., 3] == 0, cv2.inRange(rgba, (0, 0, 0, 255), (0, 0, 0, 255))
    if is_clear.any() and is_black.any():
        raise VisionError(
            f"{name}: has black paint beside transparent pixels, which count as black too; "
            "fill the background with a colour of its own"
        )
    return cv2.copyTo(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), (~is_clear).view(np.uint8))


def _without_ringing(pixels: Array, name: str) -> Array:
    """Only a black and white mask can be recovered from a JPEG."""
    planes = np.atleast_3d(pixels)
    is_blurred = np.mean((pixels < 24) | (pixels > 231)) < 0.95 or 0 < pixels.max() < 128
    if is_blurred or np.ptp(planes, axis=2).any():
        raise VisionError(f"{name}: JPEG mixes a mask's classes up; save the masks as PNG")
    return (planes[..., 0] > 127) * np.uint8(255)

"""What every image format is read into, and the sizes that are allowed."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from vision._types import Array, FilePath
from vision.errors import VisionError
from vision.picture import MAX_CHANNELS, MAX_PIXELS

MAX_SAMPLES = 4 * MAX_PIXELS
_TRANSPOSED = (5, 6, 7, 8)  # EXIF orientations
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # OpenCV's code for each, after any transposition


@dataclass(frozen=True)
class Raster:
    """Upright pixels. With a `palette`, shaped (256, 3), they are indices into it."""

    pixels: Array
    palette: Array | None = None
    alpha: Array | None = None

    @classmethod
    def with_alpha_last(cls, pixels: Array) -> "Raster":
        others = pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :-1]
        if pixels.shape[2] == 4 and pixels.dtype == np.uint8:  # NumPy is slow at short rows
            others = cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB)
        return cls(others, None, pixels[..., -1])

    def colours(self) -> Array:
        """The pixels, without a palette."""
        return self.pixels if self.palette is None else looked_up(self.palette, self.pixels)


@dataclass(frozen=True)
class Header:
    """`stored` is (height, width) before the EXIF `orientation` is applied."""

    stored: tuple[int, ...]
    orientation: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored[::-1] if self.orientation in _TRANSPOSED else self.stored


Opened = tuple[Header, Callable[[], Raster]]  # a file's header, and the function that decodes it


def check_size(path: FilePath, height: int, width: int, channels: int = 1) -> None:
    n_pixels = height * width
    if not 0 < n_pixels <= MAX_PIXELS:
        raise VisionError(f"{path}: is {width}x{height}; the limit is 1 to {MAX_PIXELS:,} pixels")
    if not 0 < channels <= min(MAX_CHANNELS, MAX_SAMPLES // n_pixels):
        raise VisionError(
            f"{path}: has {channels} channels of {width}x{height}; the limits are {MAX_CHANNELS} "
            f"channels and {MAX_SAMPLES:,} numbers"
        )


def upright(array: Array, orientation: int) -> Array:
    """The array as a viewer shows it under an EXIF orientation."""
    flip = _FLIPS.get(orientation)
    if array.dtype == np.uint8 and array.shape[2:] == (3,):  # OpenCV is quicker at photographs
        array = cv2.transpose(array) if orientation in _TRANSPOSED else array
        array = array if flip is None else cv2.flip(array, flip)
    else:
        array = array.swapaxes(0, 1) if orientation in _TRANSPOSED else array
        array = array if flip is None else np.flip(array, (0, 1) if flip < 0 else flip)
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def looked_up(table: Array, indices: Array) -> Array:
    """`table[indices]`, for a table of numbers or of RGB colours, and indices from -1."""
    if table.dtype != np.uint8 or len(table) > 256 or indices.ndim != 2 or not indices.size:
        return table.take(indices, axis=0)
    whole = np.concatenate([table, table[[-1] * (256 - len(table))]])  # as a byte, -1 is 255
    small = indices.astype(np.uint8, copy=False)
    return cv2.LUT(small, whole) if table.ndim == 1 else cv2.applyColorMap(small, whole[:, None])

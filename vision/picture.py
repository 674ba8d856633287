"""The one layout in which parts see an image, and the work that they share on it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import cv2
import numpy as np

from vision._types import Array
from vision.errors import VisionError

MAX_PIXELS = 250_000_000
MAX_CHANNELS = 256

T = TypeVar("T")


class Picture:
    """`pixels` is C-contiguous float32 from 0 to 1, shaped (height, width, channels).

    Three channels are RGB. Derived arrays are computed once and must not be changed.
    """

    def __init__(self, pixels: Array) -> None:
        self.pixels = pixels
        self.shape: tuple[int, int] = pixels.shape[0], pixels.shape[1]
        self._shared: dict[Hashable, Any] = {}

    def shared(self, compute: Callable[..., T], *options: Hashable) -> T:
        """`compute(self, *options)`, run once however many parts ask."""
        if (compute, options) not in self._shared:
            self._shared[compute, options] = compute(self, *options)
        found: T = self._shared[compute, options]
        return found

    @property
    def rgb(self) -> Array:
        """Three channels: grey is repeated, and many channels are averaged in three runs."""
        return self.shared(_rgb)

    @property
    def grey(self) -> Array:
        """Shaped (height, width), from 0 to 1."""
        return self.shared(_grey)

    @property
    def lab(self) -> Array:
        """`rgb` in CIE L*a*b*, with L from 0 to 100."""
        return self.shared(_lab)

    @property
    def colours(self) -> Array:
        """Channels for measuring distances: `lab` for RGB, else every channel from 0 to 100."""
        return self.lab if self.pixels.shape[2] == 3 else self.shared(_percentages)


def as_picture(image: Any) -> Picture:
    """An image on its own terms: 8 bits and floats from 0 to 1 as they are, else stretched."""
    if isinstance(image, Picture):
        return image
    array = checked_image(image)
    if has_alpha(array):
        array = array[..., :-1]
    pixels = as_fractions(array)
    if array.dtype != np.uint8:
        low, high = min(pixels.min(), 0), pixels.max()
        if array.dtype.kind != "f" or low < 0 or high > 1:
            pixels = (pixels - low) / ((high - low) or 1)
    return Picture(pixels)


def checked_image(image: Any, name: str = "the image") -> Array:
    """The image shaped (height, width, channels), in its own type."""
    array = np.asarray(image)
    if array.dtype.kind not in "buif" or array.ndim not in (2, 3) or array.size == 0:
        raise VisionError(
            f"{name} must be numbers shaped (height, width) or (height, width, channels), "
            f"not {array.dtype} shaped {array.shape}"
        )
    array = np.atleast_3d(array)
    if array.shape[0] * array.shape[1] > MAX_PIXELS or array.shape[2] > MAX_CHANNELS:
        raise VisionError(
            f"{name} has shape {array.shape}; the limits are {MAX_PIXELS:,} pixels and "
            f"{MAX_CHANNELS} channels, which come last"
        )
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        raise VisionError(f"{name} contains NaN or infinity")
    return array


def has_alpha(array: Array) -> bool:
    """Whether the last of two or four channels is wholly opaque, and so says nothing."""
    return array.shape[2] in (2, 4) and bool((array[..., -1] == full_scale(array)).all())


def full_scale(array: Array) -> int:
    """White, by the convention of the array's type."""
    return int(np.iinfo(array.dtype).max) if array.dtype.kind == "u" else 1


def as_fractions(array: Array) -> Array:
    fractions: Array = np.divide(array, np.float32(full_scale(array)), dtype=np.float32, order="C")
    return fractions


def _rgb(picture: Picture) -> Array:
    pixels, n = picture.pixels, picture.pixels.shape[2]
    if n == 3:
        return pixels
    runs = np.array_split(np.arange(n), 3) if n > 3 else [[0], [n - 1], [0]]
    return np.stack([pixels[..., run].mean(axis=2) for run in runs], axis=2)


def _grey(picture: Picture) -> Array:
    return cv2.cvtColor(picture.rgb, cv2.COLOR_RGB2GRAY)


def _lab(picture: Picture) -> Array:
    return cv2.cvtColor(picture.rgb, cv2.COLOR_RGB2Lab)


def _percentages(picture: Picture) -> Array:
    return 100 * picture.pixels

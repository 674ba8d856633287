"""What every image format is read into."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from vision._image_files.maps import MapPlace
from vision._types import Array

_TRANSPOSED = (5, 6, 7, 8)  # EXIF orientations
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # OpenCV's code for each, after any transposition


class Raster(NamedTuple):
    """Stored numbers. With a `palette` they index it; with `white`, 0 is shown as that level."""

    pixels: Array
    palette: Array | None = None
    alpha: Array | None = None
    white: int | None = None

    @classmethod
    def with_alpha_last(cls, pixels: Array) -> "Raster":
        others = pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :-1]
        if pixels.shape[2] == 4 and pixels.dtype == np.uint8:  # NumPy is slow at short rows
            others = cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB)
        return cls(others, None, pixels[..., -1])

    @classmethod
    def with_doubtful_alpha(cls, pixels: Array) -> "Raster":
        """Writers call any fourth band alpha. A real one is opaque, or clear over nothing."""
        last = pixels[..., -1]
        full = np.iinfo(last.dtype).max if last.dtype.kind == "u" else 1
        n_opaque = np.count_nonzero(last == full)
        is_alpha = n_opaque > 10 * (np.count_nonzero(last) - n_opaque) and (
            2 * n_opaque > last.size or not np.ptp(pixels[last == 0], axis=0).any()
        )
        return cls.with_alpha_last(pixels) if is_alpha else cls(pixels)

    def colours(self) -> Array:
        """The pixels as a viewer shows them."""
        if self.white:
            return self.white - self.pixels
        return self.pixels if self.palette is None else looked_up(self.palette, self.pixels)


class Spacing(NamedTuple):
    """The metres between columns, rows and slices, and the seconds between frames, if known."""

    x: float | None = None
    y: float | None = None
    z: float | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Header:
    """`axes` has a letter for each of `sizes`: Y, X, C for channels, Z for slices, or ? if unsaid.

    On a map, transparent pixels have no data, as `no_data` has none. In a movie, one slice follows
    another in time.
    """

    sizes: tuple[int, ...]
    axes: str = "YX"
    orientation: int = 1
    spacing: Spacing = field(default_factory=Spacing)
    no_data: float | None = None
    is_map: bool = False
    is_movie: bool = False
    place: MapPlace | None = None

    def settled(self, as_stack: bool) -> "Header":
        """With unnamed axes as slices, or else with channels on the shorter outer one."""
        if self.axes == "?YX":
            return replace(self, axes="ZYX" if as_stack else "CYX")
        if "?" not in self.axes:
            return self
        *outer, first, _, last = self.sizes
        axes = "YXC" if last <= max(4, first) else "CYX"
        axes = "ZYX" if as_stack and last > 4 and not outer else axes
        return replace(self, axes="Z" * len(outer) + axes)

    def along(self, letter: str) -> list[int]:
        return [size for size, axis in zip(self.sizes, self.axes, strict=True) if axis == letter]

    @property
    def n_slices(self) -> int:
        return math.prod(self.along("Z"))

    @property
    def depth(self) -> int:
        """How many consecutive slices make a volume."""
        sizes = [1, *(size for size in self.along("Z") if size > 1)]
        return 1 if self.is_movie else sizes[-1]

    @property
    def upright_spacing(self) -> Spacing:
        own = self.spacing
        return own._replace(x=own.y, y=own.x) if self.orientation in _TRANSPOSED else own

    @property
    def n_channels(self) -> int:
        return math.prod(self.along("C"))

    @property
    def stored(self) -> tuple[int, ...]:
        """The height and width before the EXIF `orientation` is applied."""
        return *self.along("Y"), *self.along("X")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored[::-1] if self.orientation in _TRANSPOSED else self.stored

    def image(self, raster: Raster) -> Array:
        """The raster's colours, as a masked array if some of its pixels have no data."""
        pixels = np.require(raster.colours(), requirements="W")
        if not (is_empty := self._lacks_data(raster.pixels, raster.alpha)).any():
            return pixels
        return np.ma.MaskedArray(pixels, np.broadcast_to(is_empty.T, pixels.T.shape).T.copy())

    def _lacks_data(self, pixels: Array, alpha: Array | None) -> Any:
        """True or False for each pixel, or False for them all."""
        is_empty = alpha == 0 if self.is_map and alpha is not None else np.False_
        if self.no_data is None:
            return is_empty
        with np.errstate(over="ignore"):
            matches = np.atleast_3d(pixels == self.no_data)
        # One band of a true colour may well be 0 or 255; it is never -9999.
        return is_empty | (matches.all(2) if pixels.dtype.kind == "u" else matches.any(2))

    def cut(self, load: Callable[[tuple[Any, ...]], Array], index: int) -> Array:
        """A slice with its channels last, from a function that indexes the file's array."""
        places = iter(np.unravel_index(index, self.along("Z")))
        part = load(tuple(next(places) if axis == "Z" else slice(None) for axis in self.axes))
        order = np.argsort(["YXC".index(axis) for axis in self.axes if axis != "Z"], kind="stable")
        pixels = part.transpose(order).reshape(*self.stored, -1)
        return pixels[..., 0] if self.n_channels == 1 else pixels


# A file's header, and the function that decodes one slice under the settled header.
Opened = tuple[Header, Callable[[Header, int], Raster]]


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

"""An image's patches, and the part that makes them."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from vision._types import Array
from vision.errors import VisionError
from vision.part import Part, check_count
from vision.patches import _regions
from vision.patches.adjacency import Adjacency
from vision.picture import MAX_PIXELS, Picture, as_picture

_GAPS = "labels must run from 0 without gaps; from_labels renumbers any others"


class Patches:
    """`labels` is int32 shaped (height, width): each pixel's patch, from 0 to `count` - 1.

    Every patch owns a pixel: `areas` counts them, and `centres` holds their mean row and column.
    Where patches overlap, `support` weighs the pixels that describe each, shaped
    (count, height * width); `totals` is each patch's summed weight. Patches around points are given
    those as `centres`, and are `around_points`.
    """

    def __init__(
        self, labels: Array, support: csc_array | None = None, centres: Array | None = None
    ) -> None:
        labels = checked_labels(labels)
        self.count = int(labels.max()) + 1
        if labels.min() < 0 or self.count > labels.size:
            raise VisionError(_GAPS)
        # A private, frozen copy, because the kernels trust it.
        self.labels: Array = np.array(labels, np.int32, order="C")
        self.labels.flags.writeable = False
        moments = _regions.moments(self.labels, self.count)
        self.areas: Array = moments[:, 0].copy()
        if not self.areas.all():
            raise VisionError(_GAPS)
        self.around_points = centres is not None
        if centres is None:
            centres = moments[:, 1:] / moments[:, :1]
        self.centres: Array = _shaped("centres", centres, (self.count, 2)).astype(np.float32)
        self.support = None if support is None else self._checked_support(support)
        self.totals = self.areas if self.support is None else self.support.sum(axis=1)
        if not (self.totals > 0).all():
            raise VisionError("support must give every patch some weight")
        self._adjacency: Adjacency | None = None

    @property
    def adjacency(self) -> Adjacency:
        if self._adjacency is None:
            self._adjacency = Adjacency(self.labels, self.count)
        return self._adjacency

    def mean(self, values: Array) -> Array:
        """Each patch's mean of values shaped (height, width, d), as float32 shaped (count, d)."""
        values = _shaped("values", values, self.labels.shape + np.shape(values)[2:3])
        rows = np.ascontiguousarray(values, np.float32).reshape(self.labels.size, -1)
        if self.support is None:
            sums = _regions.sums(self.labels.ravel(), rows, self.count)
        else:
            sums = self.support @ rows
        means: Array = (sums / self.totals[:, None]).astype(np.float32)
        return means

    def histogram(self, bins: Array, n_bins: int, weights: Array | None = None) -> Array:
        """Each patch's summed `weights` by bin, shaped (count, n_bins). A bin of -1 is left out."""
        if weights is not None:
            weights = np.ascontiguousarray(self._per_pixel("weights", weights), np.float32)
        flat, totals = self._bins("bins", bins, n_bins), np.zeros((self.count, n_bins))
        _regions.histogram(flat, weights, *self.owners(), totals)
        return totals.astype(np.float32)

    def class_counts(self, mask: Array, n_classes: int) -> Array:
        """The owned pixels of each class, shaped (count, n_classes + 1); unlabelled come last."""
        flat = self._bins("the mask", mask, n_classes)
        totals = np.zeros((self.count, n_classes + 1))
        _regions.histogram(flat, None, self.labels.ravel(), None, None, totals)
        totals[:, -1] = self.areas - totals.sum(axis=1)
        return totals.astype(np.int64)

    def paint(self, values: Array) -> Array:
        """Each pixel gets its patch's row of `values`."""
        values = _shaped("values", values, (self.count, *np.shape(values)[1:]))
        return values.take(self.labels, axis=0)

    def owners(self) -> tuple[Array, Array | None, Array | None]:
        """For kernels: the indices, starts and weights of `support`; or just the flat labels."""
        if self.support is None:
            return self.labels.ravel(), None, None
        owners = self.support.indices.astype(np.int32, copy=False)
        return owners, self.support.indptr.astype(np.int64, copy=False), self.support.data

    def _per_pixel(self, name: str, values: Array) -> Array:
        """`values` flattened, if they are not flat already."""
        shape = (self.labels.size,) if np.ndim(values) == 1 else self.labels.shape
        return _shaped(name, values, shape).ravel()

    def _bins(self, name: str, bins: Array, n_bins: int) -> Array:
        check_count("the number of bins or classes", n_bins, most=2**31 - 1)
        flat = self._per_pixel(name, bins)
        if flat.dtype.kind not in "biu" or flat.min() < -1 or flat.max() >= n_bins:
            raise VisionError(f"{name} must hold whole numbers from -1 to {n_bins - 1}")
        return np.ascontiguousarray(flat, np.int32)

    def _checked_support(self, support: csc_array) -> csc_array:
        support = csc_array(support, dtype=np.float32)
        if support.shape != (self.count, self.labels.size):
            raise VisionError(
                f"support must be shaped {(self.count, self.labels.size)}, not {support.shape}"
            )
        support.check_format()
        return support


class Patcher(Part, ABC):
    """Divides an image into patches."""

    def __call__(self, image: Any) -> Patches:
        return self.divide(as_picture(image))

    @abstractmethod
    def divide(self, picture: Picture) -> Patches: ...


def matched(image: Any, patches: Patches) -> tuple[Picture, Patches]:
    """The image as a picture, once the patches are known to cover it."""
    picture = as_picture(image)
    if picture.shape != patches.labels.shape:
        raise VisionError(
            f"the image has shape {picture.shape}, but the patches cover {patches.labels.shape}"
        )
    return picture, patches


def majority(counts: Array) -> Array:
    """Each patch's commonest class, from `class_counts`; -1 where unlabelled pixels are."""
    best = counts.argmax(axis=1)
    return np.where(best == counts.shape[1] - 1, -1, best)


def checked_labels(labels: Any) -> Array:
    array = np.asarray(labels)
    if array.dtype.kind not in "biu" or array.ndim != 2 or not 0 < array.size <= MAX_PIXELS:
        raise VisionError(
            f"labels must be whole numbers shaped (height, width), at most {MAX_PIXELS:,} of them, "
            f"not {array.dtype} shaped {array.shape}"
        )
    return array


def _shaped(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    array = np.asarray(values)
    if array.shape != shape:
        raise VisionError(f"{name} must be shaped {shape} for these patches, not {array.shape}")
    return array

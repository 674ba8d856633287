"""An image's patches, and the part that makes them."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from vision._types import Array
from vision.part import Part
from vision.picture import Picture, as_picture


class Patches:
    """`labels` is int32 shaped (height, width): each pixel's patch, from 0 to `count` - 1.

    Every patch owns a pixel. Where patches overlap, `support` weighs the pixels that describe each,
    shaped (count, height * width). Patches around points keep those in `centres`.
    """

    def __init__(
        self, labels: Array, support: csc_array | None = None, centres: Array | None = None
    ) -> None:
        self.labels, self.support, self._centres = labels, support, centres
        self.count = int(labels.max()) + 1

    @cached_property
    def areas(self) -> Array:
        """The pixels that each patch owns."""
        return np.bincount(self.labels.ravel(), minlength=self.count)

    @cached_property
    def centres(self) -> Array:
        """Rows and columns, shaped (count, 2)."""
        if self._centres is not None:
            return self._centres
        return self.mean(np.dstack(np.indices(self.labels.shape, np.float32)))

    def mean(self, values: Array) -> Array:
        """Each patch's mean of float32 values shaped (height, width, d), shaped (count, d)."""
        weights = self._weights()
        sums: Array = weights @ values.reshape(self.labels.size, -1)
        return (sums / weights.sum(axis=1)[:, None]).astype(np.float32)

    def histogram(self, bins: Array, n_bins: int, weights: Array | None = None) -> Array:
        """Each patch's summed `weights` by bin, shaped (count, n_bins). A bin of -1 is left out."""
        flat = bins.ravel()
        values = (flat >= 0) * (np.float32(1) if weights is None else weights.ravel())
        pixels = csc_array(
            (values, np.maximum(flat, 0), np.arange(flat.size + 1)), (n_bins, flat.size)
        )
        sums: Array = (self._weights() @ pixels.T).toarray().astype(np.float32)
        return sums

    def class_counts(self, mask: Array, n_classes: int) -> Array:
        """The owned pixels of each class, shaped (count, n_classes + 1); unlabelled come last."""
        cells = self.labels * np.int64(n_classes + 1) + mask % (n_classes + 1)
        counts = np.bincount(cells.ravel(), minlength=self.count * (n_classes + 1))
        return counts.reshape(self.count, n_classes + 1)

    def paint(self, values: Array) -> Array:
        """Each pixel gets its patch's row of `values`."""
        return values.take(self.labels, axis=0)

    def _weights(self) -> csc_array:
        if self.support is not None:
            return self.support
        n = self.labels.size
        return csc_array((np.ones(n, np.float32), self.labels.ravel(), np.arange(n + 1)))


class Patcher(Part, ABC):
    """Divides an image into patches."""

    def __call__(self, image: Any) -> Patches:
        return self.divide(as_picture(image))

    @abstractmethod
    def divide(self, picture: Picture) -> Patches: ...


def majority(counts: Array) -> Array:
    """Each patch's commonest class, from `class_counts`; -1 where unlabelled pixels are."""
    best = counts.argmax(axis=1)
    return np.where(best == counts.shape[1] - 1, -1, best)

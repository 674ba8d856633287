"""What the pixel networks see: filters of an image's principal channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from vision._types import Array
from vision.descriptors.local import channel_features, feature_scales
from vision.part import Part

MOST_CHANNELS = 16
FAINTEST = 1e-4  # the least variance by which a principal channel is divided, beside the first's
EMPTY = 1e-7  # one with less, as grey saved in RGB has, would magnify any tint in a new image
_N_SAMPLED = 20_000


@dataclass(eq=False)
class Filters(Part):
    """The principal channels are `pixels @ axes`. Without them, like bands would drown the rest."""

    axes: Array

    @classmethod
    def of(cls, images: Sequence[Array]) -> Self:
        """From means of 3 x 3 pixels, so that a band of mere noise comes last."""
        rng, means = np.random.default_rng(0), []
        for image in images:
            rows, columns = (
                (rng.integers(n, size=(1 + _N_SAMPLED // len(images), 1)) + np.arange(3)) % n
                for n in image.shape[:2]
            )
            means.append(image[rows[:, :, None], columns[:, None]].mean(axis=(1, 2)))
        covariance = np.atleast_2d(np.cov(np.concatenate(means), rowvar=False))
        variances, axes = (
            own[..., ::-1][..., :MOST_CHANNELS] for own in np.linalg.eigh(covariance)
        )
        shares = variances / max(variances[0], 1e-12)
        count = max(np.count_nonzero(shares > EMPTY), 1)
        axes = axes / np.sqrt(len(axes) * np.maximum(shares, FAINTEST))
        return cls(axes[:, :count].astype(np.float32))

    @property
    def scales(self) -> Array:
        """Each feature's scale, from 0 for the finest. A channel's level comes first, as -1."""
        return feature_scales(self.axes.shape[1], self._n_shaped)

    def __call__(self, pixels: Array) -> Array:
        """Shaped (features, pixels)."""
        rows = pixels.reshape(-1, pixels.shape[2]).T
        channels = self.axes * rows if len(rows) == 1 else self.axes.T @ rows
        planes = channel_features(channels.reshape(-1, *pixels.shape[:2]), self._n_shaped)
        return planes.reshape(len(planes), -1)

    @property
    def _n_shaped(self) -> int:
        return 1 if len(self.axes) in (1, 3) else min(self.axes.shape[1], 2)

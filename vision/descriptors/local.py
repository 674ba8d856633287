"""What surrounds each pixel, at several scales and in every channel."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from vision._types import Array
from vision.descriptors import coding
from vision.descriptors.base import Descriptor
from vision.descriptors.dense import balanced_colours
from vision.patches import Patches
from vision.patches.planes import blurred
from vision.picture import Picture

SIGMAS = (0.7, 1.5, 3, 6, 12)
MOST_SHAPED_CHANNELS = 6
FAINT = 0.01  # contrasts count linearly below this, and as their roots above


@dataclass(eq=False)
class LocalContrasts(Descriptor):
    """Each patch's mean of `pixel_features`."""

    def describe(self, picture: Picture, patches: Patches) -> Array:
        planes = picture.shared(pixel_features)
        members = coding.one_hot(patches.labels.ravel(), patches.count)
        sums = np.column_stack([members @ plane.ravel() for plane in planes])
        means: Array = sums / patches.areas[:, None].astype(np.float32)
        return means


def pixel_features(picture: Picture) -> Array:
    """Shaped (features, height, width): each channel, and how it changes from scale to scale.

    Slopes, curvatures and roughness are of a photograph's lightness; of other images, they are of
    each channel, or of the mean of very many.
    """
    channels = np.ascontiguousarray(balanced_colours(picture).transpose(2, 0, 1))
    n_shaped = 1 if len(channels) == 3 else len(channels)
    if n_shaped > MOST_SHAPED_CHANNELS:
        channels, n_shaped = np.concatenate([channels.mean(axis=0)[None], channels]), 1
    planes = [
        plane for k, channel in enumerate(channels) for plane in _features(channel, k < n_shaped)
    ]
    return np.stack(planes)


def _features(channel: Array, with_shape: bool) -> Iterator[Array]:
    finer, reached = channel, 0.0
    for sigma in SIGMAS if with_shape else SIGMAS[::2]:
        smooth = blurred(finer, (sigma**2 - reached**2) ** 0.5)
        detail = finer - smooth
        if not reached:
            yield smooth
        yield _compressed(detail)
        if with_shape or not reached:
            yield np.sqrt(np.abs(cv2.blur(np.abs(detail), (2 * round(sigma) + 3,) * 2)))
        if with_shape:
            yield from map(_compressed, _shape(smooth, sigma))
        finer, reached = smooth, sigma
    yield finer


def _shape(smooth: Array, sigma: float) -> Iterator[Array]:
    """The steepness and both principal curvatures, which tell ridges from spots."""
    along, down = (cv2.Sobel(smooth, -1, x, 1 - x, scale=sigma / 8) for x in (1, 0))
    yield np.sqrt(along * along + down * down)
    xx, xy, yy = (cv2.Sobel(smooth, -1, x, 2 - x, scale=sigma**2 / 8) for x in (2, 1, 0))
    mean, spread = xx + yy, np.sqrt(np.square(xx - yy) + np.square(2 * xy))
    yield mean + spread
    yield mean - spread


def _compressed(contrast: Array) -> Array:
    compressed: Array = contrast / np.sqrt(np.abs(contrast) + np.float32(FAINT))
    return compressed

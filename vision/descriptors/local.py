"""What surrounds each pixel, at several scales and in every channel."""

from dataclasses import dataclass

import cv2
import numpy as np

from vision._types import Array
from vision.descriptors import _planes, coding
from vision.descriptors.base import Descriptor
from vision.descriptors.dense import balanced_colours
from vision.patches import Patches
from vision.patches.planes import blurred
from vision.picture import Picture

SIGMAS = (0.7, 1.5, 3, 6, 12)
MOST_SHAPED_CHANNELS = 6
FAINT = 0.01  # contrasts count linearly below this, and as their roots above
_N_SHAPED, _N_PLAIN = 2 + 5 * len(SIGMAS), 3 + len(SIGMAS[::2])  # features of a channel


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
    return channel_features(channels, n_shaped)


def channel_features(channels: Array, n_shaped: int) -> Array:
    """As `pixel_features`, of planes of which the first `n_shaped` get slopes and curvatures."""
    counts = [_N_SHAPED if k < n_shaped else _N_PLAIN for k in range(len(channels))]
    planes = np.empty((sum(counts), *channels.shape[1:]), np.float32)
    for k, own in enumerate(np.split(planes, np.cumsum(counts)[:-1])):
        _fill(own, channels[k], with_shape=k < n_shaped)
    return planes


def feature_scales(n_channels: int, n_shaped: int) -> Array:
    """For each of `channel_features`, its index in `SIGMAS`. The two blurs lie before and after."""
    n = len(SIGMAS)
    shaped, plain = [-1, *np.arange(n).repeat(5), n], [-1, 0, *range(0, n, 2), n]
    return np.array(shaped * n_shaped + plain * (n_channels - n_shaped))


def _fill(planes: Array, channel: Array, with_shape: bool) -> None:
    """The finest blur; each scale's detail, roughness and shape; then the coarsest blur."""
    finer, reached, at = channel, 0.0, 1
    for sigma in SIGMAS if with_shape else SIGMAS[::2]:
        smooth = blurred(finer, (sigma**2 - reached**2) ** 0.5)
        detail = np.subtract(finer, smooth, out=planes[at])
        at += 1
        if not reached:
            planes[0] = smooth
        if with_shape or not reached:
            rough = cv2.blur(np.abs(detail), (2 * round(sigma) + 3,) * 2, planes[at])
            np.sqrt(np.abs(rough, out=rough), out=rough)
            at += 1
        if with_shape:  # the two curvatures tell ridges from spots
            padded = cv2.copyMakeBorder(smooth, 1, 1, 1, 1, cv2.BORDER_REFLECT_101)
            _planes.set_shapes(padded, sigma, FAINT, planes[at : at + 3])
            at += 3
        _planes.compress(detail, FAINT)
        finer, reached = smooth, sigma
    planes[at] = finer

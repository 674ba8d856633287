"""A second opinion on thin classes, which sees where the lines of the first one lead."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from vision._types import Array
from vision.descriptors.local import channel_features
from vision.models.neural.network import softmax
from vision.models.pixelwise.points import PointNetwork, Points, View, point_network
from vision.models.pixelwise.unet import UNet
from vision.part import Part

MOST_TRACED = 3  # classes
N_DIRECTIONS, N_SIZES = 8, 3
ALONG, ACROSS, REACH = 2.9, 0.7, 5  # a line's deviations and half its length, in halved pixels
NOISE_ON_STROKES = 0.85  # which the first network knows by heart
RARE = 0.37  # the area, beside the commonest class's, below which a class needs more proof
CAUTION, MOST_CAUTION = 6, 3  # its logits fall by so much for its rarity and doubt, and at most
SMOOTHING = 0.8  # pixels, of the first network on strokes; more would erase a sharp, fine line


@dataclass(eq=False)
class Tracer(Part):
    """The mean of two networks. The second also sees the `traces` of the first one's `classes`."""

    first: PointNetwork | UNet
    second: PointNetwork
    classes: list[int]

    def logits(self, planes: Array, shape: tuple[int, ...]) -> Array:
        """Shaped (*shape, classes), from features shaped (features, pixels)."""
        earlier = self.first.logits(planes, shape)
        blocks = traces(earlier, self.classes, isinstance(self.first, UNet))
        return self.combined(planes, earlier, blocks)

    def combined(self, planes: Array, earlier: Array, blocks: list[Array]) -> Array:
        """As `logits`, given those of the first network, and their traces."""
        found: Array = (earlier + self.second.logits(planes, earlier.shape[:2], *blocks)) / 2
        return found


def rarest(areas: Array) -> list[int]:
    """The classes to trace."""
    classes: list[int] = np.argsort(areas)[:-1][:MOST_TRACED].tolist()
    return classes


def leading(network: PointNetwork, others: Array) -> tuple[PointNetwork, Array, list[int]]:
    """From strokes: the first network, its probabilities at `others`, and the classes to trace."""
    guesses = softmax(network.network(others))
    return PointNetwork(network.network, SMOOTHING), guesses, rarest(guesses.mean(axis=0))


def on_strokes(points: Points, scales: Array, view: View, guesses: Array) -> PointNetwork:
    """A second network, from points that have been widened by the first one's traces.

    Strokes make all classes look alike in size. So a class needs more proof if the first network's
    `guesses` at the other pixels make it rare, and are unsure of it.
    """
    second = point_network(points, scales, view._replace(noise=NOISE_ON_STROKES), False).network
    areas = guesses.mean(axis=0)
    doubts = 1 - np.square(guesses).mean(axis=0) / areas
    rarities = np.log(RARE * areas.max() / areas).clip(0)
    second.outer_bias -= np.minimum(CAUTION * doubts * rarities, MOST_CAUTION)
    return PointNetwork(second, 0)


def traces(logits: Array, classes: list[int], from_masks: bool) -> list[Array]:
    """Blocks shaped (features, pixels), from logits shaped (height, width, classes).

    Strokes are too few to teach what the slopes and curvatures of the classes mean.
    """
    shares, blocks = softmax(logits.reshape(-1, logits.shape[2])), []
    for k in classes:
        roots = np.sqrt(shares[:, k]).reshape(logits.shape[:2])  # so that faint parts count
        blocks += [channel_features(roots[None], 1) if from_masks else roots[None], _lines(roots)]
    return [own.reshape(len(own), -1) for own in blocks]


def _lines(plane: Array) -> Array:
    """At some halved sizes, the means along the best, the average and the worst direction."""
    found, small = np.empty((3 * N_SIZES, *plane.shape), np.float32), plane
    for own in np.split(found, N_SIZES):
        size = [-(-side // 2) for side in small.shape[::-1]]
        small = cv2.resize(small, size, interpolation=cv2.INTER_AREA)
        means = np.array([cv2.filter2D(small, -1, kernel) for kernel in _kernels()])
        best, mean, worst = means.max(axis=0), means.mean(axis=0), means.min(axis=0)
        for out, values in zip(own, (best, best - mean, mean - worst), strict=True):
            cv2.resize(values, plane.shape[::-1], out)
    return found


@cache
def _kernels() -> Array:
    down, across = np.mgrid[-REACH : REACH + 1, -REACH : REACH + 1]
    angles = np.pi * np.arange(N_DIRECTIONS)[:, None, None] / N_DIRECTIONS
    turned = (across + 1j * down) * np.exp(-1j * angles)
    kernels = np.exp(-((turned.real / ALONG) ** 2 + (turned.imag / ACROSS) ** 2) / 2)
    kernels[kernels < 0.1] = 0  # OpenCV skips zeros
    found: Array = (kernels / kernels.sum(axis=(1, 2), keepdims=True)).astype(np.float32)
    return found

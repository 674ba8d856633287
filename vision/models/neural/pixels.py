"""The last stage: from patches' probabilities to pixels', for outlines and thin objects."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from vision._types import Array
from vision.descriptors import coding
from vision.descriptors.local import pixel_features
from vision.models.neural import opinions
from vision.models.neural.network import Lessons, Network, Schedule
from vision.models.training import centred, sampled
from vision.part import Part, check_count, check_fitted
from vision.patches import Patches
from vision.picture import Picture
from vision.refinement.averages import NearAverage, padded

N_FOLDS, N_BANDS = 3, 6
CLEAR_GAIN = 0.98  # the networks must bring the held-out loss below this share
LEANINGS = (0, 0.1, 0.2, 0.3, 0.4)
DOUBT = 3  # images; what is tuned on only a few is too sure of new ones, even if held out
FLOOR = 1e-4
_MOST_FROM_AN_IMAGE = 30_000
_MOST_BLURRED = 128  # channels that OpenCV takes at once


class Pixels(NamedTuple):
    """Some labelled pixels of one image. Each stands for `weights` pixels."""

    features: Array
    spread: Array
    labels: Array
    weights: Array


@dataclass(eq=False)
class PixelModel(Part):
    """Spreads the patches' probabilities over their borders, then corrects them by networks.

    The networks see `pixel_features`, and are dropped unless they help on held-out images. Last,
    rare classes are favoured as far as that raises the held-out `merit`.
    """

    n_hidden: int = 48
    n_pixels: int = 300_000

    def __post_init__(self) -> None:
        check_count("n_hidden", self.n_hidden, most=1024)
        check_count("n_pixels", self.n_pixels, most=10**7)

    def sample(
        self, picture: Picture, patches: Patches, held_out: Array, mask: Array, n_images: int
    ) -> Pixels:
        """From one of `n_images` images, with probabilities from a model that has not seen it."""
        rows, weights = sampled(mask, min(self.n_pixels / n_images, _MOST_FROM_AN_IMAGE))
        spread = _spread(picture, patches, held_out)[:, rows]
        return Pixels(_planes(picture)[:, rows].T, spread, mask.take(rows), weights)

    def fit(self, samples: Sequence[Pixels], n_jobs: int | None = None) -> Self:
        features, labels, weights = (
            np.concatenate([getattr(own, name) for own in samples])
            for name in ("features", "labels", "weights")
        )
        spread = np.concatenate([own.spread for own in samples], axis=1)
        shares, views = np.eye(spread.shape[2], dtype=np.float32)[labels], list(_logs(spread))
        self.trust_, plain = opinions.best_mixture(views, shares, weights)
        self.network_: Network | None = None
        plainly = opinions.mixed(views, self.trust_)

        bands = [np.arange(n) * N_BANDS // max(n, 1) for n in (len(own.labels) for own in samples)]
        fold_of = opinions.fold_numbers([own.labels for own in samples], bands, N_FOLDS)
        standard = np.ascontiguousarray(_inputs(features, spread))
        mean, spreads = centred(standard)
        scale = (1 / (spreads + 1e-3)).astype(np.float32)
        standard *= scale
        frequencies = np.maximum(weights @ shares, 1) / weights.sum()
        # Rare classes are sampled more often; the offsets account for that.
        bias = np.log(np.maximum(shares.mean(axis=0), 1e-9) / frequencies).astype(np.float32)
        groups = np.zeros(len(mean), int)
        lessons = Lessons(standard, shares, groups, opinions.logs(plainly) + bias)
        n_steps = int(np.clip(len(labels) / 150, 100, 2000))
        schedule = Schedule(self.n_hidden, n_steps, 0.01, 0.02)
        chances = weights * np.exp(bias)[labels]
        networks = opinions.cross_trained(lessons, chances, fold_of, schedule, n_jobs)
        corrected = [*views, opinions.held_out(networks, lessons, fold_of, len(samples))]
        trust, loss = opinions.best_mixture(corrected, shares, weights)
        if loss < CLEAR_GAIN * plain:
            views, self.trust_ = corrected, trust
            self.network_ = Network.mean(networks).standardising(mean, scale)

        found, counts = opinions.mixed(views, self.trust_), shares * weights[:, None]
        best = max(LEANINGS, key=lambda by: opinions.merit(found * frequencies**-by, counts))
        self.held_out_ = opinions.confusion(found * frequencies**-best, counts)
        sureness = len(samples) / (len(samples) + DOUBT)
        self.trust_ *= sureness
        self.leaning_ = (-sureness * best * np.log(frequencies)).astype(np.float32)
        return self

    def uncorrected(self) -> Self:
        """A copy without the networks, which have seen the training labels."""
        plain = copy.copy(self)
        plain.network_, plain.trust_ = None, self.trust_[:2]
        return plain

    def __call__(self, picture: Picture, patches: Patches, probabilities: Array) -> Array:
        """Float32 shaped (height, width, classes), from probabilities shaped (patches, classes)."""
        check_fitted(self, "leaning_")
        spread = _spread(picture, patches, probabilities)
        found, weights = np.empty(spread.shape[1:], np.float32), np.append(1, self.trust_)
        for run in coding.runs(len(found), self.n_hidden):
            views = [self.leaning_, *_logs(spread[:, run])]
            if self.network_ is not None:
                views.append(self.network_(_inputs(_planes(picture)[:, run].T, spread[:, run])))
            found[run] = opinions.mixed(views, weights)
        return found.reshape(*picture.shape, -1)


def _spread(picture: Picture, patches: Patches, probabilities: Array) -> Array:
    """Shaped (2, pixels, classes): blurred for loose masks, and averaged within edges for tight."""
    n_classes, colours = probabilities.shape[1], picture.colours
    painted = patches.paint(padded(probabilities.astype(np.float32)))
    spread = np.empty((2, *picture.shape, n_classes), np.float32)
    box = (2 * int((patches.labels.size / patches.count) ** 0.5 / 2) + 1,) * 2
    for first in range(0, n_classes, _MOST_BLURRED):
        run = slice(first, first + _MOST_BLURRED)
        blurred = cv2.blur(cv2.blur(painted[..., run], box), box)
        np.maximum(blurred[..., : n_classes - first], 0, out=spread[0, ..., run])
    NearAverage(colours * np.float32(min(3 / colours.shape[2], 1) ** 0.5)).apply_in_place(painted)
    spread[1] = painted[..., :n_classes]
    return spread.reshape(2, -1, n_classes)


def _planes(picture: Picture) -> Array:
    planes: Array = picture.shared(pixel_features)
    return planes.reshape(len(planes), -1)


def _logs(spread: Array) -> Array:
    return opinions.logs(spread, FLOOR)


def _inputs(features: Array, spread: Array) -> Array:
    return np.hstack([features, np.sqrt(spread[0] + spread[1])])

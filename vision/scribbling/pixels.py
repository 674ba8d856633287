"""Strokes that patches cannot follow, or that single pixels predict better."""

from collections.abc import Callable

import numpy as np

from vision._types import Array
from vision.datasets.scribbles import Strokes
from vision.jobs import cached_property
from vision.picture import as_fractions
from vision.sheets import (
    are_thin,
    stroke_counts,
    stroke_folds,
    stroke_numbers,
    surroundings,
    typical_weights,
    variances,
)

MOST_CLASSES = 16
FAITHFUL = 0.02  # patches that differ from their pixels by this share of the contrast are kept
ENOUGH = 0.05  # and so are those that miss no more than this share of the held-out strokes
# The strokes of every class that a trial needs, and the share of the patches' error to beat in it.
TRIAL, TRIAL_ON_BANDS = (3, 0.6), (2, 0.95)
TELLING = 10  # with this much more variance between two classes than within, the level is enough
_N_POINTS, _N_OTHERS = 4000, 4000

# Given indices of the strokes' pixels: the means of their patches; and their patches' classes, as
# inferred from the pixels at some other indices.
Levels = Callable[[Array], Array]
Rival = Callable[[Array, Array], Array]


class Pixels:
    """An image at a size that keeps thin lines. It is described only when strokes need that."""

    def __init__(self, array: Array, low: Array, high: Array) -> None:
        self._pixels = as_fractions(array, low, high)
        self._around = surroundings(self._pixels)
        self.shape: tuple[int, ...] = array.shape[:2]

    def probabilities(self, strokes: Strokes, levels: Levels, rival: Rival) -> Array | None:
        """Shaped (*shape, classes), or None if the patches are as good."""
        n = len(strokes.legend)
        if not 2 <= n <= MOST_CLASSES:
            return None
        kept = _evenly(strokes.classes, _N_POINTS // n)
        labels, at = strokes.classes[kept].astype(np.intp), self._places(strokes, kept)
        own, around = (x.reshape(-1, x.shape[2]).take(at, 0) for x in (self._pixels, self._around))
        between, within = map(np.sum, variances(own, labels, np.ones(len(own))))
        if np.square(own - levels(kept)).sum() <= FAITHFUL * between * len(own):
            return None
        numbers = stroke_numbers([strokes.indices()], [strokes.pixels[kept]])
        is_plain = n == 2 and between > TELLING * within
        if are_thin(own, around, labels, typical_weights(own, labels, numbers)):
            return self._learnt(at, labels, numbers, is_plain)
        fewest, gain = TRIAL_ON_BANDS if own.shape[1] > 3 else TRIAL
        if stroke_counts(numbers, labels).min() < fewest:
            return None
        folds, found = stroke_folds(numbers, labels), np.empty_like(labels)
        for k in np.unique(folds):
            found[folds == k] = rival(kept[folds == k], kept[folds != k])
        missed = float(np.mean(np.bincount(labels, found != labels) / np.bincount(labels)))
        if missed <= ENOUGH:
            return None
        return self._learnt(at, labels, numbers, is_plain, gain * missed)

    def _learnt(
        self, at: Array, labels: Array, numbers: Array, is_plain: bool, most: float = 1
    ) -> Array | None:
        """None if it misses more than `most` of the held-out strokes. Thin classes pass anyway."""
        from vision.models.neural.network import softmax
        from vision.models.pixelwise import field, points, tracing

        scales, planes, others = self._described
        is_spectral = most < 1 and points.has_bands(scales)
        view = points.LEVEL if is_plain else points.SPECTRUM if is_spectral else points.NEAR
        features, folds = planes[:, at].T, stroke_folds(numbers, labels)
        weights = typical_weights(features[:, scales <= 1], labels, numbers)
        lessons = points.Points(
            features, labels, weights, folds, planes[:, others].T, are_thin=most == 1
        )
        if most < 1 and lessons.error(points.held_out(lessons, scales, view, numbers)) > most:
            return None
        network = points.point_network(lessons, scales, view, False)
        if most < 1 or is_plain:
            return field.joined(network.probabilities(planes, self.shape))
        network, guesses, classes = tracing.leading(network, lessons.others)
        earlier = network.logits(planes, self.shape)
        blocks = tracing.traces(earlier, classes, from_masks=False)
        more = (np.hstack([block[:, own].T for block in blocks]) for own in (at, others))
        second = tracing.on_strokes(lessons.widened(*more), scales, view, guesses)
        logits = tracing.Tracer(network, second, classes).combined(planes, earlier, blocks)
        return field.joined(softmax(logits.reshape(-1, logits.shape[2])).reshape(logits.shape))

    @cached_property
    def _described(self) -> tuple[Array, Array, Array]:
        """The features' scales, their planes, and the flat indices of some pixels."""
        from vision.models.pixelwise.filters import Filters

        filters = Filters.of([self._pixels])
        planes = filters(self._pixels)
        others = np.random.default_rng(0).integers(planes.shape[1], size=_N_OTHERS)
        return filters.scales, planes, others

    def _places(self, strokes: Strokes, kept: Array) -> Array:
        at = np.unravel_index(strokes.pixels[kept], strokes.shape)
        sides = zip(at, self.shape, strokes.shape, strict=True)
        rows, columns = ((2 * own + 1) * small // (2 * full) for own, small, full in sides)
        places: Array = rows * self.shape[1] + columns
        return places


def _evenly(classes: Array, most: int) -> Array:
    """In order, the indices of up to `most` of each class."""
    each = (np.flatnonzero(classes == k) for k in range(classes.max() + 1))
    return np.sort(np.concatenate([own[:: 1 + len(own) // most] for own in each]))

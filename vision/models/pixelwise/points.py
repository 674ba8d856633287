"""A perceptron on each pixel's filters. It learns from the labelled pixels alone, and quickly."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vision._types import Array
from vision.descriptors import coding
from vision.models.neural import opinions
from vision.models.neural.network import Lessons, Network, Schedule, softmax
from vision.part import Part, check_number
from vision.patches.planes import blurred
from vision.sheets import variances

N_HIDDEN = 32
CLEAR_GAIN, SLIGHT = 0.5, 0.01  # a wider view must bring the error this far below this share
PULL = 0.7  # of the unlabelled pixels towards the commonest class, beside the others' share
TELLING = 0.7  # levels vouch for pixels only if the filters bear out this share of their claims
SMOOTHING, LEVEL_SMOOTHING = 1.2, 0.5  # pixels
FAINTEST = 0.1  # the least weight of a channel
_N_AVERAGED = 8
_FEWEST_ROWS = 12_000  # with noise of their own


class View(NamedTuple):
    """The coarsest scale seen, each scale's weight beside the last, and the noise in training."""

    coarsest: int
    fading: float
    noise: float


# Strokes keep to the middle of things, so a wide view learns that all near a thin class is of it.
LEVEL, SPECTRUM, FADED = View(-1, 1, 0.1), View(-1, 1, 0.2), View(3, 0.6, 0.3)
NEAR, WIDE, SHARP = View(3, 1, 0.5), View(5, 0.7, 0.4), View(5, 1, 0.1)


class Points(NamedTuple):
    """Labelled pixels, each of which stands for `weights`; and the features of any `others`."""

    features: Array
    labels: Array
    weights: Array
    folds: Array
    others: Array
    are_thin: bool = True  # whether the classes may be thinner than a patch

    @property
    def shares(self) -> Array:
        found: Array = np.eye(self.labels.max() + 1, dtype=np.float32)[self.labels]
        return found

    def balanced(self, power: float = 1) -> Array:
        """Weights that add up to 1, under which the classes are alike if `power` is 1."""
        found: Array = self.weights / np.bincount(self.labels, self.weights)[self.labels] ** power
        return found / float(found.sum())

    def widened(self, features: Array, others: Array) -> "Points":
        """With more columns, which every view sees."""
        return self._replace(
            features=np.hstack([self.features, features]), others=np.hstack([self.others, others])
        )

    def error(self, logits: Array) -> float:
        """The mean over the classes of the share that is missed."""
        return float(self.balanced() @ (logits.argmax(axis=1) != self.labels))


@dataclass(eq=False)
class PointNetwork(Part):
    """Its probabilities are blurred by `smoothing` pixels."""

    network: Network
    smoothing: float

    def __post_init__(self) -> None:
        check_number("smoothing", self.smoothing, most=10)

    def logits(self, planes: Array, shape: tuple[int, ...], *more: Array) -> Array:
        """Shaped (*shape, classes), from features shaped (features, pixels).

        Only a network without smoothing may read `more` of them.
        """
        if self.smoothing:
            return opinions.logs(self.probabilities(planes, shape))
        return self._rows(planes, *more).reshape(*shape, -1)

    def probabilities(self, planes: Array, shape: tuple[int, ...]) -> Array:
        shares = np.ascontiguousarray(softmax(self._rows(planes)).T).reshape(-1, *shape)
        return np.dstack([blurred(own, self.smoothing) for own in shares])

    def _rows(self, planes: Array, *more: Array) -> Array:
        rows = []
        for run in coding.runs(planes.shape[1], N_HIDDEN):
            block = np.vstack([own[:, run] for own in (planes, *more)]) if more else planes[:, run]
            rows.append(self.network(block.T))
        return np.concatenate(rows)


def best_view(points: Points, scales: Array, strokes: Array) -> tuple[View, Array]:
    """The narrowest that no wider one clearly beats, and its held-out logits.

    The levels alone are taken only if they are of many bands, or leave nothing to gain. `SHARP`
    is not tried: it memorises where the strokes lie, and held-out ones near them flatter it.
    """
    best, lowest = (NEAR, np.empty(0)), np.inf
    for view in (SPECTRUM, FADED) if has_bands(scales) else (LEVEL, NEAR, WIDE):
        if (error := points.error(logits := held_out(points, scales, view, strokes))) < SLIGHT:
            return view, logits
        if view != LEVEL and error < CLEAR_GAIN * lowest - SLIGHT:
            best, lowest = (view, logits), error
    return best


def held_out(points: Points, scales: Array, view: View, strokes: Array) -> Array:
    """Each point's logits from a network that has not seen its fold.

    A few in a row of one stroke are averaged, as the labels of a whole image are smoothed. Those
    from the levels alone hardly are, so noise must count against them.
    """
    folds = range(points.folds.max() + 1)
    networks = [trained(points, scales, view, points.folds != k) for k in folds]
    lessons = Lessons(points.features, points.shares, scales)
    found = softmax(opinions.held_out(networks, lessons, points.folds, 1))
    if view == LEVEL:
        return opinions.logs(found)
    ranks = np.argsort(np.argsort(strokes, kind="stable"))
    runs = ranks // _N_AVERAGED + strokes
    sums = coding.one_hot(runs, runs.max() + 1) @ found
    return opinions.logs(sums[runs] / np.bincount(runs)[runs, None].astype(np.float32))


def point_network(points: Points, scales: Array, view: View, from_masks: bool) -> PointNetwork:
    """Strokes do not show where a class ends. What resembles none goes to the commonest class."""
    is_used = np.ones(len(points.labels), bool)
    network = trained(points, scales, view, is_used, from_masks)
    if from_masks:
        return PointNetwork(network, 0)
    if view.coarsest >= 0:
        found = softmax(network(points.others))
        is_pulled = ~_vouched(points, scales, found)
        network = trained(points, scales, view, is_used, pull=(found.mean(axis=0), is_pulled))
    return PointNetwork(network, LEVEL_SMOOTHING if view == LEVEL else SMOOTHING)


def trained(
    points: Points,
    scales: Array,
    view: View,
    is_used: Array,
    from_masks: bool = False,
    pull: tuple[Array, Array] | None = None,
) -> Network:
    """Masks say how common each class is; strokes make them alike, but for a `pull`.

    That holds the classes' estimated areas, and marks the others that teach the commonest one.
    """
    rng, n_more = np.random.default_rng(0), points.features.shape[1] - len(scales)
    is_seen = np.append(scales <= view.coarsest, np.ones(n_more, bool))
    is_used, balance = is_used if is_used.any() else ~is_used, 0.5 if from_masks else 1
    copies = np.tile(np.flatnonzero(is_used), -(-_FEWEST_ROWS // np.count_nonzero(is_used)))
    features, shares = points.features[:, is_seen][copies], points.shares[copies]
    chances, others = points.balanced(balance)[copies], points.others[:, is_seen]
    if pull is not None:
        areas, is_pulled = pull
        each = PULL * (2 / len(areas)) ** 2 * (1 - areas.max()) * chances.sum() / len(others)
        commonest = np.eye(len(areas), dtype=np.float32)[np.full(len(others), areas.argmax())]
        features, shares = np.vstack([features, others]), np.vstack([shares, commonest])
        chances = np.append(chances, each * is_pulled)
    mean = others.mean(axis=0)
    heeded = view.fading ** scales.clip(0) * _relevance(points, scales, is_used)
    heeded = np.append(heeded, np.ones(n_more))[is_seen]
    scale = (heeded / (others.std(axis=0) + 1e-4)).astype(np.float32)
    noise = rng.random(features.shape, np.float32) - np.float32(0.5)
    features = (features - mean) * scale + noise * np.float32(view.noise * 12**0.5)
    most_steps = 800 if n_more else 400
    n_steps = int(np.clip((len(points.labels) * shares.shape[1]) ** 0.5, 80, most_steps))
    lessons = Lessons(features, shares, np.zeros(len(mean), int))
    network = Network.trained(lessons, Schedule(N_HIDDEN, n_steps, 0.02), chances, 0)
    if from_masks:
        network.outer_bias += balance * np.log(np.bincount(points.labels, points.weights) + 1)
    return network.standardising(mean, scale).widened(is_seen)


def has_bands(scales: Array) -> bool:
    return int(np.count_nonzero(scales < 0)) > 3


def _vouched(points: Points, scales: Array, found: Array) -> Array:
    """Marks the others whose levels confirm that they are not of the commonest class.

    Wide things vary more than a few strokes show, so a pull on all would leave only their cores.
    """
    if points.are_thin:
        return np.zeros(len(found), bool)
    by_level = trained(points, scales, LEVEL, np.ones(len(points.labels), bool))
    classes = by_level(points.others).argmax(axis=1)
    is_claimed = classes != found.mean(axis=0).argmax()
    agreed: Array = is_claimed & (classes == found.argmax(axis=1))
    return agreed if agreed.sum() > TELLING * is_claimed.sum() else np.zeros_like(agreed)


def _relevance(points: Points, scales: Array, is_used: Array) -> Array:
    """Each feature's weight. Most principal channels of many bands are noise, to be memorised."""
    if not has_bands(scales):
        return np.ones(len(scales))
    channels = np.cumsum(scales < 0) - 1
    fine = points.features[np.ix_(is_used, np.flatnonzero(scales <= 0))]
    between, within = variances(fine, points.labels[is_used], points.weights[is_used])
    best = np.zeros(channels[-1] + 1)
    np.maximum.at(best, channels[scales <= 0], between / (between + within + 1e-12))
    weights: Array = np.sqrt(best / max(best.max(), 1e-12)).clip(FAINTEST)[channels]
    return weights

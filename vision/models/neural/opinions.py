"""Held-out opinions of networks, and the weights with which opinions are believed."""

from collections.abc import Iterable
from functools import partial, reduce

import numpy as np
from joblib import parallel_config

from vision._types import Array
from vision.jobs import Title, for_each
from vision.models.neural.network import Lessons, Network, Schedule, softmax
from vision.models.training import folds

_FEWEST_IMAGES, _FEWEST_WHOLE = 6, 3
_MOST_MIXED_VALUES = 600_000
_PULL = 3e-3  # of the weights towards where they start, for when the data cannot tell


def fold_numbers(labels: list[Array], blocks: Iterable[Array], n_folds: int) -> Array:
    """Each row's fold. Images are held out whole or, if few have labels, by their `blocks`."""
    group_of = np.repeat(np.arange(len(labels)), list(map(len, labels)))
    if sum(own.max(initial=-1) >= 0 for own in labels) < _FEWEST_WHOLE:
        places, every = np.concatenate([*blocks]), np.concatenate(labels)
        group_of = np.unique(group_of * (places.max() + 1) + places, return_inverse=True)[1]
        labels = [every[group_of == k] for k in range(group_of.max() + 1)]
    numbers = np.zeros(len(labels), int)
    for k, (_, own) in enumerate(folds(labels, n_folds)):
        numbers[own] = k
    found: Array = numbers[group_of]
    return found


def cross_trained(
    lessons: Lessons,
    chances: Array,
    fold_of: Array,
    schedule: Schedule,
    n_jobs: int | None,
    progress: Title = False,
) -> list[Network]:
    """For each fold, a network that has not seen it, unless there is nothing else to see."""
    own = [chances * (fold_of != k) for k in range(fold_of.max() + 1)]
    train = partial(Network.trained, lessons, schedule)
    own = [each if each.any() else chances for each in own]
    with parallel_config("threading"):  # the lessons are too large to send to a cluster
        return list(for_each(train, own, range(len(own)), n_jobs=n_jobs, progress=progress))


def held_out(networks: list[Network], lessons: Lessons, fold_of: Array, n_images: int) -> Array:
    """Each row's logits from the network that has not seen it.

    That one may have seen none of the row's class. With very few images, or if this is the rule,
    its failure says nothing about the whole ensemble, which answers instead.
    """
    logits, is_new = np.empty_like(lessons.shares), np.zeros(len(fold_of), bool)
    labels, is_labelled = lessons.shares.argmax(axis=1), lessons.shares.any(axis=1)
    for k, network in enumerate(networks):
        is_own = fold_of == k
        logits[is_own] = network(lessons.features[is_own])
        is_new |= is_own & is_labelled & ~lessons.shares[~is_own].any(axis=0)[labels]
    if n_images < _FEWEST_IMAGES or is_new.sum() > is_labelled.sum() / 2:
        logits[is_new] = Network.mean(networks)(lessons.features[is_new])
    return logits


def mixed(opinions: list[Array], weights: Array) -> Array:
    """Probabilities from a weighted sum of logits."""
    terms = (np.float32(weight) * own for weight, own in zip(weights, opinions, strict=True))
    return softmax(reduce(np.add, terms))


def best_mixture(
    opinions: list[Array], shares: Array, chances: Array, doubt: float = 0
) -> tuple[Array, float]:
    """Weights for `mixed`, none negative, and their cross-entropy. They start from the first alone.

    Each opinion has one weight for all classes, so a few images are enough to learn them.
    `doubt` holds all but the first nearer to zero.
    """
    from scipy.optimize import minimize

    rows = np.flatnonzero(chances)
    rows = rows[:: 1 + rows.size * shares.shape[1] // _MOST_MIXED_VALUES]
    stack, truth = np.array([own[rows] for own in opinions], float), shares[rows]
    emphasis, start = chances[rows, None] / chances[rows].sum(), np.eye(len(opinions))[0]

    def loss(weights: Array) -> tuple[float, Array]:
        found = softmax(np.tensordot(weights, stack, 1))
        value = -np.vdot(emphasis * truth, np.log(found))
        return value, np.tensordot(stack, emphasis * (found - truth))

    def objective(weights: Array) -> tuple[float, Array]:
        (value, slope), away = loss(weights), weights - start
        return value / unit + pulls @ away**2 / 2, slope / unit + pulls * away

    pulls = _PULL + doubt * (1 - start)
    unit, bounds = loss(start)[0] + 1e-3, [(0, None)] * len(start)
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-5).x
    return best, loss(best)[0]


def logs(probabilities: Array, floor: float = 1e-6) -> Array:
    found: Array = np.log(probabilities + np.float32(floor))
    return found


def highest(rows: Array) -> Array:
    """Of each row; NumPy's own `max` is slow along a short axis."""
    found: Array = reduce(np.maximum, rows.T)
    return found


def confusion(probabilities: Array, counts: Array) -> Array:
    """Pixels by true and likeliest class. `counts` has each row's pixels by class."""
    chosen, n = probabilities.argmax(axis=1), counts.shape[1]
    return np.rint([np.bincount(chosen, own, n) for own in counts.T]).astype(np.int64)


def merit(probabilities: Array, counts: Array) -> float:
    """Pixel accuracy, mean IoU and half the class accuracy. `counts` has pixels by class."""
    chosen, sizes = probabilities.argmax(axis=1), counts.sum(axis=0)
    right = np.bincount(chosen, counts[np.arange(len(chosen)), chosen], len(sizes))
    unions = np.bincount(chosen, counts.sum(axis=1), len(sizes)) + sizes - right
    right, unions, sizes = (each[sizes > 0] for each in (right, unions, sizes))
    return float(right.sum() / sizes.sum() + np.mean(right / unions + right / sizes / 2))

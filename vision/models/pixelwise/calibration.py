"""From a model's logits to probabilities that are honest, and labels whose areas are right."""

import numpy as np

from vision._types import Array
from vision.models.neural import opinions
from vision.models.neural.network import softmax

MOST_LEANING = 1.9  # more would flood an image with a class that cannot be told from the rest
_N_ROUNDS = 30


def leant(logits: Array, leaning: Array) -> Array:
    """Probabilities in which `leaning` moves the close calls, and hardly the others."""
    found = softmax(logits)
    if not leaning.any():
        return found
    doubt = np.minimum(2 - 2 * opinions.highest(found), 1)
    return softmax(logits + np.multiply.outer(doubt, leaning))


def best_bias(logits: Array, labels: Array, weights: Array) -> Array:
    """What to add to the logits, so that each class's probabilities add up to its true area."""
    bias, areas = np.zeros(logits.shape[1], np.float32), _areas(labels, weights, logits)
    for _ in range(_N_ROUNDS):
        found = weights.astype(np.float32) @ softmax(logits + bias) + weights.mean()
        bias += np.log(areas / found, dtype=np.float32)
    return bias


def best_leaning(logits: Array, labels: Array, weights: Array, growth: Array) -> Array:
    """The one for `leant` that makes each class likeliest on `growth` times its true area.

    The commonest class gets the rest.
    """
    leaning, areas = np.zeros(logits.shape[1], np.float32), _areas(labels, weights, logits)
    wanted = areas * growth
    wanted[areas.argmax()] = max(areas.max() - (wanted - areas)[areas < areas.max()].sum(), 1)
    for done in range(_N_ROUNDS):
        found = _areas(leant(logits, leaning).argmax(axis=1), weights, logits)
        leaning += 1.5 * (1 - done / _N_ROUNDS) * np.log(wanted / found, dtype=np.float32)
        leaning = (leaning - leaning[areas.argmax()]).clip(-MOST_LEANING, MOST_LEANING)
    return leaning


def _areas(labels: Array, weights: Array, logits: Array) -> Array:
    areas: Array = np.bincount(labels, weights, logits.shape[1]) + weights.mean()
    return areas

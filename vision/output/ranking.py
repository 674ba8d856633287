"""How badly a model expects to label an image, which says how much labelling it would help."""

from typing import Any

import numpy as np

from vision._types import Array
from vision.errors import VisionError

TRACE = 0.005  # of an image; a class that is expected to cover this much, unseen, counts half


def expected_error(probabilities: Any) -> float:
    """One less the mean IoU that probabilities, with the classes last, expect of their labels.

    Unlike their mean uncertainty, it lets a thin class count as much as its background.
    """
    array = np.asarray(probabilities)
    is_valid = array.ndim > 1 and array.size and array.dtype.kind == "f"
    if not (is_valid and array.min() >= 0 and array.max() < 1.001):
        raise VisionError("probabilities are floats from 0 to 1, with the classes on the last axis")
    return float(errors_by_class(expected_counts(array)).sum())


def expected_counts(probabilities: Array) -> Array:
    """Each class's true, predicted and rightly predicted pixels. Those of bands add up."""
    rows = probabilities.reshape(-1, n := probabilities.shape[-1])
    labels = rows.argmax(axis=1)
    sureness = np.take_along_axis(rows, labels[:, None], axis=1)[:, 0]
    predicted, right = (np.bincount(labels, weights, n) for weights in (sureness > 0, sureness))
    return np.array([np.einsum("ik->k", rows, dtype=float), predicted, right])


def errors_by_class(counts: Array) -> Array:
    """Each class's part of the expected error, from `expected_counts`."""
    true, predicted, right = counts
    errors = 1 - right / np.maximum(true + predicted - right, 1e-9)
    presence = np.where(predicted > 0, 1, true / (true + TRACE * max(true.sum(), 1)))
    parts: Array = errors * presence / max(presence.sum(), 1)
    return parts

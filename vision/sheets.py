"""Labelled pictures, and the strokes or blocks of them that are held out in turn."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vision._types import Array

N_STROKE_FOLDS, N_BLOCK_FOLDS = 3, 4
OUTLINED = 0.25  # masks have at least this many borders between classes for each with no class
AROUND, THIN = 25, 0.25  # a side in pixels, and the share of a thin class's contrast left over it
DISTINCT = 0.1  # the least variance between classes that counts, beside that within them
USUAL_SIZE = 0.3  # the quantile of a class's strokes' sizes beyond which more pixels add nothing
UNLIKE = 0.1  # the weight of a stroke that is wholly unlike its class
_N_ROUNDS = 3


class Sheet(NamedTuple):
    """A picture's `pixels`, and their columns in the model, with -1 for unlabelled."""

    pixels: Array
    mask: Array


def are_masks(masks: Sequence[Array]) -> bool:
    """Whether the labels show the classes' outlines and areas, as strokes and polygons do not."""
    between = open_ = 0
    for mask in (*masks, *(own.T for own in masks)):
        is_border, is_open = mask[1:] != mask[:-1], np.minimum(mask[1:], mask[:-1]) < 0
        between += int(np.count_nonzero(is_border & ~is_open))
        open_ += int(np.count_nonzero(is_border & is_open))
    n_labelled = sum(int(np.count_nonzero(mask >= 0)) for mask in masks)
    return between > OUTLINED * open_ or 2 * n_labelled > sum(mask.size for mask in masks)


def surroundings(pixels: Array) -> Array:
    """Each channel's mean around each pixel, over more than a patch."""
    runs = (pixels[..., k : k + 128] for k in range(0, pixels.shape[2], 128))  # as OpenCV allows
    return np.dstack([cv2.blur(run, (AROUND, AROUND)) for run in runs])


def are_thin(own: Array, around: Array, labels: Array, weights: Array) -> bool:
    """Whether labelled pixels' `own` values differ by class, and those `around` them much less."""
    (between, _), (outer, _), (_, within) = (
        map(np.sum, variances(values, labels, weights)) for values in (own, around, own - around)
    )
    return bool(outer < THIN * between and between > DISTINCT * within)


def variances(values: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """Of each column, between the classes and within them."""
    shares = (labels == np.unique(labels)[:, None]) * weights
    shares /= shares.sum(axis=1, keepdims=True)
    means = shares @ values
    return means.var(axis=0), np.maximum(shares @ np.square(values) - means**2, 0).mean(axis=0)


def block_folds(masks: Sequence[Array]) -> list[Array]:
    """Each pixel's fold. Every picture has blocks in every fold, so none is typical of a fold."""
    side, folds = 2 if len(masks) >= N_BLOCK_FOLDS else 4, []
    for index, mask in enumerate(masks):
        counts = (np.count_nonzero(mask >= 0, axis=axis) for axis in (1, 0))
        rows, columns = (side * np.cumsum(own) // (own.sum() + 1) for own in counts)
        folds.append(np.add.outer((2 * rows + index) % 4, columns).astype(np.int8) % N_BLOCK_FOLDS)
    return folds


def stroke_numbers(masks: Sequence[Array], places: Sequence[Array]) -> Array:
    """The stroke or polygon, counted from 0, at each of the masks' flat `places`."""
    keys = []
    for index, (mask, own) in enumerate(zip(masks, places, strict=True)):
        pieces = cv2.connectedComponents((mask >= 0).view(np.uint8))[1].take(own)
        keys.append(mask.take(own).astype(np.int64) << 48 | index << 32 | pieces.astype(np.int64))
    return np.unique(np.concatenate(keys), return_inverse=True)[1]


def stroke_counts(strokes: Array, labels: Array) -> Array:
    """How many each class has."""
    return np.bincount(labels[np.unique(strokes, return_index=True)[1]])


def stroke_folds(strokes: Array, labels: Array) -> Array:
    """Each pixel's fold. Strokes are dealt out whole, but a class's only one is cut across."""
    folds = strokes % N_STROKE_FOLDS
    for k in np.unique(labels):
        if not np.ptp(own := strokes[labels == k]):
            folds[labels == k] = np.arange(len(own)) * N_STROKE_FOLDS // len(own)
    return folds


def typical_weights(values: Array, labels: Array, strokes: Array) -> Array:
    """Weights under which large strokes, and those that are unlike their class, count less.

    Corrections are drawn where a model errs, so they show rare cases as if they were common. A
    stroke is unlike its class as far as a linear discriminant that has not seen it misses it.
    """
    sizes, classes = np.bincount(strokes), np.zeros(strokes.max() + 1, int)
    classes[strokes] = labels
    usual = {k: np.quantile(sizes[classes == k], USUAL_SIZE) for k in np.unique(classes)}
    even: Array = np.minimum([usual[k] for k in classes] / sizes, 1)[strokes]
    is_judged = np.bincount(classes)[classes] >= N_STROKE_FOLDS
    if not is_judged.any():
        return even
    values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-6)
    folds, members = np.where(is_judged[strokes], strokes % N_STROKE_FOLDS, -1), np.unique(labels)
    weights = even
    for _ in range(_N_ROUNDS):
        is_missed = np.zeros(len(labels), bool)
        for fold in range(N_STROKE_FOLDS):
            shares = (labels == members[:, None]) * weights * (folds != fold)
            shares /= shares.sum(axis=1, keepdims=True)
            means = shares @ values
            spread = ((values.T * shares.sum(axis=0)) @ values - means.T @ means) / len(means)
            axes = np.linalg.solve(spread + np.eye(len(spread)), means.T)
            scores = values[folds == fold] @ axes - np.einsum("kd,dk->k", means, axes) / 2
            is_missed[folds == fold] = members[scores.argmax(axis=1)] != labels[folds == fold]
        weights = even * (UNLIKE ** (np.bincount(strokes, is_missed) / sizes))[strokes]
    return weights

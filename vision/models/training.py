"""What models share in training: standard features, the thesis's weights, and validation."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

import fgraph as fg
from vision._types import Array
from vision.models.base import Scene
from vision.part import Part

T = TypeVar("T")
N_FOLDS = 3
BALANCE = 0.5  # a class is sampled in proportion to its pixels to the power 1 - BALANCE
FEWEST_SAMPLED = 20  # of a class in an image


@dataclass(eq=False)
class Standardiser(Part):
    """Centres each feature, and gives it unit variance. `block_of` is each column's descriptor."""

    mean: Array
    scale: Array
    block_of: Array

    @classmethod
    def of(cls, scenes: Sequence[Scene]) -> "Standardiser":
        sizes = np.array([len(scene.areas) for scene in scenes])
        joined = (np.concatenate(scene.blocks, axis=1, dtype=float) for scene in scenes)
        means, spreads = np.stack(list(map(centred, joined)), axis=1)
        mean = np.average(means, 0, sizes)
        spread = np.sqrt(np.average(spreads**2 + (means - mean) ** 2, 0, sizes))
        widths = [block.shape[1] for block in scenes[0].blocks]
        scale = varies(spread, mean, 1e-6) / np.maximum(spread, 1e-300)
        return cls(mean, scale, np.repeat(np.arange(len(widths)), widths))

    def __call__(self, features: Array) -> Array:
        standard: Array = features - self.mean
        standard *= self.scale
        return standard


def centred(rows: Array) -> tuple[Array, Array]:
    """Centres the columns in place, and returns their means and standard deviations."""
    mean = rows.mean(axis=0, dtype=float).astype(rows.dtype)
    rows -= mean
    return mean, np.sqrt(np.einsum("ij,ij->j", rows, rows, dtype=float) / len(rows))


def varies(spreads: Array, means: Array, least: float) -> Array:
    """A feature that barely varies in training must not explode when it does vary."""
    return spreads > least * np.maximum(np.abs(means), 1e-3)


def category_weights(labels: Sequence[Array], n_classes: int) -> Array:
    """Each image's weight: the mean over its labelled patches of 1 / their class's frequency."""
    counts = np.array([np.bincount(own[own >= 0], minlength=n_classes) for own in labels])
    weights = counts @ (1 / np.maximum(counts.sum(axis=0), 1)) / np.maximum(counts.sum(axis=1), 1)
    scaled: Array = weights * counts.sum() / (weights @ counts.sum(axis=1))
    return scaled


def folds(labels: Sequence[Array], n_folds: int = N_FOLDS) -> list[tuple[Array, Array]]:
    """Images to train on and to hold out. Those with a rare class are dealt out evenly.

    There are none if fewer than two images have labels.
    """
    classes = [np.unique(own[own >= 0]) for own in labels]
    n_images_with = np.bincount(np.concatenate(classes))
    rarest = np.array([own[n_images_with[own].argmin()] if len(own) else -1 for own in classes])
    n_folds = min(n_folds, int(np.count_nonzero(rarest >= 0)))
    fold_of = np.empty(len(labels), int)
    fold_of[np.argsort(-rarest, kind="stable")] = np.arange(len(labels)) % max(n_folds, 1)
    splits = [(np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k)) for k in range(n_folds)]
    return splits if n_folds > 1 else []


def sampled(mask: Array, count: float) -> tuple[Array, Array]:
    """The flat indices of about `count` labelled pixels, and how many each stands for."""
    flat = mask.ravel()
    sizes = np.bincount(flat[flat >= 0])
    roots = sizes ** (1 - BALANCE)
    wanted = count * roots / max(roots.sum(), 1)
    rates = np.append(np.minimum((wanted + FEWEST_SAMPLED) / np.maximum(sizes, 1), 1), 0)
    places = np.flatnonzero(np.random.default_rng(0).random(flat.size) < rates[flat])
    return places, 1 / rates[flat[places]]


def taken(items: Sequence[T], indices: Array) -> list[T]:
    return [items[i] for i in indices]


def descend(
    loss: Callable[[Array], float],
    start: Array,
    moves: Sequence[Array],
    most_steps: int = 4,
    margin: float = 0,
) -> Array:
    """Takes each move in turn, forwards or else backwards, while the loss falls by `margin`."""
    best, lowest, kept = start, loss(start), 1 - margin
    for move in moves:
        for sign in (1, -1):
            steps = 0
            while steps < most_steps and (found := loss(best + sign * move)) < kept * lowest:
                best, lowest, steps = best + sign * move, found, steps + 1
            if steps:
                break
    return best


@contextmanager
def early_stopping() -> Iterator[None]:
    """A fit that is cut short on purpose is no cause for a warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fg.ConvergenceWarning)
        yield

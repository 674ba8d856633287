"""One field over the voxels of a volume, whose unaries are each slice's own probabilities.

A voxel is linked to the one below it or, if structures drift from slice to slice, to the place that
optical flow finds for it in the next slice. With a class's weight w, a link's table is

    t[a, b] = (1 - strength) + strength * [a = b] / w[a].

If the weights are the classes' shares, that is a Markov chain's, and it favours no class for being
common. If they are equal, it is a Potts table.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from joblib import parallel_config

import fgraph as fg
from vision._pipeline.sources import Window, even_spans
from vision._types import Array
from vision.jobs import for_each
from vision.output import confusion
from vision.part import Part, check_flag, check_number

STRENGTHS, IN_PLANE = (0.06, 0.15, 0.3, 0.5, 0.75, 0.9), (0.3, 0.8)
LEAST_GAIN, LEAST_IN_PLANE_GAIN = 0.0005, 0.003  # of mean IoU; loops take four times as long
UNRELATED = 0.75  # of the usual likeness; slices that are less alike are not linked
PLAUSIBLE = 0.1  # a class that is nowhere this likely is left out of a block
FLOOR = 1e-4  # is added to probabilities
BLOCK_VALUES, MARGIN = 2**20, 8
LOOPY = fg.BP(tol=0, max_iter=5)
_LEAST_SIDE, _FLOW_PATCH = 32, 8


class Drift(NamedTuple):
    """Each pixel's step (x, y) into the next slice, and how alike that makes the two, up to 1."""

    steps: Array
    likeness: float


class Sample(NamedTuple):
    """Consecutive slices, and their classes with -1 for unlabelled."""

    probabilities: Sequence[Array]
    truth: Array


@dataclass(eq=False)
class Coupling(Part):
    """How the slices of a volume are joined.

    strength, weights: of the links between slices.
    follows_drift: whether those links follow the optical flow.
    in_plane: the weight of the Potts links within a slice.
    likeness: that of neighbouring training slices.
    gain: the mean IoU that joining added on the labelled slices.
    """

    strength: float
    weights: Array
    follows_drift: bool = False
    in_plane: float = 0
    likeness: float = 0
    gain: float = 0

    def __post_init__(self) -> None:
        check_number("strength", self.strength, 0, 0.999)
        check_number("a class's weight", self.weights.min(), 1e-9)
        check_flag("follows_drift", self.follows_drift)
        check_number("in_plane", self.in_plane)
        check_number("likeness", self.likeness, -1, 1)

    def joined(
        self, slices: Sequence[Array], drifts: Sequence[Drift], kept: slice, n_jobs: int | None
    ) -> list[Array]:
        """The marginals of the `kept` slices, found in overlapping blocks."""
        *shape, n_classes = slices[0].shape
        side = max(math.isqrt(BLOCK_VALUES // (len(slices) * n_classes)), _LEAST_SIDE)
        found = [np.empty_like(own) for own in slices[kept]]

        def solve(core: Window) -> None:
            rows, columns = (slice(max(s.start - MARGIN, 0), s.stop + MARGIN) for s in core)
            block = np.stack([own[rows, columns] for own in slices])
            near = [drift._replace(steps=drift.steps[rows, columns]) for drift in drifts]
            top, left = core[0].start - rows.start, core[1].start - columns.start
            for whole, own in zip(found, self._marginals(block, near)[kept], strict=True):
                height, width, _ = whole[core].shape
                whole[core] = own[top : top + height, left : left + width]

        cores = list(itertools.product(*(even_spans(n, -(-n // side)) for n in shape)))
        with parallel_config("threading"):
            list(for_each(solve, cores, n_jobs=n_jobs))
        return found

    def _marginals(self, block: Array, drifts: Sequence[Drift]) -> Array:
        classes = np.flatnonzero([own.max() > PLAUSIBLE for own in np.moveaxis(block, 3, 0)])
        related = [z for z, own in enumerate(drifts) if own.likeness >= UNRELATED * self.likeness]
        if len(classes) < 2 or not related:
            return block
        own, graph = block[..., classes], fg.FactorGraph()
        totals = np.einsum("zyxk->zyx", own)  # 0 where there is no data
        x = graph.add_variables(totals.shape, len(classes))
        graph.add_unaries(x, log_potentials=np.log(own + np.float32(FLOOR)))
        links = np.concatenate([_links(x, z, drifts[z].steps) for z in related])
        table = 1 - self.strength + np.diag(self.strength / self.weights[classes])
        is_data = totals.ravel() > 0
        graph.add_factors(
            links if is_data.all() else links[is_data[links].all(1)], potentials=table
        )
        for axis in (1, 2) if self.in_plane else ():
            graph.add_factors(fg.grid_edges(x, axis), fg.Potts(self.in_plane))
        # Without links in the plane the graph is a forest, on which two passes are exact.
        marginals = fg.marginals(graph, solver=LOOPY if self.in_plane else fg.BP())
        block[..., classes] = marginals[x] * totals[..., None]
        return block


def drift_between(first: Array, second: Array, follows: bool) -> Drift:
    """From the probabilities of the class that varies most. Unless it `follows`, it is 0."""
    chosen = np.argmax(first[::3, ::3].var(axis=(0, 1)) + second[::3, ::3].var(axis=(0, 1)))
    here, there = (cv2.convertScaleAbs(own[..., chosen], alpha=255) for own in (first, second))
    steps = np.zeros((*here.shape, 2), np.int16)
    if (
        follows and min(here.shape) >= _LEAST_SIDE and max(here.shape) < 2**15 - 1
    ):  # OpenCV's limits
        finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        finder.setPatchSize(_FLOW_PATCH)
        finder.setPatchStride(_FLOW_PATCH // 2)
        steps = np.rint(finder.calc(here, there, np.empty(0, np.float32))).astype(np.int16)
    rows, columns = (np.arange(0, side, 2) for side in here.shape)
    ends = rows[:, None] + steps[::2, ::2, 1], columns + steps[::2, ::2, 0]
    moved = there.take(np.ravel_multi_index(ends, here.shape, mode="clip"))
    a, b = (own.ravel() - own.mean() for own in (here[::2, ::2], moved))
    return Drift(steps, float(a @ b / (math.sqrt((a @ a) * (b @ b)) + 1)))


def best_coupling(samples: Sequence[Sample], n_jobs: int | None) -> Coupling | None:
    """None, unless joining labels the samples better than their slices do alone."""
    mass = sum(own.sum(axis=(0, 1), dtype=float) for s in samples for own in s.probabilities)
    shares = np.maximum(mass / max(np.sum(mass), 1), 0.01)
    drifts = {
        follows: [
            [drift_between(*two, follows) for two in itertools.pairwise(sample.probabilities)]
            for sample in samples
        ]
        for follows in (False, True)
    }
    alone = _mean_iou(samples, (sample.probabilities for sample in samples))

    def scored(trial: Coupling) -> Coupling:
        joined = (
            trial.joined(sample.probabilities, own, slice(None), n_jobs)
            for sample, own in zip(samples, drifts[trial.follows_drift], strict=True)
        )
        return replace(trial, gain=_mean_iou(samples, joined) - alone)

    @cache
    def tried(follows: bool, balance: float, strength: float) -> Coupling:
        likeness = float(np.median([drift.likeness for own in drifts[follows] for drift in own]))
        weights = shares**balance / np.sum(shares**balance)
        return scored(Coupling(strength, weights, follows, likeness=likeness))

    # Flow also lines up errors with errors, which does harm where nothing drifts.
    follows = max(drifts, key=lambda own: tried(own, 0.5, STRENGTHS[1]).gain)
    best = Coupling(0, shares, gain=LEAST_GAIN)
    for balance in 0, 0.5, 1:
        highest = 0.0
        for strength in STRENGTHS:
            trial = tried(follows, balance, strength)
            best, highest = best if best.gain >= trial.gain else trial, max(highest, trial.gain)
            if trial.gain < highest - LEAST_GAIN:
                break
    for in_plane in IN_PLANE if best.strength else ():
        trial = scored(replace(best, in_plane=in_plane))
        if trial.gain < best.gain + LEAST_IN_PLANE_GAIN:
            break
        best = trial
    return best if best.strength else None


def _mean_iou(samples: Sequence[Sample], found: Iterable[Sequence[Array]]) -> float:
    n = samples[0].probabilities[0].shape[2]
    both = zip(samples, found, strict=True)
    counts = np.sum([confusion(sample.truth, np.argmax(own, 3), n) for sample, own in both], axis=0)
    unions = counts.sum(axis=0) + counts.sum(axis=1) - counts.diagonal()
    return float(np.mean((counts.diagonal() / np.maximum(unions, 1))[counts.any(axis=1)]))


def _links(x: Array, z: int, steps: Array) -> Array:
    """From the voxels of slice z to their places in the next, unless those lie outside."""
    height, width = x.shape[1:]
    rows, columns = np.arange(height)[:, None] + steps[..., 1], np.arange(width) + steps[..., 0]
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return np.column_stack([x[z][is_inside], x[z + 1].take((rows * width + columns)[is_inside])])

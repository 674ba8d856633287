"""A Potts field on the pixels, whose links follow lines and edges, and so close gaps in them."""

import cv2
import numpy as np

import fgraph as fg
from vision._types import Array
from vision.models.neural import opinions
from vision.patches.planes import blurred, slopes

SURE = 0.8  # a pixel with a likelier class than this keeps it
MOST_FREE = 0.1  # of the pixels
EVIDENCE, STRENGTH = 0.5, 0.7  # neighbours share their evidence, so each counts only in part
WEAKEST = 0.1  # of the links that are kept
AHEAD = 1.04  # the probability of a class that wins, beside that of the one that it beats
REACH = 2  # pixels over which a direction is measured
_SOLVER = fg.BP(tol=0, max_iter=5)


def joined(probabilities: Array) -> Array:
    """Lets the field decide the close calls, in place, in an array (height, width, classes).

    Its marginals count the same evidence many times, and are too sure. So a class that wins by
    them only draws level with the one that it beats, and the probabilities stay calibrated.
    """
    height, width, n = probabilities.shape
    rows = probabilities.reshape(-1, n)
    highest = opinions.highest(rows).reshape(height, width)
    is_free = np.zeros((height, width), bool)
    is_free[1:-1, 1:-1] = highest[1:-1, 1:-1] < min(
        SURE, np.quantile(highest.flat[::37], MOST_FREE)
    )
    if not len(free := np.flatnonzero(is_free)):
        return probabilities
    own = rows[free]
    found = fg.marginals(_graph(probabilities, free), solver=_SOLVER, dtype="float32", threads=1)
    winners, losers = found[np.arange(len(free))].argmax(axis=1), own.argmax(axis=1)
    free, winners, losers = (each[winners != losers] for each in (free, winners, losers))
    rows[free, winners] = AHEAD * rows[free, losers]
    rows[free] /= rows[free].sum(axis=1, keepdims=True)
    return probabilities


def _graph(probabilities: Array, free: Array) -> fg.FactorGraph:
    """Over the `free` pixels. A link to any other pixel is a reward for its class."""
    _, width, n = probabilities.shape
    rows = probabilities.reshape(-1, n)
    nodes = np.full(len(rows), -1, np.int32)
    nodes[free] = np.arange(len(free))
    unaries, edges, rewards = EVIDENCE * opinions.logs(rows[free]), [], []
    for step, change in zip(
        (1, width, width + 1, width - 1), _changes(probabilities, free), strict=True
    ):
        weights = np.square(np.square(1 - change))
        linked = np.flatnonzero(weights > WEAKEST)
        for others in free[linked] + step, free[linked] - step:
            is_free = nodes[others] >= 0
            fixed, ends = linked[~is_free], linked[is_free]
            unaries[fixed, rows[others[~is_free]].argmax(axis=1)] += STRENGTH * weights[fixed]
            pairs = np.column_stack([ends, nodes[others[is_free]]])
            is_new = (pairs[:, 0] < pairs[:, 1]) | (weights[pairs[:, 1]] <= WEAKEST)
            edges.append(pairs[is_new])
            rewards.append(STRENGTH * weights[ends[is_new]])
    graph = fg.FactorGraph()
    graph.add_unaries(graph.add_variables(len(free), states=n), log_potentials=unaries)
    if len(pairs := np.concatenate(edges)):
        graph.add_factors(pairs, fg.Potts(np.concatenate(rewards)))
    return graph


def _changes(probabilities: Array, free: Array) -> list[Array]:
    """The share of the change near each pixel that is across, down, and along each diagonal."""
    n = probabilities.shape[2]
    angles = 2 * np.pi * np.arange(n) / n  # classes as points on a circle, so that two planes do
    codes = np.array([np.cos(angles), np.sin(angles)], np.float32)[: 1 + (n > 2)]
    planes = (codes @ probabilities.reshape(-1, n).T).reshape(-1, *probabilities.shape[:2])
    across, down = zip(*map(slopes, planes), strict=True)
    xx, xy, yy = (
        blurred(np.asarray(sum(map(cv2.multiply, a, b))), REACH).take(free)
        for a, b in ((across, across), (across, down), (down, down))
    )
    total = xx + yy + np.float32(1e-4)
    return [xx / total, yy / total, 0.5 + xy / total, 0.5 - xy / total]

"""A guess at the inverse Hessian of a sparse CRF, with which a fit on text takes far fewer steps.

Frequent features are nearly sums of one another: every word has one part of speech, and follows
one label. So for each label the guess inverts the Gram matrix of the most frequent features, the
previous labels among them, over the nodes that have that label. A Gram matrix overstates the
curvature along one direction of each feature: adding a constant to all of its weights changes
hardly any probability, and only the prior resists it. The guess adds those directions back.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fgraph._support.types import Array
from fgraph.learn.nodes import Labelled
from fgraph.learn.optimise import Scaling
from fgraph.learn.pairwise import Pairwise
from fgraph.learn.sparsity import Rows, kernel
from fgraph.learn.terms import TYPICAL_VARIANCE
from fgraph.learn.workers import shard_ends

_MOST_FREQUENT = 128  # features in a label's Gram matrix
_LEAK = 0.2  # of a weight's curvature, what resists a shift if some labels lack the feature
_WORK_SHARE = 0.5  # makes the pieces of the data twice as large as the smallest shards


class LabelScaling(Scaling):
    """`others` serves the tables of a model that has edge features."""

    has_root = False

    def __init__(self, layout: Pairwise, data: Labelled, prior: Array, others: Scaling) -> None:
        assert layout.pairs
        k, self._others = layout.n_states, others if layout.n_edge_features else None
        self._size = size = layout.n_node_weights if self._others else layout.n_weights
        pieces = [
            data.between(*span) for span in shard_ends(layout.work(data.samples) * _WORK_SHARE)
        ]
        sums, counts = np.zeros((2, layout.n_weights))
        for piece in pieces:
            _add_squares(layout, piece, sums, counts)
        # A feature's weights are a run, and so are the intercepts and the label table.
        start = np.unique([*layout.pairs.start.tolist(), layout.n_node_weights, size])
        self._run = run = np.repeat(np.arange(len(start) - 1), np.diff(start))
        # A weak prior leaves a direction flat only while its weights are small.
        typical = np.bincount(run, sums[:size]) / np.maximum(np.bincount(run, counts[:size]), 1)
        prior = np.maximum(prior[:size], typical[run])
        prior[prior == 0] = 1
        curvature = TYPICAL_VARIANCE * sums[:size]
        lengths = np.diff(start)
        resistance = _LEAK * (lengths < k) * np.bincount(run, curvature) / lengths
        self._shift = (lengths > 1) / (np.bincount(run, prior) + resistance)
        self._diagonal = 1 / (curvature + prior)
        self._blocks = []
        chosen = _most_frequent(layout, curvature / prior)
        for (_, weights), gram in zip(chosen, _grams(layout, pieces, chosen), strict=True):
            block = TYPICAL_VARIANCE * gram + np.diag(prior[weights])
            scale = np.outer(*[block.diagonal() ** -0.5] * 2)
            if len(weights):
                self._blocks.append((weights, np.linalg.inv(block * scale) * scale))
                self._diagonal[weights] = 0

    def solve(self, vector: Array) -> Array:
        solved = self._others.solve(vector) if self._others else np.empty_like(vector)
        own, result = vector[: self._size], solved[: self._size]
        result[:] = self._diagonal * own + (np.bincount(self._run, own) * self._shift)[self._run]
        for weights, inverse in self._blocks:
            result[weights] += inverse @ own[weights]
        return solved


def _shares(data: Labelled) -> Array:
    """How much of each node has each state."""
    seen = data.seen()
    shares: Array = seen / np.maximum(np.count_nonzero(seen, axis=1), 1)[:, None]
    return shares


def _previous(layout: Pairwise, data: Labelled, shares: Array) -> Array:
    """For each node, the states of those that have an edge to it, summed."""
    edges, n = data.samples.edges, len(shares)
    links = sparse.coo_array((np.ones(len(edges)), (edges[:, 1], edges[:, 0])), (n, n))
    summed: Array = (links + links.T if layout.is_symmetric else links) @ shares
    return summed


def _add_squares(layout: Pairwise, data: Labelled, sums: Array, counts: Array) -> None:
    """For each weight: its feature's squares over the nodes of its state, and their number."""
    shares, rows = _shares(data), Rows.of(data.samples.features)
    previous, padded = _previous(layout, data, shares), kernel().zero_rows(*shares.shape)
    for total, by_node, features, neighbours in (
        (sums, data.weights[:, None], rows.squared(), previous**2),
        (counts, 1, rows._replace(value=None), previous),
    ):
        weighted = np.multiply(shares, by_node, out=padded[:, : layout.n_states])
        kernel().through_pairs(features, layout.pairs, total, padded, to_scores=False)
        if layout.has_intercept:
            total[layout.intercept_indices()] += weighted.sum(axis=0)
        np.add.at(total, layout.table_indices()[0], neighbours.T @ weighted)


def _most_frequent(layout: Pairwise, dominance: Array) -> list[tuple[Array, Array]]:
    """For each state, some columns and their weights.

    The columns are the features, the intercept if there is one, and the previous states.
    """
    assert layout.pairs
    k, n_columns = layout.n_states, layout.n_features + layout.has_intercept
    keys = [layout.pairs.keys(k), np.arange(layout.n_features * k, n_columns * k)]
    weights = [np.arange(layout.n_node_weights)]
    if not layout.n_edge_features:
        keys.append(n_columns * k + np.arange(k * k))
        weights.append(layout.table_indices()[0].ravel())
    (column, state), weight = np.divmod(np.concatenate(keys), k), np.concatenate(weights)
    order = np.flatnonzero(dominance[weight] > 1)
    order = order[np.lexsort((-dominance[weight[order]], state[order]))]
    by_state = np.split(order, np.searchsorted(state[order], np.arange(1, k)))
    chosen = [np.sort(own[:_MOST_FREQUENT]) for own in by_state]
    return [(column[own], weight[own]) for own in chosen]


def _grams(
    layout: Pairwise, pieces: list[Labelled], chosen: list[tuple[Array, Array]]
) -> list[Array]:
    grams = [np.zeros((len(columns),) * 2) for columns, _ in chosen]
    used = np.unique(np.concatenate([columns for columns, _ in chosen]))
    for data in pieces:
        shares = _shares(data)
        parts: list[Any] = [layout.node_features(data.samples.features)]
        parts.append(sparse.csr_array(_previous(layout, data, shares)))
        features = sparse.hstack(parts, "csr")[:, used]
        for gram, (columns, _), own in zip(grams, chosen, shares.T, strict=True):
            if len(columns) and len(nodes := np.flatnonzero(own)):
                rows = features[nodes][:, np.searchsorted(used, columns)].toarray()
                rows *= np.sqrt(own[nodes] * data.weights[nodes])[:, None]
                gram += rows.T @ rows
    return grams

"""The likelihood of nodes' labels, which a `CRF` maximises."""

import copy
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fgraph._support.types import Array
from fgraph.errors import ZeroProbabilityError
from fgraph.learn.cover import Cover, components, spanning_forests, whole
from fgraph.learn.likelihood import LogLikelihood
from fgraph.learn.linear import LinearModel
from fgraph.learn.pairwise import Pairwise
from fgraph.learn.samples import JoinedSamples
from fgraph.learn.sparsity import Pairs, Rows, aligned, kernel
from fgraph.learn.terms import TYPICAL_VARIANCE, multiply, transposed_product
from fgraph.learn.transitions import Transitions, at_ends, logs_of
from fgraph.learn.workers import Objective, even_ends

_BLOCK_BYTES = 2**20  # of features, scores and slopes, which then stay in the cache
# A sparse model's feature gets a whole row of weights, zeros included, if it has this share of the
# states, and if its pairs would otherwise be visited this many times the length of a row.
_DENSE_SHARE, _DENSE_VISITS = 1 / 12, 3


class Labelled(NamedTuple):
    """Samples, and what a fit knows of each node."""

    samples: JoinedSamples
    allowed: Array  # (nodes, states)
    is_latent: Array
    weights: Array
    has_void: bool
    first: int = 0  # the number of the first sample in the whole training set

    def between(self, first: int, end: int) -> "Labelled":
        nodes = slice(*self.samples.node_start[[first, end]])
        per_node = self.allowed[nodes], self.is_latent[nodes], self.weights[nodes]
        return Labelled(
            self.samples.between(first, end), *per_node, self.has_void, self.first + first
        )

    def seen(self) -> Array:
        """The states that each node is an example of. A latent one is that of the void label."""
        seen = self.allowed & ~self.is_latent[:, None]
        if self.has_void:
            seen[:, -1] = self.is_latent
        seen[self.weights == 0] = False
        return seen

    def states(self) -> Array:
        """Each node's one allowed state, or -1."""
        is_known = np.count_nonzero(self.allowed, axis=1) == 1
        return np.where(is_known, self.allowed.argmax(axis=1), -1).astype(np.int32)

    def cover(self, loopy: str) -> tuple[Cover, Array]:
        """The likelihood is a product over connected components, so each part has a weight."""
        component, n_loops = components(len(self.allowed), self.samples.edges)
        n_labelled = np.bincount(component, ~self.is_latent)
        mean = np.bincount(component, self.weights * ~self.is_latent) / np.maximum(n_labelled, 1)
        copies = spanning_forests if loopy == "trees" and n_loops.any() else whole
        cover = copies(self.samples.edges, component, mean > 0)
        return cover, cover.share * mean[cover.group_of]


def compiled(layout: Pairwise, data: Labelled, loopy: str, rules: Transitions | None) -> Objective:
    if not layout.n_edge_features:
        n_bytes = 8 * (data.samples.features.size + 2 * data.allowed.size)
        ends = even_ends(np.diff(data.samples.node_start), -(-n_bytes // _BLOCK_BYTES))
        blocks = [data.between(*span) for span in ends] if len(ends) > 1 else [data]
        covers = [block.cover(loopy) for block in blocks]
        if all(len(own.pairs) == len(own.node_of) - len(own.share) for own, _ in covers):
            return OnTrees(layout, blocks, covers, rules)
    return on_any_graph(layout, data, loopy, rules)


def on_any_graph(
    layout: Pairwise, data: Labelled, loopy: str, rules: Transitions | None
) -> LogLikelihood:
    cover, weights = data.cover(loopy)
    model, unaries, pairs = cover.model(layout.n_states)
    nodes, edges = layout.terms(data.samples, cover, unaries[0], pairs)
    possible = np.ones_like(data.allowed)
    if rules:
        ends, at_end = at_ends(rules.ends, data.samples)
        possible[ends], edges = at_end, edges._replace(offset=logs_of(rules.pairs).ravel())
        model = model._replace(allowed=possible[cover.node_of].ravel())
    linear = LinearModel(model, [nodes, edges], layout.n_weights)
    allowed = (data.allowed & possible)[cover.node_of].ravel()
    return LogLikelihood.of_checked(
        linear, allowed, weights[None] if len(weights) else np.zeros((1, 1))
    )


class _Block:
    """Trees that go from features to a gradient together."""

    def __init__(
        self, layout: Pairwise, data: Labelled, cover: Cover, weights: Array, row_of: Array
    ) -> None:
        strengths, table_of = np.unique(cover.strength, return_inverse=True)
        self.strengths, self.weights = strengths[:, None, None], weights
        self.node_of, self.start = cover.node_of, cover.variable_start
        pairs = np.ascontiguousarray(cover.pairs)
        self.rooted = kernel().with_roots(self.start, pairs, table_of)
        self.edge_squares = weights[cover.part_of[pairs[:, 0]]] @ cover.strength**2
        self.sample_of = data.first + data.samples.sample_of_node[self.node_of[self.start[:-1]]]
        self.states = data.states()
        self.allowed = np.ascontiguousarray(data.allowed) if (self.states < 0).any() else None
        self.ruled_out: tuple[Array, Array] | None = None  # nodes, and a state of each
        self.in_rows: Any = layout.node_features(data.samples.features)  # an array, or `Rows`
        self.in_pairs = None  # the features that have no row of weights
        if sparse.issparse(self.in_rows):
            entries = Rows.of(self.in_rows)
            has_row = row_of[entries.feature] >= 0
            self.in_rows = entries._replace(feature=row_of[entries.feature]).kept(has_row)
            self.in_pairs = None if has_row.all() else entries.kept(~has_row)


class OnTrees:
    """What `on_any_graph` computes, where the covers are trees whose edges have no features.

    It builds no graph, so it takes a fraction of the time and the memory.
    """

    def __init__(
        self,
        layout: Pairwise,
        blocks: list[Labelled],
        covers: list[tuple[Cover, Array]],
        rules: Transitions | None,
    ) -> None:
        if layout.pairs:
            layout = layout._replace(pairs=Pairs(*(aligned(own, np.int32) for own in layout.pairs)))
        self._layout, self._table = layout, layout.table_indices()[0]
        self._offset = None if rules is None else logs_of(rules.pairs)
        has_row = _have_rows(layout, [block.samples.features for block in blocks])
        self._row_weights = layout.node_indices(np.flatnonzero(has_row[: layout.n_features]))
        row_of = np.where(has_row, np.cumsum(has_row, dtype=np.int32) - 1, -1)
        self._blocks = [
            _Block(layout, block, *cover, row_of)
            for block, cover in zip(blocks, covers, strict=True)
        ]
        if rules and not rules.ends.all():
            for block, data in zip(self._blocks, blocks, strict=True):
                nodes, possible = at_ends(rules.ends, data.samples)
                places, states = np.nonzero(~possible)
                block.ruled_out = nodes[places].astype(np.int32), states.astype(np.int32)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(copy.deepcopy(state))  # which aligns the arrays

    def __call__(self, theta: Array, threads: int | None = None) -> tuple[float, Array]:
        theta = aligned(theta)
        k, pairs, native = self._layout.n_states, self._layout.pairs, kernel()
        rows, by_row = (native.zero_rows(len(self._row_weights), k) for _ in range(2))
        rows[:, :k] = np.append(theta, 0)[self._row_weights]
        value, gradient, table = 0.0, np.zeros(len(theta) + 1), theta[self._table]
        by_table = np.zeros((k, k))
        room = native.zero_rows(2 * max(len(block.states) for block in self._blocks), k)
        for block in self._blocks:
            n = len(block.states)
            scores, slopes = room[:n], room[n : 2 * n]
            slopes.fill(0)
            if isinstance(block.in_rows, Rows):
                native.through_rows(block.in_rows, rows, scores, to_scores=True)
            else:
                multiply(block.in_rows, rows, scores)
            if block.in_pairs:
                native.through_pairs(block.in_pairs, pairs, theta, scores, to_scores=True)
            if block.ruled_out:
                scores[block.ruled_out] = -np.inf
            tables = block.strengths * table
            if self._offset is not None:
                tables += self._offset
            forest = native.Forest(block.start, block.node_of, block.rooted)
            values, counts = forest.log_likelihoods(
                scores, tables, block.states, block.allowed, block.weights, slopes
            )
            if self._offset is not None and not np.isfinite(values).all():
                raise ZeroProbabilityError(
                    f"sample {block.sample_of[np.isfinite(values).argmin()]}: whichever labels "
                    "its nodes take among those allowed, a transition is forbidden"
                )
            value += block.weights @ values
            by_table += (block.strengths * counts).sum(axis=0)
            self._add(block.in_rows, block.in_pairs, slopes, by_row, gradient)
        return float(value), self._by_weight(by_row, by_table, gradient)

    def curvature(self) -> Array:
        k, native = self._layout.n_states, kernel()
        by_row, by_table = native.zero_rows(len(self._row_weights), k), np.zeros((k, k))
        sums = np.zeros(self._layout.n_weights + 1)
        for block in self._blocks:
            variances = native.zero_rows(len(block.states), k)
            by_variable = np.repeat(block.weights, np.diff(block.start))
            by_node = np.bincount(block.node_of, by_variable, len(variances))
            variances[:] = TYPICAL_VARIANCE / k * by_node[:, None]
            self._add(_squared(block.in_rows), _squared(block.in_pairs), variances, by_row, sums)
            by_table += TYPICAL_VARIANCE / k**2 * block.edge_squares
        return self._by_weight(by_row, by_table, sums)

    def _add(self, in_rows: Any, in_pairs: Any, slopes: Array, by_row: Array, sums: Array) -> None:
        if isinstance(in_rows, Rows):
            kernel().through_rows(in_rows, by_row, slopes, to_scores=False)
        else:
            by_row += transposed_product(in_rows, slopes)
        if in_pairs:
            kernel().through_pairs(in_pairs, self._layout.pairs, sums, slopes, to_scores=False)

    def _by_weight(self, by_row: Array, by_table: Array, sums: Array) -> Array:
        """`sums` has the pairs' share already, and a last entry for the fixed zeros."""
        sums[self._row_weights] = by_row[:, : self._layout.n_states]
        np.add.at(sums, self._table.ravel(), by_table.ravel())
        return sums[:-1]


def _squared(features: Any) -> Any:
    if isinstance(features, Rows):
        return features.squared()
    return None if features is None else np.square(features)


def _have_rows(layout: Pairwise, blocks: list[Any]) -> Array:
    """For each feature, and then the intercept, whether to give it a row of weights."""
    has_row = np.ones(layout.n_features + layout.has_intercept, bool)
    if sparse.issparse(blocks[0]):
        uses = np.bincount(np.concatenate([own.indices for own in blocks]), None, layout.n_features)
        has_row[: len(uses)] = uses > 0
        if layout.pairs:
            shares = np.diff(layout.pairs.start) / layout.n_states
            has_row[: len(uses)] = (shares >= _DENSE_SHARE) & (uses * shares >= _DENSE_VISITS)
    return has_row

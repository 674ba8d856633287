"""The weights of a pairwise random field, and the terms that they make on samples."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fgraph._support.types import Array
from fgraph._support.warning import warn
from fgraph.errors import ConvergenceWarning
from fgraph.learn.cover import Cover
from fgraph.learn.offsets import Basis, Shear, are_needed, sheared
from fgraph.learn.samples import JoinedSamples
from fgraph.learn.sparsity import Pairs, Rows, is_binary, kernel
from fgraph.learn.terms import FlatTerm


class Pairwise(NamedTuple):
    """The weights are a row per node feature, then the intercept's, then the label tables.

    There is one table for every edge, and one more per edge feature. With `pairs`, the rows of
    the node features hold only those.
    """

    n_states: int
    n_features: int
    n_edge_features: int
    has_intercept: bool
    is_symmetric: bool
    pairs: Pairs | None = None

    @property
    def n_feature_weights(self) -> int:
        return len(self.pairs.state) if self.pairs else self.n_features * self.n_states

    @property
    def n_node_weights(self) -> int:
        return self.n_feature_weights + self.has_intercept * self.n_states

    @property
    def table_size(self) -> int:
        k = self.n_states
        return k * (k + 1) // 2 if self.is_symmetric else k * k

    @property
    def n_weights(self) -> int:
        return self.n_node_weights + (1 + self.n_edge_features) * self.table_size

    def node_indices(self, features: Array | None = None) -> Array:
        """The rows of these features, or of all, and then the intercept's. -1 is a fixed zero."""
        k = self.n_states
        features = np.arange(self.n_features) if features is None else features
        rows = self.pairs.indices(features, k) if self.pairs else k * features[:, None] + range(k)
        return np.vstack([rows, self.intercept_indices()]) if self.has_intercept else rows

    def intercept_indices(self) -> Array:
        return np.arange(self.n_feature_weights, self.n_node_weights)

    def scores(self, features: Any, weights: Array) -> Array:
        """The nodes' log-potentials, in rows that are padded for the kernels.

        The features are a matrix or `Rows`. Weights of absent features are never read.
        """
        k, own = self.n_states, weights[: self.n_feature_weights]
        if self.pairs:
            rows = features if isinstance(features, Rows) else Rows.of(sparse.csr_array(features))
            scores: Array = kernel().zero_rows(len(rows.start) - 1, k)
            own = np.ascontiguousarray(own, float)
            kernel().through_pairs(rows, self.pairs, own, scores, to_scores=True)
        else:
            features = features.matrix(self.n_features) if isinstance(features, Rows) else features
            scores = kernel().zero_rows(features.shape[0], k)
            scores[:, :k] = features @ own.reshape(-1, k)
        if self.has_intercept:
            scores[:, :k] += weights[self.intercept_indices()]
        return scores

    def table_indices(self) -> Array:
        """Shaped (1 + edge features, states, states)."""
        a, b = np.indices((self.n_states, self.n_states))
        low, high = np.minimum(a, b), np.maximum(a, b)
        table = high * (high + 1) // 2 + low if self.is_symmetric else a * self.n_states + b
        firsts = self.n_node_weights + self.table_size * np.arange(1 + self.n_edge_features)
        indices: Array = np.add.outer(firsts, table)
        return indices

    def sheared(
        self, samples: JoinedSamples, l2: float, n_weights: int, l1: float = 0
    ) -> tuple[JoinedSamples, Basis]:
        """The samples without their features' large offsets, and what that does to the weights.

        A shear changes its anchors' weights, so they must all exist, and have no L1 penalty.
        """
        features, of_nodes, prior = samples.features, list[Shear](), l1 + l2
        if not (self.pairs and is_binary(features)):
            features, of_nodes = sheared(features, prior, self.has_intercept)
        is_whole = np.diff(self.pairs.start) == self.n_states if self.pairs else True
        can_anchor = np.append(np.full(self.n_features, not l1) & is_whole, True)
        has_offsets = False
        for i, shear in enumerate(of_nodes):
            if not can_anchor[shear.anchors].all():
                has_offsets, of_nodes = are_needed(of_nodes[i:], features, prior), of_nodes[:i]
                features = of_nodes[0].applied(samples.features) if i else samples.features
                break
        shears, of_edges = [(shear, self.node_indices()) for shear in of_nodes], list[Shear]()
        if self.n_edge_features:
            links, of_edges = sheared(samples.table_features(samples.edge_features), prior)
            if l1:
                has_offsets, of_edges = has_offsets or are_needed(of_edges, links, prior), []
            tables = self.table_indices().reshape(1 + self.n_edge_features, -1)
            shears += [(shear, tables) for shear in of_edges]
        if has_offsets:
            warn(
                "some features lie far from zero or are nearly equal, and with l1 or sparse=True "
                "the fit may be short of its optimum; centre them, or give their differences",
                ConvergenceWarning,
            )
        return samples._replace(features=features, edge_shears=of_edges), Basis(n_weights, shears)

    def widened(self, is_used: Array | None, n_weights: int) -> tuple["Pairwise", Array]:
        """The layout that has unused features too, and where this one's weights stand in it."""
        if is_used is None:
            return self, np.arange(n_weights)
        is_kept = np.ones(n_weights + (len(is_used) - self.n_features) * self.n_states, bool)
        is_kept[: len(is_used) * self.n_states] = np.repeat(is_used, self.n_states)
        return self._replace(n_features=len(is_used)), np.flatnonzero(is_kept)

    def node_features(self, features: Any) -> Any:
        if not self.has_intercept:
            return features
        ones = np.ones((features.shape[0], 1))
        if sparse.issparse(features):
            return sparse.hstack([features, sparse.csr_array(ones)], format="csr")
        return np.hstack([features, ones])

    def terms(
        self, samples: JoinedSamples, cover: Cover, unaries: Array, pairs: Array
    ) -> list[FlatTerm]:
        features, used = samples.features, None
        if self.pairs:
            used = np.unique(features.indices).astype(np.intp)
            features = features[:, used]
        indices, features = self.node_indices(used), self.node_features(features)
        nodes = FlatTerm(unaries, indices, features, cover.node_of)
        return [nodes, self.edge_term(samples, cover, pairs)]

    def edge_term(self, samples: JoinedSamples, cover: Cover, pairs: Array) -> FlatTerm:
        if self.n_edge_features:
            features = samples.table_features(samples.edge_features[cover.edge_of])
            features, table_of = features * cover.strength[:, None], np.arange(len(pairs))
        else:
            strengths, table_of = np.unique(cover.strength, return_inverse=True)
            features = strengths[:, None]
        tables = self.table_indices().reshape(1 + self.n_edge_features, -1)
        return FlatTerm(pairs, tables, features, table_of)

    def work(self, samples: JoinedSamples, n_rows: int = 1) -> Array:
        """Roughly the nanoseconds that each sample adds to an iteration."""
        k, n_nodes = self.n_states, np.diff(samples.node_start)
        filled = samples.features.size / max(samples.features.shape[0], 1)
        per_node = k * filled / (1 if sparse.issparse(samples.features) else 8) + 50 * n_rows
        per_edge = n_rows * (50 + k * k * (2 if self.n_edge_features else 0.25))
        work: Array = per_node * n_nodes + per_edge * np.diff(samples.edge_start) + 1
        return work

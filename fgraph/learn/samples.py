"""Graphs with features, checked and laid end to end."""

import contextlib
import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fgraph._names import integer_array
from fgraph._native import storage
from fgraph._types import Array
from fgraph.errors import FactorGraphError
from fgraph.learn.terms import checked_features, row_not_finite


class Samples(NamedTuple):
    features: Any  # (nodes, n_features), dense or CSR
    edges: Array  # (n_edges, 2), numbering the nodes of all the samples
    edge_features: Array  # (n_edges, n_edge_features), which may be none
    node_start: Array
    edge_start: Array

    @property
    def n_samples(self) -> int:
        return len(self.node_start) - 1

    @property
    def sample_of_node(self) -> Array:
        return np.repeat(np.arange(self.n_samples), np.diff(self.node_start))

    def between(self, first: int, end: int) -> "Samples":
        nodes, edges = self.node_start[first : end + 1], self.edge_start[first : end + 1]
        return Samples(
            self.features[nodes[0] : nodes[-1]],
            self.edges[edges[0] : edges[-1]] - nodes[0],
            self.edge_features[edges[0] : edges[-1]],
            nodes - nodes[0],
            edges - edges[0],
        )

    def split(self, per_node: Array) -> list[Array]:
        starts = self.node_start.tolist()
        return [per_node[first:end] for first, end in itertools.pairwise(starts)]


def read_samples(X: Any, attribute: str, widths: tuple[int, int] | None = None) -> Samples:
    """`widths` are the numbers of node and edge features; by default, the first sample's."""
    triples = []
    for i, sample in enumerate(as_list(X, "X")):
        with naming(i):
            triples.append(_arrays(sample, attribute))
    features, edges, edge_features = ([triple[k] for triple in triples] for k in range(3))
    node_widths, edge_widths = widths or (None, None)
    features = _joined(features, node_widths, "features per node")
    node_start = storage.starts(np.array([triple[0].shape[0] for triple in triples], int))
    joined_edges, edge_start = join_edges(edges, node_start)
    joined = _joined(edge_features, edge_widths, "features per edge")
    joined = joined.toarray() if sparse.issparse(joined) else joined
    for matrix, start, noun in ((features, node_start, "node"), (joined, edge_start, "edge")):
        if (row := row_not_finite(matrix)) is not None:
            raise error_at(row, start, noun, "has a feature that is NaN, infinite or far too large")
    return Samples(features, joined_edges, joined, node_start, edge_start)


def checked_edges(edges: Any) -> Array:
    pairs = integer_array(() if edges is None else edges, "edges")
    if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2):
        hint = "; transpose them" if pairs.ndim == 2 and len(pairs) == 2 else ""
        raise FactorGraphError(f"edges must have shape (n_edges, 2), not {pairs.shape}{hint}")
    return pairs.reshape(-1, 2).astype(np.int64, copy=False)


def join_edges(edges: Sequence[Array], node_start: Array) -> tuple[Array, Array]:
    counts = np.array([len(pairs) for pairs in edges], int)
    pairs, start = np.concatenate([np.empty((0, 2), np.int64), *edges]), storage.starts(counts)
    sizes = np.repeat(np.diff(node_start), counts)
    is_outside = (np.minimum(*pairs.T) < 0) | (np.maximum(*pairs.T) >= sizes)
    if is_outside.any():
        edge = int(is_outside.argmax())
        cause = f"is {pairs[edge].tolist()}, but there are {sizes[edge]} nodes, numbered from 0"
        raise error_at(edge, start, "edge", cause)
    if (is_loop := pairs[:, 0] == pairs[:, 1]).any():
        raise error_at(int(is_loop.argmax()), start, "edge", "joins a node to itself")
    return pairs + np.repeat(node_start[:-1], counts)[:, None], start


def is_networkx(sample: object) -> bool:
    return "networkx" in sys.modules and isinstance(sample, sys.modules["networkx"].Graph)


def as_list(items: Any, name: str) -> list[Any]:
    if is_networkx(items) or isinstance(items, str) or not hasattr(items, "__iter__"):
        raise FactorGraphError(f"{name} must be a list with an entry per sample")
    return list(items)


@contextlib.contextmanager
def naming(sample: int) -> Iterator[None]:
    try:
        yield
    except FactorGraphError as error:
        raise FactorGraphError(f"sample {sample}: {error}") from None


def error_at(index: int, start: Array, noun: str, cause: str) -> FactorGraphError:
    sample = np.searchsorted(start, index, side="right") - 1
    return FactorGraphError(f"sample {sample}: {noun} {index - start[sample]} {cause}")


def _arrays(sample: Any, attribute: str) -> tuple[Any, Array, Any]:
    if is_networkx(sample):
        sample = _from_networkx(sample, attribute)
    if not (isinstance(sample, tuple | list | np.ndarray) and len(sample) in (2, 3)):
        raise FactorGraphError(
            "a sample is (node_features, edges), (node_features, edges, edge_features) "
            "or a networkx graph"
        )
    features, edges = checked_features(sample[0], "node features"), checked_edges(sample[1])
    if len(sample) == 2 or sample[2] is None or (len(edges) == 0 and np.shape(sample[2]) == (0,)):
        return features, edges, np.empty((len(edges), 0))
    edge_features = checked_features(sample[2], "edge features")
    if edge_features.shape[0] != len(edges):
        raise FactorGraphError(
            f"there are {len(edges)} edges, but {edge_features.shape[0]} rows of edge features"
        )
    return features, edges, edge_features


def _from_networkx(graph: Any, attribute: str) -> tuple[Any, Any, Any]:
    number_of = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=attribute))
    features = _attribute_rows(list(graph.nodes(data=attribute)), attribute, "node")
    has_features = any(edge[2] is not None for edge in edges)
    return (
        features if len(features) else np.empty((0, 0)),
        [(number_of[a], number_of[b]) for a, b, _ in edges],
        _attribute_rows([(e[:2], e[2]) for e in edges], attribute, "edge")
        if has_features
        else None,
    )


def _attribute_rows(items: list[tuple[Any, Any]], attribute: str, noun: str) -> list[Array]:
    for name, value in items:
        if value is None:
            raise FactorGraphError(f"{noun} {name!r} has no attribute {attribute!r}")
    return [np.atleast_1d(value) for _, value in items]


def _joined(matrices: list[Any], width: int | None, what: str) -> Any:
    """A matrix without rows fits any width."""
    filled = [(i, matrix) for i, matrix in enumerate(matrices) if matrix.shape[0]]
    if width is None:
        width = filled[0][1].shape[1] if filled else 0
    for i, matrix in filled:
        if matrix.shape[1] != width:
            raise FactorGraphError(f"sample {i}: has {matrix.shape[1]} {what}, not {width}")
    if any(sparse.issparse(matrix) for _, matrix in filled):
        return sparse.vstack([sparse.csr_array(matrix) for _, matrix in filled], format="csr")
    return np.concatenate([np.empty((0, width)), *(matrix for _, matrix in filled)])

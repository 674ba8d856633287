"""Graphs with features, checked and laid end to end."""

import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from fgraph._native import storage
from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.graph.names import integer_array
from fgraph.graph.tables import number_array
from fgraph.learn.frames import Columns, aligned, columns_of
from fgraph.learn.offsets import Shear
from fgraph.learn.terms import checked_features, row_not_finite

T = TypeVar("T")

_INDEX = np.dtype(np.int64)


class JoinedSamples(NamedTuple):
    features: Any  # (nodes, n_features), dense or CSR
    edges: Array  # (n_edges, 2), numbering the nodes of all the samples
    edge_features: Array  # (n_edges, n_edge_features), which may be none
    node_start: Array
    edge_start: Array
    names: tuple[Columns, Columns] = (None, None)  # of the node and the edge features
    edge_shears: Sequence[Shear] = ()  # while fitting

    @property
    def n_samples(self) -> int:
        return len(self.node_start) - 1

    @property
    def sample_of_node(self) -> Array:
        return np.repeat(np.arange(self.n_samples), np.diff(self.node_start))

    def between(self, first: int, end: int) -> "JoinedSamples":
        nodes, edges = self.node_start[first : end + 1], self.edge_start[first : end + 1]
        return JoinedSamples(
            _rows_between(self.features, nodes[0], nodes[-1]),
            self.edges[edges[0] : edges[-1]] - nodes[0],
            self.edge_features[edges[0] : edges[-1]],
            nodes - nodes[0],
            edges - edges[0],
            edge_shears=self.edge_shears,
        )

    def chosen(self, is_taken: Array) -> "JoinedSamples":
        """Those with a true flag."""
        if is_taken.all():
            return self
        n_nodes, n_edges = np.diff(self.node_start), np.diff(self.edge_start)
        has_node, has_edge = np.repeat(is_taken, n_nodes), np.repeat(is_taken, n_edges)
        return JoinedSamples(
            self.features[has_node],
            (np.cumsum(has_node) - 1)[self.edges[has_edge]],
            self.edge_features[has_edge],
            storage.starts(n_nodes[is_taken]),
            storage.starts(n_edges[is_taken]),
        )

    def table_features(self, edge_features: Array) -> Array:
        """What multiplies each table, on edges with these features: 1 for the label table."""
        features = np.column_stack([np.ones(len(edge_features)), edge_features])
        for shear in self.edge_shears:
            features = shear.applied(features)
        return features

    def compacted(self) -> tuple["JoinedSamples", Array | None]:
        """Without the sparse features that no node has, and whether each was kept."""
        if not sparse.issparse(self.features):
            return self, None
        is_used = np.bincount(self.features.indices, minlength=self.features.shape[1]) > 0
        return self._replace(features=self.features[:, np.flatnonzero(is_used)]), is_used

    def split(self, per_node: Array) -> list[Array]:
        starts = self.node_start.tolist()
        return [per_node[first:end] for first, end in itertools.pairwise(starts)]


def read_samples(
    X: Any,
    attribute: str,
    widths: tuple[int, int] | None = None,
    names: tuple[Columns, Columns] = (None, None),
) -> JoinedSamples:
    """The numbers and the names of node and edge features are by default the first sample's."""
    read: list[Any] = per_sample(partial(_arrays, attribute), as_list(X, "X"))
    nodes, edges, links, node_names, link_names = ([own[k] for own in read] for k in range(5))
    names = (
        aligned(nodes, node_names, names[0], "node"),
        aligned(links, link_names, names[1], "edge"),
    )
    node_width, edge_width = widths or (None, None)
    n_nodes, n_edges = [own.shape[0] for own in nodes], list(map(len, edges))
    features = _joined(nodes, n_nodes, node_width, "features per node")
    node_start = storage.starts(np.array(n_nodes, int))
    joined_edges, edge_start = join_edges(edges, node_start)
    joined = _joined(links, n_edges, edge_width, "features per edge")
    joined = joined.toarray() if sparse.issparse(joined) else joined
    for matrix, start, noun in ((features, node_start, "node"), (joined, edge_start, "edge")):
        if (row := row_not_finite(matrix)) is not None:
            raise error_at(row, start, noun, "has a feature that is NaN, infinite or far too large")
    return JoinedSamples(features, joined_edges, joined, node_start, edge_start, names)


def checked_edges(edges: Any) -> Array:
    if type(edges) is np.ndarray and edges.shape[1:] == (2,) and edges.dtype == _INDEX:
        return edges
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
    if hasattr(items, "columns"):  # it would give its columns
        raise FactorGraphError(f"{name} must be a list; for a DataFrame's rows, pass .to_numpy()")
    return list(items)


def per_sample(read: Callable[..., T], *columns: Iterable[Any]) -> list[T]:
    """Like `map`, but an error names its sample."""
    results: list[T] = []
    try:
        for result in map(read, *columns):
            results.append(result)
    except FactorGraphError as error:
        raise FactorGraphError(f"sample {len(results)}: {error}") from None
    return results


def error_at(index: int, start: Array, noun: str, cause: str) -> FactorGraphError:
    sample = np.searchsorted(start, index, side="right") - 1
    return FactorGraphError(f"sample {sample}: {noun} {index - start[sample]} {cause}")


def _rows_between(features: Any, first: int, end: int) -> Any:
    """A view, where SciPy would copy sparse rows."""
    if not sparse.issparse(features):
        return features[first:end]
    rows, start = (
        sparse.csr_array((end - first, features.shape[1])),
        features.indptr[first : end + 1],
    )
    entries = slice(start[0], start[-1])
    rows.data, rows.indices = features.data[entries], features.indices[entries]
    rows.indptr = start - start[0]
    return rows


def _arrays(attribute: str, sample: Any) -> tuple[Any, Array, Any, Columns, Columns]:
    """Node features, edges, edge features or None, and the names of both kinds of features."""
    if type(sample) is not tuple and is_networkx(sample):
        sample = _from_networkx(sample, attribute)
    if not (isinstance(sample, (tuple, list, np.ndarray)) and len(sample) in (2, 3)):
        raise FactorGraphError(
            "a sample is (node_features, edges), (node_features, edges, edge_features) "
            "or a networkx graph"
        )
    features, edges = checked_features(sample[0], "node features"), checked_edges(sample[1])
    if len(sample) == 2 or sample[2] is None or (len(edges) == 0 and np.shape(sample[2]) == (0,)):
        return features, edges, None, columns_of(sample[0]), None
    edge_features = checked_features(sample[2], "edge features")
    if edge_features.shape[0] != len(edges):
        raise FactorGraphError(
            f"there are {len(edges)} edges, but {edge_features.shape[0]} rows of edge features"
        )
    return features, edges, edge_features, columns_of(sample[0]), columns_of(sample[2])


def _from_networkx(graph: Any, attribute: str) -> tuple[Any, Any, Any]:
    number_of = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=attribute))
    features = _attribute_rows(list(graph.nodes(data=attribute)), attribute, "node")
    has_features = any(edge[2] is not None for edge in edges)
    return (
        features if len(features) else np.empty((0, 0)),
        np.array([number_of[node] for edge in edges for node in edge[:2]], int).reshape(-1, 2),
        _attribute_rows([(e[:2], e[2]) for e in edges], attribute, "edge")
        if has_features
        else None,
    )


def _attribute_rows(items: list[tuple[Any, Any]], attribute: str, noun: str) -> Any:
    for name, value in items:
        if value is None:
            raise FactorGraphError(f"{noun} {name!r} has no attribute {attribute!r}")
    values = [value for _, value in items]
    if not all(type(value) is np.ndarray and value.ndim for value in values):
        if "pandas" in sys.modules and isinstance(values[0], sys.modules["pandas"].Series):
            return sys.modules["pandas"].DataFrame(values)
        values = list(map(np.atleast_1d, values))
    return number_array(values, f"{noun} features")


def _joined(matrices: list[Any], heights: list[int], width: int | None, what: str) -> Any:
    """None is a matrix without columns, and one without rows fits any width."""
    filled = list(itertools.compress(matrices, heights))
    widths = [0 if matrix is None else matrix.shape[1] for matrix in filled]
    width = next(iter(widths), 0) if width is None else width
    if set(widths) - {width}:
        i, own = next(pair for pair in enumerate(widths) if pair[1] != width)
        raise FactorGraphError(
            f"sample {np.flatnonzero(heights)[i]}: has {own} {what}, not {width}"
        )
    if not (width and filled):
        return np.empty((sum(heights), width))
    if {*map(type, filled)} == {np.ndarray}:
        return np.concatenate(filled)
    rows = sparse.vstack([m if sparse.issparse(m) else sparse.csr_array(m) for m in filled], "csr")
    try:
        rows.check_format()  # SciPy does not look at the indices that it is given
    except ValueError as error:
        raise FactorGraphError(f"the sparse {what} are damaged: {error}") from None
    return rows

"""Log-potentials that are linear in tied weights."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.factors.kinds import Code
from fgraph.graph.model import Structure
from fgraph.graph.names import checked_ids, integer_array
from fgraph.graph.tables import GivenTable, number_array

_FLOAT = np.dtype(np.float64)
TYPICAL_VARIANCE = 0.05  # of a table's indicator entries, all together
_BLOCK, _SMALL_PRODUCT = 128, 10**6  # in rows, and in multiplications
_VECTOR = 8


class Term(NamedTuple):
    """Gives `factors`, which have one shape, the log-potentials

        table[i] = offset + sum over j of features[feature_row[i], j] * theta[weights[j]].

    weights: indices into theta, shaped (n_features, *table shape), or like a table if there are no
        features. An index may occur anywhere, in any term, which ties those entries; -1 is zero.
    features: dense or sparse. With None, all the factors share one table.
    feature_row: by default, factor i has row i.
    offset: a fixed table, in which -inf is a hard constraint.
    """

    factors: Any
    weights: Any
    features: Any = None
    feature_row: Any = None
    offset: Any = None


class FlatTerm(NamedTuple):
    """A checked `Term`, whose tables are rows of numbers."""

    factors: Array
    weights: Array  # (features, entries)
    features: Any  # (tables, features), or (rows, tables, features) in a batch
    table_of: Array  # per factor
    offset: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """Of all its tables."""
        return *self.features.shape[:-1], self.weights.shape[1]

    def write_tables(self, padded_theta: Array, out: Array) -> None:
        theta = padded_theta[self.weights]
        if sparse.issparse(self.features) or out.ndim == 3:
            out[:] = self.features @ theta
        else:
            multiply(self.features, theta, out)
        if self.offset is not None:
            out += self.offset

    def add_gradient(self, by_entry: Array, padded_gradient: Array) -> None:
        """The chain rule, from a gradient by the tables' entries to one by the weights."""
        features = self.features
        if features.ndim == 3:
            features, by_entry = np.concatenate(features), np.concatenate(by_entry)
        is_sparse = sparse.issparse(features)
        sums = features.T @ by_entry if is_sparse else transposed_product(features, by_entry)
        np.add.at(padded_gradient, self.weights.ravel(), sums.ravel())

    def add_curvature(self, factor_weights: Array, padded_curvature: Array) -> None:
        """A rough diagonal of the Hessian of log Z."""
        *_, n_tables, size = self.shape
        squares = self.features * self.features
        squares = squares.mean(axis=0) if squares.ndim == 3 else squares
        sums = np.bincount(self.table_of, factor_weights, n_tables) @ squares
        np.add.at(
            padded_curvature, self.weights.ravel(), np.repeat(TYPICAL_VARIANCE / size * sums, size)
        )


def multiply(features: Array, weights: Array, out: Array) -> None:
    for rows, products in _in_blocks(features, out):
        np.matmul(rows, weights, out=products)


def transposed_product(features: Array, slopes: Array) -> Any:
    blocks = _in_blocks(features, slopes)
    if slopes.shape[1] % _VECTOR == 0:  # BLAS is quicker if a result's rows fill its vectors
        return reduce(np.add, [(rows.mT @ own).sum(axis=0) for rows, own in blocks])
    return reduce(np.add, [(own.mT @ rows).sum(axis=0) for rows, own in blocks]).T


def _in_blocks(features: Array, entries: Array) -> list[list[Array]]:
    """Stacks of matrices. BLAS multiplies small ones without copying, up to twice as fast."""
    is_small = 0 < features.shape[1] * entries.shape[1] * _BLOCK <= _SMALL_PRODUCT
    end, both = len(features) // _BLOCK * _BLOCK * is_small, (features, entries)
    rest = [own[None, end:] for own in both]
    return [[own[:end].reshape(-1, _BLOCK, own.shape[1]) for own in both], rest] if end else [rest]


def flattened(term: Term, structure: Structure) -> FlatTerm:
    factors = checked_ids(term.factors, len(structure.kind), "factor").ravel()
    is_table = structure.are_of(factors, Code.TABLE)
    if not is_table.all():
        raise FactorGraphError(f"factor {factors[~is_table][0]} is structured, not a table")
    weights, features = integer_array(term.weights, "weights"), term.features
    table_of = np.arange(len(factors))
    if features is None:
        weights, features, table_of = weights[None], np.ones((1, 1)), np.zeros_like(table_of)
    features = checked_features(features, "features")
    shape = structure.table_shape(factors) if len(factors) else weights.shape[1:]
    if weights.shape != (features.shape[1], *shape) or weights.min(initial=0) < -1:
        expected = shape if term.features is None else (features.shape[1], *shape)
        raise FactorGraphError(f"weights must be indices from -1, shaped {expected}")
    if term.feature_row is not None:
        table_of = checked_ids(term.feature_row, features.shape[0], "feature row").ravel()
    elif term.features is not None and features.shape[0] != len(factors):
        raise FactorGraphError(f"{len(factors)} factors have {features.shape[0]} rows of features")
    if len(table_of) != len(factors):
        raise FactorGraphError(f"{len(factors)} factors have {len(table_of)} feature rows")
    if row_not_finite(features) is not None:
        raise FactorGraphError(f"row {row_not_finite(features)} of the features is not finite")
    offset = None
    if term.offset is not None:
        offset = GivenTable("log_potentials", number_array(term.offset, "offset")).logs()
        if offset.shape != shape:
            raise FactorGraphError(f"offset must have shape {shape}, not {offset.shape}")
        offset = offset.ravel()
    weights = weights.astype(np.intp).reshape(len(weights), math.prod(shape))
    return FlatTerm(factors.copy(), weights, features.copy(), table_of.copy(), offset)


def checked_features(features: Any, what: str) -> Any:
    """A float64 matrix, dense or CSR, which may be the caller's own."""
    kind = type(features)
    is_ready = kind is sparse.csr_array or (kind is np.ndarray and features.flags.carray)
    if is_ready and features.ndim == 2 and features.dtype == _FLOAT:
        return features
    if not sparse.issparse(features):
        features = number_array(features, what)
    if features.ndim != 2 or features.dtype.kind not in "fiub":
        raise FactorGraphError(
            f"{what} must be a matrix of real numbers, not shaped {features.shape}"
        )
    return sparse.csr_array(features, dtype=float) if sparse.issparse(features) else features


def row_not_finite(features: Any) -> int | None:
    """The first row with NaN, infinity or a number too large to square."""
    values = features.data if sparse.issparse(features) else features.ravel()
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(values @ values):
            return None
    first = int(np.argmin(np.abs(values) < 1e140))
    if sparse.issparse(features):
        return int(np.searchsorted(features.indptr, first, side="right")) - 1
    return first // int(features.shape[1])

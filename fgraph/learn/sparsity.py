"""Sparse features as the kernels take them, and the pairs of feature and state with a weight."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fgraph import _native
from fgraph._native import storage
from fgraph._support.limits import MAX_COUNT
from fgraph._support.types import Array
from fgraph.errors import TooLargeError


def kernel() -> Any:
    return _native.hot("learning", "float64")


def aligned(array: Array, dtype: Any = float) -> Array:
    """As the kernel needs it. Dask may leave an array at any address."""
    return np.require(array, dtype, ["C", "A"])


class Rows(NamedTuple):
    """The features of some nodes, in compressed sparse rows."""

    start: Array
    feature: Array
    value: Array | None  # None if all are 1

    @classmethod
    def of(cls, matrix: Any) -> "Rows":
        if max(matrix.nnz, matrix.shape[1]) > MAX_COUNT:
            raise TooLargeError(f"a sample has more than {MAX_COUNT:,} sparse features or values")
        start, feature = (aligned(own, np.int32) for own in (matrix.indptr, matrix.indices))
        return cls(start, feature, None if is_binary(matrix) else aligned(matrix.data))

    def kept(self, is_kept: Array) -> "Rows":
        """Only the entries with a true flag."""
        start = storage.starts(is_kept.astype(np.int32))[self.start].astype(np.int32)
        return Rows(
            start, self.feature[is_kept], None if self.value is None else self.value[is_kept]
        )

    def squared(self) -> "Rows":
        return self if self.value is None else self._replace(value=np.square(self.value))

    def matrix(self, n_features: int) -> Any:
        values = np.broadcast_to(1.0, len(self.feature)) if self.value is None else self.value
        return sparse.csr_array(
            (values, self.feature, self.start), (len(self.start) - 1, n_features)
        )


class Pairs(NamedTuple):
    """Feature f has the weights from `start[f]` to `start[f + 1]`, for states in rising order."""

    start: Array
    state: Array

    @classmethod
    def occurring(cls, features: Any, is_seen: Array) -> "Pairs":
        """`is_seen` is shaped (nodes, states)."""
        has = sparse.csr_array(
            (features.data != 0, features.indices, features.indptr), features.shape
        )
        found = (sparse.csr_array(is_seen).T.tocsr() @ has).T.tocsr()
        found.sort_indices()
        return cls(found.indptr.astype(np.int32), found.indices.astype(np.int32))

    def indices(self, features: Array, n_states: int) -> Array:
        """The weights of these features, shaped (features, states), with -1 where there is none."""
        sizes = self.start[features + 1] - self.start[features]
        rows = np.repeat(np.arange(len(features)), sizes)
        weights = np.arange(len(rows)) + (self.start[features] - storage.starts(sizes)[:-1])[rows]
        indices = np.full((len(features), n_states), -1)
        indices[rows, self.state[weights]] = weights
        return indices

    def keys(self, n_states: int) -> Array:
        """Each pair's place in a full table, shaped (features, states)."""
        features = np.repeat(np.arange(len(self.start) - 1), np.diff(self.start))
        keys: Array = features * n_states + self.state
        return keys

    def kept(self, is_kept: Array) -> "Pairs":
        return Pairs(*Rows(self.start, self.state, None).kept(is_kept)[:2])

    def is_valid(self, n_features: int, n_states: int) -> bool:
        return bool(
            all(type(own) is np.ndarray and own.dtype == np.int32 and own.ndim == 1 for own in self)
            and len(self.start) == n_features + 1
            and (self.start[0], self.start[-1]) == (0, len(self.state))
            and (self.start[1:] >= self.start[:-1]).all()
            and ((self.state >= 0) & (self.state < n_states)).all()
            and (np.diff(self.keys(n_states)) > 0).all()
        )


def is_binary(features: Any) -> bool:
    """Whether they are sparse and only say what is present, as words do."""
    return bool(sparse.issparse(features) and (features.data == 1).all())

"""Dictionaries and projections that descriptors learn without labels."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh, qr
from scipy.sparse import csc_array

from vision._types import Array
from vision.errors import VisionError

CACHED_VALUES = 1 << 17  # float32 values that stay in the processor's cache between two passes
K_MEANS_ROUNDS = 10
POWER_ROUNDS = 3
MAX_WORDS = 10_000
LEAST_LOG = -30  # keeps weights clear of subnormal numbers, which are slow


def some_of(count: int, total: int, n_images: int, rng: np.random.Generator) -> Array:
    """Distinct indices below `count`, in order: one image's share of about `total`."""
    return np.sort(rng.choice(count, min(count, -(-total // n_images)), replace=False))


def stacked(samples: Sequence[Array]) -> Array:
    if not samples:
        raise VisionError("a descriptor needs at least one image to learn from")
    return np.concatenate(samples)


def runs(count: int, width: int) -> list[slice]:
    """Consecutive slices of `count` rows, few enough to stay cached at `width` values a row."""
    step = max(CACHED_VALUES // width, 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def one_hot(indices: Array, n_bins: int) -> csc_array:
    """Shaped (n_bins, len(indices)), with a one in each column."""
    n = len(indices)
    return csc_array((np.ones(n, np.float32), indices, np.arange(n + 1)), (n_bins, n))


def nearest(points: Array, centres: Array) -> Array:
    """The index of each point's nearest centre."""
    found = np.empty(len(points), np.int32)
    columns, offsets = np.ascontiguousarray(centres.T), (centres**2).sum(axis=1) / 2
    for run in runs(len(points), len(centres)):
        closeness = points[run] @ columns
        closeness -= offsets
        found[run] = closeness.argmax(axis=1)
    return found


def k_means(points: Array, k: int) -> Array:
    """Centres shaped (k, d), by Lloyd's rounds. With too few points, some centres repeat."""
    if len(points) == 0:
        return np.zeros((k, points.shape[1]), np.float32)
    centres = points[np.resize(np.random.default_rng(0).permutation(len(points)), k)]
    for _ in range(K_MEANS_ROUNDS):
        members = one_hot(nearest(points, centres), k)
        counts = members.sum(axis=1)[:, None]
        np.divide(members @ points, counts, out=centres, where=counts > 0)
    return centres


def principal_axes(rows: Array, n: int) -> tuple[Array, Array]:
    """The mean, and axes shaped (d, n) by falling variance. Those with no variance are zero."""
    mean = rows.mean(axis=0)
    centred, d = rows - mean, rows.shape[1]
    variances, axes = eigh(centred.T @ centred / len(rows), subset_by_index=(d - n, d - 1))
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(n)])
    axes *= variances > max(1e-5 * variances[-1], 1e-9)
    return mean, np.ascontiguousarray(axes[:, ::-1])


def leading_axes(rows: Array, n: int) -> tuple[Array, Array]:
    """`principal_axes` for very wide rows, within a random subspace turned towards them."""
    mean, n = rows.mean(axis=0), min(n, rows.shape[1])
    centred = rows - mean
    basis = np.random.default_rng(0).standard_normal((rows.shape[1], n + 10), np.float32)
    for _ in range(POWER_ROUNDS):
        basis = qr(centred.T @ (centred @ basis), mode="economic")[0]
    return mean, basis @ principal_axes(centred @ basis, n)[1]


def root_shares(histograms: Array) -> Array:
    """Square roots of each row's shares, between which distance is Hellinger's."""
    totals = np.maximum(histograms.sum(axis=1, keepdims=True, dtype=np.float32), np.float32(1e-30))
    roots: Array = np.sqrt(histograms / totals)
    return roots

"""Dictionaries and projections that descriptors learn without labels."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh, lu, qr
from scipy.sparse import csc_array

from vision._types import Array
from vision.descriptors import _dense
from vision.errors import VisionError

CACHED_VALUES = 1 << 17  # float32 values that stay in the processor's cache between two passes
K_MEANS_ROUNDS = 10
POWER_ROUNDS = 2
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
    centres = centres.astype(np.float32, copy=False)
    offsets = np.einsum("kd,kd->k", centres, centres) / 2
    for run in runs(len(points), len(centres)):
        found[run] = _dense.best_rows(np.matmul(centres, points[run].T, dtype=np.float32), offsets)
    return found


def k_means(points: Array, k: int) -> Array:
    """Centres shaped (k, d), by Lloyd's rounds. With too few points, some centres repeat.

    scikit-learn's KMeans, from the same start, is slower and gave the presets worse accuracy.
    """
    if len(points) == 0:
        return np.zeros((k, points.shape[1]), np.float32)
    centres = points[np.resize(np.random.default_rng(0).permutation(len(points)), k)]
    for _ in range(K_MEANS_ROUNDS):
        members = one_hot(nearest(points, centres), k)
        counts = members.sum(axis=1)[:, None]
        np.divide(members @ points, counts, out=centres, where=counts > 0)
    return centres


def principal_axes(rows: Array, n: int, mirror: Array | None = None) -> tuple[Array, Array]:
    """The mean, and axes shaped (d, n) by falling variance. Those with no variance are zero.

    With `mirror`, an order of the columns that undoes itself, each row also counts in that order.
    """
    order = np.arange(rows.shape[1]) if mirror is None else mirror
    mean, d = rows.mean(axis=0), len(order)
    mean = (mean + mean[order]) / 2
    centred = rows - mean
    products = centred.T @ centred / (2 * len(rows))
    variances, axes = eigh(products + products[order][:, order], subset_by_index=(d - n, d - 1))
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(n)])
    axes *= variances > max(1e-5 * variances[-1], 1e-9)
    return mean, np.ascontiguousarray(axes[:, ::-1])


def leading_axes(rows: Array, n: int) -> tuple[Array, Array]:
    """`principal_axes` for very wide rows, within a random subspace turned towards them.

    Centres `rows` in place.
    """
    mean, n = rows.mean(axis=0), min(n, rows.shape[1])
    rows -= mean
    mixes = np.random.default_rng(0).standard_normal((len(rows), n + 10), np.float32)
    for _ in range(POWER_ROUNDS):
        mixes = lu(rows @ (mixes.T @ rows).T, permute_l=True)[0]  # keeps the columns apart
    basis = qr((mixes.T @ rows).T, mode="economic")[0]
    axes = basis @ principal_axes(rows @ basis, min(n, basis.shape[1]))[1]
    return mean, np.pad(axes, ((0, 0), (0, n - axes.shape[1])))


def root_shares(histograms: Array) -> Array:
    """Square roots of each row's shares, between which distance is Hellinger's."""
    totals = np.maximum(histograms.sum(axis=1, keepdims=True, dtype=np.float32), np.float32(1e-30))
    roots: Array = np.sqrt(histograms / totals)
    return roots

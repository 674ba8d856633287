"""What the search must know of the features: their offsets, scales, correlations and outliers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fgraph._support.types import Array
from fgraph.learn.offsets import Basis, Shear, sheared, sums_of_squares, surveyed
from fgraph.learn.optimise import MOST_WHITENED, Block, Scaling
from fgraph.learn.pairwise import Pairwise
from fgraph.learn.samples import JoinedSamples
from fgraph.learn.sparsity import is_binary
from fgraph.learn.terms import FlatTerm

_ROWS_PER_FEATURE, _FEWEST_ROWS = 30, 2000  # enough to estimate how features correlate
_OUTLYING = 100  # times a feature's typical size; beyond it, a few values would set the scale
_HOPELESS = 1000  # an offset, in spreads, at which a search may stall unnoticed
_BULK = 0.75  # of a feature's values other than zero, the share that counts as typical


def scalings(
    layout: Pairwise, samples: JoinedSamples, curvature: Array, prior: Array, whitens: bool
) -> tuple[Scaling, Scaling | None]:
    """For all the values; and if some are far out, for the others.

    An outlier is soon fitted with certainty, and from then on adds no curvature.
    """
    tables = layout.table_indices().reshape(1 + layout.n_edge_features, -1)
    blocks, typical = [], curvature.copy()
    kinds: list[tuple[Any, Any, Array]] = [(samples.edge_features, samples.table_features, tables)]
    if not layout.pairs:
        kinds.append((samples.features, layout.node_features, layout.node_indices()))
    elif not is_binary(samples.features):
        shares = np.repeat(typical_shares(samples.features), np.diff(layout.pairs.start))
        typical[: len(shares)] *= shares
    for given, completed, indices in kinds:
        if min(given.shape) == 0:
            continue
        is_whitened = whitens and not sparse.issparse(given) and len(indices) <= MOST_WHITENED
        count = max(is_whitened * _ROWS_PER_FEATURE * len(indices), _FEWEST_ROWS)
        rows = completed(surveyed(given, count))
        first, width = int(indices.min()), int(np.ptp(indices[0])) + 1
        span = slice(first, first + len(indices) * width)
        if is_whitened:
            own = (part[span].reshape(-1, width).mean(axis=1) for part in (curvature, prior))
            blocks.append(Block(_gram(rows, *own), first, width))
        shares = np.repeat(typical_shares(completed(given) if indices is tables else given), width)
        typical[first : first + len(shares)] *= shares
    return Scaling(curvature + prior, blocks), fallback(curvature, typical, prior)


def fallback(curvature: Array, typical: Array, prior: Array) -> Scaling | None:
    """The scaling without outliers, if they matter."""
    has_outliers = (typical + prior < (curvature + prior) / _OUTLYING**2).any()
    return Scaling(typical + prior) if has_outliers else None


def sheared_terms(
    terms: Sequence[FlatTerm], l2: float, n_weights: int
) -> tuple[Sequence[FlatTerm], Basis, bool]:
    """The terms without large offsets, the basis for that, and whether no harmful one is left."""
    alike: dict[tuple[Any, ...], list[int]] = {}
    for i, term in enumerate(terms):
        alike.setdefault((term.weights.shape, term.weights.tobytes()), []).append(i)
    uses = np.zeros(n_weights + 1, int)
    for same in alike.values():
        for row in terms[same[0]].weights:
            uses[row] += 1  # once, however often the row has it
    changed, shears, is_sheared = list(terms), [], True
    for same in alike.values():
        indices, features = terms[same[0]].weights, terms[same[0]].features
        if len(same) > 1:
            features = sparse.vstack([sparse.csr_array(terms[i].features) for i in same], "csr")
        for shear in sheared(features, l2)[1]:
            if not _can_follow(shear, indices, uses):
                is_sheared &= bool(shear.remoteness <= _HOPELESS)
                break
            shears.append((shear, indices))
            for i in same:
                changed[i] = terms[i]._replace(features=shear.applied(changed[i].features))
    return changed if shears else terms, Basis(n_weights, shears), is_sheared


def _can_follow(shear: Shear, indices: Array, uses: Array) -> bool:
    """Whether each weight of an anchor stands beside the same others wherever it occurs."""
    together = indices[[*shear.anchors, *shear.columns]]
    n_kinds = np.unique(together, axis=1).shape[1]
    return all(
        len(np.unique(own)) == n_kinds
        and (uses[own[own >= 0]] == 1).all()
        and (together[:, own < 0] < 0).all()
        for own in indices[shear.anchors]
    )


def _gram(rows: Array, curvature: Array, prior: Array) -> Array:
    products = rows.T @ rows
    squares = products.diagonal()
    scale = np.sqrt(curvature) / np.sqrt(np.where(squares > 1e-290, squares, np.inf))
    gram: Array = products * scale * scale[:, None]
    np.fill_diagonal(gram, curvature + prior)
    return gram


def typical_shares(features: Any) -> Array:
    """For each feature, how much of its mean square is left without its outliers."""
    n_features, shares = features.shape[1], np.ones(features.shape[1])
    rows, squares = abs(surveyed(features)), sums_of_squares(features)
    if sparse.issparse(features):
        counts: Any = np.bincount(features.indices, minlength=n_features)
        least = np.full(n_features, np.inf)
        np.minimum.at(least, rows.indices, np.where(rows.data > 0, rows.data, np.inf))
    else:
        counts = len(features)
        least = rows.min(axis=0, initial=np.inf, where=rows > 0)
    suspects = np.flatnonzero(np.sqrt(squares / np.maximum(counts, 1)) > _OUTLYING * least)
    if len(suspects):
        sizes = rows[:, suspects]
        sizes = np.sort(sizes.toarray() if sparse.issparse(sizes) else sizes, axis=0)
        filled = np.count_nonzero(sizes, axis=0)
        bulk = sizes[len(sizes) - filled + (_BULK * (filled - 1)).astype(int), range(len(suspects))]
        shares[suspects] = bulk**2 * filled / len(sizes) * features.shape[0] / squares[suspects]
    return np.where(shares < _OUTLYING**-2, shares, 1)

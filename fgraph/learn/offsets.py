"""Taking large offsets out of features, by a change of weights that leaves the model as it is.

Features that lie far from zero, as dates do, are all nearly multiples of one another; so are the
start and the end of an event. A search stalls on them, and their sums round away the part that
tells nodes apart. So one of them, an anchor, stays, and a multiple of it is taken from the others:

    x[a] * theta[a] + x[i] * theta[i] = x[a] * phi[a] + (x[i] - ratio * x[a]) * phi[i],

where phi[i] = theta[i] and phi[a] = theta[a] + ratio * theta[i]. The fit finds phi.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError

_SURVEYED_ROWS = 255
_FAR = 1.5  # an offset of this many times the range of the middle four fifths is worth taking out
_NEARLY_EQUAL = 1e-3  # the share of a feature that the others leave unexplained
_TINY = 1e-130
_REMOTE = 100  # the remoteness past which a sparse or L1 fit may stall unnoticed
_ROUNDING = 2e-15  # a smaller share of a feature as given is no information
_MOST_COMPARED, _ROWS_COMPARED = 128, 2000


class Shear(NamedTuple):
    """Subtracts `features[:, anchors] @ ratios` from `features[:, columns]`.

    The anchor after the last feature is the intercept's column of ones.
    """

    anchors: Array
    columns: Array
    ratios: Array
    remoteness: float  # about how many times smaller it makes a column
    noise: Any = 0  # per column: what is left below it is rounding, and becomes zero

    def applied(self, features: Any) -> Any:
        n_rows, width = features.shape
        (a, c), is_given = self.ratios.nonzero(), self.anchors < width
        places, shape = (a, self.columns[c]), (len(self.anchors), width)
        ratios = sparse.csr_array((self.ratios[a, c], places), shape)
        given, constants = ratios[np.flatnonzero(is_given)], ratios[np.flatnonzero(~is_given)]
        noise = np.zeros(width)
        noise[self.columns] = self.noise
        if sparse.issparse(features):
            ones = sparse.csr_array(np.ones((n_rows, constants.shape[0])))
            taken = features[:, self.anchors[is_given]] @ given
            features = sparse.csr_array(features - taken - ones @ constants)
            features.data[np.abs(features.data) < noise[features.indices]] = 0
            features.eliminate_zeros()
            return features
        if is_given.any():
            features = features - features[:, self.anchors[is_given]] @ given.toarray()
        features = features if is_given.all() else features - constants.toarray()
        return features * (np.abs(features) >= noise) if noise.any() else features


class Basis:
    """The weights theta of the features as given, and phi of the sheared ones.

    The shears come in order, each with its features' indices of weights: (features, entries).
    """

    def __init__(self, n_weights: int, shears: Iterable[tuple[Shear, Array]] = ()) -> None:
        self._links = []
        for shear, indices in shears:
            entries = np.unique(indices[shear.anchors], axis=1, return_index=True)[1]
            a, c = shear.ratios.nonzero()
            rows, columns = (
                indices[own][:, entries] for own in (shear.anchors[a], shear.columns[c])
            )
            ratios, is_free = np.broadcast_to(shear.ratios[a, c, None], rows.shape), columns >= 0
            places = rows[is_free], columns[is_free]
            self._links.append(sparse.csr_array((ratios[is_free], places), (n_weights, n_weights)))

    def phi(self, weights: Array) -> Array:
        for links in self._links:
            weights = weights + links @ weights
        return weights

    def theta(self, weights: Array) -> Array:
        for links in reversed(self._links):
            weights = weights - links @ weights
        return weights

    def by_phi(self, gradient: Array) -> Array:
        """The chain rule, from a gradient by theta."""
        for links in self._links:
            gradient = gradient - gradient @ links
        return gradient

    def curvature(self, diagonal: Array) -> Array:
        """About the diagonal by phi of a Hessian that is diagonal by theta."""
        for links in self._links:
            diagonal = diagonal + diagonal @ links.power(2)
        return diagonal


def sheared(features: Any, l2: float, has_intercept: bool = False) -> tuple[Any, list[Shear]]:
    """The features to fit, which mostly are those given, and the shears that made them."""
    if min(features.shape) == 0:
        return features, []
    sizes, prior = np.sqrt(sums_of_squares(features) / features.shape[0]), l2 / features.shape[0]
    if l2 == 0 and abs(features[:, np.flatnonzero(sizes < _TINY)]).sum():
        raise FactorGraphError(
            f"a feature stays below {_TINY}, so with l2=0 its weight would overflow; rescale it"
        )
    if first := _common_offset(features, prior, has_intercept):
        features = first.applied(features)
    if second := _near_dependence(features, prior, has_intercept, sizes):
        features = second.applied(features)
    return features, [shear for shear in (first, second) if shear]


def are_needed(shears: list[Shear], features: Any, prior: float) -> bool:
    """Whether an offset hides something that the prior would let a fit learn.

    `features` are the sheared ones.
    """
    squares = sums_of_squares(features)
    return any(own.remoteness > _REMOTE and (squares[own.columns] > prior).any() for own in shears)


def surveyed(features: Any, count: int = _SURVEYED_ROWS) -> Any:
    """Some of the rows, the same ones each time."""
    n_rows = features.shape[0]
    if n_rows <= count:
        return features
    return features[np.random.default_rng(0).choice(n_rows, count, False)]


def sums_of_squares(features: Any) -> Array:
    if sparse.issparse(features):
        return np.bincount(features.indices, np.square(features.data), features.shape[1])
    squares: Array = np.einsum("nf,nf->f", features, features)
    return squares


def _common_offset(features: Any, prior: float, has_intercept: bool) -> Shear | None:
    """For any number of features that are nearly constant. `prior` is l2 over the rows."""
    candidates, rows = np.arange(features.shape[1]), surveyed(features)
    if sparse.issparse(rows):
        candidates = np.flatnonzero(np.bincount(rows.indices) > rows.shape[0] / 2)
        rows = rows[:, candidates].toarray()
    tenth = len(rows) // 10
    low, middle, high = np.sort(rows, axis=0)[[tenth, len(rows) // 2, ~tenth]]
    is_far = np.abs(middle) > _FAR * (high - low)
    columns, middle = candidates[is_far], middle[is_far]
    if len(columns) + has_intercept < 2:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        relative = rows[:, is_far] / middle
        # The prior counts as spread: then it is no stiffer in the new weights than in the old.
        spread = np.square(relative - 1).mean(axis=0) + prior / middle / middle
        best = spread.argmin()
        left = np.abs(relative - (1 if has_intercept else relative[:, [best]])).max(axis=0)
    anchor, unit = (features.shape[1], 1) if has_intercept else (columns[best], middle[best])
    is_other = columns != anchor
    is_real = is_other & (left > _ROUNDING)  # a fit without a prior would learn from rounding too
    remoteness = (spread[is_real].min(initial=np.inf) + 1e-40) ** -0.5
    noise = (2 * _ROUNDING * np.abs(middle) * ~is_real)[is_other]
    ratios = middle[None, is_other] / unit
    return Shear(np.array([anchor]), columns[is_other], ratios, remoteness, noise)


def _near_dependence(
    features: Any, prior: float, has_intercept: bool, given_sizes: Array
) -> Shear | None:
    """Among the largest features, by a QR factorisation in which the prior is more rows."""
    large = np.flatnonzero(given_sizes > np.sqrt(prior) / _NEARLY_EQUAL)
    if len(large) + has_intercept < 2:
        return None
    candidates = large[np.argsort(-given_sizes[large], kind="stable")[:_MOST_COMPARED]]
    rows = surveyed(features, _ROWS_COMPARED)[:, candidates]
    rows = rows.toarray() if sparse.issparse(rows) else rows
    n_rows, roots = len(rows), np.sqrt(prior * len(rows)) * np.eye(len(candidates))
    matrix = np.vstack([rows, roots])
    if has_intercept:
        candidates = np.append(candidates, features.shape[1])
        matrix = np.column_stack([matrix, np.arange(len(matrix)) < n_rows])
    norms = np.linalg.norm(matrix, axis=0)
    norms = np.where(norms > 0, norms, 1) / (1 + (candidates == features.shape[1]))  # it leads
    matrix = matrix / norms
    root, order = linalg.qr(matrix, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(root.diagonal()) > _NEARLY_EQUAL)
    if rank in (0, len(order)):
        return None
    anchors, columns = order[:rank], order[rank:]
    ratios = linalg.solve_triangular(root[:rank, :rank], root[:rank, rank:])
    left = np.linalg.norm(matrix[:n_rows, columns] - matrix[:n_rows, anchors] @ ratios, axis=0)
    ratios[np.abs(ratios) < np.maximum(left, _ROUNDING)] = 0  # they would fill a sparse column up
    ratios, left = ratios * norms[columns] / norms[anchors, None], left * norms[columns]
    sizes = np.append(given_sizes, 1)[candidates]
    noise = _ROUNDING * (sizes[columns] + sizes[anchors] @ np.abs(ratios))
    is_real = left > noise * np.sqrt(n_rows)
    remoteness = (norms[columns][is_real] / left[is_real]).max(initial=0)
    return Shear(candidates[anchors], candidates[columns], ratios, remoteness, 8 * noise * ~is_real)

"""Superpixels by k-way normalised cuts."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array

from vision._types import Array
from vision.part import check_count, check_number
from vision.patches import _regions
from vision.patches.base import Patcher, Patches
from vision.patches.boundaries import boundary_probability
from vision.patches.regions import connected
from vision.patches.slic import SLIC
from vision.picture import Picture

PIECES_PER_PATCH = 16
MERGED_PER_ROUND = 0.1
MAX_SWEEPS = 10


@dataclass(eq=False)
class NormalisedCuts(Patcher):
    """At most `n_patches` that minimise Σ cut(patch, rest) / volume(patch).

    The graph joins the pieces of a much finer `SLIC`. Each pixel side between two weighs
    exp(-boundary probability / `softness`), so less softness follows boundaries more closely.
    """

    n_patches: int = 300
    softness: float = 0.2

    def __post_init__(self) -> None:
        check_count("n_patches", self.n_patches)
        check_number("softness", self.softness, 0.05, 1e6)

    def divide(self, picture: Picture) -> Patches:
        finer = SLIC(PIECES_PER_PATCH * self.n_patches, compactness=8, iterations=4)
        pieces = finer.divide(picture)
        graph, boundaries = pieces.adjacency, boundary_probability(picture)
        weights = graph.lengths * np.exp(-graph.mean(boundaries).astype(float) / self.softness)
        inner_sides = 4 * pieces.areas - graph.perimeters
        inner = inner_sides * pieces.mean(np.exp(-boundaries / self.softness))[:, 0]
        groups = normalised_cut(graph.edges, weights, inner, self.n_patches)
        return connected(pieces.paint(groups), picture.colours, self.n_patches)


def normalised_cut(edges: Array, weights: Array, inner: Array, count: int) -> Array:
    """Each node's group, in a connected graph with positive weights and `inner` self-weights.

    Groups merge where the cut falls most, a few at a time, and nodes move between groups after
    each round. This multilevel descent needs no eigenvectors, of which `count` would be too slow.
    """
    n = len(inner)
    ends = edges.ravel(), edges[:, ::-1].ravel()
    graph = csr_array((weights.repeat(2), ends), (n, n))
    arrays = graph.indptr.astype(np.int64), graph.indices.astype(np.int32), graph.data
    volumes, groups = inner + graph.sum(axis=1), np.arange(n, dtype=np.int32)
    while n > count:
        first, second = groups[edges.T]
        between = first != second
        pairs = np.minimum(first, second)[between], np.maximum(first, second)[between]
        coarse = csr_array((weights[between], pairs), (n, n)).tocoo()
        cuts, sizes = coarse.sum(axis=0) + coarse.sum(axis=1), np.bincount(groups, volumes)
        kept, gone = _best_pairs(coarse, cuts, sizes, min(n - count, int(MERGED_PER_ROUND * n) + 1))
        numbers = np.cumsum(np.bincount(gone, minlength=n) == 0, dtype=np.int32) - 1
        numbers[gone] = numbers[kept]
        groups, n = numbers[groups], n - len(gone)
        sides = groups[edges]
        cuts = np.bincount(sides.ravel(), (weights * (sides[:, 0] != sides[:, 1])).repeat(2), n)
        _regions.refine_cut(
            *arrays, volumes, groups, cuts, np.bincount(groups, volumes), MAX_SWEEPS
        )
    return groups


def _best_pairs(graph: coo_array, cuts: Array, volumes: Array, most: int) -> tuple[Array, Array]:
    """Pairs of groups that each gain more by joining the other than any third, the best first."""
    a, b = graph.coords
    joined = (cuts[a] + cuts[b] - 2 * graph.data) / (volumes[a] + volumes[b])
    changes = joined - cuts[a] / volumes[a] - cuts[b] / volumes[b]
    # Ties in reading order would form one long chain, which yields a single pair.
    shuffle = np.random.default_rng(0).permutation(len(a))
    order = shuffle[np.argsort(changes[shuffle], kind="stable")]
    a, b, ranks = a[order], b[order], np.arange(len(a))
    best = np.full(len(cuts), len(a))
    np.minimum.at(best, a, ranks)
    np.minimum.at(best, b, ranks)
    mutual = np.flatnonzero((best[a] == ranks) & (best[b] == ranks))[:most]
    return a[mutual], b[mutual]

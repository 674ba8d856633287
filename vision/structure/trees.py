"""Spanning trees over the patches, on which inference is exact."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from vision._types import Array
from vision.errors import VisionError
from vision.part import check_count, check_flag, check_number
from vision.patches import Patches
from vision.patches.hues import hue_histograms
from vision.picture import Picture
from vision.structure import _merging
from vision.structure.base import Links, Structure
from vision.structure.graphs import across, colour_distances


def spanning_tree(edges: Any, weights: Any, count: int) -> Array:
    """A mask of the `edges`, shaped (m, 2), in a minimum spanning forest of `count` nodes.

    Weights may be zero or negative. Of equal ones, the earlier edge is preferred.
    """
    check_count("count", count, 0, 2**31 - 1)
    edges, weights = np.asarray(edges), np.asarray(weights)
    if weights.ndim != 1 or edges.shape != (len(weights), 2):
        raise VisionError(
            f"edges must be shaped (m, 2) and weights (m,), not {edges.shape} and {weights.shape}"
        )
    if edges.size and (edges.dtype.kind not in "iu" or edges.min() < 0 or edges.max() >= count):
        raise VisionError(f"edges must hold whole numbers from 0 to {count - 1}")
    if np.isnan(weights).any():
        raise VisionError("the weights contain NaN")
    order = np.argsort(weights, kind="stable")
    return _merging.kruskal(np.ascontiguousarray(edges, np.int32), order, count)


@dataclass(eq=False)
class AppearanceTree(Structure):
    """The minimum spanning tree of touching patches, by the symmetric KL divergence of their hues.

    `colour_weight` times the distance between the mean colours is added, which decides where
    hue says nothing. Only that distance is used unless the image is RGB. `differences` gives each
    edge its first patch's hue histogram minus its second's.
    """

    differences: bool = False
    colour_weight: float = 1e-3

    def __post_init__(self) -> None:
        check_flag("differences", self.differences)
        check_number("colour_weight", self.colour_weight)

    def link(self, picture: Picture, patches: Patches) -> Links:
        edges = patches.adjacency.edges
        hues = picture.shared(hue_histograms, patches)
        weights = colour_distances(picture, patches)
        if picture.pixels.shape[2] == 3:
            divergences = np.einsum("ij,ij->i", across(hues, edges), across(np.log(hues), edges))
            weights = divergences + self.colour_weight * weights
        chosen = spanning_tree(edges, weights, patches.count)
        features = across(hues, edges[chosen]) if self.differences else None
        return Links(edges[chosen], edges[~chosen], features)


@dataclass(eq=False)
class DistanceTree(Structure):
    """The minimum spanning tree of touching patches, by the distance between their centres.

    For patches around points it is the points' Euclidean tree, whether or not the patches touch.
    """

    def link(self, picture: Picture, patches: Patches) -> Links:
        touching, centres = patches.adjacency.edges, patches.centres.astype(float)
        edges = _near_pairs(centres) if patches.around_points else touching
        lengths = np.square(across(centres, edges)).sum(axis=1)
        tree = edges[spanning_tree(edges, lengths, patches.count)]
        key = np.array([patches.count, 1], np.int64)
        return Links(tree, touching[~np.isin(touching @ key, tree @ key, assume_unique=True)])


def _near_pairs(points: Array) -> Array:
    """Sorted pairs that include a Euclidean minimum spanning tree."""
    from scipy.spatial import Delaunay, QhullError

    # Points on one line have no triangulation; there the chain through them is the tree.
    order = np.lexsort(points.T)
    pairs = [np.column_stack([order[:-1], order[1:]])]
    with suppress(QhullError):
        pairs.append(Delaunay(points).simplices[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2))
    keys = np.unique(np.sort(np.concatenate(pairs), axis=1) @ [len(points), 1])
    return np.column_stack(np.divmod(keys, len(points))).astype(np.int32)

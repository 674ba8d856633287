"""A binary tree of ever larger regions over the patches, and features gathered up it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vision._types import Array
from vision.errors import VisionError
from vision.part import check_count
from vision.structure import _merging

MAX_DEPTH = 1000


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Nodes 0 to n - 1 are the patches. Merge k makes node n + k, so the root comes last.

    By merge: `children`, int32 shaped (n - 1, 2); `costs`; `borders`, the share of the image's
    side (the root of its area) along which the children touch; and `strengths`, the mean boundary
    probability there. By node: `areas`, in pixels, and the properties.
    """

    children: Array
    costs: Array
    areas: Array
    borders: Array
    strengths: Array

    @property
    def n_patches(self) -> int:
        return len(self.children) + 1

    @property
    def parents(self) -> Array:
        """The root's is -1."""
        parents = np.full(2 * self.n_patches - 1, -1, np.int32)
        parents[self.children] = np.arange(self.n_patches, len(parents))[:, None]
        return parents

    @property
    def sizes(self) -> Array:
        """The number of patches in each node."""
        return self.sums(np.ones(self.n_patches)).astype(np.int64)

    @property
    def depths(self) -> Array:
        """Each node's distance from the root."""
        return self._climb(1)[1]

    def sums(self, rows: Any) -> Array:
        """From a row per patch, each node's total: float64 shaped (2n - 1, ...)."""
        return sum_up(self.children, rows)

    def means(self, rows: Any) -> Array:
        """From a row per patch, each node's mean, weighted by area."""
        rows = _rows(rows, self.n_patches)
        means: Array = (self.sums((rows.T * self.areas[: self.n_patches]).T).T / self.areas).T
        return means

    def cut(self, n_regions: int) -> Array:
        """The node that holds each patch when at most `n_regions` are left."""
        check_count("n_regions", n_regions)
        return self._climb(min(n_regions, self.n_patches))[0][: self.n_patches]

    def ancestors(self, depth: int) -> Array:
        """Each patch, its parent and so on, shaped (depth + 1, n). The root repeats itself."""
        check_count("depth", depth, 0, MAX_DEPTH)
        above, levels = self._steps(1), [np.arange(self.n_patches, dtype=np.int32)]
        for _ in range(depth):
            levels.append(above[levels[-1]])
        return np.stack(levels)

    def to_linkage(self) -> Array:
        """For `scipy.cluster.hierarchy`. Each height is the highest cost so far."""
        heights = np.maximum.accumulate(self.costs)
        return np.column_stack([self.children, heights, self.sizes[self.n_patches :]])

    def _steps(self, n_regions: int) -> Array:
        """`parents`, with nodes that stop short of the last `n_regions` - 1 merges their own."""
        parents = self.parents
        stops = (parents < 0) | (parents > len(parents) - n_regions)
        return np.where(stops, np.arange(len(parents), dtype=np.int32), parents)

    def _climb(self, n_regions: int) -> tuple[Array, Array]:
        """Where each node's steps end and how many they are, by doubling the stride."""
        above = self._steps(n_regions)
        distances = (above != np.arange(len(above))).astype(np.int64)
        while (further := distances[above]).any():
            distances, above = distances + further, above[above]
        return above, distances


def ancestor_features(hierarchy: Hierarchy, features: Any, depth: int) -> Array:
    """Each patch's features, then the mean ones of its ancestors: float32 (depth + 1, n, d)."""
    return hierarchy.means(features).astype(np.float32).take(hierarchy.ancestors(depth), axis=0)


def smooth_features(hierarchy: Hierarchy, features: Any, depth: int = 4) -> Array:
    """The mean of each patch's features and those of its first `depth` ancestors."""
    smooth: Array = ancestor_features(hierarchy, features, depth).mean(axis=0)
    return smooth


def sum_up(children: Array, rows: Any) -> Array:
    n = len(children) + 1
    rows, children = _rows(rows, n), np.ascontiguousarray(children, np.int32)
    made = np.arange(n, 2 * n - 1)[:, None]
    if children.shape != (n - 1, 2) or ((children < 0) | (children >= made)).any():
        raise VisionError("each merge must have two children, both made before it")
    totals = np.empty((2 * n - 1, *rows.shape[1:]))
    totals[:n] = rows
    _merging.sum_up(children, totals.reshape(len(totals), -1))
    return totals


def _rows(rows: Any, n: int) -> Array:
    array = np.asarray(rows)
    if array.shape[:1] != (n,):
        raise VisionError(f"expected a row for each of {n} patches, not the shape {array.shape}")
    return array

"""Which patches touch, and along which pixels."""

from typing import Any

import numpy as np

from vision._types import Array
from vision.errors import VisionError
from vision.patches import _regions


class Adjacency:
    """The pairs of patches that share a side of a pixel. `vision.structure.adjacency` makes one.

    `edges` is int32 shaped (m, 2), sorted, with the lower patch first. `lengths` counts the pixel
    sides in each shared boundary.
    """

    def __init__(self, labels: Array, count: int) -> None:
        if labels.min() < 0 or labels.max() >= count:
            raise VisionError(f"labels must run from 0 to {count - 1}")
        self.count, self._labels = count, labels
        self._pixels, starts = _regions.crossings(labels, count)
        self._starts = starts[:-1]
        self.edges: Array = labels.take(self._pixels.take(self._starts, axis=0))
        self.lengths: Array = np.diff(starts)
        self.edges.flags.writeable = self.lengths.flags.writeable = False

    def mean(self, values: Array) -> Array:
        """For each edge, the mean of a (height, width) map over both sides of the boundary."""
        if np.shape(values) != self._labels.shape:
            raise VisionError(
                f"the map has shape {np.shape(values)}, but the patches cover {self._labels.shape}"
            )
        sums = np.add.reduceat(np.take(values, self._pixels.ravel()), 2 * self._starts, dtype=float)
        means: Array = (sums / (2 * self.lengths)).astype(np.float32)
        return means

    @property
    def perimeters(self) -> Array:
        """The pixel sides around each patch, those on the image's frame included."""
        labels = self._labels
        frame = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
        shared = np.bincount(self.edges.ravel(), self.lengths.repeat(2), self.count)
        return shared + np.bincount(frame, minlength=self.count)

    def to_networkx(self) -> Any:
        """A `networkx.Graph` with a node per patch and a `length` on each edge."""
        import networkx as nx

        graph = nx.empty_graph(self.count)
        rows = np.column_stack([self.edges, self.lengths]).tolist()
        graph.add_weighted_edges_from(rows, weight="length")
        return graph

"""From any label image to connected patches."""

from typing import Any

import numpy as np

from vision._types import Array
from vision.patches import _regions
from vision.patches.base import Patches, checked_labels


def from_labels(label_image: Any) -> Patches:
    """A patch for each 4-connected region of equal integers, numbered in reading order."""
    labels = checked_labels(label_image)
    if int(labels.min()) < -(2**31) or int(labels.max()) >= 2**31:
        labels = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    return Patches(_regions.components(np.ascontiguousarray(labels, np.int32))[0])


def connected(clusters: Array, colours: Array, count: int) -> Patches:
    """At most `count` connected patches from int32 clusters of pixels, which may be scattered.

    Each cluster's largest piece is kept first, then the largest of the other pieces.
    """
    labels, origins = _regions.components(clusters)
    pieces = Patches(labels)
    largest = np.zeros(origins.max() + 1, np.int64)
    np.maximum.at(largest, origins, pieces.areas)
    priority = pieces.areas + labels.size * (pieces.areas == largest[origins])
    kept = np.zeros(pieces.count, bool)
    kept[np.argsort(-priority, kind="stable")[:count]] = True
    return absorbed(pieces, colours, kept)


def absorbed(pieces: Patches, colours: Array, kept: Array) -> Patches:
    """The `kept` pieces, each grown by the others that lie nearest it in colour."""
    if kept.all():
        return pieces
    means, areas = pieces.mean(colours).astype(float), pieces.areas.astype(float)
    owners = _regions.absorb(pieces.adjacency.edges, kept.view(np.uint8), means, areas)
    numbers = np.cumsum(kept, dtype=np.int32) - 1
    return Patches(pieces.paint(numbers[owners]))

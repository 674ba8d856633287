"""The adjacency graph, and the structures that use all of it or none."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vision._types import Array
from vision.part import check_flag
from vision.patches import Adjacency, Patches, boundary_probability
from vision.picture import Picture
from vision.structure.base import Links, Structure

NOTICEABLE_COLOUR = 10  # a distance in `Picture.colours`


def adjacency(patches: Any) -> Adjacency:
    """The graph of `Patches`, computed once; or of a label image that runs from 0 without gaps."""
    return (patches if isinstance(patches, Patches) else Patches(patches)).adjacency


@dataclass(eq=False)
class NoLinks(Structure):
    """Every patch on its own."""

    def link(self, picture: Picture, patches: Patches) -> Links:
        return Links()


@dataclass(eq=False)
class FullGraph(Structure):
    """Joins all patches that touch. `contrast` gives the edges `contrast_features`."""

    contrast: bool = False

    def __post_init__(self) -> None:
        check_flag("contrast", self.contrast)

    def link(self, picture: Picture, patches: Patches) -> Links:
        features = contrast_features(picture, patches) if self.contrast else None
        return Links(patches.adjacency.edges, edge_features=features)


def contrast_features(picture: Picture, patches: Patches) -> Array:
    """Four numbers from 0 to 1 for each adjacent pair, the same from either end.

    They are the likeness of the mean colours on a fixed scale, the same on the scale of the image's
    own contrast, the mean boundary probability, and the boundary's share of the two perimeters.
    """
    graph = patches.adjacency
    distances = colour_distances(picture, patches)
    typical = np.square(distances).sum() / max(len(distances), 1)
    columns = [
        np.exp(-distances / NOTICEABLE_COLOUR),
        np.exp(-np.square(distances) / (2 * typical + 1e-6)),
        graph.mean(boundary_probability(picture)),
        2 * graph.lengths / graph.perimeters[graph.edges].sum(axis=1),
    ]
    return np.stack(columns, axis=1, dtype=np.float32)


def colour_distances(picture: Picture, patches: Patches) -> Array:
    """Between the mean colours of each adjacent pair."""
    steps = across(picture.shared(mean_colours, patches), patches.adjacency.edges)
    distances: Array = np.linalg.norm(steps, axis=1)
    return distances


def mean_colours(picture: Picture, patches: Patches) -> Array:
    return patches.mean(picture.colours)


def across(rows: Array, edges: Array) -> Array:
    """For each edge, its first end's row minus its second's."""
    differences: Array = rows.take(edges[:, 0], axis=0) - rows.take(edges[:, 1], axis=0)
    return differences

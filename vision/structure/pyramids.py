"""Hierarchies made by merging the most alike neighbours first."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from vision._types import Array
from vision.errors import VisionError
from vision.part import check_flag, check_number
from vision.patches import Patches, boundary_probability
from vision.patches.boundaries import edge_energies
from vision.patches.hues import hue_histograms
from vision.picture import Picture
from vision.structure import _merging
from vision.structure.base import Links, Structure
from vision.structure.graphs import mean_colours
from vision.structure.hierarchy import Hierarchy, sum_up
from vision.structure.trees import spanning_tree

# Costs mix areas with lengths, so every image is measured as if it were a square of this side.
STANDARD_SIDE = 256
HUE_WEIGHT, TEXTURE_WEIGHT = 0.3, 0.4
LAB_WEIGHTS = 1, 3, 3  # shading changes lightness within an object


def merge_patches(
    patches: Patches, features: Any, boundaries: Any, alpha: float = 0.5, on_tree: bool = True
) -> Links:
    """Links with a `hierarchy`, from features shaped (patches, d) and a boundary map.

    Regions i and j, with areas N, mean features x and perimeters P, that share a border of length
    B and would make the region k, cost

        alpha (Nᵢ |xᵢ - xₖ| + Nⱼ |xⱼ - xₖ|) + (1 - alpha) max(0, min(Pᵢ, Pⱼ) - 2B).

    `on_tree` allows only merges across the minimum spanning tree of the mean boundary. The order
    is exactly greedy, except that the costs around a region with over about a hundred neighbours
    may lag until it grows by a tenth, which keeps the time near n log n.
    """
    check_number("alpha", alpha, 0, 1)
    check_flag("on_tree", on_tree)
    means = np.array(features, float, order="C")
    if means.ndim != 2 or len(means) != patches.count or not np.isfinite(means).all():
        raise VisionError(
            f"features must be finite and shaped ({patches.count}, d); these have shape "
            f"{means.shape}"
        )
    graph, side = patches.adjacency, patches.labels.size**0.5
    strengths, scale = graph.mean(boundaries).astype(float), STANDARD_SIDE / side
    allowed = np.ones(len(graph.edges), bool)
    if on_tree:
        allowed = spanning_tree(graph.edges, strengths, patches.count)
    children, crossed, (costs, borders, strengths) = _merging.Merger(
        graph.edges,
        allowed.view(np.uint8),
        graph.lengths * scale,
        strengths,
        means,
        patches.areas * scale**2,
        graph.perimeters * scale,
        alpha,
    ).run()
    areas = sum_up(children, patches.areas).astype(np.int64)
    hierarchy = Hierarchy(children, costs, areas, borders / STANDARD_SIDE, strengths)
    chosen = np.bincount(crossed, minlength=len(allowed)) > 0
    return Links(graph.edges[chosen], graph.edges[~chosen], hierarchy=hierarchy)


@dataclass(eq=False)
class Pyramid(Structure):
    """The image pyramid: `merge_patches` on the boundary tree, by hue, colour and texture.

    `alpha` weighs appearance against shape.
    """

    alpha: float = 0.5

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, 0, 1)

    def link(self, picture: Picture, patches: Patches) -> Links:
        colours = picture.shared(mean_colours, patches) / 100
        n_channels = colours.shape[1]
        colours = colours * (LAB_WEIGHTS if n_channels == 3 else (3 / n_channels) ** 0.5)
        texture = np.hstack([patches.mean(e) for e in edge_energies(100 * picture.grey)])
        hues = picture.shared(hue_histograms, patches)
        features = np.hstack([HUE_WEIGHT * hues, colours, TEXTURE_WEIGHT * texture])
        return merge_patches(patches, features, boundary_probability(picture), self.alpha)


@dataclass(eq=False)
class BinaryPartitionTree(Pyramid):
    """Merges any neighbours (Vilaplana et al.), by YCbCr colour, each channel over its range."""

    def link(self, picture: Picture, patches: Patches) -> Links:
        channels: Array = picture.pixels
        if channels.shape[2] == 3:
            channels = cv2.cvtColor(channels, cv2.COLOR_RGB2YCrCb)
        ranges = [max(np.ptp(plane), 1 / 255) for plane in channels.transpose(2, 0, 1)]
        features = patches.mean(channels) / ranges
        return merge_patches(patches, features, boundary_probability(picture), self.alpha, False)

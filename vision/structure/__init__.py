"""Ways to join patches into a graph."""

from vision import _extra  # noqa: F401
from vision.patches import Adjacency
from vision.structure.base import Links, Structure
from vision.structure.graphs import FullGraph, NoLinks, adjacency
from vision.structure.hierarchy import Hierarchy, ancestor_features, smooth_features
from vision.structure.pyramids import BinaryPartitionTree, Pyramid, merge_patches
from vision.structure.trees import AppearanceTree, DistanceTree, spanning_tree

__all__ = [
    "Adjacency",
    "AppearanceTree",
    "BinaryPartitionTree",
    "DistanceTree",
    "FullGraph",
    "Hierarchy",
    "Links",
    "NoLinks",
    "Pyramid",
    "Structure",
    "adjacency",
    "ancestor_features",
    "merge_patches",
    "smooth_features",
    "spanning_tree",
]

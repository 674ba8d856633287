"""Ways to divide an image into patches."""

from vision import _extra  # noqa: F401
from vision.patches.adjacency import Adjacency
from vision.patches.base import Patcher, Patches, majority
from vision.patches.boundaries import boundary_probability
from vision.patches.cartoons import Cartoon, cartoon
from vision.patches.cuts import NormalisedCuts
from vision.patches.grid import Grid
from vision.patches.keypoints import InterestPoints
from vision.patches.regions import from_labels
from vision.patches.slic import SLIC

__all__ = [
    "SLIC",
    "Adjacency",
    "Cartoon",
    "Grid",
    "InterestPoints",
    "NormalisedCuts",
    "Patcher",
    "Patches",
    "boundary_probability",
    "cartoon",
    "from_labels",
    "majority",
]

"""Ways to divide an image into patches."""

from vision.patches.base import Patcher, Patches, majority
from vision.patches.keypoints import InterestPoints
from vision.patches.regions import from_labels
from vision.patches.slic import SLIC

__all__ = ["SLIC", "InterestPoints", "Patcher", "Patches", "from_labels", "majority"]

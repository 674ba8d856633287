"""Ways to divide an image into patches."""

from vision.patches.base import Patcher, Patches, majority

__all__ = ["Patcher", "Patches", "majority"]

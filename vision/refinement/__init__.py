"""Sharpening any classifier's probabilities along an image's edges."""

from vision import _extra  # noqa: F401
from vision.refinement.sharpening import refine

__all__ = ["refine"]

"""Sharpening any classifier's probabilities along an image's edges."""

from vision.refinement.sharpening import refine

__all__ = ["refine"]

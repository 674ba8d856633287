"""Labelling a whole image from a few strokes on it."""

from vision.scribbling.session import Scribbler, scribble

__all__ = ["Scribbler", "scribble"]

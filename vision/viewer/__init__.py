"""LabelView: a self-contained page for inspecting labellings and painting strokes."""

from vision.viewer.page import Page, view

__all__ = ["Page", "view"]

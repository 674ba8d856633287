"""LabelView: a self-contained page for inspecting a model's labellings."""

from vision.viewer.page import Page, view

__all__ = ["Page", "view"]

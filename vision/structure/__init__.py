"""Ways to join patches into a graph."""

from vision.structure.base import Links, Structure

__all__ = ["Links", "Structure"]

"""Ways to label joined and described patches."""

from vision.models.base import Model, Scene

__all__ = ["Model", "Scene"]

"""Ways to label joined and described patches."""

from vision.models.base import Model, Scene
from vision.models.patch_crf import PatchCRF

__all__ = ["Model", "PatchCRF", "Scene"]

"""Ways to describe a patch by numbers."""

from vision.descriptors.base import Descriptor

__all__ = ["Descriptor"]

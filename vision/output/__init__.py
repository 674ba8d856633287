"""Labels, overlays and scores, for people and for other programs."""

from vision.output.files import write_array, write_image, write_labels
from vision.output.overlays import overlay
from vision.output.scores import Scores, confusion

__all__ = ["Scores", "confusion", "overlay", "write_array", "write_image", "write_labels"]

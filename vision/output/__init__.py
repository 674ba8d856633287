"""Labels, overlays and scores, for people and for other programs."""

from vision import _extra  # noqa: F401
from vision.output.files import write_array, write_image, write_labels
from vision.output.measurements import measure
from vision.output.overlays import overlay
from vision.output.ranking import expected_error
from vision.output.scores import Scores, confusion
from vision.output.tags import TagScores, plot_evidence

__all__ = [
    "Scores",
    "TagScores",
    "confusion",
    "expected_error",
    "measure",
    "overlay",
    "plot_evidence",
    "write_array",
    "write_image",
    "write_labels",
]

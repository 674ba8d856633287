"""Images to factor graphs, and back to labelled images.

Names load on first use, so that a command starts quickly and can report a missing extra.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fgraph.extras import needing

if TYPE_CHECKING:
    from vision.categorizer import Categorizer as Categorizer
    from vision.datasets import Legend as Legend
    from vision.datasets import load_dataset as load_dataset
    from vision.datasets import read_image as read_image
    from vision.errors import VisionError as VisionError
    from vision.loading import load as load
    from vision.refinement import refine as refine
    from vision.scribbling import Scribbler as Scribbler
    from vision.scribbling import scribble as scribble
    from vision.segmenter import Segmenter as Segmenter
    from vision.viewer import view as view

_HOMES = {
    "Categorizer": "categorizer",
    "Legend": "datasets",
    "Scribbler": "scribbling",
    "Segmenter": "segmenter",
    "VisionError": "errors",
    "load": "loading",
    "load_dataset": "datasets",
    "read_image": "datasets",
    "refine": "refinement",
    "scribble": "scribbling",
    "view": "viewer",
}
_PACKAGES = ("datasets", "descriptors", "models", "output", "patches", "structure")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in (*_HOMES, *_PACKAGES):
        raise AttributeError(f"module 'vision' has no attribute {name!r}")
    with needing("vision"):
        module = importlib.import_module(f"vision.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return [*_HOMES, *_PACKAGES]

"""Opens a model file of any kind."""

from typing import Any

from vision import storage
from vision._types import FilePath
from vision.categorizer import Categorizer
from vision.segmenter import Segmenter


def load(path: FilePath) -> Any:
    """Reads a `Segmenter` or a `Categorizer`. Classes of your own in it must be defined by now."""
    return storage.load(path, (Segmenter, Categorizer))

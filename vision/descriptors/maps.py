"""Descriptors that average a dense map of features over each patch."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vision._types import Array
from vision.descriptors.base import Descriptor
from vision.descriptors.pooling import pool
from vision.errors import VisionError
from vision.patches import Patches
from vision.picture import Picture


class PooledMap(Descriptor):
    """A subclass gives `feature_map`. Unlike a function, it can be named in a model file."""

    @abstractmethod
    def feature_map(self, rgb: Array) -> Any:
        """From float32 RGB between 0 and 1, a map of the whole image shaped (rows, columns, d)."""

    def describe(self, picture: Picture, patches: Patches) -> Array:
        # A copy, because other parts share the picture and the map's code may write to it.
        cells = np.asarray(self.feature_map(picture.rgb.copy()))
        if cells.dtype.kind not in "buif" or cells.ndim not in (2, 3) or cells.size == 0:
            raise VisionError(
                "a feature map must be numbers shaped (rows, columns, features), "
                f"not {cells.dtype} shaped {cells.shape}"
            )
        means = pool(patches, np.atleast_3d(cells).astype(np.float32, copy=False))
        if not np.isfinite(means).all():
            raise VisionError("the feature map contains NaN or infinity")
        return means


@dataclass(eq=False)
class FeatureMap(PooledMap):
    """Each patch's mean of `function(rgb)`, a map at any resolution with its features last."""

    function: Callable[[Array], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise VisionError(f"function must be callable, not {self.function!r}")

    def feature_map(self, rgb: Array) -> Any:
        return self.function(rgb)

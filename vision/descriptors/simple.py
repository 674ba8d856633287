"""Where a patch is, how large, and of what colour."""

from dataclasses import dataclass

import numpy as np

from vision._types import Array
from vision.descriptors.base import Descriptor, Reach
from vision.part import check_count
from vision.patches import Patches
from vision.picture import Picture


@dataclass(eq=False)
class Position(Descriptor):
    """The centre's row and column, from -1 to 1 across the image, then their powers to `degree`.

    The squares let a linear model prefer the middle of the image to its sides.
    """

    degree: int = 2

    def __post_init__(self) -> None:
        check_count("degree", self.degree, most=8)

    def reaches(self, width: int) -> Array:
        return np.full(width, Reach.PLACE)

    def describe(self, picture: Picture, patches: Patches) -> Array:
        centres = (2 * patches.centres + 1) / picture.shape - 1
        return np.hstack([centres**k for k in range(1, self.degree + 1)], dtype=np.float32)


@dataclass(eq=False)
class ColourAndArea(Descriptor):
    """Mean red, green and blue from 0 to 1, and the patch's share of the image."""

    def describe(self, picture: Picture, patches: Patches) -> Array:
        shares = patches.areas[:, None] / patches.labels.size
        return np.hstack([patches.mean(picture.rgb), shares], dtype=np.float32)

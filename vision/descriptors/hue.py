"""Hue as a descriptor."""

from dataclasses import dataclass

import numpy as np

from vision._types import Array
from vision.descriptors.base import Descriptor
from vision.descriptors.coding import root_shares
from vision.patches import Patches
from vision.patches.hues import saturation_by_hue
from vision.picture import Picture

GREY_LEVEL = 0.002


@dataclass(eq=False)
class Hue(Descriptor):
    """Square roots of the 30-bin hue histogram.

    Every bin starts from a little saturation, so the duller a patch, the flatter its histogram.
    """

    def describe(self, picture: Picture, patches: Patches) -> Array:
        return root_shares(picture.shared(saturation_by_hue, patches) + np.float32(GREY_LEVEL))

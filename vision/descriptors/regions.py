"""Where the regions that hold a patch lie, and how far they stretch."""

from dataclasses import dataclass

import numpy as np

from vision._types import Array
from vision.descriptors.base import Descriptor, Reach
from vision.patches import Patches
from vision.picture import Picture
from vision.structure import Hierarchy, Pyramid

REGION_COUNTS = (40, 12, 4)


@dataclass(eq=False)
class RegionShapes(Descriptor):
    """Six numbers for the patch's region in each of three cuts of the pyramid.

    They are its row, its distance from the middle column, its height, its width, the root of its
    share of the image, and how far below its centre the patch lies.
    """

    def reaches(self, width: int) -> Array:
        return np.full(width, Reach.PLACE)

    def describe(self, picture: Picture, patches: Patches) -> Array:
        hierarchy = picture.shared(pyramid_of, patches)
        places = (2 * patches.centres + 1) / picture.shape - 1
        middles = hierarchy.means(places)
        extents = 2 * np.sqrt(hierarchy.means(places**2) - middles**2 + 1e-3)
        sizes = np.sqrt(hierarchy.areas / patches.labels.size)
        shapes = np.column_stack([middles[:, 0], np.abs(middles[:, 1]), extents, sizes])
        cuts = list(map(hierarchy.cut, REGION_COUNTS))
        below = [2 * (places[:, :1] - middles[cut, :1]) for cut in cuts]
        return np.hstack([*(shapes[cut] for cut in cuts), *below], dtype=np.float32)


def pyramid_of(picture: Picture, patches: Patches) -> Hierarchy:
    hierarchy = Pyramid().link(picture, patches).hierarchy
    assert hierarchy is not None
    return hierarchy

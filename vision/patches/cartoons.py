"""Large patches of even colour, by anisotropic diffusion."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from vision._types import Array
from vision.part import check_count, check_number
from vision.patches import _pixels
from vision.patches.base import Patcher, Patches
from vision.patches.planes import brightness_and_colour
from vision.patches.regions import absorbed, from_labels
from vision.picture import Picture, as_picture

WORKING_PIXELS = 250_000


@dataclass(eq=False)
class Cartoon(Patcher):
    """Perona-Malik diffusion of L* and of (u*, v*), then a patch for each flat region.

    Steps below `contrast` times the image's largest are smoothed away. A region is flat where
    neighbours differ by under `tolerance`; one with under `min_share` of the pixels is absorbed.
    """

    contrast: float = 0.01
    iterations: int = 200
    tolerance: float = 1.0
    min_share: float = 0.001

    def __post_init__(self) -> None:
        check_number("contrast", self.contrast, 0, 1)
        check_count("iterations", self.iterations, 0, 100_000)
        check_number("tolerance", self.tolerance)
        check_number("min_share", self.min_share, 0, 1)

    def divide(self, picture: Picture) -> Patches:
        channels = picture.pixels
        is_rgb = channels.shape[2] == 3
        channels = cv2.cvtColor(channels, cv2.COLOR_RGB2Luv) if is_rgb else picture.colours
        groups = brightness_and_colour(channels, WORKING_PIXELS)
        for planes in groups:
            _pixels.diffuse(planes, self.contrast, self.iterations)
        planes = np.concatenate(groups)
        pieces = from_labels(_flat_zones(planes, self.tolerance))
        kept = pieces.areas >= self.min_share * pieces.labels.size
        kept[pieces.areas.argmax()] = True
        patches = absorbed(pieces, planes.transpose(1, 2, 0), kept)
        if patches.labels.shape == picture.shape:
            return patches
        size = picture.shape[::-1]
        return Patches(cv2.resize(patches.labels, size, interpolation=cv2.INTER_NEAREST_EXACT))


def cartoon(image: Any, patcher: Patcher | None = None) -> Array:
    """The image with each patch, by default `Cartoon`'s, in its mean colour: float32, 0 to 1."""
    picture = as_picture(image)
    patches = (patcher or Cartoon()).divide(picture)
    painted = patches.paint(patches.mean(picture.pixels))
    return painted[..., 0] if np.ndim(image) == 2 else painted


def _flat_zones(planes: Array, tolerance: float) -> Array:
    """0 where a pixel is within `tolerance` of its neighbours; elsewhere a label of its own."""
    steep = np.zeros(planes.shape[1:], bool)
    for marks, values in (steep, planes), (steep.T, planes.transpose(0, 2, 1)):
        steps = np.square(np.diff(values, axis=1)).sum(axis=0) > tolerance * tolerance
        marks[1:] |= steps
        marks[:-1] |= steps
    zones: Array = steep * np.arange(1, steep.size + 1).reshape(steep.shape)
    return zones

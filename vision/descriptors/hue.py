"""The robust hue histogram of van de Weijer and Schmid."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import convolve1d

from vision._types import Array
from vision.descriptors.base import Descriptor
from vision.descriptors.coding import root_shares
from vision.patches import Patches
from vision.picture import Picture

N_HUES = 30
SMOOTHING = np.convolve([0.25, 0.5, 0.25], [0.25, 0.5, 0.25])
TRACE = 1e-8  # of every hue, so that a grey patch is uniform and no bin is empty
GREY_LEVEL = 0.002


@dataclass(eq=False)
class Hue(Descriptor):
    """Square roots of the 30-bin hue histogram.

    Every bin starts from a little saturation, so the duller a patch, the flatter its histogram.
    """

    def describe(self, picture: Picture, patches: Patches) -> Array:
        return root_shares(picture.shared(_saturation_by_hue, patches) + np.float32(GREY_LEVEL))


def hue_histograms(picture: Picture, patches: Patches) -> Array:
    """Hues weighted by saturation, smoothed, shaped (patches, 30). Positive; rows sum to 1."""
    sums = picture.shared(_saturation_by_hue, patches) + np.float32(TRACE)
    histograms: Array = sums / sums.sum(axis=1, keepdims=True)
    return histograms


def _saturation_by_hue(picture: Picture, patches: Patches) -> Array:
    """Each patch's mean saturation, spread over the hues."""
    # The length of this opponent-colour vector is sqrt(2/3 (R² + G² + B² - RG - RB - GB)).
    red, green, blue = cv2.split(picture.rgb)
    saturation, hue = cv2.cartToPolar(
        ((red - blue) + (green - blue)) * np.float32(6**-0.5), (red - green) * np.float32(2**-0.5)
    )
    bins = np.minimum((hue * np.float32(N_HUES / (2 * np.pi))).astype(np.int32), N_HUES - 1)
    sizes = patches.areas if patches.support is None else patches.support.sum(axis=1)
    means = patches.histogram(bins, N_HUES, saturation) / sizes.astype(np.float32)[:, None]
    smooth: Array = convolve1d(means, SMOOTHING, axis=1, mode="wrap")
    return smooth

"""The robust hue histogram of van de Weijer and Schmid, by which patches are compared."""

import cv2
import numpy as np

from vision._types import Array
from vision.patches.base import Patches
from vision.picture import Picture

N_HUES = 30
SMOOTHING = np.convolve([0.25, 0.5, 0.25], [0.25, 0.5, 0.25])
TRACE = 1e-8  # of every hue, so that a grey patch is uniform and no bin is empty


def hue_histograms(picture: Picture, patches: Patches) -> Array:
    """Hues weighted by saturation, smoothed, shaped (patches, 30). Positive; rows sum to 1."""
    sums = picture.shared(saturation_by_hue, patches) + np.float32(TRACE)
    histograms: Array = sums / sums.sum(axis=1, keepdims=True)
    return histograms


def saturation_by_hue(picture: Picture, patches: Patches) -> Array:
    """Each patch's mean saturation, spread over the hues."""
    from scipy.ndimage import convolve1d

    # The length of this opponent-colour vector is sqrt(2/3 (R² + G² + B² - RG - RB - GB)).
    red, green, blue = cv2.split(picture.rgb)
    saturation, hue = cv2.cartToPolar(
        ((red - blue) + (green - blue)) * np.float32(6**-0.5), (red - green) * np.float32(2**-0.5)
    )
    bins = np.minimum((hue * np.float32(N_HUES / (2 * np.pi))).astype(np.int32), N_HUES - 1)
    means = patches.histogram(bins, N_HUES, saturation) / patches.totals.astype(np.float32)[:, None]
    smooth: Array = convolve1d(means, SMOOTHING, axis=1, mode="wrap")
    return smooth

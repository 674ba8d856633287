"""The robust hue histogram of van de Weijer and Schmid."""

import cv2
import numpy as np
from scipy.ndimage import convolve1d

from vision._types import Array
from vision.patches import Patches
from vision.picture import Picture

N_HUES = 30
SMOOTHING = np.convolve([0.25, 0.5, 0.25], [0.25, 0.5, 0.25])
# A trace of every hue, so that a grey patch is uniform and no bin is empty.
TRACE = 1e-6


def hue_histograms(picture: Picture, patches: Patches) -> Array:
    """Hues weighted by saturation, smoothed, shaped (patches, 30). Positive; rows sum to 1."""
    red, green, blue = cv2.split(picture.rgb)
    # The length of this opponent-colour vector is sqrt(2/3 (R² + G² + B² - RG - RB - GB)).
    saturation, hue = cv2.cartToPolar(
        ((red - blue) + (green - blue)) * np.float32(6**-0.5), (red - green) * np.float32(2**-0.5)
    )
    bins = np.minimum((hue * np.float32(N_HUES / (2 * np.pi))).astype(np.int32), N_HUES - 1)
    sums = patches.histogram(bins, N_HUES, saturation)
    smooth = convolve1d(sums, SMOOTHING, axis=1, mode="wrap") + np.float32(TRACE)
    histograms: Array = smooth / smooth.sum(axis=1, keepdims=True)
    return histograms

"""How likely each pixel is to lie between two objects."""

from typing import Any

import cv2
import numpy as np

from vision._types import Array
from vision.patches.keypoints import shrunk
from vision.picture import Picture, as_picture


def boundary_probability(image: Any) -> Array:
    """Float32 from 0 to 1, shaped (height, width). Computed once for a `Picture`."""
    return as_picture(image).shared(_boundary_probability)


def _boundary_probability(picture: Picture) -> Array:
    g = cv2.GaussianBlur(picture.grey, (0, 0), 1.5)
    return 1 - np.exp(-3 * cv2.magnitude(cv2.Sobel(g, -1, 1, 0), cv2.Sobel(g, -1, 0, 1)))

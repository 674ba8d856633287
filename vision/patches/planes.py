"""Small operations on single channels, which OpenCV takes whatever their number in the image."""

import math

import cv2
import numpy as np

from vision._types import Array


def shrunk(plane: Array, pixels: int) -> Array:
    """The plane, averaged down to about `pixels` if it has more."""
    height, width = plane.shape
    scale = math.sqrt(pixels / plane.size)
    if scale >= 1:
        return plane
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(plane, size, interpolation=cv2.INTER_AREA)


def shrunk_planes(channels: Array, pixels: int) -> Array:
    """A copy of (height, width, d) channels, each `shrunk`, with the channels first."""
    return np.ascontiguousarray([shrunk(plane, pixels) for plane in channels.transpose(2, 0, 1)])


def blurred(plane: Array, sigma: float) -> Array:
    size = 2 * math.ceil(2.5 * sigma) + 1
    return cv2.GaussianBlur(plane, (size, size), sigma)


def slopes(plane: Array) -> tuple[Array, Array]:
    """The change per pixel along the rows and down the columns."""
    return cv2.Sobel(plane, -1, 1, 0, scale=1 / 8), cv2.Sobel(plane, -1, 0, 1, scale=1 / 8)


def squared_slope(plane: Array) -> Array:
    along, down = slopes(plane)
    squares: Array = along * along + down * down
    return squares


def brightness_and_colour(channels: Array, pixels: int) -> tuple[Array, Array]:
    """`shrunk_planes` in two groups. Three channels are taken to have brightness first.

    Otherwise brightness is the mean and colour is what remains, scaled to weigh as two channels.
    """
    planes = shrunk_planes(channels, pixels)
    if len(planes) in (1, 3):
        return planes[:1], planes[1:]
    brightness = planes.mean(axis=0, keepdims=True)
    return brightness, (planes - brightness) * math.sqrt(2 / len(planes))

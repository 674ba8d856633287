"""How likely each pixel is to lie between two objects."""

from typing import Any

import cv2
import numpy as np

from vision._types import Array
from vision.patches.planes import blurred, brightness_and_colour, slopes, squared_slope
from vision.picture import Picture, as_picture

WORKING_PIXELS = 1_000_000


def boundary_probability(image: Any) -> Array:
    """From gradients of brightness, colour and texture: float32 from 0 to 1, (height, width).

    It is a score with fixed weights, not a calibrated probability. A `Picture` computes it once.
    """
    return as_picture(image).shared(_boundary_probability)


def _boundary_probability(picture: Picture) -> Array:
    brightness, colour = brightness_and_colour(picture.colours, WORKING_PIXELS)
    # Sharp gradients place a boundary; the wider cues tell it from the inside of a texture.
    score = 0.1 * _sharpness(brightness) + 0.3 * _separation(brightness, sigma=2, noise=4)
    score += _texture_gradient(brightness[0], sigma=4)
    if len(colour):
        score += 0.15 * _sharpness(colour) + 0.6 * _separation(colour, sigma=3, noise=2)
    probability: Array = 1 - np.exp(-2 * score * score)
    if probability.shape == picture.shape:
        return probability
    return cv2.resize(probability, picture.shape[::-1])


def _sharpness(planes: Array) -> Array:
    sharpness: Array = np.log(1 + np.sqrt(sum(squared_slope(blurred(p, 0.8)) for p in planes)))
    return sharpness


def _separation(planes: Array, sigma: float, noise: float) -> Array:
    """The share of the variance in a Gaussian window that lies between its two sides."""
    means = [blurred(plane, sigma) for plane in planes]
    variance = blurred(np.square(planes).sum(axis=0), sigma) - sum(mean * mean for mean in means)
    explained = sum(map(squared_slope, means)) * sigma**2
    share: Array = explained / (np.maximum(variance, 0) + noise**2)
    return share


def _texture_gradient(plane: Array, sigma: float) -> Array:
    """How fast the local mean of log edge energy changes, over four orientations."""
    along, down = slopes(plane)
    responses = along, down, (along + down) * 0.5**0.5, (along - down) * 0.5**0.5
    energies = (blurred(np.log(np.abs(response) + 0.5), sigma) for response in responses)
    gradient: Array = np.sqrt(sum(map(squared_slope, energies)) / len(responses)) * sigma
    return gradient

"""How likely each pixel is to lie between two objects."""

from collections.abc import Iterator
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


def edge_energies(plane: Array) -> Iterator[Array]:
    """Texture: the log size of the slope of a plane from 0 to 100, in four directions."""
    along, down = slopes(plane)
    for x, y in (1, 0), (0, 1), (0.5**0.5, 0.5**0.5), (0.5**0.5, -(0.5**0.5)):
        yield np.log(np.abs(x * along + y * down) + 0.5)


def _boundary_probability(picture: Picture) -> Array:
    brightness, colour = brightness_and_colour(picture.colours, WORKING_PIXELS)
    # Slopes place a boundary; the wider cues tell it from the inside of a texture.
    steepness = _steepness(brightness)
    score = 0.1 * np.log(1 + steepness) + 0.3 * _separation(brightness, sigma=2, noise=4)
    score += _texture_gradient(brightness[0], sigma=4)
    if len(colour):
        colour_steepness = _steepness(colour)
        score += 0.15 * np.log(1 + colour_steepness) + 0.6 * _separation(colour, sigma=3, noise=2)
        steepness = np.sqrt(steepness**2 + colour_steepness**2)
    # The wide cues smear a boundary, so pixels beside a steeper one are damped.
    ridge = blurred(steepness, 0.7) + 0.3
    thinning = ridge / cv2.dilate(ridge, np.ones((5, 5), np.uint8))
    probability: Array = thinning * (1 - np.exp(-2 * score * score))
    if probability.shape == picture.shape:
        return probability
    return cv2.resize(probability, picture.shape[::-1])


def _steepness(planes: Array) -> Array:
    steepness: Array = np.sqrt(sum(squared_slope(blurred(plane, 0.8)) for plane in planes))
    return steepness


def _separation(planes: Array, sigma: float, noise: float) -> Array:
    """The share of the variance in a Gaussian window that lies between its two sides."""
    means = [blurred(plane, sigma) for plane in planes]
    variance = blurred(np.square(planes).sum(axis=0), sigma) - sum(mean * mean for mean in means)
    explained = sum(map(squared_slope, means)) * sigma**2
    share: Array = explained / (np.maximum(variance, 0) + noise**2)
    return share


def _texture_gradient(plane: Array, sigma: float) -> Array:
    squares = [squared_slope(blurred(energy, sigma)) for energy in edge_energies(plane)]
    gradient: Array = np.sqrt(sum(squares) / len(squares)) * sigma
    return gradient

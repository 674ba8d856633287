"""The bank of 39 filters on brightness: at three scales, six even, six odd and one radial."""

from functools import cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import dawsn

from vision._types import Array
from vision.descriptors.coding import runs
from vision.picture import Picture

STRIDE = 2
SPACINGS = (1, 2, 3)  # pixels between a kernel's taps, at each scale
BLUR = 0.4  # in taps, against aliasing where they skip pixels
N_ORIENTATIONS = 6
RADIUS = 3  # in taps, as is SIGMA
SIGMA = 0.6
ELONGATION = 2.5
FAINT = 0.002  # responses count linearly below this contrast and logarithmically above


def filter_strengths(picture: Picture) -> Array:
    """The responses' compressed magnitudes, so that faint textures differ as much as bold ones."""
    strengths = filter_responses(picture)
    np.abs(strengths, out=strengths)
    strengths *= np.float32(1 / FAINT)
    strengths += 1
    return np.log(strengths, out=strengths)


def filter_responses(picture: Picture) -> Array:
    """Responses at every second row and column, shaped (39, rows, columns)."""
    grey, kernels = picture.grey, filter_kernels()
    responses = np.empty((len(SPACINGS), len(kernels), *grey[::STRIDE, ::STRIDE].shape), np.float32)
    for spacing, out in zip(SPACINGS, responses, strict=True):
        smooth = cv2.GaussianBlur(grey, (0, 0), BLUR * spacing) if spacing > 1 else grey
        _correlate(smooth, kernels, spacing, out)
    return responses.reshape(-1, *responses.shape[2:])


@cache
def filter_kernels() -> Array:
    """One scale's kernels, shaped (13, size, size), with zero mean and unit absolute sum."""
    y, x = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1] / SIGMA
    angles = np.pi * np.arange(N_ORIENTATIONS)[:, None, None] / N_ORIENTATIONS
    along = x * np.cos(angles) + y * np.sin(angles)
    across = y * np.cos(angles) - x * np.sin(angles)
    length = np.exp(-((along / ELONGATION) ** 2) / 2)
    even, odd = quadrature_pair(across)
    inner, outer = (np.exp(-(x**2 + y**2) / (2 * width**2)) for width in (1, 2))
    radial = inner / inner.sum() - outer / outer.sum()
    kernels = np.concatenate([even * length, odd * length, [radial]])
    kernels -= kernels.mean(axis=(1, 2), keepdims=True)
    kernels /= np.abs(kernels).sum(axis=(1, 2), keepdims=True)
    return kernels.astype(np.float32)


def quadrature_pair(y: Array) -> tuple[Array, Array]:
    """A Gaussian's second derivative, and its Hilbert transform through Dawson's integral."""
    odd = (2 * (y**2 - 1) * dawsn(y / 2**0.5) - 2**0.5 * y) / np.sqrt(np.pi)
    return (y**2 - 1) * np.exp(-(y**2) / 2), odd


def _correlate(plane: Array, kernels: Array, spacing: int, out: Array) -> None:
    """One matrix product applies all the kernels to a strip of windows."""
    margin = RADIUS * spacing
    padded = cv2.copyMakeBorder(plane, margin, margin, margin, margin, cv2.BORDER_REFLECT)
    windows = sliding_window_view(padded, (2 * margin + 1, 2 * margin + 1))
    taps = windows[::STRIDE, ::STRIDE, ::spacing, ::spacing].transpose(2, 3, 0, 1)
    weights = kernels.reshape(len(kernels), -1)
    for rows in runs(out.shape[1], weights.shape[1] * out.shape[2]):
        strip = weights @ taps[:, :, rows].reshape(weights.shape[1], -1)
        out[:, rows] = strip.reshape(len(kernels), -1, out.shape[2])

"""The way back from a shrunken image to the original, along its edges."""

from itertools import product

import numpy as np

from vision._types import Array
from vision.descriptors.coding import runs

NOISE = 0.03  # of each channel's range: where colours differ less, the nearest pixel wins


def likest_pixels(image: Array, small: Array) -> Array:
    """For each pixel of `image`, the flat index of the most alike of the four around it in `small`.

    Both are shaped (height, width, channels), and hold values on the same scale.
    """
    small = small.astype(np.float32)
    (height, width, n), spans = image.shape, np.ptp(small, axis=(0, 1))
    weights = 1 / np.where(spans > 0, NOISE * spans, np.inf) ** 2 / n
    down, along = _sides(height, len(small)), _sides(width, small.shape[1])
    found = np.zeros((height, width), np.int32)
    for strip in runs(height, width * n):
        pixels, least = image[strip].astype(np.float32), np.full(found[strip].shape, np.inf, "f4")
        for (rows, row_costs), (columns, column_costs) in product(down, along):
            differences = small[rows[strip]].take(columns, axis=1)
            differences -= pixels
            costs = np.square(differences, out=differences) @ weights
            costs += row_costs[strip, None] + column_costs
            np.copyto(
                found[strip], rows[strip, None] * small.shape[1] + columns, where=costs < least
            )
            np.minimum(least, costs, out=least)
    return found


def _sides(size: int, small_size: int) -> list[tuple[Array, Array]]:
    """Along one axis, the small pixels before and after each pixel, and their squared distances."""
    places = (np.arange(size) + 0.5) * small_size / size - 0.5
    sides = [side.clip(0, small_size - 1) for side in (np.floor(places), np.ceil(places))]
    return [(side.astype(np.int32), np.square(side - places, dtype="f4")) for side in sides]

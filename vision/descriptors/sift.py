"""SIFT descriptors: at patches' centres, and upright at keypoints."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vision._types import Array
from vision.descriptors.base import Descriptor
from vision.descriptors.coding import root_shares
from vision.patches import Patches
from vision.patches.keypoints import grey_bytes, sift_keypoints
from vision.picture import Picture

LENGTH = 128
BASE_SIZE = 3.2  # OpenCV's size for a keypoint in the first layer of octave 0
LAYERS = 3  # in an octave


@dataclass(eq=False)
class Sift(Descriptor):
    """Square roots of the shares of the 128 gradient bins at each patch's centre.

    A patch made around a keypoint takes that keypoint's scale and orientation. Any other is
    upright, over a square twice as wide as the patch.
    """

    def describe(self, picture: Picture, patches: Patches) -> Array:
        descriptors = np.empty((patches.count, LENGTH), np.float32)
        missing = np.ones(patches.count, bool)
        # Keypoints lie on whole pixels, so most grids need no search for them.
        if patches.around_points and (patches.centres % 1 == 0).all(axis=1).any():
            positions, found = picture.shared(sift_keypoints)
            keys, first = np.unique(positions @ [1, 1j], return_index=True)
            centres = patches.centres @ [1, 1j]
            missing = ~np.isin(centres, keys)
            descriptors[~missing] = found[first[np.searchsorted(keys, centres[~missing])]]
        if missing.any():
            widths = 2 * np.sqrt(patches.areas[missing])
            descriptors[missing] = _upright_at(picture, patches.centres[missing], widths)
        return root_shares(descriptors)


def upright_keypoints(picture: Picture) -> tuple[Array, Array]:
    """Like `sift_keypoints`, but each keypoint once and not turned to its own orientation."""
    grey = picture.shared(grey_bytes)
    found = cv2.SIFT.create().detect(grey)
    points = sorted({(point.pt[0], point.pt[1], point.size, point.octave) for point in found})
    positions = np.array(points).reshape(-1, 4)[:, 1::-1] * np.divide(picture.shape, grey.shape)
    return positions.astype(np.float32), _upright(grey, points)


def _upright_at(picture: Picture, centres: Array, widths: Array) -> Array:
    grey = picture.shared(grey_bytes)
    shrinkage = np.divide(grey.shape, picture.shape)
    rows, columns = ((centres + 0.5) * shrinkage - 0.5).T
    # OpenCV's four bins each span 1.5 sizes. It reads the level of blur from the packed octave.
    sizes = np.maximum(widths * shrinkage.min() / 6, 1)
    top_level = LAYERS * int(np.log2(min(grey.shape)))
    levels = np.rint(LAYERS * np.log2(sizes / BASE_SIZE)).clip(0, top_level).astype(int)
    octaves = levels // LAYERS | levels % LAYERS << 8
    return _upright(grey, list(zip(columns, rows, sizes, octaves.tolist(), strict=True)))


def _upright(grey: Array, points: Sequence[tuple[float, float, float, int]]) -> Array:
    """Descriptors at (column, row, size, packed octave)."""
    if not points:
        return np.empty((0, LENGTH), np.float32)
    keypoints = [cv2.KeyPoint(x, y, size, 0, 0, octave) for x, y, size, octave in points]
    return cv2.SIFT.create().compute(grey, keypoints)[1]

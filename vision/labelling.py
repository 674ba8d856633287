"""One image as a model sees it, and the way from its patches back to its pixels."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from vision._types import Array
from vision.intensities import resized
from vision.models import Model, Scene
from vision.patches import Patches
from vision.picture import Picture


@dataclass(eq=False)
class Labelling:
    """`picture` and `patches` are at the working size; the methods answer at the size of `image`."""

    name: str
    image: Array
    picture: Picture
    patches: Patches
    scene: Scene
    model: Model
    trained: Array  # the class of each of the model's columns
    n_classes: int

    @cached_property
    def patch_probabilities(self) -> Array:
        """Shaped (patches, classes)."""
        found = np.zeros((self.patches.count, self.n_classes), np.float32)
        found[:, self.trained] = self.model.predict_proba([self.scene])[0]
        return found

    def labels(self) -> Array:
        """Class indices shaped (height, width)."""
        by_patch = self.trained[self.model.predict([self.scene])[0]].astype(np.int16)
        return enlarged_labels(self.patches.paint(by_patch), self.image.shape[:2])

    def probabilities(self) -> Array:
        """Shaped (height, width, classes)."""
        return resized(self.patches.paint(self.patch_probabilities), self.image.shape[:2])


def enlarged_labels(labels: Array, shape: tuple[int, ...]) -> Array:
    """With smooth outlines in place of steps."""
    if labels.shape == shape:
        return labels
    found, strongest = np.zeros(shape, np.int16), np.zeros(shape, np.uint8)
    for label in np.unique(labels).tolist():
        share = cv2.GaussianBlur((labels == label) * np.uint8(255), (3, 3), 0.6)
        share = cv2.resize(share, shape[::-1], interpolation=cv2.INTER_LINEAR)
        np.putmask(found, share > strongest, label)
        np.maximum(strongest, share, out=strongest)
    return found

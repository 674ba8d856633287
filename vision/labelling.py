"""One image as a model sees it, and the way from its patches back to its pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from vision._types import Array
from vision.intensities import resized
from vision.models import Model, NeuralCRF, Scene
from vision.patches import Patches
from vision.picture import Picture


@dataclass(eq=False)
class Labelling:
    """`picture` and `patches` are at the working size; the methods answer at that of `image`."""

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
        classes = self.trained.astype(np.int16)
        if self._by_pixel is None:
            found = self.patches.paint(classes[self.model.predict([self.scene])[0]])
            return enlarged_labels(found, self.image.shape[:2])
        return classes.take(likeliest(self._by_pixel, self.image.shape[:2]))

    def probabilities(self) -> Array:
        """Shaped (height, width, classes)."""
        if self._by_pixel is None:
            return resized(self.patches.paint(self.patch_probabilities), self.image.shape[:2])
        found = np.zeros((*self.picture.shape, self.n_classes), np.float32)
        found[..., self.trained] = self._by_pixel
        return resized(found, self.image.shape[:2])

    @cached_property
    def _by_pixel(self) -> Array | None:
        """The trained classes' probabilities at the working size, if the model goes to pixels."""
        stage = self.model.pixels if isinstance(self.model, NeuralCRF) else None
        if stage is None:
            return None
        return stage(self.picture, self.patches, self.patch_probabilities[:, self.trained])


def likeliest(probabilities: Array, shape: tuple[int, ...]) -> Array:
    """Each pixel's best class at a larger size."""
    return _enlarged(probabilities.argmax(axis=2), lambda k: probabilities[..., k], shape)


def enlarged_labels(labels: Array, shape: tuple[int, ...]) -> Array:
    """With smooth outlines in place of steps."""

    def blurred(label: int) -> Array:
        share: Array = (labels == label) * np.uint8(255)
        return cv2.GaussianBlur(share, (3, 3), 0.6)

    return _enlarged(labels, blurred, shape)


def _enlarged(labels: Array, share_of: Callable[[int], Array], shape: tuple[int, ...]) -> Array:
    """Enlarges one class's shares at a time, and keeps the strongest."""
    if labels.shape == shape:
        return labels
    first, *others = np.flatnonzero(np.bincount(labels.ravel())).tolist()
    found, strongest = np.full(shape, first, np.int16), resized(share_of(first)[..., None], shape)
    for label in others:
        share = resized(share_of(label)[..., None], shape)
        np.putmask(found, share > strongest, label)
        np.maximum(strongest, share, out=strongest)
    return found

"""One image as a model sees it, and the way from its patches back to its pixels."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from vision._types import Array
from vision.intensities import resized
from vision.models import Model, NeuralCRF, PixelModel, Scene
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
        stage = pixel_model(self.model)
        if stage is None:
            return None
        return stage(self.picture, self.patches, self.patch_probabilities[:, self.trained])


def pixel_model(model: Model) -> PixelModel | None:
    return model.pixels if isinstance(model, NeuralCRF) else None


def likeliest(probabilities: Array, shape: tuple[int, ...]) -> Array:
    """Each pixel's best class at a larger size, enlarging only one class at a time."""
    best: Array = probabilities.argmax(axis=2)
    if best.shape == shape:
        return best
    found, strongest = np.zeros(shape, np.int16), np.zeros(shape, np.float32)
    for label in np.flatnonzero(np.bincount(best.ravel())).tolist():
        share = resized(probabilities[..., label, None], shape)[..., 0]
        np.putmask(found, share > strongest, label)
        np.maximum(strongest, share, out=strongest)
    return found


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

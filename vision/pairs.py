"""Images with their masks, read and checked one pair at a time."""

from typing import Any, NamedTuple

import numpy as np

from vision._types import Array
from vision.datasets import Legend
from vision.errors import VisionError
from vision.jobs import Item, items_of
from vision.picture import checked_image


class Pair(NamedTuple):
    image: Item
    mask: Item
    legend: Legend
    is_indexed: bool  # a mask of whole numbers holds class indices already

    def read(self) -> tuple[Array, Array]:
        """The image shaped (height, width, channels), and its class indices."""
        array, truth = checked_image(self.image.read(), self.image.name), self.truth()
        if truth.shape != array.shape[:2]:
            raise VisionError(
                f"{self.mask.name} has shape {truth.shape}, "
                f"but {self.image.name} has {array.shape[:2]}"
            )
        return array, truth

    def truth(self) -> Array:
        mask = self.mask.read()
        if self.is_indexed and np.ndim(mask) == 2:
            return self.legend.checked(mask)
        return self.legend.decode(mask, self.mask.name)


def pairs_of(images: Any, masks: list[Item], legend: Legend, is_indexed: bool) -> list[Pair]:
    items = items_of(images, "image")
    if not 0 < len(items) == len(masks):
        raise VisionError(f"there are {len(items)} images and {len(masks)} masks")
    return [Pair(*both, legend, is_indexed) for both in zip(items, masks, strict=True)]

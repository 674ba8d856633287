"""The part that describes patches by numbers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any, Self

import numpy as np

from fgraph.threads import one_blas_thread
from vision._types import Array
from vision.part import Part
from vision.patches import Patches
from vision.patches.base import matched
from vision.picture import Picture


class Reach(IntEnum):
    """What a column is about. A model may find that some reaches mislead on a data set."""

    PATCH = 0
    REGION = 1
    IMAGE = 2
    PLACE = 3


class Descriptor(Part, ABC):
    """One that has something to learn, without labels, overrides `sample` and `learn`."""

    def fit(self, images: Iterable[Any], patches: Iterable[Patches]) -> Self:
        rng, all_patches = np.random.default_rng(0), list(patches)
        pairs = zip(images, all_patches, strict=True)
        with one_blas_thread():
            self.learn([self.sample(*matched(*pair), len(all_patches), rng) for pair in pairs])
        return self

    def __call__(self, image: Any, patches: Patches) -> Array:
        return self.describe(*matched(image, patches))

    def sample(
        self, picture: Picture, patches: Patches, n_images: int, rng: np.random.Generator
    ) -> Any:
        """The little that `learn` needs from one of `n_images` images. Must not change `self`."""
        return None

    def learn(self, samples: Sequence[Any]) -> None:
        """Sets attributes, whose names end with an underscore, from every image's sample."""

    def reaches(self, width: int) -> Array:
        """The `Reach` of each of the `width` columns."""
        return np.full(width, Reach.PATCH)

    @abstractmethod
    def describe(self, picture: Picture, patches: Patches) -> Array:
        """Finite float32 shaped (patches, d). Must not change `self`."""

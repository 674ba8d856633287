"""All that a model sees of an image, and the part that labels it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from vision._types import Array
from vision.part import Part
from vision.patches import Patches
from vision.picture import Picture
from vision.structure import Links

# Given `work` and an array for each training image, the list of each image's
# work(picture, patches, array, mask). The mask holds the model's columns, and -1 for unlabelled.
Revisit = Callable[[Callable[[Picture, Patches, Array, Array], Any], Sequence[Array]], list[Any]]


@dataclass(frozen=True, eq=False)
class Scene:
    """An image without its pixels: a row per patch in each array."""

    blocks: tuple[Array, ...]  # one per descriptor
    links: Links
    areas: Array
    centres: Array
    shape: tuple[int, int]
    reaches: Array | None = None  # each column's `Reach`; by default all are of the patch

    @property
    def features(self) -> Array:
        return np.concatenate(self.blocks, axis=1)


class Model(Part, ABC):
    """Learns to give patches a class."""

    # Whether it can learn a class that is the commonest in no patch.
    learns_from_shares: ClassVar[bool] = False

    @abstractmethod
    def fit(self, scenes: Sequence[Scene], counts: Sequence[Array], progress: bool = False) -> Self:
        """`counts` holds each scene's `Patches.class_counts`. Every class has a labelled patch."""

    @abstractmethod
    def predict_proba(self, scenes: Sequence[Scene]) -> list[Array]:
        """For each scene, probabilities shaped (patches, classes)."""

    def predict(self, scenes: Sequence[Scene]) -> list[Array]:
        return [probabilities.argmax(axis=1) for probabilities in self.predict_proba(scenes)]

    @property
    def n_features(self) -> int:
        """The columns that it has learnt from. Optional: only built-in models are asked."""
        raise AttributeError(f"{type(self).__name__} does not say how many features it takes")

    def fit_with_pixels(
        self,
        scenes: Sequence[Scene],
        counts: Sequence[Array],
        revisit: Revisit,
        progress: bool,
        n_jobs: int | None,
    ) -> Self:
        """A `Segmenter` calls this and the next. Override both to label single pixels."""
        return self.fit(scenes, counts, progress)

    def predict_pixels(self, picture: Picture, patches: Patches, scene: Scene) -> Array | None:
        """Probabilities shaped (height, width, classes), or None to have whole patches painted."""
        return None

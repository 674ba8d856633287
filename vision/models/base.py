"""All that a model sees of an image, and the part that labels it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from vision._types import Array
from vision.part import Part
from vision.structure import Links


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

    @abstractmethod
    def fit(self, scenes: Sequence[Scene], counts: Sequence[Array], progress: bool = False) -> Self:
        """`counts` holds each scene's `Patches.class_counts`. Every class has a labelled patch."""

    @abstractmethod
    def predict_proba(self, scenes: Sequence[Scene]) -> list[Array]:
        """For each scene, probabilities shaped (patches, classes)."""

    def predict(self, scenes: Sequence[Scene]) -> list[Array]:
        return [probabilities.argmax(axis=1) for probabilities in self.predict_proba(scenes)]

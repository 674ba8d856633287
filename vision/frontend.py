"""From images to scenes: everything that comes before a model."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from vision.descriptors import Descriptor
from vision.errors import VisionError
from vision.intensities import Extent, Intensities, extent_of
from vision.jobs import Item, for_each
from vision.models import Scene
from vision.part import Part, check_count
from vision.patches import Patcher, Patches
from vision.picture import Picture
from vision.structure import Structure

_MOST_SAMPLED_IMAGES = 100


@dataclass(eq=False)
class FrontEnd(Part):
    """Images larger than the training images, or than `most_pixels`, are shrunk to that first."""

    patches: Patcher
    descriptors: Sequence[Descriptor]
    structure: Structure
    most_pixels: int = 150_000

    def __post_init__(self) -> None:
        check_count("most_pixels", self.most_pixels)
        if not isinstance(self.descriptors, list | tuple) or not self.descriptors:
            raise VisionError("descriptors must be a list of at least one Descriptor")
        kinds = [Patcher, Structure] + [Descriptor] * len(self.descriptors)
        for part, kind in zip(
            [self.patches, self.structure, *self.descriptors], kinds, strict=True
        ):
            if not isinstance(part, kind):
                raise VisionError(f"expected a {kind.__name__}, not {part!r}")

    def fitted(self, images: Sequence[Item], n_jobs: int | None, progress: bool) -> "FrontEnd":
        """A copy that has learnt, without labels, from images spread over the list."""
        self = copy.deepcopy(self)
        extents = list(for_each(_extent, images, n_jobs=n_jobs))
        self.intensities_ = Intensities.of(
            extents, [item.name for item in images], self.most_pixels
        )
        learners = [part for part in self.descriptors if type(part).learn is not Descriptor.learn]
        if learners:
            chosen = np.unique(
                np.linspace(0, len(images) - 1, _MOST_SAMPLED_IMAGES).round().astype(int)
            )
            sample, taken = (
                partial(self._sample, learners, len(chosen)),
                [images[i] for i in chosen],
            )
            samples = list(
                for_each(
                    sample, taken, chosen.tolist(), n_jobs=n_jobs, progress=progress and "sampling"
                )
            )
            learnt = for_each(_learn, learners, list(zip(*samples, strict=True)), n_jobs=n_jobs)
            for part, result in zip(learners, list(learnt), strict=True):
                part.knowing(result)  # on a cluster, the result is a copy
        return self

    def picture(self, image: Any, name: str) -> Picture:
        return self.intensities_.picture(image, name)

    def scene(self, picture: Picture, name: str = "the image") -> tuple[Scene, Patches]:
        patches = self.patches(picture)
        blocks = tuple(np.asarray(part(picture, patches), np.float32) for part in self.descriptors)
        for part, block in zip(self.descriptors, blocks, strict=True):
            if block.ndim != 2 or len(block) != patches.count or not np.isfinite(block).all():
                raise VisionError(
                    f"{name}: {type(part).__name__} must give each patch a row of finite numbers"
                )
        links = self.structure(picture, patches)
        reaches = np.concatenate(
            [part.reaches(b.shape[1]) for part, b in zip(self.descriptors, blocks, strict=True)]
        )
        return Scene(blocks, links, patches.areas, patches.centres, picture.shape, reaches), patches

    def _sample(
        self, learners: list[Descriptor], n_images: int, image: Item, seed: int
    ) -> list[Any]:
        picture, rng = self.picture(image.read(), image.name), np.random.default_rng(seed)
        patches = self.patches(picture)
        return [part.sample(picture, patches, n_images, rng) for part in learners]


def _extent(image: Item) -> Extent:
    return extent_of(image.read(), image.name)


def _learn(part: Descriptor, samples: Sequence[Any]) -> Descriptor:
    part.learn(samples)
    return part

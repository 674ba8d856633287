"""One image as a model sees it, and the way from its patches back to its pixels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from joblib import parallel_config
from tqdm import tqdm

from vision._pipeline import tiles
from vision._pipeline.frontend import FrontEnd
from vision._pipeline.intensities import Reading
from vision._pipeline.scales import Scale
from vision._pipeline.sources import Window, shape_of, whole
from vision._types import Array
from vision.jobs import cached_property, for_each, n_threads
from vision.models import Model, PixelCRF, Scene
from vision.patches import Patches
from vision.patches.enlarging import enlarged_labels, likeliest
from vision.picture import Picture
from vision.resizing import resized, shrunk_shape

_TILES_PER_JOB = 4  # that wait in memory to be blended


@dataclass(eq=False)
class Labelling:
    """`picture` and `patches` are at the working size; the methods answer at that of `image`.

    Pixels without data get the label -1, and no probability for any class.
    """

    reading: Reading
    scale: Scale
    front_end: FrontEnd
    model: Model
    trained: Array  # the class of each of the model's columns
    n_classes: int

    @property
    def name(self) -> str:
        return self.reading.source.name

    @property
    def image(self) -> Array:
        pixels: Array = self.reading.source.pixels
        return pixels

    @cached_property
    def picture(self) -> Picture:
        return self.reading.picture(self.scale.shape)

    @cached_property
    def patches(self) -> Patches:
        return self.front_end.patches(self.picture)

    @cached_property
    def scene(self) -> Scene:
        return self.front_end.described(self.picture, self.patches, self.name)

    @cached_property
    def patch_probabilities(self) -> Array:
        """Shaped (patches, classes)."""
        if isinstance(self.model, PixelCRF) and self._by_pixel is not None:
            return self._of_all_classes(self.patches.mean(self._by_pixel))
        return self._of_all_classes(self.model.predict_proba([self.scene])[0])

    def labels(self, numbers: Array | None = None) -> Array:
        """Shaped (height, width): class indices, or each class's integer in `numbers`."""
        own, shape = self._numbers(numbers), self.image.shape[:2]
        if self._by_pixel is None:
            columns = self.patches.paint(self.model.predict([self.scene])[0])
            return self._cleared(enlarged_labels(columns, own, shape), -1)
        return self._cleared(likeliest(self._by_pixel, own, shape), -1)

    def probabilities(self) -> Array:
        """Shaped (height, width, classes)."""
        if self._by_pixel is None:
            found = self.patches.paint(self.patch_probabilities)
        else:
            found = self._of_all_classes(self._by_pixel)
        shape = self.image.shape[:2]
        return self._cleared(found if shape == self.picture.shape else resized(found, shape), 0)

    def bands(self, with_probabilities: bool) -> Iterator[tuple[Array, Array | None]]:
        """The labels and perhaps the probabilities, some rows at a time, from the top."""
        yield self.labels(), self.probabilities() if with_probabilities else None

    @cached_property
    def _by_pixel(self) -> Array | None:
        if isinstance(self.model, PixelCRF) and self.model.partner is None:
            return self.model.predict_picture(self.picture)
        return self.model.predict_pixels(self.picture, self.patches, self.scene)

    def _numbers(self, numbers: Array | None) -> Array:
        own = self.trained if numbers is None else numbers[self.trained]
        largest = self.n_classes if numbers is None else np.abs(numbers).max()
        return own.astype(np.result_type(np.int16, np.min_scalar_type(-largest - 1)))

    def _of_all_classes(self, of_trained: Array) -> Array:
        found = np.zeros((*of_trained.shape[:-1], self.n_classes), np.float32)
        found[..., self.trained] = of_trained
        return found

    def _cleared(self, band: Array, value: int, top: int = 0) -> Array:
        missing = self.reading.source.extent.missing(self.image[top : top + len(band)])
        if missing is not None:
            band[missing] = value
        return band


@dataclass(eq=False)
class Mosaic(Labelling):
    """An image that is labelled in overlapping tiles, anew by each call.

    `picture`, `patches` and `scene` are of an overview, which serves only to show the result.
    """

    n_jobs: int | None = None
    progress: bool = False

    @cached_property
    def windows(self) -> list[Window]:
        """The tiles, at the working size."""
        known = self.front_end.magnification
        if not known.is_tiled(self.scale.shape):
            return [whole(self.scale.shape)]
        return tiles.tiles_of(self.scale.shape, known.height, known.width)

    @cached_property
    def picture(self) -> Picture:
        known = self.front_end.magnification
        return self.reading.picture(shrunk_shape(self.scale.shape, known.height * known.width))

    @cached_property
    def patch_probabilities(self) -> Array:
        bands = tiles.rebanded(self._blended(), self.scale.shape, self.picture.shape)
        found = np.concatenate([band.probabilities() for band in bands])
        return self._of_all_classes(self.patches.mean(found))

    def labels(self, numbers: Array | None = None) -> Array:
        found = np.empty(self.image.shape[:2], self._numbers(numbers).dtype)
        for top, labels, _ in self._bands(numbers, False):
            found[top : top + len(labels)] = labels
        return found

    def probabilities(self) -> Array:
        found = np.empty((*self.image.shape[:2], self.n_classes), np.float32)
        for top, labels, probabilities in self._bands(None, True):
            found[top : top + len(labels)] = probabilities
        return found

    def bands(self, with_probabilities: bool) -> Iterator[tuple[Array, Array | None]]:
        return (band[1:] for band in self._bands(None, with_probabilities))

    def _bands(
        self, numbers: Array | None, with_probabilities: bool
    ) -> Iterator[tuple[int, Array, Array | None]]:
        top, own = 0, self._numbers(numbers)
        for band in tiles.rebanded(self._blended(), self.scale.shape, self.image.shape[:2]):
            labels, found = self._cleared(band.labels(own), -1, top), None
            if with_probabilities:
                found = self._of_all_classes(band.probabilities())
                found[labels < 0] = 0
            yield top, labels, found
            top += len(labels)

    def _blended(self) -> Iterator[Array]:
        title, count = f"tiles of {self.name}", len(self.windows)
        found = tqdm(self._tiles(), title, count, disable=not self.progress, leave=False)
        return tiles.blended(self.scale.shape, self.windows, found)

    def _tiles(self) -> Iterator[Array]:
        step = _TILES_PER_JOB * n_threads(self.n_jobs)
        for first in range(0, len(self.windows), step):
            some = self.windows[first : first + step]
            with parallel_config("threading"):  # the image is too large to send to a cluster
                found = list(for_each(self._tile, some, n_jobs=self.n_jobs))
            yield from found

    def _tile(self, window: Window) -> Array:
        reading, intensities, n = self.reading, self.front_end.intensities_, len(self.trained)
        # Large training images were cut into tiles under one range, so a mosaic must be too.
        if len(self.windows) > 1 and not self.front_end.magnification.is_tiled((intensities.area,)):
            reading = intensities.of_tile(reading, self.scale.shape, window)
        picture = reading.picture(self.scale.shape, window)
        if picture.missing is not None and picture.missing.all():
            return np.full((*shape_of(window), n), 1 / n, np.float32)
        if isinstance(self.model, PixelCRF) and self.model.partner is None:
            return self.model.predict_picture(picture)
        scene, patches = self.front_end.scene(picture, self.name)
        found = self.model.predict_pixels(picture, patches, scene)
        return patches.paint(self.model.predict_proba([scene])[0]) if found is None else found

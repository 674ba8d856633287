"""Learns from labelled images to label every pixel of new ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import methodcaller
from typing import Any, Self, TypeVar

import numpy as np

from vision._pipeline import presets, storage, volumes
from vision._pipeline.coupling import Coupling
from vision._pipeline.fitting import fitted_parts
from vision._pipeline.frontend import FrontEnd
from vision._pipeline.labelling import Labelling, Mosaic
from vision._pipeline.opening import lazy_source_of, source_of
from vision._pipeline.pairs import Pair, pairs_of, training_pairs
from vision._pipeline.scales import check_scale
from vision._pipeline.sources import Source
from vision._types import Array, FilePath
from vision.datasets import Images, Legend, Masks
from vision.descriptors import Descriptor
from vision.errors import VisionError
from vision.jobs import Item, for_each, items_of, n_threads
from vision.models import Model, NeuralCRF, PixelCRF
from vision.output import Scores, confusion
from vision.part import Part, check_fitted
from vision.patches import Patcher, majority
from vision.resolution import resized_mask
from vision.structure import Structure

T = TypeVar("T")
Scaling = float | str | None


@dataclass(eq=False)
class Segmenter(Part):
    """A preset names a choice of parts; any part that is given replaces the preset's.

    legend, ignore: as for `load_dataset`, whose masks bring their own.
    most_pixels: larger training images are shrunk to this while they are worked on.
    scale: the factor that resizes a new image to the training images' magnification, so 1 for a
        mosaic; or "fit", to take it as a whole. By default it is found from each image. The
        methods that label take it too.
    n_jobs: images worked on at once, by joblib; all cores by default.
    """

    preset: str = "default"
    patches: Patcher | None = None
    descriptors: Sequence[Descriptor] | None = None
    structure: Structure | None = None
    model: Model | None = None
    most_pixels: int | None = None
    legend: Any = None
    ignore: Any = None
    n_jobs: int | None = None
    progress: bool = False
    scale: Scaling = None

    def __post_init__(self) -> None:
        self.coupling_: Coupling | None = None  # of the slices of a volume
        check_scale(self.scale)
        self._parts()

    def fit(self, images: Any, masks: Any = None, *, strokes: Any = None) -> Self:
        """Masks are whole numbers or colours, shaped like their images; -1 is unlabelled.

        `strokes` stand in for them, or overrule them where both are given. They are as for
        `scribble`: 0, black and clear are unlabelled.
        """
        front_end, model = self._parts()
        pairs = training_pairs(images, masks, strokes, self.legend, self.ignore)
        legend = pairs[0].legend
        may_grow = not self.most_pixels
        fitted = fitted_parts(front_end, model, pairs, may_grow, self.n_jobs, self.progress)
        self.front_end_, self.model_, self.trained_ = fitted
        self.legend_, self.classes_ = legend, np.arange(len(legend))
        self.is_indexed_ = pairs[0].is_indexed or not legend.has_numbers
        if not self.is_indexed_:
            self.classes_ = legend.encode(self.classes_).astype(int)
        self.coupling_ = None
        self.coupling_ = volumes.validated(self.predict_proba, images, pairs, self.n_jobs)
        return self

    @property
    def held_out(self) -> Scores | None:
        """Scores on held-out training labels, at the working size; None if the model has none."""
        if (found := getattr(self._fitted().model_, "held_out_", None)) is None or not found.any():
            return None
        pixels = np.zeros((len(self.legend_),) * 2, np.int64)
        pixels[np.ix_(self.trained_, self.trained_)] = found
        return Scores(self.legend_.names, pixels)

    def predict(self, images: Any, *, scale: Scaling = None) -> list[Array]:
        """For each image, a mask in the training masks' own numbers, which are `classes_`.

        Pixels without data get -1.
        """
        labels = methodcaller("labels", self._fitted().classes_)
        return list(self.map(labels, images, scale=scale))

    def predict_proba(self, images: Any, *, scale: Scaling = None) -> list[Array]:
        """For each image, float32 shaped (height, width, classes); all 0 where it has no data."""
        return list(self.map(methodcaller("probabilities"), images, scale=scale))

    def evaluate(self, images: Any, masks: Any, *, scale: Scaling = None) -> Scores:
        """Accuracies and confusion matrices, over the labelled pixels and patches with data."""
        pairs = self.paired(images, masks)
        matrices = self._each(partial(self._confusions, scale, len(pairs)), pairs, "scoring")
        if self._volumes_in(images):
            named = {pair.image.name: pair for pair in pairs}
            matrices = self.map(
                lambda found: self._scored(found, named[found.name].read()[1]), images, scale=scale
            )
        return Scores(self.legend_.names, *reduce(np.add, matrices))

    def paired(self, images: Any, masks: Any) -> list[Pair]:
        """Masks in memory must number their classes as the training masks did."""
        legend = self._fitted().legend_
        if isinstance(masks, Masks):
            is_read = (masks.legend.names, masks.legend.values) == (legend.names, legend.values)
            masks = masks if is_read else masks.under(legend, None)  # keeps what they ignore
            return pairs_of(images, items_of(masks, "mask"), legend, True)
        truths = items_of(masks, "mask")
        legend = Legend.of(legend, masks=map(Item.read, truths))
        return pairs_of(images, truths, legend, self.is_indexed_)

    def score(self, images: Any, masks: Any, *, scale: Scaling = None) -> float:
        """The share of the labelled pixels that are predicted right."""
        return self.evaluate(images, masks, scale=scale).pixel_accuracy

    def label(self, image: Any, name: str = "the image", *, scale: Scaling = None) -> Labelling:
        """One image with its scale, its patches, their links and their probabilities."""
        return self.labelling(source_of(Item([image], name)), scale)

    def map(
        self, work: Callable[[Labelling], T], images: Any, *, scale: Scaling = None
    ) -> Iterator[T]:
        """`work` on each image's `label`, in parallel, holding only a few images at a time."""
        if isinstance(images, Images):
            images = images.suiting(len(self._fitted().front_end_.intensities_.low))
        items = items_of(images, "image")

        def each(work: Callable[[Labelling], Any], some: Sequence[Item]) -> Iterator[Any]:
            return self._each(partial(self._apply, work, scale, len(some)), some, "labelling")

        if runs := self._fitted()._volumes_in(images):
            assert self.coupling_
            return volumes.mapped(
                work, each, items, runs, self.coupling_, self.n_jobs, self.progress
            )
        return each(work, items)

    def labelling(self, source: Source, scale: Scaling = None, n_images: int = 1) -> Labelling:
        """As `label`, for one of `n_images` images that share the cores."""
        front_end, scale = self._fitted().front_end_, self.scale if scale is None else scale
        check_scale(scale)
        known = front_end.magnification
        chosen = known.chosen(source, front_end.intensities_.area, scale)
        reading = front_end.intensities_.reading(source, chosen.shape)
        parts = reading, chosen, front_end, self.model_, self.trained_, len(self.legend_)
        if isinstance(source.pixels, np.ndarray) and not known.is_tiled(chosen.shape):
            return Labelling(*parts)
        return Mosaic(*parts, -(-n_threads(self.n_jobs) // n_images), self.progress)

    def save(self, path: FilePath) -> None:
        """Writes a file for `vision.load`. It holds numbers and text only."""
        check_fitted(self, "model_")
        stored = replace(self, legend=self.legend_, ignore=None, n_jobs=None, progress=False)
        storage.save(path, stored.knowing(self))

    def _fitted(self) -> Self:
        check_fitted(self, "model_")
        return self

    def _volumes_in(self, images: Any) -> list[range]:
        return volumes.volumes_in(images) if self.coupling_ else []

    def _parts(self) -> tuple[FrontEnd, Model]:
        given = {name: getattr(self, name) for name in presets.Preset._fields}
        changes = {name: part for name, part in given.items() if part is not None}
        preset = presets.preset(self.preset)._replace(**changes)
        patches, descriptors, structure, model, area = preset
        if self.model is None and isinstance(model, PixelCRF) and changes.keys() - {"most_pixels"}:
            model = NeuralCRF()  # the parts that were given are for patches, and must be used
        if not isinstance(model, Model):
            raise VisionError(f"expected a Model, not {model!r}")
        return FrontEnd(patches, descriptors, structure, area), model

    def _each(self, work: Callable[[Any], T], items: Sequence[Any], title: str) -> Iterator[T]:
        return for_each(work, items, n_jobs=self.n_jobs, progress=self.progress and title)

    def _apply(
        self, work: Callable[[Labelling], T], scale: Scaling, n_images: int, image: Item
    ) -> T:
        return work(self.labelling(lazy_source_of(image), scale, n_images))

    def _confusions(self, scale: Scaling, n_images: int, pair: Pair) -> Array:
        array, truth = pair.read()
        return self._scored(self.labelling(source_of(pair.image, array), scale, n_images), truth)

    def _scored(self, found: Labelling, truth: Array) -> Array:
        labels, n = found.labels(), len(self.legend_)
        truth = np.where(labels < 0, labels, truth) if labels.min() < 0 else truth
        if isinstance(found, Mosaic):  # whose patches overlap
            return np.array([confusion(truth, labels, n), np.zeros((n, n), int)])
        patches = found.patches
        wanted, given = (
            majority(patches.class_counts(resized_mask(own, found.picture.shape), n))
            for own in (truth, labels)
        )
        return np.array([confusion(truth, labels, n), confusion(wanted, given, n)])

"""Learns from labelled images to label every pixel of new ones."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from vision import presets, storage
from vision._types import Array, FilePath
from vision.datasets import Legend, Masks
from vision.descriptors import Descriptor
from vision.errors import VisionError
from vision.frontend import FrontEnd
from vision.jobs import Item, for_each, items_of, one_blas_thread
from vision.labelling import Labelling
from vision.models import Model, NeuralCRF, PixelModel, Scene
from vision.output import Scores, confusion
from vision.part import Part, check_fitted
from vision.patches import Patcher, Patches, majority
from vision.picture import checked_image
from vision.resolution import N_EXAMPLES, AdaptiveSLIC, resized_mask, suited_area
from vision.structure import Structure

T = TypeVar("T")
_Reader = Callable[[Item, Item], tuple[Array, Array]]


@dataclass(eq=False)
class Segmenter(Part):
    """A preset names a choice of parts; any part that is given replaces the preset's.

    legend, ignore: as for `load_dataset`, whose masks bring their own.
    most_pixels: larger images are shrunk to this while they are worked on.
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

    def __post_init__(self) -> None:
        self._parts()

    def fit(self, images: Any, masks: Any) -> Self:
        """Masks are whole numbers or colours, shaped like their images; -1 is unlabelled."""
        front_end, model = self._parts()
        if isinstance(masks, Masks):
            masks = masks.under(self.legend, self.ignore)
        pictures, truths = _paired(images, masks)
        is_indexed = isinstance(masks, Masks)
        legend = (
            masks.legend
            if is_indexed
            else Legend.of(self.legend, self.ignore, masks=map(Item.read, truths))
        )
        if not is_indexed:  # files were checked when they were paired
            list(self._each(partial(_checked_pair, legend, False, keeps=False), pictures, truths))
        read = partial(_checked_pair, legend, is_indexed)
        front_end = self._suited(front_end, read, pictures, truths)
        front_end = front_end.fitted(pictures, self.n_jobs, self.progress)
        describe = partial(_training_scene, front_end, read, len(legend))
        scenes, by_class = zip(
            *self._each(describe, pictures, truths, title="describing"), strict=True
        )
        trained = _trainable_classes(np.concatenate(by_class), legend, isinstance(model, NeuralCRF))
        counts = [
            np.column_stack([own[:, trained], own.sum(axis=1) - own[:, trained].sum(axis=1)])
            for own in by_class
        ]
        model = copy.deepcopy(model)
        if isinstance(model, NeuralCRF):
            with one_blas_thread():
                held_out = model.fit_held_out(scenes, counts, self.progress, self.n_jobs)
                if stage := model.pixels:
                    sample = partial(_pixel_sample, front_end, read, stage, trained, len(scenes))
                    samples = self._each(sample, pictures, truths, held_out, title="outlining")
                    stage.fit(list(samples), self.n_jobs)
        else:
            model.fit(scenes, counts, self.progress)
        self.model_ = model
        self.front_end_, self.legend_, self.trained_ = front_end, legend, trained
        self.classes_ = np.arange(len(legend))
        if legend.has_numbers and not is_indexed:
            self.classes_ = legend.encode(self.classes_).astype(int)
        return self

    def predict(self, images: Any) -> list[Array]:
        """For each image, a mask in the training masks' own numbers, which are `classes_`."""
        return list(self.map(partial(_own_numbers, self._fitted().classes_), images))

    def predict_proba(self, images: Any) -> list[Array]:
        """For each image, float32 shaped (height, width, classes)."""
        return list(self.map(Labelling.probabilities, images))

    def evaluate(self, images: Any, masks: Any) -> Scores:
        """Accuracies and confusion matrices, over the labelled pixels and patches."""
        legend, is_indexed = (
            self._fitted().legend_,
            np.array_equal(self.classes_, np.arange(len(self.classes_))),
        )
        if isinstance(masks, Masks):
            masks, is_indexed = masks.under(legend, None), True
        elif legend.has_numbers and np.array_equal(
            legend.encode(np.arange(len(legend))), self.classes_
        ):
            is_indexed = False
        matrices = self._each(
            partial(self._confusions, is_indexed), *_paired(images, masks), title="scoring"
        )
        return Scores(legend.names, *sum(matrices, np.zeros((2, len(legend), len(legend)), int)))

    def score(self, images: Any, masks: Any) -> float:
        """The share of the labelled pixels that are predicted right."""
        return self.evaluate(images, masks).pixel_accuracy

    def label(self, image: Any, name: str = "the image") -> Labelling:
        """One image with its patches, their links and their probabilities."""
        array = checked_image(image, name)
        picture = self._fitted().front_end_.picture(array, name)
        scene, patches = self.front_end_.scene(picture, name)
        return Labelling(
            name, array, picture, patches, scene, self.model_, self.trained_, len(self.legend_)
        )

    def map(self, work: Callable[[Labelling], T], images: Any) -> Iterator[T]:
        """`work` on each image's `label`, in parallel, holding only a few images at a time."""
        return self._each(
            partial(self._fitted()._apply, work), items_of(images, "image"), title="labelling"
        )

    def save(self, path: FilePath) -> None:
        """Writes a file for `vision.load`. It holds numbers and text only."""
        stored = replace(
            self._fitted(), legend=self.legend_, ignore=None, n_jobs=None, progress=False
        )
        storage.save(path, stored.knowing(self))

    def _fitted(self) -> Self:
        check_fitted(self, "model_")
        return self

    def _parts(self) -> tuple[FrontEnd, Model]:
        given = {name: getattr(self, name) for name in presets.Preset._fields}
        parts = presets.preset(self.preset)._replace(
            **{k: v for k, v in given.items() if v is not None}
        )
        if not isinstance(parts.model, Model):
            raise VisionError(f"expected a Model, not {parts.model!r}")
        return FrontEnd(
            parts.patches, parts.descriptors, parts.structure, parts.most_pixels
        ), parts.model

    def _suited(
        self, front_end: FrontEnd, read: _Reader, images: list[Item], masks: list[Item]
    ) -> FrontEnd:
        """With the resolution that the masks need, if its patches adapt."""
        if not isinstance(front_end.patches, AdaptiveSLIC):
            return front_end
        step = -(-len(images) // N_EXAMPLES)
        examples = list(self._each(read, images[::step], masks[::step]))
        area = self.most_pixels or suited_area(examples, front_end.most_pixels)
        patches = front_end.patches.suited(examples, area, len(images))
        return replace(front_end, patches=patches, most_pixels=area)

    def _each(
        self, work: Callable[..., T], *columns: Sequence[Any], title: str | None = None
    ) -> Iterator[T]:
        return for_each(
            work, *columns, n_jobs=self.n_jobs, progress=title if self.progress else None
        )

    def _apply(self, work: Callable[[Labelling], T], image: Item) -> T:
        return work(self.label(image.read(), image.name))

    def _confusions(self, is_indexed: bool, image: Item, mask: Item) -> Array:
        array, truth = _checked_pair(self.legend_, is_indexed, image, mask)
        found, n = self.label(array, image.name), len(self.legend_)
        labels = found.labels()
        wanted, given = (majority(_class_counts(found.patches, own, n)) for own in (truth, labels))
        return np.array([confusion(truth, labels, n), confusion(wanted, given, n)])


def _paired(images: Any, masks: Any) -> tuple[list[Item], list[Item]]:
    pictures, truths = items_of(images, "image"), items_of(masks, "mask")
    if not 0 < len(pictures) == len(truths):
        raise VisionError(f"there are {len(pictures)} images and {len(truths)} masks")
    return pictures, truths


def _checked_pair(
    legend: Legend, is_indexed: bool, image: Item, mask: Item, keeps: bool = True
) -> Any:
    array, truth = checked_image(image.read(), image.name), mask.read()
    truth = (
        legend.checked(truth)
        if is_indexed and np.ndim(truth) == 2
        else legend.decode(truth, mask.name)
    )
    if truth.shape != array.shape[:2]:
        raise VisionError(
            f"{mask.name} has shape {truth.shape}, but {image.name} has {array.shape[:2]}"
        )
    return (array, truth) if keeps else None


def _training_scene(
    front_end: FrontEnd, read: _Reader, n_classes: int, image: Item, mask: Item
) -> tuple[Scene, Array]:
    array, truth = read(image, mask)
    scene, patches = front_end.scene(front_end.picture(array, image.name), image.name)
    return scene, _class_counts(patches, truth, n_classes)


def _pixel_sample(
    front_end: FrontEnd,
    read: _Reader,
    stage: PixelModel,
    trained: Array,
    n_images: int,
    image: Item,
    mask: Item,
    held_out: Array,
) -> Any:
    array, truth = read(image, mask)
    picture = front_end.picture(array, image.name)
    truth = resized_mask(truth, picture.shape)
    columns = np.where(truth < 0, -1, np.searchsorted(trained, truth))
    return stage.sample(picture, front_end.patches(picture), held_out, columns, n_images)


def _class_counts(patches: Patches, mask: Array, n_classes: int) -> Array:
    return patches.class_counts(resized_mask(mask, patches.labels.shape), n_classes)


def _trainable_classes(counts: Array, legend: Legend, learns_shares: bool) -> Array:
    """Those that are the commonest label of some patch, unless the model learns from shares."""
    labelled = counts[:, :-1]
    trained = np.unique(labelled.argmax(axis=1)[labelled.any(axis=1)])
    if learns_shares:
        trained = np.flatnonzero(labelled.any(axis=0))
    if len(trained) == 0:
        raise VisionError("the masks have no labelled pixels")
    for lost in np.setdiff1d(np.flatnonzero(labelled.any(axis=0)), trained):
        warnings.warn(
            f"the class {legend.names[lost]!r} is too small to fill any patch, so it will never be "
            "predicted; use more patches",
            stacklevel=3,
        )
    return trained


def _own_numbers(classes: Array, labelling: Labelling) -> Array:
    return classes.astype(np.result_type(np.int16, np.min_scalar_type(classes.max()))).take(
        labelling.labels()
    )

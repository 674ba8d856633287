"""The passes over labelled images that train a segmenter's parts."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vision._types import Array
from vision.datasets import Legend
from vision.errors import VisionError
from vision.frontend import FrontEnd
from vision.jobs import for_each, one_blas_thread
from vision.models import Model, NeuralCRF, PixelModel, Scene
from vision.pairs import Pair
from vision.resolution import N_EXAMPLES, AdaptiveSLIC, resized_mask, suited_area


def with_suited_resolution(
    front_end: FrontEnd, pairs: Sequence[Pair], is_size_fixed: bool, n_jobs: int | None
) -> FrontEnd:
    """As fine as the masks need, if its patches adapt."""
    if not isinstance(front_end.patches, AdaptiveSLIC):
        return front_end
    examples = list(for_each(Pair.read, pairs[:: -(-len(pairs) // N_EXAMPLES)], n_jobs=n_jobs))
    area = front_end.most_pixels if is_size_fixed else suited_area(examples, front_end.most_pixels)
    patches = front_end.patches.suited(examples, area, len(pairs))
    return replace(front_end, patches=patches, most_pixels=area)


def fitted_model(
    model: Model, front_end: FrontEnd, pairs: Sequence[Pair], n_jobs: int | None, progress: bool
) -> tuple[Model, Array]:
    """A fitted copy, and the class of each of its columns."""
    each, model = partial(for_each, n_jobs=n_jobs), copy.deepcopy(model)
    described = each(partial(_scene, front_end), pairs, progress=progress and "describing")
    scenes, by_class = zip(*described, strict=True)
    trained = _trainable(np.concatenate(by_class), pairs[0].legend, isinstance(model, NeuralCRF))
    counts = [
        np.column_stack([own[:, trained], np.delete(own, trained, axis=1).sum(axis=1)])
        for own in by_class
    ]
    if not isinstance(model, NeuralCRF):
        return model.fit(scenes, counts, progress), trained
    with one_blas_thread():
        held_out = model.fit_held_out(scenes, counts, progress, n_jobs)
        if model.pixels:
            sample = partial(_pixel_sample, front_end, model.pixels, trained, len(pairs))
            samples = each(sample, pairs, held_out, progress=progress and "outlining")
            model.pixels.fit(list(samples), n_jobs)
    return model, trained


def _scene(front_end: FrontEnd, pair: Pair) -> tuple[Scene, Array]:
    (array, truth), name = pair.read(), pair.image.name
    scene, patches = front_end.scene(front_end.picture(array, name), name)
    return scene, patches.class_counts(resized_mask(truth, scene.shape), len(pair.legend))


def _pixel_sample(
    front_end: FrontEnd,
    stage: PixelModel,
    trained: Array,
    n_images: int,
    pair: Pair,
    held_out: Array,
) -> Any:
    array, truth = pair.read()
    picture = front_end.picture(array, pair.image.name)
    truth = resized_mask(truth, picture.shape)
    columns = np.where(truth < 0, -1, np.searchsorted(trained, truth))
    return stage.sample(picture, front_end.patches(picture), held_out, columns, n_images)


def _trainable(counts: Array, legend: Legend, learns_shares: bool) -> Array:
    """The classes that are the commonest of some patch, unless the model learns from shares."""
    labelled = counts[:, :-1]
    present = np.flatnonzero(labelled.any(axis=0))
    if len(present) == 0:
        raise VisionError("the masks have no labelled pixels")
    trained = present if learns_shares else np.unique(labelled[labelled.any(axis=1)].argmax(axis=1))
    for lost in np.setdiff1d(present, trained):
        warnings.warn(
            f"the class {legend.names[lost]!r} is too small to fill any patch, so it will never be "
            "predicted; use more patches",
            stacklevel=4,
        )
    return trained

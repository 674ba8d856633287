"""Opens a model file of any kind, and refuses one whose parts do not work together.

Checksums cannot tell that an array is missing or has the wrong shape. So the model labels a small
picture before it is handed over, and whatever goes wrong then is reported as a fault of the file.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fgraph.io.archive import require
from vision._pipeline import storage
from vision._pipeline.frontend import FrontEnd
from vision._pipeline.intensities import Intensities, Reading
from vision._pipeline.labelling import Labelling
from vision._pipeline.scales import Magnification, Scale
from vision._pipeline.sources import Source
from vision._types import Array, FilePath
from vision.categorizer import Categorizer
from vision.descriptors import Backbone, Descriptor
from vision.models import Scene
from vision.patches import SLIC, Patches
from vision.picture import Picture
from vision.resizing import resized
from vision.segmenter import Segmenter

_SHAPE = 24, 32


def load(path: FilePath) -> Any:
    """Reads a `Segmenter` or a `Categorizer`. Classes of your own in it must be defined by now."""
    return storage.load(path, (Segmenter, Categorizer), _rehearse)


def _rehearse(model: Segmenter | Categorizer) -> None:
    front_end = model.front_end_
    require(model.n_jobs is None and model.progress is False, "n_jobs or progress")
    require(isinstance(front_end, FrontEnd), "the front end")
    require(isinstance(front_end.intensities_, Intensities), "the range of intensities")
    require(isinstance(front_end.magnification, Magnification), "the magnification")
    front_end.intensities_.check_learnt()
    # Blobs, so that there are keypoints.
    noise = np.random.default_rng(0).random((6, 8, len(front_end.intensities_.low)), np.float32)
    picture = Picture(resized(noise, _SHAPE))
    patches = SLIC(12)(picture)  # the model's own patcher has only options, which are checked
    with np.errstate(all="ignore"):
        own = [part for part in front_end.descriptors if _may_run(part)]
        n_columns = sum(part(picture, patches).shape[1] for part in own)
        if not (_may_run(front_end.structure) and _may_run(model.model_)):
            return
        if len(own) < len(front_end.descriptors):
            own.append(_Blank(model.model_.n_features - n_columns))
        scene = replace(front_end, descriptors=own).described(picture, patches)
        if isinstance(model, Segmenter):
            _rehearse_labelling(model, picture, patches, scene)
        else:
            _rehearse_tagging(model, scene)


def _rehearse_labelling(model: Segmenter, picture: Picture, patches: Patches, scene: Scene) -> None:
    trained, n = model.trained_, len(model.legend_)
    require(model.classes_.dtype.kind == "i" and model.classes_.shape == (n,), "the classes' list")
    require(trained.dtype.kind == "i" and trained.ndim == 1, "the list of trained classes")
    require(np.array_equal(trained, np.intersect1d(trained, range(n))), "a trained class")
    require(isinstance(model.is_indexed_, bool), "the masks' numbering")
    require(model.coupling_ is None or model.coupling_.weights.shape == (n,), "the coupling")
    model.legend_.checked(trained)
    reading = Reading(Source.of(picture.pixels, ""), np.zeros(1), np.ones(1))
    found = Labelling(reading, Scale(1, _SHAPE, ""), model.front_end_, model.model_, trained, n)
    found.picture, found.patches, found.scene = picture, patches, scene
    _require_probabilities(found.patch_probabilities, (patches.count, n))
    _require_probabilities(found.probabilities(), (*_SHAPE, n))
    require(found.labels().shape == _SHAPE, "the labels' shape")


def _rehearse_tagging(model: Categorizer, scene: Scene) -> None:
    from fgraph.learn import write_tags

    require(model.classes_.ndim == 1, "the list of categories")
    probabilities = model.model_.predict_proba([scene])
    _require_probabilities(probabilities, (1, len(model.classes_)))
    write_tags(model.form_, model.classes_, probabilities)
    model.model_.evidence(scene)


def _require_probabilities(found: Array, shape: tuple[int, ...]) -> None:
    require(found.shape == shape and np.isfinite(found).all(), "what the model has learnt")


def _may_run(part: object) -> bool:
    """A user's code must not run while a file is opened, nor a network be fetched."""
    return not any(
        isinstance(each, Backbone) or not storage.is_built_in(type(each))
        for each in storage.parts_in(part)
    )


class _Blank(Descriptor):
    """Stands in for the descriptors that may not run."""

    def __init__(self, width: int) -> None:
        self.width = width

    def describe(self, picture: Picture, patches: Patches) -> Array:
        return np.zeros((patches.count, self.width), np.float32)

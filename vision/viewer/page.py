"""The page: its sources and its data, joined into one file."""

import html
import json
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from itertools import repeat
from string import Template
from typing import Any, NamedTuple

import numpy as np

from fgraph.io.files import write_bytes
from vision._pipeline.labelling import Labelling
from vision._pipeline.pairs import Pair, training_pairs
from vision._types import FilePath
from vision.datasets import Images, Legend
from vision.errors import VisionError
from vision.jobs import Item, for_each, items_of
from vision.part import check_fitted
from vision.picture import checked_image
from vision.segmenter import Segmenter
from vision.viewer.records import Record, record_of
from vision.viewer.strokes import earlier_strokes, names_of, palette_of

MAX_IMAGES = 1000
_SCRIPTS = (
    "elements", "scene", "scores", "drawing", "dendrogram", "gestures", "gallery", "strokes",
    "files", "mistakes", "painting", "address", "display", "controls",
)  # fmt: skip


@dataclass(frozen=True, repr=False)
class Page:
    """Needs no server or network. In a notebook it shows itself."""

    html: str

    def save(self, path: FilePath) -> None:
        write_bytes(path, self.html.encode())

    def __repr__(self) -> str:
        return f"<LabelView page of {len(self.html) // 1000:,} kB>"

    def _repr_html_(self) -> str:
        return (
            '<iframe title="LabelView" sandbox="allow-scripts allow-downloads" width="100%" '
            f'height="800" style="border: 0" srcdoc="{html.escape(self.html)}"></iframe>'
        )


class _Inputs(NamedTuple):
    image: Item
    truth: Pair | None
    strokes: Pair | None


def view(
    model: Segmenter | None,
    images: Any,
    masks: Any = None,
    *,
    strokes: Any = None,
    legend: Any = None,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Page:
    """A page of `images`, as a fitted model labels them; without a model, only to paint on.

    masks: the true labels, as for `Segmenter.evaluate`.
    strokes: those painted so far, as a folder or as arrays for `Segmenter.fit`.
    legend: the classes to paint, as for `load_dataset`. By default they are those in the
        `legend.json` of the strokes' folder, or else the model's or the masks'.
    n_jobs, progress: as for `Segmenter`, if there is no model.
    """
    images = list(images) if isinstance(images, Iterator) else images
    known: Legend | None = None
    truths: list[Pair] = []
    if model is not None:
        if not isinstance(model, Segmenter):
            raise VisionError(f"expected a Segmenter or None, not a {type(model).__name__}")
        check_fitted(model, "model_")
        known = model.legend_
        if masks is not None:
            truths = model.paired(images, masks)
        elif isinstance(images, Images):
            images = images.suiting(len(model.front_end_.intensities_.low))
    elif masks is not None:
        truths = training_pairs(images, masks, None, legend, None)
        known, legend = truths[0].legend, None
    items = [pair.image for pair in truths] or items_of(images, "image")
    if not 0 < len(items) <= MAX_IMAGES:
        raise VisionError(f"a page shows 1 to {MAX_IMAGES} images, not {len(items)}")
    painted, palette = earlier_strokes(images, items, strokes, legend, known)
    inputs = map(_Inputs, items, truths or repeat(None), painted)
    by_name = {own.image.name: own for own in inputs}

    def record(name: str, found: Labelling | None = None) -> Record:
        return _record(by_name[name], found, len(items))

    if model:  # by the route that `segment` takes
        records = model.map(lambda found: record(found.name, found), images)
    else:
        names = [item.name for item in items]
        records = for_each(record, names, n_jobs=n_jobs, progress=progress and "drawing")
    entries, details = zip(*records, strict=True)
    data = {
        "names": known.names if known else [],
        "colours": known.colours if known else [],
        "hasModel": model is not None,
        "hasMasks": masks is not None,
        "hasStrokes": strokes is not None,
        "isTrainedOnStrokes": known is not None and known.kind == "strokes",
        "palette": palette_of(palette, known),
        "images": [own | entry for own, entry in zip(names_of(items), entries, strict=True)],
    }
    # An element for each image, so that the browser parses only those that it shows.
    parts = {"data": data} | {f"image-{index}": own for index, own in enumerate(details)}
    return Page(
        Template(_source("page.html")).substitute(
            style=_source("page.css"),
            script="\n".join(_source(f"{name}.js") for name in _SCRIPTS),
            data="\n".join(map(_element, parts, parts.values())),
        )
    )


def _record(inputs: _Inputs, found: Labelling | None, n_images: int) -> Record:
    item, *pairs = inputs
    is_read = found is not None and isinstance(found.image, np.ndarray)  # not so a very large TIFF
    image = found.image if found and is_read else checked_image(item.read(), item.name)
    read = Item([image], item.name)
    truth, strokes = (pair._replace(image=read).read()[1] if pair else None for pair in pairs)
    return record_of(image, found, truth, strokes, n_images)


def _element(name: str, data: Any) -> str:
    text = json.dumps(data).replace("<", "\\u003c")  # no name can close the element
    return f'<script id="{name}" type="application/json">{text}</script>'


def _source(name: str) -> str:
    return (files("vision.viewer") / name).read_text("utf-8")

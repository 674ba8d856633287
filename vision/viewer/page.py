"""The page: its sources and its data, joined into one file."""

import html
import json
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from string import Template
from typing import Any

from fgraph.io.files import write_bytes
from vision._pipeline.opening import source_of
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
    n_jobs, progress: as for `Segmenter`; by default the model's.
    """
    known: Legend | None = None
    truths: list[Pair] = []
    if model is not None:
        if not isinstance(model, Segmenter):
            raise VisionError(f"expected a Segmenter or None, not a {type(model).__name__}")
        check_fitted(model, "model_")
        known, n_jobs, progress = model.legend_, n_jobs or model.n_jobs, progress or model.progress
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
    records = for_each(
        partial(_record, model, len(items)),
        items,
        truths or [None] * len(items),
        painted,
        n_jobs=n_jobs,
        progress=progress and "drawing",
    )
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


def _record(
    model: Segmenter | None, n_images: int, item: Item, truth: Pair | None, strokes: Pair | None
) -> Record:
    image, classes = truth.read() if truth else (checked_image(item.read(), item.name), None)
    found = model.labelling(source_of(item, image), n_images=n_images) if model else None
    painted = strokes._replace(image=Item([image], item.name)).read()[1] if strokes else None
    return record_of(image, found, classes, painted, n_images)


def _element(name: str, data: Any) -> str:
    text = json.dumps(data).replace("<", "\\u003c")  # no name can close the element
    return f'<script id="{name}" type="application/json">{text}</script>'


def _source(name: str) -> str:
    return (files("vision.viewer") / name).read_text("utf-8")

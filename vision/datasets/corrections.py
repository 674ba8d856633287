"""Strokes whose folder names their classes, and strokes that overrule masks."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vision.datasets.annotations import VOID, plain_name
from vision.datasets.finding import find_files, several
from vision.datasets.legend import Legend
from vision.datasets.masks import Mask, as_mask
from vision.errors import VisionError

LEGEND_FILE = "legend.json"  # which LabelView saves with the strokes


def saved_legend(strokes: Any) -> Path | None:
    """The file that names the classes of the strokes in some folders or files, if there is one."""
    roots = list(map(Path, several(strokes)))
    found = [root.with_name(LEGEND_FILE) for root in roots if root.is_file()]
    found += find_files(roots, (LEGEND_FILE,))
    found = [path for path in dict.fromkeys(found) if path.name == LEGEND_FILE and path.is_file()]
    for other in found[1:]:
        if Legend.of(other) != Legend.of(found[0]):
            raise VisionError(f"{found[0]} and {other} differ, but strokes need one legend")
    return found[0] if found else None


def with_painted_classes(legend: Legend, strokes: Any, left_out: Sequence[str]) -> Legend:
    """The masks' legend, and after its classes those that only the `Masks` of `strokes` have.

    Strokes that were painted on a model list all its classes. Others may have other names for them.
    """
    known = {*map(plain_name, legend.names)}
    counts = zip(strokes.legend.names, strokes.pixel_counts, strict=True)
    new = [n for n, count in counts if count and plain_name(n) not in known and n not in left_out]
    if new and (unlisted := known - {*map(plain_name, strokes.legend.names)}):
        raise VisionError(
            f"the strokes have the class {new[0]!r} and the masks {min(unlisted)!r}, each unknown "
            "to the other; give the legend that names the masks' classes"
        )
    return legend.extended(new)


def overlaid(layers: Sequence[Any], numbers: dict[str, int]) -> Mask:
    """Of one image's `Masks`, the later on top, with their classes by name. `numbers` has all."""
    canvas: Any = None
    for layer in layers:
        table = np.array([*(numbers[plain_name(n)] for n in layer.legend.names), -1], np.int16)
        own = table[layer[0]]
        canvas = own if canvas is None else np.where(own < 0, canvas, own)
    tally, *runs = as_mask(canvas, layers[-1].names[0])
    listed = [*numbers, VOID]
    names = [listed[index] for index in np.array(tally.values)]
    read = partial(overlaid, layers, numbers)
    return Mask(tally._replace(read=read, names=names, numbers=numbers), *runs)

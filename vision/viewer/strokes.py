"""What the page needs in order to write stroke files: their names, classes and earlier paint."""

import os
from pathlib import Path
from typing import Any

from vision._image_files.reading import name_of_slice, read_header
from vision._pipeline.pairs import Pair, training_pairs
from vision.datasets import Images, Legend, load_dataset
from vision.datasets.corrections import saved_legend
from vision.datasets.finding import find_images, stem_of
from vision.datasets.values import is_colour
from vision.errors import VisionError
from vision.jobs import Item

_MOST_WITH_NEW = 255  # classes, so that one byte a pixel holds whatever is added on the page


def earlier_strokes(
    images: Any, items: list[Item], strokes: Any, spec: Any, known: Legend | None
) -> tuple[list[Pair | None], Legend | None]:
    """Each item's strokes if it has any, and the classes to paint."""
    if strokes is None:
        return [None] * len(items), known if spec is None else Legend.of(spec)
    if not isinstance(strokes, str | os.PathLike):
        pairs = training_pairs(images, None, strokes, known if spec is None else spec, None)
        return [*pairs], pairs[0].legend
    if not isinstance(images, Images):
        raise VisionError("a folder of strokes needs image files; for arrays, pass arrays")
    if (saved := saved_legend(strokes)) is None:
        spec = known if spec is None else spec
    elif {*map(stem_of, find_images(strokes))}.isdisjoint(map(stem_of, images.paths)):
        # The page names its files after their images, and these are other images.
        return [None] * len(items), Legend.of(saved if spec is None else spec)
    files = list(dict.fromkeys(Path(os.path.abspath(path)) for path in images.paths))
    top = _top_of(files)
    found = load_dataset(top or files, strokes=strokes, legend=spec, subset=top and files)
    pairs = training_pairs(*found, None, None, None)
    by_name = {os.path.abspath(pair.image.name): pair for pair in pairs}
    shown = [os.path.abspath(item.name) for item in items]
    for name in sorted(by_name.keys() - {*shown}):
        raise VisionError(
            f"{name}: has strokes, which saving the other slices' would erase; show it too"
        )
    return list(map(by_name.get, shown)), pairs[0].legend


def palette_of(legend: Legend | None, known: Legend | None) -> dict[str, Any]:
    """The classes to paint, each with its number or else its colour; and colours for new ones."""
    classes = []
    if legend:
        shown = dict(zip(known.names, known.colours, strict=True)) if known else {}
        for name, colour, values in zip(legend.names, legend.colours, legend.values, strict=True):
            value = next(v for v in values if is_colour(v) != legend.has_numbers)
            classes.append({"name": name, "colour": shown.get(name, colour), "value": value})
    spare = Legend.of({f"class {number}": number for number in range(_MOST_WITH_NEW)}).colours
    return {"classes": classes, "spare": spare}


def names_of(items: list[Item]) -> list[dict[str, Any]]:
    """What each image is called, the stem of its stroke file, and its place in any stack.

    Only those folders are given away that tell the images apart.
    """
    if not isinstance(items[0].source, Images):
        return [{"name": Path(item.name).name, "stem": Path(item.name).stem} for item in items]
    sources: list[Any] = [item.source for item in items]
    paths = [Path(os.path.abspath(source.paths[0])) for source in sources]
    top, found = _top_of(paths), []
    for path, (index,) in zip(paths, (source.slices for source in sources), strict=True):
        short = path.relative_to(top or path.parent)
        stem, name = short.with_suffix("").as_posix(), name_of_slice(short.as_posix(), index)
        own: dict[str, Any] = {"name": name, "stem": stem}
        if index is not None:
            own |= {"slice": index, "depth": read_header(path).settled(as_stack=True).n_slices}
        found.append(own)
    return found


def _top_of(paths: list[Path]) -> str | None:
    """Where names repeat, the folder whose subfolders the strokes must mirror."""
    are_distinct = len({path.stem.lower() for path in paths}) == len({*paths})
    return None if are_distinct else os.path.commonpath([path.parent for path in paths])

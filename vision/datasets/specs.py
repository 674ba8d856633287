"""What a user may give as `legend=` and `ignore=`, turned into a legend's entries."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

import fgraph as fg
from fgraph.io.files import read_text
from vision._types import FilePath
from vision.datasets.built_in import BUILT_IN
from vision.datasets.legend_files import read_legend
from vision.datasets.values import (
    BLACK,
    WHITE,
    Entry,
    Value,
    as_colour,
    as_grey,
    as_value,
    entry_of,
    is_colour,
    parse_value,
)
from vision.errors import VisionError

_NAMED_COLOURS = {"black": BLACK, "white": WHITE}


def entries_of(spec: Any) -> list[Entry]:
    """From a built-in name, a file, a list of names or a dict."""
    if isinstance(spec, str) and (name := spec.lower().replace("-", "")) in BUILT_IN:
        return BUILT_IN[name]
    is_file = isinstance(spec, str | os.PathLike)
    entries = _from_file(spec) if is_file else _from_collection(spec)
    if len({is_colour(entry.values[0]) for entry in entries if entry.name and entry.values}) > 1:
        cause = "the classes must all have numbers, or all have colours"
        raise fg.FormatError(f"{spec}: {cause}") if is_file else VisionError(cause)
    return entries


def _from_file(path: FilePath) -> list[Entry]:
    if not Path(path).is_file():
        raise VisionError(f"{path}: a legend is a file or one of {', '.join(BUILT_IN)}")
    if Path(path).suffix.lower() != ".json":
        return read_legend(path)
    text = read_text(path)
    try:
        return _from_collection(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise fg.FormatError(f"{path}: {error}") from None


def _from_collection(spec: Any) -> list[Entry]:
    """From a list of names, or a mapping between names and values in either direction."""
    if isinstance(spec, dict):
        has_names_last = all(isinstance(item, str) for item in spec.values())
        if has_names_last and all(parse_value(str(key)) is not None for key in spec):
            return [entry_of(name, value) for value, name in spec.items()]
        return [entry_of(name, value) for name, value in spec.items()]
    if not isinstance(spec, list | tuple):
        raise VisionError(f"a legend is a built-in name, a file, a list or a dict, not {spec!r}")
    return [entry_of(name) for name in spec if name != "__ignore__"]  # labelme numbers it -1


def parse_ignore(ignore: Any) -> tuple[list[str], list[Value]]:
    """A tuple of three is a colour; a list is several things."""
    is_several = isinstance(ignore, list | set | range | tuple)
    if isinstance(ignore, tuple) and len(ignore) == 3 and all(np.isreal(c) for c in ignore):
        is_several = any(np.ndim(channel) for channel in ignore)
    items = list(ignore) if is_several else [] if ignore is None else [ignore]
    names = [item for item in items if isinstance(item, str) and parse_value(item) is None]
    others = [item for item in items if not (isinstance(item, str) and item in names)]
    return names, list(map(as_value, others))


def ignoring(entries: list[Entry], names: list[str], values: list[Value]) -> list[Entry]:
    """The entries, with the classes of `names`, and `values`, made unlabelled."""
    for name in set(names) - {entry.name for entry in entries}:
        if name not in _NAMED_COLOURS:
            raise VisionError(f"cannot ignore {name!r}: it is no class, value or colour")
        values = [*values, _NAMED_COLOURS[name]]
    kinds = {is_colour(value) for entry in entries if entry.name for value in entry.values}
    if kinds == {True}:
        values = [as_colour(v) if v in range(256) else v for v in values]
    elif kinds == {False}:
        shown = {entry.colour: entry.values[0] for entry in entries if entry.colour}
        values = [shown.get(v, as_grey(v)) if isinstance(v, tuple) else v for v in values]
        if colours := list(filter(is_colour, values)):
            raise VisionError(
                f"cannot ignore the colour {colours[0]} in masks of numbers; "
                "several numbers go in a list"
            )
    unwanted = {*names, *values}
    kept = [Entry(None, e.values) if unwanted & {e.name, *e.values} else e for e in entries]
    return [*kept, Entry(None, tuple(values))]

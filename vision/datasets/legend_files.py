"""The built-in legends, and legends in text and JSON files."""

import json
import re
from pathlib import Path
from typing import Any

import fgraph as fg
from fgraph.io.files import read_text
from vision._types import FilePath
from vision.datasets.tables import Row, read_rows, words_of
from vision.datasets.values import BLACK, VOC_VOID, Entry, as_value, parse_value, voc_colour
from vision.errors import VisionError

# MSRC's colours are those of PASCAL VOC's palette at these indices.
_MSRC = {
    "building": 1, "grass": 2, "tree": 3, "cow": 4, "horse": 5, "sheep": 6, "sky": 7,
    "mountain": 8, "aeroplane": 9, "water": 10, "face": 11, "car": 12, "bicycle": 13,
    "flower": 14, "sign": 15, "bird": 16, "book": 17, "chair": 18, "road": 21, "cat": 22,
    "dog": 23, "body": 24, "boat": 25,
}  # fmt: skip
_MSRC9 = ("building", "grass", "tree", "cow", "sky", "aeroplane", "face", "car", "bicycle")
_VOC = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair",
    "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa",
    "train", "tvmonitor",
)  # fmt: skip
_VOID_NAMES = ("void", "unlabelled", "unlabeled", "ignore", "ignored")
_NAME_WORDS = {"name", "names", "class", "classes", "label", "labels", "category"}
_VALUE_WORDS = {"value", "id", "index", "idx", "code", "number", "grey", "gray", "pixel"}
_COLOUR_WORDS = {"colour", "color", "rgb", "hex"}
_CHANNEL_WORDS = ({"r", "red"}, {"g", "green"}, {"b", "blue"})


def _msrc(names: list[str]) -> list[Entry]:
    void = (BLACK, *(voc_colour(index) for name, index in _MSRC.items() if name not in names))
    return [*(Entry(name, (voc_colour(_MSRC[name]),)) for name in names), Entry(None, void)]


BUILT_IN = {
    "msrc9": _msrc(list(_MSRC9)),
    "msrc21": _msrc([name for name in _MSRC if name not in ("horse", "mountain")]),
    "voc": [
        *(Entry(name, (index, voc_colour(index))) for index, name in enumerate(_VOC)),
        Entry(None, (255, VOC_VOID)),
    ],
}


def entry_of(name: Any, *values: Any) -> Entry:
    if not (isinstance(name, str) and name.strip()):
        raise VisionError(f"a class name must be some text, not {name!r}")
    is_void = name.strip("_ ").lower() in _VOID_NAMES
    return Entry(None if is_void else name, tuple(map(as_value, values)))


def entries_of(spec: Any) -> list[Entry]:
    """From a list of names, or a mapping between names and values in either direction."""
    if isinstance(spec, dict):
        if all(parse_value(str(key)) is not None for key in spec):
            return [entry_of(name, value) for value, name in spec.items()]
        return [entry_of(name, value) for name, value in spec.items()]
    if not isinstance(spec, list | tuple):
        raise VisionError(f"a legend is a built-in name, a file, a list or a dict, not {spec!r}")
    return [entry_of(name) for name in spec if name != "__ignore__"]  # labelme numbers it -1


def read_legend(path: FilePath) -> list[Entry]:
    if not Path(path).is_file():
        raise VisionError(f"{path}: a legend is a file or one of {', '.join(BUILT_IN)}")
    if Path(path).suffix.lower() == ".json":
        text = read_text(path)
        try:
            return entries_of(json.loads(text))
        except (ValueError, RecursionError) as error:
            raise fg.FormatError(f"{path}: {error}") from None
    rows = read_rows(path)
    if len(rows[-1].cells) > 1 and _are_values(rows[-1].cells):
        raise fg.FormatError(f"{path}:{rows[-1].line}: a class needs a name beside its values")
    entries, headed = [], _by_headings(rows)
    for line, cells in _by_content(rows) if headed is None else headed:
        if cells == ["__ignore__"]:
            continue
        try:
            entries.append(entry_of(*cells))
            if len(entries[-1].values) != len(entries[0].values) and entries[-1].name:
                raise VisionError("every class needs the same columns: a value, a colour or both")
        except VisionError as error:
            raise fg.FormatError(f"{path}:{line}: {error}") from None
    return entries


def _by_headings(rows: list[Row]) -> list[Row] | None:
    """Each row as its name and values, if a header says which columns hold them."""
    for start, (_, cells) in enumerate(rows[:10], 1):
        headings = [set(words_of(cell)) for cell in cells]
        body = [Row(line, cells + [""] * len(headings)) for line, cells in rows[start:]]
        channels = [i for words in _CHANNEL_WORDS for i, h in enumerate(headings) if h & words]
        colours = [i for i, h in enumerate(headings) if h & _COLOUR_WORDS and i not in channels]
        others = [i for i in range(len(headings)) if i not in channels + colours]
        numbers = [i for i in others if _are_values([row.cells[i] for row in body])]
        names = [i for i in others if headings[i] & _NAME_WORDS and i not in numbers]
        names = [i for i in names if "name" in headings[i] or not headings[i] & _VALUE_WORDS]
        values = [i for i in others if i not in names and headings[i] & _VALUE_WORDS]
        values += [i for i in numbers if headings[i] & _NAME_WORDS]
        columns = [c for c in (values[:1], channels if len(channels) == 3 else colours[:1]) if c]
        if names and (columns or (start == 1 and len(cells) == 1 and headings[0] <= _NAME_WORDS)):
            name = max(names, key=lambda i: "name" in headings[i])
            return [
                Row(line, [row[name], *(" ".join(row[i] for i in group) for group in columns)])
                for line, row in body
            ]
    return None


def _are_values(cells: list[str]) -> bool:
    return bool(cells) and all(parse_value(cell) is not None for cell in cells)


def _by_content(rows: list[Row]) -> list[Row]:
    """Each row as its name and values, told apart by what they look like."""
    if len(rows) == 1 and all(parse_value(cell) is None for cell in rows[0].cells):
        return [Row(rows[0].line, [cell]) for cell in rows[0].cells]
    split = [Row(line, _split(cells)) for line, cells in rows]
    valued = [row for row in split if row.cells]
    is_list = all(len(row.cells) == 1 for row in rows)
    # "class 1" and "type 2" are names.
    if not valued or (
        is_list and (2 * len(valued) <= len(rows) or len({r.cells[0] for r in valued}) == 1)
    ):
        return [Row(line, [", ".join(filter(None, cells))]) for line, cells in rows]
    return [
        row if row.cells else Row(row.line, [" ".join(whole.cells)])
        for row, whole in zip(split, rows, strict=True)
        if row.line >= valued[0].line
    ]


def _split(cells: list[str]) -> list[str]:
    """By cells if they are a name and its values; else by words, as in `sky: 0,0,255`."""
    words = re.findall(r'[^\s,;:=()"]+', " ".join(cells))
    n_texts = sum(parse_value(cell) is None for cell in cells if cell)
    return (n_texts == 1 and _fields(cells)) or _fields(words) or []


def _fields(cells: list[str]) -> list[str] | None:
    """A name with a value, a colour, or a value and then a colour; None for anything else."""
    parsed = [(cell, parse_value(cell)) for cell in cells if cell]
    words = [cell for cell, value in parsed if value is None]
    numbers = [cell for cell, value in parsed if isinstance(value, int)]
    colours = [cell for cell, value in parsed if isinstance(value, tuple)]
    if len(numbers) >= 3:
        numbers, colours = numbers[:-3], [*colours, " ".join(numbers[-3:])]
    is_valid = words and len(numbers) <= 1 and len(colours) <= 1 and numbers + colours
    return [" ".join(words), *numbers, *colours] if is_valid else None

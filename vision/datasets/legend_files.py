"""Legends in text tables, with or without a header."""

import re

import fgraph as fg
from vision._types import FilePath
from vision.datasets.tables import Row, read_rows, words_of
from vision.datasets.values import Entry, entry_of, parse_value
from vision.errors import VisionError

_NAME_WORDS = {"name", "names", "class", "classes", "label", "labels", "category"}
_VALUE_WORDS = {"value", "id", "index", "idx", "code", "number", "grey", "gray", "pixel"}
_COLOUR_WORDS = {"colour", "color", "rgb", "hex"}
_CHANNEL_WORDS = ({"r", "red"}, {"g", "green"}, {"b", "blue"})


def read_legend(path: FilePath) -> list[Entry]:
    rows = read_rows(path)
    if len(rows[-1].cells) > 1 and _are_values(rows[-1].cells):
        raise fg.FormatError(f"{path}:{rows[-1].line}: a class needs a name beside its values")
    entries, headed = [], _by_headings(rows)
    for line, cells in _by_content(path, rows) if headed is None else headed:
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


def _by_content(path: FilePath, rows: list[Row]) -> list[Row]:
    """Each row as its name and values, told apart by what they look like."""
    if len(rows) == 1 and all(parse_value(cell) is None for cell in rows[0].cells):
        return [Row(rows[0].line, [cell]) for cell in rows[0].cells]
    split = [Row(line, _by_cells(cells)) for line, cells in rows]
    if 2 * sum(bool(row.cells) for row in split) <= len(rows):
        split = [Row(line, _by_cells(cells) or _by_words(cells)) for line, cells in rows]
    valued = [row for row in split if row.cells]
    is_list = all(len(row.cells) == 1 for row in rows)
    # "class 1" and "type 2" are names.
    if not valued or (
        is_list and (2 * len(valued) <= len(rows) or len({r.cells[0] for r in valued}) == 1)
    ):
        return [Row(line, [", ".join(filter(None, cells))]) for line, cells in rows]
    start = split.index(valued[0])
    if start and not _is_heading(rows[start - 1].cells, valued):
        line, cells = rows[start - 1]
        raise fg.FormatError(
            f"{path}:{line}: {' '.join(cells).strip()!r} is neither a class with its value or "
            "colour, nor a header such as 'name,value'; if it is a title, put # before it"
        )
    return [
        row if row.cells else Row(row.line, [" ".join(whole.cells)])
        for row, whole in zip(split[start:], rows[start:], strict=True)
    ]


def _is_heading(cells: list[str], classes: list[Row]) -> bool:
    """Whether the row above `classes` is surely not another, with a mistake in its value.

    It has no numbers; and it has a header's words, or the classes below count from 0 without it.
    """
    groups = [set(words_of(cell)) for cell in cells if cell]
    words, known = set().union(*groups), _NAME_WORDS | _VALUE_WORDS | _COLOUR_WORDS | {"legend"}
    if any(word[0].isdigit() for word in words):
        return False
    return (
        all(parse_value(row.cells[1]) == index for index, row in enumerate(classes))
        or any(group and group <= known for group in groups)
        or len(words & known) > 1
        or all(words & channel for channel in _CHANNEL_WORDS)
    )


def _by_cells(cells: list[str]) -> list[str]:
    return _fields(cells) if sum(parse_value(cell) is None for cell in cells if cell) == 1 else []


def _by_words(cells: list[str]) -> list[str]:
    """As in `sky: 0,0,255`."""
    return _fields(re.findall(r'[^\s,;:=()"]+', " ".join(cells)))


def _fields(cells: list[str]) -> list[str]:
    """A name with a value, a colour, or a value and then a colour; empty for anything else."""
    parsed = [(cell, parse_value(cell)) for cell in cells if cell]
    words = [cell for cell, value in parsed if value is None]
    numbers = [cell for cell, value in parsed if isinstance(value, int)]
    colours = [cell for cell, value in parsed if isinstance(value, tuple)]
    if len(numbers) >= 3:
        numbers, colours = numbers[:-3], [*colours, " ".join(numbers[-3:])]
    is_valid = words and len(numbers) <= 1 and len(colours) <= 1 and numbers + colours
    return [" ".join(words), *numbers, *colours] if is_valid else []

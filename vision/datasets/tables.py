"""Small text tables, with whichever separator they were saved."""

import re
from itertools import compress, zip_longest
from typing import NamedTuple

import fgraph as fg
from fgraph.io.delimited import split
from fgraph.io.files import read_text
from vision._types import FilePath


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(path: FilePath) -> list[Row]:
    """Stripped cells, without comments, empty rows and empty columns."""
    text = re.sub(r"\r\n?", "\n", read_text(path))
    found = split(re.sub(r"(?m)^#(?![0-9a-fA-F]{6}\b).*$", "", text), path)
    rows = list(map(Row, found.lines, (list(map(str.strip, cells)) for cells in found.rows)))
    rows = [row for row in rows if any(row.cells)]
    if not rows:
        raise fg.FormatError(f"{path}: is empty")
    is_used = list(map(any, columns_of(rows)))
    return [Row(line, list(compress(cells, is_used))) for line, cells in rows]


def columns_of(rows: list[Row]) -> list[tuple[str, ...]]:
    """Short rows count as ending in empty cells."""
    return list(zip_longest(*(row.cells for row in rows), fillvalue=""))


def words_of(heading: str) -> list[str]:
    """In lower case; `ImageId`, `image_id` and `Image ID` are alike."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())

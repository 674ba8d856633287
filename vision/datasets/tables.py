"""Small text tables, with whichever separator they were saved."""

import csv
import io
import re
from typing import NamedTuple

import fgraph as fg
from fgraph.io.files import read_text
from vision._types import FilePath


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(path: FilePath) -> list[Row]:
    """Stripped cells, without comments, empty rows and empty columns."""
    text = re.sub(r"\r\n?", "\n", read_text(path))
    text = re.sub(r"(?m)^(#(?![0-9a-fA-F]{6}\b).*|sep=.)$", "", text)
    unquoted = re.sub(r'"[^"]*"', "", text).split("\n")
    separator = max("\t;|,", key=lambda mark: sum(mark in line for line in unquoted))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise fg.FormatError(f"{path}:{reader.line_num}: {error}") from None
    used = {i for row in rows for i, cell in enumerate(row.cells) if cell}
    if not used:
        raise fg.FormatError(f"{path}: is empty")
    return [
        Row(line, [cell for i, cell in enumerate(cells) if i in used])
        for line, cells in rows
        if any(cells)
    ]


def words_of(heading: str) -> list[str]:
    """In lower case; `ImageId`, `image_id` and `Image ID` are alike."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())

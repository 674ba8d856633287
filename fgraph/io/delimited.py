"""Splitting the text of a CSV file into cells, with whichever separator it was saved."""

import csv
import io
import re
from typing import NamedTuple

from fgraph._support.types import FilePath
from fgraph.errors import FormatError

_DECLARATION = re.compile(r'(\s*)"?sep=([^"\r\n])"?(?=[\r\n]|$)', re.IGNORECASE)  # Excel's
_SEPARATORS = "\t;|,"  # those that are rarer within a cell win a tie
_SAMPLE = 2**18  # the characters that decide


class Split(NamedTuple):
    rows: list[list[str]]
    lines: list[int]  # where each row ends
    separator: str


def split(text: str, path: FilePath, has_headings: bool = False) -> Split:
    """The separator is the one that a first line `sep=` names, or else the one on most lines."""
    if declared := _DECLARATION.match(text):
        separator, text = declared[2], declared[1] + text[declared.end() :]
    else:
        separator = _commonest_separator(text[:_SAMPLE], has_headings)
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    lines: list[int] = []
    try:
        for row in reader:
            rows.append(row)
            lines.append(reader.line_num)
    except csv.Error as error:
        # After a stray quote, the reader is far past the line at fault.
        raise FormatError(f"{path}:{lines[-1] + 1 if lines else 1}: {error}") from None
    return Split(rows, lines, separator)


def _commonest_separator(text: str, has_headings: bool) -> str:
    lines = re.split("[\r\n]+", re.sub('"[^"]*"', "x", text).lstrip("\r\n"))
    marks = [mark for mark in _SEPARATORS if mark in lines[0] or not has_headings]
    return max(marks, key=lambda mark: sum(mark in line for line in lines), default=",")

"""Tables of cases in CSV files. A cell stays the text that it is, so "None" can be a state."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fgraph._support.types import FilePath
from fgraph.errors import FactorGraphError, FormatError
from fgraph.graph.values import listed
from fgraph.io.files import read_text

# What R, pandas, GeNIe, Weka, databases and Excel write for a gap.
USUAL_GAPS = frozenset(["NA", "N/A", "NaN", "nan", "<NA>", "*", "?", "NULL", "null", "#N/A"])


class CaseFile(NamedTuple):
    path: FilePath
    columns: dict[str, Sequence[str]]  # a first column without a heading, of row labels, has ""
    lines: list[int]  # where each row ends

    def without(self, headings: Sequence[str], gaps: Sequence[str]) -> dict[str, Sequence[str]]:
        """The other columns, with an empty string for each of `gaps`."""
        for heading in headings:
            if heading not in self.columns:
                raise FormatError(
                    f"{self.path}: has no column {heading!r}, only {listed(list(self.columns))}"
                )
        others = {h: cells for h, cells in self.columns.items() if h and h not in headings}
        if not others:
            raise FormatError(f"{self.path}: no column is left for a variable")
        return {h: blanked(cells, frozenset(gaps)) for h, cells in others.items()}

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Errors name the file, and its line in place of a row's number."""
        try:
            yield
        except FormatError:
            raise
        except FactorGraphError as error:
            text = re.sub(
                r"(?:^|(?<=zero in ))row (\d+)",
                lambda m: f"line {self.lines[int(m[1])]}",
                str(error),
            )
            raise FormatError(f"{self.path}: {text}") from None


def blanked(cells: Sequence[str], gaps: frozenset[str]) -> Sequence[str]:
    return cells if gaps.isdisjoint(cells) else ["" if cell in gaps else cell for cell in cells]


def read_cases(path: FilePath) -> CaseFile:
    """The first line has the headings, and shows whether commas, semicolons or tabs part them."""
    text = read_text(path)
    first = re.split("[\r\n]", re.sub('"[^"]*"', "", text.lstrip("\r\n")[: 2**20]), maxsplit=1)[0]
    separator = "\t" if "\t" in first else max(",;", key=first.count)
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
    rows, lines = [], []
    try:
        for row in reader:
            rows.append(row)
            lines.append(reader.line_num)
    except csv.Error as error:
        raise FormatError(f"{path}: line {reader.line_num}: {error}") from None
    written = [i for i, row in enumerate(rows) if len(row) > 1 or "".join(row).strip()]
    start = next((i for i in written if "".join(rows[i]).strip()), None)
    if start is None:
        raise FormatError(f"{path}: is empty")
    headings = list(map(str.strip, rows[start]))
    if len(headings) == 1:  # a blank line is then a case with a gap, unless only such lines follow
        written = list(range(max(i for i, row in enumerate(rows) if row) + 1))
    kept = [i for i in written if i > start]
    if not kept:
        raise FormatError(f"{path}: has headings, but no cases")
    for i in kept:
        if len(rows[i] or [""]) != len(headings):
            raise FormatError(
                f"{path}: line {lines[i]} has {len(rows[i])} cells, but line {lines[start]} has "
                f"{len(headings)} headings"
            )
    columns: dict[str, Sequence[str]] = {}
    for i, cells in enumerate(zip(*(rows[i] or [""] for i in kept), strict=True)):
        own = list(map(str.strip, cells))
        if headings[i] or any(own):
            if headings[i] in columns or (i and not headings[i]):
                raise FormatError(f"{path}: column {i + 1} needs a heading of its own")
            columns[headings[i]] = own
    return CaseFile(path, columns, [lines[i] for i in kept])

"""Tables of cases in CSV files. A cell stays the text that it is, so "None" can be a state."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fgraph._support.types import FilePath
from fgraph.errors import FactorGraphError, FormatError
from fgraph.graph.values import are_numbers, listed
from fgraph.io.delimited import split
from fgraph.io.files import extension_of, read_text

# What R, pandas, GeNIe, Weka, databases and Excel write for a gap.
USUAL_GAPS = frozenset(["NA", "N/A", "NaN", "nan", "<NA>", "*", "?", "NULL", "null", "#N/A"])
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+(?:[eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


class CaseFile(NamedTuple):
    path: FilePath
    columns: dict[str, Sequence[str]]  # a first column without a heading, of row labels, has ""
    lines: list[int]  # where each row ends
    separator: str

    def check_has(self, headings: Sequence[str]) -> None:
        for heading in headings:
            if heading not in self.columns:
                raise FormatError(
                    f"{self.path}: has no column {heading!r}, only {listed(list(self.columns))}"
                )

    def without(self, headings: Sequence[str], gaps: Sequence[str]) -> dict[str, Sequence[str]]:
        """The other columns, with an empty string for each of `gaps`."""
        self.check_has(headings)
        others = {h: cells for h, cells in self.columns.items() if h and h not in headings}
        if not others:
            raise FormatError(f"{self.path}: no column is left for a variable")
        return {h: replaced(cells, dict.fromkeys(gaps, "")) for h, cells in others.items()}

    def with_points(self, cells: Sequence[str], states: Sequence[str] = ()) -> Sequence[str]:
        """A column of numbers with 1.5 for 1,5: spreadsheets use semicolons to allow for that."""
        if self.separator != ";":
            return cells
        texts = {*cells} - {"", *states}
        commas = set(filter(_DECIMAL_COMMA.fullmatch, texts))
        if not are_numbers(texts - commas) or all(map(_THOUSANDS.fullmatch, commas)):
            return cells
        return replaced(cells, {text: text.replace(",", ".") for text in commas})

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


def replaced(cells: Sequence[str], new: Mapping[str, str]) -> Sequence[str]:
    return cells if new.keys().isdisjoint(cells) else list(map(new.get, cells, cells))


def read_cases(path: FilePath) -> CaseFile:
    """The first line has the headings."""
    if extension_of(path) in (".xlsx", ".xlsm", ".xls", ".ods"):
        raise FormatError(f"{path}: is a workbook; save its sheet as a CSV file")
    rows, lines, separator = split(read_text(path), path, has_headings=True)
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
                raise FormatError(
                    f"{path}: column {i + 1} needs a heading of its own in line {lines[start]}; "
                    "remove any title above the headings"
                )
            columns[headings[i]] = own
    return CaseFile(path, columns, [lines[i] for i in kept], separator)

"""Image-level labels from a table of image names and tags."""

import re
import unicodedata
from pathlib import Path

import numpy as np

import fgraph as fg
from vision._types import Array, FilePath
from vision.datasets.dataset import Images, absolute
from vision.datasets.images import EXTENSIONS
from vision.datasets.pairing import NAME_HEADINGS, Catalogue, find_images
from vision.datasets.tables import Row, read_rows, words_of
from vision.datasets.values import parse_value

MAX_TAGS = 4096
_YES = {"1", "1,0", "true", "yes", "y", "x"}
_NO = {"0", "0,0", "-1", "false", "no", "n", ""}
_TAG_HEADING = r"(tag|label|class|category|categorie|keyword)(e?s|names?|ids?)?\d*"
_SEPARATORS = r"[,;|\n]"


def read_tags(csv_path: FilePath, images_folder: FilePath) -> tuple[Images, Array, list[str]]:
    """The images listed, a 0/1 matrix shaped (images, tags), and the tags in alphabetical order.

    Tags are in one cell, several cells or several rows, or each has a headed column of 0 and 1.
    Letter case is ignored.
    """
    catalogue, rows = Catalogue(find_images(images_folder)), read_rows(csv_path)
    if all(len(row.cells) == 1 for row in rows):
        rows = [Row(line, cells[0].split()) for line, cells in rows]
    width = max(len(row.cells) for row in rows)
    hits = np.zeros(width, int)
    for row in rows:
        hits[: len(row.cells)] += [cell in catalogue for cell in row.cells]
    column = int(hits.argmax())
    header, body = _split_header(rows, column, catalogue)
    if not body:
        raise fg.FormatError(f"{csv_path}: names none of the images in {images_folder}")
    paths = [catalogue.find(_cell(row, column), f"{csv_path}:{row.line}: ") for row in body]
    columns = [i for i in range(width) if i != column and not _is_row_number(body, i)]
    names, tagged = _tags(csv_path, header, body, columns)
    spelling = {name.casefold(): name for name in reversed(names)}
    if not 1 <= len(spelling) <= MAX_TAGS:
        raise fg.FormatError(f"{csv_path}: has {len(spelling)} tags, and needs 1 to {MAX_TAGS}")
    tags = {tag: index for index, tag in enumerate(sorted(spelling))}
    images = {path: index for index, path in enumerate(dict.fromkeys(paths))}
    matrix = np.zeros((len(images), len(tags)), np.uint8)
    for path, present in zip(paths, tagged, strict=True):
        matrix[images[path], [tags[tag.casefold()] for tag in present]] = 1
    return Images(absolute(images)), matrix, [spelling[tag] for tag in tags]


def _cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _split_header(rows: list[Row], column: int, catalogue: Catalogue) -> tuple[Row, list[Row]]:
    """Titles may precede the header. A missing image in the first row is not taken for one."""
    header = Row(0, [])
    for start, row in enumerate(rows):
        name, is_wide = _cell(row, column), len(list(filter(None, row.cells))) > 1
        is_file_name = Path(name).suffix.lower() in EXTENSIONS or name[-1:].isdigit()
        is_headed = header.cells and {*words_of(_cell(header, column))} <= NAME_HEADINGS
        if name in catalogue or (is_wide and is_file_name) or (name and is_headed):
            return header, rows[start:]
        if is_wide and not is_headed:
            header = row
    return header, []


def _is_row_number(body: list[Row], column: int) -> bool:
    cells = [_cell(row, column) for row in body]
    numbers = [str(number) for number in range(len(body) + 1)]
    return column == 0 and cells in (numbers[:-1], numbers[1:])


def _tags(
    path: FilePath, header: Row, body: list[Row], columns: list[int]
) -> tuple[list[str], list[list[str]]]:
    """All the tags' names, and those of each row."""
    cells = {i: [unicodedata.normalize("NFKC", _cell(row, i)) for row in body] for i in columns}
    headed = [i for i in columns if re.fullmatch(_TAG_HEADING, "".join(words_of(_cell(header, i))))]
    flags = [i for i in columns if _holds_flags(cells[i])]
    if any(not {_as_flag(cell) for cell in cells[i]} <= _YES | _NO for i in headed):
        columns = [i for i in columns if i in headed or not _cell(header, i)]
    elif any(any(cells[i]) for i in flags):
        for i in flags:
            if not _cell(header, i):
                raise fg.FormatError(f"{path}: column {i + 1} holds numbers, but has no heading")
            for row, cell in zip(body, cells[i], strict=True):
                if _as_flag(cell) not in _YES | _NO:
                    raise fg.FormatError(f"{path}:{row.line}: {cell!r} is not 0 or 1")
        return [header.cells[i] for i in flags], [
            [header.cells[i] for i in flags if _as_flag(cells[i][row]) in _YES]
            for row in range(len(body))
        ]
    texts = [";".join(filter(None, (cells[i][row] for i in columns))) for row in range(len(body))]
    separator = _SEPARATORS
    if not any(re.search(_SEPARATORS, text) for text in texts) and _spaces_separate(texts):
        separator = r"\s+"
    tagged = [
        [t for tag in re.split(separator, text) if (t := tag.strip("[]'\" "))] for text in texts
    ]
    return [tag for row in tagged for tag in row], tagged


def _as_flag(cell: str) -> str:
    number = parse_value(cell) if "." in cell or "+" in cell else None
    return str(number) if isinstance(number, int) else cell.lower()


def _holds_flags(cells: list[str]) -> bool:
    """Even with some mistakes, so that they are reported."""
    filled = [_as_flag(cell) for cell in cells if cell]
    return 2 * sum(cell in _YES | _NO or cell[0] in "01" for cell in filled) >= len(filled)


def _spaces_separate(texts: list[str]) -> bool:
    """Whether the cells are like "cow grass", and not "polar bear": one word also stands alone.

    Three words, or the same word in both places, show it too.
    """
    groups = [text.casefold().split() for text in texts]
    alone = {group[0] for group in groups if len(group) == 1}
    phrases = {tuple(group) for group in groups if len(group) > 1}
    words = [word for phrase in phrases for word in phrase]
    return bool(alone & {*words}) or len(words) >= 1.5 * len({*words})

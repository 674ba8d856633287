"""Image-level labels from a table of image names and tags."""

import re
import unicodedata
from collections import Counter, defaultdict

import numpy as np

import fgraph as fg
from vision._types import Array, FilePath
from vision.datasets.dataset import Images, absolute
from vision.datasets.finding import Catalogue, find_images, has_image_extension, is_name_heading
from vision.datasets.tables import Row, columns_of, read_rows, words_of
from vision.datasets.values import parse_value

MAX_TAGS = 4096
_YES = {"1", "1,0", "true", "yes", "y", "x"}
_NO = {"0", "0,0", "-1", "false", "no", "n", ""}
_TAG_HEADING = r"(tag|label|class|category|categorie|keyword)(e?s|names?|ids?)?\d*"
_SEPARATORS = r"[,;|\n]"

Columns = dict[int, tuple[str, ...]]  # the cells below the header, by the column's position
Tagged = tuple[list[str], list[list[int]]]  # the tags' names, and the rows that have each


def read_tags(csv_path: FilePath, images_folder: FilePath) -> tuple[Images, Array, list[str]]:
    """The images listed, a 0/1 matrix shaped (images, tags), and the tags in alphabetical order.

    Tags are in one cell, several cells or several rows, or each has a headed column of 0 and 1.
    Letter case is ignored.
    """
    catalogue, rows = Catalogue(find_images(images_folder)), read_rows(csv_path)
    if all(len(row.cells) == 1 for row in rows):
        rows = [Row(line, cells[0].split()) for line, cells in rows]
    column = _name_column(rows, catalogue)
    header, body = _split_header(rows, column, catalogue)
    if not body:
        raise fg.FormatError(f"{csv_path}: names none of the images in {images_folder}")
    paths = [catalogue.find(_cell(row, column), f"{csv_path}:{row.line}: ") for row in body]
    columns = {i: cells[1:] for i, cells in enumerate(columns_of([header, *body])) if i != column}
    if 0 in columns and _are_row_numbers(columns[0]):
        del columns[0]
    names, tagged = _tags(csv_path, header, body, columns)
    if not is_name_heading(_cell(header, column)) and _holds_tags(header, columns):
        catalogue.find(_cell(header, column), f"{csv_path}:{header.line}: ")  # raises
    spelling = {name.casefold(): name for name in reversed(names)}
    if not 1 <= len(spelling) <= MAX_TAGS:
        raise fg.FormatError(f"{csv_path}: has {len(spelling)} tags, and needs 1 to {MAX_TAGS}")
    tags = {tag: index for index, tag in enumerate(sorted(spelling))}
    images = {path: index for index, path in enumerate(dict.fromkeys(paths))}
    matrix = np.zeros((len(images), len(tags)), np.uint8)
    places = np.array([images[path] for path in paths])
    for name, found in zip(names, tagged, strict=True):
        matrix[places[found], tags[name.casefold()]] = 1
    return Images(absolute(images)), matrix, [spelling[tag] for tag in tags]


def _cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _name_column(rows: list[Row], catalogue: Catalogue) -> int:
    """The one that names the most images. Flags may too, if images are called 0 and 1."""
    hits = [[c for c in set(cells) if c in catalogue] for cells in columns_of(rows)]
    ranks = [(len(found), any(map(has_image_extension, found))) for found in hits]
    return ranks.index(max(ranks))


def _split_header(rows: list[Row], column: int, catalogue: Catalogue) -> tuple[Row, list[Row]]:
    """Titles may precede the header. A missing image in the first row is not taken for one."""
    header = Row(0, [])
    for start, row in enumerate(rows):
        name, is_wide = _cell(row, column), len(list(filter(None, row.cells))) > 1
        is_file_name = has_image_extension(name) or name[-1:].isdigit()
        is_headed = header.cells and is_name_heading(_cell(header, column))
        if name in catalogue or (is_wide and is_file_name) or (name and is_headed):
            return header, rows[start:]
        if is_wide and not is_headed:
            header = row
    return header, []


def _holds_tags(row: Row, columns: Columns) -> bool:
    """Whether what passed for a header is a missing image's row: its cells recur below it."""
    tags = set().union(*(cells for cells in columns.values() if not _holds_flags(cells)))
    return any(cell in tags for cell in row.cells if cell)


def _are_row_numbers(cells: tuple[str, ...]) -> bool:
    numbers = tuple(map(str, range(len(cells) + 1)))
    return cells in (numbers[:-1], numbers[1:])


def _tags(path: FilePath, header: Row, body: list[Row], columns: Columns) -> Tagged:
    headings = {i: "".join(words_of(_cell(header, i))) for i in columns}
    headed = [i for i in columns if re.fullmatch(_TAG_HEADING, headings[i])]
    flags = [i for i, cells in columns.items() if _holds_flags(cells)]
    if any(_flag(cell) not in _YES | _NO for i in headed for cell in set(columns[i])):
        columns = {i: columns[i] for i in columns if i in headed or not _cell(header, i)}
    elif any(any(columns[i]) for i in flags):
        for i in flags:
            if not _cell(header, i):
                raise fg.FormatError(f"{path}: column {i + 1} holds numbers, but has no heading")
        return [header.cells[i] for i in flags], [_flagged(path, body, columns[i]) for i in flags]
    return _listed([";".join(filter(None, row)) for row in zip(*columns.values(), strict=True)])


def _flagged(path: FilePath, body: list[Row], cells: tuple[str, ...]) -> list[int]:
    """The rows in which a column of flags says yes."""
    meanings = {cell: _flag(cell) for cell in set(cells)}
    if wrong := [cell for cell, flag in meanings.items() if flag not in _YES | _NO]:
        first = min(map(cells.index, wrong))
        raise fg.FormatError(f"{path}:{body[first].line}: {cells[first]!r} is not 0 or 1")
    yes = {cell for cell, flag in meanings.items() if flag in _YES}
    return [row for row, cell in enumerate(cells) if cell in yes]


def _listed(texts: list[str]) -> Tagged:
    """From the text of each row's tags."""
    texts, separator = [unicodedata.normalize("NFKC", text) for text in texts], _SEPARATORS
    if not any(re.search(_SEPARATORS, text) for text in texts) and _spaces_separate(texts):
        separator = r"\s+"
    rows = defaultdict(list)
    for row, text in enumerate(texts):
        for tag in re.split(separator, text):
            rows[tag.strip("[]'\" ")].append(row)
    rows.pop("", None)
    return list(rows), list(rows.values())


def _flag(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell)
    number = parse_value(cell) if "." in cell or "+" in cell else None
    return str(number) if isinstance(number, int) else cell.lower()


def _holds_flags(cells: tuple[str, ...]) -> bool:
    """Even with some mistakes, so that they are reported."""
    counts = [(_flag(cell), count) for cell, count in Counter(cells).items() if cell]
    return sum(n if flag in _YES | _NO or flag[0] in "01" else -n for flag, n in counts) >= 0


def _spaces_separate(texts: list[str]) -> bool:
    """Whether the cells are like "cow grass", and not "polar bear": one word also stands alone.

    Three words, or the same word in both places, show it too.
    """
    groups = [text.casefold().split() for text in texts]
    alone = {group[0] for group in groups if len(group) == 1}
    phrases = {tuple(group) for group in groups if len(group) > 1}
    words = [word for phrase in phrases for word in phrase]
    return bool(alone & {*words}) or len(words) >= 1.5 * len({*words})

"""Finding image files, and choosing among them by name or by a list of names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import Any

from vision._image_files.reading import EXTENSIONS
from vision._types import FilePath
from vision.datasets.tables import Row, columns_of, read_rows, words_of
from vision.errors import VisionError

_LIST_EXTENSIONS = (".txt", ".csv", ".tsv", ".lst", ".list")
_NAME_WORDS = {"image", "images", "img", "file", "filename", "name", "id", "path", "photo"}


def find_images(paths: FilePath | Iterable[FilePath]) -> list[Path]:
    """Files as given, and the images in folders, in natural order.

    A folder that has no images of its own gives those of its subfolders, at any depth.
    """
    found: list[Path] = []
    for path in map(Path, several(paths)):
        if not path.exists():
            raise VisionError(f"{path}: no such file or folder")
        images = _files_in(path, tuple(EXTENSIONS)) if path.is_dir() else [path]
        if not images:
            raise VisionError(f"{path}: holds no images ({' '.join(sorted(EXTENSIONS))})")
        found += images
    if not found:
        raise VisionError("no images were given")
    return list(dict.fromkeys(found))


def find_files(paths: Any, endings: tuple[str, ...]) -> list[Path]:
    """As `find_images`, for the files with one of `endings`, of which there may be none."""
    found = [_files_in(p, endings) if p.is_dir() else [p] for p in map(Path, several(paths))]
    return [path for own in found for path in own if path.name.lower().endswith(endings)]


def subfolders(roots: Any, paths: Iterable[Path]) -> dict[Path, Path]:
    """The way from one of the folders among `roots` to each file's own folder."""
    tops = {root for root in map(Path, several(roots)) if root.is_dir()}
    return {
        path: path.parent.relative_to(next(filter(tops.__contains__, path.parents), path.parent))
        for path in paths
    }


class Catalogue:
    """Finds images by name, whatever its extension or letter case. Its folders only settle ties."""

    def __init__(self, paths: list[Path]) -> None:
        self.folder = paths[0].parent
        self._by_stem = grouped(paths, map(stem_of, paths))

    def __contains__(self, name: str) -> bool:
        return stem_of(name) in self._by_stem

    def find(self, name: str, place: str = "", near: Path | None = None) -> Path:
        """`near` is the folder of the file that names the image."""
        paths = self._by_stem.get(stem_of(name), [])
        if not paths:
            raise VisionError(f"{place}there is no image {name!r} in {self.folder}")
        if len(paths) > 1:
            paths = [path for path in paths if _last_part(name) in (path.name, path.stem)] or paths
        if len(paths) > 1:
            folders = [*(near.parts if near else ()), *name.replace("\\", "/").split("/")[:-1]]
            shared = [_n_shared(folders[::-1], path.parts[-2::-1]) for path in paths]
            paths = [path for path, n in zip(paths, shared, strict=True) if n == max(shared)]
        if len(paths) > 1:
            raise VisionError(f"{place}{name!r} could be {paths[0]} or {paths[1]}")
        return paths[0]


def stem_of(name: FilePath) -> str:
    """A file's name in lower case, without its folders or the extension of an image or JSON."""
    last = _last_part(name).lower()
    stem = last.rpartition(".")[0] if has_image_extension(last) or last.endswith(".json") else last
    return unicodedata.normalize("NFC", stem).lower()


def has_image_extension(name: str) -> bool:
    return name[name.rfind(".") :].lower() in EXTENSIONS


def _n_shared(some: Iterable[str], others: Iterable[str]) -> int:
    return len(list(takewhile(bool, map(str.__eq__, some, others))))


def _last_part(name: FilePath) -> str:
    return os.fspath(name).replace("\\", "/").rpartition("/")[2]


def choose(paths: list[Path], subset: Any) -> list[Path]:
    """Those of `paths` that `subset` names, itself or through list files."""
    catalogue, chosen = Catalogue(paths), []
    own = [os.path.abspath(folder) for folder in {path.parent for path in paths}]
    folders = Path(os.path.abspath(catalogue.folder)), Path(os.path.commonpath(own))
    for item in map(os.fspath, several(subset)):
        near = (place / item for folder in folders for place in (folder.parent, folder))
        lists = [path for path in (Path(item), *near) if path.is_file()]
        if lists and not has_image_extension(item):
            chosen += _read_list(lists[0], catalogue)
        elif item.lower().endswith(_LIST_EXTENSIONS):
            raise VisionError(f"{item}: no such list file, here or beside {catalogue.folder}")
        else:
            chosen.append(catalogue.find(item))
    if not chosen:
        raise VisionError("the subset names no images")
    return list(dict.fromkeys(chosen))


def _read_list(path: Path, catalogue: Catalogue) -> list[Path]:
    """A name to a line, which may go on with the mask's name or other columns; or all on one."""
    rows = read_rows(path)
    if len(rows) == 1 and all(cell in catalogue for cell in rows[0].cells):
        return [catalogue.find(cell, f"{path}: ") for cell in rows[0].cells]
    for _, cells in rows:  # a name may hold commas, and a space may end it
        options = [",".join(cells), *cells[0].split()[:1]]
        if cells[0] not in catalogue:
            cells[0] = next((option for option in options if option in catalogue), cells[0])
    return named_rows(path, rows, catalogue)[3]


def named_rows(
    path: FilePath, rows: list[Row], catalogue: Catalogue
) -> tuple[Row, list[Row], int, list[Path]]:
    """A table's header, the rows below it, the column that names images, and each row's image."""
    columns = columns_of(rows)
    hits = [[cell for cell in set(cells) if cell in catalogue] for cells in columns]
    # Flags name images too, if those are called 0 and 1.
    ranks = [(len(found), any(map(has_image_extension, found))) for found in hits]
    names = columns[place := ranks.index(max(ranks))]
    start = next((i for i, name in enumerate(names) if name in catalogue), 0)
    # Titles may precede the header, but a missing image in the first row is taken for neither.
    headed = [i for i in range(start) if _NAME_WORDS & {*words_of(names[i])}]
    headed = [i for i in headed if not (has_image_extension(names[i]) or names[i][-1].isdigit())]
    if headed:
        start = headed[-1] + 1
    elif start and names[start - 1]:
        name, below = names[start - 1], {cell for row in rows[start:] for cell in row.cells if cell}
        is_row = len(columns) == 1 or has_image_extension(name) or name[-1].isdigit()
        start -= is_row or not below.isdisjoint(rows[start - 1].cells)
    named = zip(rows[start:], names[start:], strict=True)
    paths = [catalogue.find(name, f"{path}:{row.line}: ") for row, name in named]
    return rows[start - 1] if start else Row(0, []), rows[start:], place, paths


def several(items: Any) -> list[Any]:
    several = list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]
    for item in several:
        if not isinstance(item, str | os.PathLike):
            raise VisionError(f"expected a path or a name, not {type(item).__name__}")
    return several


def grouped(paths: Iterable[Path], keys: Iterable[str]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path, key in zip(paths, keys, strict=True):
        groups[key].append(path)
    return dict(groups)


def _files_in(top: Path, endings: tuple[str, ...]) -> list[Path]:
    """Hidden files and folders are left out, and a folder that is linked twice counts once."""

    def fail(error: OSError) -> None:
        raise error

    found, seen = [], set()
    for folder, inner, names in os.walk(top, onerror=fail, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in seen
        seen.add(real)
        own = [
            name for name in names if is_new and name[0] != "." and name.lower().endswith(endings)
        ]
        found += [Path(folder, name) for name in sorted(own, key=_natural)]
        if own and folder == os.fspath(top):
            break
        inner[:] = sorted((name for name in inner if is_new and name[0] != "."), key=_natural)
    return found


def _natural(name: str) -> list[Any]:
    pieces = re.split(r"([0-9]+)", name.lower())
    return [[int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name]

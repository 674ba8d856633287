"""Finding image files, choosing among them by name, and pairing them with masks."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from vision._types import FilePath
from vision.datasets.images import EXTENSIONS, JPEG_EXTENSIONS
from vision.datasets.tables import Row, read_rows, words_of
from vision.errors import VisionError

_MASK = r"gt|ground_?truth|truth|masks?|labels?|seg|segmentation|annotation"
_ROLE = _MASK + r"|image|img|photo|rgb|sat|raw"
_LIST_EXTENSIONS = (".txt", ".csv", ".tsv", ".lst", ".list")
NAME_HEADINGS = {"image", "images", "img", "file", "filename", "name", "id", "path", "photo"}


def find_images(paths: FilePath | Iterable[FilePath]) -> list[Path]:
    """Files as given, and the images directly in folders, in natural order."""
    found: list[Path] = []
    for path in map(Path, _several(paths)):
        if path.is_dir():
            images = [p for p in path.iterdir() if _is_image(p) and not p.name.startswith(".")]
            if not images:
                raise VisionError(f"{path}: holds no images ({' '.join(sorted(EXTENSIONS))})")
            found += sorted(images, key=_natural)
        elif path.exists():
            found.append(path)
        else:
            raise VisionError(f"{path}: no such file or folder")
    if not found:
        raise VisionError("no images were given")
    return list(dict.fromkeys(found))


class Catalogue:
    """Finds images by name, whatever folder, extension or letter case the name comes with."""

    def __init__(self, paths: list[Path]) -> None:
        self.folder = paths[0].parent
        self._by_stem = _grouped(paths, stem_of)

    def __contains__(self, name: str) -> bool:
        return stem_of(name) in self._by_stem

    def find(self, name: str, place: str = "") -> Path:
        paths = self._by_stem.get(stem_of(name), [])
        if not paths:
            raise VisionError(f"{place}there is no image {name!r} in {self.folder}")
        exact = [p for p in paths if re.split(r"[/\\]", name)[-1] in (p.name, p.stem)]
        if len(exact or paths) > 1:
            raise VisionError(f"{place}{name!r} could be {paths[0]} or {paths[1]}")
        return (exact or paths)[0]


def stem_of(name: FilePath) -> str:
    stem = re.split(r"[/\\]", os.fspath(name))[-1]
    start, extension = os.path.splitext(stem)
    return unicodedata.normalize("NFC", start if extension.lower() in EXTENSIONS else stem).lower()


def find_pairs(images: Any, masks: Any, subset: Any) -> tuple[list[Path], list[Path]]:
    """The chosen images, and the mask of each."""
    image_paths = find_images(images)
    mask_paths = image_paths if masks is None else find_images(masks)
    if len(mask_paths) == len(image_paths) and all(map(os.path.samefile, image_paths, mask_paths)):
        image_paths, mask_paths = _separate(image_paths)
    stems = {stem_of(path) for path in image_paths}
    rules: list[tuple[Callable[[Path], str], dict[str, list[Path]]]] = [
        (stem_of, _grouped(mask_paths, stem_of)),
        (stem_of, _grouped(mask_paths, lambda path: _owner(stem_of(path), stems))),
        (_without_role, _grouped(mask_paths, _without_role)),
    ]
    owners: dict[Path, Path] = {}
    for image in image_paths if subset is None else _choose(image_paths, subset):
        found = next((groups[key(image)] for key, groups in rules if key(image) in groups), [])
        if not found:
            where = mask_paths[0].parent if mask_paths else image.parent
            raise VisionError(f"{image}: has no mask in {where}, such as {image.stem}_GT.png")
        if len(found) > 1:
            raise VisionError(f"{image}: its mask could be {found[0]} or {found[1]}")
        if owners.setdefault(found[0], image) != image:
            raise VisionError(f"{found[0]}: could be the mask of {owners[found[0]]} or {image}")
    return list(owners.values()), list(owners)


def _separate(paths: list[Path]) -> tuple[list[Path], list[Path]]:
    """The images and the masks of one folder."""
    stems = {stem_of(path) for path in paths}
    photographs = {stem_of(path) for path in paths if path.suffix.lower() in JPEG_EXTENSIONS}

    def is_named_mask(path: Path) -> bool:
        return bool(re.search(rf"(?<![a-z])({_MASK})$|^({_MASK})(?![a-z])", stem_of(path)))

    def extends_an_image(path: Path) -> bool:
        stem = stem_of(path)
        return path.suffix.lower() not in JPEG_EXTENSIONS and (
            stem in photographs or bool(_owner(stem, stems))
        )

    masks = set(filter(is_named_mask, paths)) or set(filter(extends_an_image, paths))
    if len(masks) == len(paths):
        raise VisionError(f"{paths[0].parent}: holds only masks")
    return [path for path in paths if path not in masks], [path for path in paths if path in masks]


def _owner(stem: str, stems: set[str]) -> str:
    """The longest of `stems` that `stem` extends with a word: a_1_gt is a_1's, a_12 is not."""
    ends = [match.start() for match in re.finditer(r"[-_. ]+[^\W\d_]|(?<=\d)[a-z]{2}", stem)]
    return next((stem[:end] for end in reversed(ends) if stem[:end] in stems), "")


def _without_role(path: Path) -> str:
    """What image_07 and mask_07 share, or 07_sat and 07_mask."""
    return re.sub(rf"(?<![a-z])({_ROLE})(?![a-z])", "", stem_of(path)).strip("-_. ")


def _choose(paths: list[Path], subset: Any) -> list[Path]:
    catalogue, chosen = Catalogue(paths), []
    folder = Path(os.path.abspath(catalogue.folder))
    for item in map(os.fspath, _several(subset)):
        lists = [p for p in (Path(item), folder.parent / item, folder / item) if p.is_file()]
        if lists and not _is_image(lists[0]):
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
    rows, found = read_rows(path), []
    if len(rows) == 1 and all(cell in catalogue for cell in rows[0].cells):
        return [catalogue.find(cell, f"{path}: ") for cell in rows[0].cells]
    for line, cells in _below_header(rows, catalogue):
        first = next(filter(None, cells))
        options = [first, ",".join(cells), *cells, first.split()[0]]
        name = next((option for option in options if option in catalogue), first)
        found.append(catalogue.find(name, f"{path}:{line}: "))
    return found


def _below_header(rows: list[Row], catalogue: Catalogue) -> list[Row]:
    """Titles may precede the header."""
    for start, (_, cells) in enumerate(rows[:10], 1):
        if any(cell in catalogue for cell in cells):
            break
        if any(words and {*words} <= NAME_HEADINGS for words in map(words_of, cells)):
            return rows[start:]
    return rows


def _several(items: Any) -> list[Any]:
    several = list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]
    for item in several:
        if not isinstance(item, str | os.PathLike):
            raise VisionError(f"expected a path or a name, not {type(item).__name__}")
    return several


def _grouped(paths: list[Path], key: Callable[[Path], str]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return dict(groups)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in EXTENSIONS and not path.is_dir()


def _natural(path: Path) -> list[Any]:
    pieces = re.split(r"([0-9]+)", path.name.lower())
    return [[int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path.name]

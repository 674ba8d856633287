"""Pairing image files with their masks, by name or by number."""

import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from vision._image_files.reading import is_jpeg
from vision.datasets.finding import choose, find_images, grouped, stem_of, subfolders
from vision.errors import VisionError

_MASK = r"gt|ground_?truth|truth|masks?|labels?|seg|segmentation|annotation|strokes|scribbles"
_ROLE = _MASK + r"|image|img|photo|rgb|sat|raw"
_FOLDER_WORDS = rf"(?<![a-z])({_ROLE}|annot|ann)s?(?![a-z])"
_MASK_WORD = rf"(?<![a-z])({_MASK})s?(?![a-z])"
_SPLITS = "train|val|test"


def images_and_masks(images: Any, masks: Any) -> tuple[list[Path], list[Path]]:
    """Where the two are the same files, names tell them apart.

    Where one's folder lies within the other's, its files belong to it alone.
    """
    image_paths = find_images(images)
    mask_paths = image_paths if masks is None else find_images(masks)
    if len(mask_paths) == len(image_paths) and all(map(os.path.samefile, image_paths, mask_paths)):
        return _separate(subfolders(images, image_paths))
    if _absolute(masks) <= _absolute(images) and all(map(os.path.isdir, masks)):
        mask_paths = _separate(subfolders(masks, mask_paths))[1]
    if _absolute(image_paths) < _absolute(mask_paths):
        return image_paths, _without(mask_paths, image_paths)
    return _without(image_paths, mask_paths), mask_paths


def paired(
    images: list[Path], masks: list[Path], roots: tuple[Any, Any], subset: Any, needs_all: bool
) -> tuple[list[Path], list[Path]]:
    """The chosen images, and the mask of each. Without `needs_all`, those that have one.

    `roots` are where the two were found. If names repeat, their subfolders must match too.
    """
    repeats = _repeats(images)
    folders = list(map(subfolders, roots, (images, masks)))
    candidates, mask_groups = _candidates(*folders)
    by_stem, claimed = grouped(images, map(stem_of, images)), set().union(*candidates.values())
    for mask in () if needs_all else mask_groups.get("", ()):
        if mask not in claimed and (named := by_stem.get(stem_of(mask))):
            raise VisionError(
                f"{mask}: if it is of {named[0]}, put it in a subfolder like that one"
            )
    owners: dict[Path, Path] = {}
    for image in (chosen := images if subset is None else choose(images, subset)):
        found = [m for m in candidates.get(image, ()) if not _has_twin(image, m, folders[1][m])]
        if not found and not needs_all and (owners or image != chosen[-1]):
            continue
        if not found:
            where = masks[0].parent if masks and not repeats else "the matching folder"
            where = where if masks else image.parent
            advice = f", such as {image.stem}_GT.png"
            if others := [own for own in chosen if candidates.get(own) and own != image]:
                advice = (
                    f", as {others[0].name} has {candidates[others[0]][0].name}; "
                    "to use only the images that have one, name them with --list or subset="
                )
            raise VisionError(f"{image}: has no mask in {where}{advice}")
        if len(found) > 1:
            raise VisionError(f"{image}: its mask could be {found[0]} or {found[1]}")
        if owners.setdefault(found[0], image) != image:
            raise VisionError(f"{found[0]}: could be the mask of {owners[found[0]]} or {image}")
    return list(owners.values()), list(owners)


def images_to_label(roots: list[Any]) -> list[Path]:
    """As `find_images`, without the files in folders that are called masks and have an image."""
    left_out: set[Path] = set()
    for root in filter(os.path.isdir, roots):
        folders = subfolders(root, find_images(root))
        with suppress(VisionError):  # that all are called masks
            images, masks = _separate(folders)
            named = [p for p in masks if re.search(_MASK_WORD, str(folders[p] / p.stem).lower())]
            found = _candidates(*({p: folders[p] for p in own} for own in (images, named)))[0]
            left_out |= {path for own in found.values() for path in own if not is_jpeg(path)}
    if left_out := left_out - {*map(Path, roots)}:
        warnings.warn(
            f"masks such as {min(left_out)} are left out, {len(left_out)} in all; "
            "if they are images, name the files",
            stacklevel=2,
        )
    return [path for path in find_images(roots) if path not in left_out]


def _candidates(
    images: dict[Path, Path], masks: dict[Path, Path]
) -> tuple[dict[Path, list[Path]], dict[str, list[Path]]]:
    """From each file's subfolder: the masks that may be each image's, and those of each place."""
    candidates: dict[Path, list[Path]] = {}
    repeats = _repeats(list(images))
    image_groups, mask_groups = (
        grouped(own, (_place(folder) * repeats for folder in own.values()))
        for own in (images, masks)
    )
    for place, own in image_groups.items():
        near = mask_groups.get(place, [])
        candidates |= _by_name(own, near) or _by_number(own, near)
    return candidates, mask_groups


def _repeats(images: list[Path]) -> bool:
    return len({*map(stem_of, images)}) < len(images)


def _absolute(paths: list[Path]) -> set[str]:
    return {*map(os.path.abspath, paths)}


def _without(paths: list[Path], others: list[Path]) -> list[Path]:
    unwanted = _absolute(others)
    return [path for path in paths if os.path.abspath(path) not in unwanted]


def _by_name(images: list[Path], masks: list[Path]) -> dict[Path, list[Path]]:
    stems, mask_stems = list(map(stem_of, images)), list(map(stem_of, masks))
    by_stem, known = grouped(masks, mask_stems), set(stems)
    by_owner = grouped(masks, [_owner(stem, known) for stem in mask_stems])
    by_rest = grouped(masks, map(_without_role, mask_stems))
    found = (by_stem.get(s) or by_owner.get(s) or by_rest.get(_without_role(s)) for s in stems)
    return {image: own for image, own in zip(images, found, strict=True) if own}


def _by_number(images: list[Path], masks: list[Path]) -> dict[Path, list[Path]]:
    """For two series, such as t007 and man_seg007, in which every mask's number is an image's."""
    stems = [list(map(stem_of, paths)) for paths in (images, masks)]
    patterns = [{re.sub("[0-9]+", "0", stem) for stem in own} for own in stems]
    if any(len(own) != 1 or "0" not in min(own) for own in patterns):
        return {}
    if len({word for own in patterns for word in re.findall(_SPLITS, min(own))}) > 1:
        return {}
    whole = [[tuple(map(int, re.findall("[0-9]+", stem))) for stem in own] for own in stems]
    # A series may have a number of its own, such as its channel's.
    varying = [
        [*zip(*(c for c in zip(*own, strict=True) if len({*c}) > 1), strict=True)] for own in whole
    ]
    ours, theirs = whole if len(whole[0][0]) == len(whole[1][0]) else varying
    if not theirs or not {*theirs} <= {*ours}:
        return {}
    by_number = grouped(masks, map(str, theirs))
    return {image: by_number.get(str(own), []) for image, own in zip(images, ours, strict=True)}


def _has_twin(image: Path, mask: Path, subfolder: Path) -> bool:
    """Whether the mask in a/ is that of the image a/1.jpg, which lies beside this b/1.jpg."""
    own, depth = Path(os.path.abspath(image)), len(subfolder.parts)
    if not (_place(subfolder) and depth < len(own.parents)):
        return False
    twin = own.parents[depth] / subfolder / own.name
    return twin.is_file() and not (twin.samefile(own) or twin.parent.samefile(mask.parent))


def _place(folder: Path) -> str:
    """What case1/images and case1/masks share, or 01 and 01_GT/SEG."""
    parts = (re.sub(_FOLDER_WORDS, "", part.lower()).strip("-_. ") for part in folder.parts)
    return "/".join(filter(None, parts))


def _separate(folders: dict[Path, Path]) -> tuple[list[Path], list[Path]]:
    """The images and the masks of one folder, from each file's subfolder."""
    paths = list(folders)
    stems = {stem_of(path) for path in paths}
    photographs = {stem_of(path) for path in paths if is_jpeg(path)}

    def is_named_mask(path: Path) -> bool:
        return bool(re.search(rf"(?<![a-z])({_MASK})$|^({_MASK})(?![a-z])", stem_of(path)))

    def is_in_mask_folder(path: Path) -> bool:
        return bool(re.search(_MASK_WORD, str(folders[path]).lower()))

    def extends_an_image(path: Path) -> bool:
        stem = stem_of(path)
        return not is_jpeg(path) and (stem in photographs or bool(_owner(stem, stems)))

    def is_numbered_mask(path: Path) -> bool:
        return bool(re.search(rf"(?<![a-z])({_MASK})[-_. ]*[0-9]+$", stem_of(path)))

    tests = is_named_mask, extends_an_image, is_numbered_mask
    masks = next(filter(None, ({*filter(test, paths)} for test in tests)), set())
    if len(masks) == len(paths):
        raise VisionError(f"{paths[0].parent}: holds only masks")
    if 0 < len(filed := {*filter(is_in_mask_folder, paths)}) < len(paths):
        masks = filed
    return [path for path in paths if path not in masks], [path for path in paths if path in masks]


def _owner(stem: str, stems: set[str]) -> str:
    """The longest of `stems` that `stem` extends with a word: a_1_gt is a_1's, a_12 is not."""
    ends = [match.start() for match in re.finditer(r"[-_. ]+[^\W\d_]|(?<=\d)[a-z]{2}", stem)]
    return next((stem[:end] for end in reversed(ends) if stem[:end] in stems), "")


def _without_role(stem: str) -> str:
    """What image_07 and mask_07 share, or 07_sat and 07_mask."""
    return re.sub(rf"(?<![a-z])({_ROLE})(?![a-z])", "", stem).strip("-_. ")

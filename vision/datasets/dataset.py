"""Images and masks that are checked at once and read when needed."""

import math
import warnings
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Self, overload

import numpy as np

from vision._image_files.rasters import Header, upright
from vision._image_files.reading import (
    EXTENSIONS,
    name_of_slice,
    read_header,
    read_raster,
    read_slice,
    slices_of,
)
from vision._types import Array, FilePath
from vision.datasets.annotations import (
    Annotation,
    find_annotations,
    legend_of_names,
    plain_name,
    refuse_other_formats,
)
from vision.datasets.corrections import overlaid, saved_legend, with_painted_classes
from vision.datasets.finding import find_files, find_images, several
from vision.datasets.legend import Legend
from vision.datasets.masks import Mask, Tally, is_one_hot, read_mask
from vision.datasets.pairing import images_and_masks, paired
from vision.datasets.scribbles import legend_of_strokes, stroke_mask
from vision.datasets.specs import parse_ignore
from vision.errors import VisionError

THREADED_PIXELS = 100_000  # on smaller masks, threads only contend for the GIL
_Pairs = tuple[list[Path], list[Any]]


@dataclass(frozen=True, eq=False, repr=False)
class _Files(Sequence[Array]):
    """Item i is in `paths[i]`, and is the slice `slices[i]` if that file is a stack."""

    paths: tuple[Path, ...]
    slices: tuple[int | None, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "slices", self.slices or (None,) * len(self))

    @property
    def names(self) -> list[str]:
        return list(map(name_of_slice, self.paths, self.slices))

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return f"<{len(self)} {type(self).__name__.lower()}>"

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> Self: ...
    def __getitem__(self, index: Any) -> Array | Self:
        if isinstance(index, Integral):
            return self._read(int(index))
        return self._take(np.arange(len(self))[index].tolist())

    @abstractmethod
    def _read(self, index: int) -> Array: ...

    def _take(self, indices: list[int]) -> Self:
        paths = tuple(self.paths[i] for i in indices)
        return replace(self, paths=paths, slices=tuple(self.slices[i] for i in indices))


@dataclass(frozen=True, eq=False, repr=False)
class Images(_Files):
    """`images[i]` reads a file. A slice, a list of indices or a boolean array selects files."""

    is_volume: bool | None = field(default=None, kw_only=True)  # see `as_volume`

    @classmethod
    def of(cls, paths: FilePath | Iterable[FilePath], channels: int | None = None) -> Self:
        """The files named, and the images in the folders named; a stack gives its slices.

        `channels` is the number that an image should have, for files that do not name their axes.
        """
        items = [(path, i) for path in find_images(paths) for i in slices_of(path, channels)]
        files, slices = zip(*items, strict=True)
        return cls(files, slices=slices)

    def suiting(self, channels: int) -> Self:
        """As if `of` had been given `channels`, unless slices have been chosen since."""
        files = list(dict.fromkeys(self.paths))
        if not files or self.names != self.of(files).names:
            return self
        return replace(self.of(files, channels), is_volume=self.is_volume)

    def _read(self, index: int) -> Array:
        return read_slice(self.paths[index], self.slices[index])


class _Slices(list[Any]):
    is_volume = True


def as_volume(images: Any, is_volume: bool = True) -> Any:
    """Marks files or arrays as the consecutive slices of one volume, which a model may join.

    The slices of a stack count as a volume by themselves, unless `is_volume` is false.
    """
    if isinstance(images, Images):
        return replace(images, is_volume=is_volume)
    return _Slices(images) if is_volume else list(images)


class _Checked(NamedTuple):
    """A mask, the EXIF turn that it needs to match its upright image, and its values' classes."""

    tally: Tally
    orientation: int
    classes: Any = None


@dataclass(frozen=True, eq=False, repr=False)
class Masks(_Files):
    """Indexed like `Images`; each mask is class indices, with -1 for unlabelled."""

    legend: Legend
    _items: tuple[_Checked, ...]

    @property
    def counts(self) -> Array:
        """Shaped (masks, classes + 1): the pixels of each class, then the unlabelled ones."""
        counts = np.zeros((len(self), len(self.legend) + 1), np.int64)
        for row, item in zip(counts, self._items, strict=True):
            np.add.at(row, item.classes, item.tally.counts)
        return counts

    @property
    def pixel_counts(self) -> Array:
        """Each class's pixels in all the masks."""
        return np.asarray(self.counts[:, :-1].sum(axis=0))

    def under(self, legend: Any, ignore: Any) -> "Masks":
        """The same files, read by another legend or with more values ignored."""
        if ignore is None and (legend is None or legend == self.legend):
            return self
        tallies = [item.tally for item in self._items]
        if tallies and tallies[0].names:
            left_out = {
                n
                for own in self._items
                for n, k in zip(own.tally.names or (), own.classes, strict=True)
                if k < 0
            }
            return self._with(*legend_of_names(legend or self.legend, ignore, tallies, left_out))
        return self._with(Legend.of(legend or self.legend, ignore, masks=tallies), tallies)

    def _with(self, legend: Legend, tallies: list[Tally]) -> "Masks":
        turns = (item.orientation for item in self._items)
        items = tuple(map(_Checked, tallies, turns, legend.classes_of(tallies)))
        return replace(self, legend=legend, _items=items)

    def _read(self, index: int) -> Array:
        tally, orientation, classes = self._items[index]
        mask = tally.read()
        if tally.names:  # here and below, the file may have been edited since it was checked
            by_name = dict(zip(tally.names, classes, strict=True))
            classes = np.array([by_name.get(n, -1) for n in mask.tally.names or ()], np.int16)
        elif (mask.tally.values, mask.tally.colours) != (tally.values, tally.colours):
            (classes,) = self.legend.classes_of([mask.tally])
        return upright(mask.paint(classes), orientation)

    def _take(self, indices: list[int]) -> Self:
        return replace(super()._take(indices), _items=tuple(self._items[i] for i in indices))


def load_dataset(
    images: FilePath | Iterable[FilePath],
    masks: FilePath | Iterable[FilePath] | None = None,
    *,
    strokes: FilePath | Iterable[FilePath] | None = None,
    legend: Any = None,
    ignore: Any = None,
    subset: FilePath | Iterable[FilePath] | None = None,
) -> tuple[Images, Masks]:
    """Pairs the images of a folder with masks in another, or in the same, and checks them all.

    `masks` may also be a COCO file, or a folder of labelme files. `strokes` stand in for masks, or
    overrule them; their 0 is unlabelled, a `legend.json` beside them names their classes, and
    images that have neither are left out. `legend` and `ignore` are as for `Legend.of`. `subset` is
    a list file, several, or image names.
    """
    roots, where = several(images), None if masks is None else several(masks)
    if strokes is None:
        return _loaded(_pairs(roots, where, subset, True)[1], read_mask, legend, ignore)
    strokes, layers, pictures = several(strokes), [], None
    if where is not None:
        pictures, pairs = _pairs(roots, where, subset, False)
        layers.append(_loaded(pairs, read_mask, legend, ignore))
        legend = layers[0][1].legend
    paths, stroke_paths = _pictures(roots, strokes)
    paths = paths if pictures is None else list(filter({*pictures}.__contains__, paths))
    pairs = paired(paths, stroke_paths, (roots, strokes), subset, needs_all=False)
    strays = sorted({*stroke_paths} - {*pairs[1]})
    if strays and subset is None and all(Path(root).is_dir() for root in roots):
        warnings.warn(
            f"strokes such as {strays[0]} match no image and are left out, {len(strays)} in all",
            stacklevel=2,
        )
    saved = saved_legend(strokes)
    if not layers and (saved is None or legend is None):
        return _loaded(pairs, stroke_mask, saved or legend, ignore)
    layers.append(_loaded(pairs, stroke_mask, saved or legend, None))
    if where is None:
        return _stacked(layers, paths, legend, ignore)
    left_out = parse_ignore(ignore)[0]
    legend = with_painted_classes(legend, layers[1][1], left_out)
    return _stacked(layers, paths, legend, None, left_out)


def _stacked(
    layers: list[tuple[Images, Masks]],
    order: list[Path],
    spec: Any,
    ignore: Any,
    left_out: Iterable[str] = (),
) -> tuple[Images, Masks]:
    """One data set, in which later layers overrule earlier ones and classes go by name."""
    names = dict.fromkeys(plain_name(name) for _, own in layers for name in own.legend.names)
    numbers, by_image = {name: k for k, name in enumerate(names)}, defaultdict(list)
    for images, masks in layers:
        for k, key in enumerate(zip(images.paths, images.slices, strict=True)):
            by_image[key].append(masks._take([k]))
    places = {path.absolute(): k for k, path in enumerate(order)}
    keys = sorted(by_image, key=lambda key: (places.get(key[0], -1), key[1] or 0))
    tallies = [overlaid(by_image[key], numbers).tally for key in keys]
    legend, tallies = legend_of_names(spec, ignore, tallies, map(plain_name, left_out))
    if len(layers) == 1 and legend.kind == "classes":
        legend = replace(legend, kind="strokes")
    paths, slices = zip(*keys, strict=True)
    files, items = zip(
        *(
            (by_image[key][0].paths[0], _Checked(t, 1))
            for key, t in zip(keys, tallies, strict=True)
        ),
        strict=True,
    )
    masks = Masks(files, legend, items, slices=slices)._with(legend, tallies)
    return Images(paths, slices=slices), masks


def _loaded(
    pairs: _Pairs, read: Callable[..., Mask], legend: Any, ignore: Any
) -> tuple[Images, Masks]:
    from joblib import cpu_count

    check = partial(_check_pair, read)
    with ThreadPoolExecutor(cpu_count()) as pool:
        is_small = math.prod(read_header(pairs[0][0]).settled(False).shape) < THREADED_PIXELS
        rows = [row for own in (map if is_small else pool.map)(check, *pairs) for row in own]
    if not rows:
        raise VisionError(f"{pairs[1][0]}: has no strokes; 0, black and transparent are unlabelled")
    image_paths, mask_paths, slices, items, doubts = zip(*rows, strict=True)
    if any(doubts):
        warnings.warn(
            f"{image_paths[doubts.index(True)]}: is turned by its EXIF data, and its mask fits "
            "either way; the mask is taken to match the upright image",
            stacklevel=3,
        )
    tallies = [item.tally for item in items]
    if tallies[0].names:
        found, tallies = legend_of_names(legend, ignore, tallies)
    elif read is read_mask:
        found = Legend.of(legend, ignore, masks=tallies)
    else:
        found, tallies = legend_of_strokes(legend, ignore, tallies)
    checked = Masks(mask_paths, found, items, slices=slices)._with(found, tallies)
    return Images(image_paths, slices=slices), checked


def _pairs(images: Any, masks: Any, subset: Any, needs_all: bool) -> tuple[list[Path], _Pairs]:
    """All the images; and the chosen ones, with a mask's file or an `Annotation` for each."""
    paths, mask_paths = images_and_masks(images, masks) if _are_pictures(masks) else ([], [])
    is_beside = masks is None or masks == images
    may_be_json = not mask_paths or (is_beside and len(mask_paths) < len(paths))
    if may_be_json and (found := find_annotations(images, masks or images, subset, needs_all)):
        return find_images(images), (list(found), list(found.values()))
    if not paths:
        paths, mask_paths = _pictures(images, masks)
    return paths, paired(paths, mask_paths, (images, masks or images), subset, needs_all)


def _pictures(images: Any, masks: Any) -> tuple[list[Path], list[Path]]:
    if not _are_pictures(masks):
        refuse_other_formats(masks)
    return images_and_masks(images, masks)


def _are_pictures(masks: Any) -> bool:
    exist = masks and all(Path(own).exists() for own in masks)
    return not exist or bool(find_files(masks, tuple(EXTENSIONS)))


def _check_pair(
    read: Callable[..., Mask], image: Path, given: Path | Annotation
) -> list[tuple[Any, ...]]:
    """For each slice, the paths, its index, the checked mask, and whether its turn is in doubt."""
    mask = given.path if isinstance(given, Annotation) else given
    image, mask, rows = image.absolute(), mask.absolute(), []  # a worker may be in another folder
    stated = read_header(image)
    header = stated.settled(as_stack := isinstance(given, Path) and _is_stack(image, stated, mask))
    for index in range(header.n_slices) if as_stack else [None]:
        found = given.on(image, header) if isinstance(given, Annotation) else read(mask, index)
        tally = found.tally._replace(read_image=partial(read_slice, image, index))
        if read is stroke_mask and tally.values == [-1]:
            continue
        if tally.shape not in (header.shape, header.stored):
            raise VisionError(
                f"{mask}: is {tally.shape[1]}x{tally.shape[0]} pixels, "
                f"but {image} is {header.shape[1]}x{header.shape[0]}"
            )
        checked = _Checked(tally, 1 if tally.shape == header.shape else header.orientation)
        is_doubtful = header.orientation in range(2, 9) and header.shape == header.stored
        rows.append((image, mask, index, checked, is_doubtful))
    return rows


def _is_stack(image: Path, own: Header, mask: Path) -> bool:
    """Where an image does not name its axes, it is a stack if its mask has as many slices."""
    if (n := own.settled(True).n_slices) == 1:
        return False
    masks = read_header(mask)
    n_masks, picture = masks.settled(True).n_slices, masks.settled(False)
    if own.settled(False).n_slices == picture.n_slices == 1:
        if n_masks == n and masks.axes == "???" and picture.n_channels < 30:  # colours, or one-hot?
            is_stack = not is_one_hot(pixels := read_raster(mask)[0].pixels)
            if is_stack and n == 3 and pixels.max() in range(64, 256):
                raise VisionError(
                    f"{mask}: could be three slices or one mask in colour; save a stack and its "
                    "image as ImageJ or OME files, or put the colours on the last axis"
                )
            return is_stack
    elif n_masks != n:
        raise VisionError(f"{mask}: has {n_masks} slices, but {image} has {n}")
    return n_masks == n

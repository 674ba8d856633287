"""Which images are the slices of a volume, and labelling those together, a slab at a time."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from joblib import parallel_config
from tqdm import tqdm

from vision._image_files.reading import read_header
from vision._pipeline.coupling import Coupling, Drift, Sample, best_coupling, drift_between
from vision._pipeline.labelling import Labelling, Mosaic
from vision._pipeline.pairs import Pair
from vision._pipeline.sources import Window, spread_windows
from vision._types import Array
from vision.datasets import Images
from vision.errors import VisionError
from vision.jobs import Item, for_each

T = TypeVar("T")
Each = Callable[[Callable[[Labelling], Any], Sequence[Item]], Iterator[Any]]

REACH = 2  # slices, on either side of a slab, that inform it
SLAB_VALUES, DEEPEST_SLAB = 2**26, 24  # probabilities and steps of drift; and slices
MOST_SAMPLES, SAMPLED_VOXELS, JUDGED_VALUES = 4, 3_000_000, 1_500_000


class Slice(Labelling):
    """A slice whose labels come from its volume's field."""

    marginals: Array

    def labels(self, numbers: Array | None = None) -> Array:
        columns = self.marginals[..., self.trained].argmax(axis=2)
        return self._cleared(self._numbers(numbers)[columns], -1)

    def probabilities(self) -> Array:
        return self.marginals

    def bands(self, with_probabilities: bool) -> Iterator[tuple[Array, Array | None]]:
        return Labelling.bands(self, with_probabilities)


class TiledSlice(Slice, Mosaic):
    pass


class _Neighbourhood(NamedTuple):
    """A labelled slice, the slices around it, and the masks that any of those have."""

    centre: Pair
    slices: Any
    pairs: list[Pair | None]


def volumes_in(images: Any) -> list[range]:
    """The positions of each run of consecutive slices."""
    is_volume = getattr(images, "is_volume", None)
    if is_volume is False or not (is_volume or isinstance(images, Images)):
        return []
    keys: list[Any] = [()] * len(images)
    if isinstance(images, Images):
        stacks = {p for p, i in zip(images.paths, images.slices, strict=True) if i is not None}
        depths = {path: depth_of(path, is_volume) for path in stacks}
        keys = [
            (path.parent if is_volume else k) if i is None else (path, i // depths[path], i - k)
            for k, (path, i) in enumerate(zip(images.paths, images.slices, strict=True))
        ]
    groups = (list(own) for _, own in itertools.groupby(range(len(keys)), keys.__getitem__))
    return [range(own[0], own[-1] + 1) for own in groups if len(own) > 1]


def depth_of(stack: Any, is_volume: bool | None) -> int:
    """How many consecutive slices of a file make a volume."""
    header = read_header(stack).settled(as_stack=True)
    if is_volume and header.depth == 1:
        return header.n_slices
    return 1 if is_volume is False else header.depth


def mapped(
    work: Callable[[Labelling], T],
    each: Each,
    items: Sequence[Item],
    volumes: Sequence[range],
    coupling: Coupling,
    n_jobs: int | None,
    progress: bool,
) -> Iterator[T]:
    """`work` on every item's labelling. `each` does that for items that stand alone."""
    done = 0
    for volume in volumes:
        yield from each(work, items[done : volume.start])
        with tqdm(desc="joining", total=len(volume), disable=not progress, leave=False) as bar:
            for slab in _slabs(each, items[volume.start : volume.stop], coupling, n_jobs):
                with parallel_config("threading"):
                    results = list(for_each(work, slab, n_jobs=n_jobs))
                bar.update(len(slab))
                slab.clear()
                while results:
                    yield results.pop(0)
        done = volume.stop
    yield from each(work, items[done:])


def validated(
    predict: Callable[[Any], list[Array]], images: Any, pairs: Sequence[Pair], n_jobs: int | None
) -> Coupling | None:
    """The coupling that does best on some labelled slices, among their neighbours."""
    hoods = _neighbourhoods(images, pairs)
    if not hoods:
        return None
    voxels = (2 * REACH + 1) * hoods[0].centre.truth().size
    count = min(max(SAMPLED_VOXELS // voxels, 1), MOST_SAMPLES, len(hoods))
    samples = []
    for k in range(count):
        centre, slices, own_pairs = hoods[(2 * k + 1) * len(hoods) // (2 * count)]
        side = math.isqrt(JUDGED_VALUES // (count * len(slices) * len(centre.legend)))
        found, crop = predict(slices), _busiest(centre.truth(), side)
        _check_shapes(found, [centre.image.name] * len(found))
        found = [own[crop].copy() for own in found]
        truth = np.array([
            np.where(own.any(axis=2), pair.truth()[crop] if pair else -1, np.int16(-1))
            for own, pair in zip(found, own_pairs, strict=True)
        ])  # fmt: skip
        if truth.max() >= 0:
            samples.append(Sample(found, truth))
    return best_coupling(samples, n_jobs) if samples else None


def _slabs(
    each: Each, items: Sequence[Item], coupling: Coupling, n_jobs: int | None
) -> Iterator[list[Slice]]:
    """Each slice is labelled once, and is held only while a slab is within reach of it."""
    held: list[Slice] = []
    drifts: list[Drift] = []
    first = start = 0  # the positions of the first slice that is held, and of the slab
    depth, drift = REACH, partial(drift_between, follows=coupling.follows_drift)
    while start < len(items):
        n_known = max(len(held), 1)
        held += each(_alone, items[first + len(held) : start + depth + REACH])
        alone = [own.marginals for own in held]
        _check_shapes(alone, [own.name for own in held])
        with parallel_config("threading"):
            drifts += for_each(drift, alone[n_known - 1 : -1], alone[n_known:], n_jobs=n_jobs)
        is_last = first + len(held) == len(items)
        kept = slice(start - first, len(held) - REACH * (not is_last))
        yield list(map(_with, held[kept], coupling.joined(alone, drifts, kept, n_jobs)))
        height, width, n_classes = alone[0].shape
        room = SLAB_VALUES // (height * width * (2 * n_classes + 1)) - 2 * REACH
        depth, start = min(max(room, REACH), DEEPEST_SLAB), first + kept.stop
        n_spent = kept.stop - REACH
        del held[:n_spent], drifts[:n_spent], alone
        first += n_spent


def _alone(found: Labelling) -> Slice:
    return _with(found, found.probabilities())


def _with(found: Labelling, marginals: Array) -> Slice:
    """A copy, without the patches and features, which take far more memory."""
    kind = TiledSlice if isinstance(found, Mosaic) else Slice
    copy = kind(*(getattr(found, field.name) for field in fields(found)))
    copy.marginals = marginals
    return copy


def _check_shapes(slices: Sequence[Array], names: Sequence[str]) -> None:
    for own, name in zip(slices, names, strict=True):
        if own.shape != slices[0].shape:
            raise VisionError(f"{name}: the slices of a volume must all have the same size")


def _neighbourhoods(images: Any, pairs: Sequence[Pair]) -> list[_Neighbourhood]:
    """Of labelled slices, without overlaps. A stack's file also has those that were left out."""
    if not (hasattr(images, "is_volume") and len(images) == len(pairs)):
        return []
    whole, known = images, dict(enumerate(pairs))
    if isinstance(images, Images) and any(index is not None for index in images.slices):
        stacks = {p: 0 for p, i in zip(images.paths, images.slices, strict=True) if i is not None}
        counts = {path: read_header(path).settled(as_stack=True).n_slices for path in stacks}
        paths, slices = zip(*((p, i) for p, n in counts.items() for i in range(n)), strict=True)
        whole = replace(images, paths=paths, slices=slices)
        by_name = dict(zip(images.names, pairs, strict=True))
        known = {k: by_name[name] for k, name in enumerate(whole.names) if name in by_name}
    found = []
    for volume in volumes_in(whole):
        free = volume.start
        for k in volume:
            if k >= free and k in known and known[k].truth().max() >= 0:
                stop = min(max(k - REACH, volume.start) + 2 * REACH + 1, volume.stop)
                near = range(max(stop - 2 * REACH - 1, volume.start), stop)
                slices = whole[near.start : near.stop]
                found.append(_Neighbourhood(known[k], slices, list(map(known.get, near))))
                free = near.stop + REACH
    return found


def _busiest(truth: Array, side: int) -> Window:
    """The window with the most labelled pixels that are not of its commonest class."""

    def variety(window: Window) -> tuple[int, int]:
        counts = np.bincount(truth[window][truth[window] >= 0], minlength=1)
        return int(counts.sum() - counts.max()), int(counts.sum())

    return max(spread_windows(truth.shape, side, max(truth.shape)), key=variety)

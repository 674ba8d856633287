"""What `segment` writes and says for a picture, a stack or a very large image."""

import math
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from vision import output
from vision._image_files.reading import is_jpeg, read_header
from vision._pipeline.labelling import Labelling, Mosaic
from vision._pipeline.volumes import depth_of
from vision._types import Array
from vision.datasets import Images, Legend
from vision.datasets.values import is_colour
from vision.jobs import n_threads
from vision.output.measurements import Meter, Table, write_tables
from vision.output.ranking import errors_by_class, expected_counts
from vision.picture import MAX_PIXELS
from vision.resizing import shrunk_shape
from vision.segmenter import Segmenter

OVERLAY, PROBABILITIES = "_overlay.jpg", "_probabilities.npy"  # after an image's stem
OVERVIEW_PIXELS = 8_000_000  # of the overlay of an image that is not in memory
_SLICES_PER_JOB = 16  # that wait in memory to be written


class Results:
    """Of `images`, each in its own of `folders`. `measure` and `rank` are files for tables."""

    def __init__(
        self,
        model: Segmenter,
        images: Images,
        folders: dict[Path, Path],
        with_probabilities: bool,
        measure: Path | None = None,
        rank: Path | None = None,
    ) -> None:
        self._model, self._images, self._folders = model, images, folders
        self._with_probabilities, self._legend = with_probabilities, _with_void(model.legend_)
        self._measure, self._rank = measure, rank
        self._needs_probabilities = with_probabilities or rank is not None
        self._expected: dict[tuple[Path, int | None], Any] = dict.fromkeys(
            zip(images.paths, images.slices, strict=True), 0
        )
        self._tables: dict[Path, list[Table]] = {path: [] for path in images.paths}
        self._is_stopped = False
        self._stacks: dict[Path, list[int]] = {}
        for i, (path, index) in enumerate(zip(images.paths, images.slices, strict=True)):
            if index is not None:
                self._stacks.setdefault(path, []).append(i)

    def paths_of(self, image: Path) -> list[Path]:
        """Of the labels, the overlay and, if they are wanted, the probabilities."""
        is_tiff = image in self._stacks or _needs_tiff(image)
        endings = [".tif" if is_tiff else ".png", OVERLAY, PROBABILITIES]
        return [
            self._folders[image] / (image.stem + end)
            for end in endings[: 2 + self._with_probabilities]
        ]

    def write(self) -> None:
        pictures = self._images[[i for i, own in enumerate(self._images.slices) if own is None]]
        # After an error or an interrupt, this pool waits for the files under way; joblib's would
        # not. Tiles are labelled while they are written, so they must be told to stop.
        with ThreadPoolExecutor(len(pictures) + 1) as writers:
            try:
                work = self._write_picture
                list(self._model.map(lambda found: writers.submit(work, found).result(), pictures))
            finally:
                self._is_stopped = True
        for path, indices in self._stacks.items():
            self._write_stack(path, self._images[indices])
        if self._measure:
            write_tables(self._measure, [table for own in self._tables.values() for table in own])
        if self._rank:
            write_tables(self._rank, self._ranking())

    def _ranking(self) -> list[Table]:
        rows: list[Table] = []
        for (path, index), counts in self._expected.items():
            errors = errors_by_class(counts)
            row = {"image": str(path)} | ({} if index is None else {"slice": index})
            weakest = self._legend.names[errors.argmax()] if errors.any() else ""
            rows.append(row | {"expected_error": errors.sum(), "weakest_class": weakest})
        rows.sort(key=lambda row: -row["expected_error"])
        return [row | {"rank": [place]} for place, row in enumerate(rows, 1)]

    def _write_picture(self, found: Labelling) -> None:
        image, source = Path(found.name), found.reading.source
        if (choice := _choice(found)) is not None:
            _say(image, choice)
        is_read = isinstance(source.pixels, np.ndarray)
        small = source.shape if is_read else shrunk_shape(source.shape, OVERVIEW_PIXELS)
        rows, columns = (
            ((np.arange(n) + 0.5) * side / n).astype(int)
            for n, side in zip(small, source.shape, strict=True)
        )
        shown, meter = [], self._meter(image, source.shape)

        def bands() -> Iterator[tuple[Array, Array | None]]:
            top = 0
            for labels, probabilities in found.bands(self._needs_probabilities):
                if self._is_stopped and isinstance(found, Mosaic):
                    raise KeyboardInterrupt
                own = rows[(top <= rows) & (rows < top + len(labels))] - top
                shown.append(labels if is_read else labels[np.ix_(own, columns)])
                if meter:
                    meter.add(labels, source.pixels[top : top + len(labels)])
                top += len(labels)
                yield labels, probabilities

        self._write_bands(image, source.shape, bands())
        self._keep(meter, image)
        pixels, labels = source.pixels if is_read else source.read(small)[0], np.concatenate(shown)
        if not is_read and labels.min() < 0:
            pixels = np.where(labels[..., None] < 0, np.float32("nan"), pixels)
        self._write_overlay(image, pixels, labels)

    def _write_stack(self, path: Path, slices: Images) -> None:
        """The overlay shows the middle slice."""
        choices: dict[str | None, None] = {}
        header, shown = read_header(path).settled(as_stack=True), []
        depth = depth_of(path, slices.is_volume)
        shape = (depth, *header.shape) if depth > 1 else header.shape

        def work(found: Labelling) -> tuple[Array, Array | None, Array]:
            choices[_choice(found)] = None
            labels, rows = zip(*found.bands(self._needs_probabilities), strict=True)
            probabilities = np.concatenate(rows) if rows[0] is not None else None
            return np.concatenate(labels), probabilities, found.image

        def bands() -> Iterator[tuple[Array, Array | None]]:
            # Threads do not wait for their results to be taken, unless they label a volume.
            is_joined = self._model.coupling_ and depth > 1
            step = len(slices) if is_joined else _SLICES_PER_JOB * n_threads(self._model.n_jobs)
            parts = (slices[first : first + step] for first in range(0, len(slices), step))
            results = (own for part in parts for own in self._model.map(work, part))
            for index, (labels, probabilities, pixels) in enumerate(results):
                if index == len(slices) // 2:
                    shown.append(labels)
                if index % depth == 0:
                    meter = self._meter(path, shape)
                if meter:
                    meter.add(labels.reshape(-1, *shape[1:]), pixels)
                if (index + 1) % depth == 0:
                    self._keep(meter, path, index // depth if depth < len(slices) else None)
                yield labels, probabilities

        self._write_bands(path, (len(slices), *header.shape), bands())
        self._write_overlay(path, slices[len(slices) // 2], shown[0])
        for choice in filter(None, choices):
            _say(path, choice)

    def _meter(self, image: Path, shape: tuple[int, ...]) -> Meter | None:
        if not self._measure:
            return None
        header = read_header(image)
        x, y, z, _ = header.upright_spacing
        if header.place and x and y:
            x, y = x * header.place.ground, y * header.place.ground
        return Meter(shape, self._legend, (z, y, x)[-len(shape) :], header.place)

    def _keep(self, meter: Meter | None, image: Path, frame: int | None = None) -> None:
        where = {"image": str(image)} | ({} if frame is None else {"frame": frame})
        self._tables[image] += [where | table for table in meter.tables()] if meter else []

    def _write_bands(
        self, image: Path, shape: tuple[int, ...], bands: Iterable[tuple[Array, Array | None]]
    ) -> None:
        from vision.output.bands import array_writer, write_tiff_labels

        (path, _, *others), legend, has_void = self.paths_of(image), self._legend, False
        with ExitStack() as files:
            appenders = [
                files.enter_context(array_writer(p, (*shape, len(legend)))) for p in others
            ]

            def labels() -> Iterator[Array]:
                nonlocal has_void
                for index, (band, probabilities) in enumerate(bands):
                    if self._rank and probabilities is not None:
                        key = image, index if len(shape) == 3 else None
                        self._expected[key] += expected_counts(probabilities)
                    for append in appenders:
                        append(probabilities)
                    has_void |= bool(band.min() < 0)
                    yield band

            if path.suffix == ".tif":
                write_tiff_labels(path, labels(), shape, legend, like=image)
            else:
                whole, top = np.empty(shape, np.int8 if len(legend) < 128 else np.int16), 0
                for band in labels():
                    whole[top : (top := top + len(band))] = band
                output.write_labels(path, whole, legend)
        if has_void:
            value = output.files.stored_labels(path, legend, has_void)[0][-1]
            _say(image, f"pixels without data are unlabelled, as {value}")

    def _write_overlay(self, image: Path, pixels: Array, labels: Array) -> None:
        output.write_image(self.paths_of(image)[1], output.overlay(pixels, labels, self._legend))


def earlier_results(paths: set[Path]) -> set[Path]:
    """Those that `Results` wrote: each overlay that has labels beside it, and what goes with it."""
    found: set[Path] = set()
    for overlay in (path for path in paths if path.name.endswith(OVERLAY)):
        stem = overlay.name.removesuffix(OVERLAY)
        png, tiff, array = (overlay.with_name(stem + e) for e in (".png", ".tif", PROBABILITIES))
        if (labels := png if png in paths else tiff) in paths:
            found |= {overlay, labels, array}
    return found & paths


def _needs_tiff(image: Path) -> bool:
    """A PNG has no place on the earth, and one past the limit could not be read again."""
    if is_jpeg(image):
        return False
    header = read_header(image).settled(as_stack=False)
    return header.is_map or math.prod(header.shape) > MAX_PIXELS


def _with_void(legend: Legend) -> Legend:
    """With a value for unlabelled pixels, which masks of 0 and 255 do not have."""
    if any(is_colour(v) != legend.has_numbers and np.min(v) >= 0 for v in legend.ignored):
        return legend
    used = {value for values in legend.values for value in values}
    numbers = (*range(255, -1, -1), *range(256, 2**16))
    choices = numbers if legend.has_numbers else ((0, *divmod(n, 256)) for n in range(2**16))
    free = next(value for value in choices if value not in used)
    return replace(legend, ignored=(*legend.ignored, free))


def _choice(found: Labelling) -> str | None:
    """None for an image that is like a training image in size."""
    factor, _, reason = found.scale
    n_tiles = len(found.windows) if isinstance(found, Mosaic) else 1
    if n_tiles == 1 and reason.startswith("as a whole") and 0.9 < factor < 1.1:
        return None
    return f"scale {factor:.3g}, {reason}" + f", in {n_tiles:,} tiles" * (n_tiles > 1)


def _say(image: Path, text: str) -> None:
    tqdm.write(f"{image}: {text}", file=sys.stderr)

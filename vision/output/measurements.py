"""The sizes of classes and of objects, from labels that arrive some rows or slices at a time."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fgraph.commands import as_cell, as_sheet
from fgraph.io.files import write_bytes
from vision._image_files.maps import MapPlace
from vision._image_files.spacing import length_unit
from vision._types import Array, FilePath
from vision.datasets import Legend
from vision.errors import VisionError
from vision.part import check_number

Table = dict[str, Any]  # by heading, a value for each row or one for them all
BLOCK_PIXELS = 2**23
_HEADINGS = (
    "rank", "image", "slice", "frame", "kind", "class", "object", "objects", "pixels", "share",
    "area", "volume", "unit", "x", "y", "z", "map_x", "map_y", "diameter", "major_axis",
    "minor_axis", "perimeter", "at_edge",
)  # fmt: skip


def measure(
    labels: Any, legend: Legend, image: Any = None, spacing: Sequence[float] | None = None
) -> list[dict[str, Any]]:
    """A row for each class, then one for each object: a connected region of one class.

    `labels` are class indices, shaped (height, width) or (slices, height, width). `image` adds the
    mean of each channel, which is NaN over masked pixels. `spacing` is the step along each axis
    of the labels, in metres.
    """
    labels = legend.checked(labels)
    if labels.ndim not in (2, 3) or not labels.size:
        raise VisionError(f"labels must have two or three axes, not the shape {labels.shape}")
    image = image.astype(float).filled(np.nan) if np.ma.is_masked(image) else image
    image = None if image is None else np.asarray(image)
    if image is not None and image.shape[: labels.ndim] != labels.shape:
        raise VisionError(f"the labels are shaped {labels.shape}, but the image {image.shape}")
    if spacing is not None and np.shape(spacing) != (labels.ndim,):
        raise VisionError(f"spacing needs {labels.ndim} steps, one for each axis of the labels")
    for step in () if spacing is None else spacing:
        check_number("a step of spacing", step, 1e-15)
    meter = Meter(labels.shape, legend, spacing)
    meter.add(labels, image)
    return [row for table in meter.tables() for row in _rows(table)]


class Meter:
    """Measures a block at a time, and then joins the pieces of objects that the blocks cut."""

    def __init__(
        self,
        shape: tuple[int, ...],
        legend: Legend,
        spacing: Sequence[Any] | None,
        place: MapPlace | None = None,
    ) -> None:
        self._shape, self._names, self._place = shape, np.array(legend.names, object), place
        self._unit, self._steps = "pixel", np.ones(len(shape))
        if spacing is not None and all(spacing):
            self._unit, per_metre = length_unit(spacing[-1])
            self._steps = np.multiply(spacing, per_metre)
        self._waiting: list[tuple[Array, Array]] = []
        self._pieces: list[Table] = []
        self._links = [np.empty((2, 0), int)]
        self._last: tuple[Array, Array] | None = None
        self._n_added = self._n_measured = self._n_pieces = 0

    def add(self, labels: Array, image: Array | None) -> None:
        """The next labels along the first axis, and the pixels under them."""
        pixels = np.empty((*labels.shape, 0)) if image is None else image.reshape(*labels.shape, -1)
        step = max(BLOCK_PIXELS // labels[0].size, 1)
        for top in range(0, len(labels), step):
            self._waiting.append((labels[top : top + step], pixels[top : top + step]))
            self._n_added += len(self._waiting[-1][0])
            if self._n_added - self._n_measured >= step or self._n_added == self._shape[0]:
                self._measure(*map(np.concatenate, zip(*self._waiting, strict=True)))
                self._waiting, self._n_measured = [], self._n_added

    def tables(self) -> tuple[Table, Table]:
        """Of the classes and of the objects, once all the labels have been added."""
        objects, n, d = self._objects(), len(self._names), len(self._shape)
        classes, pixels, sums = objects["classes"], objects["pixels"], objects["sums"]
        size, cell = "area" if d == 2 else "volume", self._steps.prod()
        totals = np.bincount(classes, pixels, n).astype(int)
        by_class = {"kind": "class", "class": self._names, "unit": self._unit, "pixels": totals}
        by_class |= {"objects": np.bincount(classes, minlength=n), size: totals * cell}
        by_class["share"] = totals / max(totals.sum(), 1)
        by_object = {"kind": "object", "class": self._names[classes], "unit": self._unit}
        by_object |= {"object": np.arange(len(pixels)) + 1, "pixels": pixels, size: pixels * cell}
        by_object |= dict(zip("xyz", objects["centres"].T[::-1], strict=False))
        if self._place:
            centres = self._place.coordinates(by_object["x"], by_object["y"])
            by_object["map_x"], by_object["map_y"] = centres
        by_object["diameter"] = (2 * d * pixels * cell / math.pi) ** (1 / d)
        spreads = np.linalg.eigvalsh(objects["spreads"] * np.outer(self._steps, self._steps))
        axes = 2 * np.sqrt((d + 2) * spreads.clip(0))  # of the ellipse with the same moments
        by_object |= {"major_axis": axes[:, -1], "minor_axis": axes[:, 0]}
        if d == 2 and math.isclose(*self._steps, rel_tol=0.01):
            by_object["perimeter"] = objects["perimeters"] * cell**0.5
        by_object["at_edge"] = np.sign(objects["at_edge"]).astype(int)
        for k, own in enumerate(sums.T, 1):
            name = "mean" if sums.shape[1] == 1 else f"mean_{k}"
            by_object[name] = own / pixels
            by_class[name] = np.bincount(classes, own, n) / np.where(totals, totals, np.nan)
        return by_class, by_object

    def _measure(self, labels: Array, pixels: Array) -> None:
        from skimage.measure import regionprops

        ids, n = _numbered(labels)
        d, start = labels.ndim, np.eye(labels.ndim)[0] * self._n_measured
        classes = np.zeros(n + 1, int)
        classes[ids] = labels
        boxes, moments, perimeters = np.zeros((n, 2 * d)), np.zeros((n, *[4] * d)), np.zeros(n)
        for k, region in enumerate(regionprops(ids, cache=False)):
            boxes[k], moments[k] = region.bbox, region.moments
            perimeters[k] = region.perimeter if d == 2 else 0
        orders, corners = np.eye(d, dtype=int), boxes[:, :d] + start
        counts = moments.reshape(n, 4**d)[:, 0]
        centres = moments[:, *orders] / counts[:, None]
        squares = moments[:, *(orders[:, None] + orders).T] / counts[:, None, None]
        sums = np.zeros((n, pixels.shape[-1]))
        for k in range(pixels.shape[-1]):
            sums[:, k] = np.bincount(ids.ravel(), pixels[..., k].ravel(), n + 1)[1:]
        if self._last is not None:
            perimeters -= self._link(labels[0], ids[0], n)
        at_edge = ((corners == 0) | (boxes[:, d:] + start == self._shape)).any(axis=1)
        self._pieces.append({
            "classes": classes[1:], "pixels": counts, "centres": centres + corners,
            "spreads": squares - _outer(centres), "perimeters": perimeters, "at_edge": at_edge,
            "sums": sums,
        })  # fmt: skip
        self._last = labels[-1].copy(), ids[-1].astype(int) + self._n_pieces - 1
        self._n_pieces += n

    def _link(self, labels: Array, ids: Array, n: int) -> Array:
        """Links the pieces that meet across a cut; returns what it added to the new outlines."""
        assert self._last is not None
        joint = _numbered(np.stack([self._last[0], labels]))[0]
        pieces = np.stack([self._last[1], ids.astype(int) + self._n_pieces - 1])[joint > 0]
        joint = joint[joint > 0]
        hubs = np.zeros(joint.max(initial=0) + 1, int)
        hubs[joint] = pieces
        self._links.append(np.array(np.divmod(np.unique(hubs[joint] << 32 | pieces), 2**32)))
        is_cut = (labels == self._last[0]).ravel()
        is_new = np.diff(np.where(is_cut, ids.ravel(), 0), prepend=0) != 0
        added: Array = np.bincount(ids.ravel(), is_cut * (2 - 4 * is_new), n + 1)[1:]
        return added

    def _objects(self) -> Table:
        """The pieces' fields for whole objects, in reading order."""
        pieces = {
            key: np.concatenate([own[key] for own in self._pieces]) for key in self._pieces[0]
        }
        ends, count = np.hstack(self._links), self._n_pieces
        links = coo_array((np.ones(ends.shape[1]), tuple(ends)), (count, count))
        n, owners = connected_components(links, directed=False)

        def summed(values: Array) -> Array:
            totals = np.zeros((n, *values.shape[1:]))
            np.add.at(totals, owners, values)
            return totals

        found = {key: summed(pieces[key]) for key in ("pixels", "perimeters", "at_edge", "sums")}
        shares = (pieces["pixels"] / found["pixels"][owners])[:, None]
        found["centres"] = summed(shares * pieces["centres"])
        away = pieces["centres"] - found["centres"][owners]
        found["spreads"] = summed(shares[..., None] * (pieces["spreads"] + _outer(away)))
        found["classes"] = pieces["classes"][np.unique(owners, return_index=True)[1]]
        return found | {"pixels": found["pixels"].astype(int)}


def write_tables(path: FilePath, tables: Sequence[Table]) -> None:
    """As one CSV file, in which a spreadsheet takes no name for a formula."""
    used = dict.fromkeys(heading for table in tables for heading in table)
    headings = [*filter(used.__contains__, _HEADINGS), *(h for h in used if h not in _HEADINGS)]
    writer = csv.DictWriter(text := io.StringIO(), headings)
    writer.writeheader()
    for table in tables:
        writer.writerows({key: _cell(key, x) for key, x in row.items()} for row in _rows(table))
    write_bytes(path, as_sheet(text.getvalue()))


def _rows(table: Table) -> Iterator[dict[str, Any]]:
    columns = np.broadcast_arrays(*(np.asarray(own, object) for own in table.values()))
    return (dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True))


def _cell(heading: str, value: Any) -> Any:
    if isinstance(value, float):
        digits = 12 if heading.startswith("map_") else 8  # a map's origin is far away
        return "" if math.isnan(value) else f"{value:.{digits}g}"
    return as_cell(value) if isinstance(value, str) else value


def _numbered(labels: Array) -> tuple[Array, int]:
    """The connected regions from 1, with 0 where there is no label. Corners connect."""
    from skimage.measure import label

    ids, count = label(labels.astype(np.int32) + 1, return_num=True)
    return ids, count


def _outer(vectors: Array) -> Array:
    found: Array = vectors[:, :, None] * vectors[:, None]
    return found

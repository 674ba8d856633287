"""Writers for stacks and very large images, which hold only a slice or a band of rows."""

import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from fgraph.io.files import write_bytes
from vision._image_files.rasters import Header
from vision._image_files.reading import read_header
from vision._image_files.spacing import length_unit
from vision._types import Array, FilePath
from vision.datasets import Legend
from vision.output.files import stored_labels

TILE = 256
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)  # where on the earth the pixels lie
_NO_DATA_TAG = 42113
_LARGEST_CLASSIC = 2**32  # bytes of a file that is no BigTIFF


def write_tiff_labels(
    path: FilePath, bands: Iterable[Array], shape: tuple[int, ...], legend: Legend, like: FilePath
) -> None:
    """Class indices, in the numbers and palette of `write_labels`.

    A stack's `bands` are its slices; one image is written in tiles. If `like` is a GeoTIFF, the
    labels lie at the same place; if it is a stack, they have its spacing and its frames. The legend
    must have a value for unlabelled pixels.
    """
    table, palette = stored_labels(path, legend, has_void=True)
    stored, is_stack = (table.take(band, axis=0) for band in bands), len(shape) == 3
    tags = _geo_tags(like)
    if tags and table.ndim == 1:
        tags.append((_NO_DATA_TAG, "s", 0, str(table[-1]), True))
    layout: dict[str, Any] = {
        "shape": (*shape, *table.shape[1:]),
        "bigtiff": np.prod(shape) * table[0].nbytes > _LARGEST_CLASSIC,
        "metadata": {"axes": "YX" + "S" * (table.ndim - 1)},
    }
    if is_stack:
        layout = _as_imagej_stack(read_header(like).settled(as_stack=True), table.shape[1:])
    tifffile.imwrite(
        buffer := io.BytesIO(),
        stored if is_stack else _tiles(stored),
        dtype=table.dtype,
        photometric="rgb" if table.ndim == 2 else "minisblack" if palette is None else "palette",
        colormap=None if palette is None else palette.T * np.uint16(257),
        tile=None if is_stack else (TILE, TILE),
        compression="zlib",
        extratags=tags,
        maxworkers=1,
        **layout,
    )
    write_bytes(path, buffer.getvalue())


@contextmanager
def array_writer(path: Path, shape: tuple[int, ...]) -> Iterator[Callable[[Any], Any]]:
    """A function that appends float32 rows to a .npy file, which appears once it is whole."""
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        with open(Path(folder, path.name), "wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            yield lambda rows: file.write(np.ascontiguousarray(rows, "<f4").data)
        os.replace(file.name, path)


def _as_imagej_stack(like: Header, samples: tuple[int, ...]) -> dict[str, Any]:
    """Options for tifffile. Most programs that show stacks read this form of their spacing."""
    x, y, z, seconds = like.upright_spacing
    said: dict[str, Any] = {"axes": "TZYX" + "S" * len(samples)}
    shape = like.n_slices // like.depth, like.depth, *like.shape, *samples
    options = {"imagej": True, "shape": shape, "metadata": said}
    if seconds:
        said["finterval"] = seconds
    if x and y:
        said["unit"], per_metre = length_unit(x)
        said |= {"spacing": float(f"{z * per_metre:.12g}")} if z else {}
        options["resolution"] = 1 / (x * per_metre), 1 / (y * per_metre)
    return options


def _tiles(bands: Iterable[Array]) -> Iterator[Array]:
    def across(rows: Array) -> Iterator[Array]:
        return (rows[:, left : left + TILE] for left in range(0, rows.shape[1], TILE))

    held: list[Array] = []
    for band in bands:
        held = [np.concatenate([*held, band])]
        while len(held[0]) >= TILE:
            yield from across(held[0][:TILE])
            held = [held[0][TILE:]]
    if len(held[0]):
        yield from across(held[0])


def _geo_tags(path: FilePath) -> list[Any]:
    try:
        with tifffile.TiffFile(path) as tiff:
            found = [tag for tag in tiff.pages.first.tags if tag.code in _GEO_TAGS]
            return [(tag.code, tag.dtype, tag.count, tag.value, True) for tag in found]
    except tifffile.TiffFileError:
        return []

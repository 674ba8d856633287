"""Image files to arrays. A file's size is checked from its header, before it is decoded."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

import fgraph as fg
from vision._types import Array, FilePath
from vision.datasets.arrays import map_npy, open_npy, open_tiff
from vision.datasets.photographs import open_photograph
from vision.datasets.rasters import Header, Opened, Raster, upright
from vision.errors import VisionError
from vision.picture import checked_image

_JPEG_EXTENSIONS = (".jpg", ".jpeg", ".jfif")
EXTENSIONS = frozenset([
    *_JPEG_EXTENSIONS, ".avif", ".bmp", ".gif", ".jp2", ".npy", ".pbm", ".pgm", ".png", ".pnm",
    ".ppm", ".tif", ".tiff", ".webp",
])  # fmt: skip


def read_image(path: FilePath) -> Array:
    """Upright pixels in the file's own type, shaped (height, width[, channels]), without alpha."""
    pixels = read_raster(path).colours()
    checked_image(pixels, str(path))
    return pixels if pixels.flags.writeable else pixels.copy()


def read_array(path: FilePath) -> Array:
    """The numbers in a .npy file, with their axes as they were saved."""
    with _blaming(path):
        return np.array(map_npy(path))


def read_header(path: FilePath) -> Header:
    with _opened(path) as (header, _):
        return header


def read_raster(path: FilePath) -> Raster:
    with _opened(path) as (header, decode):
        raster = decode()
    alpha = None if raster.alpha is None else upright(raster.alpha, header.orientation)
    return Raster(upright(raster.pixels, header.orientation), raster.palette, alpha)


def is_jpeg(path: FilePath) -> bool:
    return os.fspath(path).lower().endswith(_JPEG_EXTENSIONS)


@contextmanager
def _opened(path: FilePath) -> Iterator[Opened]:
    with _blaming(path), open(path, "rb") as file:
        if os.fspath(path).lower().endswith(".npy"):
            yield open_npy(path)
        elif file.peek(2)[:2] in (b"II", b"MM") and (tiff := open_tiff(path, file)):
            yield tiff
        else:
            yield open_photograph(path, file)


@contextmanager
def _blaming(path: FilePath) -> Iterator[None]:
    """Decoders raise all sorts of errors on a damaged file."""
    try:
        yield
    except (VisionError, fg.FormatError, FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except MemoryError:
        raise VisionError(f"{path}: is damaged, or too large for the free memory") from None
    except Exception as error:
        raise fg.FormatError(f"{path}: cannot be read: {error}") from None

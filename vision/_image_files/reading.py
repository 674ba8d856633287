"""Image files to arrays. A picture's size is checked from the header, before it is decoded."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

import fgraph as fg
from vision._image_files.photographs import open_photograph
from vision._image_files.rasters import Header, Opened, Raster, upright
from vision._image_files.tiff import open_tiff
from vision._types import Array, FilePath
from vision.errors import VisionError
from vision.picture import MAX_CHANNELS, MAX_PIXELS

MAX_SAMPLES = 4 * MAX_PIXELS
_JPEG_EXTENSIONS = (".jpg", ".jpeg", ".jfif")
EXTENSIONS = frozenset([
    *_JPEG_EXTENSIONS, ".avif", ".bmp", ".gif", ".jp2", ".npy", ".pbm", ".pgm", ".png", ".pnm",
    ".ppm", ".tif", ".tiff", ".webp",
])  # fmt: skip


def read_image(path: FilePath) -> Array:
    """Upright pixels in the file's own type, shaped (height, width[, channels]), without alpha.

    If the file marks some pixels as having no data, the array is masked. A stack is refused.
    """
    header = read_header(path)
    _refuse_stack(path, header.settled(as_stack=header.axes == "?YX"))
    return read_slice(path, None)


def read_slice(path: FilePath, index: int | None) -> Array:
    """As `read_image`, for one of `slices_of(path)`."""
    raster, header = read_raster(path, index)
    return header.image(raster)


def slices_of(path: FilePath, channels: int | None = None) -> Sequence[int | None]:
    """The indices of a stack's slices, or None alone for a file that is one picture."""
    if is_jpeg(path):
        return [None]
    header = read_header(path)
    picture, stack = header.settled(as_stack=False), header.settled(as_stack=True)
    is_cube = header.axes == "???" and 2 * header.sizes[2] < min(header.sizes[:2])
    is_picture = is_cube or (picture.n_channels == channels if channels else _is_npy(path))
    is_one = stack.n_slices == 1 or (is_picture and picture.n_slices == 1)
    return [None] if is_one else range(stack.n_slices)


def name_of_slice(path: FilePath, index: int | None) -> str:
    return os.fspath(path) if index is None else f"{path}[{index}]"


def pixel_size(path: FilePath) -> float | None:
    """A pixel's side in metres, if the file states it, as OME, ImageJ and GeoTIFF files do."""
    x, y, *_ = read_header(path).spacing
    return math.sqrt(x * y) if x and y else None


def read_array(path: FilePath) -> Array:
    """The numbers in a .npy file, with their axes as they were saved."""
    with _blaming(path):
        array = _map_npy(path)
        if array.size > MAX_SAMPLES:
            raise VisionError(f"{path}: holds more than the limit of {MAX_SAMPLES:,} numbers")
        return np.array(array)


def read_header(path: FilePath) -> Header:
    with _opened(path) as (header, _):
        return header


def read_raster(path: FilePath, index: int | None = None) -> tuple[Raster, Header]:
    with _opened(path) as (header, decode):
        header = header.settled(as_stack=index is not None)
        if index is None:
            _refuse_stack(path, header)
        _check_size(path, header)
        raster = decode(header, index or 0)
    alpha = None if raster.alpha is None else upright(raster.alpha, header.orientation)
    return raster._replace(pixels=upright(raster.pixels, header.orientation), alpha=alpha), header


def is_jpeg(path: FilePath) -> bool:
    return os.fspath(path).lower().endswith(_JPEG_EXTENSIONS)


def _is_npy(path: FilePath) -> bool:
    return os.fspath(path).lower().endswith(".npy")


def _refuse_stack(path: FilePath, header: Header) -> None:
    if header.n_slices > 1:
        raise VisionError(
            f"{path}: is a stack of {header.n_slices} slices, where one picture is needed; "
            "vision.datasets.Images.of reads them one by one"
        )


def _check_size(path: FilePath, header: Header) -> None:
    n_pixels, n = math.prod(header.stored), header.n_channels
    if not (0 < n_pixels <= MAX_PIXELS and 0 < n <= min(MAX_CHANNELS, MAX_SAMPLES // n_pixels)):
        raise VisionError(
            f"{path}: has shape {(*header.stored, n)}; the limits are 1 to {MAX_PIXELS:,} pixels, "
            f"{MAX_CHANNELS} channels and {MAX_SAMPLES:,} numbers"
        )


def _map_npy(path: FilePath) -> Array:
    array: Array = np.lib.format.open_memmap(path, mode="r")
    if array.dtype.kind not in "buif":
        raise VisionError(f"{path}: must hold real numbers, not {array.dtype}")
    return array


@contextmanager
def _opened(path: FilePath) -> Iterator[Opened]:
    with _blaming(path), open(path, "rb") as file:
        if _is_npy(path):
            array = _map_npy(path)
            if array.ndim not in (2, 3, 4):
                raise VisionError(f"{path}: has shape {array.shape}; an image has two to four axes")
            header = Header(array.shape, "YX" if array.ndim == 2 else "?" * array.ndim)
            yield header, lambda own, index: Raster(np.array(own.cut(array.__getitem__, index)))
        elif file.peek(2)[:2] in (b"II", b"MM"):
            yield open_tiff(path, file)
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

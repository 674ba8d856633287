"""The formats that hold any number of channels of any type: .npy and TIFF."""

from collections.abc import Callable
from typing import IO

import numpy as np

from vision._types import Array, FilePath
from vision.datasets.rasters import MAX_SAMPLES, Header, Opened, Raster, check_size
from vision.errors import VisionError
from vision.picture import full_scale


def map_npy(path: FilePath) -> Array:
    array: Array = np.lib.format.open_memmap(path, mode="r")
    if array.dtype.kind not in "buif" or array.size > MAX_SAMPLES:
        raise VisionError(
            f"{path}: must hold at most {MAX_SAMPLES:,} numbers, not {array.dtype} {array.shape}"
        )
    return array


def open_npy(path: FilePath) -> Opened:
    mapped = map_npy(path)
    return _open_array(path, mapped.shape, "", lambda: np.array(mapped))


def open_tiff(path: FilePath, file: IO[bytes]) -> Opened | None:
    """None for what Pillow reads better: palettes, CMYK, and codecs that tifffile lacks."""
    import tifffile

    series = tifffile.TiffFile(file).series[0]
    page = series.keyframe
    is_plain = page.photometric in (1, 2) and page.compression in tifffile.TIFF.DECOMPRESSORS
    is_photograph = page.samplesperpixel == 1 or (
        page.photometric != 1 and page.samplesperpixel < 5
    )
    if not is_plain and is_photograph and series.size == page.size:
        return None
    header, decode = _open_array(path, series.shape, series.axes, series.asarray)

    def decode_with_alpha() -> Raster:
        pixels = decode().pixels
        last = pixels[..., -1]
        # Writers also call a fourth band, such as infrared, alpha.
        is_alpha = np.mean((last == 0) | (last == full_scale(last))) > 0.8
        return Raster.with_alpha_last(pixels) if is_alpha else Raster(pixels)

    header = Header(header.stored, page.tags.valueof("Orientation", 1))
    return header, decode_with_alpha if page.extrasamples in ((1,), (2,)) else decode


def _open_array(
    path: FilePath, shape: tuple[int, ...], axes: str, load: Callable[[], Array]
) -> Opened:
    """Channels are on the axis that `axes` calls S or C, or else on the shorter outer one."""
    if len(shape) not in (2, 3):
        raise VisionError(f"{path}: has shape {shape}; an image has two axes, or three")
    shape = (*shape, 1)[:3]
    guess = 2 if shape[2] <= max(4, shape[0]) else 0
    axis = next((i for i, letter in enumerate(axes) if letter in "SC"), guess)
    height, width = shape[:axis] + shape[axis + 1 :]
    check_size(path, height, width, shape[axis])

    def decode() -> Raster:
        pixels = np.moveaxis(load().reshape(shape), axis, 2)
        return Raster(pixels[..., 0] if shape[axis] == 1 else pixels)

    return Header((height, width)), decode

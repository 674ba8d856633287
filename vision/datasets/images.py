"""Image files to arrays. A file's size is checked from its header, before it is decoded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

import fgraph as fg
from vision._types import Array, FilePath
from vision.errors import VisionError
from vision.picture import MAX_CHANNELS, MAX_PIXELS, checked_image, full_scale

JPEG_EXTENSIONS = (".jpg", ".jpeg", ".jfif")
EXTENSIONS = frozenset([
    *JPEG_EXTENSIONS, ".avif", ".bmp", ".gif", ".jp2", ".npy", ".pbm", ".pgm", ".png", ".pnm",
    ".ppm", ".tif", ".tiff", ".webp",
])  # fmt: skip
MAX_SAMPLES = 4 * MAX_PIXELS
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")

if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit would refuse images that are within ours
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


@dataclass(frozen=True)
class Raster:
    """Upright pixels. With a `palette`, shaped (256, 3), they are indices into it."""

    pixels: Array
    palette: Array | None = None
    alpha: Array | None = None


@dataclass(frozen=True)
class Header:
    """`stored` is (height, width) before the EXIF `orientation` is applied."""

    stored: tuple[int, ...]
    orientation: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored[::-1] if self.orientation in (5, 6, 7, 8) else self.stored


Opened = tuple[Header, Callable[[], Raster]]


def read_image(path: FilePath) -> Array:
    """Upright pixels in the file's own type, shaped (height, width[, channels]), without alpha."""
    raster = read_raster(path)
    pixels = raster.pixels if raster.palette is None else raster.palette.take(raster.pixels, axis=0)
    checked_image(pixels, str(path))
    return pixels if pixels.flags.writeable else pixels.copy()


def read_array(path: FilePath) -> Array:
    """The numbers in a .npy file, with their axes as they were saved."""
    with _blaming(path):
        return np.array(_mapped(path))


def read_header(path: FilePath) -> Header:
    with _opened(path) as (header, _):
        return header


def read_raster(path: FilePath) -> Raster:
    with _opened(path) as (header, decode):
        raster = decode()
    alpha = None if raster.alpha is None else upright(raster.alpha, header.orientation)
    return Raster(upright(raster.pixels, header.orientation), raster.palette, alpha)


def upright(array: Array, orientation: int) -> Array:
    """The array as a viewer shows it under an EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(array[::rows, ::columns], array.dtype.newbyteorder("="))


@contextmanager
def _blaming(path: FilePath) -> Iterator[None]:
    """Decoders raise all sorts of errors on a damaged file."""
    try:
        yield
    except (VisionError, FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except MemoryError:
        raise VisionError(f"{path}: is damaged, or too large for the free memory") from None
    except Image.DecompressionBombError:
        raise VisionError(f"{path}: has more than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise fg.FormatError(f"{path}: is not an image in a known format") from None
    except Exception as error:
        raise fg.FormatError(f"{path}: cannot be read: {error}") from None


@contextmanager
def _opened(path: FilePath) -> Iterator[Opened]:
    with _blaming(path), open(path, "rb") as file:
        start = file.read(6)
        file.seek(0)
        if Path(path).suffix.lower() == ".npy":
            mapped = _mapped(path)
            yield _open_array(path, mapped.shape, "", lambda: np.array(mapped))
        elif start[:2] in (b"II", b"MM") and (tiff := _open_tiff(path, file)):
            yield tiff
        else:
            yield _open_picture(path, Image.open(file, formats=_FORMATS))


def _mapped(path: FilePath) -> Array:
    array: Array = np.lib.format.open_memmap(path, mode="r")
    if array.dtype.kind not in "buif" or array.size > MAX_SAMPLES:
        raise VisionError(
            f"{path}: must hold at most {MAX_SAMPLES:,} numbers, not {array.dtype} {array.shape}"
        )
    return array


def _check_size(path: FilePath, height: int, width: int, channels: int = 1) -> None:
    n_pixels = height * width
    if not 0 < n_pixels <= MAX_PIXELS:
        raise VisionError(f"{path}: is {width}x{height}; the limit is 1 to {MAX_PIXELS:,} pixels")
    if not 0 < channels <= min(MAX_CHANNELS, MAX_SAMPLES // n_pixels):
        raise VisionError(
            f"{path}: has {channels} channels of {width}x{height}; the limits are {MAX_CHANNELS} "
            f"channels and {MAX_SAMPLES:,} numbers"
        )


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
    _check_size(path, height, width, shape[axis])

    def decode() -> Raster:
        pixels = np.moveaxis(load().reshape(shape), axis, 2)
        return Raster(pixels[..., 0] if shape[axis] == 1 else pixels)

    return Header((height, width)), decode


def _open_tiff(path: FilePath, file: Any) -> Opened | None:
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
        return _split_alpha(pixels) if is_alpha else Raster(pixels)

    header = Header(header.stored, page.tags.valueof(ExifTags.Base.Orientation, 1))
    return header, decode_with_alpha if page.extrasamples in ((1,), (2,)) else decode


def _open_picture(path: FilePath, image: Any) -> Opened:
    _check_size(path, image.height, image.width)
    # The base class reads only the header. Pillow turns a TIFF upright itself.
    exif = {} if image.format == "TIFF" else Image.Image.getexif(image)
    header = Header((image.height, image.width), exif.get(ExifTags.Base.Orientation, 1))
    return header, lambda: _decode_picture(path, image)


def _decode_picture(path: FilePath, image: Any) -> Raster:
    is_deep = image.format in ("PNG", "TIFF") and ";16" in str(image.tile[0].args)
    if image.mode in ("RGB", "RGBA") and (is_deep or _is_still_webp(image)):
        # Pillow would cut 16 bits to 8, and holds the GIL for WebP.
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None:
            raise ValueError("the image data is damaged")
        if pixels.shape[2] == 3:
            return Raster(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
        return _split_alpha(cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA))
    if image.mode == "P":
        palette = np.zeros(768, np.uint8)
        entries = image.getpalette()
        palette[: len(entries)] = entries
        alpha = np.asarray(image.convert("RGBA"))[..., 3] if image.has_transparency_data else None
        return Raster(np.asarray(image), palette.reshape(256, 3), alpha)
    if image.format != "BMP" and image.mode in ("LA", "RGBA"):
        return _split_alpha(np.asarray(image))
    if image.mode == "1":
        image = image.convert("L")
    elif image.mode != "RGB" and len(image.getbands()) > 1:
        image = image.convert("RGB")
    return Raster(np.asarray(image))


def _is_still_webp(image: Any) -> bool:
    return bool(image.format == "WEBP" and not image.is_animated)


def _split_alpha(pixels: Array) -> Raster:
    return Raster(
        pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :-1], None, pixels[..., -1]
    )

"""The everyday image formats, which Pillow identifies and it or OpenCV decodes."""

import os
from typing import IO, Any

import cv2
import numpy as np
from PIL import ExifTags, Image

import fgraph as fg
from vision._types import FilePath
from vision.datasets.rasters import Header, Opened, Raster, check_size

_JPEG_END = b"\xff\xd9"
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")


def open_photograph(path: FilePath, file: IO[bytes]) -> Opened:
    image = _identified(path, file)
    check_size(path, image.height, image.width)
    # The base class reads only the header. Pillow turns a TIFF upright itself.
    exif = {} if image.format == "TIFF" else Image.Image.getexif(image)
    header = Header((image.height, image.width), exif.get(ExifTags.Base.Orientation, 1))
    return header, lambda: _by_opencv(file) if _suits_opencv(image, file) else _by_pillow(image)


def _identified(path: FilePath, file: IO[bytes]) -> Any:
    """As `Image.open`, whose limit on pixels is lower than ours, and is the user's to set."""
    file.seek(0)
    start = file.read(16)
    file.seek(0)
    for load_plugins in (Image.preinit, Image.init):
        load_plugins()
        for factory, accepts in filter(None, map(Image.OPEN.get, _FORMATS)):
            if accepts and accepts(start) is True:
                return factory(file, "")
    raise fg.FormatError(f"{path}: is not an image in a known format")


def _suits_opencv(image: Any, file: IO[bytes]) -> bool:
    """Pillow would cut 16 bits to 8, holds the GIL for WebP, and copies a JPEG's pixels twice."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format in ("PNG", "TIFF"):
        return ";16" in str(image.tile[0][3])
    if image.format in ("JPEG", "MPO"):  # OpenCV 4 would fill in the rest of one cut short
        file.seek(-len(_JPEG_END), os.SEEK_END)
        return file.read() == _JPEG_END
    return image.format == "WEBP" and not image.is_animated


def _by_opencv(file: IO[bytes]) -> Raster:
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("the image data is damaged")
    if pixels.shape[2] == 3:
        return Raster(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
    return Raster.with_alpha_last(cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA))


def _by_pillow(image: Any) -> Raster:
    if image.format == "TIFF":  # Pillow applies its limit again if it has to allocate the pixels
        stored = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
        image.im = Image.new(image.mode, stored).im
    if image.mode == "P":
        palette = np.zeros(768, np.uint8)
        entries = image.getpalette()
        palette[: len(entries)] = entries
        alpha = np.asarray(image.convert("RGBA"))[..., 3] if image.has_transparency_data else None
        return Raster(np.asarray(image), palette.reshape(256, 3), alpha)
    if image.format != "BMP" and image.mode in ("LA", "RGBA"):
        return Raster.with_alpha_last(np.asarray(image))
    if image.mode == "1":
        image = image.convert("L")
    elif image.mode != "RGB" and len(image.getbands()) > 1:
        image = image.convert("RGB")
    return Raster(np.asarray(image))

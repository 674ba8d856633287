"""The everyday image formats, which Pillow identifies. It would cut colours to 8 bits."""

import os
from typing import IO, Any

import cv2
import numpy as np
from PIL import ExifTags, Image

import fgraph as fg
from vision._image_files.rasters import Header, Opened, Raster
from vision._types import FilePath

_JPEG_END = b"\xff\xd9"
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")


def open_photograph(path: FilePath, file: IO[bytes]) -> Opened:
    image = _identified(path, file)
    # The base class reads only the header. Pillow turns a TIFF upright itself.
    exif = {} if image.format == "TIFF" else Image.Image.getexif(image)
    # A JPEG's further pictures are previews and depth maps.
    n_frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    sizes = n_frames, image.height, image.width
    header = Header(sizes, "ZYX", exif.get(ExifTags.Base.Orientation, 1), is_movie=True)

    def decode(_: Header, index: int) -> Raster:
        if image.format in ("AVIF", "JPEG2000") and n_frames == 1:
            return _by_imagecodecs(image, file)
        if n_frames == 1 and _suits_opencv(image, file):
            return _by_opencv(file)
        image.seek(index)
        return _by_pillow(image)

    return header, decode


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
    """Pillow also rescales a PGM, holds the GIL for WebP, and copies a JPEG's pixels twice."""
    if image.format == "PPM":
        return image.mode in ("L", "I", "RGB")
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "PNG":
        return ";16" in str(image.tile[0][3])
    if image.format in ("JPEG", "MPO"):  # OpenCV 4 would fill in the rest of one cut short
        file.seek(-len(_JPEG_END), os.SEEK_END)
        return file.read() == _JPEG_END
    return bool(image.format == "WEBP")


def _by_opencv(file: IO[bytes]) -> Raster:
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("the image data is damaged")
    if pixels.ndim == 2:
        return Raster(pixels)
    if pixels.shape[2] == 3:
        return Raster(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
    return Raster.with_alpha_last(cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA))


def _by_imagecodecs(image: Any, file: IO[bytes]) -> Raster:
    import imagecodecs

    file.seek(0)
    decode = imagecodecs.avif_decode if image.format == "AVIF" else imagecodecs.jpeg2k_decode
    pixels = decode(file.read())
    if pixels.shape[2:] not in ((2,), (4,)):
        return Raster(pixels)
    is_sure = image.format == "AVIF"
    return Raster.with_alpha_last(pixels) if is_sure else Raster.with_doubtful_alpha(pixels)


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

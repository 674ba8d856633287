"""TIFF files: their pages as slices or channels, and what their tags say of the pixels."""

import logging
import os
import time
from functools import lru_cache, partial
from typing import IO, Any, NamedTuple

import numpy as np

from vision._image_files.maps import place_of
from vision._image_files.photographs import open_photograph
from vision._image_files.rasters import Header, Opened, Raster
from vision._image_files.spacing import spacing_of
from vision._types import Array, FilePath
from vision.errors import VisionError

_WHITE_IS_ZERO, _PALETTE = 0, 3  # photometric interpretations
_OTHER_COLOURS = (5, 6, 8)  # CMYK, YCbCr and L*a*b*

# tifffile complains of common values, such as the least float32. That tag is parsed here.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


class _Plan(NamedTuple):
    """`pages` are in the order of the header's axes. With an `offset`, they are one raw array.

    `mask` is the page, if any, on which 0 marks the pixels without data.
    """

    header: Header
    pages: list[int]
    offset: int | None
    mask: int | None = None


def open_tiff(path: FilePath, file: IO[bytes]) -> Opened:
    """Listing the pages anew for each slice would take time in the square of their number."""
    status = os.fstat(file.fileno())
    is_fresh = abs(time.time() - status.st_ctime) < 2  # it could change again under the same stamp
    planner = _plan.__wrapped__ if is_fresh else _plan
    plan = planner(os.fspath(path), status.st_ino, status.st_ctime_ns, status.st_size)
    return plan.header, partial(_decode, path, file, plan)


@lru_cache(16)
def _plan(path: str, *version: int, **flags: Any) -> _Plan:
    import tifffile

    with tifffile.TiffFile(path, **flags) as tiff:
        if any(series.is_multifile for series in tiff.series):  # each file is read by itself
            return _plan.__wrapped__(path, is_ome=False, is_mmstack=False, is_ndtiff=False)
        chosen = [s for s in tiff.series if not _is_accessory(s)] or tiff.series[:1]
        first, page = chosen[0], chosen[0].keyframe
        if odd := [s.shape for s in chosen if (s.shape, s.dtype) != (first.shape, first.dtype)]:
            raise VisionError(
                f"{path}: its pages differ in size or type, as {first.shape} and {odd[0]} do; "
                "save them as separate files"
            )
        sizes = first.shape
        axes = "".join("C" if a in "CSE" else a if a in "YX" else "Z" for a in first.axes)
        if len(chosen) > 1:
            sizes, axes = (len(chosen), *sizes), "Z" + axes
        elif "C" not in axes and len(axes) > 2 and first.axes.strip("QIYX") == "":
            axes = "?YX" if first.axes == "IYX" else "?" * len(axes)
        elif first.axes == "SYX" and _is_bare_array(tiff, page):
            axes = "???"
        no_data = page.tags.valueof("GDAL_NODATA", "").replace(",", ".").strip()
        mask = getattr(mask_page(tiff, page), "index", None)
        header = Header(
            sizes,
            axes,
            page.tags.valueof("Orientation", 1),
            spacing_of(tiff, page),
            float(no_data) if no_data else None,
            page.is_geotiff or bool(mask),
            is_movie=first.axes.rstrip("CSEYX")[-1:] not in "ZIQ",
            place=place_of(page) if page.tags.valueof("Orientation", 1) == 1 else None,
        )
        if len(chosen) == 1 and first.size > page.size and first.dataoffset:
            return _Plan(header, [page.index], first.dataoffset)
        return _Plan(header, [each.index for series in chosen for each in series], None, mask)


def mask_page(tiff: Any, page: Any) -> Any:
    masks = (series.keyframe for series in tiff.series if series.keyframe.is_mask)
    return next((own for own in masks if own.shape == page.shaped[2:4]), None)


def _is_bare_array(tiff: Any, page: Any) -> bool:
    """tifffile tags any array of three or four planes as RGB, unless it is told their axes."""
    return bool(tiff.is_shaped and "axes" not in tiff.shaped_metadata[0] and not page.is_geotiff)


def _is_accessory(series: Any) -> bool:
    page = series.keyframe
    return bool(page.is_reduced or page.is_mask or series.name in ("Thumbnail", "Label", "Macro"))


def _decode(path: FilePath, file: IO[bytes], plan: _Plan, header: Header, index: int) -> Raster:
    import tifffile

    file.seek(0)
    tiff = tifffile.TiffFile(file)
    page: Any = tiff.pages[plan.pages[0]]
    is_foreign = page.photometric in _OTHER_COLOURS and page.bitspersample == 8
    if is_foreign and not (page.photometric == 6 and page.compression == 7):  # JPEG gives RGB
        own, decode = open_photograph(path, file)
        return decode(own, plan.pages[index])

    def load(places: tuple[Any, ...]) -> Array:
        if plan.offset:
            dtype = page.dtype.newbyteorder(tiff.byteorder)
            return np.array(np.memmap(file, dtype, "r", plan.offset, header.sizes)[places])
        n = [1, *np.cumprod(header.sizes)].index(len(plan.pages))
        numbers = np.reshape(plan.pages, header.sizes[:n])[places[:n]]
        planes = [tiff.pages[int(number)].asarray() for number in numbers.flat]
        whole = planes[0] if len(planes) == 1 else np.stack(planes)
        return whole.reshape(numbers.shape + header.sizes[n:])[..., *places[n:]]

    pixels, white = header.cut(load, index), 2**page.bitspersample - 1
    if page.photometric == _PALETTE and pixels.ndim == 2:
        palette = page.colormap.T >> 8 * (page.colormap.max() > 255)
        return Raster(pixels.astype(np.uint8) if white == 1 else pixels, palette.astype(np.uint8))
    if pixels.dtype == bool:
        pixels, white = pixels * np.uint8(255), 255
    has_alpha = pixels.ndim == 3 and claims_alpha(page, pixels.shape[2])
    raster = Raster.with_doubtful_alpha(pixels) if has_alpha else Raster(pixels)
    raster = raster._replace(alpha=tiff.pages[plan.mask].asarray()) if plan.mask else raster
    is_inverted = page.photometric == _WHITE_IS_ZERO and pixels.dtype.kind == "u"
    return raster._replace(white=white) if is_inverted else raster


def claims_alpha(page: Any, n_channels: int) -> bool:
    return page.extrasamples in ((1,), (2,)) and n_channels in (2, 4)

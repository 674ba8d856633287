"""How far apart a TIFF file says that its pixels, slices and frames are."""

import math
from typing import Any
from xml.etree import ElementTree

import numpy as np

from vision._image_files.rasters import Spacing

_METRES = {
    "å": 1e-10, "nm": 1e-9, "um": 1e-6, "μm": 1e-6, "\\u00b5m": 1e-6, "micron": 1e-6,
    "microns": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1, "meter": 1, "km": 1e3,
}  # fmt: skip
_MAP_METRES = {9001: 1, 9002: 0.3048, 9003: 1200 / 3937, 9036: 1e3}  # by EPSG's codes for units
_SECONDS = {"ms": 1e-3, "msec": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600, "hour": 3600}
_PRINT_DPI = (1, 72, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600)  # say nothing


def spacing_of(tiff: Any, page: Any) -> Spacing:
    geo = page.geotiff_tags or {}
    if "ModelPixelScale" in geo or "ModelTransformation" in geo:
        steps = _of_map(geo)
    elif tiff.is_ome:
        steps = _of_ome(tiff.ome_metadata)
    else:
        steps = _of_tags(page, tiff.imagej_metadata or {})
    return Spacing(*(float(step) if 0 < step < math.inf else None for step in steps))


def length_unit(pixel_side: float) -> tuple[str, float]:
    """The unit in which to write the lengths of an image, and how many make a metre."""
    return ("um", 1e6) if pixel_side < 1e-3 else ("m", 1)


def _of_map(geo: dict[str, Any]) -> list[float]:
    matrix = np.array(geo.get("ModelTransformation") or np.diag(geo["ModelPixelScale"]))
    steps = matrix[:2, :2].astype(float)
    if geo.get("GTModelTypeGeoKey") == 2:  # degrees, of which those of longitude shrink
        latitude = np.ravel(geo["ModelTiepoint"])[4] if len(matrix) < 4 else matrix[1, 3]
        steps *= 111_320 * np.array([[math.cos(math.radians(latitude))], [1]])
    else:
        steps *= _map_unit(geo)
    across = math.hypot(*steps[:, 0])
    return [across, abs(np.linalg.det(steps)) / (across or 1)]


def _map_unit(geo: dict[str, Any]) -> float:
    """In metres; 0 if it is unknown. A file may leave it to the code of its coordinate system."""
    if "ProjLinearUnitsGeoKey" in geo or "ProjectedCSTypeGeoKey" not in geo:
        return _MAP_METRES.get(geo.get("ProjLinearUnitsGeoKey", 9001), 0)
    import pyproj  # slow to load

    try:
        system = pyproj.CRS.from_epsg(int(geo["ProjectedCSTypeGeoKey"]))
    except pyproj.exceptions.CRSError:
        return 0
    return float(system.axis_info[0].unit_conversion_factor)


def _of_ome(text: str) -> list[float]:
    pixels = ElementTree.fromstring(text).find(".//{*}Pixels")
    said = {} if pixels is None else pixels.attrib

    def step(key: str, units: dict[str, float], usual: str) -> float:
        return float(said.get(key, 0)) * units.get(said.get(f"{key}Unit", usual).casefold(), 0)

    lengths = [step(f"PhysicalSize{axis}", _METRES, "µm") for axis in "XYZ"]
    return [*lengths, step("TimeIncrement", _SECONDS, "s")]


def _of_tags(page: Any, imagej: dict[str, Any]) -> list[float]:
    def unit(key: str) -> float:
        return _METRES.get(str(imagej.get(key, imagej.get("unit"))).casefold(), 0)

    def number(key: str) -> float:  # a garbled one must not keep the pixels from being read
        return abs(said) if isinstance(said := imagej.get(key), int | float) else 0

    sides = [0.0, 0.0]
    if "XResolution" in page.tags and all(page.resolution):
        plain = {2: 0.0254, 3: 0.01}.get(page.resolutionunit, 0)
        sides = [(unit(k) or plain) / page.resolution[i] for i, k in enumerate(("unit", "yunit"))]
        if plain and not unit("unit") and round(0.0254 / math.prod(sides) ** 0.5) in _PRINT_DPI:
            sides = [0.0, 0.0]
    interval = number("finterval") * _SECONDS.get(imagej.get("tunit", "s"), 0)
    return [*sides, number("spacing") * unit("zunit"), interval]

"""Where on the earth a GeoTIFF's pixels lie."""

import math
from typing import Any, NamedTuple

import numpy as np

_EARTH_RADIUS = 6_378_137
_MERCATOR_SYSTEMS = (3395, 3785, 3857)  # by EPSG's codes
_MERCATOR_TRANSFORM, _PIXEL_IS_POINT, _METRE = 7, 2, 9001  # by GeoTIFF's


class MapPlace(NamedTuple):
    """`affine` takes a pixel's (column, row, 1) to the map's coordinates of its centre.

    `ground` is what a length on the map measures on the ground, in the middle of the image.
    """

    affine: tuple[tuple[float, ...], ...]
    ground: float

    def coordinates(self, column: Any, row: Any) -> list[Any]:
        return [a * column + b * row + c for a, b, c in self.affine]


def place_of(page: Any) -> MapPlace | None:
    geo = page.geotiff_tags or {}
    if "ModelTransformation" in geo:
        affine = np.array(geo["ModelTransformation"], float)[:2, [0, 1, 3]]
    elif "ModelPixelScale" in geo and np.size(geo.get("ModelTiepoint", ())) >= 6:
        tie, steps = np.ravel(geo["ModelTiepoint"]), np.diag(geo["ModelPixelScale"][:2]) * [1, -1]
        affine = np.column_stack([steps, tie[3:5] - steps @ tie[:2]])
    else:
        return None
    if geo.get("GTRasterTypeGeoKey") != _PIXEL_IS_POINT:
        affine[:, 2] = affine @ [0.5, 0.5, 1]
    northing = affine[1] @ [(page.imagewidth - 1) / 2, (page.imagelength - 1) / 2, 1]
    return MapPlace(tuple(map(tuple, affine.tolist())), _ground(geo, northing))


def _ground(geo: dict[str, Any], northing: float) -> float:
    """Surveys keep their scale near 1, but Mercator's maps double all lengths at 60°."""
    is_mercator = (
        geo.get("ProjectedCSTypeGeoKey") in _MERCATOR_SYSTEMS
        or geo.get("ProjCoordTransGeoKey") == _MERCATOR_TRANSFORM
    )
    if not is_mercator or geo.get("ProjLinearUnitsGeoKey", _METRE) != _METRE:
        return 1
    scale = geo.get("ProjScaleAtNatOriginGeoKey") or 1
    scale *= math.cos(math.radians(geo.get("ProjStdParallel1GeoKey", 0)))
    height = (northing - geo.get("ProjFalseNorthingGeoKey", 0)) / (_EARTH_RADIUS * scale)
    return float(1 / (scale * np.cosh(np.clip(height, -50, 50))))

"""The objects that COCO and labelme files describe, drawn as each program draws them."""

import base64
import io
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from vision._types import Array

Drawn = tuple[str, int, int, Array]  # a class's name, the top and left of a box, and a mask of it
_LINE_WIDTH, _POINT_RADIUS = 10, 5  # as in labelme's own export
_LONGEST_OUTLINE = 10**5, 10**7  # in pixels; between these, as many as the image has


def coco_objects(annotations: list[Any], height: int, width: int) -> Iterator[Drawn]:
    """COCO has no order of depth, so the largest come first and hide no smaller one."""
    from pycocotools import mask as codec

    found = []
    for annotation in annotations:
        given, top, left = annotation.get("segmentation"), 0, 0
        if not (given and any(given)):
            raise ValueError("an annotation has no segmentation, and a box is no outline")
        if isinstance(given, dict):
            if given["size"] != [height, width]:
                raise ValueError(f"run lengths have the size {given['size']}, unlike their image")
            runs = given
        elif rings := _rings(given, height, width):
            corners = np.concatenate(rings)  # only their box is drawn, since an image may be huge
            left, top = start = corners.min(axis=0).clip(0).astype(int)
            across, down = (np.minimum(corners.max(axis=0) + 2, (width, height)) - start).clip(1)
            flat = [(ring - start).ravel().tolist() for ring in rings]
            runs = codec.merge(codec.frPyObjects(flat, int(down), int(across)))
        else:
            continue
        lengths = np.array(_lengths(runs["counts"]), np.int64)
        if lengths.min() < 0 or lengths.sum(dtype=float) != math.prod(runs["size"]):
            raise ValueError("run lengths do not add up to their image's size")
        found.append((annotation["name"], top, left, lengths, int(runs["size"][0])))
    for name, top, left, lengths, down in sorted(found, key=lambda own: -own[3][1::2].sum()):
        # Empty columns on either side are left out, or every object would cost a whole image.
        n_empty, lengths[0] = divmod(int(lengths[0]), down)
        if len(lengths) % 2:
            lengths[-1] %= down
        inside = (np.arange(len(lengths)) % 2 > 0).repeat(lengths)
        yield name, top, left + n_empty, inside.reshape(-1, down).T


def labelme_objects(shapes: list[Any], height: int, width: int) -> Iterator[Drawn]:
    """In the order in which they were drawn."""
    for shape in shapes:
        points, kind = _points(shape["points"], height, width), shape.get("shape_type") or "polygon"
        if kind == "mask":
            left, top = points[0].astype(int)
            with Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"]) as image:
                if max(image.size) > 4 * max(height, width):
                    raise ValueError("a shape's mask is far larger than its image")
                mask = np.asarray(image.convert("L"))[max(-top, 0) :, max(-left, 0) :] > 0
            yield shape["name"], max(top, 0), max(left, 0), mask
            continue
        if kind in ("circle", "point"):
            radius = math.dist(*points) if kind == "circle" else _POINT_RADIUS
            points = points[0] + [[-radius], [radius]]
        left, top = start = (points.min(axis=0) - _LINE_WIDTH).clip(0).astype(int)
        end = np.minimum(points.max(axis=0) + _LINE_WIDTH, (width, height)).astype(int)
        canvas = Image.new("L", tuple((end - start).clip(1).tolist()))
        draw, own = ImageDraw.Draw(canvas), (points - start).ravel().tolist()
        if kind in ("polygon", "oriented_rectangle"):
            draw.polygon(own, fill=1, outline=1)
        elif kind == "rectangle":
            draw.rectangle([*points.min(axis=0) - start, *points.max(axis=0) - start], fill=1)
        elif kind in ("circle", "point"):
            draw.ellipse(own, fill=1, outline=1)
        elif kind in ("line", "linestrip"):
            draw.line(own, fill=1, width=_LINE_WIDTH)
        else:
            raise ValueError(f"a shape of the type {kind!r} cannot be drawn")
        yield shape["name"], top, left, np.asarray(canvas) > 0


def _lengths(counts: str | bytes | list[int]) -> list[int]:
    """pycocotools does not give them, and if they fall short it leaves a mask's rest unset.

    Packed, each is a signed number in digits of five bits, from the lowest. From the fourth on, it
    is a difference from the last run of the same kind.
    """
    if isinstance(counts, list):
        return counts
    found: list[int] = []
    for digits in re.findall(
        rb"[P-o]{0,11}.", counts.encode() if isinstance(counts, str) else counts
    ):
        value = sum((digit - 48) % 32 << 5 * place for place, digit in enumerate(digits))
        value -= (digits[-1] >= ord("@")) << 5 * len(digits)
        found.append(value + (found[-2] if len(found) > 2 else 0))
    return found


def _rings(given: list[Any], height: int, width: int) -> list[Array]:
    """Those of an object's polygons that have an area."""
    rings = [_points(ring, height, width) for ring in given if np.ndim(ring)]
    if len(rings) < len(given) or (len(rings) > 2 and max(map(len, rings)) == 1):
        raise ValueError("a segmentation must be a list of polygons, each like [x, y, x, y, ...]")
    # pycocotools takes 40 bytes for each pixel of an outline, and crashes if it cannot get them.
    length = sum(np.abs(np.diff(ring, axis=0)).max(axis=1).sum() for ring in rings)
    if length > (most := np.clip(height * width, *_LONGEST_OUTLINE)):
        raise ValueError(f"an outline is over {most:,} pixels long")
    return [ring for ring in rings if len(ring) > 2]


def _points(given: Any, height: int, width: int) -> Array:
    """Shaped (n, 2), with x first."""
    points = np.array(given, float).reshape(-1, 2)
    if not (np.abs(points) <= 4 * max(height, width)).all():
        raise ValueError("a point of an outline is no number, or lies far outside its image")
    if len(points) > 2 and np.abs(points).max() <= 1 < min(height, width) and (points % 1).any():
        raise ValueError("an outline is given in fractions of its image, not in pixels")
    return points

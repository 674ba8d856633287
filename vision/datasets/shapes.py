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


def coco_objects(annotations: list[Any], height: int, width: int) -> Iterator[Drawn]:
    """COCO has no order of depth, so the largest come first and hide no smaller one."""
    from pycocotools import mask as codec

    found = []
    for annotation in annotations:
        given, top, left = annotation.get("segmentation"), 0, 0
        if not given:
            raise ValueError("an annotation has no segmentation, and a box is no outline")
        if isinstance(given, dict):
            if given["size"] != [height, width]:
                raise ValueError(f"run lengths have the size {given['size']}, unlike their image")
            runs = given
        elif rings := [_points(ring, height, width) for ring in given if len(ring) >= 6]:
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
        yield name, top, left, (np.arange(len(lengths)) % 2 > 0).repeat(lengths).reshape(-1, down).T


def labelme_objects(shapes: list[Any], height: int, width: int) -> Iterator[Drawn]:
    """In the order in which they were drawn."""
    for shape in shapes:
        points, kind = _points(shape["points"], height, width), shape.get("shape_type") or "polygon"
        if kind == "mask":
            left, top = points[0].astype(int)
            with Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"]) as image:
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
    for digits in re.findall(rb"[P-o]*.", counts.encode() if isinstance(counts, str) else counts):
        value = sum((digit - 48) % 32 << 5 * place for place, digit in enumerate(digits))
        value -= (digits[-1] >= ord("@")) << 5 * len(digits)
        found.append(value + (found[-2] if len(found) > 2 else 0))
    return found


def _points(given: Any, height: int, width: int) -> Array:
    """Shaped (n, 2), with x first."""
    points = np.array(given, float).reshape(-1, 2)
    if not (np.abs(points) <= 4 * max(height, width)).all():
        raise ValueError("a point of an outline is no number, or lies far outside its image")
    if len(points) > 2 and np.abs(points).max() <= 1 < min(height, width) and (points % 1).any():
        raise ValueError("an outline is given in fractions of its image, not in pixels")
    return points

"""What the page holds of one image. `scene.js` reads it."""

import base64
import math
import zlib
from typing import Any, NamedTuple

import cv2
import numpy as np

from vision._pipeline.labelling import Labelling
from vision._types import Array
from vision.output import confusion, expected_error
from vision.output.overlays import as_rgb8
from vision.resizing import shrunk, shrunk_shape
from vision.resolution import resized_mask
from vision.structure import Pyramid

# Pixels: the least for an image, a page's total that its images share, and the most for an image.
PHOTOGRAPH_PIXELS = 300_000, 100_000_000, 16_000_000
LABEL_PIXELS = 0, 2_000_000_000, 25_000_000
THUMBNAIL_PIXELS = 12_000
RANKED_VALUES = 2**25  # pixels times classes
LONGEST_SIDE = 16_000  # browsers draw nothing much longer


class Record(NamedTuple):
    """The page reads every `entry` at once, and an image's `details` when it shows that image."""

    entry: dict[str, Any]
    details: dict[str, Any]


def record_of(
    image: Array,
    found: Labelling | None,
    truth: Array | None,
    strokes: Array | None,
    n_images: int,
) -> Record:
    """`truth` and `strokes` hold class indices, and -1."""
    labels = found.labels() if found else None
    rgb = shrunk(as_rgb8(image), _share(*PHOTOGRAPH_PIXELS, n_images))
    shape = shrunk_shape(image.shape[:2], _share(*LABEL_PIXELS, n_images))
    maps = {"labels": labels, "truth": truth}
    arrays = {name: _map(resized_mask(own, shape)) for name, own in maps.items() if own is not None}
    entry = {
        "size": image.shape[1::-1],
        "checksum": zlib.crc32(np.ascontiguousarray(image).data),
        "thumbnail": _jpeg(shrunk(rgb, THUMBNAIL_PIXELS), 70),
    }
    details = {"photograph": _jpeg(rgb, 85), "mapSize": shape[::-1], "arrays": arrays}
    if strokes is not None and strokes.max() >= 0:
        details["strokes"] = _map(strokes)
        entry["strokesChecksum"] = zlib.crc32((strokes + 1).astype(np.uint8).tobytes())
    if found and labels is not None:
        structure = _structure(found)
        details |= structure | {"arrays": arrays | structure["arrays"]}
        if truth is None:
            entry["expectedError"] = _expected_error(found)
        else:
            counts = confusion(np.where(labels < 0, -1, truth), labels, found.n_classes)
            entry["confusion"] = np.column_stack([np.argwhere(counts), counts[counts > 0]]).tolist()
    return Record(entry, details)


def _share(least: int, total: int, most: int, n_images: int) -> int:
    return min(max(total // n_images, least), most)


def _expected_error(found: Labelling) -> float:
    """As `segment --rank` gives it, unless that would take much longer than the labels did."""
    if math.prod(found.image.shape[:2]) * found.n_classes > RANKED_VALUES:
        return expected_error(found.patch_probabilities[found.patches.labels[::2, ::2]])
    return expected_error(found.probabilities())


def _structure(found: Labelling) -> dict[str, Any]:
    """The patches, at the model's working size, with their distributions, links and pyramid."""
    patches, own = found.patches, found.scene.links
    pyramid = own if own.hierarchy else Pyramid()(found.picture, patches)
    links = own if 0 < len(own.edges) < patches.count else pyramid
    assert pyramid.hierarchy
    arrays = {
        "patches": _packed(patches.labels),
        "centres": _packed(np.rint(patches.centres.clip(0))),
        "roots": _packed(np.rint(255 * np.sqrt(found.patch_probabilities))),  # finest near 0
        "edges": _packed(links.edges),
        "weak": _packed(links.weak),
        "children": _packed(pyramid.hierarchy.children),
        "costs": _packed(pyramid.hierarchy.costs, np.float32),
    }
    return {
        "patchSize": patches.labels.shape[::-1],
        "hasOwnTree": links is own,
        "hasOwnPyramid": pyramid is own,
        "arrays": arrays,
    }


def _map(classes: Array) -> tuple[str, str]:
    return _packed(np.add(classes, 1, dtype=np.int16, casting="unsafe"))


def _packed(array: Array, kind: Any = None) -> tuple[str, str]:
    """The name of a JavaScript typed array, by default the smallest, and its deflated bytes."""
    dtype = np.dtype(kind or np.min_scalar_type(int(array.max(initial=0))))
    data = zlib.compress(array.astype(dtype.newbyteorder("<")).tobytes())
    return f"{dtype.name.title()}Array", base64.b64encode(data).decode()


def _jpeg(rgb: Array, quality: int) -> str:
    size = [min(side, LONGEST_SIDE) for side in rgb.shape[1::-1]]
    bgr = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), size)
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    data = cv2.imencode(".jpg", bgr, options)[1].tobytes()
    return f"data:image/jpeg;base64,{base64.b64encode(data).decode()}"

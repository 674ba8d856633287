"""One image, described once and labelled as often as its strokes change."""

from typing import Any

import numpy as np

from fgraph.threads import one_blas_thread
from vision._types import Array
from vision.datasets.scribbles import Strokes, as_strokes
from vision.errors import VisionError
from vision.part import check_count
from vision.patches import SLIC
from vision.patches.enlarging import likeliest
from vision.picture import Picture, as_fractions, checked_image, has_alpha
from vision.ranges import extent_of, filled
from vision.refinement.averages import NearAverage, padded
from vision.refinement.enlarging import likest_pixels
from vision.refinement.sharpening import MAX_VALUES
from vision.resizing import resized, shrunk
from vision.scribbling.field import Field
from vision.scribbling.pixels import Pixels

MAX_CLASSES = 255
MAX_PATCHES = 10_000
PIXELS_PER_PATCH = 125  # larger images are shrunk to this
FINE_PIXELS, FINE_VALUES = 600_000, 4_000_000  # and to this, where pixels are labelled singly
COMPACTNESS = 12
STRIP_PIXELS = 2**15


def scribble(image: Any, scribbles: Any, *, n_patches: int = 1200) -> Array:
    """Labels every pixel from the strokes in `scribbles`; see `Scribbler.predict`."""
    return Scribbler(image, n_patches=n_patches).predict(scribbles)


class Scribbler:
    """Does once all the work on `image` that does not depend on the strokes.

    More patches follow smaller objects, and take longer.
    """

    def __init__(self, image: Any, *, n_patches: int = 1200) -> None:
        check_count("n_patches", n_patches, most=MAX_PATCHES)
        array, area = checked_image(image), PIXELS_PER_PATCH * max(n_patches, 1000)
        array = array[..., :-1] if has_alpha(array) else array
        extent = extent_of(array)
        self._missing, (low, high) = extent.missing(array), extent.range()
        array = filled(array, self._missing)
        fine = shrunk(array, max(area, min(FINE_PIXELS, FINE_VALUES // array.shape[2])))
        small, self._pixels = shrunk(fine, area), Pixels(fine, low, high)
        picture = Picture(as_fractions(small, low, high))
        self.shape: tuple[int, int] = array.shape[:2]
        self._patches = SLIC(n_patches, COMPACTNESS)(picture)
        self._field, self._levels = (
            Field(picture, self._patches),
            self._patches.mean(picture.pixels),
        )
        colours = picture.colours / max(small.shape[2] / 3, 1) ** 0.5
        self._average = NearAverage(colours, may_be_flat=not extent.is_photograph)
        self._sources = np.arange(small[..., 0].size).reshape(picture.shape)
        if picture.shape != self.shape:
            self._sources = likest_pixels(array, small.clip(low, high))

    def predict(self, scribbles: Any) -> Array:
        """Labels shaped (height, width), in the scribbles' own numbers.

        `scribbles` holds all the strokes so far: whole numbers with 0 or -1 for none, or RGB or
        RGBA with black or clear for none. Colours are numbered from 0, as by `decode_scribbles`.
        Pixels without data get -1.
        """
        strokes = self._strokes(scribbles)
        numbers = np.arange(len(strokes.legend), dtype=np.uint8)
        numbers = strokes.legend.encode(numbers) if strokes.legend.has_numbers else numbers
        return self.labels(strokes, numbers)

    def predict_proba(self, scribbles: Any) -> Array:
        """Float32 shaped (height, width, classes), the classes in order of their numbers."""
        return self.probabilities(self._strokes(scribbles))

    def labels(self, strokes: Strokes, numbers: Array) -> Array:
        """As `predict`, from decoded strokes, with each class as its entry in `numbers`."""
        if (fine := self._by_pixel(strokes)) is not None:
            labels = numbers[likeliest(fine, np.arange(len(numbers), dtype=np.int16), self.shape)]
        else:
            labels = self._enlarged(numbers[self._at_working_size(strokes).argmax(axis=1)])
        labels.put(strokes.pixels, numbers[strokes.classes])
        if self._missing is not None:
            labels = labels.astype(np.promote_types(labels.dtype, np.int8))
            labels[self._missing] = -1
        return labels

    def probabilities(self, strokes: Strokes) -> Array:
        """As `predict_proba`, from decoded strokes."""
        n = len(strokes.legend)
        if self._sources.size * n > MAX_VALUES:
            raise VisionError(
                f"probabilities of {n} classes at {self._sources.size:,} pixels are more than the "
                f"limit of {MAX_VALUES:,} numbers"
            )
        if (fine := self._by_pixel(strokes)) is not None:
            found = resized(fine, self.shape)
        else:
            found = self._enlarged(np.ascontiguousarray(self._at_working_size(strokes)))
        found.reshape(-1, n)[strokes.pixels] = np.eye(n, dtype=np.float32)[strokes.classes]
        if self._missing is not None:
            found[self._missing] = 0
        return found

    def _strokes(self, scribbles: Any) -> Strokes:
        return as_strokes(scribbles, "the scribbles", has_greys=False)

    def _enlarged(self, rows: Array) -> Array:
        """From a row for each pixel at the working size. A strip's indices stay in the cache."""
        found = np.empty((*self.shape, *rows.shape[1:]), rows.dtype)
        step = 1 + STRIP_PIXELS // self.shape[1]
        for top in range(0, self.shape[0], step):
            rows.take(self._sources[top : top + step], 0, found[top : top + step], mode="clip")
        return found

    def _by_pixel(self, strokes: Strokes) -> Array | None:
        """Probabilities from the model of single pixels, if it suits these strokes better."""
        n = len(strokes.legend)
        if strokes.shape != self.shape:
            raise VisionError(f"the scribbles are shaped {strokes.shape}, the image {self.shape}")
        if n > MAX_CLASSES:
            raise VisionError(f"the scribbles have {n} classes; the limit is {MAX_CLASSES}")

        def levels(asked: Array) -> Array:
            return self._levels.take(self._patches_at(strokes.pixels[asked]), axis=0)

        def by_patches(asked: Array, given: Array) -> Array:
            known = strokes._replace(pixels=strokes.pixels[given], classes=strokes.classes[given])
            best: Array = self._field.marginals(self._marked(known)).argmax(axis=1)
            return best.take(self._patches_at(strokes.pixels[asked]))

        with one_blas_thread():
            return self._pixels.probabilities(strokes, levels, by_patches)

    def _patches_at(self, pixels: Array) -> Array:
        return self._patches.labels.take(self._sources.take(pixels))

    def _marked(self, strokes: Strokes) -> Array:
        """Shaped (patches, classes)."""
        is_marked = np.zeros((self._patches.count, len(strokes.legend)), bool)
        is_marked[self._patches_at(strokes.pixels), strokes.classes] = True
        return is_marked

    def _at_working_size(self, strokes: Strokes) -> Array:
        """The patches' probabilities, in a row for each pixel."""
        n, is_marked = len(strokes.legend), self._marked(strokes)
        sources = self._sources.take(strokes.pixels)
        marginals = self._field.marginals(is_marked)
        found = self._patches.paint(padded(marginals))
        is_shared = is_marked.sum(axis=1) > 1
        if is_shared.any():
            self._divide(found, self._patches.paint(is_shared), sources, strokes.classes)
        self._average.apply_in_place(found)
        return found.reshape(-1, found.shape[2])[:, :n]

    def _divide(self, found: Array, is_shared: Array, sources: Array, classes: Array) -> None:
        """Where strokes share a patch, each of its pixels goes to the nearest."""
        from scipy.spatial import KDTree

        inside = is_shared.take(sources)
        marks = np.column_stack(np.unravel_index(sources[inside], is_shared.shape))
        nearest = KDTree(marks).query(np.argwhere(is_shared))[1]
        found[is_shared] = np.eye(found.shape[2], dtype=np.float32)[classes[inside][nearest]]

"""Images with their masks, read and checked one pair at a time."""

from typing import Any, NamedTuple

import numpy as np

from vision._types import Array
from vision.datasets import Images, Legend, Masks
from vision.datasets.masks import as_mask
from vision.datasets.scribbles import legend_of_strokes, stroke_mask
from vision.errors import VisionError
from vision.jobs import Item, items_of
from vision.picture import checked_image


class Pair(NamedTuple):
    image: Item
    mask: Item
    legend: Legend
    is_indexed: bool  # a mask of whole numbers holds class indices already

    def read(self) -> tuple[Array, Array]:
        """The image shaped (height, width, channels), and its class indices."""
        array, truth = checked_image(self.image.read(), self.image.name), self.truth()
        if truth.shape != array.shape[:2]:
            raise VisionError(
                f"{self.mask.name} has shape {truth.shape}, "
                f"but {self.image.name} has {array.shape[:2]}"
            )
        return array, truth

    def truth(self) -> Array:
        mask = self.mask.read()
        if self.is_indexed and np.ndim(mask) == 2:
            return self.legend.checked(mask)
        return self.legend.decode(mask, self.mask.name)


def pairs_of(images: Any, masks: list[Item], legend: Legend, is_indexed: bool) -> list[Pair]:
    return [Pair(*both, legend, is_indexed) for both in _zipped(images, masks)]


def _zipped(images: Any, masks: list[Item]) -> list[tuple[Item, Item]]:
    if isinstance(images, Images) and len(images) > len({*images.paths}) == len(masks):
        images = Images(tuple(dict.fromkeys(images.paths)))  # so their pages are channels
    items = items_of(images, "image")
    if not 0 < len(items) == len(masks):
        raise VisionError(f"there are {len(items)} images and {len(masks)} masks")
    return list(zip(items, masks, strict=True))


def training_pairs(images: Any, masks: Any, strokes: Any, spec: Any, ignore: Any) -> list[Pair]:
    """Under the legend that the masks or the strokes give, with `spec` and `ignore`."""
    if masks is None and strokes is None:
        raise VisionError("give masks, strokes or both")
    if masks is not None and strokes is not None:
        pairs = training_pairs(images, masks, None, spec, ignore)
        painted = training_pairs(images, None, strokes, pairs[0].legend, None)
        return list(map(_corrected, pairs, painted))
    if isinstance(given := masks if strokes is None else strokes, Masks):
        given = given.under(spec, ignore)
        return pairs_of(images, items_of(given, "mask"), given.legend, True)
    truths = items_of(given, "mask")
    if strokes is None:
        tallies = [
            as_mask(mask.read(), mask.name).tally._replace(read_image=image.read)
            for image, mask in _zipped(images, truths)
        ]
        return pairs_of(images, truths, Legend.of(spec, ignore, masks=tallies), False)
    tallies = [stroke_mask(truth.read()).tally for truth in truths]
    legend, tallies = legend_of_strokes(spec, ignore, tallies)
    classes = zip(tallies, legend.classes_of(tallies), strict=True)
    full = [tally.read().paint(own) for tally, own in classes]
    full = list(map(legend.encode, full)) if legend.has_numbers else full
    return pairs_of(images, items_of(full, "mask"), legend, False)


def _corrected(pair: Pair, strokes: Pair) -> Pair:
    truth, painted = pair.read()[1], strokes.read()[1]
    mask = np.where(painted < 0, truth, painted)
    is_numbered = pair.legend.has_numbers and not pair.is_indexed
    mask = pair.legend.encode(mask) if is_numbered else mask
    return pair._replace(mask=Item([mask], pair.mask.name))

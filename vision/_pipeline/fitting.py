"""The passes over labelled images that train a segmenter's parts."""

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vision._pipeline import cues
from vision._pipeline.frontend import FrontEnd, Piece, pieces_of
from vision._pipeline.intensities import Intensities, settled
from vision._pipeline.opening import source_of
from vision._pipeline.pairs import Pair
from vision._pipeline.planning import Plan, planned, some, varied
from vision._pipeline.scales import Magnification
from vision._types import Array
from vision.datasets import Legend
from vision.datasets.legend import require_classes
from vision.descriptors import Position
from vision.jobs import for_each
from vision.models import Model, NeuralCRF, PixelCRF, Scene
from vision.patches import Patches
from vision.resolution import MOST_PATCHES, MOST_PATCHES_IN_ALL, AdaptiveSLIC, resized_mask
from vision.runs import Runs
from vision.sheets import Sheet

MOST_TILES = 750
FINE_PATCHES = 1600  # masks that need this many have thin parts
_MOST_SHEET_PIXELS = 10_000_000  # that a pixel network learns from, in up to six channels
_EXPOSURES = {"relative": 0.4, "exposed": 0.4, "absolute": 0}  # unless a change of gain is harmless
# Held-out errors with each image stretched, as multiples of those with the levels as they are.
HARMLESS, RUINOUS = 1.2, 2
JITTER, JITTER_COST = 0.2, 0.08  # the largest log gain, and the error that it may add
_GOLDEN = 0.618  # whose multiples spread evenly
_N_JUDGED, _N_POINTS = 24, 2400


class Example(NamedTuple):
    """A training image or a tile of one, and its class indices at the working size."""

    image: Piece
    mask: Runs


def fitted_parts(
    front_end: FrontEnd,
    model: Model,
    pairs: Sequence[Pair],
    may_grow: bool,
    n_jobs: int | None,
    progress: bool,
) -> tuple[FrontEnd, Model, Array]:
    """Fitted copies, and the class of each of the model's columns.

    If the working size `may_grow`, and the patches adapt, it becomes what the masks need.
    """
    each, legend = partial(for_each, n_jobs=n_jobs), pairs[0].legend
    adapts = may_grow and isinstance(front_end.patches, AdaptiveSLIC)
    plan = planned(pairs, front_end.most_pixels, adapts, n_jobs)
    by_image = each(partial(_examples, plan, len(pairs)), pairs, progress=progress and "reading")
    examples = [example for own in by_image for example in own]
    present = np.unique(np.concatenate([[-1], *(example.mask.values for example in examples)]))
    require_classes([legend.names[index] for index in present[1:]])
    front_end, examples = _with_suited_patches(front_end, examples)
    front_end = replace(front_end, most_pixels=plan.area)
    intensities, examples = _with_intensities(examples, plan, n_jobs)
    pieces = [example.image for example in examples]
    height, width = max((piece.shape for piece in pieces), key=math.prod)
    known = replace(plan.known, height=height, width=width)
    model, trained = copy.deepcopy(model), present[1:].astype(np.intp)

    def with_patches(model: Model) -> _PatchFit:
        fitted = front_end.fitted(pieces, intensities, known, n_jobs, progress)
        return _PatchFit(fitted, examples, legend, model.learns_from_shares, n_jobs, progress)

    if (
        isinstance(model, PixelCRF)
        and model.partner
        and _are_photographs(front_end, intensities, known)
    ):
        model = model.partner
    if not isinstance(model, PixelCRF):
        fit = with_patches(model)
        model.fit_with_pixels(fit.scenes, fit.counts, fit.revisit, progress, n_jobs)
        return fit.front_end, model, fit.trained

    bare = replace(front_end, descriptors=[Position()]).fitted(
        pieces, intensities, known, n_jobs, False
    )
    room = _MOST_SHEET_PIXELS // (height * width * -(-len(intensities.low) // 6))
    chosen = varied([example.mask.values for example in examples], max(room, len(trained)))
    sheets = list(each(partial(_sheet, bare, trained), [examples[i] for i in chosen]))
    is_jittered = any(piece.gain != 1 for piece in pieces)
    exposure = 1 if is_jittered else _EXPOSURES[intensities.levels]
    trial = model.fit_networks(sheets, exposure, n_jobs, progress)
    if (partner := model.partner) is None or not trial.needs_patches:
        return bare, model.settled(trial, None), trained
    fit = with_patches(partner)
    rows = partner.fit_and_hold_out(fit.scenes, fit.counts, fit.revisit, progress, n_jobs)
    judged = copy.copy(partner)
    if judged.pixels and not trial.from_masks:  # its networks know a few strokes by heart
        judged.pixels = judged.pixels.uncorrected()
    found = fit.at_places(judged, chosen, rows, trial.places)
    final = model.settled(trial, found)
    return bare if final is model and model.partner is None else fit.front_end, final, trained


class _PatchFit:
    """The training images as a model of patches needs them."""

    def __init__(
        self,
        front_end: FrontEnd,
        examples: list[Example],
        legend: Legend,
        learns_shares: bool,
        n_jobs: int | None,
        progress: bool,
    ) -> None:
        self.front_end, self._examples = front_end, examples
        self._each, self._title = partial(for_each, n_jobs=n_jobs), progress and "outlining"
        describe = partial(_described, front_end, len(legend))
        described = self._each(describe, examples, progress=progress and "describing")
        self.scenes, by_class, self._outlines = zip(*described, strict=True)
        self.trained = trained = _trainable(np.concatenate(by_class), legend, learns_shares)
        self.counts = counts = [
            np.column_stack([own[:, trained], np.delete(own, trained, axis=1).sum(axis=1)])
            for own in by_class
        ]
        if sum(own[:, -1].sum() for own in counts) > 2 * sum(own[:, :-1].sum() for own in counts):
            for own in counts:  # strokes are thinner than the patches that they label
                own[own[:, :-1].any(axis=1), -1] = 0

    def revisit(self, work: Callable[..., Any], rows: Sequence[Array]) -> list[Any]:
        again = partial(_revisited, self.front_end, self.trained, work)
        return list(self._each(again, self._examples, self._outlines, rows, progress=self._title))

    def at_places(
        self, model: NeuralCRF, chosen: list[int], rows: list[Array], places: list[Array]
    ) -> Array:
        """The patches' probabilities `rows`, at some pixels of each of the `chosen` examples."""
        columns = ([own[i] for i in chosen] for own in (self._examples, self._outlines, rows))
        work = partial(_at_places, self.front_end, model)
        return np.concatenate(list(self._each(work, *columns, places)))


def _are_photographs(front_end: FrontEnd, intensities: Intensities, known: Magnification) -> bool:
    """Of scenes without thin things. A pixel network sees too little to tell their classes."""
    is_fine = getattr(front_end.patches, "n_patches", 0) >= FINE_PATCHES
    return known.has_layout and intensities.is_colour and not is_fine


def _sheet(front_end: FrontEnd, trained: Array, example: Example) -> Sheet:
    picture = front_end.picture(example.image._replace(gain=1))
    return Sheet(picture.pixels, _columns(example.mask, trained).astype(np.int16))


def _at_places(
    front_end: FrontEnd,
    model: NeuralCRF,
    example: Example,
    outline: Runs,
    rows: Array,
    places: Array,
) -> Array:
    found = model.at_pixels(front_end.picture(example.image), Patches(outline.painted()), rows)
    return found.reshape(-1, found.shape[2]).take(places, axis=0)


def _columns(mask: Runs, trained: Array) -> Array:
    """Each pixel's column in the model, or -1."""
    columns = np.where(np.isin(mask.values, trained), np.searchsorted(trained, mask.values), -1)
    return mask._replace(values=columns).painted()


def _examples(plan: Plan, n_images: int, pair: Pair) -> list[Example]:
    array, truth = pair.read()
    source = source_of(pair.image, array)
    if (missing := source.extent.missing(array)) is not None:
        truth = np.where(missing, np.int16(-1), truth)
    shape, windows = plan.cut(source)
    truth = resized_mask(truth, shape)
    masks = [Runs.of(truth[window]) for window in windows]
    if len(windows) > 1:
        chosen = varied([mask.values for mask in masks], -(-MOST_TILES // n_images))
        windows, masks = [windows[i] for i in chosen], [masks[i] for i in chosen]
    return list(map(Example, pieces_of(pair.image, source, n_images, shape, windows), masks))


def _with_suited_patches(
    front_end: FrontEnd, examples: list[Example]
) -> tuple[FrontEnd, list[Example]]:
    """Too many tiles are thinned out, where too many whole images would get fewer patches."""
    if not isinstance(front_end.patches, AdaptiveSLIC):
        return front_end, examples
    tiles = [example for example in examples if example.image.is_tile]
    whole = [example for example in examples if not example.image.is_tile]
    count = len(whole) + min(len(tiles), MOST_PATCHES_IN_ALL // MOST_PATCHES // 2)
    drawn = [
        (piece.source().picture(piece.shape), mask.painted()) for piece, mask in some(examples)
    ]
    patches = front_end.patches.suited(drawn, count)
    room = max(MOST_PATCHES_IN_ALL // patches.n_patches, count) - len(whole)
    chosen = varied([tile.mask.values for tile in tiles], room)
    return replace(front_end, patches=patches), whole + [tiles[i] for i in chosen]


def _with_intensities(
    examples: list[Example], plan: Plan, n_jobs: int | None
) -> tuple[Intensities, list[Example]]:
    """Images are stretched over their own ranges unless their levels tell the classes apart.

    A range depends a little on what an image shows. So, where that does little harm, each training
    image gets another gain, and the model learns not to rely on it.
    """
    surveys = settled([example.image.survey for example in examples])
    examples = [
        Example(piece._replace(survey=survey), mask)
        for (piece, mask), survey in zip(examples, surveys, strict=True)
    ]
    sizes = [example.image.area for example in examples if not example.image.is_tile]
    area = int(min(plan.area, max(sizes) if len(sizes) == len(examples) else plan.usual[1] / 2))
    exposed = Intensities.of(surveys, area, "exposed")
    absolute = replace(exposed, levels="absolute")
    if all(survey.extent.is_drawing for survey in surveys):
        return absolute, examples
    if plan.known.has_layout and exposed.is_colour:  # photographs, which their camera has exposed
        return exposed, examples
    relative = Intensities.of(surveys, area, "relative")
    names = list(dict.fromkeys(survey.name for survey in surveys))
    logs = 2 * JITTER * ((np.arange(len(names)) * _GOLDEN + 0.5) % 1)
    gains = dict(zip(names, np.exp(logs - logs.mean()).tolist(), strict=True))
    jittered = [
        Example(piece._replace(gain=gains[piece.survey.name]), mask) for piece, mask in examples
    ]
    judged = some(jittered, _N_JUDGED)
    sample = partial(_cues, exposed, relative, _N_POINTS // len(judged))
    labels, *readings = zip(*for_each(sample, judged, n_jobs=n_jobs), strict=True)
    plain, stretched, shaken = (cues.held_out_error(found, labels) + 0.01 for found in readings)
    if stretched > HARMLESS * plain:
        return absolute if stretched > RUINOUS * plain else exposed, examples
    is_bearable = shaken <= min(RUINOUS * stretched, stretched + JITTER_COST)
    return relative, jittered if relative.by_tails and is_bearable else examples


def _cues(exposed: Intensities, relative: Intensities, count: int, example: Example) -> list[Array]:
    """The classes of some pixels; then their cues as they are, stretched, and with the gain too."""
    source, mask = example.image.source(), example.mask.painted()
    places, stretched = cues.places_by_class(mask, count), relative.reading(source)
    readings = exposed.reading(source), stretched, stretched.times(example.image.gain)
    pictures = (reading.picture(mask.shape) for reading in readings)
    return [mask.take(places), *(cues.point_cues(picture, places) for picture in pictures)]


def _described(front_end: FrontEnd, n_classes: int, example: Example) -> tuple[Scene, Array, Runs]:
    scene, patches = front_end.scene(front_end.picture(example.image), example.image.item.name)
    return scene, patches.class_counts(example.mask.painted(), n_classes), Runs.of(patches.labels)


def _revisited(
    front_end: FrontEnd,
    trained: Array,
    work: Callable[..., Any],
    example: Example,
    outline: Runs,
    rows: Array,
) -> Any:
    picture, patches = front_end.picture(example.image), Patches(outline.painted())
    return work(picture, patches, rows, _columns(example.mask, trained))


def _trainable(counts: Array, legend: Legend, learns_shares: bool) -> Array:
    """The classes that are the commonest of some patch, unless the model learns from shares."""
    labelled = counts[:, :-1]
    present = np.flatnonzero(labelled.any(axis=0))
    trained = present if learns_shares else np.unique(labelled[labelled.any(axis=1)].argmax(axis=1))
    for lost in np.setdiff1d(present, trained):
        warnings.warn(
            f"the class {legend.names[lost]!r} is too small to fill any patch, so it will never be "
            "predicted; use more patches",
            stacklevel=6,
        )
    return trained

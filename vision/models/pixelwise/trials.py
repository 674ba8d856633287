"""Training the pixel networks, and what they say of labels that they have not seen."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from vision._types import Array
from vision.jobs import Title, for_each
from vision.models.pixelwise import points, tracing
from vision.models.pixelwise.descent import Descent
from vision.models.pixelwise.filters import Filters
from vision.models.pixelwise.points import PointNetwork, Points
from vision.models.pixelwise.tracing import Tracer
from vision.models.pixelwise.unet import UNet
from vision.models.training import sampled
from vision.sheets import (
    Sheet,
    are_masks,
    are_thin,
    block_folds,
    stroke_counts,
    stroke_folds,
    stroke_numbers,
    surroundings,
    typical_weights,
)

TRIAL = 0.7  # the share of a U-Net's steps before it is judged, and sees the held-out blocks
# A U-Net's steps follow the labelled pixels, and then the side of a square of that many.
PIXELS_PER_STEP, STEPS_PER_SIDE, FEWEST_STEPS, MOST_STEPS = 1200, 0.4, 30, 1200
# Held-out errors, in mean IoU, below which nothing more is trained.
FLAWLESS, FLAWLESS_ON_STROKES = 0.03, 0.25
_N_POINTS, _N_STROKE_POINTS, _N_OTHERS = 150_000, 20_000, 8000

PixelNetwork = PointNetwork | UNet | Tracer


class Trial(NamedTuple):
    """Each network's logits at the `places` of the sheets, whose classes are in `points`.

    It had not seen those that `is_judged` marks when it gave `held_out`.
    """

    places: list[Array]
    points: Points
    is_judged: Array
    from_masks: bool
    networks: list[PixelNetwork]
    held_out: list[Array]
    final: list[Array]
    emphasis: Array  # the points' weights, less for strokes that are not typical
    untested: tuple[int, ...] = ()  # classes with one stroke, whose parts say nothing of others

    def confusion(self, logits: Array) -> Array:
        """Of the judged pixels, given logits for all."""
        own, n = self.is_judged, logits.shape[1]
        cells = n * self.points.labels[own] + logits[own].argmax(axis=1)
        counts = np.bincount(cells, self.points.weights[own], n * n)
        return np.rint(counts).astype(np.int64).reshape(n, n)

    @property
    def error(self) -> float:
        return min(_shortfall(self.confusion(own)) for own in self.held_out)

    @property
    def needs_patches(self) -> bool:
        """Not if they cannot draw the classes, or if there is little left to gain."""
        enough = FLAWLESS if self.from_masks else FLAWLESS_ON_STROKES
        return not self.points.are_thin and self.error > enough


def logits_of(networks: Sequence[PixelNetwork], filters: Filters, pixels: Array) -> list[Array]:
    """For each network, shaped (height, width, classes)."""
    planes = filters(pixels)
    return [own.logits(planes, pixels.shape[:2]) for own in networks]


def quick_trial(sheets: Sequence[Sheet], filters: Filters, n_jobs: int | None) -> Trial:
    """Of a perceptron. On strokes of thin classes, it is judged before it gets its tracer."""
    masks, scales = [own.mask for own in sheets], filters.scales
    from_masks = are_masks(masks)
    count = (_N_POINTS if from_masks else _N_STROKE_POINTS) / len(masks)
    places, weights = map(list, zip(*(sampled(mask, count) for mask in masks), strict=True))
    labels = _at(masks, places).astype(np.intp)
    rows, others = _gathered(lambda pixels: [filters(pixels)], sheets, places, n_jobs)
    strokes = None if from_masks else stroke_numbers(masks, places)
    folds = _at(block_folds(masks), places) if strokes is None else stroke_folds(strokes, labels)
    emphasis = sizes = np.concatenate(weights)
    if strokes is not None:
        emphasis = typical_weights(rows[:, scales <= 1], labels, strokes)
    images = [sheet.pixels for sheet in sheets]
    own, around = (_at(each, places) for each in (images, map(surroundings, images)))
    found = Points(rows, labels, sizes, folds, others, are_thin(own, around, labels, emphasis))
    trial = Trial(places, found, labels >= 0, from_masks, [], [], [], emphasis)
    if strokes is not None:
        typical = found._replace(weights=emphasis)
        untested = tuple(np.flatnonzero(stroke_counts(strokes, labels) == 1).tolist())
        view, logits = points.best_view(typical, scales, strokes)
        first = points.point_network(typical, scales, view, False)
        trial = trial._replace(
            networks=[first], held_out=[logits], final=[logits], untested=untested
        )
        if not found.are_thin or view.coarsest < 0:
            return trial
        first, guesses, classes = tracing.leading(first, others)
        more = _gathered(partial(_traces, first, filters, classes), sheets, places, n_jobs)
        wider = typical.widened(*(own[:, logits.shape[1] :] for own in more))
        tracer = Tracer(first, tracing.on_strokes(wider, scales, view, guesses), classes)
        return trial._replace(networks=[tracer])
    is_judged = (folds == 0) & np.isin(labels, labels[folds > 0])
    is_judged |= not is_judged.any()
    for view in points.LEVEL, points.SHARP:
        logits = points.trained(found, scales, view, ~is_judged, from_masks=True)(found.features)
        trial = trial._replace(is_judged=is_judged, held_out=[logits])
        if trial.error <= FLAWLESS:
            break
    network = points.point_network(found, scales, view, True)
    return trial._replace(networks=[network], final=[network.network(found.features)])


def with_unet(
    quick: Trial,
    sheets: Sequence[Sheet],
    filters: Filters,
    n_steps: int | None,
    exposure: float,
    n_jobs: int | None,
    title: Title,
) -> Trial:
    """Only masks can teach one, and only if some can be held out and the perceptron errs."""
    if not quick.from_masks or quick.is_judged.all() or quick.error <= FLAWLESS:
        return quick
    areas = np.bincount(quick.points.labels, quick.points.weights) + 1
    suited = min(areas.sum() / PIXELS_PER_STEP, STEPS_PER_SIDE * areas.sum() ** 0.5)
    n_steps = n_steps or int(np.clip(suited, FEWEST_STEPS, MOST_STEPS))
    descent = Descent(filters, quick.points.others, areas / areas.sum(), n_steps, exposure)
    seen = [
        sheet._replace(mask=np.where(folds == 0, np.int16(-1), sheet.mask))
        for sheet, folds in zip(sheets, block_folds([own.mask for own in sheets]), strict=True)
    ]
    networks = [descent.until(TRIAL, seen, n_jobs, title), descent.until(1, sheets, n_jobs, title)]
    if quick.points.are_thin:
        return _traced(quick, networks, sheets, filters, n_jobs)
    ask = partial(_logits_at, networks, filters)
    held_out, final = np.concatenate(list(for_each(ask, sheets, quick.places, n_jobs=n_jobs)), 1)
    return quick._replace(
        networks=[*quick.networks, networks[1]],
        held_out=[*quick.held_out, held_out],
        final=[*quick.final, final],
    )


def _shortfall(confusion: Array) -> float:
    """One less the mean IoU of the classes that truly occur."""
    right, true = confusion.diagonal(), confusion.sum(axis=1)
    return 1 - float(np.mean(right[true > 0] / (true + confusion.sum(axis=0) - right)[true > 0]))


def _traced(
    quick: Trial,
    networks: list[UNet],
    sheets: Sequence[Sheet],
    filters: Filters,
    n_jobs: int | None,
) -> Trial:
    """With a tracer alone. The first of the `networks` has not seen the judged pixels."""
    areas, views = np.bincount(quick.points.labels, quick.points.weights), []
    classes, n = tracing.rarest(areas), len(areas)
    for first, is_used in zip(networks, (~quick.is_judged, quick.points.labels >= 0), strict=True):
        trace = partial(_traces, first, filters, classes)
        rows, others = _gathered(trace, sheets, quick.places, n_jobs)
        wider = quick.points.widened(rows[:, n:], others[:, n:])
        second = points.trained(wider, filters.scales, points.SHARP, is_used, from_masks=True)
        views.append((rows[:, :n] + second(wider.features)) / 2)
    tracer = Tracer(first, PointNetwork(second, 0), classes)
    return quick._replace(networks=[tracer], held_out=views[:1], final=views[1:])


def _traces(
    network: PointNetwork | UNet, filters: Filters, classes: list[int], pixels: Array
) -> list[Array]:
    """The network's logits, and then their traces."""
    (logits,) = logits_of([network], filters, pixels)
    blocks = tracing.traces(logits, classes, isinstance(network, UNet))
    return [logits.reshape(-1, logits.shape[2]).T, *blocks]


def _gathered(
    describe: Callable[[Array], list[Array]],
    sheets: Sequence[Sheet],
    places: list[Array],
    n_jobs: int | None,
) -> list[Array]:
    """Rows at the `places`, and at some other pixels, of blocks shaped (features, pixels)."""
    count = -(-_N_OTHERS // len(sheets))

    def gather(sheet: Sheet, own: Array) -> list[Array]:
        blocks = describe(sheet.pixels)
        others = np.random.default_rng(0).integers(sheet.mask.size, size=count)
        return [np.hstack([block.take(at, axis=1).T for block in blocks]) for at in (own, others)]

    by_sheet = for_each(gather, sheets, places, n_jobs=n_jobs)
    return [np.vstack(own) for own in zip(*by_sheet, strict=True)]


def _logits_at(networks: list[UNet], filters: Filters, sheet: Sheet, places: Array) -> Array:
    return np.array([_at([own], [places]) for own in logits_of(networks, filters, sheet.pixels)])


def _at(maps: Iterable[Array], places: Sequence[Array]) -> Array:
    """The values at some flat indices of each map, one after the other."""
    pairs = zip(maps, places, strict=True)
    return np.concatenate([own[np.unravel_index(at, own.shape[:2])] for own, at in pairs])

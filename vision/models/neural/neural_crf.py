"""The default model: networks for appearance, the image's own vote, and a Potts field."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fgraph.threads import one_blas_thread
from vision._types import Array
from vision.descriptors import Reach
from vision.errors import VisionError
from vision.models.base import Model, Revisit, Scene
from vision.models.neural import opinions, potts
from vision.models.neural.network import Lessons, Network, Schedule, softmax
from vision.models.neural.pixels import PixelModel
from vision.models.training import centred, taken, varies
from vision.part import check_count, check_fitted
from vision.patches import Patches
from vision.picture import Picture

BALANCE = 0.5  # a class is drawn in proportion to its frequency to the power 1 - BALANCE
NARROW = 64  # a group of fewer columns than this is magnified, so that it is heard
FAINT = 0.2  # the least spread of a column, as a share of its group's
CLEAR_GAIN = 0.98  # a simpler choice must bring the held-out loss below this share
TELLING = 0.05  # a column tells if its variance within classes is below this share of that between
_DISPENSABLE = (Reach.IMAGE, Reach.PLACE, Reach.REGION)
_N_BLOCKS = 4  # a side
_MOST_SMOOTHED_IMAGES, _MOST_JUDGED_PATCHES = 400, 5000


@dataclass(eq=False)
class NeuralCRF(Model):
    """One network per fold of the images; their held-out opinions set everything else.

    That is which reaches of the descriptors to use, how far to believe the networks and the
    classes' presence in the image, and how strongly neighbours should agree.

    n_hidden, n_steps: each network's units and batches. By default they grow with the data.
    pixels: the stage that redraws outlines pixel by pixel, or None to paint whole patches.
    """

    learns_from_shares = True

    n_hidden: int | None = None
    n_steps: int | None = None
    n_folds: int = 5
    pixels: PixelModel | None = field(default_factory=PixelModel)

    def __post_init__(self) -> None:
        check_count("n_hidden", 1 if self.n_hidden is None else self.n_hidden, most=4096)
        check_count("n_steps", 1 if self.n_steps is None else self.n_steps, most=100_000)
        check_count("n_folds", self.n_folds, 2, 20)
        if not isinstance(self.pixels, PixelModel | None):
            raise VisionError(f"pixels is a PixelModel or None, not {self.pixels!r}")

    def fit(self, scenes: Sequence[Scene], counts: Sequence[Array], progress: bool = False) -> Self:
        with one_blas_thread():
            self._fit_patches(scenes, counts, progress, None)
        return self

    def fit_with_pixels(
        self,
        scenes: Sequence[Scene],
        counts: Sequence[Array],
        revisit: Revisit,
        progress: bool,
        n_jobs: int | None,
    ) -> Self:
        self.fit_and_hold_out(scenes, counts, revisit, progress, n_jobs)
        return self

    def fit_and_hold_out(
        self,
        scenes: Sequence[Scene],
        counts: Sequence[Array],
        revisit: Revisit,
        progress: bool,
        n_jobs: int | None,
    ) -> list[Array]:
        """Returns each scene's probabilities from networks that have not seen it."""
        with one_blas_thread():
            held_out = self._fit_patches(scenes, counts, progress, n_jobs)
            if self.pixels:
                sample = partial(self.pixels.sample, n_images=len(scenes))
                self.held_out_ = self.pixels.fit(revisit(sample, held_out), n_jobs).held_out_
            else:
                pixels = np.concatenate(counts)[:, :-1]
                self.held_out_ = opinions.confusion(np.concatenate(held_out), pixels)
        return held_out

    def predict_proba(self, scenes: Sequence[Scene]) -> list[Array]:
        check_fitted(self, "sharpness_")
        return [self._smoothed(scene, self._alone(scene)) for scene in scenes]

    def predict_pixels(self, picture: Picture, patches: Patches, scene: Scene) -> Array | None:
        if self.pixels is None:
            return None
        return self.pixels(picture, patches, self.predict_proba([scene])[0])

    def at_pixels(self, picture: Picture, patches: Patches, probabilities: Array) -> Array:
        """Shaped (height, width, classes), from those of the patches."""
        if self.pixels is None:
            return patches.paint(probabilities.astype(np.float32))
        return self.pixels(picture, patches, probabilities)

    @property
    def n_features(self) -> int:
        return len(self.mean_)

    def _fit_patches(
        self, scenes: Sequence[Scene], counts: Sequence[Array], progress: bool, n_jobs: int | None
    ) -> list[Array]:
        """Fits, and returns each scene's probabilities from networks that have not seen it."""
        pixels = np.concatenate(counts)[:, :-1]
        totals, sizes = pixels.sum(axis=1), [len(own) for own in counts]
        shares = (pixels / np.maximum(totals, 1)[:, None]).astype(np.float32)
        starts = np.cumsum(sizes)[:-1]
        labels = np.split(np.where(totals > 0, pixels.argmax(axis=1), -1), starts)
        fold_of = opinions.fold_numbers(labels, map(_blocks, scenes, labels), self.n_folds)
        lessons = self._lessons(scenes, shares)
        logits = self._fit_networks(lessons, pixels, fold_of, scenes, progress, n_jobs)

        views = list(map(_views, np.split(logits, starts), scenes))
        stacked = [np.concatenate(view) for view in zip(*views, strict=True)]
        # The image's vote has one example an image, however many patches there are.
        self.trust_ = opinions.best_mixture(stacked, shares, totals, doubt=2 / len(scenes))[0]
        alone = np.split(opinions.mixed(stacked, self.trust_), starts)

        self.coupling_ = potts.learn_coupling(scenes, alone, labels)
        some = np.flatnonzero([own.max() >= 0 for own in labels])
        some = some[:: 1 + len(some) // _MOST_SMOOTHED_IMAGES]
        strength, self.sharpness_ = potts.best_strength(
            taken(scenes, some), taken(alone, some), taken(counts, some), self.coupling_
        )
        self.coupling_ *= strength
        return list(map(self._smoothed, scenes, alone))

    def _alone(self, scene: Scene) -> Array:
        logits = self.network_((scene.features - self.mean_) * self.scale_)
        return opinions.mixed(_views(logits, scene), self.trust_)

    def _smoothed(self, scene: Scene, alone: Array) -> Array:
        return opinions.mixed([potts.smoothed(scene, alone, self.coupling_)], self.sharpness_)

    def _lessons(self, scenes: Sequence[Scene], shares: Array) -> Lessons:
        widths = [block.shape[1] for block in scenes[0].blocks]
        kinds = np.repeat(np.arange(len(widths)), widths) * len(Reach) + _reaches(scenes[0])
        groups = np.unique(kinds, return_inverse=True)[1]
        features, row = np.empty((len(shares), len(groups)), np.float32), 0
        for scene in scenes:
            np.concatenate(scene.blocks, axis=1, out=features[row : row + len(scene.areas)])
            row += len(scene.areas)
        self.mean_, spreads = centred(features)
        self.scale_ = _scales(spreads, self.mean_, groups)
        features *= self.scale_
        return Lessons(features, shares, groups)

    def _fit_networks(
        self,
        lessons: Lessons,
        pixels: Array,
        fold_of: Array,
        scenes: Sequence[Scene],
        progress: bool,
        n_jobs: int | None,
    ) -> Array:
        """Sets `network_` and `reaches_`, and returns the held-out logits."""
        totals, reaches = pixels.sum(axis=1), _reaches(scenes[0])
        emphasis = (np.maximum(pixels.sum(axis=0), 1) / totals.sum()) ** -BALANCE
        weighted = (pixels * emphasis).astype(np.float32)
        chances = weighted.sum(axis=1, dtype=float)
        balanced = lessons._replace(shares=weighted / np.maximum(weighted.sum(1), 1e-9)[:, None])
        n_labelled, title = np.count_nonzero(totals), progress and "learning"
        n_units = max(n_labelled / 100, 3 * pixels.shape[1])
        schedule = Schedule(
            self.n_hidden or 16 * int(np.clip(n_units / 16, 2, 16)),
            self.n_steps or int(np.clip(2.5 * n_labelled**0.5, 80, 1500)),
            min(0.1 / len(reaches) ** 0.5, 0.01),
            input_dropout=0.35 * min(len(reaches) / NARROW, 1),
            group_dropout=0.2 * bool(lessons.groups.any()),
            hidden_dropout=0.15,
        )

        def trained(is_used: Array, schedule: Schedule = schedule) -> list[Network]:
            own = balanced if is_used.all() else balanced.only(is_used)
            found = opinions.cross_trained(own, chances, fold_of, schedule, n_jobs, title)
            return [network.widened(is_used) for network in found]

        def loss(networks: list[Network], used: set[int]) -> float:
            deaf = [network.only(np.isin(reaches, list(used))) for network in networks]
            logits = opinions.held_out(deaf, balanced, fold_of, len(scenes))
            return opinions.best_mixture([logits], balanced.shares, chances)[1]

        used = present = set(reaches.tolist())
        networks = trained(np.ones(len(reaches), bool))
        lowest = first = loss(networks, used)
        # Dropout has taught the networks to do without any group, so a trial needs no training.
        for dropped in _DISPENSABLE:
            fewer = used - {dropped}
            if fewer and fewer != used and (found := loss(networks, fewer)) < CLEAR_GAIN * lowest:
                used, lowest = fewer, found
        if used != present:
            simpler = trained(np.isin(reaches, list(used)))
            networks, used = (simpler, used) if loss(simpler, used) < first else (networks, present)
        # Context that a level makes needless would mislead in a scene with other neighbours.
        if (is_telling := _telling(lessons) & (reaches == Reach.PATCH)).any():
            plain = trained(is_telling, Schedule(schedule.n_hidden, self.n_steps or 300, 0.03))
            if loss(plain, present) < CLEAR_GAIN * loss(networks, used):
                networks, used = plain, {int(Reach.PATCH)}
        for network in networks:
            network.outer_bias -= np.log(emphasis).astype(np.float32)
        self.network_, self.reaches_ = Network.mean(networks), sorted(used)
        return opinions.held_out(networks, lessons, fold_of, len(scenes))


def _blocks(scene: Scene, labels: Array) -> Array:
    """Each patch's stroke, if there are many strokes; otherwise its square in a coarse grid."""
    is_labelled, n = labels >= 0, len(labels)
    if 2 * np.count_nonzero(is_labelled) < n:
        edges = scene.links.edges[is_labelled[scene.links.edges].all(axis=1)]
        links = coo_array((np.ones(len(edges)), tuple(edges.T)), (n, n))
        strokes: Array = (1 + connected_components(links, directed=False)[1]) * is_labelled
        if len(np.unique(strokes)) > 2 * len(np.unique(labels)):
            return strokes
    cells = (scene.centres - scene.centres.min(axis=0)) / (np.ptp(scene.centres, axis=0) + 1)
    blocks: Array = (_N_BLOCKS * cells).astype(int) @ [_N_BLOCKS, 1]
    return blocks


def _reaches(scene: Scene) -> Array:
    width = sum(block.shape[1] for block in scene.blocks)
    return np.full(width, Reach.PATCH) if scene.reaches is None else scene.reaches


def _telling(lessons: Lessons) -> Array:
    """Marks the columns that all but name the class of a patch that has only one."""
    rows = np.flatnonzero(lessons.shares.max(axis=1) > 0.95)
    rows = rows[:: 1 + len(rows) // _MOST_JUDGED_PATCHES]
    features, labels = lessons.features[rows], lessons.shares[rows].argmax(axis=1)
    classes = [features[labels == k] for k in np.unique(labels)]
    if len(classes) < lessons.shares.shape[1]:
        return np.zeros(len(lessons.groups), bool)
    within = np.mean([own.var(axis=0) for own in classes], axis=0)
    found: Array = within < TELLING * np.var([own.mean(axis=0) for own in classes], axis=0)
    return found


def _scales(spreads: Array, means: Array, groups: Array) -> Array:
    """One for each group, since its leading components matter more, but no column is left faint."""
    widths = np.bincount(groups)
    typical = np.sqrt(np.bincount(groups, np.square(spreads)) / widths)[groups]
    gains = np.maximum(NARROW / widths, 1)[groups] ** 0.35
    scales: Array = gains / np.maximum(np.minimum(typical, spreads / FAINT), 1e-30)
    scales *= varies(spreads, means, 1e-5)
    return scales.astype(np.float32)


def _views(logits: Array, scene: Scene) -> list[Array]:
    """The patch's own opinion, then how surely and how widely the image holds each class."""
    alone = softmax(logits)
    cover = (scene.areas / scene.areas.sum()).astype(np.float32) @ alone
    wide = [opinions.logs(each, 0.01) for each in (alone.max(axis=0), cover)]
    return [logits, *(np.broadcast_to(each, logits.shape) for each in wide)]

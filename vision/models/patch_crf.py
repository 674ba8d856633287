"""The thesis's conditional random field over patches, with or without weak neighbours."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.sparse import coo_array

from vision._types import Array
from vision.errors import VisionError
from vision.models.base import Model, Scene
from vision.models.training import (
    Standardiser,
    category_weights,
    descend,
    early_stopping,
    folds,
    taken,
)
from vision.part import check_choice, check_flag, check_number
from vision.patches import majority

if TYPE_CHECKING:
    from fgraph.learn import CRF

L2_PER_PATCH = 0.01  # where validation starts
L2_STEP = 5.0
_ENOUGH_HELD_OUT = 10_000  # patches; validation skips the other folds
_NOISE = 0.005  # a gain in validation of less than this share is ignored
_VALIDATING_STEPS, _FINAL_STEPS = 20, 80  # held-out accuracy stops rising long before convergence


@dataclass(eq=False)
class PatchCRF(Model):
    """Linear appearance, and a table of labels on every edge. Void patches are latent.

    l2: the prior on standardised features: a number, one per descriptor, or None to choose one per
        descriptor by validation.
    weak_neighbours: add as features what an independent model says of the neighbours that the
        structure leaves out. In training it says that of images which it has not seen.
    weighted: weigh images by the rarity of their classes.
    decoding: "assignment" is the most probable one; "marginals" takes each patch's best label.
    symmetric: whether the tables are. Edge features that change sign with the edge need False.
    void_label: let latent patches take one more label.
    """

    l2: float | Sequence[float] | None = None
    weak_neighbours: bool = False
    weighted: bool = True
    decoding: str = "marginals"
    symmetric: bool = True
    void_label: bool = False

    def __post_init__(self) -> None:
        for value in np.ravel(() if self.l2 is None else self.l2).tolist():
            check_number("l2", value, 1e-6)
        for name in ("weak_neighbours", "weighted", "symmetric", "void_label"):
            check_flag(name, getattr(self, name))
        check_choice("decoding", self.decoding, ("assignment", "marginals"))

    def fit(self, scenes: Sequence[Scene], counts: Sequence[Array], progress: bool = False) -> Self:
        labels, self.n_classes_ = list(map(majority, counts)), counts[0].shape[1] - 1
        n_blocks = len(scenes[0].blocks)
        if np.asarray(self.l2).shape not in ((), (n_blocks,)):
            raise VisionError(f"l2 needs one number, or one for each of {n_blocks} descriptors")
        weights = np.ones(len(labels))
        if self.weighted:
            weights = category_weights(labels, self.n_classes_)
        self.standardiser_ = Standardiser.of(scenes)
        typical = L2_PER_PATCH * np.count_nonzero(np.concatenate(labels) >= 0)
        self.l2_ = np.full(n_blocks, typical if self.l2 is None else self.l2, float)
        data = _Training(self, scenes, labels, weights)
        with early_stopping():
            if self.l2 is None and data.folds:
                self.l2_ = data.best_priors(self.l2_)
            opinions = None
            if self.weak_neighbours:
                self.independent_, opinions = data.independent_opinions(self.l2_)
            del data  # and its copy of the features
            samples = self._samples(scenes, opinions)
            self.crf_ = self.new_crf(_FINAL_STEPS, progress).fit(samples, labels, weights)
        return self

    def predict_proba(self, scenes: Sequence[Scene]) -> list[Array]:
        return self.crf_.predict_proba(self._samples(scenes))

    def predict(self, scenes: Sequence[Scene]) -> list[Array]:
        if self.decoding == "marginals":
            return super().predict(scenes)
        return self.crf_.predict(self._samples(scenes))

    @property
    def n_features(self) -> int:
        return len(self.standardiser_.mean)

    def new_crf(self, max_iter: int, progress: bool = False) -> "CRF":
        from fgraph.learn import CRF

        return CRF(
            max_iter=max_iter,
            tol=1e-4,
            fit_intercept=True,
            symmetric=self.symmetric,
            classes=list(range(self.n_classes_)),
            void=self.void_label,
            progress=progress,
        )

    def with_prior(self, standard: Iterable[Array], l2: Array) -> list[Array]:
        """Shrinking a feature by the root of its prior is the same as giving it that prior."""
        factors = 1 / np.sqrt(l2)[self.standardiser_.block_of]
        return [own * factors for own in standard]

    def _samples(self, scenes: Sequence[Scene], opinions: list[Array] | None = None) -> list[Any]:
        features = self.with_prior((self.standardiser_(own.features) for own in scenes), self.l2_)
        if self.weak_neighbours:
            alone = [(own, None) for own in features]
            opinions = opinions or self.independent_.predict_proba(alone)
            sums = map(sum_over_weak_neighbours, scenes, opinions)
            features = [np.hstack([own, more]) for own, more in zip(features, sums, strict=True)]
        return linked(features, scenes)


class _Training:
    """Cross-validation by image."""

    def __init__(
        self, model: PatchCRF, scenes: Sequence[Scene], labels: list[Array], weights: Array
    ) -> None:
        self.model, self.scenes, self.labels, self.weights = model, scenes, labels, weights
        self.folds = folds(labels)

    @cached_property
    def standard(self) -> list[Array]:
        return [self.model.standardiser_(scene.features) for scene in self.scenes]

    def held_out(self, samples: list[Any], train: Array, test: Array) -> list[Array]:
        crf = self.model.new_crf(_VALIDATING_STEPS)
        crf.fit(taken(samples, train), taken(self.labels, train), self.weights[train])
        return crf.predict_proba(taken(samples, test))

    def independent_opinions(self, l2: Array) -> tuple["CRF", list[Array]]:
        samples = [(own, None) for own in self.model.with_prior(self.standard, l2)]
        crf = self.model.new_crf(_FINAL_STEPS).fit(samples, self.labels, self.weights)
        opinions = dict(enumerate(crf.predict_proba(samples)))
        for train, test in self.folds:
            opinions.update(zip(test.tolist(), self.held_out(samples, train, test), strict=True))
        return crf, list(opinions.values())

    def best_priors(self, start: Array) -> Array:
        truths = [np.concatenate(taken(self.labels, test)) for _, test in self.folds]
        n_folds = 1 + np.searchsorted(np.cumsum([(t >= 0).sum() for t in truths]), _ENOUGH_HELD_OUT)

        def brier_score(log_l2: Array) -> float:
            features = self.model.with_prior(self.standard, np.exp(log_l2))
            samples, total = linked(features, self.scenes), 0.0
            for split, truth in zip(self.folds[:n_folds], truths, strict=False):
                found = np.concatenate(self.held_out(samples, *split))[truth >= 0]
                total += np.square(found - np.eye(found.shape[1])[truth[truth >= 0]]).sum()
            return total

        # The later descriptors are the likelier to overfit, and would mislead the common move.
        moves = np.log(L2_STEP) * np.vstack([np.eye(len(start))[::-1], np.ones(len(start))])
        best: Array = np.exp(descend(brier_score, np.log(start), list(moves), margin=_NOISE))
        return best


def linked(features: list[Array], scenes: Sequence[Scene]) -> list[Any]:
    """Samples for `fgraph.learn`."""
    return [
        (own, s.links.edges, s.links.edge_features) for own, s in zip(features, scenes, strict=True)
    ]


def sum_over_weak_neighbours(scene: Scene, probabilities: Array) -> Array:
    first, second = scene.links.weak.T
    pairs = coo_array((np.ones(len(first)), (first, second)), (len(probabilities),) * 2)
    sums: Array = pairs @ probabilities + pairs.T @ probabilities
    return sums

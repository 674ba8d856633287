"""Hidden CRFs that give categories to whole scenes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import softmax
from tqdm import tqdm

from vision._types import Array
from vision.descriptors.coding import MAX_WORDS, k_means
from vision.models.base import Scene
from vision.models.patch_crf import linked
from vision.models.training import Standardiser, descend, early_stopping, folds, taken
from vision.part import Part, check_count, check_flag, check_number

if TYPE_CHECKING:
    from fgraph.learn import HiddenCRF

L2_STEP = 2.5
_CLUSTERED_PATCHES = 15_000
_SOFTNESS = 0.11
_TRIAL_STEPS, _FINAL_STEPS = 25, 60


@dataclass(eq=False)
class HiddenCategories(Part):
    """Patches have hidden states, and the states together speak for or against each category.

    shared: one model for all the categories, in place of one each.
    l2: the prior, on standardised features. By default validation chooses it.
    n_hidden: the states of a patch; by default one per category of a model, and one more.
    n_prototypes: describe each patch by its likeness to so many typical ones, which makes the
        model non-linear. With 0 it takes the descriptors as they are, as in the thesis.
    """

    shared: bool = False
    l2: float | None = None
    n_hidden: int | None = None
    n_prototypes: int = 150

    def __post_init__(self) -> None:
        check_flag("shared", self.shared)
        check_count("n_prototypes", self.n_prototypes, 0, MAX_WORDS)
        if self.l2 is not None:
            check_number("l2", self.l2)
        if self.n_hidden is not None:
            check_count("n_hidden", self.n_hidden, least=2)

    def fit(self, scenes: Sequence[Scene], present: Array, progress: bool = False) -> Self:
        """`present` is boolean, shaped (scenes, categories)."""
        self.standardiser_ = Standardiser.of(scenes)
        if self.n_prototypes:
            step = max(sum(len(scene.areas) for scene in scenes) // _CLUSTERED_PATCHES, 1)
            rows = np.vstack([self.standardiser_(scene.features[::step]) for scene in scenes])
            self.prototypes_ = k_means(rows.astype(np.float32), self.n_prototypes)
        samples, splits = self._samples(scenes), folds([np.flatnonzero(row) for row in present])
        # Every patch adds to the log-odds, so the prior must grow with their number.
        self.l2_ = np.mean([len(scene.areas) for scene in scenes]) * min(len(scenes) / 100, 1.5)
        bar = tqdm(desc="fitting", unit=" models", disable=not progress, leave=False)

        def brier_score(log_l2: Array) -> float:
            l2, total = np.exp(log_l2), 0.0
            for train, test in splits:
                models = self._fit(taken(samples, train), present[train], l2, _TRIAL_STEPS, bar)
                errors = _probabilities(models, taken(samples, test)) - present[test]
                total += np.square(errors).sum()
            return total

        with early_stopping(), bar:
            if self.l2 is not None:
                self.l2_ = self.l2
            elif splits:
                self.l2_ = np.exp(descend(brier_score, np.log(self.l2_), [np.log(L2_STEP)]))
            self.models_ = self._fit(samples, present, self.l2_, _FINAL_STEPS, bar)
        return self

    def predict_proba(self, scenes: Sequence[Scene]) -> Array:
        return _probabilities(self.models_, self._samples(scenes))

    def evidence(self, scene: Scene) -> Array:
        """Each patch's expected share of each category's log-odds, shaped (patches, categories)."""
        samples, shares = self._samples([scene]), []
        for model in self.models_:
            links = model.hidden_proba(samples)[0] @ model.category_coef_.T
            shares.append(links + model.category_prior_ / len(links))
        return np.hstack(shares)

    @property
    def n_features(self) -> int:
        return len(self.standardiser_.mean)

    def _fit(
        self, samples: list[Any], present: Array, l2: Any, max_iter: int, bar: Any
    ) -> list["HiddenCRF"]:
        from fgraph.learn import HiddenCRF

        models = []
        for columns in [present] if self.shared else np.hsplit(present, present.shape[1]):
            model = HiddenCRF(
                float(l2), max_iter, n_hidden=self.n_hidden, objective="conditional", symmetric=True
            )
            models.append(model.fit(samples, columns))
            bar.update()
        return models

    def _samples(self, scenes: Sequence[Scene]) -> list[Any]:
        features = [self.standardiser_(scene.features) for scene in scenes]
        if self.n_prototypes:
            features = list(map(self._likenesses, features))
        return linked(features, scenes)

    def _likenesses(self, rows: Array) -> Array:
        """Over an image they add up to the roots of its histogram, so a small region is heard."""
        closeness = 2 * rows @ self.prototypes_.T - np.square(self.prototypes_).sum(axis=1)
        shares = softmax(closeness / (_SOFTNESS * rows.shape[1]), axis=1)
        scaled: Array = shares * np.sqrt(self.n_prototypes / 2 / (shares.mean(axis=0) + 1e-9))
        return scaled


def _probabilities(models: list["HiddenCRF"], samples: list[Any]) -> Array:
    return np.hstack([model.predict_proba(samples) for model in models])

"""Hidden CRFs that give categories to whole scenes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from tqdm import tqdm

from vision._types import Array
from vision.models.base import Scene
from vision.models.training import Standardiser, descend, early_stopping, folds, taken
from vision.part import Part, check_count, check_flag, check_number

if TYPE_CHECKING:
    from fgraph.learn import HiddenCRF

L2_STEP = 2.5
_VALIDATING_STEPS, _FINAL_STEPS = 25, 60


@dataclass(eq=False)
class HiddenCategories(Part):
    """Patches have hidden states, and the states together speak for or against each category.

    shared: one model for all the categories, in place of one each.
    l2: the prior, on standardised features. By default validation chooses it.
    n_hidden: the states of a patch; by default one per category of a model, and one more.
    """

    shared: bool = False
    l2: float | None = None
    n_hidden: int | None = None

    def __post_init__(self) -> None:
        check_flag("shared", self.shared)
        if self.l2 is not None:
            check_number("l2", self.l2)
        if self.n_hidden is not None:
            check_count("n_hidden", self.n_hidden, least=2)

    def fit(self, scenes: Sequence[Scene], present: Array, progress: bool = False) -> Self:
        """`present` is boolean, shaped (scenes, categories)."""
        self.standardiser_ = Standardiser.of(scenes)
        samples, splits = self._samples(scenes), folds([np.flatnonzero(row) for row in present])
        # Every patch adds to the log-odds, so the prior must grow with their number.
        self.l2_ = np.mean([len(scene.areas) for scene in scenes]) * min(len(scenes) / 100, 1.5)
        with (
            early_stopping(),
            tqdm(desc="fitting", unit=" models", disable=not progress, leave=False) as bar,
        ):

            def brier_score(log_l2: Array) -> float:
                total = 0.0
                for train, test in splits:
                    models = self._fit(
                        taken(samples, train),
                        present[train],
                        np.exp(log_l2),
                        _VALIDATING_STEPS,
                        bar,
                    )
                    total += np.square(
                        _probabilities(models, taken(samples, test)) - present[test]
                    ).sum()
                return total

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
        return [
            (self.standardiser_(s.features), s.links.edges, s.links.edge_features) for s in scenes
        ]


def _probabilities(models: list["HiddenCRF"], samples: list[Any]) -> Array:
    return np.hstack([model.predict_proba(samples) for model in models])

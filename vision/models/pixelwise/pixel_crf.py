"""The default model: networks on pixels, mixed with a model of patches where that helps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fgraph.threads import one_blas_thread
from vision._types import Array
from vision.errors import VisionError
from vision.models.base import Model, Scene
from vision.models.neural import opinions
from vision.models.neural.neural_crf import NeuralCRF
from vision.models.pixelwise import calibration
from vision.models.pixelwise.field import joined
from vision.models.pixelwise.filters import Filters
from vision.models.pixelwise.trials import Trial, logits_of, quick_trial, with_unet
from vision.part import check_count, check_fitted
from vision.patches import Patches
from vision.picture import Picture
from vision.sheets import Sheet

CLEAR_GAIN, CLEAR_GAIN_ON_STROKES = 0.98, 0.85  # the share of the loss that a mixture must beat
EVENNESS, EVENNESS_ON_STROKES = 0.3, 0.6  # few labels cannot set weights; this share is even
DOUBT = 0.5  # pictures; new ones differ more from the training pictures than these do within
FLOOR = 1e-4


@dataclass(eq=False)
class PixelCRF(Model):
    """Labels single pixels: by a perceptron and, if it learns from masks, a small U-Net.

    partner: the model of patches that is mixed in, or takes over, if held-out labels favour that.
        With None, there are never any patches.
    n_steps: the U-Net's batches. By default they grow with the number of labelled pixels.
    """

    learns_from_shares = True

    partner: NeuralCRF | None = field(default_factory=NeuralCRF)
    n_steps: int | None = None

    def __post_init__(self) -> None:
        check_count("n_steps", 1 if self.n_steps is None else self.n_steps, most=100_000)
        if not isinstance(self.partner, NeuralCRF | None):
            raise VisionError(f"partner is a NeuralCRF or None, not {self.partner!r}")

    def fit(self, scenes: Sequence[Scene], counts: Sequence[Array], progress: bool = False) -> Self:
        raise VisionError("a PixelCRF learns from pixels, so it must be fitted by a Segmenter")

    def predict_proba(self, scenes: Sequence[Scene]) -> list[Array]:
        raise VisionError("a PixelCRF labels pixels, so it must be asked through its Segmenter")

    @property
    def n_features(self) -> int:
        return self.partner.n_features if self.partner else 0

    def fit_networks(
        self, sheets: Sequence[Sheet], exposure: float, n_jobs: int | None, progress: bool
    ) -> Trial:
        """The first half of fitting. `exposure`, from 0 to 1, is how far levels may be varied."""
        with one_blas_thread():
            self.filters_ = filters = Filters.of([sheet.pixels for sheet in sheets])
            quick, title = quick_trial(sheets, filters, n_jobs), progress and "learning"
            return with_unet(quick, sheets, filters, self.n_steps, exposure, n_jobs, title)

    def settled(self, trial: Trial, patches: Array | None) -> Model:
        """The second half, given any held-out probabilities of the partner at the trial's places.

        Returns this model, or the partner if the pixel networks add nothing to it.
        """
        labels, weights, shares = trial.points.labels, trial.points.weights, trial.points.shares
        typical = trial.points._replace(weights=trial.emphasis)
        chances = trial.is_judged * typical.balanced(0 if trial.from_masks else 1)
        with one_blas_thread():
            trust, loss = opinions.best_mixture(trial.held_out, shares, chances)
            others = []
            if self.partner and patches is not None:
                logs = [opinions.logs(patches, FLOOR)]
                mixture, lower = opinions.best_mixture(trial.held_out + logs, shares, chances)
                if lower < (CLEAR_GAIN if trial.from_masks else CLEAR_GAIN_ON_STROKES) * loss:
                    trust, others = mixture, logs
                alone = opinions.best_mixture(logs, shares, chances)[1]
                if others and trial.from_masks and lower > CLEAR_GAIN * alone:
                    return self.partner
            self.networks_, self.partner = trial.networks, self.partner if others else None
            # A U-Net is judged unfinished, and has learnt from changes that the perceptron has not.
            evenness = EVENNESS if trial.from_masks else EVENNESS_ON_STROKES
            trust, total = (1 - evenness) * trust, trust.sum()
            favoured = trust[len(trial.networks) - 1 :]
            favoured += evenness * total / len(favoured)
            sureness = min(trust.sum(), 1) * len(trial.places) / (len(trial.places) + DOUBT)
            trust += 1e-6  # which leaves a vote even to networks that seem to know nothing
            self.trust_ = (trust / trust.sum() * max(sureness, 0.1)).astype(np.float32)
            held_out, final = (
                np.tensordot(self.trust_, own + others, 1) for own in (trial.held_out, trial.final)
            )
            self.bias_, self.leaning_ = np.zeros((2, shares.shape[1]), np.float32)
            if trial.from_masks:
                self.bias_ = calibration.best_bias(final, labels, weights)
                self.leaning_ = calibration.best_leaning(final + self.bias_, labels, weights)
        self.held_out_ = trial.confusion(calibration.leant(held_out + self.bias_, self.leaning_))
        return self

    def predict_pixels(self, picture: Picture, patches: Patches, scene: Scene) -> Array:
        if self.partner is None:
            return self.predict_picture(picture)
        found = self.partner.at_pixels(picture, patches, self.partner.predict_proba([scene])[0])
        return self.predict_picture(picture, found)

    def predict_picture(self, picture: Picture, patches: Array | None = None) -> Array:
        """Shaped (height, width, classes), as the partner's probabilities are, if there is one."""
        check_fitted(self, "leaning_")
        with one_blas_thread():
            views = logits_of(self.networks_, self.filters_, picture.pixels)
            views += [] if patches is None else [opinions.logs(patches, FLOOR)]
            logits = np.tile(self.bias_, (*picture.shape, 1))
            for trust, view in zip(self.trust_, views, strict=True):
                logits += trust * view
            found = calibration.leant(logits.reshape(-1, logits.shape[2]), self.leaning_)
            return joined(found.reshape(logits.shape))

"""The default model: networks on pixels, mixed with a model of patches where that helps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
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
EVENNESS = 0.6  # few images cannot set the weights for new ones; this share is split evenly
DOUBT = 0.5  # pictures; new ones differ more from the training pictures than these do within
NEGLIGIBLE = 0.2  # a perceptron with less of the weight is not worth running beside a U-Net
SHRINKAGE = 0.25  # a class loses area on new images: this share of what it misses when held out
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
        typical = trial.points._replace(weights=trial.emphasis)
        chances = trial.is_judged * typical.balanced(0 if trial.from_masks else 1)
        mixture = partial(opinions.best_mixture, shares=typical.shares, chances=chances)
        with one_blas_thread():
            (trust, loss), others = mixture(trial.held_out), []
            if self.partner and patches is not None:
                logs = [opinions.logs(patches, FLOOR)]
                wider, lower = mixture(trial.held_out + logs)
                if lower < (CLEAR_GAIN if trial.from_masks else CLEAR_GAIN_ON_STROKES) * loss:
                    if trial.from_masks and lower > CLEAR_GAIN * mixture(logs)[1]:
                        return self.partner
                    trust, others = wider, logs
            trust = _tempered(trust, trial)
            first = int(len(trial.networks) > 1 and trust[0] < NEGLIGIBLE * trust.sum())
            self.networks_, self.partner = trial.networks[first:], self.partner if others else None
            self.trust_ = trust[first:] * (trust.sum() / trust[first:].sum())
            views = (own[first:] + others for own in (trial.held_out, trial.final))
            self._calibrate(trial, *(np.tensordot(self.trust_, own, 1) for own in views))
        return self

    def _calibrate(self, trial: Trial, held_out: Array, final: Array) -> None:
        """Areas are set on all the masks. Strokes say nothing of them."""
        labels, weights = trial.points.labels, trial.points.weights
        self.bias_, self.leaning_ = np.zeros((2, final.shape[1]), np.float32)
        if trial.from_masks:
            self.bias_ = calibration.best_bias(final, labels, weights)
            counts = trial.confusion(held_out + self.bias_)
            misses = 1 - (counts.diagonal() + 1) / (counts.sum(axis=1) + 1)
            growth = 1 + SHRINKAGE * misses
            self.leaning_ = calibration.best_leaning(final + self.bias_, labels, weights, growth)
        self.held_out_ = trial.confusion(calibration.leant(held_out + self.bias_, self.leaning_))
        self.held_out_[list(trial.untested)] = 0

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


def _tempered(trust: Array, trial: Trial) -> Array:
    """The held-out weights, made more even and less sure.

    A perceptron beside a U-Net gets none of the even share, as the U-Net is judged unfinished.
    """
    n, is_favoured = len(trial.places), np.arange(len(trust)) >= len(trial.networks) - 1
    shares = (1 - EVENNESS) * trust / (trust.sum() + 1e-9)
    shares += EVENNESS * is_favoured / is_favoured.sum()
    found: Array = np.clip(trust.sum(), 0.1, 1) * n / (n + DOUBT) * shares
    return found.astype(np.float32)

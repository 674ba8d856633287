"""Training a U-Net in a few hundred steps."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from tqdm import trange

from vision._types import Array
from vision.jobs import Title, n_threads
from vision.models.neural.network import softmax
from vision.models.pixelwise.crops import SIDE, Crops
from vision.models.pixelwise.filters import Filters
from vision.models.pixelwise.unet import FIRST_CONVOLUTION, UNet
from vision.sheets import Sheet

N_SHARES, N_CROPS = 2, 4  # a batch has shares of crops, whatever the number of threads
ADAM_RATE, MUON_RATE, DECAY = 0.006, 0.012, 0.05
MOMENTUM, MEMORY = 0.9, 0.99
WARM_UP, COOLING = 0.03, 0.6  # the shares of the steps in which the rates rise and fall
AVERAGED = 0.08  # the share of the steps so far over which the weights are averaged
FAINT = 0.02  # is added to the variance of each principal feature


class Descent:
    """The convolutions move by Muon, which gives every singular value of a step the same size,
    and so needs far fewer steps than Adam. The other weights move by Adam.

    `features` are some rows of the `filters`, and `frequencies` those of the classes.
    """

    def __init__(
        self, filters: Filters, features: Array, frequencies: Array, n_steps: int, exposure: float
    ) -> None:
        self._filters, self._frequencies, self._exposure = filters, frequencies, exposure
        self.n_steps, self._step, self._rng = n_steps, 0, np.random.default_rng(0)
        self._mean, spreads = features.mean(axis=0), features.std(axis=0) + np.float32(1e-4)
        standard = (features - self._mean) / spreads
        variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
        self._axes = axes / np.sqrt(variances + FAINT) / spreads[:, None]
        self._net = UNet.random(len(axes), frequencies, self._rng)
        self._first, self._second, self._average = (self._net.zeros() for _ in range(3))

    def until(self, done: float, sheets: Sequence[Sheet], n_jobs: int | None, title: Title) -> UNet:
        """The network after this share of the steps, of which the new ones learn from `sheets`."""
        shares = [
            Crops(sheets, self._frequencies, self._described, self._exposure, rng)
            for rng in self._rng.spawn(N_SHARES)
        ]
        count = round(done * self.n_steps) - self._step
        with ThreadPoolExecutor(min(n_threads(n_jobs), N_SHARES)) as pool:
            for _ in trange(count, desc=str(title), disable=not title, leave=False):
                self._move(list(pool.map(self._slopes, shares)))
        return self._average.reading(self._mean, self._axes)

    def _described(self, pixels: Array) -> Array:
        found: Array = (self._filters(pixels).T - self._mean) @ self._axes
        return found

    def _slopes(self, crops: Crops) -> UNet:
        features, labels = crops.batch(N_CROPS)
        logits, slopes_of = self._net.forward(features, SIDE)
        errors, n_classes = softmax(logits), logits.shape[1]
        errors -= np.eye(n_classes, dtype=np.float32).take(labels, axis=0)
        errors[labels < 0] = 0
        return slopes_of(errors)

    def _move(self, shares: list[UNet]) -> None:
        self._step += 1
        done = self._step / (self.n_steps + 1)
        rate = min(done / WARM_UP, 1, (1 - done) / COOLING)
        unbiased = (1 - MOMENTUM) / (1 - MOMENTUM**self._step) * (1 - MEMORY**self._step) ** 0.5
        nets = self._net, self._average, self._first, self._second, *shares
        arrays = (own.weights + own.biases for own in nets)
        for layer, (values, average, first, second, *slopes) in enumerate(
            zip(*arrays, strict=True)
        ):
            slope = sum(slopes)
            first *= MOMENTUM
            first += slope
            if layer >= FIRST_CONVOLUTION and values.ndim == 2:
                values *= 1 - rate * MUON_RATE * DECAY
                values -= rate * MUON_RATE * _orthogonal(slope + MOMENTUM * first)
            else:
                second += (1 - MEMORY) * (slope * slope - second)
                values -= rate * ADAM_RATE * unbiased * first / (np.sqrt(second) + 1e-4)
            average += min(1 / (AVERAGED * self._step), 1) * (values - average)


def _orthogonal(matrix: Array) -> Array:
    """With its singular values near 1, but for those that are a hundredth of the largest."""
    squares, axes = np.linalg.eigh(matrix.T @ matrix)
    found: Array = matrix @ (axes / np.sqrt(np.abs(squares) + 1e-4 * squares[-1] + 1e-12) @ axes.T)
    return found

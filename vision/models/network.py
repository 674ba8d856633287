"""A perceptron with one hidden layer, trained with dropout on shares of classes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vision._types import Array
from vision.descriptors.coding import LEAST_LOG
from vision.part import Part

BATCH = 256
_N_MASKS = 1024  # drawing fresh dropout masks would take longer than the rest of a step
_MOMENTUM, _MEMORY = 0.9, 0.99
_WARM_UP = 0.1


class Lessons(NamedTuple):
    """A row per example: standard `features`, `shares` of the classes, and fixed logits or None.

    Columns with the same number in `groups` are also dropped together.
    """

    features: Array
    shares: Array
    groups: Array
    offsets: Array | None = None

    def only(self, is_used: Array) -> "Lessons":
        return self._replace(
            features=self.features.compress(is_used, 1), groups=self.groups[is_used]
        )


class Schedule(NamedTuple):
    n_hidden: int
    n_steps: int
    rate: float
    decay: float = 0.1
    input_dropout: float = 0
    group_dropout: float = 0
    hidden_dropout: float = 0


@dataclass(eq=False)
class Network(Part):
    """Logits are relu(features @ inner + inner_bias) @ outer + outer_bias."""

    inner: Array
    inner_bias: Array
    outer: Array
    outer_bias: Array

    def __call__(self, features: Array) -> Array:
        logits: Array = self._hidden(features) @ self.outer + self.outer_bias
        return logits

    def only(self, is_used: Array) -> "Network":
        """One that ignores the other columns."""
        return replace(self, inner=self.inner * is_used[:, None])

    def widened(self, is_used: Array) -> "Network":
        """One for wider rows, of which it reads the marked columns."""
        inner = np.zeros((len(is_used), self.inner.shape[1]), np.float32)
        inner[is_used] = self.inner
        return replace(self, inner=inner)

    def standardising(self, mean: Array, scale: Array) -> "Network":
        """One that answers for x as this does for (x - mean) * scale."""
        inner = self.inner * scale[:, None]
        return replace(self, inner=inner, inner_bias=self.inner_bias - mean @ inner)

    @classmethod
    def mean(cls, networks: list["Network"]) -> "Network":
        """One wider network, whose logits are the mean of theirs."""
        return cls(
            np.hstack([each.inner for each in networks]),
            np.hstack([each.inner_bias for each in networks]),
            np.vstack([each.outer for each in networks]) / len(networks),
            np.mean([each.outer_bias for each in networks], axis=0),
        )

    @classmethod
    def trained(cls, lessons: Lessons, schedule: Schedule, chances: Array, seed: int) -> "Network":
        """By AdamW, drawing rows in proportion to `chances`."""
        rng, (_, n_classes) = np.random.default_rng(seed), lessons.shares.shape
        n_hidden, n_columns = schedule.n_hidden, len(lessons.groups)
        self = cls(
            rng.standard_normal((n_columns, n_hidden), np.float32) / (3 * n_columns) ** 0.5,
            np.zeros(n_hidden, np.float32),
            rng.standard_normal((n_hidden, n_classes), np.float32) / (3 * n_hidden) ** 0.5,
            np.zeros(n_classes, np.float32),
        )
        inputs = _masks(n_columns, schedule.input_dropout, rng)
        inputs *= _masks(lessons.groups.max() + 1, schedule.group_dropout, rng)[:, lessons.groups]
        hiddens = _masks(n_hidden, schedule.hidden_dropout, rng)
        adams = [_Adam(w) for w in (self.inner, self.inner_bias, self.outer, self.outer_bias)]
        draws = rng.choice(len(chances), (schedule.n_steps, BATCH), p=chances / chances.sum())
        for step, rows in enumerate(draws, 1):
            i, j = rng.integers(_N_MASKS - BATCH, size=2)
            slopes = self.gradients(lessons, rows, inputs[i : i + BATCH], hiddens[j : j + BATCH])
            done = step / (schedule.n_steps + 1)
            rate = schedule.rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            for adam, slope in zip(adams, slopes, strict=True):
                adam.step(slope, rate, schedule.decay, step)
        return self

    def gradients(
        self, lessons: Lessons, rows: Array, input_mask: Array, hidden_mask: Array
    ) -> list[Array]:
        """Of the rows' summed cross-entropy, in the order of the fields."""
        features = lessons.features.take(rows, axis=0)
        features *= input_mask
        hidden = self._hidden(features)
        hidden *= hidden_mask
        logits = hidden @ self.outer + self.outer_bias
        if lessons.offsets is not None:
            logits += lessons.offsets[rows]
        errors = softmax(logits) - lessons.shares[rows]
        blame = errors @ self.outer.T
        blame *= hidden_mask * (hidden > 0)
        return [features.T @ blame, blame.sum(axis=0), hidden.T @ errors, errors.sum(axis=0)]

    def _hidden(self, features: Array) -> Array:
        hidden: Array = features @ self.inner
        hidden += self.inner_bias
        return np.maximum(hidden, 0, out=hidden)


def softmax(logits: Array) -> Array:
    """Along the last axis, with no result small enough to slow later arithmetic."""
    shares: Array = logits - logits.max(axis=-1, keepdims=True)
    np.exp(np.maximum(shares, LEAST_LOG, out=shares), out=shares)
    shares /= shares @ np.ones((shares.shape[-1], 1), shares.dtype)
    return shares


def _masks(width: int, dropped: float, rng: np.random.Generator) -> Array:
    return (rng.random((_N_MASKS, width), np.float32) >= dropped) / np.float32(1 - dropped)


class _Adam:
    def __init__(self, weights: Array) -> None:
        self.weights = weights
        self.first, self.second = np.zeros_like(weights), np.zeros_like(weights)

    def step(self, slope: Array, rate: float, decay: float, count: int) -> None:
        """Uses `slope` as scratch space."""
        slope += 1e-12  # keeps the sums of a dead unit clear of subnormal numbers
        self.first *= _MOMENTUM
        self.first += slope
        self.second *= _MEMORY
        self.second += np.square(slope, out=slope)
        np.sqrt(self.second, out=slope)
        slope += 1e-5
        np.divide(self.first, slope, out=slope)
        slope *= (
            rate
            * ((1 - _MOMENTUM) / (1 - _MOMENTUM**count))
            * ((1 - _MEMORY**count) / (1 - _MEMORY)) ** 0.5
        )
        self.weights *= 1 - rate * decay
        self.weights -= slope

"""Joins a sampler's estimate, which is noisy, with that of message passing, which is biased.

Message passing counts in full while the two differ by no more than the noise, and less and less as
they differ by more. So sampling does little harm where message passing was right.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fgraph._support.types import Array
from fgraph.graph.model import Model, peaks_of
from fgraph.graph.tables import weighted_sum
from fgraph.solvers.base import Answer, State
from fgraph.solvers.local.gibbs import Drawn
from fgraph.solvers.sampling.islands import Estimate

_LEAST_SHARE = 1e-6  # keeps a state possible that no sample took
_SCALINGS = 30


def blend_log_z(answer: Answer, estimate: Estimate) -> None:
    gap = answer.value.item() - estimate.log_z
    shift = gap * min(estimate.error**2 / gap**2, 1) if gap and math.isfinite(gap) else 0.0
    answer.value = np.clip(estimate.log_z + shift, answer.lower_bound, answer.upper_bound)
    answer.standard_error = np.full((1, 1), math.hypot(estimate.error, shift))


def blend_marginals(answer: Answer, estimate: Estimate, model: Model, most: float) -> None:
    """No probability moves further from the sampler's than three of its standard errors.

    `most` is the largest share that message passing may get.
    """
    assert answer.marginals is not None
    structure, gaps = model.structure, answer.marginals[0] - estimate.marginals
    share = 2 * estimate.variances[estimate.is_asked].sum()
    share /= max(float((gaps[estimate.is_asked] ** 2).sum()), 1e-300)
    errors = np.maximum(np.sqrt(estimate.variances), max(estimate.marginal_error, 1e-100))
    farthest = peaks_of(np.abs(gaps) / errors, structure.state_start[:-1], structure.n_states)
    shares = np.minimum(min(share, most), 3 / np.maximum(farthest, 3)).clip(min=_LEAST_SHARE)
    if (shares < 1).any():
        marginals = estimate.marginals + shares * gaps
        answer.marginals = marginals[None].astype(answer.marginals.dtype)
        drawn = Drawn(model, estimate.samples)
        answer.state = Blend(drawn, answer.state, float(shares.mean()), marginals)


@dataclass
class Blend(State):
    """Factor marginals from both sources, scaled towards those of the variables."""

    drawn: Drawn
    passed: State
    share: float  # of message passing
    marginals: Array

    def warm_start(self, form: str) -> Any:
        return self.passed.warm_start(form)

    def factor_marginals(
        self, factors: Array, shape: tuple[int, ...], weights: Array | None
    ) -> Array:
        tables = self.share * self.passed.factor_marginals(factors, shape, None)[0].astype(float)
        tables += (1 - self.share) * self.drawn.factor_marginals(factors, shape, None)[0]
        structure = self.drawn.model.structure
        first = structure.state_start[structure.scopes_of(factors)]
        wanted = [self.marginals[first[:, [i]] + np.arange(size)] for i, size in enumerate(shape)]
        for _ in range(_SCALINGS):
            for axis, own in enumerate(wanted, 1):
                others = tuple({*range(1, tables.ndim)} - {axis})
                sums = tables.sum(axis=others, keepdims=True)
                tables = tables / np.maximum(sums, 1e-300) * own.reshape(sums.shape)
        return weighted_sum(tables[None], weights)

"""Estimates from independent runs of a sampler, whose spread gives their errors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fgraph._support.types import Array
from fgraph.graph.model import Structure
from fgraph.solvers import costs
from fgraph.solvers.base import Query, threads_for
from fgraph.solvers.budget import Budget

_ISLANDS, _FEWEST_ISLANDS, _MOST_ISLANDS = 16, 6, 256
_CAUTION = 0.4  # shrinks the islands of a first timed run, so that enough finish on a slow machine
_WIDEST_SPREAD = 3.0  # of the islands' log Z; past it, their mean may be short by any amount
_FLOAT32_ERROR = 1e-7  # relative, in each variable's share of log Z
ISLAND_BYTES = 2**26


class Estimate(NamedTuple):
    """For one plain graph. The arrays cover the query's own variables, unless it asks for log Z."""

    solver: str
    log_z: float  # NaN if the sampler has none
    error: float
    marginals: Array
    variances: Array  # of the marginals
    samples: Array  # in random order
    updates: int
    is_asked: Array | slice = slice(None)  # per state; the others' marginals may be missing

    @property
    def marginal_error(self) -> float:
        return self.typical(self.variances)

    def typical(self, squares: Array) -> float:
        """A root mean square over the variables, each as if it had two states."""
        n_variables = max(self.marginals[self.is_asked].sum(), 1)
        return math.sqrt(squares[self.is_asked].sum() / (2 * n_variables))


class Sampler(ABC):
    """For one plain graph."""

    name: str
    seconds_to_start = 0.0  # an estimate of what it took to make it
    has_died_out = False  # whether its last run reached no possible assignment

    @abstractmethod
    def estimate(self, budget: Budget, n_samples: int) -> Estimate | None:
        """A fresh run that keeps up to `n_samples`. None if the time is too short for one."""


class Job(NamedTuple):
    seeds: Array  # one for each island
    size: int
    threads: int
    seconds: float
    report: Callable[..., None]


class Outputs(NamedTuple):
    """Shaped as the kernels' `Islands` says."""

    log_z: Array
    marginals: Array | None
    kept: Array


class Shape(NamedTuple):
    """Of one island."""

    size: int
    n_final: int  # members at its end
    sweeps: int
    seconds: float  # an estimate


class IslandSampler(Sampler):
    """Its islands are populations that are weighted and resampled, each by itself."""

    def __init__(self, query: Query, structure: Structure, rng: np.random.Generator) -> None:
        """`structure` starts with the variables of the query."""
        self.query, self.structure, self.rng = query, structure, rng
        self.speed = 1.0  # estimated seconds of work that a thread does in a second

    @abstractmethod
    def shape_for(self, seconds: float) -> Shape:
        """The best island for so many estimated seconds, or else the smallest."""

    @abstractmethod
    def run(self, shape: Shape, job: Job, outputs: Outputs) -> None: ...

    def estimate(self, budget: Budget, n_samples: int) -> Estimate | None:
        seconds = max(budget.left, 0.0)
        threads = threads_for(seconds / costs.SECONDS_PER_WORK, self.query.threads)
        work, count = seconds, _ISLANDS
        if budget.is_timed:
            work, count = seconds * self.speed * threads, max(_ISLANDS, 2 * threads)
        shape = self.shape_for(
            work / count * (_CAUTION if budget.is_timed and self.speed == 1 else 1)
        )
        count = min(int(work / shape.seconds), _MOST_ISLANDS)
        if count < _FEWEST_ISLANDS:
            return None
        n_kept = min(math.ceil(2 * n_samples / count), shape.n_final)
        count += count // 2 * budget.is_timed  # in case they are quicker than foreseen
        before = budget.spent
        outputs = self.islands(budget, shape, count, n_kept, threads)
        is_done = ~np.isnan(outputs.log_z)
        if budget.is_timed:
            done = (is_done.sum() + threads / 2) * shape.seconds
            self.speed = done / threads / (budget.spent - before)
        self.has_died_out = bool(is_done.any() and not np.isfinite(outputs.log_z).any())
        if is_done.sum() < _FEWEST_ISLANDS or self.has_died_out:
            return None
        updates = int(is_done.sum()) * shape.size * shape.sweeps * len(self.structure.n_states)
        return self._pooled(outputs, n_samples, updates)

    def islands(
        self, budget: Budget, shape: Shape, count: int, n_kept: int, threads: int
    ) -> Outputs:
        structure, wants_states = self.structure, self.query.task != "log_z"
        outputs = Outputs(
            np.full(count, np.nan),
            np.zeros((count, structure.state_start[-1])) if wants_states else None,
            np.empty((count, n_kept * wants_states, len(structure.n_states)), np.int32),
        )
        seeds = self.rng.integers(2**63, size=count)
        job = Job(seeds, shape.size, threads, budget.clock_left, lambda *_: budget.charge(0))
        self.run(shape, job, outputs)
        budget.charge(count * shape.seconds)
        return outputs

    def _pooled(self, outputs: Outputs, n_samples: int, updates: int) -> Estimate:
        """Each island counts in proportion to its estimate of Z."""
        given = self.query.model.structure
        log_z, error = mean_with_error(outputs.log_z[~np.isnan(outputs.log_z)])
        error = math.hypot(error, _FLOAT32_ERROR * (abs(log_z) + len(given.n_states)))
        if outputs.marginals is None:
            nothing = np.empty(0)
            return Estimate(self.name, log_z, error, nothing, nothing, nothing, updates)
        alive = np.flatnonzero(np.isfinite(outputs.log_z))
        weights = np.exp(outputs.log_z[alive] - log_z)
        weights /= weights.sum()
        mean, variances = weighted_moments(
            outputs.marginals[alive, : given.state_start[-1]], weights
        )
        n_kept = outputs.kept.shape[1]
        n = min(n_samples, max(int(n_kept / weights.max()) - 1, 1))  # so that none is taken twice
        counts = np.diff(np.floor(np.append(0, weights.cumsum()) * n + self.rng.random()))
        samples = [
            outputs.kept[island, self.rng.permutation(n_kept)[: int(count)], : len(given.n_states)]
            for island, count in zip(alive, counts, strict=True)
        ]
        shuffled = self.rng.permutation(np.concatenate(samples))
        return Estimate(self.name, log_z, error, mean, variances, shuffled, updates)


def weighted_moments(rows: Array, weights: Array) -> tuple[Array, Array]:
    """The mean of independent estimates of marginals, and its variance. The weights sum to 1."""
    mean = (weights[:, None] * rows).sum(axis=0)  # not by BLAS, whose sums depend on its threads
    if len(rows) == 1:
        return mean, np.full(len(mean), 0.25)
    squares, share = (rows - mean) ** 2, (weights**2).sum()
    if share > 1 / 3:  # too few count to judge by them alone
        return mean, squares.sum(axis=0) / (len(rows) - 1) * share
    return mean, (weights[:, None] ** 2 * squares).sum(axis=0) / (1 - share) ** 2


def mean_with_error(logs: Array) -> tuple[float, float]:
    """The log of the mean of unbiased estimates, from their logs, and its standard error.

    A few skewed estimates usually miss the rare large ones, and then understate both their mean and
    their spread. So the error is at least what a log-normal distribution like theirs would have.
    """
    weights, finite = np.exp(logs - logs.max()), logs[np.isfinite(logs)]
    value = float(logs.max() + math.log(weights.mean()))
    spread = float(finite.std(ddof=1)) if len(finite) >= _FEWEST_ISLANDS else math.inf
    seen = weights.var(ddof=1) / weights.mean() ** 2 / len(logs)
    if spread > _WIDEST_SPREAD:  # unless several agree, and the others only missed a mode
        n_agreeing = weights.sum() ** 2 / (weights**2).sum()
        return value, 2 * math.sqrt(seen) if n_agreeing >= _FEWEST_ISLANDS - 1 else math.inf
    log_normal = spread**2 / len(finite) + spread**4 / (2 * (len(finite) - 1))
    return value, math.sqrt(max(seen, log_normal) * (1 + 5 / (len(logs) - 3)))  # about Student's t

"""Two samplers for graphs that are mostly hard constraints, which they take as clauses."""

import math
import time
from abc import abstractmethod
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np

from fgraph._native import storage
from fgraph._native.counting import flip
from fgraph._support.types import Array
from fgraph.solvers import costs
from fgraph.solvers.budget import Budget
from fgraph.solvers.counting.circuit import Circuit
from fgraph.solvers.counting.counter import Counter
from fgraph.solvers.counting.formula import Formula, Lists
from fgraph.solvers.sampling.islands import Estimate, IslandSampler, Job, Outputs, Shape

_LARGEST_COUNTED = 40  # Booleans of a piece that a dive counts exactly
_FEWEST_DIVES = 20
_SECONDS_BETWEEN_REPORTS = 0.05
_N_STAGES, _COLDEST = 128, 14.0
_MOST_WORDS = 16
_RESAMPLED_BELOW = 0.7  # the effective share of the replicas


class Island(NamedTuple):
    log_z: float  # NaN if time ran out
    marginals: Array | None = None
    samples: Array | None = None


class _OnClauses(IslandSampler):
    def __init__(self, counter: Counter, rng: np.random.Generator) -> None:
        assert counter.formula is not None
        super().__init__(counter.query, counter.query.model.structure, rng)
        self.counter, self.formula = counter, counter.formula
        self.is_stopped = False

    def check(self, *_: float) -> None:
        """Ends an island once its call has failed, as only the main thread sees Ctrl-C."""
        if self.is_stopped:
            raise CancelledError

    @abstractmethod
    def island(self, shape: Shape, seed: int, n_kept: int, deadline: float) -> Island: ...

    def run(self, shape: Shape, job: Job, outputs: Outputs) -> None:
        n_kept, deadline = outputs.kept.shape[1], time.monotonic() + job.seconds
        pool = ThreadPoolExecutor(job.threads)
        try:
            seeds = job.seeds.tolist()
            futures = [pool.submit(self.island, shape, seed, n_kept, deadline) for seed in seeds]
            while wait(futures, _SECONDS_BETWEEN_REPORTS).not_done:
                job.report()
        except BaseException:
            self.is_stopped = True
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        for i, island in enumerate(future.result() for future in futures):
            outputs.log_z[i] = island.log_z + self.formula.constant
            if outputs.marginals is not None and island.marginals is not None:
                outputs.marginals[i], outputs.kept[i] = island.marginals, island.samples


class Dives(_OnClauses):
    """Random descents of the counter's search, which reach a solution however rare they are."""

    name = "SearchSampling"

    def shape_for(self, seconds: float) -> Shape:
        least = costs.SECONDS_PER_DIVED_LITERAL * len(self.formula.hard.items) * _FEWEST_DIVES
        size = max(int(seconds / least), 1) * _FEWEST_DIVES
        return Shape(size, size, 1, max(seconds, least))

    def island(self, shape: Shape, seed: int, n_kept: int, deadline: float) -> Island:
        search, counts = self.counter.search(seed, 1 / 16, self.check), list[tuple[float, int]]()
        search.allow(shape.seconds / costs.SECONDS_PER_COUNTING_WORK, deadline - time.monotonic())
        while not search.is_halted and len(counts) < 100 * shape.size:
            counts.append(search.count(_LARGEST_COUNTED))
            if counts[-1][0] == -math.inf:
                break
        if len(counts := counts[:-1]) < 2 or time.monotonic() > deadline:
            return Island(math.nan)
        log_z = np.logaddexp.reduce([log for log, _ in counts]) - math.log(len(counts))
        if self.query.task == "log_z":
            return Island(log_z)
        circuit = Circuit.of(search, counts, self.formula, self.structure)
        return Island(
            log_z, circuit.marginals(), circuit.samples(n_kept, np.random.default_rng(seed))
        )


class Softened(_OnClauses):
    """Population annealing in which no clause weighs more than a limit that rises to infinity.

    It starts from independent Booleans, and needs solutions that single flips can find.
    """

    name = "ClauseAnnealing"

    def __init__(self, counter: Counter, rng: np.random.Generator) -> None:
        super().__init__(counter, rng)
        formula = self.formula
        self.clauses = Lists.joined(formula.hard, formula.soft)
        self.weights = np.append(np.full(len(formula.hard.lengths), -np.inf), formula.soft_weight)
        self.entries, self.own_weights = _entries(formula, self.clauses)
        self.is_reward = -(np.append(self.own_weights, self.weights) > 0).astype(np.int64)
        self.seconds = costs.SECONDS_PER_FLIPPED_LITERAL * len(self.clauses.items)

    def estimate(self, budget: Budget, n_samples: int) -> Estimate | None:
        """One island shows whether it reaches any solution at all."""
        pilot = self.shape_for(budget.left / 16)
        if pilot.seconds < budget.left / 8 and np.isfinite(
            self.islands(budget, pilot, 1, 0, 1).log_z
        ):
            return super().estimate(budget, n_samples)
        return None

    def shape_for(self, seconds: float) -> Shape:
        """Weighing a word of replicas takes about as long as two sweeps."""
        work = seconds / self.seconds / _N_STAGES
        words = min(max(int(math.sqrt(max(work, 0)) / 3), 1), _MOST_WORDS)
        sweeps = max(int(work / words) - 2, 2)
        seconds = _N_STAGES * (
            words * (sweeps + 2) * self.seconds + costs.SECONDS_PER_FLIPPING_STAGE
        )
        return Shape(64 * words, 64 * words, sweeps * _N_STAGES, seconds)

    def island(self, shape: Shape, seed: int, n_kept: int, deadline: float) -> Island:
        rng, formula, clauses = np.random.default_rng(seed), self.formula, self.clauses
        is_true = rng.random((formula.n_booleans, shape.size)) < formula.unbound_chance[::2, None]
        truth = _packed(np.stack([is_true, ~is_true], axis=1).reshape(-1, shape.size))
        log_z, logs = float(formula.unbound_weight.sum()), np.zeros(shape.size)
        before, limits = np.zeros(len(self.weights)), np.linspace(0, _COLDEST**0.5, _N_STAGES) ** 2
        for limit in [*limits[1:], math.inf]:
            self.check()
            if time.monotonic() > deadline:
                return Island(math.nan)
            weights = self.weights.clip(-limit, limit)
            broken = ~np.bitwise_or.reduceat(truth[:, clauses.items], clauses.start[:-1], axis=1)
            some = np.flatnonzero(broken.any(axis=0) & (weights != before))
            gains = (weights[some] - before[some])[:, None]
            logs += np.where(_unpacked(broken[:, some]), gains, 0).sum(axis=0)
            if (peak := logs.max()) == -math.inf:
                return Island(-math.inf)
            shares, before = np.exp(logs - peak), weights
            is_uneven = shares.sum() ** 2 < _RESAMPLED_BELOW * shape.size * (shares**2).sum()
            if is_uneven or limit == math.inf:
                log_z, logs[:] = log_z + peak + math.log(shares.mean()), 0
                places = (np.arange(shape.size) + rng.random()) / shape.size
                picks = np.searchsorted(shares.cumsum() / shares.sum(), places, side="right")
                truth = _packed(_unpacked(truth)[:, picks.clip(max=np.flatnonzero(shares)[-1])])
            passing = np.exp(-np.abs(np.append(self.own_weights, weights))) * (2.0**64 - 2048)
            passing = passing.astype(np.uint64).view(np.int64)
            sweeps = shape.sweeps // _N_STAGES
            flip(self.entries, passing, self.is_reward, truth, sweeps, int(rng.integers(2**63)))
        if self.query.task == "log_z":
            return Island(log_z)
        holds, start = _unpacked(truth), self.structure.state_start
        samples = formula.states(holds[1::2, rng.permutation(shape.size)[:n_kept]].T, start)
        return Island(log_z, holds.mean(axis=1)[formula.state_literals[: start[-1]]], samples)


def _entries(formula: Formula, clauses: Lists) -> tuple[Lists, Array]:
    """As the kernel's `Flips` says; each Boolean's own weight is a clause before the others."""
    n, own_weights = formula.n_booleans, formula.weight[1::2] - formula.weight[::2]
    clauses = Lists.joined(Lists.of(np.ones(n, int), 2 * np.arange(n)), clauses)
    owners, lengths = clauses.owners, clauses.lengths
    places = np.lexsort((lengths[owners], clauses.items >> 1))  # short clauses refuse most often
    places = places[(places >= n) | (own_weights != 0)[places.clip(max=n - 1)]]
    owners, literals = owners[places], clauses.items[places]
    heads = np.column_stack([owners, literals, lengths[owners] - 1]).astype(np.int32).ravel()
    first, end, at = clauses.start[owners], clauses.start[owners + 1], len(heads)
    firsts = np.column_stack([np.arange(0, at, 3), at + first, at + places + 1])
    sizes = np.column_stack([np.full(len(places), 3), places - first, end - places - 1])
    items = storage.take_ranges(np.append(heads, clauses.items), firsts.ravel(), sizes.ravel())
    return Lists.of(np.bincount(literals >> 1, sizes.sum(axis=1), n), items), own_weights


def _packed(bits: Array) -> Array:
    """From a row of replicas for each item, to a row of items for each word of replicas."""
    return np.ascontiguousarray(np.packbits(bits.copy("C"), axis=1).view(np.int64).T)


def _unpacked(words: Array) -> Array:
    found: Array = np.unpackbits(words.T.copy("C").view(np.uint8), axis=1).view(bool)
    return found

"""Gibbs sampling."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, replace

import numpy as np

from fgraph._native.local import Local
from fgraph._support.types import Array
from fgraph.errors import FactorGraphError, TooLargeError
from fgraph.graph.model import Model, Structure
from fgraph.graph.names import is_integer
from fgraph.solvers import costs
from fgraph.solvers.base import Answer, Query, Solver, State, check_stopping_rule, threads_for
from fgraph.solvers.budget import Budget, require_time_for_tables
from fgraph.solvers.local.neighbourhoods import Neighbourhoods, as_tables
from fgraph.solvers.search.feasibility import (
    best_alone,
    has_constraints,
    possible_peaks,
    possible_start,
)
from fgraph.solvers.separately import solve_separately

_CHAINS = 4
_BURN_IN = 0.2  # of each chain
_SCORES = 32  # of each chain, that show whether it has settled
_AS_GOOD_AS_HARD = 4096  # a penalty that no single variable can climb
_KEPT_STATES = 2**22  # for factor marginals
_REGION, _REGION_LIMIT = 2000, 2**10


@dataclass(frozen=True)
class Gibbs(Solver):
    """Marginals or samples from Markov chains. It gives no log Z: `log_z` is NaN.

    A sweep draws each variable given the rest, and then lets whole clusters of variables swap
    states, which carries a chain between the modes of a ferromagnet. One variable at a time cannot
    get past hard constraints, so if there are any, a sweep also draws a random region exactly. Four
    chains start from scattered states, and drop their first fifth.

    tol: `converged` means that no chain's marginals differ from the mean by more, and that
        the chains' scores have settled at one level.
    max_iter: the sweeps of each chain. The default is as many as the budget allows.
    seed: for marginals; `sample` takes its own `rng`.
    """

    tasks = ("marginals", "sample")
    tol: float = 0.05
    max_iter: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_stopping_rule(self.tol, self.max_iter)
        if not (is_integer(self.seed) and self.seed >= 0):
            raise FactorGraphError(f"seed must be an integer from 0, not {self.seed!r}")

    def solve(self, query: Query) -> Answer:
        return self._draw(query, None, np.random.default_rng(self.seed))

    def sample(self, query: Query, n: int, seed: int) -> Answer:
        return self._draw(query, n, np.random.default_rng(seed))

    def _draw(self, query: Query, n: int | None, rng: np.random.Generator) -> Answer:
        """Marginals, or else `n` samples spaced evenly over the chains."""
        query = with_time_for_samples(query, n or 0)
        return solve_separately(query, lambda one: self.within(one, Budget(one, 0.97), n, rng))

    def within(
        self, query: Query, budget: Budget, n: int | None, rng: np.random.Generator
    ) -> Answer:
        """For one plain graph."""
        given = query.model.structure
        chains = start_chains(query, budget, [best_alone(query.model)[1]] * _CHAINS, 3, rng)
        if chains is None:
            return Answer.impossible(query, "Gibbs", n)
        wanted = samples_for_factors(given) if n is None else n
        each = math.ceil(wanted / _CHAINS)
        fewest = math.ceil((0 if n is None else each) / (1 - _BURN_IN))
        samples = chains.run(max(self.max_iter or chains.affordable_sweeps(), fewest), each)
        estimates = chains.marginals()[:, : given.state_start[-1]]
        mean = estimates.mean(axis=0)
        spread = float(np.abs(estimates - mean).max(initial=0))
        updates, values = _CHAINS * chains.sweeps * len(given.n_states), (-np.inf, np.nan, np.inf)
        answer = Answer.of_one("Gibbs", values, spread <= self.tol, chains.sweeps, updates)
        kept = rng.permutation(np.concatenate(samples))[:wanted, : len(given.n_states)]
        answer.marginals = mean[None].astype(query.dtype)
        if n is None:
            answer.state = Drawn(query.model, kept)
        else:
            answer.states = np.resize(kept, (1, n, kept.shape[1]))
        if self.tol and spread > self.tol:
            answer.warning = f"Gibbs did not converge: its chains' marginals differ by {spread:.2g}"
        elif self.tol and not chains.have_settled():
            answer.converged[:] = False
            answer.warning = "Gibbs did not converge: its chains' scores differ, or still rise"
        if n is not None and len(kept) < n:
            answer.converged[:] = False
            answer.warning = f"time_limit ended Gibbs after {len(kept):,} samples, which repeat"
        return answer


def with_time_for_samples(query: Query, n: int) -> Query:
    """Sets aside the time that it takes to hand `n` samples to the user."""
    size = n * query.n_rows * len(query.model.structure.n_states)
    return replace(query, time_limit=query.time_limit - costs.SECONDS_PER_SAMPLED_STATE * size)


def samples_for_factors(structure: Structure) -> int:
    """How many to keep for `Drawn`."""
    return min(_KEPT_STATES // max(len(structure.n_states), 1) + 1, 20_000)


def has_barriers(model: Model) -> bool:
    """Whether it has hard constraints, or penalties that no single variable can climb."""
    return has_constraints(model, _AS_GOOD_AS_HARD)


def seconds_per_sweep(model: Model) -> float:
    """An estimate for one chain."""
    structure = model.structure
    work = 3 * structure.n_states[structure.scope].sum() + 6 * len(structure.scope)
    work += 12 * structure.state_start[-1] + 70 * len(structure.n_states) + 100
    return costs.SECONDS_PER_CHAIN_WORK * float(work)


def start_chains(
    query: Query, budget: Budget, guides: list[Array], noise: float, rng: np.random.Generator
) -> Chains | None:
    """A chain near the peaks of each guide, a log score per state; None if nothing is possible."""
    is_hard = by_regions = has_constraints(query.model)
    require_time_for_tables(query, len(guides))
    model = as_tables(query.model, maximise=False) if is_hard else query.model
    if not is_hard and has_barriers(model):
        with contextlib.suppress(TooLargeError):
            model, by_regions = as_tables(model, maximise=False), True
    starts, alone = [], best_alone(model)[1]
    for guide in guides:
        promise = noise * rng.gumbel(size=len(alone)) + np.append(guide, alone[len(guide) :])
        promise[alone == -np.inf] = -np.inf
        if is_hard:
            starts.append(possible_start(model, promise, budget.clock_left))
        else:
            starts.append(possible_peaks(model, promise))
        if starts[-1] is None:
            return None
    seed = int(rng.integers(2**62))
    return Chains(model, np.array(starts), by_regions, seed, budget, query.threads)


class Chains:
    """They advance together, a chain to a thread. Each array has a row for each."""

    def __init__(
        self,
        model: Model,
        states: Array,
        by_regions: bool,
        seed: int,
        budget: Budget,
        threads: int | None,
    ) -> None:
        self.model, self.states, self.budget, self.threads = model, states, budget, threads
        self.scores: list[Array] = []  # of all chains, at even steps after the burn-in
        self.regions = Neighbourhoods(model, seed) if by_regions and states.size else None
        self.local = self.regions.local if self.regions else Local(model, seed)
        self.sums = np.zeros((len(states), 3, model.structure.state_start[-1]))
        self.counted = self.sweeps = 0
        self.seconds = len(states) * seconds_per_sweep(model)

    def marginals(self) -> Array:
        """Of each chain. Each kind of move gives its own, and those that vary least count most."""
        found = self.sums / self.counted
        weights = (found.var(axis=0).sum(axis=1, keepdims=True) + 1e-30) ** -2
        mixed: Array = (found * weights).sum(axis=1) / weights.sum()
        return mixed

    def have_settled(self) -> bool:
        """Whether the scores vary less between the chains, and their halves, than within them.

        Swaps make the marginals of chains agree long before their domains have merged.
        """
        half = len(self.scores) // 2
        if half < 4:
            return True
        scores = np.hstack([self.scores[:half], self.scores[-half:]])
        return bool(scores.mean(axis=0).var() <= 0.7 * scores.var(axis=0).mean() + 0.25)

    def affordable_sweeps(self) -> int:
        budget = self.budget
        before = budget.spent
        self.advance(1, None)
        affordable = budget.left / max(budget.spent - before, 1e-9)
        if affordable > 1000:  # one short sweep is mostly overhead
            before = budget.spent
            self.advance(20, None)
            affordable = 20 * budget.left / max(budget.spent - before, 1e-9)
        return max(min(int(affordable), 50_000), 1 if budget.is_timed else 10)

    def advance(self, sweeps: int, sums: Array | None) -> Array:
        """Returns the states after each sweep."""
        if self.regions and sweeps > 1:
            return np.concatenate([self.advance(1, sums) for _ in range(sweeps)], axis=1)
        if self.regions:
            for states, own_sums in zip(self.states, self.sums[:, 0], strict=True):
                allowed = self.local.region(states, _REGION, 2**30, own_sums)
                states[:] = self.regions.solve(states, allowed, _REGION_LIMIT, 1.0)
                self.budget.charge(self.regions.seconds)
        samples = np.empty((len(self.states), sweeps, self.states.shape[1]), np.int32)
        threads = threads_for(
            sweeps * self.seconds / costs.SECONDS_PER_WORK, self.threads, math.inf
        )
        self.local.gibbs(
            self.states, np.ones(sweeps), -math.inf, sums, samples, threads, swaps=True
        )
        self.sweeps += sweeps
        self.budget.charge(sweeps * self.seconds, self.sweeps)
        return samples

    def run(self, sweeps: int, wanted: int) -> Array:
        """`wanted` samples each, or fewer if time runs out."""
        budget, burn_in, kept = self.budget, int(_BURN_IN * sweeps), []
        seconds = min(0.04, budget.total / 20) if budget.is_timed else 0.04
        stretch = max(min(int(seconds / self.seconds), 5 if self.regions else 1000), 1)
        turn = (1 - _BURN_IN) * budget.clock_left
        for done in range(0, burn_in, stretch):
            if budget.clock_left >= turn:
                self.advance(min(stretch, burn_in - done), None)
        sweeps -= burn_in
        step = max(sweeps // _SCORES, 1)
        picks = np.linspace(sweeps - 1, 0, min(wanted, sweeps)).astype(int)[::-1]
        while self.counted < sweeps and (budget.clock_left > 0 or not self.counted):
            samples = self.advance(min(stretch, sweeps - self.counted), self.sums)
            first, self.counted = self.counted, self.counted + samples.shape[1]
            due = picks[slice(*np.searchsorted(picks, [first, self.counted]))]
            kept.append(samples[:, due - first])
            for sweep in range(-first % step, samples.shape[1], step):
                self.scores.append(self.model.log_scores(samples[:, sweep].copy()).ravel())
        found = np.concatenate(kept, axis=1)
        return found if found.shape[1] else self.states[:, None]


@dataclass
class Drawn(State):
    """Factor marginals as frequencies among samples, so rougher than those of the variables."""

    model: Model
    states: Array

    def factor_marginals(
        self, factors: Array, shape: tuple[int, ...], weights: Array | None
    ) -> Array:
        own = np.moveaxis(self.states[:, self.model.structure.scopes_of(factors)], -1, 0)
        entries, size = np.ravel_multi_index(tuple(own), shape), math.prod(shape)
        count = len(factors) if weights is None else 1
        shares = None if weights is None else np.broadcast_to(weights, entries.shape).ravel()
        counts = np.bincount((entries + size * np.arange(count)).ravel(), shares, count * size)
        tables: Array = counts.reshape(1, count, *shape) / len(self.states)
        return tables

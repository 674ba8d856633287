"""Gibbs sampling."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fgraph._model import Model
from fgraph._names import is_integer
from fgraph._native.local import Local
from fgraph._types import Array
from fgraph.errors import FactorGraphError
from fgraph.solvers.base import Answer, Query, Solver, check_stopping_rule, require_task
from fgraph.solvers.budget import Budget
from fgraph.solvers.feasibility import best_alone, has_constraints, possible_start
from fgraph.solvers.neighbourhoods import Neighbourhoods, as_tables, sweep_seconds
from fgraph.solvers.separately import solve_separately

_CHAINS = 4
_BURN_IN = 0.2  # of each chain
_KEPT_STATES = 2**22  # for factor marginals
_REGION, _REGION_LIMIT = 2000, 2**10


@dataclass(frozen=True)
class Gibbs(Solver):
    """Marginals or samples from Markov chains. It gives no log Z: `log_z` is NaN.

    A sweep draws each variable given the rest. One variable at a time cannot get past hard
    constraints, so if there are any, a sweep also draws a random region exactly. Four chains start
    from scattered states, and drop their first fifth.

    tol: `converged` means that no chain's marginals differ from the mean by more.
    max_iter: the sweeps of each chain. The default is as many as the budget allows.
    seed: for marginals; `sample` takes its own `rng`.
    """

    tol: float = 0.05
    max_iter: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_stopping_rule(self.tol, self.max_iter)
        if not (is_integer(self.seed) and self.seed >= 0):
            raise FactorGraphError(f"seed must be an integer from 0, not {self.seed!r}")

    def solve(self, query: Query) -> Answer:
        require_task(self, query, "marginals", "sample")
        return self.draw(query, None, np.random.default_rng(self.seed))

    def draw(self, query: Query, n: int | None, rng: np.random.Generator) -> Answer:
        """Marginals, or else `n` samples spaced evenly over the chains."""
        return solve_separately(query, lambda one: self._draw_one(one, n, rng))

    def _draw_one(self, query: Query, n: int | None, rng: np.random.Generator) -> Answer:
        budget, given = Budget(query, 0.97), query.model.structure
        by_regions = has_constraints(query.model)
        model = as_tables(query.model, maximise=False) if by_regions else query.model
        chains = []
        for _ in range(_CHAINS):
            promise = best_alone(model)[1] + 3 * rng.gumbel(size=model.structure.state_start[-1])
            states = possible_start(model, promise, budget.clock_left)
            if states is None:
                return Answer.impossible(query, "Gibbs", n)
            chains.append(_Chain(model, states, by_regions, int(rng.integers(2**63))))
        wanted = min(_KEPT_STATES // max(len(given.n_states), 1) + 1, 20_000) if n is None else n
        sweeps = self._sweeps(chains[0], budget, 0 if n is None else math.ceil(n / _CHAINS))
        samples = []
        for i, chain in enumerate(chains):
            end = budget.spent + budget.left / (_CHAINS - i) if budget.is_timed else math.inf
            samples.append(
                chain.run(sweeps, math.ceil(wanted / _CHAINS), budget, end, n is not None)
            )
        estimates = np.array([c.sums[: given.state_start[-1]] / c.counted for c in chains])
        mean = estimates.mean(axis=0)
        spread = float(np.abs(estimates - mean).max(initial=0))
        done = sum(chain.sweeps for chain in chains)
        values = (-math.inf, math.nan, math.inf)
        answer = Answer.of_one(
            "Gibbs", values, spread <= self.tol, done // _CHAINS, done * len(given.n_states)
        )
        kept = rng.permutation(np.concatenate(samples))[:wanted, : len(given.n_states)]
        if n is None:
            answer.marginals, answer.state = (
                mean[None].astype(query.dtype),
                Drawn(query.model, kept),
            )
        else:
            answer.states = kept[None]
        if self.tol and spread > self.tol:
            answer.warning = f"Gibbs did not converge: its chains' marginals differ by {spread:.2g}"
        return answer

    def _sweeps(self, chain: _Chain, budget: Budget, fewest: int) -> int:
        if self.max_iter:
            return max(self.max_iter, math.ceil(fewest / (1 - _BURN_IN)))
        before = budget.spent
        chain.advance(1, budget, None)
        chain.advance(3, budget, None)
        affordable = 4 * budget.left / _CHAINS / max(budget.spent - before, 1e-9)
        return max(min(int(affordable), 50_000), math.ceil(fewest / (1 - _BURN_IN)), 10)


class _Chain:
    def __init__(self, model: Model, states: Array, by_regions: bool, seed: int) -> None:
        self.states, self.local = states, Local(model, seed)
        self.regions = Neighbourhoods(model, seed + 1) if by_regions and len(states) else None
        self.sums, self.counted, self.sweeps = np.zeros(model.structure.state_start[-1]), 0, 0
        self.seconds = sweep_seconds(model)

    def advance(self, sweeps: int, budget: Budget, sums: Array | None) -> Array:
        """Returns the states after each sweep."""
        samples = np.empty((sweeps, len(self.states)), np.int32)
        for stretch in np.split(samples, sweeps if self.regions else 1):
            if self.regions:
                allowed = self.local.region(self.states, _REGION, 2**30, self.sums)
                self.states = self.regions.solve(self.states, allowed, _REGION_LIMIT, 1.0)
                budget.charge(self.regions.seconds)
            self.local.gibbs(self.states, np.ones(len(stretch)), marginals=sums, samples=stretch)
        self.sweeps += sweeps
        budget.charge(sweeps * self.seconds, self.sweeps)
        return samples

    def run(self, sweeps: int, wanted: int, budget: Budget, end: float, must_fill: bool) -> Array:
        """Returns up to `wanted` samples. Past `end`, it goes on only to fill them, unspaced."""
        burn_in, kept = int(_BURN_IN * sweeps), []
        stretch = max(min(int(0.01 / self.seconds), 20 if self.regions else 1000), 1)
        turn = budget.spent + _BURN_IN * (end - budget.spent)
        for done in range(0, burn_in, stretch):
            if budget.spent < turn:
                self.advance(min(stretch, burn_in - done), budget, None)
        picks = np.linspace(sweeps - burn_in - 1, 0, min(wanted, sweeps - burn_in)).astype(int)[
            ::-1
        ]
        while self.counted < sweeps - burn_in and (budget.spent < end or not self.counted):
            samples = self.advance(min(stretch, sweeps - burn_in - self.counted), budget, self.sums)
            first, self.counted = self.counted, self.counted + len(samples)
            kept.append(
                samples[picks[slice(*np.searchsorted(picks, [first, self.counted]))] - first]
            )
        missing = wanted - sum(map(len, kept)) if must_fill else 0
        return np.concatenate([*kept, self.advance(missing, budget, None)] if missing else kept)


@dataclass
class Drawn:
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

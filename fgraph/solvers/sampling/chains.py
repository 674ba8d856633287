"""Markov chains as a sampler of marginals. They suit large graphs whose neighbours agree."""

import math

import numpy as np

from fgraph._support.types import Array
from fgraph.solvers.base import Query
from fgraph.solvers.budget import Budget
from fgraph.solvers.local.gibbs import has_barriers, seconds_per_sweep, start_chains
from fgraph.solvers.sampling.islands import Estimate, Sampler, weighted_moments
from fgraph.solvers.search.feasibility import best_alone

_CHAINS, _FEWEST_SWEEPS = 8, 25
_UNSETTLED_ERROR = 0.04  # a guess at the bias of chains that have not reached their distribution


class MarkovChains(Sampler):
    """Half of them start in the mode that message passing found, and the others anywhere."""

    name = "Gibbs"

    def __init__(self, query: Query, marginals: Array, rng: np.random.Generator) -> None:
        self.query, self.rng = query, rng
        found = 4 * np.log(np.maximum(marginals, 1e-30, dtype=float))
        self.guides = [found, best_alone(query.model)[1] / 3] * (_CHAINS // 2)

    @staticmethod
    def suits(query: Query, budget: Budget) -> bool:
        """Whether the budget buys enough sweeps. Starting under hard constraints may take long."""
        seconds = _CHAINS * _FEWEST_SWEEPS * seconds_per_sweep(query.model)
        return seconds <= budget.left and not has_barriers(query.model)

    def estimate(self, budget: Budget, n_samples: int) -> Estimate | None:
        if not self.suits(self.query, budget):
            return None
        chains = start_chains(self.query, budget, self.guides, 1, self.rng)
        if chains is None:
            return None
        samples = chains.run(chains.affordable_sweeps(), math.ceil(n_samples / _CHAINS))
        mean, variances = weighted_moments(chains.marginals(), np.full(_CHAINS, 1 / _CHAINS))
        variances += 0 if chains.have_settled() else _UNSETTLED_ERROR**2
        updates = chains.sweeps * chains.states.size
        shuffled = self.rng.permutation(np.concatenate(samples))
        return Estimate(self.name, math.nan, math.inf, mean, variances, shuffled, updates)

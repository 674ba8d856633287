"""Population annealing, which suits dense graphs of pairs and those with many modes."""

import math
from typing import NamedTuple

import numpy as np

from fgraph import _native
from fgraph._native import storage
from fgraph._support.types import Array
from fgraph.graph.model import Model, Structure, alike, peaks_of
from fgraph.solvers import costs
from fgraph.solvers.base import Query
from fgraph.solvers.budget import Budget
from fgraph.solvers.local.gibbs import has_barriers
from fgraph.solvers.sampling.islands import (
    ISLAND_BYTES,
    Estimate,
    IslandSampler,
    Job,
    Outputs,
    Shape,
)
from fgraph.solvers.search.feasibility import best_alone

_BLOCK = 32
_FEWEST_STAGES = 32
_SWEEPS_PER_VARIABLE = 80  # over all replicas; with fewer, their weights are hopelessly uneven
_COOLED_UNARY = 8.0  # nats. Weak evidence that held from the start would choose a mode too soon
_MEASURED_SHARE = 0.1  # of the sweeps, if marginals are wanted
_WORK_OF_TWO, _WORK_PER_STATE = 22, 18  # to draw a variable; an entry of W is the unit


class Pairs(NamedTuple):
    """As the kernel's `Replicas` says, and what the score has besides."""

    unary: Array
    bias: Array
    start: Array
    other: Array
    weight: Array
    hot_log_z: float  # at coldness 0, with the constants


class Replicas(IslandSampler):
    """Cools from a nearly flat distribution to the whole model. It takes soft factors on pairs.

    The stages lie closest where the energy varies most, going by the run before.
    """

    name = "Annealing"

    def __init__(self, query: Query, rng: np.random.Generator) -> None:
        super().__init__(query, query.model.structure, rng)
        self.pairs = pairs = _pairs_of(query.model)
        self.seconds_to_start = _seconds_to_lay_out(self.structure)
        self.seconds = _seconds_per_sweep(self.structure, len(pairs.weight))
        rows = np.repeat(np.arange(len(pairs.bias)), np.diff(pairs.start))
        strongest = np.bincount(rows, np.abs(pairs.weight)).max(initial=_COOLED_UNARY)
        self.coldness = np.expm1(np.linspace(0, np.log1p(strongest), _FEWEST_STAGES)) / strongest
        self.lengths: Array | None = None  # from the start to each of `coldness`

    @staticmethod
    def suits(query: Query, budget: Budget) -> bool:
        """Whether it takes the model, and the budget buys enough sweeps for a graph of its size."""
        structure = query.model.structure
        if np.diff(structure.scope_start).max(initial=0) > 2:
            return False
        sweeps = max(_SWEEPS_PER_VARIABLE * len(structure.n_states), 20 * _BLOCK * _FEWEST_STAGES)
        seconds = sweeps * _seconds_per_sweep(structure, len(structure.scope))
        seconds += 4 * _seconds_to_lay_out(structure)
        return seconds < budget.left and not has_barriers(query.model)

    def estimate(self, budget: Budget, n_samples: int) -> Estimate | None:
        if self.lengths is None:
            survey = self.shape_for(budget.left / 64)
            if survey.seconds > budget.left / 5:
                return None
            self.islands(budget, survey, 1, 0, 1)
            self.speed = survey.seconds / budget.spent
        return super().estimate(budget, n_samples)

    def shape_for(self, seconds: float) -> Shape:
        """More sweeps let each replica settle, and more replicas weigh the modes better."""
        work = max(seconds / self.seconds, 0)
        size = min(0.8 * math.sqrt(work), ISLAND_BYTES / 4 / len(self.pairs.unary))
        size = _BLOCK * max(int(size / _BLOCK), 1)
        sweeps = max(int(work / size), _FEWEST_STAGES)
        return Shape(size, size, sweeps, size * sweeps * self.seconds)

    def run(self, shape: Shape, job: Job, outputs: Outputs) -> None:
        n_measured = 0 if outputs.marginals is None else math.ceil(_MEASURED_SHARE * shape.sweeps)
        lengths = np.arange(len(self.coldness)) if self.lengths is None else self.lengths
        places = np.linspace(0, lengths[-1], shape.sweeps - n_measured)
        coldness = np.interp(places, lengths, self.coldness)
        spreads = _native.hot("sampling", "float32").anneal_replicas(
            self.structure, self.pairs, coldness, n_measured, job, outputs
        )
        outputs.log_z[:] += self.pairs.hot_log_z
        if outputs.marginals is not None:
            outputs.marginals[:] /= n_measured * shape.size
        if (is_done := ~np.isnan(outputs.log_z)).any():
            steps = np.diff(coldness) * (spreads[is_done, 1:].mean(axis=0) + 1e-3)
            self.coldness, self.lengths = coldness, np.append(0, steps.cumsum())


def _seconds_per_sweep(structure: Structure, n_weights: int) -> float:
    sizes = structure.n_states
    work = n_weights + np.where(sizes == 2, _WORK_OF_TWO, _WORK_PER_STATE * sizes).sum()
    return costs.SECONDS_PER_REPLICA_WORK * float(work)


def _seconds_to_lay_out(structure: Structure) -> float:
    return costs.SECONDS_PER_PAIRED_ENTRY * float(structure.table_sizes().sum())


def _pairs_of(model: Model) -> Pairs:
    structure = model.structure
    sizes, state_start = structure.n_states, structure.state_start[:-1]
    first = storage.starts(np.where(sizes == 2, np.int32(1), sizes))
    alone, arity = best_alone(model)[1], np.diff(structure.scope_start)
    peaks = peaks_of(alone, state_start, sizes)
    groups = [
        (structure.scopes_of(same), model.log_tables(same))
        for same in alike(structure, np.flatnonzero(arity == 2))
    ]
    reach = np.full(len(sizes), _COOLED_UNARY)  # nor may evidence hold that couplings can overrule
    for scopes, tables in groups:
        np.add.at(reach, scopes, np.ptp(tables, axis=(1, 2))[:, None])
    cooled = np.where(peaks - alone < reach.repeat(sizes), alone - peaks, -_COOLED_UNARY)
    unary = np.maximum(alone - peaks - cooled, -1e30)
    log_z = peaks[state_start].sum() + np.log(np.add.reduceat(np.exp(unary), state_start)).sum()
    log_z += model.values.first_values(np.flatnonzero(arity == 0)).sum()
    of_two = state_start[sizes == 2]
    unary[of_two + 1] -= unary[of_two]
    log_z += cooled[of_two].sum()
    cooled[of_two + 1] -= cooled[of_two]
    bias, entries = np.delete(cooled, of_two), [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for scopes, tables in groups:
        firsts = first[scopes]
        log_z += tables[:, -1, 0].sum()
        tables = tables - tables[:, -1:, :1]  # which leaves only the diagonal of a Potts table
        for _ in range(2):  # each end in turn
            if tables.shape[1] == 2:
                base, tables = tables[:, 0], tables[:, 1:] - tables[:, :1]
                if base.shape[1] == 2:
                    log_z, base = log_z + base[:, 0].sum(), base[:, 1:] - base[:, :1]
                    np.add.at(bias, firsts[:, 1], base[:, 0])
                else:
                    np.add.at(bias, firsts[:, 1:] + np.arange(base.shape[1]), base)
            tables, firsts = tables.swapaxes(1, 2), firsts[:, ::-1]
        factor, row, column = np.nonzero(tables)
        u, v = firsts[factor, 0] + row, firsts[factor, 1] + column
        entries += [(u, v, tables[factor, row, column]), (v, u, tables[factor, row, column])]
    rows, others, weights = map(np.concatenate, zip(*entries, strict=True))
    order = np.argsort(rows, kind="stable")
    return Pairs(
        np.delete(unary, of_two).astype(np.float32),
        bias.astype(np.float32),
        np.searchsorted(rows[order], np.arange(first[-1] + 1)),
        others[order].astype(np.int32),
        weights[order].astype(np.float32),
        float(log_z),
    )

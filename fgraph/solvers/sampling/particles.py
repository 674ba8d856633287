"""Importance sampling from mini-buckets, which keeps hard constraints and suits sparse graphs."""

import itertools
from typing import NamedTuple

import numpy as np

from fgraph import _native
from fgraph._support.types import Array
from fgraph.factors.kinds import DISTANCES
from fgraph.graph.model import Structure
from fgraph.solvers import costs
from fgraph.solvers.base import Query
from fgraph.solvers.exact.elimination import Elimination, ExactPlan
from fgraph.solvers.exact.mini_buckets import Fit
from fgraph.solvers.sampling.islands import ISLAND_BYTES, IslandSampler, Job, Outputs, Shape

MOST_STATES = 2**16
_CHUNK = 128
_COMPLETED_SHARE = 0.25  # resampling leaves far fewer distinct particles than this anyway
_WORK_PER_STATE, _WORK_PER_LOOKUP = 8, 3  # an axis of a table is the unit


class Steps(NamedTuple):
    """As the kernel's `Particles` says."""

    order: Array
    last_use: Array
    n_weighted: int


class Particles(IslandSampler):
    """Draws the variables in the reverse of their order of elimination.

    Those on which no split bucket depends are summed exactly, and drawn only for marginals.
    """

    name = "ImportanceSampling"

    def __init__(self, query: Query, plan: ExactPlan, fit: Fit, rng: np.random.Generator) -> None:
        model = plan.lowered.model
        super().__init__(query, model.structure, rng)
        distances = model.structure.factors_of(*DISTANCES)
        values = model.expanded_values(distances[fit.selection.active[distances]])
        self.model, self.elimination = (
            model._replace(values=values),
            Elimination(plan, fit.selection),
        )
        self.first_guess = self.elimination.run(
            query.threads, n_assignments=1, weights=fit.weights, shifts=fit.shifts
        ).totals.item()
        self.kernel = _native.hot("sampling", "float32")
        tree, size = self.elimination.tree, fit.selection.size
        axes, start = self.kernel.separators(tree)
        self.steps = _steps(tree.variables, axes, start, query.task != "log_z")
        work = _work_by_variable(self.model.structure, size, tree.variables, axes, start)
        seconds = costs.SECONDS_PER_PARTICLE_WORK * work[tree.variables[self.steps.order]]
        n = self.steps.n_weighted
        self.seconds_to_start = (
            fit.seconds_per_entry * tree.work + costs.SECONDS_PER_PARTICLE_CLUSTER * tree.n_clusters
        )
        self.seconds = float(seconds[:n].sum() + _COMPLETED_SHARE * seconds[n:].sum())

    def shape_for(self, seconds: float) -> Shape:
        size = min(seconds / self.seconds, ISLAND_BYTES / 2 / len(self.structure.n_states), 2**16)
        size = _CHUNK * max(int(size / _CHUNK), 1)
        n_final = _CHUNK * max(int(size * _COMPLETED_SHARE / _CHUNK), 1)
        return Shape(size, n_final, 1, size * self.seconds)

    def run(self, shape: Shape, job: Job, outputs: Outputs) -> None:
        tree, messages = self.elimination.tree, self.elimination.kernel.messages
        self.kernel.draw_particles(
            self.model, tree, messages, self.steps, shape.n_final, job, outputs
        )
        outputs.log_z[:] += self.first_guess


def _work_by_variable(
    structure: Structure, size: Array, variables: Array, axes: Array, start: Array
) -> Array:
    """A message is read where it is made, if that bucket is split, and where it is used."""
    n, n_axes = len(size), np.diff(start)
    is_split = np.bincount(variables, minlength=n) > 1
    work = np.bincount(variables, (n_axes + _WORK_PER_LOOKUP) * is_split[variables], n)
    users = axes[start[:-1][n_axes > 0]]
    work += np.bincount(users, n_axes[n_axes > 0] + _WORK_PER_LOOKUP * size[users], n)
    arity = np.diff(structure.scope_start)
    shares = 1 + _WORK_PER_LOOKUP * size[structure.scope] / arity.repeat(arity)
    total: Array = work + np.bincount(structure.scope, shares, n) + _WORK_PER_STATE * size
    return total


def _steps(variables: Array, axes: Array, start: Array, draws_all: bool) -> Steps:
    """Depth first, so that a guess of the messages is put right soon after it was weighed."""
    firsts = np.flatnonzero(np.diff(variables, prepend=-1))
    number = np.zeros(variables.max() + 1, np.intp)
    number[variables[firsts]] = np.arange(len(firsts))
    bounds, listed = np.append(start[firsts], start[-1]).tolist(), number[axes].tolist()
    needs = [{*listed[first:end]} for first, end in itertools.pairwise(bounds)]
    is_weighted = (np.diff(firsts, append=len(variables)) > 1).tolist()
    followers: list[list[int]] = [[] for _ in needs]
    for v, own in enumerate(needs):
        for u in own:
            followers[u].append(v)
            is_weighted[u] |= is_weighted[v]
    waiting, order = [len(own) for own in needs], []
    ready = [v for v, count in enumerate(waiting) if not count and is_weighted[v]]
    while ready:
        order.append(ready.pop())
        for v in followers[order[-1]]:
            waiting[v] -= 1
            if not waiting[v] and is_weighted[v]:
                ready.append(v)
    n_weighted = len(order)
    last_use = np.full(len(needs), len(needs) if draws_all else 0, np.int32)
    if draws_all:
        order += [v for v in reversed(range(len(needs))) if not is_weighted[v]]
    else:
        for step, v in enumerate(order):
            last_use[list(needs[v])] = step
    return Steps(firsts[order].astype(np.int32), last_use[order], n_weighted)

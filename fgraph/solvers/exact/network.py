"""A model as a network of tensors: tables over the states that are left, without needless axes."""

import math
from typing import NamedTuple

import numpy as np

from fgraph._native import storage
from fgraph._support.machine import require_memory
from fgraph._support.types import Array
from fgraph.factors.kinds import DISTANCES
from fgraph.graph.model import alike, split_by
from fgraph.solvers.exact.elimination import ExactPlan

Scope = tuple[int, ...]

_BYTES_PER_ENTRY = 40  # as an index, a log and a weight, and copies on the way


class Network(NamedTuple):
    """Z is exp(constant) times the sum, over all assignments, of the product of the leaves.

    The first leaves are one for each free variable, and then one for each `probed` factor.
    Leaves of ones see to it that there are at least two, in all and on each free variable.
    """

    size: Array  # per variable; it is free if this is more than 1
    scopes: list[Scope]
    logs: list[Array]
    constant: float

    @property
    def free(self) -> Array:
        return np.flatnonzero(self.size > 1)


def network_of(plan: ExactPlan, probed: Array) -> Network:
    """For one plain graph. `probed` are the lowered factors whose marginals will be needed."""
    model, reduced = plan.lowered.model, plan.reduced
    structure, size, start = model.structure, reduced.size, model.structure.state_start
    left = storage.table_sizes(structure.scope_start, size[structure.scope])[reduced.active]
    require_memory(_BYTES_PER_ENTRY * left.sum(), "the tables for Contraction")
    distances = structure.factors_of(*DISTANCES)
    values = model.expanded_values(distances[reduced.active[distances]])
    unaries = np.zeros(start[-1]) if model.allowed is None else np.where(model.allowed, 0, -np.inf)
    constant = reduced.dropped_log.sum()
    scopes: list[Scope] = []
    logs: list[Array] = []
    for same in alike(structure, np.flatnonzero(reduced.active)):
        for factors in split_by(same, np.c_[0 * same, size[structure.scopes_of(same)]]):
            variables, first = structure.scopes_of(factors), values.table_of[factors]
            entries = entries_left(plan, variables)
            tables = values.common.data[(entries.T + values.common.start[first]).T]
            matters = np.zeros((len(factors), tables.ndim), bool)
            for axis in range(1, tables.ndim):
                differs = tables != tables.take([0], axis)
                matters[:, axis] = differs.reshape(len(factors), -1).any(axis=1)
            for rows in split_by(np.arange(len(factors)), matters):
                kept = matters[rows[0], 1:]
                own = tables[rows][:, *(slice(None) if keeps else 0 for keeps in kept)]
                if own.ndim == 1:
                    constant += own.sum()
                elif own.ndim == 2:
                    v = variables[rows][:, kept]
                    np.add.at(unaries, start[v] + entries_left(plan, v), own)
                else:
                    scopes += map(tuple, variables[rows][:, kept].tolist())
                    logs += list(own)
    fixed, free = start[:-1][size == 1], np.flatnonzero(size > 1).tolist()
    constant += unaries[fixed + reduced.state_map[fixed]].sum()
    firsts = [unaries[start[v] + states_left(plan, v)] for v in free]
    probes = [tuple(v for v in structure.scope_of(f).tolist() if size[v] > 1) for f in probed]
    linked = {v for scope in scopes for v in scope}
    ones = [*probes, *((v,) for v in free if v not in linked), (), ()]
    return Network(
        size,
        [(v,) for v in free] + ones + scopes,
        firsts + [np.zeros(size[list(scope)]) for scope in ones] + logs,
        float(constant),
    )


def negligible_states(plan: ExactPlan, network: Network, tolerance: float) -> Array:
    """Some of the original states, numbered among all, that hold under `tolerance` of Z together.

    A state's probability is at most the ratio of its weight to another's, at its worst over the
    neighbours' states. That is worked out where the variable's own leaf makes it promising.
    """
    start, gaps = plan.original.structure.state_start, {}
    for v, logs in zip(network.free.tolist(), network.logs, strict=False):
        if v < len(start) - 1 and logs.min() < logs.max() + math.log(tolerance) / 2:
            gaps[v] = logs.argmax(), np.zeros(len(logs))
    with np.errstate(invalid="ignore"):  # two zeros, or a zero beside an infinite ratio
        for scope, logs in zip(network.scopes, network.logs, strict=True) if gaps else ():
            for v in gaps.keys() & scope:
                rows, (best, gap) = np.moveaxis(logs, scope.index(v), 0), gaps[v]
                ratios = (rows - rows[best]).reshape(len(rows), -1)
                gap += np.fmax.reduce(ratios, axis=1, initial=-np.inf)
    states = np.concatenate([np.empty(0, int), *(start[v] + states_left(plan, v) for v in gaps)])
    bounds = np.concatenate([[], *(np.exp(gap.clip(max=0)) for _, gap in gaps.values())])
    ranked = np.argsort(bounds, kind="stable")
    return states[ranked[bounds[ranked].cumsum() <= tolerance]]


def states_left(plan: ExactPlan, variable: int) -> Array:
    first = plan.lowered.model.structure.state_start[variable]
    return plan.reduced.state_map[first : first + plan.reduced.size[variable]]


def entries_left(plan: ExactPlan, scopes: Array) -> Array:
    """Where the entries that are left lie in each table, for scopes that are of one shape."""
    structure, entries = plan.lowered.model.structure, np.zeros(len(scopes), np.intp)
    for axis, column in enumerate(scopes.T):
        ranks = np.arange(plan.reduced.size[column[0]])
        states = plan.reduced.state_map[structure.state_start[column, None] + ranks]
        states = states.reshape(len(scopes), *(1,) * axis, -1)
        entries = entries[..., None] * structure.n_states[column[0]] + states
    return entries

"""A graph's values in working form: a prior for each state, and a rule for each block of nodes."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from fgraph.factors.kinds import DISTANCES, LOOKED_UP, Code
from fgraph.graph.model import Model, Values
from fgraph.solvers.tensors import kinds
from fgraph.solvers.tensors.logs import Tensor, is_mild, peak
from fgraph.solvers.tensors.wiring import Block, Pools, Wiring

# The most entries with which a distance factor is quicker in another form:
_SMALL = 16  # as a table
_LARGEST_PRODUCT = 2**18  # as a shared table, in a matrix product
_LARGEST_LEVELS = 2**14  # as a matrix product for each distance


class Potentials(NamedTuple):
    prior: Tensor  # (states, rows or 1)
    rules: list[kinds.Rule]
    peaks: list[tuple[Block, Tensor]]  # what was taken out of the tables, and returns in log Z
    maximise: bool

    def given(self, allowed: Tensor) -> "Potentials":
        if allowed is None:
            return self
        return self._replace(prior=torch.where(allowed, self.prior, -math.inf))


def pools_of(values: Values, device: Any, dtype: Any) -> Pools:
    per_row = np.atleast_2d(values.per_row.data).T
    return Pools(
        *(torch.tensor(own, dtype=dtype, device=device) for own in (values.common.data, per_row))
    )


def allowed_of(model: Model, device: Any) -> Tensor:
    """The evidence, shaped (states, rows or 1), or None."""
    if model.allowed is None:
        return None
    return torch.tensor(np.ascontiguousarray(np.atleast_2d(model.allowed).T), device=device)


def potentials_of(wiring: Wiring, pools: Pools, maximise: bool) -> Potentials:
    prior, rules, peaks = pools.common.new_zeros(wiring.n_states, 1), [], []
    for block in wiring.unaries:
        values = block.sources[0].take(pools)
        peaks.append((block, peak(values.detach()) if block.shape else values))
        if block.shape:
            values = (values - peaks[-1][1]).expand(-1, block.count, -1).flatten(0, 1)
            prior, values = _with_same_rows(prior, values)
            prior = prior.index_add(0, block.states, values)
    for block in wiring.blocks:
        values, kind = _values(block, pools), block.kind
        if kind.code in DISTANCES:
            distances = torch.arange(kinds.radius_of(kind, block.shape) + 2, device=values.device)
            values = kinds.distance_logs(kind, values, distances.clamp(max=max(block.shape) - 1))
        if kind.code in DISTANCES or kind.code in LOOKED_UP:
            peaks.append((block, peak(values.detach())))
            values = values - peaks[-1][1]
        rules.append(_rule(block, values, maximise))
    return Potentials(prior, rules, peaks, maximise)


def _with_same_rows(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    rows = second.shape[-1] if first.shape[-1] == 1 else first.shape[-1]
    return first.expand(*first.shape[:-1], rows), second.expand(*second.shape[:-1], rows)


def _values(block: Block, pools: Pools) -> Tensor:
    """Factors on the same variables add up, as weights or as tables."""
    if block.sources[0].nodes is None:
        return block.sources[0].take(pools)
    sums = pools.common.new_zeros(block.kind.n_values(block.shape), block.count, 1)
    for source in block.sources:
        values = source.take(pools)
        if block.kind.code == Code.TABLE:
            if source.kind.code in DISTANCES:
                distances = kinds.gaps(source.shape, values).flatten()
                values = kinds.distance_logs(source.kind, values, distances)
            values = values.unflatten(0, source.shape).permute(*source.axes, -2, -1).flatten(0, -3)
        sums, values = _with_same_rows(sums, values.expand(-1, len(source.nodes), -1))
        sums = sums.index_add(1, source.nodes, values)
    return sums


def _rule(block: Block, values: Tensor, maximise: bool) -> kinds.Rule:
    code, shape = block.kind.code, block.shape
    if code in DISTANCES:
        is_quick = not maximise and is_mild(values)
        if math.prod(shape) > (_LARGEST_PRODUCT if is_quick and values.shape[1] == 1 else _SMALL):
            is_quick = is_quick and len(values) * math.prod(shape) <= _LARGEST_LEVELS
            return (kinds.MildDistance if is_quick else kinds.Distance)(block, values, maximise)
        code, values = (
            Code.TABLE,
            values[kinds.gaps(shape, values).clamp(max=len(values) - 1).flatten()],
        )
    if code != Code.TABLE:
        return (kinds.Sparse if code == Code.SPARSE else kinds.Counter)(block, values, maximise)
    if len(shape) == 2 and is_mild(values):
        return (kinds.MildTable if maximise else kinds.MildPair)(block, values, maximise)
    return kinds.Table(block, values, maximise)

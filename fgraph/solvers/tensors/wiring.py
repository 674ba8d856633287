"""The core's layout of a graph as index tensors, which say where everything is but not its value.

Values lie in two pools: one that all rows share, and one with a column for each row.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.factors.kinds import CONSTRAINTS, DISTANCES, LOGICAL, TABLE, Code, Kind
from fgraph.graph.model import Model, Structure, Tables, Values, alike, joined, split_by
from fgraph.solvers.passing.compiled import axes_in_lead, layout_of
from fgraph.solvers.rewriting import with_full_tables
from fgraph.solvers.tensors.logs import Tensor

_MOST_SHARED_TABLES = 8  # a group with no more is split, so that each is one matrix product
_FEWEST_SHARED_ENTRIES = 2**14  # of each such part, or the extra operations would cost more
_HUB_DEGREE = 256  # from which float32 would lose a belief's digits


def supported(model: Model, is_plain_sum: bool) -> Model:
    """The model in kinds that have messages on tensors. A noisy-OR has them only for sums."""
    structure = model.structure
    if len(structure.kinds) == 1:
        return model
    for factor in structure.factors_of(Code.CUSTOM, *CONSTRAINTS)[:1]:
        kind = structure.kind_of(factor)
        names = {Code.ALL_DIFFERENT: "AllDifferent", Code.WEIGHTED_SUM: "Linear"}
        name = names.get(Code(kind.code)) or type(kind.detail.factor).__name__
        raise FactorGraphError(
            f"factor {factor} ({name}) cannot run on tensors or on a device; give it as a table"
        )
    key = "for tensors", is_plain_sum
    if key not in model.values.cache:
        rules = structure.factors_of(*LOGICAL)
        is_empty = structure.scope_start[rules] == structure.scope_start[rules + 1]
        written = rules[is_empty | (structure.are_of(rules, Code.NOISY_OR) & (not is_plain_sum))]
        model.values.cache[key] = with_full_tables(model, written)[:2] if len(written) else ()
    structure, values = model.values.cache[key] or model[:2]
    return model._replace(structure=structure, values=values)


def places_of(values: Values) -> Values:
    """Values in which each entry is its own place: `p` in the common pool, `~p` in the other."""
    common, per_row = values.common, values.per_row
    pools = [
        Tables(np.arange(float(common.start[-1])), common.start),
        Tables(-1.0 - np.arange(per_row.start[-1]), per_row.start),
    ]
    table_of = np.where(values.table_of < 0, common.count + ~values.table_of, values.table_of)
    return Values(table_of, joined(pools))


class Pools(NamedTuple):
    common: Tensor  # (entries,)
    per_row: Tensor  # (entries, rows)


class Source(NamedTuple):
    """Where the values of some factors are, shaped (values, factors or 1)."""

    kind: Kind
    shape: tuple[int, ...]
    common: Tensor  # None if all differ by row; -1 where one does
    per_row: Tensor  # None if none does
    nodes: Tensor = None  # for merged factors: their nodes in the block,
    axes: tuple[int, ...] = ()  # and which axis of the factor each axis of the node is

    def take(self, pools: Pools) -> Tensor:
        """Shaped (values, factors or 1, rows or 1)."""
        if self.per_row is None:
            return _taken(pools.common, self.common)[..., None]
        own = _taken(pools.per_row, self.per_row)
        if self.common is None:
            return own
        shared = _taken(pools.common, self.common.clamp(min=0))
        return torch.where(self.common[..., None] < 0, own, shared[..., None])


def _taken(pool: Tensor, places: Tensor) -> Tensor:
    return pool.index_select(0, places.flatten()).view(*places.shape, *pool.shape[1:])


class Block(NamedTuple):
    """Factors or nodes of one kind and shape. Their messages are shaped (states, count, rows)."""

    kind: Kind
    shape: tuple[int, ...]
    count: int  # type: ignore[assignment]
    sources: list[Source]
    states: Tensor  # of each of those messages' entries, flat
    parts: Tensor  # of a union, for each factor; None for another graph
    entries: Tensor  # of `Sparse`: each slot's state in each configuration, among a node's states
    tallies: dict[int, tuple[Tensor, ...]]  # of the other logical kinds: see `_tallies`


class Wiring:
    """`places` holds, instead of each value, its place in the pools."""

    def __init__(self, structure: Structure, places: Values, device: Any) -> None:
        self.device = device
        self.n_variables, self.n_states = len(structure.n_states), int(structure.state_start[-1])
        self.n_parts = len(structure.parts.variable_start) - 1 if structure.parts else 1
        layout = layout_of(structure)
        outside = np.flatnonzero(layout.factor_node < 0)
        self.unaries = [self._block(structure, places, own) for own in alike(structure, outside)]
        self.nodes = list(_split_groups(structure, places))
        self.blocks = [self._block(structure, places, layout.node_factor[n]) for n in self.nodes]
        self.sizes = [len(block.states) for block in self.blocks]
        self.states = torch.cat([self.index([]), *(block.states for block in self.blocks)])
        self.blocks = [
            block._replace(states=states)
            for block, states in zip(self.blocks, self.states.split(self.sizes), strict=False)
        ]
        degrees = np.bincount(layout.edge_variable)
        self.has_hubs = bool(degrees.max(initial=0) >= _HUB_DEGREE)
        self.owner = self.index(np.arange(self.n_variables).repeat(structure.n_states))
        self.parts = self._parts(structure, np.arange(self.n_variables), 0)
        is_pairwise = all(b.shape == (2, 2) and b.kind.code not in LOGICAL for b in self.blocks)
        self.ends = None  # the variable of each edge, if log-odds can stand for all messages
        if self.blocks and is_pairwise and (structure.n_states == 2).all():
            self.ends = torch.cat([b.states.view(2, 2, -1)[:, 0].flatten() for b in self.blocks])
            self.ends //= 2
        self.cache: dict[str, Any] = {}

    def index(self, array: Any) -> Tensor:
        return torch.from_numpy(np.array(array, np.int64, order="C")).to(self.device)

    def core_places(self, structure: Structure) -> Array:
        """Where the core keeps each entry of the messages."""
        layout, found = layout_of(structure), [np.empty(0, np.int64)]
        for nodes, block in zip(self.nodes, self.blocks, strict=True):
            starts = layout.message_starts(layout.first_edges()[nodes], len(block.shape))
            found.append(_by_state(starts, block.shape))
        return np.concatenate(found)

    def _parts(self, structure: Structure, ids: Array, which: int) -> Tensor:
        if structure.parts is None:
            return None
        return self.index(np.searchsorted(structure.parts[which][1:], ids, side="right"))

    def _block(self, structure: Structure, places: Values, leads: Array) -> Block:
        layout, shape = layout_of(structure), structure.table_shape(leads[:1])
        kind, sources = structure.kind_of(leads[0]), []
        members = leads
        if layout.n_merged and len(shape) > 1:
            kind = structure.kinds[layout.merged_kind[leads[0]]]
            members = np.flatnonzero(np.isin(layout.lead, leads))
        if len(members) == len(leads):
            sources.append(self._source(structure, places, leads))
        else:
            axes = axes_in_lead(structure, members, layout.lead[members])
            for same in split_by(np.arange(len(members)), np.c_[structure.kind[members], axes]):
                nodes = self.index(np.searchsorted(leads, layout.lead[members[same]]))
                order = tuple(np.argsort(axes[same[0]]).tolist())
                source = self._source(structure, places, members[same])
                sources.append(source._replace(nodes=nodes, axes=order))
        states = _by_state(structure.state_start[structure.scopes_of(leads)], shape)
        parts = self._parts(structure, leads, 1)
        entries, tallies = None, {}
        if kind.code == Code.SPARSE:
            entries = self.index((kind.configurations + np.cumsum([0, *shape[:-1]])).T)
        elif kind.code in LOGICAL:
            tallies = {len(own[0]): tuple(map(self.index, own)) for own in _tallies(kind, shape)}
        return Block(kind, shape, len(leads), sources, self.index(states), parts, entries, tallies)

    def _source(self, structure: Structure, places: Values, factors: Array) -> Source:
        kind, shape = structure.kind_of(factors[0]), structure.table_shape(factors[:1])
        tables = places.table_of[factors]
        tables = tables[:1] if (tables == tables[0]).all() else tables
        at = places.common.data[
            np.add.outer(np.arange(kind.n_values(shape)), places.common.start[tables])
        ]
        common = self.index(at.clip(min=-1)) if at.max() >= 0 else None
        return Source(
            kind, shape, common, self.index((-1 - at).clip(min=0)) if at.min() < 0 else None
        )


def _by_state(starts: Array, shape: tuple[int, ...]) -> Array:
    """From where each node's slots start, the places of their entries, with the nodes last."""
    slots = np.arange(len(shape)).repeat(shape)
    within = np.arange(len(slots)) - np.cumsum([0, *shape])[slots]
    places: Array = (starts.T[slots] + within[:, None]).ravel()
    return places


def _tallies(kind: Kind, shape: tuple[int, ...]) -> Iterator[tuple[Array, Array]]:
    """For each level of a `Counter`'s tree, the tally that each two tallies make, and the pairs
    that make each; -1 stands for none."""
    width, most = 2, kind.cap if kind.code == Code.COUNT else 2
    for _ in range((len(shape) - 1).bit_length()):
        a, b = np.indices((width, width))
        result = a + b if kind.code == Code.COUNT else a ^ b if kind.code == Code.PARITY else a | b
        result[result >= most] = -1
        lists = [np.flatnonzero(result == tally) for tally in range(result.max() + 1)]
        pairs, width = np.full((len(lists), max(map(len, lists))), -1), len(lists)
        for row, own in zip(pairs, lists, strict=True):
            row[: len(own)] = own
        yield result, pairs


def _split_groups(structure: Structure, places: Values) -> Iterator[Array]:
    """The layout's groups of nodes, with those that use a few shared tables split by table."""
    layout = layout_of(structure)
    for first, end in itertools.pairwise(layout.group_starts()):
        nodes, factors = np.arange(first, end), layout.node_factor[first:end]
        shape, tables = structure.table_shape(factors[:1]), places.table_of[factors]
        is_pair = len(shape) == 2 and structure.kind_of(factors[0]).code in (TABLE.code, *DISTANCES)
        count = np.count_nonzero(np.bincount(tables))
        most = (
            min(_MOST_SHARED_TABLES, len(nodes) * math.prod(shape) // _FEWEST_SHARED_ENTRIES)
            if is_pair
            else 0
        )
        yield from split_by(nodes, tables) if shape != (2, 2) and count <= most else [nodes]

"""The messages that belief propagation leaves behind, and what can be read from them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fgraph import _native
from fgraph._native import storage
from fgraph._support.limits import MAX_TABLE
from fgraph._support.machine import require_memory
from fgraph._support.types import Array
from fgraph.errors import TooLargeError
from fgraph.factors.kinds import LOGICAL
from fgraph.graph.model import Model, split_by
from fgraph.graph.tables import weighted_sum
from fgraph.solvers.base import State, threads_for
from fgraph.solvers.passing.compiled import axes_in_lead, layout_of, node_values
from fgraph.solvers.passing.wavefront import renumbering_of

_SPARE = 16  # the kernels read whole vectors, so up to this far past the last entry


def padded_rows(n_rows: int, sizes: Sequence[int], dtype: str) -> list[Array]:
    """An array shaped (n_rows, size) for each size, each starting on a cache line.

    They share one block, which is then most of a call's memory, so glibc keeps it for the next.
    """
    starts = [0]
    for size in sizes:
        starts.append(starts[-1] + (n_rows * size // _SPARE + 2) * _SPARE)
    require_memory(starts[-1] * np.dtype(dtype).itemsize, "message passing")
    block = storage.aligned(starts.pop(), dtype)
    return [
        block[start : start + n_rows * size].reshape(n_rows, size)
        for start, size in zip(starts, sizes, strict=True)
    ]


class Messages(State):
    """Messages from factors to variables, and beliefs: logs, except in `scaled` rows.

    With no rows, each thread of a run works in memory of its own, and nothing is kept.
    """

    def __init__(
        self, given: Model, is_sequential: bool, n_rows: int, dtype: str, threads: int | None
    ) -> None:
        self.given, self.threads = given, threads
        self.renumbering = renumbering_of(given.structure) if is_sequential else None
        self.model = model = self.renumbering.apply(given) if self.renumbering else given
        self.layout = layout_of(model.structure)
        self.values, self.tables = node_values(model)
        sizes = self.layout.message_size, model.structure.state_start.item(-1)
        self.messages, self.beliefs = padded_rows(n_rows, sizes, dtype)
        self.scaled = np.empty(n_rows, bool)
        self.ways: Array | None = None  # per row, the route that the kernels took

    def __reduce__(self) -> tuple[Any, ...]:
        shape = (len(self.messages), self.messages.dtype.name)
        arguments = (self.given, self.renumbering is not None, *shape, self.threads)
        return Messages, arguments, (self.messages, self.beliefs, self.scaled)

    def __setstate__(self, arrays: tuple[Array, Array, Array]) -> None:
        self.messages[:], self.beliefs[:], self.scaled[:] = arrays

    def in_given_order(self, per_state: Array) -> Array:
        return self.renumbering.restore(per_state) if self.renumbering else per_state

    def warm_start(self, form: str) -> "Messages | None":
        return self if form == "messages" else None

    def as_start_of(self, other: "Messages") -> "Messages | None":
        """These messages in the form that starts a run on `other`, if they fit it."""
        if not self.given.structure.equals(other.given.structure):
            return None
        is_alike = (self.renumbering is None) == (other.renumbering is None)
        if is_alike and self.messages.dtype == other.messages.dtype:
            return self
        shape = (len(self.messages), other.messages.dtype.name)
        start = Messages(other.given, other.renumbering is not None, *shape, 1)
        messages = self.messages
        if not is_alike:
            edges = np.empty(self.layout.n_edges, np.intp)
            edges[other._edges_in_given_order()] = self._edges_in_given_order()
            sizes = self.model.structure.n_states[self.layout.edge_variable]
            messages = storage.take_ranges(messages, storage.starts(sizes)[edges], sizes[edges])
        with np.errstate(over="ignore"):
            start.messages[:], start.scaled[:] = messages, self.scaled
        return start

    def _edges_in_given_order(self) -> Array:
        factors = self.layout.node_factor[self.layout.edge_nodes()]
        given = self.renumbering.old_factor[factors] if self.renumbering else factors
        return np.argsort(given, kind="stable")

    def factor_marginals(
        self, factors: Array, shape: tuple[int, ...], weights: Array | None
    ) -> Array:
        structure, layout = self.model.structure, self.layout
        factors = self.renumbering.new_factor[factors] if self.renumbering else factors
        size, n_rows = math.prod(shape), len(self.messages)
        if size > MAX_TABLE:
            raise TooLargeError(f"the full table of factor {factors[0]} is too large to build")
        nodes = layout.factor_node[factors]
        # Factors of one shape are in one group unless they differ in kind or were merged.
        keys = structure.kind[factors, None]
        if layout.n_merged:
            leads = layout.node_factor[nodes]
            keys = np.column_stack(
                [layout.merged_kind[leads], axes_in_lead(structure, factors, leads)]
            )
        kernel = _native.hot("propagation", self.messages.dtype.name)
        edges = layout.first_edges()[nodes]
        result = np.zeros((n_rows, len(factors) if weights is None else 1, *shape))
        for same in split_by(np.arange(len(factors)), keys):
            own = None if weights is None else weights.take(same, axis=-1)
            if structure.kinds[keys[same[0], 0]].code in LOGICAL:
                tables = weighted_sum(
                    self._logical_marginals(factors[same], edges[same], shape), own
                )
            else:
                threads = threads_for(n_rows * len(same) * (4 * size + 1000), self.threads)
                tables = kernel.marginals_of_nodes(self, n_rows, edges[same], size, own, threads)
            axes = keys[same[0], 1:] if layout.n_merged else np.arange(len(shape))
            tables = tables.reshape(*tables.shape[:2], *np.take(shape, np.argsort(axes)))
            tables = tables.transpose(0, 1, *(axes + 2))
            if weights is None:
                result[:, same] = tables
            else:
                result += tables.sum(axis=1, keepdims=True)
        return result

    def _logical_marginals(self, factors: Array, edges: Array, shape: tuple[int, ...]) -> Array:
        structure = self.model.structure
        beliefs_at = structure.state_start[structure.scopes_of(factors)]
        messages_at = self.layout.message_starts(edges, len(shape))
        logs = self.model.log_tables(factors) + np.zeros(
            (len(self.messages), *[1] * (len(shape) + 1))
        )
        with np.errstate(invalid="ignore"):  # -inf less -inf, which is taken as -inf
            for axis, states in enumerate(map(np.arange, shape)):
                cavity = self.beliefs[:, np.add.outer(beliefs_at[:, axis], states)]
                cavity -= self.messages[:, np.add.outer(messages_at[:, axis], states)]
                others = [2 + other for other in range(len(shape)) if other != axis]
                logs += np.expand_dims(np.fmax(cavity, -np.inf), others)
            logs = logs.reshape(*logs.shape[:2], math.prod(shape))
            tables: Array = np.exp(logs - logs.max(axis=2, keepdims=True))
        tables /= tables.sum(axis=2, keepdims=True)
        return tables


class LazyMessages(State):
    """A state that makes its `messages` only when they are needed."""

    @cached_property
    def messages(self) -> Messages:
        raise NotImplementedError

    def warm_start(self, form: str) -> Messages | None:
        return self.messages if form == "messages" else None

    def factor_marginals(
        self, factors: Array, shape: tuple[int, ...], weights: Array | None
    ) -> Array:
        return self.messages.factor_marginals(factors, shape, weights)

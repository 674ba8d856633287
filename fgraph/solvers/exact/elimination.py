"""Plans for exact inference: what they would cost, and running them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fgraph import _native
from fgraph._native import storage
from fgraph._native.elimination import CompiledTree, Orderer, Reduced
from fgraph._support.machine import in_bytes, memory
from fgraph._support.types import Array
from fgraph.errors import TooLargeError
from fgraph.factors.kinds import DISTANCES, Code
from fgraph.graph.model import Model, Structure
from fgraph.solvers.base import threads_for
from fgraph.solvers.rewriting import Lowered, lowered, lowering_cost

_LARGEST_CLIQUE = 2.0**46  # orders are abandoned past this, which also bounds a clique's axes
_WIDEST_PRODUCT = 2.0**63  # as `WIDEST_NODE` in the kernels
_HOPEFUL_ENTRIES = 1e14  # of a greedy order, for each second that contraction is allowed
QUICK_STAKE = 2.5e7  # clique entries that set the effort for a first look at a graph
_ROWS_IN_CACHE = 2**17  # message entries of the rows that run side by side
_MOST_ROWS = 32
_LARGEST_BLOCK, _SCRATCH_PER_ENTRY = 2048, 100  # entries that are worked on at once; bytes
_BYTES_PER_WRITTEN_ENTRY = 16  # it is built, and then copied beside the other tables
_FEW_ENTRIES = 2**12  # of distance tables, which are not worth counting exactly
_SHRINKING = 4  # the most that zeros are expected to take off a logical factor's chain
_WORK_PER_ENTRY = 60  # in the units of `threads_for`
# A power sum of this weight is the maximum to within rounding. Dividing by it is exact.
ZERO_TEMPERATURE = 2.0**-64


class Limits(NamedTuple):
    entries: float  # clique entries for one row
    memory: float  # bytes
    seconds: float = math.inf  # for planning
    reserved: float = 0  # of the memory, for the plan and the results

    @property
    def text(self) -> str:
        entries = f" and {self.entries:.2g} clique entries" if self.entries < math.inf else ""
        return f"the limit is {in_bytes(self.memory)}{entries}"


def half_of_memory() -> int:
    return memory() // 2


class Orders(NamedTuple):
    """Each array but the first two has an entry per component."""

    order: Array
    start: Array
    entries: Array
    separators: Array
    width: Array
    is_complete: Array


NO_ORDERS = Orders(*np.empty((6, 0)))


@dataclass(slots=True)
class ExactPlan:
    """How to eliminate a model's components. Its arrays follow the lowered model."""

    original: Model
    lowered: Lowered
    reduced: Reduced
    orders: Orders
    maximise: bool
    other_bytes: float = 0  # beside the messages: reserved, or for structured factors' tables
    is_maximised: Array | None = None  # for marginal MAP, per variable; the others are summed

    @property
    def n_rows(self) -> int:
        return 1 if self.original.n_rows is None else self.original.n_rows

    def memory(self, keeps_messages: bool) -> Array:
        """Roughly the bytes that each component needs. Log Z alone keeps only a few messages."""
        return self.orders.separators * (12.0 if keeps_messages else 2.0)


def reduced_plan(model: Model, maximise: bool, asked: Array | None, seconds: float) -> ExactPlan:
    """A plan with no orders yet. `asked` marks the variables that are needed; None means all."""
    low = lowered(model, maximise)
    if asked is not None and low.origin is not None:
        extra = len(low.model.structure.n_states) - len(asked)
        asked = np.concatenate([asked, np.zeros(extra, bool)])
    reduced = Reduced(low.model, 1 if model.n_rows is None else model.n_rows, asked, seconds)
    return ExactPlan(model, low, reduced, NO_ORDERS, maximise)


def unordered_plan(model: Model, maximise: bool, asked: Array | None, limits: Limits) -> ExactPlan:
    """A reduced plan, unless the tables of the structured factors would pass the limits."""
    table_bytes = _table_bytes(model, maximise, limits) if len(model.structure.kinds) > 1 else 0
    plan = reduced_plan(model, maximise, asked, limits.seconds)
    plan.other_bytes = table_bytes + limits.reserved
    return plan


def states_that_are_left(model: Model, reduced: Reduced) -> Array:
    """A bool for each state. Variables that were dropped, or are fixed row by row, keep all."""
    n, start = len(model.structure.n_states), model.structure.state_start
    owner = np.repeat(np.arange(n), model.structure.n_states)
    is_left: Array = (reduced.follows_row[:n] | (reduced.size[:n] == 0))[owner]
    listed = np.arange(start[-1]) - start[owner] < reduced.size[owner]
    is_left[start[owner[listed]] + reduced.state_map[: start[-1]][listed]] = True
    return is_left


def maximised_variables(plan: ExactPlan, asked: Array) -> Array:
    """The asked ones, and the extra variables that are functions of them alone."""
    old, low = plan.original.structure, plan.lowered
    if low.origin is None:
        return asked
    is_summed = ~asked & (plan.reduced.size[: len(asked)] != 1)
    has_sum = storage.table_sizes(old.scope_start, np.int32(1) + is_summed[old.scope]) > 1
    has_sum[old.factors_of(Code.NOISY_OR)] = True
    new = low.model.structure
    found = np.zeros(len(new.n_states), bool)
    found[new.scope[np.repeat(~has_sum[low.origin], np.diff(new.scope_start))]] = True
    found[: len(asked)] = asked
    return found


def plan_exact(
    model: Model, maximise: bool, asked: Array | None, limits: Limits, maximise_asked: bool = False
) -> ExactPlan:
    """With `maximise_asked`, the other variables are summed before those are maximised."""
    plan = unordered_plan(model, maximise, asked, limits)
    structure, reduced, n_rows = plan.lowered.model.structure, plan.reduced, plan.n_rows
    budget = min(limits.entries, _LARGEST_CLIQUE, 64 * limits.memory)
    # A batch repays a longer search. With a time limit, an order that is good enough is reused.
    key = [reduced.size.tobytes(), reduced.active.tobytes(), n_rows.bit_length(), budget]
    is_summed = None
    if maximise_asked and asked is not None:
        plan.is_maximised = maximised_variables(plan, asked)
        is_summed = ~plan.is_maximised
        key.append(is_summed.tobytes())
    orders: Orders | None = structure.recall(tuple(key))
    if orders is None:
        give_up = min(budget * 1e5, _LARGEST_CLIQUE)
        orderer = Orderer(structure, reduced.size, reduced.active, is_summed)
        order, start, costs = orderer.by_component(budget, give_up, n_rows, limits.seconds)
        orders = Orders(order, start, *costs.T)
        if limits.seconds == math.inf:
            structure.remember(tuple(key), orders)
    plan.orders = orders
    return plan


def hopeful_order(
    structure: Structure, size: Array, active: Array, seconds: float, stake: float
) -> Array | None:
    """One that contraction might improve until it takes these seconds; `stake` sets the effort."""
    most = min(_HOPEFUL_ENTRIES * seconds, _WIDEST_PRODUCT)
    orderer = Orderer(structure, size, active)
    order, _, found = orderer.by_component(most, 30 * most, 1, math.inf, stake)
    return order if found[:, 3].all() and found[:, 0].sum() <= most else None


def _table_bytes(model: Model, maximise: bool, limits: Limits) -> float:
    """Refuses structured factors whose tables would pass the limits, before any is built."""
    structure, cost = model.structure, lowering_cost(model, maximise)
    distances = structure.factors_of(*DISTANCES)
    entries = (model.n_rows or 1) * len(distances) * float(structure.n_states.max(initial=0)) ** 2
    if entries > _FEW_ENTRIES:
        entries = model.expanded_entries(distances)
    if not (entries or cost.stored):
        return 0
    size = _BYTES_PER_WRITTEN_ENTRY * (entries + cost.stored + model.values.common.data.size)
    if size + limits.reserved > limits.memory or cost.visited > _SHRINKING * limits.entries:
        worst = cost.worst if cost.visited > entries or not len(distances) else distances[0]
        raise TooLargeError(
            f"exact inference needs the full table of factor {worst} and of those like it: "
            f"{in_bytes(size)} of memory, and {max(entries, cost.visited):.2g} clique entries; "
            f"{limits.text}"
        )
    return size


class _Settings(NamedTuple):
    maximise: bool
    seed: int
    rows_at_once: int
    rows_in_parallel: bool
    threads: int
    variable_part: Array | None
    factor_part: Array | None
    weights: Array | None = None
    shifts: Array | None = None


class Outputs(NamedTuple):
    """Shaped as the kernels' `Question` says, over the variables of the lowered model."""

    totals: Array
    culprit: Array
    marginals: Array | None
    states: Array | None
    factor_tables: Array | None
    factor_table_start: Array | None
    cluster_marginals: Array | None


class Selection(NamedTuple):
    """The components of a plan that are to be eliminated."""

    size: Array
    active: Array
    order: Array
    limit: float = math.inf  # on a cluster's entries; past it, buckets split


def everything(plan: ExactPlan) -> Selection:
    return Selection(plan.reduced.size, plan.reduced.active, plan.orders.order)


class Elimination:
    """A plan's tree of clusters, ready to run."""

    def __init__(self, plan: ExactPlan, selection: Selection, room: float = math.inf) -> None:
        """`room` is in bytes, and limits the rows that run side by side."""
        self.plan, self.selection, self.room = plan, selection, room - plan.other_bytes
        self.model = plan.lowered.model
        self.tree = CompiledTree(self.model.structure, plan.reduced, *selection)
        self.kernel: Any = None

    def memory(self, keeps_messages: bool) -> int:
        """The bytes that one row's messages and scratch space need."""
        tree = self.tree
        entries = tree.kept_size + tree.most_children if keeps_messages else tree.stacked_size
        return 8 * entries + _SCRATCH_PER_ENTRY * min(tree.most_children, _LARGEST_BLOCK)

    def mixed_weights(self, temperature: float = ZERO_TEMPERATURE) -> Array | None:
        """For each cluster of a plan for marginal MAP."""
        is_maximised = self.plan.is_maximised
        if is_maximised is None:
            return None
        return np.where(is_maximised[self.tree.variables], temperature, 1.0)

    def run(
        self,
        threads: int | None,
        *,
        marginals: bool = False,
        n_assignments: int = 0,
        seed: int = 0,
        factors: Array | None = None,
        weights: Array | None = None,
        shifts: Array | None = None,
        report: Callable[[int, int, int, float], None] | None = None,
    ) -> Outputs:
        """Assignments are the best one or else samples. `factors` ask for their marginals."""
        plan, model, n_rows = self.plan, self.model, self.plan.n_rows
        structure = model.structure
        if len(structure.kinds) > 1:
            distances = structure.factors_of(*DISTANCES)
            values = model.expanded_values(distances[self.selection.active[distances]])
            model = model._replace(values=values)
        parts = plan.original.structure.parts
        table_start = None if factors is None else self._table_starts(factors)
        outputs = Outputs(
            np.zeros((n_rows, len(parts.variable_start) - 1 if parts else 1)),
            np.full(n_rows, -1),
            np.zeros((n_rows, structure.state_start[-1])) if marginals else None,
            np.empty((n_rows, n_assignments, len(structure.n_states)), np.int32)
            if n_assignments
            else None,
            None if table_start is None else np.zeros((n_rows, table_start[-1])),
            table_start,
            None if shifts is None else np.zeros_like(shifts),
        )
        settings = self._settings(threads, seed, n_assignments)
        settings = settings._replace(weights=weights, shifts=shifts)
        kernel = _native.hot("junction", "float64")
        self.kernel = kernel.ClusterPasses(model, self.tree, settings, outputs, report)
        if settings.factor_part is None:
            outputs.totals[:] += plan.reduced.dropped_log.sum()
        else:
            n_parts = outputs.totals.shape[1]
            outputs.totals[:] += np.bincount(
                settings.factor_part, plan.reduced.dropped_log, n_parts
            )
        return outputs

    def _table_starts(self, factors: Array) -> Array:
        structure = self.model.structure
        ends = np.cumsum(structure.table_sizes()[factors]).astype(np.int64)
        start = np.full(len(structure.kind) + 1, -1)
        start[factors], start[-1] = np.append(0, ends[:-1]), ends[-1]
        return start

    def _settings(self, threads: int | None, seed: int, n_assignments: int) -> _Settings:
        plan, tree, n_rows = self.plan, self.tree, self.plan.n_rows
        rows = _ROWS_IN_CACHE // (tree.kept_size + 1) // 8 * 8
        rows = min(n_rows, _MOST_ROWS, rows or (8 if tree.kept_size <= 8 * _ROWS_IN_CACHE else 1))
        work = _WORK_PER_ENTRY * n_rows * (tree.entries + 20 * n_assignments * tree.n_clusters)
        threads = threads_for(work, threads)
        most_rows = min(self.room / (self.memory(True) + 4 * len(plan.reduced.size) + 1), 2**20)
        rows = min(rows, int(most_rows))
        in_parallel = (
            min(n_rows, most_rows) >= rows * threads
            and rows * tree.kept_size <= 64 * _ROWS_IN_CACHE
        )
        return _Settings(plan.maximise, seed, max(rows, 1), in_parallel, threads, *_parts_of(plan))


def _parts_of(plan: ExactPlan) -> tuple[Array | None, Array | None]:
    parts, low = plan.original.structure.parts, plan.lowered
    if parts is None:
        return None, None
    numbers = np.arange(len(parts.variable_start) - 1, dtype=np.int32)
    variable_part, factor_part = (np.repeat(numbers, np.diff(start)) for start in parts)
    if low.origin is None:
        return variable_part, factor_part
    return np.append(variable_part, variable_part[low.variable_origin]), factor_part[low.origin]

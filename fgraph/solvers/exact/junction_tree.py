"""Exact inference by the junction tree."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from fgraph._support.limits import MAX_TABLE
from fgraph._support.machine import in_bytes
from fgraph._support.types import Array
from fgraph.errors import FactorGraphError, TooLargeError
from fgraph.factors.kinds import LOGICAL, NOT_LOGICAL
from fgraph.graph.builder import Builder
from fgraph.graph.model import Model
from fgraph.graph.tables import GivenTable, weighted_sum
from fgraph.results import Progress
from fgraph.solvers.base import Answer, Query, Solver, State
from fgraph.solvers.exact.elimination import (
    Elimination,
    ExactPlan,
    Limits,
    Outputs,
    everything,
    half_of_memory,
    plan_exact,
)
from fgraph.solvers.exact.ranking import with_k_best

_CACHED_FACTOR_ENTRIES = 2**24
_BYTES_PER_STATE, _BYTES_PER_ITEM = 24, 200  # of a plan; an item is a variable or a factor


@dataclass(frozen=True)
class JunctionTree(Solver):
    """Exact answers, at a cost exponential in the width of the best elimination order found.

    Variables are eliminated one at a time: message = log sum, or max, over the variable of the
    factors and messages that hold it. A second pass gives marginals, samples or best assignments.

    max_memory: bytes beyond which it raises `TooLargeError` instead of starting. It counts
        everything that the call allocates. The default is half of what the process may use.
    """

    tasks = (*Solver.tasks, "sample", "k_best", "joint", "marginal_map")
    max_memory: float | None = None

    def __post_init__(self) -> None:
        limit = self.max_memory
        if limit is not None and not (isinstance(limit, Real) and limit > 0):
            raise FactorGraphError(f"max_memory must be a number of bytes, not {limit!r}")

    def solve(self, query: Query) -> Answer:
        limits = self.limits(query)
        elimination = whole_elimination(plan_for(query, limits), query.task != "log_z", limits)
        return answer_exactly(query, elimination, limits)

    def sample(self, query: Query, n: int, seed: int) -> Answer:
        return draw_exactly(query, self.elimination(query, n), n, seed)

    def k_best(self, query: Query, k: int) -> Answer:
        elimination = self.elimination(query)
        report = reporter(query, elimination)
        outputs = elimination.run(query.threads, n_assignments=1, report=report)
        assert outputs.states is not None
        answer, best = exact_answer(query, elimination, outputs), outputs.states[0, 0]
        order, depth = elimination.selection.order, np.full(len(best), -1, np.int32)
        depth[order] = np.arange(len(order))[::-1]
        start = elimination.model.structure.state_start
        complete, room = elimination.kernel.complete, elimination.room - elimination.memory(True)
        return with_k_best(answer, query, k, complete, best, depth, start, room)

    def joint(self, query: Query, variables: Array) -> Answer:
        structure = query.model.structure
        query = replace(query, model=with_joint_factor(query.model, variables))
        elimination = self.elimination(query)
        factor, report = np.array([len(structure.kind)]), reporter(query, elimination)
        outputs = marginals_of_factors(elimination, factor, query.threads, report)
        assert outputs.factor_tables is not None
        answer = exact_answer(query, elimination, outputs)
        answer.table = outputs.factor_tables.reshape(query.n_rows, *structure.n_states[variables])
        return answer

    def marginal_map(self, query: Query) -> Answer:
        elimination = self.elimination(query)
        weights, report = elimination.mixed_weights(), reporter(query, elimination)
        outputs = elimination.run(query.threads, n_assignments=1, weights=weights, report=report)
        assert outputs.states is not None
        answer = exact_answer(query, elimination, outputs)
        answer.states = outputs.states[:, 0, : len(query.model.structure.n_states)].copy()
        return answer

    def elimination(self, query: Query, n_assignments: int = 1) -> Elimination:
        """A plan for both passes that fits the limits, or a `TooLargeError`."""
        limits = self.limits(query, n_assignments)
        return whole_elimination(plan_for(query, limits), True, limits)

    def limits(self, query: Query, n_assignments: int = 1) -> Limits:
        memory, structure = self.max_memory or half_of_memory(), query.model.structure
        n_states, n_variables = structure.state_start.item(-1), len(structure.n_states)
        each_row = 8 * n_states if query.task == "marginals" else 12 * n_assignments * n_variables
        plan = _BYTES_PER_STATE * n_states + _BYTES_PER_ITEM * (n_variables + len(structure.kind))
        taken = plan + query.n_rows * each_row * (query.task != "log_z")
        if taken >= memory:
            raise TooLargeError(
                f"exact inference needs about {in_bytes(taken)} of memory for its plan and results "
                f"alone; the limit is {in_bytes(memory)}"
            )
        return Limits(math.inf, memory, query.seconds_left / 4, taken)


def needed_variables(query: Query) -> Array | None:
    n_variables = len(query.model.structure.n_states)
    return np.zeros(n_variables, bool) if query.task == "log_z" else query.asked


def plan_for(query: Query, limits: Limits) -> ExactPlan:
    maximise, maximise_asked = query.task == "most_probable", query.task == "marginal_map"
    return plan_exact(query.model, maximise, needed_variables(query), limits, maximise_asked)


def whole_elimination(plan: ExactPlan, keeps_messages: bool, limits: Limits) -> Elimination:
    orders, needs = plan.orders, "more than"
    memory = 8 * orders.separators.sum()
    if orders.is_complete.all():
        elimination = Elimination(plan, everything(plan), limits.memory)
        memory, needs = elimination.memory(keeps_messages) + plan.other_bytes, "about"
        if memory <= limits.memory and orders.entries.sum() <= limits.entries:
            return elimination
    if memory == math.inf:
        raise TooLargeError("the graph is far too dense for exact inference")
    raise TooLargeError(
        f"exact inference needs {needs} {in_bytes(memory)} of memory, for cliques of {needs} "
        f"{orders.width.max(initial=1):.0f} variables; {limits.text}"
    )


def answer_exactly(query: Query, elimination: Elimination, limits: Limits) -> Answer:
    """Variables that `elimination` leaves out get zeros, and add nothing to the value."""
    model, maximise = query.model, query.task == "most_probable"
    report = reporter(query, elimination)
    outputs = elimination.run(
        query.threads,
        marginals=query.task == "marginals",
        n_assignments=int(maximise),
        report=report,
    )
    answer = exact_answer(query, elimination, outputs)
    if outputs.marginals is not None:
        own = outputs.marginals[:, : model.structure.state_start[-1]]
        answer.marginals = np.ascontiguousarray(own, query.dtype)
        answer.state = ExactFactors(model, query.asked, limits, query.threads)
    if outputs.states is not None:
        answer.states = np.ascontiguousarray(outputs.states[:, 0, : len(model.structure.n_states)])
        if elimination.selection.active.all():  # the same sum as `log_score`, to the last bit
            answer.value = answer.upper_bound = model.log_scores(answer.states)
    return answer


def draw_exactly(query: Query, elimination: Elimination, n: int, seed: int) -> Answer:
    report = reporter(query, elimination)
    outputs = elimination.run(query.threads, n_assignments=max(n, 1), seed=seed, report=report)
    assert outputs.states is not None
    answer = exact_answer(query, elimination, outputs)
    answer.states = outputs.states[:, :n, : len(query.model.structure.n_states)]
    return answer


def exact_answer(query: Query, elimination: Elimination, outputs: Outputs) -> Answer:
    plan, culprit, n_rows = elimination.plan, outputs.culprit, query.n_rows
    if query.progress:
        size = n_rows * elimination.tree.entries
        query.progress(Progress(size, size, "entries", size, 0.0, query.seconds_used))
    if plan.reduced.culprit >= 0:
        culprit[:] = plan.reduced.culprit
    culprit = plan.lowered.original_variables(culprit)
    passes, certain = 1 if outputs.marginals is None else 2, np.ones(n_rows, bool)
    return Answer(
        solver="JunctionTree",
        value=outputs.totals,
        lower_bound=outputs.totals,
        upper_bound=outputs.totals,
        exact=certain,
        converged=certain,
        iterations=np.ones(n_rows, int),
        updates=np.full(n_rows, passes * elimination.tree.n_clusters),
        culprit=culprit,
    )


def reporter(query: Query, elimination: Elimination) -> Callable[..., None] | None:
    if query.progress is None and query.time_limit == math.inf:
        return None
    total = query.n_rows * elimination.tree.entries * (2 if query.task == "marginals" else 1)

    started = query.seconds_used

    def report(rows: int, _: int, entries: int, residual: float) -> None:
        done, used = max(entries, rows * total // query.n_rows), query.seconds_used - started
        is_far_behind = used > query.time_limit / 8 and used * total > 2 * done * (
            used + query.seconds_left
        )
        if query.seconds_left < 0 or is_far_behind:
            raise TooLargeError(f"exact inference would not finish in {query.time_limit:g} seconds")
        if query.progress:
            query.progress(
                Progress(min(done, total), total, "entries", done, 0.0, query.seconds_used)
            )

    return report


def with_joint_factor(model: Model, variables: Array) -> Model:
    """The model with a last factor of ones, whose marginal is the variables' joint distribution."""
    shape = model.structure.n_states[variables].tolist()
    if math.prod(shape) > MAX_TABLE:
        raise TooLargeError(f"a joint table has at most {MAX_TABLE:,} entries")
    builder = Builder(model)
    builder.add_factors(variables, GivenTable("log_potentials", np.zeros(shape)))
    return builder.snapshot()


def marginals_of_factors(
    elimination: Elimination,
    factors: Array,
    threads: int | None,
    report: Callable[..., None] | None = None,
) -> Outputs:
    """Their tables lie end to end in `factor_tables`. None of them may be logical."""
    factors = factors_of_lowered(elimination.plan, factors)
    return elimination.run(threads, marginals=True, factors=factors, report=report)


def factors_of_lowered(plan: ExactPlan, factors: Array) -> Array:
    origin = plan.lowered.origin
    if origin is None:
        return factors
    place = np.empty(origin.max() + 1, np.intp)
    place[origin] = np.arange(len(origin))
    return place[factors]


class ExactFactors(State):
    """Factor marginals on request. They take another run, as the first kept no messages."""

    def __init__(self, model: Model, asked: Array | None, limits: Limits, threads: int | None):
        self.model, self.asked, self.threads = model, asked, threads
        self.limits = limits._replace(entries=math.inf, memory=max(limits.memory, half_of_memory()))
        self.cached: tuple[Array, Array] | None = None

    def factor_marginals(
        self, factors: Array, shape: tuple[int, ...], weights: Array | None
    ) -> Array:
        structure, size = self.model.structure, math.prod(shape)
        n_rows = 1 if self.model.n_rows is None else self.model.n_rows
        tables = np.empty((n_rows, len(factors), size))
        is_logical = structure.are_of(factors, *LOGICAL)
        for i in np.flatnonzero(is_logical):  # each needs a clique that its chain avoids
            joined = with_joint_factor(self.model, structure.scope_of(factors[i]))
            tables[:, i] = self._run(joined, np.array([len(structure.kind)]))
        if not is_logical.all():
            start, data = self._plain(factors[~is_logical], n_rows)
            tables[:, ~is_logical] = data[
                :, np.add.outer(start[factors[~is_logical]], np.arange(size))
            ]
        tables = tables.reshape(n_rows, len(factors), *shape)
        return weighted_sum(tables, weights)

    def _plain(self, factors: Array, n_rows: int) -> tuple[Array, Array]:
        """Computes every factor's marginal at once, and keeps them, if they are small."""
        if self.cached:
            return self.cached
        structure = self.model.structure
        sizes = structure.table_sizes()
        every = structure.factors_of(*NOT_LOGICAL)
        keeps = n_rows * sizes[every].sum() <= _CACHED_FACTOR_ENTRIES
        wanted = every if keeps else np.unique(factors)
        start = np.zeros(len(sizes), np.intp)
        start[wanted] = np.cumsum(sizes[wanted]) - sizes[wanted]
        found = start, self._run(self.model, wanted)
        self.cached = found if keeps else None
        return found

    def _run(self, model: Model, factors: Array) -> Array:
        plan = plan_exact(model, False, self.asked, self.limits)
        elimination = whole_elimination(plan, True, self.limits)
        tables = marginals_of_factors(elimination, factors, self.threads).factor_tables
        assert tables is not None
        return tables

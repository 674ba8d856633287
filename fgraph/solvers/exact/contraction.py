"""Exact sums on wide graphs, as products of tensors."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import methodcaller

import numpy as np

from fgraph._support.machine import cores, in_bytes
from fgraph._support.types import Array
from fgraph.errors import FactorGraphError, TooLargeError
from fgraph.graph.model import Model
from fgraph.results import Progress
from fgraph.solvers.base import Answer, Query, Solver, require_task
from fgraph.solvers.exact.elimination import Limits, half_of_memory, unordered_plan
from fgraph.solvers.exact.junction_tree import (
    ExactFactors,
    JunctionTree,
    factors_of_lowered,
    needed_variables,
    with_joint_factor,
)
from fgraph.solvers.exact.network import entries_left, negligible_states, network_of, states_left
from fgraph.solvers.exact.sharing import Crew, cluster_size, out_of_time
from fgraph.solvers.exact.slices import NOTHING, Program, Sums
from fgraph.solvers.exact.tree_search import Demand, search_tree
from fgraph.solvers.separately import solve_separately

_A_DAY = 86_400.0
_MOST_SEARCH = 0.15  # of the time
_GAIN_PER_THREAD = 0.5  # they share the memory's bandwidth
_GROUPS = 64  # of slices, each summed in one place, so that no sum depends on the threads
_TOLERANCE = 1e-14  # the share of Z that may be left out, which is less than rounding takes
_NO_FACTORS = np.empty(0, np.intp)


@dataclass(frozen=True)
class Contraction(Solver):
    """Exact sums on graphs that are too wide for the junction tree's time or memory.

    The tables are multiplied in pairs by BLAS, in an order that simulated annealing finds. If the
    products do not fit in memory, a few variables are fixed, and the slices that their states give
    are summed on the threads or on the call's `client`. It raises `TooLargeError` if that would
    take longer than `time_limit`, or without one a day.

    max_memory: bytes for the products. The default is half of what the process may use.
    """

    tasks = ("marginals", "log_z", "sample", "joint")
    max_memory: float | None = None

    def __post_init__(self) -> None:
        JunctionTree(self.max_memory)

    def solve(self, query: Query) -> Answer:
        require_task(self, query, "marginals", "log_z")
        return solve_separately(query, self._solve_one)

    def sample(self, query: Query, n: int, seed: int) -> Answer:
        numbers = itertools.count()
        return solve_separately(
            query, lambda own: self._job(own, _NO_FACTORS, n).samples(n, (seed, next(numbers)))
        )

    def joint(self, query: Query, variables: Array) -> Answer:
        structure = query.model.structure
        if not query.model.is_plain:
            raise FactorGraphError("Contraction gives the joint of one graph, not a batch or union")
        query = replace(query, model=with_joint_factor(query.model, variables))
        answer = self._job(query, np.array([len(structure.kind)])).sums()
        assert answer.table is not None
        answer.table = answer.table.reshape(1, *structure.n_states[variables])
        return answer

    def _seconds(self, query: Query) -> float:
        """The most that one thread's work may be expected to take, besides the time limit."""
        return _A_DAY if query.time_limit == math.inf else math.inf

    def _solve_one(self, query: Query) -> Answer:
        answer = self._job(query, _NO_FACTORS).sums()
        if query.task == "marginals":
            answer.state = ContractedFactors(query, self.max_memory)
        return answer

    def _job(self, query: Query, factors: Array, n_samples: int = 0) -> "Job":
        return Job(query, self.max_memory, self._seconds(query), factors, n_samples)


@dataclass(frozen=True)
class Budgeted(Contraction):
    most_seconds: float = math.inf

    def _seconds(self, query: Query) -> float:
        return self.most_seconds


class Job:
    """The plan for one plain graph. `factors` are those whose marginals are wanted."""

    def __init__(
        self, query: Query, memory: float | None, seconds: float, factors: Array, n_samples: int = 0
    ) -> None:
        self.query, self.memory, self.seconds = query, memory or half_of_memory(), seconds
        self.threads, self.n_remote = query.threads or cores(), 0
        if query.client is not None:
            self.n_remote, remote_memory = cluster_size(query.client)
            self.memory = min(self.memory, remote_memory)
        limits = Limits(math.inf, max(self.memory, half_of_memory()), query.seconds_left / 4)
        self.plan = unordered_plan(query.model, False, needed_variables(query), limits)
        self.probed = factors_of_lowered(self.plan, factors) if len(factors) else factors
        self.is_left = self.plan.reduced.active[self.probed]  # unless it is on a barren variable
        self.network = network_of(self.plan, self.probed[self.is_left])
        if query.task != "marginals":  # where even the least probability is of interest
            self._drop_negligible_states(limits)
        self.passes = {"log_z": 1, "sample": 2}.get(query.task, 3)
        self.program = self._program(n_samples)

    def _drop_negligible_states(self, limits: Limits) -> None:
        model = self.query.model
        if len(states := negligible_states(self.plan, self.network, _TOLERANCE)):
            allowed = np.ones(model.structure.state_start[-1], bool)
            allowed[states] = False
            allowed &= True if model.allowed is None else model.allowed
            needed = needed_variables(self.query)
            self.plan = unordered_plan(model._replace(allowed=allowed), False, needed, limits)
            self.network = network_of(self.plan, _NO_FACTORS)

    def _allowance(self) -> float:
        """In estimated seconds of one worker. Only a time limit makes the threads count."""
        helpers = 0 if self.n_remote else self.threads - 1
        speed = 1 + _GAIN_PER_THREAD * helpers
        return min(self.seconds, self.query.seconds_left * speed)

    def _program(self, n_samples: int) -> Program:
        query, network, workers = self.query, self.network, self.n_remote or 1
        searching = query.within(3 * _MOST_SEARCH)

        def check(*_: float) -> None:
            if searching.seconds_left < 0:
                raise out_of_time()

        search_seconds = _MOST_SEARCH * min(self.seconds, query.seconds_left)
        demand = Demand(self._allowance(), self.memory, self.passes, workers, search_seconds, check)
        pairs, sliced, seconds = search_tree(network, demand)
        if seconds <= self._allowance():
            n_wanted = len(network.free) + self.is_left.sum() if query.task == "marginals" else 0
            program = Program(network, pairs, sliced, n_wanted, query.task == "sample")
            seconds += program.seconds_to_draw(n_samples) / workers
            if seconds <= self._allowance():
                return program
        raise TooLargeError(
            f"exact inference would take about {seconds:.2g} seconds within "
            f"{in_bytes(self.memory)} of memory; the limit is {max(self._allowance(), 0):.2g}"
        )

    def _crew(self, n_runs: int) -> Crew:
        """Each worker takes whole slices if those keep all the threads busy."""
        program, threads = self.program, self.threads
        n_local = min(threads, program.n_slices, int(self.memory // (8 * program.room + 1)))
        n_local = next((n for n in range(n_local, 1, -1) if threads % n == 0), 1)
        total = n_runs * program.n_slices * program.seconds
        return Crew(self.query, program, self.n_remote or n_local, threads, total)

    def sums(self) -> Answer:
        """With the marginals, and in `table` those of the factors, if the task asks for them."""
        n_slices, plan = self.program.n_slices, self.plan
        n_groups = min(n_slices, max(_GROUPS, self.n_remote))
        jobs = [methodcaller("sums", range(i, n_slices, n_groups)) for i in range(n_groups)]
        sums = functools.reduce(Sums.plus, self._crew(1).run(jobs))
        answer, structure = self._answer(sums), plan.lowered.model.structure
        if self.query.task != "marginals":
            return answer
        start, size = structure.state_start, plan.reduced.size
        entries = [start[v] + states_left(plan, v) for v in self.network.free.tolist()]
        places = start[-1] + np.append(0, structure.table_sizes()[self.probed].cumsum()).astype(int)
        for factor, place in zip(self.probed[self.is_left], places[:-1][self.is_left], strict=True):
            entries.append(place + entries_left(plan, structure.scope_of(factor)[None]).ravel())
        found, fixed = np.zeros(places[-1]), start[:-1][size == 1]
        found[fixed + plan.reduced.state_map[fixed]] = 1
        if sums.marginals is not None:
            found[np.concatenate(entries)] = sums.marginals
        n_states = self.query.model.structure.state_start[-1]
        answer.marginals = found[None, :n_states].astype(self.query.dtype)
        answer.table = found[None, start[-1] :] if len(self.probed) else None
        return answer

    def samples(self, n: int, seed: Sequence[int]) -> Answer:
        """Each slice is summed first, and then gives its share of the samples."""
        n_slices, rng = self.program.n_slices, np.random.default_rng(seed)
        crew, counts, sums = self._crew(min(n_slices, 2)), np.array([n]), NOTHING
        if n_slices > 1:
            each = crew.run([methodcaller("sums", [i]) for i in range(n_slices)])
            sums = functools.reduce(Sums.plus, each)
            log_z = np.array([own.log_z for own in each])
            shares = np.exp(log_z - sums.log_z) if sums.log_z > -math.inf else np.ones(n_slices)
            counts = np.bincount(rng.choice(n_slices, n, p=shares / shares.sum()), minlength=1)
        numbers = np.flatnonzero(counts).tolist() or [0]
        drawn = crew.run([methodcaller("draw", i, counts[i], (*seed, i + 1)) for i in numbers])
        answer = self._answer(sums if n_slices > 1 else drawn[0][0])
        start = self.query.model.structure.state_start[:-1]
        ranks = np.concatenate([own[:, : len(start)] for _, own in drawn])
        answer.states = self.plan.reduced.state_map[start + rng.permutation(ranks)][None]
        return answer

    def _answer(self, sums: Sums) -> Answer:
        query, log_z = self.query, sums.log_z + self.network.constant
        if sums.log_loss > sums.log_z + math.log(_TOLERANCE) and self.network.constant > -math.inf:
            raise TooLargeError(
                "the weights span too wide a range for Contraction; JunctionTree takes any range"
            )
        steps = self.program.n_slices * len(self.program.steps)
        answer = Answer.of_one("Contraction", (log_z,) * 3, True, 1, steps)
        answer.exact[:] = True
        answer.culprit = self.plan.lowered.original_variables(np.array([self.plan.reduced.culprit]))
        if query.progress:
            query.progress(Progress(100, 100, "%", steps, 0.0, query.seconds_used))
        return answer


class ContractedFactors(ExactFactors):
    def __init__(self, query: Query, memory: float | None) -> None:
        super().__init__(query.model, query.asked, Limits(math.inf, 0), query.threads)
        self.memory = memory

    def _run(self, model: Model, factors: Array) -> Array:
        query = Query(model, "marginals", "float64", self.threads, 0, math.inf, None, False, None)
        tables = Job(replace(query, asked=self.asked), self.memory, _A_DAY, factors).sums().table
        assert tables is not None
        return tables

"""Improves an assignment for as long as the budget lasts.

Runs of annealing take turns with walks over exactly solved regions. Whichever has been gaining
gets most of the time. Runs grow longer until they keep ending on the same score.
"""

import contextlib
import functools
import math
import threading
from dataclasses import dataclass, replace

import numpy as np

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError, TooLargeError
from fgraph.graph.names import is_integer
from fgraph.solvers import costs
from fgraph.solvers.base import Answer, Query, Solver, threads_for
from fgraph.solvers.budget import DEFAULT_SECONDS, Budget, require_time_for_tables
from fgraph.solvers.local.annealing import Annealer, kernels
from fgraph.solvers.local.effort import (
    UNSETTLED,
    Effort,
    beats,
    possible_in_tables,
    with_extra_states,
)
from fgraph.solvers.local.landscape import Landscape, building_seconds, without_counts
from fgraph.solvers.local.neighbourhoods import as_tables, sum_of_peaks, sweep_seconds
from fgraph.solvers.local.regions import RegionWalker
from fgraph.solvers.search.feasibility import NONE_FOUND, best_alone
from fgraph.solvers.separately import solve_separately

_FRUITLESS_WALKS = 6  # after which a search has settled
_FIRST_WORK = 1000  # of each recipe's first run, per variable and per variable of a factor
_FIRST_SHARE = 0.04  # of the budget, at most
_FEWEST_RUNS = 4  # of annealing, before it has
_GROWTH = 2.5  # of a run, after one that did not end on the best score
_LEAD, _LAG = 6.0, 0.4  # seconds of annealing for each of regions, when it is ahead and behind
_CROWDED = 12  # neighbours, from which on a region holds too little to be worth much time
_PASSES_OVER_TABLES = 20  # that the budget must buy, for regions to be tried


@dataclass(frozen=True)
class LocalSearch(Solver):
    """The most probable assignment, by simulated annealing and by solving random regions exactly.

    It finds its temperatures from the model, and takes factors of any kind. With a time limit it
    uses all of it, on every thread. Without one, it stops after about two seconds' work, or once
    it has converged: when six walks in a row find nothing better. That is no proof, and its
    `upper_bound` is only the sum of each factor's highest value.

    seed: the same seed gives the same answer, unless there is a time limit.
    """

    tasks = ("most_probable",)
    seed: int = 0

    def __post_init__(self) -> None:
        if not (is_integer(self.seed) and self.seed >= 0):
            raise FactorGraphError(f"seed must be an integer from 0, not {self.seed!r}")

    def solve(self, query: Query) -> Answer:
        return solve_separately(query, self._solve_one)

    def _budget(self, query: Query) -> Budget:
        return Budget(query, 0.98)

    def _solve_one(self, query: Query) -> Answer:
        model, tables = query.model, None
        require_time_for_tables(replace(query, model=without_counts(model)))
        with contextlib.suppress(TooLargeError):
            require_time_for_tables(query, _PASSES_OVER_TABLES, DEFAULT_SECONDS)
            tables = as_tables(model, True)
        bound = math.inf if tables is None else sum_of_peaks(tables)
        effort, converged = Effort(model, self._budget(query), bound, tables), True
        query.offer(None, bound)
        if query.initial_states is not None:
            _offer(effort, query.initial_states[0])
        if len(model.structure.n_states) and bound > -math.inf:
            converged = improve(effort, None, self.seed)
        states = np.ascontiguousarray(effort.best[: len(model.structure.n_states)])
        answer = Answer.of_assignment(
            "LocalSearch", model, states, effort.bound, converged, effort.steps, effort.steps
        )
        if answer.value.item() == -math.inf and effort.bound > -math.inf:
            answer.warning = NONE_FOUND
        elif not converged:
            answer.warning = UNSETTLED
        return answer


def _offer(effort: Effort, states: Array) -> tuple[float, Array | None]:
    """Takes an assignment of the given model. Gives its score, and it as one of the effort's."""
    if effort.given.log_scores(states[None]).item() == -math.inf:
        return -math.inf, None
    own = with_extra_states(effort.model, states)
    if own is None:
        return -math.inf, None
    if own is not states:
        effort.charge(sweep_seconds(effort.model))
    score = effort.score(own)
    effort.offer(own, score)
    return score, own


def improve(effort: Effort, promise: Array | None, seed: int = 0, anneals: bool = True) -> bool:
    """Returns whether the search settled. `promise` is a log score per state, if there is one.

    Walkers share threads only under a time limit, since their timing affects the result.
    """
    land = Landscape(effort.given, kernels().N_LANES) if anneals else None
    effort.charge(building_seconds(effort.given) if anneals else 0)
    threads = threads_for(math.inf, effort.budget.query.threads) if effort.budget.is_timed else 1
    main, *others = (_Turns(effort, land, promise, seed, thread) for thread in range(threads))
    helpers = [threading.Thread(target=other.run) for other in others if not effort.is_over]
    for helper in helpers:
        helper.start()
    try:
        main.run()
    finally:
        effort.is_abandoned = True
        for helper in helpers:
            helper.join()
    return effort.is_proven or effort.bound == -math.inf or main.has_settled


class _Turns:
    """One thread's annealing and walks over regions."""

    def __init__(
        self, effort: Effort, land: Landscape | None, promise: Array | None, seed: int, thread: int
    ) -> None:
        self.effort, self.land, self.promise, self.is_main = effort, land, promise, thread == 0
        self.rng = np.random.default_rng([seed, thread])
        self.unpolished: Array | None = None  # from annealing, and not yet climbed from
        self.ratio = _LAG  # of the time for annealing to that for regions
        self.n_runs = 0
        self.record, self.fruitless = -math.inf, 0  # the best score, and the turns since

    @functools.cached_property
    def annealer(self) -> Annealer:
        assert self.land is not None
        return Annealer(self.effort, self.land, self.rng)

    @functools.cached_property
    def regions(self) -> RegionWalker:
        promise = best_alone(self.effort.model)[1] if self.promise is None else self.promise
        penalty = self.land.least_penalty if self.land else math.inf
        return RegionWalker(self.effort, promise, int(self.rng.integers(2**63)), penalty)

    @property
    def has_settled(self) -> bool:
        is_tried = self.fruitless >= _FRUITLESS_WALKS and self.n_runs >= _FEWEST_RUNS
        return is_tried and self.record == self.effort.best_score

    def run(self) -> None:
        if self.land is not None:
            self.alternate(self.land)
            return
        self.n_runs = _FEWEST_RUNS
        self.settle_close_calls()
        while self.goes_on:
            self.walk()

    @property
    def goes_on(self) -> bool:
        return not self.effort.is_over and (self.effort.budget.is_timed or not self.has_settled)

    def settle_close_calls(self) -> None:
        if self.promise is not None and self.is_main and not self.effort.is_over:
            self.regions.settle_close_calls()

    def alternate(self, land: Landscape) -> None:
        effort, budget = self.effort, self.effort.budget
        work = _FIRST_WORK * (land.size + len(land.unaries) // kernels().N_LANES)
        length = costs.SECONDS_PER_ANNEALING_WORK * work * len(self.annealer.recipes)
        longest = max(30 * length, budget.total / 10)  # where runs are mixed, many beat a long one
        length = min(length, _FIRST_SHARE * budget.total)
        for states in self.annealer.first_runs(length):
            self.take(states)
        if effort.best_score == -math.inf and effort.has_tables and self.is_main:
            self.find_possible()
        if self.ratio == _LAG and effort.has_tables:
            self.settle_close_calls()
        if land.has_spins_only and not land.has_penalties:  # even behind a good start
            self.ratio = _LEAD
        annealing, walking, length = length, 0.0, _GROWTH * length
        crowding = 4 if land.degree > _CROWDED else 1
        while self.goes_on:
            started, ratio = budget.spent, self.ratio * (crowding if self.ratio > 1 else 1)
            can_walk = effort.has_tables and effort.best_score > -math.inf
            if can_walk and (walking + self.step_seconds()) * ratio < annealing:
                self.walk()
                walking += budget.spent - started
            else:
                affordable = budget.left * (ratio / (ratio + 0.5) if can_walk else 0.98)
                if is_mixed := self.annealer.reheating_share > 0.5:
                    length = min(length, longest)
                is_last = (2 if is_mixed else 7) * length > affordable
                length = self.anneal(affordable if is_last and ratio > 1 else length, affordable)
                annealing += budget.spent - started

    def step_seconds(self) -> float:
        """For the few steps that even the shortest walk takes."""
        return 10 * costs.SECONDS_PER_REGION_FACTOR * len(self.effort.model.structure.kind)

    def find_possible(self) -> None:
        effort = self.effort
        guide = best_alone(effort.model)[1]
        outcome, found = possible_in_tables(
            effort.given, effort.model, guide, effort.budget.clock_left / 2
        )
        if found is not None:
            effort.offer(found)
        elif outcome == "impossible":
            effort.bound, effort.is_abandoned = -math.inf, True

    def take(self, states: Array) -> bool:
        """Whether a run ended on the best score so far."""
        before = self.effort.best_score
        score, own = _offer(self.effort, states)
        self.unpolished = self.unpolished if own is None else own
        if beats(score, before):
            self.ratio = max(self.ratio, _LEAD)
        return own is not None and not beats(score, before) and not beats(before, score)

    def anneal(self, seconds: float, affordable: float) -> float:
        """Returns the length of the next run."""
        effort, annealer = self.effort, self.annealer
        is_whole, n = seconds <= affordable, len(effort.given.structure.n_states)
        seconds = min(seconds, affordable)
        reheating = annealer.reheating_share * seconds
        states = annealer.run(seconds - reheating)
        if reheating and not effort.is_over:
            states = annealer.reheat(0.7 * reheating, states)
        repeats = self.take(states)
        if reheating and effort.best_score > -math.inf and not (repeats or effort.is_over):
            self.mix()
            self.take(annealer.reheat(0.3 * reheating, effort.best[:n]))
        self.count(repeats or (is_whole and self.ratio < 1))
        self.n_runs += is_whole
        return seconds * (1.2 if repeats else _GROWTH if self.ratio > 1 else 1.7)

    def mix(self) -> None:
        """The last run's assignment with the best."""
        is_cheap = 5 * self.step_seconds() < self.effort.budget.left
        if self.unpolished is not None and self.effort.has_tables and is_cheap:
            self.regions.mix(self.unpolished)

    def walk(self) -> None:
        before, regions = self.effort.best_score, self.regions
        if regions.last is None:
            regions.polish(self.effort.best)
        elif self.unpolished is not None:
            states, self.unpolished = self.unpolished, None
            regions.polish(states)
        else:
            regions.walk()
        if beats(self.effort.best_score, before):
            self.ratio = max(min(self.ratio, _LEAD) / 2, _LAG)
        elif self.ratio > 1:
            self.ratio = min(1.5 * self.ratio, 8 * _LEAD)
        self.count(self.ratio < 1)

    def count(self, is_evidence: bool) -> None:
        """A fruitless turn is evidence only if it was whole, and of the kind that gains."""
        if self.effort.best_score > self.record:
            self.record, self.fruitless = self.effort.best_score, 0
        elif self.record > -math.inf and not self.effort.is_over:
            self.fruitless += is_evidence

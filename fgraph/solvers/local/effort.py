"""What the walkers of one local search share: the model, the budget and the best assignment."""

import contextlib
import math
import threading
import time

import numpy as np

from fgraph._support.types import Array
from fgraph.errors import TooLargeError
from fgraph.factors.kinds import Code
from fgraph.graph.model import Model
from fgraph.solvers.base import is_proven
from fgraph.solvers.budget import Budget
from fgraph.solvers.search.feasibility import meeting_constraints, possible_states

UNSETTLED = "the budget ran out before the search settled; a longer time_limit may find better"


class Effort:
    """For one plain graph. `best` is an assignment of `model`.

    given: the graph, with factors of any kind.
    model: the same as tables, perhaps with extra variables; or else `given` itself.
    """

    def __init__(
        self, given: Model, budget: Budget, bound: float, tables: Model | None = None
    ) -> None:
        self.given, self.budget, self.bound = given, budget, bound
        self.model, self.has_tables = tables or given, tables is not None
        self.best, self.best_score = np.zeros_like(self.model.structure.n_states), -math.inf
        self.steps, self.is_abandoned = 0, False
        self._lock, self._caller = threading.Lock(), threading.get_ident()

    def score(self, states: Array) -> float:
        return float(self.model.log_scores(states[None]).item())

    @property
    def is_proven(self) -> bool:
        return bool(is_proven(self.best_score, self.bound))

    @property
    def is_over(self) -> bool:
        return self.is_abandoned or self.budget.left <= 0 or self.is_proven

    def offer(self, states: Array, score: float | None = None) -> None:
        score = self.score(states) if score is None else score
        with self._lock:
            if beats(score, self.best_score):
                self.best, self.best_score = states, score
                self.budget.query.offer(states)

    def charge(self, seconds: float) -> None:
        """Only the caller's thread counts its work, and reports progress."""
        self.steps += 1
        if threading.get_ident() == self._caller:
            self.budget.charge(seconds, self.steps, self.bound - self.best_score)


def beats(score: float, other: float) -> bool:
    """By more than rounding."""
    return score > -math.inf and score > other + 1e-12 * abs(score)


def possible_in_tables(
    given: Model, tables: Model, guide: Array, seconds: float
) -> tuple[str, Array | None]:
    """`possible_states` for a lowered model. Tight sums and counts are far easier as given."""
    deadline, structure = time.monotonic() + seconds, given.structure
    if structure.has_global_constraints or len(structure.factors_of(Code.COUNT)):
        with contextlib.suppress(TooLargeError):
            outcome, found = meeting_constraints(given, guide, seconds / 2, effort=0.2)
            if outcome != "gave up":
                return outcome, None if found is None else with_extra_states(tables, found)
    return possible_states(tables, guide, deadline - time.monotonic())


def with_extra_states(tables: Model, states: Array) -> Array | None:
    """Carries an assignment over to a lowered model, or gives None if it is impossible there."""
    start = tables.structure.state_start
    if len(states) == len(start) - 1:
        return states
    guide = np.zeros(start[-1])
    guide[: start[len(states)]] = -np.inf
    guide[start[: len(states)] + states] = 0
    return possible_states(tables, guide, math.inf)[1]

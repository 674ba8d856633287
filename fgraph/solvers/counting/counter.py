"""Exact log Z, marginals and samples by weighted model counting."""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from fgraph._native.counting import Search
from fgraph.errors import TooLargeError
from fgraph.solvers import costs
from fgraph.solvers.base import Answer, Query
from fgraph.solvers.budget import Budget, require_time_for_tables
from fgraph.solvers.counting.circuit import Circuit
from fgraph.solvers.counting.equivalence import without_copies
from fgraph.solvers.counting.formula import Formula, formula_of
from fgraph.solvers.counting.indexes import Indexes, ranks
from fgraph.solvers.exact.elimination import half_of_memory, reduced_plan
from fgraph.solvers.search.feasibility import has_constraints

_NAME = "Counting"
_MOST_BYTES = 4 * 10**9
_PREPARING_SHARE = 0.35  # of the budget, for each of writing clauses, merging Booleans and ranking


def clauses_of(query: Query, budget: Budget) -> Formula | None:
    """One plain graph as a formula, if it has hard constraints and the budget allows."""
    model, seconds = query.model, _PREPARING_SHARE * budget.left
    with contextlib.suppress(TooLargeError):
        if (
            has_constraints(model)
            and costs.SECONDS_PER_CLAUSE * len(model.structure.kind) < seconds
        ):
            require_time_for_tables(query, 64, seconds)
            n_variables = len(model.structure.n_states)
            asked = np.zeros(n_variables, bool) if query.task == "log_z" else query.asked
            plan = reduced_plan(model, False, asked, seconds)
            entries = plan.lowered.model.structure.table_sizes()[plan.reduced.active].sum()
            if plan.reduced.culprit < 0 and 0 < costs.SECONDS_PER_COVERED_ENTRY * entries < seconds:
                return formula_of(plan, seconds / costs.SECONDS_PER_CLAUSE)
    return None


class Counter:
    """A formula made ready for search. `formula` is None if it has no solution."""

    def __init__(self, query: Query, formula: Formula, budget: Budget) -> None:
        part = budget.part(_PREPARING_SHARE)
        self.query, self.formula = query, without_copies(formula, part)
        if self.formula:
            self.indexes = Indexes(self.formula, ranks(self.formula, budget.part(_PREPARING_SHARE)))
        budget.charge(part.spent + costs.SECONDS_PER_CLAUSE * len(formula.hard.start))

    def search(
        self, seed: int = 0, share_of_memory: float = 1, report: Callable[..., None] | None = None
    ) -> Search:
        memory = int(share_of_memory * min(half_of_memory(), _MOST_BYTES))
        return Search(self.indexes, self.query.task != "log_z", memory, seed, report)

    def exactly(self, budget: Budget, n_samples: int = 0, seed: int = 0) -> Answer | None:
        """None if the budget or the memory runs out."""
        query, formula = self.query, self.formula
        if formula is None:
            return Answer.impossible(query, _NAME, n_samples)
        search = self.search(report=lambda *_: budget.charge(0))
        search.allow(budget.work_left(costs.SECONDS_PER_COUNTING_WORK), budget.clock_left)
        count = search.count(formula.n_booleans)
        budget.charge(costs.SECONDS_PER_COUNTING_WORK * search.work)
        if search.is_halted:
            return None
        if (log_z := count[0] + formula.constant) == -math.inf:
            return Answer.impossible(query, _NAME, n_samples)
        answer = Answer.of_one(_NAME, (log_z, log_z, log_z), True, 1, search.n_decisions)
        answer.exact[:] = True
        if query.task != "log_z":
            circuit = Circuit.of(search, [count], formula, query.model.structure)
            if query.task == "sample":
                answer.states = circuit.samples(n_samples, np.random.default_rng(seed))[None]
            else:
                answer.marginals, answer.state = (
                    circuit.marginals()[None].astype(query.dtype),
                    circuit,
                )
        return answer

"""Finds the Booleans that are constant, or the same as another, in every solution.

Two Booleans are taken as alike until some solution tells them apart, and the search is asked for
just such a solution. One that it finds parts many other pairs as well.
"""

import numpy as np

from fgraph._native.counting import Search
from fgraph._support.types import Array
from fgraph.solvers import costs
from fgraph.solvers.budget import Budget
from fgraph.solvers.counting.formula import Formula
from fgraph.solvers.counting.indexes import Indexes

_WORK_PER_QUESTION = 2e7


def without_copies(formula: Formula, budget: Budget) -> Formula | None:
    """An equivalent formula over fewer Booleans, or None if it has no solution."""
    n, rng = formula.n_booleans, np.random.default_rng(0)
    search = Search(Indexes(formula, np.zeros(n)), False, 0, 0, None)

    def solution(literals: list[int], phases: Array, work: float) -> Array | None:
        before = search.work
        search.allow(min(work, budget.left / costs.SECONDS_PER_COUNTING_WORK), budget.clock_left)
        found = search.solution(literals, phases)
        seconds = costs.SECONDS_PER_QUESTION + costs.SECONDS_PER_ASKED_BOOLEAN * n
        budget.charge(seconds + costs.SECONDS_PER_COUNTING_WORK * (search.work - before))
        return found

    first = solution([], np.ones(n, bool), np.inf)
    if first is None:
        return formula if search.is_halted else None
    own, same = (2 * np.arange(n) + first).tolist(), np.arange(2 * n)
    history = np.zeros(
        n, np.int64
    )  # a hash of the solutions in which each has left its first value
    for boolean, literal in enumerate(own):
        while budget.left > 0 and (alike := (history == history[boolean]).argmax()) < boolean:
            other, phases = own[alike], rng.random(n) < 0.5
            found = solution([literal ^ 1, other], phases, _WORK_PER_QUESTION)
            if found is None and alike and not search.is_halted:
                found = solution([literal, other ^ 1], phases, _WORK_PER_QUESTION)
            if found is not None:
                history += (found != first) * rng.integers(2**62)
            elif search.is_halted:
                history[boolean] = rng.integers(2**62)
            else:
                same[[literal, literal ^ 1]] = same[[other, other ^ 1]]
                if not alike:
                    search.add_fact(literal)
                break
    number = np.cumsum(same[::2] == 2 * np.arange(n)) - 1
    return formula.substituted(2 * number[same >> 1] + (same & 1))

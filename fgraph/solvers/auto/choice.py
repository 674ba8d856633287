"""The choice of solver when the user names none: exact where affordable, component by component."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fgraph._support.types import Array
from fgraph.errors import TooLargeError
from fgraph.solvers import costs
from fgraph.solvers.auto.components import affordable, affordable_together, in_two_parts
from fgraph.solvers.base import NO_STATE, Answer, Query, Solver
from fgraph.solvers.constraints.cliques import cliques_of
from fgraph.solvers.exact.elimination import (
    Elimination,
    ExactPlan,
    Limits,
    everything,
    half_of_memory,
)
from fgraph.solvers.exact.forest import Forest
from fgraph.solvers.exact.junction_tree import (
    JunctionTree,
    answer_exactly,
    plan_for,
)
from fgraph.solvers.passing.bp import BP
from fgraph.solvers.passing.constraints import has_exact_messages
from fgraph.solvers.passing.schedules import is_one_forest
from fgraph.solvers.separately import solve_separately

if TYPE_CHECKING:
    from fgraph.solvers.branching.proof import Proof

_MOST_LINKS_TRIED = 30_000  # variables, summed over the scopes
_DEFAULT_ENTRIES = 10**9  # clique entries of one row: a few seconds
_CHEAP_ENTRIES = 10**8  # half a second; planning anything else takes about as long
_HOPE = 3e3  # the most that a longer search for an order is expected to gain
_DEFAULT_MEMORY = 4 * 10**9
_SECONDS_WORTH_SAVING = 0.03
_ENTRIES_PER_STATE = 1000  # this much costs no more than iterating would, whatever the size
_NO_VARIABLES = np.empty(0, np.intp)

_Ask = Callable[[Solver, Query], Answer]


@dataclasses.dataclass(frozen=True)
class _Limited(JunctionTree):
    """The junction tree within default limits. If it `is_cheap`, nothing else is worth a try."""

    is_cheap: bool = False

    def limits(self, query: Query, n_assignments: int = 1) -> Limits:
        n_rows, seconds = max(query.n_rows, 1), query.seconds_left
        as_iterating = _ENTRIES_PER_STATE * query.model.structure.state_start.item(-1)
        entries = max(_DEFAULT_ENTRIES, as_iterating)
        memory = min(_DEFAULT_MEMORY, half_of_memory())
        if seconds < math.inf:
            entries = max(seconds, 0.01) * costs.CLIQUE_ENTRIES_PER_SECOND / n_rows
            memory = half_of_memory()
        if self.is_cheap and query.model.is_plain:
            entries = min(entries, max(_CHEAP_ENTRIES, as_iterating))
        return Limits(entries, memory, max(seconds, 0) / 4)


@dataclasses.dataclass(frozen=True)
class Auto(_Limited):
    """The junction tree, unless there is a quicker way or it passes the limits."""

    merges: bool = True  # false once that has been done

    def solve(self, query: Query) -> Answer:
        if answer := _under_constraints(query, self.solve):
            return answer
        if _is_exact_forest(query):
            return BP().solve(query)
        answer, proof = _by_cheap_proofs(query, self)
        if answer:
            return answer
        limits = _CHEAP.limits(query)
        try:
            plan = plan_for(query, limits)
            is_easy = affordable(plan, limits, query.task != "log_z")
        except TooLargeError:  # a factor whose table is too large
            plan = None
        if plan is None or not is_easy.all():
            if answer := self._merged_or_contracted(query, _solve, _NO_VARIABLES, plan):
                return answer
            try:
                limits, plan = _in_full(query, limits, plan)
            except TooLargeError:  # a factor that only BP can take
                return _approximate(query)
            is_easy = affordable(plan, limits, query.task != "log_z")
        return self._by_components(query, plan, is_easy, limits, proof)

    def _by_components(
        self, query: Query, plan: ExactPlan, is_easy: Array, limits: Limits, proof: "Proof | None"
    ) -> Answer:
        """The junction tree for those that are easy, and an approximation for the others."""
        if query.task == "most_probable" and plan.lowered.origin is None:
            exact_seconds = plan.orders.entries[is_easy].sum() / costs.CLIQUE_ENTRIES_PER_SECOND
            if exact_seconds > _SECONDS_WORTH_SAVING and query.model.is_plain:
                from fgraph.solvers.auto.proofs import quick_proof

                if proven := quick_proof(query, proof, exact_seconds):
                    return proven
        try:
            if is_easy.all():
                return answer_exactly(
                    query, Elimination(plan, everything(plan), limits.memory), limits
                )
            if query.n_parts > 1 and query.time_limit == math.inf:  # each has a budget of its own
                return solve_separately(query, self.solve, affordable_together(plan, limits))
            if is_easy.any():
                return in_two_parts(query, plan, is_easy, limits, _approximate)
        except TooLargeError:  # out of time
            pass
        return _approximate(query, proof)

    def sample(self, query: Query, n: int, seed: int) -> Answer:
        if _is_exact_forest(query):
            return Forest(query).sample(n, seed)
        try:
            return self._exactly(query, lambda solver, own: solver.sample(own, n, seed))
        except TooLargeError:
            from fgraph.solvers.auto.samples import approximate_samples  # slow to load

            return approximate_samples(query, n, seed)

    def k_best(self, query: Query, k: int) -> Answer:
        if _is_exact_forest(query):
            return Forest(query).k_best(query, k)
        with contextlib.suppress(TooLargeError):
            return self._exactly(query, lambda solver, own: solver.k_best(own, k))
        from fgraph.solvers.branching.branch_and_bound import ranked_after
        from fgraph.solvers.budget import DEFAULT_SECONDS

        return ranked_after(_approximate(query.within(0.4)), query, k, DEFAULT_SECONDS)

    def marginal_map(self, query: Query) -> Answer:
        try:
            return self._exactly(query, lambda solver, own: solver.marginal_map(own))
        except TooLargeError:
            from fgraph.solvers.auto.marginal_map import best_of_asked

        return best_of_asked(query, self)

    def joint(self, query: Query, variables: Array) -> Answer:
        model = query.model
        if model.structure.has_global_constraints and model.is_plain and _is_exact_forest(query):
            from fgraph.solvers.auto.constrained import joint_of_forest

            if answer := joint_of_forest(query, variables):
                return answer
        return self._exactly(query, lambda solver, own: solver.joint(own, variables), variables)

    def _exactly(self, query: Query, ask: _Ask, kept: Array = _NO_VARIABLES) -> Answer:
        """By the cheapest means that fits the limits, or else a `TooLargeError`."""
        try:
            return ask(_CHEAP, query)
        except TooLargeError:
            if answer := self._merged_or_contracted(query, ask, kept):
                return answer
            if _CHEAP.limits(query).entries >= _FULL.limits(query).entries:
                raise
        return ask(_FULL, query)

    def _merged_or_contracted(
        self, query: Query, ask: _Ask, kept: Array, plan: ExactPlan | None = None
    ) -> Answer | None:
        """Imported here, as loading these takes longer than most exact answers."""
        from fgraph.solvers.auto.merging import solve_merged

        if self.merges and (merged := solve_merged(query, partial(ask, Auto(merges=False)), kept)):
            return merged
        is_joint_of_several = len(kept) and not query.model.is_plain
        if query.task not in ("marginals", "log_z", "sample") or is_joint_of_several:
            return None
        from fgraph.solvers.auto.wide import by_contraction

        return by_contraction(query, ask, self.limits(query), plan)


_CHEAP, _FULL = _Limited(is_cheap=True), _Limited()


def _solve(solver: Solver, query: Query) -> Answer:
    return solver.solve(query)


def _in_full(query: Query, cheap: Limits, plan: ExactPlan | None) -> tuple[Limits, ExactPlan]:
    """The full limits, and a plan from a longer search unless that is hopeless."""
    limits = _FULL.limits(query)
    if plan is not None:
        entries = plan.orders.entries
        if not ((cheap.entries < entries) & (entries < _HOPE * limits.entries)).any():
            return limits, plan
        if limits.entries <= cheap.entries:
            return limits, plan
    return limits, plan_for(query, limits)


def _is_exact_forest(query: Query) -> bool:
    return is_one_forest(query.model) and has_exact_messages(query)


def _under_constraints(query: Query, solve_part: Callable[[Query], Answer]) -> Answer | None:
    """The best assignment under `AllDifferent` and `Linear`, or under tables that stand for one."""
    model = query.model
    if query.task != "most_probable":
        return None
    if model.structure.has_global_constraints:
        from fgraph.solvers.auto.constrained import best_under_constraints

        return best_under_constraints(query, solve_part)
    if model.is_plain and (cliques := cliques_of(model)):
        from fgraph.solvers.auto.constrained import best_of_cliques

        return best_of_cliques(query, cliques)
    return None


def _by_cheap_proofs(query: Query, auto: Auto) -> tuple[Answer | None, "Proof | None"]:
    """The best assignment if that is soon proven, or else any search that has been begun."""
    is_moderate = len(query.model.structure.scope) <= _MOST_LINKS_TRIED
    if not (query.task == "most_probable" and query.model.is_plain and is_moderate):
        return None, None
    if narrow := _if_very_narrow(query, auto.limits(query)):
        return narrow, None
    from fgraph.solvers.auto.proofs import brief_search, by_cut

    if cut := by_cut(query):
        return cut, None
    if (proof := brief_search(query)) and proof.is_complete and proof.states is not None:
        return proof.answer(), None
    return None, proof


def _if_very_narrow(query: Query, limits: Limits) -> Answer | None:
    """The junction tree, if a first order ends it about as soon as a search could start."""
    model = query.model
    seconds = (
        costs.SECONDS_PER_BRANCHING_LINK * (len(model.structure.scope) + 100)
        + costs.SECONDS_PER_BRANCHING_ENTRY * model.values.common.data.size
    )
    entries = min(limits.entries, 5 * seconds * costs.CLIQUE_ENTRIES_PER_SECOND)
    limits = limits._replace(entries=entries)
    with contextlib.suppress(TooLargeError):
        plan = plan_for(query, limits)
        if affordable(plan, limits, True).all():
            return answer_exactly(query, Elimination(plan, everything(plan), limits.memory), limits)
    return None


def _approximate(query: Query, proof: "Proof | None" = None) -> Answer:
    """Imported here, as loading the solvers takes longer than most exact answers."""
    if query.task == "most_probable":
        from fgraph.solvers.auto.proofs import best_with_proof

        return best_with_proof(query, proof)
    from fgraph.solvers.auto.marginals import approximate_marginals

    # Earlier messages could hold BP at a worse fixed point than it finds by itself.
    return approximate_marginals(dataclasses.replace(query, start=NO_STATE))

"""The choice of solver when the user names none: exact where affordable, component by component."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fgraph._support.types import Array
from fgraph.errors import TooLargeError
from fgraph.graph.model import Model
from fgraph.solvers import costs
from fgraph.solvers.base import NO_STATE, Answer, Query, Solver, State
from fgraph.solvers.constraints.cliques import cliques_of
from fgraph.solvers.exact.elimination import (
    Elimination,
    ExactPlan,
    Limits,
    Selection,
    everything,
    half_of_memory,
    states_that_are_left,
)
from fgraph.solvers.exact.forest import Forest
from fgraph.solvers.exact.junction_tree import (
    ExactFactors,
    JunctionTree,
    answer_exactly,
    plan_for,
)
from fgraph.solvers.passing.bp import BP
from fgraph.solvers.passing.constraints import has_exact_messages
from fgraph.solvers.passing.schedules import is_one_forest
from fgraph.solvers.rewriting import with_factors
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
        proof = None
        if _is_worth_cheap_tries(query):
            if narrow := _if_very_narrow(query, self.limits(query)):
                return narrow
            from fgraph.solvers.auto.proofs import brief_search, by_cut

            if cut := by_cut(query):
                return cut
            if (proof := brief_search(query)) and proof.is_complete and proof.states is not None:
                return proof.answer()
        limits = _CHEAP.limits(query)
        try:
            plan = plan_for(query, limits)
            is_easy = _affordable(plan, limits, query.task != "log_z")
        except TooLargeError:  # a factor whose table is too large
            plan = None
        if plan is None or not is_easy.all():
            if answer := self._merged_or_contracted(query, _solve, _NO_VARIABLES):
                return answer
            try:
                limits, plan = _in_full(query, limits, plan)
            except TooLargeError:  # a factor that only BP can take
                return _approximate(query)
            is_easy = _affordable(plan, limits, query.task != "log_z")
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
                return solve_separately(query, self.solve, _affordable_together(plan, limits))
            if is_easy.any():
                return _in_two_parts(query, plan, is_easy, limits)
        except TooLargeError:  # out of time
            pass
        return _approximate(query, proof)

    def sample(self, query: Query, n: int, seed: int) -> Answer:
        if _is_exact_forest(query):
            return Forest(query).sample(n, seed)
        try:
            return self._exactly(query, lambda solver, own: solver.sample(own, n, seed))
        except TooLargeError:
            from fgraph.solvers.auto.marginals import approximate_samples  # slow to load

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

    def _merged_or_contracted(self, query: Query, ask: _Ask, kept: Array) -> Answer | None:
        """Imported here, as loading these takes longer than most exact answers."""
        from fgraph.solvers.auto.merging import solve_merged

        if self.merges and (merged := solve_merged(query, partial(ask, Auto(merges=False)), kept)):
            return merged
        is_joint_of_several = len(kept) and not query.model.is_plain
        if query.task not in ("marginals", "log_z", "sample") or is_joint_of_several:
            return None
        from fgraph.solvers.auto.wide import by_contraction

        return by_contraction(query, ask, self.limits(query))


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


def _is_worth_cheap_tries(query: Query) -> bool:
    is_moderate = len(query.model.structure.scope) <= _MOST_LINKS_TRIED
    return query.task == "most_probable" and query.model.is_plain and is_moderate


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
        if _affordable(plan, limits, True).all():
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


def _affordable(plan: ExactPlan, limits: Limits, keeps_messages: bool) -> Array:
    """The cheapest components that fit the limits together."""
    orders, memory = plan.orders, plan.memory(keeps_messages)
    room = limits.memory - plan.other_bytes
    entries = np.where(orders.is_complete, orders.entries, np.inf)
    if entries.sum() <= limits.entries and memory.sum() <= room:
        return np.ones(len(entries), bool)
    ranked = np.argsort(entries, kind="stable")
    is_easy = np.empty(len(ranked), bool)
    is_easy[ranked] = (entries[ranked].cumsum() <= limits.entries) & (
        memory[ranked].cumsum() <= room
    )
    return is_easy


def _affordable_together(plan: ExactPlan, limits: Limits) -> Array:
    """Divides a union into runs of parts that fit the limits, and lone ones; gives their firsts."""
    orders, parts = plan.orders, plan.original.structure.parts
    assert parts is not None
    members = plan.lowered.original_variables(orders.order[orders.start[:-1]])
    part_of = np.searchsorted(parts.variable_start, members, side="right") - 1
    shares = np.maximum(orders.entries / limits.entries, plan.memory(True) / limits.memory)
    shares = np.where(orders.is_complete, shares, 1)
    shares = np.bincount(part_of, shares, len(parts.variable_start) - 1).clip(max=1)
    halves, is_lone = np.floor(2 * shares.cumsum()), shares > 0.5
    firsts = np.flatnonzero(np.append(True, (np.diff(halves) > 0) | is_lone[:-1]))
    return firsts if len(firsts) > 1 else np.arange(len(shares))


def _in_two_parts(query: Query, plan: ExactPlan, is_easy: Array, limits: Limits) -> Answer:
    model, orders, reduced = query.model, plan.orders, plan.reduced
    is_easy, hard_variable, hard_factor, hard_piece = _hard_side(plan, is_easy)
    if (hard_piece & ~reduced.active).any():  # part of a hard logical factor was summed out
        return _approximate(query)
    easy = Selection(
        np.where(hard_variable, np.int32(0), reduced.size),
        reduced.active & ~hard_piece,
        orders.order[~hard_variable[orders.order]],
    )
    exact = answer_exactly(query, Elimination(plan, easy, limits.memory), limits)
    hard_variable = hard_variable[: len(model.structure.n_states)]
    rest_model = _rest(plan, hard_variable, hard_factor)

    def offer(states: Array | None, bound: float) -> None:
        if states is not None and exact.states is not None:
            states = np.where(hard_variable, states[: len(hard_variable)], exact.states[0])
        query.offer(states, bound + exact.value.item() if bound < math.inf else bound)

    on_offer = offer if query.on_offer else None
    own = dataclasses.replace(query, model=rest_model, on_offer=on_offer)
    if query.initial_states is not None:
        is_pinned = _is_pinned(plan, hard_variable)
        own.initial_states = np.where(is_pinned, np.int32(0), query.initial_states)
    rest = _approximate(own)
    rest.solver = f"{exact.solver} + {rest.solver}"
    rest.value, rest.lower_bound, rest.upper_bound = (
        np.where(exact.value > -np.inf, part, 0) + exact.value
        for part in (rest.value, rest.lower_bound, rest.upper_bound)
    )
    rest.updates = rest.updates + exact.updates
    rest.culprit = np.where(exact.culprit >= 0, exact.culprit, rest.culprit)
    if rest.marginals is not None and exact.marginals is not None:
        is_exact = np.repeat(~hard_variable, model.structure.n_states)
        np.copyto(rest.marginals, exact.marginals, where=is_exact)
        easy_model = with_factors(model, np.flatnonzero(~hard_factor))
        easy_model = easy_model._replace(
            allowed=_within_reduction(plan, np.zeros_like(hard_variable))
        )
        easy_factors = ExactFactors(easy_model, query.asked, limits, query.threads)
        rest.state = Split(hard_factor, easy_factors, rest.state)
    if rest.states is not None and exact.states is not None:
        np.copyto(rest.states, exact.states, where=~hard_variable)
    return rest


def _hard_side(plan: ExactPlan, is_easy: Array) -> tuple[Array, Array, Array, Array]:
    """The easy components, and the hard variables, original factors and lowered factors.

    The pieces of one logical factor stay together, even if fixed variables part them.
    """
    structure, orders = plan.lowered.model.structure, plan.orders
    n_pieces = len(structure.kind)
    origin = np.arange(n_pieces) if plan.lowered.origin is None else plan.lowered.origin
    piece_of = np.repeat(np.arange(n_pieces), np.diff(structure.scope_start))
    component = np.full(len(structure.n_states), len(is_easy))
    component[orders.order] = np.repeat(np.arange(len(is_easy)), np.diff(orders.start))
    is_hard = np.append(~is_easy, False)
    while True:
        hard_factor = np.zeros(len(plan.original.structure.kind), bool)
        touches = is_hard[component[structure.scope]] & plan.reduced.active[piece_of]
        hard_factor[origin[piece_of[touches]]] = True
        hard_piece = hard_factor[origin]
        before = is_hard.sum()
        is_hard[component[structure.scope[hard_piece[piece_of]]]] = True
        is_hard[-1] = False
        if is_hard.sum() == before:
            return ~is_hard[:-1], is_hard[component], hard_factor, hard_piece


def _rest(plan: ExactPlan, hard_variable: Array, hard_factor: Array) -> Model:
    """The hard factors, with every other variable pinned so that it adds nothing."""
    model, key = plan.original, hard_factor.tobytes()
    rest = with_factors(model, np.flatnonzero(hard_factor))
    earlier = model.structure.recall(key)
    if earlier is None:
        model.structure.remember(key, rest.structure)
    allowed = _within_reduction(plan, _is_pinned(plan, hard_variable))
    return rest._replace(structure=earlier or rest.structure, allowed=allowed)


def _is_pinned(plan: ExactPlan, hard_variable: Array) -> Array:
    is_pinned: Array = ~hard_variable & (plan.reduced.size[: len(hard_variable)] != 1)
    return is_pinned


def _within_reduction(plan: ExactPlan, is_pinned: Array) -> Array:
    """The evidence, less the states that the reduction ruled out; pinned variables get state 0."""
    model = plan.original
    n, start = len(is_pinned), model.structure.state_start
    owner = np.repeat(np.arange(n), model.structure.n_states)
    rank = np.arange(start[-1]) - start[owner]
    is_left = states_that_are_left(model, plan.reduced)
    allowed = is_left if model.allowed is None else is_left & model.allowed
    found: Array = np.where(is_pinned[owner], rank == 0, allowed)
    return found


@dataclasses.dataclass
class Split(State):
    """The states of the two solvers that shared a model."""

    is_hard: Array  # per factor
    easy: State
    hard: State

    def warm_start(self, form: str) -> Any:
        return self.hard.warm_start(form)

    def factor_marginals(
        self, factors: Array, shape: tuple[int, ...], weights: Array | None
    ) -> Array:
        is_hard, found = self.is_hard[factors], []
        for side, state in ((False, self.easy), (True, self.hard)):
            ids = (np.cumsum(self.is_hard == side) - 1)[factors[is_hard == side]]
            if len(ids):
                own = None if weights is None else weights[..., is_hard == side]
                found.append(state.factor_marginals(ids, shape, own))
        tables: Array = np.concatenate(found, axis=1)
        if weights is not None:
            tables = tables.sum(axis=1, keepdims=True)
        else:
            tables = tables[:, np.argsort(np.argsort(is_hard, kind="stable"))]
        return tables

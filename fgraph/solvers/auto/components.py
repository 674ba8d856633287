"""Shares a graph's components between the junction tree and another method."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fgraph._support.types import Array
from fgraph.graph.model import Model
from fgraph.solvers.base import Answer, Query, State
from fgraph.solvers.exact.elimination import (
    Elimination,
    ExactPlan,
    Limits,
    Selection,
    states_that_are_left,
)
from fgraph.solvers.exact.junction_tree import (
    ExactFactors,
    answer_exactly,
)
from fgraph.solvers.rewriting import with_factors


def affordable(plan: ExactPlan, limits: Limits, keeps_messages: bool) -> Array:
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


def affordable_together(plan: ExactPlan, limits: Limits) -> Array:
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


def in_two_parts(
    query: Query,
    plan: ExactPlan,
    is_easy: Array,
    limits: Limits,
    approximate: Callable[[Query], Answer],
) -> Answer:
    model, orders, reduced = query.model, plan.orders, plan.reduced
    is_easy, hard_variable, hard_factor, hard_piece = _hard_side(plan, is_easy)
    if (hard_piece & ~reduced.active).any():  # part of a hard logical factor was summed out
        return approximate(query)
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
    rest = approximate(own)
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

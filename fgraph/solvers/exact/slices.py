"""A tree of products as a list of steps, and running it on one slice of a network.

A slice fixes the states of a few variables. Going up the tree gives its share of Z. Coming down,
each node gets its *environment*: the product of all the leaves outside it. A leaf times its
environment is the marginal of its variables.
"""

import bisect
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fgraph._native.tensors import Tensor
from fgraph._support.types import Array
from fgraph.solvers import costs
from fgraph.solvers.exact.network import Network, Scope
from fgraph.solvers.exact.product_trees import Pairs, node_scopes

_SMALLEST_PLACED = 4096  # entries; smaller tensors are left to NumPy's allocator
_DRAWN_AT_ONCE = 2**18  # terms


class Step(NamedTuple):
    out: int
    left: int
    right: int
    variables: list[int]
    axes: Array  # per variable: its size, and its stride in each of the three tensors
    entries: int
    seconds: float


class Sums(NamedTuple):
    """Over some slices."""

    log_z: float
    log_loss: float  # the most that underflow has taken from Z, or from an entry of Z * marginals
    marginals: Array | None  # the tables of the wanted leaves, end to end

    def plus(self, other: "Sums") -> "Sums":
        log_z, log_loss = np.logaddexp(self[:2], other[:2]).tolist()
        parts = [
            own.marginals * math.exp(own.log_z - log_z)
            for own in (self, other)
            if own.marginals is not None
        ]
        return Sums(log_z, log_loss, np.sum(parts, axis=0) if parts else None)


NOTHING = Sums(-math.inf, -math.inf, None)


class Program:
    """The first `n_wanted` leaves get marginals. With `keeps_products`, it can draw samples."""

    def __init__(
        self, network: Network, pairs: Pairs, sliced: Scope, n_wanted: int, keeps_products: bool
    ) -> None:
        self.network, self.sliced, self.size = network, sliced, network.size.tolist()
        self.n_slices, n = math.prod(self.size[v] for v in sliced), len(network.scopes)
        scopes = node_scopes([tuple({*own} - {*sliced}) for own in network.scopes], pairs)
        # With the longest-lived variables fastest, products mostly keep their inputs' layout.
        last_use = {v: (i, v) for i, pair in enumerate(pairs) for v in scopes[pair[0]]}
        self._rank = {v: i for i, v in enumerate(sorted(last_use, key=last_use.__getitem__))}
        self.scopes = [sorted(scope, key=self._rank.__getitem__) for scope in scopes]
        self.steps = [self._step(n + i, *pair) for i, pair in enumerate(pairs)]
        self.root = len(scopes) - 1
        self.results = self._add_way_down(pairs, n_wanted)
        self.seconds = sum(step.seconds for step in self.steps)
        self._place_tensors(keeps_products)

    def _step(self, out: int, left: int, right: int) -> Step:
        variables = sorted({*self.scopes[left], *self.scopes[right]}, key=self._rank.__getitem__)
        rows = {v: [self.size[v], 0, 0, 0] for v in variables}
        entries = [1, 1, 1]
        for i, node in enumerate((out, left, right)):
            for v in reversed(self.scopes[node]):
                rows[v][i + 1], entries[i] = entries[i], entries[i] * self.size[v]
        seconds = costs.SECONDS_PER_PRODUCT + costs.SECONDS_PER_PRODUCT_ENTRY * sum(entries)
        seconds += costs.SECONDS_PER_PRODUCT_TERM * math.prod(self.size[v] for v in variables)
        axes = np.array([*rows.values()], np.int64).reshape(-1, 4)
        return Step(out, left, right, variables, axes, entries[0], seconds)

    def _add_way_down(self, pairs: Pairs, n_wanted: int) -> list[int]:
        """Gives the nodes of the wanted marginals."""

        def product(like: int, left: int, right: int) -> int:
            self.scopes.append(self.scopes[like])
            self.steps.append(self._step(len(self.scopes) - 1, left, right))
            return len(self.scopes) - 1

        n = len(self.network.scopes)
        is_needed = [leaf < n_wanted for leaf in range(n)]
        for a, b in pairs:
            is_needed.append(is_needed[a] or is_needed[b])
        environment: dict[int, int] = {}
        for node in reversed(range(n, n + len(pairs))):
            for own, other in (pairs[node - n], pairs[node - n][::-1]):
                if is_needed[own]:
                    is_top = node == self.root
                    environment[own] = other if is_top else product(own, environment[node], other)
        return [product(leaf, leaf, environment[leaf]) for leaf in range(n_wanted)]

    def _place_tensors(self, keeps_products: bool) -> None:
        """Each large one gets the first gap that fits, in memory that all slices reuse."""
        last_step = {node: i for i, step in enumerate(self.steps) for node in step[1:3]}
        self.dead: list[list[int]] = [[] for _ in self.steps]
        for node, i in () if keeps_products else last_step.items():
            self.dead[i].append(node)
        self.places: dict[int, tuple[int, int]] = {}
        taken: list[tuple[int, int]] = []
        for step, dead in zip(self.steps, self.dead, strict=True):
            if step.entries >= _SMALLEST_PLACED:
                at = taken[-1][1] if keeps_products and taken else 0
                for first, end in () if keeps_products else taken:
                    if at + step.entries <= first:
                        break
                    at = end
                self.places[step.out] = at, at + step.entries
                bisect.insort(taken, self.places[step.out])
            for node in self.places.keys() & dead:
                taken.remove(self.places[node])
        self.room = max((end for _, end in self.places.values()), default=0)

    def seconds_to_draw(self, n: int) -> float:
        """Beyond those for the products."""
        cases = (min(n, self.n_slices * step.entries) for step in self.steps)
        terms = (step.axes[step.axes[:, 1] == 0, 0].prod(dtype=float) for step in self.steps)
        seconds = costs.SECONDS_PER_DRAWN_TERM * sum(map(operator.mul, cases, terms)) if n else 0
        return float(seconds + costs.SECONDS_PER_DRAWN_STATE * n * len(self._rank))

    def states_of(self, number: int) -> dict[int, int]:
        """The sliced variables' states in one slice."""
        states = {}
        for v in self.sliced:
            number, states[v] = divmod(number, self.size[v])
        return states

    def view(self, leaf: int, table: Array, states: dict[int, int]) -> Array:
        """The part of a leaf's table that a slice uses, with its axes as the steps expect them."""
        scope = self.network.scopes[leaf]
        left = [v for v in scope if v not in states]
        part = table[*(states.get(v, slice(None)) for v in scope), ...]
        return part.transpose([left.index(v) for v in self.scopes[leaf]])


class Worker:
    """Runs slices one after another. `report` gets the estimated seconds of work as it begins."""

    def __init__(self, program: Program, threads: int, report: Callable[[float], None]) -> None:
        self.program, self.threads, self.report = program, threads, report
        self.memory = np.empty(program.room)
        network, states = program.network, program.states_of(0)
        self.leaves = {leaf: self._leaf(leaf, states) for leaf in range(len(network.scopes))}
        self.cut = [leaf for leaf, scope in enumerate(network.scopes) if states.keys() & scope]

    def _leaf(self, leaf: int, states: dict[int, int]) -> Tensor:
        return Tensor.of_logs(self.program.view(leaf, self.program.network.logs[leaf], states))

    def _run(self, states: dict[int, int]) -> dict[int, Tensor] | None:
        """The tensors that are left at the end, or None if the slice is impossible."""
        program, done = self.program, 0.0
        found = self.leaves | {leaf: self._leaf(leaf, states) for leaf in self.cut}
        for step, dead in zip(program.steps, program.dead, strict=True):
            self.report(step.seconds)
            done += step.seconds
            place = program.places.get(step.out)
            out = self.memory[slice(*place)] if place else np.empty(step.entries)
            new = found[step.left].times(
                found[step.right], step.axes, out, self.threads, self._poll
            )
            if new.log_peak == new.log_loss == -math.inf:
                self.report(program.seconds - done)
                return None
            found[step.out] = new
            for node in dead:
                del found[node]
        return found

    def _poll(self, *_: float) -> None:
        self.report(0.0)

    def sums(self, numbers: Sequence[int]) -> Sums:
        return functools.reduce(Sums.plus, map(self._sums_of_slice, numbers))

    def _sums_of_slice(self, number: int) -> Sums:
        program, states = self.program, self.program.states_of(number)
        if (found := self._run(states)) is None:
            return NOTHING
        log_z = found[program.root].log_peak
        log_loss = max(found[node].log_loss for node in (program.root, *program.results))
        if not program.results or log_z == -math.inf:
            return Sums(log_z, log_loss, None)
        tables = [np.zeros(logs.shape) for logs in program.network.logs[: len(program.results)]]
        for leaf, node in enumerate(program.results):
            part, data = program.view(leaf, tables[leaf], states), found[node].data
            part[...] = data.reshape(part.shape) / (data.sum() or 1)
        return Sums(log_z, log_loss, np.concatenate(tables, axis=None))

    def draw(self, number: int, n: int, seed: Sequence[int]) -> tuple[Sums, Array]:
        """Also `n` samples of the slice, as ranks among the states that are left."""
        program, states = self.program, self.program.states_of(number)
        ranks, rng = np.zeros((len(program.size), n), np.int32), np.random.default_rng(seed)
        ranks[list(states)] = np.array([*states.values()], np.int32)[:, None]
        if (found := self._run(states)) is None:
            return NOTHING, ranks.T
        for step in reversed(program.steps):
            if not step.axes[:, 1].all():
                _draw_summed(step, found[step.left], found[step.right], ranks, rng.random(n))
                self._poll()
        return Sums(found[program.root].log_peak, found[program.root].log_loss, None), ranks.T


def _draw_summed(step: Step, left: Tensor, right: Tensor, ranks: Array, uniforms: Array) -> None:
    """Draws the variables that a step sums over, given those of its product."""
    is_summed, variables = step.axes[:, 1] == 0, np.array(step.variables)
    offsets = step.axes[~is_summed, 1:].T @ ranks[variables[~is_summed]]
    _, first, case_of = np.unique(offsets[0], return_index=True, return_inverse=True)
    terms = np.zeros((2, 1), np.int64)
    for size, _, *strides in step.axes[is_summed].tolist():
        terms = (terms[:, :, None] + np.outer(strides, range(size))[:, None]).reshape(2, -1)
    n_terms, chosen = terms.shape[1], np.zeros(len(uniforms), np.intp)
    at_once = max(_DRAWN_AT_ONCE // n_terms, 1)
    for start in range(0, len(first), at_once):
        at = offsets[1:, first[start : start + at_once], None] + terms[:, None]
        totals = np.cumsum(left.data[at[0]] * left.scale * (right.data[at[1]] * right.scale), 1)
        own = np.flatnonzero((start <= case_of) & (case_of < start + at_once))
        rows, term = case_of[own] - start, np.zeros(len(own), np.intp)
        targets = uniforms[own] * totals[rows, -1]
        for bit in reversed(range((n_terms - 1).bit_length())):  # a binary search in each row
            further = np.minimum(term + (1 << bit), n_terms - 1)
            term = np.where(totals[rows, further - 1] <= targets, further, term)
        chosen[own] = term
    ranks[variables[is_summed]] = np.unravel_index(chosen, step.axes[is_summed, 0])

"""A model as weighted clauses over Booleans, numbered as in `core/counting/clauses.pxi`."""

from typing import NamedTuple

import numpy as np

from fgraph._native import storage
from fgraph._native.counting import cubes_of
from fgraph._support.types import Array
from fgraph.factors.kinds import DISTANCES
from fgraph.solvers.exact.elimination import ExactPlan

TRUE, FALSE = 0, 1  # the literals of Boolean 0
_MOST_BOOLEANS = 20_000  # beyond this, planning a search takes too long


class Lists(NamedTuple):
    """Lists of int32 laid end to end."""

    start: Array
    items: Array

    @classmethod
    def of(cls, lengths: Array, items: Array) -> "Lists":
        return cls(storage.starts(lengths), np.ascontiguousarray(items, np.int32))

    @classmethod
    def by_key(cls, keys: Array, items: Array, n_keys: int) -> "Lists":
        return cls.of(np.bincount(keys, minlength=n_keys), items[np.argsort(keys, kind="stable")])

    @classmethod
    def joined(cls, *parts: "Lists") -> "Lists":
        lengths = np.concatenate([part.lengths for part in parts])
        return cls.of(lengths, np.concatenate([part.items for part in parts]))

    @property
    def lengths(self) -> Array:
        return np.diff(self.start)

    @property
    def owners(self) -> Array:
        """For each item, the number of its list."""
        return np.repeat(np.arange(len(self.start) - 1), self.lengths)

    def where(self, is_kept: Array) -> "Lists":
        return Lists.of(self.lengths[is_kept], self.items[np.repeat(is_kept, self.lengths)])


class Formula(NamedTuple):
    """Z = exp(constant) * the sum, over the truth values that break no hard clause, of
    exp(the weights of the true literals + the weights of the broken soft clauses)."""

    hard: Lists
    soft: Lists  # of two or more literals
    soft_weight: Array
    weight: Array  # per literal
    constant: float
    state_literals: Array  # for each state of the model, the literal that says that it holds

    @property
    def n_booleans(self) -> int:
        return len(self.weight) // 2

    @property
    def unbound_weight(self) -> Array:
        """What each Boolean adds to log Z if no clause binds it."""
        found: Array = np.logaddexp(self.weight[::2], self.weight[1::2])
        return found

    @property
    def unbound_chance(self) -> Array:
        """Each literal's probability if no clause binds its Boolean."""
        found: Array = np.exp(self.weight - self.unbound_weight.repeat(2))
        return found

    def substituted(self, literals: Array) -> "Formula":
        """With each literal replaced by one that is the same in every solution."""
        n = literals.max() // 2 + 1
        hard, _ = _cleaned(self.hard, literals)
        soft, is_kept = _cleaned(self.soft, literals)
        return _gathered(
            hard,
            soft,
            self.soft_weight[is_kept],
            np.bincount(literals, self.weight, 2 * n),
            self.constant,
            literals[self.state_literals],
        )

    def states(self, phases: Array, state_start: Array) -> Array:
        """The first variables' states, given whether each Boolean is false in each sample."""
        literals, first = self.state_literals[: state_start[-1]], state_start[:-1]
        rank = np.arange(len(literals), dtype=np.int32) - first.repeat(np.diff(state_start))
        holds = phases[:, literals >> 1] == (literals & 1).astype(bool)
        found: Array = np.add.reduceat(holds * rank.astype(np.int32), first, 1, np.int32)
        return found


def _cleaned(clauses: Lists, literals: Array) -> tuple[Lists, Array]:
    """The substituted clauses that can still be broken, and which ones they are."""
    count, n = len(clauses.start) - 1, len(literals)
    owners, items = np.divmod(np.unique(clauses.owners * n + literals[clauses.items]), n)
    is_kept = np.ones(count, bool)
    is_kept[owners[items == TRUE]] = False
    is_kept[owners[1:][(owners[1:] == owners[:-1]) & (items[1:] == items[:-1] ^ 1)]] = False
    return Lists.by_key(owners[items != FALSE], items[items != FALSE], count).where(
        is_kept
    ), is_kept


def _gathered(
    hard: Lists, soft: Lists, gains: Array, weight: Array, constant: float, state_literals: Array
) -> Formula:
    """Short soft clauses become weights of literals, or constants."""
    lengths = soft.lengths
    units = np.bincount(soft.where(lengths == 1).items ^ 1, gains[lengths == 1], len(weight))
    return Formula(
        Lists.joined(Lists.of(np.ones(1, int), np.array([TRUE])), hard),
        soft.where(lengths > 1),
        gains[lengths > 1],
        np.add(weight, units, dtype=float),
        constant + float(gains[lengths == 0].sum()),
        state_literals,
    )


def formula_of(plan: ExactPlan, most_clauses: float) -> Formula | None:
    """None if it would be too long. A variable with over two states has a Boolean for each."""
    model, reduced = plan.lowered.model, plan.reduced
    distances = model.structure.factors_of(*DISTANCES)
    model = model._replace(values=model.expanded_values(distances[reduced.active[distances]]))
    size, state_start = reduced.size, model.structure.state_start
    n_own = np.where(size > 2, size, size == 2)
    if n_own.sum() > _MOST_BOOLEANS or (n_own * (n_own - 1.0)).sum() / 2 > most_clauses:
        return None
    first, left = 1 + storage.starts(n_own), Lists.of(size, np.empty(0))
    owner = left.owners
    rank = np.arange(len(owner)) - left.start[owner]
    own = np.where(size[owner] == 2, 2 * first[owner] + 1 - rank, 2 * (first[owner] + rank))
    literals = np.full(state_start[-1], FALSE, np.int32)
    states = state_start[owner] + reduced.state_map[state_start[owner] + rank]
    literals[states] = np.where(size[owner] == 1, TRUE, own)
    found = cubes_of(model, reduced, literals, int(most_clauses))
    if found is None:
        return None
    usual, items, lengths, factors, places = found
    tables, cubes = model.values.common, Lists.of(lengths, items)
    gains = tables.data[tables.start[model.values.table_of[factors]] + places] - usual[factors]
    is_soft = gains > -np.inf
    choices = Lists.of(size, own).where(size > 2)
    return _gathered(
        Lists.joined(cubes.where(~is_soft), choices, _exclusions(choices)),
        cubes.where(is_soft),
        gains[is_soft],
        np.zeros(2 * first[-1]),
        float(usual.sum() + reduced.dropped_log.sum()),
        literals,
    )


def _exclusions(choices: Lists) -> Lists:
    """No two literals of a list are true."""
    after = choices.start[choices.owners + 1] - np.arange(len(choices.items)) - 1
    later = storage.take_ranges(choices.items, np.arange(len(after)) + 1, after)
    pairs = np.column_stack([choices.items.repeat(after), later]) ^ 1
    return Lists.of(np.full(len(pairs), 2), pairs.ravel())

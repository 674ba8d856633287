"""A formula laid out for the search, and the order in which its Booleans are decided."""

import numpy as np

from fgraph._native.elimination import Orderer
from fgraph._support.types import Array
from fgraph.graph.model import Structure
from fgraph.solvers import costs
from fgraph.solvers.budget import Budget
from fgraph.solvers.counting.formula import Formula, Lists


class Indexes:
    """The kernels' `Clauses`, `Splitter` and `Counter` explain these arrays."""

    def __init__(self, formula: Formula, rank: Array) -> None:
        n, hard, lengths = formula.n_booleans, formula.hard, formula.hard.lengths
        self.rank, self.units = rank.astype(np.int32), hard.where(lengths == 1).items
        pairs = hard.where(lengths == 2).items.reshape(-1, 2).astype(np.int64)
        first, second = np.divmod(np.unique(pairs * 2 * n + pairs[:, ::-1]), 2 * n)
        self.implied = Lists.by_key(first ^ 1, second, 2 * n)
        words, which = np.unique((first >> 1) * n + (second >> 7), return_inverse=True)
        self.paired_words = Lists.by_key(*np.divmod(words, n), n)
        self.paired_bits = np.zeros(len(words), np.int64)
        np.bitwise_or.at(self.paired_bits, which, 1 << (second >> 1) % 64)
        self.long_clauses = long = Lists.joined(hard.where(lengths > 2), formula.soft)
        self.n_hard, soft = np.count_nonzero(lengths > 2), formula.soft
        self.long_clauses_of = Lists.by_key(long.items >> 1, long.owners, n)
        self.weighted_clauses_of = Lists.by_key(soft.items, soft.owners + self.n_hard, 2 * n)
        self.clause_weight = np.append(np.zeros(self.n_hard), formula.soft_weight)
        self.weight = np.append(formula.weight, formula.unbound_weight)
        n_numbers = 2 * (n + len(self.clause_weight))
        self.random = np.random.default_rng(0).integers(-(2**63), 2**63, n_numbers)


def ranks(formula: Formula, budget: Budget) -> Array:
    """Each Boolean's depth in a junction tree that hangs from its middle clique.

    Deciding them by depth splits the formula early and evenly, as in Korhonen and Järvisalo's
    SharpSAT-TD.
    """
    n, clauses = formula.n_booleans, Lists.joined(formula.hard, formula.soft)
    sizes, is_active = np.full(n, 2, np.int32), np.ones(len(clauses.lengths), bool)
    structure = Structure(n_states=sizes, scope_start=clauses.start, scope=clauses.items >> 1)
    limits = budget.work_left(costs.SECONDS_PER_RANKING_WORK), budget.clock_left
    order = Orderer(structure, sizes, is_active).within(1e300, np.ones(n), 0, *limits)
    order = np.append(order, np.setdiff1d(np.arange(n), order))  # those in enormous cliques
    position = np.argsort(order)
    found: Array = np.array(_depths(*_cliques(clauses, position)))[position]
    return found


def _cliques(clauses: Lists, position: Array) -> tuple[list[int], list[int]]:
    """By position in the order: each clique as a set of bits, and its parent or -1."""
    n, places = len(position), position[clauses.items >> 1]
    firsts = np.minimum.reduceat(places, clauses.start[:-1])[clauses.owners]
    cliques, parents = [1 << i for i in range(n)], [-1] * n
    for edge in np.unique(firsts * n + places).tolist():
        cliques[edge // n] |= 1 << edge % n
    for i, clique in enumerate(cliques):
        if rest := clique ^ 1 << i:
            parents[i] = _lowest(rest)
            cliques[parents[i]] |= rest
    return cliques, parents


def _depths(cliques: list[int], parents: list[int]) -> list[int]:
    """Counts only the cliques that bring new Booleans."""
    n = len(cliques)
    below, children = [1] * n, [list[int]() for _ in range(n)]
    for i, parent in enumerate(parents):
        if parent >= 0:
            below[parent] += below[i]
            children[parent].append(i)
    depths, seen, waiting = [0] * n, 0, []
    for root in (i for i in range(n) if parents[i] < 0):
        middle = root
        while heavy := [child for child in children[middle] if 2 * below[child] > below[root]]:
            middle = heavy[0]
        waiting.append((middle, -1, 0))
    while waiting:
        i, came_from, depth = waiting.pop()
        fresh, seen = cliques[i] & ~seen, seen | cliques[i]
        depth += fresh > 0
        while fresh:
            depths[_lowest(fresh)], fresh = depth, fresh & fresh - 1
        waiting += [(k, i, depth) for k in (*children[i], parents[i]) if k not in (came_from, -1)]
    return depths


def _lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1

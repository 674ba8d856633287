"""The search for a cheap tree of products, and for the variables to slice it by."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fgraph._native import storage, tensors
from fgraph._support.types import Array
from fgraph.errors import TooLargeError
from fgraph.graph.model import Structure
from fgraph.solvers import costs
from fgraph.solvers.exact.elimination import QUICK_STAKE, hopeful_order
from fgraph.solvers.exact.network import Network, Scope
from fgraph.solvers.exact.product_trees import (
    Pairs,
    depth_first,
    flattened,
    free_products,
    node_scopes,
    tree_of_order,
)

_STAKE = 1e8  # clique entries that set the effort for the order that the search starts from
_FIRST_WORK = 4e4  # of annealing, for each tensor
_SEARCH_SHARE = 0.3  # of the time that the best tree would take
_HOPE = 100  # the factor that later runs are expected to gain at most, which falls with each
_TEMPERATURES = (0.5, 0.05), (0.1, 0.02), (0.06, 0.01)  # the first and the last of a run
_STEP_COST = 100  # entries that the annealer adds to each product, so that it ignores tiny ones
_FRAGMENTATION = 1.5


class Demand(NamedTuple):
    """What a tree is for, and what it may take."""

    seconds: float  # of one worker
    memory: float  # bytes, of one worker
    passes: int  # each as costly as the one for log Z; with more than one, all products are kept
    workers: int  # that take a slice each
    search_seconds: float
    check: Callable[..., None]  # is called during the search, and may end it with an error


class Tree:
    """A tree of products in which the `sliced` variables are fixed, and its cost for all slices."""

    def __init__(
        self, leaves: list[Scope], pairs: Pairs, size: Array, sliced: Scope, demand: Demand
    ) -> None:
        self.leaves, self.pairs, self.size, self.sliced = leaves, pairs, size, sliced
        self.demand, n = demand, len(leaves)
        self.scopes = node_scopes([tuple({*own} - {*sliced}) for own in leaves], pairs)
        self.nodes = flattened(self.scopes)
        self.products = flattened([tuple({*self.scopes[a], *self.scopes[b]}) for a, b in pairs])
        self.entries = storage.table_sizes(self.nodes[0], size[self.nodes[1]])
        self.terms = storage.table_sizes(self.products[0], size[self.products[1]])
        self.work = 2 * costs.SECONDS_PER_PRODUCT_ENTRY * self.entries.sum()
        self.work += costs.SECONDS_PER_PRODUCT_TERM * self.terms.sum()
        self.work += costs.SECONDS_PER_PRODUCT * 2 * n
        if demand.passes > 1:
            held = self.entries[n:].sum() + 3 * self.entries.max()
        else:
            freed = np.where(np.array(pairs) < n, 0, self.entries[pairs]).sum(axis=1)
            held = _FRAGMENTATION * (np.cumsum(self.entries[n:] - freed) + freed).max()
        self.memory = 8 * float(held)
        rounds = math.ceil(math.prod(size[list(sliced)].tolist()) / demand.workers)
        self.seconds = float(rounds * demand.passes * self.work)
        self.seconds += costs.SECONDS_PER_FRESH_BYTE * min(self.memory, demand.memory)

    def annealed(self, work: float, temperatures: tuple[float, float], seed: int) -> "Tree":
        inputs = tensors.annealed(
            np.array(self.pairs, np.int32),
            *self.nodes,
            self.size.astype(float),
            costs.SECONDS_PER_PRODUCT_TERM / costs.SECONDS_PER_PRODUCT_ENTRY,
            _STEP_COST,
            *temperatures,
            int(work),
            seed,
            self.demand.check,
        )
        return Tree(self.leaves, depth_first(inputs.tolist()), self.size, self.sliced, self.demand)

    def sliced_again(self) -> "Tree":
        """By the variable of the largest tensor that repeats the least work for what it saves."""
        spared = sum(
            np.bincount(variables, np.repeat(each * counts, np.diff(start)), len(self.size))
            for (start, variables), counts, each in (
                (self.nodes, self.entries, 2 * costs.SECONDS_PER_PRODUCT_ENTRY),
                (self.products, self.terms, costs.SECONDS_PER_PRODUCT_TERM),
            )
        )
        n = len(self.leaves)
        options = np.array(self.scopes[n + self.entries[n:].argmax()])
        size, repeated = self.size[options], 1 - np.asarray(spared)[options] / self.work
        chosen = options[np.argmin(np.log1p((size - 1) * repeated) / np.log(size))].item()
        return Tree(self.leaves, self.pairs, self.size, (*self.sliced, chosen), self.demand)

    @property
    def can_be_sliced(self) -> bool:
        return bool(self.entries[len(self.leaves) :].max() > 1)


def search_tree(network: Network, demand: Demand) -> tuple[Pairs, Scope, float]:
    """The products, the sliced variables and the seconds that they should take one worker."""
    _order(network.scopes, network.size, demand, QUICK_STAKE)  # a quick refusal, if it is hopeless
    pairs, core = free_products(network.scopes, network.size.tolist())
    tree = _fitted(_improved(first_tree([*core.values()], network.size, demand)))
    first = len(network.scopes) + len(pairs)
    number = [*core, *range(first, first + len(tree.pairs))]
    return pairs + [(number[a], number[b]) for a, b in tree.pairs], tree.sliced, tree.seconds


def first_tree(leaves: list[Scope], size: Array, demand: Demand) -> Tree:
    pairs = tree_of_order(leaves, _order(leaves, size, demand, _STAKE))
    return Tree(leaves, depth_first(pairs), size, (), demand)


def _order(leaves: list[Scope], size: Array, demand: Demand, stake: float) -> Array:
    """An order of elimination, unless the graph is too wide to be worth any more time."""
    start, scope = flattened(leaves)
    structure = Structure(n_states=size, scope_start=start, scope=scope)
    is_active, seconds = np.ones(len(start) - 1, bool), demand.seconds * demand.workers
    if (order := hopeful_order(structure, size, is_active, seconds, stake)) is None:
        raise TooLargeError("the graph is far too dense for exact inference")
    return order


def _improved(best: Tree) -> Tree:
    """Anneals for longer and longer, while the best tree's cost justifies that."""
    demand, spent, hope = best.demand, 0.0, _HOPE
    seconds = _FIRST_WORK * len(best.leaves) * costs.SECONDS_PER_ROTATION_WORK
    seconds = min(seconds, demand.search_seconds / 2)
    for run in itertools.count():
        worth = min(_SEARCH_SHARE * best.seconds / demand.workers, demand.search_seconds)
        if spent + seconds >= worth or (
            run and best.seconds > hope * demand.seconds * demand.workers
        ):
            break
        temperatures = _TEMPERATURES[run % len(_TEMPERATURES)]
        tree = best.annealed(seconds / costs.SECONDS_PER_ROTATION_WORK, temperatures, run)
        best = min(best, tree, key=lambda own: own.seconds)
        spent, seconds, hope = spent + seconds, 1.5 * seconds, hope**0.7
    return best


def _fitted(tree: Tree) -> Tree:
    """Slices until the memory suffices, and on while that saves time."""
    demand = tree.demand
    while tree.can_be_sliced and tree.seconds <= demand.seconds * demand.workers:
        demand.check()
        finer = tree.sliced_again()
        if tree.memory <= demand.memory and finer.seconds >= tree.seconds:
            break
        if finer.seconds > 1.05 * tree.seconds:
            work = 0.01 * finer.seconds / costs.SECONDS_PER_ROTATION_WORK
            work = min(work, _FIRST_WORK * len(tree.leaves))
            finer = finer.annealed(work, _TEMPERATURES[-1], len(tree.sliced))
        tree = finer
    return tree

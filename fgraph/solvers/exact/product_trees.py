"""Trees of pairwise products. Nodes are numbered leaves first, and a product after its inputs."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from fgraph._native import storage
from fgraph._support.types import Array
from fgraph.solvers.exact.network import Scope

Pairs = list[tuple[int, int]]  # the inputs of each product

_MOST_PARTNERS = 8  # that are tried for each variable of a tensor


def node_scopes(leaves: Sequence[Scope], pairs: Pairs) -> list[Scope]:
    """A product sums over the variables that no other part of the tree has."""
    total = Counter(itertools.chain.from_iterable(leaves))
    counts = [dict.fromkeys(scope, 1) for scope in leaves]
    for a, b in pairs:
        own = counts[a].copy()
        for v, count in counts[b].items():
            own[v] = own.get(v, 0) + count
            if own[v] == total[v]:
                del own[v]
        counts.append(own)
    return [tuple(own) for own in counts]


def flattened(scopes: Sequence[Scope]) -> tuple[Array, Array]:
    """Where each scope starts, and their variables."""
    start = storage.starts(np.array([len(scope) for scope in scopes], np.int64))
    return start, np.fromiter(itertools.chain.from_iterable(scopes), np.int32, start[-1])


def depth_first(inputs: Sequence[Sequence[int]]) -> Pairs:
    """Sorts products, of which the root is last, so that few are alive at once."""
    n_leaves = len(inputs) + 1
    visited, waiting = [], [2 * n_leaves - 2]
    while waiting:
        if (node := waiting.pop()) >= n_leaves:
            visited.append(node)
            waiting += inputs[node - n_leaves]
    number = list(range(2 * n_leaves - 1))
    for i, node in enumerate(reversed(visited)):
        number[node] = n_leaves + i
    own = (inputs[node - n_leaves] for node in reversed(visited))
    return [(number[a], number[b]) for a, b in own]


def free_products(leaves: Sequence[Scope], size: list[int]) -> tuple[Pairs, dict[int, Scope]]:
    """Products that are no larger than one of their inputs, and the nodes that are then left."""
    left = {node: set(scope) for node, scope in enumerate(leaves)}
    holders: dict[int, set[int]] = defaultdict(set)
    for node, scope in left.items():
        for v in scope:
            holders[v].add(node)
    entries = [math.prod(size[v] for v in scope) for scope in leaves]
    pairs: Pairs = []
    waiting = list(left)
    for a in waiting:
        near = (itertools.islice(holders[v], _MOST_PARTNERS) for v in left.get(a, ()))
        for b in set(itertools.chain.from_iterable(near)) - {a}:
            scope = left[a] ^ left[b] | {v for v in left[a] & left[b] if len(holders[v]) > 2}
            if (own := math.prod(size[v] for v in scope)) <= max(entries[a], entries[b]):
                for v in left.pop(a) | left.pop(b):
                    holders[v] -= {a, b}
                for v in scope:
                    holders[v].add(len(entries))
                left[len(entries)] = scope
                waiting.append(len(entries))
                entries.append(own)
                pairs.append((a, b))
                break
    return pairs, {node: tuple(scope) for node, scope in left.items()}


def tree_of_order(leaves: Sequence[Scope], order: Array) -> Pairs:
    """Variable elimination, in which each bucket is multiplied up in halves."""
    position = {v: i for i, v in enumerate(order.tolist())}
    buckets: list[list[tuple[int, int, set[int]]]] = [[] for _ in range(len(order) + 1)]
    pairs: Pairs = []

    def wait(node: int, scope: set[int]) -> None:
        buckets[min(scope, default=-1)].append((max(scope, default=0), node, scope))

    for node, scope in enumerate(leaves):
        wait(node, {position[v] for v in scope})
    for i, bucket in enumerate(buckets):
        nodes = [node for _, node, _ in sorted(bucket)]
        while len(nodes) > 1:
            first, count = len(leaves) + len(pairs), len(nodes) // 2
            pairs += zip(nodes[::2], nodes[1::2], strict=False)
            nodes = [*range(first, first + count), *nodes[2 * count :]]
        if nodes and i < len(order):
            wait(nodes[0], set[int]().union(*(scope for _, _, scope in bucket)) - {i})
    return pairs

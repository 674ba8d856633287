"""The probes of `costs.py` for contraction and merging."""

import subprocess
import sys
from functools import partial

import numpy as np

import fgraph as fg
from fgraph._native.tensors import Tensor
from fgraph.solvers.auto.merging import solve_merged
from fgraph.solvers.base import Answer
from fgraph.solvers.exact.elimination import reduced_plan
from fgraph.solvers.exact.network import network_of
from fgraph.solvers.exact.product_trees import free_products
from fgraph.solvers.exact.slices import Program, Worker
from fgraph.solvers.exact.tree_search import Demand, first_tree, search_tree
from fgraph.threads import one_blas_thread

DEMAND = Demand(
    seconds=1e9, memory=1e9, passes=1, workers=1, search_seconds=0, check=lambda *_: None
)
NOTHING = np.empty(0, int)


def network(query):
    return network_of(reduced_plan(query.model, False, None, 1), NOTHING)


def worker(query, keeps_products=False):
    own = network(query)
    program = Program(own, *search_tree(own, DEMAND)[:2], 0, keeps_products)
    return Worker(program, 1, lambda _: None)


def product(m, n, k, units):
    """Of matrices, whose sides are powers of 2, as tensors on variables with two states."""
    axes = np.concatenate(
        [
            np.outer(2 ** np.arange(size.bit_length() - 1)[::-1], [0, *strides])
            + np.array([2, 0, 0, 0])
            for size, *strides in ([k, 0, m, n], [m, n, 1, 0], [n, 1, 0, 1])
        ]
    )
    left, right, out = *(Tensor.of_logs(np.zeros(k * size)) for size in (m, n)), np.ones(m * n)

    def job():
        with one_blas_thread():
            left.times(right, axes, out, 1, None)

    return job, units


def steps(query):
    own = worker(query)
    return partial(own.sums, [0]), len(own.program.steps)


def draws(query, n, units):
    return partial(worker(query, True).draw, 0, n, [0]), units


def rotations(query):
    own = network(query)
    leaves = [*free_products(own.scopes, own.size.tolist())[1].values()]
    tree = first_tree(leaves, own.size, DEMAND)
    return partial(tree.annealed, 3e7, (0.1, 0.02), 0), 3e7


def merging(query_of):
    g = fg.FactorGraph()
    g.add_factors(fg.grid_edges(g.add_variables(5000, 10)), potentials=np.eye(10))
    query = query_of(g)
    ends = partial(Answer.impossible, solver="none")
    return partial(solve_merged, query, ends, NOTHING), 5000 * 200


def probes(grid, query_of):
    def on_grid(side, k):
        return query_of(grid(side, k))

    loading = [sys.executable, "-c", "import fgraph._native.tensors"]
    return {
        "SECONDS_PER_PRODUCT": lambda: steps(on_grid(8, 2)),
        "SECONDS_PER_PRODUCT_ENTRY": lambda: product(2**22, 2, 2, 2**24),
        "SECONDS_PER_PRODUCT_TERM": lambda: product(1024, 1024, 1024, 2**30),
        "SECONDS_PER_FRESH_BYTE": lambda: (partial(np.ones, 2**24), 2**27),
        "SECONDS_PER_DRAWN_TERM": lambda: draws(on_grid(2, 200), 10_000, 10_000 * 200),
        "SECONDS_PER_DRAWN_STATE": lambda: draws(on_grid(8, 2), 10_000, 10_000 * 64),
        "SECONDS_PER_NETWORK": lambda: (partial(subprocess.run, loading, check=True), 1),
        "SECONDS_PER_NETWORK_LINK": lambda: (partial(worker, on_grid(12, 2)), 144 + 4 * 12 * 11),
        "SECONDS_PER_NETWORK_ENTRY": lambda: (partial(worker, on_grid(2, 500)), 4 * 500**2),
        "SECONDS_PER_ROTATION_WORK": lambda: rotations(on_grid(20, 2)),
        "SECONDS_PER_MERGED_ENTRY": lambda: merging(query_of),
    }

"""The probes of `costs.py` for counting by search."""

import math
from functools import partial

import numpy as np

import fgraph as fg
from fgraph.solvers.budget import Budget
from fgraph.solvers.costs import SECONDS_PER_RANKING_WORK
from fgraph.solvers.counting.counter import Counter, clauses_of
from fgraph.solvers.counting.equivalence import without_copies
from fgraph.solvers.counting.indexes import Indexes, ranks
from fgraph.solvers.sampling.clauses import _LARGEST_COUNTED, Softened


def random_clauses(n, n_clauses, arity=3):
    rng, g = np.random.default_rng(0), fg.FactorGraph()
    g.add_variables(n, 2)
    tables = np.arange(2**arity) != rng.integers(2**arity, size=(n_clauses, 1))
    scopes = [rng.choice(n, arity, replace=False) for _ in range(n_clauses)]
    g.add_factors(scopes, potentials=tables.reshape(-1, *[2] * arity))
    return g


def probes(query_of):
    def prepared(*shape):
        query = query_of(random_clauses(*shape), "log_z")
        return query, clauses_of(query, Budget(query, seconds=100))

    def counter(*shape):
        query, formula = prepared(*shape)
        return Counter(query, formula, Budget(query))

    def search():
        own = counter(150, 450)

        def job():
            search = own.search()
            search.allow(1e8, math.inf)
            search.count(150)

        return job, 1e8

    def covering():
        query, _ = prepared(100, 50, 12)
        return partial(clauses_of, query, Budget(query, seconds=100)), 50 * 2**12

    def planning():
        query, formula = prepared(2000, 2000, 2)
        return lambda: Indexes(formula, ranks(formula, Budget(query))), 2000

    def ranking():
        query, formula = prepared(3000, 6000)
        return partial(ranks, formula, Budget(query, seconds=5e7 * SECONDS_PER_RANKING_WORK)), 5e7

    def questions(n, units):
        query, formula = prepared(n, n // 4)
        return lambda: without_copies(formula, Budget(query)), units

    def annealing(shape, seconds, units):
        sampler = Softened(counter(*shape), None)
        own = sampler.shape_for(seconds)
        return partial(sampler.island, own, 0, 0, math.inf), units(own, sampler)

    def dive():
        own = counter(300, 750)
        search = own.search()
        search.allow(math.inf, math.inf)
        return partial(search.count, _LARGEST_COUNTED), len(own.formula.hard.items)

    return {
        "SECONDS_PER_COUNTING_WORK": search,
        "SECONDS_PER_COVERED_ENTRY": covering,
        "SECONDS_PER_CLAUSE": planning,
        # About 2 log2(n) solutions tell n free Booleans apart.
        "SECONDS_PER_RANKING_WORK": ranking,
        "SECONDS_PER_QUESTION": lambda: questions(16, 8),
        "SECONDS_PER_ASKED_BOOLEAN": lambda: questions(4096, 24 * 4096),
        "SECONDS_PER_FLIPPED_LITERAL": lambda: annealing(
            (300, 750), 0.2, lambda own, sampler: own.sweeps * own.size / 64 * 3 * 750
        ),
        "SECONDS_PER_FLIPPING_STAGE": lambda: annealing((8, 4), 0, lambda own, _: own.sweeps / 2),
        "SECONDS_PER_DIVED_LITERAL": dive,
    }

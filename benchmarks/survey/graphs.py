"""Seeded graphs of many shapes, as plain arrays from which each library builds its own."""

from typing import NamedTuple

import numpy as np

import fgraph as fg

N_HUBS = 8


class Spec(NamedTuple):
    n_states: np.ndarray
    unaries: list  # (variables, log-potentials) for each number of states
    factors: list  # (scopes, one table of log-potentials or one each) for each shape


def spec_of(n_states, scopes, shared=False, strength=0.5):
    rng = np.random.default_rng(1)
    counts = np.unique(n_states)
    ids = [np.flatnonzero(n_states == k) for k in counts]
    unaries = [(v, rng.normal(size=(len(v), k))) for v, k in zip(ids, counts, strict=True)]
    shapes, which = np.unique(n_states[scopes], axis=0, return_inverse=True)
    factors = []
    for i, shape in enumerate(shapes):
        own = scopes[which == i]
        factors.append((own, rng.normal(0, strength, shape if shared else (len(own), *shape))))
    return Spec(n_states, unaries, factors)


def random_scopes(n_variables, n_factors, arity):
    scopes = np.random.default_rng(2).integers(n_variables, size=(n_factors, arity))
    scopes = np.unique(np.sort(scopes), axis=0)
    return np.random.default_rng(3).permutation(scopes[(np.diff(scopes) > 0).all(axis=1)])


def random_graph(n, k=5):
    return spec_of(np.full(n, k), random_scopes(n, 3 * n, 2))


def mixed_states(n):
    return spec_of(np.random.default_rng(0).integers(2, 13, n), random_scopes(n, 2 * n, 2))


def higher_order(n):
    return spec_of(np.full(n, 3), random_scopes(n, n, 4))


def scale_free(n):
    import networkx as nx

    edges = np.array(nx.barabasi_albert_graph(n, 3, seed=0).edges)
    return spec_of(np.full(n, 4), edges, shared=True, strength=0.2)


def hubs(n):
    """Every leaf is tied to two hubs."""
    leaves = np.arange(n)
    ends = np.append(leaves, leaves + 1 + leaves // N_HUBS % (N_HUBS - 1)) % N_HUBS
    edges = np.column_stack([ends, np.tile(N_HUBS + leaves, 2)])
    return spec_of(np.full(N_HUBS + n, 6), edges, strength=0.05)


def table_per_edge(n, k=12):
    side = round(n**0.5)
    return spec_of(np.full(side**2, k), fg.grid_edges(np.arange(side**2).reshape(side, side)))


def chain(n, k=8):
    return spec_of(np.full(n, k), fg.grid_edges(np.arange(n)), shared=True)


def strip(n, width=6, k=3):
    ids = np.arange(n // width * width).reshape(-1, width)
    return spec_of(np.full(ids.size, k), fg.grid_edges(ids))


def graph_of(spec):
    g = fg.FactorGraph()
    g.add_variables(len(spec.n_states), spec.n_states)
    for variables, tables in spec.unaries:
        g.add_unaries(variables, log_potentials=tables)
    for scopes, tables in spec.factors:
        g.add_factors(scopes, log_potentials=tables)
    return g


def each_factor(spec):
    """Every factor's scope, as a list, and its table of log-potentials."""
    for scopes, tables in [*((v[:, None], t) for v, t in spec.unaries), *spec.factors]:
        shape = spec.n_states[scopes[0]]
        yield from zip(scopes.tolist(), np.broadcast_to(tables, (len(scopes), *shape)), strict=True)

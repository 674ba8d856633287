"""Seeded random models."""

import numpy as np
import pytest
from hypothesis import strategies as st

import fgraph as fg
from tests.support.oracles import Spec

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)
SCHEDULES = ["parallel", "sequential", "residual"]
ALL_SCHEDULES = [*SCHEDULES, *(f"layers of {name}" for name in SCHEDULES)]


def schedule_for(name, n_variables, rng):
    if name is None or name in SCHEDULES:
        return name
    layer = rng.integers(3, size=n_variables)
    return fg.Layers([np.flatnonzero(layer == i) for i in range(2)], name.split()[-1])


def random_logs(rng, shape, scale=1.0, zeros=0.0):
    return np.where(rng.random(shape) < zeros, -np.inf, rng.normal(0, scale, shape))


def add_random_factor(spec, rng, scope, scale, zeros):
    scope = rng.permutation(scope).astype(int).tolist()
    if len(scope) == 2 and rng.random() < 0.4:
        weight = np.inf if rng.random() < zeros else rng.normal(0, scale / 2)
        spec.distance(scope, rng.choice([1, 2]), weight, rng.choice([0.5, 1, 1, 2, 2.5, 4]))
    else:
        spec.table(scope, random_logs(rng, [spec.n_states[v] for v in scope], scale, zeros))


def random_forest(rng, scale=1.0, zeros=0.0):
    """Up to 8 variables, with factors on 0 to 4 of them, some repeated."""
    spec = Spec()
    waiting = rng.permutation([spec.variable(k) for k in rng.integers(1, 5, rng.integers(1, 9))])
    placed, waiting = [waiting[0]], list(waiting[1:])
    while waiting:
        new = [waiting.pop() for _ in range(min(len(waiting), rng.choice([1, 1, 1, 2, 3])))]
        scope = [*new, rng.choice(placed)] if rng.random() < 0.85 else new
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            add_random_factor(spec, rng, scope, scale, zeros)
        placed += new
    for v in rng.choice(placed, len(placed)):
        add_random_factor(spec, rng, [v], scale, zeros)
    if rng.random() < 0.3:
        add_random_factor(spec, rng, [], scale, 0)
    return spec


def random_loopy(rng, scale=0.3, zeros=0.0, n=None, most_states=4):
    spec = Spec()
    n = n or rng.integers(4, 9)
    for k in rng.integers(2, most_states + 1, n):
        add_random_factor(spec, rng, [spec.variable(k)], 1.0, zeros)
    for v in range(n):
        add_random_factor(spec, rng, [v, (v + 1) % n], scale, zeros)
    for _ in range(n // 2):
        add_random_factor(spec, rng, rng.choice(n, rng.choice([2, 3]), False), scale, zeros)
    return spec


def random_regular(rng, scale=0.3, zeros=0.0):
    """Many factors of one kind and shape, which fill the vector lanes."""
    spec = Spec()
    arity = rng.choice([2, 2, 2, 3])
    sizes = rng.choice([2, 2, 3, 4, 5, 8, 17, 21] if arity == 2 else [2, 3, 5], arity)
    if rng.random() < 0.5:
        sizes[:] = sizes[0]
    pools = [[spec.variable(k) for _ in range(9)] for k in sizes]
    for v, k in enumerate(spec.n_states):
        spec.table([v], random_logs(rng, k, max(scale, 1), zeros))
    scopes = np.unique(np.column_stack([rng.choice(pool, 24) for pool in pools]), axis=0)
    style = rng.choice(["shared", "own", "distance", "distance"][: 4 if arity == 2 else 2])
    power, cap = rng.choice([1, 2]), rng.choice([1, 2, 3.5, 9, 13, np.inf])
    signs = rng.choice([[1], [-1], [1, -1]][rng.integers(3)], len(scopes))
    if style == "shared":
        spec.shared_table(scopes, random_logs(rng, sizes, scale, zeros))
    for scope, sign in zip(scopes.tolist(), signs, strict=True):
        if style == "own":
            spec.table(scope, random_logs(rng, sizes, scale, zeros))
        elif style == "distance":
            reach = min(cap, max(sizes) ** power)
            spec.distance(scope, power, sign * rng.random() * 2 * scale / reach, cap)
    return spec


def random_evidence(rng, spec, share=0.25):
    evidence = {}
    for v in rng.permutation(len(spec.n_states)).tolist():
        k = spec.n_states[v]
        if rng.random() < share:
            states = rng.integers(k, size=2).tolist()
            evidence[v] = set(states) if rng.random() < 0.3 else states[0]
    return evidence


def grid(shape, n_states, seed=0, scale=0.5, shared=False):
    rng = np.random.default_rng(seed)
    g = fg.FactorGraph()
    x = g.add_variables(shape, states=n_states)
    g.add_unaries(x, log_potentials=rng.normal(size=(*shape, n_states)))
    edges = fg.grid_edges(x)
    size = (n_states, n_states) if shared else (len(edges), n_states, n_states)
    g.add_factors(edges, log_potentials=rng.normal(0, scale, size))
    return g, x


def chain(n, table):
    g = fg.FactorGraph()
    x = g.add_variables(n, states=len(table))
    g.add_factors(fg.grid_edges(x), potentials=table)
    return g, x


EQUAL = np.eye(2)
SOLVERS = [None, fg.JunctionTree(), fg.BP(), *map(fg.BP, SCHEDULES), fg.BP(fg.Layers([[0]]))]
every_solver = pytest.mark.parametrize(
    "solver", SOLVERS, ids=["auto", "junction tree", "bp", *SCHEDULES, "layers"]
)


def random_formula(rng, n, n_clauses, reach, weighted=False):
    """Clauses of two to four variables that lie close together, so that the junction tree can."""
    g = fg.FactorGraph()
    x = g.add_variables(n, 2)
    for arity in rng.choice([2, 3, 4], n_clauses, p=[0.06, 0.8, 0.14]):
        logs = np.zeros(2**arity)
        logs[rng.integers(2**arity)] = rng.normal() if weighted and rng.random() < 0.2 else -np.inf
        scope = rng.integers(n - reach + 1) + rng.choice(reach, arity, replace=False)
        g.add_factor(scope, log_potentials=logs.reshape([2] * arity))
    if weighted:
        g.add_unaries(x, log_potentials=rng.normal(size=(n, 2)))
    return g

"""Small Bayesian networks, and their joint distributions by brute force."""

import numpy as np

import fgraph as fg


def random_network(seed, n=6):
    """Loops, zeros and a one-state variable, in any order; and each factor's child's axis."""
    rng, g, axes = np.random.default_rng(seed), fg.FactorGraph(), []
    g.add_variables(
        n, rng.permutation([1, *rng.integers(2, 4, n - 1)]), [f"v{i}" for i in range(n)]
    )
    order = rng.permutation(n)
    for i in rng.permutation(n):
        scope = rng.permutation([*rng.permutation(order[:i])[:3], order[i]]).tolist()
        axes.append(scope.index(order[i]))
        table = rng.random(g.n_states[scope]) + 0.05
        table *= (rng.random(table.shape) < 0.8) | (table == table.max(axes[-1], keepdims=True))
        g.add_factor(scope, potentials=table / table.sum(axes[-1], keepdims=True))
    return g, axes


def random_dynamic(seed):
    """Two coupled chains, a and b, and y, whose table is the same in both steps."""
    rng, g = np.random.default_rng(seed), fg.FactorGraph()
    a0, b0, y0, a1, b1, y1 = g.add_variables(
        6, [2, 3, 2] * 2, [(x, t) for t in (0, 1) for x in "aby"]
    )
    for scopes in ([[a0]], [[a0, b0]], [[b0, a0, a1]], [[b0, a1, b1]], [[b0, y0], [b1, y1]]):
        *parents, own = g.n_states[scopes[0]]
        g.add_factors(scopes, potentials=rng.dirichlet(np.ones(own), parents))
    return g


def joint_table(g):
    """The product of the tables, with an axis for each variable. Evidence is left out."""
    pairs = [part for f in range(g.n_factors) for part in (np.exp(g.log_table(f)), g.scope(f))]
    return np.einsum(*pairs, range(g.n_variables))

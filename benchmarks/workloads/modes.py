"""Wide graphs with several modes, under the default call and budget, against their known answers.

The truth comes from a structure that the engine does not look for: a count of the states in a
complete graph, a sum over one side of a Boltzmann machine, or a series for a cold grid.
"""

import itertools
import math
import warnings
from functools import partial

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

import fgraph as fg
from benchmarks.harness import Answer, Contender, Workload


def cold_grid(side, k, weight, field, seed):
    """Each mode is one state everywhere, apart from single variables and pairs of neighbours."""
    g = fg.FactorGraph()
    x = g.add_variables((side, side), k)
    edges, unaries = fg.grid_edges(x), field * np.random.default_rng(seed).normal(size=(side**2, k))
    g.add_factors(edges, fg.Potts(weight))
    g.add_unaries(x.ravel(), log_potentials=unaries)
    degrees, logs, marginals = np.bincount(edges.ravel()), [], []
    for mode in range(k):
        odds = np.exp(unaries - unaries[:, [mode]] - weight * degrees[:, None])
        odds[:, mode] = 0
        first, second = odds[edges[:, 0]], odds[edges[:, 1]]
        pairs = math.expm1(weight) * first.sum(1) @ second.sum(1)
        pairs += math.exp(weight) * math.expm1(weight) * (first * second).sum()
        logs.append(unaries[:, mode].sum() + np.log1p(odds.sum(1)).sum() + pairs)
        odds[:, mode] = 1
        marginals.append(odds / odds.sum(1, keepdims=True))
    return g, logsumexp(logs), np.tensordot(softmax(logs), marginals, 1), 2e-3


def symmetric_grid(side, k, weight):
    """With a field on one variable only, near the critical coupling; only its marginal is known."""
    g = fg.FactorGraph()
    g.add_factors(fg.grid_edges(g.add_variables((side, side), k)), fg.Potts(weight))
    g.add_factor([0], log_potentials=0.02 * np.eye(k)[0])
    return g, math.nan, np.full((side**2, k), 1 / k), 0


def complete(n, k, strength, field):
    g, unary = fg.FactorGraph(), field * np.arange(k) / n
    g.add_unaries(g.add_variables(n, k), log_potentials=np.tile(unary, (n, 1)))
    g.add_factors(np.column_stack(np.triu_indices(n, 1)), log_potentials=strength / n * np.eye(k))
    bars = np.array(list(itertools.combinations(range(n + k - 1), k - 1)))
    counts = np.diff(bars, prepend=-1, append=n + k - 1) - 1
    logs = (strength / n * counts * (counts - 1) / 2 - gammaln(counts + 1) + counts * unary).sum(1)
    return g, logsumexp(logs) + gammaln(n + 1), np.tile(softmax(logs) @ counts / n, (n, 1)), 0


def machine(n_groups, copies, n_visible, scale, bias, seed):
    """The hidden spins come in groups with equal weights, so only their sums matter."""
    rng, n_hidden = np.random.default_rng(seed), n_groups * copies
    weights = scale * rng.normal(size=(n_groups, n_visible))
    of_hidden, of_visible = bias * rng.normal(size=n_groups), bias * rng.normal(size=n_visible)
    g, spins = fg.FactorGraph(), np.array([-1.0, 1.0])
    biases = np.append(of_hidden.repeat(copies), of_visible)
    g.add_unaries(g.add_variables(len(biases), 2), log_potentials=np.outer(biases, spins))
    edges = np.argwhere(np.ones((n_hidden, n_visible))) + np.array([0, n_hidden])
    couplings = weights.repeat(copies, axis=0).reshape(-1, 1, 1)
    g.add_factors(edges, log_potentials=couplings * np.outer(spins, spins))
    on = np.array(list(np.ndindex((copies + 1,) * n_groups)))
    fields = (2 * on - copies) @ weights + of_visible
    logs = (2 * on - copies) @ of_hidden + np.logaddexp(fields, -fields).sum(1)
    logs += (gammaln(copies + 1) - gammaln(on + 1) - gammaln(copies - on + 1)).sum(1)
    p = softmax(logs)
    p = np.append((p @ on / copies).repeat(copies), p @ (1 + np.tanh(fields)) / 2)
    return g, logsumexp(logs), np.column_stack([1 - p, p]), 0


MODELS = {
    "grid-30": partial(cold_grid, 30, 2, 3.5, 0.02, 0),
    "grid-30-potts-4": partial(cold_grid, 30, 4, 4.0, 0.02, 1),
    "grid-60-potts-3": partial(cold_grid, 60, 3, 4.0, 0.01, 2),
    "grid-150": partial(cold_grid, 150, 2, 4.0, 0.004, 3),
    "critical-40": partial(symmetric_grid, 40, 2, 0.95),
    "critical-30-potts-5": partial(symmetric_grid, 30, 5, 1.25),
    "complete-60": partial(complete, 60, 2, 4.0, 0.5),
    "complete-300": partial(complete, 300, 2, 3.0, 1.0),
    "complete-80-potts-3": partial(complete, 80, 3, 3.5, 0.5),
    "complete-40-potts-5": partial(complete, 40, 5, 6.0, 0.3),
    "machine-32x60": partial(machine, 8, 4, 60, 0.1, 0.05, 0),
    "machine-30x100-cold": partial(machine, 10, 3, 100, 0.25, 0.1, 1),
    "machine-48x400": partial(machine, 6, 8, 400, 0.03, 0.02, 2),
}


def estimates(inputs):
    """`slack` is the error of the known log Z itself."""
    g, log_z, marginals, slack = inputs

    def solve():
        with warnings.catch_warnings(action="ignore", category=fg.ConvergenceWarning):
            found, total = fg.marginals(g), fg.log_partition(g)
        error = float(np.abs(found[range(g.n_variables)] - marginals).max())
        notes = {"largest error": round(error, 4), "within 0.03": error <= 0.03}
        notes |= {"converged": found.converged, "solver": found.solver.rpartition("Field + ")[2]}
        if not math.isnan(log_z):
            notes |= {
                "log Z": f"{total.log_z - log_z:+.4f} ± {total.standard_error:.2g}",
                "within 3 errors": all(
                    abs(own.log_z - log_z) <= 3 * own.standard_error + slack
                    for own in (found, total)
                ),
                "within bounds": bool(
                    total.lower_bound - slack <= log_z <= total.upper_bound + slack
                ),
            }
        return Answer(notes=notes)

    return solve


WORKLOADS = [
    Workload(
        f"modes/{name}",
        "marginals and log Z of a graph with several modes, and their errors",
        model,
        [Contender("fgraph", estimates)],
        by_default=False,
        repeat_for=0,
    )
    for name, model in MODELS.items()
]

"""Belief propagation on graphs that are no grids."""

from functools import partial

import numpy as np

import fgraph as fg
from benchmarks.harness import Answer, Contender, within
from benchmarks.survey import graphs
from benchmarks.survey.cases import case
from benchmarks.workloads.grids import PGMAX, run_pgmax

SWEEPS = 20


def sized(make, n, scale):
    return make(n * scale)


def by_fgraph(spec):
    g, solver = graphs.graph_of(spec), fg.BP("parallel", damping=0.5, tol=0, max_iter=SWEEPS)

    def solve():
        result = fg.marginals(g, solver=solver, dtype="float32")
        return Answer(result[spec.unaries[0][0]], count=result.updates, unit="message")

    return solve


def by_pgmax(spec):
    from pgmax import fgraph, fgroup, vgroup

    groups = [vgroup.NDVarArray(num_states=t.shape[1], shape=(len(t),)) for _, t in spec.unaries]
    handles = {}
    for (ids, _), group in zip(spec.unaries, groups, strict=True):
        handles.update(zip(ids.tolist(), group[:], strict=True))
    g = fgraph.FactorGraph(variable_groups=groups)
    for scopes, tables in spec.factors:
        variables = [[handles[v] for v in scope] for scope in scopes.tolist()]
        if scopes.shape[1] == 2:
            g.add_factors(fgroup.PairwiseFactorGroup(variables, log_potential_matrix=tables))
        else:
            states = np.array([*np.ndindex(tables.shape[1:])])
            g.add_factors(
                fgroup.EnumFactorGroup(variables, states, tables.reshape(len(tables), -1))
            )
    unaries = {group: tables for group, (_, tables) in zip(groups, spec.unaries, strict=True)}
    return run_pgmax(g, unaries, SWEEPS, damping=0.5, temperature=1.0)


def sequence(scale, k=8):
    rng = np.random.default_rng(0)
    return rng.random((50_000 * scale, k)), rng.dirichlet(np.ones(k), k)


def chain_of(likelihoods, transitions):
    g = fg.FactorGraph()
    x = g.add_variables(likelihoods.shape[-2], states=len(transitions))
    unaries = g.add_unaries(x, potentials=likelihoods.reshape(-1, len(x), len(transitions))[0])
    g.add_factors(fg.grid_edges(x), potentials=transitions)
    return g, x, unaries


def sequence_by_fgraph(inputs):
    g, x, _ = chain_of(*inputs)
    return lambda: fg.marginals(g)[x]


def sequence_by_hmmlearn(inputs):
    from hmmlearn.base import BaseHMM

    class Given(BaseHMM):
        def _compute_likelihood(self, X):
            return X

    likelihoods, transitions = inputs
    model = Given(len(transitions), implementation="scaling")
    model.startprob_, model.transmat_ = np.full(len(transitions), 1 / len(transitions)), transitions
    return lambda: model.predict_proba(likelihoods)


def sequences(scale, k=5):
    rng = np.random.default_rng(0)
    return rng.random((2000 * scale, 40, k)), rng.dirichlet(np.ones(k), k)


def rows_by_fgraph(inputs):
    g, x, unaries = chain_of(*inputs)
    rows = g.with_values(unaries, potentials=inputs[0], batch=True)
    return lambda: fg.marginals(rows)[x]


def rows_by_numpy(inputs):
    likelihoods, table = inputs[0].transpose(1, 0, 2).copy(), inputs[1]
    ones, transposed = np.ones(len(table)), table.T.copy()

    def solve():
        belief, ahead = likelihoods.copy(), np.empty_like(likelihoods)
        for t in range(len(belief)):
            if t:
                belief[t] *= np.matmul(belief[t - 1], table, out=ahead[t])
            belief[t] /= (belief[t] @ ones)[:, None]
        for t in reversed(range(1, len(belief))):
            belief[t - 1] *= (belief[t] / ahead[t]) @ transposed
        return belief.transpose(1, 0, 2)

    return solve


SHAPES = [
    ("random", "a random graph of degree 6 with 5 states", graphs.random_graph, 3000),
    ("scale-free", "preferential attachment, 4 states, one table", graphs.scale_free, 3000),
    ("hubs", "leaves with 6 states, each tied to two of 8 hubs", graphs.hubs, 3000),
    ("mixed-states", "a random graph with 2 to 12 states", graphs.mixed_states, 3000),
    ("higher-order", "random factors on 4 variables with 3 states", graphs.higher_order, 2000),
    ("table-per-edge", "a grid with 12 states and a table per edge", graphs.table_per_edge, 1600),
]
WORKLOADS = [
    *(
        workload
        for name, about, make, n in SHAPES
        for workload in case(
            name,
            f"{SWEEPS} damped sweeps on {n:,} variables: {about}",
            partial(sized, make, n),
            [Contender("fgraph float32", by_fgraph), Contender("PGMax", by_pgmax, PGMAX)],
            within(2e-3),
        )
    ),
    *case(
        "long-chain",
        "exact marginals of one sequence of 50,000 steps with 8 states",
        sequence,
        [
            Contender("fgraph", sequence_by_fgraph),
            Contender("hmmlearn", sequence_by_hmmlearn, ("hmmlearn.base",)),
        ],
        within(1e-9),
    ),
    *case(
        "batch-of-chains",
        "exact marginals of 2,000 rows of a chain of 40 steps with 5 states",
        sequences,
        [Contender("fgraph", rows_by_fgraph), Contender("NumPy", rows_by_numpy)],
        within(1e-9),
    ),
]

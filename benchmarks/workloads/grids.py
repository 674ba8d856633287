"""Loopy belief propagation on grids."""

from functools import partial
from typing import NamedTuple

import numpy as np

import fgraph as fg
from benchmarks.harness import Answer, Contender, Workload, within


class Grid(NamedTuple):
    unaries: np.ndarray  # (height, width, K)
    tables: np.ndarray  # (K, K), or one per edge in the order of fg.grid_edges
    sweeps: int = 0
    damping: float = 0.0


def random_grid(height, width, k, shared, **schedule):
    rng = np.random.default_rng(0)
    edges = () if shared else (2 * height * width - height - width,)
    return Grid(rng.normal(size=(height, width, k)), rng.normal(0, 0.5, (*edges, k, k)), **schedule)


def ising(side=200):
    grid = random_grid(side, side, 2, shared=False, sweeps=50, damping=0.5)
    return grid._replace(tables=grid.tables[:, :1, :1] * [[1, -1], [-1, 1]])


def graph_of(grid):
    g = fg.FactorGraph()
    x = g.add_variables(grid.unaries.shape[:2], states=grid.unaries.shape[2])
    g.add_unaries(x, log_potentials=grid.unaries)
    g.add_factors(fg.grid_edges(x), log_potentials=grid.tables)
    return g, x


def by_fgraph(grid, dtype, call=fg.marginals):
    g, x = graph_of(grid)
    solver = fg.BP("parallel", grid.damping, tol=0, max_iter=grid.sweeps)
    return lambda: call(g, solver=solver, dtype=dtype)[x]


def pgmax_graph_of(grid):
    from pgmax import fgraph, fgroup, vgroup

    height, width, k = grid.unaries.shape
    variables = vgroup.NDVarArray(num_states=k, shape=(height, width))
    handles = variables[:, :]
    edges = fg.grid_edges(np.arange(height * width).reshape(height, width)).tolist()
    g = fgraph.FactorGraph(variable_groups=variables)
    g.add_factors(
        fgroup.PairwiseFactorGroup(
            variables_for_factors=[[handles[a], handles[b]] for a, b in edges],
            log_potential_matrix=grid.tables,
        )
    )
    return g, variables


def by_pgmax(grid, temperature=1.0):
    g, variables = pgmax_graph_of(grid)
    return run_pgmax(g, {variables: grid.unaries}, grid.sweeps, grid.damping, temperature)


def run_pgmax(g, unaries, sweeps, damping, temperature):
    """The answer is for the first group of variables in `unaries`."""
    import jax
    from pgmax import infer

    jax.lib.xla_bridge = jax.extend.backend  # PGMax looks for get_backend in its old place
    bp = infer.build_inferer(g.bp_state, backend="bp")
    start, variables = bp.init(evidence_updates=unaries), next(iter(unaries))
    read = infer.get_marginals if temperature else infer.decode_map_states

    @jax.jit
    def solve(arrays):
        arrays = bp.run(arrays, sweeps, damping, temperature)
        return read(bp.get_beliefs(arrays))[variables]

    return lambda: np.asarray(solve(start))


def by_numpy(grid):
    """Probabilities throughout, one matrix product per direction, no allocation in the loop."""
    prior, table = np.exp(grid.unaries), np.exp(grid.tables)
    k = len(table)
    # Messages that arrive from the left, right, top and bottom: the senders, and the receivers.
    routes = [
        (table, np.s_[:, :-1], np.s_[:, 1:]),
        (table.T.copy(), np.s_[:, 1:], np.s_[:, :-1]),
        (table, np.s_[:-1], np.s_[1:]),
        (table.T.copy(), np.s_[1:], np.s_[:-1]),
    ]

    def solve():
        old, new = np.ones((2, 4, *prior.shape))
        belief, cavity, sent = np.empty((3, *prior.shape))
        for sweep in range(grid.sweeps + 1):
            np.multiply(prior, old[0], out=belief)
            for messages in old[1:]:
                belief *= messages
            belief /= (belief @ np.ones(k))[..., None]  # which keeps the messages in range too
            if sweep == grid.sweeps:
                return belief
            for side, (matrix, senders, receivers) in enumerate(routes):
                np.divide(belief, old[side ^ 1], out=cavity)
                np.matmul(cavity.reshape(-1, k), matrix, out=sent.reshape(-1, k))
                new[side][receivers] = sent[senders]
            old, new = new, old

    return solve


def to_convergence(grid, schedule, after_local_change=False):
    g, x = graph_of(grid)
    solver, start = fg.BP(schedule, tol=1e-6), None
    if after_local_change:
        start = fg.marginals(g, solver=solver)
        g = g.with_values(x[50, 50], log_potentials=-grid.unaries[50, 50])

    def solve():
        result = fg.marginals(g, solver=solver, init=start)
        return Answer(result[x], count=result.updates, unit="update")

    return solve


def per_factor(grid):
    g, _ = graph_of(grid)
    solver = fg.BP("parallel", tol=0, max_iter=5)
    return lambda: Answer(fg.marginals(g, solver=solver).log_z, count=g.n_factors, unit="factor")


def mostly_equal(ours, theirs):
    """Decoders differ wherever max-sum has not settled."""
    return np.mean(ours == theirs) > 0.5


PGMAX = ("jax", "jax.extend.backend", "pgmax.fgraph", "pgmax.infer")
DENSE21 = partial(random_grid, 100, 100, 21, shared=True, sweeps=20)
RESIDUAL = partial(random_grid, 100, 100, 4, shared=False)
SINGLE = Contender("fgraph float32", partial(by_fgraph, dtype="float32"))

WORKLOADS = [
    Workload(
        "ising",
        "200x200 binary grid, a coupling per edge, 50 damped parallel sweeps",
        ising,
        [SINGLE, Contender("PGMax", by_pgmax, PGMAX)],
        within(1e-3),
    ),
    Workload(
        "dense21-sum",
        "100x100 grid, 21 states, one shared table, 20 parallel sweeps",
        DENSE21,
        [SINGLE, Contender("PGMax", by_pgmax, PGMAX)],
        within(1e-4),
    ),
    Workload(
        "dense21-max",
        "the same by max-sum",
        DENSE21,
        [
            Contender("fgraph float32", partial(by_fgraph, dtype="float32", call=fg.most_probable)),
            Contender("PGMax", partial(by_pgmax, temperature=0.0), PGMAX),
        ],
        mostly_equal,
    ),
    Workload(
        "dense21-float64",
        "the same by sum-product in float64",
        DENSE21,
        [Contender("fgraph", partial(by_fgraph, dtype="float64")), Contender("NumPy", by_numpy)],
        within(1e-10),
    ),
    *(
        Workload(
            name,
            about,
            RESIDUAL,
            [
                Contender(
                    f"fgraph {s}", partial(to_convergence, schedule=s, after_local_change=warm)
                )
                for s in ("residual", "sequential")
            ],
            within(1e-4),
        )
        for name, about, warm in [
            ("residual", "100x100 grid, 4 states, a table per edge, to 1e-6", False),
            ("residual-warm", "the same from a warm start, after changing one unary", True),
        ]
    ),
    *(
        Workload(
            f"scale-{side}",
            f"{side}x{side} grid, 16 states, one shared table, 5 parallel sweeps",
            partial(random_grid, side, side, 16, shared=True),
            [Contender("fgraph", per_factor)],
        )
        for side in (316, 1000)
    ),
]

"""Where the cost of a call matters more than the kernels': small graphs and small steps."""

from functools import partial

import numpy as np

import fgraph as fg
from benchmarks.harness import Contender, within
from benchmarks.survey import graphs
from benchmarks.survey.cases import case


def factors_of_chain(scale):
    spec = graphs.chain(5000 * scale, k=4)
    return spec.n_states.tolist(), [(s, np.exp(logs)) for s, logs in graphs.each_factor(spec)]


def built_by_fgraph(n_states, factors):
    g = fg.FactorGraph()
    for k in n_states:
        g.add_variable(None, k)
    for scope, table in factors:
        g.add_factor(scope, potentials=table)
    return g


def built_by_gtsam(n_states, factors):
    import gtsam

    g, keys = gtsam.DiscreteFactorGraph(), list(enumerate(n_states))
    for scope, table in factors:
        g.push_back(gtsam.DecisionTreeFactor([keys[v] for v in scope], table))
    return g


def as_lists(factors):
    return [(scope, table.ravel().tolist()) for scope, table in factors]


def growing_by_fgraph(inputs):
    return lambda: built_by_fgraph(*inputs).n_factors


def growing_by_gtsam(inputs):
    factors = as_lists(inputs[1])
    return lambda: built_by_gtsam(inputs[0], factors).size()


def tiny_graphs(scale):
    """Loopy, with 4 to 8 variables of 2 to 4 states."""
    rng, found = np.random.default_rng(0), []
    for n in rng.integers(4, 9, 300 * scale).tolist():
        sizes = rng.integers(2, 5, n).tolist()
        scopes = [*([v] for v in range(n)), *([v, (v + 1) % n] for v in range(n)), [0, 2]]
        found.append((sizes, [(s, rng.random([sizes[v] for v in s]) + 0.1) for s in scopes]))
    return found


def tiny_by_fgraph(inputs):
    def marginals(n_states, factors):
        result = fg.marginals(built_by_fgraph(n_states, factors))
        return [result[v] for v in range(len(n_states))]

    return lambda: np.concatenate([p for one in inputs for p in marginals(*one)])


def tiny_by_gtsam(inputs):
    import gtsam

    def marginals(n_states, factors):
        result = gtsam.DiscreteMarginals(built_by_gtsam(n_states, factors))
        return [result.marginalProbabilities(key) for key in enumerate(n_states)]

    listed = [(n_states, as_lists(factors)) for n_states, factors in inputs]
    return lambda: np.concatenate([p / p.sum() for one in listed for p in marginals(*one)])


def table_of_evidence(scale):
    rng = np.random.default_rng(0)
    return np.where(rng.random((24, 20_000 * scale)) < 0.3, np.nan, rng.integers(3, size=(24, 1)))


def rows_by_fgraph(columns):
    g = graphs.graph_of(graphs.strip(len(columns)))
    return lambda: g.condition_rows(dict(enumerate(columns))).n_rows


def rows_by_numpy(columns):
    """The same masks of allowed states, with no checks."""

    def solve():
        cells = columns.T[..., None]
        return len(np.ascontiguousarray((cells == np.arange(3)) | np.isnan(cells)))

    return solve


GTSAM = partial(Contender, "GTSAM", needs=("gtsam",))
WORKLOADS = [
    *case(
        "factor-by-factor",
        "build a chain of 5,000 variables with 4 states, a call per variable and factor",
        factors_of_chain,
        [Contender("fgraph", growing_by_fgraph), GTSAM(growing_by_gtsam)],
        within(0),
    ),
    *case(
        "tiny-graphs",
        "build 300 different loopy graphs of 4 to 8 variables, and get each one's marginals",
        tiny_graphs,
        [Contender("fgraph", tiny_by_fgraph), GTSAM(tiny_by_gtsam)],
        within(1e-9),
    ),
    *case(
        "evidence-table",
        "condition on 20,000 rows of 24 columns with gaps",
        table_of_evidence,
        [Contender("fgraph", rows_by_fgraph), Contender("NumPy", rows_by_numpy)],
        within(0),
    ),
]

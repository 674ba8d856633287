"""Exact answers, samples and the solvers that update one variable at a time."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax

import fgraph as fg
from benchmarks.harness import Answer, Contender, within
from benchmarks.survey import graphs
from benchmarks.survey.cases import case
from benchmarks.survey.passing import chain_of, sized

SWEEPS, N_SAMPLES = 50, 2000


def log_z_by_fgraph(spec):
    g = graphs.graph_of(spec)
    return lambda: fg.log_partition(g).log_z


def hubs_by_numpy(spec):
    """Written for this one graph: sums out the leaves, then enumerates the hubs."""
    unaries, (edges, tables) = spec.unaries[0][1], spec.factors[0]
    n, k, n_hubs = len(edges) // 2, unaries.shape[1], graphs.N_HUBS
    first, second = np.exp(tables[:n] + unaries[n_hubs:, None]), np.exp(tables[n:])

    def solve():
        pairs = np.zeros((n_hubs, n_hubs, k, k))
        np.add.at(pairs, (edges[:n, 0], edges[n:, 0]), np.log(first @ second.transpose(0, 2, 1)))
        scores = np.zeros(())
        for b in range(n_hubs):
            scores = scores[..., None] + unaries[b]
            for a in range(b):
                scores += (pairs[a, b] + pairs[b, a].T).reshape(k, *[1] * (b - a - 1), k)
        return logsumexp(scores)

    return solve


def strip_by_fgraph(spec):
    g = graphs.graph_of(spec)
    return lambda: fg.marginals(g)[range(g.n_variables)]


def strip_by_pyagrum(spec):
    import pyagrum as gum

    field = gum.MarkovRandomField()
    for v, k in enumerate(spec.n_states.tolist()):
        field.add(f"x{v}", k)
    field.beginTopologyTransformation()
    for scope, logs in graphs.each_factor(spec):
        table = gum.Tensor()
        for v in reversed(scope):
            table.add(field.variable(v))
        # Tables that sum to about 1 over a variable keep its products from overflowing.
        scale = np.exp(logs).sum() if len(scope) == 1 else np.exp(logs).mean()
        field.addFactor(table.fillWith((np.exp(logs) / scale).ravel().tolist()))
    field.endTopologyTransformation()

    def solve():
        engine = gum.ShaferShenoyMRFInference(field)
        engine.makeInference()
        return [engine.posterior(v).toarray() for v in range(field.size())]

    return solve


def best_by_fgraph(spec):
    g = graphs.graph_of(spec)
    return lambda: fg.most_probable(g).log_score


def best_by_toulbar2(spec):
    import pytoulbar2

    factors = [(scope, (-logs).ravel().tolist()) for scope, logs in graphs.each_factor(spec)]

    def solve():
        problem = pytoulbar2.CFN(resolution=6, vac=1)
        for v, k in enumerate(spec.n_states.tolist()):
            problem.AddVariable(f"x{v}", range(k))
        for scope, energies in factors:
            problem.AddFunction(scope, energies)
        return -problem.Solve()[1]

    return solve


def short_sequence(scale, k=6):
    rng = np.random.default_rng(0)
    return rng.random((200 * scale, k)), rng.dirichlet(np.ones(k), k)


def samples_by_fgraph(inputs):
    g, _, _ = chain_of(*inputs)
    return lambda: Answer(fg.sample(g, N_SAMPLES, rng=0).states, convert=lambda s: s.mean(axis=0))


def samples_by_numpy(inputs):
    """Filters backwards, then draws each step of all the samples at once."""
    likelihoods, table = inputs

    def solve():
        rng, later = np.random.default_rng(0), likelihoods.copy()
        for t in reversed(range(1, len(later))):
            later[t - 1] *= table @ later[t] / later[t].sum()
        sums = (table * later[:, None]).cumsum(axis=2).transpose(0, 2, 1)
        sums /= sums[:, -1:]
        states = np.empty((len(later), N_SAMPLES), np.intp)
        states[0] = rng.choice(len(table), N_SAMPLES, p=later[0] / later[0].sum())
        for t in range(1, len(later)):
            states[t] = (sums[t, :-1].take(states[t - 1], 1) < rng.random(N_SAMPLES)).sum(axis=0)
        return Answer(states.T, convert=lambda s: s.mean(axis=0))

    return solve


def local_by_fgraph(spec, solver):
    g = graphs.graph_of(spec)

    def solve():
        result = fg.marginals(g, solver=solver)
        return Answer(result[range(g.n_variables)], count=result.updates, unit="update")

    return solve


def colour_classes(spec):
    """For one shared table: sets of variables that share no factor, each with its neighbours."""
    import networkx as nx

    edges, n = spec.factors[0][0], len(spec.n_states)
    forward = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), (n, n))
    both = sparse.hstack([forward, forward.T], format="csr")
    colour_of = nx.greedy_color(nx.Graph(edges.tolist()))
    colours = np.array([colour_of[v] for v in range(n)])
    return [(ids, both[ids]) for ids in (np.flatnonzero(colours == c) for c in np.unique(colours))]


def local_by_scipy(spec, draws):
    """Mean field, or four Gibbs chains, with a sparse product for each colour class."""
    unaries, table, classes = spec.unaries[0][1], spec.factors[0][1], colour_classes(spec)
    n, tables = len(unaries), np.stack([table.T, table])

    def run(rng):
        q, total = softmax(unaries, axis=1), np.zeros_like(unaries)
        sent = q @ tables
        for sweep in range(SWEEPS):
            for ids, neighbours in classes:
                p = np.exp(unaries[ids] + neighbours @ sent.reshape(2 * n, -1))
                p /= (p @ np.ones(len(table)))[:, None]
                if draws:
                    states = (p.cumsum(axis=1)[:, :-1] < rng.random((len(ids), 1))).sum(axis=1)
                    sent[:, ids] = tables[:, states]
                    total[ids] += p * (sweep >= SWEEPS // 5)
                else:
                    q[ids], sent[:, ids] = p, p @ tables
        return total / (SWEEPS - SWEEPS // 5) if draws else q

    return lambda: np.mean([run(np.random.default_rng(i)) for i in range(4 if draws else 1)], 0)


def close_on_average(ours, theirs):
    return np.abs(ours - theirs).mean() < 0.05


WORKLOADS = [
    *case(
        "exact-hubs",
        "exact log Z of 3,000 leaves with 6 states, each tied to two of 8 hubs",
        partial(sized, graphs.hubs, 3000),
        [Contender("fgraph", log_z_by_fgraph), Contender("NumPy", hubs_by_numpy)],
        within(1e-6),
    ),
    *case(
        "exact-strip",
        "exact marginals of a grid 6 wide, with 60 variables of 3 states",
        partial(sized, graphs.strip, 60),
        [
            Contender("fgraph", strip_by_fgraph),
            Contender("pyAgrum", strip_by_pyagrum, ("pyagrum",)),
        ],
        within(1e-8),
    ),
    *case(
        "best-scale-free",
        "the best assignment of 1,000 variables with 4 states, by preferential attachment",
        partial(sized, graphs.scale_free, 1000),
        [
            Contender("fgraph", best_by_fgraph),
            Contender("toulbar2", best_by_toulbar2, ("pytoulbar2",)),
        ],
        lambda ours, theirs: ours >= theirs - 0.05,
        timeout=20,
    ),
    *case(
        "sample",
        f"{N_SAMPLES:,} exact samples of a chain of 200 steps with 6 states",
        short_sequence,
        [Contender("fgraph", samples_by_fgraph), Contender("NumPy", samples_by_numpy)],
        within(0.3),
    ),
    *(
        workload
        for name, solver in [
            ("mean-field", fg.MeanField(tol=0, max_iter=SWEEPS)),
            ("gibbs", fg.Gibbs(tol=0, max_iter=SWEEPS)),
        ]
        for workload in case(
            name,
            f"{SWEEPS} sweeps on 3,000 variables with 4 states, by preferential attachment",
            partial(sized, graphs.scale_free, 3000),
            [
                Contender("fgraph", partial(local_by_fgraph, solver=solver)),
                Contender("SciPy", partial(local_by_scipy, draws=name == "gibbs")),
            ],
            close_on_average,
        )
    ),
]

"""Expectation-maximisation: Bayesian networks beside pyAgrum and pgmpy, an HMM beside hmmlearn."""

import lzma
import math
from functools import partial
from typing import NamedTuple

import numpy as np

import fgraph as fg
from benchmarks.harness import Answer, Contender, Workload, data_folder
from benchmarks.workloads.networks import network

N_STATES, N_PASSES = 16, 20


class Records(NamedTuple):
    net: object
    states: dict
    arcs: list
    rows: object
    held_out: object
    n_passes: int | None  # None runs to convergence


def records(name, n_rows, n_passes):
    """Cases drawn from the network with a fifth of the cells missing, and 5,000 whole ones."""
    import pandas as pd

    net = network(name)
    g = fg.read(net.path)
    rows, held_out = (
        pd.DataFrame(fg.sample(g, n, rng=seed).to_dict()) for seed, n in enumerate((10_000, 5000))
    )
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.2)[:n_rows]
    arcs = [(g.names[p], own) for v, own in enumerate(g.names) for p in g.scope(v)[:-1]]
    return Records(net, {v: g.state_names(v) for v in g.names}, arcs, rows, held_out, n_passes)


def scored(data, model, as_graph, n_passes):
    """The answer is the mean log-likelihood of the held-out cases."""
    notes = {"passes": n_passes}

    def convert(model):
        notes["held out"] = round(float(as_graph(model).log_score(data.held_out).mean()), 4)
        return notes["held out"]

    return Answer(model, notes, convert=convert)


def by_fgraph(data):
    from fgraph.learn import fit_network

    def solve():
        passes = []
        limit = {"max_iter": data.n_passes, "tol": 0} if data.n_passes else {}
        g = fit_network(data.arcs, data.rows, states=data.states, progress=passes.append, **limit)
        return scored(data, g, lambda g: g, len(passes))

    return solve


def by_pyagrum(data):
    import pyagrum

    def as_graph(fitted):
        pyagrum.saveBN(fitted, path := f"{data.net.folder.name}/fitted.bifxml")
        return fg.read(path)

    def solve():
        template = pyagrum.loadBN(data.net.path)
        learner = pyagrum.BNLearner(data.rows.fillna("?"), template, ["?"])
        learner.useEM(1e-4)  # a far looser rule for stopping than fgraph's
        learner.useSmoothingPrior(1)
        if data.n_passes:
            learner.EMsetMaxIter(data.n_passes)
        fitted = learner.learnParameters(template.dag())
        return scored(data, fitted, as_graph, learner.EMnbrIterations())

    return solve


def by_pgmpy(data):
    """Its EM is for hidden variables only: it drops each case that has a gap."""
    from pgmpy.models import DiscreteBayesianNetwork
    from pgmpy.parameter_estimator import DiscreteEM

    def solve():
        model = DiscreteBayesianNetwork(data.arcs)
        model.add_nodes_from(data.states)
        estimator = DiscreteEM(state_names=data.states, show_progress=False)
        model.add_cpds(*estimator.fit(model, data.rows).parameters_)
        answer = scored(data, model, fg.from_pgmpy, None)
        answer.notes["cases used"] = len(data.rows.dropna())
        return answer

    return solve


def sentences():
    with lzma.open(data_folder() / "conll2000/train.txt.xz", "rt") as file:
        blocks = file.read().strip().split("\n\n")
    words = [[line.split()[0] for line in block.splitlines()] for block in blocks]
    symbols, rng = sorted({word for own in words for word in own}), np.random.default_rng(0)
    shapes = (N_STATES,), (N_STATES, N_STATES), (N_STATES, len(symbols))
    return words, symbols, [rng.dirichlet(np.ones(shape[-1]), shape[:-1]) for shape in shapes]


def baum_welch(inputs):
    from fgraph.learn import HMM

    words, symbols, tables = inputs
    options = {"prior": 0, "max_iter": N_PASSES, "tol": 0}
    return lambda: HMM.from_tables(*tables, symbols, **options).fit(words).transition_


def baum_welch_by_hmmlearn(implementation, inputs):
    from hmmlearn.hmm import CategoricalHMM

    words, symbols, tables = inputs

    def solve():
        index_of = {word: i for i, word in enumerate(symbols)}
        column = np.array([index_of[word] for own in words for word in own])[:, None]
        model = CategoricalHMM(
            N_STATES, n_iter=N_PASSES, tol=-math.inf, init_params="", implementation=implementation
        )
        model.startprob_, model.transmat_, model.emissionprob_ = (t.copy() for t in tables)
        return model.fit(column, list(map(len, words))).transmat_

    return solve


FGRAPH = Contender("fgraph", by_fgraph, ("fgraph.learn",))
PYAGRUM = Contender("pyAgrum", by_pyagrum, ("pyagrum",))
PGMPY = Contender("pgmpy", by_pgmpy, ("pgmpy.parameter_estimator",))
SLOW = {"needs_data": True, "by_default": False}

WORKLOADS = [
    *(
        workload
        for name, n_rows in (("alarm", 500), ("hepar2", 100))
        for workload in (
            Workload(
                f"em/{name}",
                "EM to convergence on 10,000 cases with a fifth of the cells missing",
                partial(records, name, 10_000, None),
                [FGRAPH, PGMPY] if name == "alarm" else [FGRAPH],  # hepar2 has no whole case
                **SLOW,
            ),
            Workload(
                f"em-passes/{name}",
                "two passes of EM on the first few hundred of those cases",
                partial(records, name, n_rows, 2),
                [FGRAPH, PYAGRUM],
                repeat_for=0.5,
                **SLOW,
            ),
            Workload(
                f"em-whole/{name}",
                "both to convergence on all the cases; pyAgrum takes minutes, or is stopped",
                partial(records, name, 10_000, None),
                [FGRAPH, PYAGRUM],
                lambda ours, theirs: ours >= theirs - 1e-3,
                **SLOW,
            ),
        )
    ),
    Workload(
        "baum-welch",
        f"{N_PASSES} passes with {N_STATES} states over the words of CoNLL-2000's 8,936 sentences",
        sentences,
        [
            Contender("fgraph", baum_welch, ("fgraph.learn",)),
            Contender(
                "hmmlearn, scaling", partial(baum_welch_by_hmmlearn, "scaling"), ("hmmlearn.hmm",)
            ),
        ],
        partial(np.allclose, atol=1e-6),
        **SLOW,
    ),
]

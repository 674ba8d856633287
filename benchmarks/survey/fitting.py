"""Learning from many tiny samples, sparse features, and rows with gaps."""

import itertools
import tempfile
from functools import partial

import numpy as np

import fgraph as fg
from benchmarks.harness import Contender
from benchmarks.survey.cases import case
from benchmarks.survey.files import network, saved

LEARN = ("fgraph.learn",)


def tagged_words(n, length, k, n_features, scale):
    """Sequences whose nodes have five binary features, some of which depend on the label."""
    from scipy import sparse

    rng, n_nodes = np.random.default_rng(0), n * scale * length
    labels = np.repeat(rng.integers(0, k, n_nodes), 2)[:n_nodes]
    words = rng.zipf(1.5, (n_nodes, 5)) + 7 * labels[:, None] * (rng.random((n_nodes, 5)) < 0.4)
    columns = words % (n_features // 5) * 5 + np.arange(5)
    entries = np.ones(columns.size), columns.ravel(), 5 * np.arange(n_nodes + 1)
    features = sparse.csr_array(entries, (n_nodes, n_features))
    features = features.toarray() if n_features < 100 else features
    spans = list(itertools.starmap(slice, itertools.pairwise(range(0, n_nodes + 1, length))))
    return [[rows[span] for span in spans] for rows in (features, labels, columns)]


def crf_by_fgraph(data):
    from fgraph.learn import CRF

    edges = fg.grid_edges(np.arange(len(data[1][0])))
    return lambda: CRF(tol=1e-7).fit([(rows, edges) for rows in data[0]], data[1]).objective_


def crf_by_crfsuite(data):
    """Both sides are timed from the lists that they take."""
    import pycrfsuite

    labels, items = ([rows.astype(str).tolist() for rows in side] for side in data[1:])
    everything = {"feature.possible_states": True, "feature.possible_transitions": True}

    def fit():
        trainer = pycrfsuite.Trainer("lbfgs", {"c2": 0.5, **everything}, verbose=False)
        for sequence in zip(items, labels, strict=True):
            trainer.append(*sequence)
        with tempfile.TemporaryDirectory() as folder:
            trainer.train(f"{folder}/model")
        return trainer.logparser.last_iteration["loss"]

    return fit


def rows_with_gaps(scale):
    g, path, folder = saved(network, 12, "bif", 1)
    states = fg.sample(g, 100 * scale, rng=0).states
    is_missing = np.random.default_rng(0).random(states.shape) < 0.2
    cells = np.where(is_missing, None, np.array(g.state_names(0))[states])
    return g, path, dict(zip(g.names, cells.T, strict=True)), folder


def tables_by_fgraph(inputs):
    from fgraph.learn import fit_tables

    g, _, columns, _ = inputs
    for f in range(g.n_factors):
        g = g.with_values(f, energies=np.zeros_like(g.log_table(f)))
    return lambda: fit_tables(g, columns).n_factors


def tables_by_pyagrum(inputs):
    """Its EM has a Dirichlet prior, so the two optima differ."""
    import pandas as pd
    import pyagrum

    bn, table = pyagrum.loadBN(str(inputs[1])), pd.DataFrame(inputs[2]).fillna("?")

    def fit():
        learner = pyagrum.BNLearner(table, bn, ["?"])
        learner.useEM(1e-4)
        learner.useSmoothingPrior(1)
        return learner.learnParameters(bn.dag()).size()

    return fit


def is_as_low(ours, theirs):
    return theirs * (1 - 1e-3) <= ours <= theirs * (1 + 1e-4)


CRFS = [
    Contender("fgraph", crf_by_fgraph, LEARN),
    Contender("crfsuite", crf_by_crfsuite, ("pycrfsuite",)),
]

WORKLOADS = [
    *case(
        "tiny-crfs",
        "fit 3,000 sequences of 3, with 3 labels and 20 features",
        partial(tagged_words, 3000, 3, 3, 20),
        CRFS,
        is_as_low,
    ),
    *case(
        "hashed-crf",
        "fit 300 sequences of 15, with 9 labels and 100,000 sparse features, most of them unused",
        partial(tagged_words, 300, 15, 9, 100_000),
        CRFS,
        is_as_low,
    ),
    *case(
        "fit-tables",
        "fit a network of 12 variables to 100 rows that lack a fifth of their cells",
        rows_with_gaps,
        [
            Contender("fgraph", tables_by_fgraph, LEARN),
            Contender("pyAgrum", tables_by_pyagrum, ("pyagrum", "pandas")),
        ],
        timeout=20.0,
    ),
]

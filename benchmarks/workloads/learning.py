"""Training conditional random fields."""

import tempfile
import time
from functools import partial

import numpy as np

import fgraph as fg
from benchmarks.harness import Answer, Contender, Workload, data_folder, within

LEARN, CRFSUITE = ("fgraph.learn",), ("pycrfsuite",)


def random_chains(n=2000, length=20, k=26, n_features=128):
    """Labels follow a Markov chain, and each shifts the mean of the features."""
    rng = np.random.default_rng(0)
    table, labels = rng.normal(size=(k, k)), np.empty((n, length), int)
    labels[:, 0] = rng.integers(0, k, n)
    for i in range(1, length):
        labels[:, i] = (table[labels[:, i - 1]] + rng.gumbel(size=(n, k))).argmax(axis=1)
    means = rng.normal(0, 0.2, (k, n_features))
    return list(means[labels] + rng.normal(size=(n, length, n_features))), list(labels), [], []


def letters(n_training_folds):
    """Words of 16x8 letters, each with a constant feature. The first fold stands alone."""
    from scipy.io import loadmat

    words = loadmat(data_folder() / "ocr" / "ocr.mat")["dataset"][:, 0]
    sides = ([], []), ([], [])
    for word in words:
        pixels = np.array([letter.ravel() for letter in word["pixels"].item()[0]], float)
        features, labels = sides[(word["fold"].item().item() == 0) != (n_training_folds == 1)]
        features.append(np.column_stack([pixels, np.ones(len(pixels))]))
        labels.append(word["word"].item()[0].astype(int))
    return *sides[0], *sides[1]


def as_chains(features):
    return [(rows, fg.grid_edges(np.arange(len(rows)))) for rows in features]


def chains_by_fgraph(data, **options):
    from fgraph.learn import CRF

    X, y, test, truth = as_chains(data[0]), data[1], as_chains(data[2]), data[3]

    def fit():
        times = []
        crf = CRF(l2=1, progress=lambda _: times.append(time.perf_counter()), **options).fit(X, y)
        return report(crf.objective_, np.diff(times), truth, partial(crf.predict, test))

    return fit


def chains_by_crfsuite(data, **options):
    """Its penalty is c2 * |w|^2. Handing it the sequences counts as building, not as fitting."""
    import pycrfsuite

    def items(rows):
        return [{str(j): row[j] for j in np.flatnonzero(row).tolist()} for row in rows]

    trainer, folder = pycrfsuite.Trainer(verbose=False), tempfile.TemporaryDirectory()
    for rows, labels in zip(data[0], data[1], strict=True):
        trainer.append(items(rows), list(map(str, labels)))
    everything = {"feature.possible_states": True, "feature.possible_transitions": True}
    trainer.set_params({"c2": 0.5, "feature.minfreq": -1e300, **everything, **options})

    def predict():
        tagger = pycrfsuite.Tagger()
        tagger.open(f"{folder.name}/model")
        return [list(map(int, tagger.tag(items(rows)))) for rows in data[2]]

    def fit():
        trainer.train(f"{folder.name}/model")
        log = trainer.logparser.iterations
        return report(log[-1]["loss"], [step["time"] for step in log[1:]], data[3], predict)

    return fit


def report(objective, steps, truth, predict):
    notes = {"objective": round(objective, 2), "iterations": len(steps) + 1}
    notes["ms per iteration"] = round(1e3 * float(np.mean(steps)), 1)

    def score(value):
        if truth:
            is_right = np.concatenate(predict()) == np.concatenate(truth)
            notes["letter accuracy"] = round(100 * is_right.mean(), 2)
        return value

    return Answer(objective, notes, convert=score)


def latent_trees(n=180, size=300, k=10, n_features=72):
    """A child takes its parent's label four times in five."""
    rng = np.random.default_rng(0)
    parents = (rng.random((n, size)) * np.arange(size)).astype(int)
    labels = rng.integers(0, k, (n, size))
    for i in range(1, size):
        np.copyto(labels[:, i], labels[np.arange(n), parents[:, i]], where=rng.random(n) < 0.8)
    features = rng.normal(size=(n, size, n_features))
    features += rng.normal(0, 0.15, (k, n_features))[labels]
    edges = [np.column_stack([own, np.arange(size)])[1:] for own in parents]
    labels[rng.random(labels.shape) < 0.25] = -1
    return list(zip(features, edges, strict=True)), list(labels)


def trees_by_fgraph(data):
    """It converges long before 200 iterations, so the figure comes from the time of each."""
    from fgraph.learn import CRF

    def fit():
        times, started = [], time.perf_counter()
        crf = CRF(symmetric=True, progress=lambda _: times.append(time.perf_counter())).fit(*data)
        seconds = times[0] - started + 199 * np.mean(np.diff(times))
        return Answer(notes={"iterations": crf.n_iter_, "seconds for 200": round(seconds, 2)})

    return fit


def two_layers(n_hidden=300, n_categories=20):
    """A tree of hidden nodes, each joined to every category."""
    rng, g, k = np.random.default_rng(0), fg.FactorGraph(), n_categories + 1
    hidden, categories = g.add_variables(n_hidden, k), g.add_variables(n_categories, 2)
    g.add_unaries(hidden, log_potentials=rng.normal(size=(n_hidden, k)))
    g.add_unaries(categories, log_potentials=rng.normal(size=(n_categories, 2)))
    parents = (rng.random(n_hidden) * hidden).astype(int)
    g.add_factors(np.column_stack([parents, hidden])[1:], log_potentials=rng.normal(0, 0.5, (k, k)))
    for category in categories:
        pairs = np.column_stack([np.full(n_hidden, category), hidden])
        g.add_factors(pairs, log_potentials=rng.normal(0, 0.05, (2, k)))
    return g, hidden, categories


def by_schedule(data, inner=None):
    g, *layers = data
    solver = fg.BP(fg.Layers(layers, inner) if inner else "residual", tol=1e-6)

    def solve():
        result = fg.marginals(g, solver=solver)
        return Answer(result[range(g.n_variables)], {"messages": result.updates})

    return solve


def _chain_workload(name, about, inputs, **settings):
    contenders = [
        Contender("fgraph", chains_by_fgraph, LEARN),
        Contender("crfsuite", chains_by_crfsuite, CRFSUITE),
    ]

    def is_as_good(ours, theirs):
        return theirs * (1 - 1e-3) <= ours <= theirs * (1 + 1e-6)

    return Workload(name, about, inputs, contenders, is_as_good, **settings)


WORKLOADS = [
    _chain_workload(
        "chain-crf",
        "fit 2,000 sequences of 20, with 26 labels and 128 dense features",
        random_chains,
    ),
    *(
        _chain_workload(
            f"ocr/{n}",
            "handwritten words, trained on one fold or nine",
            partial(letters, n),
            needs_data=True,
            by_default=False,
        )
        for n in (1, 9)
    ),
    *(
        Workload(
            f"latent-trees/{n}",
            "fit trees of 300 nodes, with 72 features, 10 labels and a quarter latent",
            partial(latent_trees, n),
            [Contender("fgraph", trees_by_fgraph, LEARN)],
        )
        for n in (180, 1800)
    ),
    Workload(
        "two-layers",
        "300 hidden nodes and 20 categories, to 1e-6",
        two_layers,
        [
            Contender("fgraph layers", partial(by_schedule, inner="sequential")),
            Contender("fgraph layers, residual", partial(by_schedule, inner="residual")),
            Contender("fgraph residual", by_schedule),
        ],
        within(1e-4),
    ),
]

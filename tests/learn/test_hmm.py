"""Hidden Markov models, against sums over all paths."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import fgraph as fg
from fgraph.learn import HMM

RNG = np.random.default_rng(0)
TABLES = RNG.dirichlet([1, 1]), RNG.dirichlet([1, 1], 2), RNG.dirichlet([1, 1, 1], 2)
X = [[0, 2, 1, 1], [2], [], [1, None, 0], np.array([2.0, 2.0, 0.0])]


def paths(sequence):
    start, transition, emission = TABLES
    for path in itertools.product(range(2), repeat=len(sequence)):
        seen = [(s, int(x)) for s, x in zip(path, sequence, strict=True) if x is not None]
        steps = list(itertools.pairwise(path))
        chances = [*start[list(path[:1])], *map(transition.item, steps), *map(emission.item, seen)]
        yield path, np.prod(chances), steps, seen


def test_a_pass_is_one_step_of_baum_welch():
    totals = [np.full(table.shape, 0.1) for table in TABLES]
    for sequence in X:
        z = sum(p for _, p, _, _ in paths(sequence))
        for path, p, steps, seen in paths(sequence):
            for total, places in zip(totals, (path[:1], steps, seen), strict=True):
                for place in places:
                    total[place] += p / z
    hmm = HMM.from_tables(*TABLES, prior=0.1, max_iter=1, tol=0).fit(X)
    for found, total in zip((hmm.start_, hmm.transition_, hmm.emission_), totals, strict=True):
        np.testing.assert_allclose(found, total / total.sum(-1, keepdims=True))


def test_paths_posteriors_and_scores_also_after_saving(tmp_path):
    fg.write(HMM.from_tables(*TABLES).graph_, tmp_path / "hmm.npz")
    hmm, total = HMM.from_graph(fg.read(tmp_path / "hmm.npz")), 0
    for sequence, best, posterior in zip(X, hmm.predict(X), hmm.predict_proba(X), strict=True):
        every, p, _, _ = zip(*paths(sequence), strict=True)
        assert tuple(best) == every[np.argmax(p)]
        np.testing.assert_allclose(posterior[:, 1], np.array(p) @ np.array(every) / sum(p))
        total += np.log(sum(p))
    assert hmm.score(X) == pytest.approx(total)
    assert hmm.predict([]) == hmm.predict_proba([]) == []


def test_words_are_learnt_from_a_random_start():
    sentences = [["the", "dog", "a", "cat"], ["a", "dog"], ["the", "cat", "the"]] * 5
    hmm = clone(HMM(2)).fit(sentences)
    assert hmm.symbols_ == ["a", "cat", "dog", "the"]
    assert hmm.transition_.trace() < 0.01
    known, unknown = hmm.predict([["a", "cat"], ["the", "yak"]])
    assert known.tolist() == unknown.tolist() in ([0, 1], [1, 0])
    with pytest.raises(fg.FactorGraphError, match="'yak'"):
        hmm.score([["yak"]])


@pytest.mark.parametrize("bad", [[0, 1], "text", np.zeros((5, 1)), [[[0], [1]]], [[None]], []])
def test_other_shapes_are_refused(bad):
    with pytest.raises(fg.FactorGraphError, match="sequence"):
        HMM().fit(bad)


def test_words_are_not_taken_for_sequences_nor_measurements_for_symbols():
    hmm = HMM.from_tables([1], [[1]], [[0.5, 0.5]], ["sun", "rain"])
    for call in (hmm.predict, hmm.predict_proba, hmm.score, hmm.fit):
        with pytest.raises(fg.FactorGraphError, match="sequence of letters"):
            call(["sun", "rain"])
    with pytest.raises(fg.FactorGraphError, match="100 different numbers"):
        HMM().fit([np.linspace(0, 1, 100)])


@pytest.mark.parametrize("bad", [{"a", "b"}, {"a": 1}, pd.DataFrame(np.eye(2))])
def test_a_sequence_lists_its_symbols_in_order(bad):
    with pytest.raises(fg.FactorGraphError, match="sequence 1 is a"):
        HMM().fit([["a"], bad])


def test_a_space_is_a_letter_in_any_kind_of_string():
    hmm = HMM.from_tables([1], [[1]], [[0.25, 0.75]], " a")
    assert hmm.score(["a ", list(np.array(["a", " ", ""]))]) == pytest.approx(2 * np.log(3 / 16))


def test_what_a_model_could_not_honour_is_refused():
    hmm = HMM.from_tables(*TABLES)
    for cause, call in {
        "sum to 1": lambda: HMM.from_tables([0.5, 0.6], *TABLES[1:]),
        "stands for a gap": lambda: HMM.from_tables(*TABLES, ["a", "", "b"]),
        "not the graph_": lambda: HMM.from_graph(hmm.graph_.condition({("state", 0): 1})),
        "same 2 states": lambda: hmm.set_params(n_states=3).fit(X),
    }.items():
        with pytest.raises(fg.FactorGraphError, match=cause):
            call()

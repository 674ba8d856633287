import itertools
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict

import fgraph as fg
from fgraph.learn import CRF, Tagger, load, workers
from fgraph.learn.transitions import against_chunking

RNG = np.random.default_rng(0)
CHUNKS = [["O"], ["O"], ["B-X"], ["B-X", "I-X"], ["B-Y", "I-Y", "I-Y"]]
Y = [[tag for i in RNG.integers(5, size=3) for tag in CHUNKS[i]] for _ in range(40)]
X = [
    [{"word": f"{tag[-1]}{RNG.integers(4)}", "size": RNG.normal(tag[0] == "B")} for tag in tags]
    for tags in Y
]


@pytest.fixture(scope="module")
def tagger():
    return Tagger().fit(X, Y)


def enumerated(tagger, items):
    """Every list of labels and its probability, from the weights by name."""
    states, steps = tagger.state_features_, tagger.transition_features_
    paths = list(itertools.product(tagger.classes_, repeat=len(items)))
    scores = [
        sum(
            states.get((f"word:{item['word']}", tag), 0)
            + item["size"] * states.get(("size", tag), 0)
            for item, tag in zip(items, path, strict=True)
        )
        + sum(steps[pair] for pair in itertools.pairwise(path))
        + (-np.inf if path[0][0] == "I" else 0)
        for path in paths
    ]
    return np.array(paths), softmax(scores)


@pytest.mark.parametrize("options", [{}, {"l1": 0.5}, {"sparse": False}], ids=str)
def test_labels_marginals_and_the_n_best_are_those_of_enumeration(options):
    tagger = Tagger(**options).fit(X, Y)
    for words in (["Y1", "new", "X2", "Y0"], ["Y3"], ["O1", "Y1", "Y1"]):
        items = [{"word": word, "size": -i / 2} for i, word in enumerate(words)]
        paths, chances = enumerated(tagger, items)
        order = np.argsort(-chances)[:3]
        assert tagger.predict([[], items, []]) == [[], paths[order[0]].tolist(), []]
        labels, probabilities = zip(*tagger.n_best(items, 3), strict=True)
        assert list(labels) == paths[order].tolist()
        assert_allclose(probabilities, chances[order])
        for own, column in zip(tagger.predict_marginals_single(items), paths.T, strict=True):
            assert own == pytest.approx({c: chances[column == c].sum() for c in tagger.classes_})


@pytest.mark.parametrize("l1", [0, 0.3])
def test_the_weights_are_those_of_crfsuite(l1, tmp_path):
    pycrfsuite = pytest.importorskip("pycrfsuite")
    given = [[item | {"size": abs(item["size"]), "in": {"a": ["b"]}} for item in own] for own in X]
    trainer, peer = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
    for items, labels in zip(given, Y, strict=True):
        trainer.append(items, labels)
    trainer.set_params({"c1": l1, "c2": 0.5, "delta": 1e-10, "feature.possible_transitions": True})
    trainer.train(str(tmp_path / "model"))
    peer.open(str(tmp_path / "model"))
    tagger = Tagger(l1, 1.0, bio=False, tol=1e-12).fit(given, Y)
    assert tagger.state_features_ == pytest.approx(peer.info().state_features, abs=2e-3)
    assert tagger.predict(given) == list(map(peer.tag, given))


def test_every_form_of_an_item_names_the_same_features():
    forms = [
        {"w": "é", "a": {"b": "猫"}, "up": True, "down": False, "n": 2},
        {"w": "é".encode(), "a": {"b": ["猫"]}, "up": np.True_, "down": 0.0, "n": np.float32(2)},
        {np.str_("w"): np.str_("é"), "a:b": {"猫"}, "up": 1, "n": 2.0},
        ["w:é", "a:b:猫", "up", "n", "n"],
        np.array(["w:é", "a:b:猫", "up", "n", "n"]),
        pd.Series({"w": "é", "a": ("b:猫",), "up": True, "n": 2}),
    ]
    first, *others = (Tagger(tol=1e-12).fit([[form, {"w"}]], [["p", "q"]]) for form in forms)
    assert first.attributes_ == ["w:é", "a:b:猫", "up", "n", "w"]
    for other, form in zip(others, forms[1:], strict=True):
        assert other.state_features_ == pytest.approx(first.state_features_, abs=1e-5)
        assert_allclose(*first.predict_proba([[form], [forms[0]]]))


def test_many_features_keep_their_names_in_a_file(tmp_path):
    names = [f"w:{i}" for i in range(3000)] + ["", "a\n\0", "\ud800", "w:"]
    tagger = Tagger(bio=False).fit(
        [[[name]] for name in names], [[i % 3] for i in range(len(names))]
    )
    tagger.save(tmp_path / "tagger.npz")
    for copy in (load(tmp_path / "tagger.npz"), pickle.loads(pickle.dumps(tagger))):
        assert copy.attributes_ == names and copy.get_params() == tagger.get_params()
        assert copy.predict([[{"w": str(i)}] for i in range(3000)]) == [
            [i % 3] for i in range(3000)
        ]
    with pytest.raises(fg.FormatError, match="a Tagger in place of a CRF"):
        CRF.load(tmp_path / "tagger.npz")


def test_l1_forgets_the_features_that_it_does_not_need():
    noisy = [[item | {"noise": str(item["size"])} for item in items] for items in X]
    tagger = Tagger(l1=1.5).fit(noisy, Y)
    assert {name for name, _ in tagger.state_features_} == set(tagger.attributes_)
    assert len(tagger.attributes_) < 20 and tagger.score(noisy, Y) > 0.85


def test_top_weights(tagger):
    ranked = sorted(tagger.state_features_.items(), key=lambda entry: -entry[1])
    assert tagger.top_weights(4) == [(*key, weight) for key, weight in ranked[:4]]
    assert all(name.startswith("word:O") for name, _, _ in tagger.top_weights(4, "O"))


def test_partly_labelled_sequences_still_teach():
    rng = np.random.default_rng(1)
    y = [[[tag, None, {tag, "O"}][rng.integers(3)] for tag in tags] for tags in Y]
    tagger = Tagger().fit([*X, X[0]], [*y, None])
    assert tagger.transition_features_["O", "I-X"] == -np.inf
    assert tagger.score(X, Y) > 0.85


@pytest.mark.parametrize(
    ("tags", "valid"),
    [
        ("O B-x I-x B-y I-y", r"(O|B-x(I-x)*|B-y(I-y)*)*"),
        ("O B-x I-x E-x S-x S-y", r"(O|S-.|B-x(I-x)*E-x)*"),
        ("O B-x I-x L-x U-x", r"(O|U-x|B-x(I-x)*L-x)*"),
        ("B M E S", r"(S|BM*E)*"),
    ],
)
def test_exactly_the_whole_chunks_are_allowed(tags, valid):
    forbidden = set(against_chunking(tags.split()))
    for path in itertools.product(tags.split(), repeat=3):
        is_allowed = forbidden.isdisjoint(itertools.pairwise([None, *path, None]))
        assert is_allowed == bool(re.fullmatch(valid, "".join(path)))


@pytest.mark.parametrize("first", [["O", "I-X"], ["I-X", "O"], ["O", {"I-X", "I-Y"}], ["O", "NN"]])
def test_chunks_are_enforced_only_where_the_labels_keep_to_them(first):
    given = [X[0][:2], *X], [first, *Y]
    assert np.isfinite([*Tagger().fit(*given).transition_features_.values()]).all()
    with pytest.raises(fg.FactorGraphError, match=r"sample 0|no BIO tag"):
        Tagger(bio=True).fit(*given)


def test_a_length_that_no_labels_fit_is_reported():
    tagger = Tagger(forbidden=[(None, 1), (0, None)]).fit([[["a"], ["b"]]], [[0, 1]])
    for predict in (tagger.predict, tagger.predict_proba):
        with pytest.raises(fg.ZeroProbabilityError, match="sample 200"):
            predict([[[], []]] * 200 + [[[]]])


@pytest.mark.parametrize(
    ("sequence", "cause"),
    [
        ({"word": "a"}, "sample 1: must be a list"),
        ("a b", "sample 1: must be a list"),
        ([["a"], "b"], "sample 1: item 1 is 'b', but must be a dict"),
        ([{"a": None}], "item 0 has None for the feature 'a'"),
        ([{"a": {"b": np.nan}}], "has nan for the feature 'a:b'"),
        ([{"a": 10**400}], "for the feature 'a'"),
        ([{"a": 1j}], "for the feature 'a'"),
        ([[0.5, 0.1]], "0.5 as the name of a feature"),
    ],
)
def test_bad_features_are_refused_by_name(tagger, sequence, cause):
    with pytest.raises(fg.FactorGraphError, match=re.escape(cause)):
        tagger.predict([X[0], sequence])


def test_empty_input_and_misuse(tagger):
    assert tagger.predict([]) == [] and tagger.n_best([], 2) == [([], 1.0)]
    assert Tagger().fit([[], [{}, {}]], [[], ["a", "b"]]).predict_single([{}, {}]) == ["a", "b"]
    with pytest.raises(NotFittedError):
        Tagger().predict(X)
    for X_, y, cause in [([], [], "no samples"), (X[:1], [["O"]], "1 labels")]:
        with pytest.raises(fg.FactorGraphError, match=cause):
            Tagger().fit(X_, y)


def test_threads_do_not_change_the_weights(monkeypatch):
    monkeypatch.setattr(workers, "_SHARD_WORK", 1e3)
    assert_array_equal(*(Tagger(threads=n).fit(X, Y).crf_.weights_ for n in (1, 3)))


def test_scikit_learn_can_search_its_options():
    assert GridSearchCV(Tagger(), {"l1": [100, 0.1]}, cv=2).fit(X, Y).best_params_ == {"l1": 0.1}


def test_scikit_learn_can_tag_each_fold_with_the_others():
    found = cross_val_predict(Tagger(), X, Y, cv=2)
    assert list(found[:20]) == Tagger().fit(X[20:], Y[20:]).predict(X[:20])


@pytest.mark.parametrize(("model", "sample"), [(Tagger, X[0]), (CRF, (np.eye(len(Y[0])), []))])
def test_rules_that_a_second_fit_would_lose_are_refused(model, sample):
    with pytest.raises(fg.FactorGraphError, match="only once"):
        model(classes=["O", "B-X", "I-X", "B-Y", "I-Y"], forbidden=iter([])).fit([sample], Y[:1])

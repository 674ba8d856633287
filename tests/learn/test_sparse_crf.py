"""Weights for some pairs only, the L1 penalty, and forbidden transitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax

import fgraph as fg
from fgraph.learn import CRF, from_dict, load
from tests.support.learning import enumerated, log_probability, small_samples

RNG, EDGES = np.random.default_rng(0), fg.grid_edges(np.arange(4))
Y = RNG.integers(3, size=(30, 4))
CAN_HAVE = RNG.random((3, 12)) < 0.6
NODES = CAN_HAVE[Y] * (RNG.random((30, 4, 12)) < 0.4) * RNG.choice([1.0, -1, 2], (30, 4, 12))
X = [(sparse.csr_array(own), EDGES) for own in NODES]
OCCURS = np.tensordot(np.eye(3)[Y], NODES != 0, ((0, 1), (0, 1))) > 0


def slopes_of(crf):
    """Of the log-likelihood, by enumeration: by `coef_`, and by `label_table_`."""
    by_coef, by_table = np.zeros((3, 12)), np.zeros((3, 3))
    for features, labels in zip(NODES, Y, strict=True):
        states, scores = enumerated(crf, (features, EDGES))
        excess = (states == labels).all(axis=1) - softmax(scores)
        by_coef += np.tensordot(excess, np.eye(3)[states], 1).T @ features
        np.add.at(by_table, (states[:, :-1], states[:, 1:]), excess[:, None])
    return by_coef, by_table


@pytest.mark.parametrize(("l1", "l2"), [(0, 1), (0.7, 0.5), (0.7, 0)])
@pytest.mark.parametrize("is_sparse", [True, False])
def test_the_fit_meets_the_conditions_of_an_optimum(is_sparse, l1, l2):
    crf = CRF(l2, l1=l1, sparse=is_sparse, tol=1e-13).fit(X, Y)
    coef, is_free = sparse.coo_array(crf.coef_).toarray(), OCCURS | (not is_sparse)
    assert not coef[~is_free].any()
    by_coef, by_table = slopes_of(crf)
    weights = np.append(coef[is_free], crf.label_table_)
    pull = np.append(by_coef[is_free], by_table) - l2 * weights
    assert_allclose(pull[weights != 0], l1 * np.sign(weights[weights != 0]), atol=1e-3)
    assert (np.abs(pull[weights == 0]) <= l1 + 1e-3).all()
    assert (coef[OCCURS] == 0).any() == (l1 > 0)
    assert len(crf.weights_) == 9 + (np.count_nonzero(coef) if is_sparse else 36)


def test_a_strong_l1_leaves_only_the_intercept():
    crf = CRF(l1=1e3, sparse=True, fit_intercept=True).fit(X, Y)
    assert crf.coef_.nnz == 0 and not crf.label_table_.any()
    assert_allclose(crf.predict_proba(X[:1])[0][0], np.bincount(Y.ravel()) / Y.size, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"symmetric": True}, {"fit_intercept": True}, {"void": True}], ids=str
)
@pytest.mark.parametrize("n_edge_features", [0, 1])
def test_if_every_pair_occurs_the_fit_is_the_dense_one(n_edge_features, options):
    samples = small_samples(np.random.default_rng(1), True, n_edge_features, (4, 5, 0, 3, 2))
    samples = [(own + 1e6, *rest) for own, *rest in samples]
    y = [np.arange(len(sample[0])) % 4 - 1 for sample in samples]
    ours, dense = (CRF(sparse=own, **options).fit(samples, y) for own in (True, False))
    assert ours.objective_ == pytest.approx(dense.objective_, rel=1e-6)
    assert_allclose(ours.predict_proba(samples)[1], dense.predict_proba(samples)[1], atol=2e-3)


@pytest.mark.parametrize(
    "options", [{"l2": 0, "sparse": True}, {"l1": 0.5, "fit_intercept": True}], ids=str
)
def test_a_timestamp_is_fitted_as_well_as_if_it_were_centred(options):
    rng = np.random.default_rng(3)
    times, words = Y + rng.normal(size=Y.shape), np.eye(3)[(Y + rng.integers(2, size=Y.shape)) % 3]
    near, far = (
        [(own, []) for own in np.dstack([np.ones(Y.shape), times + offset, words])]
        for offset in (0, 1.7e9)
    )
    expected = CRF(**options, tol=1e-7).fit(near, Y).objective_
    assert CRF(**options, tol=1e-7).fit(far, Y).objective_ == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("place", ["nodes", "edges"])
def test_offsets_that_hold_an_l1_fit_back_are_reported(place):
    start = 1.7e9 + np.random.default_rng(4).normal(size=Y.shape)
    times, words = np.dstack([start, start + Y]), np.eye(3)[Y // 2]
    given = [
        (own, EDGES) if place == "nodes" else (plain, EDGES, own[1:])
        for own, plain in zip(times, words, strict=True)
    ]
    with pytest.warns(fg.ConvergenceWarning, match="far from zero"):
        CRF(l1=0.1).fit(given, Y)


def test_shares_that_sum_to_one_but_for_rounding_are_no_offset(recwarn):
    shares = softmax(NODES, axis=2).astype(np.float32)
    CRF(l2=0, l1=0.1).fit([(np.c_[own, np.ones(4)], EDGES) for own in shares], Y)
    assert not recwarn


def test_a_sparse_model_is_saved_edited_and_continued(tmp_path):
    crf = CRF(l1=0.5, sparse=True, warm_start=True).fit(X[:20], Y[:20])
    crf.save(tmp_path / "crf.npz")
    loaded = load(tmp_path / "crf.npz")
    assert_array_equal(loaded.predict_proba(X), crf.predict_proba(X))
    loaded.coef_ = 2 * crf.coef_
    assert_array_equal(loaded.coef_.toarray(), 2 * crf.coef_.toarray())
    with pytest.raises(fg.FactorGraphError, match="no weight"):
        loaded.coef_ = np.ones((3, 12))
    cold = CRF(l1=0.5, sparse=True).fit(X, Y)
    assert crf.fit(X, Y).objective_ == pytest.approx(cold.objective_)
    assert crf.fit(X, Y).n_iter_ < cold.n_iter_ / 2


@pytest.mark.parametrize("part", [0, 1])
@pytest.mark.parametrize("wrong", [-1, 1000])
def test_pairs_out_of_range_are_refused_on_loading(part, wrong):
    content = CRF(sparse=True, max_iter=1, tol=0).fit(X, Y).to_dict()
    content["pairs"][part][2] = wrong
    with pytest.raises(ValueError, match="pairs"):
        from_dict(content)


@pytest.mark.parametrize("is_sparse", [True, False])
def test_a_prediction_reads_only_the_weights_of_its_features(is_sparse):
    crf, sample = CRF(sparse=is_sparse).fit(X, Y), (sparse.csr_array(np.eye(12)[4:8]), EDGES)
    before = crf.predict_proba([sample])
    crf.weights_[0] = np.nan
    assert_array_equal(crf.predict_proba([sample]), before)
    with pytest.raises(fg.FactorGraphError, match="a weight is nan"):
        crf.predict(X)


def test_sparse_features_with_a_column_out_of_range_are_refused():
    damaged = sparse.csr_array(([1.0], [99], [0, 1, 1]), (2, 3))
    with pytest.raises(fg.FactorGraphError, match="damaged"):
        CRF(sparse=True).fit([(damaged, [])], [[0, 1]])


FORBIDDEN = [("a", "c"), (None, "c"), ("b", None)]


@pytest.mark.parametrize("n_edge_features", [0, 1])
def test_forbidden_transitions_hold_in_training_and_prediction(n_edge_features, tmp_path):
    rng = np.random.default_rng(2)
    y = [["a", "b", "c", "c"], ["b", None, "a", "a"], [None, {"b", "c"}, "c", "a"]]
    samples = [
        (rng.normal(size=(4, 2)), EDGES, rng.normal(size=(3, 1)))[: 2 + n_edge_features] for _ in y
    ]
    CRF(forbidden=FORBIDDEN, warm_start=True).fit(samples, y).fit(samples, y).save(tmp_path / "m")
    crf = load(tmp_path / "m")
    objective = np.square(crf.weights_[np.isfinite(crf.weights_)]).sum() / 2
    for sample, labels in zip(samples, y, strict=True):
        states, scores = enumerated(crf, sample)
        scores[(states[:, 0] == 2) | (states[:, -1] == 1)] = -np.inf
        assert np.isneginf(scores[(states[:, 1] == 0) & (states[:, 2] == 2)]).all()
        allowed = np.array([[c in (own or "abc") for c in "abc"] for own in labels])
        objective -= log_probability(states, scores, allowed)
        expected = np.tensordot(softmax(scores), np.eye(3)[states], 1)
        assert_allclose(crf.predict_proba([sample])[0], expected, atol=1e-12)
        assert_array_equal(crf.predict([sample])[0], crf.classes_[states[scores.argmax()]])
    assert crf.objective_ == pytest.approx(objective)


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        ("aacc", {}, "sample 1: node 2 has the label 'c', which is forbidden after 'a'"),
        ("aaab", {}, "sample 1: node 3 has the label 'b', which is forbidden at the"),
        (["a", {"a", "c"}, "c", "c"], {}, "sample 1: .* a transition is forbidden"),
        ("aaaa", {"forbidden": [("a", "d")]}, "'d', which is no class"),
        ("aaaa", {"forbidden": ("a", "c")}, "pairs of labels"),
        ("aaaa", {"symmetric": True}, "no start or end"),
        ("aaaa", {"l1": -1}, "l1 must be"),
    ],
)
def test_what_contradicts_the_options_is_refused(labels, options, cause):
    with pytest.raises(fg.FactorGraphError, match=cause):
        CRF(**{"forbidden": FORBIDDEN} | options).fit(X[:2], [list("abcc"), list(labels)])

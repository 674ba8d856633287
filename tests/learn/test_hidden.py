import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from sklearn.model_selection import cross_val_score

import fgraph as fg
from fgraph.learn import HiddenCRF, load
from tests.learn.cases import (
    enumerated,
    log_probability,
    objective_at_random_weights,
    small_samples,
    tagged_chains,
)

SETS = np.array(list(itertools.product(range(2), repeat=3)))


def joint_scores(model, sample, sets):
    """The hidden assignments, and their scores by set of categories."""
    states, scores = enumerated(model, sample)
    return states, scores + sets @ (
        model.category_coef_[:, states].sum(2) + model.category_prior_[:, None]
    )


@pytest.mark.parametrize("has_node_labels", [False, True])
@pytest.mark.parametrize("objective", ["joint", "conditional", "single"])
def test_each_objective_is_that_of_enumeration(objective, has_node_labels):
    rng = np.random.default_rng(0)
    X, is_single = small_samples(rng, n_edge_features=int(has_node_labels)), objective == "single"
    sets = np.eye(3, dtype=int) if is_single else SETS
    truth, weights = np.array([0, 1, 2, 2, 1] if is_single else [0, 3, 7, 5, 2]), rng.random(5)
    nodes = [np.array([2, -1, 0, -1]), None, None, None, np.array([-1, 1, 1])]
    model = HiddenCRF(objective="auto" if is_single else objective)
    y = truth if is_single else sets[truth]
    model.form_, problem = model._problem(X, y, nodes if has_node_labels else None, weights)
    value, expected = objective_at_random_weights(model, problem, rng), np.zeros(5)
    found = zip(X, truth, model.predict_proba(X), model.hidden_proba(X), strict=True)
    for i, (sample, row, categories, hidden) in enumerate(found):
        states, scores = joint_scores(model, sample, sets)
        by_set = logsumexp(scores, axis=1)
        expected[i] = by_set[row] - logsumexp(by_set)
        if objective == "conditional":
            expected[i] = -np.logaddexp(0, by_set[row ^ np.array([1, 2, 4])] - by_set[row]).sum()
        if has_node_labels and nodes[i] is not None:
            allowed = (nodes[i][:, None] == np.arange(4)) | (nodes[i][:, None] < 0)
            expected[i] += log_probability(states, scores[row], allowed)
        assert_allclose(categories, softmax(by_set) @ sets)
        assert_allclose(hidden, np.tensordot(softmax(scores).sum(0), np.eye(4)[states], 1))
        assert fg.log_partition(model.factor_graph(sample)).log_z == pytest.approx(
            logsumexp(scores)
        )
    assert_allclose(value, weights @ expected)


def test_the_gradient_is_right_on_graphs_with_loops():
    rng, model = np.random.default_rng(1), HiddenCRF(symmetric=True)
    _, problem = model._problem(small_samples(rng, loops=True), SETS[2:7], None, None)
    assert objective_at_random_weights(model, problem, rng) < 0


@pytest.mark.parametrize("n_categories", [1, 3, 8])
@pytest.mark.end_to_end
def test_it_learns_from_graph_labels_alone(n_categories):
    X, y, _ = tagged_chains(np.random.default_rng(2), 240, n_categories)
    model = HiddenCRF().fit(X[:160], y[:160])
    assert model.score(X[160:], y[160:]) > 0.96
    assert model.predict(X[160:]).shape == (80, n_categories)


def test_the_two_layer_schedule_agrees_with_exact_inference():
    X, y, _ = tagged_chains(np.random.default_rng(3), 100, 3)
    model = HiddenCRF().fit(X, y)
    exact = model.predict(X)
    assert (model.set_params(inference="layers").predict(X) == exact).mean() > 0.97


def test_node_labels_name_the_hidden_states(tmp_path):
    X, y, nodes = tagged_chains(np.random.default_rng(4), 80, 3)
    names = np.array(["ash", "elm", "oak", None])
    tags = [set(names[:3][row > 0]) for row in y]
    model = HiddenCRF().fit(
        X, tags, [names[own] if i < 10 else None for i, own in enumerate(nodes)]
    )
    found, truth = np.concatenate(model.hidden_proba(X)).argmax(axis=1), np.concatenate(nodes)
    assert (found == truth)[truth < 3].mean() > 0.9
    model.save(tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").predict(X) == model.predict(X)
    assert model.score(X, tags) > 0.97


def test_fits_are_seeded_and_work_with_scikit_learn():
    X, y, _ = tagged_chains(np.random.default_rng(5), 60, 1)
    assert_array_equal(HiddenCRF().fit(X, y).weights_, HiddenCRF().fit(X, y).weights_)
    assert cross_val_score(HiddenCRF(), X, np.array(["no", "yes"])[y[:, 0]], cv=2).min() > 0.85


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[0, 1], [2, 0]], "sample 1: expected a 0 or 1"),
        ([[0, 1], [1]], "sample 1: expected a 0 or 1"),
        ([[0, 1], [np.nan, 1]], "sample 1: has the label nan"),
        ([{"a"}, "b"], "sample 1: y mixes"),
        ([[0, 1]], "2 samples, and y has 1"),
        ([set(), set()], "no sample has a category"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(fg.FactorGraphError, match=message):
        HiddenCRF().fit([(np.ones((2, 1)), [[0, 1]])] * 2, y)

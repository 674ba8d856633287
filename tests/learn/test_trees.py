"""The kernel for trees gives what the general engine does, on every route through it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fgraph as fg
from fgraph.learn import CRF, nodes
from tests.support.learning import tree_edges


def both_likelihoods(X, y, **options):
    training = CRF(**options)._training_set(X, y, np.arange(1, len(X) + 1) / 2)
    build = training.shard(0, len(X))
    on_trees = pickle.loads(pickle.dumps(build()))
    assert isinstance(on_trees, nodes.OnTrees)
    return on_trees, nodes.on_any_graph(*build.args)


def assert_agree(ours, engine, theta):
    (value, gradient), (expected, slopes) = ours(theta), engine(theta)
    assert value == pytest.approx(expected, rel=1e-10)
    assert_allclose(gradient, slopes, atol=1e-7)


@pytest.mark.parametrize("scale", [1, 30, 3000])
@pytest.mark.parametrize("k", [2, 7, 24, 35])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_any_number_of_labels_and_range_of_weights(is_sparse, k, scale, monkeypatch):
    monkeypatch.setattr(nodes, "_BLOCK_BYTES", 8000)  # several blocks
    rng = np.random.default_rng(k)
    star = np.column_stack([np.zeros(29, int), np.arange(1, 30)])
    shapes = [tree_edges(rng, 30), star, fg.grid_edges(np.arange(30).reshape(5, 6)), []]
    X = [
        (rng.normal(size=(30, 9)) * (rng.random((30, 9)) < 0.6 ** np.arange(9)), e)
        for e in shapes * 2
    ]
    X = [(sparse.csr_array(own), edges) for own, edges in X] if is_sparse else X
    y = [rng.integers(-(i % 3 == 0), k, 30) for i in range(len(X))]
    ours, engine = both_likelihoods(X, y, classes=range(k), sparse=is_sparse, fit_intercept=True)
    assert_agree(ours, engine, scale * rng.normal(size=engine.n_weights))
    assert_allclose(ours.curvature(), engine.curvature())


@pytest.mark.parametrize("order", [1, -1])
def test_a_label_that_would_underflow_can_still_win(order):
    """All nodes must agree. Two oppose label 1 by 1,600 nats, and the rest favour it more."""
    features = np.array([-800.0] * 2 + [20] * 100)[::order, None]
    X, y = [(features, fg.grid_edges(np.arange(102)))], [[0] + [None] * 101]
    ours, engine = both_likelihoods(X, y, classes=[0, 1], forbidden=[(0, 1), (1, 0)])
    theta = np.array([0.0, 1, 0, 0, 0, 0])
    assert ours(theta)[0] == pytest.approx(-400 / 2)
    assert_agree(ours, engine, theta)


def at_odd_addresses(item):
    buffers = []
    data = pickle.dumps(item, 5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[memoryview(b" " + bytes(own))[1:] for own in buffers])


def test_arrays_may_arrive_at_any_address():
    X = [(sparse.csr_array(np.diag([1.0, 2, 3])), [[0, 1], [1, 2]])]
    build = CRF(sparse=True)._training_set(X, [[0, 1, 0]], None).shard(0, 1)
    theta = np.arange(7.0)
    for moved in (at_odd_addresses(build)(), at_odd_addresses(build())):
        assert moved(at_odd_addresses(theta))[0] == build()(theta)[0]


def test_a_long_chain_keeps_its_likelihood():
    X, y = [(np.ones((5000, 1)), fg.grid_edges(np.arange(5000)))], [np.arange(5000) % 3]
    ours = CRF()._training_set(X, y, None).shard(0, 1)()
    assert ours(np.zeros(12))[0] == pytest.approx(-5000 * np.log(3))


def test_a_huge_score_does_not_hide_its_neighbours():
    X = [(np.array([[1e20], [0]]), [[0, 1]])]
    ours = CRF()._training_set(X, [[0, 1]], None).shard(0, 1)()
    assert ours(np.array([1.0, 0, 0, 0, 0, 0]))[0] == pytest.approx(np.log(0.5))

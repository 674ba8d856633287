"""A fit reaches its optimum whatever the features' offset and scale, or warns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fgraph as fg
from fgraph.learn import CRF, HiddenCRF, LogLikelihood, Term, fit_tables
from fgraph.learn.optimise import Optimiser, Scaling
from tests.support.learning import enumerated, log_probability

RNG, EDGES = np.random.default_rng(0), fg.grid_edges(np.arange(4))
Y = RNG.integers(3, size=(50, 4))
NODES = RNG.normal(size=(3, 3))[Y] + RNG.normal(size=(50, 4, 3))
LINKS = (np.diff(Y) == 0)[..., None] + RNG.normal(size=(50, 3, 2))
either_kind = pytest.mark.parametrize("kind", [np.array, sparse.csr_array])


def samples(nodes, links=None, kind=np.array):
    return [
        (kind(own), EDGES, *([] if links is None else [links[i]])) for i, own in enumerate(nodes)
    ]


def assert_same_fit(X, other, y=Y, model=CRF, **options):
    first, second = (model(**options).fit(own, y) for own in (X, other))
    assert second.objective_ == pytest.approx(first.objective_, rel=1e-4)
    assert_allclose(second.predict_proba(other), first.predict_proba(X), atol=5e-3)


@either_kind
@pytest.mark.parametrize("shift", [40, -1e5, 1.7e9, [1e11, 0, 2020]], ids=str)
def test_an_intercept_takes_up_any_offset(shift, kind):
    assert_same_fit(samples(NODES), samples(NODES + shift, kind=kind), fit_intercept=True)


@either_kind
@pytest.mark.parametrize("scale", [1e-60, 1e60, [1e-9, 1, 1e9]], ids=str)
def test_without_a_prior_units_do_not_matter(scale, kind):
    assert_same_fit(samples(NODES, LINKS), samples(NODES * scale, LINKS * 1e7 + 1e14, kind), l2=0)


@either_kind
def test_a_small_difference_of_large_features_is_found(kind):
    starts = 1.7e9 + 1e7 * NODES[..., :1]
    is_given = np.random.default_rng(1).random((50, 4, 1)) < 0.4
    for given, equivalent in [
        ([starts, starts + NODES[..., 1:]], [NODES]),
        ([is_given, is_given * (NODES + 1e9)], [is_given, is_given * NODES]),
    ]:
        X, other = samples(np.dstack(equivalent)), samples(np.dstack(given), kind=kind)
        assert_same_fit(X, other, l2=0, fit_intercept=True)


@either_kind
def test_with_a_prior_and_no_intercept_the_result_is_the_optimum_by_enumeration(kind):
    nodes, links = NODES[:12] + np.array([30, -50, 0]), LINKS[:12] + 20
    crf = CRF(tol=1e-14, warm_start=True).fit(samples(nodes, links, kind), Y[:12])
    best = crf.weights_.copy()

    def objective(weights):
        crf.weights_, pairs = (
            weights,
            zip(samples(nodes, links), np.eye(3, dtype=bool)[Y], strict=False),
        )
        return weights @ weights / 2 - sum(
            log_probability(*enumerated(crf, s), m) for s, m in pairs
        )

    for step in 1e-6 * np.random.default_rng(2).normal(size=(4, len(best))):
        assert objective(best + step) == pytest.approx(objective(best - step), abs=1e-8)
    assert objective(best) == pytest.approx(crf.objective_)
    assert crf.fit(samples(nodes, links, kind), Y[:12]).n_iter_ <= 3


@pytest.mark.parametrize("shift", [2, 1.7e9])
def test_a_hidden_crf_finds_the_same_local_optimum_at_any_offset(shift):
    tags = (Y == 0).any(axis=1)
    assert_same_fit(samples(NODES), samples(NODES + shift), tags, HiddenCRF)


@pytest.mark.parametrize("weight", [1e-14, 1e30])
def test_the_unit_of_sample_weights_does_not_matter(weight):
    crf = CRF(l2=weight).fit(samples(NODES), Y, np.full(50, weight))
    assert_allclose(crf.weights_, CRF().fit(samples(NODES), Y).weights_, atol=1e-3)


@either_kind
@pytest.mark.parametrize("intercept", [False, True])
def test_features_that_differ_by_rounding_alone_add_nothing(intercept, kind):
    ones, far = np.ones((50, 4, 1)), NODES + 1e8
    given = np.dstack([far, far / 3, 0.1 * ones, 1.7 * ones, ones / 3e-9, (NODES + 0.3) - NODES])
    X, other = samples(np.dstack([NODES, ones])), samples(given, kind=kind)
    assert_same_fit(X, other, l2=0, fit_intercept=intercept)


def test_features_too_small_for_any_weight_are_refused():
    with pytest.raises(fg.FactorGraphError, match="rescale"):
        CRF(l2=0).fit(samples(NODES * [1, 1, 1e-200]), Y)


def test_a_warm_start_survives_a_change_of_units():
    crf, X = CRF(warm_start=True).fit(samples(NODES), Y), samples(1e20 * (NODES + 5))
    assert crf.fit(X, Y).objective_ == pytest.approx(CRF().fit(X, Y).objective_)


def test_an_outlier_that_stalls_the_search_is_reported():
    nodes = NODES.copy()
    nodes[3, 3, 0] = -1e18  # against the trend
    with pytest.warns(fg.ConvergenceWarning, match="extreme values"):
        CRF().fit(samples(nodes), Y)


def test_an_outlier_that_fits_the_trend_does_not_hide_it():
    y, near, far = [Y.ravel() == 0], *np.tile(NODES.reshape(-1, 3), (2, 1, 1))
    trend = np.diff(CRF().fit([(near, [])], y).coef_[:, 0]).item()
    near[y[0].argmax(), 0], far[y[0].argmax(), 0] = 1e3 * np.sign(trend), 1e11 * np.sign(trend)
    assert_allclose(*(CRF().fit([(own, [])], y).coef_ for own in (near, far)), atol=1e-3)


def test_a_failed_line_search_is_reported():
    with pytest.warns(fg.ConvergenceWarning, match="stalled"):
        found = Optimiser(0, 50).run(
            lambda at: (-at @ at - 1, at), np.ones(2), lambda at: Scaling(at)
        )
    assert not found.converged


def regression(terms_of):
    g = fg.FactorGraph()
    ids = g.add_unaries(x := g.add_variables(Y.size, 3), energies=np.zeros(3))
    return LogLikelihood(g, terms_of(ids), g.condition(x, states=Y.ravel()))


@pytest.mark.parametrize("n_terms", [1, 2])
def test_terms_take_offsets_too(n_terms):
    def best(shift):
        features = np.column_stack([NODES.reshape(-1, 3) + shift, np.ones(Y.size)])
        indices = np.column_stack([np.full(4, -1), np.arange(8).reshape(4, 2)])
        likelihood = regression(
            lambda ids: [Term(own, indices, features[own]) for own in np.split(ids, n_terms)]
        )
        found = likelihood.maximise(l2=0)
        assert -likelihood(found.weights)[0] == pytest.approx(found.objective, rel=1e-4)
        return found.weights[:6]

    assert_allclose(best(1e9), best(0), atol=1e-3)


def test_offsets_that_tying_locks_in_are_reported():
    features = NODES.reshape(-1, 3) + 1e9
    likelihood = regression(lambda ids: [Term(ids, np.eye(3, dtype=int) - 1, features)])
    with pytest.warns(fg.ConvergenceWarning):
        assert not likelihood.maximise().converged


@pytest.mark.parametrize("start", [[0, -1e9], [0, -1e30], [1e18, 1e18], [-700, 700]], ids=str)
@pytest.mark.parametrize("l2", [0, 1e-3])
def test_tables_are_fitted_from_any_start(start, l2):
    g = fg.FactorGraph()
    g.add_factor([g.add_variable("coin", 2)], log_potentials=start)
    fitted = fit_tables(g, {"coin": [0, 1, 1, 1]}, l2=l2)
    assert_allclose(fg.marginals(fitted)["coin"], [0.25, 0.75], atol=1e-3)

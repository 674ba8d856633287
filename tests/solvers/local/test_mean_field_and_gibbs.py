"""Mean field and Gibbs sampling."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fgraph as fg
from tests.support.logical import possible
from tests.support.models import (
    random_loopy,
    seeds,
)
from tests.support.oracles import Enumeration, Spec, assert_marginals_match

pytestmark = pytest.mark.filterwarnings("ignore::fgraph.ConvergenceWarning")


@pytest.mark.parametrize("weight", [0.7, -0.4, 2e4])
@pytest.mark.parametrize("power, cap", [(1, 1), (1, 2.5), (2, 4), (2, np.inf)])
def test_mean_field_and_gibbs_see_a_distance_as_its_table(weight, power, cap):
    rng, spec, tables = np.random.default_rng(3), Spec(), Spec()
    for k in (7, 5, 9):
        spec.table([spec.variable(k)], rng.normal(size=k))
        tables.variable(k)
    for scope in ([0, 1], [2, 1], [0, 2]):
        spec.distance(scope, power, weight, cap)
    for scope, table in spec.factors:
        tables.table(scope, table)
    for solver in (fg.MeanField(tol=0, max_iter=5), fg.Gibbs(tol=0, max_iter=50)):
        found, expected = (fg.marginals(s.graph, solver=solver) for s in (spec, tables))
        assert_allclose(found[[0, 1, 2]], expected[[0, 1, 2]], atol=1e-9)
        assert_allclose(found.log_z, expected.log_z)


@pytest.mark.parametrize("k", [2, 5])
def test_mean_field_on_one_shared_table_is_that_on_its_copies(k):
    rng, found = np.random.default_rng(0), []
    table, unaries = rng.normal(size=(k, k)), rng.normal(size=(30, k))
    edges = np.array([rng.permutation(30)[:2] for _ in range(120)])
    for tables in (table, np.tile(table, (120, 1, 1))):
        g = fg.FactorGraph()
        g.add_unaries(g.add_variables(30, k), log_potentials=unaries)
        g.add_factors(edges, log_potentials=tables)
        found.append(fg.marginals(g, solver=fg.MeanField(tol=0, max_iter=3))[range(30)])
    assert_allclose(*found, atol=1e-12)


def test_mean_field_is_a_fixed_point_and_exact_without_coupling():
    rng, spec = np.random.default_rng(0), random_loopy(np.random.default_rng(3), 0.5)
    result, truth = fg.marginals(spec.graph, solver=fg.MeanField(1e-12)), Enumeration(spec)
    expected = truth.logs
    for v in range(len(spec.n_states) - 1, 0, -1):
        expected = expected @ result[v]
    assert_allclose(result[0], np.exp(expected) / np.exp(expected).sum())
    assert_allclose(
        result.factor(len(spec.n_states)),
        np.outer(*result[list(spec.factors[len(spec.n_states)][0])])[
            tuple(map(slice, spec.factors[len(spec.n_states)][1].shape))
        ],
    )
    free = fg.FactorGraph()
    free.add_unaries(free.add_variables(5, 3), log_potentials=rng.normal(size=(5, 3)))
    assert fg.log_partition(free, solver=fg.MeanField()).log_z == pytest.approx(
        fg.log_partition(free).log_z
    )


@settings(max_examples=8)
@given(rng=seeds, zeros=st.sampled_from([0, 0.3]))
def test_gibbs_reaches_the_marginals_also_under_constraints(rng, zeros):
    spec, truth = possible(rng, lambda rng: random_loopy(rng, 0.5, zeros))
    result = fg.marginals(spec.graph, solver=fg.Gibbs(max_iter=400 if zeros else 4000))
    assert np.isnan(result.log_z) and not result.exact
    assert_marginals_match(result, truth, spec, 0.07)
    drawn = fg.sample(spec.graph, 30, rng=0, solver=fg.Gibbs(max_iter=20))
    assert drawn.states.shape == (30, len(spec.n_states)) and not drawn.exact
    assert (truth.logs[tuple(drawn.states.T)] > -np.inf).all()


def test_gibbs_warns_when_its_chains_disagree():
    g = fg.FactorGraph()
    edges = fg.grid_edges(g.add_variables((12, 12), 4))
    g.add_factors(edges, log_potentials=np.random.default_rng(0).normal(0, 9, (len(edges), 4, 4)))
    with pytest.warns(fg.ConvergenceWarning, match="chains"):
        assert not fg.marginals(g, solver=fg.Gibbs(max_iter=100)).converged


@pytest.mark.parametrize("k", [2, 3, 4])
def test_gibbs_passes_between_the_modes_of_a_cold_ferromagnet(k):
    g = fg.FactorGraph()
    x = g.add_variables((3, 4), k)
    g.add_factors(fg.grid_edges(x), fg.Potts(9))
    g.add_unaries(x, log_potentials=np.random.default_rng(k).normal(0, 0.2, (3, 4, k)))
    truth, solver = fg.marginals(g)[x], fg.Gibbs(max_iter=5000)
    assert_allclose(fg.marginals(g, solver=solver)[x], truth, atol=0.025)
    drawn = fg.sample(g, 4000, rng=0, solver=solver)[x[0, 0]]
    assert_allclose(np.bincount(drawn, minlength=k) / 4000, truth[0, 0], atol=0.04)

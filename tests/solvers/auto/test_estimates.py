"""The default call weighs the modes of a wide graph and knows its error, or else it warns."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fgraph as fg
from fgraph.graph.factor_graph import model_of
from fgraph.solvers import budget
from fgraph.solvers.auto import marginals
from fgraph.solvers.auto.modes import may_have_modes

pytestmark = pytest.mark.filterwarnings("error::fgraph.ConvergenceWarning")
EXACT = fg.JunctionTree()


@pytest.fixture
def brief(no_junction_tree, monkeypatch):
    """A tenth of the usual budget, and clusters too small to be exact."""
    monkeypatch.setattr(budget.Budget.__init__, "__defaults__", (1.0, 0.2))
    monkeypatch.setattr(marginals.Refinement, "next_size", lambda *_: (None, True))


def ferromagnet(side, k, weight=3.0, field=0.03):
    g = fg.FactorGraph()
    x = g.add_variables((side, side), k)
    g.add_unaries(x, log_potentials=np.random.default_rng(0).normal(0, field, (side, side, k)))
    return g, x, g.add_factors(fg.grid_edges(x), fg.Potts(weight))


def spin_glass(n, scale):
    rng, g = np.random.default_rng(1), fg.FactorGraph()
    x, edges = g.add_variables(n, 2), np.column_stack(np.triu_indices(n, 1))
    g.add_unaries(x, log_potentials=rng.normal(0, 0.1, (n, 2)))
    return g, x, g.add_factors(edges, fg.Potts(rng.normal(0, scale, len(edges))))


def colouring():
    g, x, _ = ferromagnet(7, 3, 0.0, 0.5)
    return g, x, g.add_factors(fg.grid_edges(x), potentials=1 - np.eye(3))


MODELS = {
    "ising": lambda: ferromagnet(10, 2),
    "potts": lambda: ferromagnet(7, 3),
    "glass": lambda: spin_glass(16, 1.5),
    "colouring": colouring,
}


@pytest.mark.parametrize("name", MODELS)
def test_the_modes_are_weighed_and_the_error_is_known(brief, name):
    g, x, pairs = MODELS[name]()
    truth, found, total = fg.marginals(g, solver=EXACT), fg.marginals(g), fg.log_partition(g)
    assert truth.standard_error == 0 and total.lower_bound <= truth.log_z <= total.upper_bound
    for result in (found, total):
        assert result.converged and not result.exact
        assert abs(result.log_z - truth.log_z) <= 3 * result.standard_error < 0.3
    assert_allclose(found[x], truth[x], atol=0.03)
    tables = pickle.loads(pickle.dumps(found)).factor(pairs)
    assert_allclose(tables, truth.factor(pairs), atol=0.05)
    assert_allclose(tables[0].sum(axis=1), found[0], atol=0.005)
    assert_allclose(found.factor_sum(pairs), tables.sum(axis=0))


def test_estimates_do_not_depend_on_the_threads(brief):
    g, x, _ = MODELS["glass"]()
    one, two = (fg.marginals(g, x[:5], threads=n) for n in (1, 2))
    assert (one.log_z, one.standard_error) == (two.log_z, two.standard_error)
    assert_array_equal(one[x[:5]], two[x[:5]])


def test_each_row_and_part_has_its_own_error(brief):
    small, hard = ferromagnet(2, 2)[0], MODELS["glass"]()[0]
    batch = fg.union([small, hard]).condition_rows({5: [0, 1]})
    found, truth = fg.log_partition(batch), fg.log_partition(batch, solver=EXACT)
    assert (found.standard_error[:, 0] == 0).all() and (found.standard_error[:, 1] > 0).all()
    assert (np.abs(found.log_z - truth.log_z) <= 3 * found.standard_error + 1e-9).all()
    assert np.isinf(fg.log_partition(hard, solver=fg.TreeReweighted(0, 2)).standard_error)


def test_a_graph_too_large_for_clusters_is_sampled_if_it_may_have_modes(brief, monkeypatch):
    monkeypatch.setattr(marginals, "_PASSES_FOR_CLUSTERS", np.inf)
    g, x, _ = MODELS["ising"]()
    found = fg.marginals(g)
    assert found.solver.startswith("BP") and found.converged
    assert_allclose(found[x], fg.marginals(g, solver=EXACT)[x], atol=0.03)


def test_modes_that_there_is_no_time_to_weigh_are_reported(brief):
    with pytest.warns(fg.ConvergenceWarning, match="several modes"):
        found = fg.marginals(ferromagnet(100, 2, field=0.001)[0])
    assert not found.converged and found.standard_error == np.inf


def test_only_strong_couplings_with_weak_evidence_suggest_modes():
    def suspects(g):
        return may_have_modes(model_of(g))

    assert suspects(ferromagnet(40, 2)[0]) and suspects(ferromagnet(40, 5, field=0)[0])
    assert suspects(spin_glass(60, 0.5)[0]) and not suspects(spin_glass(60, 0.01)[0])
    assert not suspects(ferromagnet(40, 2, weight=0.4)[0])
    potts = fg.FactorGraph()  # it orders all at once, at a coupling too weak for two states
    potts.add_variables(60, 5)
    potts.add_factors(np.column_stack(np.triu_indices(60, 1)), fg.Potts(4.2 / 60))
    assert suspects(potts)
    assert not suspects(ferromagnet(40, 4, field=1)[0])
    for weight in (3, -3):  # a uniform field decides only where neighbours agree
        g, x, _ = ferromagnet(40, 2, weight, field=0)
        g.add_unaries(x, log_potentials=[0, 0.05])
        assert suspects(g) == (weight < 0)


@pytest.mark.parametrize("name", ["potts", "colouring", "cold"])
def test_samples_cover_the_modes_in_their_proportions(brief, name):
    g, x, _ = spin_glass(16, 6) if name == "cold" else MODELS[name]()
    drawn, truth = fg.sample(g, 600, rng=0), fg.marginals(g, solver=EXACT)[x]
    assert drawn.converged and not drawn.exact and np.isfinite(g.log_score(drawn.states)).all()
    assert_allclose(np.eye(truth.shape[-1])[drawn[x]].mean(axis=0), truth, atol=0.1)


def test_an_easy_graph_is_not_sampled_for_its_marginals(brief):
    g, _, _ = ferromagnet(10, 2, weight=0.3, field=1)
    assert fg.marginals(g).solver == "JoinGraph" and fg.log_partition(g).standard_error < 0.01


def test_a_cold_spin_glass_says_that_its_runs_disagree(brief):
    g, x, _ = ferromagnet(25, 2, weight=0)
    edges = fg.grid_edges(x)
    g.add_factors(edges, fg.Potts(np.random.default_rng(0).normal(0, 20, len(edges))))
    with pytest.warns(fg.ConvergenceWarning, match="disagree"):
        assert not fg.marginals(g).converged


def test_the_glance_passes_over_neighbours_with_more_states():
    g, x, _ = ferromagnet(40, 2)
    hub = g.add_variable("hub", 5)
    g.add_factors(np.column_stack([x.ravel(), np.full(x.size, hub)]), potentials=np.ones((2, 5)))
    assert may_have_modes(model_of(g))


def test_a_batch_without_rows_has_no_samples(brief):
    rows = spin_glass(9, 1)[0].condition_rows({0: np.empty(0, int)})
    assert fg.sample(rows, 5, rng=0).states.shape == (0, 5, 9)


def narrow_and_broad(k, n=40):
    """All in state 0, or all in the others, with the same weight. Random starts find the latter."""
    g, is_other = fg.FactorGraph(), np.arange(k) > 0
    x, edges = g.add_variables(n, k), np.column_stack(np.triu_indices(n, 1))
    g.add_unaries(x, log_potentials=np.log(k - 1) * ~is_other)
    g.add_factors(edges, log_potentials=8 / n * (is_other[:, None] == is_other))
    return g, x


def test_a_narrow_mode_that_ties_with_a_broad_one_is_weighed(brief, monkeypatch):
    monkeypatch.setattr(budget.Budget.__init__, "__defaults__", (1.0, 0.6))
    g, x = narrow_and_broad(5)
    assert not may_have_modes(model_of(g))
    with pytest.warns(fg.ConvergenceWarning, match="and Gibbs disagree"):
        assert_allclose(fg.marginals(g, x[:2])[x[:2]][:, 0], 0.5, atol=0.08)


def test_chains_that_all_miss_a_mode_are_not_believed(brief, monkeypatch):
    monkeypatch.setattr(budget.Budget.__init__, "__defaults__", (1.0, 0.6))
    g, x = narrow_and_broad(4)
    assert (fg.sample(g, 200, rng=0)[x] == 0).mean() == pytest.approx(0.5, abs=0.15)


def test_two_diseases_that_explain_the_same_findings_share_the_blame(brief):
    rng, g = np.random.default_rng(0), fg.FactorGraph()
    diseases, findings = g.add_variables(8, 2), g.add_variables(10, 2)
    g.add_unaries(diseases, potentials=[0.998, 0.002])
    for finding in findings:
        chances = np.append(rng.uniform(0.6, 0.8, 2), rng.uniform(0, 0.2, 6))
        g.add_factor([*diseases, finding], fg.NoisyOr(chances, leak=0.05))
    g = g.condition(findings, states=np.ones(10, int))
    truth, found = fg.marginals(g, solver=EXACT), fg.marginals(g)
    assert np.abs(fg.marginals(g, solver=fg.BP())[diseases] - truth[diseases]).max() > 0.2
    assert_allclose(found[diseases], truth[diseases], atol=0.03)
    assert abs(found.log_z - truth.log_z) <= 3 * found.standard_error < 0.3


def test_counts_that_reward_agreement_suggest_modes():
    def suspects(logs, field=0.0):
        g = fg.FactorGraph()
        x = g.add_variables((21, 21), 2)
        g.add_unaries(x, log_potentials=np.random.default_rng(0).normal(0, field, (21, 21, 2)))
        g.add_factors([*x, *x.T], fg.Cardinality(log_potentials=logs))
        return may_have_modes(model_of(g))

    bowl = (2 * np.arange(22) - 21) ** 2 / 2
    assert suspects(0.05 * bowl) and suspects(np.where(bowl == bowl[0], 0, -np.inf))
    assert not (suspects(0.01 * bowl) or suspects(-bowl) or suspects(0.05 * bowl, field=3))
    assert not (suspects([0, 0]) or suspects(np.where(bowl < 1, 0, -np.inf)))

"""Samples and the k best assignments of forests with every kind of factor."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

import fgraph as fg
from fgraph.solvers.exact import forest
from tests.support.logical import KINDS, logical_model
from tests.support.models import grid, random_evidence, random_forest, random_loopy, seeds
from tests.support.oracles import Enumeration, assert_drawn_from

N_SAMPLES = 3000


def assert_matches_enumeration(spec):
    truth = Enumeration(spec)
    if truth.best == -np.inf:
        assert fg.k_best(spec.graph, 3, on_impossible="nan") == []
        with pytest.raises(fg.ZeroProbabilityError):
            fg.sample(spec.graph, 1)
        return
    drawn, found = fg.sample(spec.graph, N_SAMPLES, rng=0), fg.k_best(spec.graph, 30)
    assert drawn.exact and drawn.solver == found[0].solver == "BP(forest)"
    assert_drawn_from(drawn.states, truth.logs)
    scores = np.sort(truth.logs[truth.logs > -np.inf])[::-1][:30]
    assert_allclose([spec.score(a.states) for a in found], scores, atol=1e-9)
    assert len({tuple(a.states) for a in found}) == len(found)


@given(rng=seeds)
def test_tables_and_distances(instruction_set, rng):
    spec = random_forest(rng, rng.choice([1, 1, 300]), rng.choice([0, 0.2]))
    assert_matches_enumeration(spec.given(random_evidence(rng, spec)))


@pytest.mark.parametrize("kind", [*KINDS, "custom, by its messages"])
@given(rng=seeds)
@settings(max_examples=15)
def test_logical_factors(kind, rng, monkeypatch):
    monkeypatch.setattr(forest, "_LARGEST_CUSTOM_TABLES", 0 if "," in kind else 1000)
    ids = rng.permutation(8)
    scopes = [ids[rng.permutation(s)].tolist() for s in ([0, 1, 2, 3], [3, 4, 5], [5, 6], [7])]
    assert_matches_enumeration(logical_model(kind.split(",")[0], rng, scopes, 1))


@given(rng=seeds)
def test_a_forest_that_evidence_cuts_out(rng):
    spec = random_loopy(rng, 1.0, 0.1)
    hidden = rng.choice(len(spec.n_states), 2, replace=False)
    evidence = {v: int(rng.integers(k)) for v, k in enumerate(spec.n_states) if v != hidden[0]}
    assert_matches_enumeration(spec.given(evidence))


def test_rows_and_threads_draw_alike():
    g, x = grid((1, 4), 3)
    tables = np.random.default_rng(0).normal(size=(9, 3, 3))
    rows = g.with_values(4, log_potentials=tables, batch=True)
    drawn = fg.sample(rows, N_SAMPLES, rng=0, threads=1).states
    assert_array_equal(drawn, fg.sample(rows, N_SAMPLES, rng=0, threads=3).states)
    every = np.array([*itertools.product(range(3), repeat=x.size)])
    for states, table in zip(drawn, tables, strict=True):
        logs = g.with_values(4, log_potentials=table).log_score(every)
        assert_drawn_from(states, logs.reshape((3,) * 4))


def test_a_long_count_and_a_wide_chain_need_no_tables():
    rng, g = np.random.default_rng(0), fg.FactorGraph()
    chosen, depths = g.add_variables(1200, 2), g.add_variables(30, 6000)
    gains = rng.normal(size=1200)
    g.add_unaries(chosen, log_potentials=np.c_[np.zeros(1200), gains])
    g.add_factor(chosen, fg.Cardinality(potentials=np.arange(601) == 600))
    g.add_factors(fg.grid_edges(depths), fg.TruncatedLinear(40 + rng.random(29), cap=9))
    drawn = fg.sample(g, 50, rng=0)
    assert drawn.exact and (drawn[chosen].sum(axis=1) == 600).all()
    assert (np.ptp(drawn[depths], axis=1) == 0).all() and len(np.unique(drawn[depths])) > 40
    best, second = fg.k_best(g.condition({depths[0]: 7}), 2)
    ranked = np.sort(gains)
    assert best.log_score == pytest.approx(ranked[600:].sum())
    assert best.log_score - second.log_score == pytest.approx(ranked[600] - ranked[599])


@given(rng=seeds)
def test_a_long_noisy_or_is_maximised_without_its_table(rng, monkeypatch):
    monkeypatch.setattr("fgraph.solvers.passing.noisy_or._MOST_TABLE_ARITY", 0)
    monkeypatch.setattr("fgraph.solvers.passing.noisy_or._LONGEST_UNTRACED", rng.choice([1, 24]))
    scopes = [rng.permutation(7).tolist(), [6, 7, 8], [9]]
    assert_matches_enumeration(logical_model("noisy-or", rng, scopes, rng.choice([0.3, 3])))


def test_a_long_noisy_or_is_decoded_by_one_search(monkeypatch):
    from fgraph.solvers.passing import noisy_or

    searches, search = [], noisy_or._sets
    monkeypatch.setattr(noisy_or, "_sets", lambda *own: searches.append(1) or search(*own))
    g = fg.FactorGraph()
    causes, effect = g.add_variables(200, 2), g.add_variable(None, 2)
    g.add_unaries(causes, potentials=[0.99, 0.01])
    g.add_factor([*causes, effect], fg.NoisyOr(0.5))
    assert fg.most_probable(g, evidence={effect: 1})[causes].sum() == 1  # though all of them tie
    assert len(searches) < 10


def test_the_best_of_sixty_causes():
    rng, g = np.random.default_rng(0), fg.FactorGraph()
    causes, effect = g.add_variables(60, 2), g.add_variable(None, 2)
    priors, strengths = rng.uniform(0.001, 0.01, 60), rng.uniform(0.3, 0.9, 60)
    g.add_unaries(causes, potentials=np.c_[1 - priors, priors])
    g.add_factor([*causes, effect], fg.NoisyOr(strengths))
    found = fg.k_best(g, 3, evidence={effect: 1})
    # Any second cause costs more than it can add, so single causes lead.
    ranked = np.argsort(-priors / (1 - priors) * strengths)
    assert [np.flatnonzero(a[causes]).tolist() for a in found] == ranked[:3, None].tolist()

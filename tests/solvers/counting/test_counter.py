"""Exact counting by search, against enumeration, the junction tree and known counts."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import fgraph as fg
from fgraph.solvers import Answer, Solver
from fgraph.solvers.budget import Budget
from fgraph.solvers.counting import counter, indexes
from fgraph.solvers.counting.formula import formula_of
from fgraph.solvers.exact.elimination import reduced_plan
from tests.support.constraints import constrained_model
from tests.support.logical import any_model
from tests.support.models import random_formula, seeds
from tests.support.oracles import Enumeration, assert_drawn_from


class Counting(Solver):
    """The counter on any graph at all."""

    tasks = ("marginals", "log_z", "sample")

    def solve(self, query):
        return self.sample(query, 0, 0)

    def sample(self, query, n, seed):
        plan, budget = reduced_plan(query.model, False, query.asked, math.inf), Budget(query, 1, 99)
        if plan.reduced.culprit >= 0:
            return Answer.impossible(query, "propagation", n)
        return counter.Counter(query, formula_of(plan, 1e6), budget).exactly(budget, n, seed)


@pytest.fixture(params=["merged", "unmerged"])
def merging(request, monkeypatch):
    if request.param == "unmerged":
        monkeypatch.setattr(counter, "without_copies", lambda formula, budget: formula)


@given(rng=seeds)
def test_every_kind_of_factor(merging, rng):
    spec = constrained_model(rng) if rng.random() < 0.25 else any_model(rng)
    truth, g = Enumeration(spec), spec.graph
    if truth.best == -np.inf:
        with pytest.raises(fg.ZeroProbabilityError):
            fg.marginals(g, solver=Counting())
        return
    found = fg.marginals(g, solver=Counting())
    assert found.exact
    assert found.log_z == pytest.approx(truth.log_z, abs=1e-9)
    for v in truth.variables:
        assert_allclose(found[v], truth.marginal([v]), atol=1e-10)
    for f in rng.integers(g.n_factors, size=3):
        assert_allclose(found.factor(f), truth.marginal(spec.factors[f][0]), atol=1e-10)
    assert_drawn_from(fg.sample(g, 2000, 0, solver=Counting()).states, truth.logs)


@given(rng=seeds)
def test_formulas_on_both_sides_of_satisfiability(merging, rng):
    g = random_formula(rng, 70, rng.integers(120, 260), 13, rng.random() < 0.5)
    truth = fg.marginals(g, solver=fg.JunctionTree(), on_impossible="nan")
    found = fg.marginals(g, solver=Counting(), on_impossible="nan")
    assert found.log_z == pytest.approx(truth.log_z, abs=1e-9)
    assert_allclose(found[np.arange(70)], truth[np.arange(70)], atol=1e-10)


def queens(n):
    g = fg.FactorGraph()
    g.add_variables(n, n)
    distance = np.abs(np.subtract.outer(range(n), range(n)))
    for i, j in np.transpose(np.triu_indices(n, 1)):
        g.add_factor([i, j], potentials=(distance != 0) & (distance != j - i))
    return g


def test_many_conflicts_lose_no_solution():
    assert math.exp(fg.log_partition(queens(10), solver=Counting()).log_z) == pytest.approx(724)


def test_a_result_keeps_its_circuit_through_a_pickle():
    found = pickle.loads(pickle.dumps(fg.marginals(queens(4), solver=Counting())))
    assert_allclose(found.factor(0)[[1, 2], [3, 0]], 0.5)


def test_ranking_ends_with_its_budget_and_the_count_stays_exact(monkeypatch):
    """A whole order takes minutes on a large random formula."""
    lengths = []

    class Watched(indexes.Orderer):
        def within(self, *given):
            lengths.append(len(order := super().within(*given)))
            return order

    monkeypatch.setattr(indexes, "Orderer", Watched)
    g = random_formula(np.random.default_rng(0), 70, 120, 13)
    whole = fg.log_partition(g, solver=Counting())
    monkeypatch.setattr(indexes.costs, "SECONDS_PER_RANKING_WORK", 1.0)
    assert fg.log_partition(g, solver=Counting()).log_z == pytest.approx(whole.log_z)
    assert lengths[1] < lengths[0]

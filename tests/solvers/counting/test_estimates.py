"""The default call on graphs of hard constraints, and the samplers that it falls back on."""

import math
import threading
import warnings
from concurrent.futures import CancelledError

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fgraph as fg
from fgraph.solvers.budget import Budget
from fgraph.solvers.counting.counter import Counter, clauses_of
from fgraph.solvers.sampling import clauses
from tests.solvers.counting.test_counter import Counting, queens
from tests.support.models import random_formula


def implications(n):
    """x[j] implies x[i] for every i < j: one clique, with n + 1 solutions."""
    g = fg.FactorGraph()
    g.add_variables(n, 2)
    g.add_factors(np.transpose(np.triu_indices(n, 1)), potentials=[[1, 0], [1, 1]])
    return g


def test_the_default_counts_what_no_table_could_hold():
    g = implications(80)
    found, drawn = fg.marginals(g), fg.sample(g, 2000, 0)
    assert found.exact and drawn.exact and found.standard_error == 0
    assert found.log_z == pytest.approx(math.log(81))
    assert_allclose(found[np.arange(80)][:, 1], np.arange(80, 0, -1) / 81)
    assert (np.diff(drawn.states) <= 0).all() and len(np.unique(drawn.states.sum(axis=1))) == 81


def test_each_row_of_a_batch_is_counted():
    rows = implications(100).condition_rows({50: [0, 1]})
    assert_allclose(np.exp(fg.log_partition(rows).log_z), [51, 50])


def test_a_wide_graph_without_a_solution_is_refused():
    g = implications(60)
    x = np.arange(57, 60)  # three of them cannot all differ
    g.add_factors(x[np.transpose(np.triu_indices(3, 1))], potentials=1 - np.eye(2))
    with pytest.raises(fg.ZeroProbabilityError):
        fg.log_partition(g)


@pytest.mark.parametrize("sampler", [clauses.Dives, clauses.Softened])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_sampler_is_within_its_errors(sampler, weighted, monkeypatch):
    monkeypatch.setattr(clauses, "_LARGEST_COUNTED", 6)
    monkeypatch.setattr(clauses, "_N_STAGES", 24)
    g, found = random_formula(np.random.default_rng(3), 50, 90, 12, weighted), []

    class Estimating(Counting):
        def solve(self, query):
            counter = Counter(query, clauses_of(query, Budget(query)), Budget(query))
            own = sampler(counter, np.random.default_rng(0))
            found.append(own.estimate(Budget(query, seconds=0.25), 100))
            return super().solve(query)

    truth, estimate = fg.marginals(g, solver=Estimating()), found[0]
    assert abs(estimate.log_z - truth.log_z) < 4 * estimate.error < 0.4
    errors = np.abs(estimate.marginals - truth[np.arange(50)].ravel())
    assert (errors <= 5 * np.sqrt(estimate.variances) + 1e-3).all() and errors.mean() < 0.015
    assert len(estimate.samples) == 100 and np.isfinite(g.log_score(estimate.samples)).all()


@pytest.mark.parametrize("sampler", [clauses.Dives, clauses.Softened])
def test_an_interruption_ends_the_islands_that_are_running(sampler, monkeypatch):
    ends, has_begun, island = [], threading.Event(), sampler.island

    def watched(*given):
        has_begun.set()
        try:
            ends.append(island(*given))
        except CancelledError:
            ends.append("cancelled")

    def interrupt(_):
        if has_begun.is_set():
            raise KeyboardInterrupt

    class Estimating(Counting):
        def solve(self, query):
            counter = Counter(query, clauses_of(query, Budget(query)), Budget(query))
            sampler(counter, np.random.default_rng(0)).estimate(Budget(query, seconds=50), 0)

    monkeypatch.setattr(sampler, "island", watched)
    g = random_formula(np.random.default_rng(0), 300, 600, 300)
    with pytest.raises(KeyboardInterrupt):
        fg.log_partition(g, solver=Estimating(), threads=1, progress=interrupt)
    assert ends == ["cancelled"]


@pytest.mark.end_to_end
def test_a_count_that_runs_out_is_estimated(monkeypatch):
    monkeypatch.setattr(Counter, "exactly", lambda *_: None)
    with warnings.catch_warnings(action="ignore", category=fg.ConvergenceWarning):
        found = fg.log_partition(queens(12))
    assert not found.exact
    assert abs(found.log_z - math.log(14_200)) < 4 * found.standard_error < 0.5

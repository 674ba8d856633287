"""What the engine does on a hard graph when no solver is named."""

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_array_equal

import fgraph as fg
from fgraph.solvers.auto import choice
from tests.support.logical import any_model
from tests.support.models import (
    grid,
    seeds,
)
from tests.support.oracles import Enumeration

pytestmark = pytest.mark.filterwarnings("ignore::fgraph.ConvergenceWarning")


@settings(max_examples=15)
@given(rng=seeds)
def test_the_default_without_the_junction_tree(no_junction_tree, rng):
    spec = any_model(rng)
    truth = Enumeration(spec)
    if truth.best == -np.inf:
        with pytest.raises(fg.ZeroProbabilityError):
            fg.most_probable(spec.graph)
        return
    best, bounds = fg.most_probable(spec.graph), fg.log_partition(spec.graph)
    assert best.log_score == pytest.approx(spec.score(best.states)) == pytest.approx(truth.best)
    assert best.upper_bound >= truth.best - 1e-9
    assert bounds.lower_bound - 1e-6 <= truth.log_z <= bounds.upper_bound + 1e-6
    assert bounds.lower_bound <= bounds.log_z <= bounds.upper_bound


def test_local_search_finds_a_spin_glass_ground_state_and_repeats_itself(monkeypatch):
    rng, g = np.random.default_rng(0), fg.FactorGraph()
    edges = fg.grid_edges(g.add_variables((15, 15), 2))
    g.add_factors(edges, fg.Potts(rng.normal(size=len(edges))))
    truth = fg.most_probable(g)
    monkeypatch.setattr(choice, "_DEFAULT_ENTRIES", 0)
    monkeypatch.setattr(choice, "_ENTRIES_PER_STATE", 0)
    found = fg.most_probable(g)
    assert truth.optimal and not found.optimal and "LocalSearch" in found.solver
    assert found.log_score == pytest.approx(truth.log_score)
    assert_array_equal(fg.most_probable(g).states, found.states)


@pytest.mark.parametrize("call", [fg.most_probable, fg.marginals, fg.log_partition])
def test_a_time_limit_ends_the_default_and_progress_is_shown(call):
    g, _ = grid((40, 40), 3, scale=2)
    seen = []
    call(g, time_limit=0.3, progress=seen.append)
    assert seen and all(0 <= step.done <= step.total for step in seen)


def test_the_default_samples_a_hard_graph_inexactly():
    drawn = fg.sample(grid((40, 40), 3, scale=0.2)[0], 7, rng=0, time_limit=0.2)
    assert (drawn.solver, drawn.exact, drawn.states.shape) == ("Gibbs", False, (7, 1600))


@pytest.mark.parametrize(
    ("coupling", "solver"), [(0.05, "TRWS"), (5, "JunctionTree"), (5, "BranchAndBound")]
)
def test_a_quick_proof_spares_the_junction_tree(coupling, solver, monkeypatch):
    if solver != "BranchAndBound":  # as on a graph that is too large for search
        monkeypatch.setattr("fgraph.solvers.auto.choice._MOST_LINKS_TRIED", 0)
    rng, g = np.random.default_rng(0), fg.FactorGraph()
    x = g.add_variables(12, 4)
    g.add_unaries(x, energies=rng.normal(size=(12, 4)))
    pairs = np.column_stack(np.triu_indices(12, 1))
    g.add_factors(pairs, energies=coupling * rng.normal(size=(len(pairs), 4, 4)))
    found, exact = fg.most_probable(g), fg.most_probable(g, solver=fg.JunctionTree())
    assert (found.solver, found.optimal) == (solver, True)
    assert (found.states == exact.states).all()


def test_a_hopeless_graph_is_not_planned_for_contraction(monkeypatch):
    monkeypatch.setattr("fgraph.solvers.exact.contraction.Job", None)
    g, _ = grid((90, 90), 4, scale=0.1, shared=True)
    assert fg.marginals(g).solver.startswith("BP")

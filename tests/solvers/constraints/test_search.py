"""The best assignment under constraints: what users write, against SciPy and enumeration."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, linear_sum_assignment, milp

import fgraph as fg
from fgraph.graph.factor_graph import model_of
from fgraph.solvers import costs
from fgraph.solvers.constraints import search
from fgraph.solvers.constraints.program import Program
from fgraph.solvers.constraints.refutation import is_refuted
from fgraph.solvers.local.effort import possible_in_tables
from fgraph.solvers.rewriting import lowered
from fgraph.solvers.search.feasibility import best_alone
from tests.support.constraints import constrained_model
from tests.support.models import seeds
from tests.support.oracles import Enumeration


def with_costs(table):
    g = fg.FactorGraph()
    x = g.add_variables(*table.shape)
    g.add_unaries(x, energies=table)
    return g, x


def knapsack(values, weights, capacities):
    g, x = with_costs(-np.outer(values, [0, 1]))
    g.add_factors(np.tile(x, (len(weights), 1)), fg.Linear(weights, high=capacities))
    return g


def hard_knapsack(n=60):
    weights = np.random.default_rng(0).integers(1, 1000, (10, n))
    return knapsack(weights.mean(axis=0) + 100, weights, weights.sum(axis=1) // 2)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(rng=seeds, scale=st.sampled_from([1e-3, 1, 1e5]), hurried=st.booleans())
@settings(max_examples=150)
def test_the_bound_holds_at_every_step_and_ends_at_the_optimum(monkeypatch, rng, scale, hurried):
    """In a hurry, even these small models meet restarts and searches near the best."""
    monkeypatch.setattr(search, "_SLICE", 1 if hurried else 10**6)
    monkeypatch.setattr(search, "_FIRST_REFUTATION", 0)
    spec = constrained_model(rng, scale=scale)
    model, best = model_of(spec.graph), Enumeration(spec).best
    found = search.ConstraintSearch(model, best_alone(model)[1])
    for _ in found.steps:
        assert found.bound >= best - 1e-9 * scale
    assert found.is_finished and found.score == pytest.approx(best, abs=1e-9 * scale)


@pytest.mark.parametrize("shape", [(40, 40), (12, 50)])
@pytest.mark.parametrize("form", ["AllDifferent", "zeros", "one by one", "penalty", "Potts"])
def test_an_assignment_problem_however_it_is_written(shape, form):
    table = np.random.default_rng(0).random(shape)
    (g, x), equal = with_costs(table), np.eye(shape[1])
    pairs = np.column_stack(np.triu_indices(len(x), 1))
    if form == "one by one":
        for pair in pairs:
            g.add_factor(pair[::-1], potentials=2 - 2 * equal)
    elif form == "AllDifferent":
        g.add_factor(x, fg.AllDifferent())
    elif form == "Potts":
        g.add_factors(pairs, fg.Potts(-5))
    else:
        g.add_factors(pairs, energies=np.where(equal, np.inf if form == "zeros" else 1e18, 0))
    table[3, :-1] = np.inf
    best = fg.most_probable(g, evidence={3: shape[1] - 1})
    assert best.optimal and best[x].tolist() == linear_sum_assignment(table)[1].tolist()


def test_a_penalty_that_is_worth_paying_is_not_taken_for_a_constraint():
    table = np.ones((8, 8))
    table[:, 0] = -100
    g, x = with_costs(table)
    g.add_factors(np.column_stack(np.triu_indices(8, 1)), energies=np.eye(8))
    assert fg.most_probable(g)[x].tolist() == [0] * 8


@pytest.mark.parametrize("kind", ["small", "correlated", "large", "real", "five capacities"])
def test_knapsacks_are_solved_with_proof(kind):
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 10**7 if kind == "large" else 100, (1, 50))
    weights = {"real": rng.random((1, 50)), "five capacities": rng.integers(1, 100, (5, 30))}.get(
        kind, weights
    )
    values = weights[0] + 10 if kind == "correlated" else rng.random(weights.shape[1])
    room, exact = weights.sum(axis=1) // 2, {"mip_rel_gap": 0}
    peer = milp(
        -values,
        integrality=1,
        bounds=(0, 1),
        constraints=LinearConstraint(weights, ub=room),
        options=exact,
    )
    best = fg.most_probable(knapsack(values, weights, room))
    assert best.optimal and best.log_score == pytest.approx(-peer.fun)
    assert (weights @ best.states <= room).all()


def test_a_sum_that_floats_would_round_into_its_bound_is_still_refused():
    weights = [[2**60 + 1, 2**60, *range(2**59, 2**59 + 40)]]
    best = fg.most_probable(knapsack([9, 9] + [1] * 40, np.array(weights, object), [2**61]))
    assert best.optimal and best.log_score == 10


@pytest.mark.parametrize("n", [3, 30])
def test_queens(n):
    g, rows = fg.FactorGraph(), np.arange(n)
    queens = g.add_variables(n, n)
    g.add_factor(queens, fg.AllDifferent())
    for shift in rows, rows[::-1]:
        diagonals = g.add_variables(n, 2 * n - 1)
        g.add_factors(np.column_stack([diagonals, queens]), fg.Linear([1, -1], shift, shift))
        g.add_factor(diagonals, fg.AllDifferent())
    best = fg.most_probable(g, on_impossible="nan")
    if n == 3:
        assert best.upper_bound == -np.inf
    else:
        assert best.optimal and all(len({*(best[queens] + k * rows)}) == n for k in (-1, 0, 1))


@pytest.mark.parametrize("by_pairs", [False, True])
def test_a_sudoku_of_16_digits(by_pairs):
    g = fg.FactorGraph()
    cells = g.add_variables((16, 16), 16)
    groups = np.vstack([cells, cells.T, cells.reshape(4, 4, 4, 4).swapaxes(1, 2).reshape(16, 16)])
    if by_pairs:
        g.add_factors(groups[:, np.column_stack(np.triu_indices(16, 1))], potentials=1 - np.eye(16))
    else:
        g.add_factors(groups, fg.AllDifferent())
    best = fg.most_probable(g, evidence={17 * i: i for i in range(16)})
    assert best.optimal and (np.sort(best[groups]) == np.arange(16)).all()
    assert best[np.diag(cells)].tolist() == [*range(16)]


def test_a_timetable_equals_scipys():
    rng = np.random.default_rng(0)
    dislikes = rng.integers(0, 20, (30, 8))
    g, lessons = with_costs(dislikes)
    groups = np.concatenate([rng.permutation(lessons).reshape(-1, 5) for _ in range(3)])
    g.add_factors(groups, fg.AllDifferent())
    clashes = np.kron(np.eye(30)[groups].sum(axis=1), np.eye(8))
    rules = LinearConstraint(clashes, ub=1), LinearConstraint(np.eye(30).repeat(8, axis=1), 1, 1)
    best = fg.most_probable(g)
    peer = milp(dislikes.ravel(), integrality=1, constraints=rules)
    assert best.optimal and best.log_score == pytest.approx(-peer.fun)


def test_too_few_states_for_some_of_the_variables_are_found_out():
    g, x = with_costs(np.zeros((30, 40)))
    g.add_factor(x, fg.AllDifferent())
    g.add_factor(x, fg.Linear(1, low=3))
    with pytest.raises(fg.ZeroProbabilityError):
        fg.most_probable(g, evidence=dict.fromkeys(range(20), frozenset(range(19))))


def rota(n_workers, needs, by_tables=False):
    """Two weeks of early, late and night shifts. Nobody works more than five days in a week."""
    costs = np.random.default_rng(0).integers(0, 10, n_workers * 14 * 3)
    g, x = with_costs(np.outer(costs, [0, 1]))
    x = x.reshape(n_workers, 14, 3)
    g.add_factors(x.reshape(n_workers, -1).T, fg.Linear(1, low=np.tile(needs, 14)))
    g.add_factors(x.reshape(-1, 3), fg.Linear(1, high=1))
    g.add_factors(x.reshape(-1, 21), fg.Linear(1, high=5))
    g.add_factors(x[..., 2], fg.Linear(1, high=2))
    for shift in 0, 1:
        after_night = np.stack([x[:, :-1, 2], x[:, 1:, shift]], axis=-1).reshape(-1, 2)
        if by_tables:
            g.add_factors(after_night, potentials=[[1, 1], [1, 0]])
        else:
            g.add_factors(after_night, fg.Linear(1, high=1))
    return g


@pytest.mark.parametrize("by_tables", [False, True])
def test_a_rota_without_slack_is_filled(by_tables):
    model = model_of(rota(14, [4, 4, 2], by_tables))
    found, spent = search.ConstraintSearch(model, best_alone(model)[1]), 0
    while spent < 0.1:
        spent += next(found.steps)
    assert found.score > 1.2 * found.bound > -np.inf


def test_the_solvers_of_tables_can_start_on_such_a_rota():
    g = rota(14, [4, 4, 2])
    given = model_of(g)
    tables = lowered(given, maximise=True).model
    found = possible_in_tables(given, tables, best_alone(tables)[1] - 100, np.inf)[1]
    assert tables.log_scores(found[None]) == g.log_score(found[: g.n_variables]) > -np.inf


def test_a_rota_with_too_few_workers_is_refuted():
    with pytest.raises(fg.ZeroProbabilityError):
        fg.most_probable(rota(14, [5, 4, 2]))


@given(rng=seeds)
@settings(max_examples=60)
def test_only_impossible_models_are_refuted(rng):
    spec = constrained_model(rng)
    model = model_of(spec.graph)
    if is_refuted(Program(model, best_alone(model)[1]), 1000, np.inf):
        assert Enumeration(spec).best == -np.inf


def test_an_unfinished_search_claims_nothing_reports_progress_and_keeps_its_start(monkeypatch):
    monkeypatch.setattr(costs, "SECONDS_PER_CONSTRAINT_WORK", 1e-7)
    g, reports = hard_knapsack(), []
    with pytest.warns(fg.ConvergenceWarning, match="below its bound"):
        first, again = (fg.most_probable(g, threads=n, progress=reports.append) for n in (1, 2))
    assert not (first.optimal or first.converged) and -np.inf < first.log_score < first.upper_bound
    assert first.states.tolist() == again.states.tolist()
    assert reports[-1].log_score == first.log_score
    with pytest.warns(fg.ConvergenceWarning):
        assert fg.most_probable(g, init=first, time_limit=0).log_score >= first.log_score


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1, 1e14), (1, -1e9)])
def test_the_size_of_the_values_changes_nothing(scale, shift):
    rng = np.random.default_rng(0)
    table, weights = rng.integers(0, 64, (14, 16)) / 8, rng.integers(-5, 9, 14)
    scores = []
    for own in table, scale * table + shift:
        g, x = with_costs(own)
        g.add_factor(x, fg.AllDifferent())
        g.add_factor(x, fg.Linear(weights, high=100))
        best = fg.most_probable(g)
        scores.append(table[x, best[x]].sum())
        assert best.optimal
    assert scores[0] == scores[1]

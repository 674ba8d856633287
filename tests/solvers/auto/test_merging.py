import pickle
import sys

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import fgraph as fg
from fgraph.solvers.auto.merging import solve_merged
from tests.support.logical import possible
from tests.support.models import EQUAL, random_evidence, random_logs, random_loopy, seeds
from tests.support.oracles import Enumeration, assert_marginals_match

EXACT = fg.JunctionTree()


class Merged(fg.JunctionTree):
    """Merges however small the graph is."""

    def ask(self, query, solve, kept=()):
        return solve_merged(query, solve, np.array(kept, int)) or solve(query)

    def solve(self, query):
        return self.ask(query, EXACT.solve)

    def sample(self, query, n, seed):
        return self.ask(query, lambda own: EXACT.sample(own, n, seed))

    def k_best(self, query, k):
        return self.ask(query, lambda own: EXACT.k_best(own, k))

    def joint(self, query, variables):
        return self.ask(query, lambda own: EXACT.joint(own, variables), variables)

    def marginal_map(self, query):
        return self.ask(query, EXACT.marginal_map)


def with_functions(rng):
    spec = random_loopy(rng, 1, 0.05, n=6)
    for _ in range(rng.integers(1, 5)):
        y, x, z = rng.permutation(6)[:3].tolist()
        n, m = spec.n_states[y], spec.n_states[x]
        image = rng.permutation(max(n, m))[:n] % m
        logs = np.where(image[:, None] == range(m), rng.normal(size=(n, 1)), -np.inf)
        if rng.random() < 0.7:
            spec.table([y, x], logs)
        else:  # it shows only in the zeros of a larger table
            spec.table([z, y, x], logs + random_logs(rng, (spec.n_states[z], 1, 1)))
    return spec.given(random_evidence(rng, spec, 0.1))


@given(seeds)
def test_every_task_answers_in_the_users_ids(rng):
    spec, truth = possible(rng, with_functions)
    g, solver = spec.graph, Merged()
    result = pickle.loads(pickle.dumps(fg.marginals(g, solver=solver)))
    assert result.log_z == pytest.approx(truth.log_z)
    assert_marginals_match(result, truth, spec, 1e-10)
    assert_allclose(result.factor_sum([6, 6], [1, 2]), 3 * result.factor(6))
    scores = np.sort(truth.logs[truth.logs > -np.inf])[::-1][:4]
    assert_allclose([spec.score(own.states) for own in fg.k_best(g, 4, solver=solver)], scores)
    assert spec.score(fg.most_probable(g, solver=solver).states) == pytest.approx(truth.best)
    assert (truth.logs[*fg.sample(g, 20, rng=0, solver=solver).states.T] > -np.inf).all()
    asked = rng.permutation(6)[:3]
    table = truth.marginal(asked)
    assert_allclose(fg.joint(g, asked, solver=solver).table, table, atol=1e-10)
    assert table[*fg.marginal_map(g, asked, solver=solver)[asked]] == pytest.approx(table.max())
    assert_allclose(fg.marginals(g, asked, solver=solver)[asked[0]], truth.marginal(asked[:1]))


@given(seeds)
def test_each_row_keeps_its_evidence(rng):
    spec, _ = possible(rng, with_functions)
    rows = rng.integers(2, size=(3, 2))
    batch = spec.graph.condition_rows({0: rows[:, 0], 3: rows[:, 1]})
    found = fg.marginals(batch, solver=Merged(), on_impossible="nan")
    for row, (a, b) in enumerate(rows.tolist()):
        truth = Enumeration(spec.given({0: a, 3: b}))
        assert found.log_z[row] == pytest.approx(truth.log_z)
        for v in range(6) if truth.best > -np.inf else ():
            assert_allclose(found[v][row], truth.marginal([v]), atol=1e-10)


def tied(tie, n=70):
    """A complete graph, far too wide for any exact method until its variables are one."""
    g = fg.FactorGraph()
    x = g.add_variables(n, states=2)
    pairs = g.add_factors(np.column_stack(np.triu_indices(n, 1)), fg.Potts(0.1))
    g.add_factor([x[5]], potentials=[1, 3])
    tie(g, np.random.default_rng(0).permutation(x))
    return g, x, pairs


def by_a_cycle_of_implications(g, x):
    g.add_factors(np.column_stack([x, np.roll(x, 1)]), potentials=[[1, 1], [0, 1]])


def by_evidence(g, x):
    switch = g.add_variable("switch", 2)
    g.add_factor([switch], potentials=[0, 1])
    scopes = np.column_stack([np.full(len(x) - 1, switch), x[1:], x[:-1]])
    g.add_factors(scopes, potentials=[np.ones((2, 2)), EQUAL])


@pytest.mark.parametrize(
    "tie",
    [
        lambda g, x: g.add_factors(fg.grid_edges(x), potentials=EQUAL),
        lambda g, x: g.add_factors(fg.grid_edges(x), fg.Parity()),
        by_a_cycle_of_implications,
        by_evidence,
    ],
    ids=["equalities", "parity", "implications", "evidence"],
)
def test_the_default_sees_through_ties(tie):
    g, x, pairs = tied(tie)
    result = fg.marginals(g)
    assert result.exact and result.log_z == pytest.approx(np.log(4))
    assert_allclose(result[x], [[0.25, 0.75]] * len(x))
    assert_allclose(result.factor(pairs[7]), np.diag([0.25, 0.75]))
    samples = fg.sample(g, 100, rng=0)
    assert samples.exact and set(samples[x].sum(axis=1)) == {0, len(x)}
    assert [own[x].sum() for own in fg.k_best(g, 3)] == [len(x), 0]
    assert_allclose(fg.joint(g, x[:2]).table, np.diag([0.25, 0.75]))


@pytest.mark.filterwarnings("ignore::fgraph.ConvergenceWarning")
def test_a_short_limit_is_not_spent_on_loading_scipy(monkeypatch):
    g, _, _ = tied(by_a_cycle_of_implications)
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)  # so that importing it fails
    assert fg.marginals(g, time_limit=0.3)[0].sum() == pytest.approx(1)

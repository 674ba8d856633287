"""Large values never swallow small ones: every solver, against enumeration in exact fractions."""

import itertools
import math
import sys
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fgraph as fg
from tests.support.models import every_solver, grid, seeds
from tests.support.oracles import Enumeration, PlainBP, Spec

SUMMING = {
    "auto": None,
    "junction tree": fg.JunctionTree(),
    "bp": fg.BP(tol=0, max_iter=30),
    "parallel bp": fg.BP("parallel", 0.3, tol=0, max_iter=30),
    "join graph": fg.JoinGraph(tol=0, max_iter=5, max_entries=8),
    "mini-buckets": fg.MiniBuckets(tol=0, max_iter=5, max_entries=8),
    "tree-reweighted": fg.TreeReweighted(tol=0, max_iter=5),
    "mean field": fg.MeanField(tol=0, max_iter=5),
    "gibbs": fg.Gibbs(tol=0, max_iter=10),
}
MAXIMISING = {
    "auto": None,
    "junction tree": fg.JunctionTree(),
    "bp": fg.BP(tol=0, max_iter=30),
    "trws": fg.TRWS(tol=0, max_iter=30),
    "expansion": fg.Expansion(),
    "local search": fg.LocalSearch(),
    "branch and bound": fg.BranchAndBound(),
}
dtypes = st.sampled_from(["float64", "float32"])
exponents = st.one_of(st.integers(-320, 307), st.integers(2, 30))


class Exact:
    """Enumeration that rounds nothing before it has taken the best score out."""

    def __init__(self, spec):
        self.scores = {}
        for states in itertools.product(*map(range, spec.n_states)):
            terms = [table[tuple(states[v] for v in scope)] for scope, table in spec.factors]
            if min(terms) > -np.inf:
                self.scores[states] = sum(map(Fraction, terms))
        self.best = max(self.scores.values())
        self.weights = np.zeros(spec.n_states)
        for states, score in self.scores.items():
            self.weights[states] = math.exp(max(score - self.best, -1000))
        self.log_z = self.best + Fraction(math.log(self.weights.sum()))

    def marginal(self, scope):
        return np.einsum(self.weights / self.weights.sum(), range(self.weights.ndim), scope)


def pairwise_spec(rng, is_loopy):
    """Small values in eighths, to which a shift up to 1e14 can be added without rounding."""
    spec = Spec()
    n = rng.integers(3, 6)
    for k in rng.integers(2, 4, n):
        spec.table([spec.variable(k)], rng.integers(-16, 16, k) / 8)
    edges = [(int(rng.integers(v)), v) for v in range(1, n)]
    return spec, edges + [(0, 2), (1, 2), (0, n - 1)] * is_loopy


def small_table(rng, spec, scope):
    return rng.integers(-8, 8, [spec.n_states[v] for v in scope]) / 8


def solved(call, graph, **options):
    """The result, and whether it came with a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fg.ConvergenceWarning)
        return call(graph, **options), bool(caught)


def is_near(value, truth, atol):
    return abs(Fraction(float(value)) - truth) <= atol + abs(truth) / 10**14


@pytest.mark.parametrize("name", SUMMING)
@given(rng=seeds, shift=st.sampled_from([1e5, -1e9, 1e14, 1e18, -1e30, 1e30]), dtype=dtypes)
@settings(max_examples=15)
def test_shifting_tables_changes_only_the_totals(name, rng, shift, dtype):
    plain, edges = pairwise_spec(rng, rng.random() < 0.7)
    for scope in edges:
        plain.table(scope, small_table(rng, plain, scope))
    shifted, n_shifts = fg.FactorGraph(), 0
    shifted.add_variables(len(plain.n_states), plain.n_states)
    for scope, table in plain.factors:
        is_shifted = rng.random() < 0.5
        if is_shifted and abs(shift) > 1e14:  # which only a constant table survives
            shifted.add_factor(scope, log_potentials=np.full(table.shape, shift))
            plain.graph.add_factor(scope, log_potentials=np.zeros(table.shape))
        n_shifts += is_shifted
        shifted.add_factor(scope, log_potentials=table + shift * is_shifted * (abs(shift) <= 1e14))
    options, atol = {"solver": SUMMING[name], "dtype": dtype}, 1e-9 if dtype == "float64" else 1e-4
    before, after = (fg.marginals(g, **options) for g in (plain.graph, shifted))
    every = np.arange(shifted.n_variables)
    assert after[every].dtype == dtype and after.exact == before.exact
    if name not in ("join graph", "mini-buckets", "tree-reweighted") or abs(shift) <= 1e14:
        assert_allclose(after[every], before[every], atol=atol)
        if name != "gibbs":
            assert is_near(after.log_z, Fraction(before.log_z) + n_shifts * Fraction(shift), atol)
    if name in MAXIMISING or name == "gibbs":
        solver = MAXIMISING.get(name, MAXIMISING["trws" if rng.random() < 0.5 else "expansion"])
        before, after = (fg.most_probable(g, solver=solver) for g in (plain.graph, shifted))
        assert plain.score(after.states) == before.log_score and after.optimal == before.optimal
        assert after.log_score == shifted.log_score(after.states)


def spec_with_gap(rng, gaps):
    """Rewards and penalties in tables and distances, which evidence and loops may force."""
    spec, edges = pairwise_spec(rng, rng.random() < 0.5)
    for scope in [*edges, *([v] for v in rng.choice(len(spec.n_states), 2).tolist())]:
        gap, table = rng.choice(gaps) * rng.choice([1, -1, -1]), small_table(rng, spec, scope)
        if len(scope) == 2 and rng.random() < 0.4:
            spec.distance(scope, 1, gap if rng.random() < 0.7 else 0.5, rng.choice([1, 1, 2]))
        else:
            spec.table(scope, np.where(rng.random(table.shape) < 0.4, gap, table))
    return spec.given({0: 1} if rng.random() < 0.5 else {})


def assert_sound(spec, dtype, must_be_right):
    """Whatever is claimed holds. If it `must_be_right`, exact solvers must also make the claim."""
    truth, atol = Exact(spec), 1e-5 if dtype == "float64" else 5e-3
    for name, solver in SUMMING.items():
        result, warned = solved(fg.marginals, spec.graph, solver=solver, dtype=dtype)
        if name in ("auto", "junction tree"):
            assert result.exact or (warned and not must_be_right)
        if result.exact:
            for f, (scope, _) in enumerate(spec.factors[: spec.graph.n_factors]):
                assert_allclose(result.factor(f), truth.marginal(list(scope)), atol=atol)
            assert is_near(result.log_z, truth.log_z, atol) or not must_be_right
        if name != "gibbs" and dtype == "float64":
            result, _ = solved(fg.log_partition, spec.graph, solver=solver)
            for bound, sign in (result.lower_bound, -1), (result.upper_bound, 1):
                assert sign * bound >= sign * truth.log_z or is_near(bound, truth.log_z, atol)
    for name, solver in MAXIMISING.items():
        result, warned = solved(fg.most_probable, spec.graph, solver=solver, dtype=dtype)
        if name in ("auto", "junction tree"):
            assert result.optimal or (warned and not must_be_right)
        assert not result.optimal or truth.best - truth.scores[tuple(result.states)] <= atol
        assert result.upper_bound >= truth.best or is_near(result.upper_bound, truth.best, atol)
    if must_be_right:
        found = [truth.scores[tuple(a.states)] for a in fg.k_best(spec.graph, 6)]
        for score, best in zip(found, sorted(truth.scores.values(), reverse=True), strict=False):
            assert best - score <= atol
        drawn = fg.sample(spec.graph, 20, rng=0).states
        assert truth.weights[tuple(drawn.T)].min() > 1e-9


@given(rng=seeds, exponent=exponents, dtype=dtypes)
def test_one_gap_of_any_size(rng, exponent, dtype):
    assert_sound(spec_with_gap(rng, [10.0 ** min(exponent, 306)]), dtype, must_be_right=True)


@given(rng=seeds, gaps=st.sampled_from([(1e9, 1e18), (1e6, 1e30), (1e9, 1e11), (1e18, 1e300)]))
def test_penalties_of_two_sizes(rng, gaps):
    assert_sound(spec_with_gap(rng, gaps), "float64", must_be_right=True)


@given(rng=seeds, exponents=st.lists(st.integers(3, 40), min_size=2, max_size=3))
def test_gaps_of_several_sizes_claim_only_what_holds(rng, exponents):
    gaps = rng.uniform(1, 10, len(exponents)) * 10.0 ** np.array(exponents)
    assert_sound(spec_with_gap(rng, gaps.round()), "float64", must_be_right=False)


@pytest.mark.parametrize("scale", [1e-300, 1e-14, 1e12, 1e250])
@pytest.mark.parametrize("name", MAXIMISING)
def test_the_best_assignment_is_the_same_at_any_scale(name, scale):
    g, _ = grid((5, 5), 3)
    scaled = fg.FactorGraph()
    scaled.add_variables(25, 3)
    for f in range(g.n_factors):
        scaled.add_factor(g.scope(f), log_potentials=g.log_table(f) * scale)
    before, after = (fg.most_probable(own, solver=MAXIMISING[name]) for own in (g, scaled))
    assert_array_equal(after.states, before.states)
    assert after.optimal == before.optimal
    assert after.upper_bound == pytest.approx(before.upper_bound * scale, rel=1e-9, abs=0)


@pytest.mark.parametrize(("dtype", "gaps"), [("float64", (690, 760)), ("float32", (75, 110))])
def test_subnormal_probabilities_add_nothing_to_the_bethe_estimate(instruction_set, dtype, gaps):
    spec = Spec()
    for gap in np.arange(*gaps, 1.5):
        spec.table([spec.variable(3)], [0, -gap, -1])
    spec.shared_table(fg.grid_edges(np.arange(len(spec.n_states))), np.eye(3))
    result = fg.log_partition(spec.graph, solver=fg.BP("sequential"), dtype=dtype)
    assert result.log_z == pytest.approx(PlainBP(spec).run(50).bethe(), abs=1e-3)


@pytest.mark.parametrize("penalty", [1e9, 1e18, sys.float_info.max])
def test_a_penalty_in_place_of_infinity_gives_the_same_cut(penalty):
    def ordered(value):
        rng, g = np.random.default_rng(0), fg.FactorGraph()
        x = g.add_variables((40, 40), 2)
        g.add_unaries(x, log_potentials=rng.normal(size=(40, 40, 2)))
        g.add_factors(fg.grid_edges(x), fg.Potts(0.4))
        g.add_factors(fg.grid_edges(x, axis=0), energies=[[0, value], [0, 0]])
        return fg.most_probable(g)

    hard, soft = ordered(np.inf), ordered(penalty)
    assert hard.optimal and soft.optimal and soft.log_score == pytest.approx(hard.log_score)


def test_rows_and_parts_keep_their_own_constants():
    g, x = grid((3, 3), 2)
    pads = np.array([0, -1e30, 1e18, np.finfo(float).min])
    padded = g.condition({})
    extra = padded.add_unaries(x[0, :2], log_potentials=[0, 0])
    batch = padded.with_values(extra, log_potentials=pads[:, None].repeat(2, 1), batch=True)
    plain, rows = fg.marginals(g), fg.marginals(batch)
    assert_allclose(rows[x], np.broadcast_to(plain[x], rows[x].shape))
    assert_allclose(rows.log_z, [plain.log_z, -2e30, 2e18, pads[-1]])
    parts = fg.union([g, padded.with_values(extra, log_potentials=[1e20, 1e20]), g])
    assert_allclose(fg.log_partition(parts).log_z, [plain.log_z, 2e20, plain.log_z])


@pytest.mark.parametrize(
    ("constants", "dtype"), [([-1e30], "float64"), ([1e18, -1e18], "float64"), ([1e8], "float32")]
)
def test_constants_in_custom_factors_are_taken_out(constants, dtype):
    class Constant(fg.CustomFactor):
        def log_potentials(self, states, which):
            return np.take(constants, which)

    g, x = grid((1, 4), 2)
    wanted = fg.marginals(g)
    g.add_factors(g.add_variables((len(constants), 1), 1), Constant())
    found = fg.marginals(g, dtype=dtype)
    assert_allclose(found[x], wanted[x], atol=1e-6)
    assert found.exact and found.log_z == pytest.approx(sum(constants) + wanted.log_z)


@pytest.mark.filterwarnings("ignore::fgraph.ConvergenceWarning")
def test_search_treats_a_penalty_that_need_not_be_paid_as_infinite(monkeypatch):
    monkeypatch.setattr("fgraph.solvers.auto.choice._DEFAULT_ENTRIES", 0)
    monkeypatch.setattr("fgraph.solvers.auto.choice._ENTRIES_PER_STATE", 0)
    monkeypatch.setattr("fgraph.solvers.budget.Budget.__init__.__defaults__", (1.0, 0.1))

    def colouring(penalty):
        rng, g = np.random.default_rng(0), fg.FactorGraph()
        costs, edges = rng.random((40, 5)), rng.integers(40, size=(150, 2))
        g.add_unaries(g.add_variables(40, 5), energies=costs - costs.min(axis=1, keepdims=True))
        g.add_factors(edges[edges[:, 0] != edges[:, 1]], energies=np.diag([penalty] * 5))
        return fg.most_probable(g).log_score

    assert colouring(1e18) == colouring(np.inf) > -40


def test_large_whole_costs_are_compared_exactly():
    rng, spec = np.random.default_rng(0), Spec()
    x = [spec.variable(3) for _ in range(5)]
    for scope in itertools.combinations(x, 2):
        spec.table(scope, -np.floor(10 ** rng.uniform(0, 12, (3, 3))) - 1e11 * np.eye(3))
    best = fg.most_probable(spec.graph)
    assert best.optimal and best.log_score == Exact(spec).best


def test_large_terms_that_cancel_spare_the_score():
    g = fg.FactorGraph()
    g.add_unaries(g.add_variables(3, 1), log_potentials=[[1e30], [0.25], [-1e30]])
    assert g.log_score([0, 0, 0]) == fg.log_partition(g).log_z == 0.25


@pytest.mark.parametrize("cap", [1, 2, 9])
@pytest.mark.parametrize("name", ["auto", "bp", "trws", "expansion"])
def test_a_weight_of_minus_infinity_keeps_states_a_cap_apart(name, cap, tmp_path):
    rng, spec = np.random.default_rng(0), Spec()
    for _ in range(5):
        spec.table([spec.variable(5)], rng.normal(size=5))
    edges = fg.grid_edges(np.arange(5))
    table = np.where(abs(np.subtract.outer(range(5), range(5))) >= cap, 0, -np.inf)
    spec.factors += [(tuple(edge), table) for edge in edges]
    factor = fg.Potts(-np.inf) if cap == 1 else fg.TruncatedLinear(-np.inf, cap)
    spec.graph.add_factors(edges, factor)
    fg.write(spec.graph, tmp_path / "g.npz")
    g, truth = fg.read(tmp_path / "g.npz"), Enumeration(spec)
    assert_array_equal(g.log_table(5), table)
    assert g.log_score([0] * 5) == -np.inf
    if cap > 4:
        with pytest.raises(fg.ZeroProbabilityError):
            fg.most_probable(g, solver=MAXIMISING[name])
        return
    best = fg.most_probable(g, solver=MAXIMISING[name])
    assert best.log_score == pytest.approx(spec.score(best.states))
    assert best.log_score == pytest.approx(truth.best) or name == "expansion"
    assert fg.log_partition(g).log_z == pytest.approx(truth.log_z)


def test_logical_factors_on_no_variables_are_constants(tmp_path):
    g = fg.FactorGraph()
    g.add_unaries(g.add_variables(2, 2), potentials=[3, 1])
    checks = g.add_factors([[0, 1], []], fg.Parity())
    g.add_factor([], fg.Cardinality(potentials=[0.5, 7]))
    fg.write(g, tmp_path / "g.npz")
    assert fg.log_partition(fg.read(tmp_path / "g.npz")).log_z == pytest.approx(np.log(5))
    assert g.log_score([0, 0]) == pytest.approx(np.log(4.5)) and g.log_table(checks[1]) == 0
    syndromes = g.with_values(checks, potentials=np.eye(2)[[[1, 0], [0, 1]]], batch=True)
    log_z = fg.log_partition(syndromes, on_impossible="nan").log_z
    assert_allclose(log_z, [np.log(3), -np.inf])
    with pytest.raises(fg.ZeroProbabilityError, match="row 1: factor 3 is zero"):
        fg.marginals(syndromes)
    with pytest.raises(fg.FactorGraphError, match="for its output"):
        g.add_factor([], fg.Or())


@every_solver
def test_wide_range_is_as_exact_as_log_sum_exp(solver):
    spec = Spec()
    spec.table([spec.variable(2)], [-10_000, 10_000.5])
    spec.table([spec.variable(2)], [0, 1])
    spec.table([0, 1], [[10_000, 9_999], [-10_000, -10_001.5]])
    result, truth = fg.marginals(spec.graph, solver=solver), Enumeration(spec)
    assert_allclose(result.factor(2), truth.marginal([0, 1]), atol=1e-10)
    assert result.log_z == pytest.approx(truth.log_z, abs=1e-10)


@pytest.mark.parametrize("solver", [None, fg.TRWS(tol=0, max_iter=10)], ids=["auto", "trws"])
@pytest.mark.parametrize("scales", [(1, 1e-15), (1e-4, 1e-19)])
def test_each_row_and_part_is_solved_at_its_own_scale(solver, scales):
    pairs = np.column_stack(np.triu_indices(8, 1))
    tables = np.random.default_rng(0).normal(size=(len(pairs), 3, 3))

    def scaled(scale):
        g = fg.FactorGraph()
        g.add_variables(8, 3)
        g.add_factors(pairs, log_potentials=scale * tables)
        return g

    alone = fg.most_probable(scaled(1), solver=solver)
    rows = np.multiply.outer(scales, tables)
    batch = scaled(1).with_values(np.arange(len(pairs)), log_potentials=rows, batch=True)
    for g in batch, fg.union([scaled(scale) for scale in scales]):
        found = fg.most_probable(g, solver=solver)
        assert_array_equal(found.optimal, [alone.optimal] * 2)
        assert_allclose(found.log_score, alone.log_score * np.array(scales))
    assert alone.optimal == (solver is None)

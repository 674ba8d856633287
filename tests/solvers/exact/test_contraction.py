import pickle

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import chisquare

import fgraph as fg
from fgraph._native.tensors import WIDEST, Tensor
from fgraph.solvers.exact import contraction, elimination
from tests.support.logical import any_model, possible
from tests.support.models import grid, random_forest, random_loopy, seeds
from tests.support.oracles import Enumeration, assert_marginals_match

WHOLE, SLICED = fg.Contraction(), fg.Contraction(max_memory=600)


def complete_graph(n, scale=0.3):
    g = fg.FactorGraph()
    g.add_variables(n, states=2)
    edges = np.column_stack(np.triu_indices(n, 1))
    logs = np.random.default_rng(0).normal(0, scale, (len(edges), 2, 2))
    g.add_factors(edges, log_potentials=logs)
    return g


@given(seeds)
def test_a_product_matches_einsum_wherever_its_axes_lie(rng):
    sizes = rng.choice([2, 2, 2, 3, 5, 70], 18, p=[0.3, 0.3, 0.2, 0.1, 0.07, 0.03])
    sizes = sizes[np.cumprod(sizes.astype(float)) <= 2**20]
    lacking = rng.choice(4, len(sizes), p=rng.dirichlet([2] * 4))
    axes, tensors = np.column_stack([sizes, np.zeros((len(sizes), 3), int)]), []
    for i in range(3):
        own = np.flatnonzero(lacking != i)
        tensors.append((rng.random(sizes[own]), own.tolist()))
        axes[own, i + 1] = np.array(np.asarray(tensors[i][0]).strides) // 8
    expected = np.einsum(*tensors[1], *tensors[2], tensors[0][1], optimize=True)
    left, right = (Tensor.of_logs(np.log(table)) for table, _ in tensors[1:])
    found = left.times(right, axes, np.empty(expected.size), 2, None)
    assert_allclose(found.data * found.scale * np.exp(found.shift), expected.ravel(), rtol=1e-10)
    assert found.log_peak == pytest.approx(np.log(expected.max()))


@given(seeds)
def test_sums_match_enumeration(rng):
    spec, truth = possible(rng, rng.choice([any_model, any_model, random_forest]))
    solver = rng.choice([WHOLE, SLICED])
    assert fg.log_partition(spec.graph, solver=solver).log_z == pytest.approx(truth.log_z)
    result = pickle.loads(pickle.dumps(fg.marginals(spec.graph, solver=solver, threads=1)))
    assert result.exact and result.log_z == pytest.approx(truth.log_z)
    assert_marginals_match(result, truth, spec, 1e-10)
    asked = rng.permutation(len(spec.n_states))[:3]
    assert_allclose(
        fg.joint(spec.graph, asked, solver=solver).table, truth.marginal(asked), atol=1e-10
    )


@given(seeds)
def test_zeros_stay_exact_and_contradictions_are_found(rng):
    spec = random_loopy(rng, zeros=0.3)
    truth = Enumeration(spec)
    result = fg.marginals(spec.graph, solver=SLICED, on_impossible="nan", threads=1)
    assert result.log_z == pytest.approx(truth.log_z)
    for v in range(len(spec.n_states)) if truth.best > -np.inf else ():
        assert_array_equal(result[v] == 0, truth.marginal([v]) == 0)


@pytest.mark.parametrize("solver", [WHOLE, fg.Contraction(max_memory=100)], ids=["whole", "sliced"])
def test_samples_follow_the_distribution(solver):
    spec, truth = possible(np.random.default_rng(4), lambda rng: random_loopy(rng, 0.5, 0.1, 6, 3))
    samples = fg.sample(spec.graph, 40_000, rng=0, solver=solver)
    assert samples.exact and fg.sample(spec.graph, 0, solver=solver).states.shape == (0, 6)
    p = np.exp(truth.logs - truth.log_z).ravel()
    for half in np.split(samples.states, 2):  # the slices' samples are shuffled
        counts = np.bincount(np.ravel_multi_index(half.T, spec.n_states), minlength=p.size)
        assert not counts[p == 0].any()
        assert chisquare(counts[p > 0], len(half) * p[p > 0]).pvalue > 1e-3


def test_rows_and_parts_are_solved_each_by_itself():
    g, x = grid((3, 3), 2)
    for own in (g.condition_rows({x[0, 0]: [0, 1]}), fg.union([g, g])):
        found, expected = fg.marginals(own, solver=WHOLE), fg.marginals(own)
        assert_allclose(found.log_z, expected.log_z)
        assert_allclose(found.factor(10), expected.factor(10))
    first, second = np.split(fg.sample(own, 50, rng=0, solver=WHOLE).states, 2, axis=1)
    assert (first != second).any()


def test_factors_of_the_asked_variables_need_none_of_the_barren_ones():
    g = complete_graph(4)
    g.add_factor([0, g.add_variable("child", 3)], potentials=[[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
    pairs = [0, g.add_factor([2, 1], potentials=[[1, 2], [3, 4]])]
    found = fg.marginals(g, range(4), solver=WHOLE)
    assert_allclose(found.factor(pairs), fg.marginals(g).factor(pairs))


def test_no_order_is_wider_than_the_annealers_nodes():
    assert elimination._WIDEST_PRODUCT <= 2.0**WIDEST


def test_slices_fit_the_memory_and_do_not_depend_on_the_threads(monkeypatch):
    programs, make = [], contraction.Program
    monkeypatch.setattr(
        contraction, "Program", lambda *given: programs.append(make(*given)) or programs[-1]
    )
    g, solver = complete_graph(19), fg.Contraction(max_memory=400_000)
    one, two = (fg.marginals(g, solver=solver, threads=n) for n in (1, 2))
    assert programs[0].n_slices > 1 and 0 < 8 * programs[0].room <= 400_000
    assert one.log_z == two.log_z and (one[range(19)] == two[range(19)]).all()
    assert_allclose(one[range(19)], fg.marginals(g, solver=fg.JunctionTree())[range(19)])


@pytest.mark.end_to_end
def test_a_cluster_shares_the_slices():
    distributed = pytest.importorskip("distributed")
    g, solver = complete_graph(12), fg.Contraction(max_memory=4000)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(processes=False, **options) as client:
        found = fg.marginals(g, solver=solver, client=client)
        assert fg.sample(g, 5, solver=solver, client=client).states.shape == (5, 12)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 4
    assert_allclose(found[range(12)], fg.marginals(g)[range(12)])
    with pytest.raises(fg.FactorGraphError, match="client must be"):
        fg.marginals(g, client="localhost")


def test_only_states_that_cannot_matter_are_left_out():
    g = complete_graph(70, 0.001)
    g.add_unaries(np.arange(2, 70), log_potentials=[0, -45])
    g.add_factor([1], log_potentials=[0, -45])
    g.add_factor([0, 1], log_potentials=[[0, 0], [0, 45]])  # which makes up for that
    expected = fg.log_partition(g, evidence=dict.fromkeys(range(2, 70), 0)).log_z
    assert fg.log_partition(g, solver=WHOLE).log_z == pytest.approx(expected, abs=1e-12)


def test_underflow_never_passes_for_an_answer():
    """Each table makes the state that the next one favours vanish."""
    g = fg.FactorGraph()
    g.add_variables(3, states=2)
    g.add_factors([[0, 1], [1, 2]], log_potentials=[[0, -2000], [-2000, 0]])
    g.add_factor([0, 2], log_potentials=[[-3000, 0], [0, -3000]])
    with pytest.raises(fg.TooLargeError, match="too wide a range"):
        fg.log_partition(g, solver=WHOLE)


def test_the_default_is_exact_past_the_junction_tree():
    """A restricted Boltzmann machine, whose hidden side can be summed by hand."""
    weights = np.random.default_rng(0).normal(0, 0.5, (18, 30))
    g = fg.FactorGraph()
    visible, hidden = g.add_variables(18, states=2), g.add_variables(30, states=2)
    pairs = np.stack(np.meshgrid(visible, hidden, indexing="ij"), axis=-1)
    g.add_factors(pairs, log_potentials=weights[..., None, None] * [[0, 0], [0, 1]])
    states = np.arange(2**18)[:, None] >> np.arange(18) & 1
    expected = logsumexp(np.logaddexp(0, states @ weights).sum(axis=1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fgraph.solvers.auto.choice._CHEAP_ENTRIES", 10**6)
        result = fg.log_partition(g)
    assert result.solver == "Contraction" and result.exact
    assert result.log_z == pytest.approx(expected, rel=1e-12)


def test_what_cannot_finish_is_refused():
    with pytest.raises(fg.TooLargeError, match="far too dense"):
        fg.log_partition(complete_graph(80), solver=WHOLE)
    with pytest.raises(fg.TooLargeError, match=r"would take about|within time_limit"):
        fg.log_partition(complete_graph(45), solver=WHOLE, time_limit=1)

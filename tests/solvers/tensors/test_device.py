import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fgraph as fg
from tests.support.logical import KINDS, logical_model, possible
from tests.support.models import chain, grid, random_forest, random_loopy
from tests.support.oracles import assert_marginals_match

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.end_to_end


@pytest.mark.parametrize("seed", range(14))
def test_forests_equal_enumeration(seed, device):
    rng = np.random.default_rng(seed)
    spec, truth = possible(
        rng,
        lambda rng: (
            logical_model(KINDS[seed], rng, [[0, 1, 2], [2, 3]], 1)
            if seed < 7
            else random_forest(rng, [1, 1e4][seed % 2], 0.15)
        ),
    )
    found = fg.marginals(spec.graph, device="cuda")
    assert found.converged and "BP(parallel on" in found.solver
    assert_marginals_match(found, truth, spec, 1e-8)
    assert_allclose(fg.log_partition(spec.graph, device="cuda").log_z, truth.log_z, atol=1e-8)
    assert_allclose(fg.most_probable(spec.graph, device="cuda").log_score, truth.best, atol=1e-8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("k", [2, 3])
def test_batches_of_loopy_unions_equal_the_core(k, dtype, device):
    g = fg.union([grid((3, 3), k)[0], grid((2, 3), k, shared=True)[0]])
    g = g.condition_rows({0: [0, None, 1]})
    found, expected = fg.marginals(g, device="cuda", dtype=dtype), fg.marginals(g, solver=fg.BP())
    assert found[0].dtype == dtype and not found.exact.any()
    assert_allclose(found.log_z, expected.log_z, atol=1e-4)
    assert_allclose(found[range(15)], expected[range(15)], atol=1e-4)
    for own in (found, pickle.loads(pickle.dumps(found))):
        assert_allclose(own.factor([9, 10]), expected.factor([9, 10]), atol=1e-4)


@pytest.mark.parametrize("g", [grid((3, 3), 2)[0], random_loopy(np.random.default_rng(0)).graph])
def test_runs_continue_on_either_side(g, device):
    x, (three, six) = range(g.n_variables), (fg.BP("parallel", 0.3, 0, n) for n in (3, 6))
    expected = fg.marginals(g, solver=six)[x]
    for first, second in (("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")):
        start = fg.marginals(g, solver=three, device=first)
        assert_allclose(fg.marginals(g, solver=three, device=second, init=start)[x], expected)


def test_structure_and_values_stay_on_the_device(device):
    g, x = grid((2, 2), 3)
    first = fg.marginals(g, device="cuda")._state.sweeps
    given = fg.marginals(g.condition({0: 1}), device="cuda")._state.sweeps
    assert given.potentials.rules is first.potentials.rules
    changed = [g.with_values(x, log_potentials=np.full((2, 2, 3), own)) for own in (0, 1)]
    zero, one = (fg.marginals(own, device="cuda") for own in changed)
    assert zero._state.sweeps.wiring is one._state.sweeps.wiring
    assert one.log_z == pytest.approx(zero.log_z + 4)


def test_a_cap_beyond_float32(device):
    g = fg.FactorGraph()
    g.add_factor(g.add_variables(2, 5), fg.TruncatedLinear(1, 1e300))
    found = fg.log_partition(g, device="cuda", dtype="float32")
    assert found.log_z == pytest.approx(fg.log_partition(g).log_z)


def test_ties_and_contradictions(device):
    g, x = chain(5, 1 - np.eye(2))
    assert fg.most_probable(g, device="cuda").log_score == 0
    rows = g.condition_rows({0: [0, 0], 1: [1, 0]})
    with pytest.raises(fg.ZeroProbabilityError, match="row 1: no state of variable"):
        fg.marginals(rows, device="cuda")
    found = fg.most_probable(rows, device="cuda", on_impossible="nan")
    assert found[x].tolist() == [[0, 1, 0, 1, 0], [-1] * 5]
    g.add_factor([0, 4], potentials=1 - np.eye(2))
    with pytest.warns(fg.ConvergenceWarning, match="found no assignment"):
        fg.most_probable(g, device="cuda", solver=fg.BP(max_iter=10))


def test_traces_progress_and_limits(device):
    g, reports = grid((3, 3), 3)[0], []
    solver = fg.BP("parallel", max_iter=3)
    with pytest.warns(fg.ConvergenceWarning, match="after 3 sweeps"):
        found = fg.marginals(g, device="cuda", solver=solver, trace=True, progress=reports.append)
        expected = fg.marginals(g, solver=solver, trace=True)
    assert_allclose(found.trace.residual, expected.trace.residual)
    assert [own.done for own in reports] == [1, 2, 3]
    assert fg.marginals(g, device="cuda", solver=fg.BP(tol=0), time_limit=0).iterations == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": fg.JunctionTree()}, "JunctionTree"),
        ({"solver": fg.BP("residual")}, "residual"),
        ({"solver": fg.BP(stop_when_feasible=True)}, "stop_when_feasible"),
        ({"device": "gpu"}, "'gpu'"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_what_cannot_run_is_refused_by_name(options, message):
    with pytest.raises(fg.FactorGraphError, match=message):
        fg.marginals(grid((2, 2), 2)[0], **{"device": "cuda"} | options)


def test_other_calls_and_constraints_are_refused(device):
    g, x = grid((2, 2), 4)
    with pytest.raises(fg.FactorGraphError, match="sample needs the CPU"):
        fg.sample(g, 1, device="cuda")
    g.add_factor(x.ravel(), fg.AllDifferent())
    with pytest.raises(fg.FactorGraphError, match="AllDifferent"):
        fg.most_probable(g, device="cuda")

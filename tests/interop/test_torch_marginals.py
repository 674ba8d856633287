import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import fgraph as fg
from tests.support.logical import KINDS, Spread, logical_model, possible
from tests.support.models import chain, grid, random_forest, random_loopy, random_regular
from tests.support.oracles import Enumeration, PlainBP, Spec

torch = pytest.importorskip("torch")
from fgraph.interop.torch import MarginalsLayer, marginals  # noqa: E402
from fgraph.solvers.tensors import kinds, potentials  # noqa: E402

pytestmark = pytest.mark.end_to_end


def leaves(*shapes):
    rng = np.random.default_rng(0)
    return [torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]


def assert_derivatives(function, inputs):
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def assert_like_plain_bp(spec, temperature, sweeps=3, damping=0.3):
    scale = temperature or 1
    cooled = Spec(spec.n_states, [(scope, logs / scale) for scope, logs in spec.factors])
    oracle = PlainBP(cooled, maximise=temperature == 0).run(sweeps, damping)
    found = marginals(spec.graph, sweeps=sweeps, damping=damping, temperature=temperature)
    for v in range(len(spec.n_states)):
        expected = softmax(scale * oracle.cavity(v))
        assert_allclose(found[v], expected, atol=1e-9)
        assert (found.log(v).numpy() == -np.inf).tolist() == (oracle.cavity(v) == -np.inf).tolist()


@pytest.mark.parametrize("seed", range(9))
def test_sweeps_equal_those_of_textbook_bp(seed):
    rng, scale = np.random.default_rng(seed), [0.5, 3, 1000][seed // 3]
    spec, _ = possible(rng, lambda rng: random_loopy(rng, scale, 0.2 * (seed % 2)))
    assert_like_plain_bp(spec, [1, 0, 0.4][seed % 3])


@pytest.mark.parametrize("temperature", [1, 0, 0.4])
@pytest.mark.parametrize("kind", KINDS[:-1])
def test_logical_factors_equal_their_tables(kind, temperature):
    scopes = [[0, 1], [1, 2, 3], [3, 4, 0, 5, 6], [6, 2, 5]]
    spec, _ = possible(np.random.default_rng(1), lambda rng: logical_model(kind, rng, scopes, 1))
    assert_like_plain_bp(spec, temperature, sweeps=2)


@pytest.mark.parametrize("seed", range(20))
def test_sweeps_equal_those_of_the_core(seed):
    rng = np.random.default_rng(seed)
    g = random_regular(rng, [0.3, 300][seed % 2]).graph
    x = np.arange(g.n_variables)
    expected = fg.marginals(g, solver=fg.BP("parallel", 0.5, tol=0, max_iter=3))[x]
    assert_allclose(marginals(g, sweeps=3)[x], expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_forests_are_exact(seed):
    spec, truth = possible(np.random.default_rng(seed), lambda rng: random_forest(rng, 2, 0.15))
    summed, best = (marginals(spec.graph, sweeps=8, damping=0, temperature=t) for t in (1, 0))
    assert_allclose([summed.log_z, best.log_z], [truth.log_z, truth.best], atol=1e-9)
    for v in range(len(spec.n_states)):
        assert_allclose(summed[v], truth.marginal([v]), atol=1e-9)


@pytest.mark.parametrize("temperature", [1, 0])
@pytest.mark.parametrize("weights", [[0.5, -0.3], [400, -300], [np.inf, 1]])
def test_distances_between_unequal_numbers_of_states(weights, temperature):
    spec, rng = Spec(), np.random.default_rng(0)
    for k in (5, 9, 5):
        spec.table([spec.variable(k)], rng.normal(size=k))
    for power, cap in ((1, 1), (2, 4.5), (1, np.inf)):
        own = Spec(spec.n_states, [*spec.factors], spec.graph.condition({}))
        for scope, weight in zip([[0, 1], [2, 1]], weights, strict=True):
            own.distance(scope, power, weight, cap)
        assert_like_plain_bp(own, temperature, sweeps=2)


def mixed_graph():
    """Every kind that takes a tensor, with merged factors, hard zeros and evidence."""
    g = fg.FactorGraph()
    b, x = g.add_variables(5, 2), g.add_variables(3, 5)
    given = [
        (g.add_unaries(b, energies=[0, 0]), (5, 2)),
        (g.add_unaries(x, energies=np.zeros(5)), (3, 5)),
        (g.add_factor([b[0], x[0], b[1]], energies=np.zeros((2, 5, 2))), (2, 5, 2)),
        (g.add_factors([x[:2], x[1:]], fg.TruncatedLinear(1, 2)), (2,)),
        (g.add_factor(x[[0, 2]], fg.Potts(1)), ()),
        (g.add_factor(x[[2, 0]], energies=np.zeros((5, 5))), (5, 5)),
        (g.add_factor(b[:3], fg.Cardinality(energies=[0, 0, 0])), (3,)),
        (g.add_factor([b[4], x[1]], fg.Sparse([[1, 3], [0, 0], [0, 2]])), (3,)),
    ]
    g.add_factor(b[2:], fg.Parity())
    g.add_factor(b[[0, 3, 4]], fg.Or())
    g.add_factor(b[[1, 2]], fg.NoisyOr(0.6, 0.1))
    factors, shapes = zip(*given, strict=True)
    return g.condition({int(x[2]): {0, 1, 4}}), factors, shapes


@pytest.mark.parametrize("temperature", [1, 0])
def test_two_derivatives_through_the_sweeps(temperature):
    g, factors, shapes = mixed_graph()

    sizes = [math.prod(shape) for shape in shapes]

    def run(values):
        tensors = map(torch.reshape, values.split(sizes), shapes)
        found = marginals(g, zip(factors, tensors, strict=True), sweeps=2, temperature=temperature)
        return torch.cat([found[range(8)].flatten(), found.log_z[None]])

    assert_derivatives(run, leaves(sum(sizes)))


def test_tensors_mean_what_they_mean_to_with_values():
    g, factors, shapes = mixed_graph()
    tensors = [own.detach() for own in leaves(*((3, *shape) for shape in shapes))]
    tensors[2], tensors[5] = tensors[2][:1], tensors[5][0]
    found = marginals(g, zip(factors, tensors, strict=True), sweeps=3, batch=True)
    tensors[2] = tensors[2][0]
    for i, (ids, tensor) in enumerate(zip(factors, tensors, strict=True)):
        keyword = "weight" if i in (3, 4) else "log_potentials"
        g = g.with_values(ids, **{keyword: tensor}, batch=i not in (2, 5))
    expected = fg.marginals(g, solver=fg.BP("parallel", 0.5, tol=0, max_iter=3))
    assert_allclose(found[range(8)], expected[range(8)], atol=1e-9)
    assert_allclose(marginals(g, sweeps=3)[range(8)], expected[range(8)], atol=1e-9)


@pytest.mark.parametrize("temperature", [1, 0])
@pytest.mark.parametrize(
    ("k", "table"), [(2, (2, 7, 2, 2)), (3, (3, 3)), (3, (2, 3, 3)), (3, (1, 7, 3, 3))]
)
def test_the_quick_routes_equal_the_careful_one(k, table, temperature, monkeypatch):
    g, x = grid((2, 3), k)
    g = g.condition_rows({0: [1, None]})

    def run(unaries, tables):
        given = [(x, unaries), (range(6, 13), tables)]
        return marginals(g, given, sweeps=2, temperature=temperature, batch=True)[x]

    inputs = leaves((2, 2, 3, k), table)
    assert_derivatives(run, inputs)
    quick = run(*inputs)
    monkeypatch.setattr(potentials, "is_mild", lambda _: False)
    monkeypatch.setattr(kinds, "_LARGEST_KEPT", 0)
    careful = run(*inputs)
    assert_allclose(quick.detach(), careful.detach(), atol=1e-12)
    slopes = [torch.autograd.grad(own.square().sum(), inputs[1])[0] for own in (quick, careful)]
    assert_allclose(*slopes, atol=1e-12)


def test_the_gradient_at_the_fixed_point_is_that_of_many_sweeps():
    g = fg.FactorGraph()
    x = g.add_variables(6, [3, 3, 3, 2, 2, 2])
    factors = [
        g.add_factors([[0, 3], [1, 4], [2, 5]], energies=np.zeros((3, 2))),
        g.add_unaries(x[:3], energies=np.zeros(3)),
        g.add_factors([[0, 1], [1, 2]], fg.Potts(1)),
        g.add_factor(x[3:], fg.Cardinality(energies=np.zeros(3))),
    ]
    tensors = leaves((3, 3, 2), (3, 3), (), (3,))
    tensors[1].data[0, 1] = -40  # a rare state, on which the loss below is steep
    slopes = []
    for sweeps in (None, 30):
        found = marginals(g, zip(factors, tensors, strict=True), sweeps=sweeps, damping=0.1)
        loss = found[3][0] - found.log(0)[1] + 0.5 * found.log_z
        slopes.append(torch.cat([own.flatten() for own in torch.autograd.grad(loss, tensors)]))
    assert_allclose(*slopes, atol=1e-8)


@pytest.mark.parametrize(("k", "weight", "lead"), [(2, 5.0, 2), (3, 5.0, 2), (3, 0.5, 1000)])
def test_the_fixed_point_has_the_gradient_of_a_confident_mistake(k, weight, lead):
    g, x = grid((3, 3), k)
    unaries = leaves((2, 3, 3, k))[0].detach() + lead * torch.eye(k)[0]
    unaries[:, 0, 0, 0] = -math.inf
    table = weight * torch.eye(k).double()

    def loss(unaries, table, sweeps):
        given = [(x, unaries), (range(9, 21), table)]
        return -marginals(g, given, sweeps=sweeps, damping=0.1, batch=True).log(x)[..., 1].sum()

    found, expected = (torch.func.grad(loss, (0, 1))(unaries, table, own) for own in (None, 40))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-7)


def test_the_fixed_point_refuses_a_second_derivative():
    g, x = grid((2, 2), 2)
    (unaries,) = leaves((2, 2, 2))
    found = marginals(g, [(x, unaries)], sweeps=None)
    for loss in (found.log(0)[0], found.log_z):
        (slopes,) = torch.autograd.grad(loss, unaries, create_graph=True)
        with pytest.raises(NotImplementedError, match="second derivatives"):
            (slopes.square().sum() + unaries.sum()).backward()


def test_rounding_does_not_grow_in_the_gradient_of_many_sweeps():
    g, x = grid((4, 4), 3, shared=True)
    slopes = []
    for dtype in (torch.float32, torch.float64):
        unaries = leaves((4, 4, 3))[0].to(dtype)
        slopes += torch.autograd.grad(marginals(g, [(x, unaries)], sweeps=50)[5][0], unaries)
    assert_allclose(*slopes, atol=1e-6)


def test_an_unstable_fixed_point_has_no_gradient():
    g, x = grid((3, 3), 2)
    given = [
        (x, unaries := torch.zeros(3, 3, 2, requires_grad=True)),
        (range(9, 21), 4 * torch.eye(2)),
    ]
    with pytest.raises(fg.FactorGraphError, match="unstable"):
        marginals(g, given, sweeps=None)[x][0, 0, 0].backward()
    assert unaries.grad is None


def test_hard_zeros_are_exact_and_contradictions_are_named():
    g, x = chain(4, np.eye(2))
    assert marginals(g.condition({0: 1}))[x].tolist() == [[0, 1]] * 4
    with pytest.raises(fg.ZeroProbabilityError, match="row 1: no state of variable"):
        marginals(g.condition_rows({0: [1, 1], 3: [1, 0]}))
    table = torch.eye(2).log().requires_grad_()
    rows = g.condition_rows({0: [None, 1], 3: [None, 0]}, on_impossible="nan")
    found = marginals(rows, [(range(3), table)])[x]
    found[0, 0, 0].backward()
    assert found[1].isnan().all() and table.grad[0, 0] > 0 and table.grad.isfinite().all()


@pytest.mark.parametrize("temperature", [1, 0])
@pytest.mark.parametrize("k", [2, 3])
def test_an_impossible_row_leaves_the_others_their_gradient(k, temperature):
    g, x = grid((2, 2), k)
    g, (table,) = (
        g.condition_rows({0: [0, 1]}, on_impossible="nan").condition({0: 0}),
        leaves((k, k)),
    )
    found = marginals(g, [(range(4, 8), table)], sweeps=3, temperature=temperature)
    found[x][0, 1, 1, 0].backward()
    assert found[x][1].isnan().all() and found.log_z[1] == -np.inf
    assert table.grad.isfinite().all() and table.grad.any()


def test_large_values_leave_the_small_ones_their_digits():
    g, x = chain(3, np.ones((3, 3)))
    table = torch.tensor([[1, 0, -1e30], [0, 2, -1e30], [-1e30] * 3])
    truth = Enumeration(Spec([3] * 3, [((0, 1), table.numpy()), ((1, 2), table.numpy())]))
    assert_allclose(marginals(g, [([0, 1], table)], sweeps=40)[1], truth.marginal([1]), atol=1e-5)
    star = fg.FactorGraph()
    x = star.add_variables(20_001, 3)
    pairs = star.add_factors(np.c_[x[1:], 0 * x[1:]], energies=np.zeros((3, 3)))
    star.add_unaries(x[0], potentials=[1, 2, 5])
    found = marginals(star, [(pairs, torch.eye(3) * 0.0 + 0.3)], sweeps=2, damping=0)[0]
    assert_allclose(found, [1 / 8, 2 / 8, 5 / 8], atol=1e-5)


def test_unions_and_graphs_without_edges():
    g, _ = grid((1, 3), 3)
    both = fg.union([g, g.condition({0: 1})])
    assert_allclose(marginals(both, damping=0).log_z, fg.log_partition(both).log_z)
    assert marginals(fg.FactorGraph()).log_z == 0
    g, x = grid((1, 1), 3)
    assert_allclose(marginals(g)[x], fg.marginals(g)[x])


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ([(0, torch.zeros(4))], {}, r"shape \(3,\)"),
        ([(0, torch.full([3], np.nan))], {}, "not NaN"),
        ([(0, torch.zeros(3)), ([0], torch.zeros(3))], {}, "two tensors"),
        ([(0, torch.zeros(2, 3)), (1, torch.zeros(4, 3))], {"batch": True}, "rows"),
        ([(0, torch.zeros(3)), (1, torch.zeros(3, device="meta"))], {}, "one device"),
        ([(99, torch.zeros(3))], {}, "99"),
        ([], {"sweeps": -1}, "sweeps"),
        ([], {"damping": 1}, "damping"),
        ([], {"temperature": -1}, "temperature"),
        ([], {"temperature": 0, "sweeps": None}, "temperature of 1"),
    ],
)
def test_bad_input_is_refused(given, options, message):
    with pytest.raises(fg.FactorGraphError, match=message):
        marginals(grid((2, 2), 3)[0], given, **options)


@pytest.mark.parametrize("factor", [Spread([1.0]), fg.AllDifferent()])
def test_factors_without_messages_on_tensors_are_refused_by_name(factor):
    g, _ = grid((2, 2), 3)
    g.add_factor([0, 1, 2], factor)
    with pytest.raises(fg.FactorGraphError, match=type(factor).__name__):
        marginals(g)


def test_the_layer_under_inference_mode_autocast_and_the_compiler():
    g = fg.FactorGraph()
    x = g.add_variables(3, 2)
    unaries, pairs = g.add_unaries(x, energies=[0, 0]), g.add_factors([[0, 1]], fg.Potts(1))
    g.add_factor(x[1:], fg.Parity())
    logits, weight = torch.randn(4, 3, 2).requires_grad_(), torch.tensor(0.7, requires_grad=True)
    given = [(unaries, logits), (pairs, weight)]
    with torch.inference_mode():
        expected = marginals(g, given, sweeps=1, batch=True).log(x)
    layer = MarginalsLayer(g, given, x, sweeps=1, batch=True)
    with torch.autocast("cpu", torch.bfloat16):
        eager = layer(logits, weight)
        assert layer(logits[:2].bfloat16(), weight.bfloat16()).dtype == torch.float32
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)(logits, weight)
    for found in (eager, compiled):
        assert_allclose(found.detach(), expected, atol=1e-6)
    assert_allclose(*(torch.autograd.grad(own[0, 0, 0], weight) for own in (eager, compiled)), 1e-4)

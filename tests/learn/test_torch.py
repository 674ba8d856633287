import numpy as np
import pytest
from numpy.testing import assert_allclose

import fgraph as fg
from fgraph.learn import CRF
from tests.learn.cases import drawn_from_a_crf, small_samples, tree_edges

torch = pytest.importorskip("torch")
from fgraph.interop.torch import crf_loss, log_partition  # noqa: E402

pytestmark = pytest.mark.end_to_end


def leaves(*shapes):
    rng = np.random.default_rng(0)
    return [torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("form", ["plain", "union", "rows", "batch"])
def test_log_z_and_its_gradient(form):
    g = fg.FactorGraph()
    unaries = g.add_unaries(g.add_variables(3, 2), energies=[0, 0])
    pairs = g.add_factors([[0, 1], [1, 2], [2, 0]], energies=np.zeros((2, 2)))
    if form == "union":
        g, unaries, pairs = fg.union([g, g]), np.append(unaries, unaries + 6), pairs + 6
    g = g.condition_rows({1: [0, None]}) if form == "rows" else g
    rows = (2,) if form == "batch" else ()
    inputs = leaves((*rows, len(unaries), 2), (*rows, 2, 2))

    def log_z(own, table):
        return log_partition(g, [(unaries, own), (pairs, table)], batch=bool(rows))

    assert torch.autograd.gradcheck(log_z, inputs)
    for ids, tensor in zip((unaries, pairs), inputs, strict=True):
        g = g.with_values(ids, log_potentials=tensor.detach(), batch=bool(rows))
    assert_allclose(log_z(*inputs).detach(), fg.log_partition(g).log_z)


@pytest.mark.parametrize("loopy", ["trees", "exact"])
@pytest.mark.parametrize("is_shared", [True, False])
def test_the_loss_passes_gradcheck(loopy, is_shared):
    edges = [sample[1] for sample in small_samples(np.random.default_rng(1), True, sizes=(4, 3, 2))]
    labels = [torch.tensor([0, -1, 2, 1]), [1, -1, 1], [{0, 1}, 2]]
    tables = [(3, 3)] if is_shared else [(len(own), 3, 3) for own in edges]

    def loss(*inputs):
        pairwise = inputs[3] if is_shared else inputs[3:]
        return crf_loss(inputs[:3], pairwise, edges, labels, reduction="none", loopy=loopy)

    inputs = leaves((4, 3), (3, 3), (2, 3), *tables)
    assert torch.autograd.gradcheck(loss, inputs)
    labels[:] = [0, 1, 2, 1], [1, 0, 1], [{0, 1}, 2]
    by_inference = loss(*inputs)[:2].detach()
    labels[2] = [0, 2]  # with no latent node anywhere, the labels are scored directly
    assert_allclose(loss(*inputs)[:2].detach(), by_inference)


def test_a_linear_network_has_the_crfs_optimum():
    X, y, _ = drawn_from_a_crf(np.random.default_rng(2), 20, lambda r: tree_edges(r, 9), np.eye(3))
    crf = CRF().fit(X, y)
    weights = [
        torch.tensor(w, dtype=torch.float32, requires_grad=True)
        for w in (crf.coef_, crf.label_table_)
    ]
    unaries = torch.tensor(np.array([features for features, _ in X])).float() @ weights[0].T
    loss = crf_loss(unaries, weights[1], [edges for _, edges in X], y, reduction="sum")
    total = loss + sum(w.square().sum() for w in weights) / 2
    total.backward()
    assert total.dtype == torch.float32 and total.item() == pytest.approx(crf.objective_, rel=1e-5)
    assert max(w.grad.abs().max() for w in weights) < 0.01


def test_bad_input_names_the_graph():
    unaries, table = leaves((2, 4, 3), (3, 3))
    with pytest.raises(fg.FactorGraphError, match="sample 1: node 0 has the label 3"):
        crf_loss(unaries, table, [[[0, 1]]] * 2, [[0] * 4, [3] * 4])

"""Faults that a GPU would show, provoked without one. The `meta` device stands in for it."""

import numpy as np
import pytest

import fgraph as fg
from tests.support.models import grid

torch = pytest.importorskip("torch")
from fgraph.interop.torch import (  # noqa: E402
    ChainCRF,
    MarginalsLayer,
    crf_loss,
    log_partition,
    marginals,
)
from fgraph.interop.torch.arrays import as_tensors  # noqa: E402
from tests.interop.test_torch_marginals import leaves, mixed_graph  # noqa: E402

pytestmark = pytest.mark.end_to_end


def test_the_default_device_does_not_matter():
    (g, factors, shapes), (small, x), crf = mixed_graph(), grid((2, 2), 3), ChainCRF(3)
    tensors, (unaries,) = leaves(*shapes), leaves((2, 2, 3))
    tags, edges = torch.tensor([[0, 1], [-1, 2]]), [np.array([[0, 1]])] * 2

    def log_z(unaries):
        return log_partition(small, [(x, unaries), (4, np.eye(3))])

    def run():
        values = [
            marginals(g, zip(factors, tensors, strict=True), sweeps=1).log_z,
            marginals(small, [(x, unaries), (4, np.eye(3))], sweeps=None)[0][0],
            crf(unaries, tags),
            crf_loss(unaries, crf.transitions, edges, [[0, 1], [-1, 2]]),
            crf_loss(unaries, np.eye(3), edges, [[0, 1], [1, 2]]),
            log_z(unaries),
            torch.autograd.functional.jvp(log_z, unaries, unaries)[1],
        ]
        return values, torch.autograd.grad(sum(values), [unaries, *tensors])

    with torch.device("meta"):
        found = run()
    torch.testing.assert_close(found, run())


def test_arrays_and_numbers_join_the_tensors_on_their_device():
    found = as_tensors([0.5, torch.zeros(3, device="meta"), np.eye(2)])
    assert all(own.is_meta for own in found)


def test_a_layer_moves_with_its_network_and_trains_after_inference():
    (g, x), (unaries,) = grid((2, 2), 3), leaves((2, 2, 3))
    network = torch.nn.Sequential(MarginalsLayer(g, [(x, unaries)], x, sweeps=2))
    expected = torch.autograd.grad(network(unaries)[0, 0, 0], unaries)
    network.to("meta")
    assert network[0]._inputs.fit([unaries.to("meta")])  # or `fullgraph=True` would fail
    with torch.inference_mode():
        network(unaries)
    torch.testing.assert_close(torch.autograd.grad(network(unaries)[0, 0, 0], unaries), expected)


@pytest.mark.parametrize(
    ("pair", "values"),
    [
        ({"energies": np.eye(5)}, torch.eye(5)),
        ({"energies": np.eye(5)}, torch.eye(5).expand(2, 5, 5)),
        ({"factor": fg.Potts(1)}, torch.ones(2, 4)),
    ],
)
def test_a_backward_pass_inside_autocast_keeps_its_range(pair, values):
    """A GPU's autocast is to float16, in which the slopes of the matrix products overflow."""
    g = fg.FactorGraph()
    x = g.add_variables((2, 2), 5)
    unaries, pairs = g.add_unaries(x, energies=np.zeros(5)), g.add_factors(fg.grid_edges(x), **pair)
    scores, values = 9 * leaves((2, 2, 2, 5))[0].float(), (20 * values).requires_grad_()
    found = []
    for is_on in (True, False):
        with torch.autocast("cpu", torch.float16, enabled=is_on):
            logs = marginals(g, [(unaries, scores), (pairs, values)], sweeps=2, batch=True).log(x)
            found.append(torch.autograd.grad(logs[..., 0].sum(), [scores, values]))
            assert torch.is_autocast_enabled("cpu") == is_on
    torch.testing.assert_close(*found)

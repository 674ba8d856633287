"""The layers give on a GPU what they give on the CPU."""

import pytest

torch = pytest.importorskip("torch")
from fgraph.interop.torch import ChainCRF, marginals  # noqa: E402
from tests.interop.test_torch_marginals import leaves, mixed_graph  # noqa: E402

pytestmark = [
    pytest.mark.end_to_end,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]


def assert_same_on_both(function, tensors):
    found = []
    for device in ("cpu", "cuda"):
        inputs = [own.detach().float().to(device).requires_grad_() for own in tensors]
        with torch.autocast(device):
            value = function(*inputs)
        assert value.device.type == device
        found.append([value, *torch.autograd.grad(value.square().sum(), inputs)])
    torch.testing.assert_close(*found, check_device=False, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"sweeps": None}])
def test_marginals(options):
    g, factors, shapes = mixed_graph()
    assert_same_on_both(
        lambda *tensors: marginals(g, zip(factors, tensors, strict=True), **options)[range(8)],
        leaves(*shapes),
    )


@pytest.mark.parametrize("triton", ["0", "1"])
def test_the_chain_crf(triton, monkeypatch):
    monkeypatch.setenv("FGRAPH_TRITON", triton)
    torch.manual_seed(0)
    crf, tags = ChainCRF(17), torch.randint(-1, 17, (30, 5))
    mask = torch.arange(30)[:, None] < torch.tensor([30, 1, 7, 29, 12])

    def run(emissions):
        crf.to(emissions.device)
        own = mask.to(emissions.device)
        best = emissions.new_tensor([tag for path in crf.decode(emissions, own) for tag in path])
        return torch.cat([crf(emissions, tags.to(own.device), own, "none"), best])

    assert_same_on_both(run, leaves((30, 5, 17)))

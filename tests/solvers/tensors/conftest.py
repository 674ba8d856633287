import pytest


@pytest.fixture
def device(monkeypatch):
    """The GPU if there is one. Otherwise "cuda" runs the same code on tensors on the CPU."""
    torch = pytest.importorskip("torch")
    if torch.cuda.is_available():
        return torch.device("cuda")
    monkeypatch.setattr("fgraph.solvers.tensors.device._available", lambda _: torch.device("cpu"))
    return torch.device("cpu")

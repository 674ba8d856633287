import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fgraph import _native
from fgraph.solvers.auto import choice

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("FGRAPH_EXAMPLES", 40)),
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=_native.available_instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setattr(_native, "instruction_set", request.param)


@pytest.fixture
def data():
    if not os.environ.get("FGRAPH_DATA"):
        pytest.skip("set FGRAPH_DATA to the public data sets listed in docs/benchmarks.md")
    return Path(os.environ["FGRAPH_DATA"])


@pytest.fixture
def no_junction_tree(monkeypatch):
    """Makes every loopy graph too hard, so that small ones test the rest of the default."""
    for module in ("marginals", "samples"):
        monkeypatch.setattr(f"fgraph.solvers.auto.{module}.may_be_counted", lambda query: False)
    monkeypatch.setattr(choice, "_DEFAULT_ENTRIES", 0)
    monkeypatch.setattr(choice, "_ENTRIES_PER_STATE", 0)

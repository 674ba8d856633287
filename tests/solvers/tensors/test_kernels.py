"""The Triton kernels against the tensor code: on a GPU if there is one, or else interpreted.

Triton chooses between its compiler and its interpreter when it is imported. This process has the
compiler, so without a GPU the comparisons run in another one.
"""

import itertools
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fgraph as fg
from tests.support.models import grid, random_logs

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
from fgraph.interop.torch import ChainCRF  # noqa: E402
from fgraph.solvers.tensors import chains, fused, wiring  # noqa: E402
from fgraph.solvers.tensors.device import DeviceBP  # noqa: E402
from fgraph.solvers.tensors.fused import chains as fused_chains  # noqa: E402
from fgraph.solvers.tensors.fused import sweeps as fused_sweeps  # noqa: E402
from fgraph.solvers.tensors.fused.sweeps import with_kernels  # noqa: E402
from fgraph.solvers.tensors.sweeps import quickest  # noqa: E402

pytestmark = [
    pytest.mark.end_to_end,
    pytest.mark.filterwarnings("ignore:.*found no assignment"),  # two sweeps need not find one
]

HAS_GPU, IS_INTERPRETED = torch.cuda.is_available(), os.environ.get("TRITON_INTERPRET") == "1"
DEVICE, SIDE, SWEEPS = ("cuda", 40, 21) if HAS_GPU else ("cpu", 2, 1)
runs_kernels = pytest.mark.skipif(not (HAS_GPU or IS_INTERPRETED), reason="runs in a subprocess")


@pytest.fixture(autouse=True, scope="module")
def quick_interpreter():
    """It patches the language again at every call of a function, which takes most of its time."""
    from triton.runtime import interpreter

    if not (IS_INTERPRETED and hasattr(interpreter, "_patch_lang")):
        return
    patch, done = interpreter._patch_lang, {}

    def once(function):
        if function.__module__ not in done:
            done[function.__module__] = patch(function)
        return SimpleNamespace(restore=lambda: None)

    interpreter._patch_lang = once


def graph_with(kind):
    rng = np.random.default_rng(0)
    if kind == "several":
        return fg.union([graph_with(own) for own in KINDS])
    if kind in ("odds", "product"):
        return grid((SIDE, SIDE + 1), 2 if kind == "odds" else 5, scale=0.3, shared=kind != "odds")[
            0
        ]
    g, sizes = fg.FactorGraph(), {"parity": (2, 2), "table": (3, 2), "distance": (6, 3)}[kind]
    left, right = (g.add_variables(SIDE + 1, k) for k in sizes)
    for x, k in zip((left, right), sizes, strict=True):
        g.add_unaries(x, log_potentials=rng.normal(size=(SIDE + 1, k)))
    scopes = np.r_[np.c_[left, right], np.c_[left, np.roll(right, 1)]]
    if kind == "parity":
        g.add_factors(np.c_[left, right, np.roll(right, 1)], fg.Parity(left % 2))
    elif kind == "distance":
        g.add_factors(scopes, fg.TruncatedLinear(rng.normal(0, 0.3, len(scopes)), 2))
    else:
        tables = random_logs(rng, (len(scopes), *sizes), 0.3)
        tables[0, 2], tables[1, 1, 1] = -np.inf, -500
        g.add_factors(scopes, log_potentials=tables)
    return g


def halfway(kind, call, evidence=(1, None, 0)):
    """Sweeps in tensor code, and their messages after two. They are damped so heavily that they
    do not converge, which would hide a replay that did nothing."""
    g = graph_with(kind).condition_rows({0: evidence})
    solver = DeviceBP(damping=0.85, tol=0, max_iter=2, device=DEVICE)
    state = call(g, solver=solver, dtype="float32")._state
    sweeps = quickest(state.sweeps)
    return sweeps, sweeps.narrowed(state.values)


def chain_inputs():
    rng, count, length, k = np.random.default_rng(0), SIDE, 2 * SIDE, SIDE + 3
    unaries, mask = 30 * rng.normal(size=(count, length, k)), rng.random((count, length)) < 0.7
    mask[:, 0], unaries[0, 0] = True, -np.inf
    unaries[~mask] = np.nan
    inputs = [unaries.astype("f4"), random_logs(rng, (k, k), 1, 0.2).astype("f4"), mask]
    return [torch.tensor(own, device=DEVICE) for own in (*inputs, rng.normal(size=count))]


KINDS = ["odds", "product", "table", "distance", "parity"]
CASES = [*itertools.product(KINDS, [fg.marginals, fg.most_probable])]
CASES.remove(("product", fg.most_probable))  # a maximum is no product, so it runs as a table


@runs_kernels
@pytest.mark.parametrize(("kind", "call"), CASES)
def test_sweeps_equal_the_tensor_code(kind, call):
    for evidence in [(1, None, 0), (None,)][: 1 + HAS_GPU]:
        sweeps, start = halfway(kind, call, evidence)
        expected, by_kernels = sweeps.advance(start, SWEEPS), with_kernels(sweeps)
        assert by_kernels is not sweeps
        found = by_kernels.advance(start, SWEEPS)
        assert_allclose(*(sweeps.normalised(own).cpu() for own in (found, expected)), 1e-4, 1e-4)


@runs_kernels
def test_several_blocks_programs_and_calls_with_beliefs_in_float64(monkeypatch):
    monkeypatch.setattr(wiring, "_HUB_DEGREE", 1)
    monkeypatch.setattr(fused_sweeps, "_ITEMS", 32)
    sweeps, start = halfway("several", fg.marginals, (1, None, 0) * 2 + (1,))
    assert sweeps.prior.dtype == torch.float64 and len(sweeps.sizes) >= 5
    first = with_kernels(sweeps).advance(start, SWEEPS - 1)
    other = sweeps.nudged(torch.linspace(0, 99, len(sweeps.prior), device=DEVICE).sin()[:, None])
    second = with_kernels(other).advance(start, SWEEPS + 1)  # in the same buffers
    for found, own, count in ((first, sweeps, SWEEPS - 1), (second, other, SWEEPS + 1)):
        pair = found, own.advance(start, count)
        assert_allclose(*(sweeps.normalised(messages).cpu() for messages in pair), 1e-4, 1e-4)


@runs_kernels
def test_the_kernels_run_only_if_asked_for(monkeypatch):
    launch, launched, found = fused.launch, [], []
    monkeypatch.setattr(fused, "launch", lambda *a, **k: launched.append(launch(*a, **k)))
    crf, emissions = ChainCRF(3).to(DEVICE), torch.randn(2, 1, 3, device=DEVICE)
    for asked in (False, True):
        monkeypatch.setenv("FGRAPH_TRITON", str(int(asked)))
        found.append((halfway("odds", fg.marginals)[1].cpu(), crf.decode(emissions)))
        assert len(launched) == 5 * asked
    assert_allclose(found[1][0], found[0][0], 1e-5, 1e-5)
    assert found[1][1] == found[0][1]


@runs_kernels
def test_chains_equal_the_tensor_code():
    inputs = chain_inputs()
    for name, count in (("log_z", 3), ("expectations", 4), ("best_tags", 3)):
        found, expected = (getattr(own, name)(*inputs[:count]) for own in (fused_chains, chains))
        for pair in zip(found, expected, strict=True):
            assert_allclose(*(own.cpu() for own in pair), 1e-5, 1e-4, equal_nan=False)


@pytest.mark.skipif(HAS_GPU or IS_INTERPRETED, reason="the comparisons run in this process")
def test_the_comparisons_pass_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "12 passed" in run.stdout and run.returncode == 0, run.stdout


@pytest.mark.skipif(HAS_GPU or IS_INTERPRETED, reason="needs the compiler, and no GPU")
def test_each_kernel_compiles_for_sm_90(monkeypatch, tmp_path):
    """As a launch would compile it. `FGRAPH_EXAMPLES` adds every variant of each."""
    from triton.backends.compiler import GPUTarget

    launches = {}

    def record(kernel, programs, *arguments, **constants):
        variant = str(constants) if "FGRAPH_EXAMPLES" in os.environ else ""
        launches.setdefault((kernel, variant), (arguments, constants))

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # the default, which warns unless it is set
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(fused, "launch", record)
    for case in CASES:
        sweeps, start = halfway(*case)
        with_kernels(sweeps).advance(start, 1)
    *inputs, weights = chain_inputs()
    fused_chains.expectations(*inputs, weights)
    fused_chains.log_z(*inputs), fused_chains.best_tags(*inputs)
    assert len({kernel for kernel, _ in launches}) == 5
    for (kernel, _), (arguments, constants) in launches.items():
        assert kernel.run(*arguments, grid=(1,), warmup=True, **constants).asm["cubin"]

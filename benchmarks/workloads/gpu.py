"""`device="cuda"` and `ChainCRF` on a GPU, with and without the Triton kernels."""

import os
import time
from functools import partial
from typing import NamedTuple

import numpy as np

import fgraph as fg
from benchmarks.harness import Answer, Contender, Workload, within
from benchmarks.workloads.grids import DENSE21, PGMAX, by_pgmax, graph_of, ising, mostly_equal
from benchmarks.workloads.tensors import TORCH, chain_workloads, tagging

PGMAX_ON_GPU = (*PGMAX, "jax_plugins")  # without its plugin, JAX would run on the CPU


class Machine(NamedTuple):
    """A restricted Boltzmann machine, with unaries on its visible units for each row."""

    unaries: np.ndarray  # (rows, visible, 2)
    tables: np.ndarray  # (visible, hidden, 2, 2)
    sweeps: int = 20
    damping: float = 0.5


def machine(rows=1000, visible=256, hidden=64):
    rng = np.random.default_rng(0)
    tables = rng.normal(0, 0.05, (visible, hidden, 1, 1)) * [[1, -1], [-1, 1]]
    return Machine(rng.normal(size=(rows, visible, 2)), tables)


def machine_graph(machine):
    g = fg.FactorGraph()
    x, hidden = (g.add_variables(count, states=2) for count in machine.tables.shape[:2])
    unaries = g.add_unaries(x, energies=[0, 0])
    scopes = np.stack(np.meshgrid(x, hidden, indexing="ij"), axis=-1)
    g.add_factors(scopes, log_potentials=machine.tables)
    return g.with_values(unaries, log_potentials=machine.unaries, batch=True), x


def machine_by_pgmax(machine):
    import jax
    from pgmax import fgraph, fgroup, infer, vgroup

    jax.lib.xla_bridge = jax.extend.backend  # PGMax looks for get_backend in its old place
    x, hidden = (vgroup.NDVarArray(num_states=2, shape=(n,)) for n in machine.tables.shape[:2])
    g = fgraph.FactorGraph(variable_groups=[x, hidden])
    scopes = [[x[i], hidden[j]] for i, j in np.ndindex(machine.tables.shape[:2])]
    g.add_factors(fgroup.PairwiseFactorGroup(scopes, machine.tables.reshape(-1, 2, 2)))
    bp = infer.build_inferer(g.bp_state, backend="bp")

    def one(unaries):
        arrays = bp.run(
            bp.init(evidence_updates={x: unaries}), machine.sweeps, machine.damping, 1.0
        )
        return infer.get_marginals(bp.get_beliefs(arrays))[x]

    solve, unaries = jax.jit(jax.vmap(one)), jax.numpy.asarray(machine.unaries, "float32")
    return lambda: np.asarray(solve(unaries))


def on_gpu(inputs, call):
    g, x = (machine_graph if isinstance(inputs, Machine) else graph_of)(inputs)
    solver, notes = fg.BP("parallel", inputs.damping, tol=0, max_iter=inputs.sweeps), {}

    def run():
        return call(g, solver=solver, dtype="float32", device="cuda")[x]

    def with_bandwidth(value):
        """At the least, a sweep reads and writes each message once; a binary one is one number."""
        import torch

        k, n_pairs = inputs.unaries.shape[-1], g.n_factors - x.size
        moved = 2 * 4 * 2 * n_pairs * (1 if k == 2 else k) * (g.n_rows or 1) * inputs.sweeps
        source = torch.empty(2**28, device="cuda")
        copied = 2 * source.nbytes / least_seconds(lambda: source.clone()[0].item())
        notes["% of the bandwidth of a copy"] = round(100 * moved / least_seconds(run) / copied, 1)
        return value

    return lambda: Answer(run(), notes, convert=with_bandwidth)


def least_seconds(function):
    times = []
    for _ in range(5):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return min(times)


def with_triton(build, is_on, *arguments, **options):
    os.environ["FGRAPH_TRITON"] = str(int(is_on))  # each contender has a process of its own
    return build(*arguments, **options)


def both_ways(build):
    return [
        ("fgraph Triton", partial(with_triton, build, True), ("triton", *TORCH)),
        ("fgraph tensors", partial(with_triton, build, False), TORCH),
    ]


WORKLOADS = [
    Workload(
        f"gpu-{name}",
        f"{about}, on a GPU",
        inputs,
        [
            *(Contender(*own) for own in both_ways(partial(on_gpu, call=call))),
            Contender("PGMax", peer, PGMAX_ON_GPU),
        ],
        within(1e-3) if call is fg.marginals else mostly_equal,
        by_default=False,
    )
    for name, about, inputs, call, peer in (
        ("ising-200", "ising", ising, fg.marginals, by_pgmax),
        ("ising-1000", "ising at 1000x1000", partial(ising, 1000), fg.marginals, by_pgmax),
        ("dense21-sum", "dense21-sum", DENSE21, fg.marginals, by_pgmax),
        (
            "dense21-max",
            "dense21-max",
            DENSE21,
            fg.most_probable,
            partial(by_pgmax, temperature=0.0),
        ),
        ("rbm", "20 sweeps of a 256x64 RBM in 1,000 rows", machine, fg.marginals, machine_by_pgmax),
    )
] + chain_workloads("gpu-chain", "cuda", both_ways(tagging))

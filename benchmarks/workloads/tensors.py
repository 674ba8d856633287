"""The PyTorch layers: gradients through sweeps and chain CRFs, on the CPU and on a GPU."""

import importlib
from functools import partial

import numpy as np

from benchmarks.harness import Answer, Contender, Workload, within
from benchmarks.workloads.grids import DENSE21, PGMAX, graph_of, ising, pgmax_graph_of

TORCH = ("torch", "fgraph.interop.torch")


def gradient_grid(make):
    return make()._replace(sweeps=20, damping=0.5)


def gradient_by_fgraph(grid):
    """Of the summed marginals of state 0, by the unaries and by the tables."""
    import torch

    from fgraph.interop.torch import marginals

    g, x = graph_of(grid)
    leaves = [torch.tensor(own).float().requires_grad_() for own in (grid.unaries, grid.tables)]
    given = list(zip((x, np.arange(x.size, g.n_factors)), leaves, strict=True))

    def solve():
        found = marginals(g, given, sweeps=grid.sweeps, damping=grid.damping)[x]
        return torch.autograd.grad(found[..., 0].sum(), leaves)[0].numpy()

    return solve


def gradient_by_pgmax(grid):
    import jax
    from pgmax import infer

    jax.lib.xla_bridge = jax.extend.backend  # PGMax looks for get_backend in its old place
    g, variables = pgmax_graph_of(grid)
    bp = infer.build_inferer(g.bp_state, backend="bp")
    (pairs,) = (group for groups in g.factor_groups.values() for group in groups)
    k = grid.unaries.shape[2]

    def loss(unaries, tables):
        each = jax.numpy.broadcast_to(tables, (pairs.num_factors, k, k))
        arrays = bp.init(
            evidence_updates={variables: unaries}, log_potentials_updates={pairs: each}
        )
        arrays = bp.run(arrays, grid.sweeps, grid.damping, 1.0)
        return infer.get_marginals(bp.get_beliefs(arrays))[variables][..., 0].sum()

    gradient = jax.jit(jax.grad(loss, (0, 1)))
    leaves = [jax.numpy.asarray(own, "float32") for own in (grid.unaries, grid.tables)]
    return lambda: np.asarray(jax.block_until_ready(gradient(*leaves))[0])


def sequences(count, length, k):
    """Scores, tags and a mask for sequences from half of `length` up, and the CRF's parameters."""
    rng = np.random.default_rng(0)
    mask = (
        np.arange(length) < np.append(length, rng.integers(length // 2, length, count - 1))[:, None]
    )
    shapes = {"start_transitions": k, "end_transitions": k, "transitions": (k, k)}
    parameters = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    return (
        rng.standard_normal((count, length, k), "f4"),
        rng.integers(k, size=mask.shape),
        mask,
        parameters,
    )


def tagging(inputs, library, job, device="cpu"):
    """Each call takes the sequences in another order, as no two batches of a real job are alike."""
    import torch

    emissions, tags, mask = (torch.tensor(own, device=device) for own in inputs[:3])
    module = importlib.import_module(library)
    crf = (module.CRF if library == "torchcrf" else module.ChainCRF)(emissions.shape[2], True)
    crf.load_state_dict({name: torch.tensor(own) for name, own in inputs[3].items()})
    crf.to(device)
    batch, order = [emissions.requires_grad_(), tags, mask], np.arange(len(mask))

    def prepare():
        shuffled = np.random.default_rng(order[:8]).permutation(len(mask))
        order[:] = order[shuffled]
        batch[:] = emissions.detach()[order].requires_grad_(), tags[order], mask[order]

    def solve():
        if job == "decode":
            with torch.no_grad():
                paths = crf.decode(batch[0], batch[2])
            return Answer(
                paths, convert=lambda _: np.concatenate([paths[i] for i in order.argsort()])
            )
        loss = -crf(*batch, reduction="token_mean")
        return torch.autograd.grad(loss, [crf.transitions, batch[0]])[0].cpu().numpy()

    solve.prepare = prepare
    return solve


def chain_workloads(prefix, device, contenders):
    return [
        Workload(
            f"{prefix}-{job}-{size}",
            f"ChainCRF's {about}, on {shape[0]} sequences of up to {shape[1]} with {shape[2]} tags",
            partial(sequences, *shape),
            [
                Contender(name, partial(build, library=needs[-1], job=job, device=device), needs)
                for name, build, needs in (*contenders, ("pytorch-crf", tagging, ("torchcrf",)))
            ],
            agree,
            by_default=False,
        )
        for job, about, agree in (
            ("loss", "loss and gradient", within(1e-5)),
            ("decode", "decode", lambda ours, theirs: np.mean(ours == theirs) > 0.999),
        )
        for size, shape in (("small", (32, 128, 17)), ("large", (256, 512, 64)))
    ]


WORKLOADS = chain_workloads("chain", "cpu", [("fgraph", tagging, TORCH)]) + [
    Workload(
        f"gradient-{name}",
        f"the gradient through 20 damped sweeps of {name}, by unaries and tables",
        partial(gradient_grid, make),
        [
            Contender("fgraph", gradient_by_fgraph, TORCH),
            Contender("PGMax", gradient_by_pgmax, PGMAX),
        ],
        within(1e-3),
        by_default=False,
    )
    for name, make in (("ising", ising), ("dense21", DENSE21))
]

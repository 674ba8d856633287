"""Log Z and the CRF loss as PyTorch functions, so that a network can learn the potentials.

Inference runs on the CPU in float64. Results and gradients follow the inputs' device and type.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from fgraph._model import Values, stacked
from fgraph._native import storage
from fgraph._types import Array
from fgraph.errors import FactorGraphError
from fgraph.extras import needing
from fgraph.graph import FactorGraph, from_model, model_of
from fgraph.inference import marginals
from fgraph.learn.cover import components, spanning_forests, whole
from fgraph.learn.expectations import exact_solver
from fgraph.learn.labels import NodeLabels
from fgraph.learn.linear import parts_of
from fgraph.learn.samples import checked_edges, join_edges, naming
from fgraph.solvers.base import Solver

with needing("torch"):
    import torch


def log_partition(
    graph: FactorGraph,
    log_potentials: Sequence[tuple[Any, Any]],
    *,
    batch: bool = False,
    solver: Solver | None = None,
) -> Any:
    """Log Z of `graph` with new tables, shaped as by `fgraph.log_partition`.

    log_potentials: pairs of factors and a tensor, as for `with_values`: one table or one each,
        after a row axis if `batch` is set. The graph may be a union, or conditioned on rows.
    solver: by default the answer is exact, or raises `TooLargeError`. With BP, the gradient is
        that of its estimate once it has converged.
    """
    if not log_potentials:
        raise FactorGraphError("give at least one pair of factors and a tensor")
    factors, tensors = zip(*log_potentials, strict=True)
    return _LogZ.apply(graph, [np.asarray(ids) for ids in factors], batch, solver, *tensors)


def crf_loss(
    unaries: Any,
    pairwise: Any,
    edges: Sequence[Any],
    labels: Any,
    *,
    reduction: Literal["sum", "mean", "none"] = "mean",
    loopy: Literal["trees", "exact"] = "trees",
) -> Any:
    """-log p(labels) for a batch of graphs, which may differ in size.

    unaries: log-potentials shaped (nodes, K) for each graph, in a list or one tensor.
    pairwise: one (K, K) table for every edge, or for each graph a tensor shaped (edges, K, K).
    edges: for each graph, its pairs of nodes shaped (edges, 2).
    labels: for each graph, as `CRF.fit` takes them; -1 is latent.
    loopy: as for `CRF`.
    """
    if reduction not in ("sum", "mean", "none") or loopy not in ("trees", "exact"):
        raise FactorGraphError("reduction is 'sum', 'mean' or 'none', and loopy 'trees' or 'exact'")
    nodes, node_start, pairs, tables = _joined(unaries, pairwise, edges)
    k = nodes.shape[1]
    allowed, _ = NodeLabels(list(map(_numpy, labels)), node_start).allowed(np.arange(k))
    sample_of = np.repeat(np.arange(len(edges)), np.diff(node_start))
    copies = (
        spanning_forests if loopy == "trees" and components(len(nodes), pairs)[1].any() else whole
    )
    cover = copies(pairs, sample_of, np.ones(len(edges), bool))
    model, (unary_ids,), pair_ids = cover.model(k)
    values = Values(model.values.table_of, stacked(np.zeros((1, k * k))))
    graph, given = from_model(model._replace(values=values)), [(unary_ids, nodes[cover.node_of])]
    for strength in np.unique(cover.strength).tolist():
        same = cover.strength == strength
        given.append(
            (
                pair_ids[same],
                strength * (tables[cover.edge_of[same]] if tables.ndim == 3 else tables),
            )
        )
    observed = graph.condition(np.arange(len(cover.node_of)), allowed=allowed[cover.node_of])
    gaps = log_partition(graph, given) - log_partition(observed, given)
    groups = torch.as_tensor(cover.group_of, device=gaps.device)
    losses = gaps.new_zeros(len(edges)).index_add(0, groups, gaps * gaps.new_tensor(cover.share))
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _joined(unaries: Any, pairwise: Any, edges: Sequence[Any]) -> tuple[Any, Array, Array, Any]:
    is_shared = isinstance(pairwise, torch.Tensor) and pairwise.ndim == 2
    if not 0 < len(unaries) == len(edges) == len(edges if is_shared else pairwise):
        raise FactorGraphError("unaries, edges and a list of tables need an entry per graph")
    checked, k = [], unaries[0].shape[-1]
    for i, (own, given) in enumerate(zip(unaries, edges, strict=True)):
        with naming(i):
            checked.append(checked_edges(_numpy(given)))
            if own.shape[1:] != (k,):
                raise FactorGraphError(f"unaries need shape (nodes, {k}), not {tuple(own.shape)}")
            shape = tuple((pairwise if is_shared else pairwise[i]).shape)
            if shape != (expected := (k, k) if is_shared else (len(checked[i]), k, k)):
                raise FactorGraphError(f"pairwise needs shape {expected}, not {shape}")
    node_start = storage.starts(np.array([len(own) for own in unaries]))
    tables = pairwise if is_shared else torch.cat(list(pairwise))
    return torch.cat(list(unaries)), node_start, join_edges(checked, node_start)[0], tables


def _numpy(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    return (values.double() if values.is_floating_point() else values).numpy(force=True)


class _LogZ(torch.autograd.Function):  # type: ignore[misc]
    """The gradient of log Z by a log-potential is that entry's marginal."""

    @staticmethod
    def forward(
        context: Any,
        graph: FactorGraph,
        factors: list[Array],
        batch: bool,
        solver: Solver | None,
        *tensors: Any,
    ) -> Any:
        for ids, tensor in zip(factors, tensors, strict=True):
            graph = graph.with_values(ids, log_potentials=_numpy(tensor), batch=batch)
        listed = np.concatenate([ids.ravel() for ids in factors])
        if len(np.unique(listed)) < len(listed):
            raise FactorGraphError("a factor is given two tensors; add them up first")
        result = marginals(graph, solver=solver or exact_solver(model_of(graph)))
        context.found = result, model_of(graph), factors, batch
        context.save_for_backward(*tensors)
        return tensors[0].new_tensor(np.array(result.log_z))

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, slope: Any) -> Any:
        result, model, factors, batch = context.found
        slopes, gradients = _numpy(slope).reshape(*model.row_shape, -1), []
        for ids, tensor in zip(factors, context.saved_tensors, strict=True):
            weights = slopes[..., parts_of(model.structure, ids.ravel())]
            if ids.size == 0:
                found = np.zeros(tensor.shape)
            elif tensor.ndim - batch == len(model.structure.table_shape(ids)):
                found = result.factor_sum(ids.ravel(), weights)
            else:
                found = (result.factor(ids.ravel()).T * weights.T).T
            found = found.sum(axis=0) if model.row_shape and not batch and ids.size else found
            gradients.append(tensor.new_tensor(found.reshape(tensor.shape)))
        return None, None, None, None, *gradients

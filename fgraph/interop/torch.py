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
from fgraph.learn.cover import Cover, components, spanning_forests, whole
from fgraph.learn.expectations import exact_solver
from fgraph.learn.labels import NodeLabels
from fgraph.learn.linear import parts_of
from fgraph.learn.samples import checked_edges, join_edges, per_sample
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
    needs_trees = loopy == "trees" and components(len(nodes), pairs)[1].any()
    cover = (spanning_forests if needs_trees else whole)(
        pairs, sample_of, np.ones(len(edges), bool)
    )
    model, (unary_ids,), pair_ids = cover.model(k)
    values = Values(model.values.table_of, stacked(np.zeros((1, k * k))))
    graph, given = from_model(model._replace(values=values)), [(unary_ids, nodes[cover.node_of])]
    for strength in np.unique(cover.strength).tolist():
        same = cover.strength == strength
        own = tables[cover.edge_of[same]] if tables.ndim == 3 else tables
        given.append((pair_ids[same], strength * own))
    scores = _scores(nodes, tables, pairs, allowed, cover)
    if scores is None:
        observed = graph.condition(np.arange(len(cover.node_of)), allowed=allowed[cover.node_of])
        scores = log_partition(observed, given)
    gaps = log_partition(graph, given) - scores
    groups = torch.as_tensor(cover.group_of, device=gaps.device)
    losses = gaps.new_zeros(len(edges)).index_add(0, groups, gaps * gaps.new_tensor(cover.share))
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _scores(nodes: Any, tables: Any, edges: Array, allowed: Array, cover: Cover) -> Any:
    """Each part's log-score, or None unless every node has one label and those are possible."""
    if np.count_nonzero(allowed) > len(allowed):
        return None
    k, labels, part_of = nodes.shape[1], allowed.argmax(axis=1), cover.part_of
    entries = labels[edges[cover.edge_of]] @ [k, 1] + (tables.ndim == 3) * k * k * cover.edge_of
    scores = torch.zeros(len(cover.share), dtype=torch.float64)
    for values, places, parts, strength in (
        (nodes, k * cover.node_of + labels[cover.node_of], part_of, 1),
        (tables, entries, part_of[cover.pairs[:, 0]], cover.strength),
    ):
        chosen = values.reshape(-1).cpu().index_select(0, torch.as_tensor(places)).double()
        scores = scores.index_add(0, torch.as_tensor(parts), chosen * torch.as_tensor(strength))
    return scores.to(nodes) if scores.isfinite().all() else None


def _joined(unaries: Any, pairwise: Any, edges: Sequence[Any]) -> tuple[Any, Array, Array, Any]:
    is_shared = isinstance(pairwise, torch.Tensor) and pairwise.ndim == 2
    if not 0 < len(unaries) == len(edges) == len(edges if is_shared else pairwise):
        raise FactorGraphError("unaries, edges and a list of tables need an entry per graph")
    k = unaries[0].shape[-1]

    def checked(own: Any, given: Any, table: Any) -> Array:
        pairs = checked_edges(_numpy(given))
        if own.shape[1:] != (k,):
            raise FactorGraphError(f"unaries need shape (nodes, {k}), not {tuple(own.shape)}")
        if table.shape != (expected := (k, k) if is_shared else (len(pairs), k, k)):
            raise FactorGraphError(f"pairwise needs shape {expected}, not {tuple(table.shape)}")
        return pairs

    unaries = list(unaries)
    pairs = per_sample(checked, unaries, edges, [pairwise] * len(edges) if is_shared else pairwise)
    node_start = storage.starts(np.array([own.shape[0] for own in unaries]))
    tables = pairwise if is_shared else torch.cat(list(pairwise))
    return torch.cat(unaries), node_start, join_edges(pairs, node_start)[0], tables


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
        if np.bincount(listed.astype(int)).max(initial=0) > 1:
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

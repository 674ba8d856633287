"""The loss that `CRF` trains on, as a PyTorch function."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch

from fgraph._native import storage
from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.graph.factor_graph import from_model
from fgraph.graph.model import Values, stacked
from fgraph.interop.torch.arrays import UNLABELLED, as_numpy, as_tensor, result_type, uncompiled
from fgraph.interop.torch.partition import log_partition
from fgraph.learn.cover import Cover, components, spanning_forests, whole
from fgraph.learn.labels import NodeLabels
from fgraph.learn.samples import checked_edges, join_edges, per_sample

_on_cpu = functools.partial(torch.as_tensor, device="cpu")  # whatever PyTorch's default device is


@uncompiled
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
    labels: for each graph, as `CRF.fit` takes them; -1 and -100 are unlabelled.
    reduction: the mean over the graphs, not over their nodes; their sum; or a loss for each.
    loopy: as for `CRF`.
    """
    if reduction not in ("sum", "mean", "none") or loopy not in ("trees", "exact"):
        raise FactorGraphError("reduction is 'sum', 'mean' or 'none', and loopy 'trees' or 'exact'")
    nodes, node_start, pairs, tables = _joined(unaries, pairwise, edges)
    k, device, dtype = nodes.shape[1], nodes.device, result_type(nodes, tables)
    labels = NodeLabels(list(map(as_numpy, labels)), node_start, UNLABELLED)
    allowed, is_latent = labels.allowed(np.arange(k))
    # The loss is a small difference of large sums, so all of it is computed in float64.
    nodes, allowed = _without_padding(nodes.cpu().double(), allowed, is_latent, pairs)
    nodes, tables = _levelled(nodes, -1), _levelled(tables.cpu().double(), (-2, -1))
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
    groups = _on_cpu(cover.group_of)
    losses = gaps.new_zeros(len(edges)).index_add(0, groups, gaps * gaps.new_tensor(cover.share))
    loss = losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()
    return loss.to(dtype).to(device)


def _without_padding(
    nodes: Any, allowed: Array, is_latent: Array, edges: Array
) -> tuple[Any, Array]:
    """Unlabelled nodes may hold whatever fills a batch up."""
    if not is_latent.any():
        return nodes, allowed
    is_alone = is_latent & (np.bincount(edges.ravel(), minlength=len(nodes)) == 0)
    is_blank = is_latent & (as_numpy(nodes) == -np.inf).all(axis=1)  # as -1e9 is in float16
    nodes = nodes.masked_fill(_on_cpu(is_blank | is_alone)[:, None], 0)
    # One that has no edge adds nothing. With one possible state, it needs no inference either.
    is_ruled_out = is_alone[:, None] & (np.arange(nodes.shape[1]) > 0)
    return nodes.masked_fill(_on_cpu(is_ruled_out), -np.inf), allowed & ~is_ruled_out


def _levelled(logs: Any, axes: Any) -> Any:
    """A constant in a table cancels in the loss, but a large one would swallow the rest first."""
    return logs - logs.detach().amax(axes, keepdim=True).nan_to_num(0, 0, 0)


def _scores(nodes: Any, tables: Any, edges: Array, allowed: Array, cover: Cover) -> Any:
    """Each part's log-score, or None unless every node has one label and those are possible."""
    if np.count_nonzero(allowed) > len(allowed):
        return None
    k, labels, part_of = nodes.shape[1], allowed.argmax(axis=1), cover.part_of
    entries = labels[edges[cover.edge_of]] @ [k, 1] + (tables.ndim == 3) * k * k * cover.edge_of
    scores = nodes.new_zeros(len(cover.share))
    for values, places, parts, strength in (
        (nodes, k * cover.node_of + labels[cover.node_of], part_of, 1),
        (tables, entries, part_of[cover.pairs[:, 0]], cover.strength),
    ):
        chosen = values.reshape(-1).index_select(0, _on_cpu(places))
        scores = scores.index_add(0, _on_cpu(parts), chosen * _on_cpu(strength))
    return scores if scores.isfinite().all() else None


def _joined(unaries: Any, pairwise: Any, edges: Sequence[Any]) -> tuple[Any, Array, Array, Any]:
    is_shared = getattr(pairwise, "ndim", None) == 2
    if not 0 < len(unaries) == len(edges) == len(edges if is_shared else pairwise):
        raise FactorGraphError("unaries, edges and a list of tables need an entry per graph")
    whole_batch, unaries = unaries, list(map(as_tensor, unaries))
    as_table = functools.partial(as_tensor, device=unaries[0].device)
    pairwise = as_table(pairwise) if is_shared else list(map(as_table, pairwise))
    k = unaries[0].shape[-1] if unaries[0].ndim else "K"

    def checked(own: Any, given: Any, table: Any) -> Array:
        pairs = checked_edges(as_numpy(given))
        if own.shape[1:] != (k,):
            raise FactorGraphError(f"unaries need shape (nodes, {k}), not {tuple(own.shape)}")
        if table.shape != (expected := (k, k) if is_shared else (len(pairs), k, k)):
            raise FactorGraphError(f"pairwise needs shape {expected}, not {tuple(table.shape)}")
        return pairs

    pairs = per_sample(checked, unaries, edges, [pairwise] * len(edges) if is_shared else pairwise)
    node_start = storage.starts(np.array([own.shape[0] for own in unaries]))
    with torch.autocast(unaries[0].device.type, enabled=False):  # it refuses the other half type
        is_stacked = isinstance(whole_batch, torch.Tensor)  # its backward pass is then a view
        nodes = whole_batch.reshape(-1, k) if is_stacked else torch.cat(unaries)
        tables = pairwise if is_shared else torch.cat(pairwise)
    return nodes, node_start, join_edges(pairs, node_start)[0], tables

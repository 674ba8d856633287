"""The functions of `solvers/tensors/chains.py` for the CPU, by the core on a union of chains."""

import functools
from typing import Any

import numpy as np
import torch

from fgraph import inference
from fgraph._native import storage
from fgraph._support.types import Array
from fgraph.graph.factor_graph import FactorGraph, from_model
from fgraph.graph.model import Model, Parts, Structure, Tables, Values
from fgraph.solvers.passing.bp import BP
from fgraph.solvers.tensors.logs import Tensor


def log_z(unaries: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    graph, _ = _graph(unaries, transitions, mask)
    return torch.tensor(inference.log_partition(graph, **_options(unaries)).log_z)


def expectations(
    unaries: Tensor, transitions: Tensor, mask: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    graph, pairs = _graph(unaries, transitions, mask)
    result, lengths = inference.marginals(graph, **_options(unaries)), mask.sum(1).numpy()
    is_possible = np.isfinite(result.log_z)
    slopes, kept = weights.numpy(force=True), is_possible.repeat(lengths - 1)
    chances = result[np.arange(graph.n_variables)]
    chances = chances * slopes.astype(chances.dtype).repeat(lengths)[:, None]
    chances[~is_possible.repeat(lengths)] = 0
    counts = torch.zeros_like(transitions)
    if kept.any():
        counts += torch.tensor(result.factor_sum(pairs[kept], slopes.repeat(lengths - 1)[kept]))
    return _spread(chances, mask, 0), counts


def best_tags(unaries: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    graph, _ = _graph(unaries, transitions, mask)
    return _spread(inference.most_probable(graph, **_options(unaries)).states.copy(), mask, -1)


def _options(unaries: Tensor) -> inference.Options:
    dtype = "float64" if unaries.dtype == torch.float64 else "float32"
    return {
        "solver": BP(),
        "dtype": dtype,
        "threads": torch.get_num_threads(),
        "on_impossible": "nan",
    }


def _spread(values: Array, mask: Tensor, fill: int) -> Tensor:
    if len(values) < mask.numel():
        given, values = values, np.full((mask.numel(), *values.shape[1:]), fill, values.dtype)
        values[np.flatnonzero(mask.numpy())] = given
    return torch.from_numpy(values).unflatten(0, mask.shape)


def _graph(unaries: Tensor, transitions: Tensor, mask: Tensor) -> tuple[FactorGraph, Array]:
    """Also the ids of the factors on pairs."""
    k, is_on = len(transitions), mask.numpy()
    structure, table_of, start, pairs = _union(tuple(is_on.sum(1).tolist()), k)
    kept = unaries.detach().numpy().reshape(-1, k)
    kept = kept if is_on.all() else kept.take(np.flatnonzero(is_on), axis=0)
    data = np.concatenate([transitions.detach().numpy().ravel(), kept.ravel()], dtype=float)
    return from_model(Model(structure, Values(table_of, Tables(data, start)))), pairs


@functools.lru_cache(1)  # the backward pass needs the same one, with its compiled layout
def _union(lengths: tuple[int, ...], k: int) -> tuple[Structure, Any, Array, Array]:
    """Each position has a unary factor, and then one on it and the next, unless it is the last."""
    variable_start = storage.starts(np.array(lengths))
    n = int(variable_start[-1])
    factor_start = 2 * variable_start - np.arange(len(variable_start))
    ids, ends = np.arange(1, n + 1, dtype=np.int32), variable_start[1:]
    table_of = np.delete(np.column_stack([ids, 0 * ids]), 2 * ends - 1)
    scope = np.delete(np.column_stack([ids - 1, ids - 1, ids]), [3 * ends - 2, 3 * ends - 1])
    structure = Structure(
        n_states=np.full(n, k, np.int32),
        scope_start=storage.starts(1 + (table_of == 0)),
        scope=scope,
        parts=Parts(variable_start, factor_start),
    )
    start = np.append(0, k * k + k * np.arange(n + 1))
    return structure, table_of, start, np.flatnonzero(table_of == 0)

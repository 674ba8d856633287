"""Fitting a Bayesian network's conditional tables to cases with gaps and hidden variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fgraph._support.machine import within_memory
from fgraph._support.types import Array, Variables
from fgraph.errors import FactorGraphError
from fgraph.graph.dynamic import one_step, steps_of
from fgraph.graph.factor_graph import FactorGraph, compact_model_of, from_model, model_of
from fgraph.graph.model import Model
from fgraph.graph.names import integer_array
from fgraph.learn.arcs import network_from
from fgraph.learn.distributions import Distributions
from fgraph.learn.em import EM, Cases
from fgraph.learn.likelihood import checked_sample_weights
from fgraph.results import ProgressCallback


@within_memory
def fit_network(
    network: Any,
    rows: Any = None,
    prior: float = 1.0,
    *,
    states: Mapping[Any, Any] | None = None,
    fixed: Variables = (),
    keep_zeros: bool = True,
    lengths: Any = None,
    sample_weight: Any = None,
    max_iter: int = 500,
    tol: float = 1e-8,
    n_starts: int = 4,
    seed: int | None = 0,
    threads: int | None = None,
    progress: bool | ProgressCallback = False,
) -> FactorGraph:
    """A Bayesian network with conditional tables that are learnt from `rows`, by EM.

    network: a graph, which keeps its ids and states and whose tables are the start. Factors that
        share a table go on sharing it, and structured factors stay as they are. Or else a list of
        (parent, child), or a directed graph from pgmpy or networkx: then each column is a variable.
    rows: a table of cases, as for `condition_rows`. By default, the graph's own evidence.
    prior: the count that is added to every entry. 0 gives the maximum of the likelihood.
    states: with arcs, the number or the names of a variable's states. A variable without a column
        needs them; the others have the values in their columns by default.
    fixed: variables whose tables stay as they are.
    keep_zeros: whether a zero in the graph's tables stays zero.
    lengths: for a dynamic graph, the steps of each sequence. The rows are their steps in turn.
    sample_weight: how often each row, or each sequence, counts.
    max_iter, tol: it stops after so many passes over the data, or at a relative gain below `tol`.
    n_starts, seed: where the tables do not tell a hidden variable's states apart, so many random
        starts are tried briefly, and the best is continued.
    """
    em = EM(prior, max_iter, tol, n_starts, seed, threads, progress)
    if not isinstance(network, FactorGraph):
        if lengths is not None or np.size(np.array(fixed, object)):
            raise FactorGraphError("lengths= and fixed= need a graph with tables, not arcs")
        network = network_from(network, rows, states or {})
    elif states is not None:
        raise FactorGraphError("states= is for a list of arcs; a graph has its own")
    model = compact_model_of(network)
    if model.structure.parts or model.values.per_row.count:
        raise FactorGraphError(
            "fit_network takes one set of tables, not a union or a batch of them"
        )
    if (rows is None) == (model.allowed is None and model.observed is None):
        raise FactorGraphError("give the data either as rows or as the graph's evidence")
    steps = one_step(model) if lengths is None else steps_of(model_of(network))
    found = _observed_states(model) if rows is None else steps.states(rows)
    tables = Distributions(model, network.ids(fixed).ravel(), keep_zeros)
    if lengths is None:
        cases = _distinct_rows(found, sample_weight)
    else:
        cases = sequences(found, lengths, sample_weight)
    return from_model(em.fit(steps, tables, cases)[0])


def sequences(states: Array, lengths: Any, sample_weight: Any) -> Cases:
    lengths = integer_array(lengths, "lengths").astype(np.int64)
    if lengths.ndim != 1 or (lengths < 0).any() or lengths.sum() != len(states):
        raise FactorGraphError(
            f"lengths must be a list of counts that sum to the {len(states)} rows"
        )
    weights = checked_sample_weights(sample_weight, lengths.shape)
    if not len(used := np.flatnonzero((weights > 0) & (lengths > 0))):
        raise FactorGraphError("every sequence is empty")
    states = states[(weights > 0).repeat(lengths)]
    return Cases(states, lengths[used], weights[used], lambda case: f"sequence {used[case]}")


def _distinct_rows(states: Array, sample_weight: Any) -> Cases:
    """In the order in which they first occur, so that an error names the first bad row."""
    if not states.size:
        raise FactorGraphError("there is no row or no variable to learn from")
    weights = checked_sample_weights(sample_weight, (len(states),))
    used = np.flatnonzero(weights)
    keys = states[used].view(f"V{states[0].nbytes}").ravel()
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    order = first.argsort()
    rows, totals = used[first[order]], np.bincount(which, weights[used])[order]
    return Cases(states[rows], np.ones(len(rows), np.int64), totals, lambda i: f"row {rows[i]}")


def _observed_states(model: Model) -> Array:
    structure = model.structure
    states = np.full((model.n_rows or 1, len(structure.n_states)), -1, np.int32)
    is_valid = np.ones(states.shape, bool)
    if model.allowed is not None:
        starts, allowed = structure.state_start[:-1], np.atleast_2d(model.allowed)
        rank = np.arange(allowed.shape[1]) - starts.repeat(structure.n_states)
        counts = np.add.reduceat(allowed, starts, axis=1, dtype=np.int32)
        states[:] = np.where(counts == 1, np.add.reduceat(allowed * rank, starts, axis=1), -1)
        is_valid &= (counts == 1) | (counts == structure.n_states)
    if (observed := model.observed) is not None:
        is_valid &= (observed < 0) | (states < 0) | (states == observed)
        states = np.maximum(states, observed)
    if not (is_valid := is_valid & (states < structure.n_states)).all():
        name = structure.names.label(is_valid.all(axis=0).argmin())
        raise FactorGraphError(f"the evidence on {name!r} must be one state, or none")
    return states

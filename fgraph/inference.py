"""The questions that users ask of a graph.

Every call takes these keywords:

evidence: a mapping from variables to a state or a set of states, as for `FactorGraph.condition`.
solver: a solver's options, such as `BP(damping=0.5)`. By default the engine chooses.
time_limit: seconds, after which an iterative solver returns what it has.
threads: the most threads to use; by default all that this process may. Without a time limit, the
    result does not depend on it.
dtype: float64, or float32 for speed and half the memory.
init: an earlier result on the same structure, to start from.
trace: keep the residual against time and updates in the result's `trace`.
progress: True for a bar on stderr, or a callable that takes a `Progress`.
on_impossible: "raise", or "nan" to let the other rows of a batch or parts of a union finish.
client: a `dask.distributed.Client`, whose workers share exact sums on wide graphs.
device: "cuda" to run parallel BP on a GPU, in `marginals`, `most_probable` and `log_partition`.
"""

from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from fgraph._support.machine import within_memory
from fgraph._support.types import Evidence, Variables
from fgraph.errors import FactorGraphError
from fgraph.graph.factor_graph import FactorGraph, compact_model_of
from fgraph.graph.names import is_integer
from fgraph.results import (
    Assignment,
    Joint,
    LogPartition,
    MarginalAssignment,
    Marginals,
    ProgressCallback,
    Result,
    Samples,
)
from fgraph.solvers.asking import ask, common_fields, per_part, per_row
from fgraph.solvers.base import Solver


class Options(TypedDict, total=False):
    evidence: Evidence | None
    solver: Solver | None
    time_limit: float | None
    threads: int | None
    dtype: Any
    init: Result | None
    trace: bool
    progress: bool | ProgressCallback | None
    on_impossible: Literal["raise", "nan"] | None
    client: Any
    device: Any


@within_memory
def marginals(
    graph: FactorGraph, variables: Variables | None = None, **options: Unpack[Options]
) -> Marginals:
    """The marginal distributions of `variables`, or of all, and log Z."""
    query, answer = ask(graph, "marginals", variables, None, **options)
    model = query.model
    assert answer.marginals is not None
    return Marginals(
        log_z=per_part(model, answer.value),
        standard_error=per_part(model, answer.error_of_value()),
        exact=per_row(model, answer.exact),
        _solved=per_row(model, answer.marginals),
        _asked=query.asked,
        _pins=answer.pins,
        **common_fields(model, answer),
    )


@within_memory
def log_partition(graph: FactorGraph, **options: Unpack[Options]) -> LogPartition:
    """The natural log of the sum of all assignments' weights."""
    query, answer = ask(graph, "log_z", None, None, **options)
    model = query.model
    return LogPartition(
        log_z=per_part(model, answer.value),
        standard_error=per_part(model, answer.error_of_value()),
        lower_bound=per_part(model, answer.lower_bound),
        upper_bound=per_part(model, answer.upper_bound),
        exact=per_row(model, answer.exact),
        **common_fields(model, answer),
    )


@within_memory
def most_probable(graph: FactorGraph, **options: Unpack[Options]) -> Assignment:
    """The assignment of highest probability, or on a hard graph the best one found."""
    query, answer = ask(graph, "most_probable", None, None, **options)
    model = query.model
    assert answer.states is not None
    score = answer.value
    bound = np.maximum(answer.upper_bound, score)
    return Assignment(
        states=per_row(model, answer.states.astype(np.intp)),
        log_score=per_part(model, score),
        upper_bound=per_part(model, bound),
        optimal=per_part(model, answer.is_optimal()),
        **common_fields(model, answer),
    )


@within_memory
def marginal_map(
    graph: FactorGraph, variables: Variables, **options: Unpack[Options]
) -> MarginalAssignment:
    """The most probable joint state of `variables`, with all others summed out.

    On a hard graph it is the best one found, and `upper_bound` says how far off that can be.
    """
    ids = compact_model_of(graph).structure.names.ids(variables)
    query, answer = ask(graph, "marginal_map", ids, lambda s, q: s.marginal_map(q), **options)
    model, asked = query.model, query.asked
    assert answer.states is not None and asked is not None
    return MarginalAssignment(
        states=per_row(model, np.where(asked, answer.states, -1).astype(np.intp)),
        log_score=per_part(model, answer.value),
        upper_bound=per_part(model, np.maximum(answer.upper_bound, answer.value)),
        optimal=per_part(model, answer.is_optimal()),
        exact=per_row(model, answer.exact),
        _asked=asked,
        **common_fields(model, answer),
    )


@within_memory
def k_best(graph: FactorGraph, k: int, **options: Unpack[Options]) -> list[Assignment]:
    """The `k` most probable assignments in order, or all the possible ones if they are fewer.

    If time runs out before the list is whole and proven, the call warns and `converged` is false.
    """
    if not (is_integer(k) and k >= 1):
        raise FactorGraphError(f"k must be an integer from 1, not {k!r}")
    if not compact_model_of(graph).is_plain:
        raise FactorGraphError("k_best takes one graph, not a batch or a union")
    query, answer = ask(graph, "k_best", None, lambda s, q: s.k_best(q, int(k)), **options)
    assert answer.states is not None
    if answer.value[0, 0] == -np.inf:
        return []
    states, best = per_row(query.model, answer.states.astype(np.intp)), answer.upper_bound.item(0)
    common = common_fields(query.model, answer)
    found = zip(states, answer.value[0].tolist(), answer.is_optimal()[0].tolist(), strict=True)
    return [
        Assignment(states=own, log_score=score, upper_bound=best, optimal=optimal, **common)
        for own, score, optimal in found
    ]


@within_memory
def joint(graph: FactorGraph, variables: Variables, **options: Unpack[Options]) -> Joint:
    """The joint distribution of a few variables, which need not share a factor."""
    names = compact_model_of(graph).structure.names
    ids = names.ids(variables).ravel()
    query, answer = ask(graph, "joint", ids, lambda s, q: s.joint(q, ids), **options)
    assert answer.table is not None
    return Joint(
        table=np.asarray(per_row(query.model, answer.table.astype(query.dtype))),
        variables=tuple(map(names.label, ids)),
        exact=per_row(query.model, answer.exact),
        **common_fields(query.model, answer),
    )


@within_memory
def sample(graph: FactorGraph, n: int, rng: Any = None, **options: Unpack[Options]) -> Samples:
    """Draws `n` assignments. `rng` is a seed or a NumPy generator; None is unpredictable."""
    if not (is_integer(n) and n >= 0):
        raise FactorGraphError(f"n must be an integer from 0, not {n!r}")
    seed = int(np.random.default_rng(rng).integers(2**63))
    query, answer = ask(graph, "sample", None, lambda s, q: s.sample(q, int(n), seed), **options)
    assert answer.states is not None
    states = answer.states.reshape(query.n_rows, n, graph.n_variables)  # even if there are no rows
    return Samples(
        states=per_row(query.model, states.astype(np.intp)),
        exact=per_row(query.model, answer.exact),
        **common_fields(query.model, answer),
    )

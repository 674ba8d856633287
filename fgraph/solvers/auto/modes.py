"""Cheap checks of whether message passing may find one mode of several.

That takes couplings which carry order from one variable to ever more others, and evidence that is
too weak to say which order it is. A glance at a few variables of a large graph shows both.
"""

import math

import numpy as np

from fgraph._support.types import Array
from fgraph.factors.kinds import LOGICAL, Code
from fgraph.graph.model import Model, alike
from fgraph.solvers.base import Answer, Query
from fgraph.solvers.budget import Budget
from fgraph.solvers.local.mean_field import MeanField
from fgraph.solvers.rewriting import one_part, with_factors

_VARIABLES, _ENTRIES, _ROWS = 128, 2**16, 4  # the most to look at
_FEWEST_VARIABLES = 8
_GOLDEN = (5**0.5 - 1) / 2  # its multiples fall evenly, and in step with no grid
_SPREADING = 0.9  # neighbours that a change in one variable reaches; order sets in at about 1
_DECISIVE = 10.0  # evidence, in nats, beyond which more makes no difference
_RIVAL_NATS, _RIVAL_GAP = 5.0, 0.4  # how nearly as heavy another mode is, and how far away


def has_rival(query: Query, answer: Answer) -> bool:
    """Whether mean field, from the states that `answer` finds least likely, ends in a heavy mode.

    The glance misses a narrow mode that ties with a broad one. The graph must have no constraints.
    """
    assert answer.marginals is not None
    found = np.nan_to_num(answer.marginals[0].astype(float))
    other = MeanField(tol=1e-2).fit(query, Budget(query, 0.02), -30 * found)
    assert other.marginals is not None
    lost = (found - other.marginals[0]).clip(min=0)  # nothing, for a variable that was left out
    gaps = np.add.reduceat(lost, query.model.structure.state_start[:-1])
    is_heavy = other.lower_bound.item() > answer.value.item() - _RIVAL_NATS
    return is_heavy and bool(gaps.max(initial=0) > _RIVAL_GAP)


def may_have_modes(model: Model) -> bool:
    if model.n_rows is None:
        return _has_weak_evidence(model)
    rows = np.unique(np.linspace(0, model.n_rows - 1, min(model.n_rows, _ROWS)).astype(int))
    parts = model.structure.parts
    count = len(parts.variable_start) - 1 if parts else 1
    return any(_has_weak_evidence(one_part(model, row, 0, count)) for row in rows)


def _has_weak_evidence(model: Model) -> bool:
    """Beside its couplings. The more neighbours, the stronger the evidence that they overrule."""
    structure = model.structure
    picked, links, factors = _glance(model)
    arities = structure.scope_start[factors + 1] - structure.scope_start[factors]
    if len(picked) < _FEWEST_VARIABLES or arities.max(initial=0) < 2:
        return False
    sizes, axes = structure.n_states[picked], links - structure.scope_start[factors]
    fields, owners = (
        np.zeros((len(picked), sizes.max())),
        picked.searchsorted(structure.scope[links]),
    )
    degree, coupling, reach, prefers_agreement = 0, 0.0, 0.0, (sizes == sizes[0]).all()
    for same in alike(structure, np.unique(factors)):
        if structure.kind_of(same[0]).code == Code.COUNT:
            here = np.isin(factors, same)
            others = arities[here][0] - 1
            slopes, strengths = _as_pairs(model, same, others + 1)[
                :, same.searchsorted(factors[here])
            ]
            np.add.at(fields[:, 1], owners[here], slopes)
            degree += others * int(np.count_nonzero(strengths))
            coupling += others * 2 * strengths.sum()
            reach += others * np.tanh(strengths).sum()
            continue
        tables = model.log_tables(same)
        peaks = tables.max(axis=tuple(range(1, tables.ndim)), keepdims=True)
        tables = np.maximum(tables - np.maximum(peaks, -1e300), -2 * _DECISIVE)
        for axis, size in enumerate(tables.shape[1:]):
            here = np.isin(factors, same) & (axes == axis)
            if not here.any():  # this axis may have more states than any that was picked
                continue
            own = np.moveaxis(tables[same.searchsorted(factors[here])], axis + 1, 1)
            own = own.reshape(len(own), size, tables[0].size // size)
            np.add.at(fields[:, :size], owners[here], own.mean(axis=2))
            if size > 1 and own.shape[2] > 1:
                own = own - own.mean(axis=2, keepdims=True)
                own -= own.mean(axis=1, keepdims=True)
                degree, coupling = degree + len(own), coupling + np.ptp(own, axis=(1, 2)).sum()
                prefers_agreement &= (own.argmax(axis=2) == np.arange(size)).all()
                reach += _correlations(own).sum()
    if not degree or reach * (1 / len(picked) - 1 / degree) < _SPREADING * _onset(sizes.max()):
        return False
    if prefers_agreement and _lead(fields) * len(structure.n_states) > 3 * _DECISIVE:
        return False
    evidence = np.array([np.ptp(row[:size]) for row, size in zip(fields, sizes, strict=True)])
    if model.allowed is not None:
        start = structure.state_start
        evidence[[not model.allowed[start[v] : start[v + 1]].all() for v in picked]] = _DECISIVE
    overruled = coupling * min(degree / len(picked), 32) / 128
    return bool(evidence.clip(max=_DECISIVE).sum() < overruled)


def _glance(model: Model) -> tuple[Array, Array, Array]:
    """Some variables, in rising order; their places in the scopes; and the factors of those, unless
    they are logical and no `Cardinality`."""
    structure = model.structure
    n, n_links = len(structure.n_states), len(structure.scope)
    entries = n_links / max(n, 1) * float(structure.n_states.max(initial=1)) ** 2
    count = int(min(_VARIABLES, n, _ENTRIES / max(entries, 1)))
    picked = np.unique((np.arange(count) * _GOLDEN % 1 * n).astype(np.intp))
    picked = picked[structure.n_states[picked] > 1]
    is_picked = np.zeros(n, bool)
    is_picked[picked] = True
    links = np.flatnonzero(is_picked.take(structure.scope))
    factors = structure.scope_start.searchsorted(links, side="right") - 1
    is_plain = ~structure.are_of(factors, *LOGICAL)
    entries = with_factors(model, np.unique(factors[is_plain])).structure.table_sizes().sum()
    is_kept = is_plain | structure.are_of(factors, Code.COUNT)
    return picked[:0] if entries > 4 * _ENTRIES else picked, links[is_kept], factors[is_kept]


def _as_pairs(model: Model, factors: Array, arity: int) -> Array:
    """The field and the Ising coupling of all pairs that match each `Cardinality` at its two ends
    and its middle. Both are 0 if an end is impossible, and the coupling is never below that."""
    size, found = int(model.structure.kind_of(factors[0]).cap), np.zeros((2, len(factors)))
    if size > arity:
        logs = model.values.take(factors, size)[:, [0, arity // 2, arity]]
        has_ends = np.isfinite(logs[:, ::2]).all(axis=1)
        none, half, every = logs[has_ends].T
        slopes = (every - none) / arity
        sags = none + slopes * (arity // 2) - half
        found[:, has_ends] = slopes, (sags / max(arity**2 // 2, 1)).clip(0, _DECISIVE)
    return found


def _onset(k: int) -> float:
    """With more states than two, order sets in all at once and sooner, as in Potts' mean field."""
    return 1.0 if k <= 2 else 2 * (k - 1) * math.log(k - 1) / (k * (k - 2))


def _lead(fields: Array) -> float:
    """The least by which the same state beats every other, at an average variable of the graph."""
    best = fields.mean(axis=0).argmax()
    leads = np.delete(fields[:, [best]] - fields, best, axis=1)
    return float((leads.mean(axis=0) - 4 * leads.std(axis=0) / len(leads) ** 0.5).min())


def _correlations(logs: Array) -> Array:
    """From 0 to 1, how far each table's rows lie from their mean: tanh of an Ising coupling."""
    rows = np.exp(logs)
    rows /= rows.sum(axis=2, keepdims=True)
    distances: Array = np.abs(rows - rows.mean(axis=1, keepdims=True)).sum(axis=(1, 2))
    distances /= 2 * (logs.shape[1] - 1)
    return distances

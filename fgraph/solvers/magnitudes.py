"""Keeps large values from swallowing small ones.

Solvers add log-potentials, and a sum keeps only 16 digits. So they get a model in which:

1. every table peaks at 0. The constants that this takes out go back into log Z and the bounds.
2. penalties that dwarf everything else, such as 1e18 in place of infinity, are only as large as
   they must be to outweigh the rest. The total then shows how many of them were paid.

If the total is still so large that its rounding matters, the answer claims no proof, and warns.
"""

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fgraph._native import scoring
from fgraph._support.types import Array
from fgraph.errors import TooLargeError
from fgraph.factors.kinds import DISTANCES, LOOKED_UP, Code
from fgraph.graph.model import Model, Tables, Values
from fgraph.solvers.base import Answer, Query
from fgraph.solvers.passing.schedules import is_one_forest
from fgraph.solvers.penalties import (
    WIDEST_GAP,
    Gaps,
    Tier,
    gaps_of,
    has_fractional_cap,
    shrunk,
    split_total,
    without_gaps,
)
from fgraph.solvers.rewriting import with_full_tables
from fgraph.solvers.separately import solve_separately

_LARGE = 2.0**13  # beside more, float32 loses over 1e-4
_HUGE = 2.0**20  # beside more, float64 loses over 1e-10
_LARGE_SUM = 2.0**26
_LARGEST_SOUND_TOTAL = 2.0**32  # rounds by 1e-6
_TINY = 2.0**-10
_CONSTANTS, _SCALE, _PENALTIES = range(3)  # how much is taken out; each includes those before
_MAX = sys.float_info.max
_OPTIMISING = ("most_probable", "marginal_map")

Solve = Callable[[Query], Answer]


class Extremes(NamedTuple):
    largest: float
    repulsion: float
    has_empty_rule: bool


def extremes_of(model: Model) -> Extremes:
    found: Extremes | None = model.values.cache.get("extremes")
    if found is None:
        found = model.values.cache["extremes"] = Extremes(*scoring.extremes(model))
    return found


def solve_in_range(query: Query, solve: Solve, is_exact_on_forests: bool) -> Answer:
    """Calls `solve` on a form of the query's model that the arithmetic can take."""
    model, maximise = query.model, query.task == "most_probable"
    largest, repulsion, has_empty_rule = extremes_of(model)
    if model.structure.has_custom and _custom_magnitude(model) > _LARGE:
        if answer := _with_custom_tables(query, solve):
            return answer
        largest = math.inf
    if maximise and not model.is_plain and _has_tiny_piece(model, is_exact_on_forests):
        return solve_separately(query, lambda own: solve_in_range(own, solve, False))
    is_ordinary = largest <= _LARGE and largest * len(model.structure.kind) <= _LARGE_SUM
    if is_ordinary and not (repulsion > _LARGE or has_empty_rule or 0 < largest < _TINY):
        answer = solve(query)
        if model.structure.has_custom and _is_rounded(answer, _LARGEST_SOUND_TOTAL).any():
            tabled = _with_custom_tables(query, solve)
            return tabled or _honest(answer, query, _LARGEST_SOUND_TOTAL)
        return answer
    own = dataclasses.replace(query, model=_with_tables(model))
    is_forest = is_one_forest(own.model)
    if largest > _HUGE or (largest > _LARGE and (is_forest or not maximise)):
        own.dtype = "float64"
    form, answer = _in_best_form(own, solve, is_forest and is_exact_on_forests and largest > _TINY)
    if answer.marginals is not None:
        answer.marginals = answer.marginals.astype(query.dtype, copy=False)
    return _restored(_honest(answer, query, form.sound_total), form, model, maximise)


def _has_tiny_piece(model: Model, is_exact_on_forests: bool) -> bool:
    """Whether a row or a part needs a scale of its own, lest its gaps pass for rounding."""
    if is_exact_on_forests and is_one_forest(model):
        return False
    values = model.values
    if "has a tiny piece" not in values.cache:
        totals = _summed(model, [_magnitudes(values.common), _magnitudes(values.per_row)])
        least = _TINY * min(_TINY, extremes_of(model).largest)
        values.cache["has a tiny piece"] = ((totals > 0) & (totals < least)).any()
    return bool(values.cache["has a tiny piece"])


def _magnitudes(pool: Tables) -> Array:
    """Each table's largest finite magnitude."""
    sizes = np.abs(pool.data, where=np.isfinite(pool.data), out=np.zeros(pool.data.shape))
    found: Array = np.maximum.reduceat(sizes, pool.start[:-1], axis=-1)
    return found


def _in_best_form(query: Query, solve: Solve, is_exact: bool) -> tuple["Centred", Answer]:
    """An exact solver minds huge penalties only if they are paid, and shrinking them takes time."""
    maximise = query.task == "most_probable"

    def attempt(depth: int, initial: Array | None) -> tuple[Centred, Answer]:
        form = _centred(query.model, maximise, depth)
        penalty = form.tiers[0].stand_in if form.tiers else math.inf
        own = dataclasses.replace(query, model=form.model, penalty=penalty, initial_states=initial)
        if query.on_offer:
            own.on_offer = lambda states, *totals: query.offer(
                states, *(_true_bound(total, form) for total in totals)
            )
        return form, solve(own)

    if is_exact:
        form, answer = attempt(_CONSTANTS, None)
        if not _is_rounded(answer, min(form.sound_total, _LARGE_SUM)).any():
            return form, answer
    form, answer = attempt(_PENALTIES, query.initial_states)
    if split_total(answer.value, form.tiers)[2].all():
        return form, answer
    has_one = query.task in _OPTIMISING and answer.states is not None and answer.states.ndim == 2
    return attempt(_SCALE, answer.states if has_one else None)


def _custom_magnitude(model: Model) -> float:
    """The largest log-potential of a factor written in Python, in a few assignments."""
    found: float | None = model.values.cache.get("custom magnitude")
    if found is None:
        n_states = model.structure.n_states
        states = np.array([0 * n_states, n_states - 1, np.arange(len(n_states)) % n_states])
        logs = np.concatenate([[0], *(own for _, own in model.custom_logs(states))], axis=None)
        found = float(np.abs(logs[logs > -np.inf]).max(initial=0))
        model.values.cache["custom magnitude"] = found
    return found


def _with_custom_tables(query: Query, solve: Solve) -> Answer | None:
    """Factors that are written in Python show their constants only as tables."""
    try:
        model = with_full_tables(query.model, query.model.structure.factors_of(Code.CUSTOM))
    except TooLargeError:
        return None
    return solve_in_range(dataclasses.replace(query, model=model), solve, False)


def _with_tables(model: Model) -> Model:
    """Writes out the logical factors on no variables, and the distances with a huge reward."""
    _, repulsion, has_empty_rule = extremes_of(model)
    if repulsion <= _HUGE and not has_empty_rule:
        return model
    tabled: Model | None = model.values.cache.get("tabled")
    if tabled is None:
        structure = model.structure
        empty = np.flatnonzero((np.diff(structure.scope_start) == 0) & (structure.kind != 0))
        distances = structure.factors_of(*DISTANCES)
        weights = np.atleast_2d(model.values.first_values(distances)).min(axis=0, initial=0)
        is_strong = weights < -_HUGE / structure.reaches()[distances].clip(1e-300)
        with contextlib.suppress(*[TooLargeError] * (repulsion < math.inf)):
            tabled = with_full_tables(model, np.union1d(empty, distances[is_strong]))
        tabled = tabled or with_full_tables(model, empty)
        model.values.cache["tabled"] = tabled = tabled._replace(allowed=None)
    return model._replace(structure=tabled.structure, values=tabled.values)


class Centred(NamedTuple):
    """A true score is the constants plus the model's, with its penalties and scale restored."""

    model: Model
    # Each shaped (rows, parts): the small ones, then those that each tier's penalties may cancel.
    constants: list[Array]
    tiers: list[Tier]
    exponent: int  # the model's values are 2 to this power times the true ones
    sound_total: float  # the largest whose rounding does not matter


def _centred(model: Model, maximise: bool, depth: int) -> Centred:
    key = ("centred", maximise, depth, model.n_rows)
    if key not in model.values.cache:
        model.values.cache[key] = _centre(model._replace(allowed=None), maximise, depth)
    found: Centred | None = model.values.cache[key]
    if found is None:
        return Centred(model, [np.zeros(1)], [], 0, math.inf if depth else _LARGE_SUM)
    return found._replace(model=model._replace(values=found.model.values))


def _centre(model: Model, maximise: bool, depth: int) -> Centred | None:
    """None if it would gain nothing."""
    structure, values = model.structure, model.values
    peaks, largest = _peaks(model), extremes_of(model).largest
    heights = [np.abs(peak) for peak in peaks]
    has_constants = max(height.max(initial=0) for height in heights) > _LARGE or (
        _summed(model, heights).max(initial=0) > _LARGE_SUM
    )
    has_outliers = largest > 64 * max(len(structure.n_states), 1024)
    is_tiny = maximise and largest < _TINY
    if not (has_constants or (depth > _CONSTANTS and (has_outliers or is_tiny))):
        return None
    given = list(zip((values.common, values.per_row), peaks, strict=True))
    if depth == _CONSTANTS:
        centred = Values(values.table_of, *(_less_peaks(*pair) for pair in given))
        return Centred(model._replace(values=centred), [_summed(model, peaks)], [], 0, _LARGE_SUM)
    pools = [gaps_of(model, *pair, by_row) for by_row, pair in enumerate(given)]
    exponent = _exponent(model, pools) if maximise else 0
    pools, tiers = [gaps.scaled(exponent) for gaps in pools], list[Tier]()
    if depth == _PENALTIES and has_outliers and not structure.has_custom:
        pools, tiers = shrunk(model, pools)
    edges = np.ldexp([tier.size / 2 for tier in tiers], -exponent)
    bands = [np.searchsorted(edges, height) for height in heights]
    constants = [
        _summed(model, [peak * (band == i) for peak, band in zip(peaks, bands, strict=True)])
        for i in range(len(tiers) + 1)
    ]
    model = model._replace(values=Values(values.table_of, *map(without_gaps, pools)))
    return Centred(model, constants, tiers, exponent, _sound_total(model, pools, maximise))


def _less_peaks(pool: Tables, peaks: Array) -> Tables:
    with np.errstate(over="ignore"):
        data = pool.data - peaks.repeat(np.diff(pool.start), axis=-1)
    return pool._replace(data=np.where(np.isinf(pool.data), data, data.clip(min=-WIDEST_GAP)))


def _sound_total(model: Model, pools: list[Gaps], maximise: bool) -> float:
    """A long sum of moderate values is sound too, and whole numbers are compared exactly."""
    if extremes_of(model).largest <= _HUGE and not model.structure.has_custom:
        return math.inf
    is_whole = maximise and not (model.structure.has_custom or has_fractional_cap(model))
    return 2.0**51 if is_whole and all(gaps.are_whole for gaps in pools) else _LARGEST_SOUND_TOTAL


def _peaks(model: Model) -> list[Array]:
    """Of the common tables and of those by row; 0 where the values are no log-potentials."""
    values, peaks = model.values, []
    looked_up = values.table_of[model.structure.factors_of(*LOOKED_UP)]
    for pool, tables in (values.common, looked_up), (values.per_row, ~looked_up):
        is_used = np.bincount(tables[tables >= 0], minlength=pool.count) > 0
        highest = np.maximum.reduceat(pool.data, pool.start[:-1], axis=-1)
        peaks.append(np.where(is_used & (highest > -np.inf), highest, 0))
    return peaks


def _summed(model: Model, per_table: list[Array]) -> Array:
    """Sums a number per table over the factors, by row and part, as the score of constants."""
    n_factors = len(model.structure.kind)
    constants = model.structure.changed(
        scope_start=np.zeros(n_factors + 1, np.int64), kind=np.zeros(n_factors, np.int32)
    )
    pools = [Tables(numbers, np.arange(numbers.shape[-1] + 1)) for numbers in per_table]
    rows = model.row_shape if pools[1].count else (1,)
    values = Values(model.values.table_of, *pools)
    return scoring.log_scores(Model(constants, values), np.empty((*rows, 0), np.int32))


def _exponent(model: Model, pools: list[Gaps]) -> int:
    """The best assignment is the same at any scale, so all huge or all tiny gaps can be near 1."""
    if len(model.structure.factors_of(Code.NOISY_OR, Code.CUSTOM)):
        return 0
    parts = [part for gaps in pools for part in (gaps.rounded, gaps.tables.data)]
    sizes = np.abs(np.concatenate(parts, axis=None))
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    if len(sizes) == 0 or (sizes.min() < 1 / _TINY and sizes.max() > _TINY):
        return 0
    return -math.frexp(sizes.min() if sizes.min() > 1 else sizes.max())[1]


def _is_rounded(answer: Answer, sound_total: float) -> Array:
    is_rounded: Array = (np.abs(answer.value) > sound_total) & (answer.value > -np.inf)
    return is_rounded


def _honest(answer: Answer, query: Query, sound_total: float) -> Answer:
    """Withdraws the claims that rounding may have made false."""
    is_rounded = _is_rounded(answer, sound_total)
    optimal = answer.is_optimal() if query.task in _OPTIMISING else None
    if optimal is not None:
        answer.optimal, is_rounded = (
            optimal & ~is_rounded,
            is_rounded & (optimal | answer.exact[:, None]),
        )
    if is_rounded.any():
        error = 16 * sys.float_info.epsilon * np.where(is_rounded, np.abs(answer.value), 0)
        is_cut_short = is_rounded & (np.abs(answer.value) > WIDEST_GAP / 2)
        answer.standard_error = np.where(is_cut_short, np.inf, answer.error_of_value() + error)
        answer.lower_bound = np.where(is_cut_short, -np.inf, answer.lower_bound - error)
        answer.upper_bound = answer.upper_bound + error
        answer.exact = answer.exact & ~is_rounded.any(axis=1)
        answer.warning = (
            "large values of different sizes contradict each other, so their sums are rounded by "
            f"up to {error.max():.1g} and smaller differences are lost; give impossible states a "
            "potential of zero, or one penalty for all"
        )
    return answer


def _true_size(form: Centred, values: Array, unknown: float) -> Array:
    counts, rest, is_true = split_total(values, form.tiers)
    with np.errstate(over="ignore", invalid="ignore"):
        large = [
            constant - np.ldexp(count * tier.size, -form.exponent)
            for constant, count, tier in zip(form.constants[1:], counts, form.tiers, strict=True)
        ]
        total = sum(large[::-1]) + form.constants[0] + np.ldexp(rest, -form.exponent)
    total = np.where(is_true, np.nan_to_num(total), unknown)
    return np.where(np.isfinite(values), total, values)


def _true_bound(bound: float, form: Centred) -> float:
    """For a report while the solver runs, which does without a bound that may be rounded."""
    is_sound = abs(bound) <= form.sound_total
    return _true_size(form, np.array([[bound]]), np.inf).item() if is_sound else math.inf


def _restored(answer: Answer, form: Centred, given: Model, maximise: bool) -> Answer:
    true_size = functools.partial(_true_size, form)
    answer.lower_bound = true_size(answer.lower_bound, -np.inf)
    answer.upper_bound = true_size(answer.upper_bound, np.inf)
    if maximise and answer.states is not None and answer.optimal is not None:
        states = answer.states[0] if answer.states.ndim == 3 else answer.states  # the k best
        scores = given.log_scores(states).reshape(answer.value.shape).clip(-_MAX, _MAX)
        answer.value = np.where(answer.value > -np.inf, scores, -np.inf)
        answer.upper_bound = np.where(answer.optimal, answer.value, answer.upper_bound)
    else:
        answer.value = true_size(answer.value, np.nan)
    return answer

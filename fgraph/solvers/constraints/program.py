"""A model as linear inequalities over its states, and the prices that bound its score."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fgraph._native import storage
from fgraph._support.types import Array
from fgraph.factors.kinds import CONSTRAINTS, DISTANCES, LOOKED_UP, Code
from fgraph.factors.rules import Distinct, WeightedSum
from fgraph.graph.model import Model, Structure, alike, peaks_of
from fgraph.solvers.rewriting import with_factors, with_full_tables

_LARGEST_PAIRING = 2**20  # entries in the table of an equation on two variables
_LEAST_NORM = 1e-60  # an inequality that evidence has emptied keeps a price of 0


class Inequalities(NamedTuple):
    """Each says: low <= the sum of the weights of the chosen states <= high.

    The first three arrays list entries, and the last two have a number for each inequality.
    """

    rule: Array
    state: Array  # numbered over all variables
    weight: Array
    low: Array
    high: Array


class Program:
    """What `core/constraints/inequalities.pxi` reads. It takes one plain graph.

    gains: a score for each state, which stands for the unary tables and the evidence.
    constant: the rest of the score, if every other factor is at its peak.
    """

    def __init__(self, model: Model, gains: Array) -> None:
        custom = model.structure.factors_of(Code.CUSTOM)
        model = with_full_tables(model, custom) if len(custom) else model
        structure, n = model.structure, len(model.structure.n_states)
        arity, factors = np.diff(structure.scope_start), np.arange(len(structure.kind))
        is_other = ~structure.are_of(factors, *CONSTRAINTS)
        single = np.flatnonzero(is_other & (arity == 1) & (structure.kind != 0))
        self.gains, self.start = gains.astype(float), structure.state_start[:-1]
        for same in alike(structure, single):
            states = self.start[structure.scopes_of(same)] + np.arange(*structure.table_shape(same))
            np.add.at(self.gains, states, model.log_tables(same))
        self.others = with_factors(model._replace(allowed=None), factors[is_other & (arity > 1)])
        self.peaks, self.is_hard, is_whole = _survey(self.others)
        constants = with_factors(model._replace(allowed=None), factors[arity == 0])
        self.constant = self.peaks.sum() + constants.log_scores(np.zeros((1, n), np.int32)).item()
        self.has_whole_gaps = is_whole and _are_whole(self.gains)
        self.variable_of = np.repeat(np.arange(n, dtype=np.int32), structure.n_states)
        self.inequalities = rules = _joined(model, self.gains > -np.inf)
        self.entry_start = storage.starts(np.bincount(rules.rule, minlength=len(rules.low)))
        self.listing_start, self.listing = _inverted(rules.state, rules.rule, len(gains))
        self.listed_weights = rules.weight[np.argsort(rules.state, kind="stable")]
        rest = self.others.structure
        owners = np.repeat(np.arange(len(rest.kind)), np.diff(rest.scope_start))
        self.factor_start, self.factors = _inverted(rest.scope, owners, n)

    def gains_at(self, prices: Array) -> Array:
        rules = self.inequalities
        paid = np.bincount(rules.state, prices[rules.rule] * rules.weight, len(self.gains))
        found: Array = self.gains - paid
        return found

    def rounding(self, prices: Array) -> float:
        """More than rounding can take from a bound at these prices."""
        rules, finite = self.inequalities, np.where(self.gains > -np.inf, self.gains, 0)
        paid = np.abs(prices[rules.rule] * rules.weight).sum()
        size = np.maximum.reduceat(np.abs(finite), self.start).sum() + np.abs(self.peaks).sum()
        return float(1e-15 * math.sqrt(len(self.start)) * (size + 2 * paid + abs(self.constant)))

    def falling_bounds(self, score: float) -> Iterator[tuple[float, Array]]:
        """Bounds on any score, each with its prices, by Polyak's steps towards a known `score`.

        At any prices, the variables choose alone, and the bound is their gains plus the refunds.
        The price of an inequality rises as far as their choices have lately exceeded it.
        """
        rules, sizes = self.inequalities, self.others.structure.n_states
        count = len(rules.low)
        norms = np.bincount(rules.rule, rules.weight**2, count)
        ease = 1 / np.where(norms > _LEAST_NORM, norms, np.inf)
        prices, direction = np.zeros(count), np.zeros(count)
        lowest, pace, n_stalled = math.inf, 1.0, 0
        while pace > 1e-4:
            gains = self.gains_at(prices)
            peaks = peaks_of(gains, self.start, sizes)
            is_best = gains == peaks
            shares = is_best / np.add.reduceat(is_best, self.start).repeat(sizes)
            sums = np.bincount(rules.rule, rules.weight * shares[rules.state], count)
            limits = sums.clip(rules.low, rules.high)
            limits = np.where(prices > 0, rules.high, np.where(prices < 0, rules.low, limits))
            bound = float(self.constant + peaks[self.start].sum() + prices @ limits)
            yield bound, prices
            lowest, n_stalled = min(bound, lowest), 0 if bound < lowest else n_stalled + 1
            if n_stalled > 8:
                pace, n_stalled = pace / 2, 0
            direction = sums - limits + 0.6 * direction
            length = max(direction**2 @ ease, (sums - limits) ** 2 @ ease)
            if length < 1e-20:
                return
            prices = prices + pace * (lowest - score) / length * ease * direction
            prices[np.isinf(np.where(prices > 0, rules.high, rules.low))] = 0


def _inverted(keys: Array, items: Array, n_keys: int) -> tuple[Array, Array]:
    start = storage.starts(np.bincount(keys, minlength=n_keys))
    return start, items[np.argsort(keys, kind="stable")].astype(np.int32)


def _are_whole(values: Array) -> bool:
    return bool((np.rint(values) == values).all())


def _survey(model: Model) -> tuple[Array, bool, bool]:
    """Each factor's peak; whether the factors only forbid; whether their values are whole."""
    structure, values = model.structure, model.values
    peaks, factors = np.zeros(len(structure.kind)), structure.factors_of(*LOOKED_UP)
    used, which = np.unique(values.table_of[factors], return_inverse=True)
    data, start = values.common.take(used)
    highest = np.maximum.reduceat(data, start[:-1])
    lowest = np.minimum.reduceat(np.where(data > -np.inf, data, np.inf), start[:-1])
    peaks[factors] = np.where(highest > -np.inf, highest, 0)[which]
    distances = structure.factors_of(*DISTANCES)
    weights = values.first_values(distances)
    weights[np.isinf(weights)] = 0
    peaks[distances] = (-weights * structure.reaches()[distances]).clip(0)
    has_noise = len(structure.factors_of(Code.NOISY_OR)) > 0
    is_hard = not (has_noise or weights.any() or (lowest < highest).any())
    caps = np.array([kind.cap for kind in structure.kinds])
    return (
        peaks,
        is_hard,
        is_hard or (not has_noise and all(map(_are_whole, (data, weights, caps)))),
    )


def _joined(model: Model, is_possible: Array) -> Inequalities:
    structure, none = model.structure, np.empty(0, int)
    found = [Inequalities(none, none, *np.empty((3, 0))), *_counts(model)]
    for rule, shape, scopes in structure.constraint_groups():
        if isinstance(rule, Distinct) and shape:
            found.append(_one_each(structure, shape, scopes, is_possible))
        elif shape:
            found += _sums(structure, rule, shape, scopes)
    firsts = storage.starts(np.array([len(own.low) for own in found]))
    found = [own._replace(rule=own.rule + first) for own, first in zip(found, firsts, strict=False)]
    rule, state, weight, low, high = (
        np.concatenate(own, axis=None) for own in zip(*found, strict=True)
    )
    order = np.lexsort((state, rule))
    order = order[is_possible[state[order]]]
    return Inequalities(rule[order], state[order].astype(np.int32), weight[order], low, high)


def _states(structure: Structure, shape: tuple[int, ...], scopes: Array) -> tuple[Array, Array]:
    """All the states of each scope's variables, and the index of each in its variable."""
    ranks = np.concatenate([np.arange(size) for size in shape])
    return structure.state_start[scopes].repeat(shape, axis=1) + ranks, ranks


def _each(
    states: Array, weights: Array | float, low: Array | float, high: Array | float
) -> Inequalities:
    """An inequality for each row of `states`."""
    rule, ones = np.indices(states.shape)[0], np.ones(len(states))
    return Inequalities(
        rule, states, np.broadcast_to(weights, states.shape), low * ones, high * ones
    )


def _one_each(
    structure: Structure, shape: tuple[int, ...], scopes: Array, is_possible: Array
) -> Inequalities:
    """At most one variable has each index; exactly one, if there is no index to spare."""
    states, ranks = _states(structure, shape, scopes)
    rule = max(shape) * np.arange(len(scopes))[:, None] + ranks
    is_wanted = np.bincount(rule.ravel(), is_possible[states].ravel()).reshape(len(scopes), -1) > 0
    n_spare = is_wanted.sum(axis=1, keepdims=True) - len(shape)
    low = np.where(n_spare < 0, np.inf, np.where(is_wanted & (n_spare == 0), 1, -np.inf))
    return Inequalities(rule, states, np.ones(states.shape), low.ravel(), np.ones(low.size))


def _sums(
    structure: Structure, rule: WeightedSum, shape: tuple[int, ...], scopes: Array
) -> Iterator[Inequalities]:
    """Where floats cannot hold the sums, a little more is allowed, and leaves are checked."""
    states, ranks = _states(structure, shape, scopes)
    least, most, low, high = rule.limits(shape)
    size = most - least
    slack = 0 if size < 2**52 else size * (len(shape) + 4) >> 51
    unit = 2 ** size.bit_length()
    weights = [w / unit if k > 1 else 0.0 for w, k in zip(rule.weights, shape, strict=True)]
    yield _each(
        states,
        np.repeat(weights, shape) * ranks,
        math.inf if low > high else -math.inf if low == least else (low - slack) / unit,
        math.inf if high == most else (high + slack) / unit,
    )
    if (
        len(shape) == 2
        and low == high
        and all(rule.weights)
        and math.prod(shape) < _LARGEST_PAIRING
    ):
        # As in y = x + 3, a state is chosen exactly when its partner is.
        pairs = np.argwhere(rule.table(shape))
        partners = (structure.state_start[scopes][:, None] + pairs).reshape(-1, 2)
        yield _each(partners, np.array([1.0, -1.0]), 0, 0)
        pairs[:, 1] += shape[0]
        yield _each(np.delete(states, pairs.ravel(), axis=1), 1.0, -math.inf, 0)


def _counts(model: Model) -> Iterator[Inequalities]:
    """The range of the counts that each `Cardinality` allows."""
    structure = model.structure
    for same in alike(structure, structure.factors_of(Code.COUNT)):
        is_allowed = model.values.take(same, int(structure.kind_of(same[0]).cap)) > -np.inf
        low, high = is_allowed.argmax(axis=1), is_allowed.cumsum(axis=1).argmax(axis=1)
        states = structure.state_start[structure.scopes_of(same)] + 1
        yield _each(states, 1.0, np.where(low > 0, low, -np.inf), high)

"""A network's conditional tables as one vector of logs, in which a shared table occurs once."""

import math

import numpy as np

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.graph.model import Model, Tables, Values, alike, split_by
from fgraph.graph.network import check_conditional, families_of

_MOST_EXPANDED = 2**24
_FAINTEST_START = -200.0


class Distributions:
    """Each entry belongs to one distribution: that of a child, given some states of its parents.

    plain: the model with a full table for every factor.
    axes: for each factor, the axis of its child.
    is_free: per entry; false in the tables of `fixed` variables and structured factors, and for
        zeros that are kept.
    start: the logs, normalised.
    """

    def __init__(self, model: Model, fixed: Array, keep_zeros: bool) -> None:
        self._model, structure = model, model.structure
        self._families = families = families_of(structure)
        structured = np.flatnonzero(structure.kind)
        values = model.expanded_values(structured, _MOST_EXPANDED)
        self.plain = Model(structure.changed(kind=None), values)
        pool, self.axes = values.common, np.zeros(len(structure.kind), np.int64)
        is_kept = np.ones(pool.count, bool)
        is_kept[values.table_of] = False
        is_kept[values.table_of[np.append(structured, families.factor_of[fixed])]] = True
        self._fitted = np.flatnonzero(~is_kept[values.table_of])
        self._row_of, axis_of = np.arange(len(pool.data)), np.full(pool.count, -1)
        for factors, axis in families.groups():
            self.axes[factors], shape = axis, structure.table_shape(factors[:1])
            tables = np.unique(values.table_of[factors])
            if not np.isin(axis_of[tables], (-1, axis)).all():
                raise FactorGraphError("factors that share a table must have the child on one axis")
            axis_of[tables] = axis
            places = np.arange(math.prod(shape)).reshape(shape)
            firsts = np.broadcast_to(places.take([0], axis), shape).ravel()
            starts = pool.start[tables, None]
            self._row_of[starts + places.ravel()] = starts + firsts
        self._row_of = (np.bincount(self._row_of) > 0).cumsum()[self._row_of] - 1
        self.is_free = ~is_kept.repeat(np.diff(pool.start))
        is_zero = pool.data == -np.inf
        is_blank = (np.bincount(self._row_of, ~is_zero) == 0)[self._row_of]
        if keep_zeros:
            self.is_free &= ~is_zero | is_blank
        self.start = pool.data
        # EM cannot move an entry away from zero, and hardly from near it.
        self.start = self.normalised(np.where(is_blank, 0, pool.data))
        if not keep_zeros and is_zero.any():
            self.start = self.in_proportion_to(np.exp(self.start) + 0.01 * is_zero)
        check_conditional(self.model_at(self.start), families)

    def keep_unused(self, uses: Array) -> None:
        """Tables on which no case bears stay as they start. The prior would make them uniform."""
        values = self.plain.values
        is_used = np.bincount(values.table_of, uses, values.common.count) > 0
        self.is_free &= is_used.repeat(np.diff(values.common.start))

    def improve_blank_start(self, counts: Array) -> None:
        """Uniform tables say nothing, and the counts of whole families save some passes."""
        if np.array_equal(self.start, self.in_proportion_to(np.ones(len(counts)))):
            self.start = self.in_proportion_to(counts + 1)

    def in_proportion_to(self, counts: Array) -> Array:
        """The logs of normalised counts. A distribution without any is uniform."""
        counts = counts * self.is_free
        totals = np.bincount(self._row_of, counts)
        if not totals.all():
            counts += self.is_free * (totals == 0)[self._row_of]
            totals = np.bincount(self._row_of, counts)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.is_free, np.log(counts / totals[self._row_of]), self.start)

    def normalised(self, logs: Array) -> Array:
        """Free entries stay above zero."""
        peaks = np.full(self._row_of.max(initial=0) + 1, -np.finfo(float).max)
        np.maximum.at(peaks, self._row_of, logs)
        return self.in_proportion_to(np.exp((logs - peaks[self._row_of]).clip(_FAINTEST_START)))

    def with_alike_states(self, is_hidden: Array) -> Array:
        """Marks the tables of the children of hidden variables that have two states which no child
        tells apart. EM would keep such states alike for ever."""
        structure, values = self.plain.structure, self.plain.values
        marks, rng, uses = np.zeros(structure.state_start[-1]), np.random.default_rng(0), []
        for shaped in alike(structure, np.arange(len(self.axes))):
            scopes, shape = structure.scopes_of(shaped), structure.table_shape(shaped[:1])
            for axis in range(len(shape)):
                own = np.flatnonzero(is_hidden[scopes[:, axis]] & (self.axes[shaped] != axis))
                for same in split_by(own, values.table_of[shaped[own]]):
                    table, parents = values.table_of[shaped[same[0]]], scopes[same, axis]
                    entries = slice(*values.common.start[table : table + 2])
                    slices = np.exp(self.start[entries]).reshape(shape).swapaxes(0, axis)
                    mark = (slices * rng.random(slices.shape[1:])).reshape(len(slices), -1).sum(1)
                    places = structure.state_start[parents, None] + np.arange(len(mark))
                    np.add.at(marks, places.ravel(), np.tile(mark, len(same)))
                    uses.append((entries, parents))
        owner = np.arange(len(is_hidden)).repeat(structure.n_states)
        marks = marks[np.lexsort((marks, owner))]
        is_twin = (np.diff(owner) == 0) & (np.diff(marks) <= 1e-12 * marks[1:])
        has_twins = np.bincount(owner[1:], is_twin, len(is_hidden)) > 0
        found = np.zeros(len(self.start), bool)
        for entries, parents in uses:
            found[entries] |= has_twins[parents].any()
        return found & self.is_free

    def shaken(self, entries: Array, rng: np.random.Generator) -> Array:
        """The start, with noise on some entries."""
        if not entries.any():
            return self.start
        return self.normalised(self.start + entries * rng.normal(size=len(entries)))

    def model_at(self, logs: Array) -> Model:
        """The model as it was given, with these tables and without evidence."""
        values: Values = self.plain.values
        used, which = np.unique(values.table_of[self._fitted], return_inverse=True)
        tables = Tables(logs, values.common.start).take(used)
        fitted = self._model.values.replaced([(self._fitted, tables, which)])
        return Model(self._model.structure, fitted)

"""How often each entry of a network's tables is expected to occur in partly observed data.

The cases lie side by side in a union from which the observed variables are cut out. What is left
of a table is a slice, which all the cases that meet it share. A case with a few gaps thus falls
into small pieces, however wide the network is, and a hidden Markov model becomes a plain chain.
Rows that are mostly gaps, in a narrow network, are quicker whole: as a batch.
"""

import math
import re

import numpy as np

from fgraph._native import storage
from fgraph._support.types import Array
from fgraph.errors import ZeroProbabilityError
from fgraph.graph.dynamic import Steps
from fgraph.graph.factor_graph import from_model
from fgraph.graph.model import Model, Parts, Structure, Tables, Values, alike
from fgraph.graph.names import Names
from fgraph.graph.observed import observe, with_mask
from fgraph.inference import log_partition
from fgraph.learn.expectations import expectations_of
from fgraph.learn.terms import FlatTerm
from fgraph.solvers.exact.elimination import Limits, plan_exact

_MOST_PEELS = 20  # barren variables that stay are only needless work


# A batch repays its fixed costs at this share of gaps, with at most so many clique entries a gap.
_GAPS_IN_A_BATCH, _ENTRIES_PER_GAP, _LARGEST_BATCH, _FEWEST_ROWS = 0.35, 150, 2**24, 32


class ImpossibleCaseError(ZeroProbabilityError):
    """Its arguments are the case's number in its shard, and the cause."""


class Shard:
    """Some cases of a network of plain tables, whose log-probabilities lie end to end in `logs`.

    axes: for each factor, the axis of its child.
    states: shaped (steps, variables of a step), with -1 for a gap.
    lengths, weights: of each case.
    """

    def __init__(
        self, steps: Steps, axes: Array, states: Array, lengths: Array, weights: Array
    ) -> None:
        whole, sources = steps.repeated(lengths)
        assert whole.parts is not None
        old, values, starts = steps.model.structure, steps.model.values, whole.scope_start[:-1]
        arity, states = np.diff(whole.scope_start), states.ravel()
        self._one, self._weights = steps.one, weights[None]
        children = whole.scope[starts + axes[sources]]
        is_needed = _ancestors(whole, children, states >= 0)
        is_latent = is_needed & (states < 0) & (whole.n_states > 1)
        self.uses = np.bincount(sources[is_needed[children]], minlength=len(axes))  # by factor
        # A batch counts barren variables too, so the table of one that is rarely seen would creep.
        is_rare = (self.uses > 0) & (2 * self.uses < len(lengths))
        may_be_batch = not (steps.is_later.any() or is_rare.any())
        if may_be_batch and self._took_batch(steps.model, states, is_latent, weights):
            return
        strides = storage.take_ranges(_strides(old), old.scope_start[sources], arity)
        corners = values.common.start[values.table_of][sources]
        corners += np.add.reduceat(strides * states.clip(0)[whole.scope], starts)
        is_open = is_latent[whole.scope] & is_needed[children].repeat(arity)
        open_arity = np.add.reduceat(is_open, starts, dtype=np.int64)
        case_of = np.arange(len(lengths)).repeat(np.diff(whole.parts.factor_start))

        closed = np.flatnonzero(is_needed[children] & (open_arity == 0))
        if len(zero := closed[values.common.data[corners[closed]] == -np.inf]):
            name = self._name(children[zero[0]])
            raise ImpossibleCaseError(
                case_of[zero[0]], f"no state of variable {name!r} is possible"
            )
        self.seen, which = np.unique(corners[closed], return_inverse=True)
        self.seen_counts: Array = np.bincount(which, weights[case_of[closed]])

        self._latent, new_id = np.flatnonzero(is_latent), storage.starts(is_latent.astype(np.int32))
        factors = np.flatnonzero(open_arity)
        structure = Structure(
            n_states=whole.n_states[is_latent],
            scope_start=storage.starts(open_arity[factors]),
            scope=new_id[whole.scope[is_open]].astype(np.int32),
            parts=Parts(
                new_id[whole.parts.variable_start], factors.searchsorted(whole.parts.factor_start)
            ),
        )
        model = Model(structure, values)
        self._slice(model, corners[factors], strides[is_open])

    def _took_batch(self, model: Model, states: Array, is_latent: Array, weights: Array) -> bool:
        structure, n_rows = model.structure, len(weights)
        if n_rows < _FEWEST_ROWS or is_latent.mean() < _GAPS_IN_A_BATCH:
            return False
        every = np.arange(len(structure.n_states))
        batch = with_mask(observe(model.with_rows(n_rows), every, states.reshape(n_rows, -1)))
        most = _ENTRIES_PER_GAP * is_latent.sum() / n_rows
        if n_rows * structure.table_sizes().sum() > _LARGEST_BATCH:
            return False
        orders = plan_exact(batch, False, None, Limits(most, math.inf)).orders
        if not (orders.is_complete.all() and orders.entries.sum() <= most):
            return False
        self.seen, self.seen_counts = np.empty(0, np.int64), np.empty(0)
        self._weights, self._latent = weights[:, None], every
        corners = model.values.common.start[model.values.table_of]
        self._slice(batch._replace(structure=structure.changed()), corners, _strides(structure))
        return True

    def _slice(self, model: Model, corners: Array, strides: Array) -> None:
        """Finds `entries`: where in the model's tables each entry of each distinct slice lies."""
        structure, logs = model.structure, model.values.common.data
        table_of, self._terms = np.empty(len(corners), np.int32), []
        entries, sizes = [np.empty(0, np.int64)], list[int]()
        for same in alike(structure, np.arange(len(corners))):
            shape = structure.table_shape(same[:1])
            own = strides[structure.scope_start[same, None] + np.arange(len(shape))]
            keys = corners[same] * len(logs) + own.sum(axis=1)  # no two sets of axes sum alike
            _, first, which = np.unique(keys, return_index=True, return_inverse=True)
            offsets = own[first] @ np.indices(shape).reshape(len(shape), -1)
            entries.append((corners[same[first], None] + offsets).ravel())
            table_of[same] = len(sizes) + which
            sizes += [math.prod(shape)] * len(first)
            no_features = np.empty((0, sizes[-1]), int), np.empty((len(first), 0))
            self._terms.append(FlatTerm(same, *no_features, which))
        self.entries = np.concatenate(entries)
        tables = Tables(logs[self.entries], storage.starts(np.array(sizes, np.int64)))
        self._model = model._replace(values=Values(table_of, tables), on_impossible="nan")
        self._expectations = expectations_of(self._model, self._terms) if sizes else None

    def expected(self, logs: Array, threads: int) -> tuple[float, Array]:
        """What the gaps add to the log-likelihood, and the expected counts of `entries`."""
        if self._expectations is None:
            return 0.0, np.empty(0)
        old = self._model.values
        values = Values(old.table_of, Tables(logs[self.entries], old.common.start))
        model = self._model._replace(values=values)
        solved, log_z = self._expectations.solve(model, threads)
        if log_z.min() == -np.inf:
            raise ImpossibleCaseError(log_z.argmin(), self._cause(model, int(log_z.argmin())))
        counts = [np.zeros(term.shape) for term in self._terms]
        self._expectations.add(solved, self._weights, counts)
        return float(np.vdot(self._weights, log_z)), np.concatenate(counts, axis=None)

    def _name(self, variable: int) -> object:
        return self._one.names.label(variable % len(self._one.n_states))

    def _cause(self, model: Model, case: int) -> str:
        """The engine finds it, once the variables have their names back."""
        name_of: dict[int, object] = dict(enumerate(map(self._name, self._latent.tolist())))
        names = Names(len(name_of), {}, name_of, {})  # type: ignore[arg-type]
        named = model._replace(structure=model.structure.changed(names=names))
        try:
            log_partition(from_model(named), on_impossible="raise")
        except ZeroProbabilityError as error:
            if re.search(f" in (part|row) {case}: ", str(error)):
                return str(error).partition(": ")[2]
        return "no way to fill its gaps is possible"


def _ancestors(structure: Structure, children: Array, is_observed: Array) -> Array:
    """Marks what may have an observed descendant. The rest sums to 1, and would only slow EM."""
    is_needed, arity = np.ones(len(is_observed), bool), np.diff(structure.scope_start)
    uses = np.bincount(structure.scope, minlength=len(is_observed))
    for _ in range(_MOST_PEELS):
        is_leaf = is_needed & ~is_observed & (uses == 1)
        if not len(own := np.flatnonzero(is_leaf[children])):
            break
        is_needed &= ~is_leaf
        members = storage.take_ranges(structure.scope, structure.scope_start[own], arity[own])
        uses -= np.bincount(members, minlength=len(uses))
    return is_needed


def _strides(structure: Structure) -> Array:
    """For each entry of each scope, how far apart its states lie in the table."""
    strides, arity = np.ones(len(structure.scope), np.int64), np.diff(structure.scope_start)
    for back in range(2, arity.max(initial=0) + 1):
        at = structure.scope_start[1:][arity >= back] - back
        strides[at] = strides[at + 1] * structure.n_states[structure.scope[at + 1]]
    return strides

"""Merges variables that others determine, and gives the answer back for the variables as they were.

If x = f(y) in every possible assignment, each factor on x can read y instead. All ids stay: x is
left in no factor, with only state 0 allowed, and the factor that tied the two keeps what it said
about y alone.
"""

import dataclasses
import math
import sys
from collections.abc import Callable, Iterator

import numpy as np

from fgraph._native import storage
from fgraph._native.elimination import Reduced, implications
from fgraph._support.types import Array
from fgraph.factors.kinds import LOGICAL, Code
from fgraph.graph.model import Model, alike, split_by, stacked
from fgraph.graph.tables import weighted_sum
from fgraph.solvers import costs
from fgraph.solvers.base import NO_STATE, Answer, Query, State
from fgraph.solvers.budget import Budget
from fgraph.solvers.exact.elimination import states_that_are_left
from fgraph.solvers.exact.junction_tree import needed_variables
from fgraph.solvers.rewriting import with_full_tables

_LARGEST_WRITTEN_OUT = 256  # entries of a structured factor that may become a table
_MOST_ROUNDS, _SHARE = 8, 0.1  # of the budget, for all the rounds
_MOST_GROWTH = 4  # of all the tables together, from states that are ruled out but still stored
_TIME_FOR_SCIPY = 5 * costs.SECONDS_PER_NETWORK  # in less, loading it would leave too little


def solve_merged(
    query: Query, solve: Callable[[Query], Answer], kept: Array, rounds: int = 1
) -> Answer | None:
    """None if there is nothing to merge. The variables with the ids in `kept` stay.

    Merged factors may tie further variables, so this is the last of `rounds` so far.
    """
    merging = _merging_of(query, kept, _SHARE / rounds) if rounds <= _MOST_ROUNDS else None
    if merging is None:
        return None
    own = merging.query_for(query)
    return merging.restored(solve_merged(own, solve, kept, rounds + 1) or solve(own))


class Merging:
    """Variable v is in state `lookup[start[v] + k]` whenever `source[v]` is in state k."""

    def __init__(self, model: Model, implied: Array) -> None:
        """`implied` has rows of two states, numbered among all: a source's, and what it implies."""
        self.structure = structure = model.structure
        variables = _owners(model)[implied]
        ranks = implied - structure.state_start[variables]
        self.source = np.arange(len(structure.n_states))
        self.source[variables[:, 1]] = variables[:, 0]
        self.is_merged = self.source != np.arange(len(self.source))
        sizes = structure.n_states[self.source]
        self.start = storage.starts(sizes)
        owner = np.repeat(np.arange(len(sizes)), sizes)
        rank = np.arange(len(owner)) - self.start[owner]
        self.lookup = np.where(self.is_merged[owner], 0, rank).astype(np.int32)
        self.lookup[self.start[variables[:, 1]] + ranks[:, 0]] = ranks[:, 1]
        pairs = structure.state_start[[self.source[owner], owner]] + [rank, self.lookup]
        self.source_states, self.merged_states = pairs[:, self.is_merged[owner]]
        self.is_changed = _touches(model, self.is_merged)

    def rewritten(self, factors: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Lists of factors, their new scopes, and the old entry that each new one stands for."""
        structure, n_states = self.structure, self.structure.n_states
        for same in alike(structure, factors):
            scopes = structure.scopes_of(same)
            sources = self.source[scopes]
            firsts = (sources[:, :, None] == sources[:, None]).argmax(axis=2)
            for rows in split_by(np.arange(len(same)), np.c_[firsts, n_states[sources]]):
                axes, axis_of = np.unique(firsts[rows[0]], return_inverse=True)
                digits = np.indices(n_states[sources[rows[0], axes]]).reshape(len(axes), -1)
                entries = np.zeros((len(rows), digits.shape[1]), np.intp)
                for v, axis in zip(scopes[rows].T, axis_of, strict=True):
                    entries *= n_states[v[0]]
                    entries += self.lookup[self.start[v, None] + digits[axis]]
                yield same[rows], sources[rows][:, axes], entries

    def query_for(self, query: Query) -> Query:
        model, old, changes = query.model, self.structure, []
        scope, is_kept = self.source[old.scope].astype(np.int32), np.ones(len(old.scope), bool)
        arity = np.diff(old.scope_start)
        for factors, scopes, entries in self.rewritten(np.flatnonzero(self.is_changed)):
            tables = model.log_tables(factors).reshape(len(factors), -1)
            changes.append(
                (factors, stacked(np.take_along_axis(tables, entries, 1)), np.arange(len(factors)))
            )
            slots = old.scope_start[factors, None] + np.arange(arity[factors[0]])
            arity[factors] = n = scopes.shape[1]
            scope[slots[:, :n]], is_kept[slots[:, n:]] = scopes, False
        kind = np.where(self.is_changed, np.int32(0), old.kind)
        new = old.changed(scope_start=storage.starts(arity), scope=scope[is_kept], kind=kind)
        allowed = np.ones(old.state_start[-1], bool) if model.allowed is None else model.allowed
        allowed = allowed.copy()
        np.logical_and.at(allowed.T, self.source_states, allowed.T[self.merged_states])
        allowed[..., np.repeat(self.is_merged, old.n_states)] = False
        allowed[..., old.state_start[:-1][self.is_merged]] = True
        model = model._replace(
            structure=new, values=model.values.replaced(changes), allowed=allowed
        )
        own = dataclasses.replace(query, model=model, start=NO_STATE)
        if query.initial_states is not None:
            own.initial_states = np.where(self.is_merged, np.int32(0), query.initial_states)
        if query.on_offer:
            own.on_offer = lambda states, *totals: query.offer(
                None if states is None else self._expanded(states), *totals
            )
        return own

    def _expanded(self, states: Array) -> Array:
        ranks = states[..., self.source].clip(0, np.diff(self.start) - 1)
        return np.ascontiguousarray(self.lookup[self.start[:-1] + ranks])

    def restored(self, answer: Answer) -> Answer:
        if answer.states is not None:
            answer.states = self._expanded(answer.states)
        if (marginals := answer.marginals) is not None:
            marginals[:, np.repeat(self.is_merged, self.structure.n_states)] = 0
            np.add.at(marginals.T, self.merged_states, marginals.T[self.source_states])
        answer.state = NO_STATE if marginals is None else _Factors(self, answer.state, marginals)
        return answer


@dataclasses.dataclass
class _Factors(State):
    merging: Merging
    merged: State
    marginals: Array

    def factor_marginals(
        self, factors: Array, shape: tuple[int, ...], weights: Array | None
    ) -> Array:
        merging, structure = self.merging, self.merging.structure
        if not merging.is_changed[factors].any():
            return self.merged.factor_marginals(factors, shape, weights)
        distinct, which = np.unique(factors, return_inverse=True)
        size = math.prod(shape)
        tables = np.zeros((len(self.marginals), len(distinct) * size))
        for own, scopes, entries in merging.rewritten(distinct):
            if scopes.shape[1] == 1:
                found = storage.take_states(self.marginals, structure.state_start, scopes[:, 0])
            else:
                own_shape = tuple(structure.n_states[scopes[0]].tolist())
                found = self.merged.factor_marginals(own, own_shape, None)
            at = np.searchsorted(distinct, own)[:, None] * size + entries
            np.add.at(tables.T, at.ravel(), found.reshape(-1, at.size).T)
        tables = tables.reshape(len(tables), len(distinct), *shape)
        return weighted_sum(tables[:, which], weights)


def _owners(model: Model) -> Array:
    n_states = model.structure.n_states
    return np.repeat(np.arange(len(n_states)), n_states)


def _touches(model: Model, is_marked: Array) -> Array:
    """Whether each factor has a marked variable."""
    structure = model.structure
    return np.diff(storage.starts(is_marked[structure.scope])[structure.scope_start]) > 0


def _merging_of(query: Query, kept: Array, share: float) -> Merging | None:
    model, structure = query.model, query.model.structure
    logical = structure.factors_of(*LOGICAL)
    if not len(logical) and model.values.common.data.min(initial=0) > -np.inf:
        return None
    if not sys.modules.get("scipy.sparse") and query.seconds_left < _TIME_FOR_SCIPY:
        return None
    sizes, arity = structure.table_sizes(), np.diff(structure.scope_start)
    is_rewritable = (structure.kind == 0) | (sizes <= _LARGEST_WRITTEN_OUT)
    is_rewritable &= model.values.table_of >= 0
    is_rewritable[structure.factors_of(Code.CUSTOM)] = False
    seconds = Budget(query, share).total
    work = (sizes * arity)[is_rewritable].sum() + query.n_rows * structure.state_start[-1]
    if costs.SECONDS_PER_MERGED_ENTRY * work > seconds:
        return None
    logical = logical[is_rewritable[logical]]
    tabled = with_full_tables(model, logical) if len(logical) else model
    reduced = Reduced(tabled, query.n_rows, needed_variables(query), seconds)
    is_left = states_that_are_left(tabled, reduced)
    factors = np.flatnonzero(is_rewritable & (tabled.structure.kind == 0) & (arity > 1))
    implied = implications(tabled, factors, is_left, reduced.size > 1)
    if reduced.culprit >= 0 or not len(implied):
        return None
    must_stay = np.zeros(len(reduced.size), bool)
    must_stay[kept] = must_stay[structure.scope[np.repeat(~is_rewritable, arity)]] = True
    implied = _chosen(model, implied, is_left, must_stay, query.asked)
    if not len(implied):
        return None
    merging = Merging(model, implied)
    grown = storage.table_sizes(structure.scope_start, np.diff(merging.start)[structure.scope])
    is_changed = merging.is_changed
    return merging if grown[is_changed].sum() <= _MOST_GROWTH * sizes[is_rewritable].sum() else None


def _chosen(
    model: Model, implied: Array, is_left: Array, must_stay: Array, asked: Array | None
) -> Array:
    """The implications that give some variables one source each, which is not merged itself."""
    owner, n = _owners(model), len(must_stay)
    size = np.bincount(owner[is_left], minlength=n)
    asked = np.ones(n, bool) if asked is None else asked
    rank = np.argsort(np.lexsort((model.structure.n_states, ~asked, ~must_stay, -size)))
    implied = np.concatenate([implied, _equivalences(implied, rank[owner])])
    y, x = owner[implied].T
    implied = implied[(rank[y] < rank[x]) & ~must_stay[x] & (asked[y] | ~asked[x])]
    _, firsts = np.unique(implied[:, 0] * n + owner[implied[:, 1]], return_index=True)
    implied = implied[firsts]
    keys, pair_of, counts = np.unique(
        owner[implied] @ [n, 1], return_inverse=True, return_counts=True
    )
    y, x = np.divmod(keys, n)
    options = np.flatnonzero(counts == size[y])
    options = options[np.lexsort((rank[y[options]], size[y[options]]))]
    options = options[np.unique(x[options], return_index=True)[1]]
    is_one_to_one = size[y[options]] == size[x[options]]
    options = options[is_one_to_one | (_growth(model, y[options], x[options]) <= 0)]
    options = options[~np.isin(y[options], x[options])]
    chosen: Array = implied[np.isin(pair_of, options)]
    return chosen


def _equivalences(implied: Array, rank: Array) -> Array:
    """States on a cycle of implications follow from the one among them that has the lowest rank."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(implied)), tuple(implied.T)), shape=(len(rank),) * 2)
    cycle = csgraph.connected_components(links, connection="strong")[1]
    ranked = np.argsort(rank, kind="stable")
    first = ranked[np.unique(cycle[ranked], return_index=True)[1]]
    return np.column_stack([first[cycle], np.arange(len(rank))])


def _growth(model: Model, y: Array, x: Array) -> Array:
    """The entries that tables on several variables would gain if they read each y for its x."""
    structure, n_states = model.structure, model.structure.n_states
    source = np.full(len(n_states), -1)
    source[x] = y
    arity = np.diff(structure.scope_start)
    factor = np.repeat(np.arange(len(arity)), arity)
    slots = np.flatnonzero((source[structure.scope] >= 0) & (arity[factor] > 1))
    own, keys = structure.scope[slots], factor * len(n_states)
    has_source = np.isin(keys[slots] + source[own], keys + structure.scope)
    ratio = np.where(has_source, 1, n_states[source[own]]) / n_states[own]
    gains = structure.table_sizes()[factor[slots]] * (ratio - 1)
    growth: Array = np.bincount(own, gains, len(n_states))[x]
    return growth

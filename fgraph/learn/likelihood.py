"""The log-likelihood of partly observed data, and its gradient."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from fgraph._model import Model, Parts, Structure, Values
from fgraph._names import Names
from fgraph._native import storage
from fgraph._tables import number_array
from fgraph._types import Array
from fgraph.errors import FactorGraphError
from fgraph.graph import FactorGraph, from_model, model_of
from fgraph.learn.expectations import expectations_of
from fgraph.learn.linear import LinearModel, parts_of
from fgraph.learn.optimise import Optimum, Scaling, Search
from fgraph.learn.terms import FlatTerm, Term, flattened
from fgraph.results import ProgressCallback
from fgraph.solvers.rewriting import with_factors


class LogLikelihood:
    """The sum over samples of sample_weight * (log Z of `observed` - log Z of `graph`).

    terms: they replace their factors' tables. Every other factor keeps its own.
    observed: `graph` conditioned on the data. The samples are its rows, the parts of a union, or
        both; `sample_weight` has the shape of its log Z.

    Calling it with weights gives the value and the gradient. Both are exact, so a graph too wide
    for the junction tree raises `TooLargeError`.
    """

    def __init__(
        self,
        graph: FactorGraph,
        terms: Iterable[Term],
        observed: FactorGraph,
        sample_weight: Any = 1,
    ) -> None:
        model, given = model_of(graph), model_of(observed)
        if model.n_rows is not None:
            raise FactorGraphError("the graph must not be a batch; only `observed` may be")
        if given.allowed is None or given.values is not model.values:
            raise FactorGraphError("observed must come from graph.condition or condition_rows")
        flat = [flattened(term, model.structure) for term in terms]
        uses = np.bincount(np.concatenate([[0], *(1 + term.factors for term in flat)]))[1:]
        if uses.max(initial=0) > 1:
            raise FactorGraphError(
                f"factor {uses.argmax()} is set twice; add another factor on the same variables"
            )
        parts = model.structure.parts
        shape = given.row_shape + ((len(parts.variable_start) - 1,) if parts else ())
        weights = checked_sample_weights(sample_weight, shape).reshape(given.n_rows or 1, -1)
        n_weights = 1 + max((int(term.weights.max(initial=-1)) for term in flat), default=-1)
        self._compile(LinearModel(model, flat, n_weights), given.allowed, weights)

    @classmethod
    def of_checked(cls, linear: LinearModel, allowed: Array, weights: Array) -> Self:
        self = cls.__new__(cls)
        self._compile(linear, allowed, weights)
        return self

    def _compile(self, linear: LinearModel, allowed: Array, weights: Array) -> None:
        """A factor whose variables are all observed adds the same counts whatever the weights."""
        self._linear, self._weights, self.n_weights = linear, weights, linear.n_weights
        self._free = expectations_of(linear.model, linear.terms)
        structure = linear.model.structure
        states = _only_states(structure, allowed.reshape(len(weights), -1))
        is_open = np.ones(len(structure.kind), bool)
        counts, self._constant = linear.zeros(), 0.0
        for term, total in zip(linear.terms, counts, strict=True):
            fixed, entries = _observed_entries(structure, term, states)
            each = weights[:, parts_of(structure, term.factors[fixed])]
            np.add.at(
                total.reshape(-1),
                (term.table_of[fixed] * total.shape[1] + entries).ravel(),
                each.ravel(),
            )
            self._constant += 0 if term.offset is None else (each * term.offset[entries]).sum()
            is_open[term.factors[fixed]] = False
        self._counts = linear.gradient(counts)
        given = linear.model._replace(
            allowed=allowed, n_rows=len(allowed) if allowed.ndim > 1 else None
        )
        self._given = _restricted(given, np.flatnonzero(is_open), states.min(axis=0) < 0)
        place, terms = np.cumsum(is_open) - 1, []
        for term in linear.terms:
            kept = is_open[term.factors]
            terms.append(
                term._replace(factors=place[term.factors[kept]], table_of=term.table_of[kept])
            )
        self._conditioned = expectations_of(self._given, terms)

    def __call__(self, theta: Any, threads: int | None = None) -> tuple[float, Array]:
        theta = self._checked(theta)
        model, by_table = self._linear.at(theta), self._linear.zeros()
        value = self._constant + theta @ self._counts
        passes = [(self._free, model, -self._weights.sum(axis=0, keepdims=True))]
        if self._given.structure.n_states.size or self._given.structure.kind.size:
            values = Values(self._given.values.table_of, model.values.common)
            passes.append((self._conditioned, self._given._replace(values=values), self._weights))
        for expectations, solved, coefficients in passes:
            result, log_z = expectations.solve(solved, threads)
            value += np.vdot(coefficients, log_z)
            expectations.add(result, coefficients, by_table)
        return float(value), self._counts + self._linear.gradient(by_table)

    def graph(self, theta: Any) -> FactorGraph:
        """The graph with the tables that these weights give."""
        return from_model(self._linear.at(self._checked(theta)))

    def curvature(self) -> Array:
        """A rough diagonal of the Hessian's negative, which sets each weight's scale."""
        return self._linear.curvature(self._weights.sum(axis=0))

    def maximise(
        self,
        start: Any = None,
        *,
        l2: float = 1.0,
        max_iter: int = 200,
        tol: float = Search.tol,
        threads: int | None = None,
        progress: bool | ProgressCallback = False,
    ) -> Optimum:
        """Minimises -log-likelihood + (l2 / 2) * |theta|^2 by L-BFGS, from `start` or zeros."""
        search = Search(l2, max_iter, tol, progress)
        theta = np.zeros(self.n_weights) if start is None else self._checked(start)
        scaling = Scaling(self.curvature() + l2)
        return search.run(lambda at: self(at, threads), theta, lambda _: scaling)

    def _checked(self, theta: Any) -> Array:
        theta = number_array(theta, "the weights")
        if theta.shape != (self.n_weights,) or not (np.abs(theta) < 1e140).all():
            raise FactorGraphError(f"the weights must be {self.n_weights} finite numbers")
        checked: Array = theta
        return checked


def checked_sample_weights(weights: Any, shape: Sequence[int]) -> Array:
    array = number_array(1 if weights is None else weights, "sample_weight")
    if array.shape not in ((), shape):
        raise FactorGraphError(f"sample_weight must have shape {shape}, not {array.shape}")
    array = np.array(np.broadcast_to(array, shape))
    is_valid = (array >= 0) & (array < np.inf)
    if not is_valid.all():
        first = is_valid.argmin()
        raise FactorGraphError(f"sample {first}: its weight cannot be {array.flat[first]}")
    if not array.any():
        raise FactorGraphError("there is no sample with a weight above zero")
    return array


def _only_states(structure: Structure, allowed: Array) -> Array:
    """Shaped (rows, variables): the one allowed state, or -1."""
    starts = structure.state_start[:-1]
    rank = np.arange(allowed.shape[1]) - np.repeat(starts, structure.n_states)
    counts = np.add.reduceat(allowed, starts, axis=1, dtype=np.int32)
    return np.where(
        counts == 1, np.add.reduceat(allowed * rank.astype(np.int32), starts, axis=1), -1
    )


def entries_of(structure: Structure, factors: Array, states: Array) -> Array:
    """Shaped (rows, factors): where each row of states falls in tables of one shape, or -1."""
    entries = np.zeros((len(states), len(factors)), np.int64)
    for extent, variables in zip(
        structure.table_shape(factors[:1]), structure.scopes_of(factors).T, strict=True
    ):
        own = states[:, variables]
        entries = np.where((own < 0) | (entries < 0), -1, entries * extent + own)
    return entries


def _observed_entries(structure: Structure, term: FlatTerm, states: Array) -> tuple[Array, Array]:
    """Which factors every row observes wholly, and each row's entry in their tables."""
    entries = entries_of(structure, term.factors, states)
    fixed = np.flatnonzero((entries >= 0).all(axis=0))
    entries = entries[:, fixed]
    if term.offset is not None:  # the solver reports data that is impossible
        is_possible = (term.offset[entries] > -np.inf).all(axis=0)
        fixed, entries = fixed[is_possible], entries[:, is_possible]
    return fixed, entries


def _restricted(model: Model, factors: Array, is_latent: Array) -> Model:
    """Only `factors`, their variables and the latent ones."""
    model = with_factors(model, factors)
    old, is_kept = model.structure, is_latent.copy()
    is_kept[old.scope] = True
    place, kept = storage.starts(is_kept.astype(np.int32)), np.flatnonzero(is_kept)
    names = Names(len(kept), {}, {}, {})
    names.name_of = {
        int(place[v]): name
        for v, name in old.names.name_of.items()
        if v < len(is_kept) and is_kept[v]
    }
    parts = old.parts and Parts(place[old.parts.variable_start], old.parts.factor_start)
    scope = place[old.scope].astype(np.int32)
    structure = Structure(
        names, old.n_states[kept], old.scope_start, scope, old.kind, old.kinds, parts
    )
    assert model.allowed is not None
    allowed = model.allowed.compress(np.repeat(is_kept, old.n_states), axis=-1)
    return model._replace(structure=structure, allowed=allowed)

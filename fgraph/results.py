"""What the inference calls return.

A batch puts a leading row axis on every array and number here. A union gives `log_z`, `log_score`,
their bounds, `standard_error` and `optimal` a last axis over its parts.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from fgraph._native import storage
from fgraph._support.machine import within_memory
from fgraph._support.types import Array, Integer, Name, Variables
from fgraph.errors import FactorGraphError
from fgraph.graph.model import Model
from fgraph.graph.names import checked_ids, is_integer
from fgraph.graph.observed import Pins
from fgraph.graph.tables import weighted_sum


class Trace(NamedTuple):
    """The course of an iterative solver, with an entry per sweep."""

    seconds: Array
    updates: Array
    residual: Array


class Progress(NamedTuple):
    """What a `progress=` callable receives, about 20 times a second and once at the end.

    In `most_probable` and `marginal_map` on one graph, `best` is the best possible assignment so
    far, or None until there is one. `log_score` is its score, and no assignment scores above
    `upper_bound`.
    """

    done: int
    total: int  # the most that `done` can reach; a solver that converges stops sooner
    unit: str
    updates: int
    residual: float
    seconds: float
    log_score: float = -math.inf
    upper_bound: float = math.inf
    best: "Assignment | None" = None


ProgressCallback = Callable[[Progress], object]


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    solver: str
    converged: Any
    iterations: Any
    updates: Any
    trace: Trace | tuple[Trace, ...] | None = field(repr=False)
    _model: Model = field(repr=False)
    _state: Any = field(repr=False)  # the solver's `State`

    def _repr_html_(self) -> str:
        from fgraph._support.html import listing, table

        shown = {f.name: getattr(self, f.name) for f in fields(self) if f.repr}
        facts = [
            (name, listing(np.ravel(value).tolist()))
            for name, value in shown.items()
            if name not in ("states", "table", "variables")
        ]
        header, rows, count = self._details()
        caption = "" if self._model.n_rows is None else f"row 0 of {self._model.n_rows:,}"
        details = table(caption, header, rows, count) if count and self._model.n_rows != 0 else ""
        return table(type(self).__name__, [], facts, len(facts)) + details

    def _details(self) -> tuple[list[str], Iterable[Iterable[object]], int]:
        """For a notebook: a header, rows that are made only when read, and their number."""
        return [], [], 0

    def _first_row(self, array: Array) -> Array:
        return array if self._model.n_rows is None else array[0]

    def _states_of(self, variable: Integer) -> Sequence[str | int]:
        structure = self._model.structure
        return structure.names.state_labels(variable, structure.n_states[variable])

    def _state_rows(self, states: Array) -> Iterable[Iterable[object]]:
        """A row per variable, from `states` shaped (assignments, variables)."""
        for v, column in enumerate(states.T):
            labels = [self._states_of(v)[state] if state >= 0 else "" for state in column]
            yield self._model.structure.names.label(v), *labels


@dataclass(frozen=True, kw_only=True, eq=False)
class LogPartition(Result):
    """The natural log of Z. Unless `exact`, only the bounds are guaranteed.

    `standard_error` is that of `log_z`: 0 if it is exact, and infinite if it is unknown.
    """

    log_z: Any
    standard_error: Any
    lower_bound: Any
    upper_bound: Any
    exact: Any


@dataclass(frozen=True, kw_only=True, eq=False)
class Assignment(Result):
    """One state per variable. `optimal` is true only if no assignment can score higher."""

    states: Array
    log_score: Any
    upper_bound: Any
    optimal: Any

    def __getitem__(self, variables: Variables) -> Any:
        """State indices, shaped like `variables`."""
        states = self.states[..., _ids(self._model, variables)]
        return states if states.ndim else int(states)

    def _details(self) -> tuple[list[str], Iterable[Iterable[object]], int]:
        rows = self._state_rows(self.states.reshape(-1, self.states.shape[-1] or 1)[:1])
        return ["variable", "state"], rows, self.states.shape[-1]

    def to_dict(self) -> dict[Name | int, Any]:
        """Each variable's state, by name where it has one. A batch gives a list per variable."""
        return _by_name(self._model, self.states)


@dataclass(frozen=True, kw_only=True, eq=False)
class MarginalAssignment(Assignment):
    """The best states of some variables. `states` has -1 for the others, which were summed out.

    `log_score` is log Z given these states. Unless `exact`, it is an estimate.
    """

    exact: Any
    _asked: Array = field(repr=False)  # bool per variable

    def __getitem__(self, variables: Variables) -> Any:
        """State indices, shaped like `variables`."""
        _check_asked(self._model, self._asked, _ids(self._model, variables))
        return super().__getitem__(variables)

    def _details(self) -> tuple[list[str], Iterable[Iterable[object]], int]:
        header, rows, _ = super()._details()
        return header, itertools.compress(rows, self._asked), int(self._asked.sum())

    def to_dict(self) -> dict[Name | int, Any]:
        """The states of the variables that were asked for, by name where they have one."""
        return dict(itertools.compress(super().to_dict().items(), self._asked))


@dataclass(frozen=True, kw_only=True, eq=False)
class Samples(Result):
    """Assignments drawn from the distribution, shaped (n, n_variables)."""

    states: Array
    exact: Any  # they are independent draws from exactly that distribution

    def __getitem__(self, variables: Variables) -> Array:
        return self.states[..., _ids(self._model, variables)]

    def to_dict(self) -> dict[Name | int, Any]:
        """Each variable's list of states, by name where they have one: a DataFrame's columns."""
        return _by_name(self._model, self.states)

    def _details(self) -> tuple[list[str], Iterable[Iterable[object]], int]:
        n, n_variables = self.states.shape[-2:]
        rows = self._state_rows(self.states.reshape(-1, n_variables or 1)[: min(n, 10)])
        return ["variable", *(f"sample {i}" for i in range(min(n, 10)))], rows, n_variables


@dataclass(frozen=True, kw_only=True, eq=False)
class Joint(Result):
    """The joint distribution of `variables`, with an axis for each."""

    table: Array
    variables: tuple[Name | int, ...]
    exact: Any

    def _details(self) -> tuple[list[str], Iterable[Iterable[object]], int]:
        states = [self._states_of(self._model.structure.names.id(v)) for v in self.variables]
        pairs = zip(itertools.product(*states), self.table.flat, strict=False)
        rows = ((*labels, float(p)) for labels, p in pairs)
        return [*map(str, self.variables), "probability"], rows, math.prod(map(len, states))


@dataclass(frozen=True, kw_only=True, eq=False)
class Marginals(Result):
    """The distribution of each variable and factor, and the natural log of Z.

    `standard_error` is that of `log_z`: 0 if it is exact, and infinite if it is unknown.
    """

    log_z: Any
    standard_error: Any
    exact: Any
    _asked: Array | None = field(repr=False)  # bool per variable; None for all
    _pins: Pins | None = field(repr=False)
    _solved: Array = field(repr=False)  # probabilities, without the states that pinning took away

    @property
    def _probabilities(self) -> Array:
        """Over all states."""
        return (
            self._pins.spread(self._solved, self._model.structure) if self._pins else self._solved
        )

    def __getitem__(self, variables: Variables) -> Array:
        """Probabilities shaped `variables.shape + (K,)`, zero past a variable's own states."""
        ids = _ids(self._model, variables)
        _check_asked(self._model, self._asked, ids)
        if self._pins:
            rows = self._pins.widened(self._solved, ids, self._model.structure.n_states)
        else:
            rows = storage.take_states(self._solved, self._model.structure.state_start, ids)
        rows.flags.writeable = False
        return rows

    def to_dict(self) -> dict[Name | int, Array]:
        """Each variable's probabilities, keyed by its name or else its id."""
        structure = self._model.structure
        start, probabilities = structure.state_start.tolist(), self._probabilities
        return {
            label: probabilities[..., start[v] : start[v + 1]]
            for v, label in enumerate(structure.names.labels())
            if self._asked is None or self._asked[v]
        }

    def _repr_svg_(self) -> str | None:
        from fgraph.graph.picture import picture

        return picture(
            self._model,
            lambda v: self[np.array(v)] if self._asked is None or self._asked[v] else None,
        )

    def _repr_html_(self) -> str:
        return (self._repr_svg_() or "") + super()._repr_html_()

    def factor(self, factors: Any) -> Array:
        """The joint marginals of factors of one shape, shaped `factors.shape + table shape`."""
        return self._factor_marginals(factors, None)

    def factor_sum(self, factors: Any, weights: Any = 1.0) -> Array:
        """The sum of `factor(factors)` over the factors, without storing each one's table.

        `weights` are one number, one per factor or, in a batch, one per row and factor.
        """
        shape = np.shape(factors)
        rows = self._model.row_shape if np.ndim(weights) > len(shape) else ()
        try:
            each = np.broadcast_to(np.asarray(weights, float), rows + shape)
        except (TypeError, ValueError):
            raise FactorGraphError(f"weights must be numbers shaped {rows + shape}") from None
        return self._factor_marginals(factors, each.reshape(*rows, math.prod(shape)))

    @within_memory
    def _factor_marginals(self, factors: Any, weights: Array | None) -> Array:
        summed = weights is not None
        model, structure = self._model, self._model.structure
        given = checked_ids(factors, len(structure.kind), "factor")
        ids = given.ravel()
        shape = structure.table_shape(ids)
        if self._asked is not None:
            _check_asked(self._model, self._asked, structure.scopes_of(ids))
        n_rows = 1 if model.n_rows is None else model.n_rows
        if len(shape) >= 2 and self._pins:
            tables = self._pins.factor_marginals(self._state, ids, shape, weights)
        elif len(shape) >= 2:
            tables = self._state.factor_marginals(ids, shape, weights)
        else:
            scopes = structure.scopes_of(ids)
            tables = self[scopes[:, 0]] if shape else np.ones((n_rows, len(ids)))
            tables = tables.reshape(n_rows, len(ids), *shape)
            tables = weighted_sum(tables, weights) if summed else tables.copy()
        impossible = np.isinf(self.log_z)
        if impossible.any():
            starts = structure.parts.factor_start[1:] if structure.parts else [len(structure.kind)]
            lost = impossible.reshape(n_rows, -1)[:, np.searchsorted(starts, ids, side="right")]
            tables[lost.any(axis=1, keepdims=True) if summed else lost] = np.nan
        tables = tables.astype(self._solved.dtype, copy=False)
        return tables.reshape(model.row_shape + (() if summed else given.shape) + shape)

    def _details(self) -> tuple[list[str], Iterable[Iterable[object]], int]:
        structure = self._model.structure
        ids = (
            np.arange(len(structure.n_states)) if self._asked is None else self._asked.nonzero()[0]
        )
        rows = (
            (structure.names.label(v), state, float(p))
            for v in ids
            for state, p in zip(self._states_of(v), self._first_row(self[v]), strict=True)
        )
        return ["variable", "state", "probability"], rows, structure.n_states[ids].sum()


def _check_asked(model: Model, asked: Array | None, ids: Array) -> None:
    if asked is not None and not asked[ids].all():
        name = model.structure.names.label(ids[~asked[ids]].flat[0])
        raise FactorGraphError(f"variable {name!r} was not among the variables asked for")


def _by_name(model: Model, states: Array) -> dict[Name | int, Any]:
    names = model.structure.names
    found = dict(enumerate(np.moveaxis(states, -1, 0).tolist()))
    for variable in names.states_of.keys() & found.keys():
        labels = np.array([*names.states_of[variable], None], object)  # -1: an impossible row
        found[variable] = labels[states[..., variable, None]][..., 0].tolist()
    return dict(zip(names.labels(), found.values(), strict=True))


def _ids(model: Model, variables: Variables) -> Array:
    names = model.structure.names
    if isinstance(variables, str | tuple) or is_integer(variables):
        return np.asarray(names.id(variables))
    return names.ids(variables)

"""The factor graph that users build."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from fgraph._support.machine import within_memory
from fgraph._support.types import Array, Evidence, Integer, Name, Variable, Variables
from fgraph.errors import FactorGraphError
from fgraph.factors.base import Structured
from fgraph.factors.distance import checked_weights
from fgraph.factors.kinds import DISTANCES, LOOKED_UP, Code
from fgraph.graph import evidence as _evidence
from fgraph.graph.builder import EMPTY, Builder
from fgraph.graph.labels import aligned, check_configurations, check_counts
from fgraph.graph.likelihoods import with_likelihoods
from fgraph.graph.model import Model, Structure, stacked
from fgraph.graph.names import Names, checked_ids
from fgraph.graph.observed import with_mask
from fgraph.graph.tables import GivenTable, given_table, is_shared


class FactorGraph:
    """Discrete variables and the factors whose product is their unnormalised distribution.

    A table comes as exactly one of `potentials=`, `log_potentials=` and `energies=` (minus the
    log). Its axes follow the scope, it is copied, and a zero potential is a hard constraint.
    A pandas Series or DataFrame is matched to the variables and their states by its labels.
    """

    __slots__ = ("_builder", "_snapshot")

    def __init__(self) -> None:
        self._builder: Builder | None = None
        self._snapshot: Model | None = EMPTY

    def add_variable(self, name: Name | None, states: Integer | Sequence[str]) -> int:
        """Adds a variable with a number of states or their names, and returns its id."""
        return self._growing().add_variable(name, states)

    @within_memory
    def add_variables(
        self,
        shape: Integer | Sequence[int],
        states: Integer | Sequence[str] | Sequence[int] | Array,
        names: Sequence[Name] | None = None,
    ) -> Array:
        """Adds an array of variables and returns their ids, shaped `shape`.

        `states` is one count, one list of state names, or a count per variable. `names` names the
        variables in row-major order.
        """
        return self._growing().add_variables(shape, states, names)

    def add_factor(
        self,
        scope: Sequence[Variable] | Array,
        factor: Structured | None = None,
        *,
        potentials: Any = None,
        log_potentials: Any = None,
        energies: Any = None,
    ) -> int:
        """Adds a table or a structured factor on the variables in `scope`, and returns its id."""
        values = _factor_or_table(factor, potentials, log_potentials, energies)
        return self._growing().add_factor(scope, values)

    @within_memory
    def add_factors(
        self,
        scopes: Variables,
        factor: Structured | None = None,
        *,
        potentials: Any = None,
        log_potentials: Any = None,
        energies: Any = None,
    ) -> Array:
        """Adds a factor per row of `scopes`, shaped (n, arity), and returns their ids.

        Give one table, which is stored once and shared, or `n` tables. For a logical factor,
        `scopes` may also be a list of lists of different lengths.
        """
        values = _factor_or_table(factor, potentials, log_potentials, energies)
        if isinstance(values, Structured) and isinstance(scopes, list | tuple) and scopes:
            ragged = self._names.ragged_ids(scopes)
            if ragged:
                return self._growing().add_ragged(*ragged, values)
        ids = self.ids(scopes)
        if ids.shape == (0,):
            return ids
        if ids.ndim < 2:
            raise FactorGraphError(f"scopes must have shape (n, arity), not {ids.shape}")
        return self._growing().add_factors(ids, values)

    @within_memory
    def add_unaries(
        self,
        variables: Variables,
        *,
        potentials: Any = None,
        log_potentials: Any = None,
        energies: Any = None,
    ) -> Array:
        """Adds a factor on each variable, from values shaped `variables.shape + (K,)` or (K,)."""
        values = given_table(potentials, log_potentials, energies)
        return self._growing().add_factors(self.ids(variables)[..., None], values)

    @property
    def n_variables(self) -> int:
        return self._names.count

    @property
    def n_factors(self) -> int:
        return self._builder.kind.size if self._builder else len(self._model.structure.kind)

    @property
    def n_states(self) -> Array:
        """The number of states of each variable, read-only."""
        structure = self._model.structure
        counts: Array | None = structure.cache.get("n_states")
        if counts is None:
            counts = structure.cache["n_states"] = structure.n_states.astype(np.intp)
            counts.flags.writeable = False
        return counts

    @property
    def n_rows(self) -> int | None:
        """The number of rows if the graph is a batch, else None."""
        return self._model.n_rows

    @property
    def names(self) -> list[Name | int]:
        """Each variable's name, or its id if it has none."""
        return self._names.labels()

    def ids(self, names: Variables) -> Array:
        """The ids of variables, shaped like `names`."""
        return self._names.ids(names)

    def state_names(self, variable: Variable) -> list[str]:
        """A variable's state names; "0", "1", ... if it was given a count."""
        index = self._names.id(variable)
        count = self._model.structure.n_states[index]
        return list(map(str, self._names.state_labels(index, count)))

    def scope(self, factor: Integer) -> tuple[int, ...]:
        """The ids of a factor's variables, in the order of its table's axes."""
        ids = self._model.structure.scope_of(self._one_factor(factor)).tolist()
        return tuple(map(self._names.marked, ids))

    @within_memory
    def log_table(self, factor: Integer) -> Array:
        """A factor's full table of log-potentials, with a row axis if its values have one."""
        index = self._one_factor(factor)
        tables = self._model.log_tables(np.array([index]))
        return tables.squeeze(axis=-1 - len(self.scope(index)))

    def log_score(self, states: Any) -> Any:
        """The summed log-potentials of assignments shaped (..., n_variables).

        They may also come by name, as a mapping from variables to states or as a table of cases.
        An assignment that contradicts the evidence scores -inf. A batch takes one assignment or
        one per row, and a union gives a score per part.
        """
        model, n = self._model, self.n_variables
        states = _evidence.assignments(model.structure, states)
        if states.shape[-1:] != (n,) or (
            model.n_rows is not None and states.shape[:-1] not in ((), model.row_shape)
        ):
            raise FactorGraphError(f"states need shape {(*model.row_shape, n)}, not {states.shape}")
        _evidence.check_states(model.structure, np.arange(n), states, lowest=0)
        shape = model.row_shape or states.shape[:-1]
        rows = np.broadcast_to(states, (*shape, n)).reshape(math.prod(shape), n)
        scores = model.log_scores(np.ascontiguousarray(rows, np.int32))
        scores = scores.reshape(shape + scores.shape[1:] if model.structure.parts else shape)
        return scores if scores.ndim else float(scores)

    @within_memory
    def condition(
        self,
        evidence: Evidence | Variables | None = None,
        *,
        states: Any = None,
        allowed: Any = None,
        likelihoods: Any = None,
    ) -> "FactorGraph":
        """The graph given evidence, which intersects with any that it has.

        Pass a mapping from variables to a state or a `set` of states. In bulk, pass variables with
        `states=` (indices, -1 for latent) or `allowed=` (booleans, with a last axis over states).
        Nothing is renormalised: log Z falls by the log-probability of the evidence.

        likelihoods: soft evidence, which is the chance of what was seen given each state. They are
            shaped like `allowed`, and a further leading axis makes a batch. Without variables,
            pass a mapping from variables to their likelihoods. They become new unary factors.
        """
        model: Model = self._model
        given: Any = evidence
        if likelihoods is not None and (given is None or hasattr(given, "keys")):
            if not isinstance(likelihoods, Mapping):
                raise FactorGraphError("without a list of variables, likelihoods must be a mapping")
            pairs = [(np.asarray(self._names.id(v)), own) for v, own in likelihoods.items()]
            model, given = with_likelihoods(model, pairs), {} if given is None else given
        elif likelihoods is not None:
            model = with_likelihoods(model, [(self.ids(given), likelihoods)])
            given = {} if states is allowed is None else given
        if states is None and allowed is None:
            return from_model(_evidence.conditioned(model, given))
        if states is not None:
            model = _evidence.conditioned_on_states(model, self.ids(given), states)
        if allowed is not None:
            model = _evidence.conditioned_on_masks(model, self.ids(given), allowed)
        return from_model(model)

    @within_memory
    def intervene(self, actions: Evidence) -> "FactorGraph":
        """The Bayesian network in which these variables are set to these states from outside.

        Each loses its parents, so that unlike evidence it says nothing about its causes. All ids
        stay the same. The graph's evidence stays too, as observed after the intervention.
        """
        from fgraph.graph.network import intervened

        return from_model(intervened(self._model, actions))

    @within_memory
    def condition_rows(
        self, table: Any, *, on_impossible: Literal["raise", "nan"] = "raise"
    ) -> "FactorGraph":
        """A batch with one row of evidence per row of a DataFrame or a mapping of columns.

        A cell is a state's name, or the number, truth value or interval that a name stands for. An
        empty one is unobserved. `on_impossible` sets the default for the inference calls.
        """
        model = _evidence.conditioned_on_rows(self._model, table)
        return from_model(model._replace(on_impossible=checked_policy(on_impossible)))

    @within_memory
    def with_values(
        self,
        factors: Any,
        *,
        potentials: Any = None,
        log_potentials: Any = None,
        energies: Any = None,
        weight: Any = None,
        batch: bool = False,
    ) -> "FactorGraph":
        """The graph with new tables, or new weights, in `factors`.

        The table of `Parity` is over even and odd, that of `Cardinality` over counts and that of
        `Sparse` over its configurations. Give one for all or one each.
        With `batch=True` a leading axis makes a batch.
        """
        model = self._model
        ids = checked_ids(factors, self.n_factors, "factor")
        if ids.size == 0:
            return from_model(model)
        if np.bincount(ids.ravel()).max() > 1:
            raise FactorGraphError(f"factor {np.bincount(ids.ravel()).argmax()} is listed twice")
        structure = model.structure
        kinds = structure.kind[ids]
        is_distance = structure.are_of(ids, *DISTANCES)
        kind = structure.kinds[kinds.flat[0]]
        if weight is None:
            given = given_table(potentials, log_potentials, energies)
            _refuse(ids, is_distance, "is structured and takes weight=")
            _refuse(ids, kinds != kinds.flat[0], "is of another kind")
            _refuse(ids, ~structure.are_of(ids, *LOOKED_UP), "has no values to replace")
            what, new = given.keyword, given.logs()
            if given.labelled is not None:
                new = _arranged(new, given.labelled, structure, ids, batch)
            shape = (kind.n_values(()),) if kind.code else structure.table_shape(ids)
        elif potentials is log_potentials is energies is None:
            _refuse(ids, ~is_distance, "has no weight")
            caps = np.array([own.cap for own in structure.kinds])[kinds]
            what, shape, new = "weight", (), checked_weights(weight, caps.max())
        else:
            raise FactorGraphError("give either weight= or a table, not both")
        if batch and new.ndim == 0:
            raise FactorGraphError(f"with batch=True, {what} needs a leading axis of rows")
        rows = new.shape[:1] if batch else ()
        what = f"each row of {what}" if batch else what
        count = 1 if is_shared(what, new.shape[len(rows) :], ids.shape, shape) else ids.size
        tables = stacked(kind.stored(new).reshape(*rows, count, math.prod(shape)))
        model = model.with_rows(*rows) if batch else model
        values = model.values.replaced([(ids.ravel(), tables, np.arange(count))])
        return from_model(model._replace(values=values))

    def __repr__(self) -> str:
        rows = "" if self.n_rows is None else f", {self.n_rows:,} rows"
        return f"<FactorGraph: {self.n_variables:,} variables, {self.n_factors:,} factors{rows}>"

    def _repr_html_(self) -> str:
        from fgraph._support.html import listing, table
        from fgraph.graph.picture import picture

        structure, names = self._model.structure, self._names
        variables = (
            (v, names.label(v), listing(names.state_labels(v, count)))
            for v, count in enumerate(structure.n_states)
        )
        factors = (
            (
                f,
                Code(structure.kinds[kind].code).name.lower(),
                listing(map(names.label, structure.scope_of(f))),
            )
            for f, kind in enumerate(structure.kind)
        )
        return (
            (picture(self._model) or "")
            + table(repr(self)[1:-1], ["variable", "name", "states"], variables, names.count)
            + table("", ["factor", "kind", "scope"], factors, self.n_factors)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return from_model, (self._model,)

    @property
    def _model(self) -> Model:
        if self._snapshot is None:
            assert self._builder is not None
            self._snapshot = self._builder.snapshot()
        return self._snapshot

    @property
    def _names(self) -> Names:
        return self._builder.names if self._builder else self._model.structure.names

    def _growing(self) -> Builder:
        if self._builder is None:
            self._builder = Builder(self._model)
        self._snapshot = None
        return self._builder

    def _one_factor(self, factor: Integer) -> int:
        ids = checked_ids(factor, self.n_factors, "factor")
        if ids.ndim:
            raise FactorGraphError(f"expected one factor id, not an array of shape {ids.shape}")
        return int(ids)


def from_model(model: Model) -> FactorGraph:
    graph = FactorGraph()
    graph._snapshot = model
    return graph


def as_imported(graph: FactorGraph) -> FactorGraph:
    """A graph just built from another library's model, whose integer nodes have become names."""
    model = graph._model
    model.structure.names = model.structure.names.imported()
    return from_model(model)


def model_of(graph: FactorGraph) -> Model:
    """With all its evidence in `allowed`."""
    return with_mask(compact_model_of(graph))


def compact_model_of(graph: FactorGraph) -> Model:
    if not isinstance(graph, FactorGraph):
        raise FactorGraphError(f"expected a FactorGraph, not {type(graph).__name__}")
    return graph._model


def checked_policy(on_impossible: str) -> str:
    if on_impossible not in ("raise", "nan"):
        raise FactorGraphError(f"on_impossible is 'raise' or 'nan', not {on_impossible!r}")
    return on_impossible


def _factor_or_table(
    factor: Structured | None, potentials: Any, log_potentials: Any, energies: Any
) -> Structured | GivenTable:
    if factor is None:
        return given_table(potentials, log_potentials, energies)
    if not isinstance(factor, Structured):
        raise FactorGraphError("pass a table by keyword: potentials=, log_potentials= or energies=")
    if not (potentials is log_potentials is energies is None):
        raise FactorGraphError("give either a structured factor or a table, not both")
    return factor


def _arranged(logs: Array, source: Any, structure: Structure, factors: Array, batch: bool) -> Array:
    """New values for factors of one kind, which came with the labels of `source`."""
    kind = structure.kind_of(factors.flat[0])
    if kind.code == Code.TABLE:
        scopes = structure.scopes_of(factors)
        return aligned(logs, source, structure.names, structure.n_states, scopes, batch)
    if kind.code == Code.SPARSE:
        rows = kind.configurations[kind.stored(np.arange(int(kind.cap))).argsort()]
        check_configurations(source, logs.ndim, [*map(tuple, rows.tolist())])
    else:
        check_counts(source, logs.ndim)
    return logs


def _refuse(factors: Array, bad: Array, reason: str) -> None:
    if bad.any():
        raise FactorGraphError(f"factor {factors[bad].flat[0]} {reason}")

"""Dynamic graphs: two time steps that stand for any number.

The variables are named `(name, 0)` and `(name, 1)`. The factors within step 0 describe the first
step of a sequence, and those that touch step 1 describe each later one.
"""

from typing import Any, NamedTuple

import numpy as np

from fgraph._native import storage
from fgraph._support.limits import MAX_COUNT
from fgraph._support.machine import within_memory
from fgraph._support.types import Array, Name
from fgraph.errors import FactorGraphError
from fgraph.graph.factor_graph import FactorGraph, from_model, model_of
from fgraph.graph.frames import table_states
from fgraph.graph.model import Model, Parts, Structure, Values
from fgraph.graph.names import Names, is_integer
from fgraph.graph.observed import observe


class Steps(NamedTuple):
    """How a graph repeats. An ordinary one has only a first step."""

    model: Model
    one: Structure  # the variables of one step, without factors
    place: Array  # per variable: its id in `one`, plus their number if it is in step 1
    is_later: Array  # per factor

    def repeated(self, lengths: Array) -> tuple[Structure, Array]:
        """A union of sequences, step after step, and the factor that each of its factors copies."""
        old, n = self.model.structure, len(self.one.n_states)
        step_start = storage.starts(lengths)
        if int(step_start[-1]) * max(n, len(old.scope)) > MAX_COUNT:
            raise FactorGraphError(f"a graph has at most {MAX_COUNT:,} variables and scope entries")
        is_later = np.ones(step_start[-1], np.intp)
        is_later[step_start[:-1]] = 0
        counts = np.bincount(self.is_later, minlength=2)
        by_step = np.argsort(self.is_later, kind="stable")
        sources = storage.take_ranges(by_step, is_later * counts[0], counts[is_later])
        arity = np.diff(old.scope_start)[sources]
        scope = storage.take_ranges(self.place[old.scope], old.scope_start[sources], arity)
        scope += ((np.arange(len(is_later)) - is_later) * n).repeat(counts[is_later]).repeat(arity)
        structure = Structure(
            n_states=np.tile(self.one.n_states, len(is_later)),
            scope_start=storage.starts(arity),
            scope=scope.astype(np.int32),
            kind=old.kind[sources],
            kinds=old.kinds,
            parts=Parts(step_start * n, storage.starts(counts[is_later])[step_start]),
        )
        return structure, sources

    def states(self, rows: Any) -> Array:
        """A table of cases as indices shaped (rows, variables of a step), with -1 for no value."""
        variables, found = table_states(self.one, rows)
        if (uses := np.bincount(variables)).max(initial=0) > 1:
            raise FactorGraphError(
                f"variable {self.one.names.label(uses.argmax())!r} has two columns"
            )
        states = np.full((len(found), len(self.one.n_states)), -1, np.int32)
        states[:, variables] = found
        return states


def one_step(model: Model) -> Steps:
    structure = model.structure
    place, is_later = np.arange(len(structure.n_states)), np.zeros(len(structure.kind), bool)
    return Steps(model, structure, place, is_later)


def steps_of(model: Model) -> Steps:
    if not model.is_plain or model.allowed is not None:
        raise FactorGraphError("a dynamic graph is one graph without evidence")
    old = model.structure
    labels: list[Any] = old.names.labels()
    for label in labels:
        if not (isinstance(label, tuple) and len(label) == 2 and label[1] in (0, 1)):
            raise FactorGraphError(
                f"a dynamic graph's variables are named (name, 0) and (name, 1), not {label!r}"
            )
        v, twin = old.names.named(label), old.names.named(other := (label[0], 1 - label[1]))
        if twin is None or _states(old, v) != _states(old, twin):
            raise FactorGraphError(
                f"variable {label!r} needs a twin {other!r} with the same states"
            )
    firsts = [v for v, (_, step) in enumerate(labels) if step == 0]
    index_of = {labels[v][0]: i for i, v in enumerate(firsts)}
    name_of: dict[int, Name] = {
        i: name if isinstance(name, tuple) else str(name) for name, i in index_of.items()
    }
    states_of = {i: own for i, v in enumerate(firsts) if (own := old.names.states_of.get(v))}
    names = Names(len(firsts), {name: i for i, name in name_of.items()}, name_of, states_of)
    one = Structure(
        names=names.imported(),
        n_states=old.n_states[firsts],
        scope_start=np.zeros(1, np.int64),
        scope=np.empty(0, np.int32),
    )
    place = np.array([index_of[name] + step * len(firsts) for name, step in labels], np.intp)
    in_step_1 = (place >= len(firsts)).astype(np.int32)
    return Steps(
        model, one, place, storage.table_sizes(old.scope_start, 1 + in_step_1[old.scope]) > 1
    )


@within_memory
def unroll(graph: FactorGraph, steps: Any) -> FactorGraph:
    """A dynamic graph over more time steps, whose variables are named `(name, step)`.

    graph: its variables are named `(name, 0)` and `(name, 1)`. The factors within step 0 describe
        the first step, and those that touch step 1 each later one.
    steps: their number, or a table of cases with a row of evidence for each.
    """
    dynamic = steps_of(model_of(graph))
    states = None if is_integer(steps) else dynamic.states(steps)
    length = int(steps if states is None else len(states))
    if length < 1:
        raise FactorGraphError(f"a sequence has at least one step, not {length}")
    structure, sources = dynamic.repeated(np.array([min(length, MAX_COUNT + 1)]))
    one, values = dynamic.one.names, dynamic.model.values
    name_of: dict[int, Name] = dict(
        enumerate((name, step) for step in range(length) for name in one.name_of.values())
    )
    states_of = {
        step * one.count + v: own for v, own in one.states_of.items() for step in range(length)
    }
    names = Names(len(name_of), {name: v for v, name in name_of.items()}, name_of, states_of)
    model = Model(
        structure.changed(names=names, parts=None), Values(values.table_of[sources], values.common)
    )
    return from_model(
        model if states is None else observe(model, np.arange(states.size), states.ravel())
    )


def _states(structure: Structure, variable: Any) -> tuple[Any, int]:
    return structure.names.states_of.get(variable), structure.n_states.item(variable)

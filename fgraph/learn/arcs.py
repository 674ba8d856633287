"""A Bayesian network with uniform tables, from its arcs and the values in a table of cases."""

import graphlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fgraph._support.limits import MAX_NETWORK_ENTRIES
from fgraph._support.types import Name
from fgraph._support.warning import warn
from fgraph.errors import FactorGraphError, TooLargeError
from fgraph.graph.factor_graph import FactorGraph, as_imported
from fgraph.graph.frames import columns_of, found_states
from fgraph.graph.values import check_discrete, listed, look_alikes, name_of_cell


def network_from(arcs: Any, rows: Any, states: Mapping[Any, Any]) -> FactorGraph:
    """The variables are the columns in their order, and then those that only `states` names."""
    columns: dict[Name, Any] = {}
    for label, column in columns_of(rows):
        if _name(label) in columns:
            raise FactorGraphError(f"variable {label!r} has two columns")
        columns[_name(label)] = column
    given = {_name(label): own for label, own in states.items()}
    parents: dict[Name, dict[Name, None]] = {name: {} for name in columns | given}
    pairs = [_pair(arc) for arc in _listed(arcs)]
    for name in [*map(_name, getattr(arcs, "nodes", ())), *(name for p in pairs for name in p)]:
        if name not in parents:
            raise FactorGraphError(
                f"variable {name!r} has no column among {listed(list(columns))}; if it is hidden, "
                "say how many states it has, with states= or --hidden"
            )
    for parent, child in pairs:
        parents[child][parent] = None
    for name in given.keys() - columns.keys() - {name for pair in pairs for name in pair}:
        raise FactorGraphError(f"variable {name!r} has states, but neither a column nor an arc")
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(map(repr, error.args[1]))
        raise FactorGraphError(f"the arcs have a cycle: {cycle}") from None
    graph = FactorGraph()
    for name in parents:
        own = given[name] if name in given else _states_in(columns[name], name)
        is_list = hasattr(own, "__iter__") and not isinstance(own, str | set | frozenset)
        graph.add_variable(name, list(map(name_of_cell, own)) if is_list else own)
    scopes = [graph.ids([*own, name]) for name, own in parents.items()]
    shapes = [graph.n_states[scope].tolist() for scope in scopes]
    sizes = list(map(math.prod, shapes))
    if sum(sizes) > MAX_NETWORK_ENTRIES:
        worst = sizes.index(max(sizes))
        raise TooLargeError(
            f"the table of {graph.names[worst]!r} would have the shape {tuple(shapes[worst])}; "
            f"the limit is {MAX_NETWORK_ENTRIES:,} entries in all"
        )
    for scope, shape in zip(scopes, shapes, strict=True):
        graph.add_factor(scope, log_potentials=np.zeros(shape))
    return as_imported(graph)


def arcs_in(table: Any) -> list[tuple[Any, Any]]:
    """From a table with a row for each arc, as bnlearn writes one."""
    columns = {str(heading).lower(): cells for heading, cells in columns_of(table)}
    for parent, child in (("from", "to"), ("parent", "child")):
        if parent in columns and child in columns:
            return list(zip(columns[parent], columns[child], strict=True))
    raise FactorGraphError("the headings of a table of arcs should be from,to or parent,child")


def _listed(arcs: Any) -> Any:
    if hasattr(arcs, "columns"):
        return arcs_in(arcs)
    if hasattr(arcs, "is_directed"):
        if not arcs.is_directed() or getattr(arcs, "undirected_edges", None):
            raise FactorGraphError("every edge needs a direction; in pgmpy, call .to_dag()")
        return arcs.edges()
    if isinstance(arcs, str | dict) or not hasattr(arcs, "__iter__"):
        raise FactorGraphError(
            f"a network is a FactorGraph or a list of (parent, child), not {type(arcs).__name__}"
        )
    return arcs


def _pair(arc: Any) -> tuple[Name, Name]:
    if not isinstance(arc, tuple | list | np.ndarray) or len(arc) != 2:
        raise FactorGraphError(f"an arc is a pair (parent, child), not {arc!r}")
    return _name(arc[0]), _name(arc[1])


def _name(label: Any) -> Name:
    return label if isinstance(label, tuple) else str(label)


def _states_in(column: Any, name: Name) -> list[str]:
    found = found_states(column, name)
    if not found:
        raise FactorGraphError(f"column {name!r} is empty, so say how many states it has")
    check_discrete(found, f"column {name!r}")
    if alike := look_alikes(found):
        warn(f"{listed(alike)} are different states of {name!r}; if they are one, spell them alike")
    return found

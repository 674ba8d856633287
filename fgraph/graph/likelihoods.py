"""Soft evidence, which becomes unary factors after the graph's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.graph.builder import Builder
from fgraph.graph.labels import aligned
from fgraph.graph.model import Model, Structure, split_by, stacked
from fgraph.graph.tables import GivenTable, given_table


def with_likelihoods(model: Model, given: list[tuple[Array, Any]]) -> Model:
    """`given` pairs arrays of variables with their likelihoods."""
    if model.structure.parts:
        raise FactorGraphError("give soft evidence to the parts of a union before joining them")
    builder, changes = Builder(model), []
    for variables, likelihoods in given:
        logs, ids = _logs(model.structure, variables, likelihoods), variables.ravel()
        model = model.with_rows(len(logs)) if logs.ndim == 3 else model
        for same in split_by(np.arange(len(ids)), model.structure.n_states[ids]):
            count = model.structure.n_states[ids[same[0]]]
            blank = GivenTable("log_potentials", np.zeros(count))
            factors = builder.add_factors(ids[same, None], blank)
            changes.append((factors, stacked(logs[..., same, :count]), np.arange(len(same))))
    grown = builder.snapshot()
    return grown._replace(values=grown.values.replaced(changes), n_rows=model.n_rows)


def _logs(structure: Structure, variables: Array, likelihoods: Any) -> Array:
    """Shaped (variables, most states), after an axis of rows if they have one."""
    if isinstance(likelihoods, Mapping):
        likelihoods = _by_state(structure, variables, likelihoods)
    try:
        given = given_table(likelihoods, None, None)
        logs = given.logs()
    except FactorGraphError as error:
        raise FactorGraphError(str(error).replace("potentials", "likelihoods", 1)) from None
    if variables.size == 0:
        return np.empty((0, 0))
    shape = (*variables.shape, int(structure.n_states[variables].max()))
    rows = logs.shape[:1] if logs.ndim > len(shape) else ()
    if given.labelled is not None:
        scopes = variables[..., None]
        logs = aligned(logs, likelihoods, structure.names, structure.n_states, scopes, bool(rows))
    if logs.shape not in (shape[-1:], rows + shape):
        raise FactorGraphError(
            f"likelihoods must have shape {shape}, perhaps after an axis of rows, not {logs.shape}"
        )
    return np.broadcast_to(logs, rows + shape).reshape(*rows, variables.size, shape[-1])


def _by_state(structure: Structure, variables: Array, likelihoods: Mapping[Any, Any]) -> list[Any]:
    if variables.size != 1:
        raise FactorGraphError("likelihoods by the states' names are for one variable at a time")
    states = structure.names.states(variables.item(), structure.n_states.item(variables.item()))
    found = {states.of_evidence(state): value for state, value in likelihoods.items()}
    if not len(found) == len(likelihoods) == states.count:
        raise FactorGraphError(f"variable {states.label!r} needs one likelihood for each state")
    return [found[state] for state in range(states.count)]

"""A graph as a Bayesian network, which is how BIF, XMLBIF, Hugin and pgmpy need it."""

from typing import NamedTuple

import numpy as np

from fgraph._native import storage
from fgraph._support.types import Array, FilePath
from fgraph.errors import FormatError
from fgraph.graph.model import Model
from fgraph.graph.network import NotANetworkError, check_conditional, families_of
from fgraph.io.plain import pieces, plain
from fgraph.io.records import Field, records


class Network(NamedTuple):
    """Each list has an entry per variable."""

    names: list[str]
    states: list[tuple[str, ...]]
    parents: list[list[int]]
    tables: list[Array]  # an axis per parent, then the variable's own

    def rows(self, between: bytes) -> list[list[str]]:
        """Each table as text, with a string for each state of the parents."""
        widths = np.fromiter(map(len, self.states), int)
        n_rows = np.array([table.size for table in self.tables], int) // widths
        numbers = np.concatenate([np.empty(0), *self.tables], axis=None)
        text = records(n_rows.sum(), Field(numbers, np.repeat(widths, n_rows), between=between))
        return pieces(text.decode().split("\n"), storage.starts(n_rows))


def network_of(model: Model, path: FilePath) -> Network:
    """The model as a Bayesian network, whichever way its tables' axes are ordered."""
    if model.allowed is not None and not model.allowed.all():
        raise FormatError(f"{path}: a Bayesian network cannot hold evidence")
    structure, names = model.structure, model.structure.names
    labels = [str(names.name_of.get(v, f"x{v}")) for v in range(names.count)]
    if len(set(labels)) < len(labels):
        raise FormatError(f"{path}: two variables would be written with the same name")
    try:
        families = families_of(structure)
        found = plain(model, path)
        check_conditional(model, families)
    except NotANetworkError as error:
        raise FormatError(f"{path}: {error}") from None
    potentials = found.tables._replace(data=found.potentials(path))
    parents, tables = np.empty(len(labels), object), np.empty(len(labels), object)
    for factors, axis in families.groups():
        stack = potentials.take(factors).data.reshape(-1, *structure.table_shape(factors[:1]))
        others = np.delete(structure.scopes_of(factors), axis, axis=1)
        parents[families.child_of[factors]] = np.fromiter(others.tolist(), object)
        tables[families.child_of[factors]] = np.fromiter(np.moveaxis(stack, 1 + axis, -1), object)
    counts = structure.n_states.tolist()
    states = [names.states_of.get(v) or tuple(map(str, range(k))) for v, k in enumerate(counts)]
    return Network(labels, states, parents.tolist(), tables.tolist())

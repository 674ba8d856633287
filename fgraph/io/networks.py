"""What the readers of BIF, XMLBIF and Hugin files share."""

import graphlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fgraph._native import storage, text
from fgraph._support.limits import MAX_STATES, MAX_TABLE, MAX_TABLE_ARITY
from fgraph._support.types import Array, Name
from fgraph.errors import FormatError
from fgraph.graph.model import Model, Tables
from fgraph.graph.names import Names
from fgraph.graph.network import ROUNDING
from fgraph.io.plain import Plain

_HALF_A_PERCENT = 0.005 + 1e-12  # how far an entry that is printed with two decimals may be off
_MOST_ROUNDED = 6  # entries of a row that may all be off the same way


class NetworkReader:
    """Collects what a parser finds. A `place` is whatever `error` needs to point into the file."""

    def __init__(self, error: Callable[[Any, str], FormatError]) -> None:
        self.error = error
        self.id_of: dict[str, int] = {}
        self.names: list[str] = []
        self.states: list[tuple[str, ...]] = []
        self.places: list[Any] = []
        self.tables: dict[int, tuple[Any, ...]] = {}  # a scope, its entries and their place

    def add_variable(self, place: Any, name: str, states: list[str]) -> None:
        if name in self.id_of:
            raise self.error(place, f"variable {name!r} is declared twice")
        if not 1 <= len(states) <= MAX_STATES or len(set(states)) < len(states):
            raise self.error(place, f"variable {name!r} needs a list of distinct states")
        self.id_of[name] = len(self.names)
        self.names.append(name)
        self.states.append(tuple(states))
        self.places.append(place)

    def family(self, place: Any, child: str, parents: list[str]) -> tuple[list[int], list[int]]:
        """The scope of a conditional table, with the child last, and its shape."""
        try:
            scope = [self.id_of[name] for name in (*parents, child)]
        except KeyError as error:
            raise self.error(place, f"variable {error.args[0]!r} is not declared") from None
        shape = [len(self.states[v]) for v in scope]
        if len(set(scope)) < len(scope) or scope[-1] in self.tables:
            raise self.error(
                place, f"the table of {child!r} repeats a variable or an earlier table"
            )
        if len(scope) > MAX_TABLE_ARITY or math.prod(shape) > MAX_TABLE:
            raise self.error(place, f"the table of {child!r} is past the limit on size")
        return scope, shape

    def numbers(self, place: Any, words: str, count: int, hint: str = "") -> Array:
        numbers = text.read_numbers(words)
        if len(numbers) != count:
            raise self.error(place, f"expected {count} probabilities, found {len(numbers)}{hint}")
        return numbers

    def add_table(self, place: Any, scope: list[int], probabilities: Array) -> None:
        self.tables[scope[-1]] = scope, probabilities.ravel(), place

    def model(self, place: Any, has_proportions: bool = False) -> Model:
        """Factor `v` is the table of variable `v`. Rows sum to 1, unless they are proportions."""
        n = len(self.names)
        if len(self.tables) < n:
            v = next(v for v in range(n) if v not in self.tables)
            raise self.error(self.places[v], f"variable {self.names[v]!r} has no table")
        scopes, tables, places = ([self.tables[v][i] for v in range(n)] for i in range(3))
        n_states, sizes = (np.fromiter(map(len, each), int) for each in (self.states, tables))
        start, logs = storage.starts(sizes), np.concatenate([np.empty(0), *tables])
        widths = np.repeat(n_states, sizes // n_states)
        row_start = storage.starts(widths)[:-1]
        with np.errstate(over="ignore", invalid="ignore"):
            totals = np.add.reduceat(logs, row_start)
        errors = np.abs(totals - 1)
        if (scales := (errors > ROUNDING) & (totals > 0) & (totals < np.inf)).any():
            logs /= np.repeat(np.where(scales, totals, 1), widths)
        bad = storage.to_log_potentials(logs, "potentials", logs)
        if bad >= 0:
            v = int(np.searchsorted(start, bad, side="right")) - 1
            raise self.error(
                places[v],
                f"the table of {self.names[v]!r} has an entry that is negative or not a number",
            )
        is_far = errors > _HALF_A_PERCENT * np.minimum(widths, _MOST_ROUNDED)
        if is_far.any() and not has_proportions:
            v = int(np.searchsorted(start, row_start[is_far.argmax()], side="right")) - 1
            row = self._row_name(scopes[v], (row_start[is_far.argmax()] - start[v]) // n_states[v])
            raise self.error(places[v], f"{row} sum to {totals[is_far.argmax()]:.6g}, not 1")
        flat = np.array([v for scope in scopes for v in scope], int)
        self._refuse_a_cycle(scopes, flat, places)
        name_of: dict[int, Name] = dict(enumerate(self.names))
        if len(set(self.names)) < n:
            raise self.error(place, "two variables have the same name")
        found = Plain(
            n_states,
            np.fromiter(map(len, scopes), int),
            flat,
            Tables(logs, start),
        )
        id_of = {name: v for v, name in name_of.items()}
        return found.model(Names(n, id_of, name_of, dict(enumerate(self.states))))

    def _row_name(self, scope: list[int], row: int) -> str:
        *parents, child = scope
        at = np.unravel_index(row, [len(self.states[v]) for v in parents])
        given = [f"{self.names[v]} = {self.states[v][i]}" for v, i in zip(parents, at, strict=True)]
        return (
            f"the probabilities of {self.names[child]!r}{' given ' * bool(given)}{', '.join(given)}"
        )

    def _refuse_a_cycle(self, scopes: list[list[int]], flat: Array, places: list[Any]) -> None:
        uses = np.bincount(
            flat, minlength=len(scopes)
        ).tolist()  # its own table, and its children's
        leaves = [v for v, count in enumerate(uses) if count == 1]
        for leaf in leaves:  # several times as quick as graphlib, which is left to name the cycle
            for v in scopes[leaf]:
                uses[v] -= 1
                if uses[v] == 1:
                    leaves.append(v)
        if len(leaves) == len(scopes):
            return
        try:
            graphlib.TopologicalSorter({scope[-1]: scope[:-1] for scope in scopes}).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            arrows = " -> ".join(
                [repr(self.names[v]) for v in cycle[:10]] + ["..."] * (len(cycle) > 10)
            )
            raise self.error(places[cycle[0]], f"the network has a cycle: {arrows}") from None


def blanked(match: Any) -> str:
    """Keeps a quoted string, and turns a comment into as many spaces, so that positions hold."""
    found: str = match[0]
    return found if found[0] == '"' else " " * len(found)

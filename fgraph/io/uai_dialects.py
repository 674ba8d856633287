"""UAI files of pyAgrum and pgmpy, whose tables are not in the order of their scopes.

A table stays as it lies, and gets the scope whose last variable really does change fastest.
"""

import re
from collections.abc import Iterator

import numpy as np

from fgraph._support.types import Array
from fgraph.graph.model import Structure, alike
from fgraph.graph.network import ROUNDING
from fgraph.io.plain import Plain
from fgraph.io.tokens import Tokens

_AGRUM_FIELD = re.compile(r"MARKOV\s+\d+ # nbr Nodes")
_AGRUM_AXES = re.compile(r"^\d+ # \{([\d, ]*)\}", re.MULTILINE)  # the fastest comes first
# A name after every scope, and then indented tables.
_AGRUM_NETWORK = re.compile(
    r"BAYES\r?\n\d+\r?\n(?:\d++ )++\r?\n\d+\r?\n(?:(?:\d++ )++  # .*+\n)++\s*+\d+\r?\n  \d"
)


def true_scope(tokens: Tokens, found: Plain) -> Array:
    if _AGRUM_FIELD.match(tokens.text):
        return _scope_in_comments(tokens, found)
    if _AGRUM_NETWORK.match(tokens.text):  # the child is fastest, and then the first parent
        return _reversed(found, kept=1)
    if tokens.word(0) == "BAYES" and _has_the_child_slowest(found):  # pgmpy
        return _reversed(found, kept=0)
    return found.scope


def _scope_in_comments(tokens: Tokens, found: Plain) -> Array:
    axes = [[*map(int, re.findall(r"\d{1,9}", a))] for a in _AGRUM_AXES.findall(tokens.text)]
    scopes = np.split(found.scope, found.arity.cumsum())[:-1]
    if list(map(sorted, axes)) != [sorted(scope.tolist()) for scope in scopes]:
        raise tokens.error(0, "pyAgrum's comments, which order each table, do not fit the scopes")
    return np.array([v for own in axes for v in reversed(own)], int)


def _reversed(found: Plain, kept: int) -> Array:
    """Each scope backwards, but for its last `kept` variables."""
    end, at = np.repeat(found.arity.cumsum(), found.arity), np.arange(len(found.scope))
    start = end - np.repeat(found.arity, found.arity)
    scope: Array = found.scope[np.where(at < end - kept, start + end - kept - 1 - at, at)]
    return scope


def _first_then_all(structure: Structure, factors: Array) -> Iterator[Array]:
    """Groups of one shape. The first table alone usually settles the matter, and costs nothing."""
    yield from factors[:1, None]
    yield from alike(structure, factors)


def _has_the_child_slowest(found: Plain) -> bool:
    """Whether all the tables are conditional distributions in that order, and only in that."""
    structure, is_standard = found.model().structure, True
    conditionals = np.flatnonzero(found.arity > 1)
    for same in _first_then_all(structure, conditionals):
        k = structure.table_shape(same[:1])[-1]
        with np.errstate(over="ignore"):
            tables = np.exp(found.tables.take(same).data).reshape(len(same), k, -1)
            if np.abs(tables.sum(axis=1) - 1).max() > k * ROUNDING:
                return False
            is_standard &= np.abs(tables.reshape(-1, k).sum(axis=1) - 1).max() <= k * ROUNDING
    return not is_standard

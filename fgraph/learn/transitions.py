"""Pairs of labels that may not be neighbours, and those that BIO tags rule out."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError, ZeroProbabilityError
from fgraph.learn.labels import is_label
from fgraph.learn.samples import JoinedSamples, as_list, error_at

_CHUNK_TAG = re.compile(r"O|([BIMELSU])(?:-(.+))?", re.DOTALL)
_OPEN, _CONTINUING, _CLOSING, _ALONE = {*"BIM"}, {*"IMEL"}, {*"EL"}, {*"OSU"}


class Transitions(NamedTuple):
    """What is allowed. A first node is one that no edge leads to, and no edge leaves a last one."""

    pairs: Array  # (states, states)
    ends: Array  # (2, states): at a first node, and at a last one

    @classmethod
    def without(
        cls, forbidden: Any, classes: Array, n_states: int, is_symmetric: bool
    ) -> "Transitions | None":
        """In a forbidden pair of labels, None stands for the start or the end."""
        if not (listed := listed_pairs(forbidden)):
            return None
        state_of = {None: n_states} | {label: k for k, label in enumerate(classes.tolist())}
        allowed = np.ones((n_states + 1, n_states + 1), bool)
        for pair in listed:
            if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
                raise FactorGraphError(f"forbidden must list pairs of labels, not {pair!r}")
            for label in pair:
                if not (label is None or (is_label(label) and label in state_of)):
                    raise FactorGraphError(
                        f"forbidden names {label!r}, which is no class; if it merely does not "
                        "occur, list all the labels in classes="
                    )
            allowed[state_of[pair[0]], state_of[pair[1]]] = False
        pairs, ends = allowed[:-1, :-1], np.stack([allowed[-1, :-1], allowed[:-1, -1]])
        if is_symmetric and not ends.all():
            raise FactorGraphError("a symmetric model has no start or end to forbid a label at")
        return cls(pairs & pairs.T if is_symmetric else pairs, ends)

    def check(self, samples: JoinedSamples, states: Array, classes: Array) -> None:
        """Refuses labels that break them. A node's state is -1 if it is not known."""
        names, (first, second) = classes.tolist(), states[samples.edges.T]
        is_broken = (first >= 0) & (second >= 0) & ~self.pairs[first, second]
        nodes, possible = at_ends(self.ends, samples)
        is_misplaced = (states[nodes] >= 0) & ~possible[np.arange(len(nodes)), states[nodes]]
        if is_broken.any():
            edge = is_broken.argmax()
            node, place = samples.edges[edge, 1], f"after {names[first[edge]]!r}"
        elif is_misplaced.any():
            node, place = nodes[is_misplaced.argmax()], "at the start or the end"
        else:
            return
        cause = f"has the label {names[states[node]]!r}, which is forbidden {place}"
        raise ZeroProbabilityError(*error_at(node, samples.node_start, "node", cause).args)


def listed_pairs(forbidden: Any) -> list[Any]:
    if isinstance(forbidden, Iterator):  # a second fit would find it empty
        raise FactorGraphError("forbidden can be read only once; pass a list of the pairs")
    return [] if forbidden is None else as_list(forbidden, "forbidden")


def at_ends(ends: Array, samples: JoinedSamples) -> tuple[Array, Array]:
    """The first and the last nodes, and the states that `ends` allows each of them."""
    has_edge = np.zeros((2, samples.node_start[-1], 1), bool)
    has_edge[0, samples.edges[:, 1]] = has_edge[1, samples.edges[:, 0]] = True
    nodes = np.flatnonzero(~has_edge.all(axis=0))
    return nodes, (has_edge[0, nodes] | ends[0]) & (has_edge[1, nodes] | ends[1])


def logs_of(allowed: Array) -> Array:
    return np.where(allowed, 0, -np.inf)


def against_chunking(classes: list[Any]) -> list[tuple[Any, Any]]:
    """The transitions that would break a chunk, in BIO, BIOES, BILOU or BMES tags."""
    tags: dict[Any, tuple[str, str | None]] = {}
    for label in classes:
        if not (found := isinstance(label, str) and _CHUNK_TAG.fullmatch(label)):
            raise FactorGraphError(f"the label {label!r} is no BIO tag, such as 'B-NP' or 'O'")
        tags[label] = found[1] or "O", found[2]
    roles = {role for role, _ in tags.values()}
    must_close = bool(roles & _CLOSING)
    if not roles & (_ALONE if must_close else {*_ALONE, "B"}):
        raise FactorGraphError("none of the BIO tags could label a sequence of one item")
    tags[None], forbidden = ("O", None), []
    for (a, (first, kind)), (b, (second, other)) in itertools.product(tags.items(), repeat=2):
        if second in _CONTINUING:
            is_valid = first in _OPEN and kind == other
        else:
            is_valid = not (must_close and first in _OPEN)
        if not is_valid:
            forbidden.append((a, b))
    return forbidden

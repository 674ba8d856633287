"""What a finished search leaves behind: a circuit that gives marginals and samples."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fgraph._native.counting import Search, chances_given, draw
from fgraph._support.types import Array
from fgraph.graph.model import Structure
from fgraph.graph.tables import weighted_sum
from fgraph.solvers.base import State
from fgraph.solvers.counting.formula import Formula

_STATES_AT_ONCE = 2**22


@dataclass
class Circuit(State):
    """`core/counting/circuit.pxi` explains the first three arrays."""

    branches: Array
    node_start: Array
    chance: Array
    formula: Formula
    structure: Structure  # of the query

    @classmethod
    def of(
        cls, search: Search, counts: list[tuple[float, int]], formula: Formula, structure: Structure
    ) -> "Circuit":
        """The mixture of the search's `counts`, each in proportion to its value."""
        logs, nodes = zip(*counts, strict=True)
        shares = np.exp(np.array(logs) - max(logs))
        branches, node_start = search.take_circuit(nodes, shares / shares.sum())
        return cls(branches, node_start, formula.unbound_chance, formula, structure)

    def marginals(self) -> Array:
        literals = self.formula.state_literals[: self.structure.state_start[-1]]
        found: Array = chances_given(self, None)[literals].clip(max=1)
        return found

    def samples(self, n: int, rng: np.random.Generator) -> Array:
        start = self.structure.state_start
        states, step = (
            np.empty((n, len(start) - 1), np.int32),
            _STATES_AT_ONCE // (start[-1] + 1) + 1,
        )
        for first in range(0, n, step):
            phases = draw(self, min(step, n - first), int(rng.integers(2**63)))
            states[first : first + step] = self.formula.states(phases, start)
        return states

    def factor_marginals(
        self, factors: Array, shape: tuple[int, ...], weights: Array | None
    ) -> Array:
        """One pass gives every literal's chance together with a few others."""
        literals = self.formula.state_literals
        firsts = self.structure.state_start[self.structure.scopes_of(factors)]
        places = defaultdict(list)
        for states in np.ndindex(shape[:-1]):
            for i, given in enumerate(literals[firsts[:, :-1] + states].tolist()):
                places[frozenset(given)].append((i, *states))
        tables = np.empty((len(factors), *shape))
        for given, own in places.items():
            allowed = np.ones(len(self.chance), bool)
            allowed[[literal ^ 1 for literal in given]] = False
            index = tuple(np.array(own).T)
            lasts = literals[firsts[index[0], -1:] + np.arange(shape[-1])]
            tables[index] = chances_given(self, allowed)[lasts]
        return weighted_sum(tables[None], weights)

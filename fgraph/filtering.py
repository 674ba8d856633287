"""Following a dynamic graph as its observations arrive."""

from typing import Any

import numpy as np

from fgraph._native import storage
from fgraph._support.limits import MAX_TABLE_ARITY
from fgraph._support.machine import within_memory
from fgraph._support.types import Array, Evidence
from fgraph.errors import FactorGraphError, TooLargeError
from fgraph.graph.dynamic import Steps, steps_of
from fgraph.graph.factor_graph import FactorGraph, compact_model_of, from_model, model_of
from fgraph.graph.model import Model, Structure, Values
from fgraph.graph.observed import observe
from fgraph.inference import log_partition, marginals
from fgraph.results import Marginals
from fgraph.solvers.exact.junction_tree import JunctionTree

_MOST_CARRIED = 2**22  # joint states
_FAINT = 1e-250  # a probability below this may have lost digits, or have become zero


class Filter:
    """The exact distribution of a dynamic graph's latest step, given all the evidence so far.

    Each step takes the same time and memory, since only the joint distribution of the variables
    that the next step depends on is kept. `copy.copy` gives a filter that goes on independently.

    graph: two time steps, as for `unroll`.
    n_steps: how many steps have been taken.
    log_likelihood: the log-probability of their evidence; log Z if the tables are not normalised.
    """

    def __init__(self, graph: FactorGraph) -> None:
        steps = steps_of(model_of(graph))
        old, n = steps.model.structure, len(steps.one.n_states)
        used = steps.place[old.scope[steps.is_later.repeat(np.diff(old.scope_start))]]
        self._carried = np.unique(used[used < n])
        shape = steps.one.n_states[self._carried]
        if shape.prod(dtype=float) > _MOST_CARRIED or len(shape) > MAX_TABLE_ARITY:
            raise TooLargeError(
                f"the {len(shape)} variables that link the steps have "
                f"{shape.prod(dtype=float):.3g} joint states; the limit is {_MOST_CARRIED:,}"
            )
        self._first, self._later = (
            _one_step(steps, self._carried, later) for later in (False, True)
        )
        self._asked = np.arange(n)
        self._belief: Array | None = None
        self.n_steps, self.log_likelihood = 0, 0.0

    @within_memory
    def step(self, evidence: Evidence | None = None, *, likelihoods: Any = None) -> Marginals:
        """Moves on by one step, and returns its marginals. Variables go by name, without the step.

        `evidence` and `likelihoods` are mappings, as for `FactorGraph.condition`. The result's
        `log_z` is what this step adds to `log_likelihood`. After an error the filter is unchanged.
        """
        graph = self._first if self._belief is None else self._later
        present = graph.n_factors - 1
        if self._belief is not None:
            graph = graph.with_values(present - 1, log_potentials=self._belief)
        graph = graph.condition({} if evidence is None else evidence, likelihoods=likelihoods)
        if graph.n_rows is not None:
            raise FactorGraphError("a filter follows one sequence, so likelihoods have no rows")
        result = marginals(graph, self._asked, solver=JunctionTree())
        self._belief = self._logs(result.factor(present), graph, result.log_z)
        self.n_steps, self.log_likelihood = self.n_steps + 1, self.log_likelihood + result.log_z
        return result

    def _logs(self, joint: Array, graph: FactorGraph, log_z: float) -> Array:
        """Later evidence can revive a state that has underflowed, so it needs its true log."""
        logs = np.log(np.maximum(joint, _FAINT), out=np.empty(joint.shape))
        if len(faint := np.argwhere(joint < _FAINT)):
            rows = observe(compact_model_of(graph).with_rows(len(faint)), self._carried, faint)
            found = log_partition(from_model(rows), solver=JunctionTree(), on_impossible="nan")
            logs[tuple(faint.T)] = found.log_z - log_z
        return logs


def _one_step(steps: Steps, carried: Array, is_later: bool) -> FactorGraph:
    """A step's variables and factors. The last factor is on the carried variables, and in a later
    step the one before it is on unnamed copies of them, which stand for the step before."""
    old, one, n = steps.model.structure, steps.one, len(steps.one.n_states)
    copied = carried if is_later else carried[:0]
    copies, new_id = n + np.arange(len(copied)), np.tile(np.arange(n), 2)
    new_id[copied] = copies
    factors = np.flatnonzero(steps.is_later == is_later)
    arity = np.diff(old.scope_start)[factors]
    scope = storage.take_ranges(new_id[steps.place[old.scope]], old.scope_start[factors], arity)
    names = one.names.copy()
    names.count += len(copies)
    structure = Structure(
        names=names,
        n_states=np.append(one.n_states, one.n_states[copied]),
        scope_start=storage.starts(arity),
        scope=scope.astype(np.int32),
        kind=old.kind[factors],
        kinds=old.kinds,
    )
    values = steps.model.values
    graph = from_model(Model(structure, Values(values.table_of[factors], values.common)))
    for variables in [copies, carried] if is_later else [carried]:
        graph.add_factor(variables, log_potentials=np.zeros(one.n_states[carried]))
    return graph

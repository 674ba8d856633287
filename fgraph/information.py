"""How much observing each variable would tell about a target."""

from collections.abc import Iterator, Mapping
from typing import Any, Unpack

import numpy as np

from fgraph._support.types import Array, Name, Variable, Variables
from fgraph.errors import FactorGraphError
from fgraph.graph.factor_graph import FactorGraph, compact_model_of
from fgraph.graph.names import Names
from fgraph.inference import Options, marginals


class Information(Mapping[Any, Any]):
    """A mapping from variables to nats. Like other results, it can be indexed by many at once.

    nats: for each variable in order of id, after an axis of rows in a batch.
    exact: whether the marginals behind them were exact.
    """

    def __init__(self, names: Names, nats: Array, exact: Any) -> None:
        self._names, self.nats, self.exact = names, nats, exact

    def __getitem__(self, variables: Variables) -> Any:
        found = self.nats[..., self._names.ids(variables)]
        return found if found.ndim else float(found)

    def __iter__(self) -> Iterator[Name | int]:
        return iter(self._names.labels())

    def __len__(self) -> int:
        return self._names.count

    def __contains__(self, variable: object) -> bool:
        return variable in self._names.labels()

    def get(self, variable: Any, default: Any = None) -> Any:
        """The value of the variable with this key in `to_dict`, or else `default`."""
        return self.to_dict().get(variable, default)

    def to_dict(self) -> dict[Name | int, Any]:
        """Each variable's value, keyed by its name or else its id."""
        return dict(self)

    def __repr__(self) -> str:
        return f"Information({self.to_dict()}, exact={self.exact})"


def mutual_information(
    graph: FactorGraph, target: Variable, **options: Unpack[Options]
) -> Information:
    """By how many nats observing each variable is expected to lower the entropy of `target`.

    The target's own value is its entropy. The options are those of `marginals`, which is run once
    for each possible state t of the target: I(X; T) = H(X) - sum over t of p(t) H(X | T = t).
    """
    structure = compact_model_of(graph).structure
    variable = np.asarray(structure.names.id(target))
    if structure.parts:
        raise FactorGraphError("mutual_information takes one graph or a batch, not a union")
    if (evidence := options.pop("evidence", None)) is not None:
        graph = graph.condition(evidence)
    if isinstance(seconds := options.get("time_limit"), int | float):
        options["time_limit"] = seconds / (1 + structure.n_states.item(variable))
    prior = marginals(graph, variable, **options)
    options["on_impossible"] = "nan"
    chances, exact, starts = prior[variable], prior.exact, structure.state_start[:-1]
    mixture = np.zeros((*chances.shape[:-1], structure.state_start[-1]))
    entropy, total = np.zeros_like(mixture), np.zeros_like(chances[..., :1])
    for state in np.flatnonzero((np.atleast_2d(chances) > 0).any(axis=0)):
        given = marginals(graph.condition(variable, states=state), **options)
        is_possible = ~np.isnan(given._probabilities).any(axis=-1, keepdims=True)
        chance = np.where(is_possible, chances[..., state, None], 0)
        probabilities = np.where(is_possible, given._probabilities, 0)
        mixture += chance * probabilities
        entropy += chance * _entropy_terms(probabilities)
        exact, total = exact & given.exact, total + chance
    total = np.where(total > 0, total, np.nan)  # an impossible row
    nats = np.add.reduceat(_entropy_terms(mixture / total) - entropy / total, starts, axis=-1)
    return Information(structure.names, np.maximum(nats, 0), exact)


def _entropy_terms(probabilities: Array) -> Array:
    terms: Array = -probabilities * np.log(np.where(probabilities > 0, probabilities, 1))
    return terms

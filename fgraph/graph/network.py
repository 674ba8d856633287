"""A graph as a Bayesian network: whose table each factor is, and interventions on that."""

from collections.abc import Iterator, Set
from typing import NamedTuple

import numpy as np

from fgraph._native import storage
from fgraph._support.types import Array, Evidence
from fgraph.errors import FactorGraphError
from fgraph.factors.kinds import Code
from fgraph.graph.model import Model, Structure, Tables, alike, split_by

ROUNDING = 1e-4  # how far from 1 a distribution that was printed with few digits may sum
GATES = (Code.OR, Code.AND, Code.NOISY_OR)  # conditional distributions of their last variable


class NotANetworkError(FactorGraphError):
    def __str__(self) -> str:
        return f"the graph is not a Bayesian network: {self.args[0]}"


class Families(NamedTuple):
    """Which factor is each variable's conditional distribution. A family is that factor's scope."""

    structure: Structure
    factor_of: Array  # per variable
    child_of: Array  # per factor
    order: Array  # of the variables, with parents before their children

    def parents(self, variable: int) -> list[int]:
        scope = self.structure.scope_of(self.factor_of[variable]).tolist()
        return [v for v in scope if v != variable]

    def depths(self) -> list[int]:
        """The arcs on the longest path to each variable."""
        found = [0] * len(self.order)
        for v in self.order.tolist():
            found[v] = max((found[parent] + 1 for parent in self.parents(v)), default=0)
        return found

    def groups(self) -> Iterator[tuple[Array, int]]:
        """Factors of one kind and shape whose children have the same axis, and that axis."""
        for shaped in alike(self.structure, np.arange(len(self.child_of))):
            axes = (self.structure.scopes_of(shaped) == self.child_of[shaped, None]).argmax(axis=1)
            for same in split_by(np.arange(len(shaped)), axes):
                yield shaped[same], int(axes[same[0]])

    def lacking(self, variable: int) -> NotANetworkError:
        return _lacking(self.structure, variable)


def families_of(structure: Structure, may_have_soft_evidence: bool = False) -> Families:
    """From the scopes alone. A variable without children is in one factor, so they peel off.

    Soft evidence is unary factors that follow the network's own.
    """
    n, start = len(structure.n_states), structure.scope_start
    if may_have_soft_evidence and (np.diff(start[n:]) == 1).all():
        start = start[: n + 1]
    members = structure.scope[: start[-1]]
    degrees, sums = np.bincount(members, minlength=n), np.zeros(n, np.int64)
    np.add.at(sums, members, np.repeat(np.arange(len(start) - 1), np.diff(start)))
    factor_of, leaves = np.full(n, -1), np.flatnonzero(degrees == 1).tolist()
    degree, total, scope, first = (a.tolist() for a in (degrees, sums, members, start))
    for v in leaves:
        if degree[v] == 1:
            factor = factor_of[v] = total[v]  # the sum of its factors' ids, of which one is left
            for u in scope[first[factor] : first[factor + 1]]:
                degree[u] -= 1
                total[u] -= factor
                if degree[u] == 1:
                    leaves.append(u)
    if (factor_of < 0).any():
        raise _lacking(structure, int(np.flatnonzero(factor_of < 0)[-1]))
    if len(start) - 1 > n:
        raise NotANetworkError("it has a constant factor")
    return Families(structure, factor_of, np.argsort(factor_of), np.array(leaves[::-1], np.intp))


def check_conditional(model: Model, families: Families) -> None:
    """Each factor must sum to 1 over its child."""
    for factors, axis in families.groups():
        arity = len(model.structure.scope_of(factors[0]))
        if model.structure.kind_of(factors[0]).code in GATES and axis == arity - 1:
            continue
        factors = factors[np.unique(model.values.table_of[factors], return_index=True)[1]]
        with np.errstate(over="ignore"):
            totals = np.exp(model.log_tables(factors)).sum(axis=axis - arity)
        errors = np.moveaxis(np.abs(totals - 1), -arity, 0).reshape(len(factors), -1)
        if errors.max(initial=0) > ROUNDING:
            raise families.lacking(families.child_of[factors[errors.max(axis=1).argmax()]])


def intervened(model: Model, actions: Evidence) -> Model:
    """Each of these variables loses its parents, and its factor allows only the given state."""
    if not hasattr(actions, "items"):
        raise FactorGraphError(f"interventions map variables to states, not {actions!r}")
    old, chosen = model.structure, dict[int, int]()
    families = families_of(old, may_have_soft_evidence=True)
    check_conditional(model, families)
    for key, value in actions.items():
        variable = old.names.id(key)
        if isinstance(value, Set) or variable in chosen:
            raise FactorGraphError(f"an intervention sets {key!r} to exactly one state")
        chosen[variable] = old.names.states(variable, old.n_states.item(variable)).of_evidence(
            value
        )
    variables = np.fromiter(chosen, np.intp)
    factors, start = families.factor_of[variables], storage.starts(old.n_states[variables])
    logs = np.full(start[-1], -np.inf)
    logs[start[:-1] + np.fromiter(chosen.values(), np.intp)] = 0
    first, arity, kind = old.scope_start[:-1].copy(), np.diff(old.scope_start), old.kind.copy()
    first[factors], arity[factors], kind[factors] = len(old.scope) + np.arange(len(factors)), 1, 0
    scope = storage.take_ranges(np.append(old.scope, variables.astype(np.int32)), first, arity)
    return model._replace(
        structure=old.changed(scope=scope, scope_start=storage.starts(arity), kind=kind),
        values=model.values.replaced([(factors, Tables(logs, start), np.arange(len(factors)))]),
    )


def _lacking(structure: Structure, variable: int) -> NotANetworkError:
    name = structure.names.name_of.get(int(variable), f"x{variable}")
    return NotANetworkError(f"{str(name)!r} has no conditional distribution")

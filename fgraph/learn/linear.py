"""A graph as a function of its weights, with the gradient of its log Z."""

import math
from collections.abc import Sequence

import numpy as np

from fgraph._model import Model, Structure, Tables, Values, split_by
from fgraph._native import storage
from fgraph._types import Array
from fgraph.graph import from_model
from fgraph.inference import marginals
from fgraph.learn.terms import FlatTerm
from fgraph.results import Marginals
from fgraph.solvers.base import Solver
from fgraph.solvers.bp import BP
from fgraph.solvers.junction_tree import JunctionTree
from fgraph.solvers.schedules import is_one_forest

_FACTORS_WORTH_A_SUM = 32  # per table; with fewer, a call for each table costs more than it saves


class LinearModel:
    """Writes the terms' tables straight into the arrays that the kernels read."""

    def __init__(self, model: Model, terms: Sequence[FlatTerm], n_weights: int) -> None:
        self.terms, self.n_weights = terms, n_weights
        changes = []
        for term in terms:
            *rows, count, size = term.shape
            tables = Tables(np.empty((*rows, count * size)), size * np.arange(count + 1))
            changes.append((term.factors, tables, term.table_of))
        values = model.values.replaced(changes)
        self._pools = []  # the common one and the one by row: what no term sets, and the starts
        for pool, n_axes in ((values.common, 2), (values.per_row, 3)):
            n_set = sum(math.prod(term.shape[-2:]) for term in terms if len(term.shape) == n_axes)
            self._pools.append(Tables(pool.data[..., : pool.start[-1] - n_set].copy(), pool.start))
        self.model = model._replace(values=Values(values.table_of, *self._pools))

    def at(self, theta: Array) -> Model:
        pools, ends, padded = [], [], np.append(theta, 0)
        for fixed in self._pools:
            pools.append(Tables(np.empty((*fixed.data.shape[:-1], fixed.start[-1])), fixed.start))
            ends.append(fixed.data.shape[-1])
            pools[-1].data[..., : ends[-1]] = fixed.data
        for term in self.terms:
            pool, size = len(term.shape) - 2, math.prod(term.shape[-2:])
            tables = pools[pool].data[..., ends[pool] : ends[pool] + size]
            term.write_tables(padded, tables.reshape(term.shape))
            ends[pool] += size
        return self.model._replace(values=Values(self.model.values.table_of, *pools))

    def zeros(self) -> list[Array]:
        """A gradient by each term's tables, for an `Expectations` to add to."""
        return [np.zeros(term.shape) for term in self.terms]

    def gradient(self, by_table: list[Array]) -> Array:
        padded = np.zeros(self.n_weights + 1)
        for term, by_entry in zip(self.terms, by_table, strict=True):
            term.add_gradient(by_entry, padded)
        return padded[:-1]

    def curvature(self, part_weights: Array) -> Array:
        padded = np.zeros(self.n_weights + 1)
        for term in self.terms:
            term.add_curvature(part_weights[parts_of(self.model.structure, term.factors)], padded)
        return padded[:-1]


class Expectations:
    """The gradient of a weighted sum of log Zs by the terms' tables, which is their marginals."""

    def __init__(self, model: Model, terms: Sequence[FlatTerm]) -> None:
        self.solver = exact_solver(model)
        self._readers = [_Reader(model.structure, term) for term in terms]

    def solve(self, model: Model, threads: int | None) -> tuple[Marginals, Array]:
        """Also returns log Z shaped (rows, parts)."""
        result = marginals(from_model(model), solver=self.solver, threads=threads)
        return result, np.reshape(result.log_z, (model.n_rows or 1, -1))

    def add(self, result: Marginals, coefficients: Array, by_table: list[Array]) -> None:
        """`coefficients` weigh each log Z, and are shaped like it."""
        for reader, total in zip(self._readers, by_table, strict=True):
            if len(reader.factors):
                reader.add(result, coefficients, total)


class _Reader:
    def __init__(self, structure: Structure, term: FlatTerm) -> None:
        self.factors, self.table_of = term.factors, term.table_of.astype(np.int64)
        self.part_of = parts_of(structure, term.factors)
        self.shape = structure.table_shape(term.factors)
        *rows, n_tables, size = term.shape
        self.sharing = []
        if len(self.shape) == 1:
            self.start = structure.state_start[structure.scope[structure.scope_start[term.factors]]]
        elif self.shape and not rows and len(self.factors) >= _FACTORS_WORTH_A_SUM * (n_tables - 1):
            self.sharing = split_by(np.arange(len(self.factors)), self.table_of)
        else:
            self.start = size * np.arange(len(self.factors))

    def add(self, result: Marginals, coefficients: Array, total: Array) -> None:
        for same in self.sharing:
            weights = coefficients.take(self.part_of[same], axis=1)
            sums = result._state.factor_marginals(self.factors[same], self.shape, weights)
            total[self.table_of[same[0]]] += sums.sum(axis=0).ravel()
        if not self.sharing:
            found = result._probabilities if len(self.shape) == 1 else result.factor(self.factors)
            rows = found.reshape(len(coefficients), -1)
            storage.add_stretches(
                total, self.table_of, rows, self.start, coefficients, self.part_of
            )


def exact_solver(model: Model) -> Solver:
    """A difference of approximate log Zs is no likelihood, so a graph too wide is refused."""
    return BP() if is_one_forest(model) else JunctionTree()


def parts_of(structure: Structure, factors: Array) -> Array:
    if structure.parts is None:
        return np.zeros(len(factors), np.int64)
    return np.searchsorted(structure.parts.factor_start[1:], factors, side="right")

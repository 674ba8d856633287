"""Log Z of any graph as a PyTorch function. Inference runs on the CPU in float64."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.graph.factor_graph import FactorGraph, model_of
from fgraph.inference import marginals
from fgraph.interop.torch.arrays import as_numpy, as_tensors, result_type, uncompiled
from fgraph.learn.expectations import exact_solver
from fgraph.learn.linear import parts_of
from fgraph.results import Marginals
from fgraph.solvers.base import Solver
from fgraph.solvers.passing.bp import BP

_SETTLED = 1e-3  # the most that a solver's messages may still change at a fixed point


@uncompiled
def log_partition(
    graph: FactorGraph,
    log_potentials: Sequence[tuple[Any, Any]],
    *,
    batch: bool = False,
    solver: Solver | None = None,
) -> Any:
    """Log Z of `graph` with new tables, shaped as by `fgraph.log_partition`.

    log_potentials: pairs of factors and a tensor, as for `with_values`: one table or one each,
        after a row axis if `batch` is set. The graph may be a union, or conditioned on rows.
    solver: by default the answer is exact, or raises `TooLargeError`. An approximate solver's
        estimate has a gradient only once it has converged; otherwise `backward` raises.
    """
    if not log_potentials:
        raise FactorGraphError("give at least one pair of factors and a tensor")
    factors, tensors = zip(*log_potentials, strict=True)
    ids = [np.asarray(own) for own in factors]
    solve = functools.partial(_solved, graph, ids, batch, solver)
    return _LogZ.apply(solve, *as_tensors(tensors))[0]


@dataclass
class _Solved:
    """The derivative of log Z by a log-potential is that entry's marginal."""

    graph: FactorGraph
    factors: list[Array]
    batch: bool
    solver: Solver
    result: Marginals

    def gradients(self, slope: Any, tensors: Sequence[Any]) -> tuple[Any, ...]:
        self._require_fixed_point()
        model, result, gradients = model_of(self.graph), self.result, []
        slopes = as_numpy(slope).reshape(*model.row_shape, -1)
        for ids, tensor in zip(self.factors, tensors, strict=True):
            weights = slopes[..., parts_of(model.structure, ids.ravel())]
            if ids.size == 0:
                found = np.zeros(tensor.shape)
            elif tensor.ndim - self.batch == len(model.structure.table_shape(ids)):
                found = result.factor_sum(ids.ravel(), weights)
            else:
                found = (result.factor(ids.ravel()).T * weights.T).T
            found = found.sum(axis=0) if model.row_shape and not self.batch and ids.size else found
            gradients.append(tensor.new_tensor(found.reshape(tensor.shape)))
        return tuple(gradients)

    def change(self, tangents: Sequence[Any]) -> Any:
        """Of log Z along a direction, in operations that PyTorch can differentiate by it."""
        self._require_fixed_point()
        model, shape = model_of(self.graph), np.shape(self.result.log_z)
        total = torch.from_numpy(np.zeros(shape)).reshape(*model.row_shape, -1)
        for ids, tangent in zip(self.factors, tangents, strict=True):
            if ids.size:
                found = total.new_tensor(self.result.factor(ids.ravel()))
                table = found.shape[len(model.row_shape) + 1 :]
                own = tangent.cpu().double().reshape(*tangent.shape[: self.batch], -1, *table)
                products = (found * own).reshape(*model.row_shape, ids.size, -1)
                parts = torch.as_tensor(parts_of(model.structure, ids.ravel()), device="cpu")
                total = total.index_add(-1, parts, products.sum(-1))
        return total.reshape(shape).to(result_type(*tangents)).to(tangents[0].device)

    def _require_fixed_point(self) -> None:
        """Elsewhere an estimate also changes through the messages, which marginals leave out."""
        result, solver = self.result, self.solver
        if np.all(result.exact):
            return
        name = type(solver).__name__
        tolerance = solver.fixed_point_tolerance() if solver else None
        if tolerance is None:
            raise NotImplementedError(
                f"the estimate of log Z by {name} has no gradient; use solver=fg.BP()"
            )
        is_settled = bool(np.all(result.converged | result.exact)) and tolerance <= _SETTLED
        if not is_settled and result._state.warm_start("messages"):
            once = BP("parallel", tol=0, max_iter=1)
            trace: Any = marginals(self.graph, solver=once, init=result, trace=True).trace
            traces = trace if model_of(self.graph).row_shape else [trace]
            is_settled = all(own.residual.max(initial=0) <= _SETTLED for own in traces)
        if not is_settled:
            raise NotImplementedError(
                f"{name} stopped before it converged, and there its estimate of log Z has no "
                f"gradient that fgraph can give; allow more iterations, with tol at most {_SETTLED}"
            )


def _solved(
    graph: FactorGraph, factors: list[Array], batch: bool, solver: Solver | None, tensors: Any
) -> _Solved:
    for ids, tensor in zip(factors, tensors, strict=True):
        graph = graph.with_values(ids, log_potentials=as_numpy(tensor), batch=batch)
    listed = np.concatenate([ids.ravel() for ids in factors])
    if np.bincount(listed.astype(int)).max(initial=0) > 1:
        raise FactorGraphError("a factor is given two tensors; add them up first")
    solver = solver or exact_solver(model_of(graph))
    return _Solved(graph, factors, batch, solver, marginals(graph, solver=solver))


class _Function(torch.autograd.Function):  # type: ignore[misc]
    """With the methods that `torch.func` asks for."""

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(*_: Any) -> Any:
        raise NotImplementedError(
            "log_partition and crf_loss do not work under vmap, jacrev or jacfwd; give them the "
            "whole batch, and use torch.func.grad, vjp or jvp"
        )


class _LogZ(_Function):
    @staticmethod
    def forward(solve: Callable[[Any], _Solved], *tensors: Any) -> Any:
        solved, dtype = solve(tensors), result_type(*tensors)
        return tensors[0].new_tensor(np.array(solved.result.log_z), dtype=dtype), solved

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.solved = output[1]
        context.save_for_backward(*inputs[1:])
        context.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(context: Any, slope: Any, _: None) -> Any:
        tensors = context.saved_tensors
        gradients = _Gradients.apply(context.solved, [own.detach() for own in tensors], slope)
        zero = _FirstOrder.apply(*tensors)
        return None, *(zero.to(own) + own for own in gradients)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> Any:
        change = context.solved.change(tangents)
        return change + _FirstOrder.apply(*context.saved_tensors).to(change), None


class _Gradients(_Function):
    """They are linear in the slope, and `torch.autograd.functional.jvp` differentiates by it."""

    @staticmethod
    def forward(solved: _Solved, tensors: list[Any], slope: Any) -> Any:
        return solved.gradients(slope, tensors)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.solved = inputs[0]

    @staticmethod
    def backward(context: Any, *tangents: Any) -> Any:
        return None, None, context.solved.change(tangents)

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        return _FirstOrder.backward(context)


class _FirstOrder(_Function):
    """A zero that stands for how marginals depend on the tables, and raises if that is asked."""

    @staticmethod
    def forward(*tensors: Any) -> Any:
        return tensors[0].new_zeros(())

    @staticmethod
    def backward(context: Any, *slopes: Any) -> Any:
        raise NotImplementedError("log_partition and crf_loss have no second derivatives")

    jvp = backward

"""A graph in which some factors take their values from tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError, ZeroProbabilityError
from fgraph.factors.kinds import DISTANCES, Code
from fgraph.graph.factor_graph import from_model, model_of
from fgraph.graph.model import Model
from fgraph.graph.names import checked_ids
from fgraph.interop.torch.arrays import require
from fgraph.solvers.tensors.logs import Tensor
from fgraph.solvers.tensors.potentials import allowed_of, pools_of, potentials_of
from fgraph.solvers.tensors.sweeps import Sweeps
from fgraph.solvers.tensors.wiring import Pools, Wiring, places_of, supported


class Inputs:
    """Ready for any tensors of the same shapes and device as `tensors`, but for their rows."""

    def __init__(
        self,
        model: Model,
        factors: Sequence[Any],
        tensors: Sequence[Tensor],
        batch: bool,
        temperature: float,
    ) -> None:
        structure, device = model.structure, tensors[0].device if tensors else torch.device("cpu")
        ids = [checked_ids(own, len(structure.kind), "factor") for own in factors]
        self.batch, self.temperature, self.model, self.device = batch, temperature, model, device
        self.n_rows, self.raises = model.n_rows, model.on_impossible == "raise"
        self.is_weight = [bool(structure.are_of(own, *DISTANCES).any()) for own in ids]
        self.has_rows = [
            batch and tensor.ndim > _table_axes(model, own)
            for own, tensor in zip(ids, tensors, strict=True)
        ]
        self.shapes = [
            tuple(own.shape[rows:]) for own, rows in zip(tensors, self.has_rows, strict=True)
        ]
        self.varies = [
            rows and len(own) != 1 for own, rows in zip(tensors, self.has_rows, strict=True)
        ]
        with torch.inference_mode(False):  # what is cached may later be needed for a gradient
            self.wiring, self.pools = self._compiled(ids)
            self.allowed = allowed_of(model, device)

    def _compiled(self, ids: list[Array]) -> tuple[Wiring, Pools]:
        """The latest is kept with the graph's values, which graphs with other evidence share."""
        cache, is_plain_sum = self.model.values.cache, self.temperature == 1
        listed = [(own.shape, own.tobytes()) for own in ids]
        key = self.device, is_plain_sum, listed, self.shapes, self.varies
        kept: tuple[Any, Wiring, Pools] | None = cache.get("tensor inputs")
        if kept is None or kept[0] != key:
            model = supported(self.model, is_plain_sum)
            if ids and np.bincount(np.concatenate(ids, axis=None)).max(initial=0) > 1:
                raise FactorGraphError("a factor is given two tensors; add them up first")
            for own in ids:
                if self.model.structure.are_of(own, Code.NOISY_OR).any():
                    raise FactorGraphError("a NoisyOr has no values to replace")
            wiring = Wiring(model.structure, self._places(model, ids), self.device)
            kept = cache["tensor inputs"] = (
                key,
                wiring,
                pools_of(model.values, self.device, torch.float64),
            )
        return kept[1:]

    def _places(self, model: Model, ids: list[Array]) -> Any:
        """Giving the graph places as values leaves all checks and orders to `with_values`."""
        values = model.values
        graph = from_model(Model(model.structure, places_of(values)))
        ends = [values.common.start[-1], values.per_row.start[-1]]
        for own, shape, varies, is_weight in zip(
            ids, self.shapes, self.varies, self.is_weight, strict=True
        ):
            places = ends[varies] + np.arange(math.prod(shape)).reshape(shape)
            ends[varies] += places.size
            given: Any = {
                "weight" if is_weight else "log_potentials": ~places if varies else places
            }
            try:
                graph = graph.with_values(own, **given)
            except FactorGraphError as error:
                hint = (
                    ". With batch=True, that follows an axis of rows, or of length 1" * self.batch
                )
                raise FactorGraphError(f"{error}{hint * ('shape' in str(error))}") from None
        return model_of(graph).values

    def fit(self, tensors: Sequence[Tensor]) -> bool:
        return len(tensors) == len(self.shapes) and all(
            own.device == self.device
            and tuple(own.shape[rows:]) == shape
            and own.ndim == len(shape) + rows
            and (varies or not rows or len(own) == 1)
            for own, shape, rows, varies in zip(
                tensors, self.shapes, self.has_rows, self.varies, strict=True
            )
        )

    def rows_of(self, tensors: Sequence[Tensor]) -> int | None:
        """The rows of the result; None if it is no batch."""
        counts = [len(own) for own, varies in zip(tensors, self.varies, strict=True) if varies]
        counts += [] if self.n_rows is None else [self.n_rows]
        if any(count != counts[0] for count in counts):
            raise FactorGraphError(f"the tensors and the graph differ in their rows: {counts}")
        return counts[0] if counts else 1 if self.batch else None

    def check(self, tensors: Sequence[Tensor]) -> None:
        for tensor, is_weight in zip(tensors, self.is_weight, strict=True):
            if is_weight:
                require(tensor > -math.inf, "a weight in a tensor must be above -inf and not NaN")
            else:
                require(tensor < math.inf, "log_potentials must be below +inf and not NaN")

    def check_possible(self, sweeps: Sweeps, messages: Tensor, log_marginals: Tensor) -> None:
        message = "the model or its evidence has probability zero"
        if self.raises and torch.compiler.is_compiling():
            require(~log_marginals.isnan(), message)
        elif self.raises and log_marginals.isnan().any():
            row = int(log_marginals.isnan().any(0).nonzero()[0])
            message += f" in row {row}" * (sweeps.n_rows > 1)
            if (culprit := int(sweeps.culprits(messages.detach())[row])) >= 0:
                name = self.model.structure.names.label(culprit)
                message += f": no state of variable {name!r} is possible"
            raise ZeroProbabilityError(message)

    def sweeps(self, tensors: Sequence[Tensor], dtype: Any, damping: float) -> Sweeps:
        """At a temperature, they are sums over the log-potentials divided by it."""
        n_rows = self.rows_of(tensors)
        n_rows = 1 if n_rows is None else n_rows
        common, per_row = [self.pools.common.to(dtype)], self.pools.per_row.to(dtype)
        by_row = [per_row if len(per_row) else per_row.new_zeros(0, n_rows)]
        for tensor, shape, varies in zip(tensors, self.shapes, self.varies, strict=True):
            if varies:
                by_row.append(tensor.to(dtype).reshape(n_rows, math.prod(shape)).T)
            else:
                common.append(tensor.to(dtype).flatten())
        pools = Pools(torch.cat(common), torch.cat(by_row))
        if self.temperature not in (0, 1):
            pools = Pools(pools.common / self.temperature, pools.per_row / self.temperature)
        potentials = potentials_of(self.wiring, pools, maximise=self.temperature == 0)
        return Sweeps(self.wiring, potentials.given(self.allowed), n_rows, damping)


def _table_axes(model: Model, factors: Array) -> int:
    """The axes of one factor's values."""
    if factors.size == 0:
        return 0
    code = model.structure.kind_of(first := factors.flat[0]).code
    return (
        len(model.structure.scope_of(first)) if code == Code.TABLE else int(code not in DISTANCES)
    )

"""Belief propagation as a differentiable function of tensors."""

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch

from fgraph._support.types import Array, Variables
from fgraph.errors import FactorGraphError
from fgraph.graph.factor_graph import FactorGraph, model_of
from fgraph.graph.model import Model
from fgraph.graph.names import is_integer
from fgraph.interop.torch.arrays import as_tensors, result_type, uncompiled
from fgraph.interop.torch.fixed_point import at_fixed_point
from fgraph.interop.torch.inputs import Inputs
from fgraph.solvers.passing.bp import BP
from fgraph.solvers.tensors.logs import Tensor
from fgraph.solvers.tensors.sweeps import quickest


class TensorMarginals:
    """What `marginals` returns. `r[variables]` gives probabilities, as a tensor.

    That is shaped `variables.shape + (K,)`, after the rows of a batch, and is zero past a
    variable's own states.
    """

    def __init__(
        self, inputs: Inputs, n_rows: int | None, logs: Tensor, log_z: Callable[[], Tensor]
    ) -> None:
        self._model, self._n_rows, self._logs, self._log_z = inputs.model, n_rows, logs, log_z

    def __getitem__(self, variables: Variables) -> Tensor:
        return self.log(variables).exp()

    @uncompiled
    def log(self, variables: Variables) -> Tensor:
        """The logs of `r[variables]`, which stay finite where the probabilities underflow."""
        return _read(self._logs, _places(self._model, variables, self._logs.device), self._n_rows)

    @property
    def log_z(self) -> Tensor:
        """The Bethe estimate of log Z. At a temperature T, it is T log sum exp(score / T)."""
        with torch.autocast(self._logs.device.type, enabled=False):
            found = self._log_z().T.to(self._logs.dtype)
        found = found if self._model.structure.parts else found[:, 0]
        return found[0] if self._n_rows is None else found


@uncompiled
def marginals(
    graph: FactorGraph,
    log_potentials: Sequence[tuple[Any, Any]] = (),
    *,
    sweeps: int | None = 20,
    damping: float = 0.5,
    temperature: float = 1.0,
    batch: bool = False,
) -> TensorMarginals:
    """Parallel belief propagation on the tensors' device, differentiable through its sweeps.

    log_potentials: pairs of factors and a tensor, as for `with_values`: one table or one each, or
        the weights of distance factors. Other factors keep the graph's values.
    sweeps: how many to run. With None, BP runs until it converges and the gradient is that of its
        fixed point, which stores no sweeps but has no derivative of its own.
    damping: the weight of the old log message, from 0 up to but not including 1.
    temperature: 1 for marginals, 0 for max-marginals normalised to sum to 1, or between.
    batch: whether the tensors start with an axis of rows. One that all rows share has length 1
        there, or is a single table without that axis.
    """
    _check_options(sweeps, damping, temperature)
    factors, tensors = _unzipped(log_potentials)
    inputs = Inputs(model_of(graph), factors, tensors, batch, temperature)
    logs, log_z = _solve(inputs, tensors, sweeps, damping)
    return TensorMarginals(inputs, inputs.rows_of(tensors), logs, log_z)


class MarginalsLayer(torch.nn.Module):  # type: ignore[misc]
    """`marginals(graph, log_potentials, ...).log(variables)` as a module, for `torch.compile`.

    The tensors in `log_potentials` only show the shapes and the device to prepare for. Call the
    module with one tensor for each of them, in the same order.
    """

    def __init__(
        self,
        graph: FactorGraph,
        log_potentials: Sequence[tuple[Any, Any]],
        variables: Variables,
        *,
        sweeps: int = 20,
        damping: float = 0.5,
        temperature: float = 1.0,
        batch: bool = False,
    ) -> None:
        super().__init__()
        _check_options(sweeps, damping, temperature)
        factors, tensors = _unzipped(log_potentials)
        self._sweeps, self._damping, self._variables = sweeps, damping, graph.ids(variables).copy()
        self._inputs_for = functools.partial(
            Inputs, model_of(graph), factors, batch=batch, temperature=temperature
        )
        self._shapes = [own.shape for own in tensors]
        self._prepare(tensors)

    @uncompiled
    def _prepare(self, tensors: Sequence[Tensor]) -> None:
        if len(tensors) != (count := len(self._shapes)):
            raise FactorGraphError(f"this layer takes {count} tensors, not {len(tensors)}")
        _check_devices(tensors)
        self._inputs, self._shapes = self._inputs_for(tensors), [own.shape for own in tensors]
        with torch.inference_mode(False):  # a later call may need them for a gradient
            self._places = _places(self._inputs.model, self._variables, self._inputs.device)

    def _apply(self, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """What `to` and `cuda` call. A compiled `forward` could not prepare for the new device."""
        blank = convert(torch.zeros((), device=self._inputs.device))
        if blank.device != self._inputs.device:
            self._prepare([blank.expand(shape) for shape in self._shapes])
        return super()._apply(convert, recurse)

    def forward(self, *tensors: Tensor) -> Tensor:
        """The logs of the marginals of `variables`."""
        if not self._inputs.fit(tensors):
            self._prepare(tensors)
        logs = _solve(self._inputs, tensors, self._sweeps, self._damping)[0]
        return _read(logs, self._places, self._inputs.rows_of(tensors))


def _check_options(sweeps: Any, damping: float, temperature: Any) -> None:
    BP(damping=damping)
    if sweeps is not None and not (is_integer(sweeps) and sweeps >= 0):
        raise FactorGraphError(f"sweeps must be an integer from 0, or None, not {sweeps!r}")
    if not (isinstance(temperature, Real) and 0 <= float(temperature) < math.inf):
        raise FactorGraphError(f"temperature must be a number from 0, not {temperature!r}")
    if sweeps is None and temperature != 1:
        raise FactorGraphError("sweeps=None needs a temperature of 1; give a number of sweeps")


def _unzipped(log_potentials: Sequence[tuple[Any, Any]]) -> tuple[list[Any], list[Tensor]]:
    pairs = list(log_potentials)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise FactorGraphError("log_potentials must be a list of pairs of factors and a tensor")
    tensors = as_tensors([tensor for _, tensor in pairs])
    _check_devices(tensors)
    return [factors for factors, _ in pairs], tensors


def _check_devices(tensors: Sequence[Tensor]) -> None:
    if len(devices := sorted({str(tensor.device) for tensor in tensors})) > 1:
        raise FactorGraphError(f"the tensors must be on one device, not on {' and '.join(devices)}")


def _solve(
    inputs: Inputs, tensors: Sequence[Tensor], count: int | None, damping: float
) -> tuple[Tensor, Callable[[], Tensor]]:
    """The log marginals of all states, shaped (states, rows), and a function that gives log Z."""
    dtype, scale = result_type(*tensors) if tensors else torch.float64, inputs.temperature or 1
    inputs.check(tensors)
    with torch.autocast(inputs.device.type, enabled=False):
        if count is None:
            logs, log_z = at_fixed_point(inputs, tensors, damping)
            return logs.to(dtype), lambda: log_z
        plain = inputs.sweeps(tensors, dtype, damping)
        quick = quickest(plain)
        messages = quick.widened(quick.advance(quick.start(), count))
        logs = plain.log_marginals(messages, scale)
        inputs.check_possible(plain, messages, logs)
    return logs, lambda: scale * plain.log_z(messages)


def _places(model: Model, variables: Variables, device: Any) -> Tensor:
    """Of the variables' states among all states; one past the last for a state that one lacks."""
    structure = model.structure
    ids: Array = structure.names.ids(variables)[..., None]
    states = np.arange(structure.n_states[ids].max(initial=0))
    places = np.where(
        states < structure.n_states[ids],
        structure.state_start[ids] + states,
        structure.state_start[-1],
    )
    return torch.from_numpy(places).to(device)


def _read(logs: Tensor, places: Tensor, n_rows: int | None) -> Tensor:
    by_row = torch.nn.functional.pad(logs.T, (0, 1), value=-math.inf)
    by_row = by_row[0] if n_rows is None else by_row
    return by_row.index_select(-1, places.flatten()).view(*by_row.shape[:-1], *places.shape)

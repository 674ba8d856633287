"""The marginals of converged belief propagation, whose gradient needs none of its sweeps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.interop.torch.arrays import as_numpy
from fgraph.interop.torch.inputs import Inputs
from fgraph.learn.fixed_point import fixed_point_gradient
from fgraph.solvers.tensors.logs import Tensor
from fgraph.solvers.tensors.sweeps import Sweeps, checked_sweeps, quickest

_TOLERANCE = 1e-13  # of a message's change, as a share of the largest belief
_MOST_SWEEPS, _STRIDE = 5000, 10
_LARGEST_RESPONSE = 0.02  # of a marginal to a nudge; more means that BP left its fixed point


def at_fixed_point(inputs: Inputs, tensors: Sequence[Tensor], damping: float) -> Any:
    """The log marginals and log Z, in float64."""
    return _FixedPoint.apply(inputs, damping, *tensors)


def _settled(plain: Sweeps, start: Tensor) -> Tensor:
    quick = quickest(plain)
    for _, messages, residual in checked_sweeps(
        quick, quick.narrowed(start), _MOST_SWEEPS, _STRIDE
    ):
        messages = quick.widened(messages)
        sizes = plain.beliefs(messages).abs().nan_to_num(0, 0).flatten()
        largest = float(sizes.max().clamp(1, 1e4)) if len(sizes) else 1
        if (residual <= _TOLERANCE * largest / (1 - plain.damping)).all():
            return messages
    raise FactorGraphError(
        f"BP did not converge in {_MOST_SWEEPS:,} sweeps, so it has no fixed point to "
        "differentiate; give more damping, or a number of sweeps"
    )


class _FixedPoint(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, inputs: Inputs, damping: float, *tensors: Tensor) -> Any:
        plain = inputs.sweeps(tensors, torch.float64, damping)
        messages = _settled(plain, plain.start())
        logs = plain.log_marginals(messages)
        inputs.check_possible(plain, messages, logs)
        context.inputs, context.damping = inputs, damping
        context.save_for_backward(messages, logs, *tensors)
        return logs, plain.log_z(messages)

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, by_logs: Tensor, by_log_z: Tensor) -> Any:
        fixed, logs, *tensors = context.saved_tensors
        chances = logs.exp().nan_to_num(0)

        def expected(nudges: Array | None, weights: Tensor = None) -> Array:
            """The estimate is stationary in the messages, so they count as constants."""
            leaves = [own.detach().double().requires_grad_() for own in tensors]
            shift = 0 if nudges is None else logs.new_tensor(nudges)
            messages = fixed
            if nudges is not None:
                plain = context.inputs.sweeps(leaves, torch.float64, context.damping).nudged(shift)
                messages = _settled(plain, fixed)
                if (
                    (plain.log_marginals(messages).exp() - chances).abs() > _LARGEST_RESPONSE
                ).any():
                    raise FactorGraphError(
                        "BP's fixed point is unstable and has no gradient; give a number of sweeps"
                    )
            with torch.enable_grad():
                plain = context.inputs.sweeps(leaves, torch.float64, context.damping).nudged(shift)
                log_z = plain.log_z(messages)
                weights = log_z.isfinite() * (1.0 if weights is None else weights)
                found = torch.autograd.grad(log_z, leaves, weights.double(), materialize_grads=True)
            return np.concatenate([as_numpy(own) for own in found], axis=None)

        slopes = torch.where(chances > 1e-290, by_logs / chances, 0)
        gradient = fixed_point_gradient(expected, as_numpy(chances), as_numpy(slopes))
        if by_log_z.any():
            gradient += expected(None, by_log_z)
        pieces = logs.new_tensor(gradient).split([own.numel() for own in tensors])
        return (
            None,
            None,
            *(p.view(own.shape).to(own) for p, own in zip(pieces, tensors, strict=True)),
        )

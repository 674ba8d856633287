"""The marginals of converged belief propagation, whose gradient needs none of its sweeps.

The messages solve m = sweep(m). With J the Jacobian of one sweep there, a loss's slopes s by the
messages are worth s + s J + s J J + ... by that sweep's result, so only one sweep is stored.

`fixed_point_gradient` would not do here. It is a finite difference, which fails for the logs of
rare states that are likely given each other, as in a cross-entropy under strong couplings.
"""

from collections.abc import Sequence
from typing import Any

import torch

from fgraph.errors import FactorGraphError
from fgraph.interop.torch.inputs import Inputs
from fgraph.solvers.tensors.logs import Tensor
from fgraph.solvers.tensors.sweeps import Sweeps, checked_sweeps, quickest

_TOLERANCE = 1e-13  # of a message's change, as a share of the largest belief
_MOST_SWEEPS, _STRIDE = 5000, 10
_LAST_TERM, _RUNAWAY = 1e-10, 1e12  # as shares of the first term of the series


def at_fixed_point(inputs: Inputs, tensors: Sequence[Tensor], damping: float) -> Any:
    """The log marginals and log Z, in float64."""
    return _FixedPoint.apply(inputs, damping, *tensors)[:2]


def _settled(plain: Sweeps) -> Tensor:
    quick = quickest(plain)
    for _, messages, residual in checked_sweeps(quick, quick.start(), _MOST_SWEEPS, _STRIDE):
        messages = quick.widened(messages)
        sizes = plain.beliefs(messages).abs().nan_to_num(0, 0).flatten()
        largest = float(sizes.max().clamp(1, 1e4)) if len(sizes) else 1
        if (residual <= _TOLERANCE * largest / (1 - plain.damping)).all():
            return messages
    raise FactorGraphError(
        f"BP did not converge in {_MOST_SWEEPS:,} sweeps, so it has no fixed point to "
        "differentiate; give more damping, or a number of sweeps"
    )


def _series(swept: Tensor, messages: Tensor, slopes: Tensor) -> Tensor:
    """A row whose slopes overflowed counts as done, so that a loss scaler gets to see its NaN."""
    total, term, first = slopes, slopes, slopes.abs().amax(0)
    for _ in range(_MOST_SWEEPS):
        size = term.abs().amax(0)
        if not (size > _LAST_TERM * first).any():
            return total
        if (size > _RUNAWAY * first).any():
            break
        (term,) = torch.autograd.grad(swept, messages, term, retain_graph=True)
        total = total + term
    raise FactorGraphError(
        "BP's fixed point is unstable and has no gradient; give a number of sweeps"
    )


class _FixedPoint(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(inputs: Inputs, damping: float, *tensors: Tensor) -> Any:
        plain = inputs.sweeps(tensors, torch.float64, damping)
        messages = _settled(plain)
        logs = plain.log_marginals(messages)
        inputs.check_possible(plain, messages, logs)
        return logs, plain.log_z(messages), messages

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.settings = inputs[:2]
        context.mark_non_differentiable(output[2])
        context.save_for_backward(output[2], *inputs[2:])

    @staticmethod
    def backward(context: Any, by_logs: Tensor, by_log_z: Tensor, _: Tensor) -> Any:
        found = _Gradients.apply(*context.settings, by_logs, by_log_z, *context.saved_tensors)
        return None, None, *found

    @staticmethod
    def jvp(*_: Any) -> Any:
        raise NotImplementedError("sweeps=None has no forward mode; give a number of sweeps")


class _Gradients(torch.autograd.Function):  # type: ignore[misc]
    """A function of its own, so that a second derivative raises instead of coming out as zero."""

    @staticmethod
    def forward(inputs: Inputs, damping: float, *given: Tensor) -> Any:
        by_logs, by_log_z, fixed, *tensors = (own.detach() for own in given)
        leaves = [own.double().detach().requires_grad_() for own in tensors]
        with torch.enable_grad():
            plain = inputs.sweeps(leaves, torch.float64, damping)
            quick = quickest(plain)
            messages = quick.narrowed(fixed).detach().requires_grad_()
            loss = (plain.log_marginals(quick.widened(messages)) * by_logs).sum()
            if len(messages):
                (slopes,) = torch.autograd.grad(loss, messages, retain_graph=True)
                swept = quick.advance(messages, 1)
                loss = loss + (swept * _series(swept, messages, slopes)).sum()
            if by_log_z.any():  # it is stationary in the messages, so they count as constants
                log_z = plain.log_z(fixed)
                loss = loss + (log_z * by_log_z)[log_z.isfinite()].sum()
            found = torch.autograd.grad(loss, leaves, materialize_grads=True)
        return tuple(own.to(like.dtype) for own, like in zip(found, tensors, strict=True))

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(*_: Any) -> Any:
        raise NotImplementedError("sweeps=None has no second derivatives; give a number of sweeps")

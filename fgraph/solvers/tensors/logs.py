"""Arithmetic on logs in which -inf is an exact zero, and no derivative is ever NaN."""

import math
from typing import Any, TypeAlias

import torch

Tensor: TypeAlias = Any  # PyTorch is optional, so its types are not checked


def peak(logs: Tensor, axis: int = 0) -> Tensor:
    """The largest entry along an axis, or 0 where all are -inf."""
    return logs.amax(axis, keepdim=True).nan_to_num(0, 0, 0)


def levelled(logs: Tensor, axis: int = 0) -> Tensor:
    """The peak must carry a gradient. Messages ignore an offset, but around a loop the rounding in
    their gradient by it would otherwise multiply with every sweep."""
    return logs - peak(logs, axis)


def total(logs: Tensor, axis: int, maximise: bool = False) -> Tensor:
    """The largest entry along an axis, or the log of the sum of the exponentials."""
    if maximise:  # for its gradient, `max` keeps only an index, and `amax` all of its input
        return logs.max(axis).values if logs.requires_grad else logs.amax(axis)
    top = logs.detach().amax(axis, keepdim=True)
    return _log_of_sum((logs - top.nan_to_num(0, 0, 0)).exp().sum(axis), top.squeeze(axis))


def total_by(logs: Tensor, owner: Tensor, count: int, maximise: bool = False) -> Tensor:
    """`total` along the first axis, over the entries of each of `count` owners."""
    empty = logs.new_full((count, *logs.shape[1:]), -math.inf)
    places = owner.view(-1, *[1] * (logs.ndim - 1)).expand_as(logs)
    top = empty.scatter_reduce(0, places, logs if maximise else logs.detach(), "amax")
    if maximise:
        return top
    terms = (logs - top.nan_to_num(0, 0, 0).index_select(0, owner)).exp()
    return _log_of_sum(torch.zeros_like(top).index_add(0, owner, terms), top)


def _log_of_sum(terms: Tensor, top: Tensor) -> Tensor:
    """The largest term is 1, so a smaller sum is 0, and then `top` is -inf already."""
    return terms.clamp(min=0.5).log() + top


def plus(first: Tensor, second: Tensor, maximise: bool = False) -> Tensor:
    return total(torch.stack(torch.broadcast_tensors(first, second)), 0, maximise)


def padded(logs: Tensor, before: int, after: int) -> Tensor:
    """With impossible states at both ends of the first axis."""
    widths = [0, 0] * (logs.ndim - 1) + [before, after]
    return torch.nn.functional.pad(logs, widths, value=-math.inf)


def room(dtype: Any) -> float:
    """The widest span of logs whose probabilities, and their derivatives, cannot underflow."""
    return 200.0 if dtype == torch.float64 else 30.0


def floor(dtype: Any) -> float:
    """Finite messages stay above this. Around a loop of constraints they would overflow."""
    return -1e280 if dtype == torch.float64 else -1e28


def is_mild(logs: Tensor) -> bool:
    """Whether no entry is far below 0. A compiled function cannot look, so it assumes the worst."""
    return not torch.compiler.is_compiling() and bool((logs >= -room(logs.dtype)).all())

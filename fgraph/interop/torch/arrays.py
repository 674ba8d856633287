"""What the PyTorch layers share: conversions, and how they meet `torch.compile`."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch

from fgraph.errors import FactorGraphError

_P = ParamSpec("_P")
_R = TypeVar("_R")

UNLABELLED = (-1, -100)  # ours, and PyTorch's `ignore_index`


def as_tensor(values: Any, device: Any = None) -> Any:
    """A tensor stays where it is."""
    is_tensor = isinstance(values, torch.Tensor)
    return values if is_tensor else torch.tensor(np.asarray(values), device=device)


def as_tensors(values: Sequence[Any]) -> list[Any]:
    """Arrays and numbers go to the device of the first tensor among them."""
    device = next((own.device for own in values if isinstance(own, torch.Tensor)), None)
    return [as_tensor(own, device) for own in values]


def result_type(*tensors: Any) -> Any:
    """Half precision holds log Z to three digits at best, and float16 only up to 65,504."""
    return functools.reduce(torch.promote_types, (own.dtype for own in tensors), torch.float32)


def as_numpy(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    values = values.cpu().double() if values.is_floating_point() else values
    try:
        return values.numpy(force=True)
    except RuntimeError:  # under torch.func, a tensor has no memory of its own
        return np.reshape(values.tolist(), values.shape)


def uncompiled(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Runs outside `torch.compile`, without the seconds that it takes to import the compiler."""
    hidden: Callable[_P, _R] = torch._disable_dynamo(function)  # which imports it when called

    @functools.wraps(function)
    def run(*arguments: _P.args, **options: _P.kwargs) -> _R:
        may_compile = torch.compiler.is_compiling() or "torch._dynamo" in sys.modules
        return (hidden if may_compile else function)(*arguments, **options)

    return run


def require(condition: Any, message: str, error: type[Exception] = FactorGraphError) -> None:
    """`condition` is a tensor. Compiled code cannot branch on one, so it raises a RuntimeError."""
    if torch.compiler.is_compiling():
        torch._assert_async(condition.all(), message)
    elif not condition.all():
        raise error(message)

"""The functions of `tensors/logs.py`, for use inside kernels."""

import triton
import triton.language as tl

ZERO = tl.constexpr(float("-inf"))


@triton.jit
def finite(logs: tl.tensor) -> tl.tensor:
    """What may be subtracted: 0 in place of -inf."""
    return tl.where(logs == ZERO, 0.0, logs)


@triton.jit
def total(logs: tl.tensor, AXIS: tl.constexpr, MAXIMISE: tl.constexpr) -> tl.tensor:
    top = tl.max(logs, AXIS)
    if not MAXIMISE:
        terms = tl.exp(logs - tl.expand_dims(finite(top), AXIS))
        top += tl.log(tl.maximum(tl.sum(terms, AXIS), 0.5))
    return top


@triton.jit
def larger(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return tl.maximum(first, second)


@triton.jit
def log_add(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    top = tl.maximum(first, second)
    return top + tl.log(1 + tl.exp(tl.minimum(first, second) - finite(top)))


@triton.jit
def plus(first: tl.tensor, second: tl.tensor, MAXIMISE: tl.constexpr) -> tl.tensor:
    return larger(first, second) if MAXIMISE else log_add(first, second)

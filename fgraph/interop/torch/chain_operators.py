"""Inference on chains as PyTorch operators, which `torch.compile` calls without looking inside."""

import functools
from typing import Any

import torch

from fgraph.interop.torch import core_chains
from fgraph.solvers.tensors import chains, fused
from fgraph.solvers.tensors.logs import Tensor

_LIBRARY = torch.library.Library("fgraph", "DEF")
_ARGUMENTS = "Tensor unaries, Tensor transitions, Tensor mask"


def _run(name: str, unaries: Tensor, *others: Tensor) -> Any:
    back_end: Any = core_chains if unaries.device.type == "cpu" and len(unaries) else chains
    fits = 0 < unaries.numel() <= fused.MOST_ENTRIES and unaries.shape[2] <= fused.MOST_STATES
    if fits and fused.is_wanted(unaries):
        from fgraph.solvers.tensors.fused import chains as back_end
    with torch.autocast(unaries.device.type, enabled=False):
        found = getattr(back_end, name)(unaries, *others)
    return (
        tuple(own.contiguous() for own in found) if isinstance(found, tuple) else found.contiguous()
    )


def _operator(name: str, signature: str, shapes: Any) -> Any:
    _LIBRARY.define(f"chain_{name}{signature}")
    _LIBRARY.impl(f"chain_{name}", functools.partial(_run, name), "CompositeExplicitAutograd")
    _LIBRARY.impl(f"chain_{name}", shapes, "Meta")
    return getattr(torch.ops.fgraph, f"chain_{name}").default


_log_z = _operator(
    "log_z",
    f"({_ARGUMENTS}) -> Tensor",
    lambda unaries, *_: unaries.new_empty(unaries.shape[0], dtype=torch.float64),
)
_expectations = _operator(
    "expectations",
    f"({_ARGUMENTS}, Tensor weights) -> (Tensor, Tensor)",
    lambda unaries, transitions, *_: (
        unaries.new_empty(unaries.shape),
        unaries.new_empty(transitions.shape),
    ),
)
best_tags = _operator(
    "best_tags",
    f"({_ARGUMENTS}) -> Tensor",
    lambda unaries, *_: unaries.new_empty(unaries.shape[:2], dtype=torch.int64),
)


class LogZ(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(unaries: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
        return _log_z(unaries, transitions, mask)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.save_for_backward(*inputs)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> Any:
        unaries, transitions, mask = context.saved_tensors
        return *Expectations.apply(unaries, transitions, mask, slopes), None


class Expectations(torch.autograd.Function):  # type: ignore[misc]
    """The gradient of log Z. Its own gradient comes from the same sums in PyTorch's operations."""

    @staticmethod
    def forward(unaries: Tensor, transitions: Tensor, mask: Tensor, weights: Tensor) -> Any:
        return _expectations(unaries, transitions, mask, weights)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.save_for_backward(*inputs)

    @staticmethod
    def backward(context: Any, by_chances: Tensor, by_counts: Tensor) -> Any:
        unaries, transitions, mask, weights = context.saved_tensors

        def expected(unaries: Tensor, transitions: Tensor, weights: Tensor) -> Any:
            return chains.expectations(unaries, transitions, mask, weights)

        found = torch.func.vjp(expected, unaries, transitions, weights)[1]((by_chances, by_counts))
        return found[0], found[1], None, found[2]

"""Sweeps by the kernels, replayed as a CUDA graph."""

import copy
import math
import threading
from typing import Any

import torch
from triton import cdiv, next_power_of_2

from fgraph.factors.kinds import Code
from fgraph.solvers.tensors import fused, kinds
from fgraph.solvers.tensors.fused import sweep_kernels as kernels
from fgraph.solvers.tensors.logs import Tensor, room
from fgraph.solvers.tensors.sweeps import OddsSweeps, Sweeps

_ITEMS, _TILE = 256, 2048  # what one program takes: items, or items times states
_MOST_MULTIPLIED = 64  # states; at 128 a product spills its registers and fills shared memory
_REPLAYED = 8  # sweeps in the CUDA graph; even, so that the messages end where they began


def with_kernels(sweeps: Sweeps) -> Sweeps:
    """The same sweeps, by kernels if every block has one, and otherwise unchanged."""
    rules, entries = sweeps.potentials.rules, max(len(sweeps.index), len(sweeps.prior))
    sizes = [entries * sweeps.n_rows, *(rule.values.numel() for rule in rules)]
    if not (
        rules
        and sweeps.n_rows
        and max(sizes) <= fused.MOST_ENTRIES
        and all(map(_has_kernel, rules))
    ):
        return sweeps
    kept: _Launches | None = sweeps.wiring.cache.get("launches")
    if kept is None or kept.rules is not rules or kept.key != (sweeps.n_rows, sweeps.damping):
        kept = sweeps.wiring.cache["launches"] = _Launches(sweeps)
    found: Any = copy.copy(sweeps)
    found.advance = lambda messages, count: kept.advance(sweeps.prior, messages, count)
    return found  # type: ignore[no-any-return]


def _has_kernel(rule: kinds.Rule) -> bool:
    if isinstance(rule, kinds.Table | kinds.Distance):
        most = _MOST_MULTIPLIED if _is_product(rule) else fused.MOST_STATES
        return len(rule.shape) == 2 and max(rule.shape) <= most
    return bool(rule.kind.code == Code.PARITY)


def _is_product(rule: kinds.Rule) -> bool:
    return isinstance(rule, kinds.MildPair) and rule.values.shape[1:] == (1, 1)


class _Launches:
    """A CUDA graph holds addresses, so calls take turns with one set of buffers."""

    def __init__(self, sweeps: Sweeps) -> None:
        self.rules, self.key = sweeps.potentials.rules, (sweeps.n_rows, sweeps.damping)
        self.lock, self.graph = threading.Lock(), None
        self.messages = sweeps.start(), sweeps.start()
        self.prior, self.beliefs = (sweeps.prior.new_empty(sweeps.prior.shape) for _ in range(2))
        index, count, n_rows = sweeps.index, len(self.prior), sweeps.n_rows
        ordered, places = index.sort(stable=True)
        starts = torch.searchsorted(ordered, torch.arange(count + 1, device=index.device))
        adjacent = starts.int(), places.int(), count, n_rows
        blocks = [
            (_kernel_of(sweeps, rule), own.int())
            for rule, own in zip(self.rules, index.split(sweeps.sizes), strict=True)
        ]
        self.sweeps: list[list[Any]] = []
        for old, new in (self.messages, self.messages[::-1]):
            arguments: tuple[Any, ...] = self.beliefs, self.prior, old, *adjacent
            launches = [(kernels.sum_beliefs, count * n_rows, arguments, {"ITEMS": _ITEMS})]
            pieces = zip(
                self.rules, blocks, old.split(sweeps.sizes), new.split(sweeps.sizes), strict=True
            )
            for rule, ((kernel, values, extra, constants), states), *messages in pieces:
                strides = [
                    step * (size > 1)
                    for step, size in zip(values.stride(), values.shape, strict=True)
                ]
                sizes = rule.block.count, n_rows, float(sweeps.damping)
                arguments = self.beliefs, *messages, states, values, *sizes, *strides, *extra
                launches.append((kernel, rule.block.count * n_rows, arguments, constants))
            self.sweeps.append(launches)

    def advance(self, prior: Tensor, messages: Tensor, count: int) -> Tensor:
        with self.lock:
            self.prior.copy_(prior)
            self.messages[0].copy_(messages)
            while count >= _REPLAYED and prior.is_cuda:
                self._replay()
                count -= _REPLAYED
            self._launch(count)
            found = self.messages[count % 2].clone()
            if prior.is_cuda:  # the next caller may be on another stream
                torch.cuda.current_stream(prior.device).synchronize()
        return found

    def _launch(self, count: int) -> None:
        for sweep in range(count):
            for kernel, n_items, arguments, constants in self.sweeps[sweep % 2]:
                fused.launch(kernel, cdiv(n_items, constants["ITEMS"]), *arguments, **constants)

    def _replay(self) -> None:
        with torch.cuda.device(self.prior.device):
            if self.graph is not None:
                self.graph.replay()
                return
            self._launch(_REPLAYED)  # this compiles the kernels; the capture below runs nothing
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(
                graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"
            ):
                self._launch(_REPLAYED)
            self.graph = graph


def _kernel_of(
    sweeps: Sweeps, rule: kinds.Rule
) -> tuple[Any, Tensor, tuple[Any, ...], dict[str, Any]]:
    """A block's kernel, its values, and its own arguments and constants."""
    values, constants = rule.values.contiguous(), {"MAXIMISE": rule.maximise, "ITEMS": _ITEMS}
    if isinstance(sweeps, OddsSweeps):
        values = values if rule.maximise else values.exp()
        return kernels.send_odds, values, (), constants | {"CERTAIN": sweeps.certain}
    if isinstance(rule, kinds.Counter):
        return kernels.send_parities, values, (len(rule.shape),), constants
    way = kernels.DISTANCE if isinstance(rule, kinds.Distance) else kernels.TABLE
    states = next_power_of_2(max(*rule.shape, 2))
    if _is_product(rule) and states >= 8:
        way, values, states = kernels.PRODUCT, values.exp(), max(states, 16)  # as `dot` requires
    lowest = -2 * room(values.dtype) if rule.is_mild else -math.inf
    constants |= {"WAY": way.value, "STATES": states, "ITEMS": min(_ITEMS, _TILE // states)}
    return kernels.send_pairs, values, (*rule.shape, len(values) - 1, lowest), constants

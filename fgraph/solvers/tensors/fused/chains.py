"""The functions of `tensors/chains.py`, each in one launch with a program for each chain."""

import torch
import triton
import triton.language as tl

from fgraph.solvers.tensors import fused
from fgraph.solvers.tensors.fused.arithmetic import ZERO, finite, total
from fgraph.solvers.tensors.logs import Tensor

_LOG_Z, _EXPECTATIONS, _BEST_TAGS = (tl.constexpr(task) for task in range(3))


def log_z(unaries: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    found = unaries.new_empty(len(unaries), dtype=torch.float64)
    _launch(_LOG_Z, unaries, transitions, mask, found, found, found)
    return found


def expectations(
    unaries: Tensor, transitions: Tensor, mask: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    chances, counts = (
        unaries.new_empty(unaries.shape),
        unaries.new_empty(len(unaries), *transitions.shape),
    )
    _launch(
        _EXPECTATIONS, unaries, transitions, mask, weights.float().contiguous(), chances, counts
    )
    return chances, counts.sum(0)


def best_tags(unaries: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    found = mask.new_empty(mask.shape, dtype=torch.int64)
    _launch(_BEST_TAGS, unaries, transitions, mask, found, found, found)
    return found


def _launch(
    task: tl.constexpr, unaries: Tensor, transitions: Tensor, mask: Tensor, *others: Tensor
) -> None:
    count, length, k = unaries.shape
    totals = unaries.new_empty(1 if task == _LOG_Z else unaries.shape)
    inputs = (own.contiguous() for own in (unaries, transitions, mask.byte()))
    tags = triton.next_power_of_2(max(k, 2))
    warps = min(max(tags * tags // 1024, 1), 16)  # 32 entries of the table for each thread
    fused.launch(
        solve_chains,
        count,
        *inputs,
        totals,
        *others,
        length,
        k,
        TASK=task.value,
        TAGS=tags,
        num_warps=warps,
    )


@triton.jit
def _softmax(logs: tl.tensor) -> tl.tensor:
    terms = tl.exp(logs - tl.expand_dims(finite(tl.max(logs, 0)), 0))
    return terms / tl.expand_dims(tl.maximum(tl.sum(terms, 0), 0.5), 0)


@triton.jit
def solve_chains(
    unaries: tl.tensor, transitions: tl.tensor, mask: tl.tensor, totals: tl.tensor,
    weights: tl.tensor, out: tl.tensor, counts: tl.tensor, length: int, k: int,
    TASK: tl.constexpr, TAGS: tl.constexpr,
) -> None:  # fmt: skip
    """`totals` is scratch space. Only the expectations use `weights` and `counts`."""
    chain, tag = tl.program_id(0), tl.arange(0, TAGS)
    is_real, first = tag < k, chain * length
    entries, is_entry = tag[:, None] * k + tag[None, :], is_real[:, None] & is_real[None, :]
    table = tl.load(transitions + entries, is_entry, ZERO)
    last, removed = tl.load(unaries + first * k + tag, is_real, ZERO), tl.zeros((), tl.float64)
    for t in range(first + 1, first + length):
        peak = tl.max(last, 0)
        last, removed = last - finite(peak), removed + peak.to(tl.float64)
        if TASK != _LOG_Z:
            tl.store(totals + (t - 1) * k + tag, last, is_real)
        if tl.load(mask + t) != 0:
            own = tl.load(unaries + t * k + tag, is_real, ZERO)
            last = total(last[:, None] + table, 0, TASK == _BEST_TAGS) + own
    tl.debug_barrier()  # what follows may read another thread's totals
    if TASK == _LOG_Z:
        tl.store(out + chain, removed + total(last, 0, False).to(tl.float64))
    elif TASK == _EXPECTATIONS:
        chances = _softmax(last) * tl.load(weights + chain)
        seen = tl.zeros((TAGS, TAGS), tl.float32)
        for i in range(length - 1):
            at = first + length - 1 - i
            is_on = tl.load(mask + at) != 0
            tl.store(out + at * k + tag, tl.where(is_on, chances, 0.0), is_real)
            if is_on:
                before = tl.load(totals + (at - 1) * k + tag, is_real, ZERO)
                pairs = _softmax(before[:, None] + table) * chances[None, :]
                seen, chances = seen + pairs, tl.sum(pairs, 1)
        tl.store(out + first * k + tag, chances, is_real)
        tl.store(counts + chain.to(tl.int64) * k * k + entries, seen, is_entry)
    else:
        best, is_possible = tl.argmax(last, 0), tl.max(last, 0) > ZERO
        for i in range(length - 1):
            at = first + length - 1 - i
            is_on = tl.load(mask + at) != 0
            tl.store(out + at, tl.where(is_on & is_possible, best, -1))
            if is_on:
                before = tl.load(totals + (at - 1) * k + tag, is_real, ZERO)
                best = tl.argmax(before + tl.load(transitions + tag * k + best, is_real, ZERO), 0)
        tl.store(out + first, tl.where(is_possible, best, -1))

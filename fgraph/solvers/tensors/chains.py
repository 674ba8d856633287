"""Exact inference on a batch of chains, one position at a time.

`unaries` are shaped (chains, positions, tags), and `transitions[i, j]` scores tag j after tag i.
Positions where `mask` is off are skipped, and the first is on. With a[t] the total over the paths
that end in each tag at t, the tag before j is distributed as softmax(a[t - 1] + transitions[:, j]).
"""

import math

import torch

from fgraph.solvers.tensors.logs import Tensor, levelled, total


def _forward(unaries: Tensor, transitions: Tensor, mask: Tensor, maximise: bool) -> list[Tensor]:
    """Each position's totals, without the peaks of those before it."""
    first, *others = unaries.masked_fill(~mask[..., None], 0).unbind(1)
    totals = [first]
    for own, is_on in zip(others, mask.T[1:, :, None], strict=True):
        last = levelled(totals[-1], 1)
        totals.append(
            torch.where(is_on, total(last[..., None] + transitions, 1, maximise) + own, last)
        )
    return totals


def _softmax(logs: Tensor) -> Tensor:
    """Along the second axis; all zeros where nothing is possible."""
    terms = levelled(logs, 1).exp()
    return terms / terms.sum(1, keepdim=True).clamp(min=0.5)


def log_z(unaries: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    totals = torch.stack(_forward(unaries, transitions, mask, maximise=False))
    return totals[:-1].amax(2).sum(0, dtype=torch.float64) + total(totals[-1], 1)


def expectations(
    unaries: Tensor, transitions: Tensor, mask: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradient of `weights @ log_z` by the unaries and by the transitions."""
    totals = _forward(unaries, transitions, mask, maximise=False)
    chances = [_softmax(totals.pop()) * weights.to(unaries.dtype)[:, None]]
    counts = torch.zeros_like(transitions)
    for is_on in mask.T[1:, :, None].flip(0):
        before = _softmax(levelled(totals.pop(), 1)[..., None] + transitions)
        pairs = before * (chances[-1] * is_on)[:, None]
        counts = counts + pairs.sum(0)
        chances.append(torch.where(is_on, pairs.sum(2), chances[-1]))
    return torch.stack(chances[::-1], 1) * mask[..., None], counts


def best_tags(unaries: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    """They are -1 where the mask is off, and in a chain that has no possible path."""
    totals = _forward(unaries, transitions, mask, maximise=True)
    score, last = totals.pop().max(1)
    tags = [last]
    for is_on in mask.T[1:].flip(0):
        before = (levelled(totals.pop(), 1) + transitions.T[tags[-1]]).argmax(1)
        tags.append(torch.where(is_on, before, tags[-1]))
    return torch.stack(tags[::-1], 1).masked_fill(~mask | (score == -math.inf)[:, None], -1)

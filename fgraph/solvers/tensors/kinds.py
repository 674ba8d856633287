"""The messages of each kind of factor, from its cavities.

Both are shaped (states of all slots, nodes, rows), and each slot's cavities peak at 0. A message is
not normalised, so its total with its own cavity is the node's term of log Z.
"""

import math
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from fgraph.factors.kinds import Code, Kind
from fgraph.solvers.tensors.logs import Tensor, padded, plus, room, total, total_by
from fgraph.solvers.tensors.wiring import Block

_LARGEST_KEPT = 2**22  # entries; a larger sum over tables is computed again for its gradient


class Rule:
    """`values` are shaped (values, nodes or 1, rows or 1)."""

    is_mild = False  # whether its messages are finite, and near 0 without being normalised

    def __init__(self, block: Block, values: Tensor, maximise: bool) -> None:
        self.block, self.kind, self.shape = block, block.kind, block.shape
        self.values, self.maximise = values, maximise

    def send(self, cavities: Tensor) -> Tensor:
        raise NotImplementedError


class Table(Rule):
    def send(self, cavities: Tensor) -> Tensor:
        is_large = len(self.values) * cavities[0].numel() > _LARGEST_KEPT
        if is_large and cavities.requires_grad and not self.maximise:
            return checkpoint(self._messages, self.values, cavities, use_reentrant=False)
        return self._messages(self.values, cavities)

    def _messages(self, values: Tensor, cavities: Tensor) -> Tensor:
        tables = values.unflatten(0, self.shape)
        return torch.cat(self._halves(tables, cavities.split(self.shape)))

    def _halves(self, tables: Tensor, cavities: Any) -> list[Tensor]:
        """Each half of the axes hears from a table in which the other half is summed out."""
        if len(cavities) == 1:
            return [tables]
        half, first, second = len(cavities) // 2, tables, tables
        for cavity in cavities[half:][::-1]:
            first = total(first + cavity, -3, self.maximise)
        for cavity in cavities[:half]:
            spread = cavity.unflatten(0, (len(cavity), *[1] * (second.ndim - 3)))
            second = total(second + spread, 0, self.maximise)
        return self._halves(first, cavities[:half]) + self._halves(second, cavities[half:])


class MildTable(Table):
    """A table that has no zero and spans so little that no message can be far from 0."""

    is_mild = True

    def send(self, cavities: Tensor) -> Tensor:
        return super().send(cavities).clamp(min=-2 * room(cavities.dtype))  # for a contradiction


class MildPair(MildTable):
    """Sums as products of probabilities: for a shared table, one matrix product."""

    def __init__(self, block: Block, values: Tensor, maximise: bool) -> None:
        super().__init__(block, values, maximise)
        self.tables = values.exp().unflatten(0, self.shape)
        self.tiny = values.new_full((), torch.finfo(values.dtype).tiny)  # for a contradiction

    def send(self, cavities: Tensor) -> Tensor:
        first, second = cavities.exp().split(self.shape)
        if self.tables.shape[2] == 1:
            table = self.tables[:, :, 0]
            sums = [_product(table, second), _product(table.transpose(0, 1), first)]
        else:
            sums = [(self.tables * second).sum(1), (self.tables * first[:, None]).sum(0)]
        return torch.cat(sums).add_(self.tiny).log()


def _product(table: Tensor, chances: Tensor) -> Tensor:
    """Of a table shaped (out, in, rows or 1), and chances shaped (in, nodes, rows)."""
    if table.shape[2] == 1:
        sums = torch.mm(table[:, :, 0], chances.flatten(1))
        found = sums.view(len(table), *chances.shape[1:])
    else:
        sums = torch.bmm(table.permute(2, 0, 1), chances.permute(2, 0, 1))
        found = sums.permute(1, 2, 0)
    # If `backward` is called inside autocast, float16 would overflow. Autograd restores the
    # setting after each operation.
    if sums.grad_fn:
        device = sums.device.type
        sums.grad_fn.register_prehook(lambda _: torch.set_autocast_enabled(device, False))
    return found


def distance_logs(kind: Kind, weights: Tensor, distances: Tensor) -> Tensor:
    """The log-potentials at each of a list of distances, as `Kind.log_tables` defines them."""
    costs = distances.to(weights.dtype)[:, None, None] ** (2 if kind.code == Code.QUADRATIC else 1)
    costs = costs.clamp(max=min(kind.cap, torch.finfo(costs.dtype).max))
    kept_apart = torch.zeros_like(costs).masked_fill(costs < kind.cap, -math.inf)
    return torch.where(
        weights == -math.inf, kept_apart, torch.where(costs > 0, -weights * costs, 0)
    )


def gaps(shape: tuple[int, ...], beside: Tensor) -> Tensor:
    """The distance between each two states."""
    first, second = (torch.arange(size, device=beside.device) for size in shape)
    return (first[:, None] - second).abs()


def radius_of(kind: Kind, shape: tuple[int, ...]) -> int:
    """A distance beyond which all cost the cap."""
    reach = math.sqrt(kind.cap) if kind.code == Code.QUADRATIC else kind.cap
    return max(math.ceil(min(reach, max(shape))) - 1, 0)


class Distance(Rule):
    """`values` are the log-potentials of the distances from 0 to one past the radius.

    A state hears from those within the radius one by one, and from the rest by running totals.
    """

    def send(self, cavities: Tensor) -> Tensor:
        first, second = cavities.split(self.shape)
        return torch.cat([self._one_way(second, len(first)), self._one_way(first, len(second))])

    def _one_way(self, cavity: Tensor, n_out: int) -> Tensor:
        far = len(self.values) - 1
        wide = padded(cavity, far, far + max(n_out - len(cavity), 0))
        below, above = self._running(wide), self._running(wide.flip(0)).flip(0)
        heard = [below, *[wide] * (2 * far - 1), above]
        terms = [own[i : i + n_out] + self.values[abs(i - far)] for i, own in enumerate(heard)]
        return total(torch.stack(terms), 0, self.maximise)

    def _running(self, logs: Tensor) -> Tensor:
        if self.maximise:
            return logs.cummax(0).values
        for level in range((len(logs) - 1).bit_length()):  # `logcumsumexp` fails on -inf
            logs = plus(logs, padded(logs[: -(2**level)], 2**level, 0))
        return logs


class MildDistance(Distance):
    """Sums on probabilities, with one matrix product to add up the states at each distance."""

    is_mild = True

    def _one_way(self, cavity: Tensor, n_out: int) -> Tensor:
        far, weights, chances = len(self.values) - 1, self.values.exp(), cavity.exp()
        levels = gaps((n_out, len(cavity)), cavity).clamp(max=far)[..., None]
        sums = torch.finfo(cavity.dtype).tiny
        for level, weight in enumerate(weights):
            sums = sums + weight * _product((levels == level).to(cavity.dtype), chances)
        return sums.log()


class Sparse(Rule):
    def send(self, cavities: Tensor) -> Tensor:
        heard = cavities[self.block.entries]
        nothing = torch.zeros_like(heard[:1])
        before = torch.cat([nothing, heard[:-1]]).cumsum(0)
        after = torch.cat([heard[1:], nothing]).flip(0).cumsum(0).flip(0)
        terms = (before + after + self.values).flatten(0, 1)
        return total_by(terms, self.block.entries.flatten(), len(cavities), self.maximise)


class Counter(Rule):
    """Parity, counts and gates, which depend on a tally of their binary variables.

    Tallies are joined in pairs up a binary tree, and what the rest of the factor makes of each
    tally comes down again. Nothing is subtracted, so zeros are exact.
    """

    def send(self, cavities: Tensor) -> Tensor:
        leaves = cavities.unflatten(0, (len(self.shape), 2)).transpose(0, 1)
        if self.kind.code in (Code.PARITY, Code.COUNT):
            messages = self._tree(leaves, self.values[:, None])[0]
        elif self.kind.code == Code.AND:
            messages = self._gate(leaves.flip(0)).flip(0)
        else:
            messages = self._gate(leaves)
        return messages.transpose(0, 1).flatten(0, 1)

    def _gate(self, leaves: Tensor) -> Tensor:
        """The output's place among the inputs goes to the leak, which is a cause that is on."""
        output = leaves[:, -1:]
        on = torch.cat([leaves[1, :-1], torch.zeros_like(output[0])])
        off = torch.cat([leaves[0, :-1], torch.full_like(output[0], -math.inf)])
        if self.kind.code == Code.NOISY_OR:
            fails, fires = self.values[0::2], self.values[1::2]
            down, up = self._tree(torch.stack([plus(off, on + fails), on + fires]), output)
            down = torch.stack([down[0], plus(down[0] + fails, down[1] + fires)])
        else:
            quiet = torch.stack([on[-1:], off[-1:]])
            down, up = self._tree(torch.cat([leaves[:, :-1], quiet], 1), output)
        return torch.cat([down[:, :-1], up], 1)

    def _tree(self, leaves: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
        """The messages to the leaves, shaped (2, leaves, nodes, rows), and to the root."""
        width, count = len(leaves), leaves.shape[1]
        if count == 1:
            return padded(root, 0, width)[:width].expand_as(leaves), leaves
        if count % 2:
            none = padded(torch.zeros_like(leaves[:1, :1]), 0, width - 1)
            leaves = torch.cat([leaves, none], 1)
        result, pairs = self.block.tallies[width]
        first, second = leaves.chunk(2, 1)
        joint = padded((first[:, None] + second).flatten(0, 1), 0, 1)
        down, up = self._tree(total(joint[pairs], 1, self.maximise), root)
        down = padded(down, 0, 1)[result]
        halves = [total(down + other, 1, self.maximise) for other in (second, first)]
        return torch.cat(halves, 1)[:, :count], up

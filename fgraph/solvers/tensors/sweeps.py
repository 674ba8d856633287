"""Parallel sweeps of belief propagation, and what can be read from their messages.

    belief = prior + the variable's messages
    cavity = belief - the node's own message
    message = damping * message + (1 - damping) * rule.send(cavities)

A zero message proves a state impossible, so its cavity may be zero too.
"""

import math
from collections.abc import Iterator

import torch

from fgraph.solvers.tensors.logs import Tensor, floor, levelled, padded, peak, room, total, total_by
from fgraph.solvers.tensors.potentials import Potentials
from fgraph.solvers.tensors.wiring import Block, Wiring


def by_slot(entries: Tensor, block: Block) -> Tensor:
    """A block's flat messages or cavities, shaped (states, nodes, rows), peaking at 0 by slot."""
    shape, rest = block.shape, (block.count, entries.shape[-1])
    if len(set(shape)) == 1:
        return levelled(entries.reshape(len(shape), shape[0], *rest), 1).flatten(0, 1)
    return torch.cat([levelled(own) for own in entries.reshape(sum(shape), *rest).split(shape)])


def _gathered(beliefs: Tensor, index: Tensor) -> Tensor:
    if beliefs.shape[1] == 1:  # on the CPU, several times as quick with one axis
        return beliefs.squeeze(1).index_select(0, index).unsqueeze(1)
    return beliefs.index_select(0, index)


def _scattered(prior: Tensor, index: Tensor, messages: Tensor) -> Tensor:
    """Unlike `index_add`, this does not keep the messages for its gradient."""
    if messages.shape[1] == 1:
        return prior.squeeze(1).scatter_add(0, index, messages.squeeze(1)).unsqueeze(1)
    return prior.scatter_add(0, index[:, None].expand_as(messages), messages)


def _joined(pieces: list[Tensor]) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces)


class Sweeps:
    """Messages are logs, shaped (entries, rows) and laid out by `Wiring.states`."""

    def __init__(self, wiring: Wiring, potentials: Potentials, n_rows: int, damping: float) -> None:
        self.wiring, self.potentials, self.damping = wiring, potentials, damping
        self.dtype, self.n_rows = potentials.prior.dtype, n_rows
        self.index, self.sizes = wiring.states, wiring.sizes
        self.prior = potentials.prior.expand(-1, n_rows)
        self.prior = self.prior.double() if wiring.has_hubs else self.prior
        self.is_mild = all(rule.is_mild for rule in potentials.rules)

    def start(self) -> Tensor:
        return self.potentials.prior.new_zeros(len(self.index), self.n_rows)

    def advance(self, messages: Tensor, count: int) -> Tensor:
        for _ in range(count if self.sizes else 0):
            new = self._sent(self._cavities(messages))
            if self.is_mild and self.damping:
                new = torch.lerp(new, messages, self.damping)
            elif self.damping:  # `lerp` subtracts, which makes NaN of two zeros
                new = torch.add(new * (1 - self.damping), messages, alpha=self.damping)
            messages = new
        return messages

    def residual(self, old: Tensor, new: Tensor) -> Tensor:
        """For each row, the most that one sweep would have changed a message without damping."""
        changes = (self.normalised(new) - self.normalised(old)).abs().nan_to_num(0, math.inf)
        return changes.amax(0) / (1 - self.damping) if len(new) else new.new_zeros(self.n_rows)

    def normalised(self, messages: Tensor) -> Tensor:
        found = [by_slot(own, block).flatten(0, 1) for block, own in self._blocks(messages)]
        return _joined(found) if found else messages

    def beliefs(self, messages: Tensor) -> Tensor:
        return _scattered(self.prior, self.index, messages.to(self.prior.dtype))

    def levelled_beliefs(self, messages: Tensor) -> Tensor:
        return self._near_zero(self.beliefs(messages)).to(self.dtype)

    def log_marginals(self, messages: Tensor, scale: float = 1) -> Tensor:
        """Of beliefs times `scale`, shaped (states, rows). They are NaN if no state is possible."""
        wiring, logs = self.wiring, self.levelled_beliefs(messages) * scale
        totals = total_by(logs, wiring.owner, wiring.n_variables)
        is_lost = self._by_part(totals.detach(), wiring.parts) + self.constants() == -math.inf
        is_lost = is_lost if wiring.parts is None else is_lost[wiring.parts[wiring.owner]]
        return (logs - _gathered(totals, wiring.owner)).masked_fill(is_lost, math.nan)

    def nudged(self, logs: Tensor) -> "Sweeps":
        """With these added to the prior."""
        potentials = self.potentials._replace(prior=self.potentials.prior + logs)
        return Sweeps(self.wiring, potentials, self.n_rows, self.damping)

    def culprits(self, messages: Tensor) -> Tensor:
        """For each row, a variable that has no possible state, or -1."""
        wiring = self.wiring
        peaks = total_by(self.beliefs(messages), wiring.owner, wiring.n_variables, maximise=True)
        is_lost = padded(peaks, 0, 1) == -math.inf
        first = is_lost.byte().argmax(0)
        return first.masked_fill(first == wiring.n_variables, -1)

    def log_z(self, messages: Tensor) -> Tensor:
        """The Bethe estimate, shaped (parts, rows), in a form that is stationary in the messages:

        the sum over nodes of log sum(table * cavities), and over variables of
        (1 - degree) * log sum(belief).
        """
        wiring, beliefs = self.wiring, self.beliefs(messages)
        maximise = self.potentials.maximise
        totals = total_by(beliefs, wiring.owner, wiring.n_variables, maximise)
        beliefs = beliefs - totals.nan_to_num(0, 0, 0).index_select(0, wiring.owner)
        found = self._by_part(totals, wiring.parts)  # the rest of it is in the cavities now
        cavities = self._without(_gathered(beliefs, self.index), messages)
        for (block, own), rule in zip(self._blocks(cavities), self.potentials.rules, strict=True):
            own = own.reshape(sum(block.shape), block.count, self.n_rows)
            heard, first = by_slot(own, block), slice(block.shape[0])
            terms = total(rule.send(heard)[first] + heard[first], 0, maximise)
            terms = terms + sum(peak(slot)[0] for slot in own.split(block.shape))
            found = found + self._by_part(terms, block.parts)
        return found + self.constants()

    def constants(self) -> Tensor:
        """What the messages leave out of log Z, shaped (parts, rows)."""
        found = self.prior.new_zeros(self.wiring.n_parts, self.n_rows, dtype=torch.float64)
        for block, peaks in self.potentials.peaks:
            found = found + self._by_part(peaks[0].expand(block.count, -1), block.parts)
        return found

    def _by_part(self, terms: Tensor, parts: Tensor) -> Tensor:
        if parts is None:
            return terms.sum(0, keepdim=True, dtype=torch.float64)
        sums = terms.new_zeros(self.wiring.n_parts, terms.shape[1], dtype=torch.float64)
        return sums.index_add(0, parts, terms.double())

    def _blocks(self, entries: Tensor) -> Iterator[tuple[Block, Tensor]]:
        pieces = entries.split(self.sizes) if len(self.sizes) > 1 else [entries]
        return zip(self.wiring.blocks, pieces, strict=False)

    def _cavities(self, messages: Tensor) -> Tensor:
        beliefs = self.beliefs(messages)
        if self.wiring.has_hubs:
            beliefs = self._near_zero(beliefs).to(self.dtype)
        return self._without(_gathered(beliefs, self.index), messages)

    def _near_zero(self, beliefs: Tensor) -> Tensor:
        owner = self.wiring.owner
        peaks = total_by(beliefs.detach(), owner, self.wiring.n_variables, maximise=True)
        return beliefs - _gathered(peaks.nan_to_num(0, 0, 0), owner)

    def _without(self, beliefs: Tensor, messages: Tensor) -> Tensor:
        cavities = (beliefs - messages).to(self.dtype)
        return cavities if self.is_mild else cavities.nan_to_num(-math.inf, neginf=-math.inf)

    def _sent(self, cavities: Tensor) -> Tensor:
        found = []
        for (block, own), rule in zip(self._blocks(cavities), self.potentials.rules, strict=True):
            sent = rule.send(by_slot(own, block))
            if not rule.is_mild:
                sent = by_slot(sent, block)
                sent = torch.where(sent == -math.inf, sent, sent.clamp(min=floor(self.dtype)))
            found.append(sent.flatten(0, 1))
        return _joined(found)

    def narrowed(self, messages: Tensor) -> Tensor:
        """Messages in the form of this class, from those of `Sweeps`."""
        return messages

    def widened(self, messages: Tensor) -> Tensor:
        return messages


class OddsSweeps(Sweeps):
    """For mild tables on binary pairs, with one log-odds for each message and belief.

    With `c` the sender's odds and `t[sender, receiver]` the table, the message's odds are
    (t[0, 1] + c * t[1, 1]) / (t[0, 0] + c * t[1, 0]).
    """

    def __init__(self, wiring: Wiring, potentials: Potentials, n_rows: int, damping: float) -> None:
        super().__init__(wiring, potentials, n_rows, damping)
        self.index, self.sizes = wiring.ends, [size // 2 for size in wiring.sizes]
        self.certain = 1.6 * room(self.dtype)  # larger log-odds give the same messages
        huge = -floor(self.dtype)
        self.prior = (self.prior[1::2] - self.prior[0::2]).nan_to_num(0, huge, -huge)
        self.tables = []  # for each block t00, t01, t10 and t11, shaped (receivers, nodes, rows)
        for rule in potentials.rules:
            t00, t01, t10, t11 = (
                rule.values if potentials.maximise else rule.values.exp()
            ).unbind()
            self.tables.append((t00, torch.stack([t10, t01]), torch.stack([t01, t10]), t11))

    def normalised(self, messages: Tensor) -> Tensor:
        return messages

    def narrowed(self, messages: Tensor) -> Tensor:
        pairs = [own.view(2, 2, -1, self.n_rows) for own in messages.split(self.wiring.sizes)]
        odds = torch.cat([(own[:, 1] - own[:, 0]).flatten(0, 1) for own in pairs])
        return odds.nan_to_num(0).clamp(-self.certain, self.certain)

    def widened(self, messages: Tensor) -> Tensor:
        found = []
        for block, own in self._blocks(messages):
            odds = own.view(2, block.count, self.n_rows)
            found.append(torch.stack([torch.zeros_like(odds), odds], 1).flatten(0, 2))
        return _joined(found)

    def _near_zero(self, beliefs: Tensor) -> Tensor:
        return beliefs

    def _sent(self, cavities: Tensor) -> Tensor:
        found = []
        for (block, own), (t00, t01, t10, t11) in zip(
            self._blocks(cavities), self.tables, strict=True
        ):
            heard = own.view(2, block.count, self.n_rows).flip(0)
            heard = torch.nn.functional.hardtanh(heard, -self.certain, self.certain)
            if self.potentials.maximise:
                sent = torch.maximum(t01, heard + t11) - torch.maximum(t00, heard + t10)
            else:
                odds = heard.exp()
                sent = (torch.addcmul(t01, odds, t11) / torch.addcmul(t00, odds, t10)).log()
            found.append(sent.flatten(0, 1))
        return _joined(found)


def quickest(plain: Sweeps) -> Sweeps:
    """Sweeps that give the same messages as `plain`, after `widened`."""
    if plain.wiring.ends is None or not plain.is_mild:
        return plain
    return OddsSweeps(plain.wiring, plain.potentials, plain.n_rows, plain.damping)


def checked_sweeps(
    sweeps: Sweeps, messages: Tensor, most: int, stride: int
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """The sweeps so far, the messages and each row's residual, after every `stride` sweeps."""
    for done in range(0, most, stride):
        count = min(stride, most - done)
        old = sweeps.advance(messages, count - 1)
        messages = sweeps.advance(old, 1)
        yield done + count, messages, sweeps.residual(old, messages)

"""A linear-chain conditional random field, as the last layer of a tagger."""

import itertools
import math
from typing import Any, Literal

import torch

from fgraph.errors import FactorGraphError, ZeroProbabilityError
from fgraph.graph.names import is_integer
from fgraph.interop.torch.arrays import UNLABELLED, as_tensor, require, result_type, uncompiled
from fgraph.interop.torch.chain_operators import Expectations, LogZ, best_tags
from fgraph.solvers.tensors.logs import Tensor

_NO_PATH = "a sequence has no possible tags, given its emissions and the forbidden transitions"


class ChainCRF(torch.nn.Module):  # type: ignore[misc]
    """A CRF over sequences of tags, with the interface and the parameters of pytorch-crf's `CRF`.

    Its methods take `emissions`, the score of each tag at each position, shaped (positions,
    sequences, tags). Their `mask` has the first two of those axes. It is on at each sequence's
    first position, and positions where it is off are skipped, whatever they hold.

    num_tags: the number of tags.
    batch_first: whether the axis of sequences comes before that of positions.
    forbidden: bools shaped (tags, tags); `forbidden[i, j]` rules out tag j straight after tag i.
    forbidden_start, forbidden_end: a bool for each tag, which rules it out as the first or last.
    """

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        *,
        forbidden: Any = None,
        forbidden_start: Any = None,
        forbidden_end: Any = None,
    ) -> None:
        if not (is_integer(num_tags) and num_tags >= 1):
            raise FactorGraphError(f"invalid number of tags: {num_tags!r}")
        super().__init__()
        self.num_tags, self.batch_first = int(num_tags), batch_first
        self.start_transitions = torch.nn.Parameter(torch.empty(num_tags))
        self.end_transitions = torch.nn.Parameter(torch.empty(num_tags))
        self.transitions = torch.nn.Parameter(torch.empty(num_tags, num_tags))
        # Not buffers: one that no checkpoint holds is left as garbage by `to_empty`, and by
        # loaders that build a model on the meta device.
        self.forbidden = _flags("forbidden", forbidden, (self.num_tags,) * 2)
        self.forbidden_start = _flags("forbidden_start", forbidden_start, (self.num_tags,))
        self.forbidden_end = _flags("forbidden_end", forbidden_end, (self.num_tags,))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the transitions uniformly from -0.1 to 0.1."""
        for scores in (self.start_transitions, self.end_transitions, self.transitions):
            torch.nn.init.uniform_(scores, -0.1, 0.1)

    def extra_repr(self) -> str:
        """What printing the module shows."""
        return f"num_tags={self.num_tags}" + ", batch_first=True" * bool(self.batch_first)

    def forward(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor = None,
        reduction: Literal["none", "sum", "mean", "token_mean"] = "sum",
    ) -> Tensor:
        """The log-likelihood of `tags`. Negate it for a loss.

        tags: an integer for each position, where -1 and -100 mean that the tag is unknown; or bools
            shaped like `emissions`, which say which tags each position may have.
        reduction: a value for each sequence, their sum, or its mean over sequences or positions.
        """
        if reduction not in ("none", "sum", "mean", "token_mean"):
            raise FactorGraphError(f"invalid reduction: {reduction!r}")
        unaries, transitions, mask = self._chains(emissions, mask)
        _check_tensor("tags", tags)
        are_sets = tags.dtype == torch.bool and tags.shape == emissions.shape
        if not are_sets and tags.shape != emissions.shape[:2]:
            raise _mismatch("tags", emissions, tags)
        if tags.is_floating_point():
            raise FactorGraphError(f"tags must be integers, not {tags.dtype}")
        tags = tags if self.batch_first else tags.transpose(0, 1)
        if are_sets:
            scores = LogZ.apply(unaries.masked_fill(~tags, -math.inf), transitions, mask)
        else:
            scores = self._scores(unaries, transitions, mask, tags.long().masked_fill(~mask, 0))
        message = (
            "a sequence's tags are impossible: they take a forbidden transition or a score of -inf"
        )
        _require_each(scores > -math.inf, message, ZeroProbabilityError)
        found = scores - LogZ.apply(unaries, transitions, mask)  # in float64, as the two are close
        if reduction != "none":
            found = found.mean() if reduction == "mean" else found.sum()
        return (found / mask.sum() if reduction == "token_mean" else found).to(unaries.dtype)

    @uncompiled
    def decode(self, emissions: Tensor, mask: Tensor = None) -> list[list[int]]:
        """The most probable tags of each sequence, one for each position where the mask is on."""
        with torch.no_grad():
            unaries, transitions, mask = self._chains(emissions, mask)
            tags = best_tags(unaries, transitions, mask)
        _require_each(tags[:, 0] >= 0, _NO_PATH, ZeroProbabilityError)
        found, ends = tags.cpu().numpy(), mask.sum(1).cumsum(0).tolist()
        kept = found[found >= 0].tolist()
        return [kept[start:end] for start, end in itertools.pairwise([0, *ends])]

    def marginals(self, emissions: Tensor, mask: Tensor = None) -> Tensor:
        """The probability of each tag, shaped like `emissions`, and zero where the mask is off."""
        unaries, transitions, mask = self._chains(emissions, mask)
        chances = Expectations.apply(unaries, transitions, mask, unaries.new_ones(len(unaries)))[0]
        _require_each(chances[:, 0].sum(1) > 0, _NO_PATH, ZeroProbabilityError)
        return chances if self.batch_first else chances.transpose(0, 1)

    def _chains(self, emissions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """With the sequences first, and the scores of starting and ending in the unaries."""
        _check_tensor("emissions", emissions)
        if mask is not None:
            _check_tensor("mask", mask)
        if emissions.ndim != 3:
            raise FactorGraphError(f"emissions must have dimension of 3, got {emissions.ndim}")
        if emissions.shape[2] != self.num_tags:
            raise FactorGraphError(
                f"expected last dimension of emissions is {self.num_tags}, got {emissions.shape[2]}"
            )
        if mask is not None and mask.shape != emissions.shape[:2]:
            raise _mismatch("mask", emissions, mask)
        mask = (
            emissions.new_ones(emissions.shape[:2], dtype=torch.bool) if mask is None else mask != 0
        )
        if not self.batch_first:
            emissions, mask = emissions.transpose(0, 1), mask.T
        if mask.shape[1] == 0:
            raise FactorGraphError("emissions must have at least one position")
        # This also catches a mask that is on for the padding, as those of attention layers are.
        _require_each(mask[:, 0], "mask of the first timestep must all be on", FactorGraphError)
        dtype = result_type(emissions, self.transitions)
        start, end, transitions = (
            _without(scores.to(dtype), flags)
            for scores, flags in (
                (self.start_transitions, self.forbidden_start),
                (self.end_transitions, self.forbidden_end),
                (self.transitions, self.forbidden),
            )
        )
        rows, last = torch.arange(len(mask), device=mask.device), _latest(mask)[:, -1]
        ends = torch.stack([start, end])[:, None].expand(2, len(mask), -1)
        places = rows.expand(2, -1), torch.stack([0 * last, last])
        unaries = emissions.to(dtype).index_put(places, ends, accumulate=True)
        peaks = unaries.detach().amax(2).masked_fill(~mask, 0)
        for scores in (peaks, transitions):
            require(scores < math.inf, "emissions and transitions must be below +inf and not NaN")
        return unaries, transitions, mask

    def _scores(self, unaries: Tensor, transitions: Tensor, mask: Tensor, tags: Tensor) -> Tensor:
        """Of each sequence's tags, summed over those that are unknown."""
        is_unknown = (tags == UNLABELLED[0]) | (tags == UNLABELLED[1])
        is_valid = is_unknown | ((tags >= 0) & (tags < self.num_tags))
        message = f"tags must be from 0 to {self.num_tags - 1}, or -1 or -100 if unknown"
        _require_each(is_valid, message, FactorGraphError)
        if torch.compiler.is_compiling() or is_unknown.any():
            others = tags[..., None] != torch.arange(self.num_tags, device=tags.device)
            given = unaries.masked_fill(others & ~is_unknown[..., None], -math.inf)
            return LogZ.apply(given, transitions, mask)
        emitted = unaries.gather(2, tags[..., None])[..., 0].masked_fill(~mask, 0)
        entries = tags.gather(1, _latest(mask)[:, :-1]) * self.num_tags + tags[:, 1:]
        moved = transitions.flatten().index_select(0, entries.flatten()).view(entries.shape)
        moved = moved.masked_fill(~mask[:, 1:], 0)
        return emitted.sum(1, dtype=torch.float64) + moved.sum(1, dtype=torch.float64)


def _flags(name: str, given: Any, shape: tuple[int, ...]) -> Tensor:
    if given is None:
        return None
    with torch.device("cpu"):
        flags = as_tensor(given)
    if flags.dtype != torch.bool or flags.shape != shape:
        raise FactorGraphError(
            f"{name} must be bools shaped {shape}, not {flags.dtype} shaped {tuple(flags.shape)}"
        )
    if flags.is_meta:
        raise FactorGraphError(
            f"{name} is on the meta device, so it has no values; give a list or a NumPy array"
        )
    return flags.to("cpu", copy=True)


def _without(scores: Tensor, flags: Tensor) -> Tensor:
    return scores if flags is None else scores.masked_fill(flags.to(scores.device), -math.inf)


def _require_each(condition: Tensor, message: str, error: type[Exception]) -> None:
    """`condition` starts with the axis of sequences, and the error names the first that fails."""
    if torch.compiler.is_compiling():
        require(condition, message)
    elif not condition.all():
        raise error(f"{message} (sequence {int((~condition).nonzero()[0, 0])} of the batch)")


def _latest(mask: Tensor) -> Tensor:
    """For each position, the last one up to it at which the mask is on."""
    return (mask * torch.arange(mask.shape[1], device=mask.device)).cummax(1).values


def _check_tensor(name: str, given: Any) -> None:
    if not isinstance(given, torch.Tensor):
        raise FactorGraphError(f"{name} must be a tensor, not {type(given).__name__}")


def _mismatch(name: str, emissions: Tensor, other: Tensor) -> FactorGraphError:
    return FactorGraphError(
        f"the first two dimensions of emissions and {name} must match, "
        f"got {tuple(emissions.shape[:2])} and {tuple(other.shape)}"
    )

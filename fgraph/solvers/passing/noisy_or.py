"""Max-sum messages of a noisy-OR with too many causes for its table.

With the output on, the best causes maximise

    sum of their gains + log(1 - exp(-(the leak's strength + the sum of their strengths)))

where a cause's gain is its cavity's log-odds and its strength is -log(1 - probability). That is a
knapsack problem. It is solved exactly by keeping, cause after cause, only the sets that no other
beats whatever is added to both (Nemhauser and Ullmann). Few are left, as the last term saturates.
"""

import itertools
from collections.abc import Callable

import numpy as np

from fgraph._support.types import Array
from fgraph.errors import TooLargeError
from fgraph.factors.custom import CustomFactor
from fgraph.factors.kinds import Code, Kind
from fgraph.graph.model import Model, Structure, stacked
from fgraph.solvers import costs

_MOST_TABLE_ARITY = 14
_LONGEST_UNTRACED = 24  # each variable that is decoded on its own takes a search
_MOST_SETS = 4000  # that are kept; two such lists are paired for each cause


def _long_ones(structure: Structure) -> tuple[Array, Array]:
    """The noisy-ORs that are searched, and their arities."""
    noisy = structure.factors_of(Code.NOISY_OR)
    arity = structure.scope_start[noisy + 1] - structure.scope_start[noisy]
    return noisy[arity > _MOST_TABLE_ARITY], arity[arity > _MOST_TABLE_ARITY]


def search_seconds(structure: Structure) -> float:
    """What the searches add to a sweep; the kernels' count of work leaves them out."""
    return costs.SECONDS_PER_SEARCHED_CAUSE * int(_long_ones(structure)[1].sum())


def with_long_noisy_ors_searched(model: Model) -> Model:
    """The same model for max-sum, with a custom factor in place of each long noisy-OR."""
    structure, (noisy, arity) = model.structure, _long_ones(model.structure)
    if not len(noisy):
        return model
    values = [model.values.take(f[None], 2 * n)[0] for f, n in zip(noisy, arity, strict=True)]
    factor, kind = _Searched([-own[::2] for own in values]), structure.kind.copy()
    kind[noisy], which = len(structure.kinds), np.arange(len(noisy))
    return model._replace(
        structure=structure.changed(
            kind=kind, kinds=(*structure.kinds, Kind(Code.CUSTOM, _LONGEST_UNTRACED, factor))
        ),
        values=model.values.replaced([(noisy, stacked(which[:, None].astype(float)), which)]),
    )


class _Searched(CustomFactor):
    def __init__(self, strengths: list[Array]) -> None:
        self.strengths = strengths  # per factor: of each cause, and then of the leak

    def log_potentials(self, states: Array, which: Array) -> Array:
        is_on = np.column_stack([states[:, :-1], np.ones(len(states))]) > 0
        total = np.sum([self.strengths[i] for i in which], axis=1, where=is_on)
        return np.where(states[:, -1], _log_firing(total), -total)

    def messages(self, cavities: list[Array], which: Array, maximise: bool) -> list[Array]:
        return self._each(_messages, cavities, which)

    def decisions(self, cavities: list[Array], which: Array) -> list[Array]:
        return self._each(_decisions, cavities, which)

    def _each(self, send: Callable[..., Array], cavities: list[Array], which: Array) -> list[Array]:
        rows = zip(np.stack(cavities, axis=1), which, strict=True)
        return list(np.stack([send(own, self.strengths[i]) for own, i in rows], axis=1))


def _log_firing(strength: Array) -> Array:
    with np.errstate(divide="ignore"):
        logs: Array = np.log(-np.expm1(-strength))
    return logs


def _messages(cavities: Array, strengths: Array) -> Array:
    """Shaped (variables, 2), like `cavities`."""
    causes, output, leak = cavities[:-1], cavities[-1], strengths[-1]
    added = np.column_stack([np.zeros(len(causes)), strengths[:-1]])
    quiet = (causes - added).max(axis=1)  # with the output off, each cause is best alone
    before, after = np.append(0, quiet.cumsum()), np.append(quiet[::-1].cumsum()[::-1], 0)
    firsts, lasts = _sets(causes, added, leak), _sets(causes[::-1], added[::-1], 0)
    found = np.empty(cavities.shape)
    for i, (first, last) in enumerate(zip(firsts, lasts[-2::-1], strict=False)):
        gains, totals = (
            np.add.outer(a, b).reshape(-1, 1) for a, b in zip(first, last, strict=True)
        )
        if_on = (gains + _log_firing(totals + added[i])).max(axis=0, initial=-np.inf)
        if_off = before[i] + after[i + 1] - leak - added[i]
        found[i] = np.maximum(if_off + output[0], if_on + output[1])
    gains, totals = firsts[-1]
    found[-1] = before[-1] - leak, (gains + _log_firing(totals)).max(initial=-np.inf)
    return found


def _decisions(cavities: Array, strengths: Array) -> Array:
    """Messages that allow only one of the best assignments."""
    causes, output, leak = cavities[:-1], cavities[-1], strengths[-1]
    added = np.column_stack([np.zeros(len(causes)), strengths[:-1]])
    lasts = _sets(causes[::-1], added[::-1], 0)
    states, total = np.append((causes - added).argmax(axis=1), 0), leak
    if_on = (lasts[-1][0] + _log_firing(lasts[-1][1] + leak)).max() + output[1]
    if if_on > (causes - added).max(axis=1).sum() - leak + output[0]:
        states[-1] = 1
        for i, (gains, totals) in enumerate(lasts[-2::-1]):
            rest = (gains + _log_firing(np.add.outer(total + added[i], totals))).max(axis=1)
            states[i] = (causes[i] + rest).argmax()
            total += added[i, states[i]]
    return np.where(states[:, None] == np.arange(2), 0, -np.inf)


def _sets(causes: Array, added: Array, leak: float) -> list[tuple[Array, Array]]:
    """The sets that are worth keeping after each number of causes."""
    steps = zip(causes, added, strict=True)
    return list(itertools.accumulate(steps, _extended, initial=(np.zeros(1), np.full(1, leak))))


def _extended(sets: tuple[Array, Array], step: tuple[Array, Array]) -> tuple[Array, Array]:
    """The gains and strengths of the sets that are still worth keeping after one more cause."""
    gains, totals = (np.add.outer(b, a).ravel() for a, b in zip(sets, step, strict=True))
    order = np.lexsort((-totals, -gains))
    gains, totals = gains[order], totals[order]
    # A stronger set is ahead by most when nothing is added, so it must at least be ahead now.
    scores = gains + _log_firing(totals)
    is_kept = np.append(True, scores[1:] > np.maximum.accumulate(scores)[:-1])
    if is_kept.sum() > _MOST_SETS:
        raise TooLargeError(
            "the best causes of a NoisyOr are too hard to find, as very many sets of them score "
            "almost alike; observe some of them, or ask for marginals or samples"
        )
    return gains[is_kept], totals[is_kept]

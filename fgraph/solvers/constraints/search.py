"""An anytime search for the best assignment of a `Program`."""

import itertools
import math
import time
from collections.abc import Generator, Iterator

import numpy as np

from fgraph._native.constraints import Descent, Mender
from fgraph._support.types import Array
from fgraph.factors.matchings import best_matching
from fgraph.factors.rules import Distinct
from fgraph.graph.model import Model, peak_states, peaks_of
from fgraph.solvers import costs
from fgraph.solvers.base import proof_allowance
from fgraph.solvers.constraints.program import Program
from fgraph.solvers.constraints.refutation import is_refuted

_SLICE = 2_000_000  # work between two looks at the clock: a few milliseconds
_NEIGHBOURHOOD_WORK = 200_000
_MOST_PRICE_STEPS = 400
_FIRST_TASTE, _FADING = 5.0, 0.93  # a state's usual loss in fines, and what a stretch leaves of it
_STRETCH = 100  # of mending, in work per state
_FIRST_REFUTATION = 0.1  # seconds of search before it, since it must import SciPy's optimisers
_PIVOTS_PER_STEP = 3  # of the simplex method, in the time of one step over the inequalities
Steps = Generator[float, None, bool]  # the seconds that each takes; whether it has seen everything


class ConstraintSearch:
    """Restarts until it has an assignment, and prices the inequalities. One search then goes
    through everything that may be better, and takes turns with searches near the best so far.

    steps: each item is the estimated seconds of some work. They end once `bound` is reached.
    """

    def __init__(self, model: Model, gains: Array, seconds: float = math.inf) -> None:
        """`gains` are the scores of the states by the unary tables and evidence, or, if any
        possible assignment will do, by any guide that forbids what they forbid.

        Steps are short, but for a few, which end once `seconds` have passed."""
        self._deadline = time.monotonic() + seconds
        self.model, self.program = model, Program(model, gains)
        self.best: Array | None = None
        self.score, self.bound = -math.inf, math.inf
        self.steps, self._is_tight = self._steps(), False
        self._rng = np.random.default_rng(0)
        self._gains, self._prices = self.program.gains, np.zeros(len(self.program.inequalities.low))
        self._rounding = self.program.rounding(self._prices)
        self._step_seconds = costs.SECONDS_PER_CONSTRAINT_STEP + costs.SECONDS_PER_PRICED_ENTRY * (
            len(gains) + len(self.program.listing)
        )
        self._leaf_seconds = costs.SECONDS_PER_CONSTRAINT_STEP * (
            1 + len(model.structure.python_groups()) / 4
        ) + costs.SECONDS_PER_PRICED_ENTRY * len(model.structure.scope)

    @property
    def is_finished(self) -> bool:
        return self.bound <= self.score

    def offer(self, states: Array) -> None:
        score = self.model.log_scores(states[None]).item()
        if score > self.score:
            self.best, self.score = states.copy(), score

    @property
    def _target(self) -> float:
        """What a bound must reach, as it is computed, for a better assignment to lie under it."""
        if self.score == -math.inf:
            return -math.inf
        step = 1.0 if self.program.has_whole_gaps else proof_allowance(self.score)
        return self.score + step - self._rounding

    def _steps(self) -> Iterator[float]:
        program = self.program
        yield 5 * self._step_seconds + self._leaf_seconds
        highest = program.constant + np.maximum.reduceat(program.gains, program.start).sum()
        if highest > -math.inf:
            self.bound = highest + self._rounding
            descent, failures = Descent(program), np.ones(len(program.start))
            if (yield from self._find_first(descent, failures)) and (yield from self._price()):
                yield from self._improve(descent, failures)
        self.bound = self.score

    def _start(self, descent: Descent, gains: Array, failures: Array, blame: float) -> None:
        descent.start(gains, self._prices, self._rng.random(len(gains)), failures, blame)

    def _descend(self, descent: Descent, work: float, stops_at_first: bool = False) -> Steps:
        while work > 0 and not (stops_at_first and self.best is not None):
            before = descent.work
            outcome = descent.go_on(
                self._target - self.program.constant, int(min(work, _SLICE)) + 1
            )
            seconds = costs.SECONDS_PER_CONSTRAINT_WORK * (descent.work - before)
            if outcome == "leaf":
                self.offer(descent.states)
                seconds += self._leaf_seconds
            work -= seconds / costs.SECONDS_PER_CONSTRAINT_WORK
            yield seconds
            if outcome == "exhausted":
                return True
        return False

    def _mend(self, descent: Descent, work: float, haste: float = 1.0) -> Iterator[float]:
        """From each variable's best state. The gains count for less and less against the fines,
        so the first possible assignment that is met tends to be a good one."""
        program, gains = self.program, self._gains
        tastes = gains - peaks_of(gains, program.start, self.model.structure.n_states)
        losses = -tastes[(tastes < 0) & (tastes > -np.inf)]
        if len(losses):
            usual = np.median(losses)
            tastes = np.where(tastes > -np.inf, tastes.clip(-20 * usual) / usual, tastes)
            tastes *= _FIRST_TASTE
        states, seed = peak_states(self.model, gains), int(self._rng.integers(2**63))
        mender = Mender(descent, program.listed_weights, tastes, states, seed)
        yield 3 * self._step_seconds + self._leaf_seconds
        stretch, is_mended = _STRETCH * len(gains), False
        while mender.work < work and not is_mended:
            before = mender.work
            is_mended = mender.go_on(min(stretch, _SLICE))
            tastes *= _FADING ** (haste * min((mender.work - before) / stretch, 1))
            yield costs.SECONDS_PER_CONSTRAINT_WORK * (mender.work - before)
        if is_mended:
            self.offer(states)

    def _find_first(self, descent: Descent, failures: Array) -> Steps:
        """Every other attempt forgets the scores, which may lead away from all that is possible.
        Mending follows each that fails, and now and then a try at refuting the inequalities."""
        gains, spent, refute_at = self._gains, 0.0, _FIRST_REFUTATION
        work = _SLICE + 2.0 * len(gains) * len(failures)
        for attempt in itertools.count():
            if self.best is not None:
                break
            if attempt == 1 and not _has_matchings(self.model, gains):
                return False
            own = np.where(gains > -np.inf, 0, gains) if attempt % 2 else gains
            self._start(descent, own, failures, 1.0)
            yield self._step_seconds
            if (yield from self._descend(descent, work, stops_at_first=True)):
                return False
            if self.best is None:
                self._is_tight = True
                yield from self._mend(descent, work / 2, haste=3)
            spent += 1.5 * costs.SECONDS_PER_CONSTRAINT_WORK * work
            if self.best is None and spent > refute_at:
                pivots = int(spent * _PIVOTS_PER_STEP / self._step_seconds)
                refuted = is_refuted(self.program, pivots, self._deadline - time.monotonic())
                if refuted:
                    return False
                refute_at = 2 * spent if refuted is None else math.inf
                yield spent
            work *= 1.15
        return self.bound >= self._target

    def _price(self) -> Steps:
        program, lowest = self.program, math.inf
        for bound, prices in itertools.islice(
            program.falling_bounds(self.score), _MOST_PRICE_STEPS
        ):
            if bound < lowest:
                lowest, self._prices = bound, prices
                self._rounding = program.rounding(prices)
                self.bound = min(self.bound, bound + self._rounding)
            yield 2 * self._step_seconds
            if lowest < self._target:
                return False
        self._gains = program.gains_at(self._prices)
        return True

    def _improve(self, whole: Descent, failures: Array) -> Iterator[float]:
        """Failures guide the search only where they were needed to find a first assignment."""
        n, local = len(failures), Descent(self.program)
        blame, sizes = float(failures.max() > 1), np.full(3, min(n, 20.0))
        self._start(whole, self._gains, failures, blame)
        turn = _SLICE + 2.0 * len(self._gains) * n
        while not (yield from self._descend(whole, turn)):
            turn = 5 * _SLICE
            for haste in [1, 0.3] * self._is_tight:
                yield from self._mend(local, 100 * _STRETCH * len(self._gains) / haste, haste)
            for way in [0, 1, 2] * 8:
                self._start(local, self._near_best(way, int(sizes[way])), np.ones(n), blame)
                yield 3 * self._step_seconds
                work = _NEIGHBOURHOOD_WORK + 5 * len(self._gains)
                is_small = yield from self._descend(local, work)
                sizes[way] = np.clip(sizes[way] * (1.08 if is_small else 0.9), 2, n)

    def _near_best(self, way: int, size: int) -> Array:
        """Gains that keep all but `size` variables in their best states. Those are chosen at
        random, or for having little to lose, or for sharing inequalities."""
        assert self.best is not None
        program, gains = self.program, self._gains
        chosen, keys = program.start + self.best, self._rng.random(len(self.best))
        if way == 1:
            others = gains.copy()
            others[chosen] = -np.inf
            losses = gains[chosen] - np.maximum.reduceat(others, program.start)
            keys *= 1 + losses.argsort(kind="stable").argsort()
        elif way == 2 and len(self._prices):
            rules, of_state = program.inequalities, np.ones(len(gains))
            np.minimum.at(of_state, rules.state, self._rng.random(len(self._prices))[rules.rule])
            keys = of_state[chosen] + 1e-9 * keys
        is_free = np.zeros(len(keys), bool)
        is_free[keys.argsort(kind="stable")[:size]] = True
        near = np.where(is_free[program.variable_of], gains, -np.inf)
        near[chosen] = gains[chosen]
        return near


def gains_by_index(model: Model, gains: Array, scope: Array) -> Array:
    """Shaped (variables, the most states), with -inf for the states that a variable lacks."""
    sizes = model.structure.n_states[scope, None]
    ranks = np.arange(sizes.max())
    places = model.structure.state_start[scope, None] + np.minimum(ranks, sizes - 1)
    return np.where(ranks < sizes, gains[places], -np.inf)


def _has_matchings(model: Model, gains: Array) -> bool:
    """Search takes for ever to see that 20 variables cannot differ within 19 states."""
    is_open = np.where(gains > -np.inf, 0, gains)
    return all(
        best_matching(gains_by_index(model, is_open, scope)) is not None
        for rule, shape, scopes in model.structure.constraint_groups()
        if isinstance(rule, Distinct) and shape
        for scope in scopes
    )

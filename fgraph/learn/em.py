"""Expectation-maximisation for a network's conditional tables, with a Dirichlet prior.

A step sets each distribution in proportion to its expected counts plus `prior`. That never lowers
the objective, which is the log-likelihood plus `prior` times the sum of the entries' logs.
"""

import collections
import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from fgraph._support.types import Array
from fgraph._support.warning import warn
from fgraph.errors import ConvergenceWarning, FactorGraphError, ZeroProbabilityError
from fgraph.graph.dynamic import Steps
from fgraph.graph.model import Model, Values
from fgraph.graph.names import is_integer
from fgraph.learn.counts import ImpossibleCaseError, Shard
from fgraph.learn.distributions import Distributions
from fgraph.learn.workers import thread_map
from fgraph.results import Progress, ProgressCallback
from fgraph.solvers.base import check_stopping_rule
from fgraph.solvers.progress_bar import ProgressBar

_PLAIN_STEPS = 20  # then the path is smooth enough to extrapolate, and rival starts can be compared
_SHARD_STATES = 2**17  # of its gaps: enough to hide Python, and still in the cache
_SHARD_CELLS = 2**18


class Cases(NamedTuple):
    """Sequences end to end, as `Shard` takes them. `name` gives a case's place for errors."""

    states: Array
    lengths: Array
    weights: Array
    name: Callable[[int], str]


class _Point(NamedTuple):
    objective: float
    following: Array  # the logs after a step from here


@dataclass(frozen=True)
class EM:
    prior: float
    max_iter: int
    tol: float
    n_starts: int
    seed: int | None
    threads: int | None
    progress: bool | ProgressCallback

    def __post_init__(self) -> None:
        if not (isinstance(self.prior, Real) and 0 <= self.prior < math.inf):
            raise FactorGraphError(f"prior must be zero or more, not {self.prior!r}")
        if not (is_integer(self.n_starts) and self.n_starts >= 1):
            raise FactorGraphError(f"n_starts must be an integer from 1, not {self.n_starts!r}")
        if not (self.seed is None or (is_integer(self.seed) and self.seed >= 0)):
            raise FactorGraphError(f"seed must be an integer from 0, not {self.seed!r}")
        check_stopping_rule(self.tol if self.tol is not None else "None", self.max_iter or 0)

    def fit(self, steps: Steps, tables: Distributions, cases: Cases) -> tuple[Model, int]:
        """The fitted model, and the passes over the data that its own start took."""
        is_hidden = cases.states.max(axis=0)[steps.place % len(steps.one.n_states)] < 0
        with self._stepper(steps, tables, cases) as step:
            alike, rng = tables.with_alike_states(is_hidden), np.random.default_rng(self.seed)
            n_starts = self.n_starts if alike.any() else 1
            starts = [tables.shaken(alike, rng) for _ in range(n_starts)]
            climbs = [self._climb(step, start, tables) for start in starts]
            trials = [_last(itertools.islice(climb, _PLAIN_STEPS)) for climb in climbs]
            best = max(range(n_starts), key=lambda i: trials[i][0].objective)
            point, n_passes, converged = _last(itertools.chain([trials[best]], climbs[best]))
        if self.tol and not converged:
            warn(f"EM had not converged after max_iter={self.max_iter} passes", ConvergenceWarning)
        return tables.model_at(point.following), n_passes

    def _climb(
        self, step: Callable[[Array], _Point], logs: Array, tables: Distributions
    ) -> Iterator[tuple[_Point, int, bool]]:
        """Yields the best point, the passes so far and whether it has converged, at each pass.

        Later on, each two steps are followed by a leap along their path (SQUAREM), if that gains.
        """
        point, path, gain, longest = step(logs), [logs], math.inf, 4.0
        converged = not tables.is_free.any()
        for n_passes in range(1, self.max_iter + 1):
            yield point, n_passes, converged
            if converged or n_passes == self.max_iter:
                return
            path = [*path[-2:], point.following]
            if n_passes >= _PLAIN_STEPS and len(path) == 3:
                leap, length = _extrapolated(path, longest)
                path = []
                with contextlib.suppress(ZeroProbabilityError):
                    if (trial := step(tables.normalised(leap))).objective >= point.objective:
                        point, longest = trial, max(longest, 2 * length)
                        continue
                longest = max(length / 2, 2)
                continue
            before, point = point, step(point.following)
            # Gains that grow mean that it is only now leaving a saddle.
            earlier, gain = gain, point.objective - before.objective
            is_slowing = gain <= 0 or (gain <= earlier < math.inf)
            converged = is_slowing and gain <= self.tol * abs(point.objective) and self.tol > 0

    @contextlib.contextmanager
    def _stepper(
        self, steps: Steps, tables: Distributions, cases: Cases
    ) -> Iterator[Callable[[Array], _Point]]:
        """Shards depend on the data alone, so their sum does not depend on the threads."""
        plain = tables.plain
        common = plain.values.common._replace(data=tables.start)
        steps = steps._replace(model=plain._replace(values=Values(plain.values.table_of, common)))
        first_step = np.append(0, cases.lengths.cumsum())
        gaps = np.append(0, ((cases.states < 0) @ steps.one.n_states.clip(max=256)).cumsum())
        work = gaps[first_step] / _SHARD_STATES + first_step * cases.states.shape[1] / _SHARD_CELLS
        count = 2 * math.ceil(work[-1] / 2) if work[-1] > 0.25 else 1
        cuts = work.searchsorted(work[-1] * np.arange(1, count) / count)
        ends = np.unique([0, *cuts, len(cases.lengths)]).tolist()

        @contextlib.contextmanager
        def naming_cases(i: int) -> Iterator[None]:
            try:
                yield
            except ImpossibleCaseError as error:
                case, cause = error.args
                raise ZeroProbabilityError(
                    f"{cases.name(ends[i] + case)} has probability zero: {cause}, given the zeros "
                    "in the network's tables"
                ) from None

        def build(i: int) -> Shard:
            own, states = slice(*ends[i : i + 2]), cases.states[slice(*first_step[ends[i : i + 2]])]
            with naming_cases(i):
                return Shard(steps, tables.axes, states, cases.lengths[own], cases.weights[own])

        def step(logs: Array) -> _Point:
            def expected(i: int) -> tuple[float, Array]:
                with naming_cases(i):
                    return shards[i].expected(logs, each)

            counts, objective = known.copy(), float(known[is_known] @ logs[is_known])
            for shard, (value, own) in zip(shards, run(expected, range(len(shards))), strict=True):
                np.add.at(counts, shard.entries, own)
                objective += value
            if self.prior:
                objective += self.prior * logs.sum(where=tables.is_free)
            objectives.append(objective)
            if report:
                done, change = len(objectives), abs(objective - objectives[-2:][0])
                total, seconds = max(done, self.max_iter), time.monotonic() - started
                report(
                    Progress(done, total, "passes", done, change / (abs(objective) or 1), seconds)
                )
            return _Point(objective, tables.in_proportion_to(counts + self.prior))

        objectives: list[float] = []
        started, bar = time.monotonic(), ProgressBar()
        report = self.progress if callable(self.progress) else bar if self.progress else None
        with thread_map(len(ends) - 1, self.threads) as (run, each), contextlib.closing(bar):
            shards: list[Shard] = list(run(build, range(len(ends) - 1)))
            known = np.zeros(len(tables.start))
            for shard in shards:
                known[shard.seen] += shard.seen_counts
            tables.keep_unused(np.sum([shard.uses for shard in shards], axis=0))
            tables.improve_blank_start(known)
            is_known = np.flatnonzero(known)
            yield step


def _extrapolated(path: list[Array], longest: float) -> tuple[Array, float]:
    """x + 2 a r + a^2 v for the first and second differences r and v, and a = |r| / |v|."""
    is_finite = np.isfinite(path).all(axis=0)
    x, y, z = (logs[is_finite] for logs in path)
    r, v, weights = y - x, z - 2 * y + x, np.exp(z)  # entries on their way to zero hardly matter
    length = min(max(math.sqrt(weights @ r**2 / (weights @ v**2 + 1e-300)), 1), longest)
    leap = path[-1].copy()
    leap[is_finite] = x + 2 * length * r + length**2 * v
    return leap, length


def _last(items: Iterator[tuple[_Point, int, bool]]) -> tuple[_Point, int, bool]:
    return collections.deque(items, maxlen=1).pop()

"""How long a solver that could go on for ever may run."""

import math

from fgraph._native.plans import CompiledLayout
from fgraph.errors import TooLargeError
from fgraph.factors.kinds import Code
from fgraph.graph.model import Model
from fgraph.results import Progress
from fgraph.solvers import costs
from fgraph.solvers.base import Query
from fgraph.solvers.passing.compiled import layout_of
from fgraph.solvers.rewriting import lowering_cost

DEFAULT_SECONDS = 2.0
_SECONDS_BETWEEN_REPORTS = 0.05
_FEWEST_SWEEPS = 15


def message_sweep_seconds(model: Model) -> float:
    return sweep_seconds_of(layout_of(model.structure))


def sweep_seconds_of(layout: CompiledLayout) -> float:
    misses = layout.scatter * layout.n_edges
    seconds = costs.SECONDS_PER_SWEEP + costs.SECONDS_PER_WORK * layout.work
    return seconds + costs.SECONDS_PER_CACHE_MISS * misses


def require_time_for_tables(query: Query, n_passes: int = 1, seconds: float = math.inf) -> None:
    """For solvers that take logical factors as tables, where a pass may cost far more than BP's."""
    if len(query.model.structure.kinds) > 1:
        entries = lowering_cost(query.model, query.task == "most_probable").visited
        seconds = seconds if query.time_limit == math.inf else max(query.seconds_left, 0.05)
        if n_passes * entries * costs.SECONDS_PER_LOWERED_ENTRY > seconds:
            advice = "BP takes them as they are"
            if len(query.model.structure.factors_of(Code.WEIGHTED_SUM)):
                advice = "most_probable takes any Linear factor if you name no solver"
            raise TooLargeError(
                f"this solver writes the logical factors as tables of {entries:.2g} entries, "
                f"which is too many for its time; {advice}"
            )


class Budget:
    """Under a time limit, the clock. Without one, estimates of the time that each step takes, so
    that the result does not depend on the machine or its load. Each row of a batch has such a
    budget of its own, so that its answer does not depend on the others."""

    def __init__(self, query: Query, share: float = 1.0, seconds: float = DEFAULT_SECONDS) -> None:
        self.query, self.is_timed = query, query.time_limit < math.inf
        self.total = share * (max(query.seconds_left, 0.0) if self.is_timed else seconds)
        self._start, self._charged, self._reported = query.seconds_used, 0.0, -math.inf

    @property
    def spent(self) -> float:
        return self.query.seconds_used - self._start if self.is_timed else self._charged

    @property
    def left(self) -> float:
        return self.total - self.spent

    @property
    def clock_left(self) -> float:
        """Real seconds, for kernels that watch the clock."""
        return self.left if self.is_timed else math.inf

    def part(self, share: float) -> "Budget":
        """A budget for one step, of a share of what is left. Its work is not charged here."""
        part = Budget(self.query)
        part.total = share * max(self.left, 0.0)
        return part

    def work_left(self, seconds_each: float) -> float:
        """For kernels that count their work; under a time limit, they watch the clock instead."""
        return math.inf if self.is_timed else self.left / seconds_each

    def sweeps(self, model: Model, share: float) -> int:
        """How many sweeps of message passing a share of the budget buys; never only a few."""
        seconds = message_sweep_seconds(model)
        return min(max(int(share * self.total / seconds), _FEWEST_SWEEPS), 10_000)

    def charge(self, seconds: float, steps: int = 0, residual: float = 0.0) -> None:
        """Counts a step, and reports progress now and then."""
        self._charged += seconds
        query = self.query
        if (
            query.progress
            and (now := query.seconds_used) > self._reported + _SECONDS_BETWEEN_REPORTS
        ):
            self._reported = now
            share = now / (query.time_limit or 1) if self.is_timed else self.spent / self.total
            query.progress(Progress(min(round(100 * share), 100), 100, "%", steps, residual, now))

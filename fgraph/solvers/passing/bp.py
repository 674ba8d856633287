"""Belief propagation."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

from fgraph._native.plans import CompiledLayout
from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.graph.tables import all_of
from fgraph.solvers.base import NO_STATE, Answer, Query, Solver, check_stopping_rule
from fgraph.solvers.budget import sweep_seconds_of
from fgraph.solvers.passing.compiled import layout_of
from fgraph.solvers.passing.constraints import affordable_sweeps, has_exact_messages
from fgraph.solvers.passing.messages import LazyMessages, Messages
from fgraph.solvers.passing.noisy_or import search_seconds, with_long_noisy_ors_searched
from fgraph.solvers.passing.propagation import UNLIMITED, Settings, propagate, unconverged_rows
from fgraph.solvers.passing.schedules import (
    SCHEDULE_NAMES,
    Layers,
    ScheduleName,
    is_forest,
    is_one_forest,
    plans_by_row,
)
from fgraph.solvers.rewriting import for_maximising
from fgraph.solvers.search.feasibility import needs_repair, repair

_DEFAULT_TOLERANCE = {"float64": 1e-8, "float32": 1e-4}
_DEFAULT_SECONDS = 2.5  # as estimated for one core
_FEWEST_DEFAULT_SWEEPS, _MOST_DEFAULT_SWEEPS = 30, 10_000
_FEWEST_WITH_CONSTRAINTS = 10  # sweeps
_MANY_ROWS, _LARGE_MESSAGES = 8, 2**16  # entries; storing more costs a good part of the solve
_WERE_MISSED = "messages were missed"  # a loop that needed them once will need them again


@dataclass(frozen=True)
class BP(Solver):
    """Sum-product for marginals and log Z, max-sum for the most probable assignment.

    A factor f tells each of its variables v, up to a constant,

        m[f, v](x) = sum or max over f's other variables of f * product of their cavities,

    where a variable's cavity is its unaries times its messages from all factors but f.

    schedule: "parallel", "sequential", "residual" or `Layers(groups)`. With None, a forest gets
        two exact passes and a loopy graph the sequential schedule, or the parallel one if it has
        an `AllDifferent` or a `Linear`.
    damping: the weight of the old log message, from 0 up to but not including 1.
    tol: stop once no undamped update would change a normalised log message by more. With 0, run
        exactly `max_iter` sweeps. The default is 1e-8, or 1e-4 in float32.
    max_iter: the most sweeps. The default is a few seconds' work, from 30 to 10,000 sweeps.
    stop_when_feasible: stop as soon as each variable's best state, taken alone, meets every hard
        constraint, as a channel decoder does. `converged` then says whether that happened, and
        `most_probable` returns those states.
    """

    schedule: ScheduleName | Layers | None = None
    damping: float = 0.0
    tol: float | None = None
    max_iter: int | None = None
    stop_when_feasible: bool = False

    def __post_init__(self) -> None:
        schedule = self.schedule
        if not isinstance(schedule, Layers | None) and not (
            isinstance(schedule, str) and schedule in SCHEDULE_NAMES
        ):
            raise FactorGraphError(
                f"schedule is one of {SCHEDULE_NAMES} or Layers(groups), not {schedule!r}"
            )
        if not (isinstance(self.damping, Real) and 0 <= self.damping < 1):
            raise FactorGraphError(f"damping must be from 0 to below 1, not {self.damping!r}")
        check_stopping_rule(self.tol, self.max_iter)

    def solve(self, query: Query) -> Answer:
        return self.pass_messages(query, query.n_rows < _MANY_ROWS or self._keeps_messages(query))

    def fixed_point_tolerance(self) -> float:
        return math.inf if self.stop_when_feasible else self.tol or 0

    def _keeps_messages(self, query: Query) -> bool:
        """Not for a large batch that is cheap to solve again, or unlikely to be asked for more."""
        structure = query.model.structure
        is_small = query.n_rows * layout_of(structure).message_size < _LARGE_MESSAGES
        if is_small or _WERE_MISSED in structure.cache:
            return True
        if self.schedule is None and is_forest(structure):
            return False
        is_repeatable = query.start is NO_STATE and query.time_limit == math.inf
        return not is_repeatable or (query.task == "marginals" and not self.stop_when_feasible)

    def pass_messages(self, query: Query, keeps: bool) -> Answer:
        maximise = query.task == "most_probable"
        model = query.model
        if maximise and len(model.structure.kinds) > 1:
            model = for_maximising(with_long_noisy_ors_searched(model))
        if model.structure.has_global_constraints and (own := self._for_constraints(query)) != self:
            return own.pass_messages(query, keeps)
        is_sequential = self.schedule == "sequential" or (
            self.schedule is None and not is_one_forest(model)
        )
        state = Messages(model, is_sequential, keeps * query.n_rows, query.dtype, query.threads)
        plans = plans_by_row(state.model, self.schedule, query.n_rows)
        settings = self._settings(query, state.layout, any(not plan.passes for plan, _ in plans))
        name = f"BP({'+'.join(sorted({plan.name for plan, _ in plans}))})"
        answer, residual = propagate(query, state, plans, settings, name)
        if self.tol != 0 and not all_of(answer.converged):
            answer.warning = unsettled(answer, residual, settings)
        if maximise and not self.stop_when_feasible and needs_repair(answer):
            if not keeps:
                return self.pass_messages(query, True)
            repair(query, answer, state.in_given_order(state.beliefs))
        if not keeps:
            answer.state = Unkept(self, query)
        return answer

    def _for_constraints(self, query: Query) -> "BP":
        """A constraint finds all its messages at once, so they are best sent at once. An
        approximate one also needs every cavity, which the passes over a forest do not give it."""
        is_exact = is_one_forest(query.model) and has_exact_messages(query)
        schedule = self.schedule or (None if is_exact else "parallel")
        sweeps = affordable_sweeps(query, schedule in (None, "parallel"), _DEFAULT_SECONDS)
        if schedule is None or self.max_iter or query.time_limit < math.inf:
            return replace(self, schedule=schedule)
        most = min(default_sweeps(query, layout_of(query.model.structure)), int(sweeps))
        return replace(self, schedule=schedule, max_iter=max(most, _FEWEST_WITH_CONSTRAINTS))

    def _settings(self, query: Query, layout: CompiledLayout, is_loopy: bool) -> Settings:
        default = _DEFAULT_TOLERANCE[query.dtype]
        tolerance = default if self.tol is None else float(self.tol)
        max_sweeps, max_updates = self.max_iter, UNLIMITED
        maximise = query.task == "most_probable"
        if not is_loopy:
            max_sweeps = 1
        elif max_sweeps is None:
            searches = search_seconds(query.model.structure) if maximise else 0
            max_sweeps = default_sweeps(query, layout, searches)
            if tolerance:  # a round of layers may cost many sweeps
                max_updates = max_sweeps * max(layout.n_edges, 1)
        return Settings(
            maximise=maximise,
            wants_marginals=query.task == "marginals",
            stop_when_feasible=bool(self.stop_when_feasible),
            damping=self.damping,
            tolerance=tolerance or -1.0,
            inner_tolerance=tolerance or default,
            max_sweeps=min(max_sweeps, UNLIMITED),
            max_updates=max_updates,
        )


def unsettled(answer: Answer, residual: Array, settings: Settings) -> str | None:
    """The warning for an answer in which a possible row did not converge."""
    if not (failure := unconverged_rows(answer)):
        return None
    row, where = failure
    if settings.stop_when_feasible:
        return f"{answer.solver} did not meet every hard constraint{where}"
    return (
        f"{answer.solver} did not converge{where}: after {answer.iterations[row]} sweeps, a "
        f"message still changes by {residual[row]:.2g} (tol={settings.tolerance:g}). "
        "More damping, sweeps or time may help."
    )


class Unkept(LazyMessages):
    """Stands for the messages of a batch, and solves it again if they are needed after all."""

    def __init__(self, solver: BP, query: Query) -> None:
        self.solver = solver
        self.query = replace(query, time_limit=math.inf, start=NO_STATE, progress=None)

    @cached_property
    def messages(self) -> Messages:
        self.query.model.structure.cache[_WERE_MISSED] = True
        state: Messages = self.solver.pass_messages(self.query, True).state.warm_start("messages")
        return state


def default_sweeps(query: Query, layout: CompiledLayout, other_seconds: float = 0) -> int:
    if query.time_limit < math.inf:
        return _MOST_DEFAULT_SWEEPS
    affordable = int(_DEFAULT_SECONDS / (sweep_seconds_of(layout) + other_seconds))
    return min(max(affordable, _FEWEST_DEFAULT_SWEEPS), _MOST_DEFAULT_SWEEPS)

"""What every solver is asked, and what it answers."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np

from fgraph._support.machine import cores
from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.graph.model import Model
from fgraph.graph.names import is_integer
from fgraph.graph.observed import Pins
from fgraph.graph.tables import all_of
from fgraph.results import ProgressCallback, Trace
from fgraph.solvers import costs

# A score this close to its bound has reached it: the rest is rounding. TRW-S repeats them.
_PROOF_SHARE, _LARGEST_PROOF_GAP = 1e-10, 1e-5

Task = Literal["marginals", "log_z", "most_probable", "sample", "k_best", "joint", "marginal_map"]
_PURPOSES = {
    "sample": "draw samples",
    "k_best": "list the best assignments",
    "joint": "give a joint distribution",
    "marginal_map": "maximise over some variables and sum over the rest",
}

_BRIEF_WORK = 1000 * costs.WORK_PER_THREAD


class State:
    """What a solver leaves behind for later questions. This base class holds nothing.

    A result keeps its state, so the state must be picklable if the result is to be.
    """

    def factor_marginals(
        self, factors: Array, shape: tuple[int, ...], weights: Array | None
    ) -> Array:
        """The joint marginals of some factors, for `r.factor` and `r.factor_sum`.

        factors: ids in the query's model, of factors on two or more variables.
        shape: the shape that all their tables have.
        weights: None for a result shaped (rows, factors, *shape). Otherwise there is one for each
            factor, and perhaps each row, and the result is what `weighted_sum` makes of that array.
        """
        raise FactorGraphError("this solver gives no marginals of factors")

    def warm_start(self, form: str) -> Any:
        """What a later run can start from, or None if this state has nothing in that form.

        form: a name that a solver and its state agree on. BP and TRW-S ask for "messages".
        """
        return None


class _Undefined(State):
    """The state of an impossible graph."""

    def factor_marginals(
        self, factors: Array, shape: tuple[int, ...], weights: Array | None
    ) -> Array:
        return np.full((1, len(factors) if weights is None else 1, *shape), np.nan)


NO_STATE = State()


@dataclass(slots=True)
class Query:
    """A checked question about a model.

    model: the graph with its evidence. It has the user's variables and factors under the same ids,
        but very large values may be scaled, and an observed variable may have only one state left.
    task: "marginals", "log_z", "most_probable", "marginal_map" or "sample". `Solver.k_best` is
        asked for "most_probable", and `Solver.joint` for "marginals".
    dtype: "float64" or "float32", the type of the marginals.
    threads: the most threads to use, or None for all.
    started: when the call began, by `time.monotonic`.
    time_limit: the seconds that the call may take; infinite if there is no limit.
    initial_states: if `init=` is an assignment, its states, shaped (rows or 1, variables). They
        may break the evidence of this query.
    trace: whether the user wants `Answer.traces`.
    progress: None, or a callable to give a `Progress` now and then.
    start: the state of the result given as `init=`, which may come from any solver. Without
        `init=` it is a state that holds nothing.
    asked: a bool for each variable, true if its marginal or best state is wanted; None if all are.
    penalty: if finite, log-potentials beyond half of this stand for the user's huge penalties. An
        assignment that pays none of them beats every one that does.
    on_offer: what `offer` calls, or None if nobody is listening.
    client: the user's `dask.distributed.Client`, or None.
    """

    model: Model
    task: Task
    dtype: str
    threads: int | None
    started: float
    time_limit: float
    initial_states: Array | None
    trace: bool
    progress: ProgressCallback | None
    start: State = NO_STATE
    asked: Array | None = None
    penalty: float = math.inf
    on_offer: Callable[..., None] | None = None
    client: Any = None

    def offer(self, states: Array | None, bound: float = math.inf, *score: float) -> None:
        """Gives later progress reports an assignment, a proven bound on any score, or both.

        `states` has one for each of the model's variables, and may go on with others. In marginal
        MAP, their `score` may follow.
        """
        if self.on_offer:
            self.on_offer(states, bound, *score)

    @property
    def n_rows(self) -> int:
        """The rows of a batch; 1 for any other graph."""
        return 1 if self.model.n_rows is None else self.model.n_rows

    @property
    def n_parts(self) -> int:
        """The parts of a union; 1 for any other graph."""
        parts = self.model.structure.parts
        return 1 if parts is None else len(parts.variable_start) - 1

    @property
    def seconds_used(self) -> float:
        """The time since the call began."""
        return time.monotonic() - self.started

    @property
    def seconds_left(self) -> float:
        """The time until the limit: infinite if there is none, and negative once it has passed."""
        return math.inf if self.time_limit == math.inf else self.time_limit - self.seconds_used

    def within(self, share: float) -> "Query":
        """The same query with only a share of the time that is left."""
        return replace(self, time_limit=self.seconds_used + share * self.seconds_left)


@dataclass(slots=True)
class Answer:
    """A solver's findings. Every array has a leading axis of rows, even for a single graph.

    solver: the name that the result shows.
    value: log Z, or the log score of `states`, shaped (rows, parts).
    lower_bound, upper_bound: what the true log Z or best score is known to lie between, shaped
        like `value`. A part is impossible where `value` and `upper_bound` are both -inf.
    exact, converged: a bool for each row. The user is warned only if `warning` is set.
    iterations, updates: the work done for each row, in the solver's own units.
    culprit: for each row, a variable that has no possible state, or -1.
    marginals: probabilities shaped (rows, all states), laid out by `Structure.state_start`.
    states: an int32 assignment shaped (rows, variables), or for `sample` and `k_best` several,
        shaped (rows, assignments, variables).
    table: for `joint`, the distribution, with an axis for each variable after the rows.
    traces: a `Trace` for each row, if the query asks for them and the solver keeps any.
    state: what serves `r.factor` and a later `init=`.
    warning: text that the user gets as a `ConvergenceWarning`.
    optimal: bools shaped like `value`, or None to let the bounds decide.
    standard_error: of an estimate of log Z, shaped like `value`, or None if the solver has none.
    pins: the engine's own record of the observed variables that it reduced to one state.
    """

    solver: str
    value: Array
    lower_bound: Array
    upper_bound: Array
    exact: Array
    converged: Array
    iterations: Array
    updates: Array
    culprit: Array
    marginals: Array | None = None
    states: Array | None = None
    table: Array | None = None
    traces: tuple[Trace, ...] | None = None
    state: State = NO_STATE
    warning: str | None = None
    optimal: Array | None = None
    standard_error: Array | None = None
    pins: Pins | None = None

    def error_of_value(self) -> Array:
        """The standard error of each of `value`: 0 if it is exact, and infinite if unknown."""
        error = math.inf if self.standard_error is None else self.standard_error
        return np.where(self.exact[:, None] | (self.lower_bound == self.upper_bound), 0.0, error)

    def is_optimal(self) -> Array:
        """Whether each of `value` is proven to be the highest score."""
        if self.optimal is not None:
            return self.optimal
        is_reached: Array = (self.value >= self.upper_bound) & (self.value > -math.inf)
        return is_reached if all_of(is_reached) else is_proven(self.value, self.upper_bound)

    @classmethod
    def of_one(
        cls,
        solver: str,
        values: tuple[float, float, float],
        converged: bool,
        iterations: int,
        updates: int,
    ) -> "Answer":
        """For one plain graph. `values` are the lower bound, the estimate and the upper bound.

        The answer is not `exact` until you set that.
        """
        lower, value, upper = np.array(values, float).reshape(3, 1, 1)
        counts = np.array([[iterations], [updates], [-1]])
        return cls(solver, value, lower, upper, np.zeros(1, bool), np.array([converged]), *counts)

    @classmethod
    def impossible(cls, query: Query, solver: str, n_samples: int | None = None) -> "Answer":
        """For one plain graph that is proven impossible. From `sample`, pass its `n`."""
        answer, structure = cls.of_one(solver, (-math.inf,) * 3, True, 0, 0), query.model.structure
        answer.exact[:], answer.state = True, _Undefined()
        answer.marginals = np.zeros((1, structure.state_start[-1]), query.dtype)
        several = () if query.task == "most_probable" else (n_samples or 0,)
        answer.states = np.zeros((1, *several, len(structure.n_states)), np.int32)
        return answer

    @classmethod
    def of_assignment(
        cls,
        solver: str,
        model: Model,
        states: Array,
        bound: float,
        converged: bool,
        iterations: int,
        updates: int,
    ) -> "Answer":
        """For one plain graph: `states`, one per variable, and a `bound` on any score, or inf."""
        score = model.log_scores(states[None]).item()
        answer = cls.of_one(solver, (score, score, bound), converged, iterations, updates)
        answer.states = states[None]
        return answer


class Solver(ABC):
    """An algorithm for inference, with its options.

    tasks: what it can be asked; the engine refuses anything else. `solve` answers "marginals",
        "log_z" and "most_probable", which are the default. "sample", "k_best", "joint" and
        "marginal_map" each have a method of that name. A subclass must define `solve`, even if no
        task uses it.
    """

    tasks: ClassVar[tuple[Task, ...]] = ("marginals", "log_z", "most_probable")

    @abstractmethod
    def solve(self, query: Query) -> Answer:
        """Log Z, log Z with `marginals`, or the best `states`, as `query.task` says."""

    def sample(self, query: Query, n: int, seed: int) -> Answer:
        """An answer whose `states` are `n` samples for each row."""
        raise NotImplementedError

    def k_best(self, query: Query, k: int) -> Answer:
        """An answer whose `states` are up to `k` possible assignments of one plain graph, best
        first. Its value and bounds are shaped (1, assignments)."""
        raise NotImplementedError

    def joint(self, query: Query, variables: Array) -> Answer:
        """An answer whose `table` is the distribution of the variables with these ids."""
        raise NotImplementedError

    def marginal_map(self, query: Query) -> Answer:
        """An answer whose `states` are the best for the `asked` variables, and any for the others.
        Its value is log Z given those states, and `exact` says whether that is no estimate."""
        raise NotImplementedError

    def fixed_point_tolerance(self) -> float | None:
        """For an estimate of log Z whose gradient at a fixed point is the marginals, how near to
        that point a converged run is. With None, only exact answers have a gradient."""
        return None


def check_stopping_rule(tol: object, max_iter: object) -> None:
    if tol is not None and not (isinstance(tol, Real) and float(tol) >= 0):
        raise FactorGraphError(f"tol must be zero or more, not {tol!r}")
    if max_iter is not None and not (is_integer(max_iter) and max_iter >= 1):
        raise FactorGraphError(f"max_iter must be an integer from 1, not {max_iter!r}")


def require_task(solver: Solver, query: Query, *tasks: Task) -> None:
    if query.task not in tasks:
        raise refusal(solver, query.task, tasks)


def refusal(solver: Solver, task: Task, tasks: tuple[Task, ...]) -> FactorGraphError:
    name = type(solver).__name__
    if task in _PURPOSES:
        return FactorGraphError(f"{name} cannot {_PURPOSES[task]}; JunctionTree can")
    calls = f"{' and '.join(tasks)}, not {task}".replace("log_z", "log_partition")
    return FactorGraphError(f"{name} answers {calls}")


def proof_allowance(score: Any) -> Any:
    return np.minimum(_PROOF_SHARE * abs(score), _LARGEST_PROOF_GAP) + 1e-12


def is_proven(score: Any, bound: Any) -> Any:
    return (score > -math.inf) & (score + proof_allowance(score) >= bound)


def threads_for(work: float, most: int | None, repeats: float = 1) -> int:
    """For `work` that may be repeated so many times."""
    useful = int(min(work / costs.WORK_PER_THREAD, 2**16))
    return 1 if useful < 2 else min(useful, int(most or cores(work * repeats < _BRIEF_WORK)))

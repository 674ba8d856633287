"""From a call's keywords to a checked query, and from a solver's answer to a result's fields."""

import math
import sys
import time
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from fgraph._support.types import Array, Evidence, Variables
from fgraph._support.warning import warn
from fgraph.errors import ConvergenceWarning, FactorGraphError, ZeroProbabilityError
from fgraph.graph.evidence import conditioned
from fgraph.graph.factor_graph import FactorGraph, checked_policy, compact_model_of
from fgraph.graph.model import Model
from fgraph.graph.names import is_integer
from fgraph.graph.observed import pinned
from fgraph.results import Assignment, ProgressCallback, Result
from fgraph.solvers.auto.choice import Auto
from fgraph.solvers.base import NO_STATE, Answer, Query, Solver, Task, refusal
from fgraph.solvers.incumbent import Incumbent
from fgraph.solvers.magnitudes import Solve, solve_in_range
from fgraph.solvers.progress_bar import ProgressBar

_AUTO = Auto()
_ASKED_AS: dict[Task, Task] = {"k_best": "most_probable", "joint": "marginals"}


def ask(
    graph: FactorGraph,
    task: Task,
    variables: Variables | None,
    method: Callable[[Solver, Query], Answer] | None,
    /,
    *,
    evidence: Evidence | None = None,
    solver: Solver | None = None,
    time_limit: float | None = None,
    threads: int | None = None,
    dtype: Any = None,
    init: Result | None = None,
    trace: bool = False,
    progress: bool | ProgressCallback | None = None,
    on_impossible: str | None = None,
    client: Any = None,
    device: Any = None,
    **unknown: object,
) -> tuple[Query, Answer]:
    """Puts the query to `method`, or by default to the solver's `solve`."""
    if unknown:
        raise _unknown_keyword(sys._getframe(1).f_code.co_name, next(iter(unknown)))
    started = time.monotonic()
    model = compact_model_of(graph)
    model = model if evidence is None else conditioned(model, evidence)
    _check_options(solver, time_limit, threads)
    if client is not None and not hasattr(client, "get_executor"):
        raise FactorGraphError(f"client must be a dask.distributed.Client, not {client!r}")
    if init is not None:
        _check_start(init, model)
    policy = model.on_impossible if on_impossible is None else checked_policy(on_impossible)
    asked = None
    if variables is not None:
        asked = np.zeros(graph.n_variables, bool)
        asked[graph.ids(variables)] = True
    if device is not None and str(device) != "cpu":
        from fgraph.solvers.tensors.device import on_device

        solver = on_device(device, solver, task)
    own = solver or _AUTO
    if task not in own.tasks:
        raise refusal(own, task, own.tasks)
    bar = ProgressBar() if progress and not callable(progress) else None
    try:
        solved, pins = pinned(model, asked)
        query = Query(
            solved,
            _ASKED_AS.get(task, task),
            _dtype_name(dtype),
            threads,
            started,
            math.inf if time_limit is None else float(time_limit),
            _initial_states(init, solved) if isinstance(init, Assignment) else None,
            bool(trace),
            progress if callable(progress) else bar,
            NO_STATE if init is None else init._state,
            asked,
            client=client,
        )
        incumbent = None
        if query.progress and task in ("most_probable", "marginal_map") and model.is_plain:
            incumbent = Incumbent(model, pins, query.progress, asked)
            query.progress, query.on_offer = incumbent.report, incumbent.offer
            if query.initial_states is not None:
                query.offer(query.initial_states[0])
        solve = partial(method, own) if method else own.solve
        if solver and not solver.__module__.startswith("fgraph."):
            solve = partial(_checked_answer, solve, type(solver).__name__, task)
        answer = solve_in_range(query, solve, not solver and task != "marginal_map")
        if incumbent:
            incumbent.finish(answer, query.seconds_used)
    finally:
        if bar:
            bar.close()
    if pins and answer.states is not None:
        answer.states = answer.states + (
            pins.states[..., None, :] if answer.states.ndim == 3 else pins.states
        )
    if np.count_nonzero(answer.upper_bound == -np.inf):
        if policy == "raise":
            raise _zero_probability(solved, answer, model)
        _blank_impossible(solved, answer)
    query.model, answer.pins = model, pins
    if answer.warning:
        warn(answer.warning, ConvergenceWarning)
    return query, answer


def _checked_answer(solve: Solve, name: str, task: Task, query: Query) -> Answer:
    """A user's solver that forgets an axis would otherwise give a wrong result in silence."""
    answer, structure, rows = solve(query), query.model.structure, query.n_rows
    n_variables = len(structure.n_states)
    shapes: dict[str, tuple[int | str, ...]] = {
        "value": (rows, "n" if task in ("k_best", "joint") else query.n_parts)
    }
    if task == "marginals":
        shapes["marginals"] = (rows, structure.state_start.item(-1))
    elif task == "most_probable":
        shapes["states"] = (rows, n_variables)
    elif task == "sample":
        shapes["states"] = (rows, "samples", n_variables)
    for field, shape in shapes.items():
        found = np.shape(array := getattr(answer, field))
        if len(found) != len(shape) or any(
            isinstance(size, int) and size != own for size, own in zip(shape, found, strict=True)
        ):
            raise FactorGraphError(
                f"{name} must answer with `{field}` shaped ({', '.join(map(str, shape))}), not "
                f"{None if array is None else found}; the first axis is for the rows of a batch"
            )
    return answer


def _unknown_keyword(call: str, keyword: str) -> TypeError:
    if keyword in ("damping", "max_iter", "schedule", "tol", "max_memory"):
        solver = "JunctionTree" if keyword == "max_memory" else "BP"
        advice = f"it is a solver's option, as in solver=fg.{solver}({keyword}=...)"
    elif call == "sample" and keyword in ("seed", "random_state"):
        advice = "pass rng="
    else:
        advice = f"its options are {', '.join(ask.__kwdefaults__ or ())}"
    return TypeError(f"{call}() got an unexpected keyword argument {keyword!r}; {advice}")


def _initial_states(init: Assignment, model: Model) -> Array:
    """A pinned variable has only one state, and an impossible row has none."""
    states = np.atleast_2d(init.states).clip(0, model.structure.n_states - 1)
    return np.ascontiguousarray(states, np.int32)


def _check_start(init: object, model: Model) -> None:
    if not isinstance(init, Result):
        raise FactorGraphError(f"init must be an earlier result, not {type(init).__name__}")
    if not init._model.structure.equals(model.structure):
        raise FactorGraphError("init comes from a graph with other variables or factors")
    if init._model.n_rows not in (None, model.n_rows):
        raise FactorGraphError(f"init is a batch of {init._model.n_rows} rows, unlike the graph")


def _check_options(solver: object, time_limit: object, threads: Any) -> None:
    if solver is not None and not isinstance(solver, Solver):
        raise FactorGraphError(f"solver must be an object such as fg.BP(), not {solver!r}")
    if time_limit is not None and not (isinstance(time_limit, Real) and float(time_limit) >= 0):
        raise FactorGraphError(f"time_limit must be a number of seconds, not {time_limit!r}")
    check_threads(threads)


def check_threads(threads: Any) -> None:
    if threads is not None and not (is_integer(threads) and threads >= 1):
        raise FactorGraphError(f"threads must be an integer from 1, not {threads!r}")


def _dtype_name(dtype: Any) -> str:
    try:
        name = "float64" if dtype is None else np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in ("float32", "float64"):
        raise FactorGraphError(f"dtype must be float32 or float64, not {name}")
    return name


def _zero_probability(model: Model, answer: Answer, given: Model) -> ZeroProbabilityError:
    row, part = np.argwhere(answer.upper_bound == -np.inf)[0]
    structure, variable = model.structure, answer.culprit[row]
    place = [f"row {row}"] if model.n_rows is not None else []
    if structure.parts:
        if variable >= 0:
            part = np.searchsorted(structure.parts.variable_start, variable, side="right") - 1
        place.append(f"part {part}")
    constants = np.flatnonzero(np.diff(structure.scope_start) == 0)
    zero = model.values.first_values(constants) == -np.inf
    zero = constants[zero[row] if zero.ndim > 1 else zero]
    if variable >= 0:
        cause = f"no state of variable {structure.names.label(variable)!r} is possible"
    elif len(zero):
        cause = f"factor {zero[0]} is zero"
    else:
        cause = "no assignment meets every hard constraint"
    subject = "the model" if given.allowed is given.observed is None else "the evidence"
    where = f" in {', '.join(place)}" if place else ""
    return ZeroProbabilityError(f"{subject} has probability zero{where}: {cause}")


def _blank_impossible(model: Model, answer: Answer) -> None:
    structure = model.structure
    impossible = answer.upper_bound == -np.inf
    start = structure.parts.variable_start if structure.parts else [0, len(structure.n_states)]
    answer.value[impossible] = -np.inf
    if answer.states is not None:
        is_lost = np.repeat(impossible, np.diff(start), axis=1)
        np.copyto(answer.states, -1, where=is_lost if answer.states.ndim == 2 else is_lost[:, None])
    if answer.table is not None:
        answer.table[impossible.any(axis=1)] = np.nan
    if answer.marginals is not None:
        sizes = np.diff(structure.state_start[start])
        answer.marginals[np.repeat(impossible, sizes, axis=1)] = np.nan


def common_fields(model: Model, answer: Answer) -> dict[str, Any]:
    traces = answer.traces
    return {
        "solver": answer.solver,
        "converged": per_row(model, answer.converged),
        "iterations": per_row(model, answer.iterations),
        "updates": per_row(model, answer.updates),
        "trace": traces[0] if traces and model.n_rows is None else traces,
        "_model": model,
        "_state": answer.state,
    }


def per_row(model: Model, array: Array) -> Any:
    if model.n_rows is None:
        if array.ndim == 1:
            return array.item()
        array = array[0]
    array.flags.writeable = False
    return array


def per_part(model: Model, array: Array) -> Any:
    return per_row(model, array if model.structure.parts else array[:, 0])

"""What `device=` runs: parallel belief propagation, with its arrays kept on that device."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from fgraph._support.types import Array
from fgraph.errors import FactorGraphError, TooLargeError
from fgraph.graph.model import Model
from fgraph.results import Progress, Trace
from fgraph.solvers.base import Answer, Query, Solver, State, Task
from fgraph.solvers.passing.bp import BP, unsettled
from fgraph.solvers.passing.compiled import layout_of
from fgraph.solvers.passing.messages import LazyMessages, Messages
from fgraph.solvers.passing.schedules import is_forest
from fgraph.solvers.search.feasibility import NONE_FOUND, needs_repair
from fgraph.solvers.tensors import fused
from fgraph.solvers.tensors.logs import Tensor, room, total_by
from fgraph.solvers.tensors.potentials import Potentials, allowed_of, pools_of, potentials_of
from fgraph.solvers.tensors.sweeps import Sweeps, checked_sweeps, quickest
from fgraph.solvers.tensors.wiring import Wiring, places_of, supported

_STRIDE = 10  # sweeps between tests of convergence, each of which waits for the device
_DEFAULT_DAMPING = 0.5  # without any, parallel sweeps often oscillate around loops
_TIE, _JITTER = 1e-5, 1e-3  # how close tied beliefs are; the most that is added to part them


def on_device(device: Any, solver: Solver | None, task: Task) -> Solver:
    """The solver to run on `device`, which is not the CPU; or a refusal that names the obstacle."""
    if task not in BP.tasks:
        raise FactorGraphError(
            f"device= is for marginals, most_probable and log_partition; {task} needs the CPU"
        )
    if solver is not None and type(solver) is not BP:
        raise FactorGraphError(f"{type(solver).__name__} cannot run on a device; only BP can")
    bp = solver if isinstance(solver, BP) else BP()
    if bp.schedule not in (None, "parallel"):
        name = bp.schedule if isinstance(bp.schedule, str) else "Layers"
        raise FactorGraphError(f"the {name} schedule cannot run on a device; use BP('parallel')")
    if bp.stop_when_feasible:
        raise FactorGraphError("stop_when_feasible cannot run on a device")
    options = {field.name: getattr(bp, field.name) for field in fields(bp)}
    return DeviceBP(**options, device=_available(device), chooses_damping=solver is None)


def _available(device: Any) -> Any:
    try:
        found = torch.device(device)
    except (RuntimeError, TypeError):
        found = None
    if found is None or found.type != "cuda":
        raise FactorGraphError(f"device must be 'cpu', 'cuda' or such as 'cuda:1', not {device!r}")
    if (found.index or 0) >= (count := torch.cuda.device_count()):
        raise FactorGraphError(
            f"device {str(found)!r} is not available: PyTorch {torch.__version__} "
            f"finds {count} GPUs"
        )
    return torch.device("cuda", torch.cuda.current_device()) if found.index is None else found


@dataclass(frozen=True)
class DeviceBP(BP):
    device: Any = "cpu"
    chooses_damping: bool = False

    def solve(self, query: Query) -> Answer:
        try:
            with torch.inference_mode(False), torch.autocast("cuda", enabled=False):
                return self._solve(query)
        except torch.cuda.OutOfMemoryError as error:
            raise TooLargeError(f"{self.device} has too little memory for this job") from error

    def _solve(self, query: Query) -> Answer:
        maximise, n_rows = query.task == "most_probable", query.n_rows
        model = supported(query.model, is_plain_sum=not maximise)
        wiring, potentials = _resident(model, self.device, query.dtype, maximise)
        is_damped = self.chooses_damping and not is_forest(model.structure)
        damping = _DEFAULT_DAMPING if is_damped else self.damping
        plain = Sweeps(wiring, potentials.given(allowed_of(model, self.device)), n_rows, damping)
        state = DeviceMessages(model, plain, query.threads)
        state.values, done, residual, traces = self._run(
            query, plain, state.start_from(query.start)
        )
        settings = self._settings(query, layout_of(model.structure), is_loopy=True)
        log_z = _on_host(plain.log_z(state.values).T)
        bound = np.where(log_z == -np.inf, log_z, np.inf)
        answer = Answer(
            solver=f"BP(parallel on {self.device})",
            value=log_z,
            lower_bound=np.full_like(log_z, -np.inf),
            upper_bound=bound,
            exact=np.zeros(n_rows, bool),
            converged=residual <= settings.inner_tolerance,
            iterations=np.full(n_rows, done),
            updates=np.full(n_rows, done * layout_of(model.structure).n_edges),
            culprit=_on_host(plain.culprits(state.values))
            if (bound < 0).any()
            else np.full(n_rows, -1),
            traces=traces,
            state=state,
        )
        if self.tol != 0:
            answer.warning = unsettled(answer, residual, settings)
        if query.task == "marginals":
            answer.marginals = _on_host(plain.log_marginals(state.values).exp().T)
        if maximise:
            self._decode(query, plain, state.values, answer)
        return answer

    def _run(
        self, query: Query, plain: Sweeps, start: Tensor
    ) -> tuple[Tensor, int, Array, tuple[Trace, ...] | None]:
        """The messages, the number of sweeps, each row's residual, and their traces."""
        layout, quick = layout_of(query.model.structure), quickest(plain)
        if fused.is_wanted(plain.potentials.prior):
            from fgraph.solvers.tensors.fused.sweeps import with_kernels

            quick = with_kernels(quick)
        settings = self._settings(query, layout, is_loopy=True)
        is_watched = self.tol != 0 or query.progress or query.time_limit < math.inf
        stride = 1 if query.trace else _STRIDE if is_watched else settings.max_sweeps
        first, course = quick.start() if start is None else quick.narrowed(start), []
        for check in checked_sweeps(quick, first, settings.max_sweeps, stride):
            done, messages, changes = check
            residual, updates = _on_host(changes), done * layout.n_edges
            course.append((query.seconds_used, updates, residual))
            largest = float(residual.max(initial=0))
            if query.progress:
                query.progress(
                    Progress(
                        done, settings.max_sweeps, "sweeps", updates, largest, query.seconds_used
                    )
                )
            if largest <= settings.tolerance or query.seconds_left <= 0:
                break
        seconds, counts, residuals = map(np.array, zip(*course, strict=True))
        traces = tuple(Trace(seconds, counts, own) for own in residuals.T) if query.trace else None
        return quick.widened(messages), done, residual, traces

    def _decode(self, query: Query, plain: Sweeps, messages: Tensor, answer: Answer) -> None:
        """Tied states may not fit together, so a second run with a little noise parts them."""
        model, beliefs = query.model, plain.levelled_beliefs(messages)
        states = _best_states(plain.wiring, beliefs)
        scores = model.log_scores(states)
        if _has_tied_neighbours(plain.wiring, beliefs) and query.seconds_left > 0:
            noise = np.random.default_rng(0).random((len(beliefs), 1))
            jittered = plain.nudged(messages.new_tensor(_JITTER * noise))
            quiet = replace(query, progress=None, trace=False)
            again = replace(self, tol=self.tol if self.tol is not None else _TIE)._run(
                quiet, jittered, messages
            )[0]
            others = _best_states(plain.wiring, jittered.levelled_beliefs(again))
            other_scores = model.log_scores(others)
            parts = model.structure.parts
            sizes = np.diff(parts.variable_start) if parts else states.shape[1]
            states = np.where((other_scores > scores).repeat(sizes, axis=1), others, states)
            scores = np.maximum(scores, other_scores)
        answer.states, answer.value, answer.lower_bound = states, scores, scores
        if needs_repair(answer):
            answer.warning = (
                f"on {self.device}, BP {NONE_FOUND}. Without device=, fgraph searches for one."
            )


def _has_tied_neighbours(wiring: Wiring, beliefs: Tensor) -> bool:
    near = (beliefs >= -_TIE).int()
    counts = near.new_zeros(wiring.n_variables, near.shape[1]).index_add(0, wiring.owner, near)
    if not (is_tied := counts > 1).any():
        return False
    for block in wiring.blocks:
        firsts = np.cumsum([0, *block.shape[:-1]]).tolist()
        if (is_tied[wiring.owner[block.states.view(-1, block.count)[firsts]]].sum(0) > 1).any():
            return True
    return False


def _best_states(wiring: Wiring, beliefs: Tensor) -> Array:
    """The first state of each variable at which its beliefs, which peak at 0, have their peak."""
    places = torch.arange(len(beliefs), device=beliefs.device)
    states = places - torch.searchsorted(wiring.owner, wiring.owner)
    ranks = torch.where(beliefs == 0, -states[:, None].float(), -math.inf)
    found = -total_by(ranks, wiring.owner, wiring.n_variables, maximise=True)
    return _on_host(found.nan_to_num(0, 0).T.int())


def _on_host(values: Tensor) -> Array:
    found: Array = values.contiguous().cpu().numpy()
    return found


def _resident(model: Model, device: Any, dtype: str, maximise: bool) -> tuple[Wiring, Potentials]:
    """The wiring stays with the structure, and the potentials with the values."""
    structure, values, key = model.structure, model.values, ("on device", str(device))
    if (*key, dtype, maximise) not in values.cache:
        sharing = values.table_of, values.common.start, values.per_row.start
        kept = structure.cache.get(key)
        if kept is None or not all(map(np.array_equal, kept[0], sharing)):
            kept = structure.cache[key] = sharing, Wiring(structure, places_of(values), device)
        pools = pools_of(values, device, getattr(torch, dtype))
        values.cache[*key, dtype, maximise] = kept[1], potentials_of(kept[1], pools, maximise)
    found: tuple[Wiring, Potentials] = values.cache[*key, dtype, maximise]
    return found


class DeviceMessages(LazyMessages):
    """They stay on the device, until the marginals of factors or a run on the CPU need them."""

    values: Tensor

    def __init__(self, model: Model, sweeps: Sweeps, threads: int | None) -> None:
        self.model, self.sweeps, self.threads = model, sweeps, threads

    def __reduce__(self) -> tuple[Any, ...]:
        return self.messages.__reduce__()

    def _blank(self, n_rows: int) -> Messages:
        dtype = str(self.sweeps.dtype).removeprefix("torch.")
        return Messages(self.model, False, n_rows, dtype, self.threads)

    @cached_property
    def messages(self) -> Messages:
        sweeps, found = self.sweeps, self._blank(self.sweeps.n_rows)
        values = sweeps.normalised(self.values)
        found.messages[:, sweeps.wiring.core_places(self.model.structure)] = _on_host(values.T)
        found.beliefs[:], found.scaled[:] = _on_host(sweeps.levelled_beliefs(values).T), False
        return found

    def start_from(self, earlier: State) -> Tensor:
        """An earlier run's messages, or None. Their zeros may not hold now, so they go."""
        sweeps = self.sweeps
        if isinstance(earlier, DeviceMessages) and earlier.sweeps.wiring is sweeps.wiring:
            values = earlier.values
        else:
            given = earlier.warm_start("messages")
            if not (found := given and given.as_start_of(self._blank(0))):
                return None
            values = torch.tensor(
                found.messages[:, sweeps.wiring.core_places(self.model.structure)].T
            )
            values = torch.where(torch.tensor(found.scaled), values.log(), values)
        values = values.to(sweeps.prior.device, sweeps.dtype).nan_to_num(0, 0, 0)
        return values.clamp(min=-room(sweeps.dtype)).expand(-1, sweeps.n_rows).contiguous()

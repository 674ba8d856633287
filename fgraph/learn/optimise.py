"""L-BFGS on a log-likelihood with a Gaussian prior."""

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

from fgraph._progress import ProgressBar
from fgraph._types import Array
from fgraph.errors import ConvergenceWarning, FactorGraphError
from fgraph.results import Progress, ProgressCallback
from fgraph.solvers.base import check_stopping_rule

# Steps that L-BFGS remembers. 20 saves about a tenth of them, but costs more on many weights.
_LONG_MEMORY, _SHORT_MEMORY, _MANY_WEIGHTS = 20, 6, 30_000
# A fit that gained less than this in its last steps is as good as done.
_WARNING_SPAN, _WARNING_GAIN = 10, 1e-4

MOST_WHITENED = 2048  # rows of a Gram matrix, whose cost grows as their cube


class Optimum(NamedTuple):
    weights: Array
    objective: float  # the minimised value, prior included
    n_iter: int
    converged: bool


class Scaling:
    """A change of variables that makes a guess at the Hessian the identity.

    The optimum stays where it is, but L-BFGS needs far fewer steps on features that are correlated
    or differ in scale. `gram` replaces the diagonal of the first weights, a row of `width` each.
    """

    def __init__(self, diagonal: Array, gram: Array | None = None, width: int = 1) -> None:
        self._scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
        self._whitening = np.empty((0, 0))
        if gram is not None:
            scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
            correlation = gram * scale * scale[:, None]
            np.fill_diagonal(correlation, 1 + 1e-6)  # without a prior, it may be singular
            root = linalg.cholesky(correlation)
            inverse = linalg.lapack.dtrtri(root, overwrite_c=True)[0] if len(root) else root
            self._whitening = scale[:, None] * inverse
        self._shape = len(self._whitening), width

    def __call__(self, vector: Array, transposed: bool = False) -> Array:
        scaled: Array = vector * self._scale
        size, matrix = math.prod(self._shape), self._whitening.T if transposed else self._whitening
        scaled[:size] = (matrix @ vector[:size].reshape(self._shape)).ravel()
        return scaled


@dataclass(frozen=True)
class Search:
    """Stops when a step lowers the objective by less than `tol` times its value."""

    l2: float
    max_iter: int
    tol: float = 1e-10
    progress: bool | ProgressCallback = False

    def __post_init__(self) -> None:
        if not (isinstance(self.l2, Real) and 0 <= self.l2 < math.inf):
            raise FactorGraphError(f"l2 must be zero or more, not {self.l2!r}")
        check_stopping_rule(self.tol if self.tol is not None else "None", self.max_iter or 0)

    def run(
        self,
        log_likelihood: Callable[[Array], tuple[float, Array]],
        start: Array,
        scaling_at: Callable[[Array], Scaling],
        has_prior: Any = True,
        restarts: Sequence[int] = (),
    ) -> Optimum:
        """After each number of steps in `restarts`, it starts over with a new scaling."""
        values: list[float] = []
        precision, started, bar = self.l2 * has_prior, time.monotonic(), ProgressBar()
        report = self.progress if callable(self.progress) else bar if self.progress else None

        def objective(step: Array, start: Array, scaling: Scaling) -> tuple[float, Array]:
            theta = start + scaling(step)
            value, gradient = log_likelihood(theta)
            pull = precision * theta
            return pull @ theta / 2 - value, scaling(pull - gradient, transposed=True)

        def after_step(intermediate_result: Any) -> None:
            values.append(float(intermediate_result.fun))
            if report:
                seconds, done = time.monotonic() - started, len(values)
                report(
                    Progress(done, self.max_iter, "iterations", done, _gain(values[-2:]), seconds)
                )

        if len(start) == 0:
            return Optimum(start, objective(start, start, Scaling(start))[0], 0, True)
        memory = _LONG_MEMORY if len(start) <= _MANY_WEIGHTS else _SHORT_MEMORY
        options = {"maxfun": 20 * self.max_iter, "ftol": self.tol, "gtol": 0, "maxcor": memory}
        with contextlib.closing(bar):
            for end in [*(n for n in restarts if n < self.max_iter), self.max_iter]:
                scaling = scaling_at(start)
                found = optimize.minimize(
                    objective,
                    0 * start,
                    (start, scaling),
                    jac=True,
                    method="L-BFGS-B",
                    callback=after_step,
                    options=options | {"maxiter": end - len(values)},
                )
                start = start + scaling(found.x)
                if len(values) < end:
                    break
        n_iter = len(values)
        converged = n_iter < self.max_iter or _gain(values[-_WARNING_SPAN - 1 :]) < _WARNING_GAIN
        if self.tol and not converged:
            message = f"the fit was still improving after max_iter={self.max_iter} iterations"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return Optimum(start, float(found.fun), n_iter, converged)


def _gain(values: list[float]) -> float:
    return (values[0] - values[-1]) / max(abs(values[0]), 1) if len(values) > 1 else math.inf

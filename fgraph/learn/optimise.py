"""L-BFGS on a log-likelihood with a Gaussian prior, and perhaps a Laplace one."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

from fgraph._support.types import Array
from fgraph._support.warning import warn
from fgraph.errors import ConvergenceWarning, FactorGraphError
from fgraph.learn.offsets import Basis
from fgraph.learn.orthants import Point, descent, steepest_slope
from fgraph.results import Progress, ProgressCallback
from fgraph.solvers.base import check_stopping_rule
from fgraph.solvers.progress_bar import ProgressBar

# Steps that L-BFGS remembers. 20 saves about a tenth of them, but costs more on many weights.
_LONG_MEMORY, _SHORT_MEMORY, _MANY_WEIGHTS = 20, 6, 30_000
# A fit that gained less than this in its last steps is as good as done.
_WARNING_SPAN, _WARNING_GAIN = 10, 1e-4
# A search has stalled if its slope promises this many times `tol`, and at least the gain above.
_STALL = 1000
_UNEVEN_SPAN = 5  # steps that are judged together, where the line search takes any that gains
_STEEP = 1e6  # a slope on which SciPy's first step, of length 1, is lost in rounding
_RIDGE = 1e-12  # without a prior, a matrix of correlations may be singular

MOST_WHITENED = 2048  # rows of a Gram matrix, whose cost grows as their cube


class Optimum(NamedTuple):
    weights: Array
    objective: float  # the minimised value, prior included
    n_iter: int
    converged: bool


class Block(NamedTuple):
    """How rows of `width` weights each, from the weight `first` on, act together."""

    gram: Array
    first: int = 0
    width: int = 1


class Scaling:
    """A change of variables that makes a guess at the Hessian the identity.

    The optimum stays where it is, but L-BFGS needs far fewer steps on features that are correlated
    or differ in scale. Each of `blocks` replaces the diagonal for a run of weights.
    """

    has_root = True  # it can be called, as SciPy's L-BFGS needs

    def __init__(self, diagonal: Array, blocks: Iterable[Block] = ()) -> None:
        self._scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
        self._whitenings = []
        for gram, first, width in blocks:
            scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
            correlation = gram * scale * scale[:, None]
            np.fill_diagonal(correlation, 1 + _RIDGE * len(gram))
            root = linalg.cholesky(correlation)
            inverse = linalg.lapack.dtrtri(root, overwrite_c=True)[0] if len(root) else root
            span = slice(first, first + len(gram) * width)
            self._whitenings.append((scale[:, None] * inverse, span, (len(gram), width)))

    def __call__(self, vector: Array, transposed: bool = False) -> Array:
        scaled: Array = vector * self._scale
        for matrix, span, shape in self._whitenings:
            rows = vector[span].reshape(shape)
            scaled[span] = ((matrix.T if transposed else matrix) @ rows).ravel()
        return scaled

    def solve(self, vector: Array) -> Array:
        """Multiplies by the inverse of the guess."""
        return self(self(vector, transposed=True))


@dataclass(frozen=True)
class Optimiser:
    """Stops when a step lowers the objective by less than `tol` times its value.

    In the first `patience` steps a gain must also be below the default `tol`.
    """

    l2: float
    max_iter: int
    tol: float = 1e-10
    progress: bool | ProgressCallback = False
    patience: int = 0
    l1: float = 0.0  # a `basis` may then change only the weights that have no prior

    def __post_init__(self) -> None:
        for name, strength in (("l1", self.l1), ("l2", self.l2)):
            if not (isinstance(strength, Real) and 0 <= strength < math.inf):
                raise FactorGraphError(f"{name} must be zero or more, not {strength!r}")
        check_stopping_rule(self.tol if self.tol is not None else "None", self.max_iter or 0)

    def run(
        self,
        log_likelihood: Callable[[Array], tuple[float, Array]],
        start: Array,
        scaling_at: Callable[[Array], Scaling],
        has_prior: Any = True,
        restarts: Sequence[int] = (),
        basis: Basis | None = None,
        fallback: Scaling | None = None,
    ) -> Optimum:
        """After each number of steps in `restarts`, it starts over with a new scaling.

        basis: of the weights that the likelihood and the scalings take. `start`, the prior and
            the result are in terms of the features as given.
        fallback: a scaling that may reveal a slope which the other hides.
        """
        values: list[float] = []
        precision, started, bar = self.l2 * has_prior, time.monotonic(), ProgressBar()
        report = self.progress if callable(self.progress) else bar if self.progress else None
        change, l1 = basis or Basis(len(start)), self.l1 and self.l1 * has_prior

        def evaluated(phi: Array) -> Point:
            value, gradient = log_likelihood(phi)
            theta = change.theta(phi)
            pull = precision * theta
            penalty = pull @ theta / 2 + (np.sum(l1 * np.abs(theta)) if self.l1 else 0)
            return Point(phi, float(penalty - value), change.by_phi(pull) - gradient)

        def after_step(value: float, span: int = 1) -> None:
            values.append(value)
            if report:
                seconds, done = time.monotonic() - started, len(values)
                report(
                    Progress(done, self.max_iter, "iterations", done, _gain(values[-2:]), seconds)
                )
            if len(values) > self.patience and _gain(values[-span - 1 :], unit) < span * self.tol:
                raise StopIteration

        point = evaluated(change.phi(start))
        if len(start) == 0:
            return Optimum(start, point.value, 0, True)
        unit = point.value if 0 < point.value < 1 else 1  # as small sample weights make it

        def descend(point: Point, scaling: Scaling, max_iter: int) -> Point:
            if scaling.has_root and not self.l1:
                return self._descend(evaluated, after_step, unit, point, scaling, max_iter)
            points = descent(evaluated, point, scaling.solve, l1)
            with contextlib.suppress(StopIteration):
                for point in itertools.islice(points, max_iter):
                    after_step(point.value, _UNEVEN_SPAN)
            return point

        with contextlib.closing(bar):
            for end in [*(n for n in restarts if n < self.max_iter), self.max_iter]:
                scalings = [scaling_at(point.weights), *filter(None, [fallback])]
                point = descend(point, scalings[0], end - len(values))
                if len(values) < end:
                    break
            while self._is_stalled(point, l1, scalings, unit) and len(values) < self.max_iter:
                before = point.value
                for scaling in reversed(scalings):
                    if len(values) < self.max_iter:
                        point = descend(point, scaling, self.max_iter - len(values))
                if not _gain([before, point.value], unit) > max(self.tol, Optimiser.tol):
                    break
        problem = None
        if len(values) == self.max_iter and (
            _gain(values[-_WARNING_SPAN - 1 :], unit) >= _WARNING_GAIN
        ):
            problem = f"the fit was still improving after max_iter={self.max_iter} iterations"
        elif self._is_stalled(point, l1, scalings, unit):
            problem = (
                f"the fit stalled after {len(values)} iterations and may be short of its optimum; "
                "look for features with extreme values, and clip or rescale them"
            )
        if self.tol and problem:
            warn(problem, ConvergenceWarning)
        return Optimum(change.theta(point.weights), point.value, len(values), problem is None)

    def _is_stalled(self, point: Point, l1: Any, scalings: list[Scaling], unit: float) -> bool:
        """L-BFGS also stops where its line search fails, or its steps are merely too short."""
        slope = steepest_slope(point, l1)
        promise = max(slope @ scaling.solve(slope) for scaling in scalings) / 2
        bearable = max(_STALL * self.tol, _WARNING_GAIN) * max(abs(point.value), unit)
        return not promise <= bearable

    def _descend(
        self,
        evaluated: Callable[[Array], Point],
        after_step: Callable[[float], None],
        unit: float,
        start: Point,
        scaling: Scaling,
        max_iter: int,
    ) -> Point:
        """One run of L-BFGS, on the objective over `unit`. Returns the best point that it met."""
        slope = float(np.linalg.norm(scaling(start.gradient, transposed=True)))
        stride, best = slope if _STEEP < slope < math.inf else math.sqrt(unit), start

        def objective(step: Array) -> tuple[float, Array]:
            nonlocal best
            point = evaluated(start.weights + scaling(stride * step)) if step.any() else start
            best = point if point.value <= best.value else best
            return point.value / unit, scaling(point.gradient, transposed=True) * (stride / unit)

        memory = _LONG_MEMORY if len(start.weights) <= _MANY_WEIGHTS else _SHORT_MEMORY
        limits = {"maxiter": max_iter, "maxfun": 20 * self.max_iter, "maxcor": memory}
        optimize.minimize(
            objective,
            np.zeros(len(start.weights)),
            jac=True,
            method="L-BFGS-B",
            callback=lambda intermediate_result: after_step(unit * float(intermediate_result.fun)),
            options=limits | {"ftol": min(self.tol, Optimiser.tol), "gtol": 0},
        )
        return best


def _gain(values: list[float], unit: float = 1) -> float:
    return (values[0] - values[-1]) / max(abs(values[0]), unit) if len(values) > 1 else math.inf

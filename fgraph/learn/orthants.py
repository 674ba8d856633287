"""L-BFGS for a smooth function plus an L1 penalty, which SciPy's does not take.

Within an orthant, where no weight changes its sign, the penalty is linear. So each step is a
quasi-Newton one on the weights that are not held at zero, and a weight stops at zero on its way.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from fgraph._support.types import Array

_MEMORY = 6
_MOST_TRIALS = 30
_SUFFICIENT = 1e-4  # the share of the promised gain that a step must make


class Point(NamedTuple):
    weights: Array
    value: float  # with the penalty
    gradient: Array  # without it


def steepest_slope(point: Point, l1: Any) -> Array:
    """The subgradient that is nearest to zero."""
    if not np.any(l1):
        return point.gradient
    pull = np.where(
        point.weights == 0, np.clip(-point.gradient, -l1, l1), l1 * np.sign(point.weights)
    )
    slope: Array = point.gradient + pull
    return slope


def descent(
    evaluated: Callable[[Array], Point],
    point: Point,
    guess: Callable[[Array], Array],
    l1: Any,
) -> Iterator[Point]:
    """Yields ever lower points, while it finds any. `guess` multiplies by an inverse Hessian."""
    history: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)
    has_penalty = np.asarray(l1) > 0
    while True:
        slope = steepest_slope(point, l1)
        direction = -_newton_step(slope, history, guess)
        signs = None
        if has_penalty.any():
            signs = np.sign(np.where(point.weights == 0, -slope, point.weights)) * has_penalty
            direction[has_penalty & (signs == 0)] = 0
        found = _line_search(evaluated, point, slope, direction, signs)
        if found is None:
            if not history:
                return
            history.clear()
            continue
        step, change = found.weights - point.weights, found.gradient - point.gradient
        if signs is not None:
            change[step == 0] = 0
        if (bend := step @ change) > 0:
            history.append((step / np.sqrt(bend), change / np.sqrt(bend)))
        point = found
        yield point


def _newton_step(
    slope: Array, history: deque[tuple[Array, Array]], guess: Callable[[Array], Array]
) -> Array:
    """The two-loop recursion. Each step of `history`, times its change of gradient, makes 1."""
    if not history:
        vector: Array = guess(slope)
        return vector / max(float(np.sqrt(vector @ slope)), 1)
    vector, shares = slope.copy(), list[Any]()
    for step, change in reversed(history):
        shares.append(step @ vector)
        vector = daxpy(change, vector, a=-shares[-1])
    vector = guess(vector) / (history[-1][1] @ guess(history[-1][1]))
    for step, change in history:
        vector = daxpy(step, vector, a=shares.pop() - change @ vector)
    return vector


def _line_search(
    evaluated: Callable[[Array], Point],
    point: Point,
    slope: Array,
    direction: Array,
    signs: Array | None,
) -> Point | None:
    length = 1.0
    for _ in range(_MOST_TRIALS):
        weights = point.weights + length * direction
        if signs is not None:
            weights[weights * signs < 0] = 0
        promise = float(slope @ (point.weights - weights))
        if promise > np.spacing(abs(point.value)):
            found = evaluated(weights)
            gain = point.value - found.value
            if gain >= _SUFFICIENT * promise:
                return found
            # The lowest point of a parabola through what is known.
            length *= min(max(0.1, promise / (promise - gain) / 2), 0.5)
        else:
            length /= 2
    return None

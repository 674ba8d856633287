"""The gradient of a loss on marginals, without differentiating the inference that found them."""

from collections.abc import Callable

import numpy as np

from fgraph._support.types import Array

_NUDGE = 1e-6  # the relative error is about this, plus that of the marginals divided by it


def fixed_point_gradient(
    expected: Callable[[Array | None], Array], marginals: Array, slopes: Array
) -> Array:
    """The gradient, by a model's parameters, of a loss on its exact or converged BP marginals.

    Marginals are derivatives of log Z, so their Jacobian is symmetric. The gradient is therefore
    the change in the gradient of log Z when the states are nudged along the loss's slopes. That
    takes one more run of inference, or two if the slopes have both signs.

    expected: gives the gradient of log Z by the parameters, after adding an array shaped like
        `marginals` to the log-potentials of those states, or nothing if it is given None. It must
        be good to about 12 digits.
    marginals: the probabilities of the states that the loss depends on.
    slopes: the derivative of the loss by each of them. Keep these bounded, as by adding a constant
        to a probability before taking its log: steep slopes at rare states that are likely given
        each other make the difference inaccurate.
    """
    # Nudging potentials, not their logs, stays linear where a rare state has a steep slope.
    step = _NUDGE / (np.abs(marginals * slopes).max(initial=0) or 1)
    up, down = (
        expected(np.log1p(step * own) if own.any() else None)
        for own in (np.maximum(slopes, 0), np.maximum(-slopes, 0))
    )
    gradient: Array = (up - down) / step
    return gradient

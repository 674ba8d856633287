"""Proves that inequalities contradict each other, as when a rota has too few workers."""

import numpy as np

from fgraph._support.types import Array
from fgraph.solvers.constraints.program import Program

_UNFINISHED = 1  # linprog's status


def is_refuted(program: Program, most_pivots: int, seconds: float) -> bool | None:
    """Whether even mixtures of states break an inequality; None if pivots or time ran out.

    A linear program finds the least breach. Its prices weigh the inequalities so that their sum
    cannot be met. That is checked here, so the proof does not rest on the solver's tolerances.
    """
    from scipy.optimize import linprog
    from scipy.sparse import csr_array, diags_array, hstack

    rules, n = program.inequalities, len(program.gains)
    limits = np.concatenate([rules.high, -rules.low])
    sides = np.flatnonzero(np.isfinite(limits))
    if not (len(sides) and len(rules.state)):
        return False
    rule, sign = sides % len(rules.low), np.where(sides < len(rules.low), 1.0, -1.0)
    weights = csr_array((rules.weight, (rules.rule, rules.state)), (len(rules.low), n))
    rows = diags_array(sign) @ weights[rule]
    found = linprog(
        np.append(np.zeros(n), 1),
        A_ub=hstack([rows, csr_array(-np.ones((len(sides), 1)))]),
        b_ub=limits[sides],
        A_eq=csr_array(
            (1.0 * (program.gains > -np.inf), (program.variable_of, np.arange(n))),
            (len(program.start), n + 1),
        ),
        b_eq=np.ones(len(program.start)),
        method="highs-ds",
        options={"maxiter": most_pivots, "time_limit": max(seconds, 0)},
    )
    if not found.success:
        return None if found.status == _UNFINISHED else False
    prices: Array = (-found.ineqlin.marginals).clip(0)
    paid = np.where(program.gains > -np.inf, prices @ rows, np.inf)
    least = np.minimum.reduceat(paid, program.start).sum()
    size = (prices @ abs(rows)).sum() + prices @ np.abs(limits[sides])
    return bool(least - prices @ limits[sides] > 1e-10 * size)

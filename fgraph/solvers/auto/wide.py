"""Contraction as the automatic choice uses it: within a budget, and leaving time to fall back."""

import contextlib
import math
from collections.abc import Callable

from fgraph.errors import TooLargeError
from fgraph.solvers import costs
from fgraph.solvers.base import Answer, Query, Solver
from fgraph.solvers.exact.elimination import QUICK_STAKE, ExactPlan, Limits, hopeful_order
from fgraph.solvers.rewriting import lowering_cost

_SHARE = 0.9  # of the time limit; the rest is for an approximation, should the sums be late
_MOST_PLANNING = 0.2  # of the time


def by_contraction(
    query: Query, ask: Callable[[Solver, Query], Answer], limits: Limits, plan: ExactPlan | None
) -> Answer | None:
    """Without a time limit, it may take as long as the junction tree within `limits`."""
    structure, is_timed = query.model.structure, query.time_limit < math.inf
    seconds = math.inf if is_timed else limits.entries / costs.CLIQUE_ENTRIES_PER_SECOND
    planning = costs.SECONDS_PER_NETWORK * query.n_parts
    planning += costs.SECONDS_PER_NETWORK_LINK * len(structure.scope)
    planning += costs.SECONDS_PER_NETWORK_ENTRY * structure.table_sizes()[structure.kind == 0].sum()
    if len(structure.kinds) > 1:
        planning += costs.SECONDS_PER_NETWORK_ENTRY * lowering_cost(query.model, False).visited
    allowed = min(seconds, query.seconds_left / max(query.n_rows, 1))
    if planning <= _MOST_PLANNING * allowed and not (plan and _is_hopeless(query, plan, allowed)):
        from fgraph.solvers.exact.contraction import Budgeted  # which loads SciPy

        with contextlib.suppress(TooLargeError):
            return ask(Budgeted(limits.memory, seconds), query.within(_SHARE))
    return None


def _is_hopeless(query: Query, plan: ExactPlan, seconds: float) -> bool:
    """Spares large grids and codes the planning, which takes longer than their message passing."""
    structure, size, active = plan.lowered.model.structure, plan.reduced.size, plan.reduced.active
    if query.client is not None or query.n_parts > 1 or plan.reduced.varies.any():
        return False  # the plan does not show what one job would be
    seconds = 2.0 ** math.ceil(math.log2(min(seconds, 1e9)))
    key = ("hopeless", size.tobytes(), active.tobytes(), seconds)
    if (found := structure.recall(key)) is None:
        found = hopeful_order(structure, size, active, seconds, QUICK_STAKE) is None
        structure.remember(key, found)
    return bool(found)

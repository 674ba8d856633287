"""Counting as the automatic choice uses it: the more a graph is constraints, the longer it gets."""

import numpy as np

from fgraph.factors.kinds import Code
from fgraph.solvers.base import Answer, Query
from fgraph.solvers.budget import Budget
from fgraph.solvers.counting.counter import Counter, clauses_of
from fgraph.solvers.sampling.clauses import Dives, Softened
from fgraph.solvers.sampling.islands import Sampler
from fgraph.solvers.search.feasibility import has_constraints

_SECONDS = 4.0  # of which a call without a time limit gets the shares
_LONG_SHARE, _SHORT_SHARE = 0.4, 0.06
_FEW_SOFT = 0.1  # the share of the Booleans in soft clauses, below which it gets the long share


def may_be_counted(query: Query) -> bool:
    """Clause learning cannot reason about parities, and a noisy-OR is all soft clauses."""
    unsuited = query.model.structure.factors_of(Code.PARITY, Code.NOISY_OR)
    return has_constraints(query.model) and not len(unsuited)


def counted(query: Query, n_samples: int = 0, seed: int = 0) -> tuple[Answer | None, list[Sampler]]:
    """The exact answer for one plain graph, or else any samplers that suit its clauses."""
    formula = clauses_of(query, Budget(query, _LONG_SHARE, _SECONDS))
    if formula is None or len(formula.soft_weight) > len(formula.hard.lengths):
        return None, []
    is_hard = len(np.unique(formula.soft.items >> 1)) <= _FEW_SOFT * formula.n_booleans
    share = _LONG_SHARE if is_hard else _SHORT_SHARE
    budget = Budget(query, share, _SECONDS)
    counter = Counter(query, formula, budget)
    if (answer := counter.exactly(budget, n_samples, seed)) or not is_hard:
        return answer, []
    rng = np.random.default_rng(seed)
    return None, [Dives(counter, rng), Softened(counter, rng)]

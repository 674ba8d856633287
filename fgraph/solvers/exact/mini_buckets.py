"""Marginals and log Z from buckets that are split to fit: join-graph propagation and its bound.

Splitting a variable's bucket gives a tree over copies of the variable. Each copy gets a shift, a
unary term, and exact passes over the tree alternate with updates that make the copies agree.
"""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from fgraph._native.elimination import Orderer
from fgraph._support.types import Array
from fgraph.errors import FactorGraphError
from fgraph.factors.kinds import LOGICAL
from fgraph.graph.model import Model
from fgraph.graph.tables import weighted_sum
from fgraph.solvers import costs
from fgraph.solvers.base import Answer, Query, Solver, State, check_stopping_rule
from fgraph.solvers.budget import Budget, require_time_for_tables
from fgraph.solvers.exact.copies import BetheCopies, WeightedCopies
from fgraph.solvers.exact.elimination import (
    Elimination,
    ExactPlan,
    Selection,
    half_of_memory,
    reduced_plan,
)
from fgraph.solvers.exact.junction_tree import factors_of_lowered
from fgraph.solvers.separately import solve_separately

_FEWEST_PASSES, _MOST_PASSES = 14, 50  # that a size must afford, going by what the last one took
_GROWTH = 16
_NEARLY_AGREED = 0.02  # larger clusters whose copies still differ by more are not trusted


@dataclass(frozen=True)
class _SplitBuckets(Solver):
    tasks = ("marginals", "log_z")
    _gives_bound = True
    tol: float = 1e-4
    max_iter: int | None = None

    def __post_init__(self) -> None:
        check_stopping_rule(self.tol, self.max_iter)

    def solve(self, query: Query) -> Answer:
        return solve_separately(query, self._solve_one)

    def fixed_point_tolerance(self) -> float:
        return self.tol or 0

    def _cluster_entries(self) -> float | None:
        return 1

    def _solve_one(self, query: Query) -> Answer:
        refinement = Refinement(query, self._gives_bound, self.tol, self.max_iter)
        answer = refinement.run(Budget(query), self._cluster_entries())
        answer.solver = type(self).__name__
        if self.tol and not answer.converged.item():
            answer.warning = (
                f"{answer.solver} did not converge in {answer.iterations.item()} passes"
            )
        return answer


@dataclass(frozen=True)
class TreeReweighted(_SplitBuckets):
    """Tree-reweighted BP: an upper bound on log Z, and the marginals that go with it.

    No cluster is larger than a factor. The copies of a variable have weights w that sum to 1, and
    are eliminated by power sums, w * log sum exp(inputs / w), which by Hölder's inequality
    overestimate Z at every pass. The result has the lowest bound seen.

    tol: stop once the copies' marginals differ by no more; 0 runs `max_iter` passes.
    max_iter: the most passes. The default is as many as the budget allows.
    """


@dataclass(frozen=True)
class MiniBuckets(_SplitBuckets):
    """Weighted mini-buckets: `TreeReweighted` with larger clusters, and so a tighter bound.

    max_entries: of a cluster. By default clusters grow for as long as time and memory allow.
    """

    max_entries: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        size = self.max_entries
        if size is not None and not (isinstance(size, Real) and 1 <= float(size) <= 2**40):
            raise FactorGraphError(f"max_entries must be from 1 to 2**40, not {size!r}")

    def _cluster_entries(self) -> float | None:
        return self.max_entries


@dataclass(frozen=True)
class JoinGraph(MiniBuckets):
    """Iterative join-graph propagation: BP between the clusters of `MiniBuckets`.

    Each copy's shift is the product of what the other copies say. It has no bound, but its
    marginals and log Z are usually much closer, and become exact once no bucket is split.
    """

    _gives_bound = False


class Fit(NamedTuple):
    """Where the passes at one size ended."""

    selection: Selection
    weights: Array | None
    shifts: Array
    marginals: Array
    log_z: float
    converged: bool
    is_exact: bool
    seconds_per_entry: float
    passes: int
    disagreement: float


class Refinement:
    """Fits of growing size to one plain graph."""

    def __init__(self, query: Query, bounds: bool, tol: float, max_iter: int | None) -> None:
        self.query, self.bounds, self.tol, self.max_iter = query, bounds, tol, max_iter
        self.planning_seconds = query.seconds_left / 20
        self.plan = plan_of_any_width(query, self.planning_seconds)
        self.passes = self.updates = 0
        self.best: Fit | None = None  # of the last run
        self.drift = 0.0  # the most that a marginal changed when the clusters last grew
        self.culprit = self.plan.reduced.culprit

    def run(self, budget: Budget, size: float | None) -> Answer:
        if self.culprit >= 0:  # propagating the zeros proved that nothing is possible
            answer = Answer.impossible(self.query, "MiniBuckets")
            answer.culprit = self.plan.lowered.original_variables(np.array([self.culprit]))
            return answer
        fit = self.fit(self.elimination(size or 2**6), budget, 1.0 if size else 0.25)
        while size is None and not fit.is_exact and budget.left > budget.total / 10:
            larger, is_last = self.next_size(fit, budget)
            if larger is None:
                break
            found = self.fit(larger, budget, 1.0 if is_last else 0.3)
            is_better = found.disagreement <= max(fit.disagreement, _NEARLY_AGREED)
            if self.bounds:
                is_better = found.is_exact or found.log_z <= fit.log_z
            self.drift = float(np.abs(found.marginals - fit.marginals).max(initial=0))
            fit = found if is_better else fit
            if is_last:
                break
        self.best = fit
        return self.answer(fit)

    def elimination(self, size: float) -> Elimination:
        plan = self.plan
        return Elimination(
            plan, Selection(plan.reduced.size, plan.reduced.active, plan.orders.order, size)
        )

    def next_size(self, fit: Fit, budget: Budget) -> tuple[Elimination | None, bool]:
        """The next size up, and whether the budget would allow none beyond it."""
        best, size = None, fit.selection.limit
        passes = min(max(0 if self.bounds else 0.7 * fit.passes, _FEWEST_PASSES), _MOST_PASSES)
        while size < 2**40 and budget.left > 0:
            size *= 2
            larger = self.elimination(size)
            is_whole = larger.tree.n_clusters == len(larger.selection.order)
            seconds = fit.seconds_per_entry * larger.tree.work * (2 if is_whole else passes)
            if seconds > budget.left or 2 * larger.memory(True) > half_of_memory():
                break
            best = larger
            if is_whole:
                break
            if size >= _GROWTH * fit.selection.limit and 12 * seconds < budget.left:
                return best, False
        return best, True

    def fit(self, elimination: Elimination, budget: Budget, share: float) -> Fit:
        """Passes until the copies agree, or until a share of the budget is gone."""
        tree, stop_at = elimination.tree, budget.spent + share * budget.left
        estimate = costs.SECONDS_PER_BUCKET_PASS + costs.SECONDS_PER_BUCKET_WORK * tree.work
        estimate += costs.SECONDS_PER_BUCKET * tree.n_clusters
        copies = (WeightedCopies if self.bounds else BetheCopies)(elimination)
        started = budget.spent
        outputs = elimination.run(
            self.query.threads, marginals=True, weights=copies.weights, shifts=copies.shifts
        )
        assert outputs.cluster_marginals is not None and outputs.marginals is not None
        for n_passes in itertools.count(1):
            self.passes, self.updates = self.passes + 1, self.updates + 2 * tree.n_clusters
            self.culprit = max(self.culprit, outputs.culprit.item())
            is_exact = copies.are_whole or outputs.totals.item() == -math.inf
            if copies.observe(outputs.totals.item(), outputs.cluster_marginals):
                outputs.marginals[0, copies.place] = copies.agreed
                kept = copies.shifts.copy(), outputs.marginals.copy(), copies.log_z
            budget.charge(estimate, self.updates, copies.change)
            pace, converged = (budget.spent - started) / n_passes, copies.change <= self.tol
            is_late = budget.spent + 1.1 * pace > stop_at and (budget.is_timed or not self.max_iter)
            if (
                is_exact
                or (converged and self.tol)
                or is_late
                or n_passes == (self.max_iter or 1000)
            ):
                break
            copies.update()
            outputs.totals[:] = self.plan.reduced.dropped_log.sum()
            elimination.kernel.run()
        # Overheads do not grow with the clusters.
        rate = min(pace / max(tree.work, 1), 4 * costs.SECONDS_PER_BUCKET_WORK)
        return Fit(
            elimination.selection,
            copies.weights,
            *kept,
            converged or is_exact,
            is_exact,
            rate,
            n_passes,
            0.0 if is_exact else copies.change,
        )

    def answer(self, fit: Fit) -> Answer:
        query, log_z = self.query, fit.log_z
        upper = log_z if self.bounds or fit.is_exact else math.inf
        values = (log_z if fit.is_exact else -math.inf, log_z, upper)
        name = "MiniBuckets" if self.bounds else "JoinGraph"
        answer = Answer.of_one(name, values, fit.converged, self.passes, self.updates)
        answer.exact[:] = fit.is_exact
        answer.culprit = self.plan.lowered.original_variables(np.array([self.culprit]))
        if query.task == "marginals":
            own = fit.marginals[:, : query.model.structure.state_start[-1]]
            answer.marginals = np.ascontiguousarray(own, query.dtype)
            answer.state = ClusterFactors(
                query.model, query.asked, self.planning_seconds, fit, query.threads
            )
        return answer


def plan_of_any_width(query: Query, seconds: float) -> ExactPlan:
    model = query.model
    asked = np.zeros(len(model.structure.n_states), bool) if query.task == "log_z" else query.asked
    require_time_for_tables(query, 2)
    plan = reduced_plan(model, False, asked, seconds)
    structure, size, active = plan.lowered.model.structure, plan.reduced.size, plan.reduced.active
    key = ("any width", size.tobytes(), active.tobytes(), seconds < math.inf)
    order: Array | None = structure.recall(key)
    if order is None:
        effort = min(seconds, 1.0) * costs.ORDERING_WORK_PER_SECOND if seconds < math.inf else 1e8
        order = Orderer(structure, size, active).by_component(effort, 1e300, 1, seconds)[0]
        structure.remember(key, order)
    return dataclasses.replace(plan, orders=plan.orders._replace(order=order))


@dataclass
class ClusterFactors(State):
    """Factor marginals on request, from one more pass with the fit's shifts."""

    model: Model
    asked: Array | None
    planning_seconds: float
    fit: Fit
    threads: int | None

    def factor_marginals(
        self, factors: Array, shape: tuple[int, ...], weights: Array | None
    ) -> Array:
        structure, fit = self.model.structure, self.fit
        if structure.are_of(factors, *LOGICAL).any():
            raise FactorGraphError("this solver has no marginals of logical factors; BP has")
        plan = reduced_plan(self.model, False, self.asked, self.planning_seconds)
        distinct, which = np.unique(factors, return_inverse=True)
        tables = (
            Elimination(plan, fit.selection)
            .run(
                self.threads,
                marginals=True,
                factors=factors_of_lowered(plan, distinct),
                weights=fit.weights,
                shifts=fit.shifts,
            )
            .factor_tables
        )
        assert tables is not None
        tables = tables.reshape(1, len(distinct), *shape)[:, which]
        return weighted_sum(tables, weights)

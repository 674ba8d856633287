"""Which sampler gets the time, and how far to believe it.

Each one that suits the graph has a trial, and the most precise gets the rest of the budget. An
estimate of Z is unbiased, so it is rarely far too high, but a sampler that misses a mode is too low
and does not know. So of two that disagree, the higher is believed.
"""

import math

import numpy as np

from fgraph.solvers.base import Query
from fgraph.solvers.budget import Budget
from fgraph.solvers.exact.mini_buckets import Refinement
from fgraph.solvers.sampling.islands import Estimate, Sampler
from fgraph.solvers.sampling.particles import MOST_STATES, Particles
from fgraph.solvers.sampling.replicas import Replicas

ADVICE = "a longer time_limit may help"
_TRIAL_SHARE = 0.12
# Standard errors of marginals that need no more work, with a time limit and without.
_PRECISE, _PRECISE_BY_DEFAULT = 3e-4, 3e-3
# Those of marginals after a trial: one that leaves time for log Z, and one that shows no mixing.
_FINE, STUCK = 0.012, 0.1
# Those past which an answer has not converged.
ROUGH_LOG_Z, _ROUGH_MARGINALS, _ROUGHEST_MARGINAL = 1.0, 0.025, 0.08
_ERRORS_APART = 4  # at which two estimates disagree
_UNKNOWN_ERROR = 3.0  # as a lower bound, any estimate of log Z holds to within a few times this


class Race:
    """For one plain graph. A `proposal` is a fit of weighted mini-buckets."""

    def __init__(
        self,
        query: Query,
        proposal: Refinement | None,
        budget: Budget,
        n_samples: int,
        rng: np.random.Generator,
    ) -> None:
        self.query, self.budget, self.n_samples = query, budget, n_samples
        self.samplers: list[Sampler] = []
        self.found: dict[str, Estimate] = {}  # the latest of each sampler
        self.updates, self.lower_bound = 0, -math.inf
        fit = proposal and proposal.best
        is_usable = budget.left > 0 and query.model.structure.n_states.max() <= MOST_STATES
        if proposal and fit and is_usable and not fit.is_exact:
            self.samplers.append(Particles(query, proposal.plan, fit, rng))
        if Replicas.suits(query, budget):
            self.samplers.append(Replicas(query, rng))
        budget.charge(sum(sampler.seconds_to_start for sampler in self.samplers))

    def hold_trials(self) -> None:
        for sampler in self.samplers:
            self.turn(sampler.name, _TRIAL_SHARE)

    def finish(self) -> None:
        task, of_log_z = self.query.task, self.best_of_log_z()
        precise = _PRECISE if self.budget.is_timed else _PRECISE_BY_DEFAULT
        if task == "log_z":
            leader, error = of_log_z, of_log_z.error if of_log_z else math.inf
        else:
            leader = self.best_of_marginals()
            error = leader.marginal_error if leader else math.inf
        is_done = error <= precise * (3 if task == "log_z" else 1) and task != "sample"
        if task == "marginals" and of_log_z and of_log_z.error > 10 * precise:
            if is_done or (leader is not of_log_z and error < _FINE):
                self.turn(of_log_z.solver, 1.0 if is_done else 0.4)
            elif error > STUCK:  # time helps a population more than it helps chains
                leader = of_log_z
        rough = STUCK if leader and leader.solver == Replicas.name else _ROUGH_MARGINALS
        if error > (ROUGH_LOG_Z if task == "log_z" else rough):  # what anneals needs no chains
            for sampler in reversed(self.samplers):
                is_hopeless = sampler.has_died_out and self.found
                if not (sampler.name in self.found or is_hopeless):  # its trial was too short
                    self.turn(sampler.name, 1.0)
        if leader and not is_done:
            self.turn(leader.solver, 1.0)

    def turn(self, name: str, share: float) -> None:
        part, query = self.budget.part(share), self.query
        if part.total <= _TRIAL_SHARE * self.budget.total / 5:
            return
        sampler = next(own for own in self.samplers if own.name == name)
        estimate = sampler.estimate(part, self.n_samples)
        self.budget.charge(part.spent)
        if estimate and query.asked is not None and query.task == "marginals":
            is_asked = query.asked.repeat(query.model.structure.n_states)
            estimate = estimate._replace(is_asked=is_asked)
        if estimate:
            self.found[name] = estimate
            self.updates += estimate.updates

    def believed(self) -> list[Estimate]:
        """Those that no other, and no bound, shows to have missed some of Z."""
        found = list(self.found.values())
        return [
            own
            for own in found
            if not own.log_z + _ERRORS_APART * own.error + 1e-3 < self.lower_bound
            and not any(_is_short(own.log_z, own.error, other) for other in found)
        ]

    def best_of_log_z(self) -> Estimate | None:
        found = [own for own in self.believed() if not math.isnan(own.log_z)]
        return min(found, key=lambda own: (own.error, -own.log_z), default=None)

    def best_of_marginals(self) -> Estimate | None:
        """Chains that are stuck do not weigh the modes, where even a rough population does."""
        found = self.believed() if self.query.task != "log_z" else []
        best = min(found, key=lambda own: own.marginal_error, default=None)
        if best and best.marginal_error > STUCK:
            return self.best_of_log_z() or best
        for other in found:  # runs that all miss a mode agree, and so seem the more precise
            if best and disagree(best, other) and _surprise(other, best) < _surprise(best, other):
                return other
        return best

    def doubt_about_marginals(self, best: Estimate) -> str | None:
        largest = math.sqrt(best.variances[best.is_asked].max(initial=0))
        if best.marginal_error > _ROUGH_MARGINALS or largest > _ROUGHEST_MARGINAL:
            doubt = f"its runs disagree, and leave standard errors up to {largest:.2g}"
            return f"{best.solver} did not converge: {doubt} in the marginals; {ADVICE}"
        for other in self.believed():
            if disagree(best, other):
                largest = np.abs(other.marginals - best.marginals)[best.is_asked].max()
                doubt = f"disagree about the marginals by up to {largest:.2g}"
                return f"{best.solver} and {other.solver} {doubt}; {ADVICE}"
        return None


def disagree(one: Estimate, other: Estimate, strictness: float = 1.0) -> bool:
    """Whether their marginals differ by more than their noise explains."""
    noise = math.hypot(one.marginal_error, other.marginal_error)
    gap = one.typical((one.marginals - other.marginals) ** 2)
    return strictness * gap > _ERRORS_APART * noise + _ROUGH_MARGINALS


def _surprise(own: Estimate, other: Estimate) -> float:
    """Large if `other` often takes states that `own` all but rules out."""
    return own.typical((other.marginals - own.marginals) ** 2 / (own.marginals + 0.01))


def _is_short(log_z: float, error: float, other: Estimate) -> bool:
    """Whether `other` shows that `log_z` is too low."""
    noise = math.hypot(error, min(other.error, _UNKNOWN_ERROR))
    return log_z + _ERRORS_APART * noise + 1e-3 < other.log_z

"""Which sampler gets the time, and how far to believe it.

Each one that suits the graph has a trial, and the most precise gets the rest of the budget. An
estimate of Z is unbiased, so it is rarely far too high, but a sampler that misses a mode is too low
and does not know. So of two that disagree, the higher is believed.
"""

import math

import numpy as np

from fgraph._support.types import Array
from fgraph.solvers.auto.modes import may_have_modes
from fgraph.solvers.base import Answer, Query
from fgraph.solvers.budget import Budget
from fgraph.solvers.exact.mini_buckets import Refinement
from fgraph.solvers.local.gibbs import samples_for_factors
from fgraph.solvers.sampling.blend import blend_log_z, blend_marginals
from fgraph.solvers.sampling.chains import MarkovChains
from fgraph.solvers.sampling.islands import Estimate, Sampler
from fgraph.solvers.sampling.particles import MOST_STATES, Particles
from fgraph.solvers.sampling.replicas import Replicas

_TRIAL_SHARE = 0.12
_FINE_MARGINALS = 0.012  # after a trial, a standard error that leaves time to work on log Z
_PRECISE, _PRECISE_BY_DEFAULT = 3e-4, 3e-3  # one that needs no more, with a time limit and without
# Standard errors past which an answer has not converged.
_ROUGH_LOG_Z, _ROUGH_MARGINALS, _ROUGHEST_MARGINAL = 1.0, 0.025, 0.08
_ERRORS_APART = 4  # at which two estimates disagree
_UNKNOWN_ERROR = 3.0  # as a lower bound, any estimate of log Z holds to within a few times this
_ADVICE = "a longer time_limit may help"


def improved(
    query: Query,
    answer: Answer,
    proposal: Refinement | None,
    guide: Array | None,
    budget: Budget,
    samplers: list[Sampler],
) -> Answer:
    """Corrects an `answer` from message passing, whose marginals are the `guide`."""
    rng = np.random.default_rng(0)
    samplers = [*_populations(query, proposal, budget, rng), *samplers]
    if query.task == "marginals" and guide is not None and MarkovChains.suits(query, budget):
        samplers.append(MarkovChains(query, guide, rng))
    race = _Race(query, samplers, budget, samples_for_factors(query.model.structure))
    race.lower_bound = answer.lower_bound.item()
    race.run()
    of_log_z, of_marginals = race.best_of_log_z(), race.best_of_marginals()
    used = {own.solver: 0 for own in (of_log_z, of_marginals) if own}
    answer.solver, answer.updates = (
        " + ".join([answer.solver, *used]),
        answer.updates + race.updates,
    )
    passed = answer.value.item()
    if of_log_z and of_log_z.error < math.inf:
        blend_log_z(answer, of_log_z)
    elif of_log_z and _is_short(passed, 0, of_log_z):
        answer.value = np.minimum(of_log_z.log_z, answer.upper_bound)
    if of_marginals:
        blend_marginals(answer, of_marginals, query.model)
        answer.warning = race.doubt_about_marginals(of_marginals)
    elif of_log_z and of_log_z.error <= _ROUGH_LOG_Z:
        answer.warning = None
    elif of_log_z and abs(answer.value.item() - passed) > _ROUGH_LOG_Z:
        doubt = f"disagree about log Z, whose standard error is {of_log_z.error:.2g}"
        answer.warning = f"{of_log_z.solver} and message passing {doubt}; {_ADVICE}"
    elif (race.found and not of_log_z) or may_have_modes(query.model):
        return with_unweighed_modes(answer)
    answer.converged = np.array([answer.warning is None])
    return answer


def with_unweighed_modes(answer: Answer) -> Answer:
    answer.converged = answer.exact | (answer.upper_bound == -np.inf).all(axis=1)
    if not answer.converged.all():
        doubt = "may have several modes, and sampling could not weigh them"
        answer.warning = f"the graph {doubt}, so the answer may describe only one; {_ADVICE}"
    return answer


def resampled(
    query: Query,
    chains: Answer,
    proposal: Refinement | None,
    budget: Budget,
    rng: np.random.Generator,
    samplers: list[Sampler],
) -> Answer:
    """Replaces the samples of `chains` that did not mix, if a population does better."""
    assert chains.states is not None
    n = chains.states.shape[1]
    race = _Race(query, [*_populations(query, proposal, budget, rng), *samplers], budget, n)
    race.run()
    best = race.best_of_marginals()
    if best is None or best.error == math.inf:
        return chains
    chains.solver, chains.updates = best.solver, chains.updates + race.updates
    chains.states = np.resize(best.samples, chains.states.shape)
    chains.warning = race.doubt_about_marginals(best)
    if len(best.samples) < n and not chains.warning:
        chains.warning = (
            f"{best.solver} drew {len(best.samples):,} samples, which repeat; {_ADVICE}"
        )
    chains.converged = np.array([chains.warning is None])
    return chains


def _populations(
    query: Query, proposal: Refinement | None, budget: Budget, rng: np.random.Generator
) -> list[Sampler]:
    samplers: list[Sampler] = []
    fit = proposal and proposal.best
    is_usable = budget.left > 0 and query.model.structure.n_states.max() <= MOST_STATES
    if proposal and fit and is_usable and math.isfinite(fit.log_z) and not fit.is_exact:
        samplers.append(Particles(query, proposal.plan, fit, rng))
    if Replicas.suits(query, budget):
        samplers.append(Replicas(query, rng))
    budget.charge(sum(sampler.seconds_to_start for sampler in samplers))
    return samplers


class _Race:
    def __init__(self, query: Query, samplers: list[Sampler], budget: Budget, n_samples: int):
        self.samplers = {sampler.name: sampler for sampler in samplers}
        self.query, self.budget, self.n_samples = query, budget, n_samples
        self.found: dict[str, Estimate] = {}  # the latest of each sampler
        self.updates, self.lower_bound = 0, -math.inf

    def run(self) -> None:
        for name in self.samplers:
            self.turn(name, _TRIAL_SHARE)
        of_log_z, of_marginals = self.best_of_log_z(), self.best_of_marginals()
        untried = [name for name in self.samplers if name not in self.found]  # for want of time
        if self.query.task == "log_z":
            leader, error = of_log_z, of_log_z.error if of_log_z else math.inf
            is_rough = error > _ROUGH_LOG_Z
        else:
            leader, error = of_marginals, of_marginals.marginal_error if of_marginals else math.inf
            is_rough = error > _ROUGH_MARGINALS
        precise = _PRECISE if self.budget.is_timed else _PRECISE_BY_DEFAULT
        is_done = error <= precise and self.query.task != "sample"
        has_time = is_done or (leader is not of_log_z and error < _FINE_MARGINALS)
        if (
            self.query.task == "marginals"
            and has_time
            and of_log_z
            and of_log_z.error > 10 * precise
        ):
            self.turn(of_log_z.solver, 1.0 if is_done else 0.4)
        for name in reversed(untried if is_rough else []):
            if not (self.found and self.samplers[name].has_died_out):
                self.turn(name, 1.0)
        if leader and not is_done:
            self.turn(leader.solver, 1.0)

    def turn(self, name: str, share: float) -> None:
        part = self.budget.part(share)
        if part.total < _TRIAL_SHARE * self.budget.total / 5:
            return
        estimate = self.samplers[name].estimate(part, self.n_samples)
        self.budget.charge(part.spent)
        if estimate:
            self.found[name], self.updates = (
                self._of_asked(estimate),
                self.updates + estimate.updates,
            )

    def _of_asked(self, estimate: Estimate) -> Estimate:
        """Some samplers leave out variables that were not asked for."""
        if self.query.asked is not None and self.query.task == "marginals":
            is_asked = self.query.asked.repeat(self.query.model.structure.n_states)
            return estimate._replace(is_asked=is_asked)
        return estimate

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
        found = self.believed() if self.query.task != "log_z" else []
        return min(found, key=lambda own: own.marginal_error, default=None)

    def doubt_about_marginals(self, best: Estimate) -> str | None:
        largest = math.sqrt(best.variances[best.is_asked].max(initial=0))
        if best.marginal_error > _ROUGH_MARGINALS or largest > _ROUGHEST_MARGINAL:
            doubt = f"its runs disagree, and leave standard errors up to {largest:.2g}"
            return f"{best.solver} did not converge: {doubt} in the marginals; {_ADVICE}"
        for other in self.believed():
            gaps = (other.marginals - best.marginals)[best.is_asked]
            noise = math.hypot(other.marginal_error, best.marginal_error)
            if len(gaps) and math.sqrt((gaps**2).mean()) > _ERRORS_APART * noise + _ROUGH_MARGINALS:
                doubt = f"disagree about the marginals by up to {np.abs(gaps).max():.2g}"
                return f"{best.solver} and {other.solver} {doubt}; {_ADVICE}"
        return None


def _is_short(log_z: float, error: float, other: Estimate) -> bool:
    noise = math.hypot(error, min(other.error, _UNKNOWN_ERROR))
    return log_z + _ERRORS_APART * noise + 1e-3 < other.log_z

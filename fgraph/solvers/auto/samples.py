"""The automatic choice for samples, where exact ones cost too much."""

import contextlib
import math

import numpy as np

from fgraph._native.local import Local
from fgraph.errors import TooLargeError
from fgraph.solvers.auto.counting import counted, may_be_counted
from fgraph.solvers.auto.marginals import affords_bounds
from fgraph.solvers.auto.race import ADVICE, STUCK, Race, disagree
from fgraph.solvers.base import Answer, Query
from fgraph.solvers.budget import Budget
from fgraph.solvers.exact.mini_buckets import Refinement
from fgraph.solvers.local.gibbs import Gibbs, seconds_per_sweep, with_time_for_samples
from fgraph.solvers.sampling.islands import Estimate, Sampler
from fgraph.solvers.sampling.replicas import Replicas
from fgraph.solvers.search.feasibility import has_constraints
from fgraph.solvers.separately import solve_separately

_CHAINS_SHARE, _PROPOSAL_SHARE = 0.3, 0.2
_ENOUGH_SAMPLES = 400  # from a population, for copies of them to have about the right marginals


def approximate_samples(query: Query, n: int, seed: int) -> Answer:
    """Counting if that is quick; else Gibbs sampling, and a population if the chains are wrong."""
    rng = np.random.default_rng(seed)
    return solve_separately(with_time_for_samples(query, n), lambda one: _draw(one, n, rng))


def _draw(query: Query, n: int, rng: np.random.Generator) -> Answer:
    samplers: list[Sampler] = []
    if may_be_counted(query):
        exact, samplers = counted(query, n, int(rng.integers(2**63)))
        if exact:
            return exact
    budget = Budget(query, 0.97)
    one_sweep_each = n * seconds_per_sweep(query.model) * budget.is_timed
    has_population = samplers or Replicas.suits(query, budget) or affords_bounds(query)
    if one_sweep_each > _CHAINS_SHARE * budget.total / 2 or not has_population:
        return Gibbs().within(query, budget, n, rng)
    answer = Gibbs().within(query, budget.part(_CHAINS_SHARE), n, rng)
    if answer.value.item() == -math.inf:
        return answer
    budget.charge(_CHAINS_SHARE * budget.total)
    budget.total -= one_sweep_each
    race = Race(query, _proposal(query, budget), budget, n, rng)
    race.samplers += samplers
    race.hold_trials()
    best = race.best_of_marginals()
    if answer.converged.item() and not _refutes(best, answer, 2.0):  # a trial is rough
        return answer
    if not samplers and (best is None or best.marginal_error > 2 * STUCK):
        return Gibbs().within(query, budget.part(1), n, rng)
    race.finish()
    best, roughest = race.best_of_marginals(), 1 if has_constraints(query.model) else STUCK / 2
    if answer.converged.item() and not _refutes(best, answer, 1.5):
        return answer
    if best is None or best.error == math.inf or best.marginal_error > roughest:
        answer.converged[:] = False
        answer.warning = answer.warning or f"Gibbs may have missed a mode of the graph; {ADVICE}"
        return answer
    answer.solver, answer.updates = best.solver, answer.updates + race.updates
    answer.states = np.resize(best.samples, (1, n, best.samples.shape[1]))
    structure = query.model.structure
    if n and not (structure.has_custom or structure.has_global_constraints):  # copies drift apart
        Local(query.model, int(rng.integers(2**62))).gibbs(answer.states[0], np.ones(1), swaps=True)
    answer.warning = race.doubt_about_marginals(best)
    if len(best.samples) < min(n / 2, _ENOUGH_SAMPLES) and not answer.warning:
        answer.warning = f"{best.solver} drew only {len(best.samples)} distinct samples; {ADVICE}"
    answer.converged = np.array([answer.warning is None])
    return answer


def _refutes(population: Estimate | None, chains: Answer, strictness: float) -> bool:
    """Chains that agree with each other may all have fallen into the same mode."""
    if population is None or population.error == math.inf:
        return False
    assert chains.marginals is not None
    return disagree(
        population,
        population._replace(marginals=chains.marginals[0], variances=0 * population.variances),
        strictness,
    )


def _proposal(query: Query, budget: Budget) -> Refinement | None:
    if affords_bounds(query):
        with contextlib.suppress(TooLargeError):
            refinement, part = Refinement(query, True, 1e-3, None), budget.part(_PROPOSAL_SHARE)
            refinement.run(part, None)
            budget.charge(part.spent)
            return refinement
    return None

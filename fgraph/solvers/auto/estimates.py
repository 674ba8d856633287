"""Corrects an answer from message passing by sampling, and says what doubt is left."""

import math

import numpy as np

from fgraph._support.types import Array
from fgraph.solvers.auto.modes import may_have_modes
from fgraph.solvers.auto.race import ADVICE, ROUGH_LOG_Z, Race
from fgraph.solvers.base import Answer, Query
from fgraph.solvers.budget import Budget
from fgraph.solvers.exact.mini_buckets import Refinement
from fgraph.solvers.local.gibbs import samples_for_factors
from fgraph.solvers.sampling.blend import blend_log_z, blend_marginals
from fgraph.solvers.sampling.chains import MarkovChains
from fgraph.solvers.sampling.islands import Sampler


def improved(
    query: Query,
    answer: Answer,
    proposal: Refinement | None,
    guide: Array | None,
    budget: Budget,
    samplers: list[Sampler],
) -> Answer:
    """`guide` is the marginals from message passing, if it has any. `samplers` join the race."""
    rng, passed = np.random.default_rng(0), answer.value.item()
    race = Race(query, proposal, budget, samples_for_factors(query.model.structure), rng)
    race.samplers += samplers
    if query.task == "marginals" and guide is not None and MarkovChains.suits(query, budget):
        race.samplers.append(MarkovChains(query, guide, rng))
    race.lower_bound = answer.lower_bound.item()
    race.hold_trials()
    race.finish()
    of_log_z, of_marginals = race.best_of_log_z(), race.best_of_marginals()
    answer.updates = answer.updates + race.updates
    if of_log_z and of_log_z.error < math.inf:
        blend_log_z(answer, of_log_z)
    elif of_log_z and not of_log_z.log_z < passed < answer.upper_bound.item():
        answer.value = np.clip(of_log_z.log_z, answer.lower_bound, answer.upper_bound)
    is_used = answer.standard_error is not None or answer.value.item() != passed
    used = {own.solver: 0 for own in (of_log_z if is_used else None, of_marginals) if own}
    answer.solver = " + ".join([answer.solver, *used])
    if of_marginals:
        answer.warning = race.doubt_about_marginals(of_marginals)
        is_one_mode = bool(answer.warning) and may_have_modes(query.model)  # noise would hide that
        blend_marginals(answer, of_marginals, query.model, 0 if is_one_mode else 1)
    elif of_log_z and of_log_z.error <= ROUGH_LOG_Z:
        answer.warning = None
    elif of_log_z and abs(answer.value.item() - passed) > ROUGH_LOG_Z:
        error = f"{of_log_z.error:.2g}" if of_log_z.error < math.inf else "unknown"
        doubt = f"disagree about log Z, whose standard error is {error}"
        answer.warning = f"{of_log_z.solver} and message passing {doubt}; {ADVICE}"
    elif (race.found and not of_log_z) or may_have_modes(query.model):
        return with_unweighed_modes(answer)
    answer.converged = np.array([answer.warning is None])
    return answer


def with_unweighed_modes(answer: Answer) -> Answer:
    answer.converged = answer.exact | (answer.upper_bound == -np.inf).all(axis=1)
    if not answer.converged.all():
        doubt = "may have several modes, and sampling could not weigh them"
        answer.warning = f"the graph {doubt}, so the answer may describe only one; {ADVICE}"
    return answer

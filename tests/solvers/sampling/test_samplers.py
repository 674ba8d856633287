"""Each sampler by itself, against enumeration."""

import math
import time

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fgraph.graph.factor_graph import model_of
from fgraph.solvers import Query
from fgraph.solvers.budget import Budget
from fgraph.solvers.exact.mini_buckets import Refinement
from fgraph.solvers.sampling.chains import MarkovChains
from fgraph.solvers.sampling.islands import mean_with_error
from fgraph.solvers.sampling.particles import Particles
from fgraph.solvers.sampling.replicas import Replicas
from tests.support.logical import possible
from tests.support.models import random_loopy, seeds
from tests.support.oracles import Enumeration, Spec


def query_of(spec, task="marginals"):
    model = model_of(spec.graph)
    return Query(model, task, "float64", 1, time.monotonic(), math.inf, None, False, None)


def in_pairs(rng):
    """Variables of one to four states, with evidence, a constant and two factors on one pair."""
    spec = Spec()
    for k in (2, 3, 2, 4, 1, *rng.integers(2, 4, 3)):
        spec.table([spec.variable(k)], rng.normal(size=k))
    for pair in [(0, 1), (1, 0), *(rng.permutation(8)[:2] for _ in range(14))]:
        spec.table(pair, rng.normal(size=np.take(spec.n_states, pair)))
    spec.distance([1, 3], 1, 0.8, 1)
    spec.table([], 1.5)
    return spec.given({3: {0, 1, 3}, 2: int(rng.integers(2))})


def assert_is_right(estimate, spec):
    truth = Enumeration(spec)
    if not math.isnan(estimate.log_z):
        assert estimate.error < 0.05
        assert estimate.log_z == pytest.approx(truth.log_z, abs=5 * estimate.error + 1e-5)
    if len(estimate.marginals):
        expected = np.concatenate([truth.marginal([v]) for v in truth.variables])
        assert_allclose(estimate.marginals, expected, atol=0.03)
        assert not estimate.marginals[expected == 0].any()
        assert (truth.logs[tuple(estimate.samples.T)] > -np.inf).all()
        counts = np.bincount(estimate.samples[:, 0], minlength=spec.n_states[0])
        assert_allclose(counts / len(estimate.samples), truth.marginal([0]), atol=0.1)


@settings(max_examples=12)
@given(rng=seeds, task=st.sampled_from(["marginals", "log_z"]), is_logical=st.booleans())
def test_particles_are_unbiased_whatever_the_buckets(instruction_set, rng, task, is_logical):
    spec, _ = possible(rng) if is_logical else possible(rng, lambda r: random_loopy(r, 1, 0.2))
    query = query_of(spec, task)
    refinement = Refinement(query, True, 0, 3)
    assume(not refinement.run(Budget(query), 4).exact.item())
    sampler = Particles(query, refinement.plan, refinement.best, rng)
    assert_is_right(sampler.estimate(Budget(query, seconds=0.005), 500), spec)


@settings(max_examples=5)
@given(rng=seeds, task=st.sampled_from(["marginals", "log_z"]))
def test_annealed_replicas_are_unbiased(instruction_set, rng, task):
    query = query_of(spec := in_pairs(rng), task)
    assert_is_right(Replicas(query, rng).estimate(Budget(query, seconds=0.015), 500), spec)


def test_annealing_lets_couplings_overrule_strong_evidence():
    spec = Spec()
    for _ in range(8):
        spec.table([spec.variable(2)], [0, -70])
    spec.shared_table(np.transpose(np.triu_indices(8, 1)).tolist(), np.diag([0, 20.05]))
    query = query_of(spec)
    sampler = Replicas(query, np.random.default_rng(0))
    assert_is_right(sampler.estimate(Budget(query, seconds=0.03), 500), spec)


@settings(max_examples=8)
@given(rng=seeds, has_triples=st.booleans())
def test_chains_that_swap_and_rotate_keep_the_distribution(rng, has_triples):
    query = query_of(spec := random_loopy(rng, 0.7) if has_triples else in_pairs(rng))
    sampler = MarkovChains(query, np.ones(sum(spec.n_states)), rng)
    assert_is_right(sampler.estimate(Budget(query, seconds=0.03), 500), spec)


@pytest.mark.parametrize("spread", [0.1, 1, 2])
@pytest.mark.parametrize("n", [6, 16])
def test_the_error_of_a_few_skewed_estimates_covers_the_truth(spread, n):
    logs = np.random.default_rng(0).normal(-(spread**2) / 2, spread, (400, n))
    values, errors = np.transpose([mean_with_error(own) for own in logs])
    assert np.mean(np.abs(values) <= 3 * errors) >= 0.95
    assert np.median(errors) < 2.5 * np.sqrt(np.mean(values**2))

"""Every route through the kernels, forced on graphs that are small enough to enumerate."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

import fgraph as fg
from fgraph._native import thresholds
from fgraph.solvers.passing import wavefront
from tests.support.models import random_evidence, random_forest, random_logs, random_loopy, seeds
from tests.support.oracles import Enumeration, PlainBP, Spec, assert_marginals_match

NEVER = 2**40
BY_TILES, BY_CHAINS, BY_LANES = range(3)
PASSING = {
    "narrow tiles": {"thin_step": 0, "fewest_wide_nodes": NEVER, "largest_wide_variable": 0},
    "wide tiles": {"thin_step": 0, "narrow_overhead": NEVER},
    "no table per lane": {"thin_step": 0, "largest_lane_table": 0},
    "too many states for lanes": {"thin_step": 0, "largest_wide_states": 5},
    "too many suffixes for lanes": {"thin_step": 0, "largest_wide_suffixes": 3},
    "rows too large for lanes": {"fewest_rows_across": 1, "largest_across": 30},
    "degrees too high for lanes": {"fewest_rows_across": 1, "largest_across_degree": 2},
    "windows by doubling": {"largest_direct_radius": 0},
    "logs": {"may_scale": 0},
    "hubs": {"hub_degree": 1, "may_scale": 0},
    "scaled hubs": {"hub_degree": 1},
    "prefetching": {"cached_bytes": 0},
    "a bundle for each tree": {"bundle_work": 1, "bundle_width": 0, "level_task_work": NEVER},
    "a task for each node": {
        "bundle_work": 1,
        "level_task_work": 1,
        "flood_task_work": 1,
        "variables_per_task": 1,
        "entries_per_task": 3,
    },
    "rare decoding": {"most_variables_decoded_always": 0},
}
EXACT = {
    "tiny blocks": {"block_entries": 1},
    "tiny tasks": {"block_entries": 4, "cluster_task_entries": 2},
    "presums": {"fewest_presummed": 2, "smallest_presummed": 0},
    "hashed edges": {"largest_bit_matrix": 0},
    "probes": {"probe_size": 1},
}


@contextlib.contextmanager
def forced(**changes):
    earlier = thresholds.replace(**changes)
    try:
        yield
    finally:
        thresholds.replace(**earlier)


@pytest.fixture(autouse=True)
def threads_for_any_work(monkeypatch):
    monkeypatch.setattr("fgraph.solvers.costs.WORK_PER_THREAD", 1)


def assert_exact(spec, **options):
    truth, atol = Enumeration(spec), 1e-4 if options.get("dtype") == "float32" else 1e-10
    if truth.best == -np.inf:
        with pytest.raises(fg.ZeroProbabilityError):
            fg.marginals(spec.graph, **options)
        return None
    result = fg.marginals(spec.graph, threads=2, **options)
    assert result.exact and result.log_z == pytest.approx(truth.log_z, abs=atol)
    assert_marginals_match(result, truth, spec, atol)
    assert fg.log_partition(spec.graph, **options).log_z == pytest.approx(truth.log_z, abs=atol)
    best = fg.k_best(spec.graph, 2, threads=2, **({} if "BP" in result.solver else options))
    assert spec.score(best[0].states) == pytest.approx(truth.best, abs=atol)
    assert spec.score(fg.most_probable(spec.graph, **options).states) == pytest.approx(
        truth.best, abs=atol
    )
    return result


def cut_ring(rng):
    """Observed variables cut it into several trees, which read them across bundles."""
    spec = Spec()
    for v in range(9):
        spec.table([spec.variable(3)], random_logs(rng, 3))
        if v:
            spec.table([v - 1, v], random_logs(rng, (3, 3)))
    spec.table([8, 0], random_logs(rng, (3, 3)))
    return spec.given({v: int(rng.integers(3)) for v in rng.choice(9, 3, replace=False).tolist()})


def pairwise_forest(rng):
    spec = Spec()
    for v, k in enumerate(rng.integers(2, 4, 8)):
        spec.table([spec.variable(k)], random_logs(rng, k))
        if v and rng.random() < 0.9:
            scope = rng.permutation([v, rng.integers(v)]).tolist()
            spec.table(scope, random_logs(rng, [spec.n_states[u] for u in scope]))
    return spec


@pytest.mark.parametrize("route", PASSING)
@given(rng=seeds)
@settings(max_examples=6)
def test_forests(instruction_set, route, rng):
    with forced(**PASSING[route]):
        spec = random_forest(rng, 1.0, rng.choice([0, 0.15]))
        for own in spec.given(random_evidence(rng, spec)), cut_ring(rng), pairwise_forest(rng):
            assert_exact(own, solver=fg.BP(), dtype=rng.choice(["float64", "float32"]))


@pytest.mark.parametrize("route", [*PASSING, "renumbered"])
@given(rng=seeds)
@settings(max_examples=5)
def test_loopy_graphs_reach_the_plain_fixed_point(route, rng, monkeypatch):
    monkeypatch.setattr(wavefront, "_LARGE_MESSAGES", 0 if route == "renumbered" else NEVER)
    with forced(**PASSING.get(route, {})):
        spec = random_loopy(rng, 0.15)
        plain, truth = PlainBP(spec).run(20), Enumeration(spec)
        for schedule in "parallel", "sequential", "residual":
            result = fg.marginals(spec.graph, solver=fg.BP(schedule), threads=2)
            assert_marginals_match(result, plain, spec, 1e-6)
            assert result.log_z == pytest.approx(plain.bethe(), abs=1e-6)
        best = fg.most_probable(spec.graph, solver=fg.TRWS(tol=0, max_iter=20), threads=2)
        assert best.upper_bound + 1e-9 >= truth.best >= spec.score(best.states) - 1e-9


@pytest.mark.parametrize(
    ("way", "scaled", "changes"),
    [
        (BY_TILES, True, {"thin_step": 0}),
        (BY_TILES, False, {"may_scale": 0}),
        (BY_CHAINS, True, {"thin_step": NEVER}),
        (BY_LANES, True, {"fewest_rows_across": 1}),
        (BY_LANES, False, {"fewest_rows_across": 1, "may_scale": 0}),
    ],
)
@given(rng=seeds)
@settings(max_examples=10)
def test_each_way_is_taken_when_it_is_forced(instruction_set, way, scaled, changes, rng):
    with forced(**changes):
        state = assert_exact(pairwise_forest(rng), solver=fg.BP())._state
    assert (state.ways.tolist(), state.scaled.tolist()) == ([way], [scaled])


@pytest.mark.parametrize("longest", [0, NEVER])
@given(rng=seeds)
@settings(max_examples=10)
def test_automata_are_decoded_at_once_or_in_turn(longest, rng):
    spec = Spec()
    for _ in range(8):
        spec.table([spec.variable(2)], random_logs(rng, 2))
    counts = random_logs(rng, 5)
    for scope in [0, 1, 2, 3], [3, 4, 5], [5, 6, 7]:
        spec.factors.append((scope, counts[np.indices((2,) * len(scope)).sum(axis=0)]))
        spec.graph.add_factor(scope, fg.Cardinality(log_potentials=counts))
    with forced(longest_untraced=longest, longest_untraced_in_forest=longest):
        for solver in fg.BP(), fg.BP("sequential"):
            best = fg.most_probable(spec.graph, solver=solver)
            assert spec.score(best.states) == pytest.approx(Enumeration(spec).best)


@pytest.mark.parametrize("route", EXACT)
@given(rng=seeds)
@settings(max_examples=15)
def test_the_junction_tree(instruction_set, route, rng):
    with forced(**EXACT[route]):
        spec = random_loopy(rng, 1.0, rng.choice([0, 0.1]))
        assert_exact(spec.given(random_evidence(rng, spec, 0.1)), solver=fg.JunctionTree())


def test_every_threshold_is_forced_by_some_test():
    named = {name for route in (PASSING | EXACT).values() for name in route}
    named |= {"fewest_rows_across", "longest_untraced", "longest_untraced_in_forest"}
    assert named == thresholds.replace().keys()


def test_rows_across_the_lanes_match_each_row_alone(instruction_set):
    rng = np.random.default_rng(0)
    g = pairwise_forest(rng).graph
    tables = rng.normal(size=(19, *g.log_table(0).shape))
    rows = g.with_values(0, log_potentials=tables, batch=True)
    across = fg.marginals(rows)
    with forced(fewest_rows_across=NEVER):
        apart = fg.marginals(rows)
    assert set(across._state.ways) == {BY_LANES} and BY_LANES not in apart._state.ways
    assert_allclose(across[np.arange(8)], apart[np.arange(8)])

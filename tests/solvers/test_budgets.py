"""Limits on time, memory and threads hold, and an answer does not get worse by accident."""

import gc
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fgraph as fg
from fgraph._support import machine
from fgraph.solvers import costs
from fgraph.solvers.auto import choice
from tests.support.models import chain, grid


def test_a_list_that_time_cuts_short_is_still_the_best():
    g, _ = grid((3, 3), 3)
    with pytest.warns(fg.ConvergenceWarning, match="ended the list after the 1 best"):
        (found,) = fg.k_best(g, 10**6, time_limit=0)
    assert not found.converged and found.log_score == fg.most_probable(g).log_score


def test_gibbs_out_of_time_says_that_its_samples_repeat():
    g, _ = grid((30, 30), 3)
    with pytest.warns(fg.ConvergenceWarning, match="samples, which repeat"):
        drawn = fg.sample(g, 500, rng=0, time_limit=0)
    assert drawn.states.shape == (500, 900) and not drawn.converged and not drawn.exact


def test_a_long_count_is_not_written_out_without_the_time_for_it():
    g, x = grid((36, 36), 2)
    g.add_factor(x.ravel(), fg.Cardinality(potentials=np.arange(649) == 648))
    with pytest.warns(fg.ConvergenceWarning):
        best = fg.most_probable(g, time_limit=0)
    assert best.solver.startswith("BP") and best.states.sum() == 648
    with pytest.raises(fg.TooLargeError, match="BP takes them as they are"):
        fg.most_probable(g, solver=fg.TRWS(), time_limit=1)


def distances():
    g = fg.FactorGraph()
    x = g.add_variables(40, 100)
    g.add_factors(fg.grid_edges(x), fg.TruncatedLinear(np.linspace(1, 2, 39), cap=8))
    return g


def count():
    g = fg.FactorGraph()
    g.add_factor(g.add_variables(200, 2), fg.Cardinality(potentials=np.ones(200)))
    return g


def rows():
    return grid((9, 9), 3)[0].condition_rows({0: [None] * 40})


@pytest.mark.parametrize("make", [distances, count, rows])
def test_max_memory_counts_everything(make):
    outcomes = set()
    for limit in 2.0 ** np.arange(19, 26):
        g = make()
        tracemalloc.start()
        try:
            outcomes.add(bool(np.all(fg.marginals(g, solver=fg.JunctionTree(limit)).exact)))
        except fg.TooLargeError:
            outcomes.add("refused")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < limit
    assert outcomes == {True, "refused"}


@pytest.mark.end_to_end
def test_running_out_of_address_space_is_too_large():
    script = """
import resource, numpy as np, fgraph as fg
g = fg.FactorGraph()
x = g.add_variables((24, 24), 2)
g.add_factors(fg.grid_edges(x), fg.Potts(0.1))
wide = fg.FactorGraph()
wide.add_variables(1000, 10**6)
fg.marginals(g, solver=fg.BP())
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 3 * 10**8, -1))
for call in (
    lambda: fg.marginals(g, solver=fg.JunctionTree(), time_limit=1),
    lambda: fg.marginals(wide),
    lambda: fg.sample(g.condition(x[1:], states=0), 10**6),
    lambda: g.add_variables(10**9, 2),
):
    try:
        call()
    except fg.TooLargeError:
        print("refused")
print(fg.marginals(g, time_limit=0.2)[x].shape)
"""
    found = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert found.stdout.splitlines() == ["refused"] * 4 + ["(24, 24, 2)"], found.stderr


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/a/b", "a/memory.max"), ("4:memory:/docker/1", "memory/memory.limit_in_bytes")],
)
def test_a_containers_memory_limit_is_found(line, file, tmp_path, monkeypatch):
    for name, text in (file, "123456789\n"), ("a/b/memory.max", "max\n"), ("own", line):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_container_memory", machine._container_memory.__wrapped__)
    with pytest.raises(fg.TooLargeError, match="there is 123 MB"):
        fg.marginals(chain(50_000, np.ones((200, 200)))[0])


def test_threads_follow_the_quota_and_omp_num_threads(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine, "_container_cores", lambda: 6)
    for asked, count in ("", 6), ("3", 3), ("2,4", 2), ("0", 6), ("100", 6):
        monkeypatch.setenv("OMP_NUM_THREADS", asked)
        assert machine.cores() == count


def test_each_row_and_part_has_the_budget_of_a_single_graph(monkeypatch):
    monkeypatch.setattr(choice, "_DEFAULT_ENTRIES", 10**6)
    monkeypatch.setattr(choice, "_ENTRIES_PER_STATE", 0)
    g, x = grid((10, 10), 2)
    alone = fg.marginals(g)
    batch, parts = (
        fg.marginals(g.condition_rows({0: [None] * 200})),
        fg.marginals(fg.union([g] * 60)),
    )
    assert alone.exact and batch.exact.all() and parts.exact
    assert_allclose(batch[x][-1], alone[x])
    assert_allclose(parts[x + 59 * x.size], alone[x])
    assert_allclose(parts.factor(59 * g.n_factors + 150), alone.factor(150))


def test_a_start_never_makes_the_answer_worse(monkeypatch):
    monkeypatch.setattr(choice, "_DEFAULT_ENTRIES", 0)
    monkeypatch.setattr(choice, "_ENTRIES_PER_STATE", 0)
    g, x = grid((8, 8), 3, scale=2.0)
    cold = fg.marginals(g)
    warm = fg.marginals(g, init=cold)
    assert warm.solver == cold.solver == "JoinGraph"
    assert_array_equal(warm[x], cold[x])
    best = fg.most_probable(g, solver=fg.JunctionTree())
    monkeypatch.setattr(costs, "CLIQUE_ENTRIES_PER_SECOND", 1)
    with pytest.warns(fg.ConvergenceWarning):
        assert fg.most_probable(g, time_limit=0).log_score < best.log_score
        assert fg.most_probable(g, time_limit=0, init=best).log_score == best.log_score


@pytest.mark.parametrize("solver", [fg.JunctionTree(), fg.BP(max_iter=2), fg.TRWS(max_iter=2)])
@pytest.mark.filterwarnings("ignore::fgraph.ConvergenceWarning")
def test_repeated_and_failed_solves_keep_no_arrays(solver):
    graph, _ = grid((3, 3), 3)
    impossible, _ = grid((3, 3), 3)
    impossible.add_factor([0, 1], potentials=np.zeros((3, 3)))

    def arrays_after(rounds):
        for _ in range(rounds):
            fg.most_probable(graph, solver=solver)
            with pytest.raises(fg.ZeroProbabilityError):
                fg.most_probable(impossible, solver=solver)
        gc.collect()
        traces = tracemalloc.take_snapshot().traces
        return sum(trace.domain == np.lib.tracemalloc_domain for trace in traces)

    tracemalloc.start()
    try:
        assert arrays_after(2) >= arrays_after(10)
    finally:
        tracemalloc.stop()


def test_a_start_does_not_hold_the_automatic_choice_at_a_worse_fixed_point():
    g = fg.FactorGraph()
    x = g.add_variables((150, 150), 2)
    field = g.add_unaries(x, log_potentials=[0, 0.05])
    g.add_factors(fg.grid_edges(x), fg.Potts(1.2))
    opposite = fg.marginals(g.with_values(field, log_potentials=[1, 0]), solver=fg.BP())
    assert fg.marginals(g, init=opposite)[x][..., 1].mean() > 0.9


def test_easy_parts_of_a_union_are_solved_together(monkeypatch):
    monkeypatch.setattr(choice, "_DEFAULT_ENTRIES", 10**5)
    monkeypatch.setattr(choice, "_ENTRIES_PER_STATE", 0)
    calls, solve = [], choice.Auto.solve
    monkeypatch.setattr(choice.Auto, "solve", lambda *given: calls.append(1) or solve(*given))
    small, hard = grid((2, 2), 2)[0], grid((15, 15), 2, scale=0.1)[0]
    found = fg.marginals(fg.union([small] * 100 + [hard] + [small] * 100))
    assert len(calls) <= 5 and found.solver.startswith("JunctionTree + JoinGraph")
    assert_allclose(found.log_z[[0, 99, 101, 200]], fg.log_partition(small).log_z)
    assert found.log_z[100] == fg.marginals(hard).log_z


def test_max_memory_counts_the_list_of_best_assignments():
    g, _ = grid((4, 4), 2)
    assert len(fg.k_best(g, 100, solver=fg.JunctionTree(10**6))) == 100
    with pytest.raises(fg.TooLargeError, match="holds only the"):
        fg.k_best(g, 10**4, solver=fg.JunctionTree(10**6))


@pytest.mark.parametrize("solver", [fg.LocalSearch(), fg.BranchAndBound()])
def test_a_refused_knapsack_points_to_the_call_that_takes_it(solver):
    g, weights = fg.FactorGraph(), np.random.default_rng(0).random(60)
    g.add_factor(g.add_variables(60, 2), fg.Linear(weights, high=7))
    with pytest.raises(fg.TooLargeError, match="name no solver"):
        fg.most_probable(g, solver=solver, time_limit=10)
    assert fg.most_probable(g).optimal

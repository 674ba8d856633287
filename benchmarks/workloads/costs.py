"""Measures each figure of `fgraph.solvers.costs`, on one thread.

A probe returns a job and the units that it does. The job is one in which that figure's term is the
largest, and all its time is put down to that term, so the measured cost errs on the high side.
"""

import itertools
import math
import threading
import time
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import default_rng

import fgraph as fg
from benchmarks.harness import Answer, Contender, Workload
from benchmarks.workloads import contraction_costs, counting_costs
from benchmarks.workloads.constraints import knapsack, knapsack_graph
from fgraph._native.constraints import Descent
from fgraph._native.cuts import Moves
from fgraph._native.elimination import Orderer
from fgraph._native.local import Local
from fgraph.factors.rules import Distinct
from fgraph.graph.factor_graph import model_of
from fgraph.solvers import Query, costs
from fgraph.solvers.auto.assignment import _among_likely_states, best_assignment
from fgraph.solvers.branching.proof import kernel_for
from fgraph.solvers.budget import Budget
from fgraph.solvers.constraints.program import Program
from fgraph.solvers.exact.mini_buckets import Refinement
from fgraph.solvers.local.annealing import Annealer, kernels
from fgraph.solvers.local.effort import Effort
from fgraph.solvers.local.expansion import make_moves
from fgraph.solvers.local.gibbs import seconds_per_sweep
from fgraph.solvers.local.landscape import Landscape, building_seconds
from fgraph.solvers.local.neighbourhoods import Neighbourhoods, sweep_seconds
from fgraph.solvers.local.regions import RegionWalker
from fgraph.solvers.passing.compiled import layout_of
from fgraph.solvers.rewriting import lowering_cost
from fgraph.solvers.sampling.particles import Particles
from fgraph.solvers.sampling.replicas import Replicas
from fgraph.solvers.search.feasibility import best_alone


def pairwise(n, edges, k, factor=None):
    rng, g = np.random.default_rng(0), fg.FactorGraph()
    g.add_unaries(g.add_variables(n, k), log_potentials=rng.normal(size=(n, k)))
    if factor:
        g.add_factors(edges, factor)
    else:
        g.add_factors(edges, log_potentials=rng.normal(size=(len(edges), k, k)))
    return g


def grid(side, k, factor=None):
    return pairwise(side**2, fg.grid_edges(np.arange(side**2).reshape(side, side)), k, factor)


def scattered(n, degree):
    edges = np.random.default_rng(0).integers(n, size=(n * degree // 2, 2))
    return pairwise(n, edges[edges[:, 0] != edges[:, 1]], 2)


def query_of(g, task="marginals"):
    return Query(model_of(g), task, "float64", 1, time.monotonic(), math.inf, None, False, None)


def zeros_of(g):
    return np.zeros(g.n_variables, np.int32)


def sweeps(kind, g, n, units):
    """`units` takes the graph's structure, and gives those of one sweep."""
    job = partial(fg.log_partition, g, solver=kind(tol=0, max_iter=n), threads=1)
    return job, n * units(model_of(g).structure)


def cache_misses(structure):
    return layout_of(structure).scatter * layout_of(structure).n_edges


def mean_field_entries(structure):
    return ((structure.table_sizes() + 10) * np.diff(structure.scope_start)).sum()


def lowered_entries():
    g = grid(12, 2)
    g.add_factor(range(144), fg.Cardinality(energies=np.arange(145.0) % 7))
    job = partial(fg.most_probable, g, solver=fg.TRWS(tol=0, max_iter=20), threads=1)
    return job, 20 * lowering_cost(model_of(g), True).visited


def searched_causes():
    g = grid(4, 2)
    g.add_factor(range(16), fg.NoisyOr(np.linspace(0.1, 0.9, 15)))
    return partial(fg.most_probable, g, solver=fg.BP(tol=0, max_iter=100), threads=1), 100 * 16


def thread():
    """One of Python's threads stands in for one of the kernels'."""

    def job():
        helper = threading.Thread()
        helper.start()
        helper.join()

    return job, costs.SECONDS_PER_WORK


def clique_entries():
    g = grid(16, 2)
    entries = fg.JunctionTree().elimination(query_of(g)).tree.entries
    return partial(fg.marginals, g, solver=fg.JunctionTree(), threads=1), entries


def ordering(g, order):
    structure = model_of(g).structure

    def job():
        orderer = Orderer(structure, structure.n_states, np.ones(g.n_factors, bool))
        order(orderer)
        return orderer.work

    return job, job()


def buckets(g, size, units):
    """`units` takes the tree of clusters, and gives those of one pass."""
    refinement = Refinement(query_of(g), True, 0, 20)
    elimination = refinement.elimination(size)
    job = partial(refinement.fit, elimination, Budget(refinement.query), 1.0)
    return job, job().passes * units(elimination.tree)


def cuts(g, n_rounds, units):
    n_states = int(g.n_states.max())

    def job():
        moves = Moves(model_of(g), zeros_of(g))
        for state in [*range(n_states)] * n_rounds:
            moves.make("expand", math.inf, state)
        return moves

    return job, units(job(), n_states * n_rounds)


def polishing():
    g = grid(100, 16, fg.TruncatedLinear(0.5, 3))
    first = fg.most_probable(g, solver=fg.TRWS(tol=0, max_iter=20), threads=1)
    messages = first._state.warm_start("messages")
    beliefs = messages.in_given_order(messages.beliefs[0])

    def job():
        states = first.states.astype(np.int32)
        likely = _among_likely_states(model_of(g), states, beliefs)
        make_moves(likely, states, Budget(query_of(g, "most_probable"), seconds=60))

    return job, g.n_states.sum()


def scores():
    g = grid(60, 8)
    job = partial(Local(model_of(g)).gibbs, zeros_of(g)[None], np.ones(20))
    return job, 20 * sweep_seconds(model_of(g)) / costs.SECONDS_PER_SCORE


def chain_work():
    model = model_of(g := grid(30, 3))
    job = partial(Local(model).gibbs, zeros_of(g)[None], np.ones(50), swaps=True)
    return job, 50 * seconds_per_sweep(model) / costs.SECONDS_PER_CHAIN_WORK


def particles(g):
    refinement = Refinement(query_of(g), True, 0, 5)
    refinement.run(Budget(refinement.query), 2**6)
    return partial(Particles, query_of(g), refinement.plan, refinement.best, default_rng(0))


def replicas(g):
    return partial(Replicas, query_of(g), default_rng(0))


def island(make, cost):
    sampler = make()
    shape = sampler.shape_for(0.05)
    job = partial(sampler.islands, Budget(sampler.query), shape, 1, 0, 1)
    return job, shape.seconds / cost


def sampled_states():
    """Time runs out at once, so the call only repeats a few samples and hands them over."""
    g = grid(30, 2)
    warnings.simplefilter("ignore", fg.ConvergenceWarning)
    return partial(fg.sample, g, 5000, 0, solver=fg.Gibbs(), time_limit=0, threads=1), 5000 * 900


def kick():
    g = grid(2, 2)
    return partial(RegionWalker(effort_on(g), np.zeros(8), 0).kick, zeros_of(g)), 1


def effort_on(g):
    effort = Effort(model_of(g), Budget(query_of(g, "most_probable"), seconds=1e9), math.inf)
    effort.offer(zeros_of(g))
    return effort


def landscape():
    model = model_of(scattered(20_000, 10))
    links = building_seconds(model) / costs.SECONDS_PER_LANDSCAPE_LINK
    return partial(Landscape, model, kernels().N_LANES), links


def annealing_stage(g, work):
    """One call of the kernel of spins, at a temperature at which about a tenth of them flip."""
    land = Landscape(model_of(g), kernels().N_LANES)
    annealer = Annealer(effort_on(g), land, np.random.default_rng(0))
    replicas = kernels().Replicas(annealer.recipes[0].couplings, 1, annealer.exponential, 0)
    return partial(annealer._stage, replicas, 0.15, work), work or 1


def search_start():
    return partial(
        best_assignment, replace(query_of(grid(20, 3), "most_probable"), time_limit=0)
    ), 1


def region(g, n_free, limit, units):
    """A step in which the first `n_free` variables may change."""
    model = model_of(g)
    allowed = np.repeat(np.arange(g.n_variables) < n_free, g.n_states)
    allowed[model.structure.state_start[:-1]] = True
    return partial(Neighbourhoods(model, 0).solve, zeros_of(g), allowed, limit), units


def region_entries():
    g = pairwise(9, np.column_stack(np.triu_indices(9, 1)), 5)  # one clique, and those within it
    return region(g, 9, 5**9, sum(5**n for n in range(1, 10)))


def one(_):
    return 1


def constraint_messages(n, rule, units, maximise=False):
    cavities = list(np.random.default_rng(0).normal(size=(n, 1, n)))
    return lambda: rule.messages(cavities, np.zeros(1), maximise), units


def knapsack_program(n):
    model = model_of(knapsack_graph(*knapsack(n, 10)))
    return Program(model, best_alone(model)[1])


def constraint_work():
    program = knapsack_program(100)
    descent, prices = Descent(program), np.zeros(10)

    def job():
        descent.start(program.gains, prices, 0 * program.gains, np.ones(100), 0)
        descent.go_on(0.8 * program.gains.sum(), 10**7)

    return job, 10**7


def priced_entries():
    program = knapsack_program(5000)
    units = 2 * (len(program.gains) + len(program.listing))  # a step of the prices counts twice
    return lambda: [*itertools.islice(program.falling_bounds(0), 20)], 20 * units


def branching(g, work, units):
    def job():
        search = kernel_for(model_of(g))
        search.run(work, math.inf)
        return search.work

    return job, units or job()


PROBES = {
    **contraction_costs.probes(grid, query_of),
    **counting_costs.probes(query_of),
    "SECONDS_PER_BRANCHING_WORK": lambda: branching(scattered(200, 10), 10**8, None),
    "SECONDS_PER_BRANCHING_LINK": lambda: branching(grid(60, 2), 0, 6 * 60**2),
    "SECONDS_PER_BRANCHING_ENTRY": lambda: branching(grid(10, 50), 0, 180 * 50**2),
    "SECONDS_PER_CONSTRAINT_STEP": lambda: constraint_messages(2, Distinct(), 1),
    "SECONDS_PER_DIAGRAM_EDGE": lambda: constraint_messages(
        12, Distinct(), Distinct().n_edges((12,) * 12)
    ),
    "SECONDS_PER_MATCHING_ENTRY": lambda: constraint_messages(300, Distinct(), 300**3, True),
    "SECONDS_PER_CONSTRAINT_WORK": constraint_work,
    "SECONDS_PER_PRICED_ENTRY": priced_entries,
    "SECONDS_PER_SWEEP": lambda: sweeps(fg.BP, grid(2, 2), 10_000, one),
    "SECONDS_PER_WORK": lambda: sweeps(fg.BP, grid(60, 8), 50, lambda s: layout_of(s).work),
    "SECONDS_PER_CACHE_MISS": lambda: sweeps(fg.BP, scattered(300_000, 4), 5, cache_misses),
    "SECONDS_PER_LOWERED_ENTRY": lowered_entries,
    "SECONDS_PER_SEARCHED_CAUSE": searched_causes,
    "WORK_PER_THREAD": thread,
    "CLIQUE_ENTRIES_PER_SECOND": clique_entries,
    "ORDERING_WORK_PER_SECOND": lambda: ordering(
        grid(40, 2), lambda orderer: orderer.by_component(1e8, 1e300, 1, math.inf)
    ),
    "SECONDS_PER_BUCKET_PASS": lambda: buckets(grid(3, 2), 1, one),
    "SECONDS_PER_BUCKET": lambda: buckets(grid(50, 2), 1, lambda tree: tree.n_clusters),
    "SECONDS_PER_BUCKET_WORK": lambda: buckets(grid(12, 4), 2**16, lambda tree: tree.work),
    "SECONDS_PER_CLUSTERED_PART": lambda: sweeps(
        fg.TreeReweighted, fg.union([grid(3, 2)] * 50), 1, lambda _: 50
    ),
    "SECONDS_PER_CLUSTERED_FACTOR": lambda: sweeps(
        fg.TreeReweighted, grid(50, 2), 20, lambda s: len(s.kind)
    ),
    "SECONDS_PER_CLUSTERED_ENTRY": lambda: sweeps(
        fg.TreeReweighted, grid(10, 64), 20, lambda s: s.table_sizes().sum()
    ),
    "SECONDS_PER_MEAN_FIELD_SWEEP": lambda: sweeps(fg.MeanField, grid(2, 2), 5000, one),
    "SECONDS_PER_MEAN_FIELD_ENTRY": lambda: sweeps(
        fg.MeanField, grid(60, 8), 20, mean_field_entries
    ),
    "SECONDS_PER_CUT": lambda: cuts(grid(2, 2, fg.Potts(1)), 1000, lambda _, n: n),
    "SECONDS_PER_CUT_WORK": lambda: cuts(grid(100, 8, fg.Potts(1)), 2, lambda moves, _: moves.work),
    "SECONDS_PER_POLISHED_STATE": polishing,
    "SECONDS_PER_SCORE": scores,
    "SECONDS_PER_CHAIN_WORK": chain_work,
    "SECONDS_PER_PARTICLE_WORK": lambda: island(
        particles(grid(30, 2)), costs.SECONDS_PER_PARTICLE_WORK
    ),
    "SECONDS_PER_REPLICA_WORK": lambda: island(
        replicas(scattered(200, 30)), costs.SECONDS_PER_REPLICA_WORK
    ),
    "SECONDS_PER_PARTICLE_CLUSTER": lambda: (
        make := particles(grid(50, 2)),
        make().elimination.tree.n_clusters,
    ),
    "SECONDS_PER_PAIRED_ENTRY": lambda: (replicas(grid(30, 4)), 16 * 2 * 30 * 29),
    "SECONDS_PER_SAMPLED_STATE": sampled_states,
    "SECONDS_PER_SEARCH": search_start,
    "SECONDS_PER_KICK": kick,
    "SECONDS_PER_REGION": lambda: region(grid(2, 2), 4, 16, 1),
    "SECONDS_PER_REGION_FACTOR": lambda: region(g := grid(100, 2), 4, 16, g.n_factors),
    "SECONDS_PER_REGION_CLUSTER": lambda: region(scattered(10_000, 2), 10_000, 16, 10_000),
    "SECONDS_PER_REGION_ORDERING_WORK": lambda: ordering(
        scattered(2000, 30), lambda orderer: orderer.within(2**12, np.ones(2000), 0)
    ),
    "SECONDS_PER_REGION_ENTRY": region_entries,
    "SECONDS_PER_LANDSCAPE_LINK": landscape,
    "SECONDS_PER_ANNEALING_STAGE": lambda: annealing_stage(grid(2, 2), 0),
    "SECONDS_PER_ANNEALING_WORK": lambda: annealing_stage(scattered(3000, 8), 10**7),
    "REGION_LIMIT_PER_SECOND": lambda: region(grid(45, 2), 2000, 2**14, 2000 * 2**14),
}


def measuring(name, probe):
    (job, units), times = probe, []

    def solve():
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
        measured = units / min(times) if name.endswith("PER_SECOND") else min(times) / units
        return Answer(notes={"measured": f"{measured:.2g}", "assumed": f"{vars(costs)[name]:.2g}"})

    return solve


WORKLOADS = [
    Workload(
        f"costs/{name}",
        "the machine's speed, beside what the solvers' budgets assume",
        PROBES[name],
        [Contender("fgraph", partial(measuring, name))],
        by_default=False,
        repeat_for=0.3,
    )
    for name in filter(str.isupper, vars(costs))
]

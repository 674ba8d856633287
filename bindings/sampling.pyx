"""Weighted populations of assignments. It is built once per instruction set."""

import numpy as np

include "bindings/model.pxi"
include "bindings/caller.pxi"
include "fgraph/core/base/simd.pxi"
include "fgraph/core/base/random.pxi"
include "fgraph/core/local/pairing.pxi"
include "fgraph/core/sampling/islands.pxi"
include "fgraph/core/sampling/particles.pxi"
include "fgraph/core/sampling/replicas.pxi"


cdef const real* reals(object array) except? NULL:
    return <const real*>data_of(array, cnp.NPY_FLOAT32)


cdef run_islands(Task task, Islands* islands, structure, i64 own_bytes, job, outputs):
    """`islands` must be the first field of the task's struct."""
    cdef Caller caller = Caller(job.report)
    cdef Structure s
    cdef Team team
    cdef i64 n = len(job.seeds)
    cdef int threads = min(job.threads, n, <int>MAX_THREADS)
    read_structure(structure, &s)
    islands.structure, islands.watch = &s, &caller.watch
    islands.deadline, islands.seeds = clock() + job.seconds, <uint64_t*>longs(job.seeds)
    islands.size, islands.n_kept = job.size, outputs.kept.shape[1]
    islands.scratch_size = n_chunks(ISLAND_BYTES * islands.size + own_bytes, 64) * 64
    islands.scratch = <char*>allocate(<void*>caller, threads * islands.scratch_size)
    islands.log_z, islands.kept = doubles(outputs.log_z), ints(outputs.kept)
    islands.marginals = doubles(outputs.marginals)
    with nogil:
        start_team(&team, islands.watch, threads)
        share_tasks(&team, task, islands, n)
        dismiss_team(&team)
    caller.finish()


def separators(tree):
    """The variables of each cluster's separator, and where each cluster starts among them."""
    cdef const ClusterTree* t = <const ClusterTree*>address_of(tree)
    cdef i64 c, i
    start, axes = [0], []
    for c in range(t.n_clusters):
        for i in range(t.clusters[c].n_axes):
            axes.append(t.axes[t.clusters[c].first_axis + i])
        start.append(len(axes))
    return np.array(axes, np.intp), np.array(start)


def draw_particles(model, tree, size_t messages, steps, i64 n_completed, job, outputs):
    """The size of an island and `n_completed` must be multiples of 128."""
    cdef Particles p
    cdef Values values
    read_values(model.values, None, &values)
    p.tree, p.values = <const ClusterTree*>address_of(tree), &values
    p.messages, p.most_states = <const double*>messages, model.structure.n_states.max()
    p.order, p.last_use, p.n_steps = ints(steps.order), ints(steps.last_use), len(steps.order)
    p.n_weighted, p.n_completed = steps.n_weighted, n_completed
    own_bytes = 12 * CHUNK * p.most_states + 2 * job.size * len(model.structure.n_states)
    run_islands(run_particles, &p.islands, model.structure, own_bytes, job, outputs)


def anneal_replicas(structure, pairs, coldness, i64 n_measured, job, outputs):
    """The size of an island must be a multiple of 32. Returns the spreads of the energy."""
    cdef Replicas r
    spreads = np.zeros((len(job.seeds), len(coldness)))
    r.most_states, r.n_indicators = structure.n_states.max(), len(pairs.unary)
    r.unary, r.bias, r.weight = reals(pairs.unary), reals(pairs.bias), reals(pairs.weight)
    r.start, r.other, r.spreads = longs(pairs.start), ints(pairs.other), doubles(spreads)
    r.coldness, r.n_stages, r.n_measured = doubles(coldness), len(coldness), n_measured
    n_reals = (job.size + 2 * REPLICAS) * r.n_indicators + 3 * REPLICAS * r.most_states
    run_islands(run_replicas, &r.islands, structure, 8 * job.size + 4 * n_reals, job, outputs)
    return spreads

# What both weighted samplers share. An island is a population that is weighted and resampled by
# itself, so that islands are independent and their spread gives the error. Each estimates
#
#   Z = the product, over its resamplings, of the mean weight gained since the last one
#
# Needs: base/random, base/simd, base/team

from libc.math cimport INFINITY, log
from libc.stdint cimport uint32_t, uint64_t

from fgraph.core.types cimport Structure, i32, i64


cdef struct Islands:
    const Structure* structure
    Watch* watch
    double deadline
    i64 size  # members of each; whole vectors of them
    i64 n_kept
    const uint64_t* seeds
    char* scratch  # per thread
    i64 scratch_size
    # A row for each island.
    double* log_z  # stays as it is unless the island finishes
    double* marginals  # starts as zeros; may be NULL
    i32* kept  # assignments, shaped (islands, n_kept, variables)


cdef struct Island:
    i64 size
    uint64_t random
    double log_z
    real* log_weights
    real* weights
    i32* sources  # of the copies that a resampling makes
    i32* targets
    char* rest  # of the scratch space


cdef enum:
    ISLAND_BYTES = 16  # per member


cdef Island open_island(const Islands* islands, i64 number, int thread) noexcept nogil:
    cdef i64 i, n = islands.size
    cdef char* room = islands.scratch + thread * islands.scratch_size
    cdef Island island = Island(
        n, islands.seeds[number], 0, <real*>room, <real*>room + n, <i32*>room + 2 * n,
        <i32*>room + 3 * n, room + ISLAND_BYTES * n,
    )
    for i in range(n):
        island.log_weights[i] = 0
    return island


cdef bint is_called_off(const Islands* islands, int thread) noexcept nogil:
    return interrupted(islands.watch, thread) or clock() > islands.deadline


cdef inline void fill_uniforms(real* out, uint32_t n, uint64_t* random) noexcept nogil:
    """Strictly between 0 and 1. They are hashes of a counter, so that the loop vectorises."""
    cdef uint64_t key = random_bits(random)
    cdef uint32_t i, x, low = <uint32_t>key, high = key >> 32
    for i in range(n):
        x = low + i * <uint32_t>0x9E3779B9U
        x = (x ^ (x >> 16)) * <uint32_t>0x85EBCA6BU + high
        x = (x ^ (x >> 13)) * <uint32_t>0xC2B2AE35U
        out[i] = <real><i32>((x ^ (x >> 16)) >> 8 | 1) * <real>5.9604644775390625e-08


cdef double effective_share(Island* island) noexcept nogil:
    """The share of the members that the weights are worth; 0 if all have died."""
    cdef vec own, peak = splat(-INFINITY), total = splat(0), squares = splat(0)
    cdef i64 i
    for i in range(island.size // LANES):
        peak = larger(peak, load(island.log_weights + i * LANES))
    cdef real top = max_of_lanes(peak)
    island.log_z += top
    if top == -INFINITY:
        return 0
    for i in range(island.size // LANES):
        own = load(island.log_weights + i * LANES) - splat(top)
        store(island.log_weights + i * LANES, own)
        own = exp_of(own)
        store(island.weights + i * LANES, own)
        total, squares = total + own, squares + own * own
    return sum_of_lanes(total) * sum_of_lanes(total) / sum_of_lanes(squares) / island.size


cdef i64 plan_copies(Island* island, i64 size) noexcept nogil:
    """Systematic resampling, after `effective_share`, into the first `size` places.

    Survivors there stay where they are. Returns the number of copies that fill the other places.
    """
    cdef double total = 0, below = 0, offset = random_unit(&island.random)
    cdef i64 i, _, count, drawn = 0, n_sources = 0, n_targets = 0
    for i in range(island.size):
        total += island.weights[i]
    for i in range(island.size):
        below += island.weights[i]
        count = min(<i64>(below / total * size + offset), size) - drawn
        drawn += count
        if i < size and count == 0:
            island.targets[n_targets] = i
            n_targets += 1
        for _ in range(count - (i < size)):
            island.sources[n_sources] = i
            n_sources += 1
        island.log_weights[i] = 0
    island.log_z += log(total / island.size)
    island.size = size
    return n_targets


cdef inline i64 kept_member(const Islands* islands, i64 size, i64 i, double offset) noexcept nogil:
    """Evenly spaced, as copies lie side by side."""
    return min(<i64>((i + offset) * size / islands.n_kept), size - 1)


cdef inline vec draw_states(
    real* scores, i64 n, i64 stride, vec uniform, vec* total
) noexcept nogil:
    """A state in each lane. The log scores, which must peak at 0 or be -inf, become weights."""
    cdef vec weight, below = splat(0), state = splat(0)
    cdef i64 k
    total[0] = splat(0)
    for k in range(n):
        weight = exp_of(load(scores + k * stride))
        store(scores + k * stride, weight)
        total[0] = total[0] + weight
    uniform = uniform * total[0]
    for k in range(n - 1):
        below = below + load(scores + k * stride)
        state = state + where_less(below, uniform, splat(1), splat(0))
    return state

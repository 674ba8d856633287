# Population annealing of a model of pairs, with a replica in each lane. A replica is a vector x of
# zeros and ones: an indicator for each state, except that a variable of two states has only its
# second. At coldness b, from 0 to 1, it is distributed in proportion to
#
#   exp(unary . x + b * energy),  where energy = bias . x + x . W x / 2
#
# Each stage adds the rise in b times the energy to the log weight, and then makes a Gibbs sweep.
# Now and then a replica may swap the states of all its variables, which takes it to another mode.
#
# Needs: base/random, base/simd, local/pairing, sampling/islands

from libc.math cimport INFINITY, log, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from fgraph.core.types cimport Structure, i32, i64

cdef enum:
    REPLICAS = 32  # in a block, whatever the lanes, so that all processors draw alike
    MOST_VECTORS = 8
    SWEEPS_PER_SWAP = 6  # while cooling
    UNIFORMS = 32  # for so many variables at a time


cdef real FORBIDDEN = -1e29  # a unary below this stands for a zero


cdef struct Replicas:
    Islands islands
    i64 most_states
    i64 n_indicators
    const real* unary
    const real* bias
    const i64* start  # W, row by row
    const i32* other
    const real* weight
    const double* coldness  # per stage
    i64 n_stages
    i64 n_measured  # sweeps after the last stage
    double* spreads  # of the energy, by island and stage


cdef struct Sweep:
    real* x  # of one block: for each indicator, a row of REPLICAS
    double* energies
    real* sums  # gains the conditional probabilities, a vector per indicator; may be NULL
    real* fields  # for each state of one variable, a row of REPLICAS
    real* scores
    real* swapped  # like `x`
    i32* partner
    real coldness


cdef inline void find_field(const Replicas* r, const real* x, i64 row, real* out) noexcept nogil:
    cdef vec sums[MOST_VECTORS]
    cdef const real* theirs
    cdef i64 i, j
    for j in range(REPLICAS // LANES):
        sums[j] = splat(r.bias[row])
    for i in range(r.start[row], r.start[row + 1]):
        theirs = x + <i64>r.other[i] * REPLICAS
        for j in range(REPLICAS // LANES):
            sums[j] = sums[j] + splat(r.weight[i]) * load(theirs + j * LANES)
    for j in range(REPLICAS // LANES):
        store(out + j * LANES, sums[j])


cdef inline vec set_indicator(
    const Sweep* z, i64 row, i64 lane, vec value, vec field, vec chance
) noexcept nogil:
    """Returns the change in energy."""
    cdef real* own = z.x + row * REPLICAS + lane
    cdef vec change = (value - load(own)) * field
    store(own, value)
    if z.sums != NULL:
        store(z.sums + row * LANES, load(z.sums + row * LANES) + chance)
    return change


cdef inline vec draw_of_two(
    const Replicas* r, const Sweep* z, i64 row, i64 lane, vec uniform
) noexcept nogil:
    cdef vec one = splat(1), zero = splat(0), field = load(z.fields + lane)
    cdef vec gain = splat(r.unary[row]) + splat(z.coldness) * field
    cdef vec lesser = exp_of(-absolute(gain))
    cdef vec chance = where_less(gain, zero, lesser, one) / (one + lesser)
    return set_indicator(z, row, lane, where_less(uniform, chance, one, zero), field, chance)


cdef vec draw_of_many(
    const Replicas* r, const Sweep* z, i64 row, i64 n, i64 lane, vec uniform
) noexcept nogil:
    cdef vec own, total, peak = splat(-INFINITY), change = splat(0)
    cdef const real* fields = z.fields + lane
    cdef i64 k
    for k in range(n):
        own = splat(r.unary[row + k]) + splat(z.coldness) * load(fields + k * REPLICAS)
        store(z.scores + k * LANES, own)
        peak = larger(peak, own)
    for k in range(n):
        store(z.scores + k * LANES, load(z.scores + k * LANES) - peak)
    cdef vec state = draw_states(z.scores, n, LANES, uniform, &total)
    total = splat(1) / total
    for k in range(n):
        own = where_less(absolute(state - splat(k)), splat(0.5), splat(1), splat(0))
        change = change + set_indicator(
            z, row + k, lane, own, load(fields + k * REPLICAS), load(z.scores + k * LANES) * total
        )
    return change


cdef void sweep_block(const Replicas* r, const Sweep* z, uint64_t* random) noexcept nogil:
    cdef const Structure* s = r.islands.structure
    cdef real uniforms[UNIFORMS * REPLICAS]
    cdef real changes[REPLICAS]
    cdef i64 group, v, k, n, lane, end = 0, row = 0
    cdef vec uniform, change
    while end < s.n_variables:
        group, end = end, min(end + UNIFORMS, s.n_variables)
        fill_uniforms(uniforms, (end - group) * REPLICAS, random)
        memset(changes, 0, sizeof(changes))
        for v in range(group, end):
            n = s.n_states[v]
            for k in range(1 if n == 2 else n):
                find_field(r, z.x, row + k, z.fields + k * REPLICAS)
            for k in range(REPLICAS // LANES):
                lane = k * LANES
                uniform = load(uniforms + (v - group) * REPLICAS + lane)
                if n == 2:
                    change = draw_of_two(r, z, row, lane, uniform)
                else:
                    change = draw_of_many(r, z, row, n, lane, uniform)
                store(changes + lane, load(changes + lane) + change)
            row += 1 if n == 2 else n
        for lane in range(REPLICAS):
            z.energies[lane] += changes[lane]


cdef void swap_states(const Replicas* r, const Sweep* z) noexcept nogil:
    """Fills `swapped`. A state that is forbidden, or whose partner is, stays as it is."""
    cdef const Structure* s = r.islands.structure
    cdef const real* unary = r.unary
    cdef const real* x = z.x
    cdef real* swapped = z.swapped
    cdef i64 v, k, n, i, other
    cdef bint flips
    for v in range(s.n_variables):
        n = s.n_states[v]
        if n == 2:
            n, flips = 1, z.partner[0] == 1 and FORBIDDEN < unary[0] < -FORBIDDEN
            for i in range(REPLICAS):
                swapped[i] = 1 - x[i] if flips else x[i]
        else:
            for k in range(n):
                other = z.partner[k]
                if other >= n or min(unary[k], unary[other]) < FORBIDDEN:
                    other = k
                memcpy(swapped + k * REPLICAS, x + other * REPLICAS, REPLICAS * sizeof(real))
        unary, x, swapped = unary + n, x + n * REPLICAS, swapped + n * REPLICAS


cdef void swap_block(const Replicas* r, const Sweep* z, uint64_t* random) noexcept nogil:
    """A Metropolis step in each lane."""
    cdef double energies[REPLICAS]
    cdef double gains[REPLICAS]
    cdef real accepted[REPLICAS]
    cdef const real* fields = z.fields
    cdef const real* swapped
    cdef real* x
    cdef real bias, unary
    cdef i64 row, i
    pair_states(r.islands.structure, z.partner, random)
    swap_states(r, z)
    for i in range(REPLICAS):
        energies[i] = gains[i] = 0
    for row in range(r.n_indicators):
        find_field(r, z.swapped, row, z.fields)
        x, swapped = z.x + row * REPLICAS, z.swapped + row * REPLICAS
        bias, unary = r.bias[row], r.unary[row]
        for i in range(REPLICAS):
            energies[i] += swapped[i] * (fields[i] + bias) * <real>0.5
            gains[i] += (swapped[i] - x[i]) * unary
    fill_uniforms(accepted, REPLICAS, random)
    for i in range(REPLICAS):
        accepted[i] = log(accepted[i]) < gains[i] + z.coldness * (energies[i] - z.energies[i])
        z.energies[i] = energies[i] if accepted[i] else z.energies[i]
    for row in range(r.n_indicators):
        x, swapped = z.x + row * REPLICAS, z.swapped + row * REPLICAS
        for i in range(REPLICAS):
            x[i] += accepted[i] * (swapped[i] - x[i])


cdef inline real* replica_in(const Replicas* r, real* x, i64 member) noexcept nogil:
    return x + member // REPLICAS * REPLICAS * r.n_indicators + member % REPLICAS


cdef double reweigh(Island* island, const double* energies, double rise) noexcept nogil:
    """Returns the standard deviation of the energy."""
    cdef double mean = 0, squares = 0
    cdef i64 i
    for i in range(island.size):
        mean += energies[i]
    mean /= island.size
    for i in range(island.size):
        island.log_weights[i] += <real>(rise * (energies[i] - mean))
        squares += (energies[i] - mean) * (energies[i] - mean)
    island.log_z += rise * mean
    return sqrt(squares / island.size)


cdef void resample_replicas(
    const Replicas* r, Island* island, real* x, double* energies
) noexcept nogil:
    cdef i64 i, row, n_copies = plan_copies(island, island.size)
    cdef i32* sources = island.sources
    cdef i32* targets = island.targets
    for i in range(n_copies):
        energies[targets[i]] = energies[sources[i]]
        sources[i], targets[i] = replica_in(r, x, sources[i]) - x, replica_in(r, x, targets[i]) - x
    for row in range(r.n_indicators):
        for i in range(n_copies):
            x[row * REPLICAS + targets[i]] = x[row * REPLICAS + sources[i]]


cdef void add_marginals(const Replicas* r, real* sums, double* marginals) noexcept nogil:
    """Moves the sums of one block's sweep to an island's marginals, which are not normalised."""
    cdef const Structure* s = r.islands.structure
    cdef i64 v, k
    cdef double own
    for v in range(s.n_variables):
        for k in range(s.n_states[v] == 2, s.n_states[v]):
            own = sum_of_lanes(load(sums))
            store(sums, splat(0))
            sums += LANES
            marginals[s.state_start[v] + k] += own
            if s.n_states[v] == 2:
                marginals[s.state_start[v]] += REPLICAS - own


cdef void read_replica(const Structure* s, const real* x, i32* states) noexcept nogil:
    cdef i64 v, k
    for v in range(s.n_variables):
        states[v] = 0
        for k in range(s.n_states[v] == 2, s.n_states[v]):
            states[v] += k * <i32>x[0]
            x += REPLICAS


cdef void run_replicas(void* job, i64 number, int thread) noexcept nogil:
    cdef const Replicas* r = <Replicas*>job
    cdef const Islands* islands = &r.islands
    cdef const Structure* s = islands.structure
    cdef Island island = open_island(islands, number, thread)
    cdef i64 stage, i, n = island.size
    cdef double* energies = <double*>island.rest
    cdef real* x = <real*>(energies + n)
    cdef real* sums = x + n * r.n_indicators
    cdef real* fields = sums + 2 * REPLICAS * r.n_indicators
    cdef Sweep z = Sweep(
        x, energies, NULL, fields, fields + REPLICAS * r.most_states,
        sums + REPLICAS * r.n_indicators, <i32*>fields + 2 * REPLICAS * r.most_states, 0,
    )
    memset(energies, 0, <char*>fields - <char*>energies)
    for stage in range(r.n_stages + r.n_measured):
        if 0 < stage < r.n_stages:
            r.spreads[number * r.n_stages + stage] = reweigh(
                &island, energies, r.coldness[stage] - r.coldness[stage - 1]
            )
            if effective_share(&island) < 0.7 or stage + 1 == r.n_stages:
                resample_replicas(r, &island, x, energies)
        z.coldness = r.coldness[min(stage, r.n_stages - 1)]
        z.sums = NULL if stage < r.n_stages else sums
        for i in range(n // REPLICAS):
            z.x, z.energies = replica_in(r, x, i * REPLICAS), energies + i * REPLICAS
            sweep_block(r, &z, &island.random)
            if z.sums != NULL:
                add_marginals(r, sums, islands.marginals + number * s.state_start[s.n_variables])
            if z.sums != NULL or stage % SWEEPS_PER_SWAP == SWEEPS_PER_SWAP - 1:
                swap_block(r, &z, &island.random)
        if is_called_off(islands, thread):
            return
    cdef double offset = random_unit(&island.random)
    for i in range(islands.n_kept):
        read_replica(
            s, replica_in(r, x, kept_member(islands, n, i, offset)),
            islands.kept + (number * islands.n_kept + i) * s.n_variables,
        )
    islands.log_z[number] = island.log_z

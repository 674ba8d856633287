# Sequential importance sampling down a tree of mini-buckets, whose messages stand in for the
# variables that are yet to be drawn. With f the sum of the inputs of all of a variable's clusters,
#
#   the variable is drawn in proportion to exp(f(state)), and
#   log weight += log sum over states of exp(f(state)) - the sum of those clusters' messages
#
# so that only a split bucket changes the weights. Each variable has a column of particles.
#
# Needs: base/random, base/simd, sampling/islands

from libc.math cimport INFINITY
from libc.stdint cimport uint16_t

from fgraph.core.types cimport Cluster, ClusterTree, Structure, Values, i32, i64, table_at

cdef enum:
    CHUNK = 128  # particles that are drawn together


cdef struct Particles:
    Islands islands
    const ClusterTree* tree
    const Values* values
    const double* messages
    i64 most_states
    i64 n_steps
    i64 n_weighted  # the first steps, which end with the last split bucket
    i64 n_completed  # particles that go on to the other steps
    const i32* order  # per step: a variable's first cluster
    const i32* last_use  # per step: the last one that reads its variable


cdef struct Chunk:
    uint16_t* columns  # at its first particle; a variable's state is its rank among those left
    i64 stride
    double* scores  # for each state, a row of CHUNK
    real* weights


cdef inline void add_axis(
    const Chunk* chunk, i64 v, i32 stride, const i32* states, i32* entries
) noexcept nogil:
    """`states` turns ranks into states, unless it is NULL."""
    cdef const uint16_t* column = chunk.columns + v * chunk.stride
    cdef i64 i
    if states == NULL:
        for i in range(CHUNK):
            entries[i] += stride * column[i]
    else:
        for i in range(CHUNK):
            entries[i] += stride * states[column[i]]


cdef inline void add_entries(double* sums, const double* table, const i32* entries) noexcept nogil:
    cdef i64 i
    for i in range(CHUNK):
        sums[i] += table[entries[i]]


cdef void add_message(
    const Particles* p, const Chunk* chunk, const Cluster* cluster, i64 n_free, double* sums
) noexcept nogil:
    """Its first axis is left free if `n_free` is 1, and then each state has a row of `sums`."""
    cdef const i32* axes = p.tree.axes + cluster.first_axis
    cdef i32 entries[CHUNK]
    cdef i64 i, stride = 1
    for i in range(CHUNK):
        entries[i] = 0
    for i in reversed(range(n_free, cluster.n_axes)):
        add_axis(chunk, axes[i], stride, NULL, entries)
        stride *= p.tree.size[axes[i]]
    for i in range(p.tree.size[axes[0]] if n_free else 1):
        add_entries(sums + i * CHUNK, p.messages + cluster.kept_at + i * stride, entries)


cdef void add_factor(const Particles* p, const Chunk* chunk, i64 f, i64 v) noexcept nogil:
    cdef const Structure* s = p.islands.structure
    cdef const double* table = table_at(p.values, p.values.table_of[f])
    cdef const i32* left
    cdef i32 entries[CHUNK]
    cdef i64 i, u, step = 0, stride = 1
    for i in range(CHUNK):
        entries[i] = 0
    for i in reversed(range(s.scope_start[f], s.scope_start[f + 1])):
        u = s.scope[i]
        left = p.tree.state_map + s.state_start[u]
        if u == v:
            step = stride
        elif p.tree.size[u] == 1:
            table += stride * left[0]
        elif p.tree.size[u] == s.n_states[u]:
            add_axis(chunk, u, stride, NULL, entries)
        else:
            add_axis(chunk, u, stride, left, entries)
        stride *= s.n_states[u]
    left = p.tree.state_map + s.state_start[v]
    for i in range(p.tree.size[v]):
        add_entries(chunk.scores + i * CHUNK, table + step * left[i], entries)


cdef void draw_chunk(
    const Particles* p, const Chunk* chunk, i64 first, i64 end, Island* island, real* log_weights
) noexcept nogil:
    """Draws the variable of the clusters from `first` up to `end`."""
    cdef const Cluster* clusters = p.tree.clusters
    cdef i64 c, i, k, item, v = clusters[first].variable, n = clusters[first].n_states
    cdef double peaks[CHUNK]
    cdef double foreseen[CHUNK]
    cdef real drawn[CHUNK]
    cdef real totals[CHUNK]
    cdef double* scores = chunk.scores
    cdef real* weights = chunk.weights
    cdef uint16_t* column = chunk.columns + v * chunk.stride
    cdef vec total
    for i in range(n * CHUNK):
        scores[i] = 0
    for i in range(CHUNK):
        peaks[i], foreseen[i] = -1e300, 0
    for c in range(first, end):
        for i in range(clusters[c].first_input, clusters[c].first_input + clusters[c].n_inputs):
            item = p.tree.inputs[i]
            if item >= 0:
                add_factor(p, chunk, item, v)
            else:
                add_message(p, chunk, &clusters[~item], 1, scores)
        if end - first > 1:
            add_message(p, chunk, &clusters[c], 0, foreseen)
    for k in range(n):
        for i in range(CHUNK):
            peaks[i] = max(peaks[i], scores[k * CHUNK + i])
    for k in range(n):
        for i in range(CHUNK):
            weights[k * CHUNK + i] = <real>(scores[k * CHUNK + i] - peaks[i])
    fill_uniforms(drawn, CHUNK, &island.random)
    for k in range(CHUNK // LANES):
        i = k * LANES
        store(drawn + i, draw_states(weights + i, n, CHUNK, load(drawn + i), &total))
        store(totals + i, total)
    for i in range(CHUNK):
        column[i] = <uint16_t><i32>drawn[i]
    if end - first > 1:
        for i in range(CHUNK):
            drawn[i] = <real>(peaks[i] - max(foreseen[i], -1e300))
        for k in range(CHUNK // LANES):
            i = k * LANES
            total = load(drawn + i) + log_of(load(totals + i))
            store(log_weights + i, load(log_weights + i) + total)


cdef void resample_particles(
    const Particles* p, Island* island, uint16_t* columns, i64 step, i64 size
) noexcept nogil:
    cdef i64 i, earlier, n_copies = plan_copies(island, size)
    cdef const i32* sources = island.sources
    cdef const i32* targets = island.targets
    cdef uint16_t* column
    for earlier in range(step + 1):
        if p.last_use[earlier] > step:
            column = columns + p.tree.clusters[p.order[earlier]].variable * p.islands.size
            for i in range(n_copies):
                column[targets[i]] = column[sources[i]]


cdef void record_particles(
    const Particles* p, Island* island, const uint16_t* columns, i64 number
) noexcept nogil:
    cdef const Islands* islands = &p.islands
    cdef const Structure* s = islands.structure
    cdef double* marginals = islands.marginals + number * s.state_start[s.n_variables]
    cdef i32* kept = islands.kept + number * islands.n_kept * s.n_variables
    cdef const uint16_t* column
    cdef const i32* left
    cdef double offset = random_unit(&island.random)
    cdef i64 v, i, k, size
    cdef i32 count
    for i in range(islands.n_kept):
        island.sources[i] = kept_member(islands, island.size, i, offset)
    for v in range(s.n_variables):
        column, left = columns + v * islands.size, p.tree.state_map + s.state_start[v]
        size = p.tree.size[v]
        for k in range(size):
            count = 0
            for i in range(island.size):
                count += size == 1 or column[i] == k
            marginals[s.state_start[v] + left[k]] = <double>count / island.size
        for i in range(islands.n_kept):
            kept[i * s.n_variables + v] = left[column[island.sources[i]] if size > 1 else 0]


cdef void run_particles(void* job, i64 number, int thread) noexcept nogil:
    cdef const Particles* p = <Particles*>job
    cdef const Islands* islands = &p.islands
    cdef const Cluster* clusters = p.tree.clusters
    cdef Island island = open_island(islands, number, thread)
    cdef double* scores = <double*>island.rest
    cdef real* weights = <real*>(scores + p.most_states * CHUNK)
    cdef uint16_t* columns = <uint16_t*>(weights + p.most_states * CHUNK)
    cdef Chunk chunk = Chunk(columns, islands.size, scores, weights)
    cdef i64 step, first, end, i
    cdef double share
    for step in range(p.n_steps):
        if step % 16 == 0 and is_called_off(islands, thread):
            return
        first = end = p.order[step]
        while end < p.tree.n_clusters and clusters[end].variable == clusters[first].variable:
            end += 1
        for i in range(island.size // CHUNK):
            chunk.columns = columns + i * CHUNK
            draw_chunk(p, &chunk, first, end, &island, island.log_weights + i * CHUNK)
        if end - first == 1:
            continue
        share = effective_share(&island)
        if share == 0:
            islands.log_z[number] = -INFINITY
            return
        if step + 1 == p.n_weighted:
            resample_particles(p, &island, columns, step, p.n_completed)
        elif share < 0.7:
            resample_particles(p, &island, columns, step, island.size)
    if islands.marginals != NULL:
        record_particles(p, &island, columns, number)
    islands.log_z[number] = island.log_z

# The products of sparse features with their weights, and the chain rule back to the weights:
#
#     score[node, state] = sum over features f of x[node, f] * weight[f, state]
#     gradient[f, state] = sum over nodes of x[node, f] * slope[node, state]
#
# The weights are whole rows, or else listed pairs of a feature and a state. A row of scores,
# slopes or weights is `width` long, which is a whole number of vectors.
# Needs: base/simd

cdef enum:
    TO_SCORES, TO_GRADIENT

cdef enum:
    STRIP = 3  # vectors of a row that stay in registers together


cdef struct Features:  # in compressed sparse rows
    i64 n_nodes
    const i32* start
    const i32* feature
    const double* value  # NULL if all are 1


cdef struct Pairs:
    const i32* start  # per feature
    const i32* state  # per weight


cdef inline void visit_strip(const Features* x, i64 node, double* rows, i64 width, double* own,
                             int n, int way) noexcept nogil:
    """`n` vectors of a node's own scores or slopes, and of its features' rows."""
    cdef vec held[STRIP]
    cdef vec value
    cdef const i32* feature = x.feature
    cdef const double* values = x.value
    cdef double* row
    cdef i64 entry, j
    for j in range(n):
        held[j] = splat(0) if way == TO_SCORES else load(own + j * LANES)
    for entry in range(x.start[node], x.start[node + 1]):
        row, value = rows + feature[entry] * width, splat(values[entry] if values else 1)
        for j in range(n):
            if way == TO_SCORES:
                held[j] = held[j] + value * load(row + j * LANES)
            else:
                store(row + j * LANES, load(row + j * LANES) + value * held[j])
    for j in range(n if way == TO_SCORES else 0):
        store(own + j * LANES, held[j])


cdef inline void visit_rows(const Features* x, double* rows, i64 width, double* by_node,
                            int way) noexcept nogil:
    """Overwrites the nodes' scores, or adds their slopes to the rows."""
    cdef i64 node, at
    for node in range(x.n_nodes):
        at = 0
        while width - at >= STRIP * LANES:
            visit_strip(x, node, rows + at, width, by_node + node * width + at, STRIP, way)
            at += STRIP * LANES
        while at < width:
            visit_strip(x, node, rows + at, width, by_node + node * width + at, 1, way)
            at += LANES


cdef inline void visit_pairs(const Features* x, const Pairs* pairs, double* weights, i64 width,
                             double* by_node, int way) noexcept nogil:
    """Adds to the nodes' scores, or adds their slopes to a gradient that is laid out as weights."""
    cdef const i32* start = pairs.start
    cdef const i32* state = pairs.state
    cdef double* own
    cdef double value
    cdef i64 node, entry, w
    for node in range(x.n_nodes):
        own = by_node + node * width
        for entry in range(x.start[node], x.start[node + 1]):
            value = x.value[entry] if x.value else 1
            for w in range(start[x.feature[entry]], start[x.feature[entry] + 1]):
                if way == TO_SCORES:
                    own[state[w]] += value * weights[w]
                else:
                    weights[w] += value * own[state[w]]

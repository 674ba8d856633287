# Greedy elimination orders by weighted fill: next goes the vertex whose neighbours lack the least
# weight of edges among themselves. Each vertex's fill is kept up to date as edges come and go.
#
# Needs: base/lists, base/random, base/team, base/thresholds

from libc.math cimport INFINITY, log2, sqrt
from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from fgraph.core.types cimport i32, i64

cdef enum:
    GONE = -1
    WORK_PER_POLL = 1000000


cdef struct Vertex:
    IntList neighbours  # may still list eliminated ones
    double size
    double log_size
    double weight
    double weights  # summed over the neighbours, like the next three
    double squares
    double log_sizes
    double linked  # weight * weight, summed over the edges among the neighbours
    double noise
    double readiness
    double key
    i32 place  # in the heap, or GONE
    bint is_stale
    bint goes_first  # before every vertex that does not


cdef struct Heuristic:
    int weighting  # 0: every vertex alike; 1: the log of its size; 2: its size
    double per_neighbour  # 0, 0.5 or 1: the fill is divided by this power of the degree
    double noise


cdef struct FillGraph:
    i64 n
    i64 most_vertices  # that were ever in use
    Vertex* vertices
    i32* heap
    i64 heap_size
    i32* stale
    i64 n_stale
    uint64_t* edges
    i64 edge_capacity
    i64 n_edges
    Heuristic heuristic
    uint64_t random
    i64 work
    bint out_of_memory


cdef inline uint64_t* edge_entry(const FillGraph* g, uint64_t key) noexcept nogil:
    cdef i64 at = (key * 0x9E3779B97F4A7C15ULL >> 24) & (g.edge_capacity - 1)
    while g.edges[at] != 0 and g.edges[at] != key:
        at = (at + 1) & (g.edge_capacity - 1)
    return g.edges + at


cdef inline uint64_t edge_key(i64 a, i64 b) noexcept nogil:
    return <uint64_t>min(a, b) << 32 | <uint64_t>max(a, b)


cdef inline bint are_adjacent(const FillGraph* g, i64 a, i64 b) noexcept nogil:
    if g.n <= thresholds.largest_bit_matrix:
        return g.edges[(a * g.n + b) >> 6] >> ((a * g.n + b) & 63) & 1
    return edge_entry(g, edge_key(a, b))[0] != 0


cdef void resize_edges(FillGraph* g, i64 capacity, bint keep) noexcept nogil:
    cdef uint64_t* old = g.edges
    cdef uint64_t* new = <uint64_t*>calloc(capacity, sizeof(uint64_t))
    cdef i64 i, old_capacity = g.edge_capacity
    if new == NULL:
        g.out_of_memory = True
        return
    g.edges, g.edge_capacity = new, capacity
    for i in range(old_capacity if keep else 0):
        if old[i]:
            edge_entry(g, old[i])[0] = old[i]
    free(old)


cdef inline void mark_stale(FillGraph* g, i32 v) noexcept nogil:
    if not g.vertices[v].is_stale:
        g.vertices[v].is_stale = True
        g.stale[g.n_stale] = v
        g.n_stale += 1


cdef inline void drop_eliminated(FillGraph* g, IntList* neighbours) noexcept nogil:
    cdef i64 i, n = 0
    for i in range(neighbours.size):
        neighbours.items[n] = neighbours.items[i]
        n += g.vertices[neighbours.items[i]].place != GONE
    neighbours.size = n


cdef inline void count_neighbour(Vertex* vertex, const Vertex* other, double sign) noexcept nogil:
    vertex.weights += sign * other.weight
    vertex.squares += sign * other.weight * other.weight
    vertex.log_sizes += sign * other.log_size


cdef void connect(FillGraph* g, i32 a, i32 b) noexcept nogil:
    """Adds the edge unless it exists."""
    if are_adjacent(g, a, b) or g.out_of_memory:
        return
    if g.vertices[a].neighbours.size > g.vertices[b].neighbours.size:
        a, b = b, a
    cdef Vertex* first = &g.vertices[a]
    cdef Vertex* second = &g.vertices[b]
    cdef double shared = 0
    cdef i64 i
    cdef i32 c
    for i in range(first.neighbours.size):
        c = first.neighbours.items[i]
        if are_adjacent(g, b, c) and g.vertices[c].place != GONE:
            g.vertices[c].linked += first.weight * second.weight
            shared += g.vertices[c].weight
            mark_stale(g, c)
    g.work += first.neighbours.size + 10
    first.linked += shared * second.weight
    second.linked += shared * first.weight
    count_neighbour(first, second, 1)
    count_neighbour(second, first, 1)
    push(&first.neighbours, b, &g.out_of_memory)
    push(&second.neighbours, a, &g.out_of_memory)
    g.n_edges += 1
    if g.n <= thresholds.largest_bit_matrix:
        g.edges[(a * g.n + b) >> 6] |= <uint64_t>1 << ((a * g.n + b) & 63)
        g.edges[(b * g.n + a) >> 6] |= <uint64_t>1 << ((b * g.n + a) & 63)
        return
    edge_entry(g, edge_key(a, b))[0] = edge_key(a, b)
    if 2 * g.n_edges > g.edge_capacity:
        resize_edges(g, 4 * g.edge_capacity, keep=True)


cdef void reset_graph(FillGraph* g, i64 n, Heuristic heuristic) noexcept nogil:
    """Leaves `n` unconnected vertices, whose `size` and `goes_first` must be set already."""
    cdef Vertex* vertex
    cdef i64 v, capacity = 1
    g.n, g.heuristic, g.n_edges, g.n_stale, g.heap_size = n, heuristic, 0, 0, 0
    g.most_vertices = max(g.most_vertices, n)
    while capacity < (n * n // 64 + 1 if n <= thresholds.largest_bit_matrix else 8 * n):
        capacity *= 2
    resize_edges(g, capacity, keep=False)
    g.work += 20 * n + capacity // 8
    for v in range(n):
        vertex = &g.vertices[v]
        vertex.neighbours.size = vertex.place = vertex.is_stale = 0
        vertex.weights = vertex.squares = vertex.log_sizes = vertex.linked = 0
        vertex.log_size, vertex.noise = log2(vertex.size), random_unit(&g.random)
        vertex.weight = 1  # whole numbers, so that the sums never drift
        if heuristic.weighting == 1:
            vertex.weight = <int>(4 * vertex.log_size + 0.5)
        elif heuristic.weighting == 2:
            vertex.weight = min(vertex.size, 1000.0)


cdef inline double heap_key(const FillGraph* g, const Vertex* vertex) noexcept nogil:
    cdef double fill = (vertex.weights * vertex.weights - vertex.squares) / 2 - vertex.linked
    cdef double noise = g.heuristic.noise * vertex.noise
    if fill > 0 and g.heuristic.per_neighbour:
        fill /= vertex.weights if g.heuristic.per_neighbour == 1 else sqrt(vertex.weights)
    cdef double key = fill * (1 + noise) + 1e-6 * (vertex.log_sizes + vertex.log_size + 10 * noise)
    return -1 / (1 + key) if vertex.goes_first else key


cdef inline void seat(FillGraph* g, i64 at, i32 v) noexcept nogil:
    """Moves `v` from the hole `at` to its place in the heap."""
    cdef Vertex* vertices = g.vertices
    cdef double key = vertices[v].key
    cdef i64 other
    while at > 0 and vertices[g.heap[(at - 1) // 2]].key > key:
        other = (at - 1) // 2
        g.heap[at] = g.heap[other]
        vertices[g.heap[at]].place, at = at, other
    while 2 * at + 1 < g.heap_size:
        other = 2 * at + 1
        if other + 1 < g.heap_size:
            other += vertices[g.heap[other + 1]].key < vertices[g.heap[other]].key
        if vertices[g.heap[other]].key >= key:
            break
        g.heap[at] = g.heap[other]
        vertices[g.heap[at]].place, at = at, other
    g.heap[at], vertices[v].place = v, at


cdef void eliminate_vertex(FillGraph* g, i32 v) noexcept nogil:
    cdef Vertex* vertex = &g.vertices[v]
    cdef Vertex* other
    cdef const i32* around = vertex.neighbours.items
    cdef i64 i, j, degree = vertex.neighbours.size
    if vertex.weights * vertex.weights - vertex.squares > 2 * vertex.linked:
        for i in range(degree):
            for j in range(i):
                connect(g, around[i], around[j])
        g.work += degree * degree // 4
    vertex.place = GONE
    for i in range(degree):
        other = &g.vertices[around[i]]
        other.linked -= vertex.weight * (vertex.weights - other.weight)
        count_neighbour(other, vertex, -1)
        if other.neighbours.size < 64:  # a hub's list would cost more to tidy than to skip
            drop_eliminated(g, &other.neighbours)
        mark_stale(g, around[i])
    g.work += 10 * degree
    reseat_stale(g)


cdef void reseat_stale(FillGraph* g) noexcept nogil:
    cdef Vertex* vertex
    cdef i64 i
    for i in range(g.n_stale):
        vertex = &g.vertices[g.stale[i]]
        vertex.is_stale = False
        if vertex.place != GONE:
            vertex.key = heap_key(g, vertex)
            seat(g, vertex.place, g.stale[i])
    g.work, g.n_stale = g.work + 10 * g.n_stale, 0


cdef void remove_vertex(FillGraph* g, i32 v) noexcept nogil:
    """Takes it out of the graph without joining its neighbours, as observing a variable does."""
    cdef Vertex* vertex = &g.vertices[v]
    cdef Vertex* other
    cdef i64 i, j
    leave_heap(g, v)
    vertex.place = GONE
    drop_eliminated(g, &vertex.neighbours)
    for i in range(vertex.neighbours.size):
        other = &g.vertices[vertex.neighbours.items[i]]
        drop_eliminated(g, &other.neighbours)
        for j in range(other.neighbours.size):
            if are_adjacent(g, v, other.neighbours.items[j]):
                other.linked -= vertex.weight * g.vertices[other.neighbours.items[j]].weight
        count_neighbour(other, vertex, -1)
        mark_stale(g, vertex.neighbours.items[i])
        g.work += 2 * other.neighbours.size
    reseat_stale(g)


cdef void fill_heap(FillGraph* g) noexcept nogil:
    cdef i64 v
    for v in range(g.n):
        g.vertices[v].key, g.vertices[v].is_stale = heap_key(g, &g.vertices[v]), False
        g.heap_size += 1
        seat(g, v, v)
    g.n_stale = 0


cdef inline void leave_heap(FillGraph* g, i32 v) noexcept nogil:
    g.heap_size -= 1
    if g.vertices[v].place < g.heap_size:
        seat(g, g.vertices[v].place, g.heap[g.heap_size])


cdef i64 bounded_order(
    FillGraph* g, i32* order, double limit, double most_work, double deadline, Watch* watch
) noexcept nogil:
    """Whenever the next clique is too large, its best connected vertex is left out, going by
    each one's `readiness`. So are all that the work or the time does not reach.
    """
    cdef Vertex* vertex
    cdef Vertex* other
    cdef i64 i, n = 0, next_poll = g.work + WORK_PER_POLL
    cdef i32 v, worst
    cdef double most, log_limit = log2(limit)
    fill_heap(g)
    while g.heap_size and g.work <= most_work and not g.out_of_memory:
        if g.work > next_poll:
            next_poll = g.work + WORK_PER_POLL
            if interrupted(watch, 0) or clock() > deadline:
                break
        v = g.heap[0]
        vertex = &g.vertices[v]
        drop_eliminated(g, &vertex.neighbours)
        if vertex.log_sizes + vertex.log_size <= log_limit or vertex.neighbours.size == 0:
            leave_heap(g, v)
            eliminate_vertex(g, v)
            order[n], n = v, n + 1
            continue
        worst, most = v, vertex.log_sizes * vertex.readiness
        for i in range(vertex.neighbours.size):
            other = &g.vertices[vertex.neighbours.items[i]]
            if other.log_sizes * other.readiness > most:
                worst, most = vertex.neighbours.items[i], other.log_sizes * other.readiness
        remove_vertex(g, worst)
    return n


cdef struct Cost:
    double entries  # of all the cliques
    double separators
    double width  # the most variables in one clique
    double is_complete  # else these are only the part before the order was abandoned


cdef Cost greedy_order(
    FillGraph* g, i32* order, double most_entries, i64 most_work, Watch* watch
) noexcept nogil:
    cdef Cost cost = Cost(0, 0, 0, 0)
    cdef Vertex* vertex
    cdef double separator
    cdef i64 i, j
    fill_heap(g)
    for i in range(g.n):
        order[i] = g.heap[0]
        leave_heap(g, order[i])
        vertex = &g.vertices[order[i]]
        drop_eliminated(g, &vertex.neighbours)
        separator = 1
        for j in range(vertex.neighbours.size):
            separator *= g.vertices[vertex.neighbours.items[j]].size
        cost.entries += separator * vertex.size
        cost.separators += separator
        cost.width = max(cost.width, vertex.neighbours.size + 1.0)
        if cost.entries > most_entries or g.work > most_work or g.out_of_memory:
            return cost
        if i % 1024 == 1023 and interrupted(watch, 0):
            return cost
        eliminate_vertex(g, order[i])
    cost.is_complete = True
    return cost

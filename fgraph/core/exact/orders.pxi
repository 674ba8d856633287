# Splits what is left of a model into components, and searches an elimination order for each.
#
# Needs: base/random, base/sorting, base/team, base/thresholds, exact/minfill

from libc.math cimport pow
from libc.string cimport memcpy

from fgraph.core.types cimport Structure, i32, i64, u8

cdef enum:
    WORK_EACH = 5000  # search steps that any variable is worth
    FEWEST_TRIES = 4  # before a component that looks hopeless is given up
    CELLS = 128  # into which a component is contracted, to see whether it is hopeless
    MOST_CONTRACTED = 100000  # variables; in a larger one, a probe of its first is quicker

cdef double SEARCH_SHARE = 0.12  # search steps per clique entry at stake; each takes about as long
cdef double WORK_PER_SECOND = 3e8
cdef double HOPE = 3e3  # restarts are not expected to gain more than this factor


cdef struct OrderSearch:
    const Structure* structure
    const i32* size  # per variable; only those with more than one state are ordered
    const u8* goes_first  # per variable; NULL if the order is free
    Incidence incidence
    FillGraph graph
    Watch* watch
    i32* local  # a variable's number within its component; -1 until it is reached
    i32* members
    i32* attempt
    double repeats  # how many times the order will be used
    double budget  # the most clique entries that a use may cost
    double give_up  # an order is abandoned beyond this many
    double most_stake  # entries; more than these do not lengthen the search
    double deadline


cdef i64 gather_component(OrderSearch* z, i32 seed) noexcept nogil:
    """Lists the members breadth first, so that any first few are connected."""
    cdef const Structure* s = z.structure
    cdef i64 i, j, f, v, head = 0, n = 1
    z.members[0], z.local[seed] = seed, 0
    while head < n:
        v = z.members[head]
        head += 1
        for i in range(z.incidence.start[v], z.incidence.start[v + 1]):
            f = z.incidence.factors[i]
            for j in range(s.scope_start[f], s.scope_start[f + 1]):
                if z.size[s.scope[j]] > 1 and z.local[s.scope[j]] < 0:
                    z.members[n], z.local[s.scope[j]] = s.scope[j], n
                    n += 1
    return n


cdef bint load_members(
    OrderSearch* z, i64 n, Heuristic heuristic, i64 most_work, double most_edges_each
) noexcept nogil:
    """Makes the graph of the first `n` members; false if it is too dense."""
    cdef const Structure* s = z.structure
    cdef i64 v, i, j, f
    for v in range(n):
        z.graph.vertices[v].size = z.size[z.members[v]]
        z.graph.vertices[v].goes_first = z.goes_first != NULL and z.goes_first[z.members[v]]
    reset_graph(&z.graph, n, heuristic)
    for v in range(n):
        for i in range(z.incidence.start[z.members[v]], z.incidence.start[z.members[v] + 1]):
            f = z.incidence.factors[i]
            for j in range(s.scope_start[f], s.scope_start[f + 1]):
                if 0 <= z.local[s.scope[j]] < v and not z.graph.out_of_memory:
                    connect(&z.graph, v, z.local[s.scope[j]])
        if z.graph.work > most_work or z.graph.n_edges > most_edges_each * (v + 1):
            return False
    return True


cdef Cost try_order(OrderSearch* z, i64 n, Heuristic heuristic, double most_entries) noexcept nogil:
    """With d edges for each vertex, some clique has over d variables, and so 2^d entries."""
    cdef double affordable = min(z.budget / 20, 1e9, WORK_PER_SECOND * (z.deadline - clock()))
    cdef i64 most_work = z.graph.work + WORK_EACH * n + <i64>max(affordable, 0.0)
    if not load_members(z, n, heuristic, most_work, log2(z.give_up)):
        return Cost(INFINITY, INFINITY, 0, 0)
    return greedy_order(&z.graph, z.attempt, most_entries, most_work, z.watch)


cdef i64 least_width(OrderSearch* z, i64 n) noexcept nogil:
    """Every order has a clique of more variables than this, in time linear in the graph.

    Connected cells grow from evenly spaced members, and each other joins the smallest beside it.
    Contracting them cannot widen the graph, nor can dropping some, and a graph is at least as wide
    as its fewest neighbours.
    """
    cdef const Structure* s = z.structure
    cdef u8 touches[CELLS][CELLS]
    cdef i32[CELLS] degree, size, seen, near
    cdef i32* cell = z.attempt  # by number within the component; -2 while it waits
    cdef i32* queue = z.graph.heap  # which is not in use yet
    cdef i64 i, j, f, v, u, n_near, head = 0, tail = CELLS, width = 0
    memset(touches, 0, sizeof(touches))
    memset(cell, -1, n * sizeof(i32))
    for i in range(CELLS):
        queue[i] = i * n // CELLS
        cell[queue[i]], degree[i], size[i], seen[i] = i, 0, 0, -1
    while head < tail:
        v, n_near = queue[head], 0
        for i in range(z.incidence.start[z.members[v]], z.incidence.start[z.members[v] + 1]):
            f = z.incidence.factors[i]
            for j in range(s.scope_start[f], s.scope_start[f + 1]):
                u = z.local[s.scope[j]]
                if u >= 0 and cell[u] == -1:
                    cell[u], queue[tail] = -2, u
                    tail += 1
                elif u >= 0 and cell[u] >= 0 and seen[cell[u]] != v:
                    seen[cell[u]], near[n_near] = v, cell[u]
                    n_near += 1
        for i in range(n_near if head >= CELLS else 0):
            if cell[v] < 0 or size[near[i]] < size[cell[v]]:
                cell[v] = near[i]
        size[cell[v]] += 1
        for i in range(n_near):
            if near[i] != cell[v] and not touches[near[i]][cell[v]]:
                touches[near[i]][cell[v]] = touches[cell[v]][near[i]] = True
                degree[near[i]] += 1
                degree[cell[v]] += 1
        head += 1
    for i in range(CELLS):
        v = 0
        for u in range(CELLS):
            v = u if degree[u] < degree[v] else v
        width, degree[v] = max(width, degree[v]), 3 * CELLS
        for u in range(CELLS):
            degree[u] -= touches[v][u]
    return width


cdef Cost search_order(OrderSearch* z, i64 n, i32* order) noexcept nogil:
    """Restarts with varied heuristics for as long as the best order's cost justifies."""
    cdef Heuristic heuristic = Heuristic(2, 0, 0), favourite = heuristic
    cdef Cost cost, best = Cost(0, 0, 0, 0)
    cdef i64 i, width, tries = 0, first_work = z.graph.work
    cdef double stake
    if CELLS <= n <= MOST_CONTRACTED:
        width = least_width(z, n)
        if pow(2, width + 1) > min(HOPE * z.budget, z.give_up):
            return Cost(pow(2, width + 1), pow(2, width), width + 1, 0)
    if n > 3 * thresholds.probe_size:
        best = try_order(z, thresholds.probe_size, heuristic, z.give_up)
        if not best.is_complete or best.entries > z.budget:
            best.is_complete = False
            return best
        best.is_complete = False
    while True:
        cost = try_order(z, n, heuristic, best.entries if best.is_complete else z.give_up)
        tries += 1
        if cost.is_complete or not best.is_complete:
            best, favourite = cost, heuristic
            for i in range(n if cost.is_complete else 0):
                order[i] = z.members[z.attempt[i]]
        stake = min(min(best.entries, z.budget) * z.repeats, z.most_stake)
        if not best.is_complete or best.entries > HOPE * z.budget:
            if tries >= FEWEST_TRIES or n > 3 * thresholds.probe_size:
                return best
        elif (z.graph.work - first_work) * (1 + 1.0 / tries) > SEARCH_SHARE * stake:
            return best
        if z.graph.out_of_memory or interrupted(z.watch, 0) or clock() > z.deadline:
            return best
        heuristic = favourite
        if tries < 9:
            heuristic = Heuristic((2 + tries // 3) % 3, (tries % 3) / 2.0, 0.01)
        elif random_unit(&z.graph.random) < 0.5:
            heuristic.weighting = random_bits(&z.graph.random) % 3
            heuristic.per_neighbour = (random_bits(&z.graph.random) % 3) / 2.0
        if tries >= 9:
            heuristic.noise = random_unit(&z.graph.random) ** 2


cdef i64 order_components(
    OrderSearch* z, i32* order, i64* component_start, Cost* costs
) noexcept nogil:
    """Returns the number of components. One with no complete order lists its members instead."""
    cdef i64 v, n, count = 0
    memset(z.local, -1, z.structure.n_variables * sizeof(i32))
    component_start[0] = 0
    for v in range(z.structure.n_variables):
        if z.size[v] > 1 and z.local[v] < 0 and not z.watch.stopped:
            n = gather_component(z, v)
            memcpy(order + component_start[count], z.members, n * sizeof(i32))
            costs[count] = Cost(z.size[v], 1, 1, 1)
            if n > 1:
                costs[count] = search_order(z, n, order + component_start[count])
            component_start[count + 1] = component_start[count] + n
            count += 1
    return count


cdef i64 order_within(
    OrderSearch* z, double limit, const double* readiness, double most_work, i32* order
) noexcept nogil:
    """A random order of part of the variables; returns how many."""
    cdef i64 i, v, n = 0
    for v in range(z.structure.n_variables):
        z.local[v] = n if z.size[v] > 1 else -1
        z.members[n], z.graph.vertices[n].readiness = v, readiness[v]
        n += z.size[v] > 1
    cdef Heuristic heuristic = Heuristic(1, 0.5, random_unit(&z.graph.random))
    while not load_members(z, n, heuristic, z.graph.work + WORK_EACH * (n + 2000), INFINITY):
        n //= 2  # too dense to be worth ordering whole
    n = bounded_order(&z.graph, z.attempt, limit, most_work, z.deadline, z.watch)
    for i in range(n):
        order[i] = z.members[z.attempt[i]]
    return n

"""Planning for exact inference: what can be left out, in which order to eliminate, and the tree."""

import numpy as np

include "bindings/model.pxi"
include "bindings/caller.pxi"
include "bindings/search.pxi"
include "fgraph/core/base/lists.pxi"
include "fgraph/core/base/random.pxi"
include "fgraph/core/exact/minfill.pxi"
include "fgraph/core/exact/orders.pxi"
include "fgraph/core/exact/reduction.pxi"
include "fgraph/core/exact/clusters.pxi"
include "fgraph/core/exact/implications.pxi"

cdef double INPUTS_PER_ENTRY = 6  # reading this many costs as much as the rest of an entry's work


cdef class Reduced:
    """What is left after evidence, zeros and, if `asked` marks the variables needed, barren ones.

    The kernels' `Reduction` and `ClusterTree` explain the arrays. `seconds` stands for an amount of
    work, so the same arguments always give the same result.
    """

    cdef readonly object active, dropped_log, size, state_map, varies, follows_row
    cdef readonly i64 culprit

    def __init__(self, model, i64 n_rows, asked, double seconds=INFINITY):
        cdef Caller caller = Caller(None)
        cdef Structure s
        cdef Values values
        cdef Reduction out
        cdef Incidence incidence
        cdef ConstraintSearch z
        read_structure(model.structure, &s)
        read_values(model.values, model.allowed, &values)
        cdef i64 i, n = s.n_variables, n_states = s.state_start[n]
        self.active, self.dropped_log = new_flags(s.n_factors), np.zeros(s.n_factors)
        self.size, self.state_map = new_ints(n), new_ints(n_states)
        self.varies, self.follows_row = new_flags(n), new_flags(n)
        out.active, out.dropped_log = flags(self.active), doubles(self.dropped_log)
        out.size, out.state_map = ints(self.size), ints(self.state_map)
        out.varies, out.follows_row = flags(self.varies), flags(self.follows_row)
        memset(out.active, True, s.n_factors)
        promise = new_doubles(n_states)
        survey_evidence(&s, &values, n_rows, doubles(promise), &out)
        if asked is not None:
            open_incidence(&incidence, &s, self.active, caller)
            counts, waiting = new_ints(n), new_ints(2 * n + 1)
            drop_barren(&s, &values, flags(asked), &incidence, ints(counts), ints(waiting), &out)
        open_search(&z, &s, &values, caller, promise)
        cdef u8* usable = <u8*>allocate(<void*>caller, s.n_factors)
        z.usable = usable
        z.work_left = <i64>min(PROPAGATION_WORK, WORK_PER_SECOND * max(seconds, 0.005))
        with nogil:
            for i in range(s.n_factors):
                usable[i] = out.active[i] and s.kind[i] == TABLE_KIND and values.table_of[i] >= 0
            self.culprit = keep_possible_states(&z, &out)
        caller.finish()


def implications(model, factors, is_possible, is_free):
    """Rows of two states, numbered among all states, where the first implies the second.

    They come from the common tables of `factors`, and concern the variables that are free.
    """
    cdef Structure s
    cdef Values values
    cdef IntList found = IntList(NULL, 0, 0)
    cdef bint out_of_memory = False
    read_structure(model.structure, &s)
    read_values(model.values, None, &values)
    cdef const i64* ids = longs(factors)
    cdef const u8* possible = flags(is_possible)
    cdef const u8* free_variables = flags(is_free)
    cdef i64 i, j, room, most = 0, n = len(factors)
    for i in range(n):
        room = 1
        for j in range(s.scope_start[ids[i]], s.scope_start[ids[i] + 1]):
            room += s.n_states[s.scope[j]]
        most = max(most, room * (s.scope_start[ids[i] + 1] - s.scope_start[ids[i]]))
    scratch = new_ints(most)
    cdef i32* cells = ints(scratch)
    with nogil:
        for i in range(n):
            list_implications(
                &s, ids[i], table_at(&values, values.table_of[ids[i]]), possible, free_variables,
                cells, &found, &out_of_memory,
            )
    try:
        if out_of_memory:
            raise MemoryError
        pairs = new_ints(found.size)
        if found.size:
            memcpy(ints(pairs), found.items, found.size * sizeof(i32))
    finally:
        release(&found)
    return pairs.reshape(-1, 2)


cdef class Orderer:
    """Searches elimination orders for the variables whose `size` is more than 1.

    Those that `goes_first` marks come before the others of their component.
    """

    cdef Caller caller
    cdef Structure s
    cdef OrderSearch z
    cdef tuple inputs

    def __init__(self, structure, size, active, goes_first=None):
        cdef OrderSearch* z = &self.z
        self.caller, self.inputs = Caller(None), (structure, size, goes_first)
        z.goes_first = flags(goes_first)
        read_structure(structure, &self.s)
        cdef i64 n = self.s.n_variables
        z.structure, z.size, z.watch = &self.s, ints(size), &self.caller.watch
        open_incidence(&z.incidence, &self.s, active, self.caller)
        z.local = <i32*>allocate(<void*>self.caller, 5 * n * sizeof(i32))
        z.members, z.attempt = z.local + n, z.local + 2 * n
        z.graph.heap, z.graph.stale = z.local + 3 * n, z.local + 4 * n
        z.graph.vertices = <Vertex*>calloc(n + 1, sizeof(Vertex))
        if z.graph.vertices == NULL:
            raise MemoryError

    def __dealloc__(self):
        cdef i64 v
        for v in range(self.z.graph.most_vertices):
            release(&self.z.graph.vertices[v].neighbours)
        free(self.z.graph.vertices)
        free(self.z.graph.edges)

    @property
    def work(self):
        """So far, in steps of a nanosecond or two."""
        return self.z.graph.work

    cdef finish(self):
        self.caller.finish()
        if self.z.graph.out_of_memory:
            raise MemoryError

    def by_component(
        self, double budget, double give_up, double repeats, double seconds, double stake=INFINITY
    ):
        """The variables component by component, where each starts, and each one's cost.

        A cost is the clique entries, the separator entries, the largest clique's variables, and 1
        if the order is complete. An order is abandoned past `give_up` entries. The search is no
        longer than `stake` entries would justify.
        """
        cdef OrderSearch* z = &self.z
        cdef i64 count, n = self.s.n_variables
        z.budget, z.give_up, z.repeats, z.deadline = budget, give_up, repeats, clock() + seconds
        z.most_stake = stake
        order, starts, costs = new_ints(n), new_longs(n + 1), np.empty((n, 4))
        cdef i32* order_data = ints(order)
        cdef i64* start_data = longs(starts)
        cdef Cost* cost_data = <Cost*>doubles(costs)
        with nogil:
            count = order_components(z, order_data, start_data, cost_data)
        self.finish()
        return order[:starts[count]], starts[:count + 1].copy(), costs[:count].copy()

    def within(
        self, double limit, readiness, uint64_t seed, double most_work=INFINITY,
        double seconds=INFINITY,
    ):
        """An order of as many variables as keep every clique within `limit` entries.

        A variable's `readiness` scales its chance of being left out. The order ends once `work`
        passes `most_work`, or the time is up.
        """
        cdef i64 count
        order = new_ints(self.s.n_variables)
        cdef i32* order_data = ints(order)
        cdef const double* weights = doubles(readiness)
        self.z.graph.random, self.z.deadline = seed, clock() + seconds
        with nogil:
            count = order_within(&self.z, limit, weights, most_work, order_data)
        self.finish()
        return order[:count]


cdef class CompiledTree:
    cdef ClusterTree c
    cdef TreeBuilder builder
    cdef tuple arrays
    cdef readonly size_t address
    cdef object schedule
    cdef readonly object variables
    cdef readonly i64 n_clusters, kept_size, stacked_size, most_children, entries
    cdef readonly double work  # the entries, weighted up where a cluster has very many inputs

    def __init__(self, structure, Reduced reduced, size, active, order, double limit=INFINITY):
        """Under a `limit` on a cluster's entries, buckets split into mini-buckets."""
        cdef ClusterTree* c = &self.c
        cdef TreeBuilder* b = &self.builder
        cdef Structure s
        read_structure(structure, &s)
        cdef i64 i, entries, n = len(order)
        cdef i64 most = n + (s.scope_start[s.n_factors] if limit < INFINITY else n + s.n_factors)
        cdef i64 n_items = s.n_factors + most
        clusters, items = new_records(most, sizeof(Cluster)), new_ints(n_items + s.n_factors)
        self.arrays, self.address = (clusters, items, reduced, size), <size_t>c
        c.clusters, c.inputs = <Cluster*>records(clusters), ints(items)
        c.closed, c.size, c.state_map = c.inputs + n_items, ints(size), ints(reduced.state_map)
        c.varies, c.follows_row = flags(reduced.varies), flags(reduced.follows_row)
        scratch = new_ints(3 * s.n_variables + n_items), new_records(n_items, sizeof(SizedItem))
        b.structure, b.size, b.position, b.limit = &s, c.size, ints(scratch[0]), limit
        b.pending, b.seen_by = b.position + s.n_variables, b.position + 2 * s.n_variables
        b.next_item = b.position + 3 * s.n_variables
        b.sorted_items = <SizedItem*>records(scratch[1])
        cdef const u8* is_active = flags(active)
        cdef const i32* variables = ints(order)
        with nogil:
            build_clusters(b, is_active, variables, n, c)
        if b.out_of_memory:
            raise MemoryError
        self.schedule, self.variables = new_ints(c.n_clusters), new_ints(c.n_clusters)
        c.schedule = ints(self.schedule)
        plan_memory(c, b.next_item, <u8*>b.sorted_items)
        cdef i32* owners = ints(self.variables)
        for i in range(c.n_clusters):
            owners[i] = c.clusters[i].variable
            entries = c.clusters[i].separator * c.clusters[i].n_states
            self.entries += entries
            self.work += entries * max(1.0, c.clusters[i].n_inputs / INPUTS_PER_ENTRY)
        self.n_clusters, self.most_children = c.n_clusters, c.most_children
        self.kept_size, self.stacked_size = c.kept_size, c.stacked_size

    def __dealloc__(self):
        release(&self.builder.scopes)

"""Weighted model counting: tables as clauses, the search, and questions to its circuit."""

import numpy as np

from fgraph.core.types cimport table_at

include "bindings/model.pxi"
include "bindings/caller.pxi"
include "fgraph/core/base/lists.pxi"
include "fgraph/core/base/random.pxi"
include "fgraph/core/counting/cubes.pxi"
include "fgraph/core/counting/clauses.pxi"
include "fgraph/core/counting/satisfy.pxi"
include "fgraph/core/counting/pieces.pxi"
include "fgraph/core/counting/cache.pxi"
include "fgraph/core/counting/circuit.pxi"
include "fgraph/core/counting/counter.pxi"
include "fgraph/core/counting/flips.pxi"


cdef object taken(IntList* values):
    """Moves a list into an array."""
    array = new_ints(values.size)
    if values.size:
        memcpy(ints(array), values.items, values.size * sizeof(i32))
    release(values)
    return array


def cubes_of(model, reduced, state_literals, i64 most_cubes):
    """Each active factor's usual entry; and the cubes' literals, lengths, factors and places.

    Returns None if there are too many cubes.
    """
    cdef Structure s
    cdef Values values
    cdef Cubes z
    cdef i64 f
    read_structure(model.structure, &s)
    read_values(model.values, None, &values)
    usual, covered = np.zeros(s.n_factors), new_flags(np.diff(model.values.common.start).max())
    cdef double* usual_data = doubles(usual)
    cdef const u8* active = flags(reduced.active)
    cdef const i32* size = ints(reduced.size)
    cdef const i32* state_map = ints(reduced.state_map)
    cdef const i32* literals = ints(state_literals)
    memset(&z, 0, sizeof(Cubes))
    z.is_covered = flags(covered)
    with nogil:
        for f in range(s.n_factors):
            if active[f] and z.lengths.size <= most_cubes:
                z.table = table_at(&values, values.table_of[f])
                usual_data[f] = cover_table(&z, &s, f, size, state_map, literals)
    found = taken(&z.literals), taken(&z.lengths), taken(&z.entries)
    if z.out_of_memory or len(found[1]) > most_cubes:
        return None
    return usual, found[0], found[1], found[2][::2], found[2][1::2]


def flip(entries, passing, is_reward, truth, i64 sweeps, uint64_t seed):
    """Advances the replicas in `truth`, which is shaped (words, literals)."""
    cdef Flips z = Flips(
        truth.shape[1] // 2, longs(entries.start), ints(entries.items),
        <uint64_t*>longs(passing), <uint64_t*>longs(is_reward),
    )
    cdef uint64_t* words = <uint64_t*>longs(truth)
    cdef i64 word, n_words = len(truth)
    with nogil:
        for word in range(n_words):
            for _ in range(sweeps):
                sweep_flips(&z, words + 2 * z.n * word, &seed)


cdef Circuit read_circuit(circuit) except *:
    return Circuit(
        IntList(ints(circuit.branches), len(circuit.branches), 0),
        IntList(ints(circuit.node_start), len(circuit.node_start), 0),
        doubles(circuit.chance),
    )


def chances_given(circuit, allowed):
    """For each literal, the chance that it is true and that all true ones are `allowed`."""
    cdef Circuit own = read_circuit(circuit)
    chances, scratch = np.zeros(len(circuit.chance)), new_doubles(2 * own.node_start.size)
    cdef const u8* is_allowed = flags(allowed)
    cdef double* of_node = doubles(scratch)
    cdef double* out = doubles(chances)
    with nogil:
        literal_chances(&own, is_allowed, of_node, of_node + own.node_start.size, out)
    return chances


def draw(circuit, i64 n_samples, uint64_t seed):
    """Whether each Boolean is false, in each sample."""
    cdef Circuit own = read_circuit(circuit)
    cdef i64 i, n = len(circuit.chance) // 2
    phases, scratch = new_flags(n_samples * n), new_ints(n + 1)
    cdef u8* out = flags(phases)
    cdef i32* stack = ints(scratch)
    with nogil:
        for i in range(n_samples):
            draw_phases(&own, &seed, stack, out + i * n)
    return phases.reshape(n_samples, n)


cdef Lists lists_of(lists) except *:
    return Lists(longs(lists.start), ints(lists.items))


cdef class Search:
    """Questions to a formula that `Indexes` has laid out, which share what they learn."""

    cdef Counter z
    cdef Caller caller
    cdef object indexes
    cdef bint has_solution

    cdef void* zeros(self, i64 n_bytes) except NULL:
        return memset(allocate(<void*>self.caller, n_bytes), 0, n_bytes)

    def __cinit__(self, indexes, bint keeps_circuit, i64 most_bytes, uint64_t seed, report):
        self.indexes, self.caller = indexes, Caller(report)
        cdef Counter* z = &self.z
        cdef Learner* learner = &z.learner
        cdef Clauses* c = &learner.clauses
        cdef Splitter* s = &z.splitter
        cdef i64 i, n = len(indexes.rank), n_long = len(indexes.clause_weight)
        c.watches = <IntList*>self.zeros(2 * n * sizeof(IntList))
        c.n, c.effort.watch = n, &self.caller.watch
        c.implied_start, c.implied = longs(indexes.implied.start), ints(indexes.implied.items)
        c.trail.truth, c.trail.phase = <int8_t*>self.zeros(2 * n), <u8*>self.zeros(n)
        c.trail.literals, c.trail.level = <i32*>self.zeros(4 * n), <i32*>self.zeros(4 * n)
        c.trail.reason, c.trail.level_start = <i32*>self.zeros(4 * n), <i32*>self.zeros(4 * n)
        learner.heap.items, learner.learnt = <i32*>self.zeros(4 * n), <i32*>self.zeros(4 * n + 4)
        learner.heap.place = <i32*>memset(self.zeros(4 * n), -1, 4 * n)
        learner.activity, learner.bump = <double*>self.zeros(8 * n), 1
        learner.is_seen, learner.solution = <u8*>self.zeros(n), <u8*>self.zeros(n)
        learner.wanted_by = <i64*>self.zeros(8 * n)
        learner.level_seen_by, learner.next_cleaning = <i64*>self.zeros(8 * n + 8), 2000
        s.long_clauses = lists_of(indexes.long_clauses)
        s.long_clauses_of = lists_of(indexes.long_clauses_of)
        s.paired_words = lists_of(indexes.paired_words)
        s.paired_bits = <uint64_t*>longs(indexes.paired_bits)
        s.random, s.unreached = <uint64_t*>longs(indexes.random), <uint64_t*>self.zeros(n // 8 + 8)
        s.met_by = <i64*>self.zeros(8 * n_long)
        z.weight, z.clause_weight = doubles(indexes.weight), doubles(indexes.clause_weight)
        z.weighted_clauses_of, z.rank = lists_of(indexes.weighted_clauses_of), ints(indexes.rank)
        z.pieces = <Piece*>self.zeros((n + MOST_DECISIONS + 4) * sizeof(Piece))
        z.keeps_circuit, z.most_bytes, z.random = keeps_circuit, most_bytes, seed
        push(&z.circuit.node_start, 0, &c.effort.out_of_room)
        for i in range(n):
            push(&s.members, i, &c.effort.out_of_room)
            c.trail.phase[i] = True
        for i in range(indexes.n_hard):
            add_clause(
                c, s.long_clauses.items + s.long_clauses.start[i],
                s.long_clauses.start[i + 1] - s.long_clauses.start[i], 0,
            )
        learner.n_given = c.store.size
        if c.effort.out_of_room or not resize_cache(&z.cache, 1024):
            raise MemoryError
        self.has_solution = True
        for literal in indexes.units:
            self.add_fact(literal)

    def __dealloc__(self):
        cdef i64 i
        for i in range(2 * self.z.learner.clauses.n):
            release(&self.z.learner.clauses.watches[i])
        release(&self.z.learner.clauses.store)
        release(&self.z.splitter.members)
        release(&self.z.items)
        release(&self.z.circuit.branches)
        release(&self.z.circuit.node_start)
        free(self.z.cache.slots)

    def add_fact(self, i32 literal):
        """Keeps only the solutions that have this literal."""
        cdef Clauses* c = &self.z.learner.clauses
        self.has_solution &= c.trail.truth[literal] >= 0
        if self.has_solution and c.trail.truth[literal] == 0:
            make_true(&c.trail, literal, DECIDED)
            self.has_solution = propagate(c) == NO_CONFLICT

    def allow(self, double work, double seconds):
        """Lets the next questions take so much in all, after which it `is_halted`."""
        cdef Effort* effort = &self.z.learner.clauses.effort
        effort.limit, effort.deadline = effort.work + <i64>min(work, 1e18), clock() + seconds
        effort.is_halted, effort.next_poll = False, effort.work

    def solution(self, literals, phases):
        """The phases of a solution with these literals, sought from the given ones; or None."""
        cdef Learner* learner = &self.z.learner
        cdef Trail* trail = &learner.clauses.trail
        cdef i64 n = learner.clauses.n
        cdef bint is_found = self.has_solution and not self.is_halted
        cdef i32 literal
        for literal in literals:
            if is_found and trail.truth[literal] <= 0:
                is_found = trail.truth[literal] == 0 and assume(learner, literal)
        memcpy(trail.phase, flags(phases), n)
        with nogil:
            is_found = is_found and satisfy(learner, self.z.splitter.members.items, n)
            go_back(trail, 0)
        self.caller.finish()
        if not is_found:
            return None
        found = new_flags(n)
        memcpy(flags(found), learner.solution, n)
        return found

    def count(self, i64 largest_counted):
        """The log count and its node. It is an estimate if any piece is larger than this.

        A count of zero is the last question that a search can answer."""
        cdef Piece whole = Piece(0, self.z.learner.clauses.n, Key(0, 0))
        cdef double total = -INFINITY
        self.z.largest_counted = largest_counted
        if self.has_solution:
            with nogil:
                total = count_rest(&self.z, &whole, has_solution=False)
        self.caller.finish()
        return total, close_node(&self.z, 0)

    def take_circuit(self, nodes, shares):
        """Its branches and where each node starts, with a mixture of these nodes as the root."""
        cdef Counter* z = &self.z
        cdef Effort* effort = &z.learner.clauses.effort
        effort.out_of_room, z.most_bytes = False, 1LL << 62
        for node, share in zip(nodes, shares):
            for item in 1, 0, 0, 4 * node + NODE:
                add_item(z, item)
            if not effort.out_of_room:
                set_share(z.items.items + z.items.size - FIRST_ITEM - 1, share)
        close_node(z, 0)
        if effort.out_of_room:
            raise MemoryError
        return taken(&z.circuit.branches), taken(&z.circuit.node_start)

    @property
    def is_halted(self):
        """If so, its last answer means nothing."""
        return self.z.learner.clauses.effort.is_halted or self.z.learner.clauses.effort.out_of_room

    @property
    def work(self):
        return self.z.learner.clauses.effort.work

    @property
    def n_decisions(self):
        return self.z.n_decisions

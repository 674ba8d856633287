# Clauses over truth values, and unit propagation by two watched literals.
#
# Boolean b has the literals 2b (it is true) and 2b + 1 (it is false), so `^ 1` negates a literal.
# A clause forbids that all its literals are false.
#
# Needs: base/lists, base/team

from libc.stdint cimport int8_t

from fgraph.core.types cimport i32, i64, u8

cdef enum:
    DECIDED = -1  # as a reason. Below it, -2 - reason is the other literal of a given pair.
    NO_CONFLICT = -1

cdef enum:  # a clause's place in `store` holds these, and then its literals
    LENGTH, GLUE, FIRST_LITERAL


cdef struct Trail:
    int8_t* truth  # per literal: 1, -1, or 0 while it is open
    i32* literals  # that are true, in order
    i32* level  # per Boolean: the decisions that came before it
    i32* reason  # per Boolean: the place of the clause that forced it
    i32* level_start
    u8* phase  # per Boolean: the low bit of its last true literal
    i64 size
    i64 propagated
    i32 depth


cdef struct Effort:
    Watch* watch
    i64 work
    i64 limit
    i64 next_poll
    double deadline
    bint is_halted
    bint out_of_room


cdef struct Clauses:
    i64 n  # Booleans
    Trail trail
    Effort effort
    const i64* implied_start  # per literal, into `implied`: what the given pairs make it imply
    const i32* implied
    IntList store  # all other clauses; the given ones come first
    IntList* watches  # per literal: for each clause that watches it, another literal and the place
    i32 broken_pair[2]


cdef inline bint must_halt(Effort* effort) noexcept nogil:
    if effort.work >= effort.next_poll:
        effort.next_poll = effort.work + 100000
        effort.is_halted |= effort.work >= effort.limit or clock() >= effort.deadline
        effort.is_halted |= interrupted(effort.watch, 0)
    return effort.is_halted or effort.out_of_room


cdef inline void make_true(Trail* trail, i32 literal, i32 reason) noexcept nogil:
    trail.truth[literal], trail.truth[literal ^ 1] = 1, -1
    trail.level[literal >> 1], trail.reason[literal >> 1] = trail.depth, reason
    trail.literals[trail.size] = literal
    trail.size += 1


cdef inline void decide(Trail* trail, i32 literal) noexcept nogil:
    trail.level_start[trail.depth] = trail.size
    trail.depth += 1
    make_true(trail, literal, DECIDED)


cdef inline void go_back(Trail* trail, i32 depth) noexcept nogil:
    cdef i64 i
    cdef i32 literal
    if depth < trail.depth:
        for i in range(trail.level_start[depth], trail.size):
            literal = trail.literals[i]
            trail.truth[literal] = trail.truth[literal ^ 1] = 0
            trail.phase[literal >> 1] = literal & 1
        trail.size = trail.propagated = trail.level_start[depth]
        trail.depth = depth


cdef inline void watch_literal(Clauses* c, i32 literal, i32 other, i32 place) noexcept nogil:
    push(&c.watches[literal], other, &c.effort.out_of_room)
    push(&c.watches[literal], place, &c.effort.out_of_room)
    c.watches[literal].size &= ~1  # if memory ran out between the two


cdef inline void watch_clause(Clauses* c, i32 place) noexcept nogil:
    cdef const i32* literals = c.store.items + place + FIRST_LITERAL
    watch_literal(c, literals[0], literals[1], place)
    watch_literal(c, literals[1], literals[0], place)


cdef i32 add_clause(Clauses* c, const i32* literals, i32 length, i32 glue) noexcept nogil:
    """Watches its first two literals, and returns its place."""
    cdef i32 i, place = c.store.size
    push(&c.store, length, &c.effort.out_of_room)
    push(&c.store, glue, &c.effort.out_of_room)
    for i in range(length):
        push(&c.store, literals[i], &c.effort.out_of_room)
    if not c.effort.out_of_room:
        watch_clause(c, place)
    return place


cdef inline i32 visit_watches(Clauses* c, i32 falsified) noexcept nogil:
    """A clause that forces a literal has it first."""
    cdef const int8_t* truth = c.trail.truth
    cdef IntList* watches = &c.watches[falsified]
    cdef i32* entries = watches.items
    cdef i32* literals
    cdef i64 i, k, length, kept = 0
    cdef i32 other, place, conflict = NO_CONFLICT
    c.effort.work += watches.size
    for i in range(0, watches.size, 2):
        other, place = entries[i], entries[i + 1]
        if truth[other] <= 0 and conflict == NO_CONFLICT:
            literals, length = c.store.items + place + FIRST_LITERAL, c.store.items[place + LENGTH]
            other = literals[0] ^ literals[1] ^ falsified
            if truth[other] <= 0:
                k = 2
                while k < length and truth[literals[k]] < 0:
                    k += 1
                c.effort.work += k + 4
                literals[0], literals[1] = other, falsified
                if k < length:
                    literals[1], literals[k] = literals[k], falsified
                    watch_literal(c, literals[1], other, place)
                    continue
                if truth[other] < 0:
                    conflict = place
                else:
                    make_true(&c.trail, other, place)
        entries[kept], entries[kept + 1] = other, place
        kept += 2
    watches.size = kept
    return conflict


cdef i32 propagate(Clauses* c) noexcept nogil:
    """Returns NO_CONFLICT, or else a broken clause: its place, or -2 for `broken_pair`."""
    cdef Trail* trail = &c.trail
    cdef const int8_t* truth = trail.truth
    cdef i64 i, paired = trail.propagated
    cdef i32 literal, other, conflict = NO_CONFLICT
    while trail.propagated < trail.size and conflict == NO_CONFLICT:
        while paired < trail.size:
            literal, paired = trail.literals[paired], paired + 1
            c.effort.work += 4 + c.implied_start[literal + 1] - c.implied_start[literal]
            for i in range(c.implied_start[literal], c.implied_start[literal + 1]):
                other = c.implied[i]
                if truth[other] == 0:
                    make_true(trail, other, -2 - (literal ^ 1))
                elif truth[other] < 0:
                    c.broken_pair[0], c.broken_pair[1] = literal ^ 1, other
                    return -2
        trail.propagated += 1
        conflict = visit_watches(c, trail.literals[trail.propagated - 1] ^ 1)
    return conflict

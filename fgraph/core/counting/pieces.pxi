# Splits the open Booleans into pieces that no unsatisfied clause joins, and names each piece.
#
# A piece's count depends only on its Booleans and on its unsatisfied long clauses, because a pair
# is unsatisfied exactly when both of its Booleans are open. Its key is the sum of a random number
# for each of those.
#
# Needs: base/lists, counting/clauses

from libc.stdint cimport int8_t, uint32_t, uint64_t

from fgraph.core.types cimport i32, i64

cdef extern from * nogil:
    int __builtin_ctzll(uint64_t)


cdef struct Key:  # two pieces in a billion share one with a chance below 1e-11
    uint64_t low
    uint32_t high


cdef struct Piece:
    i64 start  # in `members`
    i32 size
    Key key


cdef struct Lists:  # lists laid end to end
    const i64* start
    const i32* items


cdef struct Splitter:
    Lists long_clauses  # their literals: those of three or more, and then the weighted ones
    Lists long_clauses_of  # per Boolean
    Lists paired_words  # per Boolean: where a bitmap of the Booleans has those paired with it
    const uint64_t* paired_bits  # and which bits they are there
    const uint64_t* random  # two for each Boolean, and then for each long clause
    uint64_t* unreached  # a bitmap
    i64* met_by  # per long clause: the last split that looked at it
    i64 n_splits
    IntList members


cdef inline bint is_satisfied(const Splitter* s, const int8_t* truth, i64 clause) noexcept nogil:
    cdef i64 i
    for i in range(s.long_clauses.start[clause], s.long_clauses.start[clause + 1]):
        if truth[s.long_clauses.items[i]] > 0:
            return True
    return False


cdef inline bint take_unreached(Splitter* s, i32 boolean) noexcept nogil:
    cdef uint64_t bit = s.unreached[boolean >> 6] & (<uint64_t>1 << (boolean & 63))
    s.unreached[boolean >> 6] ^= bit
    return bit != 0


cdef void begin_split(Splitter* s, Clauses* c, const Piece* whole) noexcept nogil:
    """Afterwards `members` has room for all the pieces, unless memory has run out."""
    cdef i64 i, size = s.members.size
    cdef i32 boolean
    s.n_splits += 1
    while s.members.capacity < size + whole.size and not c.effort.out_of_room:
        s.members.size = s.members.capacity
        push(&s.members, 0, &c.effort.out_of_room)
    s.members.size = size
    for i in range(whole.start, whole.start + whole.size):
        boolean = s.members.items[i]
        s.unreached[boolean >> 6] |= <uint64_t>(c.trail.truth[2 * boolean] == 0) << (boolean & 63)
    c.effort.work += 3 * whole.size


cdef bint grow_piece(Splitter* s, Clauses* c, i32 first, Piece* out) noexcept nogil:
    """The piece of a Boolean that was just taken. Returns whether any clause binds it."""
    cdef i32* members = s.members.items + s.members.size
    cdef i64 i, k, clause, done = 0, size = 1, work = 0
    cdef uint64_t fresh, low = 0, high = 0
    cdef bint is_bound = False
    cdef i32 boolean, word
    members[0] = first
    while done < size:
        boolean, done = members[done], done + 1
        low, high = low + s.random[2 * boolean], high + s.random[2 * boolean + 1]
        for i in range(s.paired_words.start[boolean], s.paired_words.start[boolean + 1]):
            word, work = s.paired_words.items[i], work + 1
            fresh = s.unreached[word] & s.paired_bits[i]
            s.unreached[word] ^= fresh
            while fresh:
                members[size], size = 64 * word + __builtin_ctzll(fresh), size + 1
                fresh &= fresh - 1
        for i in range(s.long_clauses_of.start[boolean], s.long_clauses_of.start[boolean + 1]):
            clause, work = s.long_clauses_of.items[i], work + 1
            if s.met_by[clause] == s.n_splits:
                continue
            s.met_by[clause], work = s.n_splits, work + 6
            if is_satisfied(s, c.trail.truth, clause):
                continue
            is_bound, low = True, low + s.random[2 * (c.n + clause)]
            high += s.random[2 * (c.n + clause) + 1]
            for k in range(s.long_clauses.start[clause], s.long_clauses.start[clause + 1]):
                if take_unreached(s, s.long_clauses.items[k] >> 1):
                    members[size], size = s.long_clauses.items[k] >> 1, size + 1
    out.start, out.size, out.key.low, out.key.high = s.members.size, size, low, high >> 32
    c.effort.work += work + 12 * size
    return is_bound or size > 1


cdef i64 open_clauses(const Splitter* s, Clauses* c, i32 boolean) noexcept nogil:
    """How many unsatisfied clauses hold an open Boolean."""
    cdef i64 i, count = 0
    for i in range(c.implied_start[2 * boolean], c.implied_start[2 * boolean + 2]):
        count += c.trail.truth[c.implied[i]] == 0
    for i in range(s.long_clauses_of.start[boolean], s.long_clauses_of.start[boolean + 1]):
        count += not is_satisfied(s, c.trail.truth, s.long_clauses_of.items[i])
    c.effort.work += c.implied_start[2 * boolean + 2] - c.implied_start[2 * boolean] + 4 * (
        s.long_clauses_of.start[boolean + 1] - s.long_clauses_of.start[boolean]
    )
    return count

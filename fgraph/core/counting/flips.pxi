# A Markov chain over the truth values of weighted clauses, with a replica in each bit of a word.
#
# A flip may cost weight in several clauses, and each of those lets it pass with the chance
# exp(-cost). Gains are ignored, as they are the costs of the reverse flip, and so
#
#   P(x to y) / P(y to x) = exp(gains - costs) = weight(y) / weight(x).
#
# Needs: base/random

from libc.stdint cimport uint64_t

from fgraph.core.types cimport i32, i64

cdef enum:  # for each clause of a Boolean, `entries` holds these, and then the other literals
    CLAUSE, OWN_LITERAL, N_OTHERS, FIRST_OTHER


cdef struct Flips:
    i64 n  # Booleans
    const i64* start  # per Boolean, into `entries`
    const i32* entries
    const uint64_t* passing  # per clause: exp(-|weight|), in units of 2^-64
    const uint64_t* is_reward  # per clause: all ones if breaking it gains weight


cdef inline uint64_t refused(uint64_t open_bits, uint64_t passing, uint64_t* random) noexcept nogil:
    """Compares a uniform number for each bit with `passing`, drawing only the digits it needs."""
    cdef uint64_t digits, own, found = 0
    while open_bits:
        digits, own = random_bits(random), 0 - (passing >> 63)
        found |= open_bits & digits & ~own
        open_bits &= ~(digits ^ own)
        passing <<= 1
    return found


cdef void sweep_flips(const Flips* z, uint64_t* truth, uint64_t* random) noexcept nogil:
    """`truth` has a word for each literal."""
    cdef const i32* entry
    cdef uint64_t moving, costly
    cdef i64 boolean, k
    for boolean in range(z.n):
        entry, moving = z.entries + z.start[boolean], random_bits(random) | random_bits(random)
        while moving and entry < z.entries + z.start[boolean + 1]:
            costly = moving & (truth[entry[OWN_LITERAL]] ^ z.is_reward[entry[CLAUSE]])
            for k in range(entry[N_OTHERS]):
                costly &= ~truth[entry[FIRST_OTHER + k]]
            moving ^= refused(costly, z.passing[entry[CLAUSE]], random)
            entry += FIRST_OTHER + entry[N_OTHERS]
        truth[2 * boolean] ^= moving
        truth[2 * boolean + 1] ^= moving

# Pairs the states at random. Swapping states for their partners undoes itself, as a move must.
#
# Needs: base/random

from libc.stdint cimport uint64_t

from fgraph.core.types cimport Structure, i32, i64


cdef i64 most_states_in(const Structure* s) noexcept nogil:
    cdef i64 v, n = 1
    for v in range(s.n_variables):
        n = max(n, s.n_states[v])
    return n


cdef void pair_states(const Structure* s, i32* partner, uint64_t* random) noexcept nogil:
    """`partner` has room for twice the most states of a variable. One may be its own partner."""
    cdef i64 k, j, n = most_states_in(s)
    cdef i32* shuffled = partner + n
    for k in range(n):
        j, shuffled[k] = <i64>(random_unit(random) * (k + 1)), k
        shuffled[k], shuffled[j], partner[k] = shuffled[j], k, k
    for k in range(n // 2 * 2):
        partner[shuffled[k]] = shuffled[k ^ 1]

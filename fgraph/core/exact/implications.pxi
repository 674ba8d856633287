# Finds where the zeros of a table let one variable's state decide another's.
#
# Needs: base/lists

from libc.math cimport INFINITY

from fgraph.core.types cimport Structure, i32, i64, u8

cdef enum:
    UNSEEN = -1
    SEVERAL = -2


cdef bint has_many_zeros(
    const Structure* s, i64 f, const double* table, const u8* is_possible
) noexcept nogil:
    """An implication takes zeros in at least half of the possible entries that have one state."""
    cdef i64 i, k, n_possible, size = 1, possible = 1, most = 1, n_zeros = 0
    for i in range(s.scope_start[f], s.scope_start[f + 1]):
        n_possible = 0
        for k in range(s.state_start[s.scope[i]], s.state_start[s.scope[i] + 1]):
            n_possible += is_possible[k]
        size *= s.n_states[s.scope[i]]
        possible, most = possible * n_possible, max(most, n_possible)
    for i in range(size):
        n_zeros += table[i] == -INFINITY
    return 2 * most * n_zeros >= possible


cdef void list_implications(
    const Structure* s, i64 f, const double* table, const u8* is_possible, const u8* is_free,
    i32* scratch, IntList* found, bint* out_of_memory,
) noexcept nogil:
    """Adds pairs of states, numbered among all states, where the first implies the second.

    `scratch` holds, for each variable of the factor, one more than the states of all of them.
    """
    cdef const i32* scope = s.scope + s.scope_start[f]
    cdef i64 i, j, k, entry, size = 1, n_states = 0, arity = s.scope_start[f + 1] - s.scope_start[f]
    cdef i32* digits = scratch
    cdef i32* implied
    cdef bint counts
    if not has_many_zeros(s, f, table, is_possible):
        return
    for i in range(arity):
        digits[i], size, n_states = 0, size * s.n_states[scope[i]], n_states + s.n_states[scope[i]]
    for i in range(arity * n_states):
        scratch[arity + i] = UNSEEN
    for entry in range(size):
        counts, implied = table[entry] > -INFINITY, scratch + arity
        for i in range(arity if counts else 0):
            counts &= is_possible[s.state_start[scope[i]] + digits[i]]
        for i in range(arity if counts else 0):
            for j in range(arity):
                k = digits[i] * arity + j
                implied[k] = digits[j] if implied[k] in (UNSEEN, digits[j]) else SEVERAL
            implied += arity * s.n_states[scope[i]]
        for i in reversed(range(arity)):
            digits[i] = digits[i] + 1 if digits[i] + 1 < s.n_states[scope[i]] else 0
            if digits[i]:
                break
    implied = scratch + arity
    for i in range(arity):
        for k in range(s.state_start[scope[i]], s.state_start[scope[i] + 1]):
            for j in range(arity):
                if implied[j] >= 0 and i != j and is_free[scope[i]] and is_free[scope[j]]:
                    push(found, k, out_of_memory)
                    push(found, s.state_start[scope[j]] + implied[j], out_of_memory)
            implied += arity

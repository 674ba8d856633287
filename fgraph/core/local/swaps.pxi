# Swendsen and Wang's move, which carries a chain from one mode to another. The states are paired at
# random, and each variable may swap its state for that one's partner. With t the log-potential of
# two variables, and 1 for a swap,
#
#   coupling = (t00 + t11 - t01 - t10) / 2,  gain of the first = (t10 + t11 - t00 - t01) / 2
#
# They are tied with probability 1 - exp(-coupling), and a larger factor ties all its variables.
# Each tied cluster then swaps as a whole, at odds of exp(the sum of its gains).
#
# Needs: base/random, base/scoring, local/links, local/pairing

from libc.math cimport exp
from libc.stdint cimport uint64_t

from fgraph.core.types cimport TABLE_KIND, Structure, i32, i64, table_at

cdef enum:
    MOST_TURNS = 32

cdef double DEEPEST_ZERO = -1e9  # relative to the present value; it keeps the differences finite


cdef struct Swaps:
    i32* partner  # per state, and as much room again
    i32* swapped  # per variable, like the rest
    i32* leader
    double* gains


cdef inline i64 leader_of(i32* leader, i64 v) noexcept nogil:
    while leader[v] != v:
        leader[v] = leader[leader[v]]
        v = leader[v]
    return v


cdef inline void tie(i32* leader, i64 u, i64 v) noexcept nogil:
    """The lowest variable leads."""
    u, v = leader_of(leader, u), leader_of(leader, v)
    leader[max(u, v)] = min(u, v)


cdef inline double score_of_pair(
    const Neighbours* z, i64 f, i32* states, i64 u, i64 v, i32 first, i32 second
) noexcept nogil:
    cdef const Structure* s = z.structure
    if s.kind[f] == TABLE_KIND:
        return table_at(z.values, z.values.table_of[f])[<i64>first * s.n_states[v] + second]
    states[u], states[v], first, second = first, second, states[u], states[v]
    cdef double score = factor_score(s, z.values, f, states)
    states[u], states[v] = first, second
    return score


cdef void tie_factors(const Neighbours* z, Swaps* w, i32* states, uint64_t* random) noexcept nogil:
    cdef const Structure* s = z.structure
    cdef const i32* scope
    cdef double now, first, second, both, coupling, last = 0, loose = 1
    cdef i64 f, i, u, v, arity
    for f in range(s.n_factors):
        scope, arity = s.scope + s.scope_start[f], s.scope_start[f + 1] - s.scope_start[f]
        if arity != 2:
            u = -1
            for i in range(arity):
                if w.swapped[scope[i]] != states[scope[i]]:
                    tie(w.leader, scope[i] if u < 0 else u, scope[i])
                    u = scope[i]
            if u >= 0:
                now = factor_score(s, z.values, f, states)
                w.gains[u] += max(factor_score(s, z.values, f, w.swapped) - now, DEEPEST_ZERO)
            continue
        u, v = scope[0], scope[1]
        now = score_of_pair(z, f, states, u, v, states[u], states[v])
        first = score_of_pair(z, f, states, u, v, w.swapped[u], states[v]) - now
        second = score_of_pair(z, f, states, u, v, states[u], w.swapped[v]) - now
        both = score_of_pair(z, f, states, u, v, w.swapped[u], w.swapped[v]) - now
        first, second = max(first, DEEPEST_ZERO), max(second, DEEPEST_ZERO)
        both = max(both, DEEPEST_ZERO)
        w.gains[u] += (both + (first - second)) / 2
        w.gains[v] += (both - (first - second)) / 2
        coupling = (both - first - second) / 2
        if coupling > 0:
            if coupling != last:
                last, loose = coupling, exp(-coupling)
            if random_unit(random) >= loose:
                tie(w.leader, u, v)


cdef void swap_clusters(
    const Neighbours* z, Swaps* w, i32* states, uint64_t* random, double* marginals
) noexcept nogil:
    """`marginals`, unless NULL, gains the chances of both outcomes."""
    cdef const Structure* s = z.structure
    cdef i64 v, first, other, n = s.n_variables
    cdef double chance
    pair_states(s, w.partner, random)
    for v in range(n):
        other = w.partner[states[v]]
        if other >= s.n_states[v] or (
            z.values.allowed != NULL and not z.values.allowed[s.state_start[v] + other]
        ):
            other = states[v]
        w.swapped[v], w.leader[v], w.gains[v] = other, v, 0
    tie_factors(z, w, states, random)
    for v in range(n):
        w.leader[v] = w.leader[w.leader[v]]
        if w.leader[v] != v:
            w.gains[w.leader[v]] += w.gains[v]
    for v in range(n):  # a leader's gain becomes its chance, with the outcome in its sign
        if w.leader[v] == v:
            chance = 1 / (1 + exp(min(-w.gains[v], 700)))
            w.gains[v] = chance if random_unit(random) < chance else -chance
        chance, first = w.gains[w.leader[v]], s.state_start[v]
        if marginals != NULL:
            marginals[first + w.swapped[v]] += max(chance, -chance)
            marginals[first + states[v]] += 1 - max(chance, -chance)
        if chance > 0:
            states[v] = w.swapped[v]


cdef inline i32 rotated(const Swaps* w, const i32* states, i64 v, i64 turn, i64 n) noexcept nogil:
    cdef i32 state = states[v] + turn * w.leader[v]
    return state - n if state >= n else state


cdef void rotate_states(
    const Neighbours* z, Swaps* w, i32* states, uint64_t* random, double* marginals
) noexcept nogil:
    """Adds one number, modulo the most states, to all variables that may take so many.

    Every number is weighed, so `marginals` gains all the modes of a cold Potts model at once.
    """
    cdef const Structure* s = z.structure
    cdef double* weights = z.scores
    cdef double total, uniform = random_unit(random), below = 0
    cdef i64 v, k, turn, chosen = 0, n = most_states_in(s)
    cdef i64 n_turns = n if n <= MOST_TURNS else 1
    for v in range(s.n_variables):
        w.leader[v] = s.n_states[v] == n  # whether it turns
        for k in range(s.n_states[v] if z.values.allowed != NULL else 0):
            w.leader[v] &= z.values.allowed[s.state_start[v] + k]
    for turn in range(n_turns):
        for v in range(s.n_variables):
            w.swapped[v] = rotated(w, states, v, turn, n)
        score_parts(s, z.values, w.swapped, weights + turn)
    total = to_weights(weights, n_turns, 1)
    for turn in range(n_turns):
        chosen += turn > 0 and below <= uniform * total
        below += weights[turn]
        for v in range(s.n_variables if marginals != NULL and weights[turn] else 0):
            marginals[s.state_start[v] + rotated(w, states, v, turn, n)] += weights[turn] / total
    for v in range(s.n_variables):
        states[v] = rotated(w, states, v, chosen, n)

# Local search for an assignment that meets every inequality and makes no other factor zero.
#
# Depth-first search is lost where constraints leave no slack, as in a rota that needs every
# worker's every shift: an early mistake shows only near the leaves. This search holds a whole
# assignment instead. It picks a broken constraint, and changes the one of its variables that most
# lowers the sum over all constraints of fine * breach. If none does, that constraint's fine rises.
# The constraints are numbered with the inequalities first and the other factors after them.
#
# Needs: base/random, base/scoring, constraints/inequalities

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from fgraph.core.types cimport Structure, i32, i64

cdef double TIE = 1e-6  # a change that gains less is made, but the fine rises too


cdef struct Mending:
    const InequalitySearch* program  # only what its search never changes is read
    const double* listed_weight  # in the order of `listing`
    const double* taste  # per state, in units of a fine; -inf for one that is forbidden
    i32* states
    double* sums  # per inequality
    double* fine  # per constraint
    double* first_fine  # which is also what a rise adds
    i32* broken
    i32* place  # per constraint: its place in `broken`, plus one; or 0 if it holds
    i64 n_broken
    uint64_t random
    i64 work


cdef struct Move:
    i64 state
    double cost


cdef inline double breach(const Inequalities* rules, i64 rule, double total) noexcept nogil:
    return max(rules.low[rule] - total, total - rules.high[rule], 0)


cdef inline bint is_zero(Mending* m, i64 f) noexcept nogil:
    cdef const Structure* s = &m.program.structure
    m.work += WORK_PER_SCORE * (s.scope_start[f + 1] - s.scope_start[f])
    return factor_score(s, &m.program.values, f, m.states) == -INFINITY


cdef inline void mark(Mending* m, i64 constraint, bint is_broken) noexcept nogil:
    cdef i64 last, place = m.place[constraint]
    if is_broken and not place:
        m.broken[m.n_broken] = constraint
        m.n_broken += 1
        m.place[constraint] = m.n_broken
    elif place and not is_broken:
        m.n_broken -= 1
        last = m.broken[m.n_broken]
        m.broken[place - 1], m.place[last] = last, place
        m.place[constraint] = 0


cdef inline void add_state(Mending* m, i64 state, double sign) noexcept nogil:
    cdef const Inequalities* rules = &m.program.rules
    cdef i64 i
    for i in range(rules.listing_start[state], rules.listing_start[state + 1]):
        m.sums[rules.listing[i]] += sign * m.listed_weight[i]


cdef inline void mark_listing(Mending* m, i64 state) noexcept nogil:
    cdef const Inequalities* rules = &m.program.rules
    cdef i64 i, rule
    for i in range(rules.listing_start[state], rules.listing_start[state + 1]):
        rule = rules.listing[i]
        mark(m, rule, breach(rules, rule, m.sums[rule]) > 0)


cdef double cost_of_state(Mending* m, i64 v, i64 state) noexcept nogil:
    """While `v` is left out of the sums. It leaves `v` in that state."""
    cdef const InequalitySearch* z = m.program
    cdef i64 i, rule
    cdef double cost = -m.taste[state], before, after
    m.states[v] = state - z.structure.state_start[v]
    m.work += 3 * (1 + z.rules.listing_start[state + 1] - z.rules.listing_start[state])
    for i in range(z.rules.listing_start[state], z.rules.listing_start[state + 1]):
        rule = z.rules.listing[i]
        before = breach(&z.rules, rule, m.sums[rule])
        after = breach(&z.rules, rule, m.sums[rule] + m.listed_weight[i])
        cost += m.fine[rule] * (after - before)
    for i in range(z.factor_start[v], z.factor_start[v + 1]):
        cost += m.fine[z.rules.count + z.factors[i]] * is_zero(m, z.factors[i])
    return cost


cdef void consider(Mending* m, i64 v, Move* best) noexcept nogil:
    """Keeps the best change of `v` in `best`, if it is better. Chance breaks ties."""
    cdef const Structure* s = &m.program.structure
    cdef i64 state, old = s.state_start[v] + m.states[v]
    cdef double cost, now
    m.work += WORK_PER_CALL
    add_state(m, old, -1)
    now = cost_of_state(m, v, old)
    for state in range(s.state_start[v], s.state_start[v + 1]):
        if state != old and m.taste[state] > -INFINITY:
            cost = cost_of_state(m, v, state) - now - TIE * random_unit(&m.random)
            if cost < best.cost:
                best[0] = Move(state, cost)
    m.states[v] = old - s.state_start[v]
    add_state(m, old, 1)


cdef void move_to(Mending* m, i64 state) noexcept nogil:
    cdef const InequalitySearch* z = m.program
    cdef i64 i, v = z.variable_of[state], old = z.structure.state_start[v] + m.states[v]
    m.states[v] = state - z.structure.state_start[v]
    add_state(m, old, -1)
    add_state(m, state, 1)
    mark_listing(m, old)
    mark_listing(m, state)
    for i in range(z.factor_start[v], z.factor_start[v + 1]):
        mark(m, z.rules.count + z.factors[i], is_zero(m, z.factors[i]))


cdef void start_mending(Mending* m) noexcept nogil:
    """From `states`, with nothing summed or marked yet. A first fine counts the largest weight
    of its inequality as 1."""
    cdef const InequalitySearch* z = m.program
    cdef i64 c, i
    cdef double largest
    for i in range(z.structure.n_variables):
        add_state(m, z.structure.state_start[i] + m.states[i], 1)
    for c in range(z.rules.count):
        largest = 1e-60
        for i in range(z.rules.start[c], z.rules.start[c + 1]):
            largest = max(largest, abs(z.rules.weight[i]))
        m.fine[c] = m.first_fine[c] = 1 / largest
        mark(m, c, breach(&z.rules, c, m.sums[c]) > 0)
    for i in range(z.structure.n_factors):
        m.fine[z.rules.count + i] = m.first_fine[z.rules.count + i] = 1
        mark(m, z.rules.count + i, is_zero(m, i))


cdef void mend_until(Mending* m, i64 work) noexcept nogil:
    cdef const InequalitySearch* z = m.program
    cdef i64 c, i, v
    cdef Move best
    while m.n_broken and m.work < work:
        c, best, v = m.broken[random_bits(&m.random) % m.n_broken], Move(-1, INFINITY), -1
        m.work += WORK_PER_CALL
        if c < z.rules.count:
            for i in range(z.rules.start[c], z.rules.start[c + 1]):
                if z.variable_of[z.rules.state[i]] != v:
                    v = z.variable_of[z.rules.state[i]]
                    consider(m, v, &best)
        else:
            v = c - z.rules.count
            for i in range(z.structure.scope_start[v], z.structure.scope_start[v + 1]):
                consider(m, z.structure.scope[i], &best)
        if best.cost < 0:
            move_to(m, best.state)
        if best.cost > -TIE:
            m.fine[c] += m.first_fine[c]

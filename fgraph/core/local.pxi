# Updates of one variable at a time, given the rest: Gibbs sampling, annealing and mean field.
# The factors are tables and distances, except that sampling can score logical ones too.

from libc.math cimport INFINITY, exp, fabs, log
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from fgraph.core.types cimport is_distance

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void*)

cdef enum:
    LINKS_AHEAD = 12

cdef enum:  # the `step` of a link that is no table on one or two variables
    BY_DISTANCE = -1
    BY_SCOPE = -2


# A factor as one of its variables sees it.
cdef struct Link:
    const double* table
    i32 factor
    i32 step  # from one state of the variable to the next
    i32 other  # the variable itself if there is no other
    i32 other_step


cdef struct Neighbours:
    const Structure* structure
    const Values* values
    Incidence incidence
    Link* links  # laid out like `incidence.factors`, with LINKS_AHEAD blank ones behind
    Watch* watch
    double* scores  # per state of one variable
    double* sums  # twice as many


cdef void link_factors(Neighbours* z) noexcept nogil:
    cdef const Structure* s = z.structure
    cdef const i32* scope
    cdef Link* link
    cdef i64 v, i, f, arity, code
    for i in range(LINKS_AHEAD):
        z.links[z.incidence.start[s.n_variables] + i] = Link(z.scores, 0, 0, 0, 0)
    for v in range(s.n_variables):
        for i in range(z.incidence.start[v], z.incidence.start[v + 1]):
            f, link = z.incidence.factors[i], &z.links[i]
            scope, arity = s.scope + s.scope_start[f], s.scope_start[f + 1] - s.scope_start[f]
            link[0] = Link(table_at(z.values, z.values.table_of[f]), f, 1, v, 0)
            code = s.kinds[s.kind[f]].code
            if arity == 2 and scope[0] == v:
                link.step, link.other, link.other_step = s.n_states[scope[1]], scope[1], 1
            elif arity == 2:
                link.other, link.other_step = scope[0], s.n_states[v]
            if is_distance(code):
                link.step = BY_DISTANCE
            elif code != TABLE or arity > 2:
                link.step = BY_SCOPE


cdef inline void look_ahead(const Neighbours* z, i64 i, const double* q) noexcept nogil:
    """On a large graph, each link's table and neighbour are a cache miss."""
    cdef const Link* link = &z.links[i + LINKS_AHEAD]
    prefetch(link.table)
    if q != NULL:
        prefetch(link.table + 8)
        prefetch(link.table + 16)
        prefetch(q + z.structure.state_start[link.other])


cdef inline void start_scores(Neighbours* z, i64 v) noexcept nogil:
    cdef const u8* allowed = z.values.allowed
    cdef i64 k, first = z.structure.state_start[v]
    for k in range(z.structure.n_states[v]):
        z.scores[k] = 0 if allowed == NULL or allowed[first + k] else -INFINITY


cdef void add_given(
    Neighbours* z, i64 v, const Link* link, i32* states, double lowest
) noexcept nogil:
    cdef const Structure* s = z.structure
    cdef const Kind* kind = &s.kinds[s.kind[link.factor]]
    cdef const double* table = link.table
    cdef double* scores = z.scores
    cdef double cost
    cdef i64 j, k, stride = 1, step = 0, n = s.n_states[v]
    cdef i32 present = states[v]
    if link.step == BY_DISTANCE:
        for k in range(n):
            cost = distance_cost(kind.code, kind.cap, k - states[link.other])
            scores[k] += max(-table[0] * cost if cost > 0 else 0, lowest)
    elif kind.code != TABLE:
        for k in range(n):
            states[v] = k
            scores[k] += max(factor_score(s, z.values, link.factor, states), lowest)
        states[v] = present
    else:
        for j in reversed(range(s.scope_start[link.factor], s.scope_start[link.factor + 1])):
            if s.scope[j] == v:
                step = stride
            else:
                table += stride * states[s.scope[j]]
            stride *= s.n_states[s.scope[j]]
        for k in range(n):
            scores[k] += max(table[k * step], lowest)


cdef inline double to_weights(double* scores, i64 n, double coldness) noexcept nogil:
    """Replaces log scores by weights that peak at 1; returns their sum, or 0 if all are -inf."""
    cdef double peak = -INFINITY, total = 0, gap
    cdef i64 k
    for k in range(n):
        peak = max(peak, scores[k])
    if n == 2 and peak > -INFINITY:  # one exp, and no branch to mispredict
        k = scores[1] > scores[0]
        gap = (scores[1 - k] - peak) * coldness
        scores[k], scores[1 - k] = 1, exp(gap) if gap > -40 else 0
        return scores[0] + scores[1]
    for k in range(n):
        gap = (scores[k] - peak) * coldness
        scores[k] = exp(gap) if gap > -40 else 0
        total += scores[k]
    return total


cdef inline void draw_state(
    Neighbours* z, i64 v, i64 n, i32* states, double coldness, double lowest, double uniform,
    double* marginals,
) noexcept nogil:
    """No factor scores below `lowest`, which may let a chain pass through broken constraints."""
    cdef const Link* link
    cdef const double* table
    cdef double* scores = z.scores
    cdef double total, share, below = 0
    cdef i64 i, k, state = 0
    start_scores(z, v)
    for i in range(z.incidence.start[v], z.incidence.start[v + 1]):
        look_ahead(z, i, NULL)
        link = &z.links[i]
        if link.step < 0:
            add_given(z, v, link, states, lowest)
            continue
        table = link.table + link.other_step * states[link.other]
        for k in range(n):
            scores[k] += max(table[k * link.step], lowest)
    total = to_weights(scores, n, coldness)
    if total > 0:
        for k in range(n - 1):
            below += scores[k]
            state += below <= uniform * total
        states[v], share = state, 1 / total
        for k in range(n if marginals != NULL else 0):
            marginals[z.structure.state_start[v] + k] += scores[k] * share


# Markov chains, each with a row in every array but the temperatures.
cdef struct Chains:
    const Neighbours* shared
    i64 most_states
    double* scores
    uint64_t* randoms
    i32* states
    double* marginals  # gains each conditional distribution; may be NULL
    i32* samples  # the states after each sweep; may be NULL
    const double* temperatures  # per sweep
    i64 n_sweeps
    double lowest


cdef void run_chain(void* job, i64 chain, int thread) noexcept nogil:
    cdef const Chains* chains = <Chains*>job
    cdef Neighbours z = chains.shared[0]
    cdef i64 sweep, v, size, n = z.structure.n_variables, visits = 0
    cdef i32* states = chains.states + chain * n
    cdef double* marginals = chains.marginals
    cdef double coldness, uniform
    cdef uint64_t random = chains.randoms[chain]
    z.scores = chains.scores + chain * chains.most_states
    if marginals != NULL:
        marginals += chain * z.structure.state_start[n]
    for sweep in range(chains.n_sweeps):
        coldness = 1 / chains.temperatures[sweep]
        for v in range(n):
            size, uniform, visits = z.structure.n_states[v], random_unit(&random), visits + 1
            if size == 2:
                draw_state(&z, v, 2, states, coldness, chains.lowest, uniform, marginals)
            else:
                draw_state(&z, v, size, states, coldness, chains.lowest, uniform, marginals)
            if visits % 4096 == 0 and interrupted(z.watch, thread):
                return
        if chains.samples != NULL:
            memcpy(chains.samples + (chain * chains.n_sweeps + sweep) * n, states, n * sizeof(i32))


cdef void add_expected_table(
    Neighbours* z, const double* q, i64 v, const i32* scope, i64 arity, const double* table,
    i64 stride, double weight, i64 step,
) noexcept nogil:
    """Walks the axes from the last. `step` is the stride of `v`, once that has been passed."""
    cdef const Structure* s = z.structure
    cdef i64 k, u
    if arity == 0:
        for k in range(s.n_states[v]):
            z.scores[k] += weight * table[k * step]
        return
    u = scope[arity - 1]
    if u == v:
        add_expected_table(z, q, v, scope, arity - 1, table, stride * s.n_states[u], weight, stride)
        return
    for k in range(s.n_states[u]):
        if q[s.state_start[u] + k] > 0:  # a weight that underflows must not hide a zero
            add_expected_table(
                z, q, v, scope, arity - 1, table + k * stride, stride * s.n_states[u],
                max(weight * q[s.state_start[u] + k], 1e-300), step,
            )


cdef void add_expected_distance(
    Neighbours* z, const double* q, i64 n, const Link* link
) noexcept nogil:
    """`q` is the other variable's. Every state pays the cap, and those near get some back."""
    cdef const Kind* kind = &z.structure.kinds[z.structure.kind[link.factor]]
    cdef i64 j, k, n_other = z.structure.n_states[link.other], radius = max(n, n_other)
    cdef double cost, paid = 0, weight = link.table[0]
    if kind.cap < radius and fabs(weight) < 1e4:  # a larger weight would magnify the rounding
        paid, radius = kind.cap, <i64>kind.cap
        for k in range(n):
            z.scores[k] -= weight * paid
    for j in range(n_other):
        for k in range(max(j - radius, 0), min(j + radius + 1, n) if q[j] > 0 else 0):
            cost = distance_cost(kind.code, kind.cap, k - j) - paid
            z.scores[k] -= weight * q[j] * cost if cost != 0 else 0


cdef inline void add_expected_pair(
    double* scores, const double* table, const double* q, i64 n, i64 n_other, i64 step,
    i64 other_step,
) noexcept nogil:
    cdef double first, second
    cdef i64 j, k, next
    for k in range(0, n, 2):  # two sums at once; an odd last one is done twice
        next = min(k + 1, n - 1)
        first, second = scores[k], scores[next]
        for j in range(n_other):
            if q[j] > 0:  # which keeps 0 * -inf out
                first += q[j] * table[k * step + j * other_step]
                second += q[j] * table[next * step + j * other_step]
        scores[k], scores[next] = first, second


cdef inline void add_expected(
    Neighbours* z, const double* q, i64 v, const Link* link
) noexcept nogil:
    """Adds the factor's mean log-potential for each state of `v`, under the others' `q`."""
    cdef const Structure* s = z.structure
    cdef const double* other = q + s.state_start[link.other]
    cdef const i64* scope = s.scope_start + link.factor
    cdef i64 k, n = s.n_states[v], n_other = s.n_states[link.other]
    if link.step == BY_SCOPE:
        add_expected_table(z, q, v, s.scope + scope[0], scope[1] - scope[0], link.table, 1, 1, 0)
    elif link.step == BY_DISTANCE:
        add_expected_distance(z, other, n, link)
    elif link.other == v:
        for k in range(n):
            z.scores[k] += link.table[k]
    elif n == n_other == 2:
        add_expected_pair(z.scores, link.table, other, 2, 2, link.step, link.other_step)
    else:
        add_expected_pair(z.scores, link.table, other, n, n_other, link.step, link.other_step)


cdef inline i64 add_expected_run(
    Neighbours* z, const double* q, i64 v, i64 first, i64 end, i64 n
) noexcept nogil:
    """Takes the links from `first` on that share its square table, and returns where they end.

    The mean is linear in `q`, so the neighbours on each axis are summed before one product.
    """
    cdef const i64* start = z.structure.state_start
    cdef const double* table = z.links[first].table
    cdef const double* other
    cdef double* sums
    cdef i64 k
    for k in range(2 * n):
        z.sums[k] = 0
    while first < end and is_square_link(z, &z.links[first], table, n):
        look_ahead(z, first, q)
        other, sums = q + start[z.links[first].other], z.sums + n * (z.links[first].step == 1)
        for k in range(n):
            sums[k] += other[k]
        first += 1
    add_expected_pair(z.scores, table, z.sums, n, n, n, 1)
    add_expected_pair(z.scores, table, z.sums + n, n, n, 1, n)
    return first


cdef inline bint is_square_link(
    const Neighbours* z, const Link* link, const double* table, i64 n
) noexcept nogil:
    return link.table == table and link.other_step > 0 and link.step > 0 and (
        z.structure.n_states[link.other] == n
    )


cdef inline void expect_variable(Neighbours* z, const double* q, i64 v, i64 n) noexcept nogil:
    cdef i64 i = z.incidence.start[v], end = z.incidence.start[v + 1]
    cdef const Link* link
    start_scores(z, v)
    while i < end:
        link = &z.links[i]
        if i + 2 < end and link[2].table == link.table and is_square_link(z, link, link.table, n):
            i = add_expected_run(z, q, v, i, end, n)
        else:
            look_ahead(z, i, q)
            add_expected(z, q, v, link)
            i += 1


cdef double mean_field_sweep(Neighbours* z, double* q) noexcept nogil:
    """Gives each variable in turn the distribution that most raises the bound; returns the largest
    change in a probability."""
    cdef const Structure* s = z.structure
    cdef i64 v, k, n
    cdef double total, change = 0
    cdef double* own
    for v in range(s.n_variables):
        n, own = s.n_states[v], q + s.state_start[v]
        if n == 2:
            expect_variable(z, q, v, 2)
        else:
            expect_variable(z, q, v, n)
        total = to_weights(z.scores, n, 1)
        for k in range(n if total > 0 else 0):
            change = max(change, fabs(z.scores[k] / total - own[k]))
            own[k] = z.scores[k] / total
        if v % 1024 == 1023 and interrupted(z.watch, 0):
            break
    return change


cdef double mean_field_bound(Neighbours* z, const double* q) noexcept nogil:
    """The mean log score plus the entropy, which is at most log Z."""
    cdef const Structure* s = z.structure
    cdef i64 f, v, i, k
    cdef double bound = 0
    for k in range(s.state_start[s.n_variables]):
        if q[k] > 0 and z.values.allowed != NULL and not z.values.allowed[k]:
            return -INFINITY
        bound -= q[k] * log(q[k]) if q[k] > 0 else 0
    for f in range(s.n_factors):
        if s.scope_start[f + 1] == s.scope_start[f]:
            bound += table_at(z.values, z.values.table_of[f])[0]
    for v in range(s.n_variables):
        start_scores(z, v)
        for i in range(z.incidence.start[v], z.incidence.start[v + 1]):
            look_ahead(z, i, q)
            if s.scope[s.scope_start[z.links[i].factor]] == v:  # so that each factor counts once
                add_expected(z, q, v, &z.links[i])
        for k in range(s.n_states[v]):
            if q[s.state_start[v] + k] > 0:
                bound += q[s.state_start[v] + k] * z.scores[k]
    return bound


cdef void free_region(
    Neighbours* z, i64 size, i64 n_choices, const i32* states, const double* promise,
    uint64_t* random, i32* frontier, u8* is_reached, u8* allowed,
) noexcept nogil:
    """Allows only the present states, except in a random connected region of `size` variables.

    There, each variable also gets up to `n_choices` others: the most promising, with some noise.
    """
    cdef const Structure* s = z.structure
    cdef i64 v, i, j, k, f, best, n_waiting = 0, seed = random_bits(random) % s.n_variables
    memset(allowed, False, s.state_start[s.n_variables])
    memset(is_reached, False, s.n_variables)
    for v in range(s.n_variables):
        allowed[s.state_start[v] + states[v]] = True
    while size > 0:
        size -= 1
        while n_waiting == 0:
            seed = (seed + 1) % s.n_variables
            if not is_reached[seed]:
                frontier[0], is_reached[seed], n_waiting = seed, True, 1
        i, n_waiting = random_bits(random) % n_waiting, n_waiting - 1
        v, frontier[i] = frontier[i], frontier[n_waiting]
        start_scores(z, v)
        for k in range(s.n_states[v]):
            if s.n_states[v] <= n_choices + 1:
                allowed[s.state_start[v] + k] = z.scores[k] == 0
            else:
                z.scores[k] += promise[s.state_start[v] + k] - log(-log(random_unit(random)))
        for i in range(n_choices if s.n_states[v] > n_choices + 1 else 0):
            best = states[v]
            z.scores[best] = -INFINITY
            for k in range(s.n_states[v]):
                best = k if z.scores[k] > z.scores[best] else best
            allowed[s.state_start[v] + best], z.scores[best] = True, -INFINITY
        for i in range(z.incidence.start[v], z.incidence.start[v + 1]):
            f = z.incidence.factors[i]
            for j in range(s.scope_start[f], s.scope_start[f + 1]):
                if not is_reached[s.scope[j]]:
                    frontier[n_waiting], is_reached[s.scope[j]] = s.scope[j], True
                    n_waiting += 1

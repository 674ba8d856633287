# Gibbs sampling and annealing, on any factor that has a score. Each variable in turn is drawn from
#
#   p(x) proportional to exp(the sum of its factors' log-potentials, given the others / temperature)
#
# Needs: base/random, base/scoring, base/team, local/links, local/swaps

from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from fgraph.core.types cimport TABLE, Kind, Structure, distance_score, i32, i64, line_in_table


cdef void add_given(
    Neighbours* z, i64 v, const Link* link, i32* states, double lowest
) noexcept nogil:
    cdef const Structure* s = z.structure
    cdef const Kind* kind = &s.kinds[s.kind[link.factor]]
    cdef const double* table = link.table
    cdef double* scores = z.scores
    cdef i64 k, step = 0, n = s.n_states[v]
    cdef i32 present = states[v]
    if link.step == BY_DISTANCE:
        for k in range(n):
            scores[k] += max(
                distance_score(kind.code, kind.cap, table[0], k - states[link.other]), lowest
            )
    elif kind.code != TABLE:
        for k in range(n):
            states[v] = k
            scores[k] += max(factor_score(s, z.values, link.factor, states), lowest)
        states[v] = present
    else:
        table += line_in_table(s, link.factor, states, v, &step)
        for k in range(n):
            scores[k] += max(table[k * step], lowest)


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
    i32* swap_states  # unless NULL, swaps and rotations follow, each with its own `marginals`
    double* swap_gains


cdef void run_chain(void* job, i64 chain, int thread) noexcept nogil:
    cdef const Chains* chains = <Chains*>job
    cdef Neighbours z = chains.shared[0]
    cdef i64 sweep, v, size, n = z.structure.n_variables, visits = 0
    cdef i32* states = chains.states + chain * n
    cdef double* marginals = chains.marginals
    cdef i64 row = 0 if marginals == NULL else z.structure.state_start[n]
    cdef double coldness, uniform
    cdef uint64_t random = chains.randoms[chain]
    cdef Swaps swaps = Swaps(NULL, NULL, NULL, NULL)
    cdef i32* room
    if chains.swap_states != NULL:
        room = chains.swap_states + 2 * chain * (n + chains.most_states)
        swaps = Swaps(room + 2 * n, room, room + n, chains.swap_gains + chain * n)
    z.scores = chains.scores + chain * chains.most_states
    if marginals != NULL:
        marginals += chain * row * (1 if swaps.gains == NULL else 3)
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
        if swaps.gains != NULL:
            swap_clusters(&z, &swaps, states, &random, marginals + row)
            rotate_states(&z, &swaps, states, &random, marginals + 2 * row)
        if chains.samples != NULL:
            memcpy(chains.samples + (chain * chains.n_sweeps + sweep) * n, states, n * sizeof(i32))

# Exact inference on trees whose variables have the same states and whose edges share a few
# tables, as in a CRF. Towards the root, and then back from it:
#
#     belief[v](s) = unary[v](s) * product over the children c of v of message[c](s)
#     message[v](t) = sum over s of belief[v](s) * table(s, t)
#     p(v = s, parent = t) = belief[v](s) * table(s, t) / message[v](t) * p(parent = t)
#
# The pairs' marginals go straight into the gradient of their table, and only one tree's messages
# exist at a time. A row of states is padded to `width`, a whole number of vectors.
# Needs: base/simd, learning/features

from libc.math cimport log

# Three factors above this can be multiplied without underflow. A tree that has a smaller one,
# other than an exact zero, is solved in logs.
cdef double FAINT = 1e-100
cdef double LOG_FAINT = -230
cdef double LOG_OF_FLAG[2]
LOG_OF_FLAG[:] = [-INFINITY, 0]

cdef enum:
    NO_PARENT = -1
    UNKNOWN = -1  # in place of a node's label


cdef struct Trees:
    i64 count
    const i64* start  # the variables of each tree
    const i64* node_of  # per variable: its row of unaries, slopes and labels
    i32* order  # children before their parents
    i32* parent
    i32* side  # per variable: twice its edge's table, plus 1 if the parent is on the first axis


cdef struct Pass:
    i64 n_states
    i64 width
    double* unaries  # logs, with a peak of 0
    const u8* allowed  # n_states for each node, or NULL
    double* logs  # per side: a square of `width`, with a row for each state of the child
    double* scaled  # likewise, as probabilities with a peak of 1
    double* peaks  # per table
    bint can_scale
    double* beliefs  # a row for each variable of the tree; marginals, after the way back
    double* messages
    double* counts  # per side: the pairs' summed marginals, with a row for each state of the parent


cdef void root_trees(Trees* trees, const i64* pairs, const i64* table_of, i64 n_pairs,
                     i32* degree, i32* edges) noexcept nogil:
    """Peels leaves off. `edges` holds the exclusive or of a variable's edges: a leaf's only one."""
    cdef i64 e, end, tree, first, v, at
    for e in range(n_pairs):
        for end in range(2):
            degree[pairs[2 * e + end]] += 1
            edges[pairs[2 * e + end]] ^= e
    for tree in range(trees.count):
        at = trees.start[tree]
        v = at
        for first in range(trees.start[tree], trees.start[tree + 1]):
            if degree[first] == 1:
                v = first
            while degree[v] == 1 and v <= first:
                e = edges[v]
                end = pairs[2 * e] != v
                trees.order[at], trees.side[v] = v, 2 * table_of[e] + end
                trees.parent[v] = pairs[2 * e + 1 - end]
                degree[v] = 0
                at += 1
                v = trees.parent[v]
                degree[v] -= 1
                edges[v] ^= e
        if at < trees.start[tree + 1]:
            trees.order[at], trees.parent[v] = v, NO_PARENT


cdef void prepare_tables(Pass* p, const double* tables, i64 n_tables) noexcept nogil:
    cdef i64 k = p.n_states, area = p.width * p.width, m, s, t, i
    cdef double entry
    p.can_scale = True
    for m in range(n_tables):
        p.peaks[m] = -REAL_MAX
        for i in range(k * k):
            p.peaks[m] = max(p.peaks[m], tables[m * k * k + i])
        for i in range(2 * m * area, 2 * (m + 1) * area):
            p.logs[i] = -INFINITY
        for s in range(k):
            for t in range(k):
                entry = tables[(m * k + s) * k + t] - p.peaks[m]
                p.logs[2 * m * area + s * p.width + t] = entry
                p.logs[(2 * m + 1) * area + t * p.width + s] = entry
                p.can_scale &= not -INFINITY < entry < LOG_FAINT
    for i in range(2 * n_tables * area // LANES):
        store(p.scaled + i * LANES, exp_of(load(p.logs + i * LANES)))


cdef inline double log_of_flag(u8 flag) noexcept nogil:
    """Without a branch, which labels would make unpredictable."""
    return LOG_OF_FLAG[flag != 0]


cdef inline double level(double* logs, i64 n_states, i64 width) noexcept nogil:
    """Takes their peak out and returns it, and sets the padding to -inf."""
    cdef i64 j, last = width - LANES
    cdef vec tail = keep_first(load(logs + last), n_states - last, -INFINITY)
    cdef vec top = larger(tail, splat(-REAL_MAX))
    for j in range(last // LANES):
        top = larger(top, load(logs + j * LANES))
    cdef double peak = max_of_lanes(top)
    for j in range(last // LANES):
        store(logs + j * LANES, load(logs + j * LANES) - splat(peak))
    store(logs + last, tail - splat(peak))
    return peak


cdef void level_unaries(const Pass* p, i64 n_nodes) noexcept nogil:
    """No probability changes, and a huge score cannot round the other nodes' away."""
    cdef i64 node, n_states = p.n_states, width = p.width
    for node in range(n_nodes):
        level(p.unaries + node * width, n_states, width)


cdef inline double load_unaries(const Trees* trees, i64 tree, const Pass* p,
                                int semiring) noexcept nogil:
    """Returns the log of what it divided them by, or -inf if one is too faint to scale."""
    cdef i64 first = trees.start[tree], n_states = p.n_states, width = p.width, v, j, s
    cdef double total = 0
    cdef vec least = splat(0), logs
    cdef const u8* allowed
    cdef const double* unary
    cdef double* belief
    for v in range(first, trees.start[tree + 1]):
        unary, belief = p.unaries + trees.node_of[v] * width, p.beliefs + (v - first) * width
        if p.allowed:
            allowed = p.allowed + trees.node_of[v] * n_states
            for s in range(n_states):
                belief[s] = unary[s] + log_of_flag(allowed[s])
            total += level(belief, n_states, width)
            unary = belief
        for j in range(width // LANES):
            logs = load(unary + j * LANES)
            if semiring == SUM:
                least = smaller(least, where_less(splat(-INFINITY), logs, logs, splat(0)))
                logs = exp_of(logs)
            store(belief + j * LANES, logs)
    return -INFINITY if any_below(least, LOG_FAINT) else total


cdef inline vec send_strip(const double* belief, const double* table, i64 n_states, i64 width,
                           double* message, double* receiver, int n, int semiring) noexcept nogil:
    """`n` vectors of a message, into its receiver too. Returns the sum of the receiver's.

    Two running sums hide the latency of each; a state past the last one adds zero.
    """
    cdef vec even[STRIP]
    cdef vec odd[STRIP]
    cdef vec total = splat(zero_of(semiring)), entries
    cdef i64 half, j
    for j in range(n):
        even[j] = odd[j] = total
    for half in range((n_states + 1) // 2):
        for j in range(n):
            entries = times(splat(belief[2 * half]), load(table + j * LANES), semiring)
            even[j] = plus(even[j], entries, semiring)
            entries = times(splat(belief[2 * half + 1]), load(table + width + j * LANES), semiring)
            odd[j] = plus(odd[j], entries, semiring)
        table += 2 * width
    for j in range(n):
        entries = plus(even[j], odd[j], semiring)
        store(message + j * LANES, entries)
        entries = times(entries, load(receiver + j * LANES), semiring)
        store(receiver + j * LANES, entries)
        total = plus(total, entries, semiring)
    return total


cdef inline double send_up(const double* belief, const double* table, i64 n_states, i64 width,
                           double* message, double* receiver, int semiring) noexcept nogil:
    cdef vec total = splat(zero_of(semiring)), own
    cdef i64 at = 0
    while at < width:
        if semiring != LOG_SUM and width - at >= STRIP * LANES:
            own = send_strip(belief, table + at, n_states, width, message + at, receiver + at,
                             STRIP, semiring)
            at += STRIP * LANES
        else:
            own = send_strip(belief, table + at, n_states, width, message + at, receiver + at, 1,
                             semiring)
            at += LANES
        total = plus(total, own, semiring)
    return plus_lanes(total, semiring)


cdef inline double towards_root(const Trees* trees, i64 tree, const Pass* p,
                                int semiring) noexcept nogil:
    """The tree's log Z, or for MAX its best score. For SUM, -inf may mean that it needs logs."""
    cdef i64 first = trees.start[tree], n_states = p.n_states, width = p.width, i, j, v
    cdef double log_z = load_unaries(trees, tree, p, semiring), scale = 1, total
    cdef vec faintest = splat(1), entries
    cdef const double* tables = p.scaled if semiring == SUM else p.logs
    cdef double* belief
    cdef double* receiver
    if log_z == -INFINITY:
        return log_z
    for i in range(first, trees.start[tree + 1]):
        v = trees.order[i]
        belief = receiver = p.beliefs + (v - first) * width
        if trees.parent[v] == NO_PARENT:
            entries = splat(zero_of(semiring))
            for j in range(width // LANES):
                entries = plus(entries, load(belief + j * LANES), semiring)
            total = plus_lanes(entries, semiring)
        else:
            receiver = p.beliefs + (trees.parent[v] - first) * width
            log_z += p.peaks[trees.side[v] >> 1]
            total = send_up(belief, tables + trees.side[v] * width * width, n_states, width,
                            p.messages + (v - first) * width, receiver, semiring)
        if not total > zero_of(semiring):
            return -INFINITY
        for j in range(width // LANES):
            entries = load(receiver + j * LANES)
            if semiring == SUM:
                entries = entries * splat(1 / total)
                faintest = smaller(faintest, where_less(splat(0), entries, entries, splat(1)))
            else:
                entries = entries - splat(total)
            store(receiver + j * LANES, entries)
        if semiring != SUM:
            log_z += total
        elif FAINT < scale * total < 1 / FAINT:
            scale *= total
        else:
            log_z, scale = log_z + log(scale) + log(total), 1
    return -INFINITY if any_below(faintest, FAINT) else log_z + log(scale)


cdef inline void spread_strip(double* belief, const double* table, i64 n_states, i64 width,
                              const double* above, const double* message, double* counts, int n,
                              int semiring) noexcept nogil:
    """Turns `n` vectors of a belief into marginals. For SUM, `above` was divided already."""
    cdef vec own[STRIP]
    cdef vec marginal[STRIP]
    cdef vec given, share
    cdef i64 t, j
    for j in range(n):
        own[j], marginal[j] = load(belief + j * LANES), splat(0)
    for t in range(n_states):
        share = splat(above[t])
        for j in range(n):
            given = times(own[j], load(table + j * LANES), semiring)
            if semiring != SUM:
                given = exp_of(minus(given, splat(message[t])))
            store(counts + j * LANES, load(counts + j * LANES) + given * share)
            marginal[j] = marginal[j] + given * share
        table += width
        counts += width
    for j in range(n):
        store(belief + j * LANES, marginal[j])


cdef inline void send_down(double* belief, const double* table, i64 n_states, i64 width,
                           const double* above, double* message, double* counts,
                           int semiring) noexcept nogil:
    cdef i64 at = 0, j
    cdef vec sent
    if semiring == SUM:
        for j in range(width // LANES):
            sent = load(message + j * LANES)
            sent = where_less(splat(0), sent, sent, splat(1))
            store(message + j * LANES, load(above + j * LANES) / sent)
        above = message
    while at < width:
        if semiring == SUM and width - at >= STRIP * LANES:
            spread_strip(belief + at, table + at, n_states, width, above, message, counts + at,
                         STRIP, semiring)
            at += STRIP * LANES
        else:
            spread_strip(belief + at, table + at, n_states, width, above, message, counts + at, 1,
                         semiring)
            at += LANES


cdef inline void from_root(const Trees* trees, i64 tree, const Pass* p, double weight,
                           double* slopes, int semiring) noexcept nogil:
    """Adds `weight` times the marginals to the nodes' slopes and the tables' counts."""
    cdef i64 first = trees.start[tree], width = p.width, area = width * width, i, j, v
    cdef const double* tables = p.scaled if semiring == SUM else p.logs
    cdef double* belief
    cdef double* slope
    cdef vec own
    for i in range(trees.start[tree + 1] - 1, first - 1, -1):
        v = trees.order[i]
        belief, slope = p.beliefs + (v - first) * width, slopes + trees.node_of[v] * width
        if trees.parent[v] == NO_PARENT:
            for j in range(width // LANES):
                own = load(belief + j * LANES)
                store(belief + j * LANES, splat(weight) * (own if semiring == SUM else exp_of(own)))
        else:
            send_down(belief, tables + (trees.side[v] ^ 1) * area, p.n_states, width,
                      p.beliefs + (trees.parent[v] - first) * width,
                      p.messages + (v - first) * width, p.counts + trees.side[v] * area, semiring)
        for j in range(width // LANES):
            store(slope + j * LANES, load(slope + j * LANES) + load(belief + j * LANES))


cdef double add_marginals(const Trees* trees, i64 tree, const Pass* p, double weight,
                          double* slopes) noexcept nogil:
    """Returns log Z. If that is -inf, it adds nothing."""
    cdef double log_z = towards_root(trees, tree, p, SUM) if p.can_scale else -INFINITY
    if log_z > -INFINITY:
        from_root(trees, tree, p, weight, slopes, SUM)
        return log_z
    log_z = towards_root(trees, tree, p, LOG_SUM)
    if log_z > -INFINITY:
        from_root(trees, tree, p, weight, slopes, LOG_SUM)
    return log_z


cdef bint is_labelled(const Trees* trees, i64 tree, const i32* labels) noexcept nogil:
    cdef i64 v
    for v in range(trees.start[tree], trees.start[tree + 1]):
        if labels[trees.node_of[v]] == UNKNOWN:
            return False
    return True


cdef double add_labels(const Trees* trees, i64 tree, const Pass* p, const i32* labels,
                       double weight, double* slopes) noexcept nogil:
    """What `add_marginals` would do on a tree whose nodes are each allowed one label."""
    cdef i64 v, node, side, t
    cdef double score = 0
    for v in range(trees.start[tree], trees.start[tree + 1]):
        node = trees.node_of[v]
        score += p.unaries[node * p.width + labels[node]]
        slopes[node * p.width + labels[node]] += weight
        if trees.parent[v] != NO_PARENT:
            side, t = trees.side[v], labels[trees.node_of[trees.parent[v]]]
            score += p.logs[(side * p.width + labels[node]) * p.width + t] + p.peaks[side // 2]
            p.counts[(side * p.width + t) * p.width + labels[node]] += weight
    return score


cdef void gather_counts(const Pass* p, i64 n_tables, double* by_table) noexcept nogil:
    cdef i64 k = p.n_states, m, s, t
    for m in range(n_tables):
        for s in range(k):
            for t in range(k):
                by_table[(m * k + s) * k + t] = (
                    p.counts[(2 * m * p.width + t) * p.width + s]
                    + p.counts[((2 * m + 1) * p.width + s) * p.width + t]
                )


cdef double find_best(const Trees* trees, i64 tree, const Pass* p, i64* states) noexcept nogil:
    """Writes each variable's state in the best assignment, and returns its score."""
    cdef i64 first = trees.start[tree], i, v, s
    cdef double score = towards_root(trees, tree, p, MAX), best, own
    cdef const double* row
    for i in range(trees.start[tree + 1] - 1, first - 1, -1):
        v, row, best = trees.order[i], NULL, -INFINITY
        if trees.parent[v] != NO_PARENT:
            row = p.logs + ((trees.side[v] ^ 1) * p.width + states[trees.parent[v]]) * p.width
        states[v] = 0
        for s in range(p.n_states):
            own = p.beliefs[(v - first) * p.width + s] + (row[s] if row else 0)
            if own > best:
                best, states[v] = own, s
    return score

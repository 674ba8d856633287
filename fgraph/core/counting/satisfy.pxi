# Conflict-driven clause learning: can some Booleans be set, given the decisions so far?
#
# Each conflict is resolved back to one literal of the last decision, and the resulting clause is
# kept. The search never undoes its caller's decisions, so a learnt clause may force its literal
# later than it could have. That loses nothing but a little propagation.
#
# Needs: counting/clauses

from libc.string cimport memmove

from fgraph.core.types cimport i32, i64, u8

cdef enum:
    CONFLICTS_PER_RESTART = 100
    KEPT_GLUE = 3  # learnt clauses that span so few decisions stay for good
    USED = 1 << 20  # added to a clause's glue when it takes part in a conflict


cdef struct Heap:  # of the Booleans that may be decided, most active first
    i32* items
    i32* place  # per Boolean; -1 if it is absent
    i64 size


cdef struct Learner:
    Clauses clauses
    Heap heap
    double* activity  # per Boolean: its conflicts, the recent ones weighing most
    double bump
    u8* is_seen
    i64* wanted_by  # per Boolean: the last search that had to set it
    i64* level_seen_by
    i32* learnt
    u8* solution  # per Boolean: its phase in the last solution that included it
    i64 n_given  # entries of the store
    i64 n_searches
    i64 n_conflicts
    i64 next_cleaning


cdef inline void sift_up(Learner* z, i64 i, i32 boolean) noexcept nogil:
    cdef i32* items = z.heap.items
    while i > 0 and z.activity[items[(i - 1) >> 1]] < z.activity[boolean]:
        items[i] = items[(i - 1) >> 1]
        z.heap.place[items[i]], i = i, (i - 1) >> 1
    items[i], z.heap.place[boolean] = boolean, i


cdef inline void offer_boolean(Learner* z, i32 boolean) noexcept nogil:
    if z.heap.place[boolean] < 0:
        z.heap.size += 1
        sift_up(z, z.heap.size - 1, boolean)


cdef inline i32 most_active(Learner* z) noexcept nogil:
    cdef i32* items = z.heap.items
    cdef i32 first = items[0]
    cdef i64 i = 0, child = 1
    z.heap.size -= 1
    while child < z.heap.size:
        if child + 1 < z.heap.size and z.activity[items[child + 1]] > z.activity[items[child]]:
            child += 1
        items[i] = items[child]
        z.heap.place[items[i]], i, child = i, child, 2 * child + 1
    sift_up(z, i, items[z.heap.size])
    z.heap.place[first] = -1
    z.clauses.effort.work += 20
    return first


cdef inline void raise_activity(Learner* z, i32 boolean) noexcept nogil:
    cdef i64 other
    z.activity[boolean] += z.bump
    if z.heap.place[boolean] >= 0:
        sift_up(z, z.heap.place[boolean], boolean)
    if z.bump > 1e100:
        for other in range(z.clauses.n):
            z.activity[other] *= 1e-100
        z.bump *= 1e-100


cdef inline i64 causes_of(Clauses* c, i32 boolean, i32* pair, const i32** causes) noexcept nogil:
    """The false literals that forced a Boolean, and how many they are."""
    cdef i32 reason = c.trail.reason[boolean]
    if reason < DECIDED:
        pair[0], causes[0] = -2 - reason, pair
        return 1
    causes[0] = c.store.items + reason + FIRST_LITERAL + 1
    return c.store.items[reason + LENGTH] - 1


cdef bint is_redundant(Learner* z, i32 boolean, int steps) noexcept nogil:
    """Whether the other literals of the learnt clause force this one."""
    cdef Clauses* c = &z.clauses
    cdef const i32* causes
    cdef i32 pair, other
    cdef i64 i
    if c.trail.reason[boolean] == DECIDED or steps == 0:
        return False
    for i in range(causes_of(c, boolean, &pair, &causes)):
        other = causes[i] >> 1
        c.effort.work += 3
        if c.trail.level[other] and not z.is_seen[other]:
            if z.level_seen_by[c.trail.level[other]] != z.n_conflicts:
                return False
            if not is_redundant(z, other, steps - 1):
                return False
    return True


cdef i32 resolve(Learner* z, i32 conflict) noexcept nogil:
    """Fills `learnt`, with the literal of the last decision first, and returns its length."""
    cdef Clauses* c = &z.clauses
    cdef Trail* trail = &c.trail
    cdef const i32* causes = c.broken_pair
    cdef i64 i, count = 2, position = trail.size
    cdef i32 pair, boolean, length = 1, n_open = 0
    while True:
        if conflict >= 0:
            c.store.items[conflict + GLUE] |= USED
            if position == trail.size:
                causes = c.store.items + conflict + FIRST_LITERAL
                count = c.store.items[conflict + LENGTH]
        c.effort.work += 6 * count
        for i in range(count):
            boolean = causes[i] >> 1
            if trail.level[boolean] and not z.is_seen[boolean]:
                z.is_seen[boolean] = True
                raise_activity(z, boolean)
                if trail.level[boolean] == trail.depth:
                    n_open += 1
                else:
                    z.learnt[length], length = causes[i], length + 1
        position -= 1
        while not z.is_seen[trail.literals[position] >> 1]:
            position -= 1
        boolean, n_open = trail.literals[position] >> 1, n_open - 1
        z.is_seen[boolean] = False
        if n_open == 0:
            z.learnt[0] = trail.literals[position] ^ 1
            return length
        conflict, count = trail.reason[boolean], causes_of(c, boolean, &pair, &causes)


cdef i32 learn(Learner* z, i32 conflict) noexcept nogil:
    """Keeps the clause that a conflict teaches. Returns its place, or DECIDED if it is a unit."""
    cdef const i32* level = z.clauses.trail.level
    cdef i32* learnt = z.learnt
    cdef i32 i, kept = 1, glue = 1, length = resolve(z, conflict)
    z.n_conflicts += 1
    z.bump *= 1.05
    for i in range(1, length):
        glue += z.level_seen_by[level[learnt[i] >> 1]] != z.n_conflicts
        z.level_seen_by[level[learnt[i] >> 1]] = z.n_conflicts
    for i in range(1, length):
        if not is_redundant(z, learnt[i] >> 1, 4):
            learnt[kept], learnt[i] = learnt[i], learnt[kept]
            if level[learnt[kept] >> 1] > level[learnt[1] >> 1]:
                learnt[1], learnt[kept] = learnt[kept], learnt[1]
            kept += 1
    for i in range(1, length):
        z.is_seen[learnt[i] >> 1] = False
    return add_clause(&z.clauses, learnt, kept, glue | USED) if kept > 1 else DECIDED


cdef void forget_idle_clauses(Learner* z) noexcept nogil:
    cdef Clauses* c = &z.clauses
    cdef i32* store = c.store.items
    cdef i64 i, size, place = 0, end = 0
    cdef i32 first
    cdef bint is_reason
    for i in range(2 * c.n):
        c.watches[i].size = 0
    while place < c.store.size:
        size, first = FIRST_LITERAL + store[place + LENGTH], store[place + FIRST_LITERAL]
        is_reason = c.trail.truth[first] > 0 and c.trail.reason[first >> 1] == place
        if is_reason or place < z.n_given or not KEPT_GLUE < store[place + GLUE] < USED:
            memmove(store + end, store + place, size * sizeof(i32))
            store[end + GLUE] &= ~USED
            if is_reason:
                c.trail.reason[first >> 1] = end
            watch_clause(c, end)
            end += size
        place += size
    c.store.size = end
    c.effort.work += 2 * (place + c.n)
    z.next_cleaning = z.n_conflicts + 2000


cdef bint assume(Learner* z, i32 literal) noexcept nogil:
    """Decides an open literal and propagates it. False means that no solution is left."""
    cdef Trail* trail = &z.clauses.trail
    decide(trail, literal)
    cdef i32 conflict = propagate(&z.clauses)
    if conflict != NO_CONFLICT:
        learn(z, conflict)
    return conflict == NO_CONFLICT


cdef void reopen(Learner* z, i32 depth) noexcept nogil:
    cdef Trail* trail = &z.clauses.trail
    cdef i64 i
    for i in range(trail.level_start[depth] if depth < trail.depth else trail.size, trail.size):
        if z.wanted_by[trail.literals[i] >> 1] == z.n_searches:
            offer_boolean(z, trail.literals[i] >> 1)
    go_back(trail, depth)


cdef bint satisfy(Learner* z, const i32* booleans, i64 n) noexcept nogil:
    """Seeks a `solution` for these Booleans, which no open clause may join to others.

    Literals that it proves stay on the trail. It also returns False when it has to halt.
    """
    cdef Clauses* c = &z.clauses
    cdef Trail* trail = &c.trail
    cdef i32 conflict, place, boolean, base = trail.depth
    cdef i64 i, done = 0, n_conflicts = 0, next_restart = CONFLICTS_PER_RESTART
    cdef bint is_found = False
    z.n_searches += 1
    c.effort.work += 3 * n
    while not is_found:
        conflict = propagate(c)
        if conflict == NO_CONFLICT:
            if must_halt(&c.effort):
                break
            boolean = -1  # until the first conflict, any order will do
            while boolean < 0 and (done < n or z.heap.size):
                boolean, done = booleans[done] if done < n else most_active(z), done + 1
                boolean = -1 if trail.truth[2 * boolean] else boolean
            is_found = boolean < 0
            if not is_found:
                decide(trail, 2 * boolean + trail.phase[boolean])
            continue
        if trail.depth == base:
            break
        if n_conflicts == 0:
            for i in range(n):
                z.wanted_by[booleans[i]] = z.n_searches
                if i >= done:
                    offer_boolean(z, booleans[i])
            done = n
            c.effort.work += 8 * n
        place, n_conflicts = learn(z, conflict), n_conflicts + 1
        if c.effort.out_of_room:
            break
        reopen(z, base if place == DECIDED else max(base, trail.level[z.learnt[1] >> 1]))
        make_true(trail, z.learnt[0], place)
        if place == DECIDED:
            trail.level[z.learnt[0] >> 1] = 0  # so that no later conflict seeks its reason
        if n_conflicts >= next_restart:
            next_restart += CONFLICTS_PER_RESTART + n_conflicts // 8
            reopen(z, base)
        if z.n_conflicts >= z.next_cleaning:
            forget_idle_clauses(z)
    for i in range(n if is_found else 0):
        z.solution[booleans[i]] = trail.truth[2 * booleans[i]] < 0
    for i in range(z.heap.size):
        z.heap.place[z.heap.items[i]] = -1
    z.heap.size = 0
    go_back(trail, base)
    return is_found

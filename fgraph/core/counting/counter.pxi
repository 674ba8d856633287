# Weighted model counting: search that splits into pieces, and counts each piece only once.
#
#   count(piece) = sum over the two literals of one of its Booleans of
#                  the weights of what that literal forces * product of count(smaller piece)
#
# A piece is entered only once it and its siblings are known to have a solution. So learnt clauses
# cannot lower the count of one piece because another has none, and every cached count is final: a
# search that halts can start again from the top.
#
# Following only one random branch of each large piece gives an unbiased estimate instead.
#
# Needs: base/lists, base/random, counting/cache, counting/circuit, counting/clauses,
#   counting/pieces, counting/satisfy

from libc.math cimport INFINITY, exp, log, log1p
from libc.stdint cimport int8_t, uint64_t

from fgraph.core.types cimport i32, i64

cdef enum:
    MOST_DECISIONS = 2000  # on one path, each of which takes room on the call stack
    MOST_ITEMS = 1 << 29
    CLAUSES_PER_CONFLICT = 10  # what a recent conflict is worth when a Boolean is chosen

cdef double LOG_COUNT_PER_BOOLEAN = 0.15  # a guess, which affects only the variance of estimates


cdef struct Counter:
    Learner learner
    Splitter splitter
    Cache cache
    Circuit circuit
    const double* weight  # per literal, as a log; then per Boolean, of its two literals together
    const double* clause_weight  # per long clause: what it adds to the log if it is broken
    Lists weighted_clauses_of  # per literal
    const i32* rank  # per Boolean; the lowest are decided first
    Piece* pieces  # a stack
    i64 n_pieces
    IntList items  # a stack of the branches that are being built
    bint keeps_circuit
    i64 most_bytes
    i64 n_decisions
    i64 largest_counted  # larger pieces are estimated
    uint64_t random


cdef inline void add_item(Counter* z, i32 item) noexcept nogil:
    if z.keeps_circuit:
        push(&z.items, item, &z.learner.clauses.effort.out_of_room)


cdef double weight_of_literal(Counter* z, i32 literal) noexcept nogil:
    """With the weighted clauses that it helps to break, and that this split has not yet met."""
    cdef Splitter* s = &z.splitter
    cdef const int8_t* truth = z.learner.clauses.trail.truth
    cdef const i64* start = z.weighted_clauses_of.start + (literal ^ 1)
    cdef double total = z.weight[literal]
    cdef i64 i, k, clause
    for i in range(start[0], start[1]):
        clause = z.weighted_clauses_of.items[i]
        k = s.long_clauses.start[clause]
        while k < s.long_clauses.start[clause + 1] and truth[s.long_clauses.items[k]] < 0:
            k += 1
        if k == s.long_clauses.start[clause + 1] and s.met_by[clause] != s.n_splits:
            s.met_by[clause], total = s.n_splits, total + z.clause_weight[clause]
    z.learner.clauses.effort.work += 6 * (start[1] - start[0])
    return total


cdef double split(Counter* z, const Piece* whole) noexcept nogil:
    """Stacks the pieces that need counting, and returns the log count of everything else."""
    cdef Splitter* s = &z.splitter
    cdef Clauses* c = &z.learner.clauses
    cdef const Known* known
    cdef Piece* piece
    cdef double total = 0
    cdef i32 boolean, literal
    cdef i64 i
    begin_split(s, c, whole)
    for i in range(whole.start, whole.start if c.effort.out_of_room else whole.start + whole.size):
        boolean, piece = s.members.items[i], &z.pieces[z.n_pieces]
        if c.trail.truth[2 * boolean]:
            literal = 2 * boolean + (c.trail.truth[2 * boolean] < 0)
            total += weight_of_literal(z, literal)
            add_item(z, 4 * literal + LITERAL)
        elif not take_unreached(s, boolean):
            continue
        elif not grow_piece(s, c, boolean, piece):
            total += z.weight[2 * c.n + boolean]
            add_item(z, 4 * boolean + UNBOUND)
        else:
            known = slot_of(&z.cache, piece.key.low, piece.key.high)
            c.effort.work += 60
            if known.low:
                total += known.log_count
                add_item(z, 4 * known.node + NODE)
            else:
                z.n_pieces, s.members.size = z.n_pieces + 1, s.members.size + piece.size
    return total


cdef double count_rest(Counter* z, const Piece* whole, bint has_solution) noexcept nogil:
    """Counts what a decision has left of a piece, and leaves its branch on the stack of items."""
    cdef IntList* members = &z.splitter.members
    cdef Clauses* c = &z.learner.clauses
    cdef i64 i, n_assigned, first_piece = z.n_pieces, first_member = members.size
    cdef i64 branch = z.items.size
    cdef double total
    cdef i32 node
    while True:
        z.n_pieces, members.size, z.items.size = first_piece, first_member, branch
        for i in range(FIRST_ITEM):
            add_item(z, 0)
        total, n_assigned = split(z, whole), c.trail.size
        if has_solution or z.n_pieces == first_piece:
            break
        if not satisfy(&z.learner, members.items + first_member, members.size - first_member):
            total = -INFINITY
        if c.trail.size == n_assigned or total == -INFINITY:  # else it has proved more literals
            break
    for i in range(first_piece, z.n_pieces):
        if total > -INFINITY:
            total += count_piece(z, &z.pieces[i], &node)
            add_item(z, 4 * node + NODE)
    z.n_pieces, members.size = first_piece, first_member
    if total == -INFINITY or c.effort.out_of_room:
        z.items.size = branch
        return -INFINITY
    if z.keeps_circuit:
        z.items.items[branch + N_ITEMS] = z.items.size - branch - FIRST_ITEM
        set_share(z.items.items + branch, 1)
    return total


cdef i32 choose_boolean(Counter* z, const Piece* piece) noexcept nogil:
    """Of those with the lowest rank, the one in most open clauses and recent conflicts."""
    cdef const i32* members = z.splitter.members.items + piece.start
    cdef i32 i, lowest = z.rank[members[0]], best = -1
    cdef double score, best_score = -1, scale = CLAUSES_PER_CONFLICT / z.learner.bump
    for i in range(piece.size):
        lowest = min(lowest, z.rank[members[i]])
    for i in range(piece.size):
        if z.rank[members[i]] == lowest:
            score = open_clauses(&z.splitter, &z.learner.clauses, members[i])
            score += scale * z.learner.activity[members[i]]
            if score > best_score or score == best_score and members[i] < best:
                best, best_score = members[i], score
    return best


cdef double count_branch(
    Counter* z, const Piece* piece, i32 literal, bint has_solution
) noexcept nogil:
    cdef Trail* trail = &z.learner.clauses.trail
    cdef double total = -INFINITY
    cdef i32 depth = trail.depth
    z.n_decisions += 1
    if assume(&z.learner, literal):
        total = count_rest(z, piece, has_solution)
    go_back(trail, depth)
    return total


cdef i32 close_node(Counter* z, i64 first_item) noexcept nogil:
    """Moves the branches from the stack of items into the circuit."""
    cdef Circuit* circuit = &z.circuit
    cdef bint* out_of_room = &z.learner.clauses.effort.out_of_room
    cdef i64 i
    if z.keeps_circuit:
        for i in range(first_item, z.items.size):
            push(&circuit.branches, z.items.items[i], out_of_room)
        push(&circuit.node_start, circuit.branches.size, out_of_room)
        z.items.size = first_item
    out_of_room[0] |= circuit.branches.size > MOST_ITEMS or z.most_bytes < (
        3 * <i64>sizeof(Known) * z.cache.capacity + 8 * circuit.branches.size
    )
    return circuit.node_start.size - 2


cdef double promise_of(Counter* z, const Piece* piece, i32 literal, bint is_known) noexcept nogil:
    """A guess at a branch's log count, up to a constant. It is -inf only if the count is."""
    cdef Trail* trail = &z.learner.clauses.trail
    cdef const i32* members = z.splitter.members.items + piece.start
    cdef double promise = -INFINITY
    cdef i32 i, own, depth = trail.depth
    if assume(&z.learner, literal) and (is_known or satisfy(&z.learner, members, piece.size)):
        promise = 0
        z.splitter.n_splits += 1
        for i in range(trail.level_start[depth], trail.size):
            own = trail.literals[i]
            promise += weight_of_literal(z, own) - LOG_COUNT_PER_BOOLEAN
            promise -= max(z.weight[own], z.weight[own ^ 1])
    go_back(trail, depth)
    return promise


cdef double estimate_piece(Counter* z, const Piece* piece, i32 literal, i32* node) noexcept nogil:
    """Follows one branch that has a solution, and divides its count by the chance of taking it."""
    cdef i64 first_item = z.items.size
    cdef double first = promise_of(z, piece, literal, is_known=True)
    cdef double second = promise_of(z, piece, literal ^ 1, is_known=False)
    cdef bint has_choice = second > -INFINITY
    cdef double chance = min(max(1 / (1 + exp(second - first)), 0.03), 0.97) if has_choice else 1
    cdef bint is_other = random_unit(&z.random) >= chance
    cdef double total = count_branch(z, piece, literal ^ is_other, is_other == has_choice)
    node[0] = close_node(z, first_item)
    return total - log(1 - chance if is_other else chance)


cdef double count_piece(Counter* z, const Piece* piece, i32* node) noexcept nogil:
    """The piece has a `solution`, so its count is -inf only if the search has halted."""
    cdef Effort* effort = &z.learner.clauses.effort
    cdef i32 boolean = choose_boolean(z, piece)
    cdef i32 literal = 2 * boolean + z.learner.solution[boolean]
    cdef i64 first_item = z.items.size
    node[0] = 0
    effort.out_of_room |= z.learner.clauses.trail.depth > MOST_DECISIONS
    if must_halt(effort):
        return -INFINITY
    if piece.size > z.largest_counted:
        return estimate_piece(z, piece, literal, node)
    cdef double first = count_branch(z, piece, literal, has_solution=True)
    if first == -INFINITY:
        return first
    cdef i64 second_item = z.items.size
    cdef double second = count_branch(z, piece, literal ^ 1, has_solution=False)
    if effort.is_halted or effort.out_of_room:
        return -INFINITY
    cdef double total = max(first, second) + log1p(exp(min(first, second) - max(first, second)))
    if z.keeps_circuit and second > -INFINITY:
        set_share(z.items.items + first_item, exp(first - total))
        set_share(z.items.items + second_item, exp(second - total))
    node[0] = close_node(z, first_item)
    effort.out_of_room |= not remember(&z.cache, piece.key, node[0], total)
    return total

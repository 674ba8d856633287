# Turns max-sum messages into one assignment. Variables are fixed one at a time, each next to one
# already fixed and given all that are, so ties break consistently; on a forest this is
# backtracking.
#
# Needs: base/rows, base/scoring, base/simd, base/thresholds, passing/beliefs,
#   passing/kinds/logical, passing/state, passing/tiles, passing/update

from fgraph.core.types cimport (
    AUTOMATON, CUSTOM, LINEAR, RULE, SEND_TO_ALL, SEND_TO_SLOT, TABLE, UNDECIDED, Group, Layout,
    Slot, Structure, distance_score, edge_on_axis, group_of, has_trait, i32, i64, node_of,
)


cdef inline void add_row(vec* scores, const real* row, i64 n_states) noexcept nogil:
    cdef i64 k
    for k in range(n_vectors(n_states, NARROW)):
        scores[k] = scores[k] + load(row + k * LANES)


cdef inline void add_pair_given(
    const Run* run, vec* scores, const Slot* slot, i64 index, i64 other_state
) noexcept nogil:
    cdef const Group* group = &run.layout.groups[slot.group]
    cdef const real* table = run.tables.logs + run.setup.index.node_start[group.first_node + index]
    cdef vec cost, distance
    cdef i64 k
    if group.code != TABLE:
        for k in range(n_vectors(slot.n_states, NARROW)):
            distance = absolute(lane_numbers() + splat(k * LANES - other_state))
            if group.code != LINEAR:
                distance = distance * distance
            cost = smaller(distance, splat(group.reach))
            scores[k] = scores[k] - where_less(splat(0), cost, splat(table[0]) * cost, splat(0))
    elif slot.axis == 1:
        add_row(scores, table + other_state * slot.n_states, slot.n_states)
    else:
        for k in range(slot.n_states):
            (<real*>scores)[k] += table[k * slot.after + other_state]


cdef bint messages_given(
    Run* run, Worker* worker, Tile* tile, i32 edge, bint to_edge
) noexcept nogil:
    """Recomputes a node's max-sum messages with its decided variables held fixed.

    Returns whether they are in the wide form.
    """
    cdef const Layout* layout = run.layout
    cdef i64 axis, k, state, n_states, slot = layout.edge_slot[edge]
    cdef vec* cavity
    aim_tile(tile, layout, slot, SEND_TO_SLOT if to_edge else SEND_TO_ALL)
    cdef bint wide = must_be_wide(tile.group)
    cdef double* custom = NULL
    fill_tile(tile, run, &edge, layout.slots[slot].first_edge, 1, wide)
    for axis in range(tile.group.arity):
        if axis == tile.only:
            continue
        state = run.best.latest[layout.edge_variable[edge_on_axis(layout, edge, axis)]]
        n_states = tile.slots[axis].n_states
        if state == UNDECIDED:
            load_cavity(run, worker, tile, axis, n_states, wide, WITH_OWN, LOGS, ONE_ROW)
            continue
        cavity = worker.cavity + states_at(&tile.slots[axis], wide)
        for k in range(n_vectors(n_states, wide)):
            cavity[k] = splat(-INFINITY)
        (<real*>cavity)[state * (LANES if wide else 1)] = 0
    if tile.group.code == CUSTOM:
        custom = ask_custom_factor(run, worker, tile, NULL, 0, 1, WITHOUT_OWN)
        worker.custom = custom
    if not run.setup.watch.stopped:
        raw_messages(run, worker, tile, wide, MAX)
    free(custom)
    return wide


cdef void add_node_given(Run* run, Worker* worker, vec* scores, i32 edge) noexcept nogil:
    cdef const Slot* slot = &run.layout.slots[run.layout.edge_slot[edge]]
    cdef Tile tile
    cdef bint wide = messages_given(run, worker, &tile, edge, to_edge=True)
    cdef const real* message = <real*>(worker.out + states_at(slot, wide))
    cdef i64 k
    for k in range(slot.n_states):
        (<real*>scores)[k] += message[k * (LANES if wide else 1)]


cdef inline bint is_traced(const Run* run, const Group* group) noexcept nogil:
    """Whether a node's variables are decided all at once, as one by one would be quadratic.

    On a loopy graph that overlooks their other neighbours, so it is kept for very long nodes.
    A custom node can decide its binary variables if it has a cap, and does so past that many.
    """
    if group.code == CUSTOM:
        return 0 < group.cap < group.arity
    return has_trait(group.code, AUTOMATON) and group.arity > (
        thresholds.longest_untraced if run.setup.passes == NULL
        else thresholds.longest_untraced_in_forest
    )


cdef void trace_node(Run* run, Worker* worker, i32 edge) noexcept nogil:
    cdef Tile tile
    cdef i64 axis, v, reached = 0
    cdef vec* message
    messages_given(run, worker, &tile, edge, to_edge=False)
    for axis in range(0 if run.setup.watch.stopped else tile.group.arity):
        v = run.layout.edge_variable[edge_on_axis(run.layout, edge, axis)]
        if tile.group.code == CUSTOM:
            if run.best.latest[v] == UNDECIDED:
                message = worker.out + states_at(&tile.slots[axis], NARROW)
                run.best.latest[v] = best_state(message, 2)
            continue
        if run.best.latest[v] == UNDECIDED:
            run.best.latest[v] = best_step(tile.group, worker.suffix, worker.cavity, axis, reached)
        reached = after_step(tile.group, reached, run.best.latest[v])


cdef inline bint has_decided_variable(const Run* run, i64 edge, i64 arity) noexcept nogil:
    cdef const i32* states = run.best.latest
    cdef i64 axis
    for axis in range(arity):
        if states[run.layout.edge_variable[edge_on_axis(run.layout, edge, axis)]] != UNDECIDED:
            return True
    return False


cdef inline i64 best_state(vec* scores, i64 n_states) noexcept nogil:
    """The first state with the highest score."""
    cdef i64 k, n = n_vectors(n_states, NARROW)
    pad(scores, n_states, -INFINITY, NARROW)
    cdef vec peak = total_of(scores, n, NARROW, MAX), first = splat(n_states)
    for k in range(n):
        first = smaller(
            first, where_less(scores[k], peak, first, lane_numbers() + splat(k * LANES))
        )
    return <i64>(-max_of_lanes(-first))


cdef inline i32 decide(Run* run, Worker* worker, i64 v) noexcept nogil:
    cdef const Layout* layout = run.layout
    cdef const i64* start = layout.structure.state_start + v
    cdef const Slot* slot
    cdef const Group* group
    cdef vec* scores = worker.weight
    cdef i64 i, edge, other, state, n_states = start[1] - start[0]
    for i in range(n_vectors(n_states, NARROW)):
        scores[i] = load(run.arrays.priors + start[0] + i * LANES)
    if n_states == 2 and min(
        run.arrays.priors[start[0]], run.arrays.priors[start[0] + 1]
    ) == -INFINITY:
        return run.arrays.priors[start[0]] == -INFINITY  # observed, so its nodes can be spared
    for i in range(layout.adjacent_start[v], layout.adjacent_start[v + 1]):
        edge = layout.adjacent_edge[i]
        slot = &layout.slots[layout.edge_slot[edge]]
        group = &layout.groups[slot.group]
        if group.arity == 2 and not has_trait(group.code, RULE):
            other = layout.edge_variable[edge + (1 - 2 * slot.axis) * group.n_nodes]
            state = run.best.latest[other]
            if state != UNDECIDED:
                add_pair_given(run, scores, slot, edge - slot.first_edge, state)
                continue
        elif has_decided_variable(run, edge, group.arity):
            add_node_given(run, worker, scores, edge)
            continue
        add_row(scores, run.arrays.messages + layout.adjacent_message[i], n_states)
    state = best_state(scores, n_states)
    if run.guards.has_zeros and (<real*>scores)[state] == -INFINITY:  # a dead end; keep evidence
        load_rows(scores, run.arrays.priors, start, n_states, NARROW, -INFINITY)
        state = best_state(scores, n_states)
    return state


cdef inline void prefetch_undecided(const Run* run, i64 v) noexcept nogil:
    cdef const Layout* layout = run.layout
    cdef i64 i, n_states = min(layout.structure.n_states[v], 256), first = layout.adjacent_start[v]
    prefetch_row(run.arrays.priors + layout.structure.state_start[v], n_states)
    for i in range(first, min(layout.adjacent_start[v + 1], first + 8)):
        if not has_decided_variable(run, layout.adjacent_edge[i], 1):  # else it goes unread
            prefetch_row(run.arrays.messages + layout.adjacent_message[i], n_states)


cdef void decode(Run* run) noexcept nogil:
    cdef const Structure* s = &run.layout.structure
    cdef const i32* start = run.layout.adjacent_start
    cdef i64 i, j, v, edge
    memset(run.best.latest, UNDECIDED, s.n_variables * sizeof(i32))
    for i in range(s.n_variables):
        v = run.setup.traversal.order[i]
        if run.route.prefetches and s.n_states[v] > 4 and i + LOOK_AHEAD < s.n_variables:
            prefetch_undecided(run, run.setup.traversal.order[i + LOOK_AHEAD])
        if run.best.latest[v] == UNDECIDED:
            run.best.latest[v] = decide(run, own_worker(run), v)
        for j in range(start[v], start[v + 1] if run.layout.has_logic else 0):
            edge = run.layout.adjacent_edge[j]
            if is_traced(run, group_of(run.layout, edge)):
                if run.setup.traversal.anchor[node_of(run.layout, edge)] == edge:
                    trace_node(run, own_worker(run), edge)
        if i % 64 == 0 and should_stop(
            run, run.threads.first, 64 * run.layout.work // s.n_variables
        ):
            return


cdef inline double node_score(const Run* run, i64 edge, const i32* states) noexcept nogil:
    """From the working tables, so up to a constant. A custom node scores 0."""
    cdef const Layout* layout = run.layout
    cdef const Group* group = group_of(layout, edge)
    cdef const Slot* slots = &layout.slots[group.first_slot]
    cdef i64 axis, node = node_of(layout, edge)
    cdef const i32* variable = layout.edge_variable + slots.first_edge + node - group.first_node
    cdef const real* table = run.tables.logs + run.setup.index.node_start[node]
    if has_trait(group.code, RULE):
        return factor_score(&layout.structure, &run.input.values, layout.node_factor[node], states)
    if group.code != TABLE:
        return distance_score(
            group.code, group.cap, table[0], states[variable[0]] - states[variable[group.n_nodes]]
        )
    for axis in range(group.arity):
        table += slots[axis].after * states[variable[axis * group.n_nodes]]
    return table[0]


cdef void take_peaks(Run* run) noexcept nogil:
    """Each variable's best state on its own, as a channel decoder reads them."""
    cdef const i64* start = run.layout.structure.state_start
    cdef const real* belief
    cdef i64 v, k, best
    for v in range(run.layout.structure.n_variables):
        belief, best = run.arrays.beliefs + start[v], 0
        for k in range(1, start[v + 1] - start[v]):
            best += (k - best) * (belief[k] > belief[best])
        run.best.latest[v] = best


cdef bint peaks_are_feasible(Run* run) noexcept nogil:
    cdef const Layout* layout = run.layout
    cdef const Group* group
    cdef i64 i, g, first
    take_peaks(run)
    for g in range(layout.n_groups):  # which usually ends at once
        group = &layout.groups[g]
        first = layout.slots[group.first_slot].first_edge
        for i in range(first, first + group.n_nodes):
            if node_score(run, i, run.best.latest) == -INFINITY:
                return False
    return not layout.has_custom or run.setup.is_custom_possible(run.setup.custom, run.best.latest)

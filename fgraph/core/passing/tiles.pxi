# Gathers the nodes of a step into tiles, and sends their messages.
#
# A wide tile has up to LANES nodes of one group, one in each lane. A narrow tile has one node,
# whose states lie along the lanes. Wide suits small tables, and narrow large or lone ones.
#
# Needs: base/rows, base/simd, base/thresholds, passing/state, passing/update

from libc.stdlib cimport free, malloc

from fgraph.core.types cimport (
    CUSTOM, LOGICAL, RULE, SEND_TO_ALL, SEND_TO_SLOT, Group, Layout, Slot, has_trait, i32, i64,
)


cdef inline void prefetch_tile(
    const Run* run, const Tile* tile, const i32* edges, i64 first_edge, i64 count
) noexcept nogil:
    """The rows of a tile are read interleaved, which the processor cannot foresee."""
    cdef const Slot* slot
    cdef const real* tables = run.tables.logs if run.tables.exps == NULL else run.tables.exps
    cdef const i64* node_start = run.setup.index.node_start + tile.group.first_node
    cdef i64 axis, lane, index
    for lane in range(0 if tile.shares_table else count):
        prefetch_row(tables + node_start[edges[lane] - first_edge], tile.group.n_values)
    for axis in range(tile.group.arity):
        slot = &tile.slots[axis]
        for lane in range(count):
            index = edges[lane] - first_edge
            prefetch_row(
                run.arrays.messages + slot.first_message + index * slot.n_states, slot.n_states
            )
            if axis != tile.only:
                prefetch_row(
                    run.arrays.beliefs + run.layout.edge_states[slot.first_edge + index],
                    slot.n_states,
                )


cdef inline bint must_be_wide(const Group* group) noexcept nogil:
    return has_trait(group.code, LOGICAL)


cdef inline bint can_be_wide(const Group* group) noexcept nogil:
    if has_trait(group.code, RULE):
        return must_be_wide(group)
    return group.states <= thresholds.largest_wide_states and (
        group.suffixes <= thresholds.largest_wide_suffixes
    )


cdef inline bint repays_lanes(const Group* group, i64 count) noexcept nogil:
    """A wide update costs all lanes' arithmetic; a narrow one its own, plus a fixed overhead."""
    return count >= thresholds.fewest_wide_nodes and can_be_wide(group) and (
        count * (thresholds.narrow_overhead * LANES + 2 * group.work) > LANES * group.work
    )


cdef inline void aim_tile(Tile* tile, const Layout* layout, i64 slot, int operation) noexcept nogil:
    cdef i64 axis = layout.slots[slot].axis
    tile.group = &layout.groups[layout.slots[slot].group]
    tile.slots = &layout.slots[tile.group.first_slot]
    tile.only = tile.skipped = -1
    if operation == SEND_TO_SLOT:
        tile.only = axis
    elif operation != SEND_TO_ALL and tile.group.arity == 2:
        tile.only = 1 - axis
    elif operation != SEND_TO_ALL:
        tile.skipped = axis


cdef inline void fill_tile(
    Tile* tile, const Run* run, const i32* edges, i64 first_edge, int count, bint wide
) noexcept nogil:
    cdef const i64* node_start = run.setup.index.node_start + tile.group.first_node
    cdef i64 differs = 0
    cdef int lane
    for lane in range(LANES if wide else 1):
        tile.index[lane] = edges[min(lane, count - 1)] - first_edge
        tile.table_start[lane] = node_start[tile.index[lane]]
        differs |= tile.table_start[lane] ^ tile.table_start[0]
    tile.count, tile.shares_table = count, differs == 0


cdef double* ask_custom_factor(
    const Run* run, Worker* worker, Tile* tile, const i32* edges, i64 first_edge, i64 n,
    bint has_message,
) noexcept nogil:
    """Returns a row of messages per node, to be freed. Without `edges`, the tile is ready, and if
    it sends to all, its messages are to allow only the node's best assignment."""
    cdef bint decides = edges == NULL and tile.only < 0
    cdef i64 i, axis, k, size = tile.group.states
    cdef double* rows = <double*>malloc(n * (size * sizeof(double) + sizeof(i32)))
    cdef i32* factors = <i32*>(rows + n * size)
    cdef const Slot* slot
    cdef const real* cavity
    for i in range(n if rows != NULL else 0):
        if edges != NULL:
            fill_tile(tile, run, edges + i, first_edge, 1, NARROW)
        factors[i] = run.layout.node_factor[tile.group.first_node + tile.index[0]]
        for axis in range(tile.group.arity):
            slot = &tile.slots[axis]
            if edges != NULL and axis != tile.only:
                load_cavity(
                    run, worker, tile, axis, slot.n_states, NARROW, has_message, LOGS, ONE_ROW
                )
            cavity = <const real*>(worker.cavity + states_at(slot, NARROW))
            for k in range(slot.n_states):
                rows[i * size + slot.states_before + k] = 0 if axis == tile.only else cavity[k]
    run.setup.custom_messages(run.setup.custom, factors, n, rows, decides)
    return rows


cdef void send(
    Run* run, int thread, int operation, i64 slot, const i32* edges, i64 n, int purpose
) noexcept nogil:
    """Updates the messages of the nodes of `edges`, which all belong to `slot`."""
    cdef Worker* worker = &run.threads.workers[thread]
    cdef Tile tile
    aim_tile(&tile, run.layout, slot, operation)
    cdef const Group* group = tile.group
    cdef i64 i = 0, lane, count, first_edge = run.layout.slots[slot].first_edge
    cdef vec change = splat(0)
    cdef bint wide
    cdef double* custom = NULL
    if group.code == CUSTOM:
        custom = ask_custom_factor(run, worker, &tile, edges, first_edge, n, purpose != COLLECT)
        worker.custom = custom
    while i < n and not should_stop(run, thread, LANES * group.work):
        count = min(n - i, <i64>LANES)
        wide = must_be_wide(group) or repays_lanes(group, count)
        if wide:
            fill_tile(&tile, run, edges + i, first_edge, count, WIDE)
            wide = tile.shares_table or must_be_wide(group) or (
                group.n_values <= thresholds.largest_lane_table
            )
        if wide and (run.route.prefetches and group.states > 4 * group.arity or purpose == PROPOSE):
            prefetch_tile(run, &tile, edges + i + count, first_edge, min(n - i - count, count))
        if wide and group.is_binary:
            change = larger(change, send_tile_in_form(run, worker, &tile, purpose, 2, WIDE))
        elif wide:
            change = larger(change, send_tile_in_form(run, worker, &tile, purpose, 0, WIDE))
        else:
            for lane in range(count):
                fill_tile(&tile, run, edges + i + lane, first_edge, 1, NARROW)
                change = larger(change, send_tile_in_form(run, worker, &tile, purpose, 0, NARROW))
        i += count
    free(custom)
    if purpose != PROPOSE and purpose != BETHE:
        worker.updates += n * n_targets(&tile)
        worker.residual = max(worker.residual, <double>max_of_lanes(change))

# Writes tables as clauses. A cube is a partial assignment on which a table is constant, and its
# clause says that the assignment does not hold.
#
# Cubes of zeros may overlap. The others are disjoint wherever the table is positive, and weigh
# their entry over the table's usual one, which itself needs no cube.
#
# Needs: base/lists

from libc.math cimport INFINITY
from libc.string cimport memset

from fgraph.core.types cimport Structure, i32, i64, u8

cdef enum:
    MOST_AXES = 64  # with more than one state, which no table can have
    FAR_BELOW_PEAK = 30  # such an entry is not taken as the usual one, lest it cost digits


cdef struct Axis:
    const i32* states  # those that are left
    const i32* literals  # for each of the variable's states, the one that says that it holds
    i64 size
    i64 stride


cdef struct Cubes:
    Axis axes[MOST_AXES]
    i64 rank[MOST_AXES]  # per axis: the cube's state among those left, or -1 for all of them
    i64 n_axes
    const double* table
    u8* is_covered  # per entry
    IntList literals
    IntList lengths
    IntList entries  # per cube: its factor, and where its entry is in the table
    i64 work
    bint out_of_memory


cdef bint sweep_cube(Cubes* z, i64 axis, i64 place, double entry, bint covers) noexcept nogil:
    """Whether the cube may stand for `entry`; or else marks it as covered."""
    if axis == z.n_axes:
        z.work += 4
        z.is_covered[place] |= covers and z.table[place] == entry
        return covers or z.table[place] == -INFINITY or (
            z.table[place] == entry and not z.is_covered[place]
        )
    cdef const Axis* own = &z.axes[axis]
    cdef i64 k, rank = z.rank[axis]
    for k in range(max(rank, 0), own.size if rank < 0 else rank + 1):
        if not sweep_cube(z, axis + 1, place + own.states[k] * own.stride, entry, covers):
            return False
    return True


cdef inline i64 aim_cube(Cubes* z, i64 number, i64 place) noexcept nogil:
    """Makes the cube one entry, by its number among those left, and returns its place."""
    cdef i64 axis
    for axis in range(z.n_axes):
        z.rank[axis], number = number % z.axes[axis].size, number // z.axes[axis].size
        place += z.axes[axis].states[z.rank[axis]] * z.axes[axis].stride
    z.work += 8 * z.n_axes
    return place


cdef double usual_entry(Cubes* z, i64 n_entries, i64 first) noexcept nogil:
    """The positive entry that is in the majority if there is one, by Boyer and Moore's vote."""
    cdef double entry, usual = 0, peak = -INFINITY
    cdef i64 number, lead = 0
    for number in range(n_entries):
        entry = z.table[aim_cube(z, number, first)]
        if entry > -INFINITY:
            usual, peak = usual if lead else entry, max(peak, entry)
            lead += 1 if entry == usual else -1
    return peak if lead == 0 or usual < peak - FAR_BELOW_PEAK else usual


cdef double cover_table(
    Cubes* z, const Structure* s, i64 f, const i32* size, const i32* state_map, const i32* literals
) noexcept nogil:
    """Adds the cubes of one factor's `table`, and returns its usual entry."""
    cdef i64 i, v, axis, rank, number, place, length, first = 0, stride = 1, n_entries = 1
    z.n_axes = 0
    for i in reversed(range(s.scope_start[f], s.scope_start[f + 1])):
        v = s.scope[i]
        if size[v] > 1:
            z.axes[z.n_axes] = Axis(
                state_map + s.state_start[v], literals + s.state_start[v], size[v], stride
            )
            z.n_axes, n_entries = z.n_axes + 1, n_entries * size[v]
        else:
            first += state_map[s.state_start[v]] * stride
        stride *= s.n_states[v]
    memset(z.is_covered, False, stride)
    cdef double usual = usual_entry(z, n_entries, first)
    for number in range(n_entries if usual > -INFINITY else 0):
        place, length = aim_cube(z, number, first), 0
        if z.table[place] == usual or z.is_covered[place]:
            continue
        for axis in range(z.n_axes):
            rank, z.rank[axis] = z.rank[axis], -1
            if not sweep_cube(z, 0, first, z.table[place], covers=False):
                z.rank[axis], length = rank, length + 1
                push(
                    &z.literals, z.axes[axis].literals[z.axes[axis].states[rank]] ^ 1,
                    &z.out_of_memory,
                )
        sweep_cube(z, 0, first, z.table[place], covers=True)
        push(&z.lengths, length, &z.out_of_memory)
        push(&z.entries, f, &z.out_of_memory)
        push(&z.entries, place, &z.out_of_memory)
    return usual

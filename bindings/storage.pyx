"""Array primitives for building graphs, with little fixed cost."""

from libc.string cimport memcpy

from fgraph.core.types cimport TABLE_KIND, Kind

import numpy as np

include "bindings/buffers.pxi"
include "fgraph/core/storage.pxi"

cdef enum:  # well within the limits that the general path checks
    QUICK_ARITY = 32
    QUICK_COUNT = 1 << 30

cdef dict FORMS = {
    "potentials": POTENTIALS, "log_potentials": LOG_POTENTIALS, "energies": ENERGIES
}


cdef class Column:
    """An array that only grows, so that a view of it never changes."""

    cdef cnp.ndarray buffer
    cdef i64 capacity
    cdef public i64 size

    def __init__(self, cnp.ndarray start):
        # With no room to spare, the first addition moves away from the borrowed array.
        self.buffer = start
        self.size = self.capacity = len(start)

    cdef make_room(self, i64 count):
        cdef cnp.ndarray larger
        if self.size + count > self.capacity:
            # Pages that are never touched cost nothing, so leave room after a large block too.
            larger = new_array(
                max(2 * self.size, (self.size + count) * 5 // 4, 128), cnp.PyArray_TYPE(self.buffer)
            )
            memcpy(larger.data, self.buffer.data, self.size * cnp.PyArray_ITEMSIZE(larger))
            self.buffer, self.capacity = larger, len(larger)

    def view(self):
        return self.buffer[:self.size]

    def reserve(self, i64 count):
        """The next `count` entries, which join the column once `size` is raised."""
        self.make_room(count)
        return self.buffer[self.size:self.size + count]

    def extend(self, i64 count):
        """Adds `count` entries and returns them to be filled."""
        added = self.reserve(count)
        self.size += count
        return added

    cpdef extend_by_steps(self, i64 count, i64 first, i64 step):
        cdef i64 i
        self.make_room(count)
        if cnp.PyArray_ITEMSIZE(self.buffer) == sizeof(i32):
            for i in range(count):
                (<i32*>self.buffer.data)[self.size + i] = first + i * step
        else:
            for i in range(count):
                (<i64*>self.buffer.data)[self.size + i] = first + i * step
        self.size += count

    cpdef append(self, i64 value):
        self.extend_by_steps(1, value, 0)


def append_table(builder, scope, cnp.ndarray table, str keyword):
    """Adds one factor to a `Builder` in about a microsecond, and returns its id.

    If anything is unusual or wrong it returns -1, and leaves the general path to deal with it.
    """
    cdef Column n_states = builder.n_states, data = builder.table_data, entries = builder.scope
    cdef Column kind = builder.kind, table_start = builder.table_start
    cdef dict id_of = builder.names.id_of
    cdef i64 ids[QUICK_ARITY]
    cdef i64 axis, other, arity = table.ndim, size = cnp.PyArray_SIZE(table)
    if not isinstance(scope, (list, tuple, cnp.ndarray)) or len(scope) != arity:
        return -1
    if arity > QUICK_ARITY or max(kind.size, entries.size) > QUICK_COUNT:
        return -1
    for axis, variable in enumerate(scope):
        if isinstance(variable, (str, tuple)):
            variable = id_of.get(variable, -1)
        elif type(variable) is not int and not isinstance(variable, np.integer):
            return -1
        if not 0 <= variable < n_states.size:
            return -1
        ids[axis] = variable
        if ints(n_states.buffer)[ids[axis]] != table.shape[axis]:
            return -1
        for other in range(axis):
            if ids[other] == ids[axis]:
                return -1
    data.make_room(size)
    if convert_to_logs(doubles(table), size, FORMS[keyword], doubles(data.buffer) + data.size) >= 0:
        return -1
    data.size += size
    (<Column>builder.table_of).append(table_start.size - 1)
    table_start.append(data.size)
    for axis in range(arity):
        entries.append(ids[axis])
    (<Column>builder.scope_start).append(entries.size)
    kind.append(TABLE_KIND)
    return kind.size - 1


def to_log_potentials(cnp.ndarray values, str keyword, out):
    """Returns the index of the first invalid value, or -1."""
    return convert_to_logs(doubles(values), cnp.PyArray_SIZE(values), FORMS[keyword], doubles(out))


def find_repeat(scope, arity):
    """The first factor that has a variable twice, and where in `scope` the second is; or -1, -1."""
    scope, arity = as_type(scope, cnp.NPY_INT64), as_type(arity, cnp.NPY_INT64)
    cdef i64 factor = -1
    seen = np.zeros(scope.max() + 1 if arity.max(initial=0) > SHORT_SCOPE else 0, np.int32)
    entry = first_repeat(longs(scope), longs(arity), len(arity), ints(seen), &factor)
    return factor, entry


def aligned(i64 size, i64 spare, dtype):
    """An empty array that starts on a cache line, with at least `spare` entries behind it."""
    cdef cnp.ndarray room = np.empty(size + spare + 16, dtype)
    cdef i64 first = (64 - <size_t>room.data % 64) % 64 // cnp.PyArray_ITEMSIZE(room)
    return room[first:first + size]


def starts(sizes):
    """Running totals of `sizes`, from 0 to their sum."""
    sizes = as_type(sizes, cnp.NPY_INT64)
    result = new_longs(len(sizes) + 1)
    running_totals(longs(sizes), len(sizes), longs(result))
    return result


def kind_array(tuple kinds):
    """The kinds as the records that kernels read, valid for as long as `kinds` lives."""
    result = new_records(len(kinds), sizeof(Kind))
    cdef Kind* out = <Kind*>records(result)
    cdef i64 i
    for i, kind in enumerate(kinds):
        out[i].code, out[i].cap, out[i].configurations = kind.code, kind.cap, NULL
        if isinstance(kind.detail, bytes):
            out[i].configurations = <const i32*><const char*>kind.detail
    return result


def take_ranges(cnp.ndarray data, first, sizes):
    """The given ranges of the last axis, end to end."""
    cdef i64 row, total = sizes.sum()
    cdef i64 item_size = cnp.PyArray_ITEMSIZE(data)
    first, sizes = as_type(first, cnp.NPY_INT64), as_type(sizes, cnp.NPY_INT64)
    data = np.ascontiguousarray(data)
    cdef cnp.ndarray result = np.empty((<object>data).shape[:data.ndim - 1] + (total,), data.dtype)
    for row in range(len(data) if data.ndim == 2 else 1):
        copy_ranges(
            data.data + row * row_stride(data) * item_size,
            item_size,
            longs(first),
            longs(sizes),
            len(sizes),
            result.data + row * total * item_size,
        )
    return result


def take_states(cnp.ndarray data, state_start, variables):
    """Each variable's stretch of the last axis, padded with zeros to the longest of them."""
    rows, shape = (<object>data).shape[:data.ndim - 1], variables.shape
    variables = as_type(variables, cnp.NPY_INT64)
    cdef const i64* start = longs(state_start)
    cdef const i64* ids = longs(variables)
    cdef i64 row, n = variables.size, item_size = cnp.PyArray_ITEMSIZE(data)
    cdef bint is_one_stretch = False
    cdef i64 most = longest_stretch(start, ids, n, &is_one_stretch)
    if is_one_stretch:
        return data[..., start[ids[0]]:start[ids[0]] + n * most].reshape(rows + shape + (most,))
    cdef cnp.ndarray result = np.zeros(rows + shape + (most,), data.dtype)
    data = np.ascontiguousarray(data)
    for row in range(len(data) if rows else 1):
        copy_stretches(
            data.data + row * row_stride(data) * item_size, item_size, start, ids, n, most,
            result.data + row * n * most * item_size,
        )
    return result


def add_stretches(out, target, data, start, weights, weight_of):
    """Adds `weights[row, weight_of[i]]` times the stretch of `data[row]` at `start[i]`.

    That goes to `out[target[i]]`, or if `out` has a row axis to `out[row, target[i]]`.
    """
    cdef double* sums = doubles(out)
    cdef const double* values = doubles(data)
    cdef const double* scales = doubles(weights)
    cdef const i64* targets = longs(target)
    cdef const i64* starts = longs(start)
    cdef const i64* scale_of = longs(weight_of)
    cdef i64 row, n_rows = len(data), n = len(start), size = out.shape[out.ndim - 1]
    cdef i64 out_stride = out.size // n_rows if out.ndim == 3 else 0
    cdef i64 stride = row_stride(data), n_scales = row_stride(weights)
    with nogil:
        for row in range(n_rows):
            add_weighted(
                sums + row * out_stride, targets, values + row * stride, starts,
                scales + row * n_scales, scale_of, n, size,
            )


def observe(cnp.ndarray allowed, state_start, variables, states):
    """Bans every other state of `variables`, from one row of `states` or one per row."""
    cdef i64 row
    variables, states = as_type(variables, cnp.NPY_INT32), as_type(states, cnp.NPY_INT32)
    cdef i64 n = len(variables), stride = n if len(states) > 1 else 0
    for row in range(len(allowed) if allowed.ndim == 2 else 1):
        ban_other_states(
            flags(allowed) + row * row_stride(allowed),
            longs(state_start),
            ints(variables),
            ints(states) + row * stride,
            n,
        )


def factorize(column):
    """A code per object (-1 for None and NaN), and the first row that has each code."""
    cdef list items = column.tolist(), first_rows = []
    cdef dict code_of = {}
    cdef i64 row
    result = new_ints(len(items))
    cdef i32* codes = ints(result)
    for row, item in enumerate(items):
        if item is None or (isinstance(item, (float, np.floating)) and item != item):
            codes[row] = -1
            continue
        if type(item) is str or type(item) is int:
            key = item
        else:  # True equals 1 but may name another state
            key = (type(item), item if type(item).__hash__ else row)
        code = code_of.get(key)
        if code is None:
            code = code_of[key] = len(first_rows)
            first_rows.append(row)
        codes[row] = code
    return result, first_rows

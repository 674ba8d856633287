"""Array primitives for building graphs, with little fixed cost."""

from libc.string cimport memcpy, memset

from fgraph.core.types cimport TABLE_KIND, Kind

import numpy as np

include "bindings/buffers.pxi"
include "fgraph/core/base/storage.pxi"

cdef enum:  # well within the limits that the general path checks
    QUICK_ARITY = 32
    QUICK_COUNT = 1 << 30
    QUICK_ENTRIES = 1 << 16

cdef enum:
    VERBATIM = -1  # beside the forms of a table
    SMALL_INTEGERS = 256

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


cdef i64 read_scope(builder, scope, i32* ids, i32* sizes) except -2:
    """Returns the arity, or -1 for anything unusual or wrong, which the general path deals with."""
    cdef Column n_states = builder.n_states
    cdef dict id_of = builder.names.id_of
    cdef i64 axis, other
    if not (isinstance(scope, (list, tuple)) or isinstance(scope, cnp.ndarray) and scope.ndim == 1):
        return -1
    if len(scope) > QUICK_ARITY:
        return -1
    if max((<Column>builder.kind).size, (<Column>builder.scope).size) > QUICK_COUNT:
        return -1
    for axis, variable in enumerate(scope):
        if isinstance(variable, (str, tuple)):
            variable = id_of.get(variable, -1)
        elif type(variable) is not int and not isinstance(variable, cnp.integer):
            return -1
        if not 0 <= variable < n_states.size:
            return -1
        ids[axis] = variable
        sizes[axis] = ints(n_states.buffer)[ids[axis]]
        for other in range(axis):
            if ids[other] == ids[axis]:
                return -1
    return len(scope)


cdef i64 append_factor(
    builder, const i32* ids, i64 arity, i64 kind, cnp.ndarray values, int form
) except -2:
    cdef Column data = builder.table_data, entries = builder.scope, kinds = builder.kind
    cdef Column table_start = builder.table_start
    cdef i64 axis, size = cnp.PyArray_SIZE(values)
    data.make_room(size)
    if form == VERBATIM:
        memcpy(doubles(data.buffer) + data.size, doubles(values), size * sizeof(double))
    elif convert_to_logs(doubles(values), size, form, doubles(data.buffer) + data.size) >= 0:
        return -1
    data.size += size
    (<Column>builder.table_of).append(table_start.size - 1)
    table_start.append(data.size)
    for axis in range(arity):
        entries.append(ids[axis])
    (<Column>builder.scope_start).append(entries.size)
    kinds.append(kind)
    return kinds.size - 1


def append_table(builder, scope, cnp.ndarray table, str keyword):
    """Adds one factor to a `Builder` in about a microsecond; returns its id, or -1 if it cannot."""
    cdef i32 ids[QUICK_ARITY]
    cdef i32 sizes[QUICK_ARITY]
    cdef i64 axis, arity = read_scope(builder, scope, ids, sizes)
    if arity != table.ndim:
        return -1
    for axis in range(arity):
        if sizes[axis] != table.shape[axis]:
            return -1
    return append_factor(builder, ids, arity, TABLE_KIND, table, FORMS[keyword])


def append_structured(builder, scope, encode, scopes_type):
    """The same for a structured factor."""
    cdef i32 ids[QUICK_ARITY]
    sizes, arities = new_ints(QUICK_ARITY), new_longs(1)
    cdef i64 arity = read_scope(builder, scope, ids, ints(sizes))
    if arity < 0:
        return -1
    longs(arities)[0] = arity
    kind, values, _ = encode(scopes_type((), arities, sizes[:arity]))
    number = builder.kinds.setdefault(kind, len(builder.kinds))
    return append_factor(builder, ids, arity, number, as_type(values, cnp.NPY_FLOAT64), VERBATIM)


cdef inline bint is_plain_number(value) noexcept:
    return type(value) is float or type(value) is int and -1e18 < value < 1e18


cdef double* copy_floats(values, const cnp.npy_intp* shape, int n_axes, double* out) noexcept:
    """Returns where the copy ends, or NULL if `values` are not numbers in lists of this shape."""
    if n_axes == 0:
        if not is_plain_number(values):
            return NULL
        out[0] = values
        return out + 1
    if type(values) is not list or len(<list>values) != shape[0]:
        return NULL
    for part in <list>values:
        out = copy_floats(part, shape + 1, n_axes - 1, out)
        if out == NULL:
            break
    return out


def plain_floats(values):
    """A small table given as nested lists of numbers, as an array; None for anything else."""
    cdef cnp.npy_intp shape[QUICK_ARITY]
    cdef i64 n_axes = 0, size = 1
    part = values
    while type(part) is list and part and n_axes < QUICK_ARITY and size <= QUICK_ENTRIES:
        shape[n_axes], size, n_axes = len(part), size * len(part), n_axes + 1
        part = (<list>part)[0]
    if not is_plain_number(part) or size > QUICK_ENTRIES:
        return None
    array = cnp.PyArray_EMPTY(n_axes, shape, cnp.NPY_FLOAT64, 0)
    return None if copy_floats(values, shape, n_axes, doubles(array)) == NULL else array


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


def aligned(i64 size, dtype):
    """An empty array that starts on a cache line."""
    cdef cnp.ndarray room = np.empty(size + 16, dtype)
    cdef i64 first = (64 - <size_t>room.data % 64) % 64 // cnp.PyArray_ITEMSIZE(room)
    return room[first:first + size]


def starts(sizes):
    """Running totals of `sizes`, from 0 to their sum."""
    sizes = as_type(sizes, cnp.NPY_INT64)
    result = new_longs(len(sizes) + 1)
    running_totals(longs(sizes), len(sizes), longs(result))
    return result


def table_sizes(scope_start, extents):
    """The product of each scope's extents, as floats, which cannot wrap around."""
    scope_start, extents = as_type(scope_start, cnp.NPY_INT64), as_type(extents, cnp.NPY_INT32)
    result = new_doubles(len(scope_start) - 1)
    multiply_ranges(ints(extents), longs(scope_start), len(result), doubles(result))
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


def factorize(cnp.ndarray column):
    """A code per entry (-1 for None and NaN), and the first row that has each code."""
    cdef list first_rows = []
    cdef dict code_of = {}
    cdef i64 row
    cdef i32 known[SMALL_INTEGERS]  # numbers are mostly these, and need no Python object then
    cdef bint is_small
    memset(known, -1, sizeof(known))
    result, is_numeric = new_ints(len(column)), column.dtype != object
    as_numbers = as_type(column, cnp.NPY_FLOAT64) if is_numeric else None
    cdef const double* numbers = doubles(as_numbers)
    cdef i32* codes = ints(result)
    for row in range(len(column)):
        is_small = numbers != NULL and 0 <= numbers[row] < SMALL_INTEGERS
        is_small = is_small and numbers[row] == <int>numbers[row]
        codes[row] = known[<int>numbers[row]] if is_small else -1
        if codes[row] >= 0 or (numbers != NULL and numbers[row] != numbers[row]):
            continue
        item = cnp.PyArray_GETITEM(column, cnp.PyArray_GETPTR1(column, row))
        if type(item) is str or type(item) is int:
            key = item
        elif item is None or (isinstance(item, (float, cnp.floating)) and item != item):
            continue
        else:  # True equals 1 but may name another state
            key = (type(item), item if type(item).__hash__ else row)
        code = code_of.get(key)
        if code is None:
            code = code_of[key] = len(first_rows)
            first_rows.append(row)
        codes[row] = code
        if is_small:
            known[<int>numbers[row]] = code
    return result, first_rows

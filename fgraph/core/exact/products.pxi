# The product of two tensors, summed over some of the axes that they share:
#
#   out[batch, row, column] = sum of left[batch, row, inner] * right[batch, column, inner]
#
# Each of the four roles stands for any number of axes, which lie anywhere in the tensors. A few
# axes of each role make up a tile that fits the cache. It is packed into matrices, multiplied by
# BLAS and unpacked, so no tensor is ever transposed whole.
#
# Needs: base/team

from libc.stdint cimport UINT64_MAX, uint64_t
from libc.string cimport memcpy

from fgraph.core.types cimport i64

cdef enum:
    OUT = 0
    LEFT = 1
    RIGHT = 2

cdef enum:  # a role is named by the tensor that lacks it
    INNER = 0
    COLUMN = 1
    ROW = 2
    BATCH = 3

cdef enum:
    MOST_PRODUCT_AXES = 96
    SMALL_TILE = 4096  # entries of each tensor, where copying takes most of the time
    LARGE_TILE = 16384  # where multiplying does
    SHORTEST_STRETCH = 32  # of memory that a tile should cover in one piece
    FEWEST_FOR_BLAS = 256  # multiplications that repay a call
    TASK_WORK = 500000

ctypedef void (*Gemm)(
    char*, char*, int*, int*, int*, double*, double*, int*, double*, int*, double*, double*, int*
) noexcept nogil


cdef struct ProductAxis:
    i64 size
    i64 stride[3]  # per tensor; 0 in one that lacks the axis
    i64 packed[3]  # the same within a packed tile
    int role
    bint is_in_tile


cdef struct Packing:  # a tile, as runs of entries that are adjacent both in the tensor and packed
    i64 size
    i64 run
    i64* sources
    i64* places


cdef struct Extremes:  # as bits, which order non-negative numbers as their values do
    uint64_t peak
    uint64_t below_least  # one less than the least that is not zero


cdef struct Product:
    ProductAxis axes[MOST_PRODUCT_AXES]
    i64 n_axes
    double* data[3]
    double scale[3]  # of the inputs
    i64 size[3]
    i64 whole[4]  # per role
    i64 extent[4]  # per role, within a tile
    int fastest  # the role that changes fastest in packed tiles
    Packing packing[3]
    ProductAxis* outer[MOST_PRODUCT_AXES]  # fastest first, which are the inner ones
    i64 n_outer
    i64 n_tiles  # of the output
    i64 tiles_per_task
    double* scratch
    i64 scratch_size  # per thread
    Extremes extremes[MAX_THREADS]
    Gemm gemm
    Watch* watch


cdef inline i64 tile_size(const Product* p, int tensor) noexcept nogil:
    return p.extent[0] * p.extent[1] * p.extent[2] * p.extent[3] // p.extent[tensor]


cdef ProductAxis* next_axis(Product* p, int tensor, i64 stride) noexcept nogil:
    """The tensor's axis with this stride."""
    cdef i64 i
    for i in range(p.n_axes):
        if p.axes[i].stride[tensor] == stride:
            return &p.axes[i]
    return NULL


cdef bint take_axis(Product* p, ProductAxis* axis, i64 room) noexcept nogil:
    """A matrix needs at least one axis for each side, however long."""
    cdef int tensor
    cdef bint is_needed = p.extent[axis.role] == 1 and (
        axis.role != BATCH or tile_size(p, BATCH) < SHORTEST_STRETCH
    )
    for tensor in range(3):
        if axis.stride[tensor] and tile_size(p, tensor) * axis.size > room and not is_needed:
            return False
    axis.is_in_tile, p.extent[axis.role] = True, p.extent[axis.role] * axis.size
    return True


cdef bint widen(Product* p, int role, i64 room) noexcept nogil:
    """Takes the role's fastest axis that is not yet in the tile."""
    cdef i64 i
    for i in reversed(range(p.n_axes)):
        if p.axes[i].role == role and not p.axes[i].is_in_tile:
            return take_axis(p, &p.axes[i], room)
    return False


cdef void choose_tile(Product* p) noexcept nogil:
    """An input is packed again for each tile of the role that it lacks, so those grow first."""
    cdef ProductAxis* axis
    cdef int tensor, role, first
    cdef i64 stride, narrowest = min(p.whole[INNER], p.whole[ROW], p.whole[COLUMN])
    cdef i64 room = LARGE_TILE if narrowest >= 16 else SMALL_TILE
    cdef i64 largest = max(p.size[OUT], p.size[LEFT], p.size[RIGHT])
    for tensor in range(3):
        stride = 1
        while stride < min(p.size[tensor], SHORTEST_STRETCH * 4 * p.size[tensor] // largest):
            axis = next_axis(p, tensor, stride)
            if stride >= SHORTEST_STRETCH or not (axis.is_in_tile or take_axis(p, axis, room)):
                break
            stride *= axis.size
    while p.extent[INNER] < 64 and widen(p, INNER, room):
        pass
    while True:
        first = ROW if p.extent[ROW] <= p.extent[COLUMN] else COLUMN
        for role in range(4):
            if widen(p, first if role == 0 else 3 - first if role == 1 else 3 * (role - 2), room):
                break
        else:
            return


cdef void lay_out_tile(Product* p) noexcept nogil:
    """Rows are made the longer side. The packed strides follow from the fastest role."""
    cdef ProductAxis* axis
    cdef int[4] roles = [ROW, COLUMN, INNER, BATCH]
    cdef i64 i, j
    cdef int tensor
    if p.extent[COLUMN] > p.extent[ROW]:
        p.data[LEFT], p.data[RIGHT] = p.data[RIGHT], p.data[LEFT]
        p.scale[LEFT], p.scale[RIGHT] = p.scale[RIGHT], p.scale[LEFT]
        p.extent[ROW], p.extent[COLUMN] = p.extent[COLUMN], p.extent[ROW]
        for i in range(p.n_axes):
            axis = &p.axes[i]
            axis.stride[LEFT], axis.stride[RIGHT] = axis.stride[RIGHT], axis.stride[LEFT]
            axis.role = 3 - axis.role if axis.role == ROW or axis.role == COLUMN else axis.role
    if p.extent[ROW] * p.extent[COLUMN] * p.extent[INNER] < FEWEST_FOR_BLAS:
        roles[:] = [BATCH, ROW, COLUMN, INNER]
    elif p.extent[INNER] > 2 * p.extent[ROW]:
        roles[:] = [INNER, ROW, COLUMN, BATCH]
    p.fastest = roles[0]
    for tensor in range(3):
        p.packing[tensor].size = 1
        for j in range(4):
            for i in reversed(range(p.n_axes)):
                axis = &p.axes[i]
                if axis.is_in_tile and axis.role == roles[j] and axis.role != tensor:
                    axis.packed[tensor] = p.packing[tensor].size
                    p.packing[tensor].size *= axis.size
        p.packing[tensor].run = 1
        while True:
            axis = next_axis(p, tensor, p.packing[tensor].run)
            if axis == NULL or axis.packed[tensor] != axis.stride[tensor]:
                break
            p.packing[tensor].run *= axis.size


cdef void plan_product(Product* p) noexcept nogil:
    """Needs the axes' sizes and strides, slowest axis first. No axis has size 1."""
    cdef ProductAxis* axis
    cdef i64 i
    cdef int tensor
    for i in range(4):
        p.whole[i] = p.extent[i] = p.size[i % 3] = 1
    for i in range(p.n_axes):
        axis = &p.axes[i]
        axis.role, axis.is_in_tile = BATCH, False
        for tensor in range(3):
            axis.packed[tensor] = 0
            if axis.stride[tensor]:
                p.size[tensor] *= axis.size
            else:
                axis.role = tensor
        p.whole[axis.role] *= axis.size
    choose_tile(p)
    lay_out_tile(p)
    p.n_outer = 0
    for tensor in range(2):
        for i in reversed(range(p.n_axes)):
            if not p.axes[i].is_in_tile and (p.axes[i].role != INNER) == tensor:
                p.outer[p.n_outer], p.n_outer = &p.axes[i], p.n_outer + 1
    p.n_tiles = p.size[OUT] // p.packing[OUT].size
    p.tiles_per_task = n_chunks(TASK_WORK, p.packing[OUT].size * p.whole[INNER])
    p.scratch_size = p.packing[OUT].size + p.packing[LEFT].size + p.packing[RIGHT].size
    p.scratch_size = (p.scratch_size + 15) // 8 * 8


cdef void list_runs(Product* p, int tensor) noexcept nogil:
    """In the order in which they lie in the tensor."""
    cdef Packing* packing = &p.packing[tensor]
    cdef const ProductAxis* axis = next_axis(p, tensor, packing.run)
    cdef i64 j, k, n = 1
    packing.sources[0] = packing.places[0] = 0
    while axis != NULL:
        for k in range(1, axis.size if axis.is_in_tile else 1):
            for j in range(n):
                packing.sources[k * n + j] = packing.sources[j] + k * axis.stride[tensor]
                packing.places[k * n + j] = packing.places[j] + k * axis.packed[tensor]
        n *= axis.size if axis.is_in_tile else 1
        axis = next_axis(p, tensor, axis.stride[tensor] * axis.size)


cdef void pack(
    double* tile, const double* tensor, const Packing* packing, double scale
) noexcept nogil:
    cdef const double* source
    cdef double* place
    cdef i64 i, j, run = packing.run
    if run == 1:
        for i in range(packing.size):
            tile[packing.places[i]] = scale * tensor[packing.sources[i]]
        return
    for i in range(packing.size // run):
        source, place = tensor + packing.sources[i], tile + packing.places[i]
        for j in range(run):
            place[j] = scale * source[j]


cdef void unpack(
    double* tensor, const double* tile, const Packing* packing, Extremes* extremes
) noexcept nogil:
    cdef const uint64_t* source
    cdef uint64_t* place
    cdef uint64_t bits, peak = extremes.peak, least = extremes.below_least
    cdef i64 i, j, run = packing.run
    for i in range(packing.size // run):
        source, place = <uint64_t*>tile + packing.places[i], <uint64_t*>tensor + packing.sources[i]
        for j in range(run):
            bits = place[j] = source[j]
            peak, least = max(peak, bits), min(least, bits - 1)
    extremes.peak, extremes.below_least = peak, least


cdef void multiply_lanes(
    const Product* p, double* out, const double* left, const double* right, bint adds
) noexcept nogil:
    """For many tiny matrices, side by side."""
    cdef i64 i, row, column, inner, n = p.extent[BATCH]
    cdef const double* a
    cdef const double* b
    for column in range(p.extent[COLUMN]):
        for row in range(p.extent[ROW]):
            for inner in range(p.extent[INNER]):
                a = left + (inner * p.extent[ROW] + row) * n
                b = right + (inner * p.extent[COLUMN] + column) * n
                if adds or inner:
                    for i in range(n):
                        out[i] += a[i] * b[i]
                else:
                    for i in range(n):
                        out[i] = a[i] * b[i]
            out += n


cdef void multiply_matrices(
    const Product* p, double* out, double* left, double* right, bint adds
) noexcept nogil:
    cdef int m = p.extent[ROW], n = p.extent[COLUMN], k = p.extent[INNER]
    cdef double one = 1, kept = adds
    cdef i64 _i
    for _i in range(p.extent[BATCH]):
        if p.fastest == INNER:
            p.gemm("T", "N", &m, &n, &k, &one, left, &k, right, &k, &kept, out, &m)
        else:
            p.gemm("N", "T", &m, &n, &k, &one, left, &m, right, &n, &kept, out, &m)
        out, left, right = out + <i64>m * n, left + <i64>m * k, right + <i64>n * k


cdef void multiply_tiles(void* argument, i64 task, int thread) noexcept nogil:
    cdef Product* p = <Product*>argument
    cdef double* tiles[3]
    cdef i64[3] offset = [0, 0, 0]
    cdef i64[3] packed_at = [-1, -1, -1]
    cdef i64 digits[MOST_PRODUCT_AXES]
    cdef i64 i, step, depth = p.whole[INNER] // p.extent[INNER], first = task * p.tiles_per_task
    cdef int tensor
    tiles[OUT] = p.scratch + thread * p.scratch_size
    tiles[LEFT] = tiles[OUT] + p.packing[OUT].size
    tiles[RIGHT] = tiles[LEFT] + p.packing[LEFT].size
    step = first * depth
    for i in range(p.n_outer):
        digits[i], step = step % p.outer[i].size, step // p.outer[i].size
        for tensor in range(3):
            offset[tensor] += digits[i] * p.outer[i].stride[tensor]
    for step in range(depth * min(p.tiles_per_task, p.n_tiles - first)):
        if step % 256 == 255 and interrupted(p.watch, thread):
            return
        for tensor in range(LEFT, RIGHT + 1):
            if packed_at[tensor] != offset[tensor]:
                packed_at[tensor] = offset[tensor]
                pack(
                    tiles[tensor], p.data[tensor] + offset[tensor], &p.packing[tensor],
                    p.scale[tensor],
                )
        if p.fastest == BATCH:
            multiply_lanes(p, tiles[OUT], tiles[LEFT], tiles[RIGHT], step % depth > 0)
        else:
            multiply_matrices(p, tiles[OUT], tiles[LEFT], tiles[RIGHT], step % depth > 0)
        if step % depth == depth - 1:
            unpack(p.data[OUT] + offset[OUT], tiles[OUT], &p.packing[OUT], &p.extremes[thread])
        for i in range(p.n_outer):
            digits[i] = (digits[i] + 1) % p.outer[i].size
            for tensor in range(3):
                offset[tensor] += p.outer[i].stride[tensor] * (
                    1 if digits[i] else 1 - p.outer[i].size
                )
            if digits[i]:
                break


cdef void multiply(Product* p, int n_threads, double* peak, double* least) noexcept nogil:
    """Also finds the output's largest entry, and its least that is not zero, or else 0."""
    cdef Team team
    cdef Extremes found = Extremes(0, UINT64_MAX)
    cdef int i
    for i in range(3):
        list_runs(p, i)
    for i in range(n_threads):
        p.extremes[i] = found
    start_team(&team, p.watch, n_threads)
    share_tasks(&team, multiply_tiles, p, n_chunks(p.n_tiles, p.tiles_per_task))
    dismiss_team(&team)
    for i in range(n_threads):
        found.peak = max(found.peak, p.extremes[i].peak)
        found.below_least = min(found.below_least, p.extremes[i].below_least)
    found.below_least += 1
    memcpy(peak, &found.peak, sizeof(double))
    memcpy(least, &found.below_least, sizeof(double))

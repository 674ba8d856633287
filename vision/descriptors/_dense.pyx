# cython: wraparound=False
"""The inner loops of dense gradients and Fisher vectors."""

from libc.math cimport copysignf, fabsf, sqrtf
from libc.stdint cimport int32_t, uint16_t

from vision.vectorised cimport vectorised

cdef enum:
    CELL = 4
    DIRECTIONS = 8
    LANES = 16

cdef float HALF_ROOT = 0.70710678
cdef float[DIRECTIONS] COSINES = [1, HALF_ROOT, 0, -HALF_ROOT, -1, -HALF_ROOT, 0, HALF_ROOT]
cdef float[DIRECTIONS] SINES = [0, HALF_ROOT, 1, HALF_ROOT, 0, -HALF_ROOT, -1, -HALF_ROOT]


cdef vectorised add_row(
    const float* along, const float* down, Py_ssize_t width, float* cells, float weight
) noexcept nogil:
    """A gradient counts for the directions within one step of its own, in the two nearest cells."""
    cdef Py_ssize_t x, k, left
    cdef float floor, share, right
    cdef float[DIRECTIONS] shares
    for x in range(width):
        floor = HALF_ROOT * sqrtf(along[x] * along[x] + down[x] * down[x])
        for k in range(DIRECTIONS):
            share = along[x] * COSINES[k] + down[x] * SINES[k] - floor
            shares[k] = weight * (share if share > 0 else 0)
        left, right = (x + CELL // 2) // CELL, second_share(x)
        for k in range(DIRECTIONS):
            cells[left * DIRECTIONS + k] += (1 - right) * shares[k]
        for k in range(DIRECTIONS):
            cells[(left + 1) * DIRECTIONS + k] += right * shares[k]


cdef inline float second_share(Py_ssize_t at) noexcept nogil:
    return ((at + CELL // 2) % CELL + <float>0.5) / <float>CELL


def add_directions(const float[:, ::1] along, const float[:, ::1] down, float[:, :, ::1] cells):
    """`cells` has a margin of one all round."""
    cdef Py_ssize_t y, top, width = along.shape[1]
    cdef float lower, area = CELL * CELL
    with nogil:
        for y in range(along.shape[0]):
            top, lower = (y + CELL // 2) // CELL, second_share(y)
            add_row(&along[y, 0], &down[y, 0], width, &cells[top, 0, 0], (1 - lower) / area)
            add_row(&along[y, 0], &down[y, 0], width, &cells[top + 1, 0, 0], lower / area)


cdef vectorised add_point(
    const float* point, const float* word, const float* scales, float weight, Py_ssize_t d,
    float* sums,
) noexcept nogil:
    cdef Py_ssize_t k
    cdef float away, half_root = HALF_ROOT, one = 1
    for k in range(d):
        away = (point[k] - word[k]) * scales[k]
        sums[k] += weight * away
        sums[d + k] += weight * half_root * (away * away - one)


def add_moments(
    const float[:, ::1] points,
    const int32_t[::1] closest,
    const uint16_t[::1] owners,
    const float[:, ::1] words,
    const float[:, ::1] scales,
    const float[::1] weights,
    float[:, :, ::1] sums,
):
    """Adds to sums[owner, word] each point's standardised offset and its square less one."""
    cdef Py_ssize_t i, w, d = points.shape[1]
    with nogil:
        for i in range(points.shape[0]):
            w = closest[i]
            add_point(
                &points[i, 0], &words[w, 0], &scales[w, 0], weights[w], d, &sums[owners[i], w, 0]
            )


cdef vectorised normalise_row(float* row, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k, block
    cdef float[LANES] lanes
    cdef float total = 1e-12
    for k in range(LANES):
        lanes[k] = 0
    for block in range(n // LANES):
        for k in range(LANES):
            lanes[k] += fabsf(row[block * LANES + k])
    for k in range(n - n % LANES, n):
        total += fabsf(row[k])
    for k in range(LANES):
        total += lanes[k]
    total = 1 / total
    for k in range(n):
        row[k] = copysignf(sqrtf(fabsf(row[k]) * total), row[k])


def normalise(float[:, ::1] rows):
    """Signed square roots of each row's shares, which have unit length."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows.shape[0]):
            normalise_row(&rows[i, 0], rows.shape[1])

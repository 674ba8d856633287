# cython: wraparound=False
"""The inner loops of dense descriptors, their words and Fisher vectors."""

import numpy as np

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
    const float* along, const float* down, Py_ssize_t width, float share, float* floors,
    float* upper, float* lower,
) noexcept nogil:
    """A gradient counts for the directions within one step of its own, in two rows of cells.

    Both rows are shaped (directions, width), and `share` of it goes to the lower.
    """
    cdef Py_ssize_t x, k
    cdef float cosine, sine, count, rest = 1 - share, half_root = HALF_ROOT
    for x in range(width):
        floors[x] = half_root * sqrtf(along[x] * along[x] + down[x] * down[x])
    for k in range(DIRECTIONS):
        cosine, sine = COSINES[k], SINES[k]
        for x in range(width):
            count = along[x] * cosine + down[x] * sine - floors[x]
            count += fabsf(count)
            upper[k * width + x] += rest * count
            lower[k * width + x] += share * count


cdef void pour(float[:, ::1] row, float* cells) noexcept nogil:
    """Shares each column of `row` between its two nearest cells, and empties it."""
    cdef Py_ssize_t x, k, left
    cdef float right, unit = 0.5 / (CELL * CELL)  # `add_row` counts double
    for x in range(row.shape[1]):
        left, right = (x + CELL // 2) // CELL * DIRECTIONS, unit * second_share(x)
        for k in range(DIRECTIONS):
            cells[left + k] += (unit - right) * row[k, x]
            cells[left + DIRECTIONS + k] += right * row[k, x]
    row[:, :] = 0


cdef inline float second_share(Py_ssize_t at) noexcept nogil:
    return ((at + CELL // 2) % CELL + <float>0.5) / <float>CELL


def add_directions(const float[:, ::1] along, const float[:, ::1] down, float[:, :, ::1] cells):
    """`cells` has a margin of one all round."""
    cdef Py_ssize_t y, top, width = along.shape[1]
    cdef float[::1] floors = np.empty(width, np.float32)
    cdef float[:, :, ::1] rows = np.zeros((2, DIRECTIONS, width), np.float32)
    with nogil:
        for top in range(cells.shape[0]):
            for y in range(max(CELL * top - CELL // 2, 0), CELL * top + CELL // 2):
                if y < along.shape[0]:
                    add_row(
                        &along[y, 0], &down[y, 0], width, second_share(y), &floors[0],
                        &rows[top % 2, 0, 0], &rows[1 - top % 2, 0, 0],
                    )
            pour(rows[top % 2], &cells[top, 0, 0])


cdef vectorised copy_window(
    const float* corner, Py_ssize_t step, Py_ssize_t side, Py_ssize_t width, float offset,
    float scale, float* out,
) noexcept nogil:
    cdef Py_ssize_t row, k
    for row in range(side):
        for k in range(width):
            out[row * width + k] = (corner[row * step + k] - offset) * scale


def windows(
    const float[:, :, ::1] padded,
    Py_ssize_t side,
    Py_ssize_t stride,
    const float[:, ::1] offsets,
    const float[:, ::1] scales,
    const float[:, ::1] lasts,
):
    """At every `stride`-th cell, (`side` x `side` cells - its offset) * its scale, and its last."""
    cdef Py_ssize_t y, x, width = side * padded.shape[2], step = padded.shape[1] * padded.shape[2]
    result = np.empty((scales.shape[0], scales.shape[1], side * width + 1), np.float32)
    cdef float[:, :, ::1] out = result
    with nogil:
        for y in range(out.shape[0]):
            for x in range(out.shape[1]):
                copy_window(
                    &padded[stride * y, stride * x, 0], step, side, width, offsets[y, x],
                    scales[y, x], &out[y, x, 0],
                )
                out[y, x, side * width] = lasts[y, x]
    return result


cdef vectorised challenge(
    const float* scores, float offset, int32_t row, Py_ssize_t n, float* highest, int32_t* found
) noexcept nogil:
    cdef Py_ssize_t i
    cdef float score
    for i in range(n):
        score = scores[i] - offset
        found[i] += (score > highest[i]) * (row - found[i])
        highest[i] = score if score > highest[i] else highest[i]


def best_rows(const float[:, ::1] scores, const float[::1] offsets):
    """For each column, the first row whose score less its offset is highest."""
    cdef Py_ssize_t row, n = scores.shape[1]
    result = np.zeros(n, np.int32)
    cdef int32_t[::1] found = result
    cdef float[::1] highest = np.full(n, -np.inf, np.float32)
    with nogil:
        for row in range(scores.shape[0]):
            challenge(&scores[row, 0], offsets[row], row, n, &highest[0], &found[0])
    return result


cdef vectorised shift_row(
    float* row, const float* centre, const float* signs, Py_ssize_t d
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(d):
        row[k] = (row[k] - centre[k]) * signs[k]


def centre_and_turn(
    float[:, ::1] rows, const float[::1] centre, const float[:, ::1] signs, Py_ssize_t telling
):
    """Subtracts `centre`, and applies signs[1] if column `telling` is negative, else signs[0]."""
    cdef Py_ssize_t i, is_turned
    with nogil:
        for i in range(rows.shape[0]):
            is_turned = rows[i, telling] < centre[telling]
            shift_row(&rows[i, 0], &centre[0], &signs[is_turned, 0], rows.shape[1])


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

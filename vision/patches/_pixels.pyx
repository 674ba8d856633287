# cython: wraparound=False
"""The pixel loops of SLIC, of anisotropic diffusion and of enlarging labels."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int16_t, int32_t, int64_t
from libc.string cimport memset

from vision.vectorised cimport vectorised

cdef enum:
    LANES = 64


cdef struct Block:
    # Pixels of one cell, a lane each, and the clusters that may claim them.
    Py_ssize_t d, n, n_candidates
    float* features  # shaped (d, LANES): colours, then scaled row and column
    Py_ssize_t pixels[LANES]
    int32_t candidates[9]


cdef vectorised claim(
    Block* block, const float* centres, int32_t* labels, double* sums
) noexcept nogil:
    """Gives each pixel its nearest candidate, recording that in `labels`, or else in `sums`."""
    cdef float distance[LANES]
    cdef float least[LANES]
    cdef int32_t best[LANES]
    cdef Py_ssize_t i, k, c, d = block.d
    cdef int32_t cluster
    cdef float centre, gap
    cdef double* total
    for i in range(LANES):
        least[i], best[i] = INFINITY, block.candidates[0]
    for k in range(block.n_candidates):
        cluster = block.candidates[k]
        for i in range(LANES):
            distance[i] = 0
        for c in range(d):
            centre = centres[cluster * d + c]
            for i in range(LANES):
                gap = block.features[c * LANES + i] - centre
                distance[i] += gap * gap
        for i in range(LANES):
            best[i] = cluster if distance[i] < least[i] else best[i]
            least[i] = distance[i] if distance[i] < least[i] else least[i]
    if labels:
        for i in range(block.n):
            labels[block.pixels[i]] = best[i]
    else:
        for i in range(block.n):
            total = sums + best[i] * (d + 1)
            for c in range(d):
                total[c] += block.features[c * LANES + i]
            total[d] += 1
    block.n = 0


def slic_sweep(
    const float[:, :, ::1] colours,
    const int64_t[::1] rows,
    const int64_t[::1] columns,
    float scale,
    Py_ssize_t stride,
    Py_ssize_t phase,
    int reach,
    const float[:, ::1] centres,
    int32_t[:, ::1] labels,
    double[:, ::1] sums,
):
    """Assigns pixels to the clusters born at most `reach` (0 or 1) cells from their own.

    `rows` and `columns` bound the cells. Fills `labels`; or, if that is None, adds every
    `stride`-th pixel's features and a count to `sums`.
    """
    cdef Py_ssize_t n_rows = rows.shape[0] - 1, n_columns = columns.shape[0] - 1
    cdef Py_ssize_t channels = colours.shape[2], width = colours.shape[1], i, j, y, x, c
    cdef float[::1] features = np.zeros((channels + 2) * LANES, np.float32)
    cdef int32_t* label_out = &labels[0, 0] if labels is not None else NULL
    cdef double* sum_out = &sums[0, 0] if sums is not None else NULL
    cdef Block block
    block.d, block.n, block.features = channels + 2, 0, &features[0]
    with nogil:
        for i in range(n_rows):
            for j in range(n_columns):
                block.n_candidates = 0
                for y in range(max(i - reach, 0), min(i + reach + 1, n_rows)):
                    for x in range(max(j - reach, 0), min(j + reach + 1, n_columns)):
                        block.candidates[block.n_candidates] = y * n_columns + x
                        block.n_candidates += 1
                y = rows[i] + phase % stride
                while y < rows[i + 1]:
                    x = columns[j] + (phase // stride + y // stride) % stride
                    while x < columns[j + 1]:
                        for c in range(channels):
                            features[c * LANES + block.n] = colours[y, x, c]
                        features[channels * LANES + block.n] = scale * y
                        features[(channels + 1) * LANES + block.n] = scale * x
                        block.pixels[block.n] = y * width + x
                        block.n += 1
                        if block.n == LANES:
                            claim(&block, &centres[0, 0], label_out, sum_out)
                        x += stride
                    y += stride
                if block.n:
                    claim(&block, &centres[0, 0], label_out, sum_out)


cdef vectorised add_squared_steps(
    const float* plane, Py_ssize_t n, Py_ssize_t offset, float* squares
) noexcept nogil:
    cdef Py_ssize_t p
    for p in range(n - offset):
        squares[p] += (plane[p + offset] - plane[p]) * (plane[p + offset] - plane[p])


cdef vectorised conduct(float* links, Py_ssize_t n, float share) noexcept nogil:
    """Turns squared steps into conductances, times the largest stable time step."""
    cdef Py_ssize_t p
    cdef int32_t largest = 0  # floats that are not negative sort as their bits do, which vectorises
    cdef float quarter = 0.25, k2
    for p in range(n):
        largest = max(largest, (<int32_t*>links)[p])
    k2 = share * share * (<float*>&largest)[0] + <float>1e-12
    for p in range(n):
        links[p] = quarter * k2 / (k2 + links[p])


cdef vectorised flow(
    float* plane, const float* links, Py_ssize_t n, Py_ssize_t width, float* east, float* south
) noexcept nogil:
    """`east` and `south` are scratch, each preceded by a row of zeros."""
    cdef Py_ssize_t p
    for p in range(n - 1):
        east[p] = links[p] * (plane[p + 1] - plane[p])
    for p in range(n - width):
        south[p] = links[n + p] * (plane[p + width] - plane[p])
    for p in range(n):
        plane[p] += east[p] - east[p - 1] + south[p] - south[p - width]


def diffuse(float[:, :, ::1] planes, float share, Py_ssize_t iterations):
    """Perona-Malik diffusion, in place, of planes that share one conductance.

    That is 1 / (1 + (step / k)²) between neighbours, where k is `share` of the largest step.
    """
    cdef Py_ssize_t height = planes.shape[1], width = planes.shape[2], n = height * width, c, y
    cdef float[::1] links = np.empty(2 * n, np.float32)  # eastwards, then southwards
    cdef float[:, ::1] flux = np.zeros((2, width + n), np.float32)
    with nogil:
        for _ in range(iterations):
            memset(&links[0], 0, 2 * n * sizeof(float))
            for c in range(planes.shape[0]):
                add_squared_steps(&planes[c, 0, 0], n, 1, &links[0])
                add_squared_steps(&planes[c, 0, 0], n, width, &links[n])
            # A row's last pixel is no neighbour of the next row's first.
            for y in range(height):
                links[(y + 1) * width - 1] = 0
            conduct(&links[0], 2 * n, share)
            for y in range(height):
                links[(y + 1) * width - 1] = 0
            for c in range(planes.shape[0]):
                flow(&planes[c, 0, 0], &links[0], n, width, &flux[0, width], &flux[1, width])


ctypedef fused number:
    int16_t
    int32_t
    int64_t


def enlarge(
    const float[:, :, ::1] shares,
    const int32_t[:, ::1] best,
    const int32_t[:, ::1] rows,
    const float[:, ::1] row_weights,
    const int32_t[:, ::1] columns,
    const float[:, ::1] column_weights,
    const number[::1] numbers,
    number[:, ::1] out,
):
    """Gives each pixel the number of the class with the highest interpolated share.

    Where its four cells have the same `best` class, so has every mixture of them.
    """
    cdef Py_ssize_t y, x, k, top, bottom, left, right, found, width = best.shape[1]
    cdef int32_t[::1] agreed = np.empty(width, np.int32)
    cdef float share, highest, a, b
    with nogil:
        for y in range(out.shape[0]):
            top, bottom = rows[y, 0], rows[y, 1]
            if y == 0 or top != rows[y - 1, 0]:
                for x in range(width):
                    right, found = min(x + 1, width - 1), best[top, x]
                    if not found == best[top, right] == best[bottom, x] == best[bottom, right]:
                        found = -1
                    agreed[x] = found
            for x in range(out.shape[1]):
                left = columns[x, 0]
                found = agreed[left]
                if found < 0:
                    right, a, b = columns[x, 1], column_weights[x, 0], column_weights[x, 1]
                    found, highest = 0, -INFINITY
                    for k in range(shares.shape[2]):
                        share = row_weights[y, 0] * (
                            a * shares[top, left, k] + b * shares[top, right, k]
                        ) + row_weights[y, 1] * (
                            a * shares[bottom, left, k] + b * shares[bottom, right, k]
                        )
                        if share > highest:
                            found, highest = k, share
                out[y, x] = numbers[found]

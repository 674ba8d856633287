# cython: wraparound=False
"""Edge-aware filters and enlargements of arrays shaped (height, width, classes), in place."""

from libc.math cimport INFINITY, fabsf
from libc.string cimport memcpy

from vision.vectorised cimport vectorised

import numpy as np


cdef enum:
    LANES = 4  # classes come padded to whole groups of this many, one vector each
    BAND = 8  # rows swept together, so that no step waits for the one before

cdef float FLOOR = 1e-12
cdef float TENT = 1.6  # small pixels from its centre at which one's share falls to 0
CLASS_GROUP = LANES


def normalise_and_sum(
    float[:, :, ::1] values,
    const float[:, :, ::1] prior,
    const Py_ssize_t[:, ::1] bins,
    float[:, ::1] sums,
):
    """Multiplies by `prior`, makes each pixel sum to 1, and adds it to its bin's row of `sums`."""
    cdef Py_ssize_t i, k, part, lane, n = values.shape[2]
    cdef float* pixel
    cdef float* row
    cdef float[LANES] group, totals
    cdef float scale
    with nogil:
        for i in range(values.shape[0] * values.shape[1]):
            pixel, row = &values[0, 0, 0] + i * n, &sums[(&bins[0, 0])[i], 0]
            for lane in range(LANES):
                totals[lane] = 0
            for part in range(n // LANES):
                k = part * LANES
                for lane in range(LANES):  # the floor keeps out slow subnormal numbers
                    group[lane] = pixel[k + lane] * (&prior[0, 0, 0])[i * n + k + lane] + FLOOR
                    totals[lane] += group[lane]
                store(pixel + k, group)
            scale = 1 / ((totals[0] + totals[1]) + (totals[2] + totals[3]))
            for part in range(n // LANES):
                k = part * LANES
                for lane in range(LANES):
                    group[lane] = pixel[k + lane] * scale
                    totals[lane] = row[k + lane] + group[lane]
                store(pixel + k, group)
                store(row + k, totals)


def smooth(float[:, :, ::1] values, const float[:, ::1] across, const float[:, ::1] down):
    """Each pixel moves towards the one before by their link, sweeping in all four directions.

    `across[y, x]` links a pixel to the next on its right, and `down[y, x]` to the next below.
    """
    cdef Py_ssize_t height = values.shape[0], width = values.shape[1], n = values.shape[2]
    cdef Py_ssize_t band, y
    with nogil:
        for band in range((height + BAND - 1) // BAND):
            y = band * BAND
            sweep(&values[y, 0, 0], &across[y, 0], width, 1, min(BAND, height - y), width, n)
        sweep(&values[0, 0, 0], &down[0, 0], height, width, width, 1, n)


cdef void sweep(
    float* values,
    const float* links,
    Py_ssize_t length,
    Py_ssize_t step,
    Py_ssize_t n_lines,
    Py_ssize_t gap,
    Py_ssize_t n,
) noexcept nogil:
    """There and back along lines `gap` pixels apart, whose pixels are `step` apart."""
    cdef Py_ssize_t place, line, i
    for place in range(length - 1):
        for line in range(n_lines):
            i = place * step + line * gap
            pull(values + (i + step) * n, values + i * n, links[i], n)
    for place in range(length - 2, -1, -1):
        for line in range(n_lines):
            i = place * step + line * gap
            pull(values + i * n, values + (i + step) * n, links[i], n)


cdef inline void pull(float* values, const float* to, float share, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k, part, lane
    cdef float[LANES] group
    for part in range(n // LANES):
        k = part * LANES
        for lane in range(LANES):
            group[lane] = values[k + lane] + share * (to[k + lane] - values[k + lane])
        store(values + k, group)


cdef inline void store(float* target, const float* group) noexcept nogil:
    memcpy(target, group, LANES * sizeof(float))


def multiply_sparse(
    const Py_ssize_t[::1] rows,
    const Py_ssize_t[::1] columns,
    const float[::1] entries,
    const float[:, ::1] values,
    float[:, ::1] products,
):
    """Adds a sparse matrix times `values` to `products`. SciPy would double a command's start."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(entries.shape[0]):
            add(&products[rows[i], 0], &values[columns[i], 0], entries[i], values.shape[1])


cdef inline void add(float* values, const float* more, float share, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n):
        values[k] += share * more[k]


def weigh_enlarged(
    float[:, :, ::1] values,
    const float[:, :, ::1] colours,
    const float[:, :, ::1] small_weights,
    const float[:, :, ::1] small_colours,
    float tolerance,
):
    """Multiplies `values` by weights from the nine nearest small pixels, by likeness; normalises.

    `values` alone need not be padded to whole groups of classes.
    """
    cdef Py_ssize_t width = values.shape[1], small_width = small_weights.shape[1]
    cdef Py_ssize_t y, i, row, last_row = -1, last = small_weights.shape[0] - 1
    cdef float place, row_step = <float>small_weights.shape[0] / values.shape[0]
    places = (np.arange(width) + 0.5) * small_width / width
    around = np.floor(places).astype(np.intp) + np.arange(-1, 2)[:, None]
    is_inside = (around >= 0) & (around < small_width)
    cdef Py_ssize_t[:, ::1] columns = around.clip(0, small_width - 1)
    cdef float[:, ::1] tents = ((TENT - abs(places - around - 0.5)) * is_inside).astype("f4")
    cdef float[:, :, ::1] nearby = np.empty((9, colours.shape[2], width), np.float32)
    cdef float[:, ::1] own = np.empty((colours.shape[2], width), np.float32)
    cdef float[:, ::1] shares = np.empty((9, width), np.float32)
    cdef float[::1] weights = np.empty(small_weights.shape[2], np.float32)
    cdef const float* sources[9]
    cdef Py_ssize_t x, k, small_row
    cdef float tent
    with nogil:
        for y in range(values.shape[0]):
            place = (y + 0.5) * row_step
            row = <Py_ssize_t>place
            for k in range(colours.shape[2]):
                for x in range(width):
                    own[k, x] = colours[y, x, k]
            for i in range(9):
                small_row = min(max(row + i // 3 - 1, 0), last)
                sources[i] = &small_weights[small_row, 0, 0]
                if row != last_row:
                    for k in range(colours.shape[2]):
                        for x in range(width):
                            nearby[i, k, x] = small_colours[small_row, columns[i % 3, x], k]
                tent = TENT - fabsf(place - small_row - 0.5) if small_row == row + i // 3 - 1 else 0
                share_row(shares[i], own, nearby[i], tents[i % 3], tent, tolerance)
            last_row = row
            weigh_row(values[y], sources, columns, shares, weights)


cdef vectorised share_row(
    float[::1] shares,
    const float[:, ::1] own,
    const float[:, ::1] nearby,
    const float[::1] tents,
    float tent,
    float tolerance,
) noexcept nogil:
    cdef Py_ssize_t x, k
    for x in range(shares.shape[0]):
        shares[x] = tolerance * tolerance
    for k in range(own.shape[0]):
        for x in range(shares.shape[0]):
            shares[x] += (own[k, x] - nearby[k, x]) * (own[k, x] - nearby[k, x])
    for x in range(shares.shape[0]):
        shares[x] = tent * tents[x] / (shares[x] * shares[x])


cdef vectorised weigh_row(
    float[:, ::1] values,
    const float** sources,
    const Py_ssize_t[:, ::1] columns,
    const float[:, ::1] shares,
    float[::1] weights,
) noexcept nogil:
    cdef Py_ssize_t x, i, k, part, lane, n = values.shape[1], padded = weights.shape[0]
    cdef const float* near[9]
    cdef float[9] share
    cdef float[LANES] group
    cdef float total
    for x in range(values.shape[0]):
        for i in range(9):
            near[i], share[i] = sources[i // 3 * 3] + columns[i % 3, x] * padded, shares[i, x]
        for part in range(padded // LANES):
            for lane in range(LANES):
                group[lane] = 0
            for i in range(9):
                for lane in range(LANES):
                    group[lane] += share[i] * near[i][part * LANES + lane]
            store(&weights[part * LANES], group)
        total = 0
        for k in range(n):
            weights[k] *= values[x, k]
            total += weights[k]
        total = 1 / total
        for k in range(n):
            values[x, k] = weights[k] * total


def choose_likest(
    const float[:, :, ::1] planes,
    const float[:, :, ::1] small,
    const float[::1] weights,
    const int[:, ::1] rows,
    const float[:, ::1] row_costs,
    const int[:, ::1] columns,
    const float[:, ::1] column_costs,
    int[:, ::1] found,
):
    """The flat index in `small` that costs each pixel least, of its two rows and two columns.

    `planes` is shaped (height, channels, width), and `weights` scale each channel's squared change.
    """
    cdef Py_ssize_t y, x, k, i, row, width = found.shape[1]
    cdef float down
    cdef Py_ssize_t[4] held = [-1, -1, -1, -1]
    cdef float[:, :, ::1] nearby = np.empty((4, planes.shape[1], width), np.float32)
    cdef float[:, ::1] across = np.array(np.asarray(column_costs).T, order="C")
    cdef int[:, ::1] places = np.array(np.asarray(columns).T, order="C")
    cdef float[:, ::1] costs = np.empty((2, width), np.float32)
    with nogil:
        for y in range(found.shape[0]):
            costs[1, :] = INFINITY
            found[y, :] = 0
            for i in range(4):
                row = rows[y, i // 2]
                if held[i] != row:
                    held[i] = row
                    for k in range(planes.shape[1]):
                        for x in range(width):
                            nearby[i, k, x] = small[row, places[i % 2, x], k]
                down = row_costs[y, i // 2]
                cost_row(costs[0], planes[y], nearby[i], weights, across[i % 2], down)
                keep_least(found[y], costs[1], costs[0], places[i % 2], row * small.shape[1])


cdef vectorised cost_row(
    float[::1] costs,
    const float[:, ::1] own,
    const float[:, ::1] nearby,
    const float[::1] weights,
    const float[::1] across,
    float down,
) noexcept nogil:
    cdef Py_ssize_t x, k
    for x in range(costs.shape[0]):
        costs[x] = down + across[x]
    for k in range(own.shape[0]):
        for x in range(costs.shape[0]):
            costs[x] += weights[k] * (own[k, x] - nearby[k, x]) * (own[k, x] - nearby[k, x])


cdef vectorised keep_least(
    int[::1] found, float[::1] least, const float[::1] costs, const int[::1] places, int start
) noexcept nogil:
    cdef Py_ssize_t x
    cdef int old, new
    for x in range(costs.shape[0]):
        old, new = found[x], start + places[x]
        found[x] = new if costs[x] < least[x] else old
        least[x] = min(costs[x], least[x])

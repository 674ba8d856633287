# cython: wraparound=False
"""Edge-aware filters of arrays shaped (height, width, classes), in place."""

from libc.math cimport fabsf
from libc.string cimport memcpy

import numpy as np


cdef enum:
    LANES = 4  # classes come padded to whole groups of this many, one vector each
    BAND = 8  # rows swept together, so that no step waits for the one before

cdef float FLOOR = 1e-12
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


def weigh_enlarged(
    float[:, :, ::1] values,
    const float[:, :, ::1] colours,
    const float[:, :, ::1] small_weights,
    const float[:, :, ::1] small_colours,
    float tolerance,
):
    """Multiplies `values` by weights taken from the nine nearest small pixels, by likeness.

    `values` alone need not be padded to whole groups of classes.
    """
    cdef Py_ssize_t y, x, i, j, k, row, column, n = values.shape[2]
    cdef Py_ssize_t height = small_weights.shape[0], width = small_weights.shape[1]
    cdef float row_step = <float>height / values.shape[0]
    cdef float column_step = <float>width / values.shape[1]
    cdef float v, u, share, total, distance, difference
    cdef float[::1] weights = np.zeros(small_weights.shape[2], np.float32)
    with nogil:
        for y in range(values.shape[0]):
            v = (y + 0.5) * row_step
            row = <Py_ssize_t>v
            for x in range(values.shape[1]):
                u = (x + 0.5) * column_step
                column, total = <Py_ssize_t>u, 0
                for i in range(max(row - 1, 0), min(row + 2, height)):
                    for j in range(max(column - 1, 0), min(column + 2, width)):
                        distance = tolerance * tolerance
                        for k in range(colours.shape[2]):
                            difference = colours[y, x, k] - small_colours[i, j, k]
                            distance += difference * difference
                        share = tent(v - i) * tent(u - j) / (distance * distance)
                        total += share
                        pull(&weights[0], &small_weights[i, j, 0], share / total, len(weights))
                for k in range(n):
                    values[y, x, k] *= weights[k]


cdef inline float tent(float offset) noexcept nogil:
    """Positive up to 1.5 from the centre of the pixel that starts at 0."""
    return <float>1.6 - fabsf(offset - <float>0.5)

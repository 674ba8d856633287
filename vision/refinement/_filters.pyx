# cython: wraparound=False
"""Edge-aware filters of arrays shaped (height, width, classes), in place."""

from libc.math cimport fabsf

import numpy as np

from vision.vectorised cimport vectorised


def smooth(float[:, :, ::1] values, const float[:, ::1] across, const float[:, ::1] down):
    """Each pixel moves towards the one before by their link, sweeping in all four directions.

    `across[y, x]` links a pixel to the next on its right, and `down[y, x]` to the next below.
    """
    cdef Py_ssize_t y, height = values.shape[0], width = values.shape[1], n = values.shape[2]
    with nogil:
        for y in range(height):
            sweep(&values[y, 0, 0], &across[y, 0], width, 1, n)
        sweep(&values[0, 0, 0], &down[0, 0], height, width, n)


cdef vectorised sweep(
    float* values, const float* links, Py_ssize_t height, Py_ssize_t width, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i, last = (height - 1) * width
    for i in range(last):
        pull(values + (i + width) * n, values + i * n, links[i], n)
    for i in range(last - 1, -1, -1):
        pull(values + i * n, values + (i + width) * n, links[i], n)


cdef inline void pull(float* values, const float* to, float share, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n):
        values[k] += share * (to[k] - values[k])


def weigh_enlarged(
    float[:, :, ::1] values,
    const float[:, :, ::1] colours,
    const float[:, :, ::1] small_weights,
    const float[:, :, ::1] small_colours,
    float tolerance,
):
    """Multiplies `values` by weights taken from the nine nearest small pixels, by likeness."""
    cdef Py_ssize_t y, x, i, j, k, row, column, n = values.shape[2]
    cdef Py_ssize_t height = small_weights.shape[0], width = small_weights.shape[1]
    cdef float row_step = <float>height / values.shape[0]
    cdef float column_step = <float>width / values.shape[1]
    cdef float v, u, share, total, distance, difference
    cdef float[::1] weights = np.zeros(n, np.float32)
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
                        pull(&weights[0], &small_weights[i, j, 0], share / total, n)
                for k in range(n):
                    values[y, x, k] *= weights[k]


cdef inline float tent(float offset) noexcept nogil:
    """Positive up to 1.5 from the centre of the pixel that starts at 0."""
    return <float>1.6 - fabsf(offset - <float>0.5)

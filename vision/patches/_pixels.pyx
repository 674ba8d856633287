# cython: wraparound=False
"""The pixel loops of SLIC."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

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

# cython: wraparound=False
"""The pixel loops of local contrasts, and of pooling a map over patches."""

import numpy as np

from libc.math cimport fabsf, sqrtf
from libc.stdint cimport int32_t, int64_t

from vision.vectorised cimport vectorised


cdef inline float compressed(float contrast, float faint) noexcept nogil:
    return contrast / sqrtf(fabsf(contrast) + faint)


cdef vectorised compress_run(float* values, Py_ssize_t n, float faint) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n):
        values[k] = compressed(values[k], faint)


def compress(float[:, ::1] plane, float faint):
    """Contrasts stay linear below `faint`, and become their signed roots above."""
    with nogil:
        compress_run(&plane[0, 0], plane.shape[0] * plane.shape[1], faint)


cdef vectorised shape_row(
    const float* above, Py_ssize_t width, float sigma, float faint, float* steepness, float* most,
    float* least,
) noexcept nogil:
    cdef const float* here = above + width + 2
    cdef const float* below = here + width + 2
    cdef Py_ssize_t x
    cdef float two = 2, slope = sigma / <float>8, bend = sigma * slope
    cdef float left, middle, right, top, centre, bottom, xx, xy, yy, spread
    for x in range(width):
        left = above[x] + two * here[x] + below[x]
        right = above[x + 2] + two * here[x + 2] + below[x + 2]
        top = above[x] + two * above[x + 1] + above[x + 2]
        bottom = below[x] + two * below[x + 1] + below[x + 2]
        spread = sqrtf((right - left) * (right - left) + (bottom - top) * (bottom - top))
        steepness[x] = compressed(slope * spread, faint)
    # A second loop, because the compiler gives up on too many pointers that may overlap.
    for x in range(width):
        left = above[x] + two * here[x] + below[x]
        middle = above[x + 1] + two * here[x + 1] + below[x + 1]
        right = above[x + 2] + two * here[x + 2] + below[x + 2]
        top = above[x] + two * above[x + 1] + above[x + 2]
        centre = here[x] + two * here[x + 1] + here[x + 2]
        bottom = below[x] + two * below[x + 1] + below[x + 2]
        xx, yy = left + right - two * middle, top + bottom - two * centre
        xy = two * ((above[x] - above[x + 2]) - (below[x] - below[x + 2]))
        spread = sqrtf((xx - yy) * (xx - yy) + xy * xy)
        most[x] = compressed(bend * (xx + yy + spread), faint)
        least[x] = compressed(bend * (xx + yy - spread), faint)


def set_shapes(const float[:, ::1] padded, float sigma, float faint, float[:, :, ::1] out):
    """Compressed steepness and principal curvatures, by Sobel's kernels. The margin is one."""
    cdef Py_ssize_t y
    with nogil:
        for y in range(out.shape[1]):
            shape_row(
                &padded[y, 0], out.shape[2], sigma, faint, &out[0, y, 0], &out[1, y, 0],
                &out[2, y, 0],
            )


cdef class Axis:
    """From a CSC matrix shaped (pixels, cells): the pixels that each cell reaches, and how much."""

    cdef const int64_t[::1] starts, pixels
    cdef const float[::1] weights
    cdef Py_ssize_t n_pixels, n_cells

    def __init__(self, matrix):
        self.starts, self.pixels = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
        self.weights, (self.n_pixels, self.n_cells) = matrix.data, matrix.shape


def cell_shares(
    Axis down,
    Axis across,
    const int32_t[::1] owners,
    const int64_t[::1] starts,
    const float[::1] weights,
    Py_ssize_t count,
):
    """Each cell's weight in each of `count` patches, as the three arrays of a CSC matrix.

    `starts` and `weights` complete a CSC matrix of the pixels' `owners`; if None, each has one.
    """
    cdef Py_ssize_t row, column, i, j, k, pixel, first, n = 0
    cdef Py_ssize_t n_cells = down.n_cells * across.n_cells
    most = min(4 * owners.shape[0], int(n_cells) * int(count))
    arrays = np.empty(most, np.float32), np.empty(most, np.int64), np.zeros(n_cells + 1, np.int64)
    cdef float[::1] shares = arrays[0]
    cdef int64_t[::1] patches = arrays[1], ends = arrays[2], places = np.full(count, -1, np.int64)
    cdef double[::1] sums = np.zeros(count)
    cdef bint overlap = starts is not None
    cdef float weight
    with nogil:
        for row in range(down.n_cells):
            for column in range(across.n_cells):
                first = n
                for i in range(down.starts[row], down.starts[row + 1]):
                    for j in range(across.starts[column], across.starts[column + 1]):
                        pixel = down.pixels[i] * across.n_pixels + across.pixels[j]
                        weight = down.weights[i] * across.weights[j]
                        for k in range(
                            starts[pixel] if overlap else pixel,
                            starts[pixel + 1] if overlap else pixel + 1,
                        ):
                            if places[owners[k]] < first:
                                places[owners[k]], patches[n] = n, owners[k]
                                n += 1
                            sums[owners[k]] += weight * weights[k] if overlap else weight
                for k in range(first, n):
                    shares[k], sums[patches[k]] = sums[patches[k]], 0
                ends[row * across.n_cells + column + 1] = n
    return arrays[0][:n], arrays[1][:n], arrays[2]

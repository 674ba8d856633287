# cython: wraparound=False
"""The layers of a convolutional network, on maps shaped (rows, columns, channels).

A map is read as one line of pixels, so a row's last pixel lies beside the next row's first:

    out[p] = bias + sum over dy, dx in -1, 0, 1 of x[p + dy * columns + dx] @ weights[dy, dx]

The three pixels of one dy are adjacent in memory. For every third p, these triples are the rows of
a plain matrix, which BLAS multiplies where it lies. The sum is left out where it would pass an end.
"""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.string cimport memcpy

from vision.vectorised cimport vectorised

from scipy.linalg import cython_blas

ctypedef void (*Gemm)(
    const char*, const char*, int*, int*, int*, float*, const float*, int*, const float*, int*,
    float*, float*, int*,
) noexcept nogil

# What a cimport would do, without needing SciPy to build.
cdef object capsule = cython_blas.__pyx_capi__["sgemm"]
cdef Gemm sgemm = <Gemm>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))

cdef enum:
    RUN = 288  # pixels that stay in the cache, and are too few for BLAS to start threads

cdef enum Unknown:
    OUTPUTS, INPUTS, WEIGHTS


cdef void add_products(
    Unknown unknown, float* x, float* weights, float* y, Py_ssize_t n_pixels, Py_ssize_t columns,
    int n_in, int n_out,
) noexcept nogil:
    """Adds to one of the three arrays the convolution of the other two, or its adjoint."""
    cdef Py_ssize_t first = columns + 1, last = n_pixels - columns - 1, phase, dy
    cdef int n, wide = 3 * n_in, stride = 3 * n_out
    cdef float one = 1
    cdef float* a
    cdef float* b
    cdef float* w
    while first < last:
        for dy in range(3):
            for phase in range(min(3, last - first)):
                n = (min(<Py_ssize_t>RUN, last - first) - phase + 2) // 3
                a = x + (first + phase + (dy - 1) * columns - 1) * n_in
                b, w = y + (first + phase) * n_out, weights + dy * wide * n_out
                if unknown == OUTPUTS:
                    sgemm("N", "N", &n_out, &n, &wide, &one, w, &n_out, a, &wide, &one, b, &stride)
                elif unknown == INPUTS:
                    sgemm("N", "N", &wide, &n, &n_out, &one, w, &wide, b, &stride, &one, a, &wide)
                else:
                    sgemm("N", "T", &n_out, &wide, &n, &one, b, &stride, a, &wide, &one, w, &n_out)
        first += RUN


cdef vectorised rectify(float* values, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n):
        values[k] = values[k] if values[k] > 0 else 0


def convolve(
    const float[:, :, ::1] x,
    const float[:, ::1] weights,
    const float[::1] bias,
    float[:, :, ::1] out,
):
    """out = relu(the convolution), with `weights` shaped (9 * channels in, channels out)."""
    cdef Py_ssize_t p, n = x.shape[0] * x.shape[1], width = out.shape[2]
    cdef float* y = &out[0, 0, 0]
    cdef float* w = <float*>&weights[0, 0]
    with nogil:
        for p in range(x.shape[1]):
            memcpy(y + p * width, &bias[0], width * sizeof(float))
        for p in range(1, x.shape[0]):
            memcpy(&out[p, 0, 0], y, x.shape[1] * width * sizeof(float))
        add_products(OUTPUTS, <float*>&x[0, 0, 0], w, y, n, x.shape[1], x.shape[2], width)
        rectify(y, n * width)


cdef vectorised gate(float* blame, const float* out, Py_ssize_t n, float* sums) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n):
        blame[k] *= <float>(out[k] > 0)
        sums[k] += blame[k]


def blame_convolution(
    const float[:, :, ::1] x,
    const float[:, :, ::1] transposed,
    const float[:, :, ::1] out,
    float[:, :, ::1] blame,
    float[:, :, ::1] x_blame,
    float[:, ::1] weight_slopes,
    float[:, ::1] column_sums,
):
    """Takes the gradient `blame` back through `convolve`, adding to the last three arrays.

    `transposed` holds the weights, shaped (3, channels out, 3 * channels in). The bias's gradient
    is the sum of the rows of `column_sums`. `blame` is overwritten.
    """
    cdef Py_ssize_t row, columns = x.shape[1], n = x.shape[0] * columns
    cdef int n_in = x.shape[2], n_out = out.shape[2]
    cdef float* y = &blame[0, 0, 0]
    cdef float* w = <float*>&transposed[0, 0, 0]
    with nogil:
        for row in range(x.shape[0]):
            gate(&blame[row, 0, 0], &out[row, 0, 0], columns * n_out, &column_sums[0, 0])
        add_products(WEIGHTS, <float*>&x[0, 0, 0], &weight_slopes[0, 0], y, n, columns, n_in, n_out)
        add_products(INPUTS, &x_blame[0, 0, 0], w, y, n, columns, n_in, n_out)


cdef vectorised halve_row(
    const float* upper, const float* lower, Py_ssize_t n, Py_ssize_t width, float scale, float* out
) noexcept nogil:
    cdef Py_ssize_t i, k, at
    for i in range(n):
        for k in range(width):
            at = 2 * i * width + k
            out[i * width + k] = scale * (
                upper[at] + upper[at + width] + lower[at] + lower[at + width]
            )


def halve(const float[:, :, ::1] fine, float scale, float[:, :, ::1] out):
    """Each pixel of `out` is `scale` times the sum of four in `fine`."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(out.shape[0]):
            halve_row(
                &fine[2 * i, 0, 0], &fine[2 * i + 1, 0, 0], out.shape[1], out.shape[2], scale,
                &out[i, 0, 0],
            )


cdef vectorised double_row(
    const float* fine, const float* coarse, Py_ssize_t n, Py_ssize_t width, float scale, float* out
) noexcept nogil:
    cdef Py_ssize_t i, k
    for i in range(n):
        for k in range(width):
            out[i * width + k] = fine[i * width + k] + scale * coarse[(i >> 1) * width + k]


def add_doubled(
    const float[:, :, ::1] fine, const float[:, :, ::1] coarse, float scale, float[:, :, ::1] out
):
    """out = fine + scale * coarse, in which each pixel stands for four."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(out.shape[0]):
            double_row(
                &fine[i, 0, 0], &coarse[i >> 1, 0, 0], out.shape[1], out.shape[2], scale,
                &out[i, 0, 0],
            )

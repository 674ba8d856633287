"""Products of large tensors, and the search for a cheap tree of them."""

import numpy as np
from scipy.linalg import cython_blas

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.math cimport INFINITY, M_LN2, exp, frexp, ldexp, log, log1p

include "bindings/buffers.pxi"
include "bindings/caller.pxi"
include "fgraph/core/base/random.pxi"
include "fgraph/core/exact/products.pxi"
include "fgraph/core/exact/rotations.pxi"

cdef double SMALLEST = 2.0**-1022  # below this, a number has lost digits
cdef int PEAK_EXPONENT = 480  # of a scaled input, so that a sum of 2^60 products stays finite

# This is what a cimport does, without needing SciPy at build time.
capsule = cython_blas.__pyx_capi__["dgemm"]
cdef Gemm dgemm = <Gemm>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef inline double log_sum(double a, double b) noexcept:
    return a if b == -INFINITY else max(a, b) + log1p(exp(min(a, b) - max(a, b)))


cdef class Tensor:
    """Non-negative numbers, which are `data * scale * exp(shift)`.

    Underflow has changed none of them by more than `exp(log_loss)`.
    """

    cdef readonly object data
    cdef readonly double scale, shift, log_peak, log_loss
    cdef double least  # of the scaled entries that are not zero

    @staticmethod
    def of_logs(logs):
        logs = as_type(logs, cnp.NPY_FLOAT64)
        cdef Tensor new = Tensor()
        cdef const double* values = doubles(logs)
        cdef i64 i, n = cnp.PyArray_SIZE(logs)
        cdef double peak = -INFINITY, least = 1
        new.data, new.log_loss = new_doubles(n), -INFINITY
        cdef double* data = doubles(new.data)
        for i in range(n):
            peak = max(peak, values[i])
        for i in range(n):
            data[i] = 0 if values[i] == -INFINITY else exp(values[i] - peak)
            least = least if values[i] == -INFINITY else min(least, data[i])
        if least < SMALLEST:
            new.log_loss = peak + log(SMALLEST)
        new.shift = peak if peak > -INFINITY else 0
        new.rescale(peak > -INFINITY, least)
        return new

    cdef void rescale(self, double peak, double least) noexcept:
        cdef int exponent = 0
        frexp(peak, &exponent)
        exponent = min(PEAK_EXPONENT - exponent, 1000)
        self.log_peak, self.scale = self.shift + log(peak), ldexp(1, exponent)
        self.shift, self.least = self.shift - exponent * M_LN2, least * self.scale
        if peak == 0:
            self.least = INFINITY
        elif self.least < SMALLEST:
            self.log_loss = log_sum(self.log_loss, self.shift + log(SMALLEST))

    def times(self, Tensor other, axes, out, int threads, report):
        """The product, written to `out`.

        `axes` has a row for each variable, slowest first: its size, and its strides in `out`, this
        tensor and the other.
        """
        cdef Product p
        cdef Caller caller = Caller(report)
        cdef Tensor new = Tensor()
        cdef const i64* rows = longs(axes)
        cdef i64 i, tensor, n_runs = 0
        cdef double peak = 0, least = 0
        p.n_axes, p.gemm, p.watch = len(axes), dgemm, &caller.watch
        for i in range(p.n_axes):
            p.axes[i].size = rows[4 * i]
            for tensor in range(3):
                p.axes[i].stride[tensor] = rows[4 * i + 1 + tensor]
        p.data[:] = [doubles(out), doubles(self.data), doubles(other.data)]
        p.scale[:] = [1, self.scale, other.scale]
        plan_product(&p)
        threads = min(threads, <int>MAX_THREADS, n_chunks(p.n_tiles, p.tiles_per_task))
        p.scratch = <double*>allocate(<void*>caller, 8 * (threads + 2) * p.scratch_size)
        cdef i64* runs = <i64*>(p.scratch + threads * p.scratch_size)
        for tensor in range(3):
            n_runs = p.packing[tensor].size // p.packing[tensor].run
            p.packing[tensor].sources, p.packing[tensor].places = runs, runs + n_runs
            runs += 2 * n_runs
        with nogil:
            multiply(&p, threads, &peak, &least)
        caller.finish()
        new.data, new.shift = out, self.shift + other.shift
        new.log_loss = log_sum(
            self.log_loss + log_sum(other.log_peak, other.log_loss), other.log_loss + self.log_peak
        )
        if self.least * other.least < SMALLEST:
            new.log_loss = log_sum(new.log_loss, new.shift + log(SMALLEST))
        new.log_loss += log(p.whole[INNER])
        new.rescale(peak, least)
        return new


def annealed(
    inputs, scope_start, scope, sizes, double term_cost, double step_cost, double hottest,
    double coldest, i64 work, uint64_t seed, report,
):
    """The cheapest `inputs` that were met, a pair for each product; the root stays the last.

    The scopes are those of the leaves and then the products, with at most `WIDEST_NODE` variables.
    """
    cdef ProductTree t
    cdef Caller caller = Caller(report)
    cdef const i64* start = longs(scope_start)
    cdef const i32* variables = ints(scope)
    cdef i64 i, j, n_nodes = len(scope_start) - 1
    nodes, marks = new_records(n_nodes, sizeof(TreeNode)), np.zeros((2, len(sizes) + 1), np.int64)
    inputs, best = inputs.copy(), np.empty_like(inputs)
    t = ProductTree(
        <TreeNode*>records(nodes), ints(inputs), len(inputs) + 1, doubles(sizes), longs(marks),
        longs(marks) + len(sizes), 0, term_cost, step_cost, seed, 0,
    )
    for i in range(n_nodes):
        t.nodes[i].size, t.nodes[i].n_variables = 1, start[i + 1] - start[i]
        for j in range(start[i], start[i + 1]):
            t.nodes[i].variables[j - start[i]] = variables[j]
            t.nodes[i].size *= t.size[variables[j]]
    cdef i32* best_inputs = ints(best)
    with nogil:
        anneal_tree(&t, hottest, coldest, work, best_inputs, &caller.watch)
    caller.finish()
    return best


WIDEST = WIDEST_NODE

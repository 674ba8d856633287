"""The inner loops of a CRF: its sparse features, and inference on its trees.

Scores and slopes have a row for each node, and come from `zero_rows`.
"""

import numpy as np

include "bindings/buffers.pxi"
include "fgraph/core/base/simd.pxi"
include "fgraph/core/learning/features.pxi"
include "fgraph/core/learning/trees.pxi"


cdef i64 padded(i64 n_states) noexcept:
    return (n_states + LANES - 1) // LANES * LANES


cpdef zero_rows(i64 n_rows, i64 n_states):
    """They are padded to whole vectors, and no vector lies across two cache lines."""
    cdef cnp.npy_intp size = n_rows * padded(n_states) + 8
    array = cnp.PyArray_ZEROS(1, &size, cnp.NPY_FLOAT64, 0)
    cdef i64 skip = (64 - <size_t>cnp.PyArray_DATA(array) % 64) % 64 // 8
    return array[skip : skip + size - 8].reshape(n_rows, padded(n_states))


cdef Features features_of(features) except *:
    start, feature, value = features
    return Features(len(start) - 1, ints(start), ints(feature), doubles(value))


def through_rows(features, rows, by_node, *, bint to_scores):
    """Overwrites scores, or adds slopes to the rows. `features` is starts, columns and values."""
    cdef Features x = features_of(features)
    cdef double* weights = doubles(rows)
    cdef double* own = doubles(by_node)
    cdef i64 width = row_stride(by_node)
    with nogil:
        if to_scores:
            visit_rows(&x, weights, width, own, TO_SCORES)
        else:
            visit_rows(&x, weights, width, own, TO_GRADIENT)


def through_pairs(features, pairs, by_pair, by_node, *, bint to_scores):
    """Adds weights to scores, or slopes to a gradient. `pairs` is starts and states."""
    cdef Features x = features_of(features)
    cdef Pairs listed = Pairs(ints(pairs[0]), ints(pairs[1]))
    cdef double* weights = doubles(by_pair)
    cdef double* own = doubles(by_node)
    cdef i64 width = row_stride(by_node)
    with nogil:
        if to_scores:
            visit_pairs(&x, &listed, weights, width, own, TO_SCORES)
        else:
            visit_pairs(&x, &listed, weights, width, own, TO_GRADIENT)


cdef Trees trees_of(start, node_of, rooted) except *:
    cdef i64 n = len(rooted) // 3
    cdef i32* order = ints(rooted)
    return Trees(len(start) - 1, longs(start), longs(node_of), order, order + n, order + 2 * n)


def with_roots(start, pairs, table_of):
    """What a `Forest` needs to know of its edges. No two of `pairs` may join the same variables."""
    cdef i64 n = start[-1]
    rooted, scratch = new_ints(3 * n), np.zeros(2 * n, np.int32)
    cdef Trees trees = trees_of(start, None, rooted)
    root_trees(&trees, longs(pairs), longs(table_of), len(pairs), ints(scratch), ints(scratch) + n)
    return rooted


cdef class Forest:
    """Trees whose variables lie end to end, from each entry of `start` to the next.

    Its methods take log-potentials shaped (tables, states, states), and the nodes' scores, out
    of which they take each node's peak.
    """

    cdef Trees trees
    cdef i64 largest
    cdef tuple arrays

    def __init__(self, start, node_of, rooted):
        self.arrays, self.trees = (start, node_of, rooted), trees_of(start, node_of, rooted)
        cdef i64 tree
        for tree in range(self.trees.count):
            self.largest = max(self.largest, self.trees.start[tree + 1] - self.trees.start[tree])

    cdef object prepare(self, Pass* p, scores, tables):
        """Returns the memory that the pass uses."""
        cdef i64 n_tables = len(tables)
        p.n_states = row_stride(tables)
        p.width = padded(p.n_states)
        cdef i64 sides = 2 * n_tables * p.width
        memory = zero_rows(3 * sides + 2 * self.largest + n_tables, p.n_states)
        p.unaries, p.allowed, p.logs = doubles(scores), NULL, doubles(memory)
        p.scaled = p.logs + sides * p.width
        p.counts = p.scaled + sides * p.width
        p.beliefs = p.counts + sides * p.width
        p.messages = p.beliefs + self.largest * p.width
        p.peaks = p.messages + self.largest * p.width
        cdef const double* logs = doubles(tables)
        cdef i64 n_nodes = len(scores)
        with nogil:
            prepare_tables(p, logs, n_tables)
            level_unaries(p, n_nodes)
        return memory

    def restrict_ends(self, scores, allowed):
        """Of chains. `allowed` is shaped (2, states), for their first and their last nodes."""
        cdef double* rows = doubles(scores)
        cdef const u8* flag = flags(allowed)
        cdef i64 n_states = row_stride(allowed), width = row_stride(scores), tree, s, first, last
        for tree in range(self.trees.count):
            first, last = self.trees.start[tree], self.trees.start[tree + 1] - 1
            for s in range(n_states if first <= last else 0):
                rows[first * width + s] += log_of_flag(flag[s])
                rows[last * width + s] += log_of_flag(flag[n_states + s])

    def log_likelihoods(self, scores, tables, labels, allowed, weights, slopes):
        """Each tree's, and the gradient of their weighted sum by the tables.

        The gradient by the scores is added to `slopes`. A node's label is -1 if it may have
        several, and only then is `allowed` needed.
        """
        cdef Pass p
        _memory = self.prepare(&p, scores, tables)
        values, by_table = new_doubles(self.trees.count), np.empty_like(tables)
        cdef double* value = doubles(values)
        cdef double* slope = doubles(slopes)
        cdef const double* weight = doubles(weights)
        cdef const i32* label = ints(labels)
        cdef const u8* mask = flags(allowed)
        cdef i64 tree
        with nogil:
            for tree in range(self.trees.count):
                if is_labelled(&self.trees, tree, label):
                    value[tree] = add_labels(&self.trees, tree, &p, label, weight[tree], slope)
                else:
                    p.allowed = mask
                    value[tree] = add_marginals(&self.trees, tree, &p, weight[tree], slope)
                    p.allowed = NULL
                value[tree] -= add_marginals(&self.trees, tree, &p, -weight[tree], slope)
        gather_counts(&p, len(tables), doubles(by_table))
        return values, by_table

    def marginals(self, scores, tables):
        """The nodes' marginals, and each tree's log Z."""
        cdef Pass p
        _memory = self.prepare(&p, scores, tables)
        values, found = new_doubles(self.trees.count), zero_rows(len(scores), p.n_states)
        cdef double* value = doubles(values)
        cdef double* marginal = doubles(found)
        cdef i64 tree
        with nogil:
            for tree in range(self.trees.count):
                value[tree] = add_marginals(&self.trees, tree, &p, 1, marginal)
        return found[:, : p.n_states], values

    def best(self, scores, tables):
        """The variables' states in the best assignment, and each tree's score."""
        cdef Pass p
        _memory = self.prepare(&p, scores, tables)
        values, states = new_doubles(self.trees.count), new_longs(len(self.arrays[1]))
        cdef double* value = doubles(values)
        cdef i64* state = longs(states)
        cdef i64 tree
        with nogil:
            for tree in range(self.trees.count):
                value[tree] = find_best(&self.trees, tree, &p, state)
        return states, values


def chains(start):
    """A `Forest` of sequences, with a variable for each node and one table."""
    cdef i64 n = start[-1], tree, v
    cdef Forest self = Forest(start, np.arange(n), new_ints(3 * n))
    for tree in range(self.trees.count):
        for v in range(self.trees.start[tree], self.trees.start[tree + 1]):
            self.trees.order[v], self.trees.side[v] = v, 0
            self.trees.parent[v] = v + 1 if v + 1 < self.trees.start[tree + 1] else NO_PARENT
    return self

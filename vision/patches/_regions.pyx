# cython: wraparound=False
"""Loops over label images: sums by patch, connected pieces, shared boundaries and absorption."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t

from vision.patches._sets cimport root
from vision.vectorised cimport vectorised


cdef inline Py_ssize_t run_end(
    const int32_t* labels, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t end = start + 1
    while end < stop and labels[end] == labels[start]:
        end += 1
    return end


def moments(const int32_t[:, ::1] labels, Py_ssize_t count):
    """Each patch's area, sum of rows and sum of columns, shaped (count, 3)."""
    result = np.zeros((count, 3), np.int64)
    cdef int64_t[:, ::1] sums = result
    cdef Py_ssize_t y, x, end, width = labels.shape[1]
    with nogil:
        for y in range(labels.shape[0]):
            x = 0
            while x < width:
                end = run_end(&labels[y, 0], x, width)
                sums[labels[y, x], 0] += end - x
                sums[labels[y, x], 1] += (end - x) * y
                sums[labels[y, x], 2] += (end - x) * (x + end - 1) // 2
                x = end
    return result


cdef vectorised add_rows(
    const int32_t* labels, const float* values, Py_ssize_t n, Py_ssize_t d, double* sums
) noexcept nogil:
    cdef Py_ssize_t p, c
    cdef double* total
    for p in range(n):
        total = sums + labels[p] * d
        for c in range(d):
            total[c] += values[p * d + c]


def sums(const int32_t[::1] labels, const float[:, ::1] values, Py_ssize_t count):
    result = np.zeros((count, values.shape[1]))
    cdef double[:, ::1] totals = result
    with nogil:
        add_rows(&labels[0], &values[0, 0], values.shape[0], values.shape[1], &totals[0, 0])
    return result


def histogram(
    const int32_t[::1] bins,
    const float[::1] weights,
    const int32_t[::1] owners,
    const int64_t[::1] starts,
    const float[::1] shares,
    double[:, ::1] totals,
):
    """`starts` and `shares` are those of a support's columns, or None for one owner a pixel."""
    cdef Py_ssize_t p, k
    cdef bint weighted = weights is not None, overlapping = starts is not None
    cdef double weight = 1
    with nogil:
        for p in range(bins.shape[0]):
            if bins[p] < 0:
                continue
            if weighted:
                weight = weights[p]
            if overlapping:
                for k in range(starts[p], starts[p + 1]):
                    totals[owners[k], bins[p]] += weight * shares[k]
            else:
                totals[owners[p], bins[p]] += weight


def components(const int32_t[:, ::1] labels):
    """The 4-connected pieces, numbered in reading order, and the label that each had."""
    cdef Py_ssize_t height = labels.shape[0], width = labels.shape[1], y, x, end, i
    result = np.empty((height, width), np.int32)
    origins = np.empty(height * width, np.int32)
    cdef int32_t[:, ::1] pieces = result
    cdef int32_t[::1] origin = origins, parent = np.empty(height * width, np.int32)
    cdef int32_t n = 0, count = 0, piece, other, seen
    with nogil:
        for y in range(height):
            x = 0
            while x < width:
                end = run_end(&labels[y, 0], x, width)
                piece = seen = -1
                for i in range(x, end if y else x):
                    if labels[y - 1, i] == labels[y, x] and pieces[y - 1, i] != seen:
                        seen = pieces[y - 1, i]
                        other = root(&parent[0], seen)
                        if piece < 0:
                            piece = other
                        parent[max(piece, other)] = min(piece, other)
                        piece = min(piece, other)
                if piece < 0:
                    piece = parent[n] = n
                    origin[n] = labels[y, x]
                    n += 1
                for i in range(x, end):
                    pieces[y, i] = piece
                x = end
        # A parent precedes its children, so it already holds its final number.
        for i in range(n):
            if parent[i] == i:
                parent[i] = count
                origin[count] = origin[i]
                count += 1
            else:
                parent[i] = parent[parent[i]]
        for y in range(height):
            for x in range(width):
                pieces[y, x] = parent[pieces[y, x]]
    return result, origins[:count].copy()


cdef void sort_by_label(
    const int32_t* labels, const int32_t[:, ::1] pairs, int side, int64_t[::1] starts,
    int32_t[:, ::1] ordered,
) noexcept nogil:
    cdef Py_ssize_t k, place
    for k in range(pairs.shape[0]):
        starts[labels[pairs[k, side]] + 1] += 1
    for k in range(1, starts.shape[0]):
        starts[k] += starts[k - 1]
    for k in range(pairs.shape[0]):
        place = starts[labels[pairs[k, side]]]
        starts[labels[pairs[k, side]]] += 1
        ordered[place, 0], ordered[place, 1] = pairs[k, 0], pairs[k, 1]


cdef inline Py_ssize_t note(
    const int32_t* labels, int32_t p, int32_t q, int32_t* pairs, Py_ssize_t n
) noexcept nogil:
    cdef int flipped = labels[p] > labels[q]
    pairs[2 * n + flipped], pairs[2 * n + 1 - flipped] = p, q
    return n + (labels[p] != labels[q])


def crossings(const int32_t[:, ::1] image, Py_ssize_t count):
    """Touching pixels of different patches, sorted by patch pair, and where each pair begins."""
    cdef Py_ssize_t height = image.shape[0], width = image.shape[1], y, p, n = 0, m = 0, k
    cdef const int32_t* labels = &image[0, 0]
    found = np.empty((2 * height * width, 2), np.int32)  # only the pages written are ever backed
    cdef int32_t[:, ::1] pairs = found
    with nogil:
        for y in range(height):
            for p in range(y * width, (y + 1) * width - 1):
                n = note(labels, p, p + 1, &pairs[0, 0], n)
        for p in range((height - 1) * width):
            n = note(labels, p, p + width, &pairs[0, 0], n)
    result, firsts = found[:n].copy(), np.empty(n + 1, np.int32)
    pairs = result
    cdef int32_t[:, ::1] spare = found[:n]
    cdef int64_t[:, ::1] starts = np.zeros((2, count + 1), np.int64)
    cdef int32_t[::1] first = firsts
    with nogil:
        sort_by_label(labels, pairs, 1, starts[0], spare)
        sort_by_label(labels, spare, 0, starts[1], pairs)
        for k in range(n):
            first[m] = k
            m += (
                k == 0
                or labels[pairs[k, 1]] != labels[pairs[k - 1, 1]]
                or labels[pairs[k, 0]] != labels[pairs[k - 1, 0]]
            )
        first[m] = n
    return result, firsts[:m + 1].copy()


def absorb(
    const int32_t[:, ::1] edges, const uint8_t[::1] kept, double[:, ::1] colours, double[::1] areas
):
    """The kept region that each region ends in. Overwrites `colours` and `areas`.

    In each round every other region joins the neighbour nearest in mean colour, so the number
    left at least halves.
    """
    cdef Py_ssize_t n = kept.shape[0], e, c
    result = np.arange(n, dtype=np.int32)
    cdef int32_t[::1] parent = result, choice = np.empty(n, np.int32)
    cdef double[::1] nearest = np.empty(n)
    cdef int32_t a, b, i
    cdef double distance, share
    cdef bint joined = True
    with nogil:
        while joined:
            joined = False
            nearest[:] = INFINITY
            for e in range(edges.shape[0]):
                a, b = root(&parent[0], edges[e, 0]), root(&parent[0], edges[e, 1])
                if a == b or (kept[a] and kept[b]):
                    continue
                distance = 0
                for c in range(colours.shape[1]):
                    distance += (colours[a, c] - colours[b, c]) * (colours[a, c] - colours[b, c])
                for _ in range(2):
                    if not kept[a] and distance < nearest[a]:
                        nearest[a], choice[a] = distance, b
                    a, b = b, a
            for i in range(n):
                if nearest[i] == INFINITY:
                    continue
                a, b = root(&parent[0], i), root(&parent[0], choice[i])
                if a != b:
                    parent[a], joined = b, True
                    areas[b] += areas[a]
                    share = areas[a] / areas[b]
                    for c in range(colours.shape[1]):
                        colours[b, c] += share * (colours[a, c] - colours[b, c])
        for i in range(n):
            parent[i] = root(&parent[0], i)
    return result


def refine_cut(
    const int64_t[::1] starts,
    const int32_t[::1] neighbours,
    const double[::1] weights,
    const double[::1] volumes,
    int32_t[::1] groups,
    double[::1] group_cuts,
    double[::1] group_volumes,
    int max_sweeps,
):
    """Moves single nodes of a CSR graph to neighbouring groups while the normalised cut falls."""
    cdef int64_t[::1] sizes = np.bincount(groups).astype(np.int64)
    cdef double[::1] ties = np.zeros(sizes.shape[0])  # the node's weight to each group
    cdef Py_ssize_t i, k, moves
    cdef int32_t home, other, best
    cdef double degree, left, saved, change, least
    with nogil:
        for _ in range(max_sweeps):
            moves = 0
            for i in range(groups.shape[0]):
                home = best = groups[i]
                if sizes[home] == 1:
                    continue
                degree = 0
                for k in range(starts[i], starts[i + 1]):
                    ties[groups[neighbours[k]]] += weights[k]
                    degree += weights[k]
                left = group_cuts[home] - degree + 2 * ties[home]
                saved = group_cuts[home] / group_volumes[home]
                saved -= left / (group_volumes[home] - volumes[i])
                least = saved - 1e-12
                for k in range(starts[i], starts[i + 1]):
                    other = groups[neighbours[k]]
                    change = group_cuts[other] + degree - 2 * ties[other]
                    change /= group_volumes[other] + volumes[i]
                    change -= group_cuts[other] / group_volumes[other]
                    if other != home and change < least:
                        least, best = change, other
                if best != home:
                    groups[i], group_cuts[home] = best, left
                    group_cuts[best] += degree - 2 * ties[best]
                    group_volumes[home] -= volumes[i]
                    group_volumes[best] += volumes[i]
                    sizes[home] -= 1
                    sizes[best] += 1
                    moves += 1
                for k in range(starts[i], starts[i + 1]):
                    ties[groups[neighbours[k]]] = 0
            if not moves:
                break

# cython: wraparound=False
"""Spanning trees and the greedy merging of neighbouring regions."""

import numpy as np

cimport cython
from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t

from vision.patches._sets cimport root

# After a merge the new region's costs are all recomputed, unless it is a hub. A hub waits until it
# has earned the work by merges, or has grown enough to look different.
cdef int64_t NEIGHBOURS_PER_MERGE = 128
cdef double GROWTH = 1.1


def kruskal(const int32_t[:, ::1] edges, const int64_t[::1] order, Py_ssize_t count):
    """Whether each edge, taken in `order`, joins two trees."""
    result = np.zeros(edges.shape[0], bool)
    cdef uint8_t[::1] chosen = result.view(np.uint8)
    cdef int32_t[::1] parent = np.arange(count, dtype=np.int32)
    cdef Py_ssize_t k
    cdef int32_t a, b
    with nogil:
        for k in range(order.shape[0]):
            a, b = root(&parent[0], edges[order[k], 0]), root(&parent[0], edges[order[k], 1])
            chosen[order[k]] = a != b
            parent[a] = b
    return result


def sum_up(const int32_t[:, ::1] children, double[:, ::1] rows):
    cdef Py_ssize_t k, c, n = children.shape[0] + 1
    with nogil:
        for k in range(n - 1):
            for c in range(rows.shape[1]):
                rows[n + k, c] = rows[children[k, 0], c] + rows[children[k, 1], c]


@cython.final
cdef class Queue:
    """A binary heap of edges whose costs can change. Ties go to the lower edge."""

    cdef int64_t[::1] heap, place
    cdef double[::1] cost
    cdef int64_t size

    def __init__(self, n_edges):
        self.heap, self.place = np.empty(n_edges, np.int64), np.full(n_edges, -1, np.int64)
        self.cost = np.empty(n_edges)

    cdef inline bint before(self, int64_t a, int64_t b) noexcept nogil:
        return self.cost[a] < self.cost[b] or (self.cost[a] == self.cost[b] and a < b)

    cdef inline void put(self, int64_t edge, int64_t at) noexcept nogil:
        self.heap[at], self.place[edge] = edge, at

    cdef void settle(self, int64_t edge, int64_t at) noexcept nogil:
        cdef int64_t child
        while at and self.before(edge, self.heap[(at - 1) // 2]):
            self.put(self.heap[(at - 1) // 2], at)
            at = (at - 1) // 2
        while 2 * at + 1 < self.size:
            child = 2 * at + 1
            child += child + 1 < self.size and self.before(self.heap[child + 1], self.heap[child])
            if not self.before(self.heap[child], edge):
                break
            self.put(self.heap[child], at)
            at = child
        self.put(edge, at)

    cdef void offer(self, int64_t edge, double cost) noexcept nogil:
        if self.place[edge] < 0:
            self.place[edge] = self.size
            self.size += 1
        self.cost[edge] = cost
        self.settle(edge, self.place[edge])

    cdef void drop(self, int64_t edge) noexcept nogil:
        cdef int64_t at = self.place[edge]
        if at >= 0:
            self.size -= 1
            if at < self.size:
                self.settle(self.heap[self.size], at)
            self.place[edge] = -1


cdef struct Region:
    double area, perimeter, refreshed_area
    int64_t first, last, degree  # a linked list of edge ends; edge e has the ends 2e and 2e + 1
    int64_t credit, seen_edge, seen_at, node


cdef struct Border:
    double length  # 0 once the edge is inside a region, or folded into a parallel edge
    double strength  # summed along the length
    int64_t via  # an allowed edge between the two regions, or -1
    int64_t following[2]


@cython.final
cdef class Merger:
    """Merges regions, cheapest first, across the allowed edges, which must connect them.

    Overwrites `means`.
    """

    cdef const int32_t[:, ::1] edges
    cdef double[:, ::1] means
    cdef int32_t[::1] parent
    cdef object memory
    cdef Region* regions
    cdef Border* borders
    cdef Queue queue
    cdef double alpha
    cdef int64_t clock

    def __init__(
        self,
        const int32_t[:, ::1] edges,
        const uint8_t[::1] allowed,
        const double[::1] lengths,
        const double[::1] strengths,
        double[:, ::1] means,
        const double[::1] areas,
        const double[::1] perimeters,
        double alpha,
    ):
        cdef int64_t n = areas.shape[0], m = edges.shape[0], i, side
        cdef uint8_t[::1] block = np.zeros(n * sizeof(Region) + m * sizeof(Border), np.uint8)
        cdef Region* region
        self.memory, self.regions = block, <Region*>&block[0]
        self.borders = <Border*>(self.regions + n)
        self.edges, self.means, self.alpha = edges, means, alpha
        self.parent, self.queue = np.arange(n, dtype=np.int32), Queue(m)
        with nogil:
            for i in range(n):
                region = &self.regions[i]
                region.area = region.refreshed_area = areas[i]
                region.perimeter, region.node = perimeters[i], i
            for i in range(m):
                self.borders[i].length = lengths[i]
                self.borders[i].strength = lengths[i] * strengths[i]
                self.borders[i].via = i if allowed[i] else -1
                for side in range(2):
                    self.append(&self.regions[edges[i, side]], 2 * i + side, 2 * i + side, 1)
                if allowed[i]:
                    self.queue.offer(i, self.cost(edges[i, 0], edges[i, 1], lengths[i]))

    def run(self):
        """By merge: the children, the edge crossed, and the cost, border length and strength."""
        cdef int64_t n = self.parent.shape[0], k, edge
        results = np.empty((n - 1, 2), np.int32), np.empty(n - 1, np.int64), np.empty((3, n - 1))
        cdef int32_t[:, ::1] children = results[0]
        cdef int64_t[::1] crossed = results[1]
        cdef double[:, ::1] measures = results[2]
        cdef int32_t a, b
        cdef Border shared
        with nogil:
            for k in range(n - 1):
                edge = self.queue.heap[0]
                a, b = self.owner(2 * edge), self.owner(2 * edge + 1)
                if self.regions[a].degree < self.regions[b].degree:
                    a, b = b, a
                children[k, 0] = min(self.regions[a].node, self.regions[b].node)
                children[k, 1] = max(self.regions[a].node, self.regions[b].node)
                crossed[k] = self.borders[edge].via
                self.dissolve(a, b, &shared)
                measures[0, k] = self.cost(a, b, shared.length)
                measures[1, k], measures[2, k] = shared.length, shared.strength / shared.length
                self.join(a, b, shared.length)
                self.regions[a].node = n + k
        return results

    cdef inline int32_t owner(self, int64_t end) noexcept nogil:
        return root(&self.parent[0], self.edges[end >> 1, end & 1])

    cdef inline int64_t after(self, int64_t end) noexcept nogil:
        return self.borders[end >> 1].following[end & 1]

    cdef inline void append(
        self, Region* region, int64_t first, int64_t last, int64_t count
    ) noexcept nogil:
        if region.degree:
            self.borders[region.last >> 1].following[region.last & 1] = first
        else:
            region.first = first
        region.last = last
        region.degree += count

    cdef double cost(self, int32_t a, int32_t b, double length) noexcept nogil:
        cdef Region* first = &self.regions[a]
        cdef Region* second = &self.regions[b]
        cdef double squares = 0, gap
        cdef Py_ssize_t c
        for c in range(self.means.shape[1]):
            gap = self.means[a, c] - self.means[b, c]
            squares += gap * gap
        cdef double moved = 2 * first.area * second.area / (first.area + second.area)
        cdef double lengthening = max(min(first.perimeter, second.perimeter) - 2 * length, 0)
        return self.alpha * moved * sqrt(squares) + (1 - self.alpha) * lengthening

    cdef inline void remove(self, int64_t edge, Border* into) noexcept nogil:
        into.length += self.borders[edge].length
        into.strength += self.borders[edge].strength
        into.via = max(into.via, self.borders[edge].via)
        self.borders[edge].length = 0
        self.queue.drop(edge)

    cdef void dissolve(self, int32_t a, int32_t b, Border* shared) noexcept nogil:
        """Removes every edge between two regions, through the list of `b`, and totals them."""
        cdef int64_t end = self.regions[b].first
        shared.length = shared.strength = shared.via = 0
        for _ in range(self.regions[b].degree):
            if self.borders[end >> 1].length and self.owner(end ^ 1) == a:
                self.remove(end >> 1, shared)
            end = self.after(end)

    cdef void join(self, int32_t a, int32_t b, double length) noexcept nogil:
        cdef Region* region = &self.regions[a]
        cdef Region* other = &self.regions[b]
        cdef double share = other.area / (region.area + other.area)
        cdef Py_ssize_t c
        for c in range(self.means.shape[1]):
            self.means[a, c] += share * (self.means[b, c] - self.means[a, c])
        self.parent[b] = a
        region.area += other.area
        region.perimeter += other.perimeter - 2 * length
        region.credit += other.credit + NEIGHBOURS_PER_MERGE
        self.append(region, other.first, other.last, other.degree)
        if region.credit >= region.degree or region.area > GROWTH * region.refreshed_area:
            self.refresh(a)

    cdef void refresh(self, int32_t a) noexcept nogil:
        """Leaves one edge to each neighbour, at its present cost."""
        cdef Region* region = &self.regions[a]
        cdef Region* other
        cdef int64_t end = region.first, degree = region.degree
        cdef Border* border
        self.clock += 1
        region.degree, region.credit, region.refreshed_area = 0, 0, region.area
        for _ in range(degree):
            if self.borders[end >> 1].length:
                other = &self.regions[self.owner(end ^ 1)]
                if other.seen_at == self.clock:
                    self.remove(end >> 1, &self.borders[other.seen_edge])
                else:
                    other.seen_at, other.seen_edge = self.clock, end >> 1
                    self.append(region, end, end, 1)
            end = self.after(end)
        end = region.first
        for _ in range(region.degree):
            border = &self.borders[end >> 1]
            if border.via >= 0:
                self.queue.offer(end >> 1, self.cost(a, self.owner(end ^ 1), border.length))
            end = self.after(end)

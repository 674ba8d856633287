from libc.stdint cimport int32_t


cdef inline int32_t root(int32_t* parent, int32_t i) noexcept nogil:
    """The representative of a disjoint set, halving the path to it."""
    while parent[i] != i:
        parent[i] = parent[parent[i]]
        i = parent[i]
    return i

# The counts of the pieces met so far, in a hash table with linear probing.
#
# Needs: counting/pieces

from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport calloc, free

from fgraph.core.types cimport i32, i64


cdef struct Known:
    uint64_t low  # 0 in an empty slot
    uint32_t high
    i32 node  # of the circuit
    double log_count


cdef struct Cache:
    Known* slots
    i64 capacity  # a power of two
    i64 size


cdef inline Known* slot_of(const Cache* cache, uint64_t low, uint32_t high) noexcept nogil:
    """The one with this key, or else the empty one where it belongs."""
    cdef i64 i = (low >> 1) & (cache.capacity - 1)
    while cache.slots[i].low and (cache.slots[i].low != low | 1 or cache.slots[i].high != high):
        i = (i + 1) & (cache.capacity - 1)
    return &cache.slots[i]


cdef bint resize_cache(Cache* cache, i64 capacity) noexcept nogil:
    cdef Cache old = cache[0]
    cdef Known* slots = <Known*>calloc(capacity, sizeof(Known))
    cdef i64 i
    if slots == NULL:
        return False
    cache.slots, cache.capacity = slots, capacity
    for i in range(old.capacity):
        if old.slots[i].low:
            slot_of(cache, old.slots[i].low, old.slots[i].high)[0] = old.slots[i]
    free(old.slots)
    return True


cdef bint remember(Cache* cache, Key key, i32 node, double log_count) noexcept nogil:
    """Returns False if memory has run out."""
    if 3 * cache.size > 2 * cache.capacity and not resize_cache(cache, 2 * cache.capacity):
        return False
    slot_of(cache, key.low, key.high)[0] = Known(key.low | 1, key.high, node, log_count)
    cache.size += 1
    return True

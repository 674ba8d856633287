# The trace of a count, from which marginals and samples follow without further search.
#
# A node stands for a piece, and is a mixture of branches. A branch is a product of items: literals,
# Booleans that no clause binds, and earlier nodes.
#
#   P(evidence | node) = sum over its branches of share * product of P(evidence | item)
#
# Needs: base/lists, base/random

from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from fgraph.core.types cimport i32, i64, u8

cdef enum:  # an item is four times its number, plus one of these
    LITERAL, UNBOUND, NODE

cdef enum:  # a branch holds these, with the share as a double, and then its items
    N_ITEMS = 0
    SHARE = 1
    FIRST_ITEM = 3


cdef struct Circuit:
    IntList branches
    IntList node_start  # into `branches`, and then its size. The last node is the root.
    const double* chance  # per literal, where its Boolean is unbound


cdef inline double share_of(const i32* branch) noexcept nogil:
    cdef double share
    memcpy(&share, branch + SHARE, sizeof(double))
    return share


cdef inline void set_share(i32* branch, double share) noexcept nogil:
    memcpy(branch + SHARE, &share, sizeof(double))


cdef inline double chance_of_branch(
    const Circuit* circuit, const i32* branch, const u8* allowed, const double* of_node
) noexcept nogil:
    cdef double chance = share_of(branch)
    cdef i32 i, kind, number
    for i in range(FIRST_ITEM, FIRST_ITEM + branch[N_ITEMS] if allowed != NULL else 0):
        kind, number = branch[i] & 3, branch[i] >> 2
        if kind == UNBOUND:
            chance *= (
                allowed[2 * number] * circuit.chance[2 * number]
                + allowed[2 * number + 1] * circuit.chance[2 * number + 1]
            )
        else:
            chance *= allowed[number] if kind == LITERAL else of_node[number]
    return chance


cdef void literal_chances(
    const Circuit* circuit, const u8* allowed, double* of_node, double* flow, double* out
) noexcept nogil:
    """Adds up the chance that each literal is true and all true ones are `allowed`, or NULL."""
    cdef const i32* start = circuit.node_start.items
    cdef const i32* branch
    cdef i64 node, n_nodes = circuit.node_start.size - 1
    cdef i32 i, kind, number, literal
    cdef double through
    for node in range(n_nodes):
        branch, of_node[node] = circuit.branches.items + start[node], 0
        while branch < circuit.branches.items + start[node + 1]:
            of_node[node] += chance_of_branch(circuit, branch, allowed, of_node)
            branch += FIRST_ITEM + branch[N_ITEMS]
    memset(flow, 0, n_nodes * sizeof(double))
    flow[n_nodes - 1] = of_node[n_nodes - 1]
    for node in reversed(range(n_nodes)):
        branch = circuit.branches.items + start[node]
        while flow[node] > 0 and branch < circuit.branches.items + start[node + 1]:
            through = chance_of_branch(circuit, branch, allowed, of_node) / of_node[node]
            through *= flow[node]
            for i in range(FIRST_ITEM, FIRST_ITEM + branch[N_ITEMS] if through > 0 else 0):
                kind, number = branch[i] & 3, branch[i] >> 2
                if kind != UNBOUND:
                    (out if kind == LITERAL else flow)[number] += through
                elif allowed != NULL and allowed[2 * number] != allowed[2 * number + 1]:
                    out[2 * number + allowed[2 * number + 1]] += through
                else:
                    for literal in range(2 * number, 2 * number + 2):
                        out[literal] += through * circuit.chance[literal]
            branch += FIRST_ITEM + branch[N_ITEMS]


cdef void draw_phases(const Circuit* circuit, uint64_t* random, i32* stack, u8* out) noexcept nogil:
    """One sample, as the low bit of each Boolean's true literal."""
    cdef const i32* start = circuit.node_start.items
    cdef const i32* branch
    cdef const i32* end
    cdef i32 i, kind, number
    cdef i64 n_waiting = 1
    cdef double left
    stack[0] = circuit.node_start.size - 2
    while n_waiting:
        n_waiting -= 1
        branch = circuit.branches.items + start[stack[n_waiting]]
        end = circuit.branches.items + start[stack[n_waiting] + 1]
        left = random_unit(random) - share_of(branch)
        while left >= 0 and branch + FIRST_ITEM + branch[N_ITEMS] < end:
            branch += FIRST_ITEM + branch[N_ITEMS]
            left -= share_of(branch)
        for i in range(FIRST_ITEM, FIRST_ITEM + branch[N_ITEMS]):
            kind, number = branch[i] & 3, branch[i] >> 2
            if kind == LITERAL:
                out[number >> 1] = number & 1
            elif kind == UNBOUND:
                out[number] = random_unit(random) >= circuit.chance[2 * number]
            else:
                stack[n_waiting], n_waiting = number, n_waiting + 1

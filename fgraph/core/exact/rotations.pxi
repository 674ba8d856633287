# Improves a tree of pairwise products by simulated annealing.
#
# A move turns (kept * leaving) * joining into (kept * joining) * leaving. Only the inner product's
# variables change: they are those of its inputs that `leaving` or the outer product has. A move is
# judged by the ratio of the two products' costs, so that cheap parts of the tree improve as well as
# the costliest ones.
#
# Needs: base/random, base/team

from libc.math cimport log
from libc.string cimport memcpy

from fgraph.core.types cimport i32, i64

cdef enum:
    WIDEST_NODE = 63  # variables


cdef struct TreeNode:
    double size
    double terms  # multiplications
    i32 n_variables
    i32 variables[WIDEST_NODE]


cdef struct ProductTree:
    TreeNode* nodes  # the leaves, and then the products
    i32* inputs  # two for each product
    i64 n_leaves
    const double* size  # per variable
    i64* seen  # per variable: the last mark that it got
    i64* needed
    i64 mark
    double term_cost  # in entries that are read or written, like the next
    double step_cost
    uint64_t random
    i64 work


cdef inline void mark_variables(i64* marks, const TreeNode* node, i64 mark) noexcept nogil:
    cdef i64 i
    for i in range(node.n_variables):
        marks[node.variables[i]] = mark


cdef double count_terms(ProductTree* t, i64 product) noexcept nogil:
    cdef const TreeNode* first = &t.nodes[t.inputs[2 * product]]
    cdef const TreeNode* second = &t.nodes[t.inputs[2 * product + 1]]
    cdef double terms = first.size
    cdef i64 i
    t.mark += 1
    mark_variables(t.seen, first, t.mark)
    for i in range(second.n_variables):
        terms *= 1 if t.seen[second.variables[i]] == t.mark else t.size[second.variables[i]]
    return terms


cdef double tree_cost(const ProductTree* t) noexcept nogil:
    cdef double cost = 0
    cdef i64 i
    for i in range(t.n_leaves, 2 * t.n_leaves - 1):
        cost += 2 * t.nodes[i].size + t.term_cost * t.nodes[i].terms
    return cost


cdef inline void try_rotation(ProductTree* t, i64 product, double temperature) noexcept nogil:
    cdef uint64_t bits = random_bits(&t.random)
    cdef i64 i, side = bits & 1, mark
    if t.inputs[2 * product + side] < t.n_leaves:
        side = 1 - side
    cdef i64 below = t.inputs[2 * product + side] - t.n_leaves
    if below < 0:
        return
    cdef i32* joining_at = &t.inputs[2 * product + 1 - side]
    cdef i32* leaving_at = &t.inputs[2 * below + (bits >> 1 & 1)]
    cdef TreeNode* outer = &t.nodes[t.n_leaves + product]
    cdef TreeNode* inner = &t.nodes[t.n_leaves + below]
    cdef const TreeNode* kept = &t.nodes[t.inputs[2 * below + 1 - (bits >> 1 & 1)]]
    cdef const TreeNode* joining = &t.nodes[joining_at[0]]
    cdef const TreeNode* leaving = &t.nodes[leaving_at[0]]
    cdef i32 variables[2 * WIDEST_NODE]
    cdef double[2] factor = [1, 1]  # indexed, as branches here are mispredicted
    cdef double size = 1, terms = kept.size, outer_terms = outer.size, before, after
    cdef i32 v, n = 0
    cdef bint is_new, is_needed
    t.work += 30 + outer.n_variables + kept.n_variables + joining.n_variables + leaving.n_variables
    mark = t.mark = t.mark + 1
    mark_variables(t.needed, outer, mark)
    for i in range(leaving.n_variables):
        v = leaving.variables[i]
        factor[1] = t.size[v]
        outer_terms *= factor[t.needed[v] != mark]
        t.needed[v] = mark
    for i in range(kept.n_variables):
        v = variables[n] = kept.variables[i]
        t.seen[v], factor[1], is_needed = mark, t.size[v], t.needed[v] == mark
        size, n = size * factor[is_needed], n + is_needed
    for i in range(joining.n_variables):
        v = variables[n] = joining.variables[i]
        factor[1], is_new = t.size[v], t.seen[v] != mark
        is_needed = is_new & (t.needed[v] == mark)
        size, terms, n = size * factor[is_needed], terms * factor[is_new], n + is_needed
    cdef double fixed = t.step_cost + outer.size + kept.size + joining.size + leaving.size
    before = fixed + 2 * inner.size + t.term_cost * (inner.terms + outer.terms)
    after = fixed + 2 * size + t.term_cost * (terms + outer_terms)
    if n > WIDEST_NODE or (
        after > before and log(after / before) > -temperature * log(((bits >> 11) + 1) * 2.0**-53)
    ):
        return
    inner.size, inner.terms, inner.n_variables, outer.terms = size, terms, n, outer_terms
    memcpy(inner.variables, variables, n * sizeof(i32))
    joining_at[0], leaving_at[0] = leaving_at[0], joining_at[0]


cdef void anneal_tree(
    ProductTree* t, double hottest, double coldest, i64 work, i32* best, Watch* watch
) noexcept nogil:
    """The inverse of the temperature rises evenly. `best` gets the cheapest tree's inputs."""
    cdef i64 i, n_products = t.n_leaves - 1
    cdef double cost, temperature
    for i in range(n_products):
        t.nodes[t.n_leaves + i].terms = count_terms(t, i)
    cdef double least = tree_cost(t)
    memcpy(best, t.inputs, 2 * n_products * sizeof(i32))
    while t.work < work and not interrupted(watch, 0):
        temperature = 1 / (1 / hottest + (1 / coldest - 1 / hottest) * t.work / work)
        for i in range(n_products):
            try_rotation(t, i, temperature)
        cost, t.work = tree_cost(t), t.work + t.n_leaves
        if cost < least:
            least = cost
            memcpy(best, t.inputs, 2 * n_products * sizeof(i32))

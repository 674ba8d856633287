"""Messages of `AllDifferent` and `Linear`, and the search among assignments that meet them."""

import numpy as np

include "bindings/model.pxi"
include "fgraph/core/base/random.pxi"
include "fgraph/core/base/scoring.pxi"
include "fgraph/core/constraints/diagram.pxi"
include "fgraph/core/constraints/inequalities.pxi"
include "fgraph/core/constraints/mending.pxi"


def weigh_diagram(diagram, weights, bint maximise):
    """Messages for `weights` shaped (rows, choices), and the last row's weight after each node."""
    cdef Diagram d
    d.n_layers = len(diagram.choice_start) - 1
    d.node_start, d.choice_start = longs(diagram.node_start), longs(diagram.choice_start)
    d.edge_start, d.target = longs(diagram.edge_start), ints(diagram.target)
    cdef i64 row, n_rows = len(weights), size = d.choice_start[d.n_layers]
    cdef i64 n_nodes = d.node_start[d.n_layers + 1]
    messages, endings, scratch = np.empty((n_rows, size)), np.empty(n_nodes), np.empty(n_nodes)
    cdef const double* given = doubles(weights)
    cdef double* out = doubles(messages)
    cdef double* after = doubles(endings)
    cdef double* before = doubles(scratch)
    with nogil:
        for row in range(n_rows):
            weigh_endings(&d, given + row * size, after, maximise)
            weigh_choices(&d, given + row * size, after, before, out + row * size, maximise)
    return messages, endings


cdef class Descent:
    """One depth-first search of a `Program`, for one thread at a time."""

    cdef InequalitySearch z
    cdef list kept, given
    cdef object gains
    cdef readonly object states

    def __init__(self, program):
        cdef InequalitySearch* z = &self.z
        rules, others = program.inequalities, program.others
        self.kept = [program]
        read_structure(others.structure, &z.structure)
        read_values(others.values, None, &z.values)
        z.peak, z.variable_of = doubles(program.peaks), ints(program.variable_of)
        z.factor_start, z.factors = longs(program.factor_start), ints(program.factors)
        z.rules.count, z.rules.start = len(rules.low), longs(program.entry_start)
        z.rules.state, z.rules.weight = ints(rules.state), doubles(rules.weight)
        z.rules.low, z.rules.high = doubles(rules.low), doubles(rules.high)
        z.rules.listing_start, z.rules.listing = longs(program.listing_start), ints(program.listing)
        cdef i64 n = z.structure.n_variables, n_states = z.structure.state_start[n]
        self.gains, self.states = new_doubles(n_states), np.zeros(n, np.int32)
        z.node.gain, z.states = doubles(self.gains), ints(self.states)
        z.node.size = <double*>self.room(n, sizeof(double))
        z.node.n_open = <double*>self.room(z.structure.n_factors, sizeof(double))
        z.node.refund = <double*>self.room(z.rules.count, sizeof(double))
        z.agenda.fixed = <i32*>self.room(n, sizeof(i32))
        z.agenda.woken = <i32*>self.room(z.rules.count, sizeof(i32))
        z.agenda.is_woken = <u8*>self.room(z.rules.count, 1)
        z.branches = <Branch*>self.room(n, sizeof(Branch))
        # On one path a state is removed once, a variable fixed once and a factor projected once.
        # A refund changes at the start, and when a listed state is removed or chosen.
        projected = (others.structure.n_states[others.structure.scope] + 1).sum(dtype=np.int64)
        n_changes = 2 * n_states + n + projected + z.rules.count + 2 * len(rules.state)
        z.trail = <Change*>self.room(n_changes, sizeof(Change))
        z.has_failed = True

    cdef void* room(self, i64 count, size_t size) except NULL:
        self.kept.append(np.zeros((count + 1) * size, np.uint8))
        return records(self.kept[len(self.kept) - 1])

    @property
    def work(self):
        return self.z.work

    def start(self, gains, prices, luck, failures, double blame):
        """Goes back to the root. The search adds `blame` to the `failures` of variables."""
        self.gains[:], self.given = gains, [prices, luck, failures]
        self.z.rules.price, self.z.luck = doubles(prices), doubles(luck)
        self.z.failures, self.z.blame = doubles(failures), blame
        with nogil:
            start_search(&self.z)

    def go_on(self, double threshold, i64 work):
        """Returns "leaf" with the leaf in `states`, "exhausted", or "paused" after `work` more."""
        cdef int outcome
        self.z.threshold = threshold
        with nogil:
            outcome = search_until(&self.z, self.z.work + work)
        return "leaf" if outcome == AT_LEAF else "paused" if outcome == PAUSED else "exhausted"


cdef class Mender:
    """One local search from `states`, which it changes. It reads a `Descent`'s program."""

    cdef Mending m
    cdef tuple kept

    def __init__(self, Descent descent, listed_weights, tastes, states, uint64_t seed):
        cdef Mending* m = &self.m
        cdef i64 count = descent.z.rules.count + descent.z.structure.n_factors + 1
        numbers, places = np.zeros((3, count)), np.zeros((2, count), np.int32)
        self.kept = descent, listed_weights, tastes, states, numbers, places
        m.program, m.states, m.random = &descent.z, ints(states), seed
        m.listed_weight, m.taste = doubles(listed_weights), doubles(tastes)
        m.sums, m.fine, m.first_fine = doubles(numbers[0]), doubles(numbers[1]), doubles(numbers[2])
        m.broken, m.place = ints(places[0]), ints(places[1])
        with nogil:
            start_mending(m)

    @property
    def work(self):
        return self.m.work

    def go_on(self, i64 work):
        """Whether no constraint is broken, after at most about `work` more."""
        with nogil:
            mend_until(&self.m, self.m.work + work)
        return self.m.n_broken == 0

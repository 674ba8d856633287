"""Exact inference on clusters, and descents of forests. It is built once per instruction set."""

import numpy as np

include "bindings/model.pxi"
include "bindings/caller.pxi"
include "fgraph/core/base/simd.pxi"
include "fgraph/core/base/rows.pxi"
include "fgraph/core/base/random.pxi"
include "fgraph/core/exact/views.pxi"
include "fgraph/core/exact/contraction.pxi"
include "fgraph/core/exact/junction.pxi"
include "fgraph/core/exact/drawing.pxi"
include "fgraph/core/exact/descent.pxi"
include "fgraph/core/exact/junction_batch.pxi"
include "fgraph/core/exact/forest_nodes.pxi"
include "fgraph/core/exact/forest.pxi"


cdef class ClusterPasses:
    """Fills `outputs` as `settings` ask, and keeps the messages of the last rows."""

    cdef Crew crew
    cdef Caller caller
    cdef object inputs, posteriors

    def __init__(self, model, tree, settings, outputs, report):
        cdef Crew* crew = &self.crew
        cdef Question* q = &crew.question
        self.caller, self.inputs = Caller(report), (model, tree, settings, outputs)
        read_structure(model.structure, &q.structure)
        read_values(model.values, model.allowed, &q.values)
        q.tree, q.watch = <const ClusterTree*>address_of(tree), &self.caller.watch
        q.variable_part, q.factor_part = ints(settings.variable_part), ints(settings.factor_part)
        q.n_rows, q.n_parts = outputs.totals.shape
        q.rows_at_once, q.maximise = settings.rows_at_once, settings.maximise
        q.totals, q.culprit = doubles(outputs.totals), longs(outputs.culprit)
        q.marginals, q.states = doubles(outputs.marginals), ints(outputs.states)
        q.factor_tables = doubles(outputs.factor_tables)
        q.factor_table_start = longs(outputs.factor_table_start)
        q.weights, q.shifts = doubles(settings.weights), doubles(settings.shifts)
        q.cluster_marginals = doubles(outputs.cluster_marginals)
        q.keeps_messages = q.marginals != NULL or q.states != NULL
        if q.states != NULL:
            q.n_assignments = outputs.states.shape[1]
            q.seed = settings.seed
        crew.allocate, crew.owner = allocate, <void*>self.caller
        crew.n_threads = min(<int>settings.threads, <int>MAX_THREADS)
        crew.n_passes = crew.n_threads if settings.rows_in_parallel else 1
        if q.marginals != NULL:  # the system clears each page only when it is used
            size = q.rows_at_once * (q.tree.most_children + 1) + 4 * LANES
            self.posteriors = np.zeros((crew.n_passes, size))
            crew.posteriors, crew.posteriors_size = doubles(self.posteriors), size
        if q.n_rows:
            allocate_passes(crew)
            self.run()

    def run(self):
        """Adds to the outputs. Only the weights and the shifts may change between runs."""
        with nogil:
            solve_all_rows(&self.crew)
        self.caller.finish()

    @property
    def messages(self):
        """The address of the log messages, which a run for assignments keeps by `kept_at`."""
        return <size_t>self.crew.passes.messages

    def complete(self, states, regrets):
        """Gives the variables whose state is -1 their best ones."""
        choose_best(self.crew.passes, 0, 0, ints(states), doubles(regrets))


cdef void decide_custom(void* address, i64 row, i64 factor) noexcept with gil:
    cdef ForestDescent descent = <ForestDescent>address
    try:
        descent.decide_custom(row, factor)
    except BaseException as error:
        descent.caller.fail(error)


cdef class ForestDescent:
    """Assignments of a forest, from the log beliefs after a pass to its roots."""

    cdef Forest forest
    cdef Caller caller
    cdef object inputs, decide_custom

    def __init__(self, layout, traversal, values, inward, custom, report):
        """`custom` takes a row and a factor written in Python, and decides its variables."""
        cdef Forest* forest = &self.forest
        cdef i64 g
        self.caller, self.inputs = Caller(report), (layout, traversal, values, inward)
        self.decide_custom = custom
        forest.layout, forest.watch = <const Layout*>address_of(layout), &self.caller.watch
        forest.traversal, forest.cut = <const Traversal*>address_of(traversal), flags(traversal.cut)
        read_values(values, None, &forest.values)
        forest.inward = doubles(inward)
        forest.custom, forest.decide_custom = <void*>self, decide_custom
        forest.room = forest.layout.most_states
        for g in range(forest.layout.n_groups):
            forest.room = max(
                forest.room, room_for_choices(forest.layout, &forest.layout.groups[g])
            )
        forest.room += APART

    def draw(self, states, rows, uint64_t seed, i64 samples_per_task, int threads):
        """Fills `rows` of `states`, which is shaped (rows, samples, variables)."""
        cdef Forest* forest = &self.forest
        cdef Team team
        cdef i64 n_tasks = len(rows) * n_chunks(states.shape[1], samples_per_task)
        threads = min(threads, <int>MAX_THREADS)
        forest.states, forest.rows, forest.n_samples = ints(states), longs(rows), states.shape[1]
        forest.seed, forest.samples_per_task = seed, samples_per_task
        choices = new_doubles(threads * forest.room)
        firsts = new_ints(threads * (forest.layout.most_states + APART))
        randoms = new_longs(threads * (samples_per_task + APART))
        nexts = new_ints(len(randoms))
        firsts.fill(NO_SAMPLE)
        forest.choices, forest.randoms = doubles(choices), <uint64_t*>longs(randoms)
        forest.first_sample, forest.next_sample = ints(firsts), ints(nexts)
        with nogil:
            start_team(&team, forest.watch, threads)
            share_tasks(&team, draw_from_forest, forest, n_tasks)
            dismiss_team(&team)
        self.caller.finish()

    def complete(self, states, regrets, depth):
        """Gives the variables whose state is -1 their best ones. `depth` may be None."""
        choices = new_doubles(self.forest.room)
        cdef Visit visit = visit_to(&self.forest, 0, ints(states), 1)
        visit.choices, visit.regrets, visit.depth = doubles(choices), doubles(regrets), ints(depth)
        with nogil:
            descend(&visit, 0)
        self.caller.finish()

"""Exact inference on a tree of clusters. This source is built once per instruction set."""

include "bindings/model.pxi"
include "bindings/caller.pxi"
include "fgraph/core/simd.pxi"
include "fgraph/core/rows.pxi"
include "fgraph/core/random.pxi"
include "fgraph/core/views.pxi"
include "fgraph/core/contraction.pxi"
include "fgraph/core/junction.pxi"
include "fgraph/core/descent.pxi"
include "fgraph/core/junction_batch.pxi"


cdef class Elimination:
    """Fills `outputs` as `settings` ask, and keeps the messages of the last rows."""

    cdef Crew crew
    cdef Caller caller
    cdef object inputs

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
        if q.n_rows:
            allocate_passes(crew)
            self.run()

    def run(self):
        """Adds to the outputs. Only the weights and the shifts may change between runs."""
        with nogil:
            solve_all_rows(&self.crew)
        self.caller.finish()

    def complete(self, states, i64 n_given, regrets):
        """Gives all but the first `n_given` variables of the descent their best states."""
        choose_best(self.crew.passes, 0, 0, ints(states), n_given, doubles(regrets))

"""Belief propagation. This source is built once per instruction set and floating-point type."""

import numpy as np

include "bindings/model.pxi"
include "bindings/caller.pxi"
include "fgraph/core/layout/slot_sort.pxi"
include "fgraph/core/base/simd.pxi"
include "fgraph/core/base/rows.pxi"
include "fgraph/core/passing/state.pxi"
include "fgraph/core/passing/kinds/dense.pxi"
include "fgraph/core/passing/kinds/distance.pxi"
include "fgraph/core/passing/kinds/logical.pxi"
include "fgraph/core/passing/kinds/custom.pxi"
include "fgraph/core/passing/update.pxi"
include "fgraph/core/passing/tiles.pxi"
include "fgraph/core/passing/beliefs.pxi"
include "fgraph/core/passing/prepare.pxi"
include "fgraph/core/passing/stages.pxi"
include "fgraph/core/passing/routes/choice.pxi"
include "fgraph/core/passing/routes/chains.pxi"
include "fgraph/core/passing/queue.pxi"
include "fgraph/core/passing/residual.pxi"
include "fgraph/core/base/scoring.pxi"
include "fgraph/core/passing/decode/decode.pxi"
include "fgraph/core/passing/decode/best_of_two.pxi"
include "fgraph/core/passing/totals.pxi"
include "fgraph/core/passing/trws.pxi"
include "fgraph/core/passing/driver.pxi"
include "fgraph/core/passing/routes/lanes.pxi"
include "fgraph/core/passing/factor_marginals.pxi"
include "fgraph/core/passing/workspace.pxi"
include "fgraph/core/passing/batch.pxi"

cdef int REAL = cnp.NPY_FLOAT32 if FGRAPH_SINGLE else cnp.NPY_FLOAT64


cdef real* reals(object array) except? NULL:
    return <real*>data_of(array, REAL)


cdef object borrowed(const void* data, cnp.npy_intp size, int type_number):
    return cnp.PyArray_SimpleNewFromData(1, &size, type_number, <void*>data)


cdef void custom_messages(
    void* address, const i32* factors, i64 n, double* rows, bint decides
) noexcept with gil:
    caller, state, maximise = <tuple>address
    try:
        if rows == NULL:
            raise MemoryError
        size = state.model.structure.n_states[state.model.structure.scope_of(factors[0])].sum()
        state.model.custom_messages(
            borrowed(factors, n, cnp.NPY_INT32),
            borrowed(rows, n * size, cnp.NPY_FLOAT64).reshape(n, size),
            maximise,
            decides,
        )
    except BaseException as error:
        (<Caller>caller).fail(error)


cdef bint is_custom_possible(void* address, const i32* states) noexcept with gil:
    caller, state, _ = <tuple>address
    try:
        assignment = borrowed(states, len(state.model.structure.n_states), cnp.NPY_INT32)
        return state.model.custom_scores(assignment[None]).min() > -INFINITY
    except BaseException as error:
        (<Caller>caller).fail(error)
        return False


cdef int open_batch(Batch* batch, Caller caller, state, int threads) except -1:
    memset(batch, 0, sizeof(Batch))
    batch.allocate, batch.owner, batch.setup.watch = allocate, <void*>caller, &caller.watch
    batch.n_threads = min(threads, <int>MAX_THREADS)
    batch.setup.layout = <const Layout*>address_of(state.layout)
    batch.setup.index = <const TableIndex*>address_of(state.tables)
    read_values(state.values, state.model.allowed, &batch.values)
    read_values(state.model.values, state.model.allowed, &batch.given_values)
    if len(state.scaled):
        batch.messages, batch.beliefs = reals(state.messages), reals(state.beliefs)
        batch.scaled = flags(state.scaled)
    return 0


def propagate(state, outputs, plan, rows, asked, query, int threads, initial, report):
    """Solves `rows` of a batch by `plan`, into `state` and `outputs`."""
    cdef Caller caller = Caller(report)
    cdef Batch batch
    cdef Setup* setup = &batch.setup
    cdef Settings* settings = &setup.settings
    open_batch(&batch, caller, state, threads)
    setup.traversal = <const Traversal*>address_of(plan.traversal)
    setup.passes = <const Program*>address_of(plan.passes)
    setup.bethe = <const Program*>address_of(plan.bethe)
    setup.inner = <const Program*>address_of(plan.inner)
    setup.exits = <const Program*>address_of(plan.exits)
    setup.share, setup.kept = doubles(plan.share), doubles(plan.kept)
    setup.is_inner, setup.layer_edges = flags(plan.is_inner), longs(plan.layer_edges)
    custom = caller, state, asked.maximise
    setup.custom = <void*>custom
    setup.custom_messages, setup.is_custom_possible = custom_messages, is_custom_possible
    settings.by_residual, settings.stops_when_feasible = plan.by_residual, asked.stop_when_feasible
    settings.is_watched = bool(
        asked.tolerance >= 0 or query.trace or report or plan.by_residual or plan.exits
    )
    settings.settles_at_once = plan.has_tree_layers and asked.damping == 0
    settings.is_tree, settings.is_cut = plan.traversal.is_forest, plan.traversal.cut is not None
    settings.semiring = MAX if asked.maximise else SUM
    settings.wants_marginals, settings.damping = asked.wants_marginals, asked.damping
    settings.tolerance, settings.inner_tolerance = asked.tolerance, asked.inner_tolerance
    settings.max_sweeps, settings.max_updates = asked.max_sweeps, asked.max_updates
    settings.started = clock() - query.seconds_used
    settings.deadline = clock() + query.seconds_left
    batch.rows, batch.n_rows = longs(rows), len(rows)
    if initial is not None:
        batch.initial, batch.initial_is_scaled = reals(initial.messages), flags(initial.scaled)
        batch.initial_stride = row_stride(initial.messages) if len(initial.scaled) > 1 else 0
    batch.priors, batch.states = reals(outputs.marginals), ints(outputs.states)
    batch.totals, batch.outcomes = doubles(outputs.totals), <Outcome*>longs(outputs.outcomes)
    batch.trace, batch.trace_capacity = doubles(outputs.trace), row_stride(outputs.trace)
    allocate_runs(&batch)
    with nogil:
        for_each_row(&batch, solve_rows_across if batch.is_across else solve_row)
    caller.finish()


def marginals_of_nodes(state, i64 n_rows, edges, i64 size, weights, int threads):
    """Tables shaped (rows, nodes, size) for nodes of one group; with weights, partial sums."""
    cdef Caller caller = Caller(None)
    cdef Batch batch
    cdef MarginalRequest* request = &batch.request
    open_batch(&batch, caller, state, threads)
    request.edges, request.n, request.size = ints(edges), len(edges), size
    request.weights, request.weight_stride = doubles(weights), row_stride(weights)
    request.slot = batch.setup.layout.edge_slot[request.edges[0]]
    request.nodes_per_task = max(n_chunks(request.n, 64), n_chunks(100000, size + 100))
    count = request.n if weights is None else n_chunks(request.n, request.nodes_per_task)
    result = np.zeros((n_rows, count, size))
    request.out, batch.n_rows = doubles(result), n_rows
    allocate_runs(&batch)
    with nogil:
        for_each_row(&batch, node_marginals_of_row)
    caller.finish()
    return result

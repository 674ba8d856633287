# A forest's two passes on LANES rows of a batch at once, one in each lane. Messages, beliefs and
# priors then hold a whole vector per entry, so that no update has to gather or transpose.
# Only unaries and evidence may differ by row.

cdef double LOG_OF_FLAG[2]
LOG_OF_FLAG[:] = [-INFINITY, 0]


cdef inline void sum_unaries_across(
    const Run* run, double* sums, const i64* rows, i64 v, i64 n_states
) noexcept nogil:
    cdef const Layout* layout = run.layout
    cdef const Values* values = &run.values
    cdef const double* table
    cdef const u8* allowed
    cdef i64 i, k
    cdef i32 number
    cdef int lane
    for k in range(n_states * LANES):
        sums[k] = 0
    for i in range(layout.unary_start[v], layout.unary_start[v + 1]):
        number = values.table_of[layout.unary_factor[i]]
        table = table_at(values, number)
        for k in range(n_states):
            if number >= 0:
                for lane in range(LANES):
                    sums[k * LANES + lane] += table[k]
            else:
                for lane in range(LANES):
                    sums[k * LANES + lane] += table[rows[lane] * values.row_stride + k]
    for lane in range(LANES if values.allowed != NULL else 0):
        allowed = values.allowed + rows[lane] * values.allowed_stride
        allowed += layout.structure.state_start[v]
        for k in range(n_states):
            sums[k * LANES + lane] += LOG_OF_FLAG[allowed[k]]


cdef void prepare_priors_across(Run* run, double* sums, const i64* rows) noexcept nogil:
    """`run.values` are those of the batch's first row."""
    cdef const Structure* s = &run.layout.structure
    cdef double peak[MAX_LANES]
    cdef double value, limit = -largest_magnitude()
    cdef i64 v, k, n_states
    cdef int lane
    cdef real* prior
    for v in range(s.n_variables):
        n_states, prior = s.n_states[v], run.priors + s.state_start[v] * LANES
        sum_unaries_across(run, sums, rows, v, n_states)
        for lane in range(LANES):
            peak[lane] = sums[lane]
        for k in range(1, n_states):
            for lane in range(LANES):
                peak[lane] = max(sums[k * LANES + lane], peak[lane])
        for lane in range(LANES):
            run.lane_totals[lane] += peak[lane]
        for k in range(n_states):
            for lane in range(LANES):
                value = sums[k * LANES + lane] - peak[lane]
                prior[k * LANES + lane] = max(value, limit) if value > -INFINITY else -INFINITY
        if run.scaled:
            take_exps(<vec*>prior, <vec*>prior, n_states)
    memcpy(run.beliefs, run.priors, s.state_start[s.n_variables] * sizeof(vec))


cdef void run_phase_across(Run* run, i64 phase, int purpose) noexcept nogil:
    cdef const Program* passes = run.problem.passes
    cdef const i64* stages = passes.phase_start + phase
    cdef i64 task
    for task in range(passes.stage_start[stages[0]], passes.stage_start[stages[1]]):
        run_steps(run, run.thread, passes, task, purpose)


cdef void solve_across(Run* run, const i64* rows, real* marginals) noexcept nogil:
    """Leaves in `lane_totals` each row's log Z less what all share; -inf or NaN if it has none."""
    cdef const Structure* s = &run.layout.structure
    cdef Worker* worker = &run.workers[run.thread]
    cdef i64 at[MAX_LANES]
    cdef i64 v, k
    cdef int lane
    memset(run.lane_totals, 0, sizeof(run.lane_totals))
    prepare_priors_across(run, worker.sums, rows)
    for k in range(run.layout.message_size):
        (<vec*>run.messages)[k] = splat(run.scaled)
    run_phase_across(run, 0, COLLECT)
    for v in range(s.n_variables):
        if run.problem.ordering.is_root[v]:
            add_across(run, load_marginals(run, worker, s.state_start + v, s.n_states[v], True))
    if marginals == NULL:
        return
    run_phase_across(run, 1, DISTRIBUTE)
    for v in range(s.n_variables):
        load_marginals(run, worker, s.state_start + v, s.n_states[v], True)
        for lane in range(LANES):
            at[lane] = rows[lane] * s.state_start[s.n_variables] + s.state_start[v]
        store_rows(worker.weight, marginals, at, s.n_states[v], True)


cdef void separate_lanes(real* out, const real* lanes, i64 size, const i64* rows) noexcept nogil:
    cdef i64 at[MAX_LANES]
    cdef int lane
    for lane in range(LANES):
        at[lane] = rows[lane] * size
    if size:
        store_rows(<const vec*>lanes, out, at, size, True)

# The state of message passing on one row of a batch: a `Run`, made of one small struct per concern.
#
# A `Setup` is shared by all rows and never written. A `Worker` belongs to one thread. Everything
# else in a run is written only by the tasks of its own row, and no two tasks write the same entry.
#
# Needs: base/simd, base/team, base/thresholds, layout/slot_sort

from fgraph.core.types cimport (
    Group, Layout, Program, Slot, TableIndex, Traversal, Values, i32, i64, u8,
)

cdef enum:
    NO_FAILURE = -1
    N_LEVELS = 1024
    MOST_VARIABLES_PER_TASK = 1024

cdef enum:  # the form of messages, beliefs and priors, for arguments called `scaled`
    LOGS  # a message peaks at 0
    SCALED  # probabilities; a message peaks at 1

cdef enum:  # for `has_message`: whether a belief holds the node's own message yet
    WITHOUT_OWN, WITH_OWN

cdef enum:  # how the messages of a row are computed; see `choose_route`
    BY_TILES, BY_CHAINS, BY_LANES

cdef enum:  # why a node computes its messages
    COLLECT  # a forest's first pass, which also records what normalising takes out of log Z
    DISTRIBUTE  # a forest's second pass
    COMMIT  # a loopy update: measured, damped and stored
    PROPOSE  # measured and set aside for the residual schedule
    TIGHTEN  # an update of TRW-S, which records what normalising takes out of the bound
    BETHE  # only for the node's share of log Z


# What the caller asks for.
cdef struct Settings:
    int semiring
    bint wants_marginals
    bint is_cut  # observed variables make it a forest
    bint is_tree  # no message can grow without bound
    bint by_residual
    bint settles_at_once  # one sweep solves a layer
    bint stops_when_feasible
    bint is_watched  # someone reads the residual of every sweep
    double damping
    double tolerance  # negative: never stop early
    double inner_tolerance
    i64 max_sweeps
    i64 max_updates
    double started
    double deadline


# Everything that all rows share.
cdef struct Setup:
    const Layout* layout
    const TableIndex* index
    const Traversal* traversal
    const Program* passes  # on a forest; NULL on a loopy graph
    const Program* bethe  # sends from every node that `passes` leaves out
    const Program* inner  # two phases per layer
    const Program* exits  # two phases per layer; NULL if there is only one
    const double* share  # for TRW-S, per edge, as `measure_steps` explains; else NULL
    const double* kept
    const u8* is_inner  # per node; NULL if all are
    const i64* layer_edges  # how many inner edges each layer has
    Settings settings
    Watch* watch
    # Factors that are written in Python. After a failure, these stop the watch.
    void* custom
    void (*custom_messages)(
        void* custom, const i32* factors, i64 n, double* rows, bint decides
    ) noexcept nogil
    bint (*is_custom_possible)(void* custom, const i32* states) noexcept nogil


cdef struct Tile:
    const Group* group
    const Slot* slots
    i64 only  # the one axis to send along, or -1
    i64 skipped  # an axis not to send along, or -1
    i64 index[MAX_LANES]  # of each lane's node in its group; spare lanes repeat the last
    i64 table_start[MAX_LANES]
    bint shares_table
    int count


cdef struct Range:
    double spread  # the largest finite gap within any one table
    bint has_zeros


# One thread's scratch space and running totals.
cdef struct Worker:
    # A row for each axis of the tile, where `states_at` says.
    vec* old  # the stored messages
    vec* cavity  # logs that peak at 0
    vec* weight  # the cavities as probabilities
    vec* out  # the new messages
    vec* table  # a table per lane, or a transposed one
    vec* suffix  # products of the later axes' cavities
    vec* partial  # the table, summed over its first axes
    double* sums  # per state of one variable
    const double* custom  # the messages of the next custom node
    i64 table_room  # entries in `table`
    const real* last_table  # of a forest's pairs, and whether `table` holds its transpose
    const Slot* last_source
    bint is_transposed
    i64 last_receiver  # whose belief is still in `cavity`
    double residual
    i64 updates
    i64 work_since_poll
    i64 failed_item  # the earliest place in the program where a belief became all zero
    i64 failed_variable
    Range found
    char apart[64]


cdef struct QueueEntry:
    i32 edge
    i32 next


cdef struct Queue:
    QueueEntry* entries
    short* level  # per edge
    i64 n_entries
    i64 n_edges
    i64 size
    int top  # no level above it has an entry
    i32 first[N_LEVELS]
    i32 last[N_LEVELS]


cdef struct ResidualState:
    real* proposed
    float* change
    Queue queue
    SlotRuns runs
    i32* news_from  # per variable
    i32* hubs  # a ring of the hubs whose news has not spread
    i64 first_hub
    i64 n_hubs
    i64 credit
    i32* edges
    i32* sorted_edges


cdef struct Arrays:
    real* messages  # factor to variable
    real* beliefs  # unnormalised
    real* priors  # summed unaries and evidence


# What is given for the row.
cdef struct Input:
    Values values  # with each node's factors merged
    Values given_values
    const real* initial  # messages to start from, or NULL
    bint initial_is_scaled
    double deadline


cdef struct Route:
    int way
    bint scaled
    bint prefetches


# The distinct tables in working form, laid out as `TableIndex` says.
cdef struct Tables:
    real* logs  # each peaks at 0; a distance factor has its weight here
    real* exps  # NULL for max-sum
    double* peak  # per table: what was taken out
    double* spread
    double* spread_around  # per variable: that of its nodes' tables, summed
    bint has_common  # whether those that all rows share are ready
    Range common_range
    Range range  # of all


# In nats. These and the tables' peaks add up to log Z, or to a bound on the score.
cdef struct Terms:
    double* variable
    double* node


# What a message must be watched for.
cdef struct Guards:
    bint has_zeros
    bint measures  # whether committed changes are measured
    real floor  # finite log messages stay above it
    real negligible  # changes below this level do not count


# Assignments, for max-sum and for decoders.
cdef struct Best:
    i32* latest  # where decoding writes
    i32* states  # the best so far
    i32* patch  # connected variables on which the two differ
    u8* is_in_patch
    double* scores  # per part, like the bounds
    double* bounds


# LANES rows that are solved at once. Their arrays hold a whole vector per entry.
cdef struct Across:
    Arrays arrays
    bint scaled
    double shared_total  # what log Z gets from the tables and constants
    double totals[MAX_LANES]  # and the rest of it


cdef struct Outcome:  # Python reads an array of these as rows of six 8-byte numbers
    i64 sweeps
    i64 updates
    i64 converged
    i64 failed_variable
    i64 way
    double residual  # the largest change of a log message in the last sweep


cdef struct Trace:
    double* entries  # per sweep: seconds, updates and residual; may be NULL
    i64 capacity


cdef struct Threads:
    Team* team  # NULL if the row has one thread
    Worker* workers  # indexed by thread
    int first  # the row's own thread
    int count


cdef struct Run:
    const Setup* setup
    const Layout* layout
    Threads threads
    Input input
    Route route
    Tables tables
    Arrays arrays
    real* marginals  # the priors' memory, which a variable needs no more once it has its marginal
    Arrays spare  # memory for rows whose arrays the caller does not keep
    Guards guards
    Terms terms
    Best best
    Across across
    ResidualState residual_state
    Outcome outcome
    Trace trace


ctypedef void (*VariablePass)(Run* run, int thread, const i32* variables, i64 n) noexcept nogil


cdef struct VariableJob:
    Run* run
    VariablePass step
    const i32* variables
    i64 n


cdef inline Worker* own_worker(const Run* run) noexcept nogil:
    return &run.threads.workers[run.threads.first]


cdef void run_tasks(Run* run, Task task, void* job, i64 n_tasks) noexcept nogil:
    if not run.setup.watch.stopped:
        share_or_run(run.threads.team, task, job, n_tasks, run.threads.first)


cdef inline bint should_stop(Run* run, int thread, i64 work) noexcept nogil:
    """Counts work, and looks at the clock about once a millisecond."""
    cdef Worker* worker = &run.threads.workers[thread]
    worker.work_since_poll += work + 1000
    if worker.work_since_poll < 20000000:
        return run.setup.watch.stopped
    worker.work_since_poll = 0
    return interrupted(run.setup.watch, thread)


cdef inline i64 chunk_size() noexcept nogil:
    return min(thresholds.variables_per_task, <i64>MOST_VARIABLES_PER_TASK)


cdef void pass_over_chunk(void* argument, i64 task, int thread) noexcept nogil:
    cdef const VariableJob* job = <VariableJob*>argument
    cdef i64 i, first = task * chunk_size(), n = min(chunk_size(), job.n - first)
    cdef i32 chunk[MOST_VARIABLES_PER_TASK]
    for i in range(n):
        chunk[i] = first + i if job.variables == NULL else job.variables[first + i]
    job.step(job.run, thread, chunk, n)


cdef void pass_over(Run* run, VariablePass step, const i32* variables, i64 n) noexcept nogil:
    """Shares a pass over `variables`, or if that is NULL over the first `n`, between threads."""
    cdef VariableJob job = VariableJob(run, step, variables, n)
    run_tasks(run, pass_over_chunk, &job, n_chunks(n, chunk_size()))


cdef inline void add_across(Run* run, vec terms) noexcept nogil:
    cdef int lane
    for lane in range(LANES):
        run.across.totals[lane] += lane_of(terms, lane)


cdef inline bint is_target(const Tile* tile, i64 axis) noexcept nogil:
    return axis == tile.only if tile.only >= 0 else axis != tile.skipped


cdef inline i64 n_targets(const Tile* tile) noexcept nogil:
    return 1 if tile.only >= 0 else tile.group.arity - (tile.skipped >= 0)


cdef inline i64 states_at(const Slot* slot, bint wide) noexcept nogil:
    """Where a slot's rows start in a worker's arrays, in vectors."""
    return slot.states_before if wide else slot.states_before // LANES + slot.axis

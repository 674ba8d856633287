"""How fast the machine is assumed to be, on one core.

Without a time limit, solvers spend their budgets by these figures and never look at the clock, so
that an answer does not depend on the machine or its load. Changing one therefore changes answers on
hard graphs. `python -m benchmarks costs` prints what each figure measures on this machine.

Each name gives its unit. "Work" is what a kernel counts, and differs from kernel to kernel.
"""

# Message passing. Work is `CompiledLayout.work`, which is also the unit of `threads_for`.
SECONDS_PER_SWEEP = 1e-6  # however small the graph
SECONDS_PER_WORK = 2.5e-11
SECONDS_PER_CACHE_MISS = 6e-8  # by a message in an irregular graph
SECONDS_PER_LOWERED_ENTRY = 4e-9  # of the tables that stand for logical factors, in one pass
SECONDS_PER_SEARCHED_CAUSE = 1e-4  # of a long noisy-OR, in one sweep of max-sum
WORK_PER_THREAD = 3_000_000  # the least that repays starting a thread: about 0.1 ms

# AllDifferent and Linear.
SECONDS_PER_CONSTRAINT_STEP = 5e-5  # a step in Python, however small the graph
SECONDS_PER_DIAGRAM_EDGE = 5e-8  # for all of its summed messages; maxima take an eighth
SECONDS_PER_MATCHING_ENTRY = 2e-9  # in one step over the matrix of a large AllDifferent
SECONDS_PER_CONSTRAINT_WORK = 2.5e-9  # in the search
SECONDS_PER_PRICED_ENTRY = 8e-9  # of the states and the inequalities, in one step in Python

# The junction tree.
CLIQUE_ENTRIES_PER_SECOND = 2 * 10**8  # what a modest machine can be trusted to do
ORDERING_WORK_PER_SECOND = 1e9  # in the search for an elimination order

# Contraction: products of pairs of tensors.
SECONDS_PER_PRODUCT = 4e-6
SECONDS_PER_PRODUCT_ENTRY = 1.1e-9  # that is read or written
SECONDS_PER_PRODUCT_TERM = 5e-11
SECONDS_PER_FRESH_BYTE = 3e-10  # to get it from the system
SECONDS_PER_DRAWN_TERM = 2e-8
SECONDS_PER_DRAWN_STATE = 2e-7
SECONDS_PER_NETWORK = 0.15  # to load SciPy and make a first plan
SECONDS_PER_NETWORK_LINK = 1e-5  # for each variable of each factor
SECONDS_PER_NETWORK_ENTRY = 5e-8  # of the factors' tables
SECONDS_PER_ROTATION_WORK = 1.7e-9  # in the search for a cheap tree

# Merging variables that determine each other.
SECONDS_PER_MERGED_ENTRY = 2e-8  # of a table, for each of its variables

# One pass over mini-buckets, once their clusters are known.
SECONDS_PER_BUCKET_PASS = 1e-4
SECONDS_PER_BUCKET = 1.2e-6
SECONDS_PER_BUCKET_WORK = 2.2e-9
# The same pass over the smallest clusters, going by the model alone.
SECONDS_PER_CLUSTERED_PART = 1e-3  # of a union
SECONDS_PER_CLUSTERED_FACTOR = 1.5e-6
SECONDS_PER_CLUSTERED_ENTRY = 3e-9  # of the factors' tables

# Branch and bound.
SECONDS_PER_BRANCHING_WORK = 2e-9
# Its first reductions, going by the model alone.
SECONDS_PER_BRANCHING_LINK = 1.5e-6  # for each variable, and each variable of each factor
SECONDS_PER_BRANCHING_ENTRY = 1.5e-8  # of the factors' tables

# Mean field.
SECONDS_PER_MEAN_FIELD_SWEEP = 2e-6
SECONDS_PER_MEAN_FIELD_ENTRY = 2e-9  # of a table, for each of its variables

# Graph cuts.
SECONDS_PER_CUT = 2e-6
SECONDS_PER_CUT_WORK = 4e-9
SECONDS_PER_POLISHED_STATE = 3e-7  # for all the cuts that follow TRW-S

# Gibbs sampling and local search.
SECONDS_PER_SCORE = 2.5e-9  # in a sweep, of each state of each variable of each factor
SECONDS_PER_CHAIN_WORK = 1e-9  # in a sweep that also swaps clusters
SECONDS_PER_SAMPLED_STATE = 1.5e-8  # to hand one variable of one sample to the user
SECONDS_PER_SEARCH = 2e-3  # to start all the steps of the automatic search on one small graph
SECONDS_PER_KICK = 5e-5  # besides its sweeps
# A step that solves a region exactly.
SECONDS_PER_REGION = 1e-4
SECONDS_PER_REGION_FACTOR = 1e-7  # of the whole model
SECONDS_PER_REGION_CLUSTER = 3e-6
SECONDS_PER_REGION_ORDERING_WORK = 1.5e-9
SECONDS_PER_REGION_ENTRY = 1.5e-9  # of its cliques
REGION_LIMIT_PER_SECOND = 2e9  # its limit on a clique's entries times its variables

# Annealing.
SECONDS_PER_LANDSCAPE_LINK = 2.5e-7  # to lay out one variable of one factor
SECONDS_PER_ANNEALING_STAGE = 5e-6
SECONDS_PER_ANNEALING_WORK = 8e-10

# Weighted populations, for each member.
SECONDS_PER_PARTICLE_WORK = 3e-10
SECONDS_PER_REPLICA_WORK = 6e-11
# To lay out the model for them.
SECONDS_PER_PARTICLE_CLUSTER = 6e-6
SECONDS_PER_PAIRED_ENTRY = 1e-7  # of the factors' tables

# Counting by search.
SECONDS_PER_COUNTING_WORK = 1.3e-9
SECONDS_PER_COVERED_ENTRY = 8e-8  # of a table that is written as clauses
SECONDS_PER_CLAUSE = 4e-6  # to lay it out, and to plan the search
SECONDS_PER_RANKING_WORK = 5e-9  # in the order of elimination that the search follows
SECONDS_PER_QUESTION = 2e-5  # whether two Booleans are the same, besides the search for an answer
SECONDS_PER_ASKED_BOOLEAN = 1.5e-8  # of the whole formula, for each such question
SECONDS_PER_FLIPPED_LITERAL = 1.5e-8  # in one sweep of 64 replicas
SECONDS_PER_FLIPPING_STAGE = 5e-5  # of their annealing, however small the formula
SECONDS_PER_DIVED_LITERAL = 1e-7  # of the formula, in one random descent

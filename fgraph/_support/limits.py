"""Sizes past which input is refused. `docs/limits.md` lists them."""

MAX_COUNT = 2**31 - 2  # variables, factors, and variables summed over all scopes
MAX_STATES = 2**24  # of one variable
MAX_TOTAL_STATES = 2**32  # of all variables
MAX_TABLE = 2**30  # entries of one table
MAX_TABLE_ARITY = 60  # NumPy arrays have at most 64 axes
MAX_FILE_BYTES = 2**32  # after decompression
MAX_COUNTING_STATES = 2**22  # variables times counts, in one cardinality factor
MAX_DIFFERENT_EDGES = 2**21  # in the diagram of one AllDifferent; past it, sums are approximate
MAX_SUM_EDGES = 2**24  # partial sums times states, in one Linear whose sums must be listed
MAX_WEIGHT_BITS = 900  # of Linear's numbers, once they are whole; their sums still fit a float
MAX_NETWORK_ENTRIES = 2**26  # of the tables that are made from arcs, or for an HMM
MAX_WEIGHTS = 2**27  # of a CRF; L-BFGS keeps some 45 copies


def max_described(n_bytes: int) -> int:
    """The table entries that a file of this size may describe without listing them."""
    return max(2**26, 64 * n_bytes)

"""Updates of one variable at a time."""

include "bindings/model.pxi"
include "bindings/caller.pxi"
include "bindings/incidence.pxi"
include "fgraph/core/base/random.pxi"
include "fgraph/core/base/scoring.pxi"
include "fgraph/core/local/links.pxi"
include "fgraph/core/local/pairing.pxi"
include "fgraph/core/local/swaps.pxi"
include "fgraph/core/local/gibbs.pxi"
include "fgraph/core/local/mean_field.pxi"
include "fgraph/core/local/regions.pxi"


cdef class Local:
    """For one graph without custom factors, and one thread at a time."""

    cdef Caller caller
    cdef Structure structure
    cdef Values values
    cdef Neighbours z
    cdef uint64_t random
    cdef i64 most_states
    cdef object model

    def __init__(self, model, uint64_t seed=0):
        cdef Neighbours* z = &self.z
        self.caller, self.model, self.random = Caller(None), model, seed
        read_structure(model.structure, &self.structure)
        read_values(model.values, model.allowed, &self.values)
        z.structure, z.values, z.watch = &self.structure, &self.values, &self.caller.watch
        open_incidence(&z.incidence, z.structure, None, self.caller)
        self.most_states = model.structure.n_states.max(initial=0) + 16  # and a cache line or two
        z.scores = <double*>allocate(<void*>self.caller, 3 * self.most_states * sizeof(double))
        z.sums = z.scores + self.most_states
        cdef i64 n_links = len(model.structure.scope) + LINKS_AHEAD
        z.links = <Link*>allocate(<void*>self.caller, n_links * sizeof(Link))
        with nogil:
            link_factors(z)

    def gibbs(
        self, states, temperatures, double lowest=-INFINITY, marginals=None, samples=None,
        int threads=1, bint swaps=False,
    ):
        """A sweep per temperature, in place, of one chain or of one per row of `states`.

        With `swaps`, which are for a temperature of 1, clusters then swap states, and all states
        rotate. A chain then has three rows of `marginals`, one for each kind of move.
        """
        cdef i64 i, n_chains = len(states) if states.ndim == 2 else 1
        cdef Team team
        scores, randoms = new_doubles(n_chains * self.most_states), new_longs(n_chains)
        cdef i64 n = self.structure.n_variables
        swap_states = new_ints(2 * n_chains * (n + self.most_states)) if swaps else None
        swap_gains = new_doubles(n_chains * n) if swaps else None
        cdef Chains chains = Chains(
            &self.z, self.most_states, doubles(scores), <uint64_t*>longs(randoms), ints(states),
            doubles(marginals), ints(samples), doubles(temperatures), len(temperatures), lowest,
            ints(swap_states), doubles(swap_gains),
        )
        with nogil:
            for i in range(n_chains):
                chains.randoms[i] = random_bits(&self.random)
            start_team(&team, self.z.watch, min(threads, n_chains))
            share_tasks(&team, run_chain, &chains, n_chains)
            dismiss_team(&team)
        self.caller.finish()

    def mean_field(self, q):
        """One sweep in place; returns the largest change."""
        cdef double* probabilities = doubles(q)
        with nogil:
            change = mean_field_sweep(&self.z, probabilities)
        self.caller.finish()
        return change

    def lower_bound(self, q):
        cdef double* probabilities = doubles(q)
        with nogil:
            bound = mean_field_bound(&self.z, probabilities)
        return bound

    def region(self, states, i64 size, i64 n_choices, promise):
        """A mask of the states that one step of local search may choose among."""
        cdef i64 n = self.structure.n_variables
        allowed = new_flags(self.structure.state_start[n])
        frontier, is_reached = new_ints(n), new_flags(n)
        free_region(
            &self.z, min(size, n), n_choices, ints(states), doubles(promise), &self.random,
            ints(frontier), flags(is_reached), flags(allowed),
        )
        return allowed

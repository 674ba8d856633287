"""A sampler for dimod's binary quadratic models: Ising models and QUBOs."""

import functools
import time
import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fgraph.errors import ConvergenceWarning, FactorGraphError
from fgraph.extras import needing
from fgraph.graph.factor_graph import FactorGraph
from fgraph.graph.names import is_integer
from fgraph.inference import most_probable
from fgraph.results import ProgressCallback
from fgraph.solvers.base import Answer, Query
from fgraph.solvers.budget import DEFAULT_SECONDS, Budget
from fgraph.solvers.local.local_search import LocalSearch

with needing("dimod"):
    import dimod

_SHORTEST_READ = 0.01  # seconds


@dataclass(frozen=True)
class _ShortSearch(LocalSearch):
    """One of many reads. It is not meant to settle, so it does not warn."""

    seconds: float = DEFAULT_SECONDS

    def _budget(self, query: Query) -> Budget:
        return Budget(query, 0.98, self.seconds)

    def solve(self, query: Query) -> Answer:
        answer = super().solve(query)
        answer.warning = None
        return answer


class Sampler(dimod.Sampler):  # type: ignore[misc]
    """Looks for the lowest energy with `most_probable`.

    It has dimod's `sample`, `sample_ising` and `sample_qubo`, and works inside its composites.
    """

    parameters: ClassVar[dict[str, list[str]]] = {
        name: [] for name in ("num_reads", "seed", "time_limit", "threads", "progress")
    }
    properties: ClassVar[dict[str, Any]] = {}

    def sample(
        self,
        bqm: Any,
        *,
        num_reads: int = 1,
        seed: int | None = None,
        time_limit: float | None = None,
        threads: int | None = None,
        progress: bool | ProgressCallback | None = None,
        **unknown: Any,
    ) -> Any:
        """A `SampleSet` with a row for each read. No energy is below its `info["lower_bound"]`,
        and `info["optimal"]` is true if the lowest of the rows is proven to be the lowest of all.

        num_reads: how many independent searches to make. Those after the first share as much
            work as it gets.
        seed: without one, the first read is the engine's automatic choice, which is exact where
            that is affordable. All other reads are by `LocalSearch`, with seeds counted from this.
        time_limit: seconds, for all the reads together. If they run out, there are fewer rows.
        """
        started = time.monotonic()
        self.remove_unknown_kwargs(**unknown)
        if not (is_integer(num_reads) and num_reads >= 1):
            raise FactorGraphError(f"num_reads must be an integer from 1, not {num_reads!r}")
        first = None if seed is None else LocalSearch(seed)
        labels, values = list(bqm.variables), np.array(sorted(bqm.vartype.value), np.int8)
        linear, (rows, columns, quadratic), offset = bqm.to_numpy_vectors(labels)
        graph = FactorGraph()
        if labels:
            variables = graph.add_variables(len(labels), 2)
            graph.add_unaries(variables, energies=np.multiply.outer(linear.astype(float), values))
        if len(quadratic):
            energies = np.multiply.outer(quadratic.astype(float), np.outer(values, values))
            graph.add_factors(np.column_stack([rows, columns]).astype(int), energies=energies)
        solve = functools.partial(most_probable, graph, threads=threads, progress=progress)
        found = [solve(solver=first, time_limit=time_limit and time_limit / min(num_reads, 2))]
        work = max(DEFAULT_SECONDS / num_reads, _SHORTEST_READ)
        for read in range(1, num_reads):
            seconds = None
            if time_limit is not None:
                if (left := time_limit - (time.monotonic() - started)) <= 0:
                    message = f"time ran out after {read} of the {num_reads} reads"
                    warnings.warn(message, ConvergenceWarning, stacklevel=2)
                    break
                seconds = max(left / (num_reads - read + 1), _SHORTEST_READ)
            found.append(solve(solver=_ShortSearch((seed or 0) + read, work), time_limit=seconds))
        info = {
            "lower_bound": float(offset) - min(result.upper_bound for result in found),
            "optimal": any(result.optimal for result in found),
        }
        samples = values[np.array([result.states for result in found])]
        return dimod.SampleSet.from_samples_bqm((samples, labels), bqm, info=info)

"""Inference on discrete factor graphs."""

import importlib
from typing import TYPE_CHECKING

from fgraph.errors import (
    ConvergenceWarning,
    FactorGraphError,
    FormatError,
    TooLargeError,
    ZeroProbabilityError,
)
from fgraph.factors import (
    AllDifferent,
    And,
    AtMostOne,
    Cardinality,
    CustomFactor,
    Linear,
    NoisyOr,
    Or,
    Parity,
    Potts,
    Sparse,
    TruncatedLinear,
    TruncatedQuadratic,
)
from fgraph.graph.assembly import grid_edges, union
from fgraph.graph.factor_graph import FactorGraph

# What builds a graph is imported above, and the rest when it is first used.
_DEFERRED = {
    "filtering": ("Filter",),
    "graph.dynamic": ("unroll",),
    "information": ("Information", "mutual_information"),
    "inference": (
        "joint",
        "k_best",
        "log_partition",
        "marginal_map",
        "marginals",
        "most_probable",
        "sample",
    ),
    "interop.networkx": ("from_networkx", "to_networkx"),
    "interop.pgmpy": ("from_pgmpy", "to_pgmpy"),
    "io": ("read", "read_evidence", "write", "write_evidence"),
    "results": (
        "Assignment",
        "Joint",
        "LogPartition",
        "MarginalAssignment",
        "Marginals",
        "Progress",
        "Samples",
        "Trace",
    ),
    "solvers.passing.bp": ("BP",),
    "solvers.local.expansion": ("Expansion",),
    "solvers.local.gibbs": ("Gibbs",),
    "solvers.local.local_search": ("LocalSearch",),
    "solvers.exact.contraction": ("Contraction",),
    "solvers.exact.junction_tree": ("JunctionTree",),
    "solvers.local.mean_field": ("MeanField",),
    "solvers.exact.mini_buckets": ("JoinGraph", "MiniBuckets", "TreeReweighted"),
    "solvers.passing.schedules": ("Layers",),
    "solvers.passing.trws": ("TRWS",),
    "solvers.branching.branch_and_bound": ("BranchAndBound",),
}

if TYPE_CHECKING:
    from fgraph.filtering import Filter
    from fgraph.graph.dynamic import unroll
    from fgraph.inference import (
        joint,
        k_best,
        log_partition,
        marginal_map,
        marginals,
        most_probable,
        sample,
    )
    from fgraph.information import Information, mutual_information
    from fgraph.interop.networkx import from_networkx, to_networkx
    from fgraph.interop.pgmpy import from_pgmpy, to_pgmpy
    from fgraph.io import read, read_evidence, write, write_evidence
    from fgraph.results import (
        Assignment,
        Joint,
        LogPartition,
        MarginalAssignment,
        Marginals,
        Progress,
        Samples,
        Trace,
    )
    from fgraph.solvers.branching.branch_and_bound import BranchAndBound
    from fgraph.solvers.exact.contraction import Contraction
    from fgraph.solvers.exact.junction_tree import JunctionTree
    from fgraph.solvers.exact.mini_buckets import JoinGraph, MiniBuckets, TreeReweighted
    from fgraph.solvers.local.expansion import Expansion
    from fgraph.solvers.local.gibbs import Gibbs
    from fgraph.solvers.local.local_search import LocalSearch
    from fgraph.solvers.local.mean_field import MeanField
    from fgraph.solvers.passing.bp import BP
    from fgraph.solvers.passing.schedules import Layers
    from fgraph.solvers.passing.trws import TRWS
else:

    def __getattr__(name: str) -> object:
        for module, names in _DEFERRED.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"fgraph.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'fgraph' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.3.0.dev0"

__all__ = [
    "BP",
    "TRWS",
    "AllDifferent",
    "And",
    "Assignment",
    "AtMostOne",
    "BranchAndBound",
    "Cardinality",
    "Contraction",
    "ConvergenceWarning",
    "CustomFactor",
    "Expansion",
    "FactorGraph",
    "FactorGraphError",
    "Filter",
    "FormatError",
    "Gibbs",
    "Information",
    "JoinGraph",
    "Joint",
    "JunctionTree",
    "Layers",
    "Linear",
    "LocalSearch",
    "LogPartition",
    "MarginalAssignment",
    "Marginals",
    "MeanField",
    "MiniBuckets",
    "NoisyOr",
    "Or",
    "Parity",
    "Potts",
    "Progress",
    "Samples",
    "Sparse",
    "TooLargeError",
    "Trace",
    "TreeReweighted",
    "TruncatedLinear",
    "TruncatedQuadratic",
    "ZeroProbabilityError",
    "from_networkx",
    "from_pgmpy",
    "grid_edges",
    "joint",
    "k_best",
    "log_partition",
    "marginal_map",
    "marginals",
    "most_probable",
    "mutual_information",
    "read",
    "read_evidence",
    "sample",
    "to_networkx",
    "to_pgmpy",
    "union",
    "unroll",
    "write",
    "write_evidence",
]

"""Every workload, by name."""

import importlib

HEADLINE = (
    "grids trees networks codes competition stereo learning images recordings refine scribble"
)
SURVEY = "passing solving building files fitting pictures models"
MODULES = [
    *(f"benchmarks.workloads.{name}" for name in HEADLINE.split()),
    "benchmarks.workloads.constraints",
    "benchmarks.workloads.em",
    "benchmarks.workloads.maxcut",
    "benchmarks.workloads.modes",
    "benchmarks.workloads.proofs",
    "benchmarks.workloads.tagging",
    "benchmarks.workloads.costs",
    "benchmarks.workloads.counting",
    "benchmarks.workloads.entrants",
    "benchmarks.workloads.routes",
    "benchmarks.workloads.tensors",
    "benchmarks.workloads.volumes",
    "benchmarks.workloads.gpu",
    "benchmarks.workloads.thin",
    *(f"benchmarks.survey.{name}" for name in SURVEY.split()),
]
WORKLOADS = {w.name: w for name in MODULES for w in importlib.import_module(name).WORKLOADS}

from benchmarks.workloads import (
    codes,
    competition,
    grids,
    images,
    learning,
    networks,
    refine,
    scribble,
    stereo,
    trees,
)

MODULES = (grids, trees, networks, codes, competition, stereo, learning, images, refine, scribble)
WORKLOADS = {workload.name: workload for module in MODULES for workload in module.WORKLOADS}

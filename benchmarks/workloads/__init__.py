from benchmarks.workloads import codes, competition, grids, learning, networks, stereo, trees

MODULES = (grids, trees, networks, codes, competition, stereo, learning)
WORKLOADS = {workload.name: workload for module in MODULES for workload in module.WORKLOADS}

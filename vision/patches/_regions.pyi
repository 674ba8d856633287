from vision._types import Array

def moments(labels: Array, count: int) -> Array: ...
def sums(labels: Array, values: Array, count: int) -> Array: ...
def histogram(
    bins: Array,
    weights: Array | None,
    owners: Array,
    starts: Array | None,
    shares: Array | None,
    totals: Array,
) -> None: ...
def components(labels: Array) -> tuple[Array, Array]: ...
def crossings(image: Array, count: int) -> tuple[Array, Array]: ...
def absorb(edges: Array, kept: Array, colours: Array, areas: Array) -> Array: ...
def refine_cut(
    starts: Array,
    neighbours: Array,
    weights: Array,
    volumes: Array,
    groups: Array,
    group_cuts: Array,
    group_volumes: Array,
    max_sweeps: int,
) -> None: ...

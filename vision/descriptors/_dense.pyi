from vision._types import Array

def add_directions(along: Array, down: Array, cells: Array) -> None: ...
def add_moments(
    points: Array,
    closest: Array,
    owners: Array,
    words: Array,
    scales: Array,
    weights: Array,
    sums: Array,
) -> None: ...
def normalise(rows: Array) -> None: ...

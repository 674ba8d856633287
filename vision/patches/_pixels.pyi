from vision._types import Array

def slic_sweep(
    colours: Array,
    rows: Array,
    columns: Array,
    scale: float,
    stride: int,
    phase: int,
    reach: int,
    centres: Array,
    labels: Array | None,
    sums: Array | None,
) -> None: ...
def diffuse(planes: Array, share: float, iterations: int) -> None: ...
def enlarge(
    shares: Array,
    best: Array,
    rows: Array,
    row_weights: Array,
    columns: Array,
    column_weights: Array,
    numbers: Array,
    out: Array,
) -> None: ...

from vision._types import Array

CLASS_GROUP: int

def normalise_and_sum(values: Array, prior: Array, bins: Array, sums: Array) -> None: ...
def smooth(values: Array, across: Array, down: Array) -> None: ...
def weigh_enlarged(
    values: Array, colours: Array, small_weights: Array, small_colours: Array, tolerance: float
) -> None: ...
def multiply_sparse(
    rows: Array, columns: Array, entries: Array, values: Array, products: Array
) -> None: ...
def choose_likest(
    planes: Array,
    small: Array,
    weights: Array,
    rows: Array,
    row_costs: Array,
    columns: Array,
    column_costs: Array,
    found: Array,
) -> None: ...

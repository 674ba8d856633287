from vision._types import Array

def convolve(x: Array, weights: Array, bias: Array, out: Array) -> None: ...
def blame_convolution(
    x: Array,
    transposed: Array,
    out: Array,
    blame: Array,
    x_blame: Array,
    weight_slopes: Array,
    column_sums: Array,
) -> None: ...
def halve(fine: Array, scale: float, out: Array) -> None: ...
def add_doubled(fine: Array, coarse: Array, scale: float, out: Array) -> None: ...

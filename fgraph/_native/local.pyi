from fgraph._support.types import Array

class Local:
    def __init__(self, model: object, seed: int = 0) -> None: ...
    def gibbs(
        self,
        states: Array,
        temperatures: Array,
        lowest: float = ...,
        marginals: Array | None = None,
        samples: Array | None = None,
        threads: int = ...,
        swaps: bool = ...,
    ) -> None: ...
    def mean_field(self, q: Array) -> float: ...
    def lower_bound(self, q: Array) -> float: ...
    def region(self, states: Array, size: int, n_choices: int, promise: Array) -> Array: ...

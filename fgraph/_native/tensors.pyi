from collections.abc import Callable

from fgraph._support.types import Array

class Tensor:
    data: Array
    scale: float
    shift: float
    log_peak: float
    log_loss: float
    @staticmethod
    def of_logs(logs: Array) -> Tensor: ...
    def times(
        self, other: Tensor, axes: Array, out: Array, threads: int, report: Callable[..., None]
    ) -> Tensor: ...

def annealed(
    inputs: Array,
    scope_start: Array,
    scope: Array,
    sizes: Array,
    term_cost: float,
    step_cost: float,
    hottest: float,
    coldest: float,
    work: int,
    seed: int,
    report: Callable[..., None] | None,
) -> Array: ...

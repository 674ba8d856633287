from fgraph._support.types import Array

class Reduced:
    active: Array
    dropped_log: Array
    size: Array
    state_map: Array
    varies: Array
    follows_row: Array
    culprit: int
    def __init__(
        self, model: object, n_rows: int, asked: Array | None, seconds: float = ...
    ) -> None: ...

def implications(model: object, factors: Array, is_possible: Array, is_free: Array) -> Array: ...

class Orderer:
    work: int
    def __init__(
        self, structure: object, size: Array, active: Array, goes_first: Array | None = None
    ) -> None: ...
    def by_component(
        self, budget: float, give_up: float, repeats: float, seconds: float, stake: float = ...
    ) -> tuple[Array, Array, Array]: ...
    def within(
        self,
        limit: float,
        readiness: Array,
        seed: int,
        most_work: float = ...,
        seconds: float = ...,
    ) -> Array: ...

class CompiledTree:
    variables: Array
    n_clusters: int
    kept_size: int
    stacked_size: int
    most_children: int
    entries: int
    work: float
    def __init__(
        self,
        structure: object,
        reduced: Reduced,
        size: Array,
        active: Array,
        order: Array,
        limit: float = ...,
    ) -> None: ...

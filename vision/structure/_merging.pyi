from vision._types import Array

def kruskal(edges: Array, order: Array, count: int) -> Array: ...
def sum_up(children: Array, rows: Array) -> None: ...

class Merger:
    def __init__(
        self,
        edges: Array,
        allowed: Array,
        lengths: Array,
        strengths: Array,
        means: Array,
        areas: Array,
        perimeters: Array,
        alpha: float,
    ) -> None: ...
    def run(self) -> tuple[Array, Array, Array]: ...

from collections.abc import Sequence
from typing import TypeAlias

from fgraph._support.types import Array

_Integers: TypeAlias = Array | Sequence[int]

class CompiledLayout:
    lead: Array  # this and the next only if n_merged
    merged_kind: Array
    factor_node: Array
    node_factor: Array
    edge_variable: Array
    n_merged: int
    n_nodes: int
    n_edges: int
    message_size: int
    work: int
    scatter: float
    def __init__(self, structure: object) -> None: ...
    def group_starts(self) -> list[int]: ...
    def edge_nodes(self) -> Array: ...
    def first_edges(self) -> Array: ...
    def message_starts(self, edges: Array, arity: int) -> Array: ...
    def edges_by_place(self) -> Array: ...
    def observed(self, allowed: Array | None) -> Array: ...

class CompiledTables:
    def __init__(self, layout: CompiledLayout, values: object) -> None: ...

class CompiledTraversal:
    anchor: Array
    cut: Array | None
    is_forest: bool
    def __init__(
        self,
        layout: CompiledLayout,
        cut: Array | None = None,
        usable: Array | None = None,
        seeds: Array | None = None,
        stop_at_cycle: bool = False,
    ) -> None: ...

class CompiledProgram: ...

def flood_program(
    layout: CompiledLayout,
    edges: _Integers,
    edge_start: _Integers,
    variables: _Integers,
    variable_start: _Integers,
    skips_own: Array | None = None,
) -> CompiledProgram: ...
def sweep_program(
    layout: CompiledLayout,
    traversal: CompiledTraversal,
    layer_start: _Integers,
    share: Array | None = None,
    kept: Array | None = None,
) -> CompiledProgram: ...
def wavefront_order(
    layout: CompiledLayout, traversal: CompiledTraversal
) -> tuple[Array, Array]: ...

"""What a structure compiles to. Each object owns its arrays and gives its struct's address."""

from fgraph.core.types cimport Step, message_of

include "bindings/model.pxi"
include "fgraph/core/base/sorting.pxi"
include "fgraph/core/layout/slot_sort.pxi"
include "fgraph/core/layout/layout.pxi"
include "fgraph/core/layout/traversal.pxi"
include "fgraph/core/layout/programs.pxi"


cdef class Compiled:
    cdef list arrays
    cdef readonly size_t address

    def __cinit__(self):
        self.arrays = []

    cdef object keep(self, array):
        self.arrays.append(array)
        return array


cdef class CompiledLayout(Compiled):
    cdef Layout c
    cdef readonly object lead, merged_kind, factor_node, node_factor, edge_variable
    cdef readonly i64 n_merged, n_nodes, n_edges, message_size, work
    cdef readonly double scatter
    cdef object known_first_edges

    def __init__(self, structure):
        cdef Layout* c = &self.c
        cdef const Structure* s = &c.structure
        self.address = <size_t>c
        read_structure(structure, &c.structure)
        # The arrays, not the structure: its cache holds this object, which would make a cycle.
        self.arrays += [
            structure.kind_array, structure.n_states, structure.state_start,
            structure.scope, structure.scope_start, structure.kind, structure.parts,
            structure.kinds,
        ]
        cdef int bits = (<object>(3 * s.n_factors // 2 + 1)).bit_length()
        bucket_array = new_ints(<i64>1 << bits)
        self.lead, self.merged_kind = new_ints(s.n_factors), new_ints(s.n_factors)
        self.factor_node = new_ints(s.n_factors)
        cdef i32* buckets = ints(bucket_array)
        cdef i32* lead = ints(self.lead)
        cdef i32* kind = ints(self.merged_kind)
        c.factor_node = ints(self.factor_node)
        with nogil:
            self.n_merged = find_leads(s, buckets, bits, lead, kind)
            find_groups(c, lead, kind, buckets, bits)
        self.allocate()
        with nogil:
            number_nodes(c, lead, kind)
            link_variables(c, buckets)
            self.scatter = share_of_jumps(c)
        self.n_nodes, self.n_edges = c.n_nodes, c.n_edges
        self.message_size, self.work = c.message_size, c.work
        if self.n_merged == 0:
            self.lead = self.merged_kind = None

    cdef allocate(self):
        cdef Layout* c = &self.c
        cdef i64 n = c.structure.n_variables
        self.node_factor, self.edge_variable = new_ints(c.n_nodes), new_ints(c.n_edges)
        c.node_factor, c.edge_variable = ints(self.node_factor), ints(self.edge_variable)
        c.groups = <Group*>records(self.keep(new_records(c.n_groups, sizeof(Group))))
        c.slots = <Slot*>records(self.keep(new_records(c.n_slots, sizeof(Slot))))
        c.edge_slot = ints(self.keep(new_ints(c.n_edges)))
        c.edge_states = longs(self.keep(new_longs(c.n_edges)))
        c.adjacent_start = ints(self.keep(new_ints(n + 1)))
        c.adjacent_edge = ints(self.keep(new_ints(c.n_edges)))
        c.adjacent_message = longs(self.keep(new_longs(c.n_edges)))
        c.unary_start = ints(self.keep(new_ints(n + 1)))
        c.unary_factor = ints(self.keep(new_ints(c.structure.n_factors - c.n_nodes)))
        c.constants = ints(self.keep(new_ints(c.n_constants)))
        if c.structure.part_variable_start != NULL:
            c.part_of = ints(self.keep(new_ints(n)))

    def group_starts(self):
        """The first node of each group, and then the number of nodes."""
        return [self.c.groups[g].first_node for g in range(self.c.n_groups)] + [self.n_nodes]

    def edge_nodes(self):
        """The node of each edge."""
        result = new_ints(self.n_edges)
        cdef i32* nodes = ints(result)
        cdef i64 edge
        for edge in range(self.n_edges):
            nodes[edge] = node_of(&self.c, edge)
        return result

    def first_edges(self):
        """The edge on the first axis of each node."""
        if self.known_first_edges is not None:
            return self.known_first_edges
        result = self.known_first_edges = new_ints(self.n_nodes)
        cdef i32* edges = ints(result)
        cdef const Group* group
        cdef i64 g, i
        for g in range(self.c.n_groups):
            group = &self.c.groups[g]
            for i in range(group.n_nodes):
                edges[group.first_node + i] = self.c.slots[group.first_slot].first_edge + i
        return result

    def message_starts(self, edges, i64 arity):
        """Where the messages of the nodes of `edges` start, shaped (nodes, arity)."""
        result = new_longs(len(edges) * arity)
        cdef i64* starts = longs(result)
        cdef const i32* first = ints(edges)
        cdef i64 i
        for i in range(len(result)):
            starts[i] = message_of(&self.c, edge_on_axis(&self.c, first[i // arity], i % arity))
        return result.reshape(-1, arity)

    def edges_by_place(self):
        """`first_edges`, with nodes near each other if their variables are."""
        edges, result = self.first_edges(), new_ints(self.n_nodes)
        counts = new_ints(self.c.structure.n_variables // VARIABLES_PER_BLOCK + 2)
        keys = new_ints(self.n_nodes)
        sort_by_block(&self.c, ints(edges), ints(keys), ints(counts), ints(result))
        return result

    def observed(self, allowed):
        """Per row of `allowed`, whether each variable has at most one state left."""
        cdef i64 row, n = self.c.structure.n_variables
        cdef i64 n_rows = len(allowed) if allowed is not None and allowed.ndim == 2 else 1
        result = new_flags(n_rows * n)
        for row in range(n_rows):
            find_observed(
                &self.c, flags(allowed) + row * row_stride(allowed), flags(result) + row * n
            )
        return result.reshape(n_rows, n)


cdef class CompiledTables(Compiled):
    cdef TableIndex c

    def __init__(self, CompiledLayout layout, values):
        cdef TableIndex* c = &self.c
        cdef Values found
        cdef i64 n_common = len(values.common.start) - 1, n_per_row = len(values.per_row.start) - 1
        cdef i64 most = min(layout.n_nodes, n_common + n_per_row)
        self.address = <size_t>c
        read_values(values, None, &found)
        c.source = ints(self.keep(new_ints(most)))
        c.start = longs(self.keep(new_longs(most + 1)))
        c.reach = doubles(self.keep(new_doubles(most)))
        c.node_table = ints(self.keep(new_ints(layout.n_nodes)))
        c.node_start = longs(self.keep(new_longs(layout.n_nodes)))
        number_array = new_ints(n_per_row + n_common)
        cdef i32* numbers = ints(number_array)
        with nogil:
            memset(numbers, -1, (n_per_row + n_common) * sizeof(i32))
            index_tables(&layout.c, &found, numbers + n_per_row, c)


cdef class CompiledTraversal(Compiled):
    """Unusable if it stopped at a cycle."""

    cdef Traversal c
    cdef readonly object anchor, cut
    cdef readonly bint is_forest

    def __init__(
        self, CompiledLayout layout, cut=None, usable=None, seeds=None, bint stop_at_cycle=False
    ):
        cdef i64 n = layout.c.structure.n_variables
        self.address = <size_t>&self.c
        self.anchor, self.cut = new_ints(layout.n_nodes), cut
        self.c.anchor = ints(self.anchor)
        self.c.order = ints(self.keep(new_ints(n)))
        self.c.is_root = flags(self.keep(new_flags(n)))
        scratch = new_flags(n), new_ints(n)
        cdef u8* progress = flags(scratch[0])
        cdef i32* queue = ints(scratch[1])
        cdef const u8* is_cut = flags(cut)
        cdef const u8* is_usable = flags(usable)
        cdef const i32* first = ints(seeds)
        with nogil:
            self.is_forest = order_variables(
                &layout.c, is_cut, is_usable, first, stop_at_cycle, progress, queue, &self.c
            )


cdef class CompiledProgram(Compiled):
    cdef Program c
    cdef Writer writer

    cdef open(self, CompiledLayout layout, i64 most_items, i64 n_phases):
        """Makes room for the worst case. Pages that stay untouched cost nothing."""
        cdef Program* c = &self.c
        cdef i64 n_slots = layout.c.n_slots
        self.address = <size_t>c
        c.items = ints(self.keep(new_ints(most_items)))
        c.steps = <Step*>records(self.keep(new_records(most_items + 1, sizeof(Step))))
        c.task_start = longs(self.keep(new_longs(most_items + 1)))
        c.stage_start = longs(self.keep(new_longs(most_items + n_phases + 1)))
        c.phase_start = longs(self.keep(new_longs(n_phases + 1)))
        self.writer.layout, self.writer.program = &layout.c, c
        self.writer.runs.end = ints(self.keep(new_ints(3 * n_slots)))
        self.writer.runs.slots = self.writer.runs.end + n_slots
        self.writer.runs.ends = self.writer.runs.end + 2 * n_slots
        memset(self.writer.runs.end, 0, n_slots * sizeof(i32))

    cdef close(self):
        cdef Program* c = &self.c
        close_program(c)
        if c.n_items > 4096:  # give back the unused room
            self.arrays[1] = self.arrays[1][:(c.n_steps + 1) * sizeof(Step)].copy()
            self.arrays[2] = self.arrays[2][:c.n_tasks + 1].copy()
            self.arrays[3] = self.arrays[3][:c.n_stages + 1].copy()
            c.steps = <Step*>records(self.arrays[1])
            c.task_start, c.stage_start = longs(self.arrays[2]), longs(self.arrays[3])


def flood_program(
    CompiledLayout layout, edges, edge_start, variables, variable_start, skips_own=None
):
    """Per layer: its `edges`' nodes send on all axes, or all others, and its `variables` listen."""
    cdef CompiledProgram program = CompiledProgram()
    cdef i64 layer, first, n_layers = len(edge_start) - 1
    edges, variables = as_type(edges, cnp.NPY_INT32), as_type(variables, cnp.NPY_INT32)
    program.open(layout, len(edges) + len(variables), 2 * n_layers)
    for layer in range(n_layers):
        first = edge_start[layer]
        add_flood(
            &program.writer,
            ints(edges) + first,
            NULL if skips_own is None else flags(skips_own) + first,
            edge_start[layer + 1] - first,
            ints(variables) + <i64>variable_start[layer],
            variable_start[layer + 1] - variable_start[layer],
        )
    program.close()
    return program


def sweep_program(
    CompiledLayout layout, CompiledTraversal traversal, layer_start, share=None, kept=None
):
    """Per layer, which is a range of the traversal: a pass to its roots and one back.

    Given arrays for `share` and `kept`, it fills them and schedules TRW-S.
    """
    cdef CompiledProgram program = CompiledProgram()
    cdef i64 layer, first, end, n = layout.c.structure.n_variables
    cdef Levels levels
    cdef i64 n_messages = layout.n_nodes if share is None else layout.n_edges
    program.open(layout, 2 * (n_messages + n), 2 * (len(layer_start) - 1))
    program.c.variables = ints(program.keep(new_ints(n)))
    program.c.variable_start = longs(program.keep(new_longs(n + 1)))
    scratch = [new_ints(n + 1) for _ in range(4)]
    scratch += [new_longs(n), new_flags(n), new_ints(3 * layout.n_nodes)]
    levels.traversal, levels.cut = &traversal.c, flags(traversal.cut)
    levels.level, levels.ranked = ints(scratch[0]), ints(scratch[1])
    levels.counts, levels.bundle_start = ints(scratch[2]), ints(scratch[3])
    levels.work, levels.is_wide = longs(scratch[4]), flags(scratch[5])
    program.writer.edges = ints(scratch[6])
    levels.node_level = program.writer.edges + layout.n_nodes
    levels.last_edge = NULL if share is None else levels.node_level + layout.n_nodes
    cdef double* shares = doubles(share)
    cdef double* remainders = doubles(kept)
    with nogil:
        if shares == NULL:
            measure_levels(&layout.c, &levels)
        else:
            measure_steps(&layout.c, &levels, shares, remainders)
    for layer in range(len(layer_start) - 1):
        first, end = layer_start[layer], layer_start[layer + 1]
        with nogil:
            add_sweep(&program.writer, &levels, first, end)
    program.close()
    return program


def wavefront_order(CompiledLayout layout, CompiledTraversal traversal):
    """The variables and the factors, in the order in which a sweep meets them."""
    cdef i64 n = layout.c.structure.n_variables, n_factors = layout.c.structure.n_factors
    cdef Levels levels
    scratch = new_ints(n), new_longs(n), new_ints(n + 2), new_ints(max(n, n_factors))
    variables, factors = new_ints(n), new_ints(n_factors)
    levels.traversal, levels.cut = &traversal.c, NULL
    levels.level, levels.work, levels.counts = ints(scratch[0]), longs(scratch[1]), ints(scratch[2])
    measure_levels(&layout.c, &levels)
    order_by_level(&layout.c, &levels, ints(scratch[3]), ints(variables), ints(factors))
    return variables, factors

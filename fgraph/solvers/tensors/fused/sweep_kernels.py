"""One sweep: a kernel for the beliefs, and one for the messages of each block of nodes.

A program takes `ITEMS` items. An item is a node, or a state, in one row; the row changes fastest.
Kernels read the `old` messages and write the `new`, so no program waits for another. `values` has
the strides `by_value`, `by_node` and `by_row`, which are 0 along an axis that shares them.
"""

import triton
import triton.language as tl

from fgraph.solvers.tensors.fused.arithmetic import ZERO, finite, larger, log_add, plus

PRODUCT, TABLE, DISTANCE = (tl.constexpr(way) for way in range(3))
_FLOOR, _TINY = tl.constexpr(-1e28), tl.constexpr(1.2e-38)


@triton.jit
def sum_beliefs(
    beliefs: tl.tensor, prior: tl.tensor, old: tl.tensor, starts: tl.tensor, places: tl.tensor,
    count: int, n_rows: int, ITEMS: tl.constexpr,
) -> None:  # fmt: skip
    """`places[starts[s]:starts[s + 1]]` are the messages to state `s`, so the order is fixed."""
    item = tl.program_id(0) * ITEMS + tl.arange(0, ITEMS)
    is_real, state, row = item < count * n_rows, item // n_rows, item % n_rows
    first = tl.load(starts + state, is_real, 0)
    degree = tl.load(starts + state + 1, is_real, 0) - first
    belief = tl.load(prior + item, is_real, 0)
    for i in range(tl.max(degree, 0)):
        place = tl.load(places + first + i, i < degree, 0)
        belief += tl.load(old + place * n_rows + row, i < degree, 0).to(belief.dtype)
    tl.store(beliefs + item, belief, is_real)


@triton.jit
def _heard(block: tl.tuple, state: tl.tensor, is_real: tl.tensor) -> tl.tensor:
    """The cavities of `state`, which counts through all of a node's slots; -inf if not real."""
    beliefs, old, _, states, count, n_rows, _, item = block
    is_real &= item < count * n_rows
    place = tl.load(states + state * count + item // n_rows, is_real, 0)
    belief = tl.load(beliefs + place * n_rows + item % n_rows, is_real, ZERO)
    return belief - finite(tl.load(old + state * count * n_rows + item, is_real, 0))


@triton.jit
def _deliver(block: tl.tuple, state: tl.tensor, is_real: tl.tensor, sent: tl.tensor) -> None:
    _, old, new, _, count, n_rows, damping, item = block
    is_real &= item < count * n_rows
    at = state * count * n_rows + item
    sent = tl.where(sent == ZERO, sent, tl.maximum(sent, _FLOOR))
    last = tl.where(damping > 0, tl.load(old + at, is_real, 0), 0.0)
    tl.store(new + at, (1 - damping) * sent + damping * last, is_real)


@triton.jit
def _own(values: tl.tensor, block: tl.tuple, by_node: int, by_row: int) -> tl.tensor:
    """Where each item's values start. Items past the end read those of the last node."""
    _, _, _, _, count, n_rows, _, item = block
    return values + tl.minimum(item // n_rows, count - 1) * by_node + item % n_rows * by_row


@triton.jit
def send_odds(
    beliefs: tl.tensor, old: tl.tensor, new: tl.tensor, states: tl.tensor, values: tl.tensor,
    count: int, n_rows: int, damping: float, by_value: int, by_node: int, by_row: int,
    CERTAIN: tl.constexpr, MAXIMISE: tl.constexpr, ITEMS: tl.constexpr,
) -> None:  # fmt: skip
    """As `OddsSweeps`. For sums, the values are probabilities."""
    item = tl.program_id(0) * ITEMS + tl.arange(0, ITEMS)
    block = beliefs, old, new, states, count, n_rows, damping, item
    table = _own(values, block, by_node, by_row)
    t00, t11 = tl.load(table), tl.load(table + 3 * by_value)
    for sender in tl.static_range(2):
        t01 = tl.load(table + (1 + sender) * by_value)
        t10 = tl.load(table + (2 - sender) * by_value)
        heard = _heard(block, sender, item >= 0).to(tl.float32)
        heard = tl.minimum(tl.maximum(heard, -CERTAIN), CERTAIN)
        if MAXIMISE:
            sent = tl.maximum(t01, heard + t11) - tl.maximum(t00, heard + t10)
        else:
            odds = tl.exp(heard)
            sent = tl.log((t01 + odds * t11) / (t00 + odds * t10))
        _deliver(block, 1 - sender, item >= 0, sent)


@triton.jit
def _levelled(
    block: tl.tuple, first: int, size: int, state: tl.tensor, peak: tl.tensor
) -> tl.tensor:
    """The cavities of the slot whose states start at `first`, less their peak."""
    return (_heard(block, first + state, (state >= 0) & (state < size)) - peak).to(tl.float32)


@triton.jit
def _running(logs: tl.tensor, REVERSE: tl.constexpr, MAXIMISE: tl.constexpr) -> tl.tensor:
    if MAXIMISE:
        logs = tl.associative_scan(logs, 0, larger, REVERSE)
    else:
        logs = tl.associative_scan(logs, 0, log_add, REVERSE)
    return logs


@triton.jit
def send_pairs(
    beliefs: tl.tensor, old: tl.tensor, new: tl.tensor, states: tl.tensor, values: tl.tensor,
    count: int, n_rows: int, damping: float, by_value: int, by_node: int, by_row: int,
    size_0: int, size_1: int, far: int, lowest: float,
    WAY: tl.constexpr, STATES: tl.constexpr, MAXIMISE: tl.constexpr, ITEMS: tl.constexpr,
) -> None:  # fmt: skip
    """A shared mild table as a matrix product, any table in logs, or a distance as `Distance`."""
    item = (tl.program_id(0) * ITEMS + tl.arange(0, ITEMS))[None, :]
    block = beliefs, old, new, states, count, n_rows, damping, item
    state, own = tl.arange(0, STATES)[:, None], _own(values, block, by_node, by_row)
    for sender in tl.static_range(2):
        if sender == 0:
            first, n_in, by_in, target, n_out, by_out = 0, size_0, size_1, size_0, size_1, 1
        else:
            first, n_in, by_in, target, n_out, by_out = size_0, size_1, 1, 0, size_0, size_1
        peak = finite(tl.max(_heard(block, first + state, state < n_in), 0))[None, :]
        if WAY == PRODUCT:
            column = tl.arange(0, STATES)[None, :]
            at = values + (state * by_out + column * by_in) * by_value
            table = tl.load(at, (state < n_out) & (column < n_in), 0)
            chances = tl.exp(_levelled(block, first, n_in, state, peak))
            sent = tl.log(tl.dot(table, chances, input_precision="ieee") + _TINY)
        elif WAY == TABLE:
            sent = tl.full((STATES, ITEMS), ZERO, tl.float32)
            for i in range(n_in):
                logs = tl.load(own + (state * by_out + i * by_in) * by_value, state < n_out, ZERO)
                heard = _levelled(block, first, n_in, i + 0 * item, peak)
                sent = plus(sent, logs + heard, MAXIMISE)
        else:
            below = _running(_levelled(block, first, n_in, state - far, peak), False, MAXIMISE)
            above = _running(_levelled(block, first, n_in, state + far, peak), True, MAXIMISE)
            sent = plus(below, above, MAXIMISE) + tl.load(own + far * by_value)
            for i in range(1 - far, far):
                near = _levelled(block, first, n_in, state + i, peak)
                sent = plus(sent, near + tl.load(own + tl.abs(i) * by_value), MAXIMISE)
        sent -= finite(tl.max(tl.where(state < n_out, sent, ZERO), 0))[None, :]
        _deliver(block, target + state, state < n_out, tl.maximum(sent, lowest))


@triton.jit
def _bit(block: tl.tuple, slot: int, is_real: tl.tensor) -> tl.tensor:
    """A slot's two cavities, peaking at 0."""
    off, on = _heard(block, 2 * slot, is_real), _heard(block, 2 * slot + 1, is_real)
    peak = finite(tl.maximum(off, on))
    return (off - peak).to(tl.float32), (on - peak).to(tl.float32)


@triton.jit
def _either(
    a0: tl.tensor, a1: tl.tensor, b0: tl.tensor, b1: tl.tensor, MAXIMISE: tl.constexpr
) -> tl.tensor:
    """The weights of an even and an odd sum of two bits."""
    return plus(a0 + b0, a1 + b1, MAXIMISE), plus(a0 + b1, a1 + b0, MAXIMISE)


@triton.jit
def send_parities(
    beliefs: tl.tensor, old: tl.tensor, new: tl.tensor, states: tl.tensor, values: tl.tensor,
    count: int, n_rows: int, damping: float, by_value: int, by_node: int, by_row: int,
    arity: int, MAXIMISE: tl.constexpr, ITEMS: tl.constexpr,
) -> None:  # fmt: skip
    """A pass backwards leaves in `new` the parity of what follows each slot. One forwards joins
    it with what precedes."""
    item = tl.program_id(0) * ITEMS + tl.arange(0, ITEMS)
    block = beliefs, old, new, states, count, n_rows, damping, item
    own, n_items = _own(values, block, by_node, by_row), count * n_rows
    is_real, even, odd = item < n_items, tl.load(own), tl.load(own + by_value)
    for i in range(arity):
        at = new + 2 * (arity - 1 - i) * n_items + item
        tl.store(at, even, is_real)
        tl.store(at + n_items, odd, is_real)
        off, on = _bit(block, arity - 1 - i, is_real)
        even, odd = _either(even, odd, off, on, MAXIMISE)
    tl.debug_barrier()
    even, odd = tl.zeros((ITEMS,), tl.float32), tl.full((ITEMS,), ZERO, tl.float32)
    for i in range(arity):
        at = new + 2 * i * n_items + item
        rest_even, rest_odd = tl.load(at, is_real, 0), tl.load(at + n_items, is_real, 0)
        tl.debug_barrier()
        off, on = _either(even, odd, rest_even, rest_odd, MAXIMISE)
        peak = finite(tl.maximum(off, on))
        _deliver(block, 2 * i, is_real, off - peak)
        _deliver(block, 2 * i + 1, is_real, on - peak)
        off, on = _bit(block, i, is_real)
        even, odd = _either(even, odd, off, on, MAXIMISE)

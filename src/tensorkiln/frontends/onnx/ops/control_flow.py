"""If, Loop and Scan. A branch whose condition is known is inlined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.control_flow import either_type, known_selector
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.dialects.loops import with_row
from tensorkiln.frontends.onnx.node import (
    Ints,
    Item,
    Maybe,
    Node,
    Subgraph,
    emit,
    scalar,
    translates,
)
from tensorkiln.frontends.onnx.ops.indexing import FAR
from tensorkiln.ir import (
    BOOL,
    I32,
    I64,
    Block,
    Declined,
    Region,
    Tensor,
)

# From a block, the iteration's number and the state, to whether to go on, the state and the rows.
Step = Callable[[Block, Expr, Sequence[Item]], list[Item]]


def _tensors(items: Sequence[Item]) -> list[Expr]:
    if not all(isinstance(x, Expr) for x in items):
        raise Declined("a sequence or optional needs a constant condition and trip count")
    return list(items)


def _region(block: Block, results: Sequence[Item]) -> Region:
    block.append(tf.Yield([x.value for x in emit(block, _tensors(results))]))
    return Region(block)


@translates("If")
def branch(
    condition: Expr, *, then_branch: Subgraph, else_branch: Subgraph, node: Node
) -> tuple[Item, ...]:
    if (known := known_selector(condition.value)) is not None:
        return tuple((then_branch if known else else_branch)(node.block, []))
    regions = [_region(block := Block(), graph(block, [])) for graph in (then_branch, else_branch)]
    return tuple(map(Expr, tf.IfRegion(scalar(condition).value, *regions).results))


@translates("Loop")
def loop(
    count: Maybe = None, condition: Maybe = None, *initial: Item, body: Subgraph, node: Node
) -> tuple[Item, ...]:
    def step(block: Block, index: Expr, state: Sequence[Item]) -> list[Item]:
        return body(block, emit(block, [b.cast(index, I64), b.tensor(True), *state]))

    limit = b.cast(FAR if count is None else b.clip(scalar(count), 0, FAR), I32)
    limit, goes_on = emit(
        node.block, [limit, b.tensor(True) if condition is None else scalar(condition)]
    )
    if all(isinstance(x, Expr) for x in initial):
        return _run(step, limit, goes_on, initial)
    state, rows = (
        list(initial),
        list[list[Expr]](),
    )  # A sequence's length changes, so the loop is unrolled.
    for index in range(limit.value.item):
        if not goes_on.value.item:
            break
        goes_on, *results = step(node.block, b.tensor(index), state)
        state, rows = results[: len(state)], [*rows, results[len(state) :]]
    return *state, *map(b.stack, zip(*rows))


@translates("Scan")
def scan(
    *inputs: Expr,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    node: Node,
) -> tuple[Expr, ...]:
    if node.opset < 9:
        raise Declined("its form with a batch axis, from opset 8, is not supported")
    initial, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes = scan_input_axes or [0] * len(scanned)
    moved = [
        b.move_axis(x, positive_axis(n, x.rank), 0) for x, n in zip(scanned, axes, strict=True)
    ]
    count, goes_on, *sequences = emit(
        node.block,
        [b.tensor(moved[0].size(0)), b.tensor(True), *_flipped(moved, scan_input_directions)],
    )

    def step(block: Block, index: Expr, state: Sequence[Item]) -> list[Item]:
        rows = [b.gather(x, index) for x in sequences]
        return [goes_on, *body(block, emit(block, [*state, *rows]))]

    results = _run(step, count, goes_on, initial)
    stacks = _flipped(results[len(initial) :], scan_output_directions)
    placed = zip(stacks, scan_output_axes or [0] * len(stacks), strict=True)
    return *results[: len(initial)], *(
        b.move_axis(x, 0, positive_axis(n, x.rank)) for x, n in placed
    )


def _flipped(sequences: Sequence[Expr], directions: Ints) -> list[Expr]:
    pairs = zip(sequences, directions or [0] * len(sequences), strict=True)
    return [b.op(tf.ReverseV2, x, [0]) if backward else x for x, backward in pairs]


def _traced(step: Step, initial: Sequence[Expr]) -> tuple[Block, list[Expr]]:
    """Translates the body for the first state's types, and again while they have to widen."""
    types = [x.value.tensor for x in initial]
    while True:
        block = Block([Tensor((), I32), Tensor((), BOOL), *types])
        index, _, *state = map(Expr, block.arguments)
        results = _tensors(step(block, index, state))
        updated = zip(types, results[1 : 1 + len(types)], strict=True)
        if (widened := [either_type(type, x.value.tensor) for type, x in updated]) == types:
            return block, results
        for op in list(Region(block).walk()):  # They are users of values outside.
            if op.block is not None:
                op.block.unlink(op)
        types = widened


def _run(step: Step, limit: Expr, goes_on: Expr, initial: Sequence[Expr]) -> tuple[Expr, ...]:
    """Returns the last state, and then each of the body's rows, stacked."""
    block, (again, *results) = _traced(step, initial)
    index, state, rows = Expr(block.arguments[0]), results[: len(initial)], results[len(initial) :]
    is_counted = all(x.value.constant is not None and x.value.item for x in (goes_on, again))
    first, after = [b.tensor(0), goes_on, *initial], [index + 1, scalar(again), *state]

    def carry(start: Expr, shape: Any, update: Callable[[Expr], Expr]) -> None:
        first.append(start)
        after.append(update(Expr(block.add_argument(Tensor(shape, start.element)))))

    for row in rows:
        if is_counted and row.value.tensor.is_static:
            empty = b.fill([limit, *row.sizes], 0, row.element)
            carry(empty, empty.shape, partial(with_row, index=index, row=row))
        else:  # It grows, flat, beside the shape of a row.
            carry(b.fill([0], 0, row.element), [None], partial(_appended, row))
            carry(b.vector(n or 0 for n in row.shape), [row.rank], partial(_shape_instead, row))
    test = Block(x.type for x in block.arguments)
    number, flag = map(Expr, test.arguments[:2])
    regions = (
        _region(test, [number < limit if is_counted else (number < limit) & flag]),
        _region(block, after),
    )
    last = map(Expr, tf.WhileRegion([x.value for x in first], *regions).results)
    count, _, *outputs = (next(last) for _ in range(2 + len(initial)))
    for row in rows:
        stacked = next(last)
        if not (is_counted and row.value.tensor.is_static):
            shape = next(last)
            sizes = [shape[axis] if n is None else n for axis, n in enumerate(row.shape)]
            stacked = b.reshape(stacked, [count, *sizes])
        outputs.append(stacked)
    return tuple(outputs)


def _appended(row: Expr, flat: Expr) -> Expr:
    return b.concat([flat, b.reshape(row, [-1])], 0)


def _shape_instead(row: Expr, _: Expr) -> Expr:
    return b.vector(row.sizes)

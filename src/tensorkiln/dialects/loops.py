"""Loops written as Python functions of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.ir import I32, Block, Op, Region, Value

Body = Callable[..., Sequence[Expr]]


def while_loop(condition: Callable[..., Expr], body: Body, initial: Sequence[Expr]) -> list[Expr]:
    """Builds `while condition(*state): state = body(*state)` and returns the last state.

    The state keeps its shapes. Both functions may use tensors from outside: whatever does not
    depend on the state is computed once, before the loop, and passed in.
    """
    state = Block(x.value.type for x in initial).arguments
    yielded = [condition(*map(Expr, state)).value], [x.value for x in body(*map(Expr, state))]
    traces = [(_dependent_ops(state, values), values) for values in yielded]
    inside = {*state, *(x for ops, _ in traces for op in ops for x in op.results)}
    used = [x for ops, _ in traces for op in ops for x in op.inputs] + yielded[0] + yielded[1]
    outside = [x for x in dict.fromkeys(used) if x not in inside]
    passed = [x for x in outside if x.constant is None]

    def region(ops: list[Op], values: list[Value]) -> Region:
        block = Block(x.type for x in (*state, *passed))
        mapping = dict(zip((*state, *passed), block.arguments))
        mapping |= {x: b.tensor(x.array, x.element).value for x in outside if x not in mapping}
        for op in ops:
            block.append(op.clone(mapping))
        block.append(tf.Yield([mapping[x] for x in values]))
        return Region(block)

    (test_ops, test), (body_ops, updated) = traces
    regions = region(test_ops, test), region(body_ops, updated + passed)
    loop = tf.WhileRegion([*(x.value for x in initial), *passed], *regions)
    return [Expr(x) for x in loop.results[: len(initial)]]


def _dependent_ops(sources: Sequence[Value], values: Sequence[Value]) -> list[Op]:
    """Returns the detached ops on the paths from `sources` to `values`, in topological order."""
    scratch, reached, dependent = Block(), set(sources), []
    for op in scratch.insert([x.op for x in values if x.op], None):
        scratch.unlink(op)
        if reached.intersection(op.inputs):
            reached.update(op.results)
            dependent.append(op)
    return dependent


def for_loop(count: Size, body: Body, initial: Sequence[Expr], unroll: int = 0) -> list[Expr]:
    """Builds `for i in range(count): state = body(i, *state)`, unrolled up to `unroll` times."""
    if isinstance(count, int) and count <= unroll:
        for index in range(count):
            initial = body(b.tensor(index), *initial)
        return list(initial)
    return while_loop(
        lambda index, *_: index < count,
        lambda index, *state: [index + 1, *body(index, *state)],
        [b.tensor(0), *initial],
    )[1:]


def map_loop(
    count: Size, body: Callable[[Expr], Expr], sizes: Sequence[Size], unroll: int = 0
) -> Expr:
    """Builds `stack([body(i) for i in range(count)])`, of float32 items that have `sizes`."""
    if isinstance(count, int) and 0 < count <= unroll:
        return b.stack([body(b.tensor(index)) for index in range(count)])
    empty = b.fill([count, *sizes], 0.0)
    return for_loop(count, lambda i, rows: [with_row(rows, i, body(i))], [empty])[0]


def with_row(rows: Expr, index: Expr, row: Expr) -> Expr:
    start = index * b.tensor([1] + [0] * row.rank, I32)
    return b.op(tf.XlaDynamicUpdateSlice, rows, b.expand_dims(row, 0), start)

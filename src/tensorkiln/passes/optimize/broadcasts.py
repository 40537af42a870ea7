"""Copies that an elementwise op would make by itself.

    x + broadcast_to(y),  x + tile(y)     ->  x + y
    x · fill(shape(x), c)                 ->  x · c
    x + [[a, b], [a, b]]                  ->  x + [[a, b]]
    f(broadcast_to(x))                    ->  broadcast_to(f(x))

The first three need another operand to supply each size that goes.
"""

from __future__ import annotations

from tensorkiln.dialects import tfl
from tensorkiln.dialects.common.shapes import broadcast
from tensorkiln.ir import Array, Op, Value, const
from tensorkiln.passes.optimize.matching import (
    MAX_RANK,
    private,
    require_broadcasting,
    with_operands,
)
from tensorkiln.passes.optimize.sizes import broadcast_sizes, sizes
from tensorkiln.rewrite import rule

_Broadcasting = tfl.Binary | tfl.Comparison | tfl.SelectV2


@rule
def broadcast_implicitly(op: _Broadcasting) -> Op | None:
    """x + broadcast_to(y)  ->  x + y"""
    for place, operand in enumerate(op.inputs):
        if (source := _source(operand, op)) is not None:
            require_broadcasting(op)
            operands = [*op.inputs[:place], source, *op.inputs[place + 1 :]]
            before, after = (broadcast_sizes(*map(sizes, xs)) for xs in (op.inputs, operands))
            if before == after and None not in after:
                return with_operands(op, operands)
    return None


@rule
def select_with_broadcasting(op: tfl.Select) -> Op | None:
    """select(c, x, fill(y))  ->  select_v2(c, x, fill(y)), for the rule above"""
    picks_rows = op.condition.rank not in (0, op.result.rank)
    if picks_rows or not any(_source(x, op) for x in (op.x, op.y)):
        return None
    return tfl.SelectV2(*op.inputs) if op.result.rank <= MAX_RANK else None


@rule
def compute_before_broadcast(op: tfl.Unary | tfl.Cast | _Broadcasting) -> Op | None:
    """f(broadcast_to(x), y)  ->  broadcast_to(f(x, y))"""
    for operand in op.inputs:
        copies = private(operand)
        if isinstance(copies, tfl.BroadcastTo) and sizes(operand) == sizes(op.result):
            require_broadcasting(op)
            smaller = with_operands(op, [copies.input if x is operand else x for x in op.inputs])
            return copies.but(input=smaller.result)
    return None


def _source(value: Value, user: Op) -> Value | None:
    """A smaller value that broadcasts to `value`."""
    match value.op:
        case tfl.BroadcastTo(x) | tfl.Fill(_, x):
            return x
        case tfl.Tile(x, multiples) if multiples.constant is not None:
            return x if all(1 in pair for pair in zip(x.shape, multiples.ints)) else None
        case tfl.ZerosLike():
            return const(0, value.element)
    array = value.constant
    # Most constants are ruled out by two elements: if an axis repeats, its first two agree.
    if (
        array is None
        or array.size <= 1
        or (array.size == array.shape[-1] and array.flat[0] != array.flat[1])
    ):
        return None
    supplied = broadcast(*(x.shape for x in user.inputs if x is not value), ())
    smaller = value.array
    for axis in range(-min(value.rank, len(supplied)), 0):
        if smaller.shape[axis] == supplied[axis] != 1 and _repeats(smaller.swapaxes(axis, 0)):
            smaller = smaller.swapaxes(axis, 0)[:1].swapaxes(axis, 0)
    if smaller.size == 1 and value.rank <= len(supplied):
        smaller = smaller.reshape(())
    return None if smaller is value.array else const(smaller, value.element)


def _repeats(rows: Array) -> bool:
    """Most constants fail at the second row, so weights are not read to their end."""
    return not rows.strides[0] or bool((rows[1] == rows[0]).all() and (rows == rows[0]).all())

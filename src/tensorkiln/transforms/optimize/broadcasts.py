"""Copies that an elementwise op would make by itself.

    x + broadcast_to(y),  x + tile(y)     ->  x + y
    x · fill(shape(x), c)                 ->  x · c
    x / sum(fill(shape, c))               ->  x / (c · count)
    x + [[a, b], [a, b]]                  ->  x + [[a, b]]
    f(broadcast_to(x))                    ->  broadcast_to(f(x))

All but the last need another operand to supply each size that goes.
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.common.shapes import broadcast
from tensorkiln.ir import I64, Array, Op, Value, const
from tensorkiln.rewrite import rule
from tensorkiln.transforms.matching import (
    MAX_RANK,
    private,
    require_broadcasting,
    scalar,
    with_operands,
)
from tensorkiln.transforms.optimize.guard import is_plain

MAX_DEPTH = 8  # Of the ops between a fill and the op that needs only its number.

_Broadcasting = tfl.Binary | tfl.Comparison | tfl.SelectV2


@rule
def broadcast_implicitly(op: _Broadcasting) -> Op | None:
    """x + broadcast_to(y)  ->  x + y"""
    for place, operand in enumerate(op.inputs):
        if (source := _source(operand, op)) is not None:
            require_broadcasting(op)
            operands = [*op.inputs[:place], source, *op.inputs[place + 1 :]]
            before, after = (broadcast(*(x.dims for x in xs)) for xs in (op.inputs, operands))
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
    """f(broadcast_to(x), y)  ->  broadcast_to(f(x, y)), and so for a fill"""
    if isinstance(op, tfl.Cast) and op.result.element is I64:
        return None  # Such casts move toward the outputs.
    for operand in op.inputs:
        match private(operand):
            case tfl.BroadcastTo(x, shape) | tfl.Fill(shape, x):
                if operand.dims == op.result.dims:
                    require_broadcasting(op)
                    operands = [x if each is operand else each for each in op.inputs]
                    y = with_operands(op, operands).result
                    return tfl.BroadcastTo(y, shape) if y.rank else tfl.Fill(shape, y)
    return None


def _source(value: Value, user: Op) -> Value | None:
    """Returns a smaller value that broadcasts to `value`."""
    if not value.tensor.is_static and (filling := _filling(value, MAX_DEPTH)) is not None:
        return const(filling, value.element)
    match value.op:
        case tfl.BroadcastTo(x) | tfl.Fill(_, x):
            return x
        case tfl.Tile(x, multiples) if multiples.constant is not None:
            return x if all(1 in pair for pair in zip(x.shape, multiples.ints)) else None
        case tfl.ZerosLike():
            return const(0, value.element)
    return None if value.constant is None else _without_repeats(value, user)


def _filling(value: Value, depth: int) -> Array | None:
    """Returns the one number that fills a dynamic `value`, which folding cannot find."""
    if (number := scalar(value)) is not None:
        return np.asarray(number, value.dtype)
    op = value.op
    if op is None or not depth or not is_plain(op):
        return None
    match op:
        case tfl.Fill(_, x):
            return _filling(x, depth - 1)
        case tfl.Tile() | tfl.BroadcastTo() | tfl.Reshape() | tfl.ExpandDims() | tfl.Squeeze():
            return _filling(op.input, depth - 1)
        case tfl.Sum(x) if (filling := _filling(x, depth - 1)) is not None:
            return np.asarray(filling * math.prod(map(x.dim, op.reduced_axes)))
        case common.Elementwise():
            fillings = []
            for x in reversed(op.inputs):  # In a residual x + f(x), f soon reaches a layer.
                if (filling := _filling(x, depth - 1)) is None:
                    return None
                fillings.append(filling)
            return np.asarray(op.execute(None, fillings[::-1])[0])
    return None


def _without_repeats(value: Value, user: Op) -> Value | None:
    """Cuts a constant to size 1 where it repeats along an axis that another operand supplies."""
    array = value.array
    # Most constants are vectors, and are ruled out by their first two elements.
    if array.size <= 1 or (array.size == array.shape[-1] and array.flat[0] != array.flat[1]):
        return None
    supplied = broadcast(*(x.shape for x in user.inputs if x is not value), ())
    smaller = array
    for axis in range(-min(value.rank, len(supplied)), 0):
        if smaller.shape[axis] == supplied[axis] != 1 and _repeats(smaller.swapaxes(axis, 0)):
            smaller = smaller.swapaxes(axis, 0)[:1].swapaxes(axis, 0)
    if smaller.size == 1 and value.rank <= len(supplied):
        smaller = smaller.reshape(())
    return None if smaller is array else const(smaller, value.element)


def _repeats(rows: Array) -> bool:
    """Returns whether all rows are equal, trying the second first so that weights fail early."""
    return not rows.strides[0] or bool((rows[1] == rows[0]).all() and (rows == rows[0]).all())

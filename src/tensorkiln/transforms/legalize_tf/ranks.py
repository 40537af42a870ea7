"""Where a kernel takes too few axes, merges those that the op treats alike."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf, tfl
from tensorkiln.ir import F32, I32, Op, Shape, Value, const
from tensorkiln.rewrite import rule
from tensorkiln.transforms.legalize_tf.kernels import BUILTINS
from tensorkiln.transforms.legalize_tf.slices import equals, is_whole, scalars, subscripts
from tensorkiln.transforms.limits import XNNPACK_MAX_RANK

# The ranks that every release of LiteRT takes; the newest takes more, with no new op version.
# For an elementwise op the limit holds only where it broadcasts.
_MAX_RANKS: dict[type[Op] | None, int] = {
    tfl.Atan2: 0,
    **dict.fromkeys((tfl.FloorDiv, tfl.FloorMod, tfl.Pow, tfl.SquaredDifference), 4),
    **dict.fromkeys((tfl.LogicalAnd, tfl.LogicalOr, tfl.BitwiseXor, tfl.RightShift), 4),
    **dict.fromkeys(tfl.Comparison.__subclasses__(), 4),
    **dict.fromkeys((tfl.Sub, tfl.Div, tfl.Maximum, tfl.Minimum, tfl.SelectV2), 5),
    **dict.fromkeys((tfl.Slice, tfl.StridedSlice, tfl.Pad, tfl.PadV2, tfl.BatchMatMul), 5),
    **dict.fromkeys((tfl.Add, tfl.Mul, tfl.Transpose), 6),
    **dict.fromkeys((tfl.Squeeze, tfl.BroadcastTo), 8),
}
# XNNPACK claims these on floats of any rank, and then fails to load the model.
_CLAIMED_BY_XNNPACK = (
    *(tfl.Sum, tfl.Mean, tfl.ReduceMax, tfl.ReduceMin),
    *(tfl.Softmax, tfl.Concatenation, tfl.Split),
)


def exceeds_rank(op: Op) -> bool:
    """Returns whether its kernel takes too few axes. An unknown rank is assumed to fit."""
    builtin, values = BUILTINS.get(type(op)), (*op.inputs, *op.results)
    if builtin in _CLAIMED_BY_XNNPACK:
        return op.results[0].element is F32 and tfl.exceeds_rank(XNNPACK_MAX_RANK, *values)
    if builtin not in _MAX_RANKS or not tfl.exceeds_rank(_MAX_RANKS[builtin], *values):
        return False
    return not (isinstance(op, common.Elementwise) and _have_one_shape(op.inputs))


def _have_one_shape(values: Sequence[Value]) -> bool:
    """Returns whether the shapes are static and equal, or were just broadcast to the same sizes."""
    if all(isinstance(x.op, common.BroadcastTo) for x in values):
        return len({x.op.inputs[1] for x in values if x.op}) == 1
    return len({x.tensor.shape for x in values}) == 1 and values[0].tensor.is_static


def aligned(values: Sequence[Value]) -> list[b.Expr]:
    """Adds leading axes of size 1, so that all have the same rank."""
    rank = max(value.rank for value in values)
    return [
        x if x.rank == rank else b.reshape(x, [*[1] * (rank - x.rank), *x.sizes])
        for x in map(b.Expr, values)
    ]


def broadcast_sizes(operands: Sequence[b.Expr], rank: int) -> list[b.Size]:
    """Returns the broadcast sizes of the first `rank` axes of aligned operands."""

    def broadcast_size(x: b.Size, y: b.Size) -> b.Size:
        if isinstance(x, int):
            return y if x == 1 else x
        return broadcast_size(y, x) if isinstance(y, int) else b.where(x == 1, y, x)

    return [reduce(broadcast_size, (x.size(axis) for x in operands)) for axis in range(rank)]


@rule
def merge_broadcast_axes(op: common.Elementwise) -> Value | None:
    """f(x, y)  ->  reshape(f(reshape(x), reshape(y))), or failing that f(broadcast(x), ...)"""
    if not exceeds_rank(op):
        return None
    operands = aligned(op.inputs)
    sizes = broadcast_sizes(operands, op.result.rank)
    runs = _broadcast_runs([x.shape for x in operands])
    if len(runs) > _MAX_RANKS[BUILTINS[type(op)]]:
        shape = b.vector(sizes)
        whole = [b.op(tf.BroadcastTo, x, shape).value for x in operands]
        return op.build(whole, op.attributes).result
    merged = [b.reshape(x, [b.product(map(x.size, run)) for run in runs]).value for x in operands]
    return b.reshape(b.Expr(op.build(merged, op.attributes).result), sizes).value


def _broadcast_runs(shapes: Sequence[Shape]) -> list[list[int]]:
    """Runs of axes along which the same operands repeat."""

    def pattern(axis: int) -> object:
        repeats = [shape[axis] == 1 for shape in shapes]
        may_be_one = any(shape[axis] is None for shape in shapes) and repeats.count(False) > 1
        return axis if may_be_one else repeats

    axes = [axis for axis, sizes in enumerate(zip(*shapes)) if set(sizes) != {1}]
    return [list(run) for _, run in itertools.groupby(axes, pattern)]


@rule
def transpose_in_steps(op: tf.Transpose) -> Value | None:
    """transpose(x)  ->  the same over runs of axes that stay together, moved one at a time"""
    if not exceeds_rank(op):
        return None
    x = b.Expr(op.input)
    sizes, perm = x.sizes, [axis % x.rank for axis in op.perm.ints]
    order = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    wanted = [axis for axis in perm if axis in order]
    for place in range(len(order)):
        start = end = order.index(wanted[place])
        if start > place:
            while end < len(order) and order[end] == wanted[place + end - start]:
                end += 1
            done, passed = order[:place], order[place:start]
            run, rest = order[start:end], order[end:]
            merged = [b.product(sizes[axis] for axis in axes) for axes in (done, passed, run, rest)]
            x = b.transpose(b.reshape(x, merged), (0, 2, 1, 3))
            order = done + run + passed + rest
    return b.reshape(x, [sizes[axis] for axis in perm]).value


def _around(x: b.Expr, axis: int) -> b.Expr:
    """Reshapes `x` to [before, axis, after]."""
    sizes = x.sizes
    return b.reshape(x, [b.product(sizes[:axis]), sizes[axis], b.product(sizes[axis + 1 :])])


def _restored(rows: b.Expr, x: b.Expr, axis: int) -> b.Expr:
    """Undoes `_around(x, axis)`, after the middle axis was resized or dropped."""
    return b.reshape(rows, [*x.sizes[:axis], *rows.sizes[1:-1], *x.sizes[axis + 1 :]])


@rule
def slice_axis_by_axis(op: tf.Slice | tf.StridedSlice) -> Value | None:
    """x[i, j, ...]  ->  x[:, j][i], each on three axes"""
    if not exceeds_rank(op):
        return None
    x = b.Expr(op.input)
    if isinstance(op, tf.StridedSlice):
        items = subscripts(op)
    else:
        items = list(map(_as_subscript, scalars(op.begin), scalars(op.size), x.sizes))
    for axis, item in reversed(list(enumerate(items))):
        if not is_whole(item):
            x = _restored(_around(x, axis)[:, item, :], x, axis)
    return x.value


def _as_subscript(start: b.Size, size: b.Size, whole: b.Size) -> Any:
    if isinstance(size, b.Expr):
        return slice(start, b.where(size < 0, whole, size + start), 1)
    reaches_end = size < 0 or (equals(start, 0) and equals(whole, size))
    return slice(None if equals(start, 0) else start, None if reaches_end else start + size, 1)


@rule
def pad_axis_by_axis(op: tf.Pad | tf.PadV2) -> Value | None:
    """pad(x)  ->  a pad on three axes for each axis that grows"""
    if not exceeds_rank(op):
        return None
    x, value = b.Expr(op.input), op.constant_values if isinstance(op, tf.PadV2) else None
    table = b.cast(op.paddings, I32)
    for axis in range(x.rank):
        if op.paddings.constant is None or op.paddings.array[axis].any():
            amounts: list[list[b.Size]] = [[0, 0], [table[axis, 0], table[axis, 1]], [0, 0]]
            x = _restored(b.pad(_around(x, axis), amounts, value), x, axis)
    return x.value


@rule
def reduce_axis_by_axis(op: common.Reduction) -> Value | None:
    """sum(x, [i, j])  ->  sum(sum(x, j), i), each on three axes"""
    if not exceeds_rank(op):
        return None
    x = b.Expr(op.input)
    for axis in reversed(op.reduced_axes):
        rows = op.replace(input=_around(x, axis).value, axes=const([1])).result
        x = _restored(b.Expr(rows), x, axis)
    return x.value


@rule
def concat_on_three_axes(op: tf.ConcatV2) -> Value | None:
    """concat(xs, axis)  ->  reshape(concat(each x as [before, axis, after], 1))"""
    if not exceeds_rank(op):
        return None
    parts, axis = list(map(b.Expr, op.values)), op.axis.item % op.result.rank
    return _restored(b.concat([_around(x, axis) for x in parts], 1), parts[0], axis).value


@rule
def split_on_three_axes(op: tf.Split) -> list[Value] | None:
    """split(x, axis)  ->  reshape(part) for part in split(x as [before, axis, after], 1)"""
    if not exceeds_rank(op):
        return None
    x, axis = b.Expr(op.input), op.axis.item % op.input.rank
    return [_restored(part, x, axis).value for part in b.split(_around(x, axis), op.parts, 1)]


@rule
def softmax_of_rows(op: tf.Softmax) -> Value | None:
    """softmax(x)  ->  reshape(softmax(x as a matrix))"""
    if not exceeds_rank(op):
        return None
    x = b.Expr(op.input)
    return b.reshape(b.op(tf.Softmax, b.reshape(x, [-1, x.size(-1)])), x.sizes).value


@rule
def broadcast_by_tiling(op: tf.BroadcastTo) -> Value | None:
    """broadcast_to(x, shape)  ->  tile(x, shape / shape(x)), since tiling takes any rank"""
    if not exceeds_rank(op):
        return None
    x, _ = aligned([op.input, op.result])
    return b.op(tf.Tile, x, b.cast(op.shape, I32) // b.maximum(b.vector(x.sizes), 1)).value


@rule
def squeeze_by_reshaping(op: tf.Squeeze) -> Value | None:
    """squeeze(x)  ->  reshape(x)"""
    if not exceeds_rank(op):
        return None
    x = b.Expr(op.input)
    dropped = {axis % x.rank for axis in op.squeeze_dims}
    kept = [size for axis, size in enumerate(x.sizes) if axis not in dropped]
    return b.reshape(x, kept if dropped else op.result.static_shape).value


@rule
def merge_matmul_batches(op: tf.BatchMatMulV2) -> Value | None:
    """x @ y  ->  reshape(x' @ y'), where x' and y' are broadcast and have one batch axis"""
    if not exceeds_rank(op):
        return None
    operands = aligned(op.inputs)
    batch = broadcast_sizes(operands, op.result.rank - 2)

    def merged(x: b.Expr) -> Value:
        matrix = x.sizes[-2:]
        if set(x.shape[:-2]) == {1}:
            return b.reshape(x, matrix).value
        return b.reshape(b.broadcast_to(x, batch + matrix), [b.product(batch), *matrix]).value

    product = b.Expr(op.replace(x=merged(operands[0]), y=merged(operands[1])).result)
    return b.reshape(product, batch + product.sizes[-2:]).value

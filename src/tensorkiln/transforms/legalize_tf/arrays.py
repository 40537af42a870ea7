"""Movement that a kernel does only in part."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.common.neutral import zero_of
from tensorkiln.dialects.sizes import edges_in
from tensorkiln.ir import I64, Op, Value, const
from tensorkiln.rewrite import rule
from tensorkiln.transforms.formulas import batch_to_space, space_to_batch


@rule
def expand_size(op: tf.Size) -> Value:
    """size(x)  ->  prod(shape(x))"""
    return b.reduce_prod(b.op(tf.Shape, op.input, out_type=op.result.element), 0).value


@rule
def fill_static_zeros(op: tf.ZerosLike) -> Value:
    """zeros_like(x)  ->  fill(shape, 0), which does not wait for x"""
    return b.fill(op.input.static_shape, zero_of(op.input.dtype), op.input.element).value


@rule
def drop_movement_of_scalar(op: tf.Pad | tf.PadV2 | tf.Tile | tf.Slice) -> Value | None:
    """pad(scalar)  ->  scalar"""
    return op.input if op.input.rank == 0 else None


@rule
def drop_empty_parts(op: tf.ConcatV2) -> Op | Value | None:
    """concat(x, empty, y)  ->  concat(x, y)"""
    axis = op.axis.item
    kept = [x for x in op.values if x.shape[axis] != 0] or op.values[:1]
    if len(kept) == 1:
        return kept[0]
    return op.replace(values=kept) if len(kept) < len(op.values) else None


@rule
def reverse_one_axis_at_a_time(op: tf.ReverseV2) -> Value | None:
    """reverse(x, [i, j])  ->  reverse(reverse(x, [i]), [j]), counting axes from the front"""
    axes, x = op.axes.ints, op.input
    if len(axes) == 1 and axes[0] >= 0:
        return None
    for axis in axes:
        x = tf.ReverseV2(x, const([axis % x.rank])).result
    return x


@rule
def unpack_by_splitting(op: tf.Unpack) -> list[Value] | None:
    """unpack(x)  ->  squeeze(part) for part in split(x), in int64"""
    if op.input.element is not I64:
        return None
    return [b.squeeze(part, op.axis).value for part in b.split(b.Expr(op.input), op.num, op.axis)]


def _has_kernel(op: tf.SpaceToBatchND | tf.BatchToSpaceND) -> bool:
    return op.input.rank in (3, 4) and op.block_shape.dim(0) == op.input.rank - 2


@rule
def expand_space_to_batch(op: tf.SpaceToBatchND) -> Value | None:
    """space_to_batch(x)  ->  reshape(transpose(reshape(pad(x)))), beyond one or two axes"""
    if _has_kernel(op):
        return None
    block = op.block_shape.ints
    paddings = b.pad(b.Expr(op.paddings), [(1, op.input.rank - 1 - len(block)), (0, 0)])
    return space_to_batch(b.op(tf.Pad, op.input, paddings), block).value


@rule
def expand_batch_to_space(op: tf.BatchToSpaceND) -> Value | None:
    """batch_to_space(x)  ->  crop(reshape(transpose(reshape(x)))), beyond one or two axes"""
    if _has_kernel(op):
        return None
    return batch_to_space(b.Expr(op.input), op.block_shape.ints, edges_in(op.crops)).value

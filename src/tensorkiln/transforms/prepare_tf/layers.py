"""Puts channels last, and decomposes the layers that are only arithmetic."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.ir import Op, Value
from tensorkiln.rewrite import rule


@rule
def put_channels_last(op: tf.Formatted) -> list[Value] | None:
    """f_nchw(x)  ->  to_nchw(f_nhwc(to_nhwc(x)))"""
    if not op.channels_first:
        return None
    images = {name: b.move_axis(b.Expr(getattr(op, name)), 1, -1) for name in op.image_operands}
    rank = next(iter(images.values())).rank
    changes: dict[str, Any] = {name: image.value for name, image in images.items()}
    changes["data_format"] = "NDHWC" if rank == 5 else "NHWC"
    for name in ("ksize", "strides", "dilations"):
        if sizes := op.attributes.get(name):
            changes[name] = op.channels_last(sizes)
    if pads := op.attributes.get("explicit_paddings"):
        changes["explicit_paddings"] = (*pads[:2], *pads[4:], *pads[2:4])
    if op.shape_operand and (shape := getattr(op, op.shape_operand)).dim(0) == rank:
        changes[op.shape_operand] = b.gather(b.Expr(shape), op.channels_last(range(rank))).value
    first, *others = op.replace(**changes).results
    return [b.move_axis(b.Expr(first), -1, 1).value if op.returns_image else first, *others]


@rule
def expand_bias_add(op: tf.BiasAdd) -> Op | None:
    """bias_add(x, bias)  ->  x + bias"""
    return None if op.channels_first else tf.AddV2(op.value, op.bias)


@rule
def expand_batch_norm(op: tf.FusedBatchNorm) -> list[Value] | None:
    """fused_batch_norm(x)  ->  nn.batch_norm's formula, in training with x's own moments"""
    if op.channels_first:
        return None
    x, mean, variance = map(b.Expr, (op.x, op.mean, op.variance))
    running = [mean, variance]
    if op.is_training:
        axes = range(x.rank - 1)
        mean = b.reduce_mean(x, axes)
        variance = b.reduce_mean(b.op(tf.SquaredDifference, x, mean), axes)
        count = b.cast(b.product(x.sizes[:-1]), x.element)
        seen = [mean, variance * (count / b.maximum(count - 1, 1))]
        rate = op.exponential_avg_factor
        if rate == 1:  # The old ones may then be empty.
            running = seen
        else:
            running = [old + (new - old) * rate for old, new in zip(running, seen)]
    norm = nn.BatchNorm(x.value, mean.value, variance.value, op.scale, op.offset, op.epsilon)
    y = b.Expr(norm.decomposed())
    return [result.value for result in (y, *running, *[mean] * op.scratch_results)]

"""Convolutions that TensorFlow's ops can describe, but that its CPU kernels refuse to run."""

from __future__ import annotations

import sys

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.ir import Module, Op, Value
from tensorkiln.rewrite import apply_rules, register_pass, rule, rules_in
from tensorkiln.transforms.formulas import convolved_by_groups, dilated


@register_pass("tf-fit-cpu-kernels")
def fit_cpu_kernels(module: Module) -> None:
    """Rewrite dilations, groups and uneven strides so that TensorFlow runs them on a CPU."""
    apply_rules(module, rules_in(sys.modules[__name__]), folding=False)


def is_grouped(op: tf.Convolution) -> bool:
    shape, filter = op.input.tensor.shape, op.filter.tensor.shape
    sizes = (op.channels_last(shape)[-1], filter[-2]) if shape and filter else (None,)
    return None not in sizes and len(set(sizes)) > 1


@rule
def keep_bias_from_groups(op: tf.BiasAdd) -> Op | None:
    """bias_add(grouped(x), b)  ->  grouped(x) + b, which loading does not fuse and break"""
    conv = op.value.op
    is_at_risk = isinstance(conv, tf.Conv2D) and is_grouped(conv) and not op.channels_first
    return tf.AddV2(op.value, op.bias) if is_at_risk else None


@rule
def dilate_by_batches(op: tf.DepthwiseConv2dNative | tf.Conv3D) -> Value | None:
    """dilated(x)  ->  batch_to_space(undilated(space_to_batch(x))), at stride 1"""
    window, x = op.window, b.Expr(op.input)
    if max(window.dilations) == 1 or max(window.strides) > 1 or op.channels_first:
        return None
    pads, crops = [], []
    for axis, (before, after) in enumerate(window.pads(window.sizes)):
        surplus = -(x.size(axis + 1) + before + after) % window.dilations[axis]
        pads.append([before, after + surplus])
        crops.append([0, surplus])
    batches = b.op(tf.SpaceToBatchND, x, window.dilations, pads).value
    plain = op.replace(
        input=batches, padding=tf.Padding.VALID, dilations=None, explicit_paddings=None
    )
    return b.op(tf.BatchToSpaceND, plain.result, window.dilations, crops).value


@rule
def depthwise_as_groups(op: tf.DepthwiseConv2dNative) -> Op | None:
    """depthwise(x, w)  ->  conv(x, w) with a group for each channel, at uneven strides"""
    window = op.window
    if len(set(window.strides)) == 1 and max(window.dilations) == 1:
        return None
    filter = b.reshape(b.Expr(op.filter), [*window.sizes, 1, -1]).value
    return tf.Conv2D.build([op.input, filter], op.attributes)


@rule
def split_groups(op: tf.Conv3D) -> Value | None:
    """conv3d(x, w) in groups  ->  concat(conv3d(xᵢ, wᵢ))"""
    if not is_grouped(op) or op.channels_first:
        return None
    return convolved_by_groups(op, op.input.dim(-1) // op.filter.dim(-2)).value


@rule
def dilate_by_zeros(op: tf.TransposedConvolution) -> Op | None:
    """transposed(x, w), dilated  ->  transposed(x, w with zeros between its taps)"""
    if max(op.window.dilations) == 1:
        return None
    return op.replace(filter=dilated(b.Expr(op.filter), op.window.dilations).value, dilations=None)

"""Convolutions and pools, once their channels are last. A constant filter is only viewed anew."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf, tfl
from tensorkiln.dialects.common.windows import Window
from tensorkiln.ir import F32, I8, I16, I32, U8, U16, Op, Value
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.formulas import convolved_by_groups, dilated
from tensorkiln.transforms.legalize_tf.elements import require_element
from tensorkiln.transforms.legalize_tf.slices import scalars


def _require_kernel(op: tf.Windowed) -> None:
    require(not op.channels_first, "its channels come first")
    require_element(tfl.Conv3D, op.result.element)  # Like the others, it knows only float32.


def _options(window: Window, *, dilates: bool = True) -> dict[str, Any]:
    """Returns a window as the attributes of a builtin."""
    options: dict[str, Any] = {"padding": window.padding}
    axes = "dhw"[-len(window.sizes) :]
    for axis, stride, dilation in zip(axes, window.strides, window.dilations):
        options[f"stride_{axis}"] = stride
        if dilates:
            options[f"dilation_{axis}_factor"] = dilation
    return options


@rule
def pad_before_window(op: tf.Convolution | tf.MaxPool) -> Op | None:
    """conv(x, explicit padding)  ->  conv(pad(x), VALID)"""
    if op.padding is not tf.Padding.EXPLICIT:
        return None
    _require_kernel(op)
    filler = -np.inf if isinstance(op, tf.MaxPool) else None
    padded = b.pad(b.Expr(op.input), [(0, 0), *op.window.explicit, (0, 0)], filler)
    return op.replace(input=padded.value, padding=tf.Padding.VALID, explicit_paddings=None)


@rule
def legalize_conv_2d(op: tf.Conv2D) -> Op:
    """conv(x, HWIO)  ->  conv_2d(x, OHWI), or a depthwise one if each group has one channel"""
    _require_kernel(op)
    height, width, depth, units = op.filter.static_shape
    channels = (op.input.tensor.shape or (None,))[-1]
    if depth == 1 and channels not in (None, 1):
        filter = b.reshape(b.Expr(op.filter), [height, width, channels, units // channels]).value
        return tf.DepthwiseConv2dNative.build([op.input, filter], op.attributes)
    filter = b.transpose(b.Expr(op.filter), (3, 0, 1, 2)).value
    return tfl.Conv2D(op.input, filter, **_options(op.window))


@rule
def legalize_depthwise(op: tf.DepthwiseConv2dNative) -> Op:
    """depthwise(x, [H, W, C, M])  ->  depthwise_conv_2d(x, [1, H, W, C·M])"""
    _require_kernel(op)
    height, width, channels, multiplier = op.filter.static_shape
    filter = b.reshape(b.Expr(op.filter), [1, height, width, channels * multiplier]).value
    return tfl.DepthwiseConv2D(op.input, filter, depth_multiplier=multiplier, **_options(op.window))


@rule
def legalize_conv_3d(op: tf.Conv3D) -> Op | Value:
    """conv(x, DHWIO)  ->  conv_3d(x, DHWIO), once for each group"""
    _require_kernel(op)
    groups = (op.input.shape[-1] or 0) // op.filter.dim(3)
    if groups <= 1:
        return tfl.Conv3D(op.input, op.filter, **_options(op.window))
    return convolved_by_groups(op, groups).value


@rule
def max_pool_as_floats(op: tf.MaxPool) -> Value | None:
    """max_pool(n)  ->  int(max_pool(float32(n))), which is exact up to 16 bits"""
    if op.input.element not in (I8, U8, I16, U16):
        return None
    return b.cast(op.replace(input=b.cast(op.input, F32).value).result, op.input.element).value


@rule
def legalize_pool(op: tf.MaxPool | tf.AvgPool) -> Op | None:
    """pool(x)  ->  pool_2d(x)"""
    if len(op.window.sizes) != 2:
        return None
    _require_kernel(op)
    builtin = tfl.MaxPool2D if isinstance(op, tf.MaxPool) else tfl.AveragePool2D
    return builtin(op.input, *op.window.sizes, **_options(op.window, dilates=False))


@rule
def simplify_transposed(op: tf.TransposedConvolution) -> Op | Value | None:
    """Takes away one thing that the kernels lack: short sizes, groups, dilation or padding."""
    _require_kernel(op)
    x, filter, window = b.Expr(op.out_backprop), b.Expr(op.filter), op.window
    depth = op.filter.dim(-2)
    if op.input_sizes.dim(0) < filter.rank:
        return op.replace(input_sizes=b.vector([x.size(0), *scalars(op.input_sizes), depth]).value)
    *sizes, _ = scalars(op.input_sizes)
    if (groups := (op.result.shape[-1] or 0) // depth) > 1:
        narrow = b.vector([*sizes, depth]).value
        parts = zip(b.split(x, groups, -1), b.split(filter, groups, -1))
        each = [
            op.replace(input_sizes=narrow, out_backprop=x.value, filter=w.value) for x, w in parts
        ]
        return b.concat([part.result for part in each], -1).value
    if set(window.dilations) != {1}:
        return op.replace(filter=dilated(filter, window.dilations).value, dilations=None)
    if op.padding is tf.Padding.EXPLICIT:
        pads = list(zip(sizes[1:], window.explicit))
        padded = b.vector([sizes[0], *(size + sum(pair) for size, pair in pads), depth]).value
        whole = op.replace(input_sizes=padded, padding=tf.Padding.VALID, explicit_paddings=None)
        kept = [slice(before, size + before) for size, (before, _) in pads]
        return b.Expr(whole.result)[:, *kept].value
    return None


@rule
def legalize_transposed(op: tf.TransposedConvolution) -> Op:
    """conv_backprop_input(sizes, HWOI, x)  ->  transpose_conv(sizes, OHWI, x)"""
    _require_kernel(op)
    require(op.input_sizes.dim(0) == op.filter.rank, "it lacks the batch size")
    sizes = b.cast(op.input_sizes, I32).value
    if isinstance(op, tf.Conv3DBackpropInputV2):
        return tfl.Conv3DTranspose(sizes, op.filter, op.out_backprop, **_options(op.window))
    filter = b.transpose(b.Expr(op.filter), (2, 0, 1, 3)).value
    return tfl.TransposeConv(sizes, filter, op.out_backprop, **_options(op.window, dilates=False))

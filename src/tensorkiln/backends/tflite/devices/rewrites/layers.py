"""Convolutions, pools and dense layers in the forms that simpler hardware has."""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.backends.tflite.devices.rewrites.building import (
    blocks_in_depth,
    concat,
    cut,
    cut_axis,
    padded,
    real,
    view,
)
from tensorkiln.dialects import tfl
from tensorkiln.dialects.common import windows
from tensorkiln.dialects.common.shapes import with_size
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.ir import Op, Value, const
from tensorkiln.rewrite import Replacement, require, rule
from tensorkiln.transforms.matching import ints, require_float

LONGEST_STRIDE = 3
MAX_WEIGHTS = 1 << 24  # Of a part. GPUs pad it, and may have no buffer past 128 MiB.


@rule
def stack_depth_in_channels(op: tfl.Conv3D) -> Value:
    """conv_3d(x)  ->  conv_2d(concat(the frames that each tap meets)), with frames as the batch"""
    (batch, depth, height, width, channels), window = op.input.static_shape, op.window
    frames = op.result.dim(1)
    x = view(op.input, [batch, depth, height * width, channels])
    x = padded(x, window.pads((depth, height, width))[:1])
    taps = [
        cut_axis(x, 1, tap * op.dilation_d_factor, frames, op.stride_d)
        for tap in range(window.sizes[0])
    ]
    x = view(concat(taps, 3), [batch * frames, height, width, len(taps) * channels])
    filter = op.filter.array.transpose(4, 1, 2, 0, 3)
    filter = filter.reshape(*filter.shape[:3], -1)
    steps = *window.strides[1:], *window.dilations[1:]
    flat = tfl.Conv2D(x, real(filter), op.bias, op.fused_activation_function, op.padding, *steps)
    return view(flat.result, op.result.static_shape)


@rule
def depthwise_by_convolution(op: tfl.DepthwiseConv2D) -> Op:
    """depthwise(x, w)  ->  conv(x, a filter that is zero but for each output's own channel)"""
    require_float(op)
    channels, window = op.input.dim(3), op.window
    own = np.eye(channels, dtype=np.float32).repeat(op.filter.dim(3) // channels, axis=0)
    filter = real(op.filter.array.transpose(3, 1, 2, 0) * own[:, None, None])
    steps = *window.strides, *window.dilations
    return tfl.Conv2D(op.input, filter, op.bias, op.fused_activation_function, op.padding, *steps)


@rule
def split_groups(op: tfl.Conv2D) -> Value:
    """conv(x) in groups  ->  concat(conv(x's channels, the filter's rows) for each group)"""
    depth = op.filter.dim(3)
    groups = op.input.dim(3) // depth
    require(groups > 1, "it has one group")
    width = op.filter.dim(0) // groups

    def part(group: int) -> Value:
        filter = cut_axis(op.filter, 0, group * width, width)
        require(filter.constant is not None, "its filter cannot be cut")
        bias = op.bias and cut_axis(op.bias, 0, group * width, width)
        x = cut_axis(op.input, 3, group * depth, depth)
        return op.replace(input=x, filter=filter, bias=bias).result

    return concat([part(group) for group in range(groups)], 3)


@rule
def split_large_weights(op: tfl.FullyConnected | tfl.Gather) -> Value:
    """fc(x, w)  ->  concat(fc(x, some rows of w), …);  gather(w, ids) likewise, by columns"""
    require_float(op)
    if isinstance(op, tfl.Gather):
        last = op.params.rank - 1
        require(op.axis % op.params.rank < last, "it picks columns")
        tables = [cut_axis(op.params, last, *part) for part in _small_parts(op.params, last)]
        return concat([op.replace(params=table).result for table in tables], op.result.rank - 1)
    parts = []
    for part in _small_parts(op.filter, 0):
        bias = op.bias and cut_axis(op.bias, 0, *part)
        parts.append(op.replace(filter=cut_axis(op.filter, 0, *part), bias=bias).result)
    return concat(parts, op.result.rank - 1)


def _small_parts(weights: Value, axis: int) -> list[tuple[int, int]]:
    """Returns the start and size of each part along `axis`."""
    require(weights.array.size > MAX_WEIGHTS, "its weights are small")
    size = weights.dim(axis)
    step = max(MAX_WEIGHTS * size // weights.array.size, 1)
    return [(start, min(step, size - start)) for start in range(0, size, step)]


@rule
def pad_explicitly(op: tfl.Convolution | tfl.AveragePool2D) -> Op | None:
    """f(x, SAME)  ->  f(pad(x), VALID); an average is then scaled, so the zeros do not count"""
    if op.padding is not Padding.SAME:
        return None
    sizes, window = op.input.static_shape[1:3], op.window
    valid = op.replace(input=padded(op.input, window.pads(sizes)), padding=Padding.VALID)
    if isinstance(op, tfl.Convolution) or valid.input is op.input:
        return valid
    require_float(op)
    ones = window.pad(np.ones((1, *sizes, 1)))
    share = windows.average_pool(ones, Window(window.sizes, window.strides, Padding.VALID))
    bare = valid.replace(fused_activation_function=tfl.Activation.NONE).result
    return tfl.Mul(bare, real(1 / share), op.fused_activation_function)


@rule
def fit_input_to_windows(op: tfl.Conv2D) -> Op | None:
    """conv(x)  ->  conv(pad(x) without the elements that no window reads, VALID)"""
    window = op.window
    x = padded(op.input, window.pads(op.input.static_shape[1:3]))
    for axis, (stride, span) in enumerate(zip(window.strides, window.spans), 1):
        x = cut_axis(x, axis, 0, (op.result.dim(axis) - 1) * stride + span)
    return None if x is op.input else op.replace(input=x, padding=Padding.VALID)


@rule
def unfuse_activation(op: tfl.TransposeConv) -> Value | None:
    """transpose_conv(x) with a fused activation  ->  clamp(transpose_conv(x))"""
    low, high = op.fused_activation_function.bounds
    if low is None:
        return None
    x = op.replace(fused_activation_function=tfl.Activation.NONE).result
    if high is None:
        return tfl.Relu(x).result
    element = tfl.quantized_element(op.result)
    least, most = (
        const(element.quantize(np.array(n)), element) if element else real(n) for n in (low, high)
    )
    return tfl.Minimum(tfl.Maximum(x, least).result, most).result


@rule
def convolve_blocks(op: tfl.Conv2D) -> Op:
    """conv(x, w, stride b)  ->  conv(space_to_depth(x, b), w in blocks of b × b, stride 1)"""
    window = op.window
    require(max(window.strides) > 1 and window.dilations == (1, 1), "it has no plain stride")
    require(op.input.dim(3) == op.filter.dim(3), "it has groups")
    require_float(op)
    x, pads, spare = op.input, [], []
    axes = zip(window.sizes, window.strides, window.pads(x.static_shape[1:3]))
    for axis, (size, block, (before, _)) in enumerate(axes, 1):
        spare.append((0, -size % block))
        needed = (op.result.dim(axis) - 1) * block + size + -size % block - before
        x = cut_axis(x, axis, 0, min(needed, x.dim(axis)))
        pads.append((before, needed - x.dim(axis)))
    filter = real(np.pad(op.filter.array, [(0, 0), *spare, (0, 0)]))
    x, filter = (blocks_in_depth(y, *window.strides) for y in (padded(x, pads), filter))
    return tfl.Conv2D(x, filter, op.bias, op.fused_activation_function)


@rule
def convolve_long_strides(op: tfl.Conv2D) -> Replacement:
    """`convolve_blocks`, for strides past 3: an Ethos-U emulates those at many times the cycles"""
    return convolve_blocks(op) if max(op.window.strides) > LONGEST_STRIDE else None


@rule
def stride_by_slicing(op: tfl.Convolution | tfl.Pool2D) -> Value:
    """f(x, stride s)  ->  f(x, stride 1)[::s]"""
    require(max(op.window.strides) > 1, "it has no stride")
    dense, sizes = op.replace(stride_h=1, stride_w=1), op.input.static_shape[1:3]
    ranges = list(map(range, op.result.static_shape))
    axes = zip(op.window.strides, op.window.pads(sizes), dense.window.pads(sizes))
    for axis, (stride, (before, _), (dense_before, _)) in enumerate(axes, 1):
        start = dense_before - before
        ranges[axis] = range(start, start + len(ranges[axis]) * stride, stride)
    return cut(dense.result, ranges)


@rule
def convolve_spread_input(op: tfl.TransposeConv | tfl.Conv3DTranspose) -> Op:
    """transpose_conv(x, w, stride s)  ->  conv(x with s − 1 zeros after each element, flipped w)"""
    if not (isinstance(op, tfl.TransposeConv) and tfl.quantized_element(op.input)):
        require_float(op)
    x, sizes, filter = op.input, op.result.static_shape[1:-1], op.filter.array
    if isinstance(op, tfl.TransposeConv):
        window = Window(filter.shape[1:3], (op.stride_h, op.stride_w), op.padding)
    else:
        window = op.window
    pads = []
    axes = zip(sizes, window.spans, window.strides, window.pads(sizes))
    for axis, (size, span, stride, (cropped, _)) in enumerate(axes, 1):
        shape = x.static_shape
        rows = view(x, [1, math.prod(shape[: axis + 1]), 1, math.prod(shape[axis + 1 :])])
        x = view(
            padded(rows, [(0, 0), (0, stride - 1)]), with_size(shape, axis, shape[axis] * stride)
        )
        x = cut_axis(x, axis, 0, min(x.dim(axis), size + cropped))
        pads.append((span - 1 - cropped, size + cropped - x.dim(axis)))
    x, rest = padded(x, pads), (op.bias, op.fused_activation_function, Padding.VALID)
    if isinstance(op, tfl.TransposeConv):
        conv = tfl.Conv2D(x, const(np.flip(filter, (1, 2)), op.filter.element), *rest)
        return conv.build(conv.operands, conv.attributes, [op.result.type])
    flipped = real(np.flip(filter, (0, 1, 2)).swapaxes(3, 4))
    return tfl.Conv3D(x, flipped, *rest).replace(
        **{f"dilation_{name}_factor": each for name, each in zip("dhw", window.dilations)}
    )


@rule
def crop_explicitly(op: tfl.TransposeConv) -> Value:
    """transpose_conv(x, SAME)  ->  slice(transpose_conv(x, VALID))"""
    require(op.padding is Padding.SAME, "it crops nothing")
    (batch, *sizes, depth), strides = op.result.static_shape, (op.stride_h, op.stride_w)
    window = Window(op.filter.static_shape[1:3], strides, op.padding)
    axes = zip(op.input.static_shape[1:3], window.sizes, strides)
    whole = [size * stride + max(taps - stride, 0) for size, taps, stride in axes]
    valid = op.replace(output_shape=ints([batch, *whole, depth]), padding=Padding.VALID)
    kept = [range(start, start + size) for size, (start, _) in zip(sizes, window.pads(sizes))]
    return cut(valid.result, [range(batch), *kept, range(depth)])


@rule
def dense_by_convolution(op: tfl.FullyConnected) -> Value:
    """fc(x, w)  ->  conv_2d(x as [1, 1, rows, depth], w as a 1 × 1 filter)"""
    units, depth = op.filter.static_shape
    x = view(op.input, [1, 1, math.prod(op.input.static_shape) // depth, depth])
    operands = x, view(op.filter, [units, 1, 1, depth]), op.bias
    options = tfl.Conv2D(*operands, op.fused_activation_function).attributes
    type = op.result.tensor.with_shape((1, 1, x.dim(2), units))
    return view(tfl.Conv2D.build(operands, options, [type]).result, op.result.static_shape)


@rule
def add_zero_bias(op: tfl.Conv2D) -> Op | None:
    """conv(x, w)  ->  conv(x, w, 0)"""
    return None if op.bias else op.replace(bias=op.written_operands()[2])


@rule
def mean_by_pool(op: tfl.Mean) -> Value | None:
    """mean(x, [1, 2])  ->  average_pool(x), requantized if the scales differ"""
    if op.input.rank != 4 or op.reduced_axes != (1, 2):
        return None
    pooled = tfl.AveragePool2D(op.input, op.input.dim(1), op.input.dim(2)).result
    if not op.keep_dims:
        pooled = tfl.Reshape(pooled, ints([op.input.shape[0] or -1, op.input.dim(3)])).result
    element = tfl.quantized_element(op.result)
    return (
        tfl.Quantize.to(pooled, element).result if element and element != pooled.element else pooled
    )

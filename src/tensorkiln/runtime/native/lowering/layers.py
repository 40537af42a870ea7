"""Convolutions and matmuls."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.dialects.tfl.base import quantized_element, real_values
from tensorkiln.ir import F32, Array
from tensorkiln.runtime.native.kernels import winograd
from tensorkiln.runtime.native.kernels.depthwise import convolve_depthwise
from tensorkiln.runtime.native.kernels.epilogue import Stage
from tensorkiln.runtime.native.kernels.map_reduce import map_reduce
from tensorkiln.runtime.native.kernels.matmul import multiply
from tensorkiln.runtime.native.kernels.tiles import Panels
from tensorkiln.runtime.native.lowering import hybrid
from tensorkiln.runtime.native.lowering.context import Context, constant_array, window_margin
from tensorkiln.runtime.native.lowering.formulas import scale_of, settle
from tensorkiln.runtime.native.support.kinds import Layer
from tensorkiln.runtime.native.support.layers import quantizes_input
from tensorkiln.runtime.native.vectors import FLOAT, Register
from tensorkiln.runtime.native.views import Margin, View, identity_of


class _Weights(NamedTuple):
    """Weights in units of their scale, with output channels last. `stage` rescales the sums."""

    filter: Array
    bias: Array
    stage: Stage


def _weights(op: Layer, channel_axis: int) -> _Weights:
    """Returns a layer's weights. Narrow ones of a float layer are widened here, once."""
    filter, element = constant_array(op.filter), quantized_element(op.filter)
    bias = np.zeros(op.result.dim(-1), np.int32) if op.bias is None else constant_array(op.bias)
    if op.input.element is F32 or element is None:
        real = np.moveaxis(real_values(op.filter, filter), channel_axis, -1)
        return _Weights(real, bias, Stage(lambda total: settle(total, op)))
    scaled = np.moveaxis(filter, channel_axis, -1) - element.zero_points.astype(np.int16)
    scales = scale_of(op.input) * element.scales.astype(np.float32) / scale_of(op.result)
    is_shrinking = bool(np.abs(scales).max() < 1 / 4)

    def requantize(total: Register, scale: Register) -> Register:
        return settle(total.to(FLOAT) * scale, op, fits_int32=is_shrinking)

    return _Weights(scaled, bias, Stage(requantize, [View.constant(scales)]))


def _multiplicand(context: Context, op: Layer, filter: Array) -> View:
    """Returns the input as the dot product takes it; as floats, if the weights are too wide."""
    dot = context.plan.target.dot
    limits = np.iinfo(dot.weight)
    fits = op.input.element is not F32 and limits.min <= filter.min() and filter.max() <= limits.max
    return context.held_as(op.input, dot.dtype if fits else np.float32)


def _padded(context: Context, op: tfl.Convolution, image: View) -> View:
    return context.padded(context.with_dense_rows(image), window_margin(op))


def convolution(context: Context, op: tfl.Conv2D) -> None:
    _convolve(context, op, _weights(op, 0))


def depthwise(context: Context, op: tfl.DepthwiseConv2D) -> None:
    filter, bias, stage = _weights(op, 3)
    if op.result.dim(-1) > op.input.dim(-1):  # With a multiplier, it is groups of depth one.
        _convolve(context, op, _Weights(np.moveaxis(filter, 0, 2), bias, stage))
    elif op.window.sizes == op.window.strides == (1, 1):  # A factor and an offset for each channel.
        channels = [View.constant(x, np.float32) for x in (filter[0, 0, 0], bias)]
        affine = Stage(lambda x, factor, offset: x.to(FLOAT) * factor + offset, channels)
        map_reduce(context.plan, context.view(op.input), context.epilogue(op, affine, stage))
    else:
        windows = _padded(context, op, context.view(op.input)).windows(op.window)
        convolve_depthwise(context.plan, windows, filter[0], bias, context.epilogue(op, stage))


def _convolve(context: Context, op: tfl.Convolution, weights: _Weights) -> None:
    """Emits a convolution whose filter is [height, width, depth of a group, channels]."""
    plan, window, (filter, bias, stage) = context.plan, op.window, weights
    image = _padded(context, op, _multiplicand(context, op, filter))
    epilogue = context.epilogue(op, stage)
    groups = image.shape[-1] // filter.shape[2]
    is_plain = (window.sizes, window.strides, window.dilations) == ((3, 3), (1, 1), (1, 1))
    choose = partial(winograd.best_variant, stays_in_cache=context.weights_stay_in_cache)
    if is_plain and groups == 1 and (variant := choose(plan.target, image, filter)):
        winograd.convolve(plan, variant, image, filter, bias, epilogue)
        return

    def by_group(view: View) -> View:
        return view.reshape(*view.shape[:-1], groups, -1).moveaxis(-2, 0)

    matrices = filter.reshape(-1, groups, len(bias) // groups).swapaxes(0, 1)
    left, biases = by_group(image.windows(window)), bias.reshape(groups, -1)
    multiply(plan, left, matrices, biases, epilogue.rearranged(by_group), batch_rank=1)


def transposed(context: Context, op: tfl.TransposeConv) -> None:
    """Emits a convolution for each phase of the strides, whose results meet the same taps."""
    (filter, bias, stage), strides = _weights(op, 0), (op.stride_h, op.stride_w)
    sizes, taps = op.result.static_shape[1:3], filter.shape[:2]
    crops = [before for before, _ in Window(taps, strides, op.padding).pads(sizes)]
    lacking = [(0, max(0, stride - size)) for size, stride in zip(taps, strides)]
    filter = np.pad(filter, [*lacking, (0, 0), (0, 0)])  # So that every phase has a tap.
    reaches = [math.ceil(size / stride) for size, stride in zip(taps, strides)]
    margin = Margin([(reach, reach) for reach in reaches], 0)
    image = context.padded(_multiplicand(context, op, filter), margin)
    epilogue = context.epilogue(op, stage)
    for phase in itertools.product(*map(_phases, sizes, filter.shape, strides, crops, reaches)):
        results, used, inputs = zip(*phase)
        weights = filter[used]
        windows = image[:, *inputs].windows(Window(weights.shape[:2], (1, 1), Padding.VALID))
        part = epilogue.rearranged(itemgetter((slice(None), *results)))
        multiply(context.plan, windows, weights.reshape(-1, len(bias)), bias, part)


def _phases(
    size: int, taps: int, stride: int, crop: int, margin: int
) -> Iterator[tuple[slice, slice, slice]]:
    """Yields the results, taps and inputs on one axis: result + crop = input·stride + tap."""
    for first in range(min(stride, size)):
        newest, lowest = divmod(first + crop, stride)
        used, count = range(lowest, taps, stride), len(range(first, size, stride))
        inputs = slice(margin + newest + 1 - len(used), margin + newest + count)
        yield slice(first, None, stride), slice(used[-1], None, -stride), inputs


def fully_connected(context: Context, op: tfl.FullyConnected) -> None:
    if quantizes_input(op):
        hybrid.fully_connected(context, op)
        return
    filter, bias, stage = _weights(op, 0)
    shape = *op.result.static_shape[:-1], len(filter)
    left = context.as_rows(_multiplicand(context, op, filter), shape)
    right: Array | Panels = filter
    if context.shares_weights and op.input.element is F32:
        pack = partial(Panels.packed, filter, context.plan.target.tile_width, len(filter), 1)
        stored = tfl.before_widening(op.filter)
        right = context.packed((identity_of(stored.array), stored.element), pack)
    multiply(context.plan, left, right, bias, context.epilogue(op, stage))


def rescaling(op: tfl.BatchMatMul) -> list[Stage]:
    """Returns what takes its sums to the units of its result: nothing, in floats."""
    if all(x.element is F32 for x in (op.x, op.y, op.result)):
        return []
    scale = float(scale_of(op.x) * scale_of(op.y) / scale_of(op.result))
    return [Stage(lambda total: settle(total * scale, op))]


def batch_matmul(context: Context, op: tfl.BatchMatMul) -> None:
    """Multiplies in floats, which for quantized operands is exact while sums stay below 2²⁴."""
    x, y = (
        context.held_as(value, np.float32).moveaxis(-1, -2 if is_adjoint else -1)
        for value, is_adjoint in ((op.x, op.adj_x), (op.y, op.adj_y))
    )
    x, y = context.with_dense_rows(x), context.with_dense_rows(y)
    epilogue = context.epilogue(op, *rescaling(op))
    batch = epilogue.shape[:-2]
    x = x.broadcast_to([*batch, *x.shape[-2:]])
    if y.buffer.is_constant and len(y.shape) == 2:  # Weights: packed, and met by all rows alike.
        multiply(context.plan, x, y.array, None, epilogue)
    else:
        y = y.broadcast_to([*batch, *y.shape[-2:]])
        multiply(context.plan, x, y, None, epilogue, len(batch))

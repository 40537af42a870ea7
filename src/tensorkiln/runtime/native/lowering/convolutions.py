"""Convolutions: which kernel each gets, and which run together in bands."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.common.windows import Padding, Pads, Window
from tensorkiln.ir import Array, Op, Value
from tensorkiln.runtime.native.kernels import winograd
from tensorkiln.runtime.native.kernels.depthwise import convolve_depthwise
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.map_reduce import map_reduce
from tensorkiln.runtime.native.kernels.matmul import CACHED_WEIGHTS, multiply
from tensorkiln.runtime.native.lowering import hybrid
from tensorkiln.runtime.native.lowering.bands import LARGE_IMAGE, Link, run_in_bands
from tensorkiln.runtime.native.lowering.context import Context
from tensorkiln.runtime.native.lowering.layouts import margin_for, only_user, window_margin
from tensorkiln.runtime.native.lowering.weights import input_dtype, weights_of
from tensorkiln.runtime.native.support.layers import quantizes_input
from tensorkiln.runtime.native.vectors import FLOAT
from tensorkiln.runtime.native.views import Margin, View


class _Layer(NamedTuple):
    dtype: str | None  # Of its input, unless it takes any.
    stage: Stage
    emit: Callable[[View, Epilogue], None]  # For a padded image.


def convolution(context: Context, op: tfl.Convolution) -> None:
    if isinstance(op, tfl.Conv2D) and quantizes_input(op):
        hybrid.convolution(context, op)
        return
    dtype, stage, emit = _layer(context, op)
    image = context.held_as(op.input, dtype) if dtype else context.view(op.input)
    image = context.windowed(op, context.with_dense_rows(image))
    stages, value = context.fuse(op, stage)
    links = [Link(image, [(0, 0), (0, 0)], op.window, emit, stages)]
    while _suits_bands(op) and (found := _next_in_bands(context, value)):
        op, pads = found
        dtype, stage, emit = _layer(context, op)
        image = context.stand_in(value, dtype)
        stages, value = context.fuse(op, stage)
        links.append(Link(image, pads, op.window, emit, stages))
    if links[1:]:
        run_in_bands(context, links, context.allocate(value))
    else:
        emit(image, Epilogue.into(context.allocate(value), *stages))


def _suits_bands(op: Op | None) -> bool:
    """Returns whether it is a layer whose weights may be read again for each band."""
    if isinstance(op, tfl.Conv2D):
        is_light = math.prod(op.filter.static_shape) * op.input.dtype.itemsize <= CACHED_WEIGHTS
        gains_more_whole = (op.window.spans, op.window.strides) == ([3, 3], (1, 1))  # By Winograd.
        return is_light and not (gains_more_whole or quantizes_input(op))
    return isinstance(op, tfl.DepthwiseConv2D)


def _next_in_bands(context: Context, value: Value) -> tuple[tfl.Convolution, Pads] | None:
    """Fuses the one layer that reads a large image, if there is one. Returns it and its padding."""
    is_large = context.stand_in(value).array.nbytes > LARGE_IMAGE
    if not is_large or value.dim(0) > 1 or value in context.extents:
        return None
    ops, pads = [user := only_user(value)], np.zeros((2, 2), int)
    if isinstance(user, tfl.Pad) and (margin := margin_for(user)):
        user, pads = only_user(user.result), np.array(margin.pads)
        ops.append(user)
    if not (isinstance(user, tfl.Convolution) and _suits_bands(user)):
        return None
    if user.window.strides[0] > user.window.spans[0]:  # It skips rows.
        return None
    context.absorb(*filter(None, ops))
    return user, (pads + window_margin(user).pads).tolist()


def _layer(context: Context, op: tfl.Convolution) -> _Layer:
    plan, window, is_depthwise = context.plan, op.window, isinstance(op, tfl.DepthwiseConv2D)
    filter, bias, stage = weights_of(op, 3 if is_depthwise else 0)

    def scale_channels(image: View, epilogue: Epilogue) -> None:
        channels = [View.constant(x, np.float32) for x in (filter[0, 0, 0], bias)]
        affine = Stage(lambda x, factor, offset: x.to(FLOAT) * factor + offset, channels)
        map_reduce(plan, image, epilogue.after(affine))

    def depthwise(image: View, epilogue: Epilogue) -> None:
        convolve_depthwise(plan, image.windows(window), filter[0], bias, epilogue)

    if is_depthwise and op.result.dim(-1) == op.input.dim(-1):
        is_pointwise = window.sizes == window.strides == (1, 1)
        return _Layer(None, stage, scale_channels if is_pointwise else depthwise)
    if is_depthwise:  # With a multiplier, it is groups of depth one.
        filter = np.moveaxis(filter, 0, 2)
    emit = partial(_convolve, context, window, filter, bias)
    return _Layer(input_dtype(plan.target, op, filter), stage, emit)


def _convolve(
    context: Context, window: Window, filter: Array, bias: Array, image: View, epilogue: Epilogue
) -> None:
    """Emits a convolution whose filter is [height, width, depth of a group, channels]."""
    plan, groups = context.plan, image.shape[-1] // filter.shape[2]
    choose = partial(winograd.best_variant, stays_in_cache=context.weights_stay_in_cache)
    if groups == 1 and (variant := choose(plan.target, image, window, filter)):
        winograd.convolve(plan, variant, image, window.strides, filter, bias, epilogue)
        return

    def by_group(view: View) -> View:
        return view.reshape(*view.shape[:-1], groups, -1).moveaxis(-2, 0)

    matrices = filter.reshape(-1, groups, len(bias) // groups).swapaxes(0, 1)
    left, biases = by_group(image.windows(window)), bias.reshape(groups, -1)
    multiply(plan, left, matrices, biases, epilogue.rearranged(by_group), batch_rank=1)


def transposed(context: Context, op: tfl.TransposeConv) -> None:
    """Emits a convolution for each phase of the strides, whose results meet the same taps."""
    (filter, bias, stage), strides = weights_of(op, 0), (op.stride_h, op.stride_w)
    sizes, taps = op.result.static_shape[1:3], filter.shape[:2]
    crops = [before for before, _ in Window(taps, strides, op.padding).pads(sizes)]
    lacking = [(0, max(0, stride - size)) for size, stride in zip(taps, strides)]
    filter = np.pad(filter, [*lacking, (0, 0), (0, 0)])  # So that every phase has a tap.
    reaches = [math.ceil(size / stride) for size, stride in zip(taps, strides)]
    margin = Margin([(reach, reach) for reach in reaches], 0)
    held = context.held_as(op.input, input_dtype(context.plan.target, op, filter))
    held = context.with_dense_rows(held)
    image = context.padded(op.input, held, margin, after=())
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

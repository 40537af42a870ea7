"""Pools, reductions and normalizations, as loops that combine trailing axes."""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.runtime.native import functions
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.map_reduce import (
    MAX,
    MIN,
    SUM,
    Combiner,
    cumulate,
    map_reduce,
    summed_as,
)
from tensorkiln.runtime.native.lowering.context import Context
from tensorkiln.runtime.native.lowering.formulas import decode, encode, scale_of, settle
from tensorkiln.runtime.native.vectors import FLOAT, Register
from tensorkiln.runtime.native.views import Length, Size, View, capacity_of

_COMBINERS: dict[type[common.Reduction], Combiner] = {
    tfl.Sum: SUM,
    tfl.Mean: SUM,
    tfl.ReduceMax: MAX,
    tfl.ReduceMin: MIN,
    tfl.ReduceAny: MAX,
    tfl.ReduceAll: MIN,
}


def _pool(context: Context, op: tfl.Pool2D, combiner: Combiner, stage: Stage) -> None:
    windows = context.windowed(op, context.view(op.input)).windows(op.window)
    map_reduce(context.plan, windows.moveaxis(-1, 3), context.epilogue(op, stage), combiner)


def max_pool(context: Context, op: tfl.MaxPool2D) -> None:
    _pool(context, op, MAX, Stage(lambda greatest: settle(greatest.to(FLOAT), op)))


def average_pool(context: Context, op: tfl.AveragePool2D) -> None:
    """Averages without the padding, rounding stored integers' halves away from 0 like LiteRT."""
    window, sizes, element = op.window, op.input.static_shape[1:3], quantized_element(op.result)
    overlaps = []
    for axis, (before, _) in enumerate(window.pads(sizes)):
        starts = np.arange(op.result.dim(1 + axis)) * window.strides[axis] - before
        overlaps.append(np.minimum(starts + window.sizes[axis], sizes[axis]) - starts.clip(0))
    counts = np.outer(*overlaps)[..., None]

    def average(total: Register, count: Register) -> Register:
        mean = total.to(FLOAT) / count
        if element is not None:
            stored = mean + int(element.zero_points)
            nudged = (stored < 0).select(stored - 0.5, stored + 0.5)
            mean = nudged.apply("trunc") - int(element.zero_points)
        return settle(mean, op)

    _pool(context, op, SUM, Stage(average, [View.constant(counts, np.float32)]))


def reduction(context: Context, op: common.Reduction) -> None:
    axes = op.reduced_axes
    sizes = [context.sizes(op.input)[axis] for axis in axes]
    source = context.view(op.input).moveaxis(axes, range(-len(axes), 0))
    counted = sizes if isinstance(op, tfl.Mean) else []
    fixed = math.prod(size for size in counted if isinstance(size, int))
    factor = float(scale_of(op.input) / (scale_of(op.result) * fixed))

    def rescale(total: Register) -> Register:
        total = total.to(summed_as(source)) * factor
        for length in (size for size in counted if isinstance(size, Length)):
            total /= total.builder.index(total.builder.size(length)).spread(total.lanes).to(FLOAT)
        return settle(total, op)

    epilogue = context.epilogue(op, Stage(rescale))
    terms = source.reshape(*epilogue.shape, *map(capacity_of, sizes))
    map_reduce(context.plan, terms, epilogue, _COMBINERS[type(op)], sizes)


def cumulative_sum(context: Context, op: tfl.Cumsum) -> None:
    def by_steps(view: View) -> View:
        view = view[..., None] if op.axis.item % op.input.rank == op.input.rank - 1 else view
        steps = view.moveaxis(op.axis.item % op.input.rank, -2)
        return steps[..., ::-1, :] if op.reverse else steps

    source, result = by_steps(context.view(op.input)), by_steps(context.allocate(op.result))
    cumulate(context.plan, source, result, is_exclusive=op.exclusive)


def softmax(context: Context, op: tfl.Softmax) -> None:
    """Emits exp(β(x − max x)) / Σ, along the last axis."""
    logits, size = context.view(op.input), context.sizes(op.input)[-1]
    shift = _shift(context, logits, size, op.beta * float(scale_of(op.input)))
    powers = _mapped(context, logits, shift, Stage(functions.exp))
    totals = _of_rows(context, powers, size, SUM)
    share = Stage(lambda power, total: encode(power / total, op), [totals])
    map_reduce(context.plan, powers, context.epilogue(op, share))


def log_softmax(context: Context, op: tfl.LogSoftmax) -> None:
    """Emits x − max x − log Σ exp(x − max x)."""
    logits, size = context.view(op.input), context.sizes(op.input)[-1]
    shift = _shift(context, logits, size, float(scale_of(op.input)))
    totals = _of_rows(context, _mapped(context, logits, shift, Stage(functions.exp)), size, SUM)
    logs = _mapped(context, totals, Stage(functions.log))
    share = Stage(lambda shifted, log: encode(shifted - log, op), [logs])
    map_reduce(context.plan, logits, context.epilogue(op, shift, share))


def _shift(context: Context, logits: View, size: Size, beta: float) -> Stage:
    """Returns the stage βx − max βx, whose exponential cannot overflow."""
    peaks = _of_rows(context, logits, size, MAX if beta >= 0 else MIN)
    return Stage(lambda x, peak: (x.to(FLOAT) - peak) * beta, [peaks])


def l2_normalization(context: Context, op: tfl.L2Normalization) -> None:
    source = context.view(op.input)
    squares = _mapped(context, source, Stage(lambda x: functions.square(decode(x, op.input))))

    def normalize(x: Register, total: Register) -> Register:
        return encode(decode(x, op.input) / total.apply("sqrt").max(1e-6), op)

    stage = Stage(normalize, [_of_rows(context, squares, context.sizes(op.input)[-1], SUM)])
    map_reduce(context.plan, source, context.epilogue(op, stage))


def _mapped(context: Context, source: View, *stages: Stage) -> View:
    result = source.like(np.float32)
    map_reduce(context.plan, source, Epilogue.into(result, *stages))
    return result


def _of_rows(context: Context, source: View, size: Size, combiner: Combiner) -> View:
    """Reduces the last axis, which has this size, and keeps it with a size of one."""
    result = source[..., 0].like(np.float32)
    map_reduce(context.plan, source, Epilogue.into(result), combiner, [size])
    return result[..., None]

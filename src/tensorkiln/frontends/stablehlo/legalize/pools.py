"""`reduce_window`: a running sum, a pool, or else a few slices combined."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.dialects.sizes import differs, edges_in, sizes_in
from tensorkiln.frontends.stablehlo.legalize.arrays import padded, sliced
from tensorkiln.frontends.stablehlo.legalize.broadcasts import with_unit_axes
from tensorkiln.frontends.stablehlo.legalize.reductions import (
    SUM,
    combined,
    monoid_of,
    starts_at_identity,
    with_initial,
)
from tensorkiln.ir import Array, Op, Value
from tensorkiln.rewrite import require, rule


def on_image(x: Expr, axes: Sequence[int], function: Callable[[Expr], Expr]) -> Expr:
    """Applies `function` to x as an NHWC image whose height and width, or width, are `axes`."""
    rest = hlo.others(x.rank, axes)
    require(len(rest) <= 2, "it has more axes than an image")
    batch, channels = (rest[:1], rest[1:]) if len(rest) == 2 else ([], rest)
    order = [*batch, *axes, *channels]
    present = bool(batch), len(axes) == 2, True, bool(channels)
    added = [axis for axis, is_there in enumerate(present) if not is_there]
    image = function(with_unit_axes(b.transpose(x, order), added))
    return b.transpose(b.squeeze(image, *added) if added else image, np.argsort(order).tolist())


def _moving_axes(op: hlo.ReduceWindow) -> list[int]:
    steps = zip(op.window.sizes, op.window.strides)
    return [axis for axis, step in enumerate(steps) if step != (1, 1)]


@rule
def recognize_cumsum(op: hlo.ReduceWindow) -> Value | None:
    """A sum over a window as long as the axis, padded on one side  ->  cumsum(x)"""
    axes, window = _moving_axes(op), op.window
    if len(axes) != 1 or any(op.gaps) or {*window.strides, *window.dilations} != {1}:
        return None
    (axis,), x = axes, op.values[0]
    reach = x.dim(axis) - 1
    if monoid_of(op) != SUM or not starts_at_identity(op):
        return None
    for reverse, ends in (False, (reach, 0)), (True, (0, reach)):
        wanted = [ends if each == axis else (0, 0) for each in range(x.rank)]
        if window.sizes[axis] == reach + 1 and op.edges == wanted:
            return b.op(tf.Cumsum, x, axis, reverse=reverse).value
    return None


@rule
def recognize_pool(op: hlo.ReduceWindow) -> Value | None:
    """A maximum over windows  ->  max_pool(x);  a sum  ->  average_pool(x) · count"""
    x, kind, axes = Expr(op.values[0]), op.combiner, _moving_axes(op)
    if x.rank == 4 and len(axes) == 1 and axes[0] > 0:
        axes = [2, 3] if axes == [3] else [1, 2]
    if not (x.element.is_float and kind in (hlo.Add, hlo.Maximum) and 1 <= len(axes) <= 2):
        return None
    if {*op.window.dilations} != {1} or x.element is not op.result.element:
        return None
    sizes, strides = (
        [each[axis] for axis in axes] for each in (op.window.sizes, op.window.strides)
    )
    counts = _counts_under_same_padding(op, axes, Window(sizes, strides, Padding.SAME))
    if counts is None:
        x = padded(x, op.edges, op.gaps, _filler(op))

    def pool(image: Expr) -> Expr:
        name = nn.AveragePool if kind is hlo.Add else nn.MaxPool
        ksize, steps = ((1, *each)[-2:] for each in (sizes, strides))
        return Expr(
            name(image.value, sizes=ksize, strides=steps, same=counts is not None).lowered()
        )

    pooled = on_image(x, axes, pool)
    if kind is hlo.Add:
        pooled = pooled * (np.prod(sizes) if counts is None else counts)
    return with_initial(op, pooled)


def _counts_under_same_padding(op: hlo.ReduceWindow, axes: list[int], same: Window) -> Array | None:
    """Counts the elements of x in each window. Returns None unless the padding is SAME's."""
    x = op.values[0]
    extents = [x.shape[axis] or 0 for axis in axes]
    pads = dict(zip(axes, same.pads(extents)))
    if not all(extents) or any(op.gaps) or not any(map(any, op.edges)):
        return None
    if op.edges != [pads.get(axis, (0, 0)) for axis in range(x.rank)]:
        return None
    if not starts_at_identity(op):
        return None
    counts = np.ones(())
    for axis, extent, size, stride in zip(axes, extents, same.sizes, same.strides):
        starts = np.arange(0, extent, stride) - pads[axis][0]
        inside = np.minimum(starts + size, extent) - np.maximum(starts, 0)
        counts = counts * inside.reshape(-1, *[1] * (x.rank - 1 - axis))
    return counts


def _filler(op: hlo.ReduceWindow) -> Value:
    """Returns the padding value. Under a maximum, a ReLU's bound serves as −∞, and quantizes."""
    source, initial = op.values[0].op, op.initial[0]
    meets_input = all(max(pair) < size for pair, size in zip(op.edges, op.window.sizes))
    if op.combiner is hlo.Maximum and meets_input and not any(op.gaps):
        floors = source.inputs if isinstance(source, tf.Maximum) else []
        return next((x for x in floors if x.rank == 0 and x.constant is not None), initial)
    return initial


@rule
def expand_reduce_window(op: hlo.ReduceWindow) -> Value:
    """Any other  ->  slices combined along each axis in turn, doubling their reach each time"""
    require(len(op.reduced) == 1, "it reduces several tensors together")
    x = padded(b.cast(op.values[0], op.result.element), op.edges, op.gaps, op.initial[0])
    window = op.window

    def part(whole: Expr, axis: int, skipped: int, cut: int, stride: int = 1) -> Expr:
        return sliced(whole, [slice(0, None, 1)] * axis + [slice(skipped, -cut or None, stride)])

    def joined(first: Expr, taps: int, second: Expr, more: int, axis: int) -> Expr:
        """Returns windows of `taps` + `more` taps, from those of each length."""
        step = window.dilations[axis]
        return combined(op, part(first, axis, 0, more * step), part(second, axis, taps * step, 0))

    for axis in _moving_axes(op):
        total, taps = x, 1
        for bit in f"{window.sizes[axis]:b}"[1:]:
            total, taps = joined(total, taps, total, taps, axis), 2 * taps
            if bit == "1":
                total, taps = joined(total, taps, x, 1, axis), taps + 1
        x = part(total, axis, 0, 0, window.strides[axis])
    return with_initial(op, x)


@rule
def settle_window(op: hlo.DynamicReduceWindow) -> Op:
    """A fixed window over computed padding  ->  reduce_window(pad(x))"""
    sizes, strides, steps, dilations = (x.array for x in op.inputs[-5:-1])
    if op.padding.constant is not None:
        return op.settled(op.values, sizes, strides, steps, dilations, op.padding.array)
    edges = edges_in(op.padding)
    values = [
        padded(Expr(x), edges, (steps - 1).tolist(), initial).value
        for x, initial in zip(op.reduced, op.initial)
    ]
    return op.settled(values + op.initial, sizes, strides, np.ones_like(steps), dilations, None)


@rule
def subtract_running_sums(op: hlo.DynamicReduceWindow) -> Value:
    """A sum over a window of dynamic length  ->  cumsum(x) at its end − cumsum(x) at its start"""
    x, lengths = Expr(op.values[0]), sizes_in(op.window_dimensions)
    steps = {n for each in op.inputs[-4:-1] for n in each.ints}
    is_plain_sum = monoid_of(op) == SUM and starts_at_identity(op) and steps == {1}
    require(is_plain_sum, "only a plain sum can have a window of dynamic length")
    for axis, (length, (low, high)) in enumerate(zip(lengths, edges_in(op.padding))):
        if differs(length, 1) or differs(low, 0) or differs(high, 0):
            size = x.size(axis)
            from_zero = [(int(each == axis), 0) for each in range(x.rank)]
            sums = b.pad(b.op(tf.Cumsum, x, axis), from_zero)
            starts = b.arange(size + low + high - length + 1) - low
            ends = (b.gather(sums, b.clip(at, 0, size), axis) for at in (starts + length, starts))
            x = next(ends) - next(ends)
    return x.value

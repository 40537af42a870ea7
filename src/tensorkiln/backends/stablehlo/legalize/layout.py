"""Shapes, and the ops that reshape, broadcast, concatenate, pad or slice."""

from __future__ import annotations

from typing import Any

from tensorkiln.backends.stablehlo.legalize import forms
from tensorkiln.backends.stablehlo.legalize.sizes import (
    common_sizes,
    numbers_in,
    same,
    scalar,
    sizes_of,
    vector,
)
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf, tfl
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.dialects.sizes import larger, smaller
from tensorkiln.ir import Op, Value
from tensorkiln.rewrite import require, rule


def _preferring_stated(result: Value, sizes: list[Size]) -> list[Size]:
    shape = result.tensor.shape or [None] * len(sizes)
    return [size if known is None else known for size, known in zip(sizes, shape)]


def _is_read_from_a_shape(size: Expr) -> bool:
    return isinstance(size.value.op, hlo.GetDimensionSize)


@rule
def export_shape(op: common.ShapeOf | common.BroadcastArgs) -> Value:
    """shape(x)  ->  concatenate(get_dimension_size(x, 0), …)"""
    if isinstance(op, common.ShapeOf):
        return forms.convert(vector(sizes_of(op.input)), op.result.element)
    return forms.convert(vector(common_sizes(*map(numbers_in, op.inputs))), op.result.element)


@rule
def export_reshape(op: common.Reshape) -> Value:
    """reshape(x, [a, −1])  ->  reshape(x, [a, size(x) / a])"""
    sizes = _preferring_stated(op.result, numbers_in(op.shape))
    if rest := [axis for axis, size in enumerate(sizes) if same(size, -1)]:
        sizes[rest[0]] = _quotient(sizes_of(op.input), [n for n in sizes if not same(n, -1)])
    return forms.reshape(op.input, sizes)


def _quotient(factors: list[Size], divisors: list[Size]) -> Size:
    """Divides one product by another. Sizes that both have cancel."""
    factors, left = list(factors), []
    for divisor in divisors:
        twin = next((place for place, size in enumerate(factors) if same(size, divisor)), None)
        if twin is None:
            left.append(divisor)
        else:
            del factors[twin]
    whole, part = b.product(factors), b.product(left)
    return whole if same(part, 1) else whole // part


@rule
def export_unit_axes(op: common.ExpandDims | common.Squeeze) -> Value:
    """expand_dims(x), squeeze(x)  ->  reshape(x)"""
    sizes = sizes_of(op.input)
    if op.result.tensor.is_static:
        sizes = list(op.result.static_shape)
    elif isinstance(op, common.ExpandDims):
        sizes.insert(positive_axis(op.axis.item, len(sizes) + 1), 1)
    else:
        require(op.squeeze_dims, "it does not say which of its dynamic axes go")
        dropped = [axis % len(sizes) for axis in op.squeeze_dims]
        sizes = [sizes[axis] for axis in hlo.others(len(sizes), dropped)]
    return forms.reshape(op.input, sizes)


@rule
def export_broadcast(op: common.BroadcastTo) -> Value:
    """broadcast_to(x, shape)  ->  broadcast_in_dim(x)"""
    return forms.broadcast(op.input, _preferring_stated(op.result, numbers_in(op.shape)))


@rule
def export_transpose(op: common.Transpose) -> Value:
    """transpose(x, permutation)  ->  the same, with the permutation as an attribute"""
    return forms.transpose(op.input, [axis % op.input.rank for axis in op.perm.ints])


@rule
def export_reverse(op: common.Reverse) -> Op:
    """reverse(x, axes)  ->  the same, with the axes as an attribute"""
    return hlo.Reverse(op.input, tuple(axis % op.input.rank for axis in op.axes.ints))


@rule
def export_concatenation(op: tfl.Concatenation | tf.ConcatV2) -> Op:
    """concatenation(x, y)  ->  concatenate(x, y)"""
    axis = op.axis.item if isinstance(op, tf.ConcatV2) else op.axis
    return hlo.Concatenate(op.values, axis % op.result.rank)


@rule
def export_pad(op: common.Pad | common.PadV2) -> Value:
    """pad(x, amounts, c)  ->  the same, with the amounts as attributes"""
    amounts = numbers_in(op.paddings)
    value = forms.reshape(op.constant_values, []) if isinstance(op, common.PadV2) else None
    return forms.pad(op.input, list(zip(amounts[::2], amounts[1::2])), value)


@rule
def export_range(op: common.Range) -> Value:
    """range(start, limit, delta)  ->  start + delta · iota"""
    count: Size
    if op.result.element.is_integer:
        (start,), (limit,), (delta,) = map(numbers_in, op.inputs)
        is_plain = same(start, 0) and same(delta, 1)
        count = limit if is_plain else -((start - limit) // delta)
        if not (isinstance(count, Expr) and _is_read_from_a_shape(count)):
            count = larger(count, 0)
    else:
        is_plain, count = False, op.result.dim(0)
    steps = forms.iota([count], 0, op.result.element)
    return steps if is_plain else (Expr(steps) * op.delta + op.start).value


@rule
def export_slice(op: common.Slice) -> Value:
    """slice(x, begin, size)  ->  slice, or dynamic_slice where `begin` is computed"""
    starts = numbers_in(op.begin)
    sizes = [
        (whole if same(start, 0) else whole - start) if same(size, -1) else size
        for whole, start, size in zip(sizes_of(op.input), starts, numbers_in(op.size))
    ]
    return forms.window(op.input, starts, _preferring_stated(op.result, sizes))


@rule
def export_strided_slice(op: common.StridedSlice) -> Value:
    """x[a:b:−s, i, None]  ->  reshape(slice(reverse(x)))"""
    x = op.input
    items = op.subscripts(numbers_in(op.begin), numbers_in(op.end), op.strides.ints, x.rank)
    taken = [item for item in items if item is not None]
    steps = [item.step if isinstance(item, slice) else 1 for item in taken]
    spans = list(map(_span, taken, sizes_of(x)))
    if backward := tuple(axis for axis, step in enumerate(steps) if step < 0):
        x = hlo.Reverse(x, backward).result
    x = forms.window(x, [start for start, _ in spans], [length for _, length in spans])
    x = forms.strided(x, list(map(abs, steps)))
    lengths = iter(size for size, item in zip(sizes_of(x), taken) if isinstance(item, slice))
    kept = (item for item in items if item is None or isinstance(item, slice))
    return forms.reshape(x, [1 if item is None else next(lengths) for item in kept])


def _span(item: Any, size: Size) -> tuple[Size, Size]:
    """Returns a subscript's start and length; for a negative stride, on the reversed axis."""
    if not isinstance(item, slice):
        return _from_the_front(item, size), 1
    if (item.start is None or (item.step > 0 and same(item.start, 0))) and item.stop is None:
        return 0, size

    def place(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        index = _from_the_front(bound, size)
        return smaller(larger(index if item.step > 0 else size - 1 - index, 0), size)

    start = place(item.start, 0)
    return start, larger(place(item.stop, size) - start, 0)


def _from_the_front(index: Size, size: Size) -> Size:
    if isinstance(index, Expr):
        return b.where(index < 0, index + size, index)
    return index + size if index < 0 else index


@rule
def export_update(op: common.DynamicUpdateSlice) -> Op:
    """dynamic_update_slice(x, update, start)  ->  the same, with a scalar for each start"""
    return hlo.DynamicUpdateSlice(op.operand, op.update, list(map(scalar, numbers_in(op.start))))

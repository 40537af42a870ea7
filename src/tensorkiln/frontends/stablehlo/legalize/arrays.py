"""Ops that move or make elements. A static form and its dynamic form share one lowering."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.sizes import Edges, differs, larger, may_pad, sizes_in
from tensorkiln.frontends.stablehlo.legalize.broadcasts import (
    broadcast,
    compact,
    number,
    with_unit_axes,
)
from tensorkiln.ir import I32, Op, Value
from tensorkiln.rewrite import rule


def _result_shape(op: Op) -> Expr:
    """Returns it from the type where that is static, and else from the last operand."""
    if op.result.tensor.is_static or isinstance(op, hlo.Reshape | hlo.BroadcastInDim | hlo.Iota):
        return b.vector(op.result.static_shape)
    return b.cast(op.inputs[-1], I32)


@rule
def lower_size(op: hlo.GetDimensionSize) -> Value:
    """get_dimension_size(x, i)  ->  shape(x)[i]"""
    return b.tensor(Expr(op.input).size(op.dimension), I32).value


@rule
def lower_reshape(op: hlo.Reshape | hlo.DynamicReshape) -> Value:
    """reshape(x)  ->  reshape(x, sizes)"""
    return b.reshape(Expr(op.input), _result_shape(op)).value


@rule
def lower_broadcast(op: hlo.Broadcasting) -> Value:
    """broadcast_in_dim(x, axes)  ->  broadcast_to(x with axes of size 1 between its own)"""
    x = compact(op.input)
    stretches = x.value is not op.input or _may_stretch(op)
    axes = op.broadcast_dimensions[op.input.rank - x.rank :]
    first = min(axes, default=op.result.rank) if stretches else 0
    added = [axis - first for axis in range(first, op.result.rank) if axis not in axes]
    x = with_unit_axes(b.transpose(x, np.argsort(axes).tolist()), added)
    return (broadcast(x, _result_shape(op)) if stretches else x).value


def _may_stretch(op: hlo.Broadcasting) -> bool:
    """Returns whether it may repeat elements, and not just add axes of size 1."""
    kept = op.known_nonexpanding_dimensions if isinstance(op, hlo.DynamicBroadcastInDim) else ()
    sources = {place: axis for axis, place in enumerate(op.broadcast_dimensions)}
    for place, size in enumerate(op.result.shape):
        axis = sources.get(place)
        given = 1 if axis is None else op.input.shape[axis]
        if axis not in kept and (size is None or size != given):
            return True
    return False


@rule
def lower_leading_broadcast(op: hlo.Broadcast) -> Value:
    """broadcast(x, sizes)  ->  broadcast_to(x)"""
    x = Expr(op.input)
    return broadcast(x, b.vector([*op.broadcast_sizes, *x.sizes])).value


@rule
def lower_iota(op: hlo.Iota | hlo.DynamicIota) -> Value:
    """iota(axis)  ->  broadcast_to([0, 1, 2, …] along that axis)"""
    shape, axis = _result_shape(op), op.iota_dimension
    counts = b.cast(b.arange(sizes_in(shape.value)[axis]), op.result.element)
    return broadcast(with_unit_axes(counts, range(1, op.result.rank - axis)), shape).value


@rule
def lower_transpose(op: hlo.Transpose) -> Value:
    """transpose(x)  ->  transpose(x, permutation)"""
    return b.transpose(Expr(op.input), op.permutation).value


@rule
def lower_reverse(op: hlo.Reverse) -> Value:
    """reverse(x)  ->  reverse(x, axes)"""
    return flipped(Expr(op.input), op.dimensions).value


def flipped(x: Expr, axes: Sequence[int]) -> Expr:
    return b.op(tf.ReverseV2, x, b.vector(axes)) if axes else x


@rule
def lower_concatenate(op: hlo.Concatenate) -> Value:
    """concatenate(x, y)  ->  concat(x, y);  of sizes, concatenate([m], [n])  ->  pack(m, n)"""
    if all(map(_is_one_size, op.values)):
        return b.vector(size for x in op.values for size in sizes_in(x)).value
    return b.concat(op.values, op.dimension).value


def _is_one_size(x: Value) -> bool:
    is_scalar = x.constant is not None or (isinstance(x.op, tf.Reshape) and not x.op.input.rank)
    return is_scalar and x.element is I32 and x.shape == (1,)


@rule
def lower_slice(op: hlo.Slice) -> Value:
    """slice(x)  ->  x[start:limit:stride]"""
    ranges = map(slice, op.start_indices, op.limit_indices, op.strides)
    return sliced(Expr(op.input), list(ranges)).value


@rule
def lower_real_dynamic_slice(op: hlo.RealDynamicSlice) -> Value:
    """real_dynamic_slice(x, starts, limits, strides)  ->  strided_slice of the same"""
    return b.op(tf.StridedSlice, op.input, *(b.cast(x, I32) for x in op.inputs[1:])).value


def sliced(x: Expr, ranges: Sequence[slice]) -> Expr:
    """Returns `x[ranges]`, or `x` if they are known to take all of it."""
    for size, item in zip(x.shape, ranges):
        stops_early = item.stop is not None and (size is None or differs(item.stop, size))
        if stops_early or differs(item.start, 0) or differs(item.step, 1):
            return x[tuple(ranges)]
    return x


@rule
def lower_pad(op: hlo.Pad | hlo.DynamicPad) -> Value:
    """pad(x)  ->  x spread out, padded where an amount is positive and cut where it is negative"""
    amounts = op.edge_padding_low, op.edge_padding_high, op.interior_padding
    low, high, gaps = (sizes_in(x) if isinstance(x, Value) else x for x in amounts)
    return padded(Expr(op.input), list(zip(low, high)), gaps, op.padding_value).value


def padded(x: Expr, edges: Edges, gaps: Sequence[Size] = (), value: Value | None = None) -> Expr:
    """Puts `gaps[axis]` elements between neighbours, and `edges[axis]` before and after."""
    filler = None if value is None or number(value) == 0 else value
    edges = list(edges)
    for axis, gap in enumerate(gaps):
        if differs(gap, 0) and x.shape[axis] != 0:
            sizes = x.sizes
            sizes[axis] *= gap + 1
            after_each = [(0, gap if each == axis + 1 else 0) for each in range(x.rank + 1)]
            x = b.reshape(b.pad(b.expand_dims(x, axis + 1), after_each, filler), sizes)
            edges[axis] = edges[axis][0], edges[axis][1] - gap
    added = [(larger(before, 0), larger(after, 0)) for before, after in edges]
    if may_pad(added):
        x = b.pad(x, added, filler)
    kept = []
    for axis, pair in enumerate(edges):
        before, after = (larger(-amount, 0) for amount in pair)
        kept.append(slice(before, x.size(axis) - after if differs(after, 0) else None, 1))
    return sliced(x, kept)

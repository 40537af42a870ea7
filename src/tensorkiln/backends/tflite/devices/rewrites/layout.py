"""Ops that only move elements, in terms of reshape, transpose, slice and concatenation."""

from __future__ import annotations

import itertools

import numpy as np

from tensorkiln.backends.tflite.devices.rewrites.building import (
    blocks_in_depth,
    concat,
    cut_axis,
    padded,
    real,
    transposed,
    view,
)
from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.common.shapes import with_size
from tensorkiln.ir import Op, Value, const
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import bare, ints, reshaped

MAX_PARTS = 10  # Of TFLite Micro's concatenation.


@rule
def pack_by_concatenation(op: tfl.Pack) -> Value:
    """pack(xs)  ->  reshape(concat(xs)), along the axis after the new one if there is one"""
    shape, axis = op.result.static_shape, op.axis % op.result.rank
    part = op.values[0].static_shape + (1,) * (axis == len(shape) - 1)
    return view(concat([view(x, part) for x in op.values], axis), shape)


@rule
def split_by_slices(op: tfl.Split | tfl.SplitV | tfl.Unpack) -> list[Value]:
    """split(x)  ->  x[0:a], x[a:b], …"""
    x, parts, start = op.input, [], 0
    axis = (op.axis if isinstance(op, tfl.Unpack) else op.axis.item) % x.rank
    for result in op.results:
        size = 1 if isinstance(op, tfl.Unpack) else result.dim(axis)
        require(size, "a part is empty")
        parts.append(view(cut_axis(x, axis, start, size), result.static_shape))
        start += size
    return parts


@rule
def concatenate_in_stages(op: tfl.Concatenation) -> Op | None:
    """concat(many)  ->  concat(concat(ten), concat(ten), …)"""
    parts = op.values
    while len(parts) > MAX_PARTS:
        parts = [concat(parts[i : i + MAX_PARTS], op.axis) for i in range(0, len(parts), MAX_PARTS)]
    return op.replace(values=parts) if len(parts) < len(op.values) else None


@rule
def broadcast_by_tile(op: tfl.BroadcastTo) -> Value:
    """broadcast_to(x, shape)  ->  tile(x, shape / shape(x))"""
    x, shape = op.input, op.result.static_shape
    if x.constant is not None:
        return const(np.broadcast_to(x.array, shape), x.element)
    x = view(x, (1,) * (len(shape) - x.rank) + x.static_shape)
    return tfl.Tile(x, ints(np.array(shape) // x.static_shape)).result


@rule
def tile_by_concatenation(op: tfl.Tile) -> Value:
    """tile(x, n)  ->  concat(x, x, …) along each axis"""
    x = op.input
    require(0 not in op.result.static_shape, "it is empty")
    for axis, count in reversed(list(enumerate(op.multiples.ints))):
        digits = []  # In base 10, so that the ops are few however many the copies.
        while count:
            count, digit = divmod(count, MAX_PARTS)
            digits += [x] * digit
            x = concat([x] * MAX_PARTS, axis) if count else concat(digits, axis)
    return x


@rule
def pad_by_concatenation(op: tfl.PadV2) -> Value:
    """pad(x, c)  ->  concat(c, x, c) along each axis"""
    x, value = op.input, op.constant_values

    def border(axis: int, size: int) -> list[Value]:
        shape = with_size(x.static_shape, axis, size)
        return [const(np.broadcast_to(value.array.ravel()[0], shape), value.element)] * (size > 0)

    for axis, (before, after) in enumerate(op.paddings.array.tolist()):
        x = concat([*border(axis, before), x, *border(axis, after)], axis)
    return x


@rule
def move_blocks_by_transpose(op: tfl.SpaceToDepth | tfl.DepthToSpace) -> Value:
    """[n, h·b, w·b, c]  <->  [n, h, w, b·b·c], by swapping w with the first b"""
    block, (batch, height, width, depth) = op.block_size, op.input.static_shape
    if isinstance(op, tfl.SpaceToDepth):
        return blocks_in_depth(op.input, block, block)
    x = view(op.input, [batch * height, width, block, depth // block])
    return view(transposed(x, [0, 2, 1, 3]), op.result.static_shape)


@rule
def move_batches_by_transpose(op: tfl.SpaceToBatchNd | tfl.BatchToSpaceNd) -> Value:
    """[n, h·a, w·b, c]  <->  [a·b·n, h, w, c], padded before or cropped after"""
    blocks, margins, x = op.block_shape.ints, op.inputs[2].array.tolist(), op.input
    count = len(blocks)
    require(x.rank == count + 2, "it has more than one axis of channels")
    perm = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), 2 * count + 1]
    if isinstance(op, tfl.SpaceToBatchNd):
        pairs = itertools.chain(*zip(op.result.static_shape[1:], blocks))
        x = view(padded(x, margins), [x.dim(0), *pairs, x.dim(-1)])
        return view(transposed(x, perm), op.result.static_shape)
    (batch, *sizes, depth), small = op.result.static_shape, x.static_shape[1:-1]
    x = transposed(view(x, [*blocks, batch, *small, depth]), np.argsort(perm).tolist())
    x = view(x, [batch, *np.multiply(small, blocks).tolist(), depth])
    for axis, (size, (start, _)) in enumerate(zip(sizes, margins), 1):
        x = cut_axis(x, axis, start, size)
    return x


@rule
def select_with_v2(op: tfl.Select) -> Op:
    """select(c, x, y)  ->  select_v2(c, x, y), where a vector c picks rows"""
    condition, x, y = op.inputs
    shape = condition.static_shape + (1,) * (x.rank - condition.rank)
    return tfl.SelectV2(view(condition, shape), x, y)


@rule
def select_with_v1(op: tfl.SelectV2) -> Op:
    """select_v2(c, x, y)  ->  select(c, x, y), each broadcast to the result's shape"""
    shape = op.result.static_shape
    whole = (x if x.shape == shape else tfl.BroadcastTo(x, ints(shape)).result for x in op.inputs)
    return tfl.Select(*whole)


@rule
def widen_weights(op: tfl.Dequantize) -> Value | None:
    """dequantize(constant)  ->  the constant in float32"""
    return real(op.execute(None, [op.input.array])[0]) if tfl.is_weight(op.result) else None


def _four_axes(x: Value) -> Value:
    return view(x, (1,) * (4 - x.rank) + x.static_shape)


@rule
def add_leading_axes(op: tfl.Slice | tfl.Concatenation) -> Value | None:
    """f(x)  ->  reshape(f(x as [1, …, 1, *shape] of rank 4))"""
    shape = op.result.static_shape
    if (spare := 4 - len(shape)) <= 0:
        return None
    if isinstance(op, common.Slice):
        begin, size = ints((0,) * spare + op.begin.ints), ints((1,) * spare + shape)
        return reshaped(tfl.Slice(_four_axes(op.input), begin, size).result, shape)
    require(bare(op.result), "it has an activation")
    return reshaped(concat([*map(_four_axes, op.values)], op.axis % len(shape) + spare), shape)

"""Reads and writes of one window, at a start that may be computed and is clamped to fit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.sizes import differs, sizes_in
from tensorkiln.frontends.stablehlo.legalize.arrays import sliced
from tensorkiln.frontends.stablehlo.legalize.broadcasts import with_unit_axes
from tensorkiln.frontends.stablehlo.legalize.guards import clamped
from tensorkiln.ir import I32, Value
from tensorkiln.rewrite import rule


@rule
def lower_dynamic_slice(op: hlo.DynamicSlice) -> Value:
    """dynamic_slice(x, i)  ->  gather(x, clamp(i) + [0, 1, …]), whose shape LiteRT knows ahead"""
    starts = [Expr(i) if i.constant is None else i.item for i in op.start_indices]
    return window_at(Expr(op.input), starts, op.slice_sizes).value


@rule
def gather_one_window(op: hlo.Gathering) -> Value | None:
    """gather(x, one index)  ->  x[start : start + size]. JAX slices dynamic shapes so."""
    x, numbers, indices = Expr(op.operand), op.dimension_numbers, op.start_indices
    is_one = indices.tensor.size == len(numbers.start_index_map) > 0
    if not (is_one and np.can_cast(indices.dtype, np.int32)) or numbers.operand_batching_dims:
        return None
    starts = dict(zip(numbers.start_index_map, sizes_in(indices)))
    window = window_at(x, [starts.get(axis, 0) for axis in range(x.rank)], window_sizes(op))
    if numbers.collapsed_slice_dims:
        window = b.squeeze(window, *numbers.collapsed_slice_dims)
    return with_unit_axes(window, hlo.others(op.result.rank, numbers.offset_dims)).value


def window_sizes(op: hlo.Gathering) -> list[Size]:
    return list(op.slice_sizes) if isinstance(op, hlo.Gather) else sizes_in(op.inputs[-1])


def window_at(x: Expr, starts: Sequence[Size], sizes: Sequence[Size]) -> Expr:
    """Gathers each axis with a computed start and a static size, and slices the others."""
    ranges: list[slice] = [slice(0, None, 1)] * x.rank
    moving = []
    for axis, (start, size, extent) in enumerate(zip(starts, sizes, x.sizes)):
        if not (isinstance(extent, Expr) or differs(size, extent)):
            continue
        first = clamped(start, extent - size)
        if isinstance(first, Expr) and not isinstance(size, Expr):
            moving.append((axis, first, size))
        else:
            ranges[axis] = slice(first, first + size if differs(first, 0) else size, 1)
    x = sliced(x, ranges)
    for axis, first, size in moving:
        if size == 1:
            x = b.expand_dims(b.gather(x, first, axis), axis)
        else:
            x = b.gather(x, first + b.arange(size), axis)
    return x


@rule
def lower_dynamic_update_slice(op: hlo.DynamicUpdateSlice) -> Value:
    """dynamic_update_slice(x, u, i, j)  ->  dynamic_update_slice(x, u, [i, j])"""
    return updated(Expr(op.input), Expr(op.update), list(map(Expr, op.start_indices))).value


def updated(x: Expr, update: Expr, starts: Sequence[Size]) -> Expr:
    if not starts:
        return update
    narrow = [
        i if i.element is I32 else clamped(i, n) for i, n in zip(map(b.tensor, starts), x.sizes)
    ]
    return b.op(tf.XlaDynamicUpdateSlice, x, update, b.stack(narrow))

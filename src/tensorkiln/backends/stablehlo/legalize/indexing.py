"""Gathers and scatters. Where LiteRT refuses an index that is out of range, XLA clamps or drops."""

from __future__ import annotations

import numpy as np

from tensorkiln.backends.stablehlo.legalize import forms
from tensorkiln.backends.stablehlo.legalize.sizes import constant, numbers_in, sizes_of
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf, tfl
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.ir import BOOL, Op, Value, has_entries
from tensorkiln.ir.dimension_numbers import GatherDimensions, ScatterDimensions
from tensorkiln.rewrite import rule

_COMBINERS: dict[object, type[Op]] = {
    kind.function: kind for kind in (hlo.Add, hlo.Multiply, hlo.Maximum, hlo.Minimum)
}


@rule
def export_gather(op: tfl.Gather | tf.GatherV2 | tfl.EmbeddingLookup) -> Value:
    """gather(x, i, axis)  ->  gather of windows that are 1 long on that axis"""
    if isinstance(op, tfl.EmbeddingLookup):
        return _take(op.table, op.ids, 0, 0)
    (x, indices), axis = op.inputs[:2], op.axis.item if isinstance(op, tf.GatherV2) else op.axis
    if has_entries(x) and x.rank == 1 and indices.constant is not None and indices.array.size:
        # It may be a shape, and XLA does not look through a gather when it refines shapes.
        picked = [forms.window(x, [place], [1]) for place in indices.ints]
        return forms.reshape(hlo.Concatenate(picked, 0).result, indices.static_shape)
    return _take(x, indices, axis % x.rank, op.batch_dims + indices.rank * (op.batch_dims < 0))


def _take(x: Value, indices: Value, axis: int, batch_dims: int) -> Value:
    batch, after = tuple(range(batch_dims)), axis + indices.rank - batch_dims
    numbers = GatherDimensions(
        offset_dims=(*range(batch_dims, axis), *range(after, after + x.rank - axis - 1)),
        collapsed_slice_dims=(axis,),
        operand_batching_dims=batch,
        start_indices_batching_dims=batch,
        start_index_map=(axis,),
        index_vector_dim=indices.rank,
    )
    sizes = [1 if place in (*batch, axis) else size for place, size in enumerate(sizes_of(x))]
    return forms.gather(x, indices, numbers, sizes)


@rule
def export_gather_nd(op: common.GatherNd) -> Value:
    """gather_nd(x, i)  ->  gather of windows that are 1 long on the leading axes"""
    x, depth, last = op.params, op.indices.dim(-1), op.indices.rank - 1
    numbers = GatherDimensions(
        offset_dims=tuple(range(last, last + x.rank - depth)),
        collapsed_slice_dims=tuple(range(depth)),
        start_index_map=tuple(range(depth)),
        index_vector_dim=last,
    )
    ones: list[Size] = [1] * depth
    return forms.gather(x, op.indices, numbers, ones + sizes_of(x)[depth:])


def _scatter(kind: type[Op] | None, target: Value, positions: Value, updates: Value) -> Op:
    """Scatters to the indices in the last axis of `positions`, in the leading axes of `target`."""
    leading, last = tuple(range(positions.dim(-1))), positions.rank - 1
    numbers = ScatterDimensions(
        update_window_dims=tuple(range(last, updates.rank)),
        inserted_window_dims=leading,
        scatter_dims_to_operand_dims=leading,
        index_vector_dim=last,
    )
    return hlo.Scatter(hlo.combining(kind, target.element), [target, positions, updates], numbers)


@rule
def export_scatter_nd(op: common.ScatterNd) -> Op:
    """scatter_nd(i, updates)  ->  scatter(zeros, i, updates, add)"""
    element = op.result.element
    zeros = forms.broadcast(constant(0, element), numbers_in(op.shape))
    return _scatter(hlo.Or if element is BOOL else hlo.Add, zeros, op.indices, op.updates)


@rule
def export_sparse_to_dense(op: common.SparseToDense) -> Op:
    """sparse_to_dense(i, values, default)  ->  scatter(fill(default), i, values)"""
    sizes = numbers_in(op.output_shape)
    positions = b.reshape(Expr(op.indices), [-1, len(sizes)])
    values = b.broadcast_to(Expr(op.values), [positions.size(0)])
    filled = forms.broadcast(forms.reshape(op.default_value, []), sizes)
    return _scatter(None, filled, positions.value, values.value)


@rule
def export_segments(op: common.UnsortedSegment | common.SegmentSum) -> Op:
    """segment_f(x, ids)  ->  scatter(fill(identity of f), ids, x, f)"""
    if isinstance(op, common.UnsortedSegment):
        function, count = type(op).function, numbers_in(op.num_segments)[0]
    else:
        function, count = np.add, op.result.dim(0)
    empty = common.combine_segments(function, np.zeros(0, op.data.dtype), np.zeros(0, int), 1)
    sizes = [count, *sizes_of(op.data)[op.segment_ids.rank :]]
    filled = forms.broadcast(constant(empty[0], op.data.element), sizes)
    positions = forms.reshape(op.segment_ids, [*sizes_of(op.segment_ids), 1])
    return _scatter(_COMBINERS[function], filled, positions, op.data)

"""Segments, diagonals and other placements, from the few kernels that LiteRT has for them."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.ir import I32, I64, Op, Value
from tensorkiln.rewrite import rule
from tensorkiln.transforms.formulas import segment_count


@rule
def sum_segments_unsorted(op: tf.SegmentSum) -> Value:
    """segment_sum(x, ids)  ->  unsorted_segment_sum(x, ids, max(ids) + 1), which allows gaps"""
    ids = b.cast(op.segment_ids, I32)
    return b.op(tf.UnsortedSegmentSum, op.data, ids, segment_count(ids)).value


@rule
def sum_long_segments(op: tf.UnsortedSegmentSum) -> Value | None:
    """unsorted_segment_sum(x, ids, n)  ->  scatter_nd(ids, x)[:n] in int64; row n takes ids < 0"""
    if op.data.element is not I64:
        return None
    data, ids, count = b.Expr(op.data), b.cast(op.segment_ids, I32), b.cast(op.num_segments, I32)
    rows = b.expand_dims(b.where(ids < 0, count, ids), -1)
    sums = b.op(tf.ScatterNd, rows, data, b.vector([count + 1, *data.sizes[ids.rank :]]))
    return sums[:count].value


@rule
def scatter_on_one_axis(op: tf.SparseToDense) -> Value | None:
    """sparse_to_dense(indices, shape)  ->  reshape(sparse_to_dense(flat indices)), past 4 axes"""
    if op.output_shape.dim(0) <= 4:
        return None
    sizes = b.unstack(b.cast(op.output_shape, I32), 0)
    steps = b.vector(b.product(sizes[axis + 1 :]) for axis in range(len(sizes)))
    flat = b.reduce_sum(b.cast(op.indices, I32) * steps, -1)
    dense = b.op(tf.SparseToDense, flat, [b.product(sizes)], op.values, op.default_value)
    return b.reshape(dense, sizes).value


def _rows(data: Value, leading: int) -> b.Expr:
    sizes = b.Expr(data).sizes
    return b.reshape(b.Expr(data), [b.product(sizes[:leading]), *sizes[leading:]])


@rule
def partition_by_gathering(op: tf.DynamicPartition) -> list[Value]:
    """partition(x, parts)[i]  ->  gather(x, where(parts == i))"""
    rows, parts = _rows(op.data, op.partitions.rank), _rows(op.partitions, op.partitions.rank)
    chosen = (b.squeeze(b.op(tf.Where, parts == part), 1) for part in range(op.num_partitions))
    return [b.gather(rows, places).value for places in chosen]


@rule
def stitch_by_gathering(op: tf.DynamicStitch) -> Value:
    """stitch(indices, data)  ->  gather(concat(data), the last row that each index names)"""
    places = b.concat([_rows(indices, indices.rank) for indices, _ in op.pairs], 0)
    rows = b.concat([_rows(data, indices.rank) for indices, data in op.pairs], 0)
    last = b.op(tf.UnsortedSegmentMax, b.arange(places.size(0)), places, segment_count(places))
    return b.gather(rows, b.maximum(last, 0)).value


def _spread(op: tf.MatrixDiagV2 | tf.MatrixSetDiagV2, elsewhere: Value) -> Value:
    k, diagonals = op.k.array, b.Expr(op.diagonal)
    places = tf.band_places(op.result.dim(-2), op.result.dim(-1), k, op.align)
    if k.min() != k.max():
        *batch, count, length = diagonals.sizes
        diagonals = b.reshape(diagonals, [*batch, count * length])
    spread = b.gather(diagonals, np.maximum(places, 0), diagonals.rank - 1)
    return b.where(b.tensor(places < 0), elsewhere, spread).value


@rule
def expand_matrix_diag(op: tf.MatrixDiagV2) -> Op | Value:
    """matrix_diag(d, k)  ->  where(in the band, gather(d), padding), unless it is the plain one"""
    padding = op.padding_value.constant
    is_square = {op.num_rows.item, op.num_cols.item} <= {-1, op.diagonal.shape[-1]}
    if is_square and not op.k.array.any() and padding is not None and not padding.any():
        return tf.MatrixDiag(op.diagonal)
    return _spread(op, op.padding_value)


@rule
def expand_matrix_set_diag(op: tf.MatrixSetDiagV2) -> Op | Value:
    """matrix_set_diag(x, d, k)  ->  where(in the band, gather(d), x), unless k is 0"""
    return _spread(op, op.input) if op.k.array.any() else tf.MatrixSetDiag(op.input, op.diagonal)

"""Ops that rank or thin out elements by their values."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.ir import Value
from tensorkiln.rewrite import rule


@rule
def count_unique(op: tf.UniqueWithCounts) -> list[Value]:
    """unique_with_counts(x)  ->  unique(x), and a sum of ones for each of its values"""
    values, places = b.results(tf.Unique, op.input, out_idx=op.results[1].element)
    ones = b.fill(places.sizes, 1)
    counts = b.op(tf.UnsortedSegmentSum, ones, places, values.size(0))
    return [values.value, places.value, b.cast(counts, places.element).value]


@rule
def expand_list_diff(op: tf.ListDiff) -> list[Value]:
    """list_diff(x, y)  ->  gather(x, where(all(x ≠ y)))"""
    x = b.Expr(op.x)
    places = b.squeeze(b.op(tf.Where, b.reduce_all(b.expand_dims(x, 1) != op.y, 1)), 1)
    return [b.gather(x, places).value, b.cast(places, op.results[1].element).value]


@rule
def take_exact_top_k(op: tf.ApproxTopK) -> list[Value]:
    """approx_top_k(x)  ->  top_k(x) on the last axis, or −top_k(−x) for the least"""
    x = b.move_axis(b.Expr(op.input), op.reduction_dimension, -1)
    values, indices = b.results(tf.TopKV2, x if op.is_max_k else -x, op.k)
    results = values if op.is_max_k else -values, indices
    return [b.move_axis(each, -1, op.reduction_dimension).value for each in results]

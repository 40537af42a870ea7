"""Replaces ops by the newer or plainer ones that they stand for."""

from __future__ import annotations

from tensorkiln.dialects import tf
from tensorkiln.ir import Op, Value
from tensorkiln.rewrite import rule


@rule
def use_successor(op: tf.Superseded) -> list[Value]:
    """concat(axis, values)  ->  concat_v2(values, axis), and the like"""
    return op.successor().results[: len(op.results)]


@rule
def measure_each(op: tf.ShapeN) -> list[Value]:
    """shape_n(x, y, ...)  ->  shape(x), shape(y), ..."""
    return [tf.Shape(x, result.element).result for x, result in zip(op.values, op.results)]


@rule
def fix_pool_window(op: tf.MaxPoolV2) -> Op:
    """max_pool_v2(x, ksize, strides)  ->  max_pool(x)"""
    return op.as_max_pool(op.ksize.array, op.strides.array)

"""Matmuls. One with a matrix of weights is a fully connected layer."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf, tfl
from tensorkiln.ir import F32, Op, Value, const
from tensorkiln.rewrite import rule
from tensorkiln.transforms.limits import XNNPACK_MAX_RANK

_KEEPS_WEIGHTS = (
    common.Transpose,
    common.Reshape,
    common.Cast,
    tf.FakeQuant,
    tf.QuantizeAndDequantizeV2,
    tfl.Quantize,
    tfl.Dequantize,
)


def _is_weight(x: Value) -> bool:
    while isinstance(x.op, _KEEPS_WEIGHTS):
        x = x.op.inputs[0]
    return x.constant is not None


@rule
def generalize_matmul(op: tf.MatMul) -> Op:
    """matmul(x, y)  ->  batch_matmul(x, y)"""
    return tf.BatchMatMulV2(op.a, op.b, op.transpose_a, op.transpose_b)


@rule
def cast_matmul_operands(op: tf.BatchMatMulV3) -> Op:
    """batch_matmul_v3(x, y, type)  ->  batch_matmul(type(x), type(y))"""
    x, y = (b.cast(operand, op.result.element).value for operand in op.inputs)
    return tf.BatchMatMulV2(x, y, op.adj_x, op.adj_y)


@rule
def legalize_dense(op: tf.BatchMatMulV2) -> Op | None:
    """x @ w  ->  fully_connected(x, wᵀ)"""
    if op.x.element is not F32 or op.y.rank != 2 or not _is_weight(op.y) or not op.y.tensor.size:
        return None
    if tfl.exceeds_rank(XNNPACK_MAX_RANK, op.x):
        return None
    x, filter = b.Expr(op.x), b.Expr(op.y)
    x = b.move_axis(x, -1, -2) if op.adj_x else x
    if not op.adj_y:
        is_stored = op.y.constant is not None and op.y.element is F32
        filter = b.Expr(const(op.y.array.T)) if is_stored else b.transpose(filter, (1, 0))
    keeps_axes = op.result.tensor.shape is None or op.result.rank != 2
    return tfl.FullyConnected(x.value, filter.value, keep_num_dims=keeps_axes)


@rule
def expand_integer_matmul(op: tf.BatchMatMulV2) -> Value | None:
    """x @ y  ->  Σₖ x[i, k] · y[k, j], since the kernel reads integers as quantized"""
    if not op.x.element.is_integer:
        return None
    x, y = b.Expr(op.x), b.Expr(op.y)
    x = x if op.adj_x else b.move_axis(x, -1, -2)
    y = b.move_axis(y, -1, -2) if op.adj_y else y
    return b.reduce_sum(b.expand_dims(x, -1) * b.expand_dims(y, -2), -3).value

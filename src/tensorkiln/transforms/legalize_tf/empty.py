"""Ops on an axis of size 0. LiteRT's kernels reject most, or leave their result unwritten."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf
from tensorkiln.ir import Op, Scalar, Tensor, Value, const
from tensorkiln.rewrite import rule
from tensorkiln.transforms.legalize_tf.kernels import BUILTINS


@rule
def fold_empty_result(op: Op) -> Value | None:
    """f(x)  ->  a constant without elements, if the result's shape is static and has a 0"""
    if not (op.name.startswith("tf.") and op.operands and op.pure and len(op.results) == 1):
        return None
    if not isinstance(op.result.type, Tensor) or op.result.tensor.size != 0:
        return None
    if not isinstance(op.result.element, Scalar):
        return None
    return const(np.zeros(op.result.static_shape, op.result.dtype), op.result.element)


@rule
def fill_empty_matmul(op: tf.BatchMatMulV2) -> Value | None:
    """x @ y  ->  zeros, if either has no elements"""
    if 0 not in (*op.x.shape, *op.y.shape):
        return None
    x, y = b.Expr(op.x), b.Expr(op.y)
    rows, columns = x.size(-1 if op.adj_x else -2), y.size(-2 if op.adj_y else -1)
    batch = x.sizes[:-2] or y.sizes[:-2]
    if x.rank > 2 and y.rank > 2:
        both = b.op(tf.BroadcastArgs, b.vector(x.sizes[:-2]), b.vector(y.sizes[:-2]))
        batch = [both[axis] for axis in range(max(x.rank, y.rank) - 2)]
    return b.fill([*batch, rows, columns], 0, x.element).value


@rule
def fill_empty_reduction(op: common.Reduction) -> Value | None:
    """reduce(x)  ->  fill(reduce([])), if x has no elements"""
    if type(op) not in BUILTINS or 0 not in op.input.shape:
        return None
    x, axes = b.Expr(op.input), op.reduced_axes
    sizes = [
        1 if axis in axes else size
        for axis, size in enumerate(x.sizes)
        if op.keep_dims or axis not in axes
    ]
    with np.errstate(all="ignore"):
        neutral = op.reduce(np.zeros(0, x.dtype))
    return b.fill(sizes, neutral, x.element).value


@rule
def fill_empty_layer(
    op: tf.Conv2D | tf.Conv3D | tf.DepthwiseConv2dNative | tf.Softmax | tf.LogSoftmax,
) -> Value | None:
    """f(x)  ->  fill([batch of x, ...]), if the result has no elements"""
    if 0 not in op.result.shape[1:]:
        return None
    x = b.Expr(op.inputs[0])
    return b.fill([x.size(0), *map(op.result.dim, range(1, op.result.rank))], 0, x.element).value

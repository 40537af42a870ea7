"""The same float function in commoner ops: those with integer kernels, or that a device has."""

from __future__ import annotations

from functools import reduce

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, Op, Value, const
from tensorkiln.rewrite import rule


@rule
def square_by_mul(op: tfl.Square | tfl.Pow) -> Op | None:
    """x²  ->  x · x"""
    x = op.inputs[0]
    is_square = isinstance(op, tfl.Square) or (op.y.array.size == 1 and op.y.item == 2)
    return tfl.Mul(x, x) if is_square and x.element is F32 and x.type == op.result.type else None


@rule
def negate_by_mul(op: tfl.Neg) -> Op | None:
    """−x  ->  x · −1"""
    return tfl.Mul(op.x, const(-1.0)) if op.x.element is F32 else None


@rule
def divide_by_mul(op: tfl.Div) -> Op | None:
    """x / c  ->  x · (1/c)"""
    if op.x.element is not F32 or not np.all(np.abs(op.y.array) > 1e-30):
        return None
    return tfl.Mul(op.x, const(np.float32(1) / op.y.array), op.fused_activation_function)


@rule
def sum_by_adds(op: tfl.AddN) -> Value | None:
    """add_n(a, b, c)  ->  (a + b) + c"""
    if op.result.element is not F32:
        return None
    return reduce(lambda x, y: tfl.Add(x, y).result, op.inputs)


@rule
def lookup_by_gather(op: tfl.EmbeddingLookup) -> Op | None:
    """embedding_lookup(ids, table)  ->  gather(table, ids), which allows a zero point"""
    return tfl.Gather(op.table, op.ids) if op.table.element is F32 else None


@rule
def pool_by_mean(op: tfl.AveragePool2D) -> Op | None:
    """average_pool(x), over all of x  ->  mean(x), whose result has its own, finer scale"""
    is_global = op.input.shape[1:3] == op.window.sizes and op.result.shape[1:3] == (1, 1)
    is_bare = op.fused_activation_function is tfl.Activation.NONE
    if op.input.element is F32 and is_global and is_bare:
        return tfl.Mean(op.input, const([1, 2]), keep_dims=True)
    return None


FOR_KERNELS = [square_by_mul, negate_by_mul, divide_by_mul, sum_by_adds, lookup_by_gather]

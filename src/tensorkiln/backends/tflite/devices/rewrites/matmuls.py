"""Batched matmuls, for devices that multiply only two computed, untransposed tensors."""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.backends.tflite.devices.rewrites.building import real, transposed, view
from tensorkiln.dialects import tfl
from tensorkiln.ir import Op, Value
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import require_float


def _swapped(x: Value) -> Value:
    return transposed(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _factors(op: tfl.BatchMatMul) -> tuple[Value, Value]:
    return _swapped(op.x) if op.adj_x else op.x, _swapped(op.y) if op.adj_y else op.y


@rule
def transpose_explicitly(op: tfl.BatchMatMul) -> Op:
    """matmul(x, y, adj_y)  ->  matmul(x, transpose(y)), and adj_x likewise"""
    require(op.adj_x or op.adj_y, "it transposes neither operand")
    x, y = _factors(op)
    return op.replace(x=x, y=y, adj_x=False, adj_y=False)


@rule
def matmul_by_layer(op: tfl.BatchMatMul) -> Value:
    """x · C  ->  fc(x, Cᵀ), or conv_2d with a group for each matrix of C;  C · y  ->  (yᵀ · Cᵀ)ᵀ"""
    require_float(op)
    x, y = _factors(op)
    if x.constant is None:
        return _times_constant(x, y, op.result.static_shape[:-2])
    return _swapped(_times_constant(_swapped(y), _swapped(x), op.result.static_shape[:-2]))


def _times_constant(x: Value, constant: Value, batch: tuple[int, ...]) -> Value:
    (rows, depth), units, rank = x.static_shape[-2:], constant.dim(-1), len(batch)
    filter = constant.array.swapaxes(-1, -2).reshape(-1, depth)
    if len(filter) == units:
        dense = tfl.FullyConnected(x, real(filter), keep_num_dims=True).result
        return view(dense, [*batch, rows, units])
    require(math.prod(x.static_shape[:-2]) == math.prod(batch), "the constant broadcasts it")
    # The batch axes along which the constant varies move next to the channels.
    sizes = (1,) * (rank + 2 - constant.rank) + constant.static_shape[:-2]
    groups = [axis for axis in range(rank) if sizes[axis] > 1]
    perm = [*(axis for axis in range(rank + 1) if axis not in groups), *groups, rank + 1]
    moved = transposed(view(x, [*batch, rows, depth]), perm)
    channels = math.prod(sizes) * depth
    image = view(moved, [1, 1, math.prod(x.static_shape) // channels, channels])
    product = tfl.Conv2D(image, real(filter[:, None, None]), None).result
    return transposed(view(product, [*moved.static_shape[:-1], units]), np.argsort(perm).tolist())

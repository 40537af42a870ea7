"""Matrix products.

x @ constant                      ->  fully_connected(x, constantᵀ)
xᵀ @ y                            ->  x @ y with an adjoint flag
(x @ y)ᵀ                          ->  yᵀ @ xᵀ, by the flags
reshape(reshape(x) @ reshape(y))  ->  x @ y       where they only merge batch axes
x @ repeat(y) along heads         ->  x @ y       with a group's heads as rows
reshape(fc(reshape(x)))           ->  fc(x)       with `keep_num_dims`
fc(flatten(transpose(x)), w)      ->  fc(flatten(x), w with its columns reordered)
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, Op, Value, const
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import Reshaping, private, require_float
from tensorkiln.transforms.optimize.arithmetic import affine, within_range
from tensorkiln.transforms.optimize.sizes import reshaped_to
from tensorkiln.transforms.optimize.trained import is_constant, rearranged
from tensorkiln.transforms.optimize.transposes import inverse, permutation, transposed
from tensorkiln.transforms.optimize.weights import require_own_weights

MAX_MATMUL_RANK = 5  # Of the operands of LiteRT's batch_matmul.


@rule
def multiply_by_weights(op: tfl.BatchMatMul) -> Op | None:
    """x @ constant  ->  fully_connected(x, constantᵀ)"""
    require_float(op)
    if op.adj_x or not is_constant(op.y) or op.y.element is not F32:
        return None
    *batch, rows, columns = op.y.static_shape
    require(math.prod(batch) == 1 and rows * columns and op.y.rank <= op.x.rank, "it is no matrix")
    filter = rearranged(op.y, lambda y: y.reshape(rows, columns)) if batch else op.y
    filter = filter if op.adj_y else rearranged(filter, np.transpose)
    return tfl.FullyConnected(op.x, filter, keep_num_dims=op.x.rank > 2)


@rule
def transpose_whole_batch(op: tfl.Reshape) -> Value | None:
    """reshape(reshape(x)ᵀ)  ->  reshape(x)ᵀ, where the outer one only regroups batch axes"""
    inner = _untransposed(op.input) if op.input.used_once else None
    if inner is None or not isinstance(inner.op, Reshaping) or op.result.rank <= inner.rank:
        return None
    *batch, rows, columns = op.result.dims
    require(op.input.dims[-2:] == (rows, columns), "it cuts the matrices")
    require(op.result.rank <= MAX_MATMUL_RANK, "it has too many axes")
    x = reshaped_to(inner.op.input, (*batch, columns, rows), op)
    return transposed(x, (*range(len(batch)), x.rank - 1, x.rank - 2))


@rule
def scale_one_operand(op: tfl.BatchMatMul) -> Op | None:
    """(x · a) @ (y · b)  ->  (x · ab) @ y"""
    x, y = affine(private(op.x)), affine(private(op.y))
    if x is None or y is None or x.shifts or y.shifts or x.scale.size * y.scale.size != 1:
        return None
    with within_range():
        return op.replace(x=tfl.Mul(x.x, const((x.scale * y.scale).reshape(()))).result, y=y.x)


@rule
def absorb_transposed_operand(op: tfl.BatchMatMul) -> Op | None:
    """xᵀ @ y  ->  x @ y with an adjoint flag"""
    require_float(op)
    if (x := _untransposed(op.x)) is not None:
        return op.replace(x=x, adj_x=not op.adj_x)
    if (y := _untransposed(op.y)) is not None:
        return op.replace(y=y, adj_y=not op.adj_y)
    return None


@rule
def absorb_transposed_result(op: tfl.Transpose) -> Op | None:
    """(x @ y)ᵀ  ->  yᵀ @ xᵀ"""
    match _untransposed(op.result):
        case Value(tfl.BatchMatMul(x, y, adj_x, adj_y), used_once=True) if y.element is F32:
            return tfl.BatchMatMul(y, x, not adj_y, not adj_x)
    return None


@rule
def absorb_transposed_filter(op: tfl.FullyConnected) -> Op | None:
    """fc(x, yᵀ)  ->  x @ y, where the model computes y"""
    y = _untransposed(op.filter)
    if y is None or op.bias or op.fused_activation_function is not tfl.Activation.NONE:
        return None
    require_float(op)
    require(not isinstance(y.op, tfl.Dequantize), "its filter is a layer's weights")
    is_matrices = op.input.rank == op.result.rank and op.input.dim(-1) == y.dim(0)
    if is_matrices and 2 <= op.input.rank <= MAX_MATMUL_RANK:
        return tfl.BatchMatMul(op.input, y)
    return None


@rule
def share_repeated_heads(op: tfl.BatchMatMul) -> Value | None:
    """x @ repeat(y) along heads  ->  reshape((the heads of a group as rows) @ y)"""
    match private(op.y):
        case tfl.Reshape(Value(tfl.BroadcastTo(y) | tfl.Tile(y)) as copies) if not op.adj_x:
            require(y.rank == copies.rank == op.x.rank + 1 > 3, "it has no axis of copies")
            *batch, heads, group, rows, columns = copies.dims
            require(y.dims == (*batch, heads, 1, rows, columns), "it repeats other axes")
            merged = (*batch, heads * group)
            require(
                op.y.dims == (*merged, rows, columns) and op.x.dims[:-2] == merged, "they differ"
            )
            stacked = reshaped_to(op.x, (*batch, heads, group * op.x.dims[-2], op.x.dims[-1]), op)
            product = op.replace(x=stacked, y=reshaped_to(y, (*batch, heads, rows, columns), op))
            return reshaped_to(product.result, op.result.dims, op)
    return None


@rule
def keep_batch_axes(op: tfl.Reshape) -> Op | None:
    """reshape(reshape(x) @ reshape(y))  ->  x @ y"""
    match private(op.input):
        case tfl.BatchMatMul(Value(tfl.Reshape(x)), Value(tfl.Reshape(y))) as product:
            pairs = (x, product.x), (y, product.y), (op.result, product.result)
            batch, merged = op.result.dims[:-2], product.result.dims[:-2]
            if op.result.rank <= MAX_MATMUL_RANK and all(
                outer.dims == batch + inner.dims[-2:] and inner.dims[:-2] == merged
                for outer, inner in pairs
            ):
                return product.replace(x=x, y=y)
    return None


@rule
def read_rows_directly(op: tfl.FullyConnected) -> Op | None:
    """fc(reshape(x)) -> fc(x), where the rows of x are already those of the matmul"""
    if op.keep_num_dims:
        return op.replace(keep_num_dims=False) if op.input.rank == 2 else None
    reshape = op.input.op
    if isinstance(reshape, Reshaping) and reshape.input.shape[-1:] == (op.filter.dim(1),):
        return op.replace(input=reshape.input)
    return None


@rule
def keep_leading_axes(op: Reshaping) -> Op | None:
    """reshape(fc(x))  ->  fc(x) with `keep_num_dims`, where the reshape keeps the rows"""
    layer = op.input.op
    if not isinstance(layer, tfl.FullyConnected) or not op.input.used_once:
        return None
    units, depth = layer.filter.static_shape
    require(op.result.shape[-1:] == (units,), "it cuts the rows")
    if op.result.rank == 2:
        return layer.replace(keep_num_dims=False)
    input, wanted = layer.input, (*op.result.dims[:-1], depth)
    if input.dims != wanted:
        reshape = input.op
        require(isinstance(reshape, Reshaping), "it would only move the reshape")
        assert reshape is not None
        require(private(input) or reshape.inputs[0].dims == wanted, "the reshape would be copied")
        input = reshaped_to(reshape.inputs[0], wanted, op)
    return layer.replace(input=input, keep_num_dims=True)


@rule
def reorder_weights(op: tfl.FullyConnected) -> Op | None:
    """fc(flatten(transpose(x)), w)  ->  fc(flatten(x), w with its columns reordered)"""
    match private(op.input):
        case tfl.Reshape(Value(tfl.Transpose(x) as transpose, used_once=True)) as flatten:
            perm, (units, depth) = permutation(transpose), op.filter.static_shape
            fixed = next((i for i, axis in enumerate(perm) if axis != i), 0)
            moved = [x.dim(axis) for axis in perm[fixed:]]
            require(depth % math.prod(moved) == 0, "the transpose mixes rows")
            require_own_weights(op)
            back = [axis - fixed + 1 for axis in inverse(perm)[fixed:]]
            filter = rearranged(
                op.filter, lambda w: w.reshape(-1, *moved).transpose(0, *back).reshape(units, depth)
            )
            return op.replace(input=flatten.replace(input=x).result, filter=filter)
    return None


def _untransposed(value: Value) -> Value | None:
    """Returns x, if `value` is x with its last two axes swapped."""
    if isinstance(op := value.op, tfl.Transpose) and op.perm.constant is not None:
        rank = len(perm := permutation(op))
        return op.input if perm == (*range(rank - 2), rank - 1, rank - 2) else None
    return None

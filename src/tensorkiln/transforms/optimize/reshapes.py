"""Reshapes merge, and move toward the outputs until they meet.

    squeeze(x),  expand_dims(x)       ->  reshape(x)
    reshape(reshape(x))               ->  reshape(x), or x
    reshape(sum(x))                   ->  sum(x, keep_dims)
    f(reshape(x), c)                  ->  reshape(f(x, c))

The last lets a bias and an activation reach a Conv1D, which is a Conv2D between two reshapes.
"""

from __future__ import annotations

from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.common.shapes import reduced
from tensorkiln.ir import Array, Op, Value
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import (
    MAX_RANK,
    Reshaping,
    per_channel,
    private,
    require_broadcasting,
    reshaped,
    with_operands,
)
from tensorkiln.transforms.optimize.trained import is_constant, rearranged


@rule
def merge_reshapes(op: Reshaping) -> Op | Value | None:
    """reshape(reshape(x))  ->  reshape(x);  a reshape to the shape that x has  ->  x"""
    inner = op.input.op
    if isinstance(inner, Reshaping) and isinstance(op, tfl.Reshape):
        return op.replace(input=inner.input)
    if isinstance(inner, Reshaping) and inner.input.dims == op.result.dims:
        return inner.input
    return op.input if op.input.dims == op.result.dims else None


@rule
def spell_as_reshape(op: tfl.Squeeze | tfl.ExpandDims) -> Value:
    """squeeze(x),  expand_dims(x)  ->  reshape(x)"""
    return reshaped(op.input, op.result.shape)


@rule
def keep_reduced_axes(op: Reshaping) -> Op | None:
    """reshape(sum(x))  ->  sum(x, keep_dims), where the reshape puts the axes back"""
    reduction = private(op.input)
    if isinstance(reduction, common.Reduction):
        axes, whole = reduction.reduced_axes, reduction.input.dims
        for keep_dims in (True, False):
            if op.result.dims == reduced(whole, axes, keep_dims):
                return reduction.replace(keep_dims=keep_dims)
    return None


@rule
def compute_before_reshape(op: common.Elementwise) -> Op | None:
    """f(reshape(x), reshape(y), c)  ->  reshape(f(x, y, c))"""
    computed = [x for x in op.inputs if not is_constant(x)]
    reshapes = [made for x in computed if isinstance(made := private(x), Reshaping)]
    if not reshapes or len(reshapes) < len(computed):
        return None
    if computed != op.inputs:
        require_broadcasting(op)
    first = reshapes[0]
    require(first.input.rank <= max(MAX_RANK, op.result.rank), "it would get too many axes")
    for each in reshapes:
        require(each.input.dims == first.input.dims, "its operands come from other shapes")
        require(each.result.dims == op.result.dims, "it broadcasts")

    def before(operand: Value) -> Value:
        if isinstance(operand.op, Reshaping):
            return operand.op.input
        return rearranged(operand, as_row)

    def as_row(array: Array) -> Array:
        if array.size == 1:
            return array.reshape(())
        row = per_channel(array, op.result, first.input.dim(-1))
        require(row.size <= array.size, "its constant would grow")
        return row

    return first.replace(input=with_operands(op, [before(x) for x in op.inputs]).result)

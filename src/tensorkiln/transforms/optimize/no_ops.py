"""Ops that leave every element where it is.

x[:],  pad(x, 0),  tile(x, 1),  concat([x])     ->  x
sum(x) over axes of size 1,  x[None],  pack([x])  ->  reshape(x)
concat(split(x)),  pack(unpack(x))              ->  x
split(concat(xs)),  unpack(pack(xs))            ->  xs
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.common.indexing import sliced_size
from tensorkiln.ir import Dim, Op, Value
from tensorkiln.rewrite import rule
from tensorkiln.transforms.matching import bare, reshaped, scalar


@rule
def drop_empty_padding(op: tfl.Pad | tfl.PadV2 | tfl.MirrorPad) -> Value | None:
    """pad(x, 0)  ->  x"""
    return op.input if scalar(op.paddings) == 0 else None


@rule
def drop_single_copy(op: tfl.Tile | tfl.BroadcastTo) -> Value | None:
    """tile(x, 1),  broadcast_to(x, shape(x))  ->  x"""
    is_once = isinstance(op, tfl.Tile) and scalar(op.multiples) == 1
    return op.input if is_once or op.result.dims == op.input.dims else None


@rule
def drop_whole_slice(op: tfl.Slice) -> Value | None:
    """slice(x, 0, shape(x))  ->  x"""
    axes = zip(op.size.ints, op.input.shape)
    is_whole = not any(op.begin.ints) and all(size in (-1, whole) for size, whole in axes)
    return op.input if is_whole else None


@rule
def reshape_whole_strided_slice(op: tfl.StridedSlice) -> Value | None:
    """x[:, None],  x[0] of one row  ->  reshape(x)"""
    if not all(operand.constant is not None for operand in op.inputs[1:]):
        return None
    items = [item for item in op.known_subscripts() if item is not None]
    for item, size in zip(items, op.input.dims):
        if not isinstance(item, slice):
            is_whole = size == 1
        else:
            is_whole = (
                sliced_size(size, item) == size
                if isinstance(size, Dim)
                else range(size)[item] == range(size)
            )
        if not is_whole or op.attributes.get("offset"):
            return None
    return _as_result(op.input, op)


@rule
def drop_gather_in_order(op: tfl.Gather) -> Value | None:
    """gather(x, [0, 1, …, n − 1])  ->  reshape(x)"""
    indices, size = op.indices.array, op.params.dim(op.axis)
    in_order = indices.size == size and (indices.ravel() == np.arange(size)).all()
    return _as_result(op.params, op) if in_order and op.batch_dims == 0 else None


@rule
def reshape_reduction_of_one(op: common.Reduction) -> Value | None:
    """sum(x) over axes of size 1  ->  reshape(x), and so for every reduction"""
    is_trivial = all(op.input.shape[axis] == 1 for axis in op.reduced_axes)
    return _as_result(op.input, op) if is_trivial and isinstance(op, tfl.TflOp) else None


@rule
def drop_single_part(op: tfl.Split | tfl.SplitV | tfl.Unpack) -> Value | None:
    """split(x) into one part  ->  x;  unpack(x) of one row  ->  reshape(x)"""
    return _as_result(op.input, op) if len(op.results) == 1 else None


@rule
def drop_needless_concat(op: tfl.Concatenation | tfl.Pack) -> Op | Value | None:
    """concat([x, empty])  ->  x;  pack([x])  ->  reshape(x)"""
    values = op.values
    if isinstance(op, tfl.Concatenation):
        values = [x for x in values if x.shape[op.axis] != 0] or values
    if len(values) == 1 and bare(op.result):
        return _as_result(values[0], op)
    return op.replace(values=values) if len(values) < len(op.values) else None


@rule
def concat_of_split(op: tfl.Concatenation | tfl.Pack) -> Value | None:
    """concat(split(x)),  pack(unpack(x)),  concat(unpack(x))  ->  reshape(x), on one axis"""
    parts = op.values[0].op
    if parts is None or parts.results != op.values or not bare(op.result):
        return None
    match parts:
        case tfl.Unpack(x, axis=axis):
            pass
        case tfl.Split(input=x) | tfl.SplitV(input=x) if isinstance(op, tfl.Concatenation):
            axis = parts.axis.item
        case _:
            return None
    return _as_result(x, op) if axis % x.rank == op.axis % op.result.rank else None


@rule
def take_parts_back(op: tfl.Split | tfl.SplitV | tfl.Unpack) -> list[Value] | None:
    """split(concat(xs)),  unpack(pack(xs))  ->  xs, on one axis and at the same places"""
    whole = bare(op.input)
    if not isinstance(whole, tfl.Pack if isinstance(op, tfl.Unpack) else tfl.Concatenation):
        return None
    axis = op.axis if isinstance(op, tfl.Unpack) else op.axis.item
    if (axis - whole.axis) % op.input.rank or len(whole.values) != len(op.results):
        return None
    pairs = zip(whole.values, op.results)
    is_same = isinstance(op, tfl.Unpack) or all(x.dim(axis) == y.dim(axis) for x, y in pairs)
    return whole.values if is_same else None


def _as_result(x: Value, op: Op) -> Value:
    """Returns `x` in the shape of the result of `op`, which must keep the order of the axes."""
    is_same = x.shape == op.result.shape and not isinstance(op, tfl.Gather | tfl.StridedSlice)
    return x if is_same or x.dims == op.result.dims else reshaped(x, op.result.shape)

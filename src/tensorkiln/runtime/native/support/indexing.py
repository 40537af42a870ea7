"""What the kernels that read or write at run-time positions rely on."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.ir import F32, Op, Quantized, Value, unsplat
from tensorkiln.rewrite import require
from tensorkiln.runtime.native.support.kinds import source_of
from tensorkiln.runtime.native.support.tensors import INTEGERS, check_tensor


def dequantizes_rows(op: Op) -> bool:
    """Returns whether it picks rows of a quantized table, and gives them as floats."""
    is_lookup = isinstance(op, tfl.EmbeddingLookup)
    return is_lookup and op.result.element is F32 and bool(quantized_element(source_of(op)))


def check_gather(op: Op, indices: Value) -> None:
    source = source_of(op)
    require(indices.element in INTEGERS, "its indices are not 32- or 64-bit")
    check_tensor(indices)
    check_tensor(op.result)
    if dequantizes_rows(op):
        _check_table(source)
    else:
        check_tensor(source)
        require(source.element == op.result.element, "it changes the type")
    match op:
        case tfl.Gather(_, _, axis, shared):
            require(0 <= shared <= min(axis % source.rank, indices.rank), "its batch is odd")
            require(source.shape[:shared] == indices.shape[:shared], "its batches differ")
        case tfl.GatherNd():
            require(indices.dim(-1) <= source.rank, "it has more indices than axes")
        case tfl.EmbeddingLookup():
            require(indices.rank == 1 and source.rank > 1, "it picks no rows")
        case tfl.Slice(_, _, size):
            require(indices.shape == (source.rank,) and source.rank > 0, "its begin is odd")
            require(size.ints == op.result.shape, "its size depends on its begin")
            require(all(np.less_equal(size.ints, source.static_shape)), "it overflows")


def _check_table(table: Value) -> None:
    element = table.element
    assert isinstance(element, Quantized)
    require(table.array.ndim == 2 and table.dtype == np.int8, "its table is no matrix of bytes")
    require(not unsplat(element.zero_points).any(), "its table has zero points")
    has_row_scales = element.is_per_tensor or element.block_size or element.axis == 0
    require(has_row_scales, "its table has a scale for each column")


def check_update(op: tfl.DynamicUpdateSlice) -> None:
    operand, update, start = op.inputs
    require(operand.element == update.element == op.result.element, "it changes the type")
    require(start.element in INTEGERS and start.shape == (operand.rank,), "its start is odd")
    require(0 < update.rank == operand.rank, "its update has another rank")
    require(all(np.less_equal(update.static_shape, operand.static_shape)), "it overflows")

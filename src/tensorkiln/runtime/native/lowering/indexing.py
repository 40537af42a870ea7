"""Ops that read or write at positions that are known only at run time."""

from __future__ import annotations

import math
from operator import itemgetter

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import I4, Array, Op, Quantized, Value
from tensorkiln.ir.weights import PackedArray
from tensorkiln.runtime.native.builder import Builder
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.gather import Picks, gather
from tensorkiln.runtime.native.kernels.map_reduce import map_reduce
from tensorkiln.runtime.native.kernels.update import write_block
from tensorkiln.runtime.native.lowering.context import Context
from tensorkiln.runtime.native.lowering.hybrid import packed_weights
from tensorkiln.runtime.native.support.indexing import dequantizes_rows
from tensorkiln.runtime.native.support.kinds import indices_of, source_of
from tensorkiln.runtime.native.support.layers import quantizes_input
from tensorkiln.runtime.native.vectors import FLOAT, INDEX, Index, Register
from tensorkiln.runtime.native.views import Size, View, capacity_of, identity_of

MIN_TABLE_BYTES = 1 << 20  # A constant this large is not read into memory, but mapped.


def pick(context: Context, op: Op) -> None:
    """Lowers any gather, or a slice with a computed start."""
    source, index_value = source_of(op), indices_of(op)
    assert index_value is not None
    indices, limits, rank = context.view(index_value), context.parts(source), index_value.rank
    if dequantizes_rows(op):
        _look_up(context, op, _picks(context, op, indices[:, None], limits[:1]))
        return
    view = context.view(source).with_sizes(())
    if view.buffer.is_constant and view.array.shape == view.buffer.array.shape and view.is_dense:
        view = _table(context, view.array, view.zero)
    match op:
        case tfl.Gather(_, _, axis, shared):
            axis %= source.rank
            view = view.moveaxis(axis, 0)[(*[slice(None)] * (axis + 1), *[None] * (rank - shared))]
            indices = indices[(*[slice(None)] * shared, *[None] * (axis - shared), ..., None)]
            limits = [limits[axis]]
        case tfl.GatherNd():
            limits = limits[: indices.shape[-1]]
            view = view[(*[slice(None)] * len(limits), *[None] * (rank - 1), ...)]
        case tfl.Slice(_, _, size):
            view = view.through(lambda x: np.lib.stride_tricks.sliding_window_view(x, size.ints))
            limits = [[room] for room in view.shape[: source.rank]]
        case _:
            view, indices, limits = view[:, None], indices[:, None], limits[:1]
    epilogue = context.epilogue(op)
    spread = view.broadcast_to([*view.shape[: len(limits)], *epilogue.shape])
    gather(context.plan, spread, _picks(context, op, indices, limits), epilogue)


def _picks(context: Context, op: Op, indices: View, limits: list[list[Size]]) -> Picks:
    rank = len(indices.shape) - 1
    context.faults[:] = context.faults or [View.empty([3], np.int64)]
    spread = indices.broadcast_to([*op.result.static_shape[:rank], len(limits)])
    grid = [part for parts in context.parts(op.result)[:rank] for part in parts]
    return Picks(spread, grid, limits, context.faults[0], context.numbers[op] + 1)


def _table(context: Context, array: Array, zero: int = 0) -> View:
    def make() -> tuple[View, Array]:
        view = View.constant(array, zero=zero)
        view.buffer.is_table = array.nbytes >= MIN_TABLE_BYTES
        return view, array  # While the array lives, no other has its identity.

    return context.packed(("table", identity_of(array), zero), make)[0]


def _look_up(context: Context, op: Op, picks: Picks) -> None:
    """Emits rows of integers times their scales. Rows of int4 stay packed in the table."""
    table, plan, count = source_of(op), context.plan, op.result.dim(0)
    element, array, (rows, columns) = table.element, table.array, table.static_shape
    assert isinstance(element, Quantized)
    block = element.block_size or columns

    def by_blocks(view: View) -> View:
        return view.reshape(len(view.array), columns // block, -1)

    def picked(view: View) -> View:
        return view[:, None].broadcast_to([rows, count, *view.shape[1:]])

    scales = View.empty([count, columns // block, 1], np.float32)
    stored = context.packed(("scales", element), lambda: _scales(element, rows))
    gather(plan, picked(_table(context, stored)), picks, Epilogue.into(scales))
    scaling = Stage(lambda x, scale: x.to(FLOAT) * scale, [scales])
    epilogue = context.epilogue(op).rearranged(by_blocks).after(scaling)
    if not element.block_size and columns % plan.target.dot.group == 0 and _is_tied(context, table):
        _look_up_in_panels(context, table, picks, epilogue)
        return
    if not (isinstance(array, PackedArray) and array.storage is I4 and block % 2 == 0):
        gather(plan, picked(by_blocks(_table(context, array))), picks, epilogue)
        return
    pairs = picked(by_blocks(_table(context, array.packed.view(np.int8)).reshape(rows, -1)))
    for first, nibble in enumerate([_low_nibble, lambda byte: byte >> 4]):
        half = epilogue.rearranged(itemgetter((..., slice(first, None, 2))))
        gather(plan, pairs, picks, half.after(Stage(nibble)))


def _is_tied(context: Context, table: Value) -> bool:
    """Returns whether a dense layer has these weights too, as a decoder's last one often does."""
    dense = (op for op in context.layers if isinstance(op, tfl.FullyConnected))
    filters = (op.filter for op in dense if op.filter.type == table.type and quantizes_input(op))
    return identity_of(table.array) in (identity_of(x.array) for x in filters)


def _look_up_in_panels(context: Context, table: Value, picks: Picks, epilogue: Epilogue) -> None:
    """Reads rows from that layer's packed weights, so that they are in memory once."""
    panels, group = packed_weights(context, table)[0], context.plan.target.dot.group
    width, steps, count = panels.width, table.dim(1) // group, epilogue.shape[0]
    limits, places = [math.ceil(table.dim(0) / width), width], View.empty([count, 2], np.int32)
    for axis, part in enumerate([lambda row: row // width, lambda row: row % width]):
        map_reduce(context.plan, picks.indices[:, 0], Epilogue.into(places[:, axis], Stage(part)))
    strides = panels.stride, group, 0, width * group, 1
    source = panels.first.restrided([*limits, count, steps, group], strides)
    by_panel = picks._replace(indices=places, limits=[[limit] for limit in limits])
    gather(
        context.plan,
        source,
        by_panel,
        epilogue.rearranged(lambda x: x.reshape(count, steps, group)),
    )


def _low_nibble(byte: Register) -> Register:
    return byte << 28 >> 28


def _scales(element: Quantized, rows: int) -> Array:
    scales = element.scales.astype(np.float32)
    return np.broadcast_to(scales, rows)[:, None, None] if scales.ndim < 2 else scales[..., None]


def update_slice(context: Context, op: tfl.DynamicUpdateSlice) -> None:
    """Writes in place into an argument that nothing else reads, and else into a copy."""
    result, start = context.view(op.operand), context.view(op.start)
    if not _is_spent(context, op.operand, op):
        result = context.copy(result, context.allocate(op.result))
    context.views[op.result] = result
    sizes = list(zip(context.sizes(op.operand), context.sizes(op.update)))

    def corner(b: Builder) -> list[Index]:
        """Clamps the start, so that the block fits."""
        starts: list[Index] = []
        for axis, (whole, part) in enumerate(sizes):
            room = b.index(b.size(whole) - b.size(part)).min(capacity_of(whole) - capacity_of(part))
            starts.append(
                0 if whole == part else b.at(start, axis).read().to(INDEX).min(room).max(0)
            )
        return starts

    write_block(context.plan, context.view(op.update), corner, result)


def _is_spent(context: Context, value: Value, user: Op) -> bool:
    return value in context.writable and value.used_once and user.block is value.block

"""Elementwise ops, and those that move data. Many only make a new view, and cost nothing."""

from __future__ import annotations

from functools import partial

import numpy as np

from tensorkiln.dialects import common, tfl
from tensorkiln.ir import Op, Value
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.map_reduce import map_reduce
from tensorkiln.runtime.native.kernels.margins import fill_band
from tensorkiln.runtime.native.kernels.resample import resample
from tensorkiln.runtime.native.lowering.context import Context
from tensorkiln.runtime.native.lowering.formulas import decode, encode, settle
from tensorkiln.runtime.native.lowering.layouts import margin_for
from tensorkiln.runtime.native.support.kinds import source_of
from tensorkiln.runtime.native.vectors import Register
from tensorkiln.runtime.native.views import Length, View


def elementwise(context: Context, op: Op) -> None:
    first = op.inputs[0]
    epilogue = context.epilogue(op, context.stage(op, first))
    map_reduce(context.plan, context.view(first).broadcast_to(epilogue.shape), epilogue)


def reshape(context: Context, op: Op) -> None:
    dense = context.dense(context.view(source_of(op)))
    context.views[op.result] = dense.reshape(*op.result.static_shape)


def selection(context: Context, op: Op) -> None:
    """Picks views of the input by the op's own NumPy semantics."""
    source = source_of(op)
    view = context.view(source)
    arrays = op.compute_all([view.array if x is source else x.array for x in op.inputs])
    for result, array in zip(op.results, arrays):
        context.views[result] = View(view.buffer, array, view.zero)


def concatenate(context: Context, op: tfl.Concatenation | tfl.Pack) -> None:
    def convert(value: Value, scaled: Register) -> Register:
        return encode(decode(scaled, value), op)

    whole, start = context.allocate(op.result).moveaxis(op.axis, 0), 0
    for value in op.values:
        part = context.view(value)
        part = part[None] if isinstance(op, tfl.Pack) else part.moveaxis(op.axis, 0)
        place = whole[start : start + part.shape[0]]
        start += part.shape[0]
        stages = [] if value.element == op.result.element else [Stage(partial(convert, value))]
        epilogue = Epilogue.into(place.moveaxis(0, op.axis), *stages)
        map_reduce(context.plan, part.moveaxis(0, op.axis), epilogue)


def tile(context: Context, op: tfl.Tile) -> None:
    """Copies a broadcast view, splitting each result axis into the copies and the input's."""
    source = context.view(op.input)
    split = [size for pair in zip(op.multiples.ints, source.shape) for size in pair]
    copies = source[(None, slice(None)) * len(source.shape)].broadcast_to(split)
    context.copy(copies, context.allocate(op.result).reshape(*split))


def move_blocks(context: Context, op: tfl.DepthToSpace | tfl.SpaceToDepth) -> None:
    """Copies between views of [batch, rows, block rows, columns, block columns, channels]."""
    size, source, result = op.block_size, context.view(op.input), context.allocate(op.result)

    def by_depth(image: View) -> View:
        return image.reshape(*image.shape[:3], size, size, -1).moveaxis(3, 2)

    if isinstance(op, tfl.DepthToSpace):
        context.copy(by_depth(source), result.reshape(*by_depth(source).shape))
    else:
        context.copy(source.reshape(*by_depth(result).shape), by_depth(result))


def mirror_pad(context: Context, op: tfl.MirrorPad) -> None:
    """Copies the input to the middle, then mirrors it outward axis by axis."""
    source, result = context.view(op.input), context.allocate(op.result)
    pads, edge = op.paddings.array.tolist(), int(op.mode == "REFLECT")
    inner = [slice(before, before + size) for (before, _), size in zip(pads, source.shape)]
    context.copy(source, result[*inner])
    for axis, (before, after) in enumerate(pads):
        lines = result[*[slice(None)] * (axis + 1), *inner[axis + 1 :]].moveaxis(axis, 0)
        for side, count in (lines, before), (lines[::-1], after):
            if count:
                mirrored, outside = side[count + edge :][:count][::-1], side[:count]
                context.copy(mirrored.moveaxis(0, axis), outside.moveaxis(0, axis))


def pad(context: Context, op: tfl.Pad | tfl.PadV2) -> None:
    source = context.view(op.input)
    if margin := margin_for(op):
        context.views[op.result] = context.padded(
            op.input, source, margin, [after for _, after in margin.pads]
        )
        return
    is_given = isinstance(op, tfl.PadV2)
    filling = context.view(op.inputs[2]).reshape() if is_given else View.constant(0, np.float32)
    inner = context.allocate(op.result)
    for axis, (before, _) in enumerate(op.paddings.array.tolist()):
        leading, end = [slice(None)] * axis, before + source.shape[axis]
        for start, stop in (0, before), (end, inner.shape[axis]):
            if start < stop:
                side = inner[*leading, start:stop]
                context.copy(filling.broadcast_to(side.shape), side)
        inner = inner[*leading, before:end]
    sizes = context.sizes(op.input)
    context.copy(source, inner.with_sizes(sizes))
    for axis, (size, after) in enumerate(zip(sizes, op.paddings.array[:, 1].tolist())):
        if isinstance(size, Length) and after:
            fill_band(context.plan, inner, axis, size, after, 0)


def resize(context: Context, op: common.Resize) -> None:
    """Resamples at the positions that the op gives for a ramp of indices."""
    image = context.view(op.input)
    rows, columns = (
        op.compute(np.arange(old, dtype=np.float32).reshape(1, -1, 1, 1), np.array([new, 1]))
        for old, new in zip(image.shape[1:3], op.size.ints)
    )
    epilogue = context.epilogue(op, Stage(lambda scaled: settle(scaled, op)))
    resample(context.plan, image, rows.ravel(), columns.ravel(), epilogue)

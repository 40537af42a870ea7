"""Slices of dynamic axes. One from a fixed start is a view, and any other is a gather."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import I32, Dim, Value, const, entries
from tensorkiln.ir.dims import minimum
from tensorkiln.rewrite import require
from tensorkiln.runtime.padding.builder import Layout, Padder
from tensorkiln.runtime.padding.sizes import Size, is_static


def strided_slice(padder: Padder, op: tfl.StridedSlice) -> None:
    x, axis = padder.padded(op.input), 0
    layout: Layout = []
    for item in op.known_subscripts():
        if item is None:
            layout.append((1,))
            continue
        x = _subscripted(padder, x, axis, item)
        layout += padder.layout(x)[axis : axis + isinstance(item, slice)]
        axis += 1
    if padder.layout(x) != layout:
        x = padder.add(tfl.Reshape(x, const(padder.shape(layout), I32)), layout)
    padder.define(op.result, x, layout)


def plain_slice(padder: Padder, op: tfl.Slice) -> None:
    x = padder.padded(op.input)
    for axis, (start, count) in enumerate(zip(entries(op.begin), entries(op.size), strict=True)):
        if (start, count) != (0, -1):
            size = padder.whole(padder.layout(x)[axis])
            x = _taken(padder, x, axis, start, size - start if count == -1 else count)
    padder.define(op.result, x, padder.layout(x))


def reverse(padder: Padder, op: tfl.ReverseV2) -> None:
    x = padder.padded(op.input)
    for axis in {axis % x.rank for axis in op.axes.ints}:
        x = _subscripted(padder, x, axis, slice(None, None, -1))
    padder.define(op.result, x, padder.layout(x))


def _subscripted(padder: Padder, x: Value, axis: int, item: Any) -> Value:
    """Applies one of Python's subscripts, and keeps the axis."""
    if item in (slice(None, None, 1), slice(0, None, 1)):
        return x
    size = padder.whole(padder.layout(x)[axis])

    def position(index: Size) -> Size:
        is_from_end = padder.sizes.in_example(index) < 0
        padder.sizes.require_positive(-index if is_from_end else index + 1)
        return index + size if is_from_end else index

    if not isinstance(item, slice):
        return _taken(padder, x, axis, position(item), 1)
    if is_static((size, *(n for n in (item.start, item.stop, item.step) if n is not None))):
        picked = range(size)[item]  # type: ignore[arg-type]
        return _taken(padder, x, axis, picked.start, len(picked), picked.step)
    if item == slice(None, None, -1):
        return _taken(padder, x, axis, size - 1, size, -1)
    require(isinstance(item.step, int) and item.step > 0, "it steps backward")
    start = 0 if item.start is None else position(item.start)
    stop = size if item.stop is None else minimum(size, position(item.stop))
    return _taken(padder, x, axis, start, (stop - start + (item.step - 1)) // item.step, item.step)


def _taken(padder: Padder, x: Value, axis: int, start: Size, count: Size, step: int = 1) -> Value:
    layout, sizes = padder.layout(x), padder.sizes
    for index in start, start + (count - 1) * step:
        sizes.require_positive(index + 1)
        sizes.require_positive(padder.whole(layout[axis]) - index)
    layout[axis] = padder.part(count)
    offsets = np.arange(sizes.capacity(count), dtype=np.int32) * step
    if isinstance(start, Dim):
        indices = tfl.Add(const(offsets), padder.size_input([start], (), I32))
        return padder.add(tfl.Gather(x, padder.add(indices, [layout[axis]]), axis), layout)
    begin, end, strides = (
        np.zeros(x.rank, np.int32),
        np.array(x.shape, np.int32),
        np.ones(x.rank, np.int32),
    )
    begin[axis], end[axis], strides[axis] = start, start + len(offsets) * step, step
    op = tfl.StridedSlice(
        x, const(begin), const(end), const(strides), end_mask=int(end[axis] < 0) << axis
    )
    require(list(op.result.shape) == padder.shape(layout), "it leaves its input")
    return padder.add(op, layout)

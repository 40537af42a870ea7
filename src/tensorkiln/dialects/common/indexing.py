"""Ops that pick elements by position."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.ir import (
    I64,
    Array,
    Dim,
    Element,
    MaybeDim,
    MaybeDims,
    Op,
    Value,
    described_dims,
    entries,
)
from tensorkiln.ir.dims import minimum


class Slice(Op):
    """A size of -1 reaches to the end."""

    input: Value
    begin: Value
    size: Value
    symbolic = True

    def result_shape(self) -> MaybeDims:
        sizes, wanted = entries(self.size), described_dims(self.size)
        axes = zip(self.input.dims_or_unknown(len(sizes)), entries(self.begin), strict=True)
        rests = [None if extent is None else extent - start for extent, start in axes]
        shape = [rest if size == -1 else n for rest, size, n in zip(rests, sizes, wanted)]
        return tuple(None if isinstance(n, int) and n < 0 else n for n in shape)

    def compute(self, input: Array, begin: Array, size: Array) -> Any:
        stops = np.where(size == -1, input.shape, begin + size)
        if (begin < 0).any() or (stops > input.shape).any():
            raise ValueError(f"the slice from {begin} to {stops} leaves {list(input.shape)}")
        return input[tuple(map(slice, begin, stops))]


class StridedSlice(Op):
    """NumPy's basic indexing. Bit i of each mask applies to entry i of the three vectors."""

    input: Value
    begin: Value
    end: Value
    strides: Value
    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0
    symbolic = True

    def subscripts(
        self, begin: Sequence[Any], end: Sequence[Any], strides: Sequence[Any], rank: int
    ) -> list[Any]:
        """Returns None for each new axis, and an index or a slice for each axis of the input."""
        items: list[Any] = []
        for place, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
            bit = 1 << place
            if self.ellipsis_mask & bit:
                items.append(...)
            elif self.new_axis_mask & bit:
                items.append(None)
            elif self.shrink_axis_mask & bit:
                items.append(start)
            else:
                start = None if self.begin_mask & bit else start
                items.append(slice(start, None if self.end_mask & bit else stop, step))
        if sum(item is ... for item in items) > 1:
            raise ValueError("its subscripts have more than one ellipsis")
        spare = rank - sum(item is not None and item is not ... for item in items)
        if spare < 0:
            raise ValueError(f"there are too many subscripts for rank {rank}")
        gap = next((place for place, item in enumerate(items) if item is ...), len(items))
        return [*items[:gap], *[slice(None, None, 1)] * spare, *items[gap + 1 :]]

    def known_subscripts(self) -> list[Any]:
        """Returns `subscripts`, with a `Dim` for each dynamic bound."""
        bounds = entries(self.begin), entries(self.end), entries(self.strides)
        return self.subscripts(*bounds, self.input.rank)

    def result_shape(self) -> MaybeDims:
        sizes = iter(self.input.dims)
        shape: list[MaybeDim] = []
        for item in self.known_subscripts():
            size = 1 if item is None else next(sizes)
            if item is None or isinstance(item, slice):
                shape.append(1 if item is None else sliced_size(size, item))
        return tuple(shape)

    def compute(self, input: Array, begin: Array, end: Array, strides: Array) -> Any:
        items = self.subscripts(begin.tolist(), end.tolist(), strides.tolist(), input.ndim)
        return input[(*items, ...)]


def sliced_size(size: int | Dim, item: slice) -> MaybeDim:
    """Returns the length of `range(size)[item]`, as far as it is known."""
    if Dim not in map(type, (size, item.start, item.stop, item.step)):
        return len(range(size)[item])  # type: ignore[arg-type]
    if item.start not in (None, 0) or item.step != 1:
        return None
    if item.stop is None or item.stop == size:
        return size
    counts_from_start = item.stop.is_nonnegative if isinstance(item.stop, Dim) else item.stop >= 0
    return minimum(size, item.stop) if counts_from_start else None


def gathered_shape(params: MaybeDims, indices: MaybeDims, axis: int, batch_dims: int) -> MaybeDims:
    axis = positive_axis(axis, len(params))
    return (*params[:axis], *indices[batch_dims:], *params[axis + 1 :])


def gather(params: Array, indices: Array, axis: int, batch_dims: int) -> Any:
    """Gathers along `axis`. `params` and `indices` share their first `batch_dims` axes."""
    axis = positive_axis(axis, params.ndim)
    batch_dims += indices.ndim if batch_dims < 0 else 0
    check_range(indices, params.shape[axis])
    if batch_dims == 0:
        # `np.take` would first copy a whole table that is unaligned or transposed in its file.
        subscripts: tuple[Any, ...] = (*[slice(None)] * axis, indices, ...)
        return params[subscripts]
    batch, outer = math.prod(params.shape[:batch_dims]), math.prod(params.shape[batch_dims:axis])
    rows = params.reshape(batch, outer, *params.shape[axis:])
    picks = indices.reshape(batch, math.prod(indices.shape[batch_dims:]))
    picked = rows[np.arange(batch)[:, None], :, picks].swapaxes(1, 2)  # [batch, outer, picks, ...]
    shape: Any = gathered_shape(params.shape, indices.shape, axis, batch_dims)
    return picked.reshape(shape)


def check_range(indices: Array, sizes: Any) -> None:
    """Refuses indices out of range, as the runtimes do. NumPy would accept negative ones."""
    if (outside := (indices < 0) | (indices >= sizes)).any():
        index, size = (np.broadcast_to(x, outside.shape)[outside][0] for x in (indices, sizes))
        raise IndexError(f"the index {index} is outside [0, {size})")


def check_sorted(rows: Array) -> None:
    if (rows[..., 1:] < rows[..., :-1]).any():
        raise ValueError("an operand that must be sorted is not")


class GatherNd(Op):
    """The last axis of `indices` holds positions in the leading axes of `params`."""

    params: Value
    indices: Value

    def result_shape(self) -> MaybeDims:
        return self.indices.dims[:-1] + self.params.dims[self.indices.dim(-1) :]

    def compute(self, params: Array, indices: Array) -> Any:
        depth = indices.shape[-1]
        check_range(indices, params.shape[:depth])
        picked = params[tuple(np.moveaxis(indices, -1, 0))]
        return np.broadcast_to(picked, indices.shape[:-1] + params.shape[depth:])


class Where(Op):
    """The positions of the elements that are not zero, one a row."""

    condition: Value

    def result_shape(self) -> MaybeDims:
        shape = self.condition.tensor.shape
        return None, None if shape is None else len(shape)

    def result_element(self) -> Element:
        return I64

    def compute(self, condition: Array) -> Any:
        return np.argwhere(condition)


def clamped_window(shape: Sequence[int], starts: Array, sizes: Sequence[int]) -> tuple[slice, ...]:
    """Returns the slices of a block of `sizes` at `starts`, clamped to lie within `shape`."""
    room = np.subtract(shape, sizes)
    if (room < 0).any():
        raise ValueError(f"a block of {list(sizes)} does not fit in {list(shape)}")
    starts = np.clip(starts, 0, room)
    return tuple(map(slice, starts, starts + sizes))


class DynamicUpdateSlice(Op):
    """`operand` with `update` written at `start`, which is clamped so that it fits."""

    operand: Value
    update: Value
    start: Value

    def compute(self, operand: Array, update: Array, start: Array) -> Any:
        result = operand.copy()
        result[clamped_window(operand.shape, start, update.shape)] = update
        return result

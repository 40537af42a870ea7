"""Ops whose result may share memory with their argument."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce, wraps
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.nn import indexing
from tensorkiln.dialects.nn.indexing import along, positions
from tensorkiln.dialects.sizes import differs, larger, smaller
from tensorkiln.frontends.torch.aliases import scattered
from tensorkiln.frontends.torch.ops.promotion import (
    DType,
    Ints,
    Placement,
    Sizes,
    as_dtype,
    axes_of,
    converted,
)
from tensorkiln.frontends.torch.ops.registry import Aliasing, Function, Record, aten, require

_LAST = (1 << 31) - 1  # PyTorch spells "to the end" as the greatest int64.


def _reshaped_back(x: Expr, view: Expr, **_: Any) -> Expr:
    return view if view.value.dims == x.value.dims else b.reshape(view, x.sizes)


def _reshaping(names: str, aliasing: Aliasing = Aliasing.ALWAYS) -> Callable[[Function], Function]:
    return aten(names, aliasing=aliasing, put_back=_reshaped_back)


def viewing(
    names: str, put_back: Callable[..., Expr] | None = None
) -> Callable[[Function], Function]:
    return aten(names, aliasing=Aliasing.ALWAYS, put_back=put_back)


@_reshaping("alias detach lift_fresh positive resolve_conj resolve_neg")
def alias(x: Expr) -> Expr:
    return x


@_reshaping("contiguous", Aliasing.IF_UNCHANGED)
@aten("clone")
def clone(x: Expr, memory_format: Placement = None) -> Expr:
    return x


@_reshaping("to", Aliasing.IF_UNCHANGED)
@aten("_to_copy")
def to(
    x: Expr,
    dtype: DType = None,
    layout: Placement = None,
    device: Placement = None,
    pin_memory: Placement = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Placement = None,
) -> Expr:
    return as_dtype(x, dtype)


@_reshaping("type_as to.other", Aliasing.IF_UNCHANGED)
def type_as(
    x: Expr,
    other: Expr,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Placement = None,
) -> Expr:
    return converted(x, other.element)


@_reshaping("view _unsafe_view")
def view(x: Expr, size: Sizes) -> Expr:
    return b.reshape(x, size)


@_reshaping("reshape", Aliasing.IF_STRIDES_ALLOW)
def reshape(x: Expr, shape: Sizes) -> Expr:
    return b.reshape(x, shape)


@_reshaping("view_as reshape_as", Aliasing.IF_STRIDES_ALLOW)
def view_as(x: Expr, other: Expr) -> Expr:
    return b.reshape(x, other.sizes)


@_reshaping("flatten ravel", Aliasing.IF_STRIDES_ALLOW)
def flatten(x: Expr, start_dim: int = 0, end_dim: int = -1) -> Expr:
    sizes = x.sizes or [1]
    start, end = start_dim % len(sizes), end_dim % len(sizes) + 1
    return b.reshape(x, [*sizes[:start], b.product(sizes[start:end]), *sizes[end:]])


@_reshaping("unflatten")
def unflatten(x: Expr, dim: int, sizes: Sizes) -> Expr:
    known = b.product(n for n in sizes if differs(n, -1))
    parts = [n if differs(n, -1) else x.size(dim) // known for n in sizes]
    return b.reshape(x, [*x.sizes[: dim % x.rank], *parts, *x.sizes[dim % x.rank + 1 :]])


@aten("squeeze", aliasing=Aliasing.ALWAYS, put_back=_reshaped_back, takes_record=True)
def squeeze(record: Record, x: Expr, dim: int | Ints | None = None) -> Expr:
    """A dynamic axis stays, even where the user has fixed it at 1."""
    axes = [axis for axis in axes_of(x, dim) if record.meta.shape[axis] == 1 and dim != []]
    return b.squeeze(x, *axes) if axes else x


@_reshaping("unsqueeze")
def unsqueeze(x: Expr, dim: int) -> Expr:
    return b.expand_dims(x, dim)


@viewing("expand broadcast_to")
def expand(x: Expr, size: Sizes, implicit: bool = False) -> Expr:
    sizes = [n if differs(n, -1) else x.size(axis) for axis, n in enumerate(size, -len(size))]
    if len(sizes) == x.rank and all(isinstance(n, int) and n == m for n, m in zip(sizes, x.shape)):
        return x
    return b.broadcast_to(x, sizes)


@viewing("expand_as")
def expand_as(x: Expr, other: Expr) -> Expr:
    return expand(x, other.sizes)


def _permuting(names: str) -> Callable[[Callable[..., Ints]], Callable[..., Expr]]:
    """Registers a view, given a function that returns its permutation."""

    def register(order_of: Callable[..., Ints]) -> Callable[..., Expr]:
        @wraps(order_of)
        def take(x: Expr, *others: Any, **named: Any) -> Expr:
            return b.transpose(x, order_of(x, *others, **named))

        def put_back(x: Expr, view: Expr, **named: Any) -> Expr:
            return b.transpose(view, np.argsort(order_of(x, **named)).tolist())

        return viewing(names, put_back)(take)

    return register


@_permuting("permute")
def permute(x: Expr, dims: Ints) -> Ints:
    return [axis % x.rank for axis in dims]


def _swapped(rank: int, first: int, second: int) -> Ints:
    order = list(range(rank))
    if rank:
        order[first], order[second] = order[second], order[first]
    return order


@_permuting("transpose swapdims")
def transpose(x: Expr, dim0: int, dim1: int) -> Ints:
    return _swapped(x.rank, dim0, dim1)


@_permuting("swapaxes")
def swapaxes(x: Expr, axis0: int, axis1: int) -> Ints:
    return _swapped(x.rank, axis0, axis1)


@_permuting("t numpy_T")
def reversed_axes(x: Expr) -> Ints:
    return range(x.rank)[::-1]


@_permuting("mT")
def matrix_transpose(x: Expr) -> Ints:
    return _swapped(x.rank, -1, -2)


@_permuting("movedim moveaxis")
def movedim(x: Expr, source: int | Ints, destination: int | Ints) -> Ints:
    sources, places = (
        np.atleast_1d(axes).astype(int) % max(x.rank, 1) for axes in (source, destination)
    )
    order = [axis for axis in range(x.rank) if axis not in sources]
    for place, axis in sorted(zip(places.tolist(), sources.tolist()))[: x.rank]:
        order.insert(place, axis)
    return order


def _bounds(start: Size | None, end: Size | None, step: Size) -> slice:
    start, end = (max(-_LAST, min(n, _LAST)) if isinstance(n, int) else n for n in (start, end))
    return slice(
        start if start is not None and differs(start, 0) else None,
        end if end is not None and differs(end, _LAST) else None,
        step,
    )


@aten("slice_scatter")
def slice_scatter(
    x: Expr,
    src: Expr,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Expr:
    src, bounds = converted(src, x.element), _bounds(start, end, step)
    if differs(step, 1):
        return indexing.index_put(x, [*[None] * (dim % x.rank), b.arange(x.size(dim))[bounds]], src)
    parts = [src] if bounds.start is None else [along(x, dim, slice(bounds.start)), src]
    if bounds.stop is not None:
        parts.append(along(x, dim, slice(reduce(operator.add, (p.size(dim) for p in parts)), None)))
    return b.concat([part for part in parts if part.shape[dim] != 0] or [x], dim)


@viewing("slice", slice_scatter)
def slice_(
    x: Expr, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Expr:
    bounds = _bounds(start, end, step)
    is_whole = bounds.start is None and bounds.stop is None and not differs(step, 1)
    return x if is_whole else along(x, dim, bounds)


def _from_start(x: Expr, dim: int, index: Size) -> Size:
    if isinstance(index, Expr):
        return indexing.wrapped(index, x.size(dim))
    return index + x.size(dim) if index < 0 else index


@viewing(
    "narrow", lambda x, view, dim, start, length: slice_scatter(x, view, dim, start, _LAST - 1)
)
def narrow(x: Expr, dim: int, start: Size, length: Size) -> Expr:
    start = _from_start(x, dim, start)
    return along(x, dim, slice(start, start + length))


@aten("select_scatter")
def select_scatter(x: Expr, src: Expr, dim: int, index: Size) -> Expr:
    start = _from_start(x, dim, index)
    return slice_scatter(x, b.expand_dims(src, dim % x.rank), dim, start, start + 1)


@viewing("select", select_scatter)
def select(x: Expr, dim: int, index: Size) -> Expr:
    return along(x, dim, _from_start(x, dim, index))


@viewing("split_with_sizes unsafe_split_with_sizes")
def split_with_sizes(x: Expr, split_sizes: Sizes, dim: int = 0) -> list[Expr]:
    if len(split_sizes) == 1:
        return [x]
    if not any(isinstance(n, Expr) for n in split_sizes) and len(set(split_sizes)) == 1:
        return b.split(x, len(split_sizes), dim % x.rank)
    return b.results(tf.SplitV, x, b.vector(split_sizes), dim % x.rank, num_split=len(split_sizes))


@aten("split unsafe_split", aliasing=Aliasing.ALWAYS, takes_record=True)
def split(record: Record, x: Expr, split_size: Size | Sizes, dim: int = 0) -> list[Expr]:
    if not isinstance(split_size, Sequence):
        whole = record.result_count - 1
        split_size = [*[split_size] * whole, x.size(dim) - split_size * whole]
    return split_with_sizes(x, split_size, dim)


@aten("chunk unsafe_chunk", aliasing=Aliasing.ALWAYS, takes_record=True)
def chunk(record: Record, x: Expr, chunks: int, dim: int = 0) -> list[Expr]:
    return split(record, x, (x.size(dim) + (chunks - 1)) // chunks, dim)


@aten("tensor_split.sections", aliasing=Aliasing.ALWAYS, takes_record=True)
def tensor_split(record: Record, x: Expr, sections: int, dim: int = 0) -> list[Expr]:
    sizes = [(x.size(dim) + (sections - 1 - n)) // sections for n in range(record.result_count)]
    return split_with_sizes(x, sizes, dim)


@viewing("tensor_split.indices")
def split_at(x: Expr, indices: Sizes, dim: int = 0) -> list[Expr]:
    return [slice_(x, dim, *ends) for ends in zip([None, *indices], [*indices, None])]


@aten("unbind", aliasing=Aliasing.ALWAYS, takes_record=True)
def unbind(record: Record, x: Expr, dim: int = 0) -> list[Expr]:
    return b.results(tf.Unpack, x, num=record.result_count, axis=dim % x.rank)


@viewing("diagonal")
def diagonal(x: Expr, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Expr:
    x = movedim(x, [dim1, dim2], [-2, -1])
    *batch, rows, columns = x.sizes
    row, column = max(-offset, 0), max(offset, 0)
    steps = b.arange(larger(smaller(rows - row, columns - column), 0))
    places = steps * (columns + 1) + (columns * row + column)
    return b.gather(b.reshape(x, [*batch, rows * columns]), places, len(batch))


@aten("diagonal_scatter")
def diagonal_scatter(x: Expr, src: Expr, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Expr:
    return scattered(x, partial(diagonal, offset=offset, dim1=dim1, dim2=dim2), src)


@viewing("unfold")
def unfold(x: Expr, dimension: int, size: int, step: int) -> Expr:
    if not x.rank:
        return b.reshape(x, [1])[:size]
    axis = dimension % x.rank
    starts = b.arange((x.size(axis) - size) // step + 1) * step
    return b.move_axis(b.gather(x, starts[:, None] + b.arange(size), axis), axis + 1, -1)


@aten("as_strided", aliasing=Aliasing.ALWAYS, takes_record=True)
def as_strided(
    record: Record, x: Expr, size: Sizes, stride: Sizes, storage_offset: Size | None = None
) -> Expr:
    """Takes a strided view, after putting `x` in the order that it has in memory."""
    meta = record.meta
    order = sorted(range(x.rank), key=lambda axis: -meta.strides[axis])
    dense = [
        math.prod(meta.example_shape[n] for n in order[place + 1 :]) for place in range(x.rank)
    ]
    is_dense = all(
        meta.example_shape[n] == 1 or meta.strides[n] == step for n, step in zip(order, dense)
    )
    require(is_dense and (storage_offset is None or not meta.offset), "of a part of a tensor")
    places = b.tensor(0 if storage_offset is None else storage_offset)
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        places = places + positions(count, axis, len(size)) * step
    return b.gather(b.reshape(b.transpose(x, order), [-1]), places)

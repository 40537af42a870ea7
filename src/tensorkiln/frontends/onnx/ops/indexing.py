"""Slices, gathers, scatters and selections."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.dialects.nn import indexing
from tensorkiln.dialects.nn.indexing import along, gather_along, wrapped
from tensorkiln.dialects.sizes import differs
from tensorkiln.frontends.onnx.node import (
    Maybe,
    axes_of,
    choose,
    only,
    scalar,
    sizes_of,
    translates,
)
from tensorkiln.ir import (
    BOOL,
    I32,
    I64,
    Declined,
    entries,
)

FAR = 2**31 - 1  # Exporters write the largest integer for "to the end".


def _scattered(scatter: Callable[..., Expr], x: Expr, updates: Expr, reduction: str) -> Expr:
    only("reduction", reduction, "none", "add", "mul", "max", "min", "mean")
    if reduction != "mean":
        return scatter(x, updates, reduction)
    counts = scatter(*(b.fill(z.sizes, 1, x.element) for z in (x, updates)), "add")
    total = scatter(x, updates, "add")
    return total // counts if x.element.is_integer else total / counts


def _bounds(x: Expr) -> list[Size]:
    """Returns the entries as int32, without overflow."""
    bounds = sizes_of(x)
    for place, entry in enumerate(entries(x.value)):
        if isinstance(entry, int):
            bounds[place] = min(max(entry, -FAR), FAR)
        elif not entry.is_size and x.element is I64:
            bounds[place] = b.cast(b.clip(b.reshape(x, [-1])[place], -FAR, FAR), I32)
    return bounds


@translates("Slice")
def strided_slice(
    x: Expr, starts: Expr, ends: Expr, axes: Maybe = None, steps: Maybe = None
) -> Expr:
    firsts, subscripts = _bounds(starts), [slice(None)] * x.rank
    chosen = axes_of(range(len(firsts)) if axes is None else axes, x.rank)
    strides = (
        [1] * len(firsts) if steps is None else [min(max(n, -FAR), FAR) for n in steps.value.ints]
    )
    for axis, start, end, step in zip(chosen, firsts, _bounds(ends), strides, strict=True):
        if step < 0 and isinstance(start, int) and (size := x.shape[axis]):
            start = max(start, -size)  # NumPy would give nothing, but ONNX the first element.
        is_whole = isinstance(end, int) and (end == FAR or (end == -FAR and step < 0))
        is_first = step > 0 and not differs(start, 0)
        subscripts[axis] = slice(None if is_first else start, None if is_whole else end, step)
    return x[*subscripts]


@translates("Gather")
def gather(x: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    axis, known = positive_axis(axis, x.rank), indices.value.constant
    size = x.shape[axis]
    if known is not None and size is not None and ((known < -size) | (known >= size)).any():
        raise ValueError(f"an index is outside an axis of size {size}")
    if known is not None and known.ndim == 0:
        return along(x, axis, int(known))
    return b.gather(x, wrapped(indices, x.size(axis)), axis)


@translates("GatherElements")
def gather_elements(x: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    axis = positive_axis(axis, x.rank)
    return gather_along(x, wrapped(indices, x.size(axis)), axis)


def _coordinates(indices: Expr) -> list[Expr]:
    if (known := indices.value.constant) is not None:
        return [b.tensor(each) for each in np.moveaxis(known, -1, 0)]
    return b.unstack(indices, -1)


@translates("GatherND")
def gather_nd(x: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    batch = [indexing.positions(x.size(n), n, indices.rank - 1) for n in range(x.rank)[:batch_dims]]
    return indexing.advanced_index(x, [*batch, *_coordinates(indices)])


@translates("Scatter", "ScatterElements")
def scatter_elements(
    x: Expr, indices: Expr, updates: Expr, *, axis: int = 0, reduction: str = "none"
) -> Expr:
    places = wrapped(indices, x.size(positive_axis(axis, x.rank)))
    return _scattered(
        lambda x, new, how: indexing.scatter_along(x, places, new, axis, how), x, updates, reduction
    )


@translates("ScatterND")
def scatter_nd(x: Expr, indices: Expr, updates: Expr, *, reduction: str = "none") -> Expr:
    places = _coordinates(indices)
    return _scattered(lambda x, *rest: indexing.index_put(x, places, *rest), x, updates, reduction)


@translates("TensorScatter")
def tensor_scatter(
    cache: Expr, update: Expr, starts: Maybe = None, *, axis: int = -2, mode: str = "linear"
) -> Expr:
    axis, is_circular = (
        positive_axis(axis, cache.rank),
        choose("mode", mode, {"linear": False, "circular": True}),
    )
    if not is_circular and (starts is None or cache.shape[0] == 1):
        return b.op(
            nn.CacheUpdate, cache, update, 0 if starts is None else scalar(starts), axis=axis
        )
    places = indexing.positions(update.size(axis), axis, update.rank)
    if starts is not None:
        places += b.cast(starts, I32)[:, *[None] * (update.rank - 1)]
    places = b.broadcast_to(places % cache.size(axis) if is_circular else places, update.sizes)
    return indexing.scatter_along(cache, places, update, axis)


@translates("TopK")
def top_k(
    x: Expr, k: Expr, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Expr, Expr]:
    """Always sorts, which `sorted=0` allows."""
    (count,) = sizes_of(k)
    values, indices = indexing.top_k(x, count, positive_axis(axis, x.rank), bool(largest))
    return values, b.cast(indices, I64)


@translates("NonZero")
def non_zero(x: Expr) -> Expr:
    return b.transpose(b.op(tf.Where, b.cast(x, BOOL)), [1, 0])


@translates("Compress")
def compress(x: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    kept = b.reshape(b.op(tf.Where, condition), [-1])
    if axis is None:
        return b.gather(b.reshape(x, [-1]), kept)
    return b.gather(x, kept, positive_axis(axis, x.rank))


@translates("Unique")
def unique(x: Expr, *, axis: int | None = None, sorted: int = 1) -> tuple[Expr, ...]:
    """Returns the values, the first place of each, each element's value, and the counts."""
    if axis is not None and x.rank != 1:
        raise Declined("unique slices are not supported, only unique elements")
    ordered, order = indexing.sort(b.reshape(x, [-1]), 0)
    places = b.arange(ordered.size(0))
    is_first = (places == 0) | (ordered != b.gather(ordered, b.maximum(places - 1, 0)))
    starts = b.cast(b.reshape(b.op(tf.Where, is_first), [-1]), I32)
    groups = b.op(tf.Cumsum, b.cast(is_first, I32), 0) - 1
    values, firsts = b.gather(ordered, starts), b.gather(order, starts)
    counts = b.concat([starts, b.vector([ordered.size(0)])], 0)[1:] - starts
    inverse = b.gather(groups, indexing.sort(order, 0)[1])
    if not sorted:
        firsts, by_place = indexing.sort(firsts, 0)
        values, counts = b.gather(values, by_place), b.gather(counts, by_place)
        inverse = b.gather(indexing.sort(by_place, 0)[1], inverse)
    return values, *(b.cast(each, I64) for each in (firsts, inverse, counts))

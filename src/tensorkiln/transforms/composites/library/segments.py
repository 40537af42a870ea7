"""Sorted segments, counts and scatters, from the builtins for unsorted segments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.ir import F32, I32, Element, Op
from tensorkiln.transforms.composites.library.registry import composite
from tensorkiln.transforms.formulas import segment_count


def combined(kind: type[Op], rows: Expr, ids: Expr, count: Size) -> Expr:
    return b.op(kind, rows, b.cast(ids, I32), b.cast(count, I32))


def segment_sizes(ids: Expr, count: Size) -> Expr:
    return combined(tf.UnsortedSegmentSum, b.fill(ids.sizes, 1, I32), ids, count)


def _sizes(rows: Expr, ids: Expr, count: Expr) -> Expr:
    """Returns the segments' sizes, shaped to broadcast over their rows."""
    return segment_sizes(ids, count)[:, *[None] * (rows.rank - 1)]


@composite("SegmentProd")
def segment_product(data: Expr, ids: Expr) -> Expr:
    return combined(tf.UnsortedSegmentProd, data, ids, segment_count(ids))


def _segment_extreme(kind: type[Op]) -> Callable[[Expr, Expr], Expr]:
    def extreme(data: Expr, ids: Expr) -> Expr:
        count = segment_count(ids)
        return b.where(_sizes(data, ids, count) > 0, combined(kind, data, ids, count), 0)

    return extreme


composite("SegmentMax")(_segment_extreme(tf.UnsortedSegmentMax))
composite("SegmentMin")(_segment_extreme(tf.UnsortedSegmentMin))


@composite("SegmentMean")
def segment_mean(data: Expr, ids: Expr, count: Expr | None = None) -> Expr:
    count = segment_count(ids) if count is None else count
    sizes = b.maximum(_sizes(data, ids, count), 1)
    return combined(tf.UnsortedSegmentSum, data, ids, count) / b.cast(sizes, data.element)


@composite("SparseSegmentSum", "SparseSegmentSumWithNumSegments")
def sparse_segment_sum(data: Expr, indices: Expr, ids: Expr, count: Expr | None = None) -> Expr:
    count = segment_count(ids) if count is None else count
    return combined(tf.UnsortedSegmentSum, b.gather(data, indices), ids, count)


@composite("SparseSegmentMean", "SparseSegmentMeanWithNumSegments")
def sparse_segment_mean(data: Expr, indices: Expr, ids: Expr, count: Expr | None = None) -> Expr:
    return segment_mean(b.gather(data, indices), ids, count)


@composite("SparseSegmentSqrtN", "SparseSegmentSqrtNWithNumSegments")
def sparse_segment_sqrt_n(data: Expr, indices: Expr, ids: Expr, count: Expr | None = None) -> Expr:
    count = segment_count(ids) if count is None else count
    sizes = b.cast(b.maximum(_sizes(data, ids, count), 1), data.element)
    return sparse_segment_sum(data, indices, ids, count) / b.sqrt(sizes)


@composite("Bincount")
def bincount(values: Expr, size: Expr, weights: Expr) -> Expr:
    flat_weights = weights if 0 in weights.shape else b.reshape(weights, [-1])
    return dense_bincount(b.reshape(values, [-1]), size, flat_weights, binary_output=False)


@composite("DenseBincount")
def dense_bincount(values: Expr, size: Expr, weights: Expr, *, binary_output: bool) -> Expr:
    """Counts each row into bins of its own. An id of −1 drops a value."""
    size, rows = b.cast(size, I32), values.sizes[:-1]
    bins = b.cast(values, I32)
    if rows:
        bins = bins + (b.arange(rows[0]) * size)[:, None]
    ids = b.reshape(b.where(values < b.cast(size, values.element), bins, -1), [-1])
    if 0 in weights.shape or binary_output:
        amounts = b.fill(ids.sizes, 1, I32 if weights.element.is_integer else F32)
    else:
        amounts = b.reshape(weights, [-1])
    counts = combined(tf.UnsortedSegmentSum, amounts, ids, b.product([*rows, size]))
    counts = b.minimum(counts, 1) if binary_output else counts
    return b.cast(b.reshape(counts, [*rows, size]), weights.element)


@composite("TensorScatterAdd")
def scatter_add(x: Expr, indices: Expr, updates: Expr) -> Expr:
    return _scattered(x, indices, updates, partial(combined, tf.UnsortedSegmentSum))


@composite("TensorScatterSub")
def scatter_subtract(x: Expr, indices: Expr, updates: Expr) -> Expr:
    return scatter_add(x, indices, -updates)


@composite("TensorScatterMax")
def scatter_max(x: Expr, indices: Expr, updates: Expr) -> Expr:
    return _scattered(x, indices, updates, partial(combined, tf.UnsortedSegmentMax))


@composite("TensorScatterMin")
def scatter_min(x: Expr, indices: Expr, updates: Expr) -> Expr:
    return _scattered(x, indices, updates, partial(combined, tf.UnsortedSegmentMin))


@composite("TensorScatterUpdate")
def scatter_update(x: Expr, indices: Expr, updates: Expr) -> Expr:
    def last(rows: Expr, ids: Expr, count: Size) -> Expr:
        return b.gather(rows, combined(tf.UnsortedSegmentMax, b.arange(ids.size(0)), ids, count))

    return _scattered(x, indices, updates, last)


def _scattered(
    x: Expr, indices: Expr, updates: Expr, combine: Callable[[Expr, Expr, Size], Expr]
) -> Expr:
    """Scatters by reducing the rows of `x`, then the updates, in one segment for each position."""
    depth = indices.value.dim(-1)
    outer, inner = x.sizes[:depth], x.sizes[depth:]
    strides = b.vector(b.product(outer[axis + 1 :]) for axis in range(depth))
    places = b.reduce_sum(b.reshape(b.cast(indices, I32), [-1, depth]) * strides, 1)
    count, width = b.product(outer), b.product(inner)
    rows = b.concat([b.reshape(x, [count, width]), b.reshape(updates, [places.size(0), width])], 0)
    return b.reshape(combine(rows, b.concat([b.arange(count), places], 0), count), x.sizes)


@composite("InplaceUpdate")
def update_rows(x: Expr, rows: Expr, updates: Expr) -> Expr:
    return scatter_update(x, rows[:, None], updates)


@composite("TensorStridedSliceUpdate")
def update_slice(x: Expr, begin: Expr, end: Expr, strides: Expr, value: Expr, **masks: int) -> Expr:
    """Scatters the values to the indices that the same slice takes from an arange."""
    numbers = b.reshape(b.arange(b.product(x.sizes)), x.sizes)
    places = b.op(tf.StridedSlice, numbers, begin, end, strides, **masks)
    updates = b.broadcast_to(value, places.sizes)
    return b.reshape(scatter_update(b.reshape(x, [-1]), places[..., None], updates), x.sizes)


@composite("HistogramFixedWidth")
def histogram(values: Expr, value_range: Expr, count: Expr, *, dtype: Element) -> Expr:
    values, (low, high) = b.reshape(values, [-1]), (value_range[0], value_range[1])
    offsets = b.cast(b.clip(values, low, high) - low, F32)
    bins = b.cast(offsets * b.cast(count, F32) / b.cast(high - low, F32), I32)
    return b.cast(segment_sizes(b.minimum(bins, count - 1), count), dtype)


@composite("InvertPermutation")
def invert_permutation(x: Expr) -> Expr:
    return b.cast(combined(tf.UnsortedSegmentSum, b.arange(x.size(0)), x, x.size(0)), x.element)

"""Gathering, scattering and sorting along any axis, as NumPy, PyTorch and ONNX define them.

These are formulas over the tf dialect's gathers and scatters, which every back end has.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.ir import BOOL, I32

Reduction = Literal["none", "add", "mul", "max", "min"]
Subscripts = Sequence[Expr | None]  # An index tensor or a mask for each axis. None is `:`.


def wrapped(indices: Expr, size: Size) -> Expr:
    """Returns int32 indices, with negative ones counted from the end."""
    known = indices.value.constant
    if known is not None and (isinstance(size, int) or not (known < 0).any()):
        return b.tensor(
            np.where(known < 0, known + size, known) if (known < 0).any() else known, I32
        )
    indices = b.cast(indices, I32)
    return b.where(indices < 0, indices + size, indices)


def along(x: Expr, axis: int, subscript: slice | Size) -> Expr:
    """Returns `x[:, ..., :, subscript]`, with the subscript on `axis`."""
    return x[*[slice(None)] * (axis % x.rank), subscript]


def positions(size: Size, axis: int, rank: int) -> Expr:
    """Returns 0, 1, ..., shaped to broadcast along `axis`."""
    return b.reshape(b.arange(size), [size if n == axis % rank else 1 for n in range(rank)])


def _cropped(x: Expr, like: Expr, but: int | None = None) -> Expr:
    """Returns the leading part of `x` that has the sizes of `like`, on all axes but one."""
    kept = [n == but or x.value.dims[n] == like.value.dims[n] for n in range(x.rank)]
    if all(kept):
        return x
    return x[*(slice(None if whole else like.size(n)) for n, whole in enumerate(kept))]


def gather_along(x: Expr, indices: Expr, axis: int) -> Expr:
    """Computes `result[i, j, k] = x[i, indices[i, j, k], k]` for axis 1. No index is negative."""
    axis %= x.rank
    x, indices = _cropped(x, indices, but=axis), b.cast(indices, I32)
    if all(size == 1 for n, size in enumerate(indices.shape) if n != axis):
        return b.gather(x, b.reshape(indices, [-1]), axis)
    x, indices = b.move_axis(x, axis, -1), b.move_axis(indices, axis, -1)
    return b.move_axis(b.gather(x, indices, x.rank - 1, x.rank - 1), -1, axis)


def scatter_along(
    x: Expr, indices: Expr, updates: Expr, axis: int, reduction: Reduction = "none"
) -> Expr:
    """Returns `x` with `x[i, indices[i, j, k], k] = updates[i, j, k]`, for axis 1."""
    indices = b.cast(indices, I32)
    updates = _cropped(updates, indices) if updates.rank else b.broadcast_to(updates, indices.sizes)
    places = [
        indices if n == axis % x.rank else positions(size, n, x.rank)
        for n, size in enumerate(indices.sizes)
    ]
    rows = b.reshape(_linear(places, x.sizes), [-1])
    flat = scatter_rows(b.reshape(x, [-1]), rows, b.reshape(updates, [-1]), reduction)
    return b.reshape(flat, x.sizes)


def scatter_rows(x: Expr, rows: Expr, updates: Expr, reduction: Reduction = "none") -> Expr:
    """Returns `x` with `x[rows] = updates`. No index is negative."""
    if x.element is BOOL:
        return scatter_rows(b.cast(x, I32), rows, b.cast(updates, I32), reduction) > 0
    if reduction == "mul":
        return x * b.op(tf.UnsortedSegmentProd, updates, rows, x.size(0))
    kind = {
        "none": tf.TensorScatterUpdate,
        "add": tf.TensorScatterAdd,
        "max": tf.TensorScatterMax,
        "min": tf.TensorScatterMin,
    }[reduction]
    return b.op(kind, x, b.expand_dims(rows, -1), updates)


def _linear(places: Sequence[Expr], sizes: Sequence[Size]) -> Expr:
    """Returns the row-major positions of these coordinates, which broadcast."""
    return reduce(
        lambda total, pair: total * pair[1] + pair[0], zip(places[1:], sizes[1:]), places[0]
    )


class _Selection:
    """Advanced indexing, as `indices` into one `axis` of `merged`, a rearrangement of `x`."""

    def __init__(self, x: Expr, subscripts: Subscripts) -> None:
        places: list[Expr | None] = []
        for item in subscripts:
            if item is not None and item.element is BOOL:
                places += b.unstack(b.cast(b.op(tf.Where, item), I32), 1)
            else:
                places.append(None if item is None else wrapped(item, x.size(len(places))))
        axes = [n for n, place in enumerate(places) if place is not None]
        others = [n for n in range(x.rank) if n not in axes]
        # Adjacent indices leave their axes in place. Others move them to the front.
        self.axis = axis = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        self.order = [*others[:axis], *axes, *others[axis:]]
        self.merged = b.transpose(x, self.order)
        self.sizes, end = self.merged.sizes, axis + len(axes)
        self.indices = _linear([p for p in places if p is not None], self.sizes[axis:end])
        if len(axes) > 1:
            sizes = [*self.sizes[:axis], b.product(self.sizes[axis:end]), *self.sizes[end:]]
            self.merged = b.reshape(self.merged, sizes)


def advanced_index(x: Expr, subscripts: Subscripts) -> Expr:
    """Returns NumPy's `x[subscripts]`."""
    chosen = _Selection(x, subscripts)
    return b.gather(chosen.merged, chosen.indices, chosen.axis)


def index_put(x: Expr, subscripts: Subscripts, values: Expr, reduction: Reduction = "none") -> Expr:
    """Returns `x` after NumPy's `x[subscripts] = values`."""
    *skipped, mask = subscripts
    if mask is not None and mask.element is BOOL and all(item is None for item in skipped):
        rest = x.rank - len(skipped) - mask.rank
        if reduction == "none" and all(n == 1 for n in values.shape[: max(values.rank - rest, 0)]):
            return b.where(mask[..., *[None] * rest] if rest else mask, values, x)
    chosen = _Selection(x, subscripts)
    axis, sizes = chosen.axis, chosen.merged.sizes
    values = b.broadcast_to(values, [*sizes[:axis], *chosen.indices.sizes, *sizes[axis + 1 :]])
    rows = b.reshape(chosen.indices, [-1])
    values = b.reshape(values, [*sizes[:axis], rows.size(0), *sizes[axis + 1 :]])
    merged, values = b.move_axis(chosen.merged, axis, 0), b.move_axis(values, axis, 0)
    merged = b.move_axis(scatter_rows(merged, rows, values, reduction), 0, axis)
    return b.transpose(b.reshape(merged, chosen.sizes), np.argsort(chosen.order).tolist())


def top_k(x: Expr, k: Size, axis: int, largest: bool = True) -> tuple[Expr, Expr]:
    """Returns the sorted values and their int32 indices. Of equal values, the first comes first."""

    def ordered(y: Expr) -> Expr:
        """Reverses the order for the smallest values, without overflow. It is its own inverse."""
        if largest:
            return y
        return (
            -y if y.element.is_float else (-1 if y.dtype.kind == "i" else np.iinfo(y.dtype).max) - y
        )

    values, indices = b.results(tf.TopKV2, ordered(b.move_axis(x, axis, -1)), k)
    return b.move_axis(ordered(values), -1, axis), b.move_axis(indices, -1, axis)


def sort(x: Expr, axis: int, descending: bool = False) -> tuple[Expr, Expr]:
    """Returns the values and their int32 indices. The sort is stable."""
    return top_k(x, x.size(axis), axis, descending)

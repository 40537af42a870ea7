"""Strided slices in the form that all kernels and delegates take: one subscript for each axis."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.sizes import sizes_in
from tensorkiln.ir import I32, Value
from tensorkiln.rewrite import rule

_NOTHING = slice(0, 0, 2)  # XNNPACK would read a stop of 0 as the end, but leaves this stride be.


def scalars(vector: Value) -> list[b.Size]:
    """Returns its entries, with numbers saturated as in `as_int32`."""
    low, high = I32.limits
    return [min(max(n, low), high) if isinstance(n, int) else n for n in sizes_in(vector)]


def subscripts(op: tf.StridedSlice) -> list[Any]:
    return op.subscripts(scalars(op.begin), scalars(op.end), scalars(op.strides), op.input.rank)


def equals(size: b.Size | None, number: int) -> bool:
    return isinstance(size, int) and size == number


def is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is None and equals(item.step, 1)


def _stops_at_zero(item: Any) -> bool:
    return isinstance(item, slice) and equals(item.stop, 0) and equals(item.step, 1)


@rule
def expand_subscripts(op: tf.StridedSlice) -> Value | None:
    """x[..., i, None]  ->  expand_dims(x[:, :, i])"""
    has_masks = op.ellipsis_mask or op.new_axis_mask
    masks_index = op.shrink_axis_mask & (op.begin_mask | op.end_mask)
    x, items = b.Expr(op.input), subscripts(op)
    is_plain = not (has_masks or masks_index) and op.begin.dim(0) == x.rank > 0
    if is_plain and op.end.element is I32 and not any(map(_stops_at_zero, items)):
        return None
    items = [_NOTHING if _stops_at_zero(item) else item for item in items]
    on_input = tuple(item for item in items if item is not None)
    if not all(map(is_whole, on_input)):
        x = x[on_input]
    in_result = [item for item in items if item is None or isinstance(item, slice)]
    for axis, item in enumerate(in_result):
        if item is None:
            x = b.expand_dims(x, axis)
    return x.value

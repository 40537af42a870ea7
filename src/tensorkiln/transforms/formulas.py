"""Formulas of tf ops that several passes need."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.ir import I32


def spread(x: Expr, axis: int, stride: int) -> Expr:
    """Inserts `stride − 1` zeros between neighbours."""
    if stride == 1:
        return x
    outer, size, inner = x.sizes[:axis], x.size(axis), x.sizes[axis + 1 :]
    rows = b.reshape(x, [b.product([*outer, size]), 1, b.product(inner)])
    padded = b.pad(rows, [(0, 0), (0, stride - 1), (0, 0)])
    return b.reshape(padded, [*outer, size * stride, *inner])[along(axis, slice(1 - stride))]


def along(axis: int, item: slice) -> tuple[slice, ...]:
    """Returns the subscript that applies `item` to one axis."""
    return (*[slice(None)] * axis, item)


def dilated(filter: Expr, dilations: Sequence[int]) -> Expr:
    """Inserts zeros between the filter's taps."""
    for axis, dilation in enumerate(dilations):
        filter = spread(filter, axis, dilation)
    return filter


def convolved_by_groups(op: tf.Conv3D, groups: int) -> Expr:
    """Computes concat(conv(xᵢ, wᵢ)), with channels last."""
    parts = zip(*(b.split(Expr(operand), groups, 4) for operand in op.inputs))
    return b.concat([op.replace(input=x.value, filter=w.value).result for x, w in parts], 4)


def segment_count(ids: Expr) -> Expr:
    """Returns one more than the greatest id, or 0 if there is none."""
    return b.maximum(b.reduce_max(b.cast(ids, I32), 0), -1) + 1

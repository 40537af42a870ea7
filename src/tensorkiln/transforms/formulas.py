"""Formulas of tf ops that several passes need."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.sizes import Edges
from tensorkiln.ir import I32


def spread(x: Expr, axis: int, stride: int) -> Expr:
    """Inserts `stride − 1` zeros between neighbours."""
    if stride == 1:
        return x
    outer, size, inner = x.sizes[:axis], x.size(axis), x.sizes[axis + 1 :]
    rows = b.reshape(x, [b.product([*outer, size]), 1, b.product(inner)])
    padded = b.pad(rows, [(0, 0), (0, stride - 1), (0, 0)])
    return b.slice_axis(b.reshape(padded, [*outer, size * stride, *inner]), axis, slice(1 - stride))


def dilated(filter: Expr, dilations: Sequence[int]) -> Expr:
    """Inserts zeros between the filter's taps."""
    for axis, dilation in enumerate(dilations):
        filter = spread(filter, axis, dilation)
    return filter


def convolved_by_groups(op: tf.Conv3D, groups: int) -> Expr:
    """Computes concat(conv(xᵢ, wᵢ)), with channels last."""
    parts = zip(*(b.split(Expr(operand), groups, 4) for operand in op.inputs))
    return b.concat([op.replace(input=x.value, filter=w.value).result for x, w in parts], 4)


def space_to_batch(padded: Expr, block: Sequence[int]) -> Expr:
    """Returns each phase of the blocks, one after the other along the batch."""
    count, (batch, *sizes) = len(block), padded.sizes
    coarse, rest = [size // step for size, step in zip(sizes, block)], sizes[count:]
    x = b.reshape(padded, [batch, *itertools.chain(*zip(coarse, block)), *rest])
    end = 2 * count + 1
    x = b.transpose(x, [*range(2, end, 2), 0, *range(1, end, 2), *range(end, x.rank)])
    return b.reshape(x, [b.product([batch, *block]), *coarse, *rest])


def batch_to_space(x: Expr, block: Sequence[int], crops: Edges) -> Expr:
    """Interleaves the phases that lie along the batch, then crops."""
    count, (phases, *sizes) = len(block), x.sizes
    batch = phases // b.product(block)
    x = b.reshape(x, [*block, batch, *sizes])
    interleaved = itertools.chain(*((count + 1 + axis, axis) for axis in range(count)))
    x = b.transpose(x, [count, *interleaved, *range(2 * count + 1, x.rank)])
    whole = [size * step for size, step in zip(sizes, block)]
    kept = [slice(low, size - high) for size, (low, high) in zip(whole, crops)]
    return b.reshape(x, [batch, *whole, *sizes[count:]])[:, *kept]


def segment_count(ids: Expr) -> Expr:
    """Returns one more than the greatest id, or 0 if there is none."""
    return b.maximum(b.reduce_max(b.cast(ids, I32), 0), -1) + 1

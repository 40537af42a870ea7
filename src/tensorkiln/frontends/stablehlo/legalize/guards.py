"""JAX guards each index: it wraps a negative one, and fills or clamps where one is out of range.

An index from an arg-max, a top-k or an iota needs few of those guards, or none.

    i < 0,  i ≤ n          ->  false, true, where the bounds of i decide
    all(broadcast(p))      ->  broadcast(all(p))
    true ? x : y           ->  x
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.sizes import smaller
from tensorkiln.frontends.stablehlo.legalize.broadcasts import (
    broadcast,
    compact_of_full_rank,
    number,
    sizes_of,
)
from tensorkiln.ir import I32, Value, unsplat
from tensorkiln.rewrite import require, rule

_COPYING = (
    *(tf.Reshape, tf.ExpandDims, tf.Squeeze, tf.Transpose, tf.BroadcastTo),
    *(tf.StridedSlice, tf.GatherV2),
)
_MAX_COPIES = 16  # That an index is followed back through.


def bounds(x: Value) -> tuple[int, int]:
    """Returns the least and the greatest that the integers of `x` can be."""
    for _ in range(_MAX_COPIES):
        x = x.op.inputs[0] if isinstance(x.op, _COPYING) else x
    least, greatest = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    if x.constant is not None and x.array.size:
        return int(unsplat(x.array).min()), int(unsplat(x.array).max())
    match x.op:
        case common.ArgReduction(input, axis) if x.element is I32:
            return 0, (input.shape[axis.item] or greatest) - 1
        case tf.TopKV2(input) if x.index == 1:
            return 0, (input.shape[-1] or greatest) - 1
        case tf.Range(start, _, delta) if (number(start), number(delta)) == (0, 1):
            return 0, greatest
    return least, greatest


def clamped(index: Size, greatest: Size) -> Size:
    """Clamps the index to [0, greatest], as int32."""
    if not isinstance(index, Expr):
        return smaller(min(index, I32.limits[1]), greatest) if index > 0 else 0
    if not np.can_cast(index.dtype, np.int32):
        return b.cast(b.clip(index, 0, b.cast(greatest, index.element)), I32)
    low, high = bounds(index.value)
    index = b.cast(index, I32)
    if isinstance(greatest, Expr) or high > greatest:
        index = b.minimum(index, greatest)
    return b.maximum(index, 0) if low < 0 else index


@rule
def settle_comparison(op: hlo.Compare) -> Value | None:
    """i < 0  ->  false, where the bounds of i tell"""
    direction = op.comparison_direction
    if op.x.element is not I32 or direction in (hlo.Direction.EQ, hlo.Direction.NE):
        return None
    at_extremes = hlo.COMPARISONS[direction](bounds(op.x), bounds(op.y)[::-1])
    if at_extremes[0] != at_extremes[1]:
        return None
    return broadcast(b.tensor(at_extremes[0]), b.vector(sizes_of(op.x))).value


@rule
def conjoin_before_broadcast(op: hlo.Reduce) -> Value | None:
    """all(broadcast(p))  ->  broadcast(all(p))"""
    whole, initial, *_ = op.values
    if op.combiner is not hlo.And or not isinstance(whole.op, tf.BroadcastTo):
        return None
    require(number(initial) is True and all(map(whole.dim, op.dimensions)), "")
    sizes = sizes_of(whole)
    kept = b.vector(sizes[axis] for axis in hlo.others(whole.rank, op.dimensions))
    return broadcast(b.reduce_all(compact_of_full_rank(whole), op.dimensions), kept).value


@rule
def settle_choice(op: hlo.Select) -> Value | None:
    """true ? x : y  ->  x"""
    holds = number(op.condition)
    return None if holds is None else op.x if holds else op.y

"""StableHLO broadcasts by an op of its own; builtins do it as they compute.

So a broadcast is lowered to `BroadcastTo`, and whatever can look through that does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.sizes import sizes_in
from tensorkiln.ir import Value, const, described_shape, unsplat


def compact(x: Value) -> Expr:
    """Returns the smallest tensor that is known to broadcast to `x`."""
    if isinstance(x.op, tf.BroadcastTo):
        return compact(x.op.input)
    if x.constant is None or 0 in x.shape:
        return Expr(x)
    least = unsplat(x.array)
    while least.shape[:1] == (1,):
        least = least[0, ...]
    return Expr(x if least.shape == x.shape else const(least, x.element))


def compact_of_full_rank(x: Value) -> Expr:
    least = compact(x)
    return with_unit_axes(least, range(x.rank - least.rank))


def number(x: Value) -> Any:
    least = compact(x).value.constant
    return least.item() if least is not None and least.size == 1 else None


def broadcast(x: Expr, shape: Expr) -> Expr:
    wanted = described_shape(shape.value)
    if None not in x.shape and (1,) * (len(wanted) - x.rank) + x.shape == wanted:
        return x if x.rank == len(wanted) else b.reshape(x, shape)
    return b.op(tf.BroadcastTo, x, shape)


def without_broadcasts(formula: Callable[..., Expr], operands: Sequence[Value]) -> Value:
    """Applies `formula` to operands of one shape, or scalars, before they are broadcast."""
    parts = list(map(compact, operands))
    result, rank = formula(*parts), max(x.rank for x in operands)
    if any(part.value is x and x.rank == rank for part, x in zip(parts, operands)):
        return result.value
    whole = next(x for x in operands if x.rank == rank)
    shape = Expr(whole.op.shape) if isinstance(whole.op, tf.BroadcastTo) else None
    return broadcast(result, b.vector(whole.static_shape) if shape is None else shape).value


def with_unit_axes(x: Expr, axes: Iterable[int]) -> Expr:
    """Inserts axes of size 1. `axes` count in the result."""
    axes, sizes = sorted(axes), [-1 if size is None else size for size in x.shape]
    if (
        isinstance(squeeze := x.value.op, tf.Squeeze)
        and axes
        and list(squeeze.squeeze_dims) == axes
    ):
        return Expr(squeeze.input)
    if axes and sizes.count(-1) <= 1 and 0 not in sizes:
        for axis in axes:
            sizes.insert(axis, 1)
        return b.reshape(x, sizes)
    for axis in axes:
        x = b.expand_dims(x, axis)
    return x


def sizes_of(x: Value) -> list[Size]:
    """Returns the sizes without reading a broadcast, so that it need not be computed."""
    return sizes_in(x.op.shape) if isinstance(x.op, tf.BroadcastTo) else Expr(x).sizes

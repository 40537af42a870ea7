"""Arithmetic on sizes that are numbers where they are static, and else scalar tensors."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.ir import I32, I64, Dim, Value, entries, has_entries

Edges = Sequence[tuple[Size, Size]]  # For each axis, the amounts before and after it.


def differs(size: Size, number: int) -> bool:
    """Returns whether `size` may differ from `number`."""
    return isinstance(size, Expr) or size != number


def may_pad(edges: Edges) -> bool:
    return any(differs(amount, 0) for ends in edges for amount in ends)


def larger(first: Size, second: Size) -> Size:
    if isinstance(first, Expr) or isinstance(second, Expr):
        return b.maximum(first, second)
    return max(first, second)


def smaller(first: Size, second: Size) -> Size:
    if isinstance(first, Expr) or isinstance(second, Expr):
        return b.minimum(first, second)
    return min(first, second)


def window_edges(window: Window, sizes: Sequence[Size]) -> Edges:
    """Returns `Window.pads` for sizes that may be dynamic. At stride 1 they do not matter."""
    if window.padding is not Padding.SAME:
        return window.explicit
    totals = [
        span - 1 if stride == 1 else larger(span - 1 - (size - 1) % stride, 0)
        for size, span, stride in zip(sizes, window.spans, window.strides)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def sizes_in(x: Value) -> list[Size]:
    """Returns the entries of a small integer tensor, flat."""
    return [_entry(x, place) if isinstance(n, Dim) else n for place, n in enumerate(entries(x))]


def edges_in(padding: Value) -> Edges:
    """Returns `sizes_in` a matrix with two columns, as pairs."""
    amounts = sizes_in(padding)
    return list(zip(amounts[::2], amounts[1::2]))


def _entry(x: Value, place: int) -> Expr:
    """Returns one entry as int32, looking through the ops that only packed it."""
    while x.rank and (parts := _parts(x)):
        for x in parts:
            if place < len(entries(x)):
                break
            place -= len(entries(x))
    flat = b.reshape(Expr(x), [-1]) if x.rank > 1 else Expr(x)
    return b.cast(flat[place] if x.rank else flat, I32)


def _parts(x: Value) -> Sequence[Value]:
    """Returns the tensors whose entries, one after the other, are those of `x`."""
    match x.op:
        case common.Reshape(whole) if has_entries(whole):
            return [whole]
        case common.Cast(whole) if has_entries(whole) and x.element in (I32, I64):
            return [whole]
        case common.Pack(parts, axis=0):
            return parts
        case tf.ConcatV2(parts, axis) if axis.item == 0:
            return parts
    return ()

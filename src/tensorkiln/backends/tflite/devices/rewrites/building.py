"""The small expressions that rewrites are made of. Each leaves out an op that would do nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.common.windows import Pads
from tensorkiln.dialects.tfl.base import is_per_channel
from tensorkiln.ir import F32, Value, const
from tensorkiln.transforms.matching import ints, reshaped


def real(numbers: Any) -> Value:
    return const(numbers, F32)


def _binary(kind: type[tfl.Binary]) -> Callable[..., Value]:
    def build(x: Value, y: Value | float, *activation: tfl.Activation) -> Value:
        return kind(x, y if isinstance(y, Value) else real(y), *activation).result

    return build


add, sub, mul, div = map(_binary, (tfl.Add, tfl.Sub, tfl.Mul, tfl.Div))
minimum, maximum = _binary(tfl.Minimum), _binary(tfl.Maximum)


def _is_foldable(x: Value) -> bool:
    return x.constant is not None and not is_per_channel(x)


def view(x: Value, shape: Sequence[int]) -> Value:
    if x.shape == tuple(shape):
        return x
    if _is_foldable(x):
        return const(x.array.reshape(shape), x.element)
    return reshaped(x, shape)


def around(x: Value, axis: int) -> tuple[int, int, int]:
    """Returns the number of elements before an axis, along it and after it."""
    shape = x.static_shape
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def cut(x: Value, ranges: Sequence[range]) -> Value:
    if list(ranges) == list(map(range, x.static_shape)):
        return x
    if _is_foldable(x):
        return const(x.array[tuple(slice(r.start, r.stop, r.step) for r in ranges)], x.element)
    starts = ints(each.start for each in ranges)
    steps = [each.step if len(each) > 1 else 1 for each in ranges]
    if set(steps) == {1}:
        return tfl.Slice(x, starts, ints(map(len, ranges))).result
    return tfl.StridedSlice(x, starts, ints(each[-1] + 1 for each in ranges), ints(steps)).result


def cut_axis(x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
    ranges = list(map(range, x.static_shape))
    ranges[axis] = range(start, start + count * step, step)
    return cut(x, ranges)


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else tfl.Concatenation(list(parts), axis).result


def padded(x: Value, pads: Pads) -> Value:
    """Pads with zeros, along the axes after the first."""
    amounts = [(0, 0), *pads, *[(0, 0)] * (x.rank - 1 - len(pads))]
    return tfl.Pad(x, ints(amounts)).result if np.any(amounts) else x


def transposed(x: Value, perm: Sequence[int]) -> Value:
    moved = [axis for axis in perm if x.shape[axis] != 1]
    if moved == sorted(moved):
        return view(x, [x.dim(axis) for axis in perm])
    if _is_foldable(x):
        return const(x.array.transpose(perm), x.element)
    return tfl.Transpose(x, ints(perm)).result


def blocks_in_depth(x: Value, rows: int, columns: int) -> Value:
    """[n, h · rows, w · columns, c]  ->  [n, h, w, rows · columns · c]"""
    batch, height, width, depth = x.static_shape
    height, width = height // rows, width // columns
    swapped = transposed(view(x, [batch * height, rows, width, columns * depth]), [0, 2, 1, 3])
    return view(swapped, [batch, height, width, rows * columns * depth])

"""Value-range analysis: the least and the greatest element that a tensor can hold.

Ranges start at constants, booleans, sizes and the limits of integer types. A float tensor that the
model takes or computes freely has none, since it may hold NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensorkiln.dialects import common, tfl
from tensorkiln.ir import BOOL, F32, NotKnown, Op, Scalar, Value, unsplat
from tensorkiln.transforms.matching import activation_of

Interval = tuple[float, float]

MAX_SIZE = 1 << 30  # Of an axis. LiteRT counts a tensor's elements in int32.
MAX_DEPTH = 24  # Of the ops that are looked through.
MAX_SCANNED = 1 << 22  # Larger constants are weights, and are not read.

_Copying = (
    tfl.Reshape
    | tfl.ExpandDims
    | tfl.Squeeze
    | tfl.Transpose
    | tfl.Tile
    | tfl.BroadcastTo
    | tfl.Slice
    | tfl.StridedSlice
    | tfl.Gather
    | tfl.GatherNd
)


def interval(value: Value) -> Interval | None:
    """Returns bounds on the elements of `value`, none of which is NaN, or None if unknown."""
    known: dict[Value, Interval | None] = {}

    def of(x: Value, depth: int) -> Interval:
        if x not in known:
            try:
                found = _computed(x, lambda y: of(y, depth - 1)) if depth else None
            except NotKnown:
                found = None
            known[x] = _as_held(found, x)
        if (bounds := known[x]) is None:
            raise NotKnown("it may hold any value")
        return bounds

    try:
        return of(value, MAX_DEPTH)
    except NotKnown:
        return None


def _as_held(found: Interval | None, x: Value) -> Interval | None:
    """Applies the type of `x`: integers that overflow may be anything, and floats round."""
    if x.element is BOOL:
        return (0, 1) if found is None else found
    if x.element is F32 and found is not None:
        with np.errstate(over="ignore"):
            low, high = np.array(found, np.float32).tolist()
        return (low, high) if low <= high else None
    if not (isinstance(x.element, Scalar) and x.element.is_integer):
        return None
    least, greatest = x.element.limits
    return found if found and least <= found[0] and found[1] <= greatest else (least, greatest)


def _computed(x: Value, of: Callable[[Value], Interval]) -> Interval | None:
    if (array := x.constant) is not None:
        array = unsplat(array)
        is_readable = 0 < array.size <= MAX_SCANNED and array.dtype.kind in "biuf"
        return (array.min().item(), array.max().item()) if is_readable else None
    if (op := x.op) is None or activation_of(op) is not tfl.Activation.NONE:
        return None
    if isinstance(op, _Copying):
        return of(op.inputs[0])
    match op:
        case tfl.ShapeOf():
            return 0, MAX_SIZE
        case tfl.Split() | tfl.SplitV() | tfl.Unpack():
            return of(op.input)
        case tfl.Dequantize(stored) if (
            grid := tfl.quantized_element(stored)
        ) and grid.is_per_tensor:
            return _hull(*grid.dequantize(np.array(grid.storage.limits)).tolist())
        case tfl.Fill(_, filling):
            return of(filling)
        case tfl.Pack(parts) | tfl.Concatenation(parts):
            return _hull(*(bound for part in parts for bound in of(part)))
        case tfl.Select(_, first, second) | tfl.SelectV2(_, first, second):
            return _hull(*of(first), *of(second))
        case tfl.Range(start, limit, delta) if x.element.is_integer:
            low, high = _hull(*of(start), *of(limit))
            return (of(start)[0], high) if of(delta)[0] > 0 else (low, high)
        case common.ArgReduction():
            return 0, _count(op.input, [op.axis.item])
        case tfl.ReduceMax() | tfl.ReduceMin() if x.element is F32:
            is_filled = all(op.input.shape[axis] != 0 for axis in op.reduced_axes)
            return of(op.input) if is_filled else None
        case tfl.Sum() | tfl.Cumsum() if x.element.is_integer:
            count = _count(op.input, op.reduced_axes if isinstance(op, tfl.Sum) else [op.axis.item])
            return _hull(0, *(count * bound for bound in of(op.input)))
        case tfl.Cast(source) if x.element is not BOOL:
            is_exact = not source.element.is_float or x.element.is_float
            return of(source) if is_exact else None
        case tfl.Neg(source):
            return _hull(*(-bound for bound in of(source)))
        case tfl.Abs(source):
            return 0, max(map(abs, of(source)))
        case tfl.Binary():
            return _of_binary(op, of(op.x), of(op.y))
    return None


def _of_binary(op: Op, x: Interval, y: Interval) -> Interval | None:
    if isinstance(op, tfl.Maximum | tfl.Minimum):
        pick = max if isinstance(op, tfl.Maximum) else min
        return pick(x[0], y[0]), pick(x[1], y[1])
    if not all(map(math.isfinite, (*x, *y))):
        return None
    match op:
        case tfl.Add():
            return x[0] + y[0], x[1] + y[1]
        case tfl.Sub():
            return x[0] - y[1], x[1] - y[0]
        case tfl.Mul():
            return _hull(*(a * b for a in x for b in y))
        case tfl.FloorDiv() if y[0] > 0 and op.result.element.is_integer:
            return _hull(*(a // b for a in x for b in y))
        case tfl.FloorMod() if y[0] > 0 and op.result.element.is_integer:
            return 0, y[1] - 1
    return None


def _hull(*numbers: float) -> Interval:
    return min(numbers), max(numbers)


def _count(x: Value, axes: tuple[int, ...] | list[int]) -> int:
    return min(MAX_SIZE, math.prod(x.shape[axis] or MAX_SIZE for axis in axes))

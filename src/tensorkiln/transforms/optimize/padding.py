"""Explicit padding.

    conv(pad(x), VALID)      ->  conv(x, SAME)        where SAME would add the same zeros
    max_pool(pad(x), VALID)  ->  max_pool(x, SAME)    and where the padding never wins
    pad(pad(x))              ->  pad(x)

An average pool is left alone: explicit zeros count toward its average, and SAME's do not.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, Op, Value, const
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import Reshaping, ints, reshaped, scalar
from tensorkiln.transforms.optimize.clamps import clamp
from tensorkiln.transforms.optimize.transposes import kept_axes

MAX_DISTANCE = 3  # In ops, from a pad to the convolution that takes it.


@rule
def pad_with_zeros(op: tfl.PadV2) -> Op | None:
    """padv2(x, 0)  ->  pad(x)"""
    return tfl.Pad(op.input, op.paddings) if scalar(op.constant_values) == 0 else None


@rule
def merge_pads(op: tfl.Pad) -> Op | None:
    """pad(pad(x, a), b)  ->  pad(x, a + b)"""
    match op.input:
        case Value(tfl.Pad(x, paddings), used_once=True):
            return tfl.Pad(x, ints(paddings.array + op.paddings.array))
    return None


@rule
def fold_pad_into_convolution(op: tfl.Convolution | tfl.Conv3D) -> Op | None:
    """conv(pad(x), VALID)  ->  conv(x, SAME), also across a transpose and a new axis"""
    pad = _as_pad(op.input, MAX_DISTANCE)
    return pad and _with_same_padding(op, pad)


@rule
def fold_pad_into_max_pool(op: tfl.MaxPool2D) -> Op | None:
    """max_pool(pad(x, c), VALID)  ->  max_pool(x, SAME), where c ≤ x"""
    if not isinstance(pad := op.input.op, tfl.Pad | tfl.PadV2) or pad.input.element is not F32:
        return None
    filling = pad.constant_values if isinstance(pad, tfl.PadV2) else const(0.0)
    clamped = clamp(pad.input.op)
    least = max(clamped.bounds[0] if clamped else -np.inf, float(np.finfo(np.float32).min))
    return _with_same_padding(op, pad) if filling.item <= least else None


def _as_pad(value: Value, distance: int) -> tfl.Pad | None:
    """f(pad(x))  ->  pad(f(x)), where f only reorders or adds axes"""
    op = value.op
    if isinstance(op, tfl.Pad):
        return op
    if not (isinstance(op, tfl.Transpose | Reshaping) and value.used_once and distance):
        return None
    if (pad := _as_pad(op.input, distance - 1)) is None:
        return None
    if isinstance(op, tfl.Transpose):
        return tfl.Pad(op.replace(input=pad.input).result, ints(pad.paddings.array[op.perm.array]))
    kept = kept_axes(value, op.input)
    amounts = np.zeros((value.rank, 2), int)
    amounts[kept] = pad.paddings.array
    if isinstance(op, tfl.ExpandDims):
        return tfl.Pad(op.replace(input=pad.input).result, ints(amounts))
    old_sizes = dict(zip(kept, pad.input.shape))
    shape = [old_sizes.get(axis, 1) for axis in range(value.rank)]
    return tfl.Pad(reshaped(pad.input, shape), ints(amounts))


def _with_same_padding(
    op: tfl.Convolution | tfl.Conv3D | tfl.MaxPool2D, pad: tfl.Pad | tfl.PadV2
) -> Op:
    batch, *spatial, channels = pad.paddings.array.tolist()
    require(op.padding is tfl.Padding.VALID and not any(batch + channels), "it pads other axes")
    same = op.replace(input=pad.input, padding=tfl.Padding.SAME)
    window = same.window
    # At stride 1 the amounts do not depend on the size, so it may be dynamic.
    extents = [pad.input.dim(axis) if n > 1 else 1 for axis, n in enumerate(window.strides, 1)]
    for given, wanted, size, span, stride in zip(
        spatial, window.pads(extents), extents, window.spans, window.strides
    ):
        # Extra padding at the end is harmless while no further window fits into it.
        windows = (size + sum(given) - span) // stride + 1
        require(given[0] == wanted[0] and windows == -(-size // stride), "SAME pads otherwise")
    return same

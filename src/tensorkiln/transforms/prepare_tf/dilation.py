"""TensorFlow writes a dilated convolution as a plain one over the phases of its input.

batch_to_space(conv(space_to_batch(x, block, paddings)), block, crops)
    ->  conv(pad(x, paddings − crops), dilations=block)

A 1-D convolution gains and loses an axis in between, and a pad and a bias may follow it.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from tensorkiln.dialects import tf
from tensorkiln.dialects.common.windows import Window
from tensorkiln.ir import MALFORMED, Array, NotKnown, Op, Value, has_entries
from tensorkiln.ir.entries import MAX_DEPTH
from tensorkiln.rewrite import require, rule

_Op = TypeVar("_Op", bound=Op)


@rule
def recognize_dilation(op: tf.BatchToSpaceND) -> Op | None:
    """batch_to_space(conv(space_to_batch(x)))  ->  dilated conv(x)"""
    bias_add, x = _peel(op.input, tf.BiasAdd)
    pad, x = _peel(x, tf.Pad)
    squeeze, x = _peel(x, tf.Squeeze)
    conv, x = _peel(x, tf.Convolution)
    expand, x = _peel(x, tf.ExpandDims)
    phases = x.op
    if conv is None or not isinstance(phases, tf.SpaceToBatchND):
        return None
    block, window = op.block_shape.ints, conv.window
    if phases.block_shape.ints != block or (expand is None) != (squeeze is None):
        return None
    if conv.padding is not tf.Padding.VALID or {*window.strides, *window.dilations} != {1}:
        return None

    spare = x.rank - 1 - len(block)
    dilations = [1, *block, *[1] * spare]
    pads = [(0, 0), *_net_pads(phases, op, pad), *[(0, 0)] * spare]
    source = phases.input
    if expand is not None and squeeze is not None:
        axis = expand.axis.item % conv.input.rank
        squeezed = [each % conv.input.rank for each in squeeze.squeeze_dims]
        require(axis > 0 and squeezed == [axis], "the squeeze does not undo the expansion")
        dilations.insert(axis, 1)
        pads.insert(axis, (0, 0))
        source = expand.replace(input=source).result
    across_channels = conv.channels_last(dilations)[-1], conv.channels_last(pads)[-1]
    require(across_channels == (1, (0, 0)), "the blocks cut the channels")

    dilated = Window(window.sizes, window.strides, tf.Padding.SAME, conv.spatial(dilations))
    same = tuple(dilated.pads(dilated.spans))  # At stride 1 the input's size does not matter.
    result: Op = conv.replace(
        input=source, dilations=tuple(dilations), **_padding(pads, conv.spatial(pads) == same)
    )
    if squeeze is not None:
        result = squeeze.replace(input=result.result)
    return result if bias_add is None else bias_add.replace(value=result.result)


def _peel(value: Value, kind: type[_Op]) -> tuple[_Op | None, Value]:
    """Returns the op of this kind that makes `value`, if any, and its first operand."""
    if isinstance(op := value.op, kind) and value.used_once:
        return op, op.inputs[0]
    return None, value


def _padding(pads: list[tuple[int, int]], is_same: bool) -> dict[str, Any]:
    if not any(map(any, pads)):
        return {"padding": tf.Padding.VALID}
    if is_same:
        return {"padding": tf.Padding.SAME}
    flat = tuple(amount for pair in pads for amount in pair)
    return {"padding": tf.Padding.EXPLICIT, "explicit_paddings": flat}


def _net_pads(
    phases: tf.SpaceToBatchND, whole: tf.BatchToSpaceND, pad: tf.Pad | None
) -> list[tuple[int, int]]:
    """Returns paddings − crops, which is constant even where dynamic dimensions make both vary."""
    seen: dict[Value, Array] = {}
    paddings, crops = (_offsets(x, MAX_DEPTH, seen) for x in (phases.paddings, whole.crops))
    if pad is not None:
        blocked = slice(1, 1 + len(crops))
        added = pad.paddings.array
        crops = whole.crops.array - added[blocked] * whole.block_shape.array[:, None]
        is_cropped = (crops >= 0).all() and added.sum() == added[blocked].sum()
        require(is_cropped, "the crops keep some of the pad")
    try:
        net = (paddings - crops).astype(int)
    except TypeError:
        raise NotKnown("the net padding depends on the input's size") from None
    require((net >= 0).all(), "it crops more than it pads")
    return [(before, after) for before, after in net.tolist()]


class _Offset:
    """`base + amount`, where `base` stands for an integer known only at run time."""

    __slots__ = ("amount", "base")

    def __init__(self, base: object, amount: int = 0) -> None:
        self.base, self.amount = base, amount

    def __add__(self, other: object) -> _Offset:
        return _Offset(self.base, self.amount + other) if isinstance(other, int) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: object) -> Any:
        if isinstance(other, _Offset) and other.base is self.base:
            return self.amount - other.amount
        return self + -other if isinstance(other, int) else NotImplemented


def _offsets(value: Value, depth: int, seen: dict[Value, Array]) -> Array:
    """Returns the entries of a small integer tensor, each an int or an `_Offset`."""
    if value.constant is not None:
        return value.array
    require(has_entries(value), "the paddings are not shape arithmetic")
    if value not in seen:
        bases = [_Offset(object()) for _ in np.ndindex(value.static_shape)]
        seen[value] = np.array(bases, object).reshape(value.static_shape)
        op = value.op
        if op is not None and op.symbolic and depth and all(map(has_entries, op.inputs)):
            operands = [_offsets(x, depth - 1, seen) for x in op.inputs]
            with suppress(*MALFORMED):
                seen[value] = np.asarray(op.compute_all(operands)[value.index], object)
    return seen[value]

"""SiLU and hard-swish as `x · gate(x)`, with a 1×1 depthwise convolution in front of the gate.

Neither commutes with a gain, as ReLU does. But that convolution can take the gain out again, so
equalization sees one more reader of `x`, and a `MUL` that is linear in it.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.backends.tflite.quantize.borders import Seen, has_channels
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func
from tensorkiln.dialects.quant import RESCALED
from tensorkiln.ir import F32, Op, Value, const
from tensorkiln.quantize.backend import Backend, Layer, replace_operand
from tensorkiln.quantize.equalize import has_own_weights, scale_outputs
from tensorkiln.transforms.matching import activation_of

GATE = " (gate)"  # Ends the name of a tensor that the float model does not have.
# Below these, the result is zero to within a quarter of an int8 level.
SILU_FLOOR, HARD_SWISH_FLOOR = -8.0, -3.0


def split_hard_swishes(function: Func, backend: Backend, seen: Seen) -> None:
    """hard_swish(x)  ->  u · relu6(6u + 3), where the layer before now makes u = x / 6

    XNNPACK takes these two ops in int8, but leaves HARD_SWISH to a kernel that is far slower.
    """
    for op in list(function.body.block):
        if isinstance(op, tfl.HardSwish) and (layer := _maker(op.x, {op}, backend, seen)):
            x, gate = op.x, _depthwise(op.x, 6, 3, tfl.Activation.RELU6)
            result = tfl.Mul(x, gate).result
            assert result.op
            scale_outputs(layer, np.full(x.dim(-1), 1 / 6, np.float32))
            seen[gate] = seen[x].affine(1, 3).clipped(0, 6)
            seen[x] = seen[x].clipped(HARD_SWISH_FLOOR, np.inf).affine(1 / 6)
            seen[result], result.name = seen.pop(op.result), op.result.name
            gate.name = (x.name or op.loc) + GATE
            x.name = (x.name or layer.op.loc) + RESCALED
            op.replace_with(result.op)


def open_silus(function: Func, backend: Backend, seen: Seen) -> list[Op]:
    """x · logistic(x)  ->  x · logistic(depthwise(x, 1)). Returns the new ops."""
    added: list[Op] = []
    for op in list(function.body.block):
        if is_silu_gate(op) and _maker(x := op.inputs[0], {op, *op.result.users}, backend, seen):
            copy = _depthwise(x, 1, 0, tfl.Activation.NONE)
            copy.name, seen[copy] = (x.name or op.loc) + GATE, seen[x]
            seen[x] = seen[x].clipped(SILU_FLOOR, np.inf)
            replace_operand(op, 0, copy)
            added += filter(None, [copy.op])
    return added


def is_silu_gate(op: Op) -> bool:
    if not (isinstance(op, tfl.Logistic) and op.result.used_once):
        return False
    (user,) = op.result.users
    return isinstance(user, tfl.Mul) and op.x in user.inputs


def drop_identities(added: list[Op], seen: Seen) -> None:
    """Erases the convolutions of `open_silus` that got no gain to take out."""
    for op in added:
        if np.all(op.inputs[1].array == 1):
            del seen[op.result]
            op.replace_with([op.inputs[0]])


def _maker(x: Value, users: set[Op], backend: Backend, seen: Seen) -> Layer | None:
    """Returns the layer that makes the image `x`, if it may be scaled and has only these users."""
    layer = x.op and backend.layer(x.op)
    if not (layer and has_own_weights(layer) and activation_of(layer.op) is tfl.Activation.NONE):
        return None
    return layer if has_channels(x, seen) and x.rank == 4 and set(x.users) == users else None


def _depthwise(x: Value, gain: float, shift: float, activation: tfl.Activation) -> Value:
    width = x.dim(-1)
    filter, bias = const(np.full((1, 1, 1, width), gain), F32), const(np.full(width, shift), F32)
    return tfl.DepthwiseConv2D(x, filter, bias, activation).result

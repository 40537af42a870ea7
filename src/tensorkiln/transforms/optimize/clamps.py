"""Clamps: relu and its kin, and minimum or maximum with a number.

    min(max(x, 0), 6)   ->  relu6(x)
    relu6(conv(x))      ->  conv(x) with a fused RELU6

Two clamps make one: clamp(clamp(x, a, b), c, d) = clamp(x, clamp(a, c, d), clamp(b, c, d)).
"""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, Op, Value
from tensorkiln.rewrite import rule
from tensorkiln.transforms.matching import activation_of, operand_orders, scalar

Bounds = tuple[float, float]
Clamping = tfl.Relu | tfl.Relu6 | tfl.ReluN1To1 | tfl.Relu0To1 | tfl.Maximum | tfl.Minimum
_Fusing = tfl.Linear | tfl.Transposed | tfl.Pool2D | tfl.Arithmetic

UNBOUNDED, POSITIVE, NEGATIVE = (-inf, inf), (0, inf), (-inf, 0)
_OPS: dict[Bounds, type[tfl.Unary]] = {
    POSITIVE: tfl.Relu,
    (0, 6): tfl.Relu6,
    (-1, 1): tfl.ReluN1To1,
    (0, 1): tfl.Relu0To1,
}
_FUSED: dict[Bounds, tfl.Activation] = {
    UNBOUNDED: tfl.Activation.NONE,
    POSITIVE: tfl.Activation.RELU,
    (0, 6): tfl.Activation.RELU6,
    (-1, 1): tfl.Activation.RELU_N1_TO_1,
}
_BOUNDS: dict[object, Bounds] = {way: bounds for bounds, way in (*_OPS.items(), *_FUSED.items())}


class Clamp(NamedTuple):
    x: Value
    bounds: Bounds


def clamp(op: Op | None) -> Clamp | None:
    """Returns `op` as a clamp. A fused activation clamps a copy of the op without it."""
    if not isinstance(op, Clamping | _Fusing) or op.result.element is not F32:
        return None
    if isinstance(op, tfl.Unary):
        return Clamp(op.x, _BOUNDS[type(op)])
    if isinstance(op, tfl.Maximum | tfl.Minimum):
        for x, limit in operand_orders(op):
            if (number := scalar(limit)) is not None and op.result.shape == x.shape:
                return Clamp(x, (number, inf) if isinstance(op, tfl.Maximum) else (-inf, number))
    elif (bounds := _BOUNDS.get(activation_of(op), UNBOUNDED)) != UNBOUNDED:
        return Clamp(op.replace(fused_activation_function=tfl.Activation.NONE).result, bounds)
    return None


@rule
def merge_clamps(op: Clamping) -> Op | Value | None:
    """clamp(clamp(x))  ->  relu, relu6, relu_n1_to_1 or relu_0_to_1 of x"""
    if (outer := clamp(op)) is None:
        return None
    if inner := clamp(outer.x.op):
        bounds = _compose(inner.bounds, outer.bounds)
        if bounds == inner.bounds:
            return outer.x
        if bounds in _OPS and isinstance(outer.x.op, Clamping):
            return _OPS[bounds](inner.x)
    if outer.bounds == UNBOUNDED:
        return outer.x
    return _OPS[outer.bounds](outer.x) if outer.bounds in _OPS and len(op.inputs) > 1 else None


@rule
def fuse_activation(op: Clamping) -> Op | None:
    """clamp(layer(x))  ->  layer(x) with a fused activation"""
    match clamp(op):
        case Clamp(Value(layer, used_once=True), bounds) if isinstance(layer, _Fusing):
            present = _BOUNDS.get(layer.fused_activation_function)
            if present and (fused := _FUSED.get(_compose(present, bounds))):
                return layer.replace(fused_activation_function=fused)
    return None


def _compose(first: Bounds, second: Bounds) -> Bounds:
    low, high = (min(max(bound, second[0]), second[1]) for bound in first)
    return low, high

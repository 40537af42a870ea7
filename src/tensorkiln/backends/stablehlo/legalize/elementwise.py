"""Elementwise ops, identified by their function. StableHLO broadcasts nothing by itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.backends.stablehlo.legalize import forms
from tensorkiln.backends.stablehlo.legalize.sizes import common_sizes, constant, sizes_of
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf, tfl
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common import functions
from tensorkiln.ir import Const, Op, Value
from tensorkiln.rewrite import require, rule

_OPS: dict[Any, type[Op]] = {
    **{
        kind.function: kind
        for kind in (
            *(hlo.Add, hlo.Subtract, hlo.Multiply, hlo.Divide, hlo.Power, hlo.Atan2, hlo.Xor),
            *(hlo.Maximum, hlo.Minimum, hlo.Abs, hlo.Real, hlo.Imag, hlo.Negate, hlo.Sign),
            *(hlo.Floor, hlo.Ceil, hlo.RoundNearestEven, hlo.Sqrt, hlo.Rsqrt, hlo.Exponential),
            *(hlo.Log, hlo.Logistic, hlo.Sine, hlo.Cosine, hlo.Tanh, hlo.Select),
        )
    },
    np.true_divide: hlo.Divide,
    np.fmod: hlo.Remainder,
    np.logical_and: hlo.And,
    np.logical_or: hlo.Or,
    np.logical_not: hlo.Not,
}
_DIRECTIONS = {function: direction for direction, function in hlo.COMPARISONS.items()}
_BOUNDS: dict[Any, tuple[int, int | None]] = {functions.relu: (0, None), functions.relu6: (0, 6)}


def _broadcast_together(operands: Sequence[Value]) -> list[Value]:
    sizes = common_sizes(*map(sizes_of, operands))
    return [forms.broadcast(x, sizes) for x in operands]


@rule
def export_constant(op: Const) -> Op | None:
    """arith.constant  ->  stablehlo.constant"""
    if isinstance(op, hlo.Constant):
        return None
    return hlo.Constant.build((), {"value": op.value}, [op.result.type])


@rule
def export_cast(op: common.Cast | common.Bitcast) -> Value:
    """cast(x)  ->  convert(x);  bitcast(x)  ->  bitcast_convert(x)"""
    (x,), element = op.inputs, op.result.element
    if isinstance(op, common.Bitcast):
        require(not (x.element.is_complex or element.is_complex), "")
        is_alike = x.dtype.itemsize == element.dtype.itemsize
        require(is_alike or x.tensor.is_static, "XLA changes the width only of a fixed shape")
        return hlo.BitcastConvert.of(op.result.type, x).result
    if x.element.is_complex and not element.is_complex:
        x = hlo.Real(x).result
    return forms.convert(x, element)


@rule
def export_clamp(op: common.Unary) -> Value | None:
    """relu(x)  ->  maximum(x, 0);  relu6(x)  ->  clamp(0, x, 6)"""
    if isinstance(op, tfl.ReluN1To1 | tfl.Relu0To1):
        return forms.clamp(op.x, -1 if isinstance(op, tfl.ReluN1To1) else 0, 1)
    bounds = _BOUNDS.get(getattr(type(op), "function", None))
    return bounds and forms.clamp(op.x, *bounds)


@rule
def expand_floor_division(op: tfl.FloorDiv | tf.FloorDiv | tfl.FloorMod | tf.FloorMod) -> Value:
    """x // y  ->  x / y − w;  x % y  ->  rem(x, y) + w · y;  w = rem(x, y) and y differ in sign"""
    x, y = Expr(op.x), Expr(op.y)
    is_quotient = isinstance(op, tfl.FloorDiv | tf.FloorDiv)
    if is_quotient and x.element.is_float:
        return b.floor(x / y).value
    rest = b.op(tf.TruncateMod, x, y)
    wraps = (rest != 0) & ((rest < 0) != (y < 0))
    if is_quotient:
        return (b.op(tf.Div, x, y) - b.cast(wraps, x.element)).value
    return b.where(wraps, rest + y, rest).value


@rule
def export_elementwise(op: common.Elementwise) -> Op | None:
    """f(x, y)  ->  f(broadcast(x), broadcast(y))"""
    function = getattr(type(op), "function", None)
    if function in _DIRECTIONS:
        x, y = _broadcast_together(op.inputs)
        return hlo.Compare(x, y, _DIRECTIONS[function])
    if function is np.negative and op.result.element.is_integer:
        return tf.Sub(constant(0, op.result.element), op.inputs[0])  # XLA refines only this.
    kind = _OPS.get(function)
    if function is np.right_shift:
        kind = hlo.ShiftRightLogical if op.result.dtype.kind == "u" else hlo.ShiftRightArithmetic
    return kind(*_broadcast_together(op.inputs)) if kind else None


@rule
def widen_stored_half(op: tfl.Dequantize) -> Value | None:
    """dequantize(float16)  ->  convert(float16)"""
    return forms.convert(op.input, op.result.element) if op.input.element.is_float else None

"""Elementwise ops on values in units of their scale. Quantized results round as XNNPACK's do."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.ir import BOOL, Op, Value
from tensorkiln.runtime.native import functions
from tensorkiln.runtime.native.functions import truth
from tensorkiln.runtime.native.support.tensors import INTEGERS
from tensorkiln.runtime.native.vectors import FLOAT, Register
from tensorkiln.runtime.native.views import kind_of

Formula = Callable[..., Register]

_FORMULAS: dict[type[Op], Formula] = {
    tfl.Add: lambda x, y: x + y,
    tfl.Sub: lambda x, y: x - y,
    tfl.Mul: lambda x, y: x * y,
    tfl.Div: lambda x, y: x / y,
    tfl.Maximum: Register.max,
    tfl.Minimum: Register.min,
    tfl.SquaredDifference: lambda x, y: functions.square(x - y),
    tfl.PRelu: functions.leaky_relu,
    tfl.Relu: lambda x: x.max(0),
    tfl.Relu6: lambda x: x.clamp(0, 6),
    tfl.ReluN1To1: lambda x: x.clamp(-1, 1),
    tfl.Relu0To1: lambda x: x.clamp(0, 1),
    tfl.Elu: lambda x: (x > 0).select(x, functions.exp(x) - 1),
    tfl.Logistic: functions.sigmoid,
    tfl.Tanh: functions.tanh,
    tfl.HardSwish: lambda x: x * (x * (1 / 6) + 0.5).clamp(0, 1),
    tfl.Exp: functions.exp,
    tfl.Log: functions.log,
    tfl.Sqrt: lambda x: x.apply("sqrt"),
    tfl.Rsqrt: lambda x: 1 / x.apply("sqrt"),
    tfl.Sin: functions.sine,
    tfl.Cos: lambda x: functions.sine(x, quarter_turns=1),
    tfl.FloorDiv: functions.floor_divide,
    tfl.FloorMod: lambda x, y: x - functions.floor_divide(x, y) * y,
    tfl.Abs: abs,
    tfl.Neg: lambda x: -x,
    tfl.Square: functions.square,
    tfl.Floor: lambda x: x.apply("floor"),
    tfl.Ceil: lambda x: x.apply("ceil"),
    tfl.Quantize: lambda x: x,
    tfl.Dequantize: lambda x: x,
    tfl.Equal: lambda x, y: truth(x.equals(y)),
    tfl.NotEqual: lambda x, y: 1 - truth(x.equals(y)),
    tfl.Less: lambda x, y: truth(x < y),
    tfl.LessEqual: lambda x, y: truth(x <= y),
    tfl.Greater: lambda x, y: truth(x > y),
    tfl.GreaterEqual: lambda x, y: truth(x >= y),
    tfl.LogicalAnd: Register.min,
    tfl.LogicalOr: Register.max,
    tfl.LogicalNot: lambda x: 1 - x,
}


def formula(op: Op) -> Formula:
    """Returns the op as a function of its operands, all in units of their scales."""
    if isinstance(op, tfl.Add | tfl.Sub) and (integer_sum := _integer_sum(op)):
        return integer_sum
    function = _unscaled(op)
    return lambda *scaled: encode(function(*map(decode, scaled, op.inputs)), op)


def _unscaled(op: Op) -> Formula:
    match op:
        case tfl.LeakyRelu(_, alpha):
            return lambda x: functions.leaky_relu(x, alpha)
        case tfl.Gelu(_, approximate):
            return functions.tanh_gelu if approximate else functions.gelu
        case tfl.Select() | tfl.SelectV2():
            return lambda condition, x, y: condition.equals(0).select(y, x)
        case tfl.Cast() if op.result.element is BOOL:
            return lambda x: 1 - truth(x.equals(0))
        case tfl.Cast():  # A float that no integer is near must still give one, to be checked.
            return lambda x: x.to(kind_of(op.result.dtype)).frozen()
    return _FORMULAS[type(op)]


def _integer_sum(op: tfl.Arithmetic) -> Formula | None:
    """Returns (a·x ± b·y + half) >> shift, where the greater multiplier has 21 bits."""
    if not all(map(quantized_element, (op.x, op.y, op.result))):
        return None
    ratios = [float(scale_of(x) / scale_of(op.result)) for x in (op.x, op.y)]
    if not 2**-10 <= max(ratios) < 2**8:
        return None
    shift = 21 - math.frexp(max(ratios))[1]
    a, b = (round(ratio * 2**shift) for ratio in ratios)
    b = -b if isinstance(op, tfl.Sub) else b
    return lambda x, y: (x * a + y * b + 2 ** (shift - 1) >> shift).saturated(*_limits(op))


def scale_of(value: Value) -> np.float32:
    element = quantized_element(value)
    return np.float32(element.scales if element else 1)


def _bounds(op: Op) -> tuple[int | None, int | None]:
    return getattr(op, "fused_activation_function", tfl.Activation.NONE).bounds


def _limits(op: Op) -> tuple[int, int]:
    """Returns the activation's bounds, within the type's, in units of the result's scale."""
    element = quantized_element(op.result)
    assert element is not None
    least, most = (
        (limit if bound is None else int(element.quantize(np.array(bound)))) - element.zero_points
        for bound, limit in zip(_bounds(op), element.limits)
    )
    return int(least), int(most)


def decode(scaled: Register, value: Value) -> Register:
    return scaled if value.element in INTEGERS else scaled.to(FLOAT) * float(scale_of(value))


def encode(real: Register, op: Op) -> Register:
    """Returns the op's result in units of its scale, after its activation."""
    return settle(real * float(1 / scale_of(op.result)), op)


def settle(scaled: Register, op: Op, *, fits_int32: bool = False) -> Register:
    """Clamps a result in units of its scale, and rounds it if it is quantized."""
    if not quantized_element(op.result):
        return scaled.clamp(*_bounds(op))
    if fits_int32:  # Then it is clamped off the units that multiply.
        return scaled.rounded().saturated(*_limits(op))
    return scaled.clamp(*_limits(op)).rounded()

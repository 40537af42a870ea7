"""Factors and epsilons that float16 would turn into infinity or zero."""

from __future__ import annotations

import math

from tensorkiln.backends.tflite.devices.rewrites.building import add, maximum, mul, real
from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, Op, Value
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import (
    Reshaping,
    bare,
    operand_orders,
    require_float,
    scalar,
    with_operands,
)

LARGEST = 65504.0
SMALLEST = 2.0**-14  # The least normal number. Some GPUs flush anything less to zero.


def with_epsilon(value: Value) -> tuple[Value, float] | None:
    """Returns (x, ε) if `value` is x + ε or max(x, ε), for a positive number ε."""
    op = bare(value)
    for x, other in operand_orders(op) if isinstance(op, tfl.Add | tfl.Maximum) else ():
        if (epsilon := scalar(other) or 0) > 0 and x.shape == value.shape:
            return x, epsilon
    return None


def _lost_epsilon(value: Value) -> float:
    """Returns the ε that keeps `value` from zero, and declines unless float16 may lose it."""
    while isinstance(op := value.op, Reshaping | tfl.Minimum):
        value = next((x for x in op.inputs if x.constant is None), op.inputs[0])
    _, epsilon = with_epsilon(value) or (value, math.inf)
    require(epsilon < SMALLEST, "it has no tiny epsilon")
    return epsilon


def never_zero(x: Value) -> Value:
    """Returns x, with float16's least normal number in place of each zero."""
    is_zero = tfl.Cast.to(tfl.Equal(x, real(0)).result, F32).result
    return add(x, mul(is_zero, SMALLEST))


@rule
def guard_divisor(op: tfl.Div | tfl.Rsqrt) -> Op:
    """y / (x + ε),  y / √(x + ε),  rsqrt(x + ε)  ->  the same, of a divisor that is never zero"""
    require_float(op)
    *others, divisor = op.inputs
    _lost_epsilon(divisor.op.x if isinstance(divisor.op, tfl.Sqrt) else divisor)
    return with_operands(op, [*others, never_zero(divisor)])


@rule
def guard_logarithm(op: tfl.Log) -> Value:
    """log(x + ε)  ->  max(log(x + ε), log ε)"""
    require_float(op)
    is_guarded = all(isinstance(user, tfl.Maximum) for user in op.result.users)
    require(not is_guarded, "it has a lower bound")
    return maximum(tfl.Log(op.x).result, math.log(_lost_epsilon(op.x)))


@rule
def split_factor(op: tfl.Mul | tfl.Div) -> Op | None:
    """x · c  ->  (x · 2^±14) · (c / 2^±14), so that 0 · c is not 0 · ∞"""
    require_float(op)
    for x, constant in operand_orders(op):
        size = abs(scalar(constant) or 1)
        if 0 < size < SMALLEST or LARGEST < size < math.inf:
            step = SMALLEST if size < 1 else 1 / SMALLEST
            return op.replace(x=type(op)(x, real(step)).result, y=real(constant.array / step))
    return None


@rule
def stabilize_softplus(op: tfl.Log) -> Value | None:
    """log(1 + exp(x))  ->  relu(x) + log(1 + exp(−|x|)), since exp(12) overflows"""
    require_float(op)
    match with_epsilon(op.x):
        case Value(tfl.Exp(x)), 1 if isinstance(op.x.op, tfl.Add) and not _is_minus_abs(x):
            small = tfl.Exp(tfl.Neg(tfl.Abs(x).result).result).result
            return add(tfl.Relu(x).result, tfl.Log(add(small, 1)).result)
    return None


def _is_minus_abs(x: Value) -> bool:
    return isinstance(x.op, tfl.Neg) and isinstance(x.op.x.op, tfl.Abs)

"""Arithmetic that a kernel lacks for integers, or rounds otherwise than TensorFlow."""

from __future__ import annotations

import operator
from functools import reduce

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf
from tensorkiln.dialects.loops import while_loop
from tensorkiln.ir import F32, I32, I64, Op, Value, unsplat
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.legalize_tf.kernels import BUILTINS

# Each gains the 22 or so bits that a float32 quotient is right to.
_LONG_DIVISION_STEPS = 3


@rule
def expand_integer_function(op: common.Unary) -> Value | None:
    """relu(n)  ->  max(n, 0), and so on for the kernels that know only floats or int32"""
    x = b.Expr(op.x)
    if not x.element.is_integer:
        return None
    match op:
        case tf.Round() | tf.Floor() | tf.Ceil():
            return op.x
        case tf.Relu():
            return b.maximum(x, 0).value
        case tf.Relu6():
            return b.clip(x, 0, 6).value
        case tf.Square():
            return (x * x).value
        case tf.Abs() if x.element is I64:
            return b.maximum(x, -x).value
        case tf.Sign() if x.element is I64:
            return b.clip(x, -1, 1).value
    return None


@rule
def expand_long_squared_difference(op: tf.SquaredDifference) -> Value | None:
    """(x − y)²  ->  square(x − y), in int64"""
    return b.square(b.Expr(op.x) - op.y).value if op.x.element is I64 else None


@rule
def expand_add_n(op: tf.AddN) -> Value | None:
    """add_n(x, y, ...)  ->  x + y + ..., unless the kernel saves an op"""
    if len(op.terms) > 2 and op.result.element in (F32, I32):
        return None
    return reduce(lambda x, y: tf.AddV2(x, y).result, op.terms)


@rule
def subtract_for_zeros(op: tf.Mul) -> Op | None:
    """x · 0  ->  x − x. XNNPACK takes the product for a scalar, and may lose its shape."""
    for x, factor in (op.inputs, op.inputs[::-1]):
        zeros = factor.constant
        if zeros is not None and x.element is F32 and not unsplat(zeros).any():
            fits = all(n in (1, size) for n, size in zip(zeros.shape[::-1], x.shape[::-1]))
            return tf.Sub(x, x) if fits and zeros.ndim <= x.rank else None
    return None


@rule
def expand_float_floor_div(op: tf.FloorDiv) -> Value | None:
    """x // y  ->  floor(x / y). The kernel divides in float64, so 1 // 0.1 would be 9, not 10."""
    return b.floor(b.Expr(op.x) / op.y).value if op.x.element is F32 else None


@rule
def expand_long_division(op: tf.FloorDiv | tf.RealDiv) -> Value | None:
    """x // y  ->  (x − x mod y) / y in int64, by refining a float32 quotient until it is exact"""
    if op.x.element is not I64:
        return None
    x, y = b.Expr(op.x), b.Expr(op.y)
    remainder = x % y
    rest, divisor, digits = x - remainder, b.cast(y, F32), []
    for _ in range(_LONG_DIVISION_STEPS):
        digits.append(b.cast(b.rint(b.cast(rest, F32) / divisor), I64))
        rest = rest - digits[-1] * y
    quotient = sum(digits[1:], digits[0])
    if isinstance(op, tf.RealDiv):  # Toward zero.
        quotient = quotient + b.cast((quotient < 0) & (remainder != 0), I64)
    return quotient.value


@rule
def expand_long_power(op: tf.Pow) -> Value | None:
    """xⁿ  ->  the product of x, x², x⁴, ... for the bits of n that are set, in int64"""
    if op.x.element is not I64:
        return None
    x, n = b.Expr(op.x), b.Expr(op.y)
    if op.y.constant is None:
        return _power_by_loop(x, n)
    factors, exponents = [], unsplat(op.y.array)
    require(exponents.min(initial=0) >= 0, "an integer has no negative power")
    for bit in range(int(exponents.max(initial=0)).bit_length()):
        if (is_set := exponents >> bit & 1 == 1).any():
            factors.append(x if is_set.all() else b.where(b.tensor(is_set), x, 1))
        x = x * x
    power = reduce(operator.mul, factors) if factors else b.zeros_like(x) + 1
    return (power if n.rank == 0 else power + np.zeros_like(op.y.array)).value


def _power_by_loop(x: b.Expr, n: b.Expr) -> Value:
    zeros = b.zeros_like(x + n)
    power, _, _ = while_loop(
        lambda power, x, n: b.reduce_any(b.reshape(n, [-1]) > 0, 0),
        lambda power, x, n: [b.where(n % 2 == 1, power * x, power), x * x, n // 2],
        [zeros + 1, zeros + x, zeros + n],
    )
    return power.value


@rule
def expand_long_arg_reduction(op: tf.ArgMax | tf.ArgMin) -> Op | None:
    """arg_max(x)  ->  arg_max(x == max(x)), in int64"""
    if op.input.element is not I64:
        return None
    kind = tf.Max if isinstance(op, tf.ArgMax) else tf.Min
    is_best = b.op(kind, op.input, op.axis, keep_dims=True) == op.input
    return tf.ArgMax(b.cast(is_best, I32).value, op.axis, op.result.element)


@rule
def drop_empty_reduction(op: common.Reduction) -> Value | None:
    """reduce(x, [])  ->  x"""
    return op.input if type(op) in BUILTINS and op.axes.tensor.size == 0 else None


@rule
def expand_gradient(op: tf.Gradient) -> Value:
    """sigmoid_grad(y, dy)  ->  dy · y · (1 − y), and the like"""
    result: b.Expr = type(op).function(b.Expr(op.x), b.Expr(op.y))
    if isinstance(op, tf.RootGradient):  # Even where y is 0.
        result = b.where(b.Expr(op.y) == 0, 0, result)
    return result.value


@rule
def expand_relu_gradient(op: tf.ReluGrad) -> Value:
    """relu_grad(dy, x)  ->  where(x > 0, dy, 0)"""
    return b.where(b.Expr(op.y) > 0, op.x, 0).value

"""Activations, normalizations and arithmetic that a device lacks, from those that it has."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from tensorkiln.backends.tflite.devices.rewrites.building import (
    add,
    maximum,
    minimum,
    mul,
    real,
    sub,
)
from tensorkiln.dialects import nn, tfl
from tensorkiln.dialects.common import functions
from tensorkiln.dialects.tfl import Activation
from tensorkiln.ir import F32, Array, Op, Value
from tensorkiln.rewrite import Replacement, require, rule
from tensorkiln.transforms.legalize_tf import in_builtins
from tensorkiln.transforms.matching import activation_of, ints, require_float, scalar
from tensorkiln.transforms.optimize.clamps import fuse_activation
from tensorkiln.transforms.raising.kernels import raise_kernel

APPROXIMATES = "tac.approximates"  # On the last op of an approximation: what, and how closely.

# logit(Φ(x)) / x as a polynomial in x², highest power first, fitted for the least greatest error.
_GELU = -2.7376317e-05, -0.00038890393, 0.073093312, 1.5956405
_GELU_REACH = 25.0  # Of x². Further out, the logistic is 0 or 1.
MAX_POWER = 8
MAX_SIGN_DEPTH = 8
_TINY = 1e-20
_NEVER_NEGATIVE = (
    *(tfl.Abs, tfl.Square, tfl.SquaredDifference, tfl.Sqrt, tfl.Rsqrt, tfl.Exp),
    *(tfl.Relu, tfl.Relu6, tfl.Relu0To1, tfl.Logistic, tfl.Softmax),
)
_KEEP_SIGN = tfl.Add, tfl.Mul, tfl.Div, tfl.Mean, tfl.Sum, tfl.ReduceMax, tfl.Movement, tfl.Pool2D


def _decomposed(op: Op) -> Value:
    raised = raise_kernel(op)
    assert isinstance(raised, nn.NnOp)
    return in_builtins(raised, fuse_activation)


@rule
def expand_activation(
    op: tfl.Relu6
    | tfl.ReluN1To1
    | tfl.Relu0To1
    | tfl.HardSwish
    | tfl.LeakyRelu
    | tfl.PRelu
    | tfl.Elu
    | tfl.Gelu,
) -> Op | Value | None:
    """An activation  ->  its definition"""
    require_float(op)
    x = op.x
    match op:
        case tfl.Relu6():
            return tfl.Add(x, real(0), Activation.RELU6)
        case tfl.ReluN1To1():
            return tfl.Add(x, real(0), Activation.RELU_N1_TO_1)
        case tfl.Relu0To1():
            return tfl.Mul(mul(x, 6, Activation.RELU6), real(1 / 6))
        case tfl.Gelu(approximate=False):
            return None  # No device has the dozens of ops that erfc takes.
    return _decomposed(op)


@rule
def approximate_gelu(op: tfl.Gelu) -> Op:
    """gelu(x)  ≈  x · logistic(x · p(x²))"""
    require_float(op)
    square = minimum(mul(op.x, op.x), _GELU_REACH)
    total = add(mul(square, _GELU[0]), _GELU[1])
    for coefficient in _GELU[2:]:
        total = add(mul(total, square), coefficient)
    made, x = tfl.Mul(op.x, tfl.Logistic(mul(total, op.x)).result), np.linspace(-8, 8, 1601)
    near = x * functions.sigmoid(x * np.polyval(_GELU, np.minimum(x * x, _GELU_REACH)))
    error = np.abs(near - op.replace(approximate=False).compute(x)).max()
    made.attributes[APPROXIMATES] = f"gelu is approximated, to within {error:.1e}"
    return made


@rule
def expand_normalization(op: tfl.Softmax | tfl.LogSoftmax | tfl.L2Normalization) -> Replacement:
    """softmax with a beta, log_softmax, l2_normalization  ->  their definitions"""
    require_float(op)
    if isinstance(op, tfl.Softmax):
        return tfl.Softmax(mul(op.input, op.beta)) if op.beta != 1 else None
    return _decomposed(op)


@rule
def mean_by_sum(op: tfl.Mean) -> Op:
    """mean(x)  ->  sum(x) · (1/n)"""
    require_float(op)
    count = math.prod(map(op.input.dim, op.reduced_axes))
    return tfl.Mul(tfl.Sum(op.input, op.axes, op.keep_dims).result, real(1 / max(count, 1)))


@rule
def expand_squared_difference(op: tfl.SquaredDifference) -> Op:
    """(x − y)²  ->  d · d, where d = x − y"""
    require_float(op)
    difference = sub(op.x, op.y)
    return tfl.Mul(difference, difference)


@rule
def select_by_arithmetic(op: tfl.SelectV2) -> Op:
    """select(constant m, x, y)  ->  x · m + y · (1 − m)"""
    require_float(op)
    mask, x, y = op.inputs

    def kept(value: Value, where: Array) -> Value:
        if value.constant is None:
            return tfl.Mul(value, real(where)).result
        return real(np.where(where, value.array, 0))

    return tfl.Add(kept(x, mask.array), kept(y, ~mask.array))


@rule
def select_by_computed_mask(op: tfl.SelectV2) -> Op:
    """select(m, x, y)  ->  select(tile(cast(m)) > 0, x, y), where the device tiles only floats"""
    require_float(op)
    mask, shape = op.inputs[0], op.result.static_shape
    require(mask.constant is None and mask.shape != shape, "its condition is constant or whole")
    whole = tfl.BroadcastTo(tfl.Cast.to(mask, F32).result, ints(shape)).result
    return tfl.SelectV2(tfl.Greater(whole, real(0)).result, *op.inputs[1:])


@rule
def logic_by_arithmetic(
    op: tfl.LogicalAnd | tfl.LogicalOr | tfl.LogicalNot | tfl.ReduceAll | tfl.ReduceAny,
) -> Op:
    """p ∧ q  ->  min(p, q) > 0;  p ∨ q  ->  max(p, q) > 0;  ¬p  ->  p = 0, on zeros and ones"""

    def number(p: Value) -> Value:
        return tfl.Cast.to(p, F32).result if p.constant is None else real(p.array)

    if isinstance(op, tfl.LogicalNot):
        return tfl.Equal(number(op.x), real(0))
    if isinstance(op, tfl.LogicalAnd | tfl.LogicalOr):
        combine = minimum if isinstance(op, tfl.LogicalAnd) else maximum
        return tfl.Greater(combine(number(op.x), number(op.y)), real(0))
    reduction = tfl.ReduceMin if isinstance(op, tfl.ReduceAll) else tfl.ReduceMax
    return tfl.Greater(reduction(number(op.input), op.axes, op.keep_dims).result, real(0))


@rule
def copy_repeated_operand(op: tfl.Binary | tfl.Comparison | tfl.BatchMatMul) -> Op:
    """f(x, x)  ->  f(x, −(−x))"""
    require(op.x is op.y, "its operands differ")
    return op.replace(y=tfl.Neg(tfl.Neg(op.y).result).result)


@rule
def subtract_by_add(op: tfl.Sub) -> Op:
    """x − y  ->  x + y · −1"""
    require_float(op)
    return tfl.Add(op.x, mul(op.y, -1), op.fused_activation_function)


@rule
def power_by_products(op: tfl.Pow) -> Value:
    """x³  ->  x · x · x"""
    require_float(op)
    power = scalar(op.y)
    is_small = power in range(1, MAX_POWER + 1) and op.x.shape == op.result.shape
    require(is_small, "its exponent is not a small whole number")
    made: Value = reduce(mul, [op.x] * int(power))
    return made


@rule
def sqrt_by_log(op: tfl.Sqrt) -> Op:
    """√x  ->  exp(log(x) / 2), which unlike x · rsqrt(x) has no pole for a range to cover"""
    require_float(op)
    is_divisor = any(isinstance(x, tfl.Div) and x.y is op.result for x in op.result.users)
    require(not is_divisor, "the division comes first, and takes rsqrt")
    return tfl.Exp(mul(tfl.Log(maximum(op.x, _TINY)).result, 0.5))


@rule
def divide_by_rsqrt(op: tfl.Div) -> Op:
    """x / √y  ->  x · rsqrt(y);  x / y  ->  x · rsqrt(y)², where y is never negative"""
    require_float(op)
    if isinstance(op.y.op, tfl.Sqrt):
        return tfl.Mul(op.x, tfl.Rsqrt(op.y.op.x).result, op.fused_activation_function)
    require(_is_never_negative(op.y, MAX_SIGN_DEPTH), "its divisor may be negative")
    root = tfl.Rsqrt(op.y).result
    return tfl.Mul(op.x, mul(root, root), op.fused_activation_function)


def _is_never_negative(x: Value, depth: int) -> bool:
    """Returns whether the last `depth` ops show that x ≥ 0."""
    op = x.op
    if x.constant is not None:
        return bool((x.array >= 0).all())
    if op is None or not depth:
        return False
    if isinstance(op, _NEVER_NEGATIVE) or activation_of(op).bounds[0] == 0:
        return True
    if isinstance(op, tfl.Mul) and op.x is op.y:
        return True
    signs = (_is_never_negative(y, depth - 1) for y in op.inputs if y.element is F32)
    return any(signs) if isinstance(op, tfl.Maximum) else isinstance(op, _KEEP_SIGN) and all(signs)

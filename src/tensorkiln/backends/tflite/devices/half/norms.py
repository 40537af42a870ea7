"""Layer, RMS, group and L2 norms, whose squares overflow float16 from |d| = 256 on.

With s = max |d| along the reduced axes, and u = d / s, which lies within ±1:

    mean(d²) + ε  =  s² · (mean(u²) + ε / s²)
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorkiln.backends.tflite.devices.half.constants import SMALLEST, never_zero, with_epsilon
from tensorkiln.backends.tflite.devices.rewrites.building import (
    add,
    div,
    maximum,
    mul,
    real,
    sub,
    view,
)
from tensorkiln.backends.tflite.devices.rewrites.formulas import expand_normalization
from tensorkiln.dialects import tfl
from tensorkiln.ir import Op, Value
from tensorkiln.rewrite import Replacement, require, rule
from tensorkiln.transforms.matching import (
    activation_of,
    bare,
    operand_orders,
    require_float,
    squared,
)


class Variance(NamedTuple):
    """`reduction(d²) + epsilon`, or `max(reduction(d²), epsilon)` if it is clamped."""

    d: Value
    reduction: tfl.Mean | tfl.Sum
    epsilon: float
    is_clamped: bool

    def rescaled(self) -> tuple[Value, Value]:
        """Returns s and variance / s². Both keep the reduced axes."""
        floor = max(math.sqrt(self.epsilon), SMALLEST)
        peak = tfl.ReduceMax(tfl.Abs(self.d).result, self.reduction.axes, keep_dims=True).result
        s = maximum(peak, floor)
        u = div(self.d, s)
        total = self.reduction.replace(input=mul(u, u), keep_dims=True).result
        if self.epsilon:
            ratio = div(real(floor), s)
            term = mul(mul(ratio, ratio), self.epsilon / floor**2)
            total = maximum(total, term) if self.is_clamped else add(total, term)
        return s, never_zero(total) if 0 < self.epsilon < SMALLEST**3 else total


def _past_reshapes(value: Value) -> Value:
    while isinstance(value.op, tfl.Reshape):
        value = value.op.input
    return value


def _variance(value: Value) -> Variance:
    """Matches a variance that is not rescaled yet, or declines."""
    value = _past_reshapes(value)
    total, epsilon = with_epsilon(value) or (value, 0.0)
    total = _past_reshapes(total.op.x if isinstance(total.op, tfl.Relu) else total)
    reduction = total.op
    require(isinstance(reduction, tfl.Mean | tfl.Sum), "it is no mean or sum")
    assert isinstance(reduction, tfl.Mean | tfl.Sum)
    squares = reduction.input.op
    d = sub(*squares.inputs) if isinstance(squares, tfl.SquaredDifference) else None
    d = d or squared(reduction.input)
    require(d and not _is_rescaled(d), "it reduces no squares that may overflow")
    assert d is not None
    return Variance(d, reduction, epsilon, isinstance(value.op, tfl.Maximum))


def _is_rescaled(u: Value) -> bool:
    match u.op:
        case tfl.Div(d, Value(tfl.Maximum(Value(tfl.ReduceMax(Value(tfl.Abs(x))))))):
            return x is d
    return False


def _is_same(x: Value, d: Value) -> bool:
    first, second = bare(x), bare(d)
    return x is d or (
        isinstance(first, tfl.Sub) and isinstance(second, tfl.Sub) and first.inputs == second.inputs
    )


@rule
def expand_l2_normalization(op: tfl.L2Normalization) -> Replacement:
    """l2_normalization(x)  ->  x · rsqrt(max(Σ x², ε))"""
    return expand_normalization(op)


@rule
def center_variance(op: tfl.Sub) -> Op | None:
    """mean(x²) − mean(x)²  ->  mean((x − mean(x))²), which cancels no digits"""
    require_float(op)
    match op.x, squared(op.y):
        case Value(tfl.Mean(squares) as second), Value(tfl.Mean(x) as first):
            is_alike = first.reduced_axes == second.reduced_axes and op.x.shape == op.y.shape
            is_kept = activation_of(op) in (tfl.Activation.NONE, tfl.Activation.RELU)
            if is_alike and is_kept and squared(squares) is x:
                d = sub(x, first.replace(keep_dims=True).result)
                return second.replace(input=mul(d, d))
    return None


@rule
def rescale_norm(op: tfl.Mul | tfl.Div) -> Op | None:
    """d · rsqrt(mean(d²) + ε)  ->  u · rsqrt(mean(u²) + ε / s²), and d / √(…) likewise"""
    require_float(op)
    for x, root in operand_orders(op):
        if isinstance(root.op, tfl.Rsqrt if isinstance(op, tfl.Mul) else tfl.Sqrt):
            variance = _variance(root.op.inputs[0])
            s, total = variance.rescaled()
            if _is_same(x, variance.d) and s.shape == root.shape:
                u = div(variance.d, s)
                return tfl.Mul(u, tfl.Rsqrt(total).result, op.fused_activation_function)
    return None


@rule
def rescale_root(op: tfl.Sqrt | tfl.Rsqrt) -> Value:
    """√(mean(d²) + ε)  ->  √(mean(u²) + ε / s²) · s, and rsqrt likewise"""
    require_float(op)
    s, total = _variance(op.x).rescaled()
    root = op.replace(x=total).result
    return view(mul(root, s) if isinstance(op, tfl.Sqrt) else div(root, s), op.result.static_shape)

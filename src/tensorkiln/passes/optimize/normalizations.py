"""Idioms around a reduction. Σ and max run along the last axis, and keep it.

    exp(x) / Σ exp(x)                    ->  softmax(x)
    x − log Σ exp(x)                     ->  log_softmax(x)
    softmax(x − max x),  softmax(x + c)  ->  softmax(x)
    arg_max(softmax(x))                  ->  arg_max(x)
    x · rsqrt(max(Σ x², 1e-12))          ->  l2_normalization(x)
    sum(x) / count                       ->  mean(x)

log(softmax(x)) stays: it is −∞ where softmax underflows, and log_softmax is not.
"""

from __future__ import annotations

import math

from tensorkiln.dialects import common, tfl
from tensorkiln.ir import Op, Value
from tensorkiln.passes.optimize.arithmetic import affine, require_movable
from tensorkiln.passes.optimize.clamps import Clamp, clamp
from tensorkiln.passes.optimize.matching import (
    MAX_RANK,
    bare,
    near,
    operand_orders,
    private,
    require_float,
    require_same_shape,
)
from tensorkiln.passes.optimize.polynomials import is_formula
from tensorkiln.rewrite import rule

L2_EPSILON = 1e-6  # The least norm that LiteRT's kernel divides by.


@rule
def recognize_softmax(op: tfl.Div) -> Op | None:
    """exp(x) / Σ exp(x)  ->  softmax(x)"""
    match bare(op.result):
        case tfl.Div(Value(tfl.Exp(x)) as powers, total) if _along_rows(total, tfl.Sum) is powers:
            require_float(op)
            return tfl.Softmax(x)
    return None


@rule
def recognize_log_softmax(op: tfl.Sub) -> Op | None:
    """x − log Σ exp(x)  ->  log_softmax(x)"""
    match bare(op.result):
        case tfl.Sub(x, Value(tfl.Log(total))):
            require_float(op)
            match _along_rows(total, tfl.Sum):
                case Value(tfl.Exp(exponent)) if exponent is x:
                    return tfl.LogSoftmax(x)
    return None


@rule
def drop_shift_before_softmax(op: tfl.Softmax | tfl.LogSoftmax) -> Op | None:
    """softmax(x − max x)  ->  softmax(x), since the kernel shifts by itself"""
    match bare(op.input):
        case tfl.Sub(x, greatest) if _along_rows(greatest, tfl.ReduceMax) is x:
            return op.but(input=x)
    return None


@rule
def drop_constant_before_softmax(op: tfl.Softmax | tfl.LogSoftmax) -> Op | None:
    """softmax(x + c)  ->  softmax(x), where c is the same all along a row"""
    step = affine(bare(op.input))
    if step is None or step.scales or step.shift.shape[-1:] not in ((), (1,)):
        return None
    require_movable(step.shift)
    return op.but(input=step.x)


@rule
def drop_softmax_before_arg_max(op: tfl.ArgMax | tfl.ArgMin) -> Op | None:
    """arg_max(softmax(x))  ->  arg_max(x), along the last axis"""
    if op.axis.item not in (-1, op.input.rank - 1):
        return None
    match op.input.op:
        case tfl.LogSoftmax(x):
            return op.but(input=x)
        # Not for arg_min: the smallest shares underflow to zero, and tie.
        case tfl.Softmax(x, beta) if beta > 0 and isinstance(op, tfl.ArgMax):
            return op.but(input=x)
    return None


@rule
def recognize_l2_normalization(op: tfl.Mul | tfl.Div) -> Op | None:
    """x · rsqrt(max(Σ x², ε²)),  x / √max(Σ x², ε²),  x / max(√Σ x², ε)  ->  l2_normalization(x)"""
    is_product = isinstance(op, tfl.Mul)
    for x, factor in operand_orders(op):
        total = None
        if isinstance(factor.op, tfl.Rsqrt if is_product else tfl.Sqrt):
            total = _at_least(factor.op.inputs[0], L2_EPSILON**2)
        elif not is_product and (norm := _at_least(factor, L2_EPSILON)):
            total = norm.op.x if isinstance(norm.op, tfl.Sqrt) else None
        squares = total and _along_rows(total, tfl.Sum)
        if squares and is_formula(squares, {(x, x): 1}) and bare(op.result) and x.rank <= MAX_RANK:
            require_same_shape(op, x)
            return tfl.L2Normalization(x)
    return None


@rule
def recognize_mean(op: tfl.Mul | tfl.Div) -> Op | None:
    """sum(x) / count  ->  mean(x)"""
    step = affine(bare(op.result))
    if step and step.scale.size == 1 and isinstance(total := private(step.x), tfl.Sum):
        count = math.prod(map(total.input.dim, total.reduced_axes))
        if near(step.scale.item() * count, 1):
            return tfl.Mean(total.input, total.axes, total.keep_dims)
    return None


def _along_rows(value: Value, kind: type[common.Reduction]) -> Value | None:
    """x, if `value` reduces the last axis of x and broadcasts back along it."""
    op = value.op
    if isinstance(op, kind) and op.reduced_axes == (op.input.rank - 1,):
        is_one_row = all(size == 1 for size in value.shape)
        return op.input if op.keep_dims or is_one_row else None
    return None


def _at_least(value: Value, floor: float) -> Value | None:
    match clamp(value.op):
        case Clamp(x, (low, math.inf)) if near(low, floor):
            return x
    return None

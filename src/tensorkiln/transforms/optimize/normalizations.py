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

from tensorkiln.dialects import nn, tfl
from tensorkiln.ir import Op, Value
from tensorkiln.rewrite import rule
from tensorkiln.transforms.matching import (
    MAX_RANK,
    bare,
    near,
    operand_orders,
    private,
    require_same_shape,
)
from tensorkiln.transforms.optimize.arithmetic import affine, require_movable
from tensorkiln.transforms.optimize.clamps import Clamp, clamp
from tensorkiln.transforms.polynomials import is_formula
from tensorkiln.transforms.raising.kernels import L2_EPSILON
from tensorkiln.transforms.raising.softmax import raise_softmax, row_reduction, unshifted


@rule
def recognize_softmax(op: tfl.Div | tfl.Sub) -> Op | None:
    """exp(x) / Σ exp(x)  ->  softmax(x);  x − log Σ exp(x)  ->  log_softmax(x)"""
    match raise_softmax(op):
        case nn.Softmax(x, axes) | nn.LogSoftmax(x, axes) if axes == (x.rank - 1,):
            return tfl.Softmax(x) if isinstance(op, tfl.Div) else tfl.LogSoftmax(x)
    return None


@rule
def drop_shift_before_softmax(op: tfl.Softmax | tfl.LogSoftmax) -> Op | None:
    """softmax(x − max x)  ->  softmax(x), since the kernel shifts by itself"""
    x = unshifted(op.input, (op.input.rank - 1,))
    return None if x is op.input else op.replace(input=x)


@rule
def drop_constant_before_softmax(op: tfl.Softmax | tfl.LogSoftmax) -> Op | None:
    """softmax(x + c)  ->  softmax(x), where c is the same all along a row"""
    step = affine(bare(op.input))
    if step is None or step.scales or step.shift.shape[-1:] not in ((), (1,)):
        return None
    require_movable(step.shift)
    return op.replace(input=step.x)


@rule
def drop_softmax_before_arg_max(op: tfl.ArgMax | tfl.ArgMin) -> Op | None:
    """arg_max(softmax(x))  ->  arg_max(x), along the last axis"""
    if op.axis.item not in (-1, op.input.rank - 1):
        return None
    match op.input.op:
        case tfl.LogSoftmax(x):
            return op.replace(input=x)
        # Not for arg_min: the smallest shares underflow to zero, and tie.
        case tfl.Softmax(x, beta) if beta > 0 and isinstance(op, tfl.ArgMax):
            return op.replace(input=x)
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
        summing = row_reduction(total, tfl.Sum)
        squares = summing.input if summing and summing.reduced_axes == (x.rank - 1,) else None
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


def _at_least(value: Value, floor: float) -> Value | None:
    match clamp(value.op):
        case Clamp(x, (low, math.inf)) if near(low, floor):
            return x
    return None

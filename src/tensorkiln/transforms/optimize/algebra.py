"""Identities of elementwise ops.

    x + 0,  x · 1,  −(−x)      ->  x
    x + (−y)                   ->  x − y
    x¹,  x²,  x^½,  x^−½       ->  x,  x · x,  √x,  rsqrt(x)
    1 / √x,  x · (1 / y)       ->  rsqrt(x),  x / y
    (x − y)²                   ->  squared_difference(x, y)
    true ? x : y               ->  x

x · 0 and x − x stay: they are NaN where x is infinite.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.common.shapes import broadcast
from tensorkiln.ir import Op, Value
from tensorkiln.rewrite import rule
from tensorkiln.transforms.matching import (
    MAX_RANK,
    bare,
    operand_orders,
    private,
    require_float,
    require_same_shape,
    scalar,
    squared,
)

_NEUTRAL: dict[type[Op], int] = {
    **dict.fromkeys((tfl.Add, tfl.Sub, tfl.LogicalOr), 0),
    **dict.fromkeys((tfl.Mul, tfl.Div, tfl.Pow, tfl.LogicalAnd), 1),
}


@rule
def drop_neutral_operand(
    op: tfl.Arithmetic | tfl.Pow | tfl.LogicalAnd | tfl.LogicalOr,
) -> Value | None:
    """x + 0,  x − 0,  x · 1,  x / 1,  x¹,  x and true,  x or false  ->  x"""
    for x, other in operand_orders(op):
        if scalar(other) == _NEUTRAL[type(op)] and bare(op.result):
            require_same_shape(op, x)
            return x
    return None


@rule
def cancel_involution(op: tfl.Neg | tfl.LogicalNot) -> Value | None:
    """−(−x),  not not x  ->  x"""
    return op.x.op.inputs[0] if op.x.op and type(op.x.op) is type(op) else None


@rule
def absorb_negation(op: tfl.Add | tfl.Sub) -> Op | None:
    """x + (−y)  ->  x − y;  x − (−y)  ->  x + y"""
    opposite = tfl.Sub if isinstance(op, tfl.Add) else tfl.Add
    for x, other in operand_orders(op):
        if isinstance(negation := private(other), tfl.Neg):
            require_float(op)
            return opposite(x, negation.x, op.fused_activation_function)
    return None


@rule
def expand_power(op: tfl.Pow) -> Op | None:
    """x²  ->  x · x;  x^½  ->  √x;  x^−½  ->  rsqrt(x)"""
    require_float(op)
    require_same_shape(op, op.x)
    match scalar(op.y):
        case 2:
            return tfl.Mul(op.x, op.x)
        case 0.5:
            return tfl.Sqrt(op.x)
        case -0.5:
            return tfl.Rsqrt(op.x)
    return None


@rule
def recognize_rsqrt(op: tfl.Div) -> Op | None:
    """1 / √x  ->  rsqrt(x)"""
    match bare(op.result):
        case tfl.Div(one, Value(tfl.Sqrt(x))) if scalar(one) == 1:
            require_same_shape(op, x)
            return tfl.Rsqrt(x)
    return None


@rule
def divide_directly(op: tfl.Mul) -> Op | None:
    """x · (1 / y)  ->  x / y"""
    for x, other in operand_orders(op):
        match other.used_once and bare(other):
            case tfl.Div(one, y) as reciprocal if scalar(one) == 1:
                require_float(op)
                require_same_shape(reciprocal, y)
                return tfl.Div(x, y, op.fused_activation_function)
    return None


@rule
def recognize_squared_difference(op: tfl.Square | tfl.Mul) -> Op | None:
    """(x − y)²  ->  squared_difference(x, y)"""
    match squared(op.result) and private(op.x):
        case tfl.Sub(x, y) if op.result.rank <= MAX_RANK:
            require_float(op)
            return tfl.SquaredDifference(x, y)
    return None


@rule
def simplify_select(op: tfl.Select | tfl.SelectV2) -> Op | Value | None:
    """true ? x : y  ->  x;  (not c) ? x : y  ->  c ? y : x"""
    if isinstance(negation := op.condition.op, tfl.LogicalNot):
        return op.replace(condition=negation.x, x=op.y, y=op.x)
    if (condition := scalar(op.condition)) is None:
        return None
    chosen = op.x if condition else op.y
    if isinstance(op, tfl.SelectV2) and broadcast(*(x.dims for x in op.inputs)) != chosen.dims:
        return None
    return chosen


@rule
def drop_cast(op: tfl.Cast) -> Value | None:
    """A cast to the type that x has, or back from a type that holds all of x  ->  x"""
    match op.x:
        case x if x.element is op.result.element:
            return x
        case Value(tfl.Cast(x)) if x.element is op.result.element:
            is_wider = x.dtype.kind in ("b", op.x.dtype.kind) and np.can_cast(x.dtype, op.x.dtype)
            return x if is_wider and op.x.dtype != x.dtype else None
    return None

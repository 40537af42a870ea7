"""Activation functions that frameworks write as several ops.

any formula of an nn activation that has a builtin  ->  gelu(x), hard_swish(x) or elu(x)
1 / (1 + exp(−x))                                   ->  logistic(x)
relu(x) − α · relu(−x),  x > 0 ? x : α·x            ->  leaky_relu(x), or prelu(x, α)
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import common, tfl
from tensorkiln.ir import F32, Op, Value, const
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.legalize_tf.nn_builtins import builtin_for
from tensorkiln.transforms.matching import (
    MAX_RANK,
    bare,
    function_of,
    near,
    operand_orders,
    require_float,
    require_same_shape,
    scalar,
)
from tensorkiln.transforms.optimize.clamps import NEGATIVE, POSITIVE, Clamp, clamp
from tensorkiln.transforms.polynomials import Polynomial, expand, is_formula
from tensorkiln.transforms.raising.activations import raise_activation


@rule
def recognize_activation(op: common.Binary | common.Select | common.SelectV2) -> Op | None:
    """x · relu6(x + 3) / 6  ->  hard_swish(x), and so for each activation that has a builtin"""
    raised = raise_activation(op)
    return builtin_for(raised) if isinstance(raised, Op) else None


@rule
def recognize_rectifier(op: common.Binary) -> Op | None:
    """relu(x) + α · min(x, 0)  ->  leaky_relu(x) or prelu(x, α)"""
    if not all(isinstance(x.op, common.Elementwise) for x in op.inputs):
        return None
    require_float(op)
    formula = expand(op.result)
    for positive in (atom for monomial in formula for atom in monomial):
        if found := _rectifier(formula, positive):
            require_same_shape(op, found.inputs[0])
            return found
    return None


@rule
def recognize_logistic(op: tfl.Div) -> Op | None:
    """1 / (1 + exp(u))  ->  logistic(−u)"""
    require_float(op)
    match bare(op.result) and scalar(op.x) == 1 and bare(op.y):
        case tfl.Add() as total:
            for one, power in operand_orders(total):
                if scalar(one) == 1 and isinstance(power.op, tfl.Exp):
                    require_same_shape(op, power)
                    return tfl.Logistic(tfl.Neg(power.op.x).result)
    return None


@rule
def recognize_leaky_maximum(op: tfl.Maximum) -> Op | None:
    """max(x, α·x)  ->  leaky_relu(x), where 0 ≤ α ≤ 1"""
    require_float(op)
    for x, other in operand_orders(op):
        slope = _slope(expand(other), x)
        if slope is not None and ((slope.array >= 0) & (slope.array <= 1)).all():
            require_same_shape(op, x)
            return _leaky(x, slope)
    return None


@rule
def recognize_branches(op: common.Select | common.SelectV2) -> Op | None:
    """x > 0 ? x : α·x  ->  leaky_relu(x) or prelu(x, α)"""
    require_float(op)
    if (branches := _by_sign(op)) is None:
        return None
    x, positive, negative = branches
    require(positive is x, "it is not the identity above zero")
    require_same_shape(op, x)
    slope = _slope(expand(negative), x)
    return None if slope is None else _leaky(x, slope)


def _rectifier(formula: Polynomial, positive: Value) -> Op | None:
    if len(formula) != 2 or not near(formula.get((positive,)), 1):
        return None
    rest = {monomial: factor for monomial, factor in formula.items() if monomial != (positive,)}
    for negative in next(iter(rest)):
        match clamp(positive.op), clamp(negative.op), _slope(rest, negative):
            case Clamp(x, above), Clamp(y, below), Value() as slope if above == POSITIVE:
                if below == NEGATIVE and y is x:
                    return _leaky(x, slope)
                if below == POSITIVE and is_formula(y, {(x,): -1}):
                    return _leaky(x, const(-slope.array))
    return None


def _slope(formula: Polynomial, x: Value) -> Value | None:
    """Returns the constant α, if `formula` is α·x."""
    (monomial, factor), *others = formula.items()
    rest = [atom.constant for atom in monomial if atom is not x]
    if others or len(rest) != len(monomial) - 1 or any(array is None for array in rest):
        return None
    return const(math.prod([np.float32(factor), *rest]), F32)


def _leaky(x: Value, slope: Value) -> Op:
    if (alpha := scalar(slope)) is not None:
        return tfl.LeakyRelu(x, alpha) if alpha else tfl.Relu(x)
    require(x.rank <= MAX_RANK, "it has too many axes for prelu")
    prelu = tfl.PRelu(x, slope)
    require_same_shape(prelu, x)
    return prelu


def _by_sign(op: Op | None) -> tuple[Value, Value, Value] | None:
    """Returns x, and what a select gives where x is positive and where it is negative."""
    if not isinstance(op, common.Select | common.SelectV2) or (test := op.condition.op) is None:
        return None
    is_greater = function_of(test) in (np.greater, np.greater_equal)
    if is_greater or function_of(test) in (np.less, np.less_equal):
        for x, zero in operand_orders(test):
            if scalar(zero) == 0:
                return (x, op.x, op.y) if is_greater == (x is test.inputs[0]) else (x, op.y, op.x)
    return None

"""Activation functions that frameworks spell out as several ops.

    x · relu6(x + 3) / 6                           ->  hard_swish(x)
    x · (1 + erf(x/√2)) / 2,  x · erfc(−x/√2) / 2  ->  gelu(x)
    x · (1 + tanh(√(2/π) · (x + 0.044715·x³))) / 2 ->  gelu(x, approximate)
    1 / (1 + exp(−x))                              ->  logistic(x)
    relu(x) − α · relu(−x),  x > 0 ? x : α·x       ->  leaky_relu(x), or prelu(x, α)
    x > 0 ? x : exp(x) − 1                         ->  elu(x)

No builtin computes erf or expm1, so `recognize_activations` runs these rules on the source
dialect, before those are decomposed. They tell ops by their NumPy function for that reason.
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.common import functions
from tensorkiln.ir import F32, Op, Value, const
from tensorkiln.passes.optimize.clamps import NEGATIVE, POSITIVE, Clamp, clamp
from tensorkiln.passes.optimize.matching import (
    MAX_RANK,
    bare,
    function_of,
    near,
    operand_orders,
    require_float,
    require_same_shape,
    scalar,
)
from tensorkiln.passes.optimize.polynomials import Polynomial, equals, expand, is_formula
from tensorkiln.rewrite import require, rule

_ROOT_HALF, _GELU_SLOPE, _GELU_CUBIC = math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715


@rule
def recognize_formula(op: common.Binary) -> Op | None:
    """x · gate(x)  ->  hard_swish or gelu;  relu(x) + α · min(x, 0)  ->  leaky_relu or prelu"""
    if not any(isinstance(x.op, common.Elementwise) for x in op.inputs):
        return None
    require_float(op)
    formula = expand(op.result)
    atoms = [atom for monomial in formula for atom in monomial]
    if len(formula) > 2 or len(atoms) > 3:
        return None
    for gate in atoms:
        for x in atoms:
            if x is not gate and (found := _gelu(formula, x, gate) or _swish(formula, x, gate)):
                require_same_shape(op, x)
                return found
        if found := _rectifier(formula, gate):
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
    """x > 0 ? x : α·x  ->  leaky_relu(x) or prelu(x, α);  x > 0 ? x : exp(x) − 1  ->  elu(x)"""
    require_float(op)
    if (branches := _by_sign(op)) is None:
        return None
    x, positive, negative = branches
    require(positive is x, "it is not the identity above zero")
    require_same_shape(op, x)
    formula = expand(negative)
    if (slope := _slope(formula, x)) is not None:
        return _leaky(x, slope)
    for power in (atom for monomial in formula for atom in monomial):
        function = function_of(power.op)
        wanted: Polynomial = {(power,): 1, (): -1} if function is np.exp else {(power,): 1}
        if power.op and function in (np.exp, np.expm1) and equals(formula, wanted):
            return tfl.Elu(x) if _is_below_zero(power.op.inputs[0], x) else None
    return None


def _gelu(formula: Polynomial, x: Value, gate: Value) -> Op | None:
    function = function_of(gate.op)
    outer: Polynomial = {(x,): 0.5, (x, gate): 0.5}
    inner: Polynomial
    if function is np.tanh:
        inner = {(x,): _GELU_SLOPE, (x, x, x): _GELU_SLOPE * _GELU_CUBIC}
    elif function is functions.erf:
        inner = {(x,): _ROOT_HALF}
    elif function is functions.erfc:
        outer, inner = {(x, gate): 0.5}, {(x,): -_ROOT_HALF}
    else:
        return None
    assert gate.op is not None
    if equals(formula, outer) and is_formula(gate.op.inputs[0], inner):
        return tfl.Gelu(x, approximate=function is np.tanh)
    return None


def _swish(formula: Polynomial, x: Value, gate: Value) -> Op | None:
    """The gate may have any height h: x · clamp(x·h/6 + h/2, 0, h) / h."""
    if len(formula) != 1 or (outer := clamp(gate.op)) is None:
        return None
    ramp, (low, height) = outer
    if low == 0 < height and equals(formula, {(x, gate): 1 / height}):
        return tfl.HardSwish(x) if is_formula(ramp, {(x,): height / 6, (): height / 2}) else None
    return None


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
    """The constant α, if `formula` is α·x."""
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
    """x, and what a select gives where x is positive and where it is negative."""
    if not isinstance(op, common.Select | common.SelectV2) or (test := op.condition.op) is None:
        return None
    is_greater = function_of(test) in (np.greater, np.greater_equal)
    if is_greater or function_of(test) in (np.less, np.less_equal):
        for x, zero in operand_orders(test):
            if scalar(zero) == 0:
                return (x, op.x, op.y) if is_greater == (x is test.inputs[0]) else (x, op.y, op.x)
    return None


def _is_below_zero(value: Value, x: Value) -> bool:
    """Whether `value` is x wherever x is negative. Frameworks cap it to keep exp finite."""
    branches = _by_sign(value.op)
    is_selected = branches is not None and branches[0] is x and branches[2] is x
    return value is x or is_selected or clamp(value.op) == Clamp(x, NEGATIVE)

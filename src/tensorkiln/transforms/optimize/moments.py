"""Layer normalization, as frameworks write it. Here m is mean(x), and d is x − m.

    mean(d²) − mean(d)²      ->  mean(d²)
    max(mean(d²), 0)         ->  mean(d²)
    x·s + (β − m·s)          ->  d·s + β
    d / √(v + ε)             ->  d · rsqrt(v + ε)
    d · (rsqrt(v) · γ)       ->  (d · rsqrt(v)) · γ

That leaves γ and β last, where the layers that follow can take them into their weights.
"""

from __future__ import annotations

from math import inf

from tensorkiln.dialects import tfl
from tensorkiln.ir import Op, Value, const
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import (
    activation_of,
    bare,
    operand_orders,
    private,
    require_float,
    require_same_shape,
    scalar,
    squared,
)
from tensorkiln.transforms.optimize.arithmetic import is_rounded
from tensorkiln.transforms.optimize.clamps import Clamp, Clamping, clamp
from tensorkiln.transforms.polynomials import Polynomial, equals, expand


@rule
def drop_variance_correction(op: tfl.Sub) -> Value | None:
    """mean(d²) − mean(d)²  ->  mean(d²)

    mean(d) is only the rounding error of m. Each d is off by that much, and this by its square.
    """
    match op.x, squared(op.y):
        case Value(tfl.Mean(squares) as variance), Value(tfl.Mean(d) as error):
            require_float(op)
            axes = variance.reduced_axes
            is_alike = (error.reduced_axes, error.keep_dims) == (axes, variance.keep_dims)
            if is_alike and squared(squares) is d and _is_centered(d, axes):
                is_kept = activation_of(op) in (tfl.Activation.NONE, tfl.Activation.RELU)
                return op.x if is_kept else None
    return None


@rule
def drop_clamp_of_variance(op: Clamping) -> Value | None:
    """max(mean(d²), 0)  ->  mean(d²)"""
    match clamp(op):
        case Clamp(Value(tfl.Mean(squares)) as variance, (low, high)) if low <= 0 and high == inf:
            is_square = squared(squares) or isinstance(squares.op, tfl.SquaredDifference)
            return variance if is_square else None
    return None


@rule
def center_before_scaling(op: tfl.Add | tfl.Sub) -> Op | None:
    """x·s + (β − m·s)  ->  (x − m)·s + β, which is an op less and cancels no digits"""
    if not all(isinstance(x.op, tfl.Arithmetic) for x in op.inputs):
        return None
    require_float(op)
    formula = expand(op.result)
    for pair in (term for term in formula if len(term) == 2):
        for mean, scale in (pair, pair[::-1]):
            if not isinstance(mean.op, tfl.Mean) or _scales_difference(scale, mean):
                continue
            x = mean.op.input
            offset = {term: factor for term, factor in formula.items() if scale not in term}
            if equals(formula, {(x, scale): 1, (mean, scale): -1} | offset):
                require_same_shape(op, x)
                return _plus(tfl.Mul(tfl.Sub(x, mean).result, scale), offset)
    return None


def _scales_difference(scale: Value, mean: Value) -> bool:
    """Whether (x − m)·s is there already. In a sum of two such, each would undo the other."""
    factors = (x for user in scale.users if isinstance(user, tfl.Mul) for x in user.inputs)
    return any(isinstance(x.op, tfl.Sub) and x.op.y is mean for x in factors)


@rule
def multiply_by_rsqrt(op: tfl.Div) -> Op | None:
    """d / √(v + ε)  ->  d · rsqrt(v + ε), which is faster and has integer kernels"""
    match private(op.y):
        case tfl.Sqrt(Value(tfl.Add() as total) as guarded) if not is_rounded(op.result):
            if any((scalar(x) or 0) > 0 for x in total.inputs):
                return tfl.Mul(op.x, tfl.Rsqrt(guarded).result, op.fused_activation_function)
    return None


@rule
def scale_after_normalizing(op: tfl.Mul) -> Op | None:
    """d · (rsqrt(v) · γ)  ->  (d · rsqrt(v)) · γ, where rsqrt(v) · γ is as large as the result"""
    for d, scale in operand_orders(op):
        if isinstance(product := private(scale), tfl.Mul) and d.constant is None:
            for root, gamma in operand_orders(product):
                if isinstance(root.op, tfl.Rsqrt) and gamma.constant is not None:
                    require(scale.dims == op.result.dims, "γ would meet more elements")
                    return op.replace(x=tfl.Mul(d, root).result, y=gamma)
    return None


def _is_centered(value: Value, axes: tuple[int, ...]) -> bool:
    """Returns whether it is x − mean(x), along these axes."""
    match bare(value):
        case tfl.Sub(x, Value(tfl.Mean(keep_dims=True) as mean)):
            return mean.input is x and mean.reduced_axes == axes
    return False


def _plus(op: Op, offset: Polynomial) -> Op | None:
    """Returns `op` + `offset`, if that is nothing, a number or one value."""
    match list(offset.items()):
        case []:
            return op
        case [((), number)]:
            return tfl.Add(op.result, const(float(number)))
        case [((value,), 1)]:
            return tfl.Add(op.result, value)
    return None

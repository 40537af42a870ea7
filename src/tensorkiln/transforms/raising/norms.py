"""Layer and RMS norms. With m = mean(x), d = x − m and r = 1 / √(v + ε):

v = mean(d²),  mean(x²) − m²,  mean(d²) − mean(d)²,  each perhaps clamped at 0
d · r · γ + β,  x · (r·γ) + (β − m · (r·γ))   ->  layer_norm(x, γ, β)
x · r · γ  with v = mean(x²)                   ->  rms_norm(x, γ)
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.dialects import common, nn, tfl
from tensorkiln.dialects.common import functions
from tensorkiln.dialects.common.shapes import broadcast, reduced
from tensorkiln.ir import F32, Value, const
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import activation_of, bare, function_of, near, scalar
from tensorkiln.transforms.polynomials import as_scaled, equals, expand

MAX_DISTANCE = 4  # In ops, from the root of the variance to the norm's result.

Axes = tuple[int, ...]


class _Statistic(NamedTuple):
    x: Value
    axes: Axes
    is_centered: bool = False


@rule
def raise_norm(op: common.Binary) -> nn.Norm | None:
    """(x − m) · r · γ + β  ->  layer_norm(x, γ, β);  x · r · γ  ->  rms_norm(x, γ)"""
    if op.result.element is not F32 or (root := _root(op.result, MAX_DISTANCE)) is None:
        return None
    assert root.op is not None
    shifted = expand(root.op.inputs[0], depth=1, opens=lambda _: False)
    epsilon = shifted.pop((), 0)
    (term, factor), *others = shifted.items()
    require(len(term) == 1 and factor == 1 and not others, "its root is not of a variance")
    if (variance := _variance(term[0])) is None:
        return None
    x, axes, is_centered = variance

    def is_mean(value: Value) -> bool:
        return _mean(value) == _Statistic(x, axes)

    def role(atom: Value) -> str:
        return "x" if atom is x else "r" if atom is root else "m" if is_mean(atom) else "other"

    is_divisor = function_of(root.op) is np.sqrt
    formula = expand(
        op.result,
        opens=lambda value: value is not x and not is_mean(value),
        divisor=root if is_divisor else None,
    )
    factors: dict[Any, Any] = {}
    for monomial, number in formula.items():
        key = tuple(sorted(role(atom) for atom in monomial if atom.constant is None))
        constants: list[Any] = [atom.array for atom in monomial if atom.constant is not None]
        factors[key] = factors.get(key, 0) + math.prod(constants) * np.float32(number)
    gain, bias = factors.pop(("r", "x"), None), factors.pop((), None)
    cancels = np.array_equal(-factors.pop(("m", "r"), np.nan), gain) if is_centered else True
    if gain is None or not cancels or factors or op.result.dims != x.dims:
        return None
    gain = None if np.all(gain == 1) else const(gain, F32)
    bias = None if bias is None else const(bias, F32)
    return (nn.LayerNorm if is_centered else nn.RmsNorm)(x, gain, bias, float(epsilon), axes)


@rule
def absorb_into_norm(op: common.Binary) -> nn.Norm | None:
    """norm(x) · γ  ->  norm(x, γ);  norm(x, γ) + β  ->  norm(x, γ, β)"""
    if function_of(op) not in (np.multiply, np.add) or not bare(op.result):
        return None
    for y, constant in (op.inputs, op.inputs[::-1]):
        norm = y.op
        if isinstance(norm, nn.LayerNorm | nn.RmsNorm) and constant.constant is not None:
            require(y.used_once and broadcast(y.dims, constant.dims) == y.dims, "it is no part")
            if function_of(op) is np.add and norm.bias is None:
                return norm.replace(bias=constant)
            if function_of(op) is np.multiply and norm.gain is None and norm.bias is None:
                return norm.replace(gain=constant)
    return None


def _root(value: Value, distance: int) -> Value | None:
    """Returns the rsqrt that `value` is multiplied by, or the sqrt that it is divided by."""
    op = bare(value)
    if function_of(op) is functions.rsqrt:
        return value
    if not (distance and isinstance(op, common.Binary)):
        return None
    if function_of(op) in (np.divide, functions.divide) and function_of(op.y.op) is np.sqrt:
        return op.y
    return next(filter(None, (_root(x, distance - 1) for x in op.inputs)), None)


def _mean(value: Value) -> _Statistic | None:
    """Returns what `value` is the mean of, if it broadcasts back against that."""
    dims, factor = value.dims, 1.0
    while not isinstance(op := bare(value), common.Reduction):
        if isinstance(op, common.Reshape | common.ExpandDims):
            value = op.input
        elif (scaled := as_scaled(value)) is not None:
            value, factor = scaled[0], factor * scaled[1]
        else:
            return None
    if not isinstance(op, common.Mean | common.Sum):
        return None
    axes = op.reduced_axes
    count = math.prod(map(op.input.dim, axes)) if isinstance(op, common.Sum) else 1
    is_aligned = (1,) * (op.input.rank - len(dims)) + dims == reduced(op.input.dims, axes, True)
    return _Statistic(op.input, axes) if is_aligned and near(factor * count, 1) else None


def _variance(value: Value) -> _Statistic | None:
    op = value.op
    if function_of(op) is functions.relu or (
        isinstance(op, common.Binary)
        and function_of(op) is np.maximum
        and 0 in map(scalar, op.inputs)
    ):
        assert op is not None
        return _variance(next(x for x in op.inputs if x.constant is None))
    is_clamped_at_most = activation_of(op) in (tfl.Activation.NONE, tfl.Activation.RELU)
    if isinstance(op, common.Binary) and function_of(op) is np.subtract and is_clamped_at_most:
        power, mean = _variance(op.x), _mean(_squared(op.y) or op.y)
        if not (power and mean and _squared(op.y)) or power.axes != mean.axes:
            return None
        centered = _centered(mean.x, mean.axes) if power.is_centered else mean.x
        return power._replace(is_centered=True) if centered is power.x else None
    if (mean := _mean(value)) is None:
        return None
    if (
        isinstance(op := mean.x.op, common.Binary)
        and function_of(op) is functions.squared_difference
    ):
        is_own = _mean(op.y) == _Statistic(op.x, mean.axes)
        return _Statistic(op.x, mean.axes, True) if is_own else None
    if (base := _squared(mean.x)) is None:
        return None
    x = _centered(base, mean.axes)
    return _Statistic(x or base, mean.axes, x is not None)


def _centered(value: Value, axes: Axes) -> Value | None:
    """Returns x, if `value` is x − mean(x)."""
    op = bare(value)
    if isinstance(op, common.Binary) and function_of(op) is np.subtract:
        return op.x if _mean(op.y) == _Statistic(op.x, axes) else None
    return None


def _squared(value: Value) -> Value | None:
    """Returns x, if `value` is x² in any form."""
    x = value.op.inputs[0] if isinstance(value.op, common.Elementwise) else value
    return x if equals(expand(value, depth=1, opens=lambda _: False), {(x, x): 1}) else None

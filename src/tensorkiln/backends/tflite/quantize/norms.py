"""Layer and RMS norms in a form that suits int16.

One token's squares can be 10⁵ times another's, which no integer scale holds. But a norm ignores the
size of a row, so each is first brought near 1. With d = x − mean(x), and any g > 0 for each row:

    d / √(mean(d²) + ε)  =  √n · u / √(Σu² + nεg²),  where u = g·d

Here g is about 1 / max |d|. Its errors cancel, so a coarse table may compute it.
"""

from __future__ import annotations

import math

from tensorkiln.dialects import nn, tfl
from tensorkiln.dialects.func import Func
from tensorkiln.ir import F32, Array, Value, const
from tensorkiln.rewrite import erase_if_dead
from tensorkiln.transforms.raising import recognize

PRESCALED = " (prescaled)"  # Ends the name of `u`, which the float model does not have.
LEAST_PEAK = 1e-6


def prescale_norms(function: Func) -> None:
    for op in list(function.body.block):
        norm = recognize(op) if isinstance(op, tfl.Mul | tfl.Div | tfl.Add | tfl.Sub) else None
        if isinstance(norm, nn.LayerNorm | nn.RmsNorm):
            sizes = [norm.x.shape[axis] for axis in norm.axes]
            if None not in sizes:
                old, result = op.inputs, _prescaled(norm, math.prod(filter(None, sizes)), op.loc)
                assert result.op is not None
                result.name = op.result.name
                op.replace_with(result.op)
                erase_if_dead(x.op for x in old if x.op)


def _prescaled(norm: nn.LayerNorm | nn.RmsNorm, count: int, name: str) -> Value:
    d, axes = norm.x, const(list(norm.axes))
    if isinstance(norm, nn.LayerNorm):
        d = tfl.Sub(d, _mul(tfl.Sum(d, axes, keep_dims=True).result, 1 / count)).result
    peak = tfl.ReduceMax(tfl.Abs(d).result, axes, keep_dims=True).result
    root = tfl.Rsqrt(_add(peak, max(math.sqrt(norm.epsilon), LEAST_PEAK))).result
    g = _mul(root, root)
    u = _mul(d, g)
    u.name = name + PRESCALED
    total = tfl.Sum(_mul(u, u), axes, keep_dims=True).result
    total = _add(total, _mul(_mul(g, g), count * norm.epsilon))
    gain = math.sqrt(count) * (1 if norm.gain is None else norm.gain.array)
    result = _mul(_mul(u, tfl.Rsqrt(total).result), gain)
    return result if norm.bias is None else _add(result, norm.bias.array)


def _mul(x: Value, y: Value | Array | float) -> Value:
    return tfl.Mul(x, y if isinstance(y, Value) else const(y, F32)).result


def _add(x: Value, y: Value | Array | float) -> Value:
    return tfl.Add(x, y if isinstance(y, Value) else const(y, F32)).result

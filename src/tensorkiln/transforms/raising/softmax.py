"""Softmax. Σ and max run along the same axes, and keep them; s is x, or x − max(x).

exp(s) / Σ exp(s)  ->  softmax(x)
s − log Σ exp(s)   ->  log_softmax(x)
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import common, nn
from tensorkiln.dialects.common import functions
from tensorkiln.ir import F32, Value
from tensorkiln.rewrite import rule
from tensorkiln.transforms.matching import argument_of, bare, function_of


@rule
def raise_softmax(op: common.Binary) -> nn.Softmax | nn.LogSoftmax | None:
    """exp(s) / Σ exp(s)  ->  softmax(x);  s − log Σ exp(s)  ->  log_softmax(x)"""
    is_quotient = function_of(op) in (np.divide, functions.divide)
    if not (is_quotient or function_of(op) is np.subtract) or op.result.element is not F32:
        return None
    total = row_reduction(op.y if is_quotient else argument_of(op.y, np.log), common.Sum)
    if total is None or not bare(op.result):
        return None
    s = argument_of(total.input, np.exp)
    if s is None or op.x is not (total.input if is_quotient else s):
        return None
    kind = nn.Softmax if is_quotient else nn.LogSoftmax
    return kind(unshifted(s, total.reduced_axes), total.reduced_axes)


def unshifted(s: Value, axes: tuple[int, ...]) -> Value:
    """Returns x if `s` is x − max(x), and else `s`."""
    if isinstance(op := bare(s), common.Binary) and function_of(op) is np.subtract:
        greatest = row_reduction(op.y, common.Max)
        if greatest and greatest.input is op.x and greatest.reduced_axes == axes:
            return op.x
    return s


def row_reduction(value: Value | None, kind: type[common.Reduction]) -> common.Reduction | None:
    """Returns the reduction that makes `value`, if that broadcasts back along the same axes."""
    if value is None or not isinstance(op := value.op, kind):
        return None
    return op if op.keep_dims or all(size == 1 for size in value.shape) else None

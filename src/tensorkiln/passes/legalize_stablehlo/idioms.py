"""What JAX spells in a way of its own. A rule's root is still StableHLO; its operands are tf ops.

max(x, −∞)                  ->  x
x · n / n                   ->  x, which leaves the average of a pool that was a sum
float(i == [0, 1, 2, …])    ->  one_hot(i)
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects import tf
from tensorkiln.dialects.tf import builder as b
from tensorkiln.ir import F32, I32, I64, Value
from tensorkiln.passes.legalize_stablehlo.broadcasts import compact, number
from tensorkiln.rewrite import rule


@rule
def drop_infinite_bound(op: hlo.Maximum | hlo.Minimum) -> Value | None:
    """max(x, −∞),  min(x, ∞)  ->  x"""
    no_bound = -np.inf if isinstance(op, hlo.Maximum) else np.inf
    return next((x for x, y in (op.inputs, op.inputs[::-1]) if number(y) == no_bound), None)


@rule
def cancel_count(op: hlo.Divide | hlo.Multiply) -> Value | None:
    """x · n / n,  x · n · (1/n)  ->  x"""
    match op.x:
        case Value(tf.Mul(x, counts)) if x.element.is_float and x.shape == op.result.shape:
            counted, factor = counts.array, compact(op.y).value.array
            net = counted / factor if isinstance(op, hlo.Divide) else counted * factor
            return x if (counted >= 1).all() and np.allclose(net, 1, 2e-7, 0) else None
    return None


@rule
def recognize_one_hot(op: hlo.Convert) -> Value | None:
    """float(i == [0, 1, 2, …])  ->  one_hot(i)"""
    test, element = op.x.op, op.result.element
    if not isinstance(test, tf.Equal) or test.x.element not in (I32, I64):
        return None
    for ids, classes in (test.inputs, test.inputs[::-1]):
        depth = classes.tensor.size
        if classes.constant is None or ids.rank != op.result.rank or element not in (F32, I32):
            continue
        axis = -classes.rank
        counts_up = classes.rank and np.array_equal(classes.array.ravel(), range(classes.dim(0)))
        if counts_up and ids.shape[axis] == 1:
            on, off = b.tensor(1, element), b.tensor(0, element)
            indices = b.squeeze(b.Expr(ids), axis)
            return b.op("OneHot", indices, depth, on, off, axis=axis % ids.rank).value
    return None

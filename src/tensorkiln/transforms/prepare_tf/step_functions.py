"""A step function of an integer, computed in float64, becomes a table.

    int(log(n / 8) / log(16) · 8)  ->  gather(values, bucketize(n, the n at which it steps))

TensorFlow divides integers in float64, as when it sorts relative positions into buckets. LiteRT
has no such arithmetic, and in float32 a step could move to the next integer. The table is exact
up to 2²⁴; from there on, bucketize rounds n to a float32.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.ir import F64, I32, I64, Array, Declined, Op, Value
from tensorkiln.rewrite import require, rule

MAX_STEPS = 4096
MAX_OPS = 16

_Rounding = tf.Floor | tf.Ceil | tf.Round
_Curve = tf.Log | tf.Sqrt


@rule
def tabulate_steps(op: tf.Cast | _Rounding) -> Value | None:
    """round(f(float64(n)))  ->  gather(values, bucketize(n)), where f only rises or only falls"""
    is_whole = op.result.element.is_integer or isinstance(op, _Rounding)
    if op.result.element is F64 or not (is_whole or isinstance(op.x.op, _Rounding)):
        return None
    n, chain = _monotone_chain(op)
    if not any(each.result.element is F64 for each in chain):
        return None
    # With two, it could be NaN at both ends, and would seem to be so in between.
    require(sum(isinstance(each, _Curve) for each in chain) == 1, "it is not one curve")
    with np.errstate(all="ignore"):
        starts = _starts_of_steps(chain[:-1] if isinstance(op, tf.Cast) else chain, n)
        values = _evaluate(chain, starts)
    boundaries = starts[1:].astype(np.float32).tolist()
    return b.gather(b.tensor(values), b.op(tf.Bucketize, n, boundaries=boundaries)).value


def _monotone_chain(last: Op) -> tuple[Value, list[Op]]:
    """Returns an integer, and the ops that lead from it to `last`, in order."""
    chain, x = [last], last.inputs[0]
    while x.element not in (I32, I64):
        if x.op is None or not x.element.is_float or len(chain) == MAX_OPS:
            raise Declined("it does not start at an integer")
        chain.insert(0, x.op)
        x = _monotone_operand(x.op)
    return x, chain


def _monotone_operand(op: Op) -> Value:
    match op:
        case tf.Cast() | tf.Neg() | tf.Log() | tf.Sqrt() | tf.Floor() | tf.Ceil() | tf.Round():
            return op.x
        case tf.AddV2(x, c) | tf.Sub(x, c) | tf.Mul(x, c) | tf.RealDiv(x, c) if _is_number(c):
            return x
        case tf.AddV2(c, x) | tf.Sub(c, x) | tf.Mul(c, x) if _is_number(c):
            return x
    raise Declined("it may rise and fall")


def _is_number(value: Value) -> bool:
    return value.constant is not None and value.rank == 0 and 0 < abs(value.item) < np.inf


def _evaluate(chain: Sequence[Op], array: Array) -> Array:
    for op in chain:
        (array,) = op.execute(None, [array if x.constant is None else x.array for x in op.inputs])
    return array


def _starts_of_steps(chain: Sequence[Op], n: Value) -> Array:
    """Returns the least integer of each step, by bisecting each interval whose ends differ."""
    limits = np.iinfo(n.dtype)
    points = np.array([limits.min, limits.max], n.dtype)
    while True:
        values = np.trunc(_evaluate(chain, points))
        differs = (values[:-1] != values[1:]) & ~(np.isnan(values[:-1]) & np.isnan(values[1:]))
        require(differs.sum() <= MAX_STEPS, "it has too many steps")
        low, high = points[:-1][differs], points[1:][differs]
        if (low + 1 == high).all():
            return np.concatenate([points[:1], high])
        middle = low // 2 + high // 2 + (low & high & 1)  # Their sum could overflow.
        points = np.unique(np.concatenate([points[:1], low, middle, high]))

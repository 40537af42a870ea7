"""TensorFlow divides integers in float64, which LiteRT lacks. Such fractions stay in integers.

int(float64(m) / float64(n))            ->  m / n
int((float64(n) − float64(n)·⅞) / 2)    ->  (8n − 7n) / 16
float32(float64(n) / 255 · 2 − 1)       ->  float32(2n − 255) / 255
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.ir import F32, F64, I32, I64, Declined, Op, Value
from tensorkiln.rewrite import require, rule

# Within these, no numerator overflows int64.
MAX_TERM = 1024  # Of a constant's numerator, and of any denominator.
MAX_DEPTH = 3

_Rounding = tf.Floor | tf.Ceil | tf.Round
_Arithmetic = tf.AddV2 | tf.Sub | tf.Mul | tf.RealDiv


@rule
def divide_in_integers(op: tf.Cast) -> Value | None:
    """cast(round(a fraction in float64))  ->  cast(numerator / denominator)"""
    rounding = op.x.op if isinstance(op.x.op, _Rounding) else None
    double, element = (rounding or op).x, op.result.element
    if double.element is not F64 or not isinstance(double.op, _Arithmetic):
        return None
    require(element is F32 or element.is_integer, "the result stays a float64")
    is_whole = rounding is not None or element.is_integer
    m, n = _as_ratio(double.op) or _as_fraction(double, must_be_exact=is_whole)
    if is_whole:
        return b.cast(_rounded(m, n, rounding), element).value
    return (b.cast(m, F32) / b.cast(n, F32)).value


def _rounded(m: Expr, n: Expr, rounding: Op | None) -> Expr:
    match rounding:
        case tf.Floor():
            return m // n
        case tf.Ceil():
            return -(-m // n)
        case tf.Round():
            below, rest = m // n, abs(m % n)
            rises = (rest > abs(n) - rest) | ((rest == abs(n) - rest) & (below % 2 == 1))
            return below + b.cast(rises, m.element)
    return m / n  # Toward zero.


def _as_ratio(op: Op) -> tuple[Expr, Expr] | None:
    """Returns m and n, of one type, if `op` is float64(m) / float64(n)."""
    if not isinstance(op, tf.RealDiv):
        return None
    m, n = _as_integer(op.x), _as_integer(op.y)
    if m is None or n is None:
        return None
    return (m, n) if m.element is n.element else (b.cast(m, I64), b.cast(n, I64))


def _as_integer(double: Value) -> Expr | None:
    if isinstance(double.op, common.Cast) and double.op.x.element in (I32, I64):
        return Expr(double.op.x)
    if double.constant is None:
        return None
    whole = np.clip(double.array, *I32.limits).astype(np.int32)
    return b.tensor(whole) if (whole == double.array).all() else None


def _as_fraction(double: Value, *, must_be_exact: bool) -> tuple[Expr, Expr]:
    """Returns both terms. An exact one needs a power of two below, or float64 would round it."""
    numerator, denominator = _terms(double, MAX_DEPTH)
    require(denominator.bit_count() == 1 or not must_be_exact, "float64 would round it")
    return numerator, b.tensor(denominator, I64)


def _terms(double: Value, depth: int) -> tuple[Expr, int]:
    """Returns the numerator, in int64, and the denominator."""
    if double.constant is not None:
        above, below = _small_ratio(double)
        return b.tensor(above, I64), below
    match double.op:
        case common.Cast(x) if x.element is I32:
            return b.cast(x, I64), 1
        case tf.AddV2(x, y) | tf.Sub(x, y) if depth:
            (p, q), (r, s) = _terms(x, depth - 1), _terms(y, depth - 1)
            denominator = math.lcm(q, s)
            sign = -1 if isinstance(double.op, tf.Sub) else 1
            numerator = p * (denominator // q) + r * (sign * denominator // s)
        case tf.Mul(x, y) if depth:
            x, c = (x, y) if x.constant is None else (y, x)
            (p, q), (above, below) = _terms(x, depth - 1), _small_ratio(c)
            numerator, denominator = p * above, q * below
        case tf.RealDiv(x, c) if depth and c.array.all():
            (p, q), (above, below) = _terms(x, depth - 1), _small_ratio(c)
            numerator, denominator = p * (below if above > 0 else -below), q * abs(above)
        case _:
            raise Declined("it is no fraction of integers")
    require(denominator <= MAX_TERM, "its denominator is too large")
    return numerator, denominator


def _small_ratio(constant: Value) -> tuple[int, int]:
    require(constant.rank == 0 and math.isfinite(constant.item), "a constant is not one number")
    numerator, denominator = constant.item.as_integer_ratio()
    require(max(abs(numerator), denominator) <= MAX_TERM, "a constant has too many digits")
    return numerator, denominator

"""Elementwise ops. Most are a tf op; the formulas keep XLA's results where that op has others."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.stablehlo.legalize.broadcasts import without_broadcasts
from tensorkiln.ir import BOOL, F32, I32, SCALARS, Op, Value
from tensorkiln.rewrite import require, rule

_SAME_NAME = (
    *(hlo.Atan2, hlo.Complex, hlo.Sign, hlo.Floor, hlo.Ceil, hlo.Sqrt, hlo.Rsqrt, hlo.Log),
    *(hlo.Tan, hlo.Tanh, hlo.IsFinite, hlo.Square, hlo.Erf, hlo.Erfc, hlo.Lgamma, hlo.Digamma),
    *(hlo.BesselI1e, hlo.Asin, hlo.Acos, hlo.Atan, hlo.Sinh, hlo.Cosh, hlo.Asinh, hlo.Acosh),
    *(hlo.Atanh, hlo.Maximum, hlo.Minimum, hlo.Abs, hlo.Real, hlo.Imag),
)
_TF_OPS: dict[type[Op], type[Op]] = {kind: getattr(tf, kind.__name__) for kind in _SAME_NAME} | {
    hlo.Add: tf.AddV2,
    hlo.Subtract: tf.Sub,
    hlo.Multiply: tf.Mul,
    hlo.Power: tf.Pow,
    hlo.Negate: tf.Neg,
    hlo.And: tf.BitwiseAnd,
    hlo.Or: tf.BitwiseOr,
    hlo.Xor: tf.BitwiseXor,
    hlo.Not: tf.Invert,
    hlo.RoundNearestEven: tf.Round,
    hlo.Exponential: tf.Exp,
    hlo.ExponentialMinusOne: tf.Expm1,
    hlo.LogPlusOne: tf.Log1p,
    hlo.Logistic: tf.Sigmoid,
    hlo.Sine: tf.Sin,
    hlo.Cosine: tf.Cos,
    hlo.ChloTan: tf.Tan,
    hlo.ErfInv: tf.Erfinv,
    hlo.Select: tf.SelectV2,
}
_ON_BOOLEANS: dict[type[Op], type[Op]] = {
    **dict.fromkeys((hlo.And, hlo.Multiply, hlo.Minimum), tf.LogicalAnd),
    **dict.fromkeys((hlo.Or, hlo.Add, hlo.Maximum), tf.LogicalOr),
    hlo.Xor: tf.NotEqual,
    hlo.Not: tf.LogicalNot,
}
_COMPARISONS = dict(
    zip(hlo.Direction, (tf.Equal, tf.NotEqual, tf.GreaterEqual, tf.Greater, tf.LessEqual, tf.Less))
)


def _divide(x: Expr, y: Expr) -> Expr:
    """Divides as XLA does: an integer over 0 has all bits set, where the builtin would fail."""
    if not x.element.is_integer or (y.value.constant is not None and y.value.array.all()):
        return x / y
    is_zero = y == 0
    return b.where(is_zero, ~np.zeros((), x.dtype), x / b.where(is_zero, 1, y))


def _remainder(x: Expr, y: Expr) -> Expr:
    return x - _divide(x, y) * y if x.element.is_integer else b.op(tf.TruncateMod, x, y)


def _round_away_from_zero(x: Expr) -> Expr:
    """Rounds by adding the float just below ½, so 0.49999997 goes down and true halves up."""
    return b.sign(x) * b.floor(abs(x) + np.nextafter(np.float32(0.5), 0))


def _reinterpreted(x: Expr, prefix: str) -> Expr:
    element = SCALARS[f"{prefix}{8 * x.dtype.itemsize}"]
    return x if x.element is element else b.op(tf.Bitcast, x, type=element)


def _shift(kind: type[Op], signedness: str | None, x: Expr, y: Expr) -> Expr:
    """Shifts as XLA does: an amount outside [0, bits) shifts all the bits out."""
    bits = 8 * x.dtype.itemsize
    if y.value.constant is None:
        fits = (y >= 0) & (y < bits)
    else:
        fits = b.tensor((y.value.array >= 0) & (y.value.array < bits))
    operands = x, b.where(fits, y, bits - 1)
    shifted = b.op(kind, *(_reinterpreted(v, signedness) if signedness else v for v in operands))
    shifted = _reinterpreted(shifted, "ui" if x.dtype.kind == "u" else "i")
    all_fit = fits.value.constant is not None and fits.value.array.all()
    return shifted if signedness == "i" or all_fit else b.where(fits, shifted, 0)


def _count_leading_zeros(x: Expr) -> Expr:
    """Counts the zeros among x, x >> 1, x >> 2, …"""
    unsigned = b.expand_dims(_reinterpreted(x, "ui"), -1)
    shifted = b.op(tf.RightShift, unsigned, np.arange(8 * x.dtype.itemsize))
    return b.cast(b.reduce_sum(b.cast(shifted == 0, I32), -1), x.element)


_FORMULAS: dict[type[Op], Callable[..., Expr]] = {
    hlo.Divide: _divide,
    hlo.Remainder: _remainder,
    hlo.RoundNearestAfz: _round_away_from_zero,
    hlo.Cbrt: lambda x: b.sign(x) * abs(x) ** (1 / 3),
    hlo.Clamp: lambda low, x, high: b.minimum(b.maximum(x, low), high),
    hlo.ShiftLeft: partial(_shift, tf.LeftShift, None),
    hlo.ShiftRightLogical: partial(_shift, tf.RightShift, "ui"),
    hlo.ShiftRightArithmetic: partial(_shift, tf.RightShift, "i"),
    hlo.Popcnt: lambda x: b.cast(b.op(tf.PopulationCount, x), x.element),
    hlo.CountLeadingZeros: _count_leading_zeros,
}


def formula_for(kind: type[Op], x: Expr) -> Callable[..., Expr]:
    """Returns the function that computes an op of this class, whose last operand is `x`."""
    if x.element is BOOL and kind in _ON_BOOLEANS:
        return partial(b.op, _ON_BOOLEANS[kind])
    if kind is hlo.Abs and x.element.is_complex:
        return partial(b.op, tf.ComplexAbs)
    if kind in (hlo.Real, hlo.Imag) and not x.element.is_complex:
        return b.zeros_like if kind is hlo.Imag else b.tensor
    require(kind in _FORMULAS or kind in _TF_OPS, "")
    return _FORMULAS.get(kind) or partial(b.op, _TF_OPS[kind])


@rule
def lower_elementwise(op: hlo.Unary | hlo.Binary | hlo.Select | hlo.Clamp) -> Value:
    """f(broadcast(x), y)  ->  f(x, y)"""
    return without_broadcasts(formula_for(type(op), Expr(op.inputs[-1])), op.inputs)


@rule
def lower_compare(op: hlo.Compare) -> Value:
    """compare(x, y, LT)  ->  x < y"""

    def compare(*sides: Expr) -> Expr:
        is_total = op.compare_type == "TOTALORDER" and op.x.element.is_float
        keys = map(_total_order, sides) if is_total else sides
        return b.op(_COMPARISONS[op.comparison_direction], *keys)

    return without_broadcasts(compare, op.inputs)


def _total_order(x: Expr) -> Expr:
    bits = _reinterpreted(b.cast(x, F32) if x.dtype.itemsize < 4 else x, "i")
    return b.where(bits < 0, (np.iinfo(bits.dtype).min - bits) - 1, bits)


@rule
def lower_convert(op: hlo.Convert) -> Value:
    """convert(x)  ->  cast(x), of a float that is first brought into the integers' range"""
    element = op.result.element
    require(element.dtype.itemsize * 8 == getattr(element, "bits", 0), f"no builtin has {element}")

    def convert(x: Expr) -> Expr:
        if not (x.element.is_float and element.is_integer):
            return b.cast(x, element)
        x, limits = b.cast(x, F32) if x.dtype.itemsize < 4 else x, np.iinfo(element.dtype)
        if limits.bits <= np.finfo(x.dtype).nmant:
            return b.cast(b.clip(x, limits.min, limits.max), element)
        return b.where(x >= limits.max, limits.max, b.cast(b.maximum(x, limits.min), element))

    return without_broadcasts(convert, op.inputs)


@rule
def lower_bitcast(op: hlo.BitcastConvert) -> Value:
    """bitcast_convert(x)  ->  bitcast(x)"""
    return b.op(tf.Bitcast, op.input, type=op.result.element).value


@rule
def lower_reduce_precision(op: hlo.ReducePrecision) -> Value:
    """reduce_precision(x)  ->  x rounded to fewer bits, by Veltkamp's split: p − (p − x)"""
    x = b.cast(op.x, F32)
    dropped = np.finfo(np.float32).nmant - op.mantissa_bits
    if dropped > 0:
        scaled = x * (2.0**dropped + 1)
        x = b.where(abs(scaled) < np.inf, scaled - (scaled - x), x)
    if op.exponent_bits < np.finfo(np.float32).nexp:
        limit = 2.0 ** (2 ** (op.exponent_bits - 1))
        x = b.where(abs(x) < 4 / limit, 0, x)
        x = b.where(x >= limit, np.inf, b.where(x <= -limit, -np.inf, x))
    return b.cast(x, op.result.element).value

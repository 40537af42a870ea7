"""Guarded, truncating and bitwise arithmetic."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.ir import I32, U8, U32
from tensorkiln.rewrite import require
from tensorkiln.transforms.composites.library.registry import composite


@composite("Reciprocal", "Inv")
def reciprocal(x: Expr) -> Expr:
    return 1 / x


@composite("Rint")
def rint(x: Expr) -> Expr:
    return b.rint(x)


@composite("OnesLike")
def ones_like(x: Expr) -> Expr:
    return b.op(tf.Fill, b.op(tf.Shape, x), b.tensor(1, x.element))


@composite("ClipByValue")
def clip_by_value(x: Expr, low: Expr, high: Expr) -> Expr:
    return b.clip(x, low, high)


@composite("DivNoNan")
def divide_no_nan(x: Expr, y: Expr) -> Expr:
    """Replaces a zero divisor first, since an ∞ would spoil the ranges that calibration sees."""
    is_zero = y == 0
    return b.where(is_zero, 0, x / b.where(is_zero, 1, y))


@composite("MulNoNan")
def multiply_no_nan(x: Expr, y: Expr) -> Expr:
    return b.where(y == 0, 0, x * y)


@composite("Xdivy")
def x_divide_y(x: Expr, y: Expr) -> Expr:
    return b.where(x == 0, 0, x / y)


@composite("Xlogy")
def x_log_y(x: Expr, y: Expr) -> Expr:
    return multiply_no_nan(b.log(y), x)


@composite("Xlog1py")
def x_log1p_y(x: Expr, y: Expr) -> Expr:
    return multiply_no_nan(b.op(tf.Log1p, y), x)


@composite("TruncateDiv")
def truncate_divide(x: Expr, y: Expr) -> Expr:
    if x.element.is_float:
        quotient = x / y
        return b.where(quotient < 0, b.ceil(quotient), b.floor(quotient))
    return (x - truncate_mod(x, y)) // y


@composite("TruncateMod", "Mod")
def truncate_mod(x: Expr, y: Expr) -> Expr:
    """Computes the remainder that has the sign of `x`."""
    if x.element.is_float:
        return b.sign(x) * (abs(x) % abs(y))
    remainder = x % y
    has_wrong_sign = ((x < 0) & (remainder > 0)) | ((x > 0) & (remainder < 0))
    return b.where(has_wrong_sign, remainder - y, remainder)


@composite("ApproximateEqual")
def approximate_equal(x: Expr, y: Expr, *, tolerance: float) -> Expr:
    return abs(x - y) < tolerance


@composite("IsNan")
def is_nan(x: Expr) -> Expr:
    return ~(x <= np.inf)


@composite("IsInf")
def is_inf(x: Expr) -> Expr:
    return abs(x) == np.inf


@composite("IsFinite")
def is_finite(x: Expr) -> Expr:
    return abs(x) < np.inf


def _in_int32(function: Callable[..., Expr], *operands: Expr) -> Expr:
    """Applies `function` in int32, which alone has every kernel. The casts keep the low bits."""
    element = operands[0].element
    require(element.dtype.itemsize <= 4, "the bitwise builtins take at most 32 bits")
    if element is U32:
        signed = (b.op(tf.Bitcast, x, type=I32) for x in operands)
        return b.op(tf.Bitcast, function(*signed), type=U32)
    return b.cast(function(*(b.cast(x, I32) for x in operands)), element)


def _xor(x: Expr, y: Expr | int) -> Expr:
    return b.op(tf.BitwiseXor, x, y)


def _and(x: Expr, y: Expr) -> Expr:
    """Computes x & y from x + y = (x ^ y) + 2 · (x & y), less the lowest bits against overflow."""
    x_high, y_high = b.op(tf.RightShift, x, 1), b.op(tf.RightShift, y, 1)
    return x_high + y_high - _xor(x_high, y_high) + (x % 2) * (y % 2)


def _bit_by_bit(function: Callable[[Expr, Expr], Expr], x: Expr, y: Expr) -> Expr:
    """An int64 is taken as its two halves, along a new last axis."""
    if x.dtype != np.int64:
        return _in_int32(function, x, y)
    halves = function(b.op(tf.Bitcast, x, type=I32), b.op(tf.Bitcast, y, type=I32))
    return b.op(tf.Bitcast, halves, type=x.element)


@composite("BitwiseAnd")
def bitwise_and(x: Expr, y: Expr) -> Expr:
    return _bit_by_bit(_and, x, y)


@composite("BitwiseOr")
def bitwise_or(x: Expr, y: Expr) -> Expr:
    return _bit_by_bit(lambda x, y: _xor(_xor(x, y), _and(x, y)), x, y)


@composite("Invert")
def invert(x: Expr) -> Expr:
    return -1 - x if x.dtype == np.int64 else _in_int32(lambda x: _xor(x, -1), x)


@composite("PopulationCount")
def population_count(x: Expr) -> Expr:
    def count(word: Expr) -> Expr:
        bits = b.op(tf.RightShift, word[..., None], np.arange(8 * x.dtype.itemsize)) % 2
        return b.reduce_sum(bits, -1)

    return b.cast(_in_int32(count, x), U8)


@composite("LeftShift")
def left_shift(x: Expr, y: Expr) -> Expr:
    bits = 8 * x.dtype.itemsize

    def shift(x: Expr, y: Expr) -> Expr:
        powers = b.tensor((1 << np.arange(bits)).astype(x.dtype))
        return x * b.gather(powers, b.clip(y, 0, bits - 1))

    return shift(x, y) if x.dtype == np.int64 else _in_int32(shift, x, y)

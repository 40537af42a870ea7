"""Arithmetic, comparisons and logic, element by element."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.torch.ops.promotion import (
    Operand,
    converted,
    floating,
    promoted,
)
from tensorkiln.frontends.torch.ops.registry import aten
from tensorkiln.ir import BOOL, I32, I64, Op

_OF_FLOATS: dict[str, type[Op]] = {
    "acos arccos": tf.Acos,
    "acosh arccosh": tf.Acosh,
    "asin arcsin": tf.Asin,
    "asinh arcsinh": tf.Asinh,
    "atan arctan": tf.Atan,
    "atanh arctanh": tf.Atanh,
    "cos": tf.Cos,
    "cosh": tf.Cosh,
    "digamma special_digamma": tf.Digamma,
    "erf special_erf": tf.Erf,
    "erfc special_erfc": tf.Erfc,
    "erfinv special_erfinv": tf.Erfinv,
    "exp": tf.Exp,
    "expm1 special_expm1": tf.Expm1,
    "i0": tf.BesselI0,
    "lgamma special_gammaln": tf.Lgamma,
    "log": tf.Log,
    "log1p special_log1p": tf.Log1p,
    "reciprocal": tf.Reciprocal,
    "rsqrt": tf.Rsqrt,
    "sigmoid special_expit": tf.Sigmoid,
    "sin": tf.Sin,
    "sinh": tf.Sinh,
    "sqrt": tf.Sqrt,
    "tan": tf.Tan,
    "tanh": tf.Tanh,
    "isnan": tf.IsNan,
    "isinf": tf.IsInf,
    "isfinite": tf.IsFinite,
}
_UNARY: dict[str, Callable[[Expr], Expr]] = {
    "neg negative": lambda x: -x,
    "sign sgn": lambda x: x if x.element is BOOL else b.sign(x),
    "abs absolute": lambda x: b.op(tf.ComplexAbs, x) if x.element.is_complex else abs(x),
    "floor": lambda x: b.floor(x) if x.element.is_float else x,
    "ceil": lambda x: b.ceil(x) if x.element.is_float else x,
    "exp2 special_exp2": lambda x: 2 ** floating(x)[0],
    "log2": lambda x: b.log(*floating(x)) / math.log(2),
    "log10": lambda x: b.log(*floating(x)) / math.log(10),
    "deg2rad": lambda x: floating(x)[0] * (math.pi / 180),
    "rad2deg": lambda x: floating(x)[0] * (180 / math.pi),
    "isposinf": lambda x: floating(x)[0] == math.inf,
    "isneginf": lambda x: floating(x)[0] == -math.inf,
    "logical_not": lambda x: ~converted(x, BOOL),
    "bitwise_not": lambda x: ~x if x.element is BOOL else b.op(tf.Invert, x),
}
_COMPARISONS = {
    "eq": operator.eq,
    "ne not_equal": operator.ne,
    "lt less": operator.lt,
    "le less_equal": operator.le,
    "gt greater": operator.gt,
    "ge greater_equal": operator.ge,
}
_LOGIC = {
    "and": (operator.and_, tf.BitwiseAnd),
    "or": (operator.or_, tf.BitwiseOr),
    "xor": (operator.ne, tf.BitwiseXor),
}


def _of_floats(kind: type[Op]) -> Callable[[Expr], Expr]:
    return lambda x: b.op(kind, *floating(x))


def _comparison(compare: Callable[[Expr, Expr], Expr]) -> Callable[..., Expr]:
    def translate(x: Operand, other: Operand) -> Expr:
        x, other = promoted(x, other)
        if x.element is BOOL:
            x, other = b.cast(x, I32), b.cast(other, I32)
        return compare(x, other)

    return translate


def _logical(combine: Callable[[Expr, Expr], Expr]) -> Callable[..., Expr]:
    return lambda x, other: combine(converted(x, BOOL), converted(other, BOOL))


def _bitwise(combine: Callable[[Expr, Expr], Expr], kind: type[Op]) -> Callable[..., Expr]:
    def translate(x: Operand, other: Operand) -> Expr:
        x, other = promoted(x, other)
        if kind is tf.BitwiseXor and x.element is I64:  # LiteRT's kernel takes 32 bits.
            return b.op(tf.BitwiseOr, x, other) - b.op(tf.BitwiseAnd, x, other)
        return combine(x, other) if x.element is BOOL else b.op(kind, x, other)

    return translate


for _names, _kind in _OF_FLOATS.items():
    aten(_names)(_of_floats(_kind))
for _names, _function in _UNARY.items():
    aten(_names)(_function)
for _names, _compare in _COMPARISONS.items():
    aten(_names)(_comparison(_compare))
for _name, (_combine, _kind) in _LOGIC.items():
    aten(f"logical_{_name}")(_logical(_combine))
    aten(f"bitwise_{_name} __{_name}__")(_bitwise(_combine, _kind))


def scaled(x: Expr, factor: Operand) -> Expr:
    return x if not isinstance(factor, Expr) and factor == 1 else mul(x, factor)


@aten("add")
def add(x: Operand, other: Operand, alpha: Operand = 1) -> Expr:
    x, other = promoted(x, other)
    return x | (other & converted(alpha, BOOL)) if x.element is BOOL else x + scaled(other, alpha)


@aten("sub subtract")
def sub(x: Operand, other: Operand, alpha: Operand = 1) -> Expr:
    x, other = promoted(x, other)
    return x - scaled(other, alpha)


@aten("rsub")
def rsub(x: Operand, other: Operand, alpha: Operand = 1) -> Expr:
    return sub(other, x, alpha)


@aten("mul multiply")
def mul(x: Operand, other: Operand) -> Expr:
    x, other = promoted(x, other)
    return x & other if x.element is BOOL else x * other


@aten("div divide true_divide")
def div(x: Operand, other: Operand, rounding_mode: str | None = None) -> Expr:
    if rounding_mode is None:
        return b.op(tf.RealDiv, *floating(x, other))
    x, other = promoted(x, other)
    if rounding_mode == "floor":
        return x // other
    return trunc(x / other) if x.element.is_float else b.op(tf.TruncateDiv, x, other)


@aten("floor_divide")
def floor_divide(x: Operand, other: Operand) -> Expr:
    return div(x, other, "floor")


@aten("remainder")
def remainder(x: Operand, other: Operand) -> Expr:
    return b.op(tf.FloorMod, *promoted(x, other))


@aten("fmod")
def fmod(x: Operand, other: Operand) -> Expr:
    return b.op(tf.TruncateMod, *promoted(x, other))


@aten("pow")
def power(x: Operand, exponent: Operand) -> Expr:
    base, raised = promoted(x, exponent)
    if isinstance(exponent, Expr):
        return base**raised
    if exponent in (0.5, -0.5):
        return b.sqrt(base) if exponent == 0.5 else b.rsqrt(base)
    return base * base if exponent == 2 else base * base * base if exponent == 3 else base**raised


@aten("square")
def square(x: Expr) -> Expr:
    return power(x, 2)


@aten("trunc fix")
def trunc(x: Expr) -> Expr:
    return b.where(x < 0, b.ceil(x), b.floor(x)) if x.element.is_float else x


@aten("frac")
def frac(x: Expr) -> Expr:
    return x - trunc(x)


@aten("round")
def round_(x: Expr, decimals: int = 0) -> Expr:
    if not x.element.is_float:
        return x
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return b.rint(x / scale) * scale
    return b.rint(x * scale) / scale if decimals else b.rint(x)


@aten("maximum max.other")
def maximum(x: Operand, other: Operand) -> Expr:
    x, other = promoted(x, other)
    return x | other if x.element is BOOL else b.maximum(x, other)


@aten("minimum min.other")
def minimum(x: Operand, other: Operand) -> Expr:
    x, other = promoted(x, other)
    return x & other if x.element is BOOL else b.minimum(x, other)


@aten("fmax")
def fmax(x: Expr, other: Expr) -> Expr:
    return where(b.op(tf.IsNan, *floating(other)), x, where(x != x, other, maximum(x, other)))


@aten("fmin")
def fmin(x: Expr, other: Expr) -> Expr:
    return where(b.op(tf.IsNan, *floating(other)), x, where(x != x, other, minimum(x, other)))


@aten("copysign")
def copysign(x: Expr, other: Operand) -> Expr:
    x, other = floating(x, other)
    return b.where((other < 0) | (1 / other < 0), -abs(x), abs(x))  # The second tells -0.


@aten("clamp clip")
def clamp(x: Expr, min: Operand | None = None, max: Operand | None = None) -> Expr:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


@aten("clamp_min")
def clamp_min(x: Expr, min: Operand) -> Expr:
    return maximum(x, min)


@aten("clamp_max")
def clamp_max(x: Expr, max: Operand) -> Expr:
    return minimum(x, max)


@aten("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(condition: Expr, self: Operand, other: Operand) -> Expr:
    return b.where(converted(condition, BOOL), *promoted(self, other))


@aten("masked_fill")
def masked_fill(x: Expr, mask: Expr, value: Operand) -> Expr:
    return b.where(mask, converted(value, x.element), x)


@aten("nan_to_num")
def nan_to_num(
    x: Expr, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Expr:
    if not x.element.is_float:
        return x
    greatest = float(np.finfo(np.float32).max)
    x = b.where(b.op(tf.IsNan, x), nan or 0.0, x)
    high = b.where(x == math.inf, greatest if posinf is None else posinf, x)
    return b.where(x == -math.inf, -greatest if neginf is None else neginf, high)


@aten("isclose")
def isclose(
    x: Expr, other: Expr, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Expr:
    x, other = floating(x, other)
    is_near = (abs(x - other) <= atol + rtol * abs(other)) & b.op(tf.IsFinite, other)
    close = (x == other) | is_near
    return close | (b.op(tf.IsNan, x) & b.op(tf.IsNan, other)) if equal_nan else close


@aten("atan2 arctan2")
def atan2(x: Expr, other: Expr) -> Expr:
    return b.atan2(*floating(x, other))


@aten("hypot")
def hypot(x: Expr, other: Expr) -> Expr:
    x, other = floating(x, other)
    return b.sqrt(x * x + other * other)


@aten("xlogy")
def xlogy(x: Operand, other: Operand) -> Expr:
    return b.op(tf.Xlogy, *floating(x, other))


@aten("logaddexp")
def logaddexp(x: Expr, other: Expr) -> Expr:
    x, other = floating(x, other)
    gap = b.where(x == other, 0, abs(x - other))  # Equal infinities have no difference.
    return b.maximum(x, other) + b.op(tf.Softplus, -gap)


@aten("logit special_logit")
def logit(x: Expr, eps: float | None = None) -> Expr:
    (x,) = floating(x)
    x = x if eps is None else b.where(x < eps, eps, b.minimum(x, 1 - eps))
    return b.log(x / (1 - x))


@aten("sinc special_sinc")
def sinc(x: Expr) -> Expr:
    angle = mul(x, math.pi)
    return b.where(angle == 0, 1, b.sin(angle) / angle)


@aten("lerp")
def lerp(x: Expr, end: Expr, weight: Operand) -> Expr:
    return add(x, mul(sub(end, x), weight))


@aten("addcmul")
def addcmul(x: Expr, tensor1: Expr, tensor2: Expr, value: Operand = 1) -> Expr:
    return add(x, mul(tensor1, tensor2), value)


@aten("addcdiv")
def addcdiv(x: Expr, tensor1: Expr, tensor2: Expr, value: Operand = 1) -> Expr:
    return add(x, div(tensor1, tensor2), value)


@aten("bitwise_left_shift __lshift__")
def left_shift(x: Operand, other: Operand) -> Expr:
    return b.op(tf.LeftShift, *promoted(x, other))


@aten("bitwise_right_shift __rshift__")
def right_shift(x: Operand, other: Operand) -> Expr:
    x, other = promoted(x, other)
    if x.element is not I64:
        return b.op(tf.RightShift, x, other)
    half = other // 2  # In two steps, since 2⁶³ is no int64.
    return x // left_shift(1, half) // left_shift(1, other - half)

"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.onnx.node import (
    Item,
    Maybe,
    choose,
    scalar,
    translates,
)
from tensorkiln.frontends.onnx.tensors import element_numbered
from tensorkiln.ir import (
    BOOL,
    Declined,
    Dim,
    Op,
    Scalar,
    entries,
    has_entries,
)


def _unary(kind: type[Op]) -> Callable[..., Expr]:
    return lambda x: b.op(kind, x)


def _binary(kind: type[Op]) -> Callable[..., Expr]:
    return lambda x, y: b.op(kind, x, y)


def _variadic(kind: type[Op]) -> Callable[..., Expr]:
    return lambda *terms: reduce(partial(b.op, kind), terms)


_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Neg
    Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh"""
_BINARY = "Sub Mul Greater Less BitwiseAnd BitwiseOr BitwiseXor"

for _name in _UNARY.split():
    translates(_name)(_unary(getattr(tf, _name)))
for _name in _BINARY.split():
    translates(_name)(_binary(getattr(tf, _name)))
translates("Not")(_unary(tf.LogicalNot))
translates("BitwiseNot")(_unary(tf.Invert))
translates("IsNaN")(_unary(tf.IsNan))
translates("Add")(_binary(tf.AddV2))
translates("And")(_binary(tf.LogicalAnd))
translates("Or")(_binary(tf.LogicalOr))
translates("Xor")(_binary(tf.NotEqual))
translates("GreaterOrEqual")(_binary(tf.GreaterEqual))
translates("LessOrEqual")(_binary(tf.LessEqual))
translates("Sum")(_variadic(tf.AddV2))
translates("Max")(_variadic(tf.Maximum))
translates("Min")(_variadic(tf.Minimum))


@translates("Mean")
def mean(*terms: Expr) -> Expr:
    return reduce(Expr.__add__, terms) / len(terms)


def _is_nonnegative(n: int | Dim) -> bool:
    return n.is_nonnegative if isinstance(n, Dim) else n >= 0


@translates("Div")
def div(x: Expr, y: Expr) -> Expr:
    """Divides integers toward zero; sizes by floor division, which keeps their symbols."""
    if not x.element.is_integer:
        return x / y
    if all(has_entries(z.value) and all(map(_is_nonnegative, entries(z.value))) for z in (x, y)):
        return x // y
    return b.op(tf.TruncateDiv, x, y)


@translates("Mod")
def mod(x: Expr, y: Expr, *, fmod: int = 0) -> Expr:
    return b.op(tf.TruncateMod, x, y) if fmod else x % y


@translates("Pow")
def power(x: Expr, y: Expr) -> Expr:
    if x.element.is_integer and y.element.is_float:
        wide = b.cast(x, y.element) ** y
        # A float power may land just below the whole number that it stands for.
        return b.cast(b.where(b.floor(y) == b.relu(y), b.rint(wide), wide), x.element)
    return x ** b.cast(y, x.element)


@translates("Equal")
def equal(x: Expr, y: Expr) -> Expr:
    """Exporters compare shapes with -1 to translate `expand`, and no size is negative."""
    if has_entries(x.value) and has_entries(y.value):
        left, right = (
            np.reshape(np.array(entries(z.value), object), z.value.static_shape) for z in (x, y)
        )
        known = np.asarray(np.frompyfunc(_known_equal, 2, 1)(left, right))
        if None not in known.flat:
            return b.tensor(known.astype(bool))
    return x == y


def _known_equal(x: int | Dim, y: int | Dim) -> bool | None:
    if x == y or (isinstance(x, int) and isinstance(y, int)):
        return x == y
    is_apart = any(isinstance(n, int) and n < 0 and _is_nonnegative(m) for n, m in ((x, y), (y, x)))
    return False if is_apart else None


@translates("Where")
def where(condition: Expr, x: Expr, y: Expr) -> Expr:
    """Selects. A constant condition picks entries of shapes, so that they keep their symbols."""
    picks = condition.value.constant
    if (
        picks is not None
        and picks.ndim == 1
        and has_entries(x.value)
        and x.shape == y.shape == picks.shape
    ):
        places = np.arange(picks.size) + np.where(picks, 0, picks.size)
        return b.gather(b.concat([x, y], 0), places)
    return b.where(condition, x, y)


@translates("Clip")
def clip(x: Expr, min: Maybe = None, max: Maybe = None) -> Expr:
    x = x if min is None else b.maximum(x, b.cast(scalar(min), x.element))
    return x if max is None else b.minimum(x, b.cast(scalar(max), x.element))


@translates("IsInf")
def is_inf(x: Expr, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    if detect_negative and detect_positive:
        return b.op(tf.IsInf, x)
    if detect_negative or detect_positive:
        return x == (math.inf if detect_positive else -math.inf)
    return b.fill(x.sizes, False, BOOL)


@translates("BitShift")
def bit_shift(x: Expr, y: Expr, *, direction: str) -> Expr:
    """Shifts. A count that is negative, or the type's width or more, leaves the sign's fill."""
    kind = choose("direction", direction, {"LEFT": tf.LeftShift, "RIGHT": tf.RightShift})
    last = x.dtype.itemsize * 8 - 1
    counts = y.value.constant
    if counts is not None and ((counts >= 0) & (counts <= last)).all():
        return b.op(kind, x, y)
    is_inside = (y >= 0) & (y <= last)
    shifted = b.op(kind, x, b.where(is_inside, y, last))
    return (
        shifted if direction == "RIGHT" and x.dtype.kind == "i" else b.where(is_inside, shifted, 0)
    )


@translates("Cast")
def cast(x: Expr, *, to: int, saturate: int = 1, round_mode: str = "up") -> Expr:
    """Casts. `saturate` and `round_mode` concern only 8-bit floats."""
    return _cast(x, element_numbered(to))


@translates("CastLike")
def cast_like(x: Expr, target: Expr, *, saturate: int = 1, round_mode: str = "up") -> Expr:
    assert isinstance(target.element, Scalar)
    return _cast(x, target.element)


def _cast(x: Expr, element: Scalar) -> Expr:
    if element.bits < (16 if element.is_float else 8):
        raise Declined(f"a cast to {element} is not supported")
    return b.cast(x, element)


@translates("BitCast")
def bit_cast(x: Expr, *, to: int) -> Expr:
    return b.op(tf.Bitcast, x, type=element_numbered(to))


@translates("Identity")
def identity(x: Item = None) -> Item:
    return x

"""Logarithms, exponentials, and circular and hyperbolic functions, without cancellation."""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.tf import SELU_ALPHA, SELU_SCALE
from tensorkiln.transforms.composites.library.polynomials import Polynomial
from tensorkiln.transforms.composites.library.registry import composite

_HUGE = 1e4  # From here on, float32 cannot tell x² ± 1 from x².
_NEARLY_INFINITE = float(np.finfo(np.float32).max)  # What LiteRT's own sums make of ∞.
_REDUCIBLE = 1e5  # Up to here, the number of quarter turns has 16 bits.

_TWICE_ATANH_OVER_S = Polynomial(lambda s2: 2 * np.arctanh(s2**0.5) / s2**0.5, 0, 1 / 9, degree=4)


def log1p_near_zero(x: Expr) -> Expr:
    """Computes log(1 + x) from −½ to 1 as 2 · atanh(s), where s = x / (2 + x)."""
    s = x / (x + 2)
    return s * _TWICE_ATANH_OVER_S(b.square(s))


def _log_of_large(x: Expr) -> Expr:
    """Computes a logarithm that keeps ∞, for which XNNPACK's gives 88."""
    return b.where(x < _NEARLY_INFINITE, b.log(x), x)


@composite("Log1p")
def log1p(x: Expr) -> Expr:
    return b.where(abs(x) < 0.5, log1p_near_zero(b.maximum(x, -0.5)), _log_of_large(x + 1))


@composite("Expm1")
def expm1(x: Expr) -> Expr:
    return b.tanh(x * 0.5) * (b.exp(x) + 1)


@composite("Softplus")
def softplus(x: Expr) -> Expr:
    return b.relu(x) + log1p_near_zero(b.exp(-abs(x)))


@composite("Softsign")
def softsign(x: Expr) -> Expr:
    return x / (abs(x) + 1)


@composite("Selu")
def selu(x: Expr) -> Expr:
    return b.relu(x) * SELU_SCALE + b.op(tf.Elu, b.minimum(x, 0)) * (SELU_SCALE * SELU_ALPHA)


@composite("Tan")
def tan(x: Expr) -> Expr:
    """tan(r + π/2) = −1 / tan(r). XNNPACK's sin and cos lose their digits near their zeros."""
    quarters = b.where(abs(x) < _REDUCIBLE, b.rint(x * (2 / math.pi)), 0)
    rest = math.pi / 2
    for place in range(8, 49, 8):  # Eight bits of π/2 at a time, so that each product is exact.
        piece = round(rest * 2 ** (place - 1)) / 2 ** (place - 1)
        x, rest = x - quarters * piece, rest - piece
    ratio = b.sin(x) / b.cos(x)
    return b.where(quarters % 2 == 0, ratio, -1 / ratio)


@composite("Atan")
def atan(x: Expr) -> Expr:
    return b.atan2(x, b.op(tf.OnesLike, x))


@composite("Asin")
def asin(x: Expr) -> Expr:
    return b.atan2(x, b.sqrt((1 - x) * (1 + x)))


@composite("Acos")
def acos(x: Expr) -> Expr:
    return b.atan2(b.sqrt((1 - x) * (1 + x)), x)


def times_exp(factor: Expr | float, x: Expr) -> Expr:
    """Computes factor · exp(x), which may be finite where exp(x) is not."""
    root = b.exp(x * 0.5)
    return (root * factor) * root


@composite("Cosh")
def cosh(x: Expr) -> Expr:
    return times_exp((b.exp(abs(x) * -2) + 1) * 0.5, abs(x))


@composite("Sinh")
def sinh(x: Expr) -> Expr:
    return b.tanh(x) * cosh(x)


@composite("Asinh")
def asinh(x: Expr) -> Expr:
    a = b.minimum(abs(x), _HUGE)
    moderate = log1p(a + b.square(a) / (b.sqrt(b.square(a) + 1) + 1))
    return b.sign(x) * b.where(abs(x) < _HUGE, moderate, _log_of_large(abs(x)) + math.log(2))


@composite("Acosh")
def acosh(x: Expr) -> Expr:
    excess = b.minimum(x, _HUGE) - 1
    moderate = log1p(excess + b.sqrt(excess) * b.sqrt(x + 1))
    return b.where(x < _HUGE, moderate, _log_of_large(x) + math.log(2))


@composite("Atanh")
def atanh(x: Expr) -> Expr:
    return (log1p(x) - log1p(-x)) * 0.5

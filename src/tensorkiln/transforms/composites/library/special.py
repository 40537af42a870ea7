"""The error, gamma and Bessel functions, from polynomials over a few intervals."""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common import functions
from tensorkiln.dialects.common import special_functions as exact
from tensorkiln.ir import Array
from tensorkiln.transforms.composites.library.elementary import log1p_near_zero, times_exp
from tensorkiln.transforms.composites.library.polynomials import Polynomial
from tensorkiln.transforms.composites.library.registry import composite

# erf(x) = tanh(x · P(x²)). The flatter tanh is, the less an error in P counts.
_ERF = Polynomial(
    lambda x2: np.arctanh(functions.erf(x2**0.5)) / x2**0.5,
    low=0,
    high=16,
    degree=6,
    weight=lambda x2: x2**0.5 * functions.erfc(x2**0.5) / functions.erf(x2**0.5),
)
# erfc(a) = exp(−a²) · t · P(t), where t = 2 / (2 + a).
_ERFC = Polynomial(
    lambda t: functions.erfc(2 / t - 2) * np.exp((2 / t - 2) ** 2) / t,
    low=1 / 6,
    high=1,
    degree=9,
    about=0.5,
)


@composite("Erf")
def erf(x: Expr) -> Expr:
    x = b.clip(x, -4, 4)
    return b.tanh(x * _ERF(b.square(x)))


@composite("Erfc")
def erfc(x: Expr) -> Expr:
    t = 2 / (abs(x) + 2)
    tail = b.exp(-b.square(x)) * t * _ERFC(t)
    return b.where(x < 0, 2 - tail, tail)


def _erfinv_over_x(w: Array) -> Array:
    """Returns erfinv(x) / x as a function of w = −log(1 − x²)."""
    x = np.sqrt(-np.expm1(-w))
    tail_probability = np.exp(-w) / (2 * (1 + x))
    return np.asarray(-exact.ndtri(tail_probability) / (math.sqrt(2) * x))


_ERFINV_MIDDLE = Polynomial(_erfinv_over_x, 0, 4, degree=7, about=2)
_ERFINV_TAIL = Polynomial(  # In log w, without the √w that it tends to.
    lambda u: _erfinv_over_x(np.exp(u)) / np.exp(u / 2),
    low=math.log(4),
    high=math.log(104),
    degree=10,
    about=3,
)


def _inverse_erf(x: Expr, one_less_square: Expr) -> Expr:
    w = -b.log(one_less_square)
    tail = b.sqrt(w) * _ERFINV_TAIL(b.log(b.clip(w, 4, 104)))
    return x * b.where(w < 4, _ERFINV_MIDDLE(b.minimum(w, 4)), tail)


@composite("Erfinv")
def erfinv(x: Expr) -> Expr:
    return _inverse_erf(x, (1 - x) * (1 + x))


@composite("Ndtri")
def ndtri(p: Expr) -> Expr:
    return _inverse_erf(p * 2 - 1, p * 4 * (1 - p)) * math.sqrt(2)


# lgamma(z) = (z − 1)(z − 2) · P(z), which keeps the digits near both of its zeros.
_LGAMMA = Polynomial(lambda z: exact.lgamma(z) / ((z - 1) * (z - 2)), 1, 3, degree=11, about=2)
# lgamma(z) = (z − ½)(log z − 1) + P(1 / z).
_STIRLING = Polynomial(
    lambda t: exact.lgamma(1 / t) - (1 / t - 0.5) * (-np.log(t) - 1), 1e-3, 1 / 3, degree=4
)
# ψ(z) = log z − t · P(t), where t = 1 / z.
_DIGAMMA = Polynomial(lambda t: (-np.log(t) - exact.digamma(1 / t)) / t, 1e-3, 1 / 2, degree=5)


@composite("Lgamma")
def lgamma(x: Expr) -> Expr:
    """Γ(a) = Γ(a + 1) / a brings small numbers into range; Γ(−a) · Γ(a) = −π / (a · sin πa)."""
    a = abs(x)
    near, log_a = b.minimum(a, 3), b.log(a)
    log_below_one = b.where(a < 0.5, log_a, log1p_near_zero(b.minimum(a, 1) - 1))
    factors = b.where(a < 1, near, near - 2) * (near - 1)
    small = factors * _LGAMMA(b.where(a < 1, near + 1, near)) - log_below_one
    positive = b.where(a < 3, small, (a - 0.5) * (log_a - 1) + _STIRLING(1 / b.maximum(a, 3)))
    fraction = abs(a - b.rint(a))
    reflected = math.log(math.pi) - b.log(b.sin(fraction * math.pi)) - log_a - positive
    return b.where(x < 0, b.where(a == b.floor(a), np.inf, reflected), positive)


@composite("Digamma")
def digamma(x: Expr) -> Expr:
    """ψ(z) = ψ(z + 2) − 1 / z − 1 / (z + 1), and ψ(x) = ψ(1 − x) − π / tan(πx)."""
    z = b.where(x > 0, x, 1 - x)
    t = 1 / (z + 2)
    positive = b.log(z + 2) - t * _DIGAMMA(t) - 1 / (z + 1) - 1 / z
    fraction = x - b.rint(x)
    reflected = positive - math.pi / b.op(tf.Tan, fraction * math.pi)
    return b.where(x > 0, positive, b.where(fraction == 0, np.nan, reflected))


class _ScaledBessel:
    """Up to 4, aⁿ · P(a) / (1 + a)ⁿ⁺¹; from there on, P(1 / a) / √a."""

    def __init__(self, order: int) -> None:
        def near(a: Array) -> Array:
            return np.asarray(exact.scaled_bessel(a, order) * (1 + a) ** (order + 1) / a**order)

        def far(t: Array) -> Array:
            return np.asarray(exact.scaled_bessel(1 / t, order) / t**0.5)

        self.order = order
        self.near = Polynomial(near, 0, 4, degree=13, about=2)
        self.far = Polynomial(far, 0, 1 / 4, degree=10, about=1 / 8)

    def __call__(self, x: Expr) -> Expr:
        low, high = b.minimum(abs(x), 4), b.maximum(abs(x), 4)
        near = self.near(low) / (low + 1)
        if self.order:
            near = near * low / (low + 1)
        value = b.where(abs(x) < 4, near, self.far(1 / high) / b.sqrt(high))
        return b.sign(x) * value if self.order else value


_I0E, _I1E = _ScaledBessel(0), _ScaledBessel(1)


@composite("BesselI0e")
def bessel_i0e(x: Expr) -> Expr:
    return _I0E(x)


@composite("BesselI1e")
def bessel_i1e(x: Expr) -> Expr:
    return _I1E(x)


@composite("BesselI0")
def bessel_i0(x: Expr) -> Expr:
    return times_exp(_I0E(x), abs(x))


@composite("BesselI1")
def bessel_i1(x: Expr) -> Expr:
    return times_exp(_I1E(x), abs(x))

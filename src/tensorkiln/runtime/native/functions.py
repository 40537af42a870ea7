"""Functions of float vectors that have no instruction. Each is good to about a part in 10⁶."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorkiln.runtime.native.vectors import DOUBLE, FLOAT, INT, Operand, Register

_LN2_HIGH = 0.693359375  # It has few bits, so its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_BITS_OF_ROOT_HALF = 0x3F3504F3
_EXP = [1 / math.factorial(k) for k in range(7)]
_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041  # Times 2¹⁹².
# 1 / 2π in digits of 29 bits, whose products with a float's 24 are exact in doubles.
_TURNS_PER_RADIAN = [(_TWO_OVER_PI >> n) % 2**29 * 2.0 ** (n - 194) for n in range(163, 0, -29)]
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
_ROUNDER = 1.5 * 2**23 + 127  # A sum with it keeps no fraction.
# Minimax fits: of exp within ±ln 2 / 2, to 9e-8; and of p in Φ(−x) = p(x)⁻¹⁶, to 5e-8 of GELU.
_SHORT_EXP = 1, 0.999999706, 0.49999148, 0.166676379, 0.0418981437, 0.00829028631
_TAIL = (
    *(2 ** (1 / 16), 0.0520769911, 0.0220629055, 0.00346000318),
    *(-5.38611876e-06, 7.81012248e-05, -2.16622564e-06, 8.53137524e-07),
)


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """Evaluates a polynomial whose constant term comes first."""
    *rest, highest = coefficients
    total = x.like(highest)
    for coefficient in reversed(rest):
        total = total * x + coefficient
    return total


def square(x: Register) -> Register:
    return x * x


def leaky_relu(x: Register, slope: Operand) -> Register:
    return (x > 0).select(x, x * slope)


def exp(x: Register) -> Register:
    """Computes 2ⁿ · exp(x − n ln 2), applying 2ⁿ in halves so that it may overflow or vanish."""
    x = x.clamp(-104, 89)
    n = (x * math.log2(math.e)).rounded()
    whole = n.to(FLOAT)
    rest = x - whole * _LN2_HIGH - whole * _LN2_LOW
    series, half = polynomial(rest, _EXP), n >> 1
    return series * _power_of_two(half) * _power_of_two(n - half)


def exp_of_negative(x: Register) -> Register:
    """Computes exp for x ≤ 0. It is 0 from −87.7 down."""
    return _coarse_exp(x.max(-88))


def _exp_beside_one(x: Register) -> Register:
    """Computes exp for a sum with 1, in which its extremes need not be exact."""
    return _coarse_exp(x.clamp(-88, 89))


def _coarse_exp(x: Register) -> Register:
    """Computes exp in fewer steps, for −88 ≤ x ≤ 89. It is infinite from 88.4 on."""
    shifted = x * math.log2(math.e) + _ROUNDER  # Its low bits are the exponent field of 2ⁿ.
    rest = x - (shifted - _ROUNDER) * math.log(2)
    return polynomial(rest, _SHORT_EXP) * (shifted.bits_as(INT) << 23).bits_as(FLOAT)


def _power_of_two(n: Register) -> Register:
    return (n + 127 << 23).bits_as(FLOAT)


def log(x: Register) -> Register:
    """Computes n ln 2 + 2 artanh((m − 1) / (m + 1)), where x = 2ⁿ · m and √½ ≤ m < √2."""
    is_subnormal = x < 2**-126
    bits = is_subnormal.select(x * 2**24, x).bits_as(INT)
    n = bits - _BITS_OF_ROOT_HALF >> 23
    m = (bits - (n << 23)).bits_as(FLOAT)
    ratio, whole = (m - 1) / (m + 1), is_subnormal.select(n - 24, n).to(FLOAT)
    series = ratio * polynomial(ratio * ratio, [2 / k for k in range(1, 10, 2)])
    ordinary = (x < math.inf).select(series + whole * math.log(2), x)
    return (x > 0).select(ordinary, x.equals(0).select(x.like(-math.inf), math.nan))


def sine(x: Register, quarter_turns: int = 0) -> Register:
    """Computes sin(x + quarter_turns · π/2), dropping whole turns as Payne and Hanek do."""

    def fraction(turns: Register) -> Register:
        return turns - turns.apply("rint")

    wide = x.to(DOUBLE)
    turns = wide.like(quarter_turns / 4)
    for digit in _TURNS_PER_RADIAN:
        turns += fraction(wide * digit)
    turns = fraction(turns)
    angle = (turns.min(0.5 - turns).max(-0.5 - turns) * math.tau).to(FLOAT)  # sin(π − a) = sin a
    return angle * polynomial(angle * angle, _SINE)


def floor_divide(x: Register, y: Register) -> Register:
    """Divides integers by positive ones, rounding down."""
    quotient = x / y
    return (quotient * y > x).select(quotient - 1, quotient)


def truth(comparison: Register) -> Register:
    """Returns a comparison as the float 0 or 1, which is how booleans are stored."""
    return comparison.select(comparison.builder.splat(1, FLOAT, comparison.lanes), 0)


def sigmoid(x: Register) -> Register:
    return 1 / (_exp_beside_one(-x) + 1)


def tanh(x: Register) -> Register:
    """Computes tanh, by its series near zero, where the closed form cancels."""
    series = x * polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315])
    return (abs(x) < 0.25).select(series, 1 - 2 / (_exp_beside_one(x * 2) + 1))


def gelu(x: Register) -> Register:
    """Computes x · Φ(x) = max(x, 0) − |x| · Φ(−|x|)."""
    size = abs(x).min(64)
    return x.max(0) - size / square(square(square(square(polynomial(size, _TAIL)))))


def tanh_gelu(x: Register) -> Register:
    return x * sigmoid(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))

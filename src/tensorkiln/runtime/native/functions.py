"""Functions of float vectors that have no instruction. Each is good to a few parts in 10⁷."""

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
_ERFC = 0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429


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
    """Computes exp for x ≤ 0. What would be subnormal is 0."""
    return (x < -87).select(x.like(0), _exp_of_normal(x.max(-87)))


def _exp_beside_one(x: Register) -> Register:
    """Computes exp for a sum with 1, in which its extremes need not be exact."""
    return _exp_of_normal(x.clamp(-87, 89))


def _exp_of_normal(x: Register) -> Register:
    """Computes exp in fewer steps, for −87 ≤ x ≤ 89. It is infinite from 88.4 on."""
    n = (x * math.log2(math.e)).rounded()
    return polynomial(x - n.to(FLOAT) * math.log(2), _EXP) * _power_of_two(n)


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
    """Computes x · Φ(x), with erfc as in Abramowitz and Stegun 7.1.26."""
    t = 1 / (abs(x) * (0.3275911 * math.sqrt(0.5)) + 1)
    tail = polynomial(t, _ERFC) * exp_of_negative(x * x * -0.5) * 0.5
    return x * (x < 0).select(tail, 1 - tail)


def tanh_gelu(x: Register) -> Register:
    return x * sigmoid(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))

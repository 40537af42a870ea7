"""Functions of float vectors that have no instruction. Each is good to a few parts in 10⁷."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorkiln.runtime.native.vectors import FLOAT, Operand, Register

_LN2_HIGH = 0.693359375  # It has few bits, so its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_ERFC = 0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """The constant term comes first."""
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
    """2ⁿ · exp(x − n ln 2). The power is applied in halves, so that it may overflow or vanish."""
    x = x.clamp(-104, 89)
    n = (x * math.log2(math.e)).rounded()
    whole = n.to(FLOAT)
    rest = x - whole * _LN2_HIGH - whole * _LN2_LOW
    first, second = ((half + 127 << 23).bits_as(FLOAT) for half in _halves(n))
    return polynomial(rest, [1 / math.factorial(k) for k in range(7)]) * first * second


def _halves(n: Register) -> tuple[Register, Register]:
    half = n >> 1
    return half, n - half


def sigmoid(x: Register) -> Register:
    return 1 / (exp(-x) + 1)


def tanh(x: Register) -> Register:
    """Near zero, where the closed form cancels, its series."""
    series = x * polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315])
    return (abs(x) < 0.25).select(series, 1 - 2 / (exp(x * 2) + 1))


def gelu(x: Register) -> Register:
    """x · Φ(x), with erfc as in Abramowitz and Stegun 7.1.26."""
    t = 1 / (abs(x) * (0.3275911 * math.sqrt(0.5)) + 1)
    tail = polynomial(t, _ERFC) * exp(x * x * -0.5) * 0.5
    return x * (x < 0).select(tail, 1 - tail)


def tanh_gelu(x: Register) -> Register:
    return x * sigmoid(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))

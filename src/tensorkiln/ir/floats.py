"""Floats, digit for digit as MLIR prints them."""

from __future__ import annotations

import math
from typing import Any

_SIGNIFICANT_DIGITS = {"float64": 17, "float32": 9, "float16": 5}  # Narrower types get 4.


def spell_float(number: Any) -> str:
    """A NumPy scalar in six digits if they are exact, else in all its digits, else as bits."""
    value = float(number)
    if math.isfinite(value):
        short = f"{value:.5e}"
        if type(number)(float(short)) == number:
            return short.replace("e", "0e")
        precision = _SIGNIFICANT_DIGITS.get(type(number).__name__, 4)
        mantissa, _, power = f"{value:.{precision - 1}e}".partition("e")
        mantissa, exponent = mantissa.rstrip("0"), int(power)
        decimals = len(mantissa.partition(".")[2]) - exponent
        if exponent < -3 or decimals < -3 or exponent >= precision:
            return f"{mantissa}{'0' * mantissa.endswith('.')}E{exponent:+}"
        if decimals > 0:
            return f"{value:.{decimals}f}"
    return "0x" + number.tobytes()[::-1].hex().upper()

"""Floats, digit for digit as MLIR prints them."""

from __future__ import annotations

import math
from typing import Any

_SIGNIFICANT_DIGITS = {"float64": 17, "float32": 9, "float16": 5}  # Narrower types get 4.


def format_float(number: Any) -> str:
    """Formats a NumPy scalar in six digits if they are exact, else in all, else as bits."""
    value = float(number)
    if value == 0:
        return f"{value:e}"
    if math.isfinite(value):
        sign = "-" * (value < 0)
        digits, power = _decimal(value, 6)
        short = f"{sign}{digits[0]}.{digits[1:]:0<6}e{power:+03}"
        if type(number)(float(short)) == number:
            return short
        precision = _SIGNIFICANT_DIGITS.get(type(number).__name__, 4)
        digits, power = _decimal(value, precision)
        if not -3 <= power < min(precision, len(digits) + 3):
            return f"{sign}{digits[0]}.{digits[1:] or 0}E{power:+}"
        if power < 0:
            return f"{sign}0.{'0' * (-power - 1)}{digits}"
        if power + 1 < len(digits):
            return f"{sign}{digits[: power + 1]}.{digits[power + 1 :]}"
    return f"0x{number.tobytes()[::-1].hex().upper()}"


def _decimal(value: float, precision: int) -> tuple[str, int]:
    """Returns the leading digits, and the power of ten of the first.

    LLVM cuts to about `precision` digits before it rounds, so 1e-4 in f32 is 9.99999974E-5.
    """
    numerator, denominator = abs(value).as_integer_ratio()
    decimals = denominator.bit_length() - 1
    exact = numerator * 5**decimals  # value = exact / 10^decimals
    spare_bits = exact.bit_length() - (precision * 196 + 58) // 59  # log2(10) ≈ 196/59
    cut = max(spare_bits, 0) * 59 // 196
    kept = exact // 10**cut
    excess = max(len(str(kept)) - precision, 0)
    digits = str((kept + 10**excess // 2) // 10**excess)
    return digits.rstrip("0"), len(digits) - 1 + excess + cut - decimals

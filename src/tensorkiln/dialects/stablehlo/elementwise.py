"""Elementwise ops. Where C leaves a result undefined, they give XLA's."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common import functions
from tensorkiln.dialects.stablehlo.base import OnReals
from tensorkiln.ir import BOOL, C64, C128, F32, F64, Array, Element, MaybeDims, Value


class Unary(OnReals, common.Unary): ...


class Aligned(OnReals):
    """StableHLO does not broadcast: the operands that are not scalars have one shape."""

    def result_dims(self, index: int) -> MaybeDims:
        return next((x.dims for x in reversed(self.inputs) if x.rank), ())


class Binary(Aligned, common.Binary): ...


class Add(Binary, name="stablehlo.add"):
    function = np.add
    symbolic = True


class Subtract(Binary, name="stablehlo.subtract"):
    function = np.subtract
    symbolic = True


class Multiply(Binary, name="stablehlo.multiply"):
    function = np.multiply
    symbolic = True


class Divide(Binary, name="stablehlo.divide"):
    function = functions.divide

    def compute(self, x: Array, y: Array) -> Any:
        quotient = functions.divide(x, y)
        return np.where(y == 0, ~y, quotient) if y.dtype.kind in "iu" else quotient


class Remainder(Binary, name="stablehlo.remainder"):
    """It has the sign of `x`."""

    def compute(self, x: Array, y: Array) -> Any:
        return np.where(y == 0, x, np.fmod(x, y)) if y.dtype.kind in "iu" else np.fmod(x, y)


class Power(Binary, name="stablehlo.power"):
    function = np.power

    def compute(self, x: Array, y: Array) -> Any:
        if y.dtype.kind != "i":
            return np.power(x, y)
        return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y % 2, y)))


# fmt: off
class Maximum(Binary, name="stablehlo.maximum", function=np.maximum): ...
class Minimum(Binary, name="stablehlo.minimum", function=np.minimum): ...
class Atan2(Binary, name="stablehlo.atan2", function=np.arctan2): ...
class And(Binary, name="stablehlo.and", function=np.bitwise_and): ...
class Or(Binary, name="stablehlo.or", function=np.bitwise_or): ...
class Xor(Binary, name="stablehlo.xor", function=np.bitwise_xor): ...
# fmt: on


def _as(kind: str, x: Array) -> Array:
    """Views the same bits as signed ("i") or unsigned ("u") integers."""
    return x.view(f"{kind}{x.itemsize}")


class ShiftLeft(Binary, name="stablehlo.shift_left"):
    def compute(self, x: Array, y: Array) -> Any:
        return _as("u", x) << _as("u", y)


class ShiftRightLogical(Binary, name="stablehlo.shift_right_logical"):
    def compute(self, x: Array, y: Array) -> Any:
        return _as("u", x) >> _as("u", y)


class ShiftRightArithmetic(Binary, name="stablehlo.shift_right_arithmetic"):
    def compute(self, x: Array, y: Array) -> Any:
        return _as("i", x) >> _as("i", np.asarray(np.minimum(_as("u", y), 8 * x.itemsize - 1)))


class Complex(Binary, name="stablehlo.complex"):
    def result_element(self) -> Element:
        return C128 if self.x.element is F64 else C64

    def compute(self, x: Array, y: Array) -> Any:
        return np.stack([x, y], -1).view(self.result.dtype)[..., 0]


class Direction(StrEnum):
    EQ = "EQ"
    NE = "NE"
    GE = "GE"
    GT = "GT"
    LE = "LE"
    LT = "LT"


COMPARISONS = dict(
    zip(Direction, (np.equal, np.not_equal, np.greater_equal, np.greater, np.less_equal, np.less))
)


class Compare(Aligned, common.Comparison, name="stablehlo.compare"):
    """TOTALORDER ranks floats as −NaN < −∞ < −0 < +0 < +∞ < +NaN."""

    comparison_direction: Direction
    compare_type: str | None = None

    def compute(self, x: Array, y: Array) -> Any:
        if self.compare_type == "TOTALORDER":
            x, y = total_order(x), total_order(y)
        return COMPARISONS[self.comparison_direction](x, y)


def total_order(x: Array) -> Any:
    """Returns integers that rank as `x` does."""
    if x.dtype.kind != "f":
        return x
    bits = _as("i", x)
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


class Select(Aligned, common.SelectV2, name="stablehlo.select"): ...


class Clamp(Aligned, common.Elementwise, name="stablehlo.clamp"):
    min: Value
    x: Value
    max: Value

    def result_element(self) -> Element:
        return self.x.element

    def compute(self, low: Array, x: Array, high: Array) -> Any:
        return np.minimum(np.maximum(x, low), high)


class RealValued(Unary):
    """A function that is real even for a complex operand."""

    def result_element(self) -> Element:
        parts: dict[Element, Element] = {C64: F32, C128: F64}
        return parts.get(self.x.element, self.x.element)


# fmt: off
class Abs(RealValued, name="stablehlo.abs", function=np.abs): ...
class Real(RealValued, name="stablehlo.real", function=np.real): ...
class Imag(RealValued, name="stablehlo.imag", function=np.imag): ...
class Negate(Unary, name="stablehlo.negate", function=np.negative): ...
class Sign(Unary, name="stablehlo.sign", function=np.sign): ...
class Not(Unary, name="stablehlo.not", function=np.invert): ...
class Floor(Unary, name="stablehlo.floor", function=np.floor): ...
class Ceil(Unary, name="stablehlo.ceil", function=np.ceil): ...
class RoundNearestEven(Unary, name="stablehlo.round_nearest_even", function=np.rint): ...
# fmt: on


class RoundNearestAfz(Unary, name="stablehlo.round_nearest_afz"):
    def compute(self, x: Array) -> Any:
        whole = np.trunc(x)
        return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


# fmt: off
class Sqrt(Unary, name="stablehlo.sqrt", function=np.sqrt): ...
class Rsqrt(Unary, name="stablehlo.rsqrt", function=functions.rsqrt): ...
class Cbrt(Unary, name="stablehlo.cbrt", function=np.cbrt): ...
class Exponential(Unary, name="stablehlo.exponential", function=np.exp): ...
class ExponentialMinusOne(Unary, name="stablehlo.exponential_minus_one", function=np.expm1): ...
class Log(Unary, name="stablehlo.log", function=np.log): ...
class LogPlusOne(Unary, name="stablehlo.log_plus_one", function=np.log1p): ...
class Logistic(Unary, name="stablehlo.logistic", function=functions.sigmoid): ...
class Sine(Unary, name="stablehlo.sine", function=np.sin): ...
class Cosine(Unary, name="stablehlo.cosine", function=np.cos): ...
class Tan(Unary, name="stablehlo.tan", function=np.tan): ...
class Tanh(Unary, name="stablehlo.tanh", function=np.tanh): ...
# fmt: on


class IsFinite(Unary, name="stablehlo.is_finite"):
    function = np.isfinite

    def result_element(self) -> Element:
        return BOOL


class Popcnt(Unary, name="stablehlo.popcnt"):
    def compute(self, x: Array) -> Any:
        return np.bitwise_count(_as("u", x))


class CountLeadingZeros(Unary, name="stablehlo.count_leading_zeros"):
    def compute(self, x: Array) -> Any:
        return sum(_as("u", x) >> place == 0 for place in range(8 * x.itemsize))

"""Elementwise arithmetic that no builtin does: guarded, truncating, bitwise and complex."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects.common import Binary, Comparison, ComplexPart, Elementwise, Unary
from tensorkiln.dialects.common.functions import divide
from tensorkiln.ir import BOOL, C64, C128, F64, U8, Array, Element, Value


# fmt: off
class Reciprocal(Unary, name="tf.Reciprocal", function=np.reciprocal): ...
class Inv(Reciprocal, name="tf.Inv"): ...
class Rint(Unary, name="tf.Rint", function=np.rint): ...
class OnesLike(Unary, name="tf.OnesLike", function=np.ones_like): ...
# fmt: on


class ClipByValue(Elementwise, name="tf.ClipByValue"):
    x: Value
    low: Value
    high: Value

    def compute(self, x: Array, low: Array, high: Array) -> Any:
        return np.maximum(np.minimum(x, high), low)


class DivNoNan(Binary, name="tf.DivNoNan"):
    def compute(self, x: Array, y: Array) -> Any:
        return np.where(y == 0, 0, x / y)


class MulNoNan(Binary, name="tf.MulNoNan"):
    def compute(self, x: Array, y: Array) -> Any:
        return np.where(y == 0, 0, x * y)


class Xdivy(Binary, name="tf.Xdivy"):
    def compute(self, x: Array, y: Array) -> Any:
        return np.where(x == 0, 0, x / y)


class Xlogy(Binary, name="tf.Xlogy"):
    def compute(self, x: Array, y: Array) -> Any:
        return np.where(x == 0, 0, x * np.log(y))


class Xlog1py(Binary, name="tf.Xlog1py"):
    def compute(self, x: Array, y: Array) -> Any:
        return np.where(x == 0, 0, x * np.log1p(y))


class TruncateDiv(Binary, name="tf.TruncateDiv"):
    def compute(self, x: Array, y: Array) -> Any:
        return np.trunc(x / y) if x.dtype.kind == "f" else divide(x, y)


class TruncateMod(Binary, name="tf.TruncateMod"):
    function = np.fmod


class Mod(TruncateMod, name="tf.Mod"): ...


class ApproximateEqual(Comparison, name="tf.ApproximateEqual"):
    tolerance: float = 1e-5

    def compute(self, x: Array, y: Array) -> Any:
        return np.abs(x - y) < self.tolerance


class Predicate(Unary):
    def result_element(self) -> Element:
        return BOOL


# fmt: off
class IsNan(Predicate, name="tf.IsNan", function=np.isnan): ...
class IsInf(Predicate, name="tf.IsInf", function=np.isinf): ...
class IsFinite(Predicate, name="tf.IsFinite", function=np.isfinite): ...
class BitwiseAnd(Binary, name="tf.BitwiseAnd", function=np.bitwise_and): ...
class BitwiseOr(Binary, name="tf.BitwiseOr", function=np.bitwise_or): ...
class Invert(Unary, name="tf.Invert", function=np.invert): ...
# fmt: on


class LeftShift(Binary, name="tf.LeftShift"):
    def compute(self, x: Array, y: Array) -> Any:
        return x << np.clip(y, 0, 8 * x.itemsize - 1)


class PopulationCount(Unary, name="tf.PopulationCount"):
    def result_element(self) -> Element:
        return U8

    def compute(self, x: Array) -> Any:
        return np.bitwise_count(x.astype(f"u{x.itemsize}"))


class Complex(Binary, name="tf.Complex"):
    def result_element(self) -> Element:
        return C128 if self.x.element is F64 else C64

    def compute(self, x: Array, y: Array) -> Any:
        pairs = np.stack(np.broadcast_arrays(x, y), -1)  # x + 1j · y would spoil x where y is ∞.
        return pairs.view(self.result.dtype)[..., 0]


class Conj(Unary, name="tf.Conj"):
    function = np.conj


class Angle(ComplexPart, name="tf.Angle"):
    function = np.angle

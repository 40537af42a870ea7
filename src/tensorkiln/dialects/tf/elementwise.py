"""Elementwise arithmetic, activations, comparisons and casts."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common import Binary, Comparison, Unary, functions
from tensorkiln.ir import BF16, C64, C128, F16, F32, F64, Array, Element


class AddV2(Binary, name="tf.AddV2"):
    function = np.add
    symbolic = True


class Add(AddV2, name="tf.Add"):
    pass


class Sub(Binary, name="tf.Sub"):
    function = np.subtract
    symbolic = True


class Mul(Binary, name="tf.Mul"):
    function = np.multiply
    symbolic = True


class RealDiv(Binary, name="tf.RealDiv"):
    function = functions.divide


class Div(RealDiv, name="tf.Div"):
    pass


class FloorDiv(Binary, name="tf.FloorDiv"):
    function = functions.floor_divide
    symbolic = True


class FloorMod(Binary, name="tf.FloorMod"):
    function = np.mod
    symbolic = True


class Maximum(Binary, name="tf.Maximum"):
    function = np.maximum


class Minimum(Binary, name="tf.Minimum"):
    function = np.minimum


class Pow(Binary, name="tf.Pow"):
    function = np.power


class SquaredDifference(Binary, name="tf.SquaredDifference"):
    function = functions.squared_difference


class Atan2(Binary, name="tf.Atan2"):
    function = np.arctan2


class LogicalAnd(Binary, name="tf.LogicalAnd"):
    function = np.logical_and


class LogicalOr(Binary, name="tf.LogicalOr"):
    function = np.logical_or


class Equal(Comparison, name="tf.Equal"):
    function = np.equal


class NotEqual(Comparison, name="tf.NotEqual"):
    function = np.not_equal


class Less(Comparison, name="tf.Less"):
    function = np.less


class LessEqual(Comparison, name="tf.LessEqual"):
    function = np.less_equal


class Greater(Comparison, name="tf.Greater"):
    function = np.greater


class GreaterEqual(Comparison, name="tf.GreaterEqual"):
    function = np.greater_equal


class Abs(Unary, name="tf.Abs"):
    function = np.abs


class Neg(Unary, name="tf.Neg"):
    function = np.negative


class Sign(Unary, name="tf.Sign"):
    function = np.sign


class Floor(Unary, name="tf.Floor"):
    function = np.floor


class Ceil(Unary, name="tf.Ceil"):
    function = np.ceil


class Round(Unary, name="tf.Round"):
    function = np.rint


class Square(Unary, name="tf.Square"):
    function = np.square


class Sqrt(Unary, name="tf.Sqrt"):
    function = np.sqrt


class Rsqrt(Unary, name="tf.Rsqrt"):
    function = functions.rsqrt


class Exp(Unary, name="tf.Exp"):
    function = np.exp


class Log(Unary, name="tf.Log"):
    function = np.log


class Sin(Unary, name="tf.Sin"):
    function = np.sin


class Cos(Unary, name="tf.Cos"):
    function = np.cos


class LogicalNot(Unary, name="tf.LogicalNot"):
    function = np.logical_not


class Tanh(Unary, name="tf.Tanh"):
    function = np.tanh


class Sigmoid(Unary, name="tf.Sigmoid"):
    function = functions.sigmoid


class Elu(Unary, name="tf.Elu"):
    function = functions.elu


class Relu(Unary, name="tf.Relu"):
    function = functions.relu


class Relu6(Unary, name="tf.Relu6"):
    function = functions.relu6


class LeakyRelu(Unary, name="tf.LeakyRelu"):
    alpha: float = 0.2

    def compute(self, x: Array) -> Any:
        return functions.leaky_relu(x, self.alpha)


class AddN(common.AddN, name="tf.AddN"):
    pass


class Select(common.Select, name="tf.Select"):
    pass


class SelectV2(common.SelectV2, name="tf.SelectV2"):
    pass


_FRACTION_BITS: dict[Element, int] = {BF16: 7, F16: 10, F32: 23, C64: 23, F64: 52, C128: 52}


class Cast(common.Cast, name="tf.Cast"):
    DstT: Element | None = None  # MLIR text leaves it to the result's type.
    Truncate: bool = False  # Whether a float that gets narrower is cut off, not rounded.

    def result_element(self) -> Element:
        return self.DstT or self.result.element

    @property
    def dropped_bits(self) -> int:
        """The number of low bits that Truncate clears before the cast."""
        source, target = self.x.element, self.result.element
        if not self.Truncate or source not in (F32, F64, C64, C128) or target not in _FRACTION_BITS:
            return 0
        if target is BF16 and source is not F32:  # TensorFlow's kernels round these regardless.
            return 0
        return max(_FRACTION_BITS[source] - _FRACTION_BITS[target], 0)

    def compute(self, x: Array) -> Any:
        if count := self.dropped_bits:
            bits = x.flatten().view(f"i{x.real.itemsize}")
            x = np.where(np.isnan(x), x, (bits >> count << count).view(x.dtype).reshape(x.shape))
        return super().compute(x)


class Real(common.ComplexPart, name="tf.Real"):
    function = np.real


class Imag(common.ComplexPart, name="tf.Imag"):
    function = np.imag


class ComplexAbs(common.ComplexPart, name="tf.ComplexAbs"):
    function = np.abs


class BitwiseXor(Binary, name="tf.BitwiseXor"):
    function = np.bitwise_xor


class RightShift(Binary, name="tf.RightShift"):
    def compute(self, x: Array, y: Array) -> Any:
        return x >> np.clip(y, 0, 8 * x.itemsize - 1)


class Gradient(Binary):
    """From a function's result `x` and that result's gradient `y`, its argument's gradient.

    `function` uses only operators, so it serves for tensors as well as for arrays.
    """


class RootGradient(Gradient):
    """Where `y` is 0 so is the result, though the slope may be infinite there."""

    def compute(self, x: Array, y: Array) -> Any:
        return np.where(y == 0, 0, super().compute(x.conj(), y))


class SigmoidGrad(Gradient, name="tf.SigmoidGrad"):
    function = staticmethod(lambda x, y: y * x * (1 - x))


class TanhGrad(Gradient, name="tf.TanhGrad"):
    function = staticmethod(lambda x, y: y * (1 - x * x))


class SqrtGrad(RootGradient, name="tf.SqrtGrad"):
    function = staticmethod(lambda x, y: 0.5 * y / x)


class RsqrtGrad(RootGradient, name="tf.RsqrtGrad"):
    function = staticmethod(lambda x, y: -0.5 * y * x * x * x)


class ReluGrad(Binary, name="tf.ReluGrad"):
    def compute(self, gradients: Array, features: Array) -> Any:
        return np.where(features > 0, gradients, 0)

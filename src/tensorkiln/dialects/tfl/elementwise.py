"""Elementwise arithmetic, activations, comparisons and casts."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common import functions
from tensorkiln.dialects.tfl.base import Activation, TflOp, exceeds_rank, quantized_element, stored
from tensorkiln.dialects.tfl.kernel import Kernel
from tensorkiln.dialects.tfl.traits import ANY_SCALE, SAME_SCALE, FixedScale
from tensorkiln.ir import I16, Array, Element, Tensor, Value, shapes_agree


class Unary(TflOp, common.Unary):
    pass


class Binary(TflOp, common.Binary):
    @property
    def broadcasts_past_4d(self) -> bool:
        return self.x.tensor.shape != self.y.tensor.shape and exceeds_rank(4, self.x, self.y)


class Comparison(TflOp, common.Comparison, quant=ANY_SCALE):
    pass


class Arithmetic(Binary, quant=ANY_SCALE):
    fused_activation_function: Activation = Activation.NONE
    symbolic = True

    def compute(self, x: Array, y: Array) -> Any:
        return self.fused_activation_function(type(self).function(x, y))

    def options(self) -> dict[str, Any]:
        """The schema's default would ask int16 sums for scales that are powers of two."""
        return {"pot_scale_int16": stored(self.x) is not I16} | super().options()

    def refusal(self) -> str | None:
        if stored(self.x) is not stored(self.y):
            return f"its operands differ in type: {stored(self.x)} and {stored(self.y)}"
        return super().refusal()


class Add(Arithmetic, name="tfl.add", builtin="ADD"):
    function = np.add
    kernel = Kernel(
        "1.5 1.14:i8 2.4:qi16 2.6:i64 2.13:i16 2.23:f16", "f32 f16 i16 i32 i64 qi8 qui8"
    )


class Sub(Arithmetic, name="tfl.sub", builtin="SUB"):
    function = np.subtract
    kernel = Kernel("1.6 1.14:i8 2.3 2.4:i64 2.4:i16", "f32 i32 i64 qi8 qui8 qi16 f16?")

    def features(self) -> dict[int, bool]:
        return {3: self.broadcasts_past_4d}


class Mul(Arithmetic, name="tfl.mul", builtin="MUL"):
    function = np.multiply
    kernel = Kernel(
        "1.5 1.14:i8 1.15 2.3:qi16 2.6:i64 2.11:c64 2.13:i16,ui32 2.23:f16",
        "f32 f16 i16 i32 i64 ui32 c64 qi8 qui8",
    )

    def features(self) -> dict[int, bool]:
        x, y, result = map(quantized_element, (self.x, self.y, self.result))
        return {3: bool(x and y and result and (x.scales * y.scales >= result.scales).any())}


class Div(Arithmetic, name="tfl.div", builtin="DIV"):
    function = functions.divide
    kernel = Kernel("1.6 2.3", "f32 i32 qi8 qui8 qi16 f16?")

    def features(self) -> dict[int, bool]:
        return {2: self.broadcasts_past_4d}


class FloorDiv(Binary, name="tfl.floor_div", builtin="FLOOR_DIV"):
    function = functions.floor_divide
    symbolic = True
    kernel = Kernel("1.14 1.14:f32 2.13:i8,i16", "f32 i8 i16 i32")


class FloorMod(Binary, name="tfl.floor_mod", builtin="FLOOR_MOD"):
    function = np.mod
    symbolic = True
    kernel = Kernel("1.13 2.13:i8,i16", "f32 i8 i16 i32 i64")


class Maximum(Binary, name="tfl.maximum", builtin="MAXIMUM", quant=SAME_SCALE):
    function = np.maximum
    kernel = Kernel("1.14 1.14:i8 2.3 2.3:i16", "f32 f16 i8 i16 i32 i64 ui8")

    def features(self) -> dict[int, bool]:
        return {3: self.broadcasts_past_4d}


class Minimum(Binary, name="tfl.minimum", builtin="MINIMUM", quant=SAME_SCALE):
    function = np.minimum
    kernel = Kernel("1.14 1.14:i8 2.3 2.3:i16", "f32 f16 i8 i16 i32 i64 ui8")

    def features(self) -> dict[int, bool]:
        return {3: self.broadcasts_past_4d}


class Pow(Binary, name="tfl.pow", builtin="POW"):
    function = np.power
    kernel = Kernel("1.10", "f32 i32")


class SquaredDifference(
    Binary, name="tfl.squared_difference", builtin="SQUARED_DIFFERENCE", quant=ANY_SCALE
):
    function = functions.squared_difference
    kernel = Kernel("1.13.1 2.5:i8", "f32 i32 qi8 f16?")


class Atan2(Binary, name="tfl.atan2", builtin="ATAN2"):
    function = np.arctan2
    kernel = Kernel("2.10", "f32 f16 f64")


class LogicalAnd(Binary, name="tfl.logical_and", builtin="LOGICAL_AND"):
    function = np.logical_and
    kernel = Kernel("1.11", "bool")


class LogicalOr(Binary, name="tfl.logical_or", builtin="LOGICAL_OR"):
    function = np.logical_or
    kernel = Kernel("1.11", "bool")


class BitwiseXor(Binary, name="tfl.bitwise_xor", builtin="BITWISE_XOR"):
    function = np.bitwise_xor
    kernel = Kernel("2.13", "i8 i16 i32 ui8 ui16 ui32")


class RightShift(Binary, name="tfl.right_shift", builtin="RIGHT_SHIFT"):
    function = np.right_shift
    kernel = Kernel("2.13", "i8 i16 i32 ui8 ui16 ui32")


class PRelu(Binary, name="tfl.prelu", builtin="PRELU", quant=ANY_SCALE):
    """`y` is the slope below zero."""

    function = functions.leaky_relu
    kernel = Kernel("1.8", "f32 qi8 qui8 qi16?")

    def refusal(self) -> str | None:
        if not shapes_agree(self.x.tensor.shape, self.result.tensor.shape):
            return "its slope would enlarge its input"
        return super().refusal()


class Equal(Comparison, name="tfl.equal", builtin="EQUAL"):
    function = np.equal
    kernel = Kernel(
        "1.14 1.14:i8 2.3:string 2.13 2.21:i16", "f32 f16 i16 i32 i64 bool string qi8 qui8"
    )


class NotEqual(Comparison, name="tfl.not_equal", builtin="NOT_EQUAL"):
    function = np.not_equal
    kernel = Kernel(
        "1.14 1.14:i8 2.3:string 2.21:i16", "f32 f16 i32 i64 bool string qi8 qui8 qi16 i16?"
    )


class Less(Comparison, name="tfl.less", builtin="LESS"):
    function = np.less
    kernel = Kernel("1.14 1.14:i8 2.13:i16", "f32 f16 i16 i32 i64 qi8 qui8")


class LessEqual(Comparison, name="tfl.less_equal", builtin="LESS_EQUAL"):
    function = np.less_equal
    kernel = Kernel("1.14 1.14:i8", "f32 f16 i16 i32 i64 qi8 qui8")


class Greater(Comparison, name="tfl.greater", builtin="GREATER"):
    function = np.greater
    kernel = Kernel("1.14 1.14:i8", "f32 f16 i16 i32 i64 qi8 qui8")


class GreaterEqual(Comparison, name="tfl.greater_equal", builtin="GREATER_EQUAL"):
    function = np.greater_equal
    kernel = Kernel("1.14 1.14:i8 2.13:i16", "f32 f16 i16 i32 i64 qi8 qui8")


class Abs(Unary, name="tfl.abs", builtin="ABS", quant=ANY_SCALE):
    function = np.abs
    kernel = Kernel("1.13 2.4:i8,ui8 2.5:qi16 2.6:i16 2.12:i32", "f32 i16 i32 qi8 f16?")


class Neg(Unary, name="tfl.neg", builtin="NEG"):
    function = np.negative
    kernel = Kernel("1.9", "f32 f16 i8 i16 i32 i64")


class Sign(Unary, name="tfl.sign", builtin="SIGN"):
    function = np.sign
    kernel = Kernel("2.11 2.12:i32", "f32 f64 i32")


class Floor(Unary, name="tfl.floor", builtin="FLOOR"):
    function = np.floor
    kernel = Kernel("1.9", "f32 f16")


class Ceil(Unary, name="tfl.ceil", builtin="CEIL"):
    function = np.ceil
    kernel = Kernel("1.14", "f32 f16?")


class Round(Unary, name="tfl.round", builtin="ROUND"):
    function = np.rint
    kernel = Kernel("1.14", "f32 f16")


class Square(Unary, name="tfl.square", builtin="SQUARE"):
    function = np.square
    kernel = Kernel("1.12", "f32 f16?")


class Sqrt(Unary, name="tfl.sqrt", builtin="SQRT"):
    function = np.sqrt
    kernel = Kernel("1.10 2.21:i8,i16", "f32 qi8 qi16 f16?")


class Rsqrt(Unary, name="tfl.rsqrt", builtin="RSQRT", quant=ANY_SCALE):
    function = functions.rsqrt
    kernel = Kernel("1.10 2.5:i8 2.15:i16", "f32 qi8 qi16 f16?")


class Exp(Unary, name="tfl.exp", builtin="EXP", quant=ANY_SCALE):
    function = np.exp
    kernel = Kernel("1.7 2.12:i8,i16", "f32 qi8 qi16 f16?")


class Log(Unary, name="tfl.log", builtin="LOG", quant=ANY_SCALE):
    function = np.log
    kernel = Kernel("1.14 2.15:i8,i16", "f32 qi8 qi16 f16?")


class Sin(Unary, name="tfl.sin", builtin="SIN"):
    function = np.sin
    kernel = Kernel("1.9 2.23:f16", "f32 f16")


class Cos(Unary, name="tfl.cos", builtin="COS"):
    function = np.cos
    kernel = Kernel("1.14 2.23:f16", "f32 f16")


class LogicalNot(Unary, name="tfl.logical_not", builtin="LOGICAL_NOT"):
    function = np.logical_not
    kernel = Kernel("1.11", "bool")


class Tanh(Unary, name="tfl.tanh", builtin="TANH", quant=FixedScale(1 / 128, 0)):
    function = np.tanh
    kernel = Kernel("1.14 1.14:i8 2.3:i16", "f32 f16 qi8 qui8 qi16")


class Logistic(Unary, name="tfl.logistic", builtin="LOGISTIC", quant=FixedScale(1 / 256, -128)):
    function = functions.sigmoid
    kernel = Kernel("1.14 1.14:i8 2.3:i16", "f32 f16 qi8 qui8 qi16")


class Elu(Unary, name="tfl.elu", builtin="ELU", quant=ANY_SCALE):
    function = functions.elu
    kernel = Kernel("1.14", "f32 qi8 f16?")


class Relu(Unary, name="tfl.relu", builtin="RELU", quant=ANY_SCALE):
    function = functions.relu
    kernel = Kernel("1.5 2.1:i8,ui8 2.5:i16", "f32 qi8 qui8 qi16 f16?")


class Relu6(Unary, name="tfl.relu6", builtin="RELU6", quant=ANY_SCALE):
    function = functions.relu6
    kernel = Kernel("1.5 1.14:i8 2.5:i16", "f32 qi8 qui8 qi16 f16?")


class ReluN1To1(Unary, name="tfl.relu_n1_to_1", builtin="RELU_N1_TO_1", quant=ANY_SCALE):
    kernel = Kernel("1.5", "f32 qi8 qui8 f16?")

    def compute(self, x: Array) -> Any:
        return np.clip(x, -1, 1)


class Relu0To1(Unary, name="tfl.relu_0_to_1", builtin="RELU_0_TO_1", quant=ANY_SCALE):
    kernel = Kernel("2.10", "f32 qi8 qui8")

    def compute(self, x: Array) -> Any:
        return np.clip(x, 0, 1)


class HardSwish(Unary, name="tfl.hard_swish", builtin="HARD_SWISH", quant=ANY_SCALE):
    kernel = Kernel("1.15", "f32 qi8 qui8 f16?")

    def compute(self, x: Array) -> Any:
        return x * functions.relu6(x + 3) / 6


class LeakyRelu(Unary, name="tfl.leaky_relu", builtin="LEAKY_RELU", quant=ANY_SCALE):
    alpha: float
    kernel = Kernel("1.13.1 2.3:i16", "f32 qi8 qui8 qi16 f16?")

    def compute(self, x: Array) -> Any:
        return functions.leaky_relu(x, self.alpha)


class Gelu(Unary, name="tfl.gelu", builtin="GELU", quant=ANY_SCALE):
    approximate: bool = False
    kernel = Kernel("2.9 2.9:i8,ui8 2.23:f16", "f32 f16 qi8 qui8 qi16")

    def compute(self, x: Array) -> Any:
        return functions.gelu(x, self.approximate)


class Real(TflOp, common.ComplexPart, name="tfl.real", builtin="REAL"):
    function = np.real
    kernel = Kernel("2.5", "c64 c128")


class Imag(TflOp, common.ComplexPart, name="tfl.imag", builtin="IMAG"):
    function = np.imag
    kernel = Kernel("2.5", "c64 c128")


class ComplexAbs(TflOp, common.ComplexPart, name="tfl.complex_abs", builtin="COMPLEX_ABS"):
    function = np.abs
    kernel = Kernel("2.5", "c64 c128")


class AddN(TflOp, common.AddN, name="tfl.add_n", builtin="ADD_N"):
    kernel = Kernel("1.14", "f32 i32")


class Select(TflOp, common.Select, name="tfl.select", builtin="SELECT", quant=SAME_SCALE):
    kernel = Kernel("1.14 1.14:i8 2.12 2.12:ui32", "* -c128 -string", operand=1)

    def features(self) -> dict[int, bool]:
        return {3: exceeds_rank(4, *self.inputs)}


class SelectV2(TflOp, common.SelectV2, name="tfl.select_v2", builtin="SELECT_V2", quant=SAME_SCALE):
    kernel = Kernel("2.2 2.12:ui32", "* -c128 -string", operand=1)


class Cast(TflOp, common.Cast, name="tfl.cast", builtin="CAST"):
    """Only its result's type says what it casts to, so build it with `to`."""

    kernel = Kernel(
        "1.5 2.7:ui32 2.8:i8 2.9:ui16 2.12:f16,f64 2.15:i4 2.17:bf16 2.21:i2,ui4 2.23:f8",
        "* -ui64 -c128 -string",
    )

    @classmethod
    def to(cls, x: Value, element: Element) -> Cast:
        return cls.build([x], {}, [x.tensor.with_element(element)])

    def result_element(self) -> Element:
        return self.result.element

    def features(self) -> dict[int, bool]:
        return {self.kernel.version_for(self.result.element): True}

    def refusal(self) -> str | None:
        if self.kernel.refuses(self.result.element):
            return f"it does not make {self.result.element}"
        return super().refusal()


class Bitcast(TflOp, common.Bitcast, name="tfl.bitcast", builtin="BITCAST"):
    """Like `Cast`, it is built with `to`."""

    kernel = Kernel("2.13", "* -string")

    @classmethod
    def to(cls, input: Value, element: Element) -> Bitcast:
        op = cls.build([input], {}, [Tensor(None, element)])
        op.refine()
        return op

    def result_element(self) -> Element:
        return self.result.element

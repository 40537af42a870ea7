"""Elementwise functions of one operand: activations, rounding and casts."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common import functions
from tensorkiln.dialects.tfl.base import TflOp
from tensorkiln.dialects.tfl.kernel import Kernel
from tensorkiln.dialects.tfl.traits import ANY_SCALE, FixedScale
from tensorkiln.ir import Array, Element, Tensor, Value


class Unary(TflOp, common.Unary):
    pass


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


class Sqrt(Unary, name="tfl.sqrt", builtin="SQRT", quant=ANY_SCALE):
    function = np.sqrt
    kernel = Kernel("1.10 2.21:i8,i16", "f32 qi8 qi16 f16?")


class Rsqrt(Unary, name="tfl.rsqrt", builtin="RSQRT", quant=ANY_SCALE):
    function = functions.rsqrt
    kernel = Kernel("1.10 2.5:i8 2.15:i16", "f32 qi8 qi16 f16?")


class Exp(Unary, name="tfl.exp", builtin="EXP", quant=ANY_SCALE):
    function = np.exp
    kernel = Kernel("1.7 2.14:i8,i16", "f32 qi8 qi16 f16?")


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
        from tensorkiln.dialects import nn  # Running a file seldom needs it, or the tf dialect.

        return nn.Gelu(self.x, self.approximate).compute(x)


class Real(TflOp, common.ComplexPart, name="tfl.real", builtin="REAL"):
    function = np.real
    kernel = Kernel("2.5", "c64 c128")


class Imag(TflOp, common.ComplexPart, name="tfl.imag", builtin="IMAG"):
    function = np.imag
    kernel = Kernel("2.5", "c64 c128")


class ComplexAbs(TflOp, common.ComplexPart, name="tfl.complex_abs", builtin="COMPLEX_ABS"):
    function = np.abs
    kernel = Kernel("2.5", "c64 c128")


class Cast(TflOp, common.Cast, name="tfl.cast", builtin="CAST"):
    """Only its result's type says what it casts to, so build it with `to`."""

    kernel = Kernel(
        "1.5 2.7:ui32 2.8:i8 2.9:ui16 2.14:f16,f64 2.15:i4 2.17:bf16 2.21:i2,ui4 2.23:f8",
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

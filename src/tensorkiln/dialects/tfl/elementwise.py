"""Elementwise arithmetic, activations, comparisons and casts."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common import functions
from tensorkiln.dialects.tfl.base import Activation, TflOp
from tensorkiln.dialects.tfl.traits import ANY_SCALE, SAME_SCALE, FixedScale
from tensorkiln.ir import Array, Element, Value


class Unary(TflOp, common.Unary):
    pass


class Binary(TflOp, common.Binary):
    pass


class Comparison(TflOp, common.Comparison, quant=ANY_SCALE):
    pass


class Arithmetic(Binary, quant=ANY_SCALE):
    fused_activation_function: Activation = Activation.NONE
    symbolic = True

    def compute(self, x: Array, y: Array) -> Any:
        return self.fused_activation_function(type(self).function(x, y))


class Add(Arithmetic, name="tfl.add", builtin="ADD"):
    function = np.add


class Sub(Arithmetic, name="tfl.sub", builtin="SUB"):
    function = np.subtract


class Mul(Arithmetic, name="tfl.mul", builtin="MUL"):
    function = np.multiply


class Div(Arithmetic, name="tfl.div", builtin="DIV"):
    function = functions.divide


class FloorDiv(Binary, name="tfl.floor_div", builtin="FLOOR_DIV"):
    function = functions.floor_divide
    symbolic = True


class FloorMod(Binary, name="tfl.floor_mod", builtin="FLOOR_MOD"):
    function = np.mod
    symbolic = True


class Maximum(Binary, name="tfl.maximum", builtin="MAXIMUM", quant=SAME_SCALE):
    function = np.maximum


class Minimum(Binary, name="tfl.minimum", builtin="MINIMUM", quant=SAME_SCALE):
    function = np.minimum


class Pow(Binary, name="tfl.pow", builtin="POW"):
    function = np.power


class SquaredDifference(
    Binary, name="tfl.squared_difference", builtin="SQUARED_DIFFERENCE", quant=ANY_SCALE
):
    function = functions.squared_difference


class Atan2(Binary, name="tfl.atan2", builtin="ATAN2"):
    function = np.arctan2


class LogicalAnd(Binary, name="tfl.logical_and", builtin="LOGICAL_AND"):
    function = np.logical_and


class LogicalOr(Binary, name="tfl.logical_or", builtin="LOGICAL_OR"):
    function = np.logical_or


class BitwiseXor(Binary, name="tfl.bitwise_xor", builtin="BITWISE_XOR"):
    function = np.bitwise_xor


class RightShift(Binary, name="tfl.right_shift", builtin="RIGHT_SHIFT"):
    function = np.right_shift


class PRelu(Binary, name="tfl.prelu", builtin="PRELU", quant=ANY_SCALE):
    """`y` is the slope below zero."""

    function = functions.leaky_relu


class Equal(Comparison, name="tfl.equal", builtin="EQUAL"):
    function = np.equal


class NotEqual(Comparison, name="tfl.not_equal", builtin="NOT_EQUAL"):
    function = np.not_equal


class Less(Comparison, name="tfl.less", builtin="LESS"):
    function = np.less


class LessEqual(Comparison, name="tfl.less_equal", builtin="LESS_EQUAL"):
    function = np.less_equal


class Greater(Comparison, name="tfl.greater", builtin="GREATER"):
    function = np.greater


class GreaterEqual(Comparison, name="tfl.greater_equal", builtin="GREATER_EQUAL"):
    function = np.greater_equal


class Abs(Unary, name="tfl.abs", builtin="ABS", quant=ANY_SCALE):
    function = np.abs


class Neg(Unary, name="tfl.neg", builtin="NEG"):
    function = np.negative


class Sign(Unary, name="tfl.sign", builtin="SIGN"):
    function = np.sign


class Floor(Unary, name="tfl.floor", builtin="FLOOR"):
    function = np.floor


class Ceil(Unary, name="tfl.ceil", builtin="CEIL"):
    function = np.ceil


class Round(Unary, name="tfl.round", builtin="ROUND"):
    function = np.rint


class Square(Unary, name="tfl.square", builtin="SQUARE"):
    function = np.square


class Sqrt(Unary, name="tfl.sqrt", builtin="SQRT"):
    function = np.sqrt


class Rsqrt(Unary, name="tfl.rsqrt", builtin="RSQRT", quant=ANY_SCALE):
    function = functions.rsqrt


class Exp(Unary, name="tfl.exp", builtin="EXP", quant=ANY_SCALE):
    function = np.exp


class Log(Unary, name="tfl.log", builtin="LOG", quant=ANY_SCALE):
    function = np.log


class Sin(Unary, name="tfl.sin", builtin="SIN"):
    function = np.sin


class Cos(Unary, name="tfl.cos", builtin="COS"):
    function = np.cos


class LogicalNot(Unary, name="tfl.logical_not", builtin="LOGICAL_NOT"):
    function = np.logical_not


class Tanh(Unary, name="tfl.tanh", builtin="TANH", quant=FixedScale(1 / 128, 0)):
    function = np.tanh


class Logistic(Unary, name="tfl.logistic", builtin="LOGISTIC", quant=FixedScale(1 / 256, -128)):
    function = functions.sigmoid


class Elu(Unary, name="tfl.elu", builtin="ELU", quant=ANY_SCALE):
    function = functions.elu


class Relu(Unary, name="tfl.relu", builtin="RELU", quant=ANY_SCALE):
    function = functions.relu


class Relu6(Unary, name="tfl.relu6", builtin="RELU6", quant=ANY_SCALE):
    function = functions.relu6


class ReluN1To1(Unary, name="tfl.relu_n1_to_1", builtin="RELU_N1_TO_1", quant=ANY_SCALE):
    def compute(self, x: Array) -> Any:
        return np.clip(x, -1, 1)


class Relu0To1(Unary, name="tfl.relu_0_to_1", builtin="RELU_0_TO_1", quant=ANY_SCALE):
    def compute(self, x: Array) -> Any:
        return np.clip(x, 0, 1)


class HardSwish(Unary, name="tfl.hard_swish", builtin="HARD_SWISH", quant=ANY_SCALE):
    def compute(self, x: Array) -> Any:
        return x * functions.relu6(x + 3) / 6


class LeakyRelu(Unary, name="tfl.leaky_relu", builtin="LEAKY_RELU", quant=ANY_SCALE):
    alpha: float

    def compute(self, x: Array) -> Any:
        return functions.leaky_relu(x, self.alpha)


class Gelu(Unary, name="tfl.gelu", builtin="GELU", quant=ANY_SCALE):
    approximate: bool = False

    def compute(self, x: Array) -> Any:
        return functions.gelu(x, self.approximate)


class Real(TflOp, common.ComplexPart, name="tfl.real", builtin="REAL"):
    function = np.real


class Imag(TflOp, common.ComplexPart, name="tfl.imag", builtin="IMAG"):
    function = np.imag


class ComplexAbs(TflOp, common.ComplexPart, name="tfl.complex_abs", builtin="COMPLEX_ABS"):
    function = np.abs


class AddN(TflOp, common.AddN, name="tfl.add_n", builtin="ADD_N"):
    pass


class Select(TflOp, common.Select, name="tfl.select", builtin="SELECT", quant=SAME_SCALE):
    pass


class SelectV2(TflOp, common.SelectV2, name="tfl.select_v2", builtin="SELECT_V2", quant=SAME_SCALE):
    pass


class Cast(TflOp, common.Cast, name="tfl.cast", builtin="CAST"):
    """Only its result's type says what it casts to, so build it with `to`."""

    @classmethod
    def to(cls, x: Value, element: Element) -> Cast:
        return cls.build([x], {}, [x.tensor.with_element(element)])

    def result_element(self) -> Element:
        return self.result.element

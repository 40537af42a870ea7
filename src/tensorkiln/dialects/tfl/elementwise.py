"""Elementwise ops of several operands: arithmetic, comparisons and selects."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common import functions
from tensorkiln.dialects.tfl.base import Activation, TflOp, exceeds_rank, quantized_element, stored
from tensorkiln.dialects.tfl.kernel import Kernel
from tensorkiln.dialects.tfl.traits import ANY_SCALE, SAME_SCALE
from tensorkiln.ir import I16, Array, shapes_agree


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


class AddN(TflOp, common.AddN, name="tfl.add_n", builtin="ADD_N"):
    kernel = Kernel("1.14", "f32 i32")


class Select(TflOp, common.Select, name="tfl.select", builtin="SELECT", quant=SAME_SCALE):
    kernel = Kernel("1.14 1.14:i8 2.12 2.14:ui32", "* -c128 -string", operand=1)

    def features(self) -> dict[int, bool]:
        return {3: exceeds_rank(4, *self.inputs)}


class SelectV2(TflOp, common.SelectV2, name="tfl.select_v2", builtin="SELECT_V2", quant=SAME_SCALE):
    kernel = Kernel("2.2 2.14:ui32", "* -c128 -string", operand=1)

"""Elementwise ops of several operands: arithmetic, comparisons and selects."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common import functions
from tensorkiln.dialects.tfl.base import Activation, TflOp, exceeds_rank, quantized_element, stored
from tensorkiln.dialects.tfl.kernel import NUMBERS, REALS, SMALL_INTS, Kernel, TypeName
from tensorkiln.dialects.tfl.traits import ANY_SCALE, SAME_SCALE
from tensorkiln.ir import I16, Array, shapes_agree

_ORDERED: set[TypeName] = {"f32", "f16", "i16", "i32", "i64", "qi8", "qui8"}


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
        """Overrides the default by which int16 sums need scales that are powers of two."""
        return {"pot_scale_int16": stored(self.x) is not I16} | super().options()

    def refusal(self) -> str | None:
        if stored(self.x) is not stored(self.y):
            return f"its operands differ in type: {stored(self.x)} and {stored(self.y)}"
        return super().refusal()


class Add(Arithmetic, name="tfl.add"):
    function = np.add
    kernel = Kernel(
        ["1.5", "1.14", "2.4", "2.6", "2.13", "2.23"],
        types=_ORDERED,
    )
    versions = {"i8": 2, "qi16": 3, "i64": 4, "i16": 5, "f16": 6}


class Sub(Arithmetic, name="tfl.sub"):
    function = np.subtract
    kernel = Kernel(
        ["1.6", "1.14", "2.3", "2.4", "2.4"], types={"i32", "i64", *REALS}, inexact={"f16"}
    )
    versions = {"i8": 2, "i64": 4, "i16": 5}

    def features(self) -> dict[int, bool]:
        return {3: self.broadcasts_past_4d}


class Mul(Arithmetic, name="tfl.mul"):
    function = np.multiply
    kernel = Kernel(
        ["1.5", "1.14", "1.15", "2.3", "2.6", "2.11", "2.13", "2.23"],
        types={"ui32", "c64", *_ORDERED},
    )
    versions = {"i8": 2, "qi16": 4, "i64": 5, "c64": 6, "i16": 7, "ui32": 7, "f16": 8}

    def features(self) -> dict[int, bool]:
        x, y, result = map(quantized_element, (self.x, self.y, self.result))
        return {3: bool(x and y and result and (x.scales * y.scales >= result.scales).any())}


class Div(Arithmetic, name="tfl.div"):
    function = functions.divide
    kernel = Kernel(["1.6", "2.3"], types={"i32", *REALS}, inexact={"f16"})

    def features(self) -> dict[int, bool]:
        return {2: self.broadcasts_past_4d}


class FloorDiv(Binary, name="tfl.floor_div"):
    function = functions.floor_divide
    symbolic = True
    kernel = Kernel(["1.14", "1.14", "2.13"], types={"f32", "i8", "i16", "i32"})
    versions = {"f32": 2, "i8": 3, "i16": 3}


class FloorMod(Binary, name="tfl.floor_mod"):
    function = np.mod
    symbolic = True
    kernel = Kernel(["1.13", "2.13"], types={"f32", "i8", "i16", "i32", "i64"})
    versions = {"i8": 2, "i16": 2}


class Maximum(Binary, name="tfl.maximum", quant=SAME_SCALE):
    function = np.maximum
    kernel = Kernel(["1.14", "1.14", "2.3", "2.3"], types={"f16", *NUMBERS})
    versions = {"i8": 2, "i16": 4}

    def features(self) -> dict[int, bool]:
        return {3: self.broadcasts_past_4d}


class Minimum(Binary, name="tfl.minimum", quant=SAME_SCALE):
    function = np.minimum
    kernel = Kernel(["1.14", "1.14", "2.3", "2.3"], types={"f16", *NUMBERS})
    versions = {"i8": 2, "i16": 4}

    def features(self) -> dict[int, bool]:
        return {3: self.broadcasts_past_4d}


class Pow(Binary, name="tfl.pow"):
    function = np.power
    kernel = Kernel(["1.10"], types={"f32", "i32"})


class SquaredDifference(Binary, name="tfl.squared_difference", quant=ANY_SCALE):
    function = functions.squared_difference
    kernel = Kernel(["1.13.1", "2.5"], types={"f32", "i32", "qi8"}, inexact={"f16"})
    versions = {"i8": 2}


class Atan2(Binary, name="tfl.atan2"):
    function = np.arctan2
    kernel = Kernel(["2.10"], types={"f32", "f16", "f64"})


class LogicalAnd(Binary, name="tfl.logical_and"):
    function = np.logical_and
    kernel = Kernel(["1.11"], types={"bool"})


class LogicalOr(Binary, name="tfl.logical_or"):
    function = np.logical_or
    kernel = Kernel(["1.11"], types={"bool"})


class BitwiseXor(Binary, name="tfl.bitwise_xor"):
    function = np.bitwise_xor
    kernel = Kernel(["2.13"], types={"i32", "ui16", "ui32", *SMALL_INTS})


class RightShift(Binary, name="tfl.right_shift"):
    function = np.right_shift
    kernel = Kernel(["2.13"], types={"i32", "ui16", "ui32", *SMALL_INTS})


class PRelu(Binary, name="tfl.prelu", quant=ANY_SCALE):
    """`y` is the slope below zero."""

    function = functions.leaky_relu
    kernel = Kernel(["1.8"], types={"f32", "qi8", "qui8"}, inexact={"qi16"})

    def refusal(self) -> str | None:
        if not shapes_agree(self.x.tensor.shape, self.result.tensor.shape):
            return "its slope would enlarge its input"
        return super().refusal()


class Equal(Comparison, name="tfl.equal"):
    function = np.equal
    kernel = Kernel(
        ["1.14", "1.14", "2.3", "2.13", "2.21"],
        types={"bool", "string", *_ORDERED},
    )
    versions = {"i8": 2, "string": 3, "i16": 5}


class NotEqual(Comparison, name="tfl.not_equal"):
    function = np.not_equal
    kernel = Kernel(
        ["1.14", "1.14", "2.3", "2.21"],
        types={"f16", "i32", "i64", "bool", "string", *REALS},
        inexact={"i16"},
    )
    versions = {"i8": 2, "string": 3, "i16": 4}


class Less(Comparison, name="tfl.less"):
    function = np.less
    kernel = Kernel(["1.14", "1.14", "2.13"], types=_ORDERED)
    versions = {"i8": 2, "i16": 3}


class LessEqual(Comparison, name="tfl.less_equal"):
    function = np.less_equal
    kernel = Kernel(["1.14", "1.14"], types=_ORDERED)
    versions = {"i8": 2}


class Greater(Comparison, name="tfl.greater"):
    function = np.greater
    kernel = Kernel(["1.14", "1.14"], types=_ORDERED)
    versions = {"i8": 2}


class GreaterEqual(Comparison, name="tfl.greater_equal"):
    function = np.greater_equal
    kernel = Kernel(["1.14", "1.14", "2.13"], types=_ORDERED)
    versions = {"i8": 2, "i16": 3}


class AddN(TflOp, common.AddN, name="tfl.add_n"):
    kernel = Kernel(["1.14"], types={"f32", "i32"})


class Select(TflOp, common.Select, name="tfl.select", quant=SAME_SCALE):
    kernel = Kernel(["1.14", "1.14", "2.12", "2.14"], never={"c128", "string"}, operand=1)
    versions = {"i8": 2, "ui32": 4}

    def features(self) -> dict[int, bool]:
        return {3: exceeds_rank(4, *self.inputs)}


class SelectV2(TflOp, common.SelectV2, name="tfl.select_v2", quant=SAME_SCALE):
    kernel = Kernel(["2.2", "2.14"], never={"c128", "string"}, operand=1)
    versions = {"ui32": 2}

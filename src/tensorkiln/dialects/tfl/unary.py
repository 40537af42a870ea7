"""Elementwise functions of one operand: activations, rounding and casts."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common import functions
from tensorkiln.dialects.tfl.base import TflOp
from tensorkiln.dialects.tfl.kernel import REALS, Kernel
from tensorkiln.dialects.tfl.traits import ANY_SCALE, FixedScale
from tensorkiln.ir import Array, Element, Tensor, Value


class Unary(TflOp, common.Unary):
    pass


class Abs(Unary, name="tfl.abs", quant=ANY_SCALE):
    function = np.abs
    kernel = Kernel(
        ["1.13", "2.4", "2.5", "2.6", "2.12"], types={"f32", "i16", "i32", "qi8"}, inexact={"f16"}
    )
    versions = {"i8": 2, "ui8": 2, "qi16": 3, "i16": 4, "i32": 5}


class Neg(Unary, name="tfl.neg"):
    function = np.negative
    kernel = Kernel(["1.9"], types={"f32", "f16", "i8", "i16", "i32", "i64"})


class Sign(Unary, name="tfl.sign"):
    function = np.sign
    kernel = Kernel(["2.11", "2.12"], types={"f32", "f64", "i32"})
    versions = {"i32": 2}


class Floor(Unary, name="tfl.floor"):
    function = np.floor
    kernel = Kernel(["1.9"], types={"f32", "f16"})


class Ceil(Unary, name="tfl.ceil"):
    function = np.ceil
    kernel = Kernel(["1.14"], types={"f32"}, inexact={"f16"})


class Round(Unary, name="tfl.round"):
    function = np.rint
    kernel = Kernel(["1.14"], types={"f32", "f16"})


class Square(Unary, name="tfl.square"):
    function = np.square
    kernel = Kernel(["1.12"], types={"f32"}, inexact={"f16"})


class Sqrt(Unary, name="tfl.sqrt", quant=ANY_SCALE):
    function = np.sqrt
    kernel = Kernel(["1.10", "2.21"], types={"f32", "qi8", "qi16"}, inexact={"f16"})
    versions = {"i8": 2, "i16": 2}


class Rsqrt(Unary, name="tfl.rsqrt", quant=ANY_SCALE):
    function = functions.rsqrt
    kernel = Kernel(["1.10", "2.5", "2.15"], types={"f32", "qi8", "qi16"}, inexact={"f16"})
    versions = {"i8": 2, "i16": 3}


class Exp(Unary, name="tfl.exp", quant=ANY_SCALE):
    function = np.exp
    kernel = Kernel(["1.7", "2.14"], types={"f32", "qi8", "qi16"}, inexact={"f16"})
    versions = {"i8": 2, "i16": 2}


class Log(Unary, name="tfl.log", quant=ANY_SCALE):
    function = np.log
    kernel = Kernel(["1.14", "2.15"], types={"f32", "qi8", "qi16"}, inexact={"f16"})
    versions = {"i8": 2, "i16": 2}


class Sin(Unary, name="tfl.sin"):
    function = np.sin
    kernel = Kernel(["1.9", "2.23"], types={"f32", "f16"})
    versions = {"f16": 2}


class Cos(Unary, name="tfl.cos"):
    function = np.cos
    kernel = Kernel(["1.14", "2.23"], types={"f32", "f16"})
    versions = {"f16": 2}


class LogicalNot(Unary, name="tfl.logical_not"):
    function = np.logical_not
    kernel = Kernel(["1.11"], types={"bool"})


class Tanh(Unary, name="tfl.tanh", quant=FixedScale(1 / 128, 0)):
    function = np.tanh
    kernel = Kernel(["1.14", "1.14", "2.3"], types={"f16", *REALS})
    versions = {"i8": 2, "i16": 3}


class Logistic(Unary, name="tfl.logistic", quant=FixedScale(1 / 256, -128)):
    function = functions.sigmoid
    kernel = Kernel(["1.14", "1.14", "2.3"], types={"f16", *REALS})
    versions = {"i8": 2, "i16": 3}


class Elu(Unary, name="tfl.elu", quant=ANY_SCALE):
    function = functions.elu
    kernel = Kernel(["1.14"], types={"f32", "qi8"}, inexact={"f16"})


class Relu(Unary, name="tfl.relu", quant=ANY_SCALE):
    function = functions.relu
    kernel = Kernel(["1.5", "2.1", "2.5"], types=REALS, inexact={"f16"})
    versions = {"i8": 2, "ui8": 2, "i16": 3}


class Relu6(Unary, name="tfl.relu6", quant=ANY_SCALE):
    function = functions.relu6
    kernel = Kernel(["1.5", "1.14", "2.5"], types=REALS, inexact={"f16"})
    versions = {"i8": 2, "i16": 3}


class ReluN1To1(Unary, name="tfl.relu_n1_to_1", quant=ANY_SCALE):
    kernel = Kernel(["1.5"], types={"f32", "qi8", "qui8"}, inexact={"f16"})

    def compute(self, x: Array) -> Any:
        return np.clip(x, -1, 1)


class Relu0To1(Unary, name="tfl.relu_0_to_1", quant=ANY_SCALE):
    kernel = Kernel(["2.10"], types={"f32", "qi8", "qui8"})

    def compute(self, x: Array) -> Any:
        return np.clip(x, 0, 1)


class HardSwish(Unary, name="tfl.hard_swish", quant=ANY_SCALE):
    kernel = Kernel(["1.15"], types={"f32", "qi8", "qui8"}, inexact={"f16"})

    def compute(self, x: Array) -> Any:
        return x * functions.relu6(x + 3) / 6


class LeakyRelu(Unary, name="tfl.leaky_relu", quant=ANY_SCALE):
    alpha: float
    kernel = Kernel(["1.13.1", "2.3"], types=REALS, inexact={"f16"})
    versions = {"i16": 2}

    def compute(self, x: Array) -> Any:
        return functions.leaky_relu(x, self.alpha)


class Gelu(Unary, name="tfl.gelu", quant=ANY_SCALE):
    approximate: bool = False
    kernel = Kernel(["2.9", "2.9", "2.23"], types={"f16", *REALS})
    versions = {"i8": 2, "ui8": 2, "f16": 3}

    def compute(self, x: Array) -> Any:
        from tensorkiln.dialects import nn  # Running a file seldom needs it, or the tf dialect.

        return nn.Gelu(self.x, self.approximate).compute(x)


class Real(TflOp, common.ComplexPart, name="tfl.real"):
    function = np.real
    kernel = Kernel(["2.5"], types={"c64", "c128"})


class Imag(TflOp, common.ComplexPart, name="tfl.imag"):
    function = np.imag
    kernel = Kernel(["2.5"], types={"c64", "c128"})


class ComplexAbs(TflOp, common.ComplexPart, name="tfl.complex_abs"):
    function = np.abs
    kernel = Kernel(["2.5"], types={"c64", "c128"})


class Cast(TflOp, common.Cast, name="tfl.cast"):
    """Only its result's type says what it casts to, so build it with `to`."""

    kernel = Kernel(
        ["1.5", "2.7", "2.8", "2.9", "2.14", "2.15", "2.17", "2.21", "2.23"],
        never={"ui64", "c128", "string"},
    )
    versions = {
        "ui32": 2,
        "i8": 3,
        "ui16": 4,
        "f16": 5,
        "f64": 5,
        "i4": 6,
        "bf16": 7,
        "i2": 8,
        "ui4": 8,
        "f8": 9,
    }

    @classmethod
    def to(cls, x: Value, element: Element) -> Cast:
        return cls.build([x], {}, [x.tensor.with_element(element)])

    def result_element(self) -> Element:
        return self.result.element

    def features(self) -> dict[int, bool]:
        return {self.version_for(self.result.element): True}

    def refusal(self) -> str | None:
        if self.kernel.refuses(self.result.element):
            return f"it does not make {self.result.element}"
        return super().refusal()


class Bitcast(TflOp, common.Bitcast, name="tfl.bitcast"):
    """Like `Cast`, it is built with `to`."""

    kernel = Kernel(["2.13"], never={"string"})

    @classmethod
    def to(cls, input: Value, element: Element) -> Bitcast:
        op = cls.build([input], {}, [Tensor(None, element)])
        op.refine()
        return op

    def result_element(self) -> Element:
        return self.result.element

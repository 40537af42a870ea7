"""Random numbers."""

from __future__ import annotations

from typing import Any

from tensorkiln import ir
from tensorkiln.dialects import common
from tensorkiln.ir import F32, I64, Array, Element, Value, described_shape


class RandomFloats(common.RandomFill):
    dtype: Element = F32

    def result_element(self) -> Element:
        return self.dtype


class RandomUniform(common.RandomUniform, RandomFloats, name="tf.RandomUniform"): ...


class RandomStandardNormal(
    common.RandomStandardNormal, RandomFloats, name="tf.RandomStandardNormal"
):
    pass


class RandomUniformInt(common.Random, name="tf.RandomUniformInt"):
    shape: Value
    minval: Value
    maxval: Value
    seed: int = 0
    seed2: int = 0

    def result_shape(self) -> ir.Shape:
        return described_shape(self.shape)

    def result_element(self) -> Element:
        return self.minval.element

    def compute(self, shape: Array, low: Array, high: Array) -> Any:
        return self.generator().integers(low, high, shape.tolist())


class Multinomial(common.Multinomial, name="tf.Multinomial"):
    output_dtype: Element = I64

    def result_element(self) -> Element:
        return self.output_dtype

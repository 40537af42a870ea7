"""Random numbers."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import common
from tensorkiln.ir import F32, I64, Array, Element, Value


class RandomFloats(common.RandomFill):
    dtype: Element = F32

    def result_element(self) -> Element:
        return self.dtype


class RandomUniform(common.RandomUniform, RandomFloats, name="tf.RandomUniform"):
    pass


class RandomStandardNormal(
    common.RandomStandardNormal, RandomFloats, name="tf.RandomStandardNormal"
):
    pass


class RandomUniformInt(common.RandomFill, name="tf.RandomUniformInt"):
    minval: Value
    maxval: Value

    def result_element(self) -> Element:
        return self.minval.element

    def compute(self, shape: Array, low: Array, high: Array) -> Any:
        return self.generator().integers(low, high, shape.tolist())


class Multinomial(common.Multinomial, name="tf.Multinomial"):
    output_dtype: Element = I64

    def result_element(self) -> Element:
        return self.output_dtype

"""Ops that change the element type or its precision."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.stablehlo.base import OnReals, Stated
from tensorkiln.dialects.stablehlo.elementwise import Unary
from tensorkiln.ir import Array, Element, Op, Quantized, Tensor, Value


class ReducePrecision(Unary, name="stablehlo.reduce_precision"):
    """Rounds to a narrower float format that has no subnormals."""

    exponent_bits: int
    mantissa_bits: int

    def compute(self, x: Array) -> Any:
        fraction, exponent = np.frexp(x.astype(np.float64))
        steps = 2.0 ** (self.mantissa_bits + 1)
        rounded = np.ldexp(np.rint(fraction * steps) / steps, exponent)
        if self.exponent_bits >= np.finfo(x.dtype).nexp:
            return rounded
        size, limit = np.abs(rounded), 2.0 ** (2 ** (self.exponent_bits - 1))
        return rounded * np.select([size >= limit, size < 4 / limit], [np.inf, 0], 1)


class Retyping(Stated):
    """The result has the operand's shape, and its declared element type."""

    x: Value

    @classmethod
    def to(cls, x: Value, element: Element) -> Value:
        return cls.of(x.tensor.with_element(element), x).result

    def result_shape(self) -> Any:
        return self.x.dims


class Convert(Retyping, common.Cast, name="stablehlo.convert"):
    """A float that no integer holds becomes the nearest that does, and NaN becomes 0."""

    def compute(self, x: Array) -> Any:
        dtype = self.result.dtype
        if x.dtype.kind != "f" or dtype.kind not in "iu":
            return super().compute(x)
        limits, wide = np.iinfo(dtype), np.nan_to_num(x.astype(np.float64))
        return np.where(wide >= limits.max, limits.max, np.maximum(wide, limits.min).astype(dtype))


class UniformQuantize(Retyping, OnReals, name="stablehlo.uniform_quantize"):
    """Quantizes floats, or requantizes another quantized type."""

    def compute(self, x: Array) -> Any:
        return x


class UniformDequantize(Unary, name="stablehlo.uniform_dequantize"):
    def result_element(self) -> Element:
        element = self.x.element
        return element.expressed if isinstance(element, Quantized) else self.result.element

    def compute(self, x: Array) -> Any:
        return x


class BitcastConvert(common.Bitcast, Stated, name="stablehlo.bitcast_convert"): ...


def is_quantized(x: Value) -> bool:
    return isinstance(x.type, Tensor) and isinstance(x.element, Quantized)


def dequantized(x: Value) -> Value:
    return UniformDequantize(x).result if is_quantized(x) else x


def on_reals(op: Op) -> list[Value] | None:
    """f(q)  ->  uniform_quantize(f(uniform_dequantize(q))), or None if nothing is quantized."""
    is_cast = isinstance(op, UniformQuantize | UniformDequantize)
    if is_cast or not any(map(is_quantized, (*op.inputs, *op.results))):
        return None
    operands = [x and dequantized(x) for x in op.operands]
    reals = op.build(operands, op.attributes, [dequantized(x).type for x in op.results]).results
    return [
        UniformQuantize.to(real, old.element) if is_quantized(old) else real
        for real, old in zip(reals, op.results)
    ]

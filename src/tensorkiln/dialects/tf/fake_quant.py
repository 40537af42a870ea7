"""Ops that round floats as a quantized model will, for quantization-aware training."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects.common.functions import fake_quantize
from tensorkiln.ir import F32, Array, Element, Op, Value


class FakeQuant(Op):
    """Rounds to an even grid over about [min, max], which is moved so that it holds 0."""

    input: Value
    num_bits: int = 8
    narrow_range: bool = False
    foldable = False  # On weights it carries the range that they were trained for.


class FakeQuantWithMinMaxArgs(FakeQuant, name="tf.FakeQuantWithMinMaxArgs"):
    min: float = -6.0
    max: float = 6.0

    def compute(self, input: Array) -> Any:
        return fake_quantize(input, self.min, self.max, self.num_bits, self.narrow_range)


class _WithRange(Op):
    input: Value
    min: Value
    max: Value


class FakeQuantWithMinMaxVars(FakeQuant, _WithRange, name="tf.FakeQuantWithMinMaxVars"):
    def compute(self, input: Array, low: Array, high: Array) -> Any:
        return fake_quantize(input, low, high, self.num_bits, self.narrow_range)


class FakeQuantWithMinMaxVarsPerChannel(
    FakeQuantWithMinMaxVars, name="tf.FakeQuantWithMinMaxVarsPerChannel"
):
    """`min` and `max` have an entry for each index of the last axis."""


class QuantizeAndDequantizeV2(Op, name="tf.QuantizeAndDequantizeV2"):
    """Rounds to multiples of the smallest scale at which the integers cover the range."""

    input: Value
    input_min: Value
    input_max: Value
    signed_input: bool = True
    num_bits: int = 8
    range_given: bool = False
    round_mode: str = "HALF_TO_EVEN"
    narrow_range: bool = False
    axis: int = -1  # -1: one range for the whole tensor.
    foldable = False

    @property
    def limits(self) -> tuple[int, int]:
        if not self.signed_input:
            return 0, 2**self.num_bits - 1
        half = 2 ** (self.num_bits - 1)
        return self.narrow_range - half, half - 1

    def scale(self, low: Array, high: Array) -> Any:
        least, greatest = self.limits
        below = low / np.float32(least) if least else np.zeros_like(low)
        return np.maximum(below, high / np.float32(greatest))

    def compute(self, input: Array, low: Array, high: Array) -> Any:
        others = tuple(axis for axis in range(input.ndim) if axis != self.axis)
        if not self.range_given:
            low, high = input.min(others, initial=0), input.max(others, initial=0)
        scale = np.expand_dims(self.scale(low, high), others)
        steps = input * (1 / scale)
        if self.range_given:  # Else nothing is clamped, not even below an unsigned range.
            steps = np.clip(steps, *self.limits)
        steps = np.rint(steps) if self.round_mode == "HALF_TO_EVEN" else np.floor(steps + 0.5)
        return np.where(scale > 0, steps * scale, 0)


class QuantizeAndDequantizeV4(QuantizeAndDequantizeV2, name="tf.QuantizeAndDequantizeV4"): ...


class Dequantize(Op, name="tf.Dequantize"):
    """A dequantize of old tools' weights. It has no builtin, and converts by being folded."""

    input: Value
    min_range: Value
    max_range: Value
    mode: str = "MIN_COMBINED"
    narrow_range: bool = False
    axis: int = -1
    dtype: Element = F32

    def result_element(self) -> Element:
        return self.dtype

    def compute(self, input: Array, low: Array, high: Array) -> Any:
        others = tuple(axis for axis in range(input.ndim) if axis != self.axis)
        low, high = (np.expand_dims(x if self.axis >= 0 else x.item(), others) for x in (low, high))
        least, greatest = np.iinfo(input.dtype).min, np.iinfo(input.dtype).max
        if self.mode == "SCALED":
            below = low / (least + self.narrow_range) if least else -np.inf
            return input * np.maximum(below, high / greatest)
        scale = (high - low) / (greatest - least)
        if self.mode == "MIN_FIRST":
            low = np.where(scale == 0, low, np.trunc(low / scale + np.copysign(0.5, low)) * scale)
        return low + (input.astype(np.float64) - least) * scale

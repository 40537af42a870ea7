"""Pools, normalizations and spectra: the layers that have no weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common import functions, windows
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.dialects.tfl.base import Activation, TflOp
from tensorkiln.dialects.tfl.kernel import REALS, SMALL_INTS, Kernel
from tensorkiln.dialects.tfl.traits import SAME_SCALE, FixedScale
from tensorkiln.ir import Array, MaybeDims, Value


class Pool2D(TflOp, quant=SAME_SCALE):
    input: Value
    filter_height: int
    filter_width: int
    stride_h: int = 1
    stride_w: int = 1
    padding: Padding = Padding.VALID
    fused_activation_function: Activation = Activation.NONE

    @property
    def window(self) -> Window:
        sizes = self.filter_height, self.filter_width
        return Window(sizes, (self.stride_h, self.stride_w), self.padding)

    def result_shape(self) -> MaybeDims:
        batch, height, width, channels = self.input.dims_or_unknown(4)
        return (batch, *self.window.output_sizes((height, width)), channels)


class AveragePool2D(Pool2D, name="tfl.average_pool_2d"):
    kernel = Kernel(["1.5", "1.14", "2.3"], types=REALS, inexact={"f16", *SMALL_INTS})
    versions = {"i8": 2, "i16": 3}

    def compute(self, input: Array) -> Any:
        return self.fused_activation_function(windows.average_pool(input, self.window))


class MaxPool2D(Pool2D, name="tfl.max_pool_2d"):
    kernel = Kernel(["1.5", "1.14", "2.3"], types=REALS, inexact=SMALL_INTS)
    versions = {"i8": 2, "i16": 3}

    def compute(self, input: Array) -> Any:
        return self.fused_activation_function(windows.max_pool(input, self.window))


class L2Pool2D(Pool2D, name="tfl.l2_pool_2d"):
    quant = None
    kernel = Kernel(["1.5"], types={"f32"})

    def compute(self, input: Array) -> Any:
        squares = windows.average_pool(np.square(input), self.window)
        return self.fused_activation_function(np.sqrt(squares))


class Softmax(TflOp, name="tfl.softmax", quant=FixedScale(1 / 256, -128)):
    """The softmax of `beta · input`, along the last axis."""

    input: Value
    beta: float = 1.0
    kernel = Kernel(["1.5", "1.14", "2.3", "2.23"], types={"f16", *REALS}, ranks=(1, None))
    versions = {"i8": 2, "i16": 3, "f16": 4}

    def compute(self, input: Array) -> Any:
        return functions.softmax(input * self.beta)


class LogSoftmax(TflOp, name="tfl.log_softmax", quant=FixedScale(16 / 256, 127)):
    input: Value
    kernel = Kernel(["1.14", "1.14"], types={"f32", "qi8", "qui8"})
    versions = {"i8": 2}

    def compute(self, input: Array) -> Any:
        return functions.log_softmax(input)


class L2Normalization(TflOp, name="tfl.l2_normalization", quant=FixedScale(1 / 128, 0)):
    """`input / max(‖input‖, 1e-6)` along the last axis."""

    input: Value
    fused_activation_function: Activation = Activation.NONE
    kernel = Kernel(["1.5", "1.14"], types={"f32", "qi8", "qui8"}, ranks=(1, None))
    versions = {"i8": 2}

    def compute(self, input: Array) -> Any:
        return input / np.maximum(np.linalg.norm(input, axis=-1, keepdims=True), 1e-6)


class LocalResponseNormalization(TflOp, name="tfl.local_response_normalization"):
    input: Value
    radius: int
    bias: float
    alpha: float
    beta: float
    kernel = Kernel(["1.5"], types={"f32"}, ranks=(4, 4))

    def compute(self, input: Array) -> Any:
        return common.normalize_response(input, self.radius, self.bias, self.alpha, self.beta)


class RFFT2D(TflOp, common.RFFT2D, name="tfl.rfft2d"):
    kernel = Kernel(["2.5"], types={"f32"}, int32=["fft_length"])

    def refusal(self) -> str | None:
        lengths = self.fft_length.constant
        if lengths is not None and (lengths & (lengths - 1)).any():
            return f"its lengths must be powers of two, not {lengths.tolist()}"
        return super().refusal()

"""Ops on `qint8` and `qint32`, whose scales and zero points are operands; and calibration's op."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects.common.shapes import broadcast
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.dialects.tf.xla import WideContraction, parsed
from tensorkiln.ir import F32, Array, Element, MaybeDims, Op, Tensor, Value
from tensorkiln.ir.dimension_numbers import ConvDimensions, DotDimensions


def _along(parameters: Array, axis: int, rank: int) -> Array:
    """Shapes parameters to broadcast: one for the tensor, or one for each index of `axis`."""
    return parameters.reshape(-1, *[1] * (rank - 1 - axis)) if parameters.ndim else parameters


class UniformOp(Op):
    """Each tensor has attributes `<role>_quantization_axis`, `_min_val` and `_max_val`."""

    def spread(self, role: str, rank: int, *parameters: Array) -> list[Array]:
        axis = getattr(self, f"{role}quantization_axis")
        return [_along(each, axis, rank) for each in parameters]

    def reals(self, role: str, stored: Array, scales: Array, zero_points: Array) -> Any:
        scales, zero_points = self.spread(role, stored.ndim, scales, zero_points)
        return (stored - zero_points.astype(np.float64)) * scales

    def stored(self, role: str, reals: Array, scales: Array, zero_points: Array) -> Any:
        scales, zero_points = self.spread(role, reals.ndim, scales, zero_points)
        limits = (getattr(self, f"{role}quantization_{end}_val") for end in ("min", "max"))
        return np.clip(np.floor(reals / scales.astype(np.float64) + 0.5) + zero_points, *limits)


class Typed(Op):
    Tout: Element | None = None

    def result_element(self) -> Element:
        return self.Tout or self.result.element


class _OneTensor(UniformOp):
    quantization_axis: int = -1
    quantization_min_val: int = -128
    quantization_max_val: int = 127


class _OutputParameters(Op):
    output_scales: Value
    output_zero_points: Value


class _Output(UniformOp, _OutputParameters):
    output_quantization_axis: int = -1
    output_quantization_min_val: int = -128
    output_quantization_max_val: int = 127


class _Input(Op):
    input: Value
    scales: Value
    zero_points: Value


class UniformQuantize(Typed, _OneTensor, _Input, name="tf.UniformQuantize"):
    def compute(self, input: Array, scales: Array, zero_points: Array) -> Any:
        return self.stored("", input, scales, zero_points)


class UniformDequantize(Typed, _OneTensor, _Input, name="tf.UniformDequantize"):
    def compute(self, input: Array, scales: Array, zero_points: Array) -> Any:
        return self.reals("", input, scales, zero_points)


class UniformRequantize(Typed, _Output, _Input, name="tf.UniformRequantize"):
    input_quantization_axis: int = -1
    input_quantization_min_val: int = -128
    input_quantization_max_val: int = 127

    def compute(self, input: Array, scales: Array, zero_points: Array, *output: Array) -> Any:
        return self.stored("output_", self.reals("input_", input, scales, zero_points), *output)


class _TwoInputs(Op):
    lhs: Value
    rhs: Value
    lhs_scales: Value
    lhs_zero_points: Value
    rhs_scales: Value
    rhs_zero_points: Value


class UniformBinary(_Output, _TwoInputs):
    lhs_quantization_axis: int = -1
    lhs_quantization_min_val: int = -128
    lhs_quantization_max_val: int = 127
    rhs_quantization_axis: int = -1
    rhs_quantization_min_val: int = -128
    rhs_quantization_max_val: int = 127

    def combine(self, lhs: Array, rhs: Array) -> Any:
        raise NotImplementedError

    def compute(self, lhs: Array, rhs: Array, *parameters: Array) -> Any:
        lhs = self.reals("lhs_", lhs, *parameters[:2])
        rhs = self.reals("rhs_", rhs, *parameters[2:4])
        return self.stored("output_", self.combine(lhs, rhs), *parameters[4:])


class UniformQuantizedAdd(UniformBinary, name="tf.UniformQuantizedAdd"):
    def result_shape(self) -> MaybeDims | None:
        return broadcast(self.lhs.shape, self.rhs.shape)

    def combine(self, lhs: Array, rhs: Array) -> Any:
        return lhs + rhs


class _Clipped(Op):
    operand: Value
    min: Value
    max: Value
    scales: Value
    zero_points: Value


class UniformQuantizedClipByValue(_OneTensor, _Clipped, name="tf.UniformQuantizedClipByValue"):
    def compute(self, operand: Array, low: Array, high: Array, *parameters: Array) -> Any:
        return np.clip(operand, *self.spread("", operand.ndim, low, high))


class UniformContraction(Typed, UniformBinary, WideContraction):
    def combine(self, lhs: Array, rhs: Array) -> Any:
        return self.product(lhs, rhs)


class UniformQuantizedDot(UniformContraction, name="tf.UniformQuantizedDot"):
    def as_stablehlo(self, lhs: Value, rhs: Value) -> Op:
        from tensorkiln.dialects import stablehlo

        numbers = DotDimensions(lhs_contracting_dimensions=(1,), rhs_contracting_dimensions=(0,))
        return stablehlo.DotGeneral(lhs, rhs, numbers)


class UniformQuantizedConvolution(UniformContraction, name="tf.UniformQuantizedConvolution"):
    """Without `dimension_numbers`, channels come first in the input, the kernel and the result."""

    padding: Padding = Padding.VALID
    window_strides: tuple[int, ...] = ()
    explicit_padding: tuple[int, ...] = ()
    lhs_dilation: tuple[int, ...] = ()
    rhs_dilation: tuple[int, ...] = ()
    batch_group_count: int = 1
    feature_group_count: int = 1
    dimension_numbers: str | bytes = ""
    message = "UniformConvolutionDimensionNumbers"

    def as_stablehlo(self, lhs: Value, rhs: Value) -> Op:
        from tensorkiln.dialects import stablehlo

        space = [*map(str, range(rhs.rank - 2))]
        numbers = ConvDimensions.of_layouts([*"bf", *space], [*"oi", *space], [*"bf", *space])
        if self.dimension_numbers:
            numbers = parsed(ConvDimensions, self.message, self.dimension_numbers)
        ones = (1,) * len(space)
        strides, spreads = self.window_strides or ones, self.lhs_dilation or ones
        taps = [rhs.dim(axis) for axis in numbers.kernel_spatial_dimensions]
        explicit = list(zip(self.explicit_padding[::2], self.explicit_padding[1::2]))
        window = Window(taps, strides, self.padding, self.rhs_dilation, explicit)
        # Where a dimension is dynamic, so is the result's, whatever the padding.
        sizes = (lhs.shape[axis] or 1 for axis in numbers.input_spatial_dimensions)
        pads = window.pads([(size - 1) * spread + 1 for size, spread in zip(sizes, spreads)])
        return stablehlo.Convolution(
            lhs,
            rhs,
            numbers,
            window_strides=strides,
            lhs_dilation=spreads,
            rhs_dilation=window.dilations,
            feature_group_count=self.feature_group_count,
            batch_group_count=self.batch_group_count,
            padding=np.array(pads),
        )


class CustomAggregator(Op, name="tf.CustomAggregator"):
    """Its input, that input's extremes, and a histogram whose bins' width is a power of two."""

    input: Value
    id: str
    calibration_method: int = 0
    num_bins: int = 0
    min_percentile: float = 0.0
    max_percentile: float = 0.0
    foldable = False

    def infer(self) -> list[Tensor]:
        return [
            self.input.tensor,
            Tensor((), F32),
            Tensor((), F32),
            Tensor([self.num_bins], ir.I64),
        ]

    def compute(self, input: Array) -> Any:
        low, high = input.min(initial=np.inf), input.max(initial=-np.inf)
        if not (self.num_bins and 0 < high - low < np.inf):
            return input, low, high, np.zeros(self.num_bins)
        width = 2.0 ** math.ceil(math.log2((high - low) / self.num_bins))
        bins = np.floor(input.ravel() / width - math.floor(low / width)).astype(np.intp)
        return input, low, high, np.bincount(bins.clip(0, self.num_bins - 1), None, self.num_bins)

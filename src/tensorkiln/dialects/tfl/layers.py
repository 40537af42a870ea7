"""The layers that have weights: convolutions and matmuls."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common import windows
from tensorkiln.dialects.common.shapes import check_equal, divided, product
from tensorkiln.dialects.common.windows import Padding as Padding
from tensorkiln.dialects.common.windows import Window
from tensorkiln.dialects.tfl.base import (
    Activation,
    TflOp,
    is_per_channel,
    quantized_element,
    stored,
)
from tensorkiln.dialects.tfl.kernel import REALS, Kernel
from tensorkiln.dialects.tfl.storage import SparseConst
from tensorkiln.dialects.tfl.traits import ANY_SCALE, Weighted
from tensorkiln.ir import (
    F32,
    I2,
    I4,
    I8,
    I16,
    I32,
    I64,
    Array,
    Element,
    MaybeDims,
    Quantized,
    Value,
    const,
    described_dims,
)


def states_bias_type(op: TflOp) -> bool:
    """Returns whether a 16×8 kernel is given its accumulator type. The default is float32."""
    return stored(op.result) is I16 and op.attributes.get("quantized_bias_type", F32) is not F32


class Linear(TflOp):
    """`activation(product(input, filter) + bias)`, with a bias for each last-axis channel."""

    input: Value
    filter: Value
    bias: Value | None = None
    fused_activation_function: Activation = Activation.NONE

    def product(self, input: Array, filter: Array) -> Any:
        raise NotImplementedError

    def compute(self, input: Array, filter: Array, bias: Array | None) -> Any:
        product = self.product(input, filter)
        return self.fused_activation_function(product if bias is None else product + bias)

    @property
    def is_hybrid(self) -> bool:
        """Returns whether integer weights meet a float input."""
        return self.input.element.is_float and stored(self.filter).is_integer


class FullyConnected(
    Linear, name="tfl.fully_connected", quant=Weighted("filter", axis=0, bias="bias")
):
    """`input @ filter.T`, reading `input` as rows of the filter's depth."""

    keep_num_dims: bool = False
    weights_format: str = "DEFAULT"
    asymmetric_quantize_inputs: bool = False
    kernel = Kernel(
        ["1.5", "1.10", "1.14", "1.14", "2.0", "2.1", "2.3"]  # noqa: RUF005
        + ["2.3", "2.3", "2.11", "2.15", "2.17", "2.18", "2.21"],
        types=REALS,
        inexact={"f16"},
    )
    versions = {"i8": 4, "i16": 7}

    def result_shape(self) -> MaybeDims:
        units, depth = self.filter.shape
        if self.keep_num_dims:
            check_equal(self.input.shape[-1], depth, "the depths of input and filter")
            return (*self.input.dims[:-1], units)
        dims = self.input.dims_or_unknown(1)
        if depth and dims[-1:] == (depth,):
            return product(dims[:-1]), units
        return divided(product(dims), depth) if depth else None, units

    def product(self, input: Array, filter: Array) -> Any:
        if self.weights_format != "DEFAULT":
            raise NotImplementedError
        rows = input.reshape(-1, filter.shape[1]) @ filter.T
        return rows.reshape(*input.shape[:-1], len(filter)) if self.keep_num_dims else rows

    def features(self) -> dict[int, bool]:
        hybrid, weights = self.is_hybrid, stored(self.filter)
        return {
            2: self.weights_format != "DEFAULT",
            3: hybrid,
            5: self.keep_num_dims,
            8: isinstance(self.filter.op, SparseConst),
            9: hybrid and self.asymmetric_quantize_inputs,
            10: weights is I4,
            11: states_bias_type(self),
            12: hybrid and is_per_channel(self.filter),
            13: weights is I4 and stored(self.input) is I16,
            14: weights is I2,
        }


class Convolution(Linear):
    """A convolution over height and width, which are axes 1 and 2 of input and filter alike."""

    padding: Padding = Padding.VALID
    stride_h: int = 1
    stride_w: int = 1
    dilation_h_factor: int = 1
    dilation_w_factor: int = 1

    @property
    def window(self) -> Window:
        return self.window_of((self.filter.dim(1), self.filter.dim(2)))

    def window_of(self, sizes: tuple[int, ...]) -> Window:
        dilations = self.dilation_h_factor, self.dilation_w_factor
        return Window(sizes, (self.stride_h, self.stride_w), self.padding, dilations)

    def shape_with_channels(self, channels: int | None) -> MaybeDims:
        batch, height, width, _ = self.input.dims_or_unknown(4)
        return (batch, *self.window.output_sizes((height, width)), channels)

    def written_operands(self) -> list[Value | None]:
        return [self.input, self.filter, self.bias or self._zero_bias()]

    def _zero_bias(self) -> Value:
        trait, element = self.quant, self.input.element
        assert isinstance(trait, Weighted) and trait.axis is not None
        if isinstance(element, Quantized) and (weights := quantized_element(self.filter)):
            storage = I64 if element.storage is I16 else I32
            scales = element.scales * weights.scales
            element = Quantized(storage, scales, axis=0 if scales.ndim else None)
        return const(np.zeros(self.filter.dim(trait.axis)), element)


class Conv2D(Convolution, name="tfl.conv_2d", quant=Weighted("filter", 0, "bias")):
    """The filter is OHWI. If it is shallower than the input, the channels form groups."""

    kernel = Kernel(
        ["1.5", "1.14", "1.14", "2.3", "2.4", "2.9", "2.12", "2.15"], types=REALS, inexact={"f16"}
    )
    versions = {"i8": 3, "i16": 4}

    def result_shape(self) -> MaybeDims:
        return self.shape_with_channels(self.filter.shape[0])

    def product(self, input: Array, filter: Array) -> Any:
        window = self.window_of(filter.shape[1:3])
        return windows.convolve(input, np.moveaxis(filter, 0, -1), window)

    def features(self) -> dict[int, bool]:
        depths = {(x.tensor.shape or [None])[-1] for x in (self.input, self.filter)}
        return {
            2: self.is_hybrid,
            5: self.is_hybrid and is_per_channel(self.filter),
            6: len(depths - {None}) > 1,
            7: stored(self.filter) is I4,
            8: states_bias_type(self),
        }


class DepthwiseConv2D(
    Convolution, name="tfl.depthwise_conv_2d", quant=Weighted("filter", 3, "bias")
):
    """The filter is [1, H, W, channels · multiplier]."""

    depth_multiplier: int = 1
    kernel = Kernel(
        ["1.5", "1.12", "1.14", "2.2", "2.3", "2.5", "2.14"], types=REALS, inexact={"f16"}
    )
    versions = {"i8": 3, "i16": 5}

    def result_shape(self) -> MaybeDims:
        return self.shape_with_channels(self.filter.shape[3])

    def product(self, input: Array, filter: Array) -> Any:
        return windows.convolve_depthwise(input, filter[0], self.window_of(filter.shape[1:3]))

    def features(self) -> dict[int, bool]:
        return {
            2: (self.dilation_h_factor, self.dilation_w_factor) != (1, 1),
            4: self.is_hybrid,
            6: self.is_hybrid and is_per_channel(self.filter),
            7: stored(self.filter) is I4,
        }


class Volumetric(TflOp):
    """A convolution over depth, height and width, which are the filter's first three axes."""

    padding: Padding = Padding.VALID
    stride_d: int = 1
    stride_h: int = 1
    stride_w: int = 1
    dilation_d_factor: int = 1
    dilation_h_factor: int = 1
    dilation_w_factor: int = 1

    @property
    def window(self) -> Window:
        strides = self.stride_d, self.stride_h, self.stride_w
        dilations = self.dilation_d_factor, self.dilation_h_factor, self.dilation_w_factor
        return Window(self.inputs[1].static_shape[:3], strides, self.padding, dilations)


class Conv3D(Volumetric, Linear, name="tfl.conv_3d"):
    """The filter is DHWIO."""

    kernel = Kernel(["2.5"], types={"f32"})

    def result_shape(self) -> MaybeDims:
        shape = self.input.dims
        return (shape[0], *self.window.output_sizes(shape[1:4]), self.filter.shape[4])

    def product(self, input: Array, filter: Array) -> Any:
        return windows.convolve(input, filter, self.window)


class Transposed(TflOp):
    """The adjoint of a convolution from `output_shape`, then bias and activation."""

    output_shape: Value
    filter: Value
    input: Value
    bias: Value | None = None
    fused_activation_function: Activation = Activation.NONE

    def result_element(self) -> Element:
        return self.input.element

    def written_operands(self) -> list[Value | None]:
        """Leaves out a missing bias: kernels from before the bias take exactly three operands."""
        return self.operands if self.bias else self.operands[:3]

    def product(self, input: Array, filter: Array, sizes: list[int]) -> Any:
        raise NotImplementedError

    def compute(self, shape: Array, filter: Array, input: Array, bias: Array | None) -> Any:
        product = self.product(input, filter, shape[1:-1].tolist())
        return self.fused_activation_function(product if bias is None else product + bias)


class Conv3DTranspose(Volumetric, Transposed, name="tfl.conv_3d_transpose"):
    """The filter is DHWOI, where O counts the channels of this op's result."""

    kernel = Kernel(["2.6"], types={"f32"}, operand=2, int32=["output_shape"])

    def result_shape(self) -> MaybeDims:
        return (*described_dims(self.output_shape)[:4], self.filter.shape[3])

    def product(self, input: Array, filter: Array, sizes: list[int]) -> Any:
        return windows.convolve_transposed(input, filter, self.window, sizes)


class TransposeConv(Transposed, name="tfl.transpose_conv", quant=Weighted("filter", 0, "bias")):
    """The filter is OHWI, where O counts the channels of this op's result."""

    padding: Padding = Padding.VALID
    stride_h: int = 1
    stride_w: int = 1
    kernel = Kernel(
        ["1.9", "2.2", "2.3", "2.13", "2.15"], types=REALS, operand=2, int32=["output_shape"]
    )
    versions = {"i8": 2}

    def result_shape(self) -> MaybeDims:
        return (*described_dims(self.output_shape)[:3], self.filter.shape[0])

    def product(self, input: Array, filter: Array, sizes: list[int]) -> Any:
        window = Window(filter.shape[1:3], (self.stride_h, self.stride_w), self.padding)
        return windows.convolve_transposed(input, np.moveaxis(filter, 0, 2), window, sizes)

    def features(self) -> dict[int, bool]:
        return {
            2: stored(self.filter) is I8,
            3: self.bias is not None,
            4: self.fused_activation_function is not Activation.NONE,
            5: states_bias_type(self),
        }


class BatchMatMul(TflOp, common.BatchMatMul, name="tfl.batch_matmul", quant=ANY_SCALE):
    asymmetric_quantize_inputs: bool = False
    kernel = Kernel(
        ["2.3", "2.3", "2.4", "2.5"],
        types={"f32", "qi8", "qi16"},
        inexact={"i8", "i16", "f16"},
        ranks=(2, 5),
        delegated_rank=6,
    )
    versions = {"i8": 2, "i16": 3}

    def features(self) -> dict[int, bool]:
        return {
            4: self.x.element.is_float and stored(self.y) is I8 and self.asymmetric_quantize_inputs
        }

"""Matmuls, convolution, batch normalization and Fourier transforms."""

from __future__ import annotations

import math
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.dialects.common.shapes import check_equal, divided
from tensorkiln.dialects.common.windows import Padding, Window, convolve
from tensorkiln.dialects.stablehlo.base import (
    OnReals,
    Stated,
    check_axes,
    or_ones,
    others,
    pairs_of,
)
from tensorkiln.dialects.stablehlo.layout import padded, padded_size
from tensorkiln.ir import Array, Element, MaybeDims, Op, Tensor, Value
from tensorkiln.ir.dimension_numbers import ConvDimensions, DotDimensions


class Product(OnReals, Stated):
    """A contraction, accumulated in the result's type. By default that is the type of `lhs`."""

    lhs: Value
    rhs: Value

    def result_element(self) -> Element:
        return self.result.element if self.results else self.lhs.element

    def widened(self, x: Array) -> Array:
        dtype = self.result.dtype
        is_wider = self.result.element.is_integer or x.dtype.kind != "f"
        return x.astype(dtype if is_wider else np.promote_types(x.dtype, np.float32), copy=False)


class Roles(NamedTuple):
    """The axes of one operand of a contraction."""

    batch: list[int]
    free: list[int]
    summed: list[int]


class DotGeneral(Product, name="stablehlo.dot_general"):
    """The result's axes are the batch axes, then the free axes of `lhs`, then those of `rhs`."""

    dot_dimension_numbers: DotDimensions

    @property
    def roles(self) -> list[Roles]:
        """Returns the roles of the axes of `lhs`, then of `rhs`."""
        n = self.dot_dimension_numbers
        sides = (
            (self.lhs, n.lhs_batching_dimensions, n.lhs_contracting_dimensions),
            (self.rhs, n.rhs_batching_dimensions, n.rhs_contracting_dimensions),
        )
        return [
            Roles([*batch], others(x.rank, batch, summed), [*summed]) for x, batch, summed in sides
        ]

    def result_shape(self) -> MaybeDims:
        (batch, rows, depth), (rhs_batch, columns, rhs_depth) = self.roles
        lhs, rhs = self.lhs.dims, self.rhs.dims
        check_axes(len(lhs), batch, depth)
        check_axes(len(rhs), rhs_batch, rhs_depth)
        for a, b in zip(batch + depth, rhs_batch + rhs_depth, strict=True):
            check_equal(lhs[a], rhs[b], "the paired sizes")
        return (*(lhs[axis] for axis in batch + rows), *(rhs[axis] for axis in columns))

    def compute(self, lhs: Array, rhs: Array) -> Any:
        matrices, shape = [], list[int]()
        for x, roles in zip((lhs, rhs), self.roles):
            sizes = [[x.shape[axis] for axis in axes] for axes in roles]
            ordered = self.widened(x).transpose([axis for axes in roles for axis in axes])
            matrices.append(ordered.reshape(*map(math.prod, sizes)))
            shape = (shape or sizes[0]) + sizes[1]
        return (matrices[0] @ matrices[1].mT).reshape(shape)


class Dot(DotGeneral, name="stablehlo.dot"):
    """The older form, for vectors and matrices."""

    dot_dimension_numbers: DotDimensions = DotDimensions()

    @property
    def roles(self) -> list[Roles]:
        *rows, depth = range(self.lhs.rank)
        return [Roles([], rows, [depth]), Roles([], list(range(1, self.rhs.rank)), [0])]


class Layouts(NamedTuple):
    """The permutations that would make the input NHWC, the kernel HWIO and the output NHWC."""

    input: list[int]
    kernel: list[int]
    output: list[int]


class Convolving(Product):
    """`lhs_dilation` spreads the input, as a transposed convolution does, before it is padded."""

    dimension_numbers: ConvDimensions
    window_strides: tuple[int, ...] | None = None
    lhs_dilation: tuple[int, ...] | None = None
    rhs_dilation: tuple[int, ...] | None = None
    window_reversal: tuple[bool, ...] | None = None
    feature_group_count: int = 1
    batch_group_count: int = 1

    @property
    def layouts(self) -> Layouts:
        n = self.dimension_numbers
        kernel_features = n.kernel_input_feature_dimension, n.kernel_output_feature_dimension
        return Layouts(
            [n.input_batch_dimension, *n.input_spatial_dimensions, n.input_feature_dimension],
            [*n.kernel_spatial_dimensions, *kernel_features],
            [n.output_batch_dimension, *n.output_spatial_dimensions, n.output_feature_dimension],
        )

    @property
    def spatial_rank(self) -> int:
        return len(self.dimension_numbers.input_spatial_dimensions)

    @property
    def gaps(self) -> list[int]:
        return [step - 1 for step in or_ones(self.lhs_dilation, self.spatial_rank)]

    @property
    def reversed_axes(self) -> tuple[int, ...]:
        """Returns the spatial axes along which the kernel is reversed."""
        return tuple(axis for axis, flag in enumerate(self.window_reversal or ()) if flag)

    def window(self, sizes: Any) -> Window:
        """Returns the window over the padded input, with a first axis of size 1."""
        strides, dilations = (
            (1, *or_ones(x, self.spatial_rank)) for x in (self.window_strides, self.rhs_dilation)
        )
        return Window((1, *sizes), strides, Padding.VALID, dilations)

    def convolve(self, lhs: Array, rhs: Array, edges: list[tuple[int, int]]) -> Array:
        to_input, to_kernel, to_output = self.layouts
        x = self.widened(lhs).transpose(to_input)
        x = padded(x, 0, [(0, 0), *edges, (0, 0)], [0, *self.gaps, 0])
        x = np.concatenate(np.split(x, self.batch_group_count), -1)[:, None]
        kernel = np.flip(self.widened(rhs).transpose(to_kernel), self.reversed_axes)
        result = convolve(x, kernel[None], self.window(kernel.shape[:-2]))
        return np.transpose(result[:, 0], np.argsort(to_output))


class Convolution(Convolving, name="stablehlo.convolution"):
    padding: Array | None = None

    @property
    def edges(self) -> list[tuple[int, int]]:
        return pairs_of(self.padding, self.spatial_rank)

    def result_shape(self) -> MaybeDims:
        to_input, to_kernel, to_output = self.layouts
        batch, *sizes, channels = (self.lhs.dims[axis] for axis in to_input)
        *taps, depth, filters = (self.rhs.shape[axis] for axis in to_kernel)
        check_equal(divided(channels, self.feature_group_count), depth, "a group's channels")
        outputs: MaybeDims = (None,) * len(sizes)
        if None not in taps:
            spread = (
                padded_size(n, *ends, gap) for n, ends, gap in zip(sizes, self.edges, self.gaps)
            )
            outputs = self.window(taps).output_sizes((1, *spread))[1:]
        shape = (divided(batch, self.batch_group_count), *outputs, filters)
        return tuple(shape[axis] for axis in np.argsort(to_output))

    def compute(self, lhs: Array, rhs: Array) -> Any:
        return self.convolve(lhs, rhs, self.edges)


class DynamicConv(Convolving, name="stablehlo.dynamic_conv"):
    padding: Value  # type: ignore[misc]  # It is only ever built from generic parts.

    def compute(self, lhs: Array, rhs: Array, padding: Array) -> Any:
        return self.convolve(lhs, rhs, pairs_of(padding, self.spatial_rank))


class BatchNorm(Op):
    input: Value
    scale: Value
    offset: Value
    epsilon: float
    feature_index: int

    def normalized(self, x: Array, *parameters: Array) -> Any:
        spread = (-1, *[1] * (x.ndim - self.feature_index - 1))
        scale, offset, mean, variance = (each.reshape(spread) for each in parameters)
        return (x - mean) / np.sqrt(variance + float(self.epsilon)) * scale + offset


class BatchNormInference(BatchNorm, name="stablehlo.batch_norm_inference"):
    mean: Value
    variance: Value

    def compute(self, input: Array, *parameters: Array) -> Any:
        return self.normalized(input, *parameters)


class BatchNormTraining(BatchNorm, name="stablehlo.batch_norm_training"):
    """It also gives the mean and variance. PyTorch writes layer normalization with it."""

    def infer(self) -> list[Tensor]:
        return [self.input.tensor, self.scale.tensor, self.scale.tensor]

    def compute(self, input: Array, scale: Array, offset: Array) -> Any:
        axes = tuple(others(input.ndim, [self.feature_index]))
        moments = input.mean(axes, np.float64), input.var(axes, np.float64)
        return self.normalized(input, scale, offset, *moments), *moments


class FftType(StrEnum):
    FFT = "FFT"
    IFFT = "IFFT"
    RFFT = "RFFT"
    IRFFT = "IRFFT"


class Fft(Stated, name="stablehlo.fft"):
    """A Fourier transform over as many last axes as `fft_length` has entries."""

    input: Value
    fft_type: FftType
    fft_length: tuple[int, ...]

    def compute(self, input: Array) -> Any:
        transform = getattr(np.fft, f"{self.fft_type.lower()}n")
        return transform(input, self.fft_length, range(-len(self.fft_length), 0))

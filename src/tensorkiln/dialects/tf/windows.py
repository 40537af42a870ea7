"""Convolutions and pools, with channels last or first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from tensorkiln.dialects.common import windows as kernels
from tensorkiln.dialects.common.shapes import check_equal
from tensorkiln.dialects.common.windows import Padding as Padding
from tensorkiln.dialects.common.windows import Window
from tensorkiln.ir import (
    Array,
    Element,
    MaybeDim,
    Op,
    Value,
    described_dims,
    shape_size,
)

_T = TypeVar("_T")
_Sizes = Sequence[MaybeDim]


class Formatted(Op):
    """An op whose `data_format` attribute may put the channels on axis 1."""

    shape_operand = ""  # The operand that holds an image's shape, if one does.
    returns_image = True

    @property
    def image_operands(self) -> list[str]:
        """Returns the names of the operands that are laid out as `data_format` says."""
        names = {"input", "value", "x", "output", "out_backprop"} - {self.shape_operand}
        return [name for name in self.fields.operands if name in names]

    @property
    def channels_first(self) -> bool:
        return str(self.attributes.get("data_format", "")).startswith("NC")

    def channels_last(self, items: Sequence[_T]) -> tuple[_T, ...]:
        """Reorders one item for each axis from this op's layout to NHWC."""
        return (items[0], *items[2:], items[1]) if self.channels_first else tuple(items)

    def own_order(self, items: Sequence[_T]) -> tuple[_T, ...]:
        return (items[0], items[-1], *items[1:-1]) if self.channels_first else tuple(items)

    def to_channels_last(self, x: Array) -> Array:
        return np.moveaxis(x, 1, -1) if self.channels_first else x

    def to_own_order(self, x: Array) -> Array:
        return np.moveaxis(x, -1, 1) if self.channels_first else x


class Windowed(Formatted):
    """Its list attributes have an entry for each axis, batch and channels included."""

    def spatial(self, items: Sequence[_T]) -> tuple[_T, ...]:
        return self.channels_last(items)[1:-1]

    def window_of(self, sizes: Sequence[int]) -> Window:
        given = self.attributes
        pads = given.get("explicit_paddings")
        return Window(
            sizes,
            self.spatial(given["strides"]),
            given["padding"],
            given.get("dilations") and self.spatial(given["dilations"]),
            self.spatial(list(zip(pads[::2], pads[1::2]))) if pads else (),
        )

    def windowed_shape(
        self, input: Value, sizes: Sequence[int | None], channels: MaybeDim
    ) -> _Sizes:
        batch, *space, _ = self.channels_last(input.dims_or_unknown(len(sizes) + 2))
        known = [size for size in sizes if size is not None]
        if len(known) < len(sizes):
            return self.own_order((batch, *[None] * len(sizes), channels))
        return self.own_order((batch, *self.window_of(known).output_sizes(tuple(space)), channels))


class Convolution(Windowed):
    """The filter is [*window, input channels of a group, output channels]."""

    input: Value
    filter: Value
    strides: tuple[int, ...]
    padding: Padding
    explicit_paddings: tuple[int, ...] | None = None
    data_format: str | None = None
    dilations: tuple[int, ...] | None = None

    @property
    def window(self) -> Window:
        return self.window_of([self.filter.dim(axis) for axis in range(self.filter.rank - 2)])

    def result_shape(self) -> _Sizes:
        return self.windowed_shape(self.input, self.filter.shape[:-2], self.filter.shape[-1])

    def compute(self, input: Array, filter: Array) -> Any:
        window = self.window_of(filter.shape[:-2])
        return self.to_own_order(kernels.convolve(self.to_channels_last(input), filter, window))


class Conv2D(Convolution, name="tf.Conv2D"): ...


class Conv3D(Convolution, name="tf.Conv3D"): ...


class DepthwiseConv2dNative(Convolution, name="tf.DepthwiseConv2dNative"):
    """The filter is [H, W, channels, multiplier]."""

    def result_shape(self) -> _Sizes:
        *sizes, channels, multiplier = self.filter.shape
        if (shape := self.input.tensor.shape) is not None:
            check_equal(self.channels_last(shape)[-1], channels, "the depths of input and filter")
        return self.windowed_shape(self.input, sizes, shape_size((channels, multiplier)))

    def compute(self, input: Array, filter: Array) -> Any:
        window, kernel = self.window_of(filter.shape[:2]), filter.reshape(*filter.shape[:2], -1)
        result = kernels.convolve_depthwise(self.to_channels_last(input), kernel, window)
        return self.to_own_order(result)


class Backprop(Windowed):
    """The adjoint of the convolution that takes `input_sizes` to `out_backprop`'s shape."""

    input_sizes: Value
    filter: Value
    out_backprop: Value
    strides: tuple[int, ...]
    padding: Padding
    explicit_paddings: tuple[int, ...] | None = None
    data_format: str | None = None
    dilations: tuple[int, ...] | None = None
    shape_operand = "input_sizes"

    def result_element(self) -> Element:
        return self.out_backprop.element


class TransposedConvolution(Backprop):
    """The adjoint of a convolution that is not depthwise."""

    @property
    def window(self) -> Window:
        return self.window_of(self.filter.static_shape[:-2])

    def result_shape(self) -> _Sizes:
        sizes = described_dims(self.input_sizes)
        batch = (self.out_backprop.tensor.shape or (None,))[0]
        if len(sizes) < len(self.strides):  # Only the spatial sizes are given.
            return self.own_order((batch, *sizes, self.filter.shape[-2]))
        return (sizes[0] if batch is None else batch, *sizes[1:])

    def compute(self, input_sizes: Array, filter: Array, out_backprop: Array) -> Any:
        sizes, groups = input_sizes.tolist(), 1
        if len(sizes) == filter.ndim:
            _, *sizes, channels = self.channels_last(sizes)
            groups = channels // filter.shape[-2]
        window, x = self.window_of(filter.shape[:-2]), self.to_channels_last(out_backprop)
        parts = zip(np.split(x, groups, -1), np.split(filter, groups, -1))
        results = [kernels.convolve_transposed(*part, window, sizes) for part in parts]
        return self.to_own_order(np.concatenate(results, -1))


class Conv2DBackpropInput(TransposedConvolution, name="tf.Conv2DBackpropInput"): ...


class Conv3DBackpropInputV2(TransposedConvolution, name="tf.Conv3DBackpropInputV2"): ...


class Pool(Windowed):
    input: Value
    ksize: tuple[int, ...]
    strides: tuple[int, ...]
    padding: Padding
    explicit_paddings: tuple[int, ...] | None = None
    data_format: str | None = None

    @property
    def window(self) -> Window:
        for sizes in (self.ksize, self.strides):
            batch, *_, channels = self.channels_last(sizes)
            if (batch, channels) != (1, 1):
                raise ValueError("pooling across the batch or the channels is not supported")
        return self.window_of(self.spatial(self.ksize))

    def result_shape(self) -> _Sizes:
        channels = self.channels_last(self.input.tensor.shape or (None,) * len(self.ksize))[-1]
        return self.windowed_shape(self.input, self.window.sizes, channels)


class MaxPool(Pool, name="tf.MaxPool"):
    def compute(self, input: Array) -> Any:
        return self.to_own_order(kernels.max_pool(self.to_channels_last(input), self.window))


class AvgPool(Pool, name="tf.AvgPool"):
    def compute(self, input: Array) -> Any:
        return self.to_own_order(kernels.average_pool(self.to_channels_last(input), self.window))


class MaxPoolV2(Op, name="tf.MaxPoolV2"):
    input: Value
    ksize: Value
    strides: Value
    padding: Padding
    data_format: str | None = None

    def as_max_pool(self, ksize: Array, strides: Array) -> MaxPool:
        window = tuple(ksize.tolist()), tuple(strides.tolist())
        return MaxPool(self.input, *window, self.padding, data_format=self.data_format)

    def result_shape(self) -> _Sizes:
        return self.as_max_pool(self.ksize.array, self.strides.array).result.shape

    def compute(self, input: Array, ksize: Array, strides: Array) -> Any:
        return self.as_max_pool(ksize, strides).compute(input)

"""The gradients of convolutions and pools, other than the transposed convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects.common.windows import Padding, convolve_transposed
from tensorkiln.dialects.tf import windows
from tensorkiln.dialects.tf.patches import stacked_taps
from tensorkiln.ir import Array, Element, Op, Value, described_shape


class DepthwiseConv2dNativeBackpropInput(
    windows.Backprop, name="tf.DepthwiseConv2dNativeBackpropInput"
):
    """The adjoint of the depthwise convolution from `input_sizes`."""

    def result_shape(self) -> ir.Shape:
        return described_shape(self.input_sizes)

    def compute(self, input_sizes: Array, filter: Array, out_backprop: Array) -> Any:
        window, sizes = self.window_of(filter.shape[:2]), self.spatial(input_sizes.tolist())
        groups = np.split(self.to_channels_last(out_backprop), filter.shape[2], -1)
        parts = zip(groups, np.split(filter, filter.shape[2], 2))
        channels = [convolve_transposed(*part, window, sizes) for part in parts]
        return self.to_own_order(np.concatenate(channels, -1))


class FilterGradient(windows.Windowed):
    """Correlates a convolution's input with its result's gradient, within each group."""

    input: Value
    filter_sizes: Value
    out_backprop: Value
    strides: tuple[int, ...]
    padding: Padding
    explicit_paddings: tuple[int, ...] | None = None
    data_format: str | None = None
    dilations: tuple[int, ...] | None = None
    is_depthwise = False
    returns_image = False

    def result_shape(self) -> ir.Shape:
        return described_shape(self.filter_sizes)

    def compute(self, input: Array, filter_sizes: Array, out_backprop: Array) -> Any:
        *taps, depth, _ = sizes = filter_sizes.tolist()
        x, dy = self.to_channels_last(input), self.to_channels_last(out_backprop)
        groups = depth if self.is_depthwise else x.shape[-1] // depth
        window = self.window_of(taps)

        def grouped(images: Array) -> Array:
            return images.reshape(-1, groups, images.shape[-1] // groups).swapaxes(0, 1)

        each = [grouped(view).mT @ grouped(dy) for _, view in window.taps(window.pad(x))]
        return np.swapaxes(each, 1, 2).reshape(sizes)


class Conv2DBackpropFilter(FilterGradient, name="tf.Conv2DBackpropFilter"): ...


class Conv3DBackpropFilterV2(FilterGradient, name="tf.Conv3DBackpropFilterV2"): ...


class DepthwiseConv2dNativeBackpropFilter(
    FilterGradient, name="tf.DepthwiseConv2dNativeBackpropFilter"
):
    is_depthwise = True


class _OfAverage(Op):
    input: Value
    out_backprop: Value


class _OfMaximum(Op):
    input: Value
    output: Value
    out_backprop: Value


class PoolGradient(windows.Pool):
    def scattered(self, taps: Array, sizes: Sequence[int]) -> Array:
        """Adds [batch, *positions, taps, channels] to the pixels that each tap meets."""
        window = self.window
        padded = window.pad(np.zeros((len(taps), *sizes, taps.shape[-1])))
        for tap, (_, view) in enumerate(window.taps(padded)):
            view += taps[..., tap, :]
        inside = (slice(at, at + size) for size, (at, _) in zip(sizes, window.pads(sizes)))
        return self.to_own_order(padded[:, *inside])


class MaxPoolGrad(PoolGradient, _OfMaximum, name="tf.MaxPoolGrad"):
    """Gives each window's gradient to the first of its maxima."""

    def result_shape(self) -> ir.Shape:
        return self.input.shape

    def compute(self, input: Array, output: Array, out_backprop: Array) -> Any:
        x, dy = self.to_channels_last(input), self.to_channels_last(out_backprop)
        taps = stacked_taps(x, self.window, -np.inf)
        is_best = taps.argmax(-2, keepdims=True) == np.arange(taps.shape[-2])[:, None]
        return self.scattered(np.where(is_best, dy[..., None, :], 0), x.shape[1:-1])


class MaxPool3DGrad(MaxPoolGrad, name="tf.MaxPool3DGrad"): ...


class MaxPoolGradGrad(windows.Pool, _OfMaximum, name="tf.MaxPoolGradGrad"):
    """Picks from `out_backprop`, which has the input's shape, where the input has its maxima."""

    def compute(self, input: Array, output: Array, out_backprop: Array) -> Any:
        best = stacked_taps(self.to_channels_last(input), self.window, -np.inf).argmax(-2)
        taps = stacked_taps(self.to_channels_last(out_backprop), self.window, 0)
        return self.to_own_order(np.take_along_axis(taps, best[..., None, :], -2)[..., 0, :])


class AvgPoolGrad(PoolGradient, _OfAverage, name="tf.AvgPoolGrad"):
    """Shares each window's gradient among its pixels. `input` is the shape that was pooled."""

    shape_operand = "input"

    def result_shape(self) -> ir.Shape:
        return described_shape(self.input)

    def result_element(self) -> Element:
        return self.out_backprop.element

    def compute(self, input: Array, out_backprop: Array) -> Any:
        sizes = self.spatial(input.tolist())
        counts = stacked_taps(np.ones((1, *sizes, 1)), self.window, 0).sum(-2)
        shares = (self.to_channels_last(out_backprop) / counts)[..., None, :]
        return self.scattered(np.repeat(shares, math.prod(self.window.sizes), -2), sizes)


class AvgPool3DGrad(AvgPoolGrad, name="tf.AvgPool3DGrad"): ...

"""Sliding windows that no builtin has: volumes, patches, morphology."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkiln.dialects.common.neutral import finite_bounds_of
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.dialects.tf import windows
from tensorkiln.ir import I64, Array, Element, MaybeDim, Op, Tensor, Value, shape_size


class MaxPool3D(windows.MaxPool, name="tf.MaxPool3D"): ...


class AvgPool3D(windows.AvgPool, name="tf.AvgPool3D"): ...


def stacked_taps(x: Array, window: Window, padding_value: Any) -> Any:
    """Returns [batch, *positions, taps, channels]."""
    return np.stack([view for _, view in window.taps(window.pad(x, padding_value))], -2)


class MaxPoolWithArgmax(windows.Pool, name="tf.MaxPoolWithArgmax"):
    """A max pool that also gives each maximum's index in the flattened image, or batch."""

    Targmax: Element = I64
    include_batch_in_index: bool = False

    def infer(self) -> list[Tensor]:
        shape = self.result_shape()
        return [Tensor(shape, self.input.element), Tensor(shape, self.Targmax)]

    def compute(self, input: Array) -> Any:
        places = np.arange(input.size).reshape(input.shape)
        places = places if self.include_batch_in_index else places % math.prod(input.shape[1:])
        taps = stacked_taps(input.astype(np.float64), self.window, -np.inf)
        best = taps.argmax(-2, keepdims=True)
        found = taps, stacked_taps(places, self.window, 0)
        return [np.take_along_axis(each, best, -2)[..., 0, :] for each in found]


class Patches(Op):
    """Each window's elements, flattened into the last axis."""

    input: Value
    ksizes: tuple[int, ...]
    strides: tuple[int, ...]
    padding: Padding
    rates: tuple[int, ...] = ()

    @property
    def window(self) -> Window:
        return Window(self.ksizes[1:-1], self.strides[1:-1], self.padding, self.rates[1:-1])

    def result_shape(self) -> list[MaybeDim]:
        (batch, *space, channels), window = self.input.shape, self.window
        return [batch, *window.output_sizes(tuple(space)), shape_size((*window.sizes, channels))]

    def compute(self, input: Array) -> Any:
        taps = stacked_taps(input, self.window, 0)
        return taps.reshape(*taps.shape[:-2], taps.shape[-2] * taps.shape[-1])


class ExtractImagePatches(Patches, name="tf.ExtractImagePatches"): ...


class ExtractVolumePatches(Patches, name="tf.ExtractVolumePatches"): ...


class Dilation2D(Op, name="tf.Dilation2D"):
    """A depthwise convolution with max for its sums and + for its products."""

    input: Value
    filter: Value
    strides: tuple[int, ...]
    rates: tuple[int, ...]
    padding: Padding

    def window_of(self, sizes: tuple[int, ...]) -> Window:
        return Window(sizes[:2], self.strides[1:-1], self.padding, self.rates[1:-1])

    def result_shape(self) -> list[MaybeDim]:
        batch, *space, channels = self.input.shape
        window = self.window_of(self.filter.static_shape)
        return [batch, *window.output_sizes(tuple(space)), channels]

    def compute(self, input: Array, filter: Array) -> Any:
        taps = stacked_taps(input.astype(np.float64), self.window_of(filter.shape), -np.inf)
        least, _ = finite_bounds_of(input.dtype)
        return (taps + filter.reshape(taps.shape[-2:])).max(-2, initial=least)

"""Sliding windows in any number of dimensions, channels last: convolution and pooling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Any

import numpy as np

from tensorkiln.dialects.common.neutral import bounds_of
from tensorkiln.ir import Array, MaybeDim, MaybeDims

Pads = Sequence[tuple[int, int]]

MAX_TAPS = 1 << 20  # Each is an iteration of a Python loop.
FEW_CHANNELS = 16  # Below this, a matmul for each tap is too thin for BLAS; concatenate the taps.


class Padding(StrEnum):
    SAME = "SAME"
    VALID = "VALID"
    EXPLICIT = "EXPLICIT"


class Window:
    """A kernel's geometry over the spatial axes. `explicit` is read under EXPLICIT padding."""

    __slots__ = ("dilations", "explicit", "padding", "sizes", "strides")

    def __init__(
        self,
        sizes: Sequence[int],
        strides: Sequence[int],
        padding: Padding,
        dilations: Sequence[int] | None = None,
        explicit: Pads = (),
    ) -> None:
        self.sizes, self.strides = tuple(sizes), tuple(strides)
        self.dilations = tuple(dilations or [1] * len(sizes))
        self.padding = padding
        self.explicit = explicit if padding is Padding.EXPLICIT else [(0, 0)] * len(sizes)
        if min(*self.sizes, *self.strides, *self.dilations) < 1:
            raise ValueError("a window's sizes, strides and dilations must be positive")

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations)]

    def output_sizes(self, input_sizes: MaybeDims) -> MaybeDims:
        sizes: list[MaybeDim] = []
        axes = zip(input_sizes, self.spans, self.strides, self.explicit, strict=True)
        for size, span, stride, pads in axes:
            reach = 1 if self.padding is Padding.SAME else span - sum(pads)
            count = None if size is None else (size + (stride - reach)) // stride
            sizes.append(max(0, count) if isinstance(count, int) else count)
        return tuple(sizes)

    def pads(self, input_sizes: Sequence[int]) -> Pads:
        """Returns the padding before and after each axis. SAME puts an odd element after."""
        if self.padding is not Padding.SAME:
            return self.explicit
        axes = zip(input_sizes, self.spans, self.strides)
        totals = [max(0, span - ((size - 1) % stride + 1)) for size, span, stride in axes]
        return [(amount // 2, amount - amount // 2) for amount in totals]

    def taps(self, padded: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Yields each kernel position, with the view of the padded input that it meets."""
        if math.prod(self.sizes) > MAX_TAPS:
            raise ValueError(f"its window has more than {MAX_TAPS:,} positions")
        axes = list(zip(padded.shape[1:-1], self.spans, self.strides, self.dilations))
        for position in itertools.product(*map(range, self.sizes)):
            slices = [
                slice(tap * dilation, tap * dilation + max(0, size - span + 1), stride)
                for tap, (size, span, stride, dilation) in zip(position, axes)
            ]
            yield position, padded[:, *slices]

    def pad(self, x: Array, value: Any = 0) -> Array:
        pads = self.pads(x.shape[1:-1])
        if not any(map(any, pads)):
            return x
        return np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=value)


def convolve(x: Array, kernel: Array, window: Window) -> Any:
    """Convolves with a kernel of [*window, input channels of a group, output channels]."""
    groups, remainder = divmod(x.shape[-1], kernel.shape[-2])
    if remainder or not groups:
        raise ValueError(f"{x.shape[-1]} channels do not suit a filter of depth {kernel.shape[-2]}")
    if groups > 1 and kernel.shape[-2] == 1 and kernel.shape[-1] % groups == 0:
        return convolve_depthwise(x, kernel[..., 0, :], window)  # Far faster than group by group.
    if groups > 1:
        parts = zip(np.split(x, groups, -1), np.split(kernel, groups, -1))
        return np.concatenate([convolve(*part, window) for part in parts], -1)
    taps = list(window.taps(window.pad(x)))
    if x.shape[-1] < FEW_CHANNELS:
        patches = np.concatenate([view for _, view in taps], -1)
        return _contract(patches, kernel.reshape(-1, kernel.shape[-1]))
    return _accumulate(_contract(view, kernel[position]) for position, view in taps)


def convolve_depthwise(x: Array, kernel: Array, window: Window) -> Any:
    """Convolves each channel alone, with a kernel of [*window, channels · multiplier]."""
    if kernel.shape[-1] != x.shape[-1]:
        x = np.repeat(x, kernel.shape[-1] // x.shape[-1], -1)
    return _accumulate(view * kernel[position] for position, view in window.taps(window.pad(x)))


def convolve_transposed(x: Array, kernel: Array, window: Window, sizes: Sequence[int]) -> Any:
    """Computes the adjoint of a convolution from `sizes`. `kernel` is [*window, out, in]."""
    pads = window.pads(sizes)
    padded_sizes = [size + before + after for size, (before, after) in zip(sizes, pads)]
    padded = np.zeros((len(x), *padded_sizes, kernel.shape[-2]), x.dtype)
    for position, view in window.taps(padded):
        view += _contract(x, kernel[position].T)
    return padded[:, *(slice(before, before + size) for size, (before, _) in zip(sizes, pads))]


def max_pool(x: Array, window: Window) -> Any:
    least, _ = bounds_of(x.dtype)
    return _accumulate((view for _, view in window.taps(window.pad(x, least))), np.maximum)


def average_pool(x: Array, window: Window) -> Any:
    """Averages each window, not counting the padding."""

    def sums(array: Array) -> Any:
        return _accumulate(view for _, view in window.taps(window.pad(array)))

    return sums(x.astype(np.float64)) / sums(np.ones((1, *x.shape[1:-1], 1)))


def _contract(x: Array, matrix: Array) -> Any:
    """Multiplies in one BLAS call; `@` alone would make one for each row of the image."""
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], matrix.shape[-1])


def _accumulate(terms: Iterator[Array], combine: Any = np.add) -> Array:
    result = np.array(next(terms))
    for term in terms:
        combine(result, term, out=result)
    return result

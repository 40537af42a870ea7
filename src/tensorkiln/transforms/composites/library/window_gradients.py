"""The gradients of convolutions and pools, in any layout and with any padding."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.common.windows import Window
from tensorkiln.dialects.sizes import sizes_in, window_edges
from tensorkiln.ir import I32
from tensorkiln.rewrite import require
from tensorkiln.transforms.composites.library.gradients import scatter_add
from tensorkiln.transforms.composites.library.patches import patches_of
from tensorkiln.transforms.composites.library.registry import composite
from tensorkiln.transforms.formulas import spread

_T = TypeVar("_T")


class _Layout:
    """Reads the attributes of a windowed op, whose channels may come first or last."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self.attributes = attributes
        self.channels = 1 if (attributes["data_format"] or "").startswith("NC") else -1

    def spatial(self, items: Sequence[_T]) -> Sequence[_T]:
        return items[2:] if self.channels == 1 else items[1:-1]

    def window(self, sizes: Sequence[int]) -> Window:
        given = self.attributes
        pads = given["explicit_paddings"] or ()
        strides, dilations = (
            self.spatial(given["strides"]),
            self.spatial(given.get("dilations") or ()),
        )
        explicit = self.spatial(list(zip(pads[::2], pads[1::2])))
        return Window(sizes, strides, given["padding"], dilations, explicit)

    def pool_window(self) -> Window:
        sizes, strides = self.attributes["ksize"], self.attributes["strides"]
        is_spatial = all(each[0] == each[self.channels] == 1 for each in (sizes, strides))
        require(is_spatial, "it pools across the batch or the channels")
        return self.window(self.spatial(sizes))

    def to_channels_last(self, x: Expr) -> Expr:
        return b.move_axis(x, self.channels, -1)

    def to_own_order(self, x: Expr) -> Expr:
        return b.move_axis(x, -1, self.channels)


@composite("DepthwiseConv2dNativeBackpropInput")
def transposed_depthwise(input_sizes: Expr, filter: Expr, dy: Expr, **attributes: Any) -> Expr:
    """Puts zeros between the pixels, then convolves them with the reversed filter."""
    layout = _Layout(attributes)
    *taps, channels, multiplier = filter.value.static_shape
    window, sizes = layout.window(taps), layout.spatial(sizes_in(input_sizes.value))
    x = layout.to_channels_last(dy)
    pads: list[Sequence[Size]] = [(0, 0)] * 4
    kept = []
    axes = zip(sizes, window.spans, window.strides, window_edges(window, sizes))
    for axis, (size, span, stride, (before, after)) in enumerate(axes, 1):
        x = spread(x, axis, stride)
        if attributes["padding"] == "EXPLICIT":  # It may exceed the span, so it is cut off last.
            kept.append(slice(before, before + size))
            size, before = size + before + after, 0
        pads[axis] = span - 1 - before, size + before - x.size(axis)
    reversed_filter = b.reshape(filter[::-1, ::-1], [*taps, -1, 1])
    plain = {"strides": [1] * 4, "padding": "VALID", "dilations": [1, *window.dilations, 1]}
    x = b.op(tf.DepthwiseConv2dNative, b.pad(x, pads), reversed_filter, **plain)
    if multiplier > 1:
        x = b.reduce_sum(b.reshape(x, [*x.sizes[:3], channels, multiplier]), -1)
    return layout.to_own_order(x[:, *kept] if kept else x)


def _filter_gradient(*, is_depthwise: bool) -> Callable[..., Expr]:
    """Returns a function that computes patches(x)ᵀ @ dy for each group."""

    def gradient(x: Expr, filter_sizes: Expr, dy: Expr, **attributes: Any) -> Expr:
        layout = _Layout(attributes)
        *taps, depth, _ = sizes = filter_sizes.value.ints
        x, dy = layout.to_channels_last(x), layout.to_channels_last(dy)
        groups = depth if is_depthwise else x.value.dim(-1) // depth
        count, depth = math.prod(taps), 1 if is_depthwise else depth
        units = math.prod(sizes[-2:]) // (depth * groups)
        patches = b.reshape(patches_of(x, layout.window(taps)), [-1, count, groups, depth])
        patches = b.reshape(b.transpose(patches, [2, 1, 3, 0]), [groups, count * depth, -1])
        dy = b.transpose(b.reshape(dy, [-1, groups, units]), [1, 0, 2])
        return b.reshape(b.transpose(patches @ dy, [1, 0, 2]), sizes)

    return gradient


composite("Conv2DBackpropFilter", "Conv3DBackpropFilterV2")(_filter_gradient(is_depthwise=False))
composite("DepthwiseConv2dNativeBackpropFilter")(_filter_gradient(is_depthwise=True))


def _pixels_met(window: Window, sizes: Sequence[Size], dy: Expr) -> Iterator[tuple[int, Expr]]:
    """Yields each spatial axis with the pixel of each [tap, position], or −1 in the padding."""
    axes = zip(sizes, window.sizes, window.strides, window_edges(window, sizes))
    for axis, (size, taps, stride, (before, _)) in enumerate(axes, 1):
        pixels = b.arange(dy.size(axis)) * stride - before + np.arange(taps)[:, None]
        yield axis, b.where((pixels >= 0) & (pixels < size), pixels, -1)


def _is_best_tap(x: Expr, window: Window) -> Expr:
    """Marks the first maximum of each window: [windows, taps, channels]."""
    count = math.prod(window.sizes)
    taps = b.reshape(patches_of(x, window, -np.inf), [-1, count, x.size(-1)])
    return b.op(tf.ArgMax, taps, 1, output_type=I32)[:, None] == np.arange(count)[:, None]


@composite("MaxPoolGradGrad")
def max_pool_second_gradient(x: Expr, y: Expr, ddx: Expr, **attributes: Any) -> Expr:
    layout = _Layout(attributes)
    (x, y, ddx), window = map(layout.to_channels_last, (x, y, ddx)), layout.pool_window()
    taps = b.reshape(patches_of(ddx, window), [-1, math.prod(window.sizes), x.size(-1)])
    picked = b.reduce_sum(b.where(_is_best_tap(x, window), taps, 0), 1)
    return layout.to_own_order(b.reshape(picked, y.sizes))


@composite("MaxPoolGrad", "MaxPool3DGrad")
def max_pool_gradient(x: Expr, _: Expr, dy: Expr, **attributes: Any) -> Expr:
    """Gives each gradient to its window's best tap, then undoes `patches_of` axis by axis."""
    layout = _Layout(attributes)
    x, dy, window = layout.to_channels_last(x), layout.to_channels_last(dy), layout.pool_window()
    count, channels, sizes = math.prod(window.sizes), x.size(-1), x.sizes[1:-1]
    shares = b.where(_is_best_tap(x, window), b.reshape(dy, [-1, 1, channels]), 0)
    dx = b.reshape(shares, [*dy.sizes[:-1], count * channels])
    for axis, pixels in _pixels_met(window, sizes, dy):
        by_tap = b.concat(b.split(dx, window.sizes[axis - 1], -1), axis)
        dx = scatter_add(by_tap, b.reshape(pixels, [-1]), sizes[axis - 1], axis)
    return layout.to_own_order(dx)


@composite("AvgPoolGrad", "AvgPool3DGrad")
def average_pool_gradient(shape: Expr, dy: Expr, **attributes: Any) -> Expr:
    """Shares each gradient among the pixels of its window, axis by axis."""
    layout = _Layout(attributes)
    window, sizes = layout.pool_window(), layout.spatial(sizes_in(shape.value))
    dx = dy = layout.to_channels_last(dy)
    for axis, pixels in _pixels_met(window, sizes, dy):
        counts = b.reduce_sum(b.cast(pixels >= 0, dy.element), 0)
        shares = dx / b.reshape(counts, [-1, *[1] * (dy.rank - 1 - axis)])
        copies = [window.sizes[axis - 1] if each == axis else 1 for each in range(dy.rank)]
        dx = scatter_add(
            b.op(tf.Tile, shares, copies), b.reshape(pixels, [-1]), sizes[axis - 1], axis
        )
    return layout.to_own_order(dx)

"""Sliding windows over volumes and patches, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.dialects.sizes import may_pad, window_edges
from tensorkiln.ir import I32, Element, Op
from tensorkiln.rewrite import require
from tensorkiln.transforms.composites.library.registry import composite

Ints = Sequence[int]
_MAX_SLICES = 4096
_LOWEST = np.finfo(np.float32).min


def _pool_3d(kind: type[Op]) -> Callable[..., Expr]:
    """Returns a 3-D pool, which pools each plane and then pools over depth."""

    def pool(x: Expr, *, ksize: Ints, strides: Ints, padding: Padding, data_format: str) -> Expr:
        if data_format == "NCDHW":
            ksize, strides = ([n[0], *n[2:], n[1]] for n in (ksize, strides))
            x = b.move_axis(x, 1, -1)
            pooled = pool(x, ksize=ksize, strides=strides, padding=padding, data_format="NDHWC")
            return b.move_axis(pooled, -1, 1)

        def pool_2d(images: Expr, sizes: Ints, steps: Ints) -> Expr:
            if max(*sizes, *steps) == 1:
                return images
            return b.op(kind, images, ksize=[1, *sizes, 1], strides=[1, *steps, 1], padding=padding)

        batch, depth, *plane = x.sizes
        x = pool_2d(b.reshape(x, [batch * depth, *plane]), ksize[2:4], strides[2:4])
        _, height, width, channels = x.sizes
        x = b.reshape(x, [batch, depth, height * width, channels])
        x = pool_2d(x, [ksize[1], 1], [strides[1], 1])
        return b.reshape(x, [batch, x.size(1), height, width, channels])

    return pool


composite("MaxPool3D")(_pool_3d(tf.MaxPool))
composite("AvgPool3D")(_pool_3d(tf.AvgPool))


def patches_of(x: Expr, window: Window, padding_value: float | None = None) -> Expr:
    """Returns [batch, *positions, taps · channels], from a slice for each tap of each axis."""
    require(sum(window.sizes) <= _MAX_SLICES, "its window is too large to unroll")
    if may_pad(pads := window_edges(window, x.sizes[1:-1])):
        x = b.pad(x, [(0, 0), *pads, (0, 0)], padding_value)
    axes = list(enumerate(zip(window.spans, window.strides, window.dilations), 1))
    for axis, (span, stride, dilation) in reversed(axes):
        taps = (slice(at, at + 1 - span or None, stride) for at in range(0, span, dilation))
        x = b.concat([b.slice_axis(x, axis, tap) for tap in taps], -1)
    return x


def taps_of(x: Expr, window: Window, padding_value: float) -> Expr:
    """Returns [batch, *positions, taps, channels]."""
    require(x.element.is_float, "only its float form can be made of builtin ops")
    patches = patches_of(x, window, padding_value)
    return b.reshape(patches, [*patches.sizes[:-1], math.prod(window.sizes), x.size(-1)])


@composite("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(x: Expr, *, ksizes: Ints, strides: Ints, padding: Padding, rates: Ints) -> Expr:
    return patches_of(x, Window(ksizes[1:-1], strides[1:-1], padding, rates[1:-1]))


@composite("Dilation2D")
def dilation(x: Expr, filter: Expr, *, strides: Ints, rates: Ints, padding: Padding) -> Expr:
    *sizes, channels = filter.value.static_shape
    taps = taps_of(x, Window(sizes, strides[1:-1], padding, rates[1:-1]), float(_LOWEST))
    return b.reduce_max(taps + b.reshape(filter, [-1, channels]), 3)


@composite("MaxPoolWithArgmax")
def max_pool_with_argmax(
    x: Expr,
    *,
    ksize: Ints,
    strides: Ints,
    padding: Padding,
    Targmax: Element,
    include_batch_in_index: bool,
) -> list[Expr]:
    window = Window(ksize[1:-1], strides[1:-1], padding)
    tap = b.op(tf.ArgMax, taps_of(x, window, -np.inf), 3, output_type=I32)
    (top, _), (left, _) = window_edges(window, x.sizes[1:-1])
    batch, height, width, channels = x.sizes
    row = (b.arange(tap.size(1)) * strides[1] - top)[:, None, None] + tap // ksize[2]
    column = (b.arange(tap.size(2)) * strides[2] - left)[:, None] + tap % ksize[2]
    if include_batch_in_index:
        row = row + (b.arange(batch) * height)[:, None, None, None]
    place = (row * width + column) * channels + b.arange(channels)
    pooled = b.op(tf.MaxPool, x, ksize=ksize, strides=strides, padding=padding)
    return [pooled, b.cast(place, Targmax)]

"""Pools over one, two or three spatial axes."""

from __future__ import annotations

import itertools
import math
from functools import reduce

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.neutral import finite_bounds_of
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.dialects.nn.windows import (
    Spatial,
    Windowed,
    as_image,
    pads_like_same,
    per_axis_attribute,
)
from tensorkiln.dialects.sizes import Edges, larger, may_pad, smaller, window_edges
from tensorkiln.ir import Declined, Dim, MaybeDims
from tensorkiln.ir.dims import minimum

MAX_SLICES = 1024  # Of a pool that no kernel has. Each costs an op or two.


class Pool(Windowed):
    """With `ceil_mode`, a last window may reach past the padding, if it starts before it."""

    sizes: tuple[int, ...] = ()
    ceil_mode: bool = False

    @property
    def window(self) -> Window:
        return self.window_of(self.sizes)

    def result_shape(self) -> MaybeDims:
        window = self.window
        if self.same or not self.ceil_mode:
            return self.shape_with(window.output_sizes(self.space), self.channels)
        counts: list[int | Dim] = []
        for n, span, stride, pads in zip(self.space, window.spans, window.strides, window.explicit):
            last = minimum(n + sum(pads) - span + stride - 1, n + pads[0] - 1) // stride
            counts.append(last + 1)
        return self.shape_with(counts, self.channels)

    def edges(self, x: Expr) -> Edges:
        """Returns the padding that makes every window whole."""
        window, space = self.window, x.sizes[1:-1]
        if self.same or not self.ceil_mode:
            return window_edges(window, space)
        edges = []
        for n, span, stride, pads in zip(space, window.spans, window.strides, window.explicit):
            last = smaller(n + (sum(pads) - span + stride - 1), n + (pads[0] - 1)) // stride
            edges.append((pads[0], larger(last * stride + (span - pads[0]) - n, 0)))
        return edges

    def is_same(self, edges: Edges) -> bool:
        """Returns whether a kernel's own SAME padding gives `edges`."""
        fixed = [(a, z) for a, z in edges if isinstance(a, int) and isinstance(z, int)]
        return max(self.window.dilations) == 1 and (
            self.same
            or (len(fixed) == len(edges) and pads_like_same(self.window, fixed, self.space))
        )

    def pooled(self, x: Expr, padding: Padding) -> Expr:
        window, is_max = self.window, isinstance(self, MaxPool)
        if max(window.dilations) > 1:
            taps = _taps(x, window)
            return reduce(b.maximum, taps) if is_max else reduce(Expr.__add__, taps) / len(taps)
        kinds = (tf.MaxPool, tf.MaxPool3D) if is_max else (tf.AvgPool, tf.AvgPool3D)
        ksize, strides = map(per_axis_attribute, (window.sizes, window.strides))
        kind = kinds[x.rank == 5]
        return as_image(x, lambda x: b.op(kind, x, ksize=ksize, strides=strides, padding=padding))


def _taps(x: Expr, window: Window) -> list[Expr]:
    """Returns what each position of the window meets."""
    if math.prod(window.sizes) > MAX_SLICES:
        raise Declined(f"a dilated window may have at most {MAX_SLICES} positions")
    along_axes = [
        [slice(at, at + 1 - span or None, stride) for at in range(0, span, dilation)]
        for span, stride, dilation in zip(window.spans, window.strides, window.dilations)
    ]
    return [x[:, *slices] for slices in itertools.product(*along_axes)]


def _padded(x: Expr, edges: Edges, value: float | None = None) -> Expr:
    return b.pad(x, [(0, 0), *edges, (0, 0)], value) if may_pad(edges) else x


class MaxPool(Pool, name="nn.max_pool"):
    def channels_last(self, x: Expr) -> Expr:
        if may_pad(edges := self.edges(x)) and self.is_same(edges):
            return self.pooled(x, Padding.SAME)
        return self.pooled(_padded(x, edges, finite_bounds_of(x.dtype)[0]), Padding.VALID)


class AveragePool(Pool, name="nn.average_pool"):
    """With `counts_padding`, the zeros of the padding count toward the average."""

    counts_padding: bool = False

    def channels_last(self, x: Expr) -> Expr:
        edges = self.edges(x)
        if may_pad(edges) and not self.counts_padding and self.is_same(edges):
            return self.pooled(x, Padding.SAME)
        averages = self.pooled(_padded(x, edges), Padding.VALID)
        counted = window_edges(self.window, x.sizes[1:-1]) if self.counts_padding else None
        if not may_pad(edges) or (counted and not self.ceil_mode):
            return averages
        # Divide by the share of each window that counts.
        counted = [
            (before, smaller(after, edge[1]))
            for (before, after), edge in zip(counted or [(0, 0)] * len(edges), edges)
        ]
        rest = [(a - before, z - after) for (a, z), (before, after) in zip(edges, counted)]
        if not may_pad(rest):
            return averages
        ones = b.fill([1, *(n + a + z for n, (a, z) in zip(x.sizes[1:], counted)), 1], 1, x.element)
        return averages / self.pooled(_padded(ones, rest), Padding.VALID)


class AdaptivePool(Spatial, name="nn.adaptive_pool"):
    """Of n results from m inputs, number i pools those from ⌊i·m/n⌋ up to ⌈(i + 1)·m/n⌉."""

    counts: tuple[int, ...] = ()
    is_max: bool = False

    def result_shape(self) -> MaybeDims:
        return self.shape_with(self.counts, self.channels)

    def channels_last(self, x: Expr) -> Expr:
        pool, axes = b.reduce_max if self.is_max else b.reduce_mean, range(1, x.rank - 1)
        if set(self.counts) == {1}:
            return pool(x, axes, keep_dims=True)
        space = list(map(x.value.dim, axes))
        if all(m % n == 0 for m, n in zip(space, self.counts)):
            sizes = tuple(m // n for m, n in zip(space, self.counts))
            return b.op(MaxPool if self.is_max else AveragePool, x, sizes=sizes, strides=sizes)
        if max(self.counts) > MAX_SLICES:
            raise Declined(f"uneven windows are supported for at most {MAX_SLICES} outputs")
        for axis, m, n in zip(axes, space, self.counts):
            spans = [slice(i * m // n, -(-(i + 1) * m // n)) for i in range(n)]
            x = b.concat([pool(b.slice_axis(x, axis, s), axis, True) for s in spans], axis)
        return x

"""Pools over one, two or three axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn import indexing
from tensorkiln.dialects.sizes import larger
from tensorkiln.frontends.torch.ops.convolution import batched, both_ends
from tensorkiln.frontends.torch.ops.promotion import (
    Ints,
    Sizes,
    per_axis,
)
from tensorkiln.frontends.torch.ops.registry import aten
from tensorkiln.ir import I32, Op


def _pooled(
    kind: type[Op],
    x: Expr,
    count: int,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    **attributes: Any,
) -> Expr:
    attributes |= {
        "sizes": per_axis(kernel_size, count),
        "strides": per_axis(stride or kernel_size, count),
        "pads": both_ends(per_axis(padding, count)),
    }
    return batched(x, count, lambda x: b.op(kind, x, channels_first=True, **attributes))


def _places_of_maxima(x: Expr, windows: Sequence[Expr]) -> Expr:
    """Returns where each window's first maximum lies in its flattened plane.

    `windows` has [window, tap] coordinates for each pooled axis.
    """
    count = len(windows)
    places = b.tensor(0)
    for axis, taps in enumerate(windows):
        # A tap in the padding repeats the window's nearest one inside.
        size = x.size(axis - count)
        first = b.reduce_min(b.where(taps < 0, size, taps), 1, keep_dims=True)
        last = b.reduce_max(b.where(taps < size, taps, 0), 1, keep_dims=True)
        taps = b.clip(taps, first, last)
        if axis:
            sizes = [places.size(0) * taps.size(0), places.size(1) * taps.size(1)]
            taps = b.reshape(places[:, None, :, None] * size + taps[None, :, None, :], sizes)
        places = taps
    planes = b.reshape(x, [-1, b.product(x.sizes[-count:])])
    best = b.cast(b.op(tf.ArgMax, b.gather(planes, places, 1), 2), I32)
    chosen = b.gather(b.reshape(places, [-1]), best + b.arange(places.size(0)) * places.size(1))
    return b.reshape(chosen, [*x.sizes[:-count], *(taps.size(0) for taps in windows)])


def _define_pools(count: int) -> None:
    @aten(f"max_pool{count}d")
    def max_pool(
        x: Expr,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = (0,),
        dilation: Ints = (1,),
        ceil_mode: bool = False,
    ) -> Expr:
        return _pooled(
            nn.MaxPool,
            x,
            count,
            kernel_size,
            stride,
            padding,
            dilations=per_axis(dilation, count),
            ceil_mode=ceil_mode,
        )

    @aten(f"max_pool{count}d_with_indices")
    def max_pool_with_indices(
        x: Expr,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = (0,),
        dilation: Ints = (1,),
        ceil_mode: bool = False,
    ) -> tuple[Expr, Callable[[], Expr]]:
        y = max_pool(x, kernel_size, stride, padding, dilation, ceil_mode)
        geometry = (
            per_axis(n, count) for n in (kernel_size, stride or kernel_size, padding, dilation)
        )
        windows = (
            b.arange(size)[:, None] * step - pad + b.arange(taps) * gap
            for size, taps, step, pad, gap in zip(y.sizes[-count:], *geometry)
        )
        return y, lambda: _places_of_maxima(x, list(windows))

    @aten(f"avg_pool{count}d")
    def avg_pool(
        x: Expr,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Expr:
        def average(x: Expr) -> Expr:
            return _pooled(
                nn.AveragePool,
                x,
                count,
                kernel_size,
                stride,
                padding,
                ceil_mode=ceil_mode,
                counts_padding=count_include_pad,
            )

        if divisor_override is None:
            return average(x)
        # Padded with zeros until every window is whole, an average is a fixed share of the sum.
        sizes, strides, pads = (
            per_axis(n, count) for n in (kernel_size, stride or kernel_size, padding)
        )
        axes = zip(average(x).sizes[-count:], x.sizes[-count:], sizes, strides, pads)
        edges = [
            (pad, larger((m - 1) * step + size - pad - n, 0)) for m, n, size, step, pad in axes
        ]
        padded = b.pad(x, [*[(0, 0)] * (x.rank - count), *edges])
        return _pooled(nn.AveragePool, padded, count, sizes, strides, [0]) * (
            math.prod(sizes) / divisor_override
        )

    def adaptive(x: Expr, output_size: Ints, is_max: bool) -> Expr:
        counts = per_axis(output_size, count)
        return batched(
            x,
            count,
            lambda x: b.op(nn.AdaptivePool, x, channels_first=True, counts=counts, is_max=is_max),
        )

    @aten(f"adaptive_avg_pool{count}d" + f" _adaptive_avg_pool{count}d" * (count > 1))
    def adaptive_avg_pool(x: Expr, output_size: Ints) -> Expr:
        return adaptive(x, output_size, False)

    @aten(f"adaptive_max_pool{count}d")
    def adaptive_max_pool(x: Expr, output_size: Ints) -> tuple[Expr, Callable[[], Expr]]:
        def windows(m: int, n: int) -> Expr:
            starts, ends = b.arange(n) * m // n, ((b.arange(n) + 1) * m + (n - 1)) // n
            return b.minimum(starts[:, None] + b.arange(m // n + 2), ends[:, None] - 1)

        sizes = map(x.value.dim, range(-count, 0))
        return adaptive(x, output_size, True), lambda: _places_of_maxima(
            x, list(map(windows, sizes, per_axis(output_size, count)))
        )


for _count in (1, 2, 3):
    _define_pools(_count)


@aten("max_unpool2d max_unpool3d")
def max_unpool(
    x: Expr, indices: Expr, output_size: Sizes, stride: Ints = (), padding: Ints = ()
) -> Expr:
    """Scatters the values to where the indices alone say."""
    planes = x.sizes[: -len(output_size)]
    places, values = (b.reshape(y, [b.product(planes), -1]) for y in (indices, x))
    empty = b.fill([b.product(planes), b.product(output_size)], 0, x.element)
    return b.reshape(indexing.scatter_along(empty, places, values, 1), [*planes, *output_size])

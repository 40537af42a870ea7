"""Pools."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.sizes import differs
from tensorkiln.frontends.onnx.node import (
    Ints,
    Maybe,
    Node,
    translates,
)
from tensorkiln.frontends.onnx.ops.windows import Geometry, windowed
from tensorkiln.ir import (
    I32,
    I64,
    MAX_CLAIMED,
    Array,
    Declined,
    Op,
)


def _pool(kind: type[Op], x: Expr, geometry: Geometry, ceil_mode: int, **others: Any) -> Expr:
    # With auto_pad, the formula for ceil_mode gives the same sizes as the other.
    rounds_up = bool(ceil_mode) and not geometry.auto_pad.startswith(("SAME", "VALID"))
    placed = geometry.attributes(x)
    return b.op(kind, x, sizes=geometry.kernel_shape, ceil_mode=rounds_up, **placed, **others)


@translates("AveragePool")
@windowed
def average_pool(
    x: Expr, *, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any
) -> Expr:
    counts = bool(count_include_pad)
    if counts and ceil_mode and max(geometry.get("dilations") or [1]) > 1:
        raise Declined(
            "ONNX and ONNX Runtime disagree on count_include_pad with ceil_mode and dilations"
        )
    return _pool(nn.AveragePool, x, Geometry(**geometry), ceil_mode, counts_padding=counts)


@translates("MaxPool")
@windowed
def max_pool(
    x: Expr, *, ceil_mode: int = 0, storage_order: int = 0, node: Node, **geometry: Any
) -> tuple[Expr, ...]:
    y = _pool(nn.MaxPool, x, Geometry(**geometry), ceil_mode)
    if not node.uses(1):
        return (y,)
    space = [x.value.dim(axis) for axis in range(2, x.rank)]
    places = _window_places(Geometry(**geometry), x, y)
    table = np.ravel_multi_index(places, space)
    stored = np.ravel_multi_index(places, space, order="F" if storage_order else "C")
    taps = b.gather(b.reshape(x, [-1, math.prod(space)]), table, 1)
    winners = b.op(tf.ArgMax, taps, 2, output_type=I32) + np.arange(len(table)) * table.shape[1]
    planes = b.arange(taps.size(0))[:, None] * math.prod(space)
    indices = b.gather(b.tensor(stored.ravel(), I32), winners) + planes
    return y, b.cast(b.reshape(indices, y.sizes), I64)


def _window_places(geometry: Geometry, x: Expr, y: Expr) -> tuple[Array, ...]:
    """Returns each axis's coordinates as [windows, taps]. A tap in the padding repeats another."""
    window, counts = geometry.window, [y.value.dim(axis) for axis in range(2, y.rank)]
    if math.prod([*counts, *window.sizes]) > MAX_CLAIMED // 16:
        raise Declined("its indices are not supported for an image of this size")
    starts, taps = (np.indices(sizes).reshape(len(sizes), -1) for sizes in (counts, window.sizes))
    places = []
    for axis, (before, _) in enumerate(geometry.edges(x)):
        step, size = window.dilations[axis], x.value.dim(axis + 2)
        at = starts[axis, :, None] * window.strides[axis] - before + taps[axis] * step
        places.append(np.clip(at, at % step, size - 1 - (size - 1 - at) % step))
    return tuple(places)


@translates("MaxUnpool")
def max_unpool(
    x: Expr,
    indices: Expr,
    output_shape: Maybe = None,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    pads: Ints = (),
) -> Expr:
    window = Geometry(kernel_shape, strides, (), pads).window
    axes = zip(x.sizes[2:], window.strides, window.sizes, window.explicit, strict=True)
    sizes = [
        *x.sizes[:2],
        *((n - 1) * stride + (size - sum(ends)) for n, stride, size, ends in axes),
    ]
    if output_shape is not None and any(map(differs, sizes, output_shape.value.ints)):
        raise Declined("ONNX and ONNX Runtime disagree on an output_shape other than the default")
    places = b.reshape(b.cast(indices, I32), [-1, 1])
    zeros = b.fill([b.product(sizes)], 0, x.element)
    return b.reshape(b.op(tf.TensorScatterUpdate, zeros, places, b.reshape(x, [-1])), sizes)


@translates("LpPool")
@windowed
def lp_pool(x: Expr, *, p: int = 2, ceil_mode: int = 0, **geometry: Any) -> Expr:
    """Sums by an average over windows that are made whole with zeros."""
    placed = Geometry(**geometry)
    pool = _pool(nn.AveragePool, x, placed, ceil_mode).value.op
    assert isinstance(pool, nn.AveragePool)
    whole = b.pad(abs(x) ** p, [(0, 0), (0, 0), *pool.edges(b.move_axis(x, 1, -1))])
    means = _pool(nn.AveragePool, whole, placed._replace(auto_pad="VALID"), 0)
    return (means * math.prod(placed.kernel_shape)) ** (1 / p)


def _global(x: Expr, is_max: bool) -> Expr:
    counts = (1,) * (x.rank - 2)
    return (
        b.op(nn.AdaptivePool, x, channels_first=True, counts=counts, is_max=is_max) if counts else x
    )


@translates("GlobalAveragePool")
def global_average_pool(x: Expr) -> Expr:
    return _global(x, is_max=False)


@translates("GlobalMaxPool")
def global_max_pool(x: Expr) -> Expr:
    return _global(x, is_max=True)


@translates("GlobalLpPool")
def global_lp_pool(x: Expr, *, p: int = 2) -> Expr:
    return b.reduce_sum(abs(x) ** p, range(2, x.rank), True) ** (1 / p)

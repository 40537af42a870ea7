"""Layers that move, pad, crop or repeat elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.layers.images import resize, rounded_like
from tensorkiln.frontends.keras.layers.spatial import channels_last, is_channels_first, per_axis
from tensorkiln.frontends.keras.serialization import as_list
from tensorkiln.ir import shape_size


def reshape_samples(x: Expr, sizes: Sequence[b.Size]) -> Expr:
    """Reshapes all but the batch axis. If only the batch is dynamic, the shape is a constant."""
    fixed = [size for size in sizes if isinstance(size, int)]
    if len(fixed) == len(sizes) and (count := shape_size(x.shape[1:])) is not None:
        sizes = fixed = [count // -math.prod(fixed) if size == -1 else size for size in fixed]
        if math.prod(fixed) != count:
            raise ValueError(f"{count} elements do not fill the shape {fixed}")
    is_fixed = len(fixed) == len(sizes) and all(size > 0 for size in fixed)
    return b.reshape(x, [x.shape[0] or -1 if is_fixed else x.size(0), *sizes])


def repeat(x: Expr, count: b.Size, axis: int) -> Expr:
    """Repeats each element along `axis` `count` times in a row."""
    if isinstance(count, int) and count == 1:
        return x
    return b.gather(x, b.arange(x.size(axis) * count) // count, axis % x.rank)


@translates("Reshape")
def reshape(layer: Layer, x: Expr) -> Expr:
    return reshape_samples(x, layer["target_shape"])


@translates("Flatten")
def flatten(layer: Layer, x: Expr) -> Expr:
    if is_channels_first(layer) and x.rank > 1:
        x = b.move_axis(x, 1, -1)
    return reshape_samples(x, [-1])


@translates("Permute")
def permute(layer: Layer, x: Expr) -> Expr:
    return b.transpose(x, [0, *layer["dims"]])


@translates("RepeatVector")
def repeat_vector(layer: Layer, x: Expr) -> Expr:
    return b.op(tf.Tile, b.expand_dims(x, 1), b.vector([1, layer["n"], 1]))


def _margins(layer: Layer, option: str) -> list[list[int]]:
    """Returns the margins before and after each axis of the input."""
    stated = [layer[option]] if layer.rank == 1 else as_list(layer[option], layer.rank)
    spatial = [as_list(margin, 2) for margin in stated]
    return [[0, 0], [0, 0], *spatial] if is_channels_first(layer) else [[0, 0], *spatial, [0, 0]]


@translates("ZeroPadding1D", "ZeroPadding2D", "ZeroPadding3D")
def zero_padding(layer: Layer, x: Expr) -> Expr:
    return b.pad(x, _margins(layer, "padding"))


@translates("Cropping1D", "Cropping2D", "Cropping3D")
def cropping(layer: Layer, x: Expr) -> Expr:
    return x[tuple(slice(before, -after or None) for before, after in _margins(layer, "cropping"))]


@translates("UpSampling1D", "UpSampling3D")
def upsampling(layer: Layer, x: Expr) -> Expr:
    first_axis = 2 if is_channels_first(layer) else 1
    for axis, count in enumerate(per_axis(layer["size"], layer.rank), first_axis):
        x = repeat(x, count, axis)
    return x


@translates("UpSampling2D")
@channels_last
def upsampling_2d(layer: Layer, x: Expr) -> Expr:
    sizes = [x.size(axis) * count for axis, count in enumerate(per_axis(layer["size"], 2), 1)]
    method = layer.get("interpolation", "nearest")
    if method == "bilinear" and not layer.program.half_pixel_centers:
        return b.op(tf.ResizeBilinear, x, b.vector(sizes))
    y = resize(x, sizes, method)
    return rounded_like(x, y) if layer.since(3, 6) else y

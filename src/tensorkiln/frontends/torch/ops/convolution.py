"""Convolutions, and the patches that they are made of."""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.torch.ops.promotion import (
    Ints,
    Sizes,
    per_axis,
)
from tensorkiln.frontends.torch.ops.registry import aten
from tensorkiln.ir import Declined


def batched(x: Expr, spatial: int, apply: Callable[[Expr], Expr]) -> Expr:
    """Returns `apply(x)`, where `x` may lack its batch axis."""
    return apply(x) if x.rank == spatial + 2 else b.squeeze(apply(b.expand_dims(x, 0)), 0)


def both_ends(padding: Ints) -> tuple[int, ...]:
    return tuple(n for n in padding for _ in range(2))


def _kernel(weight: Expr) -> Expr:
    return b.transpose(weight, [*range(2, weight.rank), 1, 0])


@aten("conv1d conv2d conv3d")
def conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    stride: Ints = (1,),
    padding: Ints | str = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
) -> Expr:
    count = weight.rank - 2
    if isinstance(groups, Expr) or weight.value.dim(1) * groups != x.value.dim(-count - 1):
        raise Declined("with groups that do not divide its channels")
    geometry = {
        "strides": per_axis(stride, count),
        "dilations": per_axis(dilation, count),
        "pads": () if isinstance(padding, str) else both_ends(per_axis(padding, count)),
        "same": padding == "same",
    }
    return batched(
        x, count, lambda x: b.op(nn.Conv, x, _kernel(weight), bias, channels_first=True, **geometry)
    )


@aten("conv_transpose1d conv_transpose2d conv_transpose3d")
def conv_transpose(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    output_padding: Ints = (0,),
    groups: int = 1,
    dilation: Ints = (1,),
) -> Expr:
    count = weight.rank - 2
    strides, pads, extras, dilations = (
        per_axis(n, count) for n in (stride, padding, output_padding, dilation)
    )
    sizes = [
        x.size(n - count) * strides[n]
        + (dilations[n] * (weight.value.dim(n + 2) - 1) + 1 + extras[n] - 2 * pads[n] - strides[n])
        for n in range(count)
    ]
    geometry = {
        "strides": strides,
        "dilations": dilations,
        "pads": both_ends(pads),
        "groups": groups,
    }
    operands = _kernel(weight), bias, b.vector(sizes)
    return batched(
        x, count, lambda x: b.op(nn.ConvTranspose, x, *operands, channels_first=True, **geometry)
    )


@aten("convolution")
def convolution(
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Expr:
    if transposed:
        return conv_transpose(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(x, weight, bias, stride, padding, dilation, groups)


def _patch_places(space: Sizes, kernel_size: Ints, dilation: Ints, stride: Ints) -> Expr:
    """Returns where each [tap, window] lies in the flattened image, which has its padding."""
    rows, columns = (
        b.arange(taps)[:, None] * gap + b.arange((size - gap * (taps - 1) - 1) // step + 1) * step
        for size, taps, gap, step in zip(
            space, *(per_axis(n, 2) for n in (kernel_size, dilation, stride))
        )
    )
    places = rows[:, None, :, None] * space[1] + columns[None, :, None, :]
    return b.reshape(places, [rows.size(0) * columns.size(0), rows.size(1) * columns.size(1)])


@aten("im2col")
def im2col(x: Expr, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Expr:
    x = b.pad(x, [(0, 0)] * (x.rank - 2) + [(n, n) for n in per_axis(padding, 2)])
    *batch, channels, height, width = x.sizes
    places = _patch_places([height, width], kernel_size, dilation, stride)
    patches = b.gather(b.reshape(x, [*batch, channels, height * width]), places, x.rank - 2)
    return b.reshape(patches, [*batch, channels * places.size(0), places.size(1)])


@aten("col2im")
def col2im(
    x: Expr, output_size: Sizes, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Expr:
    pads = per_axis(padding, 2)
    space = [size + 2 * n for size, n in zip(output_size, pads)]
    places = _patch_places(space, kernel_size, dilation, stride)
    planes = [*x.sizes[:-2], x.size(-2) // places.size(0)]
    columns = b.transpose(b.reshape(x, [b.product(planes), -1]), [1, 0])
    sums = b.op(
        tf.ScatterNd,
        b.reshape(places, [-1, 1]),
        columns,
        b.vector([b.product(space), b.product(planes)]),
    )
    images = b.reshape(b.transpose(sums, [1, 0]), [*planes, *space])
    return images[..., *(slice(n, size + n) for size, n in zip(output_size, pads))]

"""Convolutions. A kernel is [outputs, inputs of a group, *window]."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.nn.indexing import positions
from tensorkiln.frontends.onnx.node import (
    Ints,
    Maybe,
    choose,
    translates,
)
from tensorkiln.frontends.onnx.ops.windows import Geometry, windowed


def _window_first(kernel: Expr) -> Expr:
    return b.transpose(kernel, [*range(2, kernel.rank), 1, 0])


@translates("Conv")
@windowed
def conv(x: Expr, kernel: Expr, bias: Maybe = None, *, group: int = 1, **geometry: Any) -> Expr:
    if x.shape[1] not in (None, kernel.value.dim(1) * group):
        raise ValueError(f"{x.shape[1]} channels are not {group} groups of {kernel.shape[1]}")
    placed = Geometry(**geometry).of_kernel(kernel).attributes(x)
    return b.op(nn.Conv, x, kernel=_window_first(kernel), bias=bias, **placed)


@translates("ConvTranspose")
@windowed
def conv_transpose(
    x: Expr,
    kernel: Expr,
    bias: Maybe = None,
    *,
    group: int = 1,
    output_padding: Ints = (),
    output_shape: Ints = (),
    **geometry: Any,
) -> Expr:
    """Applies a kernel of [inputs, outputs of a group, *window] transposed."""
    placed = Geometry(**geometry).of_kernel(kernel)
    window, sizes, pads = placed.window, list[Size](), list[int]()
    for axis, (span, stride) in enumerate(zip(window.spans, window.strides)):
        overhang = span - stride + (output_padding[axis] if output_padding else 0)
        if output_shape:
            size: Size = output_shape[axis + 2 - x.rank]
            crop = max(
                x.value.dim(axis + 2) * stride + overhang - output_shape[axis + 2 - x.rank], 0
            )
        else:
            crop = (
                max(overhang, 0)
                if placed.auto_pad.startswith("SAME")
                else sum(window.explicit[axis])
            )
            size = x.size(axis + 2) * stride + (overhang - crop)
        before = window.explicit[axis][0]
        if output_shape or placed.auto_pad.startswith("SAME"):
            before = crop // 2 if placed.auto_pad == "SAME_UPPER" else crop - crop // 2
        sizes.append(size)
        pads += before, crop - before
    operands = {"kernel": _window_first(kernel), "bias": bias, "sizes": b.vector(sizes)}
    steps = {"strides": window.strides, "dilations": window.dilations, "pads": pads}
    return b.op(nn.ConvTranspose, x, **operands, **steps, groups=group, channels_first=True)


@translates("Col2Im")
def col2im(
    x: Expr, image: Expr, block: Expr, *, strides: Ints = (), dilations: Ints = (), pads: Ints = ()
) -> Expr:
    """Builds a transposed convolution whose kernel puts each entry of a block in place."""
    sizes, taps = image.value.ints, math.prod(block.value.ints)
    window = Geometry(block.value.ints, strides, dilations, pads).window
    counts: Any = window.output_sizes(sizes)
    spare = [
        (n + sum(ends) - span) % stride
        for n, ends, span, stride in zip(sizes, window.explicit, window.spans, window.strides)
    ]
    identity = b.cast(b.arange(taps)[:, None] == b.arange(taps), x.element)
    kernel, columns = (
        b.reshape(identity, [taps, 1, *window.sizes]),
        b.reshape(x, [-1, taps, *counts]),
    )
    y = conv_transpose(
        columns,
        kernel,
        output_padding=tuple(spare),
        strides=strides,
        dilations=dilations,
        pads=pads,
    )
    return b.reshape(y, [x.size(0), x.size(1) // taps, *sizes])


@translates("CausalConvWithState")
def causal_conv(
    x: Expr,
    kernel: Expr,
    bias: Maybe = None,
    past: Maybe = None,
    *,
    dilation: int = 1,
    activation: str = "none",
) -> tuple[Expr, Expr]:
    is_gated = choose("activation", activation, {"none": False, "silu": True, "swish": True})
    history, whole = (kernel.value.dim(2) - 1) * dilation, x
    if history:
        whole = b.pad(x, [(0, 0), (0, 0), (history, 0)]) if past is None else b.concat([past, x], 2)
    y = conv(whole, kernel, bias, group=kernel.value.dim(0), dilations=(dilation,))
    return b.op(nn.Silu, y) if is_gated else y, whole[:, :, x.size(2) :]


@translates("DeformConv")
@windowed
def deform_conv(
    x: Expr,
    kernel: Expr,
    offsets: Expr,
    bias: Maybe = None,
    mask: Maybe = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Expr:
    """Samples each tap at its shifted place, and mixes the samples by a 1×1 convolution."""
    window, (batch, channels, *space) = Geometry(**geometry).of_kernel(kernel).window, x.sizes
    counts, taps, images = offsets.sizes[2:], math.prod(window.sizes), batch * offset_group
    shifts, coordinates = b.reshape(offsets, [images, taps, len(space), *counts]), list[Expr]()
    for axis, along in enumerate(np.indices(window.sizes).reshape(len(space), taps)):
        starts = positions(counts[axis], axis, len(space)) * window.strides[axis]
        reach = along * window.dilations[axis] - window.explicit[axis][0]
        places = shifts[:, :, axis] + b.cast(starts + reach[:, *[None] * len(space)], x.element)
        coordinates.insert(0, (places * 2 + 1) / b.cast(space[axis], x.element) - 1)
    rows = [taps * counts[0], *counts[1:]]
    grid = b.stack([b.reshape(each, [images, *rows]) for each in coordinates], -1)
    samples = b.op(nn.GridSample, b.reshape(x, [images, channels // offset_group, *space]), grid)
    if mask is not None:
        samples *= b.reshape(mask, [images, 1, *rows])
    mixer = b.reshape(kernel, [kernel.size(0), -1, *[1] * len(space)])
    return conv(b.reshape(samples, [batch, channels * taps, *counts]), mixer, bias, group=group)

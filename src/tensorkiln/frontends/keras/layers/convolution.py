"""Convolutions: plain, grouped, depthwise, separable, transposed and locally connected."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.shapes import check_equal
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.layers.activations import activate
from tensorkiln.frontends.keras.layers.core import add_bias, kernel_and_bias
from tensorkiln.frontends.keras.layers.spatial import (
    channels_last,
    is_channels_first,
    per_axis,
    window,
)
from tensorkiln.frontends.keras.serialization import as_list
from tensorkiln.ir import Array

_Convolution = Callable[[Layer, Expr], Expr]


def convolve(
    x: Expr,
    kernel: Array | Expr,
    strides: Any = 1,
    padding: str = "valid",
    dilations: Any = 1,
    *,
    depthwise: bool = False,
) -> Expr:
    """Convolves `x` with a kernel of [*window, channels of a group, outputs or multiplier]."""
    rank = len(kernel.shape) - 2
    if x.rank != rank + 2:
        raise ValueError(f"it needs an input of rank {rank + 2}, not {x.rank}")
    kernel, pads = b.tensor(kernel, x.element), list[int]()
    if padding == "causal":
        pads, padding = [per_axis(dilations, 1)[0] * (kernel.value.dim(0) - 1), 0], "valid"
    if depthwise:
        check_equal(x.shape[-1], kernel.shape[-2], "the depths of input and filter")
        kernel = b.reshape(kernel, [*kernel.sizes[:-2], 1, -1])
    return b.op(nn.Conv, x, kernel=kernel, pads=pads, **window(rank, strides, padding, dilations))


def _convolves(*kinds: str, build: Any = kernel_and_bias) -> Callable[[_Convolution], _Convolution]:
    """Registers a layer by its convolution, adding bias and (in its own layout) activation."""

    def register(product: _Convolution) -> _Convolution:
        biased = channels_last(lambda layer, x: add_bias(layer, product(layer, layer.floats(x))))
        translates(*kinds, build=build)(lambda layer, x: activate(layer, biased(layer, x)))
        return product

    return register


def geometry(layer: Layer) -> tuple[Any, str, Any]:
    return layer["strides"], layer["padding"], layer.get("dilation_rate", 1)


def _kernel(layer: Layer, inputs: int | None, outputs: int) -> Array | Expr:
    return layer.operand("kernel", (*per_axis(layer["kernel_size"], layer.rank), inputs, outputs))


@_convolves("Conv1D", "Conv2D", "Conv3D")
def convolution(layer: Layer, x: Expr) -> Expr:
    channels, groups = x.shape[-1], layer.get("groups", 1)
    kernel = _kernel(layer, channels and channels // groups, layer["filters"])
    return convolve(x, kernel, *geometry(layer))


@_convolves("DepthwiseConv1D", "DepthwiseConv2D")
def depthwise_convolution(layer: Layer, x: Expr) -> Expr:
    layer.choice("groups", 1)
    kernel = _kernel(layer, x.shape[-1], layer["depth_multiplier"])
    return convolve(x, kernel, *geometry(layer), depthwise=True)


def _build_separable(layer: Layer) -> None:
    layer.declare(kernel=True, pointwise_kernel=True, bias=layer["use_bias"])


@_convolves("SeparableConv1D", "SeparableConv2D", build=_build_separable)
def separable_convolution(layer: Layer, x: Expr) -> Expr:
    x = depthwise_convolution(layer, x)
    shape = (*[1] * layer.rank, x.shape[-1], layer["filters"])
    return convolve(x, layer.operand("pointwise_kernel", shape))


@_convolves("Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose")
def transposed_convolution(layer: Layer, x: Expr) -> Expr:
    layer.choice("groups", 1)
    kernel = _kernel(layer, layer["filters"], x.value.dim(-1))
    strides, padding, dilations = geometry(layer)
    sizes = transposed_sizes(x, kernel, strides, padding, dilations, layer.get("output_padding"))
    if layer.keras3 and "output_padding" not in layer.options:
        sizes = _recorded_sizes(layer, sizes)
    return convolve_transposed(x, kernel, sizes, strides, padding, dilations)


def _recorded_sizes(layer: Layer, sizes: list[b.Size]) -> list[b.Size]:
    """Returns the sizes that the next layer saw, as early Keras 3 does not save output_padding."""
    shapes = {tuple(shape) for shape in layer.output_shapes if shape}
    if len(shapes) != 1 or len(layer.entry.get("inbound_nodes", ())) > 1:
        return sizes
    recorded = shapes.pop()[slice(2, None) if is_channels_first(layer) else slice(1, -1)]
    along_axes = zip(sizes, recorded, per_axis(layer["strides"], layer.rank), strict=True)
    return [
        seen if isinstance(size, int) and seen and abs(seen - size) < stride else size
        for size, seen, stride in along_axes
    ]


def transposed_sizes(
    x: Expr, kernel: Array | Expr, strides: Any, padding: str, dilations: Any, extras: Any
) -> list[b.Size]:
    """Returns the spatial sizes that Keras gives the result. `extras` is its output_padding."""
    rank, sizes = x.rank - 2, []
    along_axes = per_axis(strides, rank), per_axis(dilations, rank), as_list(extras, rank)
    for axis, (stride, dilation, extra) in enumerate(zip(*along_axes, strict=True)):
        span = (b.tensor(kernel).value.dim(axis) - 1) * dilation + 1
        if extra is None:
            last = stride if padding == "same" else max(span, stride)
        else:
            last = extra + (span % 2 if padding == "same" else span)
        sizes.append((x.size(axis + 1) - 1) * stride + last)
    return sizes


def convolve_transposed(
    x: Expr, kernel: Array | Expr, sizes: list[b.Size], strides: Any, padding: str, dilations: Any
) -> Expr:
    """Applies a kernel of [*window, outputs, inputs] transposed, to give the spatial `sizes`."""
    options = window(len(sizes), strides, padding, dilations)
    return b.op(nn.ConvTranspose, x, kernel=kernel, sizes=b.vector(sizes), **options)


@translates("LocallyConnected1D", "LocallyConnected2D", build=kernel_and_bias)
def locally_connected(layer: Layer, x: Expr) -> Expr:
    """Multiplies each output position's patch of the input by that position's own matrix."""
    layer.choice("padding", "valid")
    layer.choice("implementation", 1)
    rank, filters, first = layer.rank, layer["filters"], is_channels_first(layer)
    shape = [x.value.dim(axis) for axis in range(1, x.rank)]
    window, strides = per_axis(layer["kernel_size"], rank), per_axis(layer["strides"], rank)
    kernel = layer.weight("kernel", (None, math.prod(window) * shape[0 if first else -1], filters))
    places = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    spatial = tuple(range(first, first + rank))
    patches = np.lib.stride_tricks.sliding_window_view(places, window, spatial)
    patches = np.moveaxis(patches, 0, rank) if first else np.moveaxis(patches, rank, -1)
    patches = patches[tuple(slice(None, None, stride) for stride in strides)]
    gathered = b.gather(b.reshape(x, [-1, places.size]), patches.reshape(kernel.shape[:2]), axis=1)
    y = b.move_axis(b.move_axis(gathered, 0, 1) @ kernel, 1, 0)
    y = b.reshape(y, [-1, *patches.shape[:rank], filters])
    y = b.move_axis(y, -1, 1) if first else y
    if "bias" in layer.slots:  # With channels first, Keras reshapes the bias without moving it.
        y = y + layer.weight("bias").reshape([y.value.dim(axis) for axis in range(1, y.rank)])
    return activate(layer, y)

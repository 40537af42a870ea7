"""What the kernels of convolutions, dense layers and pools rely on."""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.common.windows import Window
from tensorkiln.dialects.tfl.base import quantized_element, stored
from tensorkiln.ir import F32, I4, I32, Value, unsplat
from tensorkiln.rewrite import require
from tensorkiln.runtime.native.support.kinds import Layer
from tensorkiln.runtime.native.support.tensors import MAX_ELEMENTS

MAX_PHASES = 64  # Of a transposed convolution, which has a kernel for each.
MAX_INTEGER_DEPTH = 1 << 16  # So that sums of 8-bit products fit 32 bits.
BLOCK_SIZES = range(8, 257, 8)  # Whole bytes for every dot product, and short enough to unroll.


def quantizes_input(op: tfl.Linear) -> bool:
    """Returns whether a layer rounds its float input to 8 bits, to multiply in integers."""
    weights, window = quantized_element(op.filter), op.filter.static_shape[1:]
    is_whole = isinstance(op, tfl.Conv2D) and op.input.shape[-1] == window[-1]  # Not in groups.
    if not (
        (is_whole or isinstance(op, tfl.FullyConnected)) and op.input.element is F32 and weights
    ):
        return False
    if unsplat(weights.zero_points).any() or math.prod(window) > MAX_INTEGER_DEPTH:
        return False
    if weights.block_size:
        is_packable = weights.storage is I4 and weights.scales.dtype == np.float16
        return is_packable and not is_whole and weights.block_size in BLOCK_SIZES
    return op.filter.dtype == np.int8 and (weights.is_per_tensor or weights.axis == 0)


def widens_weights(op: tfl.Linear) -> bool:
    """Returns whether a layer would compute in floats what LiteRT multiplies in integers."""
    is_hybrid = op.input.element is F32 and quantized_element(op.filter)
    return bool(is_hybrid) and not (quantizes_input(op) or isinstance(op, tfl.DepthwiseConv2D))


def check_layer(op: Layer) -> None:
    shape, channels = op.filter.static_shape, op.result.dim(-1)
    require(op.bias is None or op.bias.shape == (channels,), "its bias does not fit")
    weights = quantized_element(op.filter)
    if op.input.element is F32:
        require(op.result.element is F32, "it mixes floats and integers")
        require(weights or op.filter.element is F32, "its filter is not real")
        require(op.bias is None or op.bias.element is F32, "its bias is not f32")
    else:
        axis = 3 if isinstance(op, tfl.DepthwiseConv2D) else 0
        require(quantized_element(op.result), "it mixes floats and integers")
        require(weights and op.filter.dtype.itemsize == 1, "its filter is not 8-bit")
        assert weights is not None
        require(weights.is_per_tensor or weights.axis == axis, "its scales are not per channel")
        require(np.abs(weights.zero_points).max() < 256, "a zero point is out of range")
        require(op.bias is None or stored(op.bias) is I32, "its bias is not 32-bit")
    depth = op.input.dim(-1)
    match op:
        case tfl.FullyConnected():
            require(op.weights_format == "DEFAULT", "its weights are shuffled")
            rows = math.prod(op.result.static_shape[:-1])
            require(rows * shape[1] == op.input.tensor.size, "its filter does not fit")
        case tfl.Conv2D():
            groups, rest = divmod(depth, shape[-1])
            require(len(shape) == 4 and not rest and channels % groups == 0, "no whole groups")
            check_window(op.input, op.window)
        case tfl.TransposeConv():
            batch, *sizes, _ = op.result.static_shape
            window = Window(shape[1:3], (op.stride_h, op.stride_w), op.padding)
            forward = batch, *window.output_sizes(tuple(sizes)), shape[3]
            require(len(shape) == 4 and forward == op.input.shape, "its input does not fit")
            require(math.prod(window.strides) <= MAX_PHASES, "its strides are too long")
            check_window(op.result, window)
        case tfl.DepthwiseConv2D():
            require(len(shape) == 4 and shape[0] == 1 and channels % depth == 0, "an odd filter")
            check_window(op.input, op.window)


def check_window(image: Value, window: Window) -> None:
    batch, *sizes, channels = image.static_shape
    require(window.padding in (tfl.Padding.SAME, tfl.Padding.VALID), "its padding is explicit")
    padded = [size + sum(pads) for size, pads in zip(sizes, window.pads(sizes))]
    require(batch * math.prod(padded) * channels <= MAX_ELEMENTS, "its padding is too large")

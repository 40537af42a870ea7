"""Matmuls, convolutions, pools and spectra. Channels come last, and kernels are HWIO."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.backends.stablehlo.legalize import forms
from tensorkiln.backends.stablehlo.legalize.sizes import (
    common_sizes,
    constant,
    fixed,
    numbers_in,
    sizes_of,
)
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf, tfl
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.dialects.sizes import Edges, may_pad, window_edges
from tensorkiln.ir import Array, Op, Tensor, Value, const
from tensorkiln.ir.dimension_numbers import ConvDimensions, DotDimensions
from tensorkiln.rewrite import require, rule


def _is_bare(op: Op) -> bool:
    """Returns whether its bias and activation have been taken out."""
    is_plain = op.attributes.get("fused_activation_function", "NONE") == "NONE"
    return is_plain and getattr(op, "bias", None) is None


def _dot(op: Op, x: Value, y: Value, axes: tuple[int, int], batch: Sequence[int] = ()) -> Value:
    """Builds the dot_general that replaces `op`. It contracts `axes`: one of `x`, one of `y`."""
    numbers = DotDimensions(
        lhs_batching_dimensions=tuple(batch),
        rhs_batching_dimensions=tuple(batch),
        lhs_contracting_dimensions=axes[:1],
        rhs_contracting_dimensions=axes[1:],
    )
    type = Tensor(None, op.result.element)
    return hlo.DotGeneral.of(type, x, y, dot_dimension_numbers=numbers).result


@rule
def export_fully_connected(op: tfl.FullyConnected) -> Value | None:
    """fully_connected(x, w)  ->  dot_general(x, wᵀ)"""
    require(op.weights_format == "DEFAULT", "its weights are shuffled for one kernel")
    if not _is_bare(op):
        return None
    x, depth = op.input, sizes_of(op.filter)[1]
    if not (op.keep_num_dims or (x.rank == 2 and x.shape[1] == op.filter.shape[1])):
        x = b.reshape(Expr(x), [-1, depth]).value
    return _dot(op, x, forms.transpose(op.filter, [1, 0]), (x.rank - 1, 0))


@rule
def export_matmul(op: common.BatchMatMul | tf.MatMul) -> Value:
    """x @ y  ->  dot_general(x, y), with their leading axes broadcast"""
    x, y = op.inputs
    is_plain = isinstance(op, tf.MatMul)
    flips = (op.transpose_a, op.transpose_b) if isinstance(op, tf.MatMul) else (op.adj_x, op.adj_y)
    require(is_plain or not (x.element.is_complex and any(flips)), "it conjugates an operand")
    batch = [] if y.rank == 2 else common_sizes(sizes_of(x)[:-2], sizes_of(y)[:-2])
    if batch:
        x, y = (forms.broadcast(each, batch + sizes_of(each)[-2:]) for each in (x, y))
    return _dot(op, x, y, (x.rank - 1 - flips[0], y.rank - 2 + flips[1]), range(len(batch)))


def _fixed_padding(edges: Edges) -> Array | None:
    """Returns the padding as an attribute, or None: dynamic amounts need a pad of their own."""
    amounts = fixed([amount for ends in edges for amount in ends])
    return None if amounts is None else np.array(amounts, np.int64).reshape(-1, 2)


def _convolve(
    x: Value, kernel: Value, window: Window, edges: Edges, spacing: Sequence[int] = ()
) -> Op:
    """Builds a convolution, whose input is first dilated by `spacing`."""
    if (padding := _fixed_padding(edges)) is None:
        gaps = [0, *(step - 1 for step in spacing), 0] if spacing else []
        x, spacing = forms.pad(x, [(0, 0), *edges, (0, 0)], gaps=gaps), ()
    return hlo.Convolution(
        x,
        kernel,
        ConvDimensions.channels_last(x.rank - 2),
        window_strides=window.strides,
        lhs_dilation=tuple(spacing) or None,
        rhs_dilation=window.dilations,
        feature_group_count=(x.shape[-1] or kernel.dim(-2)) // kernel.dim(-2),
        padding=padding,
    )


@rule
def export_convolution(op: tfl.Conv2D | tfl.DepthwiseConv2D | tfl.Conv3D) -> Op | None:
    """conv(x, w)  ->  convolution(x, w as HWIO). A depthwise one has a group for each channel."""
    x, kernel = op.input, op.filter
    if isinstance(op, tfl.Conv2D):
        kernel = forms.transpose(kernel, [1, 2, 3, 0])
    elif isinstance(op, tfl.DepthwiseConv2D):
        kernel = forms.transpose(kernel, [1, 2, 0, 3])
        if x.shape[-1] is None:
            x = forms.reshape(x, [*sizes_of(x)[:-1], kernel.dim(-1) // op.depth_multiplier])
    edges = window_edges(op.window, sizes_of(x)[1:-1])
    return _convolve(x, kernel, op.window, edges) if _is_bare(op) else None


@rule
def export_transposed_convolution(op: tfl.TransposeConv | tfl.Conv3DTranspose) -> Op | None:
    """convᵀ(x, w, stride)  ->  convolution(x spread `stride` apart, reverse(w))"""
    if isinstance(op, tfl.TransposeConv):
        kernel = forms.transpose(op.filter, [1, 2, 3, 0])
        window = Window(kernel.static_shape[:2], (op.stride_h, op.stride_w), op.padding)
    else:
        kernel, window = forms.transpose(op.filter, [0, 1, 2, 4, 3]), op.window
    spatial = tuple(range(kernel.rank - 2))
    if kernel.constant is None:
        kernel = hlo.Reverse(kernel, spatial).result
    else:
        kernel = const(np.flip(kernel.array, spatial), kernel.element)
    wanted, given = numbers_in(op.output_shape)[1:-1], sizes_of(op.input)[1:-1]
    axes = zip(window_edges(window, wanted), window.spans, window.strides, wanted, given)
    edges = [
        (span - 1 - before, new + before - 1 - (old - 1) * stride)
        for (before, _), span, stride, new, old in axes
    ]
    dense = Window(window.sizes, [1] * len(spatial), Padding.VALID, window.dilations)
    return _convolve(op.input, kernel, dense, edges, window.strides) if _is_bare(op) else None


def _pool(kind: type[Op], x: Value, identity: float, window: Window) -> Value:
    initial = constant(identity, x.element)
    edges = [(0, 0), *window_edges(window, sizes_of(x)[1:-1]), (0, 0)]
    padding = _fixed_padding(edges)
    return hlo.ReduceWindow(
        hlo.combining(kind, x.element),
        [forms.pad(x, edges, initial) if padding is None else x, initial],
        (1, *window.sizes, 1),
        (1, *window.strides, 1),
        padding=padding,
    ).result


@rule
def export_pool(op: tfl.Pool2D) -> Value | None:
    """pool(x)  ->  reduce_window(x). An average does not count the padding."""
    x, window = op.input, op.window
    if not _is_bare(op):
        return None
    if isinstance(op, tfl.MaxPool2D):
        return _pool(
            hlo.Maximum, x, -np.inf if x.element.is_float else np.iinfo(x.dtype).min, window
        )
    require(x.element.is_float, "it averages integers")
    sizes, is_l2 = sizes_of(x)[1:-1], isinstance(op, tfl.L2Pool2D)
    count = constant(np.prod(window.sizes), x.element)
    if may_pad(window_edges(window, sizes)):
        ones = forms.broadcast(constant(1, x.element), [1, *sizes, 1])
        count = _pool(hlo.Add, ones, 0, window)
    mean = Expr(_pool(hlo.Add, hlo.Multiply(x, x).result if is_l2 else x, 0, window)) / count
    return (b.sqrt(mean) if is_l2 else mean).value


@rule
def export_spectrum(op: common.RFFT2D) -> Op:
    """rfft2d(x, lengths)  ->  fft(x, cropped or padded to those lengths)"""
    x, lengths = op.input, op.fft_length.ints
    extra = [(0, length - size) for length, size in zip(lengths, sizes_of(x)[-2:])]
    x = forms.pad(x, [*[(0, 0)] * (x.rank - 2), *extra])
    return hlo.Fft.of(op.result.type, x, fft_type=hlo.FftType.RFFT, fft_length=lengths)

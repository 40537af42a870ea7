"""The operations of keras.ops on windows, images and signals, and its normalizations."""

from __future__ import annotations

import math
from functools import wraps
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn import MASKED_LOGIT
from tensorkiln.frontends.keras.layer import OPERATIONS
from tensorkiln.frontends.keras.layers import audio, images, normalization
from tensorkiln.frontends.keras.layers.activations import as_mask
from tensorkiln.frontends.keras.layers.attention import attend_by_heads, lag
from tensorkiln.frontends.keras.layers.convolution import (
    convolve,
    convolve_transposed,
    transposed_sizes,
)
from tensorkiln.frontends.keras.layers.normalization import EPSILON, sorted_axes
from tensorkiln.frontends.keras.layers.pooling import pool
from tensorkiln.frontends.keras.layers.spatial import in_format, per_axis
from tensorkiln.frontends.keras.operations import arithmetic, arrays
from tensorkiln.frontends.keras.operations.arithmetic import Function
from tensorkiln.frontends.keras.promotion import floats, promoted
from tensorkiln.ir import Declined, Op


def _convolution(*, depthwise: bool) -> Function:
    def apply(
        x: Expr,
        kernel: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
    ) -> Expr:
        x, kernel = promoted(x, kernel)
        window = strides, padding, dilation_rate
        return in_format(
            data_format, x, lambda x: convolve(x, kernel, *window, depthwise=depthwise)
        )

    return apply


def _separable(
    x: Expr,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Expr:
    spread = _convolution(depthwise=True)
    x = spread(x, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return in_format(data_format, x, lambda x: convolve(x, b.cast(pointwise_kernel, x.element)))


def _transposed(
    x: Expr,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Expr:
    (x, kernel), window = promoted(x, kernel), (strides, padding, dilation_rate)

    def apply(x: Expr) -> Expr:
        sizes = transposed_sizes(x, kernel, *window, output_padding)
        return convolve_transposed(x, kernel, sizes, *window)

    return in_format(data_format, x, apply)


def _pool(*, is_max: bool) -> Function:
    return lambda x, pool_size, strides=None, padding="valid", data_format=None: in_format(
        data_format, x, lambda x: pool(x, pool_size, strides, padding, is_max=is_max)
    )


def _blocks(kind: type[Op]) -> Function:
    def move(x: Expr, block_size: int, data_format: str = "channels_last") -> Expr:
        if data_format != "channels_last":
            raise Declined(f"data_format={data_format!r} is not supported")
        return b.op(kind, x, block_size=block_size)

    return move


def _normalize(x: Expr, axis: Any = -1, order: int = 2, epsilon: float | None = None) -> Expr:
    least = EPSILON if epsilon is None else epsilon
    if order == 2:
        return normalization.l2_normalize(x, axis, least**2)
    return x / b.maximum(arithmetic.norm(x, order, axis, keepdims=True), least)


def _affine(x: Expr, axes: list[int], scale: Any, offset: Any = None) -> Expr:
    """Applies `scale` and `offset`, which have one axis for each of `axes`."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.sizes)]
    x = x if scale is None else x * b.reshape(b.cast(scale, x.element), shape)
    return x if offset is None else x + b.reshape(b.cast(offset, x.element), shape)


def _batch_norm(
    x: Expr,
    mean: Any,
    variance: Any,
    offset: Any = None,
    scale: Any = None,
    *,
    axis: int,
    epsilon: float = 1e-3,
) -> Expr:
    y = arithmetic.batch_norm(b.move_axis(x, axis, -1), mean, variance, offset, scale, epsilon)
    return b.move_axis(y, -1, axis)


def _layer_norm(
    x: Expr,
    gamma: Any = None,
    beta: Any = None,
    axis: Any = -1,
    epsilon: float | None = None,
    rms_scaling: bool = False,
) -> Expr:
    if rms_scaling:
        raise Declined("rms_scaling=True is not supported")
    axes = sorted_axes(x, axis)
    y = b.op(nn.LayerNorm, x, epsilon=EPSILON if epsilon is None else epsilon, axes=axes)
    return _affine(y, axes, gamma, beta)


def _rms_norm(x: Expr, scale: Any = None, axis: Any = -1, epsilon: float | None = None) -> Expr:
    axes = sorted_axes(x, axis)
    y = b.op(nn.RmsNorm, x, epsilon=EPSILON if epsilon is None else epsilon, axes=axes)
    return y if scale is None else y * scale


def _attention(
    query: Expr,
    key: Expr,
    value: Expr,
    bias: Any = None,
    mask: Any = None,
    scale: float | None = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
) -> Expr:
    """Computes attention over operands of [batch, time, heads, depth]."""
    allowed = None if mask is None else as_mask(b.tensor(mask))
    if is_causal:
        allowed = lag(query, key) >= 0 if allowed is None else allowed & (lag(query, key) >= 0)
    if bias is not None:
        bias = b.cast(bias, query.element)
        allowed = bias if allowed is None else b.where(allowed, bias, MASKED_LOGIT)
    scale = 1 / math.sqrt(query.value.dim(3)) if scale is None else float(scale)
    return attend_by_heads(query, key, value, allowed, scale=scale)


def _resize(
    x: Expr,
    size: list[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",  # Keras allows no other.
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Expr:
    def resize(x: Expr) -> Expr:
        x = images.fit_aspect(x, size, crop_to_aspect_ratio, pad_to_aspect_ratio, fill_value)
        return images.rounded_like(x, images.resize(x, size, interpolation, antialias))

    return in_format(data_format, x, resize)


def _patches(
    x: Expr,
    size: Any,
    strides: Any = None,
    dilation_rate: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Expr:
    sizes, steps, rates = ([1, *per_axis(n, 2), 1] for n in (size, strides or size, dilation_rate))
    return in_format(data_format, x, lambda x: arrays.patches(x, sizes, steps, rates, padding))


def _parts(z: Expr) -> list[Expr]:
    """Splits a complex tensor into the pair of real ones that Keras uses."""
    return [b.op(tf.Real, z), b.op(tf.Imag, z)]


OPERATIONS |= {
    "SeparableConv": _separable,
    "ConvTranspose": _transposed,
    "BatchNorm": _batch_norm,
    "RGBToHSV": lambda x, data_format=None: in_format(
        data_format, x, lambda x: b.op(tf.RGBToHSV, x)
    ),
    "HSVToRGB": lambda x, data_format=None: in_format(
        data_format, x, lambda x: b.op(tf.HSVToRGB, x)
    ),
    "ExtractSequences": lambda x, sequence_length, sequence_stride: audio.frames(
        x, sequence_length, sequence_stride
    ),
    "RFFT": lambda x, fft_length=None: _parts(
        b.op(tf.RFFT, floats(x), b.vector([fft_length or x.size(-1)]))
    ),
    "STFT": wraps(audio.stft)(lambda *given, **named: _parts(audio.stft(*given, **named))),
    "Conv": _convolution(depthwise=False),
    "DepthwiseConv": _convolution(depthwise=True),
    "MaxPool": _pool(is_max=True),
    "AveragePool": _pool(is_max=False),
    "DepthToSpace": _blocks(tf.DepthToSpace),
    "SpaceToDepth": _blocks(tf.SpaceToDepth),
    "Normalize": _normalize,
    "LayerNorm": _layer_norm,
    "RMSNorm": _rms_norm,
    "DotProductAttention": _attention,
    "RGBToGrayscale": lambda x, data_format=None: in_format(data_format, x, arithmetic.grayscale),
    "Resize": _resize,
    "ExtractPatches": _patches,
}

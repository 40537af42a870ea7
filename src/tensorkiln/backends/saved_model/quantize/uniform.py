"""The library of the UNIFORM_QUANTIZED op set. Weights and sums have a scale for each channel."""

from __future__ import annotations

from typing import Any

from tensorkiln.backends.saved_model.quantize.backend import groups_of, transposes_weights
from tensorkiln.backends.saved_model.quantize.library import Library, Parameters, Stored
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.ir import F32, QINT8, QINT32, Element, Op, Scalar
from tensorkiln.ir.dimension_numbers import ConvDimensions
from tensorkiln.quantize.lifting.outline import BOUNDS

NO_CEILING = 2.0**31 - 128  # The greatest float32 that is an int32.


class UniformLibrary(Library):
    narrow, wide = QINT8, QINT32

    def quantize(self, reals: b.Expr, result: Parameters) -> b.Expr:
        return b.op(tf.UniformQuantize, reals, *result, Tout=QINT8, **_described("", QINT8))

    def dequantize(self, x: Stored) -> b.Expr:
        return b.op(tf.UniformDequantize, x.integers, *x.parameters, Tout=F32, **_of("", x))

    def requantize(self, x: Stored, result: Parameters, activation: str) -> b.Expr:
        integers = _activated(x, activation) if activation else x.integers
        attributes = _of("input_", x) | _described("output_", QINT8)
        return b.op(
            tf.UniformRequantize, integers, *x.parameters, *result, Tout=QINT8, **attributes
        )

    def accumulate(self, op: Op, input: Stored, weights: Stored, bias: Stored | None) -> Stored:
        scale = input.parameters.scale * weights.parameters.scale
        result = Parameters(scale, weights.parameters.zero_point)
        operands = input.integers, weights.integers, *input.parameters, *weights.parameters, *result
        if isinstance(op, tf.Convolution):
            sums = Stored(_convolution(op, *operands), result)
        else:
            sums = Stored(_product(op, *operands), result)
        if bias is None:
            return sums
        attributes = _of("lhs_", sums) | _of("rhs_", bias) | _of("output_", sums)
        tensors = sums.integers, bias.integers, *result, *bias.parameters, *result
        return Stored(b.op(tf.UniformQuantizedAdd, *tensors, **attributes), result)


def _convolution(op: tf.Convolution, x: b.Expr, weights: b.Expr, *parameters: b.Expr) -> b.Expr:
    window, kind = op.window, tf.UniformQuantizedConvolution
    if isinstance(op, tf.DepthwiseConv2dNative):
        weights = b.reshape(weights, [*window.sizes, 1, -1])
    is_explicit = window.padding is tf.Padding.EXPLICIT
    return b.op(
        tf.UniformQuantizedConvolution,
        *(x, weights, *parameters),
        padding=window.padding,
        explicit_padding=[end for ends in window.explicit for end in ends] if is_explicit else (),
        window_strides=window.strides,
        rhs_dilation=window.dilations,
        feature_group_count=groups_of(op),
        dimension_numbers=tf.serialized(
            ConvDimensions.channels_last(weights.rank - 2), kind.message
        ),
        **_of_product(weights.rank),
    )


def _product(op: Op, x: b.Expr, weights: b.Expr, *parameters: b.Expr) -> b.Expr:
    if transposes_weights(op):
        weights = b.transpose(weights, [1, 0])
    depth, channels = weights.value.static_shape
    is_matrix = isinstance(op, tf.MatMul)
    rows = x if is_matrix else b.reshape(x, [-1, depth])
    sums = b.op(tf.UniformQuantizedDot, rows, weights, *parameters, **_of_product(2))
    if is_matrix:
        sums.value.type = sums.value.tensor.with_shape((None, channels))  # Even if `x` has no rank.
        return sums
    return b.reshape(sums, [*x.sizes[:-1], channels])


def _activated(sums: Stored, activation: str) -> b.Expr:
    scale = sums.parameters.scale
    (_, ceiling), high = BOUNDS[activation], scale * NO_CEILING
    reals = b.zeros_like(scale), high if ceiling is None else b.minimum(high, ceiling)
    attributes = _described("", QINT32, axis=0)
    bounds = (
        b.op(tf.UniformQuantize, x, *sums.parameters, Tout=QINT32, **attributes) for x in reals
    )
    tensors = sums.integers, *bounds, *sums.parameters
    return b.op(tf.UniformQuantizedClipByValue, *tensors, **_of("", sums))


def _of_product(rank: int) -> dict[str, Any]:
    attributes = _described("lhs_", QINT8) | _described("rhs_", QINT8, rank - 1)
    return attributes | _described("output_", QINT32, rank - 1) | {"Tout": QINT32}


def _of(role: str, x: Stored) -> dict[str, Any]:
    element = x.integers.element
    return _described(role, element, x.integers.rank - 1 if element is QINT32 else -1)


def _described(role: str, element: Element, axis: int = -1) -> dict[str, Any]:
    assert isinstance(element, Scalar)
    named = dict(zip(("axis", "min_val", "max_val"), (axis, *element.limits)))
    return {f"{role}quantization_{name}": value for name, value in named.items()}

"""Layers on integers. Each is the float layer between a dequantize and a quantize."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.onnx.node import (
    MICROSOFT,
    Maybe,
    only,
    plus,
    scalar,
    translates,
)
from tensorkiln.frontends.onnx.ops.activations import softmax_axes
from tensorkiln.frontends.onnx.ops.convolution import conv
from tensorkiln.frontends.onnx.ops.fused import packed_attention
from tensorkiln.frontends.onnx.ops.matrices import gemm, matmul
from tensorkiln.frontends.onnx.ops.pooling import average_pool, global_average_pool
from tensorkiln.frontends.onnx.ops.quantization import dequantize, dynamic_quantize, quantize
from tensorkiln.frontends.onnx.ops.recurrent import layered, lstm
from tensorkiln.frontends.onnx.ops.windows import windowed
from tensorkiln.ir import (
    F32,
    I32,
    Op,
)


def _like(y: Expr, scale: Maybe, zero_point: Maybe, source: Expr) -> Expr:
    """Quantizes a result, by default to its source's type."""
    if scale is None:
        raise ValueError("it lacks its result's scale")
    return quantize(y, scale, b.tensor(0, source.element) if zero_point is None else zero_point)


def _steps(x: Expr, zero_point: Maybe, axis: int) -> Expr:
    """Returns `x − zero_point` in float32, whose sums are exact up to 2²⁴."""
    return dequantize(x, b.tensor(1.0), zero_point, axis=axis)


def _real_bias(bias: Maybe, x_scale: Expr, w_scale: Expr) -> Maybe:
    return None if bias is None else b.cast(bias, x_scale.element) * (scalar(x_scale) * w_scale)


@translates("MatMulInteger")
def matmul_integer(x: Expr, y: Expr, x_zero: Maybe = None, y_zero: Maybe = None) -> Expr:
    return b.cast(matmul(_steps(x, x_zero, -2), _steps(y, y_zero, -1)), I32)


@translates("ConvInteger")
@windowed
def conv_integer(
    x: Expr, w: Expr, x_zero: Maybe = None, w_zero: Maybe = None, *, group: int = 1, **geometry: Any
) -> Expr:
    return b.cast(conv(_steps(x, x_zero, 1), _steps(w, w_zero, 0), group=group, **geometry), I32)


@translates(MICROSOFT + "MatMulIntegerToFloat")
def matmul_to_float(
    x: Expr,
    y: Expr,
    x_scale: Expr,
    y_scale: Expr,
    x_zero: Maybe = None,
    y_zero: Maybe = None,
    bias: Maybe = None,
) -> Expr:
    real = dequantize(x, x_scale, x_zero, axis=-2), dequantize(y, y_scale, y_zero, axis=-1)
    return plus(matmul(*real), bias)


@translates(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_matmul(
    x: Expr, y: Expr, y_scale: Expr, y_zero: Maybe = None, bias: Maybe = None
) -> Expr:
    stored, x_scale, x_zero = dynamic_quantize(x)
    return matmul_to_float(stored, y, x_scale, y_scale, x_zero, y_zero, bias)


@translates("QLinearMatMul")
def linear_matmul(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr,
    y: Expr,
    y_scale: Expr,
    y_zero: Expr,
    scale: Expr,
    zero: Expr,
) -> Expr:
    x_scale, y_scale, scale = (b.cast(each, F32) for each in (x_scale, y_scale, scale))
    return quantize(matmul_to_float(x, y, x_scale, y_scale, x_zero, y_zero), scale, zero, axis=-2)


@translates("QLinearConv")
@windowed
def linear_conv(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr,
    w: Expr,
    w_scale: Expr,
    w_zero: Expr,
    scale: Expr,
    zero: Expr,
    bias: Maybe = None,
    *,
    group: int = 1,
    **geometry: Any,
) -> Expr:
    real = dequantize(x, x_scale, x_zero), dequantize(w, w_scale, w_zero, axis=0)
    return quantize(
        conv(*real, _real_bias(bias, x_scale, w_scale), group=group, **geometry), scale, zero
    )


@translates(MICROSOFT + "QGemm")
def linear_gemm(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr,
    w: Expr,
    w_scale: Expr,
    w_zero: Expr,
    bias: Maybe = None,
    scale: Maybe = None,
    zero: Maybe = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    real = dequantize(x, x_scale, x_zero), dequantize(w, w_scale, w_zero, axis=0 if transB else 1)
    y = gemm(
        *real,
        _real_bias(bias, x_scale, w_scale),
        alpha=alpha,
        beta=alpha,
        transA=transA,
        transB=transB,
    )
    return y if scale is None else _like(y, scale, zero, x)


def _binary(kind: type[Op]) -> Callable[..., Expr]:
    def translate(x: Expr, x_scale: Expr, *others: Any) -> Expr:
        x_zero, y, y_scale, y_zero, scale, zero = others + (None,) * (len(others) == 5)
        return _like(
            b.op(kind, dequantize(x, x_scale, x_zero), dequantize(y, y_scale, y_zero)),
            scale,
            zero,
            x,
        )

    return translate


translates(MICROSOFT + "QLinearAdd")(_binary(tf.AddV2))
translates(MICROSOFT + "QLinearMul")(_binary(tf.Mul))


def _unary(function: Callable[[Expr], Expr], x: Expr, *parameters: Any) -> Expr:
    """Applies `function`, given the scale and zero point of `x`, and then of the result."""
    x_scale, x_zero, scale, zero = parameters + (None,) * (len(parameters) == 3)
    return _like(function(dequantize(x, x_scale, x_zero)), scale, zero, x)


@translates(MICROSOFT + "QLinearSigmoid")
def linear_sigmoid(*inputs: Expr) -> Expr:
    return _unary(b.sigmoid, *inputs)


@translates(MICROSOFT + "QLinearLeakyRelu")
def linear_leaky_relu(*inputs: Expr, alpha: float = 0.01) -> Expr:
    return _unary(partial(b.op, nn.LeakyRelu, alpha=alpha), *inputs)


@translates(MICROSOFT + "QLinearSoftmax")
def linear_softmax(*inputs: Expr, opset: int, axis: int = -1) -> Expr:
    return _unary(lambda x: b.op(nn.Softmax, x, axes=softmax_axes(x, axis, opset)), *inputs)


@translates(MICROSOFT + "QLinearGlobalAveragePool")
def linear_global_average_pool(*inputs: Expr, channels_last: int = 0) -> Expr:
    only("channels_last", channels_last, 0)
    return _unary(global_average_pool, *inputs)


@translates(MICROSOFT + "QLinearAveragePool")
@windowed
def linear_average_pool(
    *inputs: Expr,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
    **geometry: Any,
) -> Expr:
    only("channels_last", channels_last, 0)
    pool = partial(
        average_pool, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **geometry
    )
    return _unary(pool, *inputs)


@translates(MICROSOFT + "QLinearConcat")
def linear_concat(scale: Expr, zero: Expr, *triples: Expr, axis: int) -> Expr:
    parts = [dequantize(*triples[n : n + 3]) for n in range(0, len(triples), 3)]
    return quantize(b.concat(parts, axis), scale, zero)


@translates(MICROSOFT + "QLinearWhere")
def linear_where(condition: Expr, *others: Expr) -> Expr:
    return quantize(
        b.where(condition, dequantize(*others[:3]), dequantize(*others[3:6])), *others[6:]
    )


@translates(MICROSOFT + "QAttention")
def linear_attention(
    x: Expr,
    weights: Expr,
    bias: Expr,
    x_scale: Expr,
    w_scale: Expr,
    mask: Maybe = None,
    x_zero: Maybe = None,
    w_zero: Maybe = None,
    past: Maybe = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> tuple[Expr, Maybe]:
    real = dequantize(x, x_scale, x_zero), dequantize(weights, w_scale, w_zero)
    options: dict[str, Any] = {"num_heads": num_heads, "unidirectional": unidirectional}
    return packed_attention(
        *real, bias, mask, past, scale=scale, mask_filter_value=mask_filter_value, **options
    )


@translates(MICROSOFT + "DynamicQuantizeLSTM")
@layered
def dynamic_lstm(
    x: Expr, w: Expr, r: Expr, *others: Any, input_forget: int = 0, **shared: Any
) -> tuple[Expr, ...]:
    """Its weights are [directions, inputs, gates · units]. Its activations stay unrounded."""
    bias, lengths, h, c, p, w_scale, w_zero, r_scale, r_zero = others

    def real(stored: Expr, scale: Expr, zero_point: Expr) -> Expr:
        scale, zero_point = (b.reshape(z, [stored.size(0), 1, -1]) for z in (scale, zero_point))
        return b.transpose((b.cast(stored, F32) - b.cast(zero_point, F32)) * scale, [0, 2, 1])

    weights = real(w, w_scale, w_zero), real(r, r_scale, r_zero)
    return lstm(x, *weights, bias, lengths, h, c, p, input_forget=input_forget, **shared)

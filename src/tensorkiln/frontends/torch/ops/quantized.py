"""The quantize and dequantize ops of PT2E, and fake quantization."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends import qdq
from tensorkiln.frontends.torch.ops.promotion import (
    DType,
    Operand,
    converted,
)
from tensorkiln.frontends.torch.ops.registry import aten, op, require
from tensorkiln.ir import (
    F32,
    I8,
    I16,
    I32,
    U8,
    Element,
)


def _parameters(scale: Operand, zero_point: Operand | None, dtype: Element) -> tuple[Expr, Expr]:
    """Constants stay constants, so that they can become part of a type."""

    def typed(x: Operand, element: Element) -> Expr:
        known = x.value.constant if isinstance(x, Expr) else None
        return converted(x, element) if known is None else b.tensor(known.astype(element.dtype))

    return typed(scale, F32), typed(0 if zero_point is None else zero_point, dtype)


@op("quantized_decomposed.quantize_per_channel")
def quantize_per_channel(
    x: Expr,
    scales: Operand,
    zero_points: Operand | None,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: Element,
) -> Expr:
    require(dtype.is_integer and isinstance(quant_min, int), "to floats, or with computed limits")
    return qdq.quantize(x, *_parameters(scales, zero_points, dtype), axis, (quant_min, quant_max))


@op("quantized_decomposed.dequantize_per_channel")
def dequantize_per_channel(
    x: Expr,
    scales: Operand,
    zero_points: Operand | None,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: Element,
    out_dtype: DType = None,
) -> Expr:
    """Dequantizes. The limits only describe the integers."""
    return qdq.dequantize(x, *_parameters(scales, zero_points, dtype), axis)


@op("quantized_decomposed.quantize_per_tensor")
def quantize_per_tensor(
    x: Expr, scale: Operand, zero_point: Operand, quant_min: int, quant_max: int, dtype: Element
) -> Expr:
    return quantize_per_channel(x, scale, zero_point, 0, quant_min, quant_max, dtype)


@op("quantized_decomposed.dequantize_per_tensor")
def dequantize_per_tensor(
    x: Expr,
    scale: Operand,
    zero_point: Operand,
    quant_min: int,
    quant_max: int,
    dtype: Element,
    out_dtype: DType = None,
) -> Expr:
    return dequantize_per_channel(x, scale, zero_point, 0, quant_min, quant_max, dtype)


@op("quantized_decomposed.choose_qparams.tensor")
def choose_qparams(
    x: Expr, quant_min: int, quant_max: int, eps: float, dtype: Element
) -> tuple[Expr, Expr]:
    flat = b.reshape(x, [1, -1])
    low, high = b.minimum(b.reduce_min(flat, 1), 0), b.maximum(b.reduce_max(flat, 1), 0)
    scale = b.maximum((high - low) / (quant_max - quant_min), eps)
    return scale, b.clip(quant_min - b.rint(low / scale), quant_min, quant_max)


@aten("fake_quantize_per_channel_affine")
def fake_quantize_per_channel(
    x: Expr, scale: Operand, zero_point: Operand, axis: int, quant_min: int, quant_max: int
) -> Expr:
    dtype = next(
        t for t in (I8, U8, I16, I32) if t.limits[0] <= quant_min <= quant_max <= t.limits[1]
    )
    arguments = scale, zero_point, axis, quant_min, quant_max, dtype
    return dequantize_per_channel(quantize_per_channel(x, *arguments), *arguments)


@aten("fake_quantize_per_tensor_affine")
def fake_quantize_per_tensor(
    x: Expr, scale: Operand, zero_point: Operand, quant_min: int, quant_max: int
) -> Expr:
    return fake_quantize_per_channel(x, scale, zero_point, 0, quant_min, quant_max)

"""Conversions between real numbers and integers, which keep their ranges."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.dialects.nn.indexing import wrapped
from tensorkiln.frontends import qdq
from tensorkiln.frontends.onnx.node import (
    MICROSOFT,
    Maybe,
    only,
    plus,
    present,
    refuse_inputs,
    translates,
)
from tensorkiln.frontends.onnx.tensors import element_numbered, unpacked
from tensorkiln.ir import (
    I4,
    I8,
    U4,
    U8,
    Declined,
    Element,
    Scalar,
)

_BYTES: dict[Element, Scalar] = {I4: I8, U4: U8}


def _as_bytes(x: Expr) -> Expr:
    """Returns 4-bit constants as 8-bit ones."""
    if not x.element.is_integer:
        raise Declined(f"quantization to {x.element} is not supported")
    return b.tensor(x.value.array, _BYTES[x.element]) if x.element in _BYTES else x


def _repeated(parameter: Expr, x: Expr, axis: int, block_size: int) -> Expr:
    """Returns a parameter of blocks with an entry for each element."""
    if not block_size or parameter.value.tensor.size == 1:
        return parameter
    axis = positive_axis(axis, x.rank)
    if (array := parameter.value.constant) is not None and x.value.constant is not None:
        return b.tensor(
            array.take(np.arange(x.value.dim(axis)) // block_size, axis), parameter.element
        )
    return b.gather(parameter, b.arange(x.size(axis)) // block_size, axis)


@translates("QuantizeLinear", MICROSOFT + "QuantizeLinear")
def quantize(
    x: Expr,
    scale: Expr,
    zero_point: Maybe = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Expr:
    """Quantizes. `saturate` concerns only 8-bit floats."""
    if zero_point is None:
        zero_point = b.tensor(0, element_numbered(output_dtype) if output_dtype else U8)
    storage, x = (
        zero_point.element,
        b.cast(x, element_numbered(precision) if precision else scale.element),
    )
    assert isinstance(storage, Scalar)
    scale, zero_point = (_repeated(p, x, axis, block_size) for p in (scale, _as_bytes(zero_point)))
    return qdq.quantize(x, scale, zero_point, axis, storage.limits)


@translates("DequantizeLinear", MICROSOFT + "DequantizeLinear")
def dequantize(
    x: Expr,
    scale: Expr,
    zero_point: Maybe = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    x, zero_point = _as_bytes(x), present(zero_point)
    zero_point = (
        None if zero_point is None else _repeated(_as_bytes(zero_point), x, axis, block_size)
    )
    real = qdq.dequantize(x, _repeated(scale, x, axis, block_size), zero_point, axis)
    return b.cast(real, element_numbered(output_dtype)) if output_dtype else real


@translates("DynamicQuantizeLinear")
def dynamic_quantize(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Spreads uint8 over the tensor's own range, which is widened to hold 0."""
    low = b.minimum(b.reduce_min(x, range(x.rank)), 0)
    span = b.maximum(b.reduce_max(x, range(x.rank)), 0) - low
    scale = b.where(span > 0, span / 255, 1)
    zero_point = b.cast(b.rint(b.clip(-low / scale, 0, 255)), U8)
    return qdq.quantize(x, scale, zero_point), scale, zero_point


@translates(MICROSOFT + "MatMulNBits")
def matmul_n_bits(
    x: Expr,
    packed: Expr,
    scales: Expr,
    zero_points: Maybe = None,
    groups: Maybe = None,
    bias: Maybe = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Expr:
    """Has N rows of K weights, in blocks. `accuracy_level` only permits less precision."""
    only("bits", bits, 2, 4, 8)
    refuse_inputs(g_idx=groups)
    blocks = -(-K // block_size)
    stored = unpacked(packed.value.array.reshape(N, blocks, -1), bits)
    offsets = np.array(1 << bits - 1)
    if zero_points is not None:
        offsets = zero_points.value.array.reshape(N, -1)
        offsets = (unpacked(offsets, bits) if zero_points.element is U8 else offsets)[
            :, :blocks, None
        ]
    real = (stored - offsets.astype(np.float32)) * scales.value.array.reshape(N, blocks, 1)
    weights = b.tensor(real.reshape(N, -1)[:, :K], x.element)
    return plus(b.op(tf.BatchMatMulV2, x, weights, adj_y=True), bias)


@translates(MICROSOFT + "GatherBlockQuantized")
def gather_block_quantized(
    table: Expr,
    indices: Expr,
    scales: Expr,
    zero_points: Maybe = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Expr:
    """Looks up an embedding whose rows are in blocks. The table keeps a byte for each weight."""
    only("bits", bits, 2, 4, 8)
    if table.rank != 2 or (gather_axis % 2, quantize_axis % 2) != (0, 1):
        raise Declined("only the rows of a matrix are supported")
    is_packed, rows = table.element is U8, wrapped(indices, table.size(0))

    def looked_up(x: Expr) -> Expr:
        stored = b.tensor(unpacked(x.value.array, bits)) if is_packed else _as_bytes(x)
        return b.cast(b.gather(stored, rows), scales.element)

    steps = looked_up(table)
    blocks = b.arange(steps.size(-1)) // block_size
    if zero_points is not None:
        steps -= b.gather(looked_up(zero_points), blocks, rows.rank)
    elif is_packed:
        steps -= 1 << bits - 1
    return steps * b.gather(b.gather(scales, rows), blocks, rows.rank)

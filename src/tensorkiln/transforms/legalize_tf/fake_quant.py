"""The ranges that quantization-aware training learned become quantize/dequantize pairs.

The quantizer then turns the ops between pairs into integer ones. A range that is computed, or
that neither int8 nor int16 holds, is applied in float arithmetic instead.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf, tfl
from tensorkiln.ir import F32, I8, I16, Array, Quantized, Value
from tensorkiln.rewrite import require, rule

Grid = tuple[Value, Quantized]  # What is rounded, and to which integers.


@rule
def fake_quant_to_pair(op: tf.FakeQuant | tf.QuantizeAndDequantizeV2) -> Value | None:
    """fake_quant(x, min, max)  ->  dequantize(quantize(x))"""
    grid = trained_grid(op)
    return grid and tfl.Dequantize(tfl.Quantize.to(*grid).result).result


def trained_grid(op: tf.FakeQuant | tf.QuantizeAndDequantizeV2) -> Grid | None:
    return _affine_grid(op) if isinstance(op, tf.FakeQuant) else _symmetric_grid(op)


def _affine_grid(op: tf.FakeQuant) -> Grid | None:
    low, high = (x.value.array for x in _bounds(op))
    if op.num_bits > 16 or not np.all(low < high):
        return None
    first, last = np.float32(op.narrow_range), np.float32(2**op.num_bits - 1)
    scale = (high - low) / (last - first)
    zero_point = np.floor(np.clip(first - low / scale, first, last) + np.float32(0.5))
    middle = 2 ** (op.num_bits - 1)
    limits = int(first) - middle, int(last) - middle
    axis = op.input.rank - 1 if scale.ndim else None
    return _grid(op.input, scale, zero_point.astype(int) - middle, limits, axis)


@rule
def fake_quant_to_arithmetic(op: tf.FakeQuant) -> Value:
    """fake_quant(x, min, max)  ->  round((clip(x) − least) / scale) · scale + least"""
    low, high = _bounds(op)
    first, last = float(op.narrow_range), 2.0**op.num_bits - 1
    is_empty = (low == 0) & (high == 0)
    width = b.where(is_empty, 1.0, high - low)
    scale = width / (last - first)
    zero_point = b.op(tf.Floor, b.clip(first - low / scale, first, last) + 0.5)
    least, greatest = (first - zero_point) * scale, (last - zero_point) * scale
    above = b.clip(b.Expr(op.input), least, greatest) - least
    steps = b.op(tf.Floor, above * ((last - first) / width) + 0.5)
    return ((steps * scale + least) * b.where(is_empty, b.zeros_like(scale), 1.0)).value


def _bounds(op: tf.FakeQuant) -> list[b.Expr]:
    assert isinstance(op, tf.FakeQuantWithMinMaxArgs | tf.FakeQuantWithMinMaxVars)
    return [b.tensor(bound, F32) for bound in (op.min, op.max)]


def _symmetric_grid(op: tf.QuantizeAndDequantizeV2) -> Grid | None:
    axis = None if op.axis == -1 else op.axis
    if op.range_given:
        scale = op.scale(op.input_min.array, op.input_max.array)
    else:
        require(op.signed_input or op.input.array.min() >= 0, "it keeps negative numbers")
        others = tuple(each for each in range(op.input.rank) if each != axis)
        scale = op.scale(op.input.array.min(others), op.input.array.max(others))
    if op.num_bits > 16 or op.input.element is not F32 or not np.all(scale > 0):
        return None
    middle = 0 if op.signed_input else 2 ** (op.num_bits - 1)
    limits = op.limits[0] - middle, op.limits[1] - middle
    return _grid(op.input, scale if axis is not None else scale.reshape(()), -middle, limits, axis)


@rule
def quantize_and_dequantize_to_arithmetic(op: tf.QuantizeAndDequantizeV2) -> Value:
    """quantize_and_dequantize(x, min, max) -> round(clip(x / scale)) · scale"""
    x, low, high = map(b.Expr, op.inputs)
    others = [axis for axis in range(x.rank) if axis != op.axis]
    if not op.range_given:
        low, high = b.reduce_min(x, others), b.reduce_max(x, others)
    least, greatest = map(float, op.limits)
    scale = b.maximum(low / least if least else 0.0, high / greatest)
    scale = b.reshape(scale, [1 if axis in others else -1 for axis in range(x.rank)])
    steps = x * (1.0 / b.where(scale > 0, scale, 1.0))
    if op.range_given:
        steps = b.clip(steps, least, greatest)
    is_even = op.round_mode == "HALF_TO_EVEN"
    return ((b.op(tf.Round, steps) if is_even else b.op(tf.Floor, steps + 0.5)) * scale).value


def _grid(
    x: Value, scale: Array, zero_point: Array | int, limits: tuple[int, int], axis: int | None
) -> Grid | None:
    """Returns the quantized type. An activation has one scale, and a clip for narrower limits."""
    if limits[1] > I8.limits[1]:
        is_activation = x.constant is None and axis is None
        return (
            _int16_grid(x, float(scale), np.subtract(limits, zero_point)) if is_activation else None
        )
    element = Quantized(I8, scale, zero_point, axis=axis, limits=limits)
    if x.constant is None:
        if axis is not None:
            return None
        if limits != I8.limits:
            x = b.clip(b.Expr(x), *element.dequantize(np.array(limits)).tolist()).value
            element = Quantized(I8, scale, zero_point)
    return x, element


def _int16_grid(x: Value, scale: float, steps: Array) -> Grid:
    """Covers the longer side and clips the other, since int16 kernels take no zero point.

    `steps` are the least and greatest multiples of `scale` that training allowed.
    """
    low, high = (steps * scale).tolist()
    scale *= max(1, *(steps / I16.limits))
    least, greatest = np.multiply(I16.limits, scale)
    clipped = b.Expr(x)
    clipped = b.minimum(clipped, high) if high < greatest - 2 * scale else clipped
    clipped = b.maximum(clipped, low) if low > least + 2 * scale else clipped
    return clipped.value, Quantized(I16, np.float32(scale))

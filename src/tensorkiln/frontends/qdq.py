"""Imports the quantize and dequantize ops of a model that was quantized elsewhere.

    dequantize(quantize(x))  ->  tfl.dequantize(tfl.quantize(x)), which carries the range
    dequantize(weights)      ->  tfl.dequantize(their integers, with the scales in the type)

The source's integers are plain tensors, and any op may read them. What no quantized type of
LiteRT's describes, such as a scale that the model computes, becomes float arithmetic.

`scale` and `zero_point` are scalars, vectors along `axis`, or of the tensor's own rank.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, nn, tf, tfl
from tensorkiln.dialects.builder import Expr
from tensorkiln.ir import F32, I8, I16, U8, Quantized, Scalar, Value

MAX_DISTANCE = 8  # In ops, from a quantize to its dequantize.

_Moving = common.Transpose | common.Reshape | tf.Squeeze | tf.ExpandDims | tf.Identity | nn.MaxPool


def quantize(
    x: Expr, scale: Expr, zero_point: Expr, axis: int = 0, limits: tuple[int, int] | None = None
) -> Expr:
    """Returns `clip(round(x / scale) + zero_point, *limits)`, in the type of `zero_point`."""
    assert isinstance(zero_point.element, Scalar)
    low, high = limits or zero_point.element.limits
    scale, zero_point = (_along(each, x, axis) for each in (b.cast(scale, x.element), zero_point))
    op = nn.QuantizeLinear(x.value, scale.value, zero_point.value, low, high)
    if all(each.constant is not None for each in op.inputs):
        return b.tensor(op.execute(None, [each.array for each in op.inputs])[0], op.result.element)
    if x.value.op and (element := _quantized_type(scale, zero_point)) and element.is_per_tensor:
        op = op.replace(x=_paired(x, element).value)  # Its producer has a range, whoever reads it.
    return Expr(op.result)


def dequantize(q: Expr, scale: Expr, zero_point: Expr | None = None, axis: int = 0) -> Expr:
    """Returns `(q − zero_point) · scale`, in the type of `scale`."""
    zero_point = b.tensor(0, q.element) if zero_point is None else zero_point
    scale, zero_point = _along(scale, q, axis), _along(zero_point, q, axis)
    element = _quantized_type(scale, zero_point, q)
    if element and q.value.constant is not None:
        stored = (q.value.array ^ 0x80).view(np.int8) if q.element is U8 else q.value.array
        return Expr(tfl.Dequantize(tfl.QConst.of(stored, element).result).result)
    if element and (real := _before_quantize(q.value, element, MAX_DISTANCE)) is not None:
        return real
    real = (b.cast(q, scale.element) - b.cast(zero_point, scale.element)) * scale
    return _paired(real, element) if element and element.is_per_tensor else real


def _along(parameter: Expr, x: Expr, axis: int) -> Expr:
    """Returns a scale or zero point in the shape in which it broadcasts against `x`."""
    if parameter.value.tensor.size == 1:
        shape = []
    elif parameter.rank == 1:
        shape = [-1 if each == axis % x.rank else 1 for each in range(x.rank)]
    else:
        return parameter
    if (array := parameter.value.constant) is not None:
        return b.tensor(array.reshape(shape), parameter.element)
    return b.reshape(parameter, shape)


def _quantized_type(scale: Expr, zero_point: Expr, q: Expr | None = None) -> Quantized | None:
    """Returns the type with these parameters, if there is one. uint8 is shifted to int8."""
    scales, zero_points = scale.value.constant, zero_point.value.constant
    storage = (zero_point if q is None else q).element
    if scales is None or zero_points is None or scale.element is not F32:
        return None
    if storage not in (I8, U8, I16) or (storage is I16 and zero_points.any()):
        return None
    scales, zero_points = np.broadcast_arrays(scales, zero_points.astype(int))
    axes = [axis for axis, size in enumerate(scales.shape) if size != 1]
    if len(axes) > 1 or not (np.isfinite(scales) & (scales > 0)).all() or (axes and storage is I16):
        return None
    zero_points = zero_points.squeeze() - 128 * (storage is U8)
    axis = axes[0] if axes else None
    return Quantized(I16 if storage is I16 else I8, scales.squeeze(), zero_points, axis=axis)


def _before_quantize(q: Value, element: Quantized, distance: int) -> Expr | None:
    """Returns `q` as real numbers, if it was quantized to `element` and at most moved since."""
    op = q.op
    if isinstance(op, nn.QuantizeLinear) and element.is_per_tensor:
        if _quantized_type(Expr(op.scale), Expr(op.zero_point)) != element:
            return None
        x = Expr(op.x)
        assert isinstance(q.element, Scalar)
        if (op.low, op.high) != q.element.limits:  # A file cannot narrow an activation's limits.
            bounds = (np.array([op.low, op.high]) - op.zero_point.item) * op.scale.item
            x = b.clip(x, *bounds.tolist())
        return _paired(x, element)
    if not (isinstance(op, _Moving) and element.is_per_tensor and distance):
        return None
    if (real := _before_quantize(op.inputs[0], element, distance - 1)) is None:
        return None
    return Expr(op.replace(**{op.fields.operands[0]: real.value}).result)


def _paired(x: Expr, element: Quantized) -> Expr:
    if isinstance(x.value.op, tfl.Dequantize) and x.value.op.input.element == element:
        return x
    return Expr(tfl.Dequantize(tfl.Quantize.to(x.value, element).result).result)

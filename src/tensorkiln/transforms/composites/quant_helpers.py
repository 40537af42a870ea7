"""The arithmetic that definitions of quantized ops need."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tfr
from tensorkiln.ir import F32, I8, I32, Declined, Quantized, Value, create_op
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.composites.known import attribute_of, items_of, tensor_of

_RANGES = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0, np.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
}


@rule
def activation_range(op: tfr.QuantActRange) -> list[Value]:
    """RELU6  ->  Q(0), Q(6), where Q(v) = clamp(round(v / scale) + zero_point, −128, 127)"""
    activation, scale, zero_point = map(attribute_of, op.inputs)
    require(activation in _RANGES, f"the activation must be one of {', '.join(_RANGES)}")
    require(scale > 0, "the scale must be positive")
    bounds = Quantized(I8, scale, zero_point).quantize(np.array(_RANGES[activation]))
    return [tfr.cast(b.tensor(bound, I32).value) for bound in bounds.tolist()]


@rule
def scale_factor(op: tfr.QuantScaleFactor) -> Value:
    """(s_out, [s_in, s_filter])  ->  s_in · s_filter / s_out"""
    scales = [tensor_of(x).value.array for x in items_of(op.input_scales)]
    require(len(scales) == 2, "it needs the scales of an input and a filter")
    return tfr.cast(b.tensor(scales[0] * scales[1] / attribute_of(op.output_scale), F32).value)


@rule
def rescale(op: tfr.QuantRescale) -> Value:
    """(x, scale, zero_point)  ->  int32(round(x · scale) + zero_point)"""
    scaled = b.cast(tensor_of(op.input), F32) * tensor_of(op.scale)
    return tfr.cast(b.cast(b.rint(scaled) + attribute_of(op.zero_point), I32).value)


@rule
def parameters(op: tfr.QuantQParam) -> list[Value]:
    """x: quantized  ->  its scales, its zero points"""
    element = _quantized(tensor_of(op.input))
    scales, zero_points = b.tensor(element.scales, F32), b.tensor(element.zero_points, I32)
    return [tfr.cast(scales.value), tfr.cast(zero_points.value)]


@rule
def raw_data(op: tfr.QuantRawData) -> Value:
    """x: quantized  ->  its integers"""
    x = tensor_of(op.input)
    storage = _quantized(x).storage
    if x.value.constant is not None:
        return tfr.cast(b.tensor(x.value.constant, storage).value)
    stored = x.value.tensor.with_element(storage)
    return tfr.cast(create_op("quant.scast", [x.value], {}, [stored]).result)


def _quantized(x: b.Expr) -> Quantized:
    if not isinstance(x.element, Quantized):
        raise Declined("its operand is not quantized")
    return x.element

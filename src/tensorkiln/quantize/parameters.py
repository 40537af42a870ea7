"""Scales and zero points for ranges: `real = (stored − zero_point) · scale`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.ir import I8, I16, I32, I64, U8, Array, Quantized, Scalar
from tensorkiln.ir.weights import weight_format

Range = tuple[float, float]

NARROWEST = 1e-6  # Ranges are widened to this, so that no scale is zero.
BIAS_LIMITS = {I8: 2.0**30, I16: 2.0**40}  # By activation type; the rest is room for the products.
LEAST_MULTIPLIER = 2.0**-30  # Of input scale · weight scale / result scale, which kernels apply.


def span(bounds: Range) -> float:
    """Returns the width of a range once it includes zero."""
    return max(bounds[1], 0) - min(bounds[0], 0)


def union(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def range_of(element: Quantized) -> Range:
    low, high = (np.array(element.limits) - element.zero_points) * element.scales
    return float(low), float(high)


def activation_type(bounds: Range, storage: Scalar = I8, *, symmetric: bool = False) -> Quantized:
    """Returns a type in which zero, as in padding, is exact. int16 takes no zero point."""
    least, greatest = storage.limits
    low, high = min(bounds[0], 0.0), max(bounds[1], 0.0)
    if symmetric or storage is I16:
        return Quantized(storage, as_stored(max(-low, high, NARROWEST) / greatest))
    scale = max(high - low, NARROWEST) / (greatest - least)
    return Quantized(storage, as_stored(scale), least + int(0.5 - low / scale))


def weight_type(
    weights: Array, storage: Scalar, axis: int | None, least_scales: Any = 0.0
) -> Quantized:
    """Returns the symmetric type that just covers each channel along `axis`, or the tensor."""
    others = tuple(other for other in range(weights.ndim) if other != axis)
    format = weight_format(storage)
    scales = covering_scales(weights, format.limits, others)
    scales = np.maximum(scales, np.max(least_scales) if axis is None else least_scales)
    return format.element(scales, axis)


def covering_scales(weights: Array, limits: tuple[int, int], axes: int | tuple[int, ...]) -> Array:
    lows, highs = weights.min(axes, initial=0), weights.max(axes, initial=0)
    scales = np.maximum(lows / np.float64(limits[0]), highs / np.float64(limits[1]))
    return np.where(scales > 1e-30, scales, NARROWEST / limits[1])


def least_weight_scales(bias: Array | None, input: Quantized, result: Quantized) -> Any:
    """Returns the scale at which a near-zero channel's bias and multiplier fit their integers."""
    floor = LEAST_MULTIPLIER * result.scales
    if bias is not None:
        floor = np.maximum(floor, np.abs(bias) / BIAS_LIMITS[input.storage])
    return floor / input.scales


def bias_type(input: Quantized, weight: Quantized) -> Quantized:
    """Returns the accumulator's type, at the scale of input times weight."""
    storage = I64 if input.storage is I16 else I32
    axis = None if weight.is_per_tensor else 0
    return Quantized(storage, as_stored(input.scales * weight.scales), axis=axis)


def with_storage(element: Quantized, storage: Scalar) -> Quantized:
    """Returns the same range in other integers. Between int8 and uint8 nothing is lost."""
    if element.storage is storage:
        return element
    if {element.storage, storage} != {I8, U8}:
        return activation_type(range_of(element), storage)
    shift = 128 if storage is U8 else -128
    limits = element.limits[0] + shift, element.limits[1] + shift
    zero_points = element.zero_points + shift
    return Quantized(storage, element.scales, zero_points, axis=element.axis, limits=limits)


def as_stored(scales: Any) -> Array:
    """Rounds scales to float32, as files hold them, so that weights are rounded against those."""
    return np.asarray(scales, np.float32)


def round_trip(real: Array, element: Quantized) -> Array:
    """Returns `dequantize(quantize(real))`; for activations in float32 and in place, for speed."""
    if not element.is_per_tensor or element.storage.bits > 16:
        return element.dequantize(element.quantize(real))
    scale, zero_point = float(element.scales), int(element.zero_points)
    scaled = np.asarray(real * np.float32(1 / scale))
    np.rint(scaled, out=scaled)
    np.clip(scaled, element.limits[0] - zero_point, element.limits[1] - zero_point, out=scaled)
    scaled *= np.float32(scale)
    return scaled

"""Constants with a trained range, `dequantize(quantize(w))`, fold as others do and keep it."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import Array, Quantized, Value, const
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import Reshaping


@rule
def fold_trained_layout(op: tfl.Transpose | Reshaping) -> Value | None:
    """transpose(dequantize(quantize(w)))  ->  dequantize(quantize(transpose(w))), or a reshape"""
    if (trained := trained_constant(op.inputs[0])) is None:
        return None
    weights, element = trained
    others = [x.array for x in op.inputs[1:]]
    (moved,) = op.execute(None, [weights, *others])
    if element.axis is None:
        return _paired(moved, element, element.scales, element.zero_points, None)
    # Follow each weight's channel through the op, and find the axis along which it varies now.
    channels = np.indices(weights.shape)[element.axis].astype(np.float32)
    (places,) = op.execute(None, [channels, *others])
    axes = [axis for axis in range(moved.ndim) if np.diff(places, axis=axis).any()]
    require(len(axes) <= 1, "its channels would lie along several axes")
    axis = axes[0] if axes else moved.ndim - 1
    picked = np.moveaxis(places, axis, 0).reshape(moved.shape[axis], -1)[:, 0].astype(int)
    return _paired(moved, element, element.scales[picked], element.zero_points[picked], axis)


def trained_constant(value: Value) -> tuple[Array, Quantized] | None:
    """Its values, on the grid that it was trained for, and that grid."""
    match value:
        case Value(tfl.Dequantize(Value(tfl.Quantize(source)) as stored)):
            if source.constant is not None and (element := tfl.quantized_element(stored)):
                return element.dequantize(element.quantize(source.array)), element
    return None


def scaled_trained(value: Value, factors: Array, axis: int) -> Value | None:
    """Its integers stay, but for their sign: the factor of each channel goes into the scale."""
    if (trained := trained_constant(value)) is None:
        return None
    weights, element = trained
    is_symmetric = not element.zero_points.any() and sum(element.limits) == 0
    require(is_symmetric and element.axis in (None, axis), "its trained range has no such factor")
    scales = element.scales * np.abs(np.where(factors == 0, 1, factors).ravel())
    return _paired(weights * factors, element, scales.astype(np.float32), 0, axis)


def _paired(
    weights: Array, like: Quantized, scales: Array, zero_points: Array | int, axis: int | None
) -> Value:
    element = Quantized(like.storage, scales, zero_points, axis=axis, limits=like.limits)
    return tfl.Dequantize(tfl.Quantize.to(const(weights), element).result).result

"""Quantized weights fold as other constants do, and keep their integers and scales.

They come as `dequantize(quantize(w))` from training, and as `dequantize(integers)` from a model
that was quantized elsewhere.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import Array, Quantized, Value, const
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import Reshaping


@rule
def fold_trained_layout(op: tfl.Transpose | Reshaping) -> Value | None:
    """transpose(dequantize(w))  ->  dequantize(transpose(w)), and so for a reshape"""
    if trained_grid(op.input) is None:
        return None
    others = [x.array for x in op.inputs[1:]]
    return rearranged(op.input, lambda weights: op.compute(weights, *others))


def trained_grid(value: Value) -> Quantized | None:
    """Returns the type that a constant is rounded to, per tensor or per channel."""
    if not isinstance(value.op, tfl.Dequantize) or _source(value).constant is None:
        return None
    grid = tfl.quantized_element(value.op.input)
    return grid if grid and (grid.is_per_tensor or grid.axis is not None) else None


def is_constant(value: Value) -> bool:
    """Returns whether `value` is a constant, perhaps a quantized one."""
    return value.constant is not None or trained_grid(value) is not None


def trained_constant(value: Value) -> tuple[Array, Quantized] | None:
    """Returns the real values of a quantized constant, and their grid."""
    if (grid := trained_grid(value)) is None:
        return None
    source = _source(value)
    return grid.dequantize(grid.quantize(tfl.real_values(source, source.array))), grid


def rearranged(value: Value, move: Callable[[Array], Array]) -> Value:
    """Returns a constant with its elements moved. Per-channel scales follow their elements."""
    if (grid := trained_grid(value)) is None:
        return const(move(value.array), value.element)
    source = _source(value)
    require(source.element.is_float or source.element == grid, "it is quantized twice")
    moved = move(source.array)
    if grid.axis is not None:
        shape = source.static_shape
        places = move(np.broadcast_to(np.indices(shape, np.int32, sparse=True)[grid.axis], shape))
        axes = [axis for axis in range(moved.ndim) if np.diff(places, axis=axis).any()]
        require(moved.size and moved.ndim and len(axes) <= 1, "its channels would leave their axis")
        axis = axes[0] if axes else moved.ndim - 1
        picked = np.moveaxis(places, axis, 0).reshape(moved.shape[axis], -1)[:, 0]
        grid = regridded(grid, grid.scales[picked], grid.zero_points[picked], axis)
    if source.element.is_float:
        return _paired(grid.dequantize(grid.quantize(moved)), grid)  # A file drops narrow limits.
    return tfl.Dequantize(tfl.QConst.of(moved, grid).result).result


def scaled_trained(value: Value, factors: Array, axis: int) -> Value | None:
    """Returns quantized weights times a factor for each channel, which goes into its scale."""
    if (trained := trained_constant(value)) is None:
        return None
    weights, grid = trained
    low, high = grid.limits
    keeps_sign = low == -high or (factors >= 0).all() or grid.quantize(weights).min() >= -high
    is_able = keeps_sign and not grid.zero_points.any() and grid.axis in (None, axis)
    require(is_able, "its trained range has no such factor")
    scales = grid.scales * np.abs(np.where(factors == 0, 1, factors).ravel())
    grid = regridded(grid, scales.astype(np.float32), 0, axis)
    if _source(value).element.is_float:
        return _paired(weights * factors, grid)
    return tfl.Dequantize(tfl.QConst.of(grid.quantize(weights * factors), grid).result).result


def regridded(like: Quantized, scales: Array, zero_points: Array | int, axis: int) -> Quantized:
    return Quantized(like.storage, scales, zero_points, axis=axis, limits=like.limits)


def _source(value: Value) -> Value:
    """Returns w, from `dequantize(w)` or `dequantize(quantize(w))`."""
    assert value.op is not None
    stored = value.op.inputs[0]
    return stored.op.input if isinstance(stored.op, tfl.Quantize) else stored


def _paired(weights: Array, grid: Quantized) -> Value:
    return tfl.Dequantize(tfl.Quantize.to(const(weights), grid).result).result

"""A layer's weights, as its kernel takes them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorkiln.dialects.tfl.base import quantized_element, real_values
from tensorkiln.ir import F32, Array
from tensorkiln.runtime.native.kernels.epilogue import Stage
from tensorkiln.runtime.native.lowering.context import constant_array
from tensorkiln.runtime.native.lowering.formulas import scale_of, settle
from tensorkiln.runtime.native.support.kinds import Layer
from tensorkiln.runtime.native.targets import Target
from tensorkiln.runtime.native.vectors import FLOAT, Register
from tensorkiln.runtime.native.views import View


class Weights(NamedTuple):
    """Weights in units of their scale, with output channels last. `stage` rescales the sums."""

    filter: Array
    bias: Array
    stage: Stage


def weights_of(op: Layer, channel_axis: int) -> Weights:
    """Returns a layer's weights. Narrow ones of a float layer are widened here, once."""
    filter, element = constant_array(op.filter), quantized_element(op.filter)
    bias = np.zeros(op.result.dim(-1), np.int32) if op.bias is None else constant_array(op.bias)
    if op.input.element is F32 or element is None:
        real = np.moveaxis(real_values(op.filter, filter), channel_axis, -1)
        return Weights(real, bias, Stage(lambda total: settle(total, op)))
    scaled = np.moveaxis(filter, channel_axis, -1) - element.zero_points.astype(np.int16)
    scales = scale_of(op.input) * element.scales.astype(np.float32) / scale_of(op.result)
    is_shrinking = bool(np.abs(scales).max() < 1 / 4)

    def requantize(total: Register, scale: Register) -> Register:
        return settle(total.to(FLOAT) * scale, op, fits_int32=is_shrinking)

    return Weights(scaled, bias, Stage(requantize, [View.constant(scales)]))


def input_dtype(target: Target, op: Layer, filter: Array) -> str:
    """Returns the type that the dot product takes; float32, if the weights are too wide for it."""
    limits = np.iinfo(target.dot.weight)
    fits = op.input.element is not F32 and limits.min <= filter.min() and filter.max() <= limits.max
    return target.dot.dtype if fits else "float32"

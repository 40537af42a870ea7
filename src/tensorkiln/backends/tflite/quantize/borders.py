"""Scales each channel where an int8 layer meets ops that compute in a wider type.

An activation has one scale for all its channels. Weights have one for each output channel, and a
wide `MUL` can undo any scale, so at such a border each channel can have its own.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tensorkiln.backends.tflite.quantize.ranges import (
    EVERYTHING,
    responsive_range,
    without_saturated,
)
from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, Array, Value, const
from tensorkiln.quantize.backend import Backend, Layer, replace_constant, replace_operand
from tensorkiln.quantize.equalize import (
    has_own_weights,
    reads_channels,
    scale_inputs,
    scale_outputs,
)
from tensorkiln.quantize.parameters import span
from tensorkiln.quantize.statistics import Statistics
from tensorkiln.transforms.matching import activation_of

# These end the names of tensors that the float model does not have.
STANDARDIZED, SMOOTHED, CENTRED = " (standardized)", " (smoothed)", " (centred)"
HEADROOM = 1.5  # Other samples exceed a channel's extremes far sooner than a whole tensor's.
LEAST_RADIUS = 1 / 16  # Of an output channel, in units of input range · largest weight.
NEURON_HEADROOM = 3  # Before an activation, a channel may seldom fire, and then matter most.
TYPICAL = 0.95  # The quantile of the channels' ranges, above which a channel is an outlier.

Seen = dict[Value, Statistics]


def standardize_result(value: Value, backend: Backend, seen: Seen) -> None:
    """Gives each channel of a layer's result the whole int8 range, if a layer computes `value`."""
    layer = value.op and backend.layer(value.op)
    if not layer or not can_scale_result(layer, seen):
        return
    lows, highs = seen[value].lows, seen[value].highs
    if responsive_range(value) == EVERYTHING:
        centres, radii = (lows + highs) / 2, (highs - lows) / 2
        # A channel that was quiet on the samples may not be on others, and adds little noise.
        radii = np.minimum(HEADROOM * np.maximum(radii, np.median(radii)), radii.max())
    else:
        low, high = without_saturated(value, seen[value].range)
        highs = np.clip(NEURON_HEADROOM * np.maximum(highs, np.quantile(highs, TYPICAL)), 0, high)
        centres, radii = (low + highs) / 2, (highs - low) / 2
    rescale_result(layer, centres, radii, backend, seen)


def smooth(value: Value, backend: Backend, seen: Seen, outliers_only: bool) -> None:
    """Moves half of the spread between the channels of `value` into the weights that read it.

    After an activation most channels are mostly zero, and say little by their range. There, only
    the outliers are worth shrinking.
    """
    layers = [x for user in value.users if (x := backend.layer(user)) and can_scale_input(x, value)]
    if not (layers and has_channels(value, seen)) or value.name.endswith(STANDARDIZED):
        return
    centres, radii = extent(seen[value], may_shift=not (outliers_only or any(map(pads, layers))))
    if outliers_only:
        least = np.quantile(radii, TYPICAL)
    else:
        each = [x.input_strengths(x.operand(x.weight).array, len(radii)) for x in layers]
        strengths = np.mean(each, 0)
        radii = radii / np.maximum(strengths, strengths.max() / 100 or 1)
        least = np.median(radii) / 4
    if least > 0:
        divisors = np.sqrt(np.maximum(radii / least, 1))
        rescale_input(value, layers, centres, divisors, seen).name += SMOOTHED


def rescale_input(
    value: Value, layers: list[Layer], centres: Array, radii: Array, seen: Seen
) -> Value:
    """layer(x, W, b)  ->  layer((x − c) / r, W·r, b + W·c). Returns the layers' new input."""
    name, shifted = value.name or layers[0].op.loc, value
    if centres.any():
        shifted = tfl.Sub(value, const(centres, F32)).result
        shifted.name, seen[shifted] = name + CENTRED, seen[value].affine(1, -centres)
    scaled = tfl.Mul(shifted, const(1 / radii, F32)).result
    scaled.name, seen[scaled] = name, seen[shifted].affine(1 / radii)
    for layer in layers:
        if centres.any():
            terms = layer.with_inputs_scaled(layer.operand(layer.weight).array, centres)
            _add_to_bias(layer, layer.to_matrices(terms).sum(-1).ravel())
        scale_inputs(layer, radii)
        replace_operand(layer.op, layer.input, scaled)
    return scaled


def rescale_result(
    layer: Layer, centres: Array, radii: Array, backend: Backend, seen: Seen
) -> None:
    """act(layer(x, W, b))  ->  act(layer(x, W / r, (b − c) / r) · r + c)"""
    op, value = layer.op, layer.op.result
    # A finer scale would only resolve the input's rounding, with a multiplier out of range.
    rows = np.abs(layer.to_matrices(layer.operand(layer.weight).array)).max(-1).ravel()
    radii = np.maximum(radii, LEAST_RADIUS * span(seen[layer.operand(layer.input)].range) * rows)
    radii = np.where(radii > 0, radii, 1).astype(np.float32)
    _add_to_bias(layer, -centres)
    scale_outputs(backend.layer(op) or layer, 1 / radii)
    scaled = tfl.Mul(value, const(radii, F32)).result
    restored = tfl.Add(scaled, const(centres, F32), activation_of(op))
    op.attributes["fused_activation_function"] = tfl.Activation.NONE
    restored.loc, restored.result.name = op.loc, value.name
    value.name = (value.name or op.loc) + STANDARDIZED
    scaled.name = (restored.result.name or op.loc) + CENTRED
    value.pass_through(restored)
    seen[restored.result], seen[value] = seen[value], standard(seen[value])
    seen[scaled] = seen[value].affine(radii)


def can_scale_input(layer: Layer, value: Value) -> bool:
    if isinstance(layer.op, tfl.TransposeConv):
        return has_own_weights(layer) and layer.operand(layer.input) is value
    return reads_channels(layer, value)


def can_scale_result(layer: Layer, seen: Seen) -> bool:
    value = layer.op.result
    is_known = layer.operand(layer.input) in seen and has_channels(value, seen)
    return is_known and has_own_weights(layer) and not value.name.endswith(STANDARDIZED)


def has_channels(value: Value, seen: Mapping[Value, Statistics]) -> bool:
    width = (value.tensor.shape or (None,))[-1]
    is_finite = value in seen and bool(np.isfinite(seen[value].range).all())
    return is_finite and seen[value].lows.shape == (width,)


def extent(seen: Statistics, may_shift: bool) -> tuple[Array, Array]:
    """Returns each channel's centre and radius. The centres are zero if that costs little."""
    lows, highs = seen.lows.astype(np.float64), seen.highs.astype(np.float64)
    centres = ((lows + highs) / 2).astype(np.float32).astype(np.float64)
    if not may_shift or np.all(4 * np.abs(centres) <= highs - lows):
        centres = np.zeros_like(centres)
    return centres, np.maximum(highs - centres, centres - lows)


def standard(like: Statistics) -> Statistics:
    """Returns the statistics of channels that each span −1 to 1."""
    seen = like.affine(0, 1)
    seen.lows = -seen.highs
    return seen


def pads(layer: Layer) -> bool:
    """Returns whether it adds zeros, which would no longer be its input's zero after a shift."""
    window = layer.window
    if window is None:
        return isinstance(layer.op, tfl.TransposeConv)
    return window.padding is tfl.Padding.SAME and max(window.sizes) > 1


def _add_to_bias(layer: Layer, shift: Array) -> None:
    if shift.any():
        bias = 0 if layer.op.operands[_bias(layer)] is None else layer.operand(_bias(layer)).array
        replace_constant(layer.op, _bias(layer), bias + shift)


def _bias(layer: Layer) -> int:
    return layer.op.fields.operands.index("bias")

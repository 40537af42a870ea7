"""A model's inputs and outputs, where values are in the user's units, not the network's.

One int8 scale cannot hold a pressure of 101,325 ± 300 beside a strain of ± 0.01. The ops before the
first layers and after the last can stay in float, at little cost, and those layers can read and
write standardized channels, whatever the optimizer folded into them.
"""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import NamedTuple

import numpy as np

from tensorkiln.backends.tflite.quantize.poles import log_front_end
from tensorkiln.backends.tflite.quantize.weights import is_layer, weight_axes
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func
from tensorkiln.ir import F32, Array, Op, Value, const
from tensorkiln.quantize.backend import Backend, Layer, replace_constant, replace_operand
from tensorkiln.quantize.calibration import is_real
from tensorkiln.quantize.equalize import (
    has_own_weights,
    reads_channels,
    scale_inputs,
    scale_outputs,
)
from tensorkiln.quantize.parameters import span
from tensorkiln.quantize.prepare import computes_reals
from tensorkiln.quantize.statistics import Statistics
from tensorkiln.transforms.matching import activation_of

STANDARDIZED = " (standardized)"  # Ends the name of a tensor that the float model does not have.
UNEVEN = 4  # A channel this many times narrower than its tensor loses two bits.
UNEVEN_WEIGHTS = 16  # Training alone seldom sets two inputs' weights this far apart.
# Other samples exceed a channel's extremes far sooner than a whole tensor's.
INPUT_HEADROOM, OUTPUT_HEADROOM = 1.5, 2
LEAST_SHARE = 0.25  # Of a typical input channel's effect: one that barely moved gets this much.
LEAST_RADIUS = 1 / 16  # Of an output channel, in units of input range · largest weight.

_AFFINE = tfl.Add, tfl.Sub, tfl.Mul, tfl.Mean, tfl.Cast
_CLASSIFYING = tfl.Softmax, tfl.ArgMax, tfl.ArgMin


class End(NamedTuple):
    """The ops at one end, and the layers next to them."""

    ops: list[Op]
    layers: list[Layer]
    borders: list[Value]  # What those layers read from this end, or write to it.

    def is_fragile(self, backend: Backend, seen: Mapping[Value, Statistics]) -> bool:
        """Returns False for an end that only scales and moves channels of similar ranges."""
        ops = [op for op in self.ops if not isinstance(op, _CLASSIFYING)]
        values = [*self.borders, *(x for op in ops for x in (*op.inputs, *op.results))]
        # Statistics show only the last axis. A constant shows mixed units along any.
        sizes = [np.abs(x.array) for x in values if is_real(x) and x.constant is not None]
        return (
            any(_is_uneven(seen[x]) for x in values if x in seen)
            or any(x.size and x.max() / UNEVEN > x.min() for x in sizes)
            or not all(isinstance(op, _AFFINE) or backend.shares_scale(op) for op in ops)
        )


def input_end(function: Func, backend: Backend) -> End:
    """Returns the ops that no layer precedes. A filter bank before a logarithm is one of them."""
    front_end = log_front_end(function)
    inner: set[Op] = set()
    layers: list[Layer] = []
    for op in function.body.block:
        if any(x.op in inner for x in op.inputs):
            inner.add(op)
        elif is_layer(op) and op not in front_end:
            inner.add(op)
            layers += filter(None, [backend.layer(op)])
    return End(_outside(inner, function, backend), layers, [x.operand(x.input) for x in layers])


def output_end(function: Func, backend: Backend) -> End:
    """Returns the ops that no layer follows."""
    inner: set[Op] = set()
    layers: list[Layer] = []
    for op in reversed(list(function.body.block)):
        if any(user in inner for x in op.results for user in x.users):
            inner.add(op)
        elif is_layer(op):
            inner.add(op)
            layers += filter(None, [backend.layer(op)])
    return End(_outside(inner, function, backend), layers, [x.op.result for x in layers])


def _outside(inner: set[Op], function: Func, backend: Backend) -> list[Op]:
    def is_lookup(op: Op) -> bool:  # Its table would be four times as large in float.
        tables = (op.inputs[place] for place in weight_axes(op))
        return not is_layer(op) and any(table.constant is not None for table in tables)

    ops = [op for op in function.body.block if op not in inner and computes_reals(op, backend)]
    return [op for op in ops if not is_lookup(op)]


def _is_uneven(seen: Statistics) -> bool:
    widths = seen.highs.astype(np.float64) - seen.lows
    is_finite = bool(np.isfinite(widths).all())
    return is_finite and bool(np.any((widths > 0) & (UNEVEN * widths < span(seen.range))))


def standardize_inputs(end: End, seen: dict[Value, Statistics]) -> None:
    """layer(x, W, b)  ->  layer((x − c) / r, W·r, b + W·c), for each channel's centre and radius"""
    for value in dict.fromkeys(end.borders):
        layers = [layer for layer in end.layers if _reads_channels(layer, value)]
        if not (layers and _has_channels(value, seen) and _is_uneven(seen[value])):
            continue
        # Padding adds zeros, which would no longer be the input's zero after a shift.
        centres, radii = _extent(seen[value], INPUT_HEADROOM, may_shift=not any(map(_pads, layers)))
        each = [x.input_strengths(x.operand(x.weight).array, len(radii)) for x in layers]
        radii = _with_least_share(radii, np.mean(each, 0))
        scaled = tfl.Mul(_shifted(value, centres), const(1 / radii, F32)).result
        scaled.name = (value.name or layers[0].op.loc) + STANDARDIZED
        for layer in layers:
            terms = layer.with_inputs_scaled(layer.operand(layer.weight).array, centres)
            _add_to_bias(layer, layer.to_matrices(terms).sum(-1).ravel())
            scale_inputs(layer, radii)
            replace_operand(layer.op, layer.input, scaled)
        seen[scaled] = _standard(seen[value])


def balance_inputs(layer: Layer) -> None:
    """layer(x, W)  ->  layer(x·s, W / s), where s is the size of the weights that meet each channel

    It needs no samples: weights that differ this much have mixed units folded into them.
    """
    value = layer.operand(layer.input)
    width = (value.tensor.shape or (None,))[-1]
    if width and _reads_channels(layer, value):
        sizes = layer.input_strengths(layer.operand(layer.weight).array, width)
        live = np.where(sizes > 0, sizes, np.inf)
        if sizes.max() > UNEVEN_WEIGHTS * live.min():
            scaled = tfl.Mul(value, const(sizes, F32)).result
            scaled.name = (value.name or layer.op.loc) + STANDARDIZED
            scale_inputs(layer, 1 / live)
            replace_operand(layer.op, layer.input, scaled)


def _reads_channels(layer: Layer, value: Value) -> bool:
    if isinstance(layer.op, tfl.TransposeConv):
        return has_own_weights(layer) and layer.operand(layer.input) is value
    return reads_channels(layer, value)


def _shifted(value: Value, centres: Array) -> Value:
    if not centres.any():
        return value
    shifted = tfl.Sub(value, const(centres, F32)).result
    shifted.name = f"{value.name or 'input'} (centred)"
    return shifted


def _with_least_share(radii: Array, strengths: Array) -> Array:
    """Widens channels that hardly varied on the samples, whose weights would round to zero."""
    effects = radii * strengths
    if not effects.any():
        return np.ones_like(radii)
    least = LEAST_SHARE * np.median(effects[effects > 0])
    radii = np.maximum(radii, least / np.where(strengths > 0, strengths, np.inf))
    return np.where(radii > 0, radii, 1)


def standardize_outputs(end: End, backend: Backend, seen: dict[Value, Statistics]) -> None:
    """act(layer(x, W, b))  ->  act(layer(x, W / r, (b − c) / r) · r + c), likewise"""
    for layer in end.layers:
        op, value, input = layer.op, layer.op.result, layer.operand(layer.input)
        if not (has_own_weights(layer) and input in seen and _has_channels(value, seen)):
            continue
        centres, radii = _extent(seen[value], OUTPUT_HEADROOM, may_shift=True)
        # A finer scale would only resolve the input's rounding, with a multiplier out of range.
        rows = np.abs(layer.to_matrices(layer.operand(layer.weight).array)).max(-1).ravel()
        radii = np.maximum(radii, LEAST_RADIUS * span(seen[input].range) * rows)
        radii = np.where(radii > 0, radii, 1)
        _add_to_bias(layer, -centres)
        scale_outputs(backend.layer(op) or layer, 1 / radii)
        scaled = tfl.Mul(value, const(radii, F32)).result
        restored = tfl.Add(scaled, const(centres, F32), activation_of(op))
        op.attributes["fused_activation_function"] = tfl.Activation.NONE
        restored.loc, restored.result.name = op.loc, value.name
        value.name = (value.name or op.loc) + STANDARDIZED
        scaled.name = f"{restored.result.name or op.loc} (centred)"
        value.pass_through(restored)
        seen[restored.result], seen[value] = seen[value], _standard(seen[value])


def _has_channels(value: Value, seen: Mapping[Value, Statistics]) -> bool:
    width = (value.tensor.shape or (None,))[-1]
    is_finite = value in seen and bool(np.isfinite(seen[value].range).all())
    return is_finite and seen[value].lows.shape == (width,)


def _extent(seen: Statistics, headroom: float, may_shift: bool) -> tuple[Array, Array]:
    """Returns each channel's centre and radius. The centres are zero if that costs little."""
    lows, highs = seen.lows.astype(np.float64), seen.highs.astype(np.float64)
    centres = ((lows + highs) / 2).astype(np.float32).astype(np.float64)
    if not may_shift or np.all(4 * np.abs(centres) <= highs - lows):
        centres = np.zeros_like(centres)
    return centres, headroom * np.maximum(highs - centres, centres - lows)


def _standard(like: Statistics) -> Statistics:
    seen = copy(like)
    seen.lows, seen.highs = -np.ones_like(like.lows), np.ones_like(like.highs)
    return seen


def _pads(layer: Layer) -> bool:
    window = layer.window
    if window is None:
        return isinstance(layer.op, tfl.TransposeConv)
    return window.padding is tfl.Padding.SAME and max(window.sizes) > 1


def _add_to_bias(layer: Layer, shift: Array) -> None:
    if shift.any():
        bias = 0 if layer.bias is None else layer.operand(layer.bias).array
        replace_constant(layer.op, layer.op.fields.operands.index("bias"), bias + shift)

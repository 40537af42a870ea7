"""A model's inputs and outputs, where values are in the user's units, not the network's.

One int8 scale cannot hold a pressure of 101,325 ± 300 beside a strain of ± 0.01. The ops before the
first layers and after the last can stay in float, at little cost, and those layers can read and
write standardized channels, whatever the optimizer folded into them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tensorkiln.backends.tflite.quantize import borders
from tensorkiln.backends.tflite.quantize.poles import log_front_end
from tensorkiln.backends.tflite.quantize.weights import is_layer, weight_axes
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func
from tensorkiln.ir import F32, Array, Op, Value, const
from tensorkiln.quantize.backend import Backend, Layer, replace_operand
from tensorkiln.quantize.calibration import is_real
from tensorkiln.quantize.equalize import (
    scale_inputs,
)
from tensorkiln.quantize.parameters import span
from tensorkiln.quantize.prepare import computes_reals
from tensorkiln.quantize.statistics import Statistics

UNEVEN = 4  # A channel this many times narrower than its tensor loses two bits.
UNEVEN_WEIGHTS = 16  # Training alone seldom sets two inputs' weights this far apart.
# Other samples exceed a channel's extremes far sooner than a whole tensor's.
INPUT_HEADROOM, OUTPUT_HEADROOM = 1.5, 2
LEAST_SHARE = 0.25  # Of a typical input channel's effect: one that barely moved gets this much.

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
    """Lets the first layers read channels that each span the whole range."""
    for value in dict.fromkeys(end.borders):
        layers = [layer for layer in end.layers if borders.can_scale_input(layer, value)]
        if not (layers and borders.has_channels(value, seen) and _is_uneven(seen[value])):
            continue
        centres, radii = borders.extent(seen[value], may_shift=not any(map(borders.pads, layers)))
        each = [x.input_strengths(x.operand(x.weight).array, len(radii)) for x in layers]
        radii = _with_least_share(INPUT_HEADROOM * radii, np.mean(each, 0))
        scaled = borders.rescale_input(value, layers, centres, radii, seen)
        scaled.name += borders.STANDARDIZED
        seen[scaled] = borders.standard(seen[value])


def balance_inputs(layer: Layer) -> None:
    """layer(x, W)  ->  layer(x·s, W / s), where s is the size of the weights that meet each channel

    It needs no samples: weights that differ this much have mixed units folded into them.
    """
    value = layer.operand(layer.input)
    width = (value.tensor.shape or (None,))[-1]
    if width and borders.can_scale_input(layer, value):
        sizes = layer.input_strengths(layer.operand(layer.weight).array, width)
        live = np.where(sizes > 0, sizes, np.inf)
        if sizes.max() > UNEVEN_WEIGHTS * live.min():
            scaled = tfl.Mul(value, const(sizes, F32)).result
            scaled.name = (value.name or layer.op.loc) + borders.STANDARDIZED
            scale_inputs(layer, 1 / live)
            replace_operand(layer.op, layer.input, scaled)


def _with_least_share(radii: Array, strengths: Array) -> Array:
    """Widens channels that hardly varied on the samples, whose weights would round to zero."""
    effects = radii * strengths
    if not effects.any():
        return np.ones_like(radii)
    least = LEAST_SHARE * np.median(effects[effects > 0])
    radii = np.maximum(radii, least / np.where(strengths > 0, strengths, np.inf))
    return np.where(radii > 0, radii, 1)


def standardize_outputs(end: End, backend: Backend, seen: dict[Value, Statistics]) -> None:
    """Lets the last layers write channels that each span the whole range."""
    for layer in end.layers:
        if borders.can_scale_result(layer, seen):
            centres, radii = borders.extent(seen[layer.op.result], may_shift=True)
            borders.rescale_result(layer, centres, OUTPUT_HEADROOM * radii, backend, seen)

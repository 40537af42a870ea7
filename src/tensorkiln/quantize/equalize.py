"""Evens out the channels of an activation, which must all share one scale.

    layer(W·x + b) -> next(V·y)     is     layer(s·W·x + s·b) -> next((V/s)·y)     for s > 0

The first layer's weights have a scale for each channel, so they lose nothing by it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorkiln.dialects.func import Func
from tensorkiln.dialects.quant import RESCALED
from tensorkiln.ir import Array, Op, Value
from tensorkiln.quantize.backend import Backend, Layer, replace_constant
from tensorkiln.quantize.calibration import is_real
from tensorkiln.quantize.statistics import Statistics

MAX_GAIN = 16
LEVELS = 127  # Of an int8 weight, on each side of zero.
GATED_LOW = 0.25  # Of the top of a range: how far below zero the channels of a swish may grow.
# Of the room that a channel has, as an exponent. The rest is left for values that calibration did
# not see, and for the next layer's weights, which grow uneven unless each channel has its own.
SHARE, DEPTHWISE_SHARE = 0.5, 0.75


class _Channels(NamedTuple):
    """Values that have the same channels, with the layers that make them and that read them."""

    values: list[Value]
    makers: list[Layer]
    readers: list[Layer]


def equalize(function: Func, backend: Backend, seen: dict[Value, Statistics]) -> bool:
    """Updates `seen`, which must hold channels' ranges. Returns whether anything changed.

    No channel shrinks or outgrows its tensor's top, so one that saturates a ReLU6 stays as it is.
    """
    changed = False
    for values, makers, readers in list(_closed_sets(function, backend)):
        width = values[0].shape[-1]
        if not all(x in seen and seen[x].lows.shape == (width,) for x in values):
            continue
        is_gated = any(x.op and backend.gate_of(x.op) for x in values)
        room = np.min([_room(seen[x], is_gated) for x in values], 0)
        share = DEPTHWISE_SHARE if all(layer.groups == width for layer in readers) else SHARE
        gains = np.where(np.isfinite(room), np.minimum(room**share, MAX_GAIN), 1).astype("f4")
        if is_gated:  # So that int8 weights with one scale can take them out again exactly.
            gains = gains.min() * LEVELS / np.ceil(LEVELS * (gains.min() / gains))
        for layer in makers:
            scale_outputs(layer, gains)
        for layer in readers:
            scale_inputs(layer, 1 / gains)
        for value in values:
            seen[value] = seen[value].affine(gains)
            name = value.name or (value.op.loc if value.op else "")
            value.name = name.removesuffix(RESCALED) + RESCALED
        changed = True
    return changed


def can_equalize(function: Func, backend: Backend) -> bool:
    return any(_closed_sets(function, backend))


def _room(seen: Statistics, is_gated: bool) -> Array:
    """Returns the factor by which each channel could grow within the tensor's range."""
    low, high = seen.range
    if is_gated:  # Every channel of a swish reaches the same minimum, which must give way.
        low = min(low, -GATED_LOW * high)
    with np.errstate(all="ignore"):
        below = np.where(seen.lows < 0, low / seen.lows, np.inf)
        return np.minimum(below, np.where(seen.highs > 0, high / seen.highs, np.inf))


def has_own_weights(layer: Layer) -> bool:
    weights = layer.operand(layer.weight)
    is_bias_constant = layer.bias is None or layer.operand(layer.bias).constant is not None
    is_own = weights.constant is not None and weights.used_once and is_real(weights)
    return layer.axis is not None and is_own and is_bias_constant


def reads_channels(layer: Layer, value: Value) -> bool:
    if not (layer.has_patches and has_own_weights(layer) and layer.operand(layer.input) is value):
        return False
    depth = layer.to_matrices(layer.operand(layer.weight).array).shape[-1]
    # A matmul may read several positions as one row, but then whole ones.
    return layer.window is not None or depth % (value.shape[-1] or depth + 1) == 0


def _closed_sets(function: Func, backend: Backend) -> Iterator[_Channels]:
    visited: set[Value] = set()
    for op in function.walk():
        if backend.layer(op) and op.result not in visited and op.result.tensor.shape:
            found = _explore(op.result, backend, visited)
            if found is not None and found.readers:
                yield found


def _explore(start: Value, backend: Backend, visited: set[Value]) -> _Channels | None:
    """Returns the values with the channels of `start`; None if any but a layer would see a gain."""
    found, is_closed = _Channels([start], [], []), True
    visited.add(start)

    def passes_through(op: Op | None) -> bool:
        if op is None or backend.layer(op) or not backend.keeps_channels(op):
            return False
        for value in filter(is_real, (*op.inputs, *op.results)):
            if value not in visited and value is not backend.gate_of(op):
                visited.add(value)
                found.values.append(value)
        return True

    for value in found.values:  # It grows as we go.
        maker = value.op and backend.layer(value.op)
        if maker and has_own_weights(maker) and backend.keeps_channels(maker.op):
            found.makers.append(maker)
        else:
            is_closed &= passes_through(value.op)
        for user in value.users:
            if (reader := backend.layer(user)) and reads_channels(reader, value):
                found.readers.append(reader)
            else:
                is_closed &= value is not backend.gate_of(user) and passes_through(user)
    return found if is_closed else None


def scale_outputs(layer: Layer, gains: Array) -> None:
    weights = layer.operand(layer.weight).array
    along = gains.reshape([-1 if axis == layer.axis else 1 for axis in range(weights.ndim)])
    replace_constant(layer.op, layer.weight, weights * along)
    if layer.bias is not None:
        replace_constant(layer.op, layer.bias, layer.operand(layer.bias).array * gains)


def scale_inputs(layer: Layer, factors: Array) -> None:
    weights = layer.operand(layer.weight).array
    replace_constant(layer.op, layer.weight, layer.with_inputs_scaled(weights, factors))

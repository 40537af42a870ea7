"""Constant arithmetic around a convolution or dense layer moves into its weights.

    (w ∗ x + b) · m + a   ->  (w·m) ∗ x + (b·m + a)      This removes batch norm.
    w ∗ (x · m + a) + b   ->  (w·m) ∗ x + (b + w ∗ a)    `a` only where no padding is read.

`m` and `a` vary along channels at most. Weights are copied only when they are scaled.
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, Array, Op, Value, const
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.limits import MAX_DUPLICATED
from tensorkiln.transforms.matching import Reshaping, activation_of, bare, per_channel, private
from tensorkiln.transforms.optimize.arithmetic import affine, require_movable, within_range
from tensorkiln.transforms.optimize.trained import scaled_trained

Layer = tfl.Linear | tfl.Transposed

MAX_DISTANCE = 5  # In ops, from a factor to the layer that takes it.
BLOCK_ROWS, BLOCK_SIZE = 48, 1 << 16  # The least that is scaled at a time.


@rule
def fold_arithmetic_after_layer(op: tfl.Arithmetic | tfl.Neg) -> Op | None:
    """layer(x, w, b) · m + a  ->  layer(x, w·m, b·m + a)"""
    layer = next((made for x in op.inputs if isinstance(made := private(x), Layer)), None)
    if layer is None or (term := affine(op)) is None:
        return None
    scale, shift = (per_channel(c, term.x, _channels(layer)) for c in (term.scale, term.shift))
    with within_range(underflow=False):
        bias, filter = const(_bias(layer) * scale + shift), layer.filter
        if term.scales:
            # Layers that share their batch norm too get equal weights, which are stored once.
            sharers = max(len(x.users) for x in op.inputs)
            factors = _along_outputs(layer, scale)
            trained = scaled_trained(filter, factors, _output_axis(layer))
            filter = trained or _scaled(own_weights(layer, sharers), factors)
    return layer.replace(filter=filter, bias=bias, fused_activation_function=activation_of(op))


@rule
def fold_arithmetic_before_layer(op: Layer) -> Op | None:
    """layer(x · m + a, w, b)  ->  layer(x, w·m, b + w ∗ a), also across a reshape"""
    reshape = op.input.op if isinstance(private(op.input), Reshaping) else None
    term = affine(bare(op.input) if reshape is None else private(reshape.inputs[0]))
    if term is None or not _is_only_for_layers(op.input):
        return None
    depth = op.filter.dim(1) if isinstance(op, tfl.FullyConnected) else op.input.dim(-1)
    scale, shift = (_along_inputs(op, per_channel(c, term.x, depth)) for c in term[1:])
    filter, bias = op.filter, op.bias
    with within_range(underflow=False):
        if term.shifts:
            require(not _reads_padding(op), "the padding would not be shifted")
            # A tied head would gain a bias as long as its vocabulary, and still keep the factor.
            weights = own_weights(op) if bias is None else _floats(filter)
            terms = np.moveaxis(weights * shift, _output_axis(op), 0)
            moved = terms.reshape(len(terms), -1).sum(1, np.float64).astype(np.float32)
            require_movable(term.shift, moved)
            bias = const(_bias(op) + moved)
        if term.scales:
            filter = _scaled(own_weights(op), scale)
    input = term.x if reshape is None else reshape.replace(input=term.x).result
    return op.replace(input=input, filter=filter, bias=bias)


def _is_only_for_layers(value: Value) -> bool:
    """Returns whether it has one user, or else only dense layers with weights, as in attention."""
    return len(value.users) == 1 or all(
        isinstance(user, tfl.FullyConnected) and user.filter.constant is not None
        for user in value.users
    )


@rule
def move_factor_toward_layer(op: tfl.Mul) -> Value | None:
    """(transpose(layer(x)) @ y) · c  ->  transpose(layer(x) · c) @ y, as in attention"""
    term = affine(bare(op.result))
    if term is None or term.scale.size != 1 or isinstance(term.x.op, Layer):
        return None
    return _scaled_at_layer(term.x, const(term.scale.reshape(())), MAX_DISTANCE)


def _scaled_at_layer(value: Value, factor: Value, distance: int) -> Value | None:
    op = bare(value) if value.used_once and distance else None
    if isinstance(op, Layer):
        return tfl.Mul(value, factor).result if op.filter.constant is not None else None
    if isinstance(op, Reshaping | tfl.Transpose | tfl.BatchMatMul):
        for name in ("x", "y") if isinstance(op, tfl.BatchMatMul) else ("input",):
            if scaled := _scaled_at_layer(getattr(op, name), factor, distance - 1):
                return op.replace(**{name: scaled}).result
    return None


def own_weights(layer: Layer, sharers: int = 1) -> Array:
    """Returns the float weights, if a changed copy of them would not make the file larger."""
    require_own_weights(layer, sharers)
    return _floats(layer.filter)


def require_own_weights(layer: Layer, sharers: int = 1) -> None:
    require(layer.filter.element is F32, "its weights are compressed")
    is_small = math.prod(layer.filter.static_shape) <= MAX_DUPLICATED
    require(len(layer.filter.users) <= sharers or is_small, "other layers use its weights")


def _floats(value: Value) -> Array:
    require(value.element is F32, "its weights are compressed")
    return value.array


def _bias(layer: Layer) -> Array:
    return np.zeros(_channels(layer), np.float32) if layer.bias is None else _floats(layer.bias)


def _scaled(weights: Array, scale: Array) -> Value:
    """Scales weights in blocks, so that a transposed view is transposed in cache."""
    scaled, scales = np.empty(weights.shape, np.float32), np.broadcast_to(scale, weights.shape)
    rows = max(BLOCK_ROWS, BLOCK_SIZE * len(weights) // max(weights.size, 1))
    for start in range(0, len(weights), rows):
        block = slice(start, start + rows)
        scaled[block] = weights[block] * scales[block]
    return const(scaled)


def _output_axis(layer: Layer) -> int:
    if isinstance(layer, tfl.DepthwiseConv2D | tfl.Conv3DTranspose):
        return 3
    return 4 if isinstance(layer, tfl.Conv3D) else 0


def _channels(layer: Layer) -> int:
    return layer.filter.dim(_output_axis(layer))


def _along_outputs(layer: Layer, vector: Array) -> Array:
    """Returns a number for each output channel, shaped to broadcast against the weights."""
    return vector.reshape(-1, *[1] * (layer.filter.rank - 1 - _output_axis(layer)))


def _along_inputs(layer: Layer, vector: Array) -> Array:
    """Returns a number for each input channel, shaped to broadcast against the weights."""
    match layer:
        case tfl.DepthwiseConv2D():
            return np.repeat(vector, _channels(layer) // len(vector))
        case tfl.Conv3D():
            return vector[:, None]
        case tfl.Conv2D():
            groups = vector.reshape(-1, 1, 1, layer.filter.dim(3))
            return np.repeat(groups, _channels(layer) // len(groups), axis=0)
    return vector


def _reads_padding(layer: Layer) -> bool:
    if isinstance(layer, tfl.Convolution | tfl.Conv3D):
        return layer.padding is tfl.Padding.SAME and max(layer.window.sizes) > 1
    return isinstance(layer, tfl.Transposed)

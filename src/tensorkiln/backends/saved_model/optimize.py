"""Constant arithmetic after a convolution or matmul moves into it, in the tf dialect.

(w ∗ x + b) · m + a   ->  bias_add((w·m) ∗ x, b·m + a)      This removes batch norm.
"""

from __future__ import annotations

import sys

import numpy as np

from tensorkiln.dialects import tf
from tensorkiln.ir import F32, Array, Module, Op, Value, const
from tensorkiln.rewrite import Replacement, apply_rules, register_pass, require, rule, rules_in
from tensorkiln.transforms.cleanup import eliminate_common_subexpressions
from tensorkiln.transforms.limits import MAX_DUPLICATED
from tensorkiln.transforms.prepare_tf import identities, layers, superseded

Contraction = tf.Convolution | tf.MatMul | tf.BatchMatMulV2 | tf.Einsum
Arithmetic = tf.Add | tf.AddV2 | tf.Sub | tf.Mul | tf.RealDiv


@register_pass("tf-optimize")
def optimize_tf(module: Module) -> None:
    """Put channels last, and bring each contraction, its bias and its activation together."""
    apply_rules(module, [*rules_in(identities, superseded), layers.put_channels_last])
    eliminate_common_subexpressions(module)
    apply_rules(module, rules_in(sys.modules[__name__]))
    eliminate_common_subexpressions(module)


def output_axis(op: Op) -> int | None:
    """Returns the axis of the second operand that becomes the last of the result, if one does."""
    rank = op.inputs[-1].rank
    match op:
        case tf.DepthwiseConv2dNative():
            return 2 if op.filter.dim(3) == 1 else None
        case tf.MatMul(transpose_b=True) | tf.BatchMatMulV2(adj_y=True):
            return rank - 2
        case tf.Einsum():
            (*inputs, weights), result = tf.einsum_labels(op.equation, [x.rank for x in op.values])
            last = result[-1] if result else ""
            is_own = len(inputs) == 1 and last not in inputs[0] and weights.count(last) == 1
            return weights.index(last) if is_own else None
    return rank - 1


def is_channels_first(op: Op | None) -> bool:
    return isinstance(op, tf.Formatted) and op.channels_first


def _layer(value: Value) -> tuple[Op, tf.BiasAdd | None] | None:
    """Returns the contraction that makes `value` for one user alone, and the bias after it."""
    biased = value.op if isinstance(value.op, tf.BiasAdd) and value.used_once else None
    product = value if biased is None else biased.value
    if isinstance(product.op, Contraction) and product.used_once and product.element is F32:
        is_first = is_channels_first(product.op) or is_channels_first(biased)
        return None if is_first or product.rank < 2 else (product.op, biased)
    return None


def _operand_and_constant(op: Op) -> tuple[Value, Array]:
    """Returns a binary op's other operand, and its scalar or per-channel constant by channel."""
    x, other = op.inputs
    if x.constant is not None and isinstance(op, tf.Add | tf.AddV2 | tf.Mul):
        x, other = other, x
    array = other.array
    fits = max(array.ndim, 1) <= x.rank and array.size in (1, x.dim(-1))
    require(fits and array.size == (array.shape or (1,))[-1], "it varies along another axis")
    return x, np.broadcast_to(array.ravel(), x.dim(-1))


def _kept_channels(value: Value) -> Op | None:
    """Returns the reshape that makes `value` of a layer's result, if it keeps the last axis."""
    op = value.op
    if isinstance(op, tf.Reshape | tf.Squeeze) and value.used_once and _layer(op.input):
        return op if value.rank > 0 and value.dim(-1) == op.input.dim(-1) else None
    return None


@rule
def expand_batch_norm_after_layer(op: tf.FusedBatchNorm) -> Replacement:
    """batch_norm(layer(x))  ->  layer(x)·m + a"""
    is_fixed = not op.is_training and all(x.constant is not None for x in op.inputs[1:])
    if is_fixed and (_layer(op.x) or _kept_channels(op.x)):
        return layers.expand_batch_norm(op)
    return None


@rule
def fold_arithmetic(op: Arithmetic | tf.BiasAdd) -> Op | None:
    """(layer(x, w) + b) · m + a  ->  bias_add(layer(x, w·m), b·m + a)"""
    x, values = _operand_and_constant(op)
    if (found := _layer(x)) is None:
        return None
    layer, biased = found
    if isinstance(op, tf.BiasAdd) and (biased is None or op.channels_first):
        return None
    with np.errstate(all="ignore"):
        if isinstance(op, tf.Mul | tf.RealDiv):
            factors = values if isinstance(op, tf.Mul) else 1 / values
            layer = _scaled(layer, factors)
            bias = None if biased is None else biased.bias.array * factors
        else:
            bias = -values if isinstance(op, tf.Sub) else values
            bias = bias if biased is None else biased.bias.array + bias
    return layer if bias is None else tf.BiasAdd(layer.result, _finite(bias))


def _scaled(layer: Op, factors: Array) -> Op:
    weights = layer.inputs[-1]
    require(weights.used_once or weights.array.size <= MAX_DUPLICATED, "its weights are shared")
    if isinstance(layer, tf.DepthwiseConv2dNative):
        factors = factors.reshape(weights.static_shape[2:])
    else:
        axis = output_axis(layer)
        require(axis is not None, "its weights have no axis of channels")
        factors = factors.reshape([-1 if each == axis else 1 for each in range(weights.rank)])
    scaled = _finite(weights.array * factors)
    scaled.name = weights.name
    return layer.build([*layer.inputs[:-1], scaled], layer.attributes, loc=layer.loc)


def _finite(array: Array) -> Value:
    require(np.isfinite(array).all(), "a constant would not be finite")
    return const(array, F32)


@rule
def move_reshape_past_channelwise(
    op: Arithmetic | tf.BiasAdd | tf.Relu | tf.Relu6 | tf.Elu,
) -> Op | None:
    """f(reshape(layer(x)))  ->  reshape(f(layer(x))), as in 1-D convolutions and tensordot"""
    x, values = _operand_and_constant(op) if len(op.inputs) > 1 else (op.inputs[0], None)
    if (reshape := _kept_channels(x)) is None or is_channels_first(op):
        return None
    operands = [reshape.inputs[0], *([] if values is None else [const(values)])]
    return reshape.replace(input=op.build(operands, {}).result)

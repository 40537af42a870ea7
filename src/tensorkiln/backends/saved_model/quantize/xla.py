"""Contractions of int8 values cast to int32 become XLA's, which take the int8 values themselves.

(x − z) ∗ w  =  x ∗ w − z · Σw,      where a convolution pads x with z
"""

from __future__ import annotations

import numpy as np

from tensorkiln.backends.saved_model.quantize.backend import (
    groups_of,
    transposes_input,
    transposes_weights,
)
from tensorkiln.backends.saved_model.quantize.library import kept_as_integers
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.sizes import may_pad, window_edges
from tensorkiln.ir import I8, I32, Array, Module, Op, Value
from tensorkiln.ir.dimension_numbers import ConvDimensions, DotDimensions
from tensorkiln.rewrite import apply_rules, register_pass, require, rule


@register_pass("quant-replace-cast-hacks-with-tf-xla-ops")
def use_xla_ops(module: Module) -> None:
    """Replace int32 contractions of int8 values by XlaConvV2 and XlaDotV2. Run after inlining."""
    apply_rules(module, [convolve_int8, multiply_int8], folding=False)


def _narrow_operands(op: Op) -> tuple[b.Expr, int, Array] | None:
    """Returns the int8 input, its zero point and the int8 weights."""
    x, zero_point = op.inputs[0], 0
    if isinstance(shift := x.op, tf.Sub) and shift.y.array.ndim == 0:
        x, zero_point = shift.x, shift.y.item
    match x, op.inputs[-1]:
        case Value(tf.Cast(input)), Value(tf.Cast(Value(tf.Identity(weights)))) if (
            (input.element, weights.element, x.element) == (I8, I8, I32)
            and zero_point in range(-128, 128)
            and len(op.inputs) == 2
        ):
            return b.Expr(input), zero_point, weights.array
    return None


@rule
def convolve_int8(op: tf.Convolution) -> Value | None:
    """conv(cast(x) − z, cast(w))  ->  xla_conv(pad(x, z), w) − z · Σw"""
    if (found := _narrow_operands(op)) is None or op.channels_first:
        return None
    (x, zero_point, weights), window = found, op.window
    if isinstance(op, tf.DepthwiseConv2dNative):
        weights = weights.reshape(*window.sizes, 1, -1)
    if may_pad(edges := window_edges(window, x.sizes[1:-1])):
        x = b.pad(x, [(0, 0), *edges, (0, 0)], zero_point)
    rank = len(window.sizes)
    geometry = window.strides, [(0, 0)] * rank, [1] * rank, window.dilations, groups_of(op)
    sums = b.op(
        tf.XlaConvV2,
        *(x, kept_as_integers(b.tensor(weights, I8)), *geometry),
        dimension_numbers=tf.serialized(ConvDimensions.channels_last(rank), tf.XlaConvV2.message),
        preferred_element_type=I32,
    )
    return _corrected(sums, zero_point, weights.sum(tuple(range(rank + 1)), np.int32))


@rule
def multiply_int8(op: tf.MatMul | tf.BatchMatMulV2 | tf.Einsum) -> Value | None:
    """(cast(x) − z) @ cast(w)  ->  xla_dot(x, w) − z · Σw"""
    if (found := _narrow_operands(op)) is None:
        return None
    x, zero_point, weights = found
    (left, right), result = tf.einsum_labels(_equation(op), [x.rank, weights.ndim])
    shared = [label for label in left if label in right]
    batch = [label for label in shared if label in result]
    summed = [label for label in shared if label not in result]
    made = [*batch, *(label for label in (*left, *right) if label not in shared)]
    is_plain = sorted(made) == sorted(result) and all(len({*x}) == len(x) for x in (left, right))
    require(is_plain, "it takes a diagonal, or sums over one operand's own axis")
    sizes, weight_sizes = dict(zip(left, x.shape)), dict(zip(right, weights.shape))
    for label in shared:
        is_dynamic = sizes[label] is None and label in summed
        require(is_dynamic or sizes[label] == weight_sizes[label], "it broadcasts")
    numbers = DotDimensions(
        lhs_batching_dimensions=tuple(map(left.index, batch)),
        rhs_batching_dimensions=tuple(map(right.index, batch)),
        lhs_contracting_dimensions=tuple(map(left.index, summed)),
        rhs_contracting_dimensions=tuple(map(right.index, summed)),
    )
    sums = b.op(
        tf.XlaDotV2,
        *(x, kept_as_integers(b.tensor(weights, I8))),
        dimension_numbers=tf.serialized(numbers, tf.XlaDotV2.message),
        preferred_element_type=I32,
    )
    kept = [right.index(label) for label in result if label in right]
    totals = np.einsum(weights.astype(np.int32), range(weights.ndim), kept)
    totals = np.expand_dims(totals, [axis for axis, x in enumerate(result) if x not in right])
    return _corrected(b.transpose(sums, map(made.index, result)), zero_point, totals)


def _corrected(sums: b.Expr, zero_point: int, totals: Array) -> Value:
    """Corrects for the zero point by an addition, which merges with that of the bias."""
    return (sums + b.tensor(-zero_point * totals, I32)).value if zero_point else sums.value


def _equation(op: Op) -> str:
    if isinstance(op, tf.Einsum):
        return op.equation
    left = "ji" if transposes_input(op) else "ij"
    right = "kj" if transposes_weights(op) else "jk"
    return f"...{left},...{right}->...ik"

"""NCHW to NHWC within StableHLO.

    conv(x, w)                        ->  transpose(conv(transpose(x), transpose(w)))
    f(transpose(x), transpose(y), c)  ->  transpose(f(x, y, transpose⁻¹(c)))
    transpose(transpose(x))           ->  x

A conversion to builtins needs only the first, since the optimizer moves transposes for it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.ir import Module, Op, Value
from tensorkiln.ir.dimension_numbers import ConvDimensions
from tensorkiln.rewrite import apply_rules, register_pass, require, rule

_PER_AXIS = (
    *("window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"),
    *("edge_padding_low", "edge_padding_high", "interior_padding"),
    *("start_indices", "limit_indices", "strides"),
)


@register_pass("stablehlo-nchw-convolution-to-nhwc")
def convolutions_to_nhwc(module: Module) -> None:
    """Give each convolution an NHWC input and an HWIO kernel, between transposes."""
    apply_rules(module, [make_channels_last], folding=False)


@register_pass("stablehlo-defer-activation-transpose")
def defer_transposes(module: Module) -> None:
    """Move transposes past elementwise ops, pools, pads and concatenations, until they cancel."""
    apply_rules(module, [defer_transpose, merge_transposes], folding=False)


@register_pass("stablehlo-fold-constant-transpose")
def fold_constant_transposes(module: Module) -> None:
    """Transpose constants, and broadcasts of them, ahead of time."""
    apply_rules(module, [fold_transpose], folding=False)


@register_pass("stablehlo-process-nchw-tensor")
def process_nchw(module: Module) -> None:
    """Make a graph of NCHW convolutions work in NHWC, with transposes only at its ends."""
    convolutions_to_nhwc(module)
    defer_transposes(module)
    fold_constant_transposes(module)


def has_channels_last(op: hlo.Convolving) -> bool:
    return all(order == sorted(order) for order in op.layouts)


def _transposed(x: Value, order: Sequence[int]) -> Value:
    order = tuple(map(int, order))
    return x if list(order) == sorted(order) else hlo.Transpose(x, order).result


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _rebuilt(op: Op, operands: list[Value], order: Sequence[int], changes: dict[str, Any]) -> Value:
    """Builds `op` on operands in another layout, and transposes its result back."""
    type = op.result.tensor.with_shape(op.result.shape[axis] for axis in order)
    regions = [region.clone() for region in op.regions]
    moved = op.build(operands, op.attributes | changes, [type], regions)
    return _transposed(moved.result, _inverse(order))


@rule
def make_channels_last(op: hlo.Convolving) -> Value | None:
    """conv(x, w)  ->  transpose(conv(transpose(x), transpose(w)))"""
    if has_channels_last(op):
        return None
    to_input, to_kernel, to_output = op.layouts
    numbers = ConvDimensions.channels_last(op.spatial_rank)
    operands = [_transposed(op.lhs, to_input), _transposed(op.rhs, to_kernel), *op.inputs[2:]]
    return _rebuilt(op, operands, to_output, {"dimension_numbers": numbers})


@rule
def defer_transpose(
    op: common.Elementwise | hlo.ReduceWindow | hlo.Pad | hlo.Slice | hlo.Concatenate,
) -> Value | None:
    """f(transpose(x), transpose(y), c)  ->  transpose(f(x, y, transpose⁻¹(c)))"""
    laid_out = [x for x in op.inputs if x.rank and not _is_free_to_transpose(x)]
    orders = {tuple(x.op.permutation) if isinstance(x.op, hlo.Transpose) else () for x in laid_out}
    if len(orders) != 1 or () in orders or len(op.results) != 1:
        return None
    require(op.name.startswith(("stablehlo.", "chlo.")), "it is of another dialect")
    back = _inverse(orders.pop())
    changes: dict[str, Any] = {
        name: stated[back] if isinstance(stated, np.ndarray) else tuple(stated[i] for i in back)
        for name in _PER_AXIS
        if (stated := op.attributes.get(name)) is not None
    }
    if isinstance(op, hlo.Concatenate):
        changes["dimension"] = back.index(op.dimension)
    return _rebuilt(op, [_transposed(x, back) if x.rank else x for x in op.inputs], back, changes)


def _is_free_to_transpose(x: Value) -> bool:
    while isinstance(x.op, hlo.Transpose):
        x = x.op.input
    return x.constant is not None or isinstance(x.op, hlo.BroadcastInDim)


@rule
def merge_transposes(op: hlo.Transpose) -> Value | None:
    """transpose(transpose(x, p), q)  ->  transpose(x, p∘q), or x"""
    if not isinstance(inner := op.input.op, hlo.Transpose):
        return None
    return _transposed(inner.input, [inner.permutation[axis] for axis in op.permutation])


@rule
def fold_transpose(op: hlo.Transpose) -> Op | None:
    """transpose(c)  ->  cᵀ;  transpose(broadcast(x))  ->  broadcast(x) along other axes"""
    order = list(op.permutation)
    if op.input.constant is not None:
        return hlo.Constant.build((), {"value": op.input.array.transpose(order)}, [op.result.type])
    if not isinstance(spread := op.input.op, hlo.BroadcastInDim):
        return None
    axes = [order.index(axis) for axis in spread.broadcast_dimensions]
    x = _transposed(spread.input, _inverse(axes))
    return hlo.BroadcastInDim.of(op.result.type, x, broadcast_dimensions=tuple(sorted(axes)))

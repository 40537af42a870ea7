"""NCHW to NHWC within StableHLO.

conv(x, w)                        ->  transpose(conv(transpose(x), transpose(w)))
f(transpose(x), transpose(y), c)  ->  transpose(f(x, y, transpose⁻¹(c)))
transpose(transpose(x))           ->  x
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.frontends.stablehlo.legalize.channels_last import (
    inverse,
    make_channels_last,
    rebuilt,
    transposed,
)
from tensorkiln.ir import Module, Op, Value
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
    back = inverse(orders.pop())
    changes: dict[str, Any] = {
        name: stated[back] if isinstance(stated, np.ndarray) else tuple(stated[i] for i in back)
        for name in _PER_AXIS
        if (stated := op.attributes.get(name)) is not None
    }
    if isinstance(op, hlo.Concatenate):
        changes["dimension"] = back.index(op.dimension)
    return rebuilt(op, [transposed(x, back) if x.rank else x for x in op.inputs], back, changes)


def _is_free_to_transpose(x: Value) -> bool:
    while isinstance(x.op, hlo.Transpose):
        x = x.op.input
    return x.constant is not None or isinstance(x.op, hlo.BroadcastInDim)


@rule
def merge_transposes(op: hlo.Transpose) -> Value | None:
    """transpose(transpose(x, p), q)  ->  transpose(x, p∘q), or x"""
    if not isinstance(inner := op.input.op, hlo.Transpose):
        return None
    return transposed(inner.input, [inner.permutation[axis] for axis in op.permutation])


@rule
def fold_transpose(op: hlo.Transpose) -> Op | None:
    """transpose(c)  ->  cᵀ;  transpose(broadcast(x))  ->  broadcast(x) along other axes"""
    order = list(op.permutation)
    if op.input.constant is not None:
        return hlo.Constant.build((), {"value": op.input.array.transpose(order)}, [op.result.type])
    if not isinstance(spread := op.input.op, hlo.BroadcastInDim):
        return None
    axes = [order.index(axis) for axis in spread.broadcast_dimensions]
    x = transposed(spread.input, inverse(axes))
    return hlo.BroadcastInDim.of(op.result.type, x, broadcast_dimensions=tuple(sorted(axes)))

"""Makes StableHLO convolutions NHWC, between transposes that the optimizer then moves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.ir import Op, Value
from tensorkiln.ir.dimension_numbers import ConvDimensions
from tensorkiln.rewrite import rule


def has_channels_last(op: hlo.Convolving) -> bool:
    return all(order == sorted(order) for order in op.layouts)


def transposed(x: Value, order: Sequence[int]) -> Value:
    order = tuple(map(int, order))
    return x if list(order) == sorted(order) else hlo.Transpose(x, order).result


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def rebuilt(op: Op, operands: list[Value], order: Sequence[int], changes: dict[str, Any]) -> Value:
    """Builds `op` on operands in another layout, and transposes its result back."""
    type = op.result.tensor.with_shape(op.result.shape[axis] for axis in order)
    regions = [region.clone() for region in op.regions]
    moved = op.build(operands, op.attributes | changes, [type], regions)
    return transposed(moved.result, inverse(order))


@rule
def make_channels_last(op: hlo.Convolving) -> Value | None:
    """conv(x, w)  ->  transpose(conv(transpose(x), transpose(w)))"""
    if has_channels_last(op):
        return None
    to_input, to_kernel, to_output = op.layouts
    numbers = ConvDimensions.channels_last(op.spatial_rank)
    operands = [transposed(op.lhs, to_input), transposed(op.rhs, to_kernel), *op.inputs[2:]]
    return rebuilt(op, operands, to_output, {"dimension_numbers": numbers})

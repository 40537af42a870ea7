"""Convolutions, once their channels are last. The optimizer folds padding into SAME later."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.sizes import Edges, edges_in
from tensorkiln.frontends.stablehlo.legalize.arrays import flipped, padded
from tensorkiln.frontends.stablehlo.legalize.broadcasts import with_unit_axes
from tensorkiln.frontends.stablehlo.legalize.channels_last import has_channels_last
from tensorkiln.ir import Value
from tensorkiln.rewrite import require, rule


@rule
def lower_convolution(op: hlo.Convolving) -> Value:
    """convolution(x, w)  ->  conv(pad(x), w), or its transpose where x is spread out"""
    require(has_channels_last(op), "")
    require(op.spatial_rank <= 3, "builtins convolve along at most three axes")
    x, kernel = (b.cast(operand, op.result.element) for operand in (op.lhs, op.rhs))
    kernel = flipped(kernel, op.reversed_axes)
    if op.batch_group_count > 1:
        x = b.concat(b.split(x, op.batch_group_count, 0), -1)

    added = max(2 - op.spatial_rank, 0)  # A 1-D convolution is one of height 1.
    x, kernel = with_unit_axes(x, range(1, added + 1)), with_unit_axes(kernel, range(added))
    strides, dilations = (
        (1,) * added + hlo.or_ones(each, op.spatial_rank)
        for each in (op.window_strides, op.rhs_dilation)
    )
    stated = op.edges if isinstance(op, hlo.Convolution) else edges_in(op.inputs[2])
    edges, gaps = [*[(0, 0)] * added, *stated], [0] * added + op.gaps
    if any(gaps) and {*strides, *dilations, op.feature_group_count, op.batch_group_count} == {1}:
        result = _transposed(x, kernel, edges, [gap + 1 for gap in gaps])
    else:
        x = padded(x, [(0, 0), *edges, (0, 0)], [0, *gaps, 0])
        result = Expr(
            nn.Conv(x.value, kernel.value, strides=strides, dilations=dilations).lowered()
        )
    return (b.squeeze(result, *range(1, added + 1)) if added else result).value


def _transposed(x: Expr, kernel: Expr, edges: Edges, strides: Sequence[int]) -> Expr:
    """Builds a transposed convolution: whole for padding of kernel − 1, and cropped for less."""
    taps = kernel.value.static_shape[:-2]
    filter = b.move_axis(flipped(kernel, range(len(taps))), -1, -2)
    whole = [(x.size(axis + 1) - 1) * strides[axis] + n for axis, n in enumerate(taps)]
    margins = [(low - n + 1, high - n + 1) for (low, high), n in zip(edges, taps)]

    def transposed(sizes: Sequence[Size], pads: Sequence[Size] = ()) -> Expr:
        options: dict[str, Any] = {"strides": tuple(strides), "pads": tuple(pads)}
        layer = nn.ConvTranspose(x.value, filter.value, sizes=b.vector(sizes).value, **options)
        return Expr(layer.lowered())

    sizes = [size + low + high for size, (low, high) in zip(whole, margins)]
    if all(isinstance(size, int) and low <= 0 for size, (low, _) in zip(sizes, margins)):
        return transposed(sizes, [-amount for ends in margins for amount in ends])
    return padded(transposed(whole), [(0, 0), *margins, (0, 0)])

"""Quantize/dequantize pairs, which carry the ranges of a trained or pre-quantized model.

While the optimizer runs, `dequantize(quantize(x))` is one elementwise op from float to float. Every
rule that moves transposes or reshapes past elementwise ops then moves them past pairs, and no rule
that fuses arithmetic sees across one.

    pair(pad(x))             ->  pad(pair(x))         and so for reshapes
    pair(move(pair(x)))      ->  move(pair(x))        on one grid
    pair(relu(pair(x)))      ->  pair(relu(x))        on one grid

An op that only moves elements needs no pair of its own: the quantizer gives it its operand's range.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensorkiln.dialects import common, tfl
from tensorkiln.ir import F32, Array, Op, Quantized, Value
from tensorkiln.rewrite import erase_if_dead, require, rule
from tensorkiln.transforms.matching import Reshaping, private, scalar

MAX_DISTANCE = 8  # In ops, between two pairs on one grid.

_Moving = Reshaping | tfl.Transpose | tfl.Pad


class Pair(tfl.TflOp):
    """`dequantize(quantize(input))`. It is in no dialect, since it never outlives a pass."""

    name = "quantize/dequantize"
    input: Value
    grid: Quantized
    foldable = False

    def compute(self, input: Array) -> Any:
        return self.grid.dequantize(self.grid.quantize(input))


class TensorPair(Pair, common.Elementwise):
    """A pair with one scale."""


class ChannelPair(Pair):
    """A pair with a scale for each index along `grid.axis`."""


@contextmanager
def pairs_as_ops(root: Op) -> Iterator[bool]:
    """Merges each pair on an activation into one op, and splits it again afterwards.

    Yields whether there are any.
    """
    quantizers = list(filter(starts_pair, root.walk()))
    for quantize in quantizers:
        grid = quantize.result.element
        assert isinstance(grid, Quantized)
        for user in list(quantize.result.users):
            pair = (TensorPair if grid.is_per_tensor else ChannelPair)(quantize.inputs[0], grid)
            user.replace_with(pair)
        erase_if_dead([quantize])
    try:
        yield bool(quantizers)
    finally:
        for op in list(root.walk()) if quantizers else ():
            if isinstance(op, Pair):
                op.replace_with(tfl.Dequantize(tfl.Quantize.to(op.input, op.grid).result))


def starts_pair(op: Op) -> bool:
    """Returns whether `op` quantizes an activation only for it to be dequantized."""
    if not isinstance(op, tfl.Quantize):
        return False
    grid = tfl.quantized_element(op.result)
    return (
        op.input.element is F32
        and op.input.constant is None
        and grid is not None
        and (grid.is_per_tensor or grid.axis is not None)
        and all(isinstance(user, tfl.Dequantize) for user in op.result.users)
    )


@rule
def drop_repeated_pair(op: TensorPair) -> Value | None:
    """pair(move(pair(x)))  ->  move(pair(x)), on one grid"""
    made = op.input.op
    for _ in range(MAX_DISTANCE):
        if not isinstance(made, _Moving):
            break
        made = made.input.op
    return op.input if isinstance(made, TensorPair) and made.grid == op.grid else None


@rule
def round_before_padding(op: TensorPair) -> Op | None:
    """pair(pad(x))  ->  pad(pair(x)), since zero lies on every grid"""
    pad = private(op.input)
    if isinstance(pad, tfl.Pad) and op.grid.limits[0] <= op.grid.zero_points <= op.grid.limits[1]:
        return pad.replace(input=op.replace(input=pad.input).result)
    return None


@rule
def round_once_around_relu(op: TensorPair) -> Op | None:
    """pair(relu(pair(x)))  ->  pair(relu(x)), on one grid, so that a layer can absorb the relu"""
    relu = private(op.input)
    if not isinstance(relu, tfl.Relu | tfl.Relu6 | tfl.ReluN1To1):
        return None
    if isinstance(inner := private(relu.x), TensorPair) and inner.grid == op.grid:
        return op.replace(input=relu.replace(x=inner.input).result)
    return None


@rule
def range_before_factor(op: TensorPair) -> Op | None:
    """pair(f(x) · c)  ->  pair(pair′(f(x)) · c), on the grid divided by c, which rounds alike

    The f of a hard sigmoid then has a range, and can compute in integers.
    """
    product = private(op.input)
    if not isinstance(product, tfl.Mul) or not 0 < (factor := scalar(product.y) or 0) < math.inf:
        return None
    made = product.x.op
    if not isinstance(made, tfl.Arithmetic | tfl.Relu6 | tfl.Pool2D) or not product.x.used_once:
        return None
    scale = np.float32(op.grid.scales / factor)
    require(np.finfo(np.float32).tiny < scale < np.inf, "no file holds that scale")
    grid = Quantized(op.grid.storage, scale, op.grid.zero_points, limits=op.grid.limits)
    return op.replace(input=product.replace(x=TensorPair(product.x, grid).result).result)

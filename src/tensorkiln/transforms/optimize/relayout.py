"""Ops that can work on their operands in any order of axes.

    f(x, y)  =  transpose(f′(transpose(x, p⁻¹), transpose(y, p⁻¹)), p)

f′ is f with its axes renamed. layout.py decides where this pays.
"""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import common, tfl
from tensorkiln.ir import NotKnown, Op, Value, const
from tensorkiln.transforms.matching import ints, reshaped, with_operands
from tensorkiln.transforms.optimize.pairs import ChannelPair
from tensorkiln.transforms.optimize.trained import regridded
from tensorkiln.transforms.optimize.transposes import Permutation, inverse, transposed

_MASKS = ("begin_mask", "end_mask", "shrink_axis_mask")
_WithAxis = tfl.Split | tfl.SplitV | tfl.Cumsum | common.ArgReduction
_WithVectors = common.Padded | tfl.Slice | tfl.StridedSlice | tfl.Tile
_WithAxes = common.Reduction | tfl.ReverseV2
_WithAxisAttribute = tfl.Concatenation | tfl.Gather | ChannelPair

Movable = common.Elementwise | _WithAxis | _WithAxisAttribute | _WithVectors | _WithAxes


def laid_out_operands(op: Op) -> list[Value]:
    """Returns the operands that have a layout: none, if `op` cannot work in another."""
    if not (isinstance(op, Movable) and isinstance(op, tfl.TflOp)):
        return []
    try:
        if isinstance(op, common.Elementwise | tfl.Concatenation):
            rank = op.result.rank
            operands = [x for x in op.inputs if x.rank == rank or x.tensor.size != 1]
            can_grow = all(x.rank == rank or x.shape.count(None) <= 1 for x in operands)
            return operands if can_grow and all(0 not in x.shape for x in operands) else []
        if isinstance(op, tfl.Gather):
            return [op.params] if op.indices.array.ndim == 1 and not op.batch_dims else []
        if isinstance(op, tfl.StridedSlice) and (
            op.ellipsis_mask or op.new_axis_mask or op.begin.shape != (op.input.rank,)
        ):
            return []
        if isinstance(op, tfl.ReverseV2) and op.axes.tensor.size != 1:
            return []  # Its kernel takes only adjacent axes.
        is_known = all(x is op.input or x.constant is not None for x in op.inputs)
        return [op.input] if is_known and op.input.rank else []
    except NotKnown:
        return []


def layout_rank(op: Op) -> int:
    return max(x.rank for x in laid_out_operands(op))


def result_permutation(op: Op, perm: Permutation) -> Permutation:
    """Returns what is left of `perm` once `op` has dropped its axes."""
    dropped: Any = ()
    match op:
        case common.Reduction(keep_dims=False):
            dropped = op.reduced_axes
        case common.ArgReduction():
            dropped = [op.axis.item % len(perm)]
        case tfl.StridedSlice(shrink_axis_mask=mask):
            dropped = [axis for axis in range(len(perm)) if mask >> axis & 1]
    return inverse(inverse([new for old, new in enumerate(perm) if old not in dropped]))


def in_layout(op: Op, perm: Permutation) -> list[Value]:
    """Returns the results of `op`, computed with its axis i in place `perm[i]`."""
    back, laid_out = inverse(perm), laid_out_operands(op)

    def moved(x: Value) -> Value:
        missing = (1,) * (len(perm) - x.rank)
        return transposed(reshaped(x, missing + x.shape) if missing else x, back)

    def reordered(x: Value) -> Value:
        return const(x.array[list(back)], x.element) if x.rank else x

    operands = {x: moved(x) for x in laid_out}
    if isinstance(op, tfl.Concatenation):
        new: Op = op.replace(values=[operands[x] for x in op.values], axis=perm[op.axis])
    elif isinstance(op, tfl.Gather):
        new = op.replace(params=operands[op.params], axis=perm[op.axis])
    elif isinstance(op, ChannelPair):
        assert op.grid.axis is not None
        grid = regridded(op.grid, op.grid.scales, op.grid.zero_points, perm[op.grid.axis])
        new = ChannelPair(operands[op.input], grid)
    elif isinstance(op, _WithAxis):
        new = op.replace(input=operands[op.input], axis=const(perm[op.axis.item]))
    elif isinstance(op, _WithAxes):
        new = op.replace(input=operands[op.input], axes=ints(sorted(perm[i] for i in op.axes.ints)))
    elif isinstance(op, _WithVectors):
        vectors = [name for name in op.fields.operands[1:] if name != "constant_values"]
        changes: dict[str, Any] = {name: reordered(getattr(op, name)) for name in vectors}
        if isinstance(op, tfl.StridedSlice):
            changes |= {name: _moved_bits(getattr(op, name), perm) for name in _MASKS}
        new = op.replace(input=operands[op.input], **changes)
    else:
        new = with_operands(op, [operands.get(x, x) for x in op.inputs])
    return [transposed(result, result_permutation(op, perm)) for result in new.results]


def _moved_bits(mask: int, perm: Permutation) -> int:
    return sum(1 << new for old, new in enumerate(perm) if mask >> old & 1)

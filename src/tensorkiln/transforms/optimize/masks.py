"""Attention masks, which frameworks build at full size from index arithmetic and booleans.

    x[arange(b)[:, None], arange(t)]   ->  broadcast_to(reshape(x))
    broadcast_to(p) and q              ->  broadcast_to(p and q), until an op broadcasts by itself
    softmax(p ? q @ kᵀ : −1e9)         ->  softmax(q @ kᵀ + (p ? 0 : −1e18))
    softmax(s + m), with NaN as 0      ->  softmax(s + m), where m cannot be −∞

What is left is computed once, on the small mask, and costs each layer one addition. The last two
take the scores `q @ kᵀ` to be finite, and far smaller than what masks them.
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import nn, tfl
from tensorkiln.ir import BOOL, F32, I32, I64, Declined, Dim, Op, Value, const, entries
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import (
    MAX_RANK,
    Reshaping,
    bare,
    ints,
    operand_orders,
    require_broadcasting,
    scalar,
    with_operands,
)
from tensorkiln.transforms.optimize.arithmetic import affine
from tensorkiln.transforms.optimize.intervals import interval
from tensorkiln.transforms.optimize.sizes import broadcast_like, reshaped_to

MASKING_BIAS = -1e18  # It absorbs any score, so a wholly masked row stays uniform.
MAX_DISTANCE = 10  # In ops, from an arange to its gather, or from a matmul to its softmax.
MAX_ADJUSTMENT = 1e3  # A larger constant on the scores is a mask of its own.


@rule
def drop_gather_of_all(op: tfl.GatherNd | tfl.Gather) -> Value | None:
    """x[arange(b)[:, None], arange(t)]  ->  broadcast_to(reshape(x))"""
    dims, first = op.params.dims, 0
    if isinstance(op, tfl.Gather):
        require(op.batch_dims == 0, "it has batch axes")
        coordinates, first, rank = [op.indices], op.axis % len(dims), op.indices.rank
    else:
        coordinates, rank = _coordinates(op.indices), op.indices.rank - 1
    placed: list[int | Dim] = [1] * rank
    last = -1
    for size, coordinate in zip(dims[first:], coordinates):
        strides = _strides(coordinate, MAX_DISTANCE)
        count: int | Dim = 1
        for axis in sorted(strides, reverse=True):
            require(axis > last and strides[axis] == count, "it picks or reorders")
            placed[axis] = coordinate.dims[axis]
            count *= placed[axis]
        require(count == size, "it leaves some out")
        last = max(strides, default=last)
    x = reshaped_to(op.params, (*dims[:first], *placed, *dims[first + len(coordinates) :]), op)
    require(x.dims == op.result.dims or x.element is not F32, "a broadcast is no cheaper")
    return broadcast_like(x, op)


def _coordinates(indices: Value) -> list[Value]:
    """Returns the indices into each axis, from the last axis of the indices of a gather_nd."""
    match indices.op:
        case tfl.Cast(x) if x.element in (I32, I64) and indices.element is I64:
            return _coordinates(x)
        case tfl.Pack(parts, axis=axis) | tfl.Concatenation(parts, axis=axis):
            if axis in (-1, indices.rank - 1) and len(parts) == indices.dim(-1):
                return parts
    return [const(each) for each in np.moveaxis(indices.array, -1, 0)]


def _strides(x: Value, distance: int) -> dict[int, int | Dim]:
    """Returns s, if x[i, j, …] is s[0]·i + s[1]·j + …. Axes along which it is equal are absent."""
    if (array := x.constant) is not None and array.size:
        firsts = {axis: np.take(array, 1, axis) for axis, n in enumerate(array.shape) if n > 1}
        found = {axis: int(each.flat[0]) for axis, each in firsts.items() if each.flat[0]}
        counts = np.indices(array.shape, sparse=True)
        if (array == sum(counts[axis] * stride for axis, stride in found.items())).all():
            return dict(found)

    def broadcast(source: Value) -> dict[int, int | Dim]:
        strides = _strides(source, distance - 1)
        moved = {axis + x.rank - source.rank: axis for axis in strides}
        require(all(x.dims[new] == source.dims[old] for new, old in moved.items()), "it repeats")
        return {new: strides[old] for new, old in moved.items()}

    match bare(x) if distance else None:
        case tfl.Range(start, _, delta) if (scalar(start), scalar(delta)) == (0, 1):
            return {0: 1}
        case tfl.Cast(source) if (source.element, x.element) == (I32, I64):
            return broadcast(source)
        case tfl.BroadcastTo(source):
            return broadcast(source)
        case tfl.Add(first, second):
            left, right = broadcast(first), broadcast(second)
            return {axis: left.get(axis, 0) + right.get(axis, 0) for axis in left | right}
        case tfl.Mul(source, factor) if factor.tensor.size == 1:
            (number,) = entries(factor)
            return {axis: stride * number for axis, stride in broadcast(source).items()}
        case tfl.Reshape(source) | tfl.ExpandDims(source) | tfl.Squeeze(source):
            before, after = ([a for a, n in enumerate(y.dims) if n != 1] for y in (source, x))
            if [source.dims[a] for a in before] == [x.dims[a] for a in after]:
                strides = _strides(source, distance - 1)
                return {new: strides[old] for old, new in zip(before, after) if old in strides}
    raise Declined("it is no sum of aranges")


@rule
def sink_mask_broadcast(
    op: tfl.Binary | tfl.Comparison | tfl.Unary | tfl.Cast | tfl.SelectV2,
) -> Value | None:
    """f(broadcast_to(p), q)  ->  broadcast_to(f(p, q)), for booleans and integers p"""
    operands = [x if x.element.is_float else _unbroadcast(x) for x in op.inputs]
    if operands == op.inputs or (isinstance(op, tfl.Cast) and op.result.element is I64):
        return None
    require_broadcasting(op)
    return broadcast_like(with_operands(op, operands).result, op)


@rule
def reduce_before_broadcast(op: tfl.ReduceAny | tfl.ReduceAll | tfl.ReduceMax) -> Value | None:
    """any(broadcast_to(p))  ->  broadcast_to(any(p)), along axes that p has in full"""
    if (
        not isinstance(op.input.op, tfl.BroadcastTo)
        or (p := op.input.op.input).rank != op.input.rank
    ):
        return None
    require(all(p.dims[axis] == op.input.dims[axis] for axis in op.reduced_axes), "it repeats")
    return broadcast_like(op.replace(input=p).result, op)


@rule
def see_first_key(op: tfl.ReduceAny) -> Value | None:
    """any(arange(t) ≤ i)  ->  true, where i ≥ 0: a causal mask leaves no row empty"""
    test = op.input.op
    if not isinstance(test, tfl.LessEqual | tfl.GreaterEqual) or len(op.reduced_axes) != 1:
        return None
    keys, queries = test.inputs if isinstance(test, tfl.LessEqual) else test.inputs[::-1]
    _strides(keys, MAX_DISTANCE)  # Any sum of aranges starts at 0, but only along the row.
    axis = op.reduced_axes[0] - op.input.rank
    is_row = all(size == 1 for at, size in enumerate(keys.dims, -keys.rank) if at != axis)
    length, bounds = op.input.dims[axis], interval(queries)
    has_keys = length != 0 if isinstance(length, int) else length in op.result.dims
    require(is_row and has_keys and bounds and bounds[0] >= 0, "a row may be empty")
    return broadcast_like(const(True, BOOL), op)


def _unbroadcast(x: Value) -> Value:
    match x.op:
        case tfl.BroadcastTo(source) | tfl.Fill(_, source):
            return source
    is_splat = x.element is BOOL and x.tensor.size != 1 and scalar(x) is not None
    return const(scalar(x), BOOL) if is_splat else x


@rule
def mask_by_adding(op: tfl.Softmax) -> Op | None:
    """softmax(p ? scores : −1e9)  ->  softmax(scores + (p ? 0 : −1e18)), if layers share p"""
    if not isinstance(select := op.input.op, tfl.SelectV2) or not op.input.used_once:
        return None
    p = select.condition
    require(p.constant is not None or len(p.users) > 1, "it would cost an op more")
    for scores, masked in (select.x, select.y), (select.y, select.x):
        if (low := scalar(masked) or 0) <= nn.MASKED_LOGIT and _is_scores(scores):
            require(op.beta > 0 and masked.tensor.size == 1, "the constant is more than a mask")
            branches = [const(0.0), const(float(min(low, MASKING_BIAS)))]
            bias = tfl.SelectV2(p, *(branches if scores is select.x else branches[::-1]))
            return op.replace(input=tfl.Add(scores, bias.result).result)
    return None


@rule
def guard_rows_by_mask(op: tfl.SelectV2 | tfl.Select) -> Value | None:
    """softmax(s + m), with 0 in the rows that are −∞ throughout  ->  softmax(s + m′) · seen

    Here `seen` is max(m) > −∞, and m′ is 0 in the other rows. Where m is finite, both fold away.
    """
    for zero, weights, is_negated in (op.x, op.y, False), (op.y, op.x, True):
        softmax = weights.op
        if isinstance(softmax, tfl.Softmax) and _is_zero(zero) and weights.dims == op.result.dims:
            require(_finds_empty_rows(op.condition, softmax, is_negated), "it is no guard")
            return weights if _is_scores(softmax.input) else _guarded(softmax)
    return None


def _guarded(softmax: tfl.Softmax) -> Value | None:
    total = bare(softmax.input)
    for scores, mask in operand_orders(total) if isinstance(total, tfl.Add) else ():
        if _is_scores(scores) and (bounds := interval(mask)) and bounds[1] < math.inf:
            if bounds[0] > -math.inf:
                return softmax.result
            require(0 < mask.rank <= MAX_RANK, "the mask has no rows to select")
            peak = tfl.ReduceMax(mask, ints([mask.rank - 1]), keep_dims=True).result
            seen = tfl.Greater(peak, const(-math.inf)).result
            logits = tfl.Add(scores, tfl.SelectV2(seen, mask, const(0.0)).result).result
            safe = softmax.replace(input=logits).result
            return tfl.Mul(safe, tfl.Cast.to(seen, F32).result).result
    return None


def _finds_empty_rows(p: Value, softmax: tfl.Softmax, is_negated: bool) -> bool:
    """Returns whether `p`, or its negation, is is_nan(softmax(x)) or all(x = −∞) in each row."""
    p, is_negated = _without_nots(p, is_negated)
    op, x = p.op, softmax.input
    if isinstance(op, tfl.LessEqual):
        return is_negated and (op.x, scalar(op.y)) == (softmax.result, math.inf)
    if isinstance(op, tfl.Equal | tfl.NotEqual):
        return op.x is op.y is softmax.result and isinstance(op, tfl.Equal) == is_negated
    if not isinstance(op, tfl.ReduceAny if is_negated else tfl.ReduceAll):
        return False
    test, is_negated = _without_nots(op.input, is_negated)
    return (
        op.keep_dims
        and op.reduced_axes == (x.rank - 1,)
        and isinstance(test.op, tfl.NotEqual if is_negated else tfl.Equal)
        and (test.op.x, scalar(test.op.y)) == (x, -math.inf)
    )


def _without_nots(p: Value, is_negated: bool) -> tuple[Value, bool]:
    while isinstance(p.op, tfl.LogicalNot):
        p, is_negated = p.op.x, not is_negated
    return p, is_negated


def _is_zero(x: Value) -> bool:
    return isinstance(x.op, tfl.ZerosLike) or interval(x) == (0, 0)


def _is_scores(x: Value) -> bool:
    """Returns whether `x` is a matmul's result, perhaps reshaped, scaled or shifted a little."""
    for _ in range(MAX_DISTANCE):
        op = bare(x)
        if isinstance(op, Reshaping | tfl.Transpose):
            x = op.input
        elif (step := affine(op)) and max(np.abs(c).max() for c in step[1:]) <= MAX_ADJUSTMENT:
            x = step.x
        else:
            break
    return isinstance(x.op, tfl.BatchMatMul)

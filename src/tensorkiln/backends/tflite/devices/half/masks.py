"""Masked softmax. Masks are made of −1e9, −∞ or float32's minimum, and float16 has none of them.

Making the constant smaller is not enough: in float32, adding −1e9 absorbs the scores, so a wholly
masked row is uniform. So the logits are split into `scores + size · mask`, where `mask` holds small
numbers, and the two parts are combined in a way that cannot overflow.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorkiln.backends.tflite.devices.rewrites.building import add, div, maximum, mul, real, sub
from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, Op, Value
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import Reshaping, bare, ints, require_float, scalar

ABSORBING = 2.0**24  # From here on, float32 has no digits left for a score.
LARGE = 1e4  # BERT's mask. It fits float16, but leaves no digits for a score there.
DEEPEST = 2.0**15  # How far a masked logit is put below the others.
MAX_DEPTH = 10  # Ops between a mask's constant and the softmax.

_Moves = Reshaping | tfl.Transpose | tfl.Tile | tfl.BroadcastTo | tfl.Slice | tfl.StridedSlice


class Logits(NamedTuple):
    """`scores + size · mask`. None stands for zeros, and both parts may broadcast."""

    scores: Value | None
    mask: Value | None = None
    size: float = 0.0

    def map(self, function: Callable[[Value], Value]) -> Logits:
        scores, mask = (part and function(part) for part in (self.scores, self.mask))
        return Logits(scores, mask, self.size)

    def __add__(self, other: Logits) -> Logits:  # type: ignore[override]
        require(len({self.size, other.size} - {0}) <= 1, "its masks differ in size")
        scores, mask = (add(x, y) if x and y else x or y for x, y in zip(self[:2], other[:2]))
        return Logits(scores, mask, self.size or other.size)


def _split_constant(value: Value, least: float) -> Logits:
    array = value.array
    is_large = np.abs(array) >= least
    if not is_large.any():
        return Logits(value if array.any() else None)
    sizes = np.minimum(np.abs(array[is_large]), ABSORBING)
    require(sizes.min() == sizes.max(), "its large constants are no mask")
    scores = np.where(is_large, 0, array)
    mask = real(np.sign(array) * is_large)
    return Logits(real(scores) if scores.any() else None, mask, float(sizes[0]))


def _split(value: Value, least: float, depth: int = MAX_DEPTH) -> Logits:
    """Follows `value` back to constants of magnitude `least` or more, which make the mask."""
    if value.constant is not None:
        return _split_constant(value, least)
    op, split = bare(value) if depth else None, partial(_split, least=least, depth=depth - 1)
    found = Logits(value)
    match op:
        case tfl.Add(x, y):
            found = split(x) + split(y)
        case tfl.Sub(x, y):
            found = split(x) + split(y).map(lambda part: mul(part, -1))
        case tfl.Mul(x, y):
            left, right = split(x), split(y)
            require(not (left.mask and right.mask), "it multiplies two masks")
            found = left.map(partial(mul, y)) if left.mask else right.map(partial(mul, x))
        case tfl.Div(x, y):
            found = split(x).map(lambda part: div(part, y))
        case tfl.Maximum(x, y) if (scalar(y) or 0) <= -least:
            found = split(x)
            found = found._replace(mask=found.mask and maximum(found.mask, -1))
        case tfl.Select(condition, x, y) | tfl.SelectV2(condition, x, y):
            if isinstance(op, tfl.SelectV2) or condition.rank == value.rank:
                chosen = tfl.Cast.to(condition, F32).result
                others = sub(real(1), chosen)
                found = split(x).map(partial(mul, chosen)) + split(y).map(partial(mul, others))
        case _ if isinstance(op, _Moves) and (moved := split(op.inputs[0])).mask:
            found = moved.map(partial(_move, op))
    return found if found.mask else Logits(value)


def _move(op: Op, part: Value) -> Value:
    return op.clone({op.inputs[0]: _broadcast(part, op.inputs[0])}).result


def _broadcast(part: Value, like: Value) -> Value:
    is_whole = part.shape == like.shape
    return part if is_whole else tfl.BroadcastTo(part, ints(like.static_shape)).result


@rule
def bound_mask(op: tfl.Softmax) -> Op | None:
    """softmax(x + 1e9 · m)  ->  softmax(x · [max m = 0] + 2¹⁵ · max(m − max m, −1))"""
    require_float(op)
    require(op.beta > 0, "it favours the least logits")
    splits = (_split(op.input, least) for least in (ABSORBING, LARGE))
    scores, mask, size = next((each for each in splits if each.mask), Logits(None))
    if mask is None:
        return None
    mask = mask if mask.rank else _broadcast(mask, op.input)
    is_safe = mask.constant is not None and size <= DEEPEST and not mask.array.max(-1).any()
    require(not is_safe, "its mask fits float16, and leaves a score in each row")
    top = tfl.ReduceMax(mask, ints([mask.rank - 1]), keep_dims=True).result
    if scores and size == ABSORBING:
        scores = mul(scores, sub(real(1), tfl.Abs(tfl.Sign(top).result).result))
    # Both factors fit float16, and their product is `size`.
    root = float(np.sqrt(size))
    bias = mul(maximum(mul(sub(mask, top), root), -DEEPEST / root), root)
    return op.replace(input=_broadcast(add(scores, bias) if scores else bias, op.input))

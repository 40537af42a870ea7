"""Transposes merge, and shed the axes that they do not really move.

transpose(transpose(x, p), q)     ->  transpose(x, p∘q), or x
transpose(reshape(transpose(x)))  ->  transpose(reshape(x))
squeeze(transpose(x))             ->  transpose(squeeze(x))
transpose(expand_dims(x))         ->  expand_dims(transpose(x))
transpose(x) of size-1 axes       ->  reshape(x)
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise

from tensorkiln.dialects import tfl
from tensorkiln.dialects.common.shapes import product
from tensorkiln.ir import Shape, Value
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import Reshaping, ints, private, reshaped
from tensorkiln.transforms.optimize.sizes import reshaped_to

Permutation = tuple[int, ...]

MAX_FACTORED_RANK = 5  # Of the transposes that older runtimes take.


def permutation(op: tfl.Transpose) -> Permutation:
    perm = op.perm.ints
    return tuple(axis % len(perm) for axis in perm)


def inverse(perm: Sequence[int]) -> Permutation:
    """Returns the inverse permutation, which is also the argsort of any distinct numbers."""
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def compose(first: Permutation, second: Permutation) -> Permutation:
    return tuple(first[axis] for axis in second)


def is_ordered(axes: Sequence[int]) -> bool:
    return list(axes) == sorted(axes)


def moves_data(shape: Shape, perm: Permutation) -> bool:
    return not is_ordered([axis for axis in perm if shape[axis] != 1])


def transposed(x: Value, perm: Permutation) -> Value:
    return x if is_ordered(perm) else tfl.Transpose(x, ints(perm)).result


@rule
def merge_transposes(op: tfl.Transpose) -> Value | None:
    """transpose(transpose(x, p), q)  ->  transpose(x, p∘q), or x"""
    perm = permutation(op)
    if isinstance(inner := op.input.op, tfl.Transpose):
        return transposed(inner.input, compose(permutation(inner), perm))
    return op.input if is_ordered(perm) else None


@rule
def merge_transposes_across_reshape(op: tfl.Transpose) -> Value | None:
    """transpose(reshape(transpose(x)))  ->  transpose(reshape(x)), as when patches become rows"""
    reshape = private(op.input)
    if not isinstance(reshape, tfl.Reshape):
        return None
    if not isinstance(inner := private(reshape.input), tfl.Transpose):
        return None
    before, after = inner.input.dims, op.input.dims
    # The reshape may only cut anew each run of axes that the first transpose keeps together.
    left, parts = list(range(len(after))), dict[int, list[int]]()
    for run in _runs(permutation(inner)):
        part = parts[run[0]] = []
        while product(after[axis] for axis in part) != product(before[axis] for axis in run):
            require(left, "it mixes axes that were apart")
            part.append(left.pop(0))
    order = [*(axis for start in sorted(parts) for axis in parts[start]), *left]
    x = reshaped_to(inner.input, tuple(after[axis] for axis in order), op)
    return transposed(x, compose(inverse(order), permutation(op)))


@rule
def merge_transposes_by_factoring(op: tfl.Transpose) -> Value | None:
    """transpose(reshape(transpose(x)))  ->  reshape(transpose(reshape(x))), on finer axes"""
    reshape = private(op.input)
    if not isinstance(reshape, tfl.Reshape):
        return None
    if not isinstance(inner := private(reshape.input), tfl.Transpose):
        return None
    # An axis spans a range of strides. Both shapes are cut wherever either has a boundary.
    before, after = (
        [1, *accumulate(x.static_shape, operator.mul)] for x in (inner.result, op.input)
    )
    cuts = sorted({*before, *after})
    require(cuts[0] and not any(b % a for a, b in pairwise(cuts)), "the shapes share no factors")

    def factors(ends: list[int], axes: Permutation) -> list[int]:
        return [i for a in axes for i in range(cuts.index(ends[a]), cuts.index(ends[a + 1]))]

    source, target = factors(before, inverse(permutation(inner))), factors(after, permutation(op))
    runs = _runs(tuple(map(source.index, target)))
    require(len(runs) <= MAX_FACTORED_RANK, "it would take too many axes")
    sizes = [cuts[i + 1] // cuts[i] for i in source]
    shape = [math.prod(sizes[axis] for axis in run) for run in sorted(runs)]
    perm = tuple(map(sorted(runs).index, runs))
    return reshaped(transposed(reshaped(inner.input, shape), perm), op.result.shape)


def _runs(perm: Permutation) -> list[list[int]]:
    """(0, 3, 1, 2)  ->  [0], [3], [1, 2]"""
    runs: list[list[int]] = []
    for axis in perm:
        if not runs or axis != runs[-1][-1] + 1:
            runs.append([])
        runs[-1].append(axis)
    return runs


@rule
def transpose_after_squeeze(op: Reshaping) -> Value | None:
    """squeeze(transpose(x))  ->  transpose(squeeze(x))"""
    if not isinstance(transpose := private(op.input), tfl.Transpose):
        return None
    perm, shape = permutation(transpose), transpose.input.dims
    kept = [perm[axis] for axis in kept_axes(op.input, op.result)]
    squeezed = reshaped_to(transpose.input, tuple(shape[axis] for axis in sorted(kept)), op)
    return transposed(squeezed, inverse(inverse(kept)))


@rule
def transpose_before_expand_dims(op: tfl.Transpose) -> Value | None:
    """transpose(expand_dims(x))  ->  expand_dims(transpose(x))"""
    if not isinstance(reshape := private(op.input), Reshaping):
        return None
    kept = kept_axes(op.input, reshape.input)
    perm = tuple(kept.index(axis) for axis in permutation(op) if axis in kept)
    return reshaped_to(transposed(reshape.input, perm), op.result.dims, op)


@rule
def reshape_trivial_transpose(op: tfl.Transpose) -> Value | None:
    """A transpose that moves only axes of size 1  ->  reshape(x)"""
    if moves_data(op.input.shape, permutation(op)):
        return None
    return reshaped(op.input, op.result.shape)


def kept_axes(larger: Value, smaller: Value) -> list[int]:
    """Returns the axes of `larger` that `smaller` has, if it lacks only some of size 1."""
    wanted, kept = smaller.dims, list[int]()
    for axis, size in enumerate(larger.dims):
        if wanted[len(kept) : len(kept) + 1] == (size,):
            kept.append(axis)
        else:
            require(size == 1, "it does more than drop axes")
    require(len(kept) == smaller.rank < larger.rank, "it drops no axis")
    return kept

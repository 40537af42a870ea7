"""Ops on too many axes, or too few, become ops on the four of an image.

Neighbouring axes that an op treats alike are one axis to it:

    sum(x: [1, 6, 6, 2, 4], axes 1, 2, 4)  ->  sum(x as [1, 36, 2, 4], axes 1, 3)

Where that leaves more than four, the op is done one axis at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.backends.tflite.devices.rewrites.building import cut, cut_axis, transposed, view
from tensorkiln.backends.tflite.devices.rewrites.indexing import ranges_of
from tensorkiln.dialects import common, tfl
from tensorkiln.ir import Op, Value
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import MAX_RANK, ints, with_operands
from tensorkiln.transforms.optimize.transposes import permutation

Groups = list[list[int]]  # The old axes that make each new one.
AlongAxes = (
    common.Reduction
    | common.ArgReduction
    | common.Padded
    | tfl.Slice
    | tfl.StridedSlice
    | tfl.Tile
    | tfl.Concatenation
    | tfl.Gather
)


class Axes(NamedTuple):
    """How an op treats each axis. Those of one kind may merge, and None is a kind left alone."""

    sizes: Sequence[int]
    kinds: Sequence[Hashable]
    rebuild: Callable[[Groups], Value]


def _merged(x: Value, groups: Groups, rank: int = 0) -> Value:
    shape = (1,) * (rank - x.rank) + x.static_shape
    return view(x, [math.prod(shape[axis] for axis in group) for group in groups])


def _axes_of(op: Op) -> Axes:
    x = op.inputs[0]
    rank = x.rank

    def place(groups: Groups, axis: int) -> int:
        return next(index for index, group in enumerate(groups) if axis % rank in group)

    def along(axis: int, rebuild: Callable[[Groups, int], Op]) -> Axes:
        kinds = ["own" if each == axis % rank else None for each in range(rank)]
        return Axes(x.static_shape, kinds, lambda new: rebuild(new, place(new, axis)).result)

    def each_apart(items: Sequence[Any], idle: Sequence[bool], rebuild: Any) -> Axes:
        def regrouped(groups: Groups) -> Value:
            busy = [next((items[i] for i in group if not idle[i]), None) for group in groups]
            made: Value = rebuild(_merged(x, groups), busy)
            return made

        kinds = [None if is_idle else axis for axis, is_idle in enumerate(idle)]
        return Axes(x.static_shape, kinds, regrouped)

    match op:
        case common.Reduction():
            reduced = [axis for axis in op.reduced_axes if x.dim(axis) > 1]
            require(reduced, "it reduces nothing")

            def reduce(groups: Groups) -> Value:
                axes = ints(sorted({place(groups, axis) for axis in reduced}))
                return op.replace(input=_merged(x, groups), axes=axes, keep_dims=True).result

            return Axes(x.static_shape, [i in reduced or None for i in range(rank)], reduce)
        case common.ArgReduction():
            return along(
                op.inputs[1].item, lambda g, i: with_operands(op, [_merged(x, g), ints([i])])
            )
        case tfl.Concatenation():
            return along(
                op.axis, lambda g, i: op.replace(values=[_merged(y, g) for y in op.values], axis=i)
            )
        case tfl.Gather():
            require(op.batch_dims == 0, "it has batch axes")
            indices = view(op.indices, [math.prod(op.indices.static_shape)])
            return along(op.axis, lambda g, i: tfl.Gather(_merged(x, g), indices, i))
        case tfl.Tile():
            counts = op.multiples.ints
            return each_apart(
                counts,
                [count == 1 for count in counts],
                lambda y, new: tfl.Tile(y, ints(count or 1 for count in new)).result,
            )
        case common.Padded():
            pads = op.paddings.array.tolist()
            return each_apart(
                pads,
                [not any(pair) for pair in pads],
                lambda y, new: op.replace(input=y, paddings=ints(p or [0, 0] for p in new)).result,
            )
    assert isinstance(op, tfl.Slice | tfl.StridedSlice)
    ranges = ranges_of(op)
    require(all(each.step > 0 for each in ranges), "it runs backward")
    return each_apart(
        ranges,
        [each == range(size) for each, size in zip(ranges, x.static_shape)],
        lambda y, new: cut(y, [each or range(n) for each, n in zip(new, y.static_shape)]),
    )


def _four_groups(sizes: Sequence[int], kinds: Sequence[Hashable]) -> Groups:
    """Merges axes from the left, so that channels stay; to three if it can, for a batch of 1."""
    groups = [[axis] for axis, size in enumerate(sizes) if size > 1 or kinds[axis] is not None]
    place = 0
    while len(groups) >= MAX_RANK and place + 1 < len(groups):
        if kinds[groups[place][0]] == kinds[groups[place + 1][0]]:
            groups[place] += groups.pop(place + 1)
        else:
            place += 1
    require(len(groups) <= MAX_RANK, "it treats more than four axes differently")
    return [[] for _ in range(MAX_RANK - len(groups))] + groups


@rule
def merge_axes(
    op: AlongAxes | common.Elementwise | tfl.Transpose | tfl.Softmax | tfl.BatchMatMul,
) -> Value:
    """f(x)  ->  reshape(f(x on four axes))"""
    shape, x = op.result.static_shape, op.inputs[0]
    match op:
        case common.Elementwise():
            made = _merge_broadcast_axes(op)
        case tfl.Transpose():
            made = _merge_transposed_axes(op)
        case tfl.Softmax():
            made = op.replace(input=view(x, [1, 1, math.prod(shape[:-1]), shape[-1]])).result
        case tfl.BatchMatMul():
            made = _merge_batch_axes(op)
        case _:
            axes = _axes_of(op)
            made = axes.rebuild(_four_groups(axes.sizes, axes.kinds))
    return view(made, shape)


def _merge_broadcast_axes(op: Op) -> Value:
    shape, rank = op.result.static_shape, op.result.rank
    shapes = [(1,) * (rank - x.rank) + x.static_shape for x in op.inputs]
    kinds = [tuple(n == 1 for n in sizes) if max(sizes) > 1 else None for sizes in zip(*shapes)]
    groups = _four_groups(shape, kinds)
    operands = [
        view(x, ()) if x.constant is not None and x.array.size == 1 else _merged(x, groups, rank)
        for x in op.inputs
    ]
    return op.build(operands, op.attributes, [_merged(op.result, groups).type]).result


def _runs(op: tfl.Transpose) -> tuple[Value, list[int]]:
    """Returns the same transpose, with one axis for each run of axes that stay together."""
    x = op.input
    kept = [axis for axis in range(x.rank) if x.dim(axis) > 1]
    runs: Groups = []
    for axis in (axis for axis in permutation(op) if axis in kept):
        if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return _merged(x, sorted(runs)), [sorted(runs).index(run) for run in runs]


def _merge_transposed_axes(op: tfl.Transpose) -> Value:
    x, perm = _runs(op)
    spare = MAX_RANK - len(perm)
    require(spare >= 0, "it moves more than four runs of axes")
    x = view(x, (1,) * spare + x.static_shape)
    return transposed(x, [*range(spare), *(axis + spare for axis in perm)])


def _merge_batch_axes(op: tfl.BatchMatMul) -> Value:
    batch = op.result.static_shape[:-2]

    def merged(x: Value) -> Value:
        count = math.prod(x.static_shape[:-2])
        require(count in (1, math.prod(batch)), "it broadcasts along some of its batch axes")
        return view(x, [1, count, *x.static_shape[-2:]])

    return op.replace(x=merged(op.x), y=merged(op.y)).result


@rule
def isolate_axis(op: AlongAxes) -> Value:
    """f(x) along one run of axes  ->  reshape(f(x as [1, before, those, after]))"""
    axes = _axes_of(op)
    busy = [axis for axis, kind in enumerate(axes.kinds) if kind is not None]
    require(len({axes.kinds[axis] for axis in busy}) == 1, "it works along several axes")
    first, last = busy[0], busy[-1] + 1
    require(math.prod(axes.sizes[first:last]) == math.prod(axes.sizes[i] for i in busy), "a gap")
    every = list(range(len(axes.sizes)))
    made = axes.rebuild([[], every[:first], every[first:last], every[last:]])
    return view(made, op.result.static_shape)


@rule
def axis_by_axis(
    op: common.Reduction | common.Padded | tfl.Slice | tfl.StridedSlice | tfl.Tile | tfl.Transpose,
) -> Value:
    """f(x) along axes i and j  ->  f(f(x) along i) along j"""
    x = op.input
    if isinstance(op, tfl.Transpose):
        return view(_transpose_in_steps(op), op.result.static_shape)
    for axis, only in enumerate(np.eye(x.rank, dtype=int)):
        match op:
            case common.Reduction() if axis in op.reduced_axes and x.dim(axis) > 1:
                x = op.replace(input=x, axes=ints([axis]), keep_dims=True).result
            case common.Padded() if op.paddings.array[axis].any():
                x = op.replace(input=x, paddings=ints(op.paddings.array * only[:, None])).result
            case tfl.Tile() if op.multiples.ints[axis] != 1:
                x = tfl.Tile(x, ints(op.multiples.array**only)).result
            case tfl.Slice() | tfl.StridedSlice():
                taken = ranges_of(op)[axis]
                require(taken.step > 0, "it runs backward")
                x = cut_axis(x, axis, taken.start, len(taken), taken.step)
    return view(x, op.result.static_shape)


def _transpose_in_steps(op: tfl.Transpose) -> Value:
    """Transposes one axis at a time, past those between, which takes four runs at most."""
    x, perm = _runs(op)
    order = sorted(perm)
    for place, axis in enumerate(perm):
        step = list(range(len(order)))
        step.insert(place, step.pop(order.index(axis)))
        x, order = transposed(x, step), [order[each] for each in step]
    return x


@rule
def broadcast_explicitly(op: common.Elementwise | tfl.BatchMatMul) -> Op:
    """f(x, y)  ->  f(broadcast_to(x), broadcast_to(y))"""
    own = 2 if isinstance(op, tfl.BatchMatMul) else 0
    batch = op.result.static_shape[: op.result.rank - own]

    def whole(x: Value) -> Value:
        shape = batch + x.static_shape[x.rank - own :]
        is_scalar = x.constant is not None and x.array.size == 1 and not own
        return x if is_scalar or x.shape == shape else tfl.BroadcastTo(x, ints(shape)).result

    return op.build(map(whole, op.inputs), op.attributes, [op.result.type])


@rule
def multiply_rows(op: tfl.FullyConnected) -> Value:
    """fc(x)  ->  reshape(fc(x as a matrix))"""
    depth = op.filter.dim(1)
    rows = view(op.input, [math.prod(op.input.static_shape) // depth, depth])
    return view(op.replace(input=rows, keep_num_dims=False).result, op.result.static_shape)

"""How each op treats dynamic axes. Any other op is padded only if all its tensors are static."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.func import Func, Return
from tensorkiln.ir import (
    I32,
    Block,
    Dim,
    Op,
    Region,
    ShapeReader,
    Tensor,
    Value,
    const,
    entries,
    has_entries,
)
from tensorkiln.rewrite import require
from tensorkiln.runtime.native.support import kinds
from tensorkiln.runtime.native.support.layers import quantizes_input
from tensorkiln.runtime.padding import slices
from tensorkiln.runtime.padding.builder import Layout, Padder
from tensorkiln.runtime.padding.reshapes import regrouped
from tensorkiln.runtime.padding.sizes import Shapes, is_static, size_of

Rule = Callable[[Padder, Any], None]
_RULES: list[tuple[tuple[type[Op], ...], Rule]] = [
    ((tfl.StridedSlice,), slices.strided_slice),
    ((tfl.Slice,), slices.plain_slice),
    ((tfl.ReverseV2,), slices.reverse),
]


def pad(function: Func, example: Shapes, capacities: Shapes) -> Padder:
    """Builds the function for inputs like `example` and up to `capacities`. Raises `Declined`."""
    padder = Padder(function, example, capacities)
    for value in _pad_block(padder, function.body.block, Return):
        for parts in padder.layout(value):
            padder.whole(parts)
    padder.function.arguments[0].type = Tensor([len(padder.slots) + 1], I32)
    return padder


def _pad_block(padder: Padder, block: Block, terminator: type[Return | tfl.Yield]) -> list[Value]:
    *ops, last = block
    for op in ops:
        if _computes_sizes(padder, op):
            padder.size_values.update(op.results)
        elif op.regions or _is_dynamic(padder, op):
            rule = next((rule for kind, rule in _RULES if isinstance(op, kind)), None)
            require(rule, f"{op.name} cannot take padding")
            assert rule is not None
            rule(padder, op)
        else:
            padder.copy(op, *map(padder.layout, op.results))
    padder.block.append(terminator([*map(padder.padded, last.inputs)]))
    return last.inputs


def _computes_sizes(padder: Padder, op: Op) -> bool:
    if not (op.symbolic and op.operands and all(map(has_entries, op.results))):
        return False
    is_known = (x in padder.size_values or x.constant is not None for x in op.inputs)
    sizes = (size for x in op.results for size in entries(x))
    return (isinstance(op, ShapeReader) or all(is_known)) and all(
        isinstance(size, int) or size.is_size for size in sizes
    )


def _is_dynamic(padder: Padder, op: Op) -> bool:
    is_fixed = (
        all(map(is_static, padder.layout(x))) and x not in padder.size_values for x in op.inputs
    )
    return not (all(is_fixed) and all(x.tensor.is_static for x in op.results))


def _rule(*kinds: type[Op]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.append((kinds, rule))
        return rule

    return register


def _stated(padder: Padder, value: Value) -> Layout:
    return [padder.part(size) for size in value.dims]


def _resized(layout: Layout, value: Value, *axes: int) -> Layout:
    """Returns a layout in which these axes, which must be static, have `value`'s sizes."""
    for axis in axes:
        require(is_static(layout[axis]), "it changes a dynamic axis")
        layout[axis] = (value.dim(axis),)
    return layout


# Ops that treat each position alike.


@_rule(*kinds.ELEMENTWISE)
def _elementwise(padder: Padder, op: Op) -> None:
    padder.copy(op, padder.broadcast(*map(padder.layout, op.inputs)))


@_rule(tfl.Transpose)
def _transpose(padder: Padder, op: tfl.Transpose) -> None:
    padder.copy(op, [padder.layout(op.input)[axis] for axis in op.perm.ints])


@_rule(*kinds.RESHAPES)
def _reshape(padder: Padder, op: Op) -> None:
    source = kinds.source_of(op)
    layout = regrouped(padder, padder.layout(source), op.result.dims)
    reshape = tfl.Reshape(padder.padded(source), const(padder.shape(layout), I32))
    padder.define(op.result, padder.add(reshape, layout), layout)


@_rule(tfl.BroadcastTo, tfl.Fill, tfl.Tile)
def _broadcast(padder: Padder, op: tfl.BroadcastTo | tfl.Fill | tfl.Tile) -> None:
    source, layout = op.value if isinstance(op, tfl.Fill) else op.input, _stated(padder, op.result)
    if isinstance(op, tfl.Tile) and op.multiples.constant is not None:
        tiled = (axis for axis, copies in enumerate(op.multiples.ints) if copies != 1)
        padder.copy(op, _resized(padder.layout(source), op.result, *tiled))
        return
    padder.equate(layout, padder.broadcast(layout, padder.layout(source)))
    spread = tfl.BroadcastTo(padder.padded(source), const(padder.shape(layout), I32))
    padder.define(op.result, padder.add(spread, layout), layout)


@_rule(tfl.Range)
def _range(padder: Padder, op: tfl.Range) -> None:
    require(op.result.element.is_integer and op.delta.item == 1, "it does not count by ones")
    layout = [padder.part(entries(op.limit)[0] - entries(op.start)[0])]
    ramp = const(np.arange(*padder.shape(layout)), op.result.element)
    padder.define(op.result, padder.add(tfl.Add(ramp, padder.padded(op.start)), layout), layout)


# Ops that join, split or pick.


@_rule(tfl.Pack)
def _pack(padder: Padder, op: tfl.Pack) -> None:
    layout, *others = map(padder.layout, op.values)
    for other in others:
        padder.equate(layout, other)
    layout.insert(op.axis % op.result.rank, (len(op.values),))
    padder.copy(op, layout)


@_rule(tfl.Concatenation)
def _concatenate(padder: Padder, op: tfl.Concatenation) -> None:
    """After a dynamic part, the next is written where that one ends in each call."""
    layouts, axis = [*map(padder.layout, op.values)], op.axis % op.result.rank
    *starts, total = accumulate((padder.whole(x.pop(axis)) for x in layouts), initial=0)
    for other in layouts[1:]:
        padder.equate(layouts[0], other)
    layout = [*layouts[0][:axis], padder.part(total), *layouts[0][axis:]]
    if is_static((*starts,)):
        padder.copy(op, layout)
        return
    require(op.fused_activation_function is tfl.Activation.NONE, "it has an activation")
    zero = const(np.zeros((), op.result.dtype), op.result.element)
    whole = padder.add(tfl.BroadcastTo(zero, const(padder.shape(layout), I32)), layout)
    for value, start in zip(op.values, starts):
        corner = [start if each == axis else 0 for each in range(len(layout))]
        place = padder.size_input(corner, [len(corner)], I32)
        whole = padder.add(tfl.DynamicUpdateSlice(whole, padder.padded(value), place), layout)
    padder.define(op.result, whole, layout)


@_rule(tfl.Split, tfl.SplitV)
def _split(padder: Padder, op: tfl.Split | tfl.SplitV) -> None:
    padder.copy(op, *(_resized(padder.layout(op.input), x, op.axis.item) for x in op.results))


@_rule(tfl.Unpack)
def _unpack(padder: Padder, op: tfl.Unpack) -> None:
    layout = padder.layout(op.input)
    require(is_static(layout.pop(op.axis)), "it unpacks a dynamic axis")
    padder.copy(op, *[layout] * len(op.results))


@_rule(*kinds.GATHERS)
def _gather(padder: Padder, op: Op) -> None:
    indices = kinds.indices_of(op)
    assert indices is not None
    source, picks = padder.layout(kinds.source_of(op)), padder.layout(indices)
    if isinstance(op, tfl.GatherNd):
        leading, trailing = picks[:-1], source[indices.dim(-1) :]
    else:
        axis, shared = getattr(op, "axis", 0) % len(source), getattr(op, "batch_dims", 0)
        padder.equate(source[:shared], picks[:shared])
        leading, trailing = source[:axis] + picks[shared:], source[axis + 1 :]
    padder.copy(op, leading + trailing)


@_rule(tfl.DynamicUpdateSlice)
def _update(padder: Padder, op: tfl.DynamicUpdateSlice) -> None:
    for outer, inner in zip(padder.layout(op.operand), padder.layout(op.update), strict=True):
        padder.sizes.require_positive(padder.whole(outer) - padder.whole(inner) + 1)
        if not is_static(inner):  # Its padding would land on what the operand keeps.
            padder.equate([outer], [inner])
    padder.copy(op, padder.layout(op.operand))


@_rule(tfl.Pad)
def _pad(padder: Padder, op: tfl.Pad) -> None:
    axes = zip(padder.layout(op.input), op.paddings.array.sum(1).tolist(), strict=True)
    padder.copy(op, [padder.part(padder.whole(x) + more) if more else x for x, more in axes])


# Ops that combine the values along an axis. Their kernels stop at its true size.


@_rule(*kinds.REDUCTIONS, *kinds.MASK_REDUCTIONS)
def _reduce(padder: Padder, op: common.Reduction) -> None:
    layout = padder.layout(op.input)
    for axis in reversed(op.reduced_axes):
        padder.whole(layout[axis])
        layout[axis : axis + 1] = [(1,)] * op.keep_dims
    padder.copy(op, layout)


@_rule(*kinds.NORMALIZATIONS, tfl.Cumsum)
def _along_axis(padder: Padder, op: Op) -> None:
    layout = padder.layout(kinds.source_of(op))
    size = padder.whole(layout[op.axis.item if isinstance(op, tfl.Cumsum) else -1])
    require(isinstance(size, int) or not getattr(op, "reverse", False), "it sums backward")
    padder.copy(op, layout)


@_rule(tfl.FullyConnected)
def _fully_connected(padder: Padder, op: tfl.FullyConnected) -> None:
    *rows, depth = padder.layout(op.input)
    require(depth == (op.filter.dim(1),), "its rows are not its input's")
    layout = [*rows, (op.filter.dim(0),)]
    shape = size_of(sum(rows, ())), op.filter.dim(0)
    padder.copy(op, layout if op.keep_num_dims else regrouped(padder, layout, shape))


@_rule(tfl.BatchMatMul)
def _batch_matmul(padder: Padder, op: tfl.BatchMatMul) -> None:
    x, y = padder.layout(op.x), padder.layout(op.y)
    (rows, depth), (steps, columns) = (
        x[-2:][:: -1 if op.adj_x else 1],
        y[-2:][:: -1 if op.adj_y else 1],
    )
    padder.sizes.equate(padder.whole(depth), padder.whole(steps))
    padder.copy(op, [*padder.broadcast(x[:-2], y[:-2]), rows, columns])


@_rule(tfl.Convolution, tfl.Pool2D)
def _windows(padder: Padder, op: tfl.Convolution | tfl.Pool2D) -> None:
    (batch, *image, channels), window = padder.layout(op.input), op.window
    sizes, is_same = tuple(map(padder.whole, image)), window.padding is tfl.Padding.SAME
    for size, span, stride in zip(sizes, window.spans, window.strides):
        if isinstance(size, Dim) and span > 1:
            starts_alike = not is_same or (span - 1) // 2 == max(span - stride, 0) // 2
            require(starts_alike, "its padding before an axis depends on the size")
            require(not (is_same and isinstance(op, tfl.AveragePool2D)), "its counts are dynamic")
    is_pointwise = window.sizes == window.strides == (1, 1)
    is_hybrid = isinstance(op, tfl.Conv2D) and quantizes_input(op)
    require(is_pointwise or not is_hybrid, "its input's range would include the padding")
    rows, columns = (padder.part(size) for size in window.output_sizes(sizes) if size is not None)
    padder.copy(op, _resized([batch, rows, columns, channels], op.result, 3))


# Control flow.


@_rule(tfl.While)
def _loop(padder: Padder, op: tfl.While) -> None:
    initial, layouts = [*map(padder.padded, op.initial)], [*map(padder.layout, op.initial)]
    regions = [_pad_region(padder, region, layouts) for region in op.regions]
    for layout, value in zip(layouts, op.body.yielded, strict=True):
        padder.equate(layout, padder.layout(value))
    _define_results(padder, op, tfl.While(initial, *regions), layouts)


@_rule(tfl.If)
def _branch(padder: Padder, op: tfl.If) -> None:
    require(all(map(is_static, padder.layout(op.condition))), "its condition is dynamic")
    condition, regions = (
        padder.padded(op.condition),
        [_pad_region(padder, x, []) for x in op.regions],
    )
    pairs = zip(*(map(padder.layout, region.yielded) for region in op.regions), strict=True)
    _define_results(padder, op, tfl.If(condition, *regions), [padder.equate(*x) for x in pairs])


def _pad_region(padder: Padder, region: Region, layouts: list[Layout]) -> Region:
    outer, padder.block = padder.block, (block := Block())
    for argument, layout in zip(region.arguments, layouts, strict=True):
        padder.define(argument, block.add_argument(argument.type), layout)
    _pad_block(padder, region.block, tfl.Yield)
    padder.block = outer
    return Region(block)


def _define_results(padder: Padder, op: Op, padded: Op, layouts: list[Layout]) -> None:
    padder.block.insert([padded], None, op.loc)
    for result, value, layout in zip(op.results, padded.results, layouts, strict=True):
        padder.define(result, value, layout)

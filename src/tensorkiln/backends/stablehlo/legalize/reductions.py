"""Reductions, running sums and top-k."""

from __future__ import annotations

from functools import reduce

import numpy as np

from tensorkiln.backends.stablehlo.legalize import forms
from tensorkiln.backends.stablehlo.legalize.sizes import constant, numbers_in, sizes_of
from tensorkiln.dialects import common
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.builder import Size
from tensorkiln.ir import I32, Block, Op, Region, Tensor, Value, has_entries
from tensorkiln.rewrite import rule

_COMBINERS: dict[type[Op], type[Op]] = {
    common.Sum: hlo.Add,
    common.Prod: hlo.Multiply,
    common.Max: hlo.Maximum,
    common.Min: hlo.Minimum,
    common.ReduceAll: hlo.And,
    common.ReduceAny: hlo.Or,
}


@rule
def export_reduction(op: common.Reduction) -> Value | None:
    """sum(x, axes)  ->  reduce(x, 0, add), and the like"""
    kind = next((kind for base, kind in _COMBINERS.items() if isinstance(op, base)), None)
    if kind is None:
        return None
    x, axes = op.input, op.reduced_axes
    if kind is hlo.Multiply and axes and has_entries(x) and x.rank == 1 and x.dim(0):
        # It may be a shape, and XLA does not look through a reduce when it refines shapes.
        factors = (forms.window(x, [place], [1]) for place in range(x.dim(0)))
        product = reduce(lambda a, b: hlo.Multiply(a, b).result, factors)
        return forms.reshape(product, op.result.static_shape)
    identity = constant(op.reduce(np.zeros(0, x.dtype)), x.element)
    result = hlo.Reduce(hlo.combining(kind, x.element), [x, identity], axes).result
    kept = [1 if axis in axes else size for axis, size in enumerate(sizes_of(x))]
    return forms.reshape(result, kept) if op.keep_dims else result


@rule
def export_cumsum(op: common.Cumsum) -> Op:
    """cumsum(x)  ->  reduce_window(x, add), over a window as long as the axis"""
    x = op.input
    axis, shift = op.axis.item % x.rank, int(op.exclusive)
    length = max(x.dim(axis), 1)
    padding = np.zeros((x.rank, 2), np.int64)
    behind, ahead = length - 1 + shift, -shift
    padding[axis] = (ahead, behind) if op.reverse else (behind, ahead)
    sizes = tuple(length if each == axis else 1 for each in range(x.rank))
    body = hlo.combining(hlo.Add, x.element)
    return hlo.ReduceWindow(body, [x, constant(0, x.element)], sizes, padding=padding)


@rule
def export_top_k(op: common.TopK) -> list[Value]:
    """top_k(x, k)  ->  sort(x, iota, >)[…, :k]"""
    x, sizes = op.input, sizes_of(op.input)
    order = Block([Tensor((), x.element)] * 2 + [Tensor((), I32)] * 2)
    first, second, *_ = order.arguments
    order.append(hlo.Return(hlo.Compare(first, second, hlo.Direction.GT).results))
    ranked = hlo.Sort(Region(order), [x, forms.iota(sizes, x.rank - 1)], x.rank - 1, True)
    kept: list[Size] = [*sizes[:-1], *numbers_in(op.k)]
    return [
        forms.convert(forms.window(column, [0] * x.rank, kept), result.element)
        for column, result in zip(ranked.results, op.results)
    ]

"""Sizes of axes: numbers where they are fixed, else scalars computed from the inputs' shapes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.tf import builder as b
from tensorkiln.dialects.tf.builder import Expr, Size
from tensorkiln.ir import I32, Element, Open, Shape, Tensor, Value, entries, has_entries

MAX_HOPS = 64  # Ops that a size is followed back through.

Axis = tuple[Value, int]


def constant(value: object, element: Element) -> Value:
    array = np.asarray(value, element.dtype)
    return hlo.Constant.build((), {"value": array}, [Tensor(array.shape, element)]).result


def _size_of(x: Value, axis: int) -> Size:
    """Read where it first appears, so that sizes which must be equal are seen to be."""
    axis %= x.rank
    for _ in range(MAX_HOPS):
        if x.shape[axis] is not None or (earlier := _same_axis(x, axis)) is None:
            break
        x, axis = earlier
    return own_sizes(x)[axis]


def sizes_of(x: Value) -> list[Size]:
    return [_size_of(x, axis) for axis in range(x.rank)]


def own_sizes(x: Value) -> list[Size]:
    """Read from `x` itself."""
    return [
        Expr(hlo.GetDimensionSize(x, axis).result) if size is None else size
        for axis, size in enumerate(x.shape)
    ]


def _same_axis(x: Value, axis: int) -> Axis | None:
    """An axis of an earlier value that always has this one's size."""
    match op := x.op:
        case hlo.DynamicBroadcastInDim() | hlo.DynamicReshape() | hlo.DynamicIota():
            entry = entries(op.inputs[-1])[axis]
            return entry.source if isinstance(entry, Open) else None
        case common.Elementwise() | hlo.Retyping() if op.name.startswith("stablehlo."):
            return next(each for each in reversed(op.inputs) if each.rank), axis
        case hlo.Transpose():
            return op.input, op.permutation[axis]
        case hlo.Concatenate() if axis != op.dimension:
            return op.values[0], axis
        case hlo.Pad() if not any(
            amounts[axis]
            for amounts in (op.edge_padding_low, op.edge_padding_high, op.interior_padding)
        ):
            return op.input, axis
        case hlo.Reduce():
            return op.values[0], hlo.others(op.values[0].rank, op.dimensions)[axis]
        case hlo.ReduceWindow() if op.window.sizes[axis] == op.window.strides[axis] == 1:
            return None if any(op.edges[axis]) or op.gaps[axis] else (op.values[0], axis)
        case hlo.Convolution() if axis == op.layouts.output[0] and op.batch_group_count == 1:
            return op.lhs, op.layouts.input[0]
        case hlo.DotGeneral():
            left, right = op.roles
            from_left = [(op.lhs, each) for each in left.batch + left.free]
            return [*from_left, *((op.rhs, each) for each in right.free)][axis]
    return None


def numbers_in(x: Value) -> list[Size]:
    """The elements of a small integer tensor, flat."""
    count = int(np.prod(x.static_shape))
    flat = hlo.Reshape.of(x.tensor.with_shape([count]), x).result if x.rank != 1 else x
    numbers: list[Size] = []
    for place, entry in enumerate(entries(x) if has_entries(x) else x.ints):
        if not isinstance(entry, Open):
            numbers.append(entry)
        elif entry.source:
            numbers.append(_size_of(*entry.source))
        else:
            one = hlo.Slice(flat, (place,), (place + 1,), (1,)).result if count > 1 else x
            scalar = hlo.Reshape.of(x.tensor.with_shape(()), one).result if one.rank else one
            numbers.append(Expr(scalar if x.element is I32 else hlo.Convert.to(scalar, I32)))
    return numbers


def scalar(size: Size) -> Value:
    return size.value if isinstance(size, Expr) else constant(size, I32)


def vector(sizes: Sequence[Size]) -> Value:
    if (numbers := fixed(sizes)) is not None:
        return constant(numbers, I32)
    parts = [
        hlo.Reshape.of(Tensor([1], I32), size.value).result
        if isinstance(size, Expr)
        else constant([size], I32)
        for size in sizes
    ]
    return parts[0] if len(parts) == 1 else hlo.Concatenate(parts, 0).result


def stated(sizes: Iterable[Size]) -> Shape:
    return tuple(None if isinstance(size, Expr) else int(size) for size in sizes)


def fixed(sizes: Sequence[Size]) -> tuple[int, ...] | None:
    numbers = tuple(size for size in stated(sizes) if size is not None)
    return numbers if len(numbers) == len(sizes) else None


def same(first: Size, second: Size) -> bool:
    """Whether they are known to be equal."""
    return _identity(first) == _identity(second)


def _identity(size: Size) -> object:
    if not isinstance(size, Expr):
        return size
    op = size.value.op
    return (op.input, op.dimension) if isinstance(op, hlo.GetDimensionSize) else size.value


def common_sizes(*shapes: Sequence[Size]) -> list[Size]:
    """NumPy's broadcasting. Either of two open sizes may turn out to be 1."""
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            known = result[axis]
            if same(known, 1) or not (isinstance(size, Expr) or size == 1):
                result[axis] = size
            elif isinstance(known, Expr) and isinstance(size, Expr) and not same(known, size):
                result[axis] = b.where(known == 1, size, known)
    return result

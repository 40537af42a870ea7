"""Sizes of axes: numbers where they are static, else scalars computed from the inputs' shapes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.ir import I32, Dim, Element, Shape, Tensor, Value, entries, has_entries


def constant(value: object, element: Element) -> Value:
    array = np.asarray(value, element.dtype)
    return hlo.Constant.build((), {"value": array}, [Tensor(array.shape, element)]).result


def _at_origin(dim: int | Dim) -> Size | None:
    """Reads a size where it first appears, so that XLA sees which sizes are equal."""
    if not isinstance(dim, Dim):
        return dim
    if dim.origin is None or dim.origin.value.block is None:
        return None
    return Expr(hlo.GetDimensionSize(*dim.origin).result)


def sizes_of(x: Value) -> list[Size]:
    earliest = map(_at_origin, x.dims)
    return [own if size is None else size for size, own in zip(earliest, own_sizes(x))]


def own_sizes(x: Value) -> list[Size]:
    """Returns the sizes as read from `x` itself."""
    return [
        Expr(hlo.GetDimensionSize(x, axis).result) if size is None else size
        for axis, size in enumerate(x.shape)
    ]


def numbers_in(x: Value) -> list[Size]:
    """Returns the elements of a small integer tensor, flat."""
    count = int(np.prod(x.static_shape))
    flat = hlo.Reshape.of(x.tensor.with_shape([count]), x).result if x.rank != 1 else x
    numbers: list[Size] = []
    for place, entry in enumerate(entries(x) if has_entries(x) else x.ints):
        if (size := _at_origin(entry)) is not None:
            numbers.append(size)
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
    return _identity(first) == _identity(second)


def _identity(size: Size) -> object:
    if not isinstance(size, Expr):
        return size
    (entry,) = entries(size.value)
    return size.value if isinstance(entry, Dim) and not entry.is_size else entry


def common_sizes(*shapes: Sequence[Size]) -> list[Size]:
    """Broadcasts shapes as NumPy does. Either of two dynamic sizes may turn out to be 1."""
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

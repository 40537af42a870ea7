"""Arithmetic on shapes whose dimensions may be symbolic or unknown."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeVar

from tensorkiln.ir import Dim, MaybeDim, MaybeDims, format_shape
from tensorkiln.ir.dims import broadcast_dims

_T = TypeVar("_T")


def broadcast(*shapes: MaybeDims) -> MaybeDims:
    """Applies NumPy's rule. A dynamic size beside a fixed one other than 1 equals it, or is 1."""
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    longest = max(shapes, key=len)
    rank = len(longest)
    if all(shape == longest[rank - len(shape) :] for shape in shapes):
        return longest
    result: list[MaybeDim] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        symbols = {size for size in sizes if isinstance(size, Dim)}
        fixed = set(sizes) - symbols - {1, None}
        if len(fixed) > 1:
            raise ValueError(f"shapes {' and '.join(map(format_shape, shapes))} do not broadcast")
        if fixed or None in sizes:
            result.append(fixed.pop() if fixed else None)
        else:
            result.append(broadcast_dims(symbols) if symbols else 1)
    return tuple(result)


def merged(a: MaybeDims, b: MaybeDims) -> MaybeDims:
    """Returns all that is known of an array that has both shapes."""
    if len(a) != len(b) or any(map(_differ, a, b)):
        raise ValueError(f"shapes {format_shape(a)} and {format_shape(b)} do not agree")
    return tuple(y if x is None or isinstance(y, int) else x for x, y in zip(a, b))


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def with_size(shape: tuple[_T, ...], axis: int, size: _T) -> tuple[_T, ...]:
    axis = positive_axis(axis, len(shape))
    return (*shape[:axis], size, *shape[axis + 1 :])


def with_axis(shape: tuple[_T, ...], axis: int, size: _T) -> tuple[_T, ...]:
    """Inserts a dimension so that it is `axis` of the result."""
    axis = positive_axis(axis, len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def without_axes(shape: tuple[_T, ...], axes: Iterable[int]) -> tuple[_T, ...]:
    dropped = {positive_axis(axis, len(shape)) for axis in axes}
    return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


def reduced(shape: MaybeDims, axes: Iterable[int], keep_dims: bool) -> MaybeDims:
    gone = set(axes)
    return tuple(1 if i in gone else n for i, n in enumerate(shape) if keep_dims or i not in gone)


def total(sizes: Iterable[MaybeDim]) -> MaybeDim:
    terms: list[Any] = list(sizes)
    return None if None in terms else sum(terms)


def product(sizes: Iterable[MaybeDim]) -> MaybeDim:
    factors: list[Any] = list(sizes)
    return None if None in factors else math.prod(factors)


def divided(size: MaybeDim, parts: int) -> MaybeDim:
    if isinstance(size, int) and size % parts:
        raise ValueError(f"a size of {size} does not divide by {parts}")
    return None if size is None else size // parts


def check_equal(a: MaybeDim, b: MaybeDim, what: str) -> None:
    if _differ(a, b):
        raise ValueError(f"{what} differ: {a} and {b}")


def _differ(a: MaybeDim, b: MaybeDim) -> bool:
    return a != b and not any(size is None or isinstance(size, Dim) for size in (a, b))

"""Arithmetic on shapes whose dimensions may be open."""

from __future__ import annotations

from collections.abc import Iterable

from tensorkiln.ir import Shape, spell_shape


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's rule. An open size that meets a fixed one other than 1 must equal it, or be 1."""
    longest = max(shapes, key=len)
    rank = len(longest)
    if all(shape == longest[rank - len(shape) :] for shape in shapes):
        return longest
    result: list[int | None] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        fixed = set(sizes) - {1, None}
        if len(fixed) > 1:
            raise ValueError(f"shapes {' and '.join(map(spell_shape, shapes))} do not broadcast")
        result.append(fixed.pop() if fixed else None if None in sizes else 1)
    return tuple(result)


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def with_size(shape: Shape, axis: int, size: int | None) -> Shape:
    axis = positive_axis(axis, len(shape))
    return (*shape[:axis], size, *shape[axis + 1 :])


def with_axis(shape: Shape, axis: int, size: int | None) -> Shape:
    """`axis` counts in the result."""
    axis = positive_axis(axis, len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def without_axes(shape: Shape, axes: Iterable[int]) -> Shape:
    dropped = {positive_axis(axis, len(shape)) for axis in axes}
    return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


def total(sizes: Iterable[int | None]) -> int | None:
    sizes = tuple(sizes)
    return None if None in sizes else sum(filter(None, sizes))


def divided(size: int | None, parts: int) -> int | None:
    if size is not None and size % parts:
        raise ValueError(f"a size of {size} does not divide by {parts}")
    return None if size is None else size // parts


def check_equal(a: int | None, b: int | None, what: str) -> None:
    if a is not None and b is not None and a != b:
        raise ValueError(f"{what} differ: {a} and {b}")

"""Partial knowledge of small integer tensors, such as the [batch, 49, 10] of an open shape.

Ops marked `symbolic` run their ordinary `compute` on arrays of Python objects, in which an
entry that only the running model has is an `Open`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.ir.op import MALFORMED, Op
from tensorkiln.ir.types import Array, Shape, Tensor
from tensorkiln.ir.value import NotKnown, Value

MAX_ENTRIES = 64
MAX_DEPTH = 24  # Of shape arithmetic that is looked through.


class Open:
    """An integer that is not known; if `source` is set, it is the size of that value's axis."""

    __slots__ = ("source",)

    def __init__(self, source: tuple[Value, int] | None = None) -> None:
        self.source = source

    def _arithmetic(self, other: object) -> Open:
        return Open()

    def __mul__(self, other: object) -> Open:
        return self if other == 1 else Open()

    def __bool__(self) -> bool:
        raise TypeError("an open entry has no truth value")

    __rmul__ = __mul__
    __add__ = __radd__ = __sub__ = __rsub__ = _arithmetic
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _arithmetic


class ShapeReader(Op):
    """An op that depends only on the shape of its first operand."""

    symbolic = True

    def from_shape(self, shape: Array) -> Any:
        return shape

    def compute(self, input: Array) -> Any:
        return self.from_shape(np.array(input.shape, np.int64))


def entries(value: Value) -> list[int | Open]:
    """The elements of a small integer tensor, flat."""
    return list(_entries(value, MAX_DEPTH, {}).ravel().tolist())


def described_shape(value: Value) -> Shape:
    """The shape that the vector `value` holds. Unknown and negative entries are open."""
    return tuple(n if isinstance(n, int) and n >= 0 else None for n in entries(value))


def has_entries(value: Value) -> bool:
    type = value.type
    if not isinstance(type, Tensor) or not type.element.is_integer:
        return False
    return (size := type.size) is not None and size <= MAX_ENTRIES


def _entries(value: Value, depth: int, seen: dict[Value, Array]) -> Array:
    """An integer array if every entry is known, else an array of objects."""
    if (constant := value.constant) is not None:
        return constant
    if not has_entries(value):
        raise NotKnown("the length of a shape operand is not known")
    if value not in seen:
        try:
            found = np.asarray(_compute(value, depth, seen), object).reshape(value.static_shape)
        except (NotKnown, *MALFORMED):
            found = np.full(value.static_shape, Open(), object)
        is_open = any(isinstance(entry, Open) for entry in found.flat)
        seen[value] = found if is_open else found.astype(value.dtype)
    return seen[value]


def _compute(value: Value, depth: int, seen: dict[Value, Array]) -> Any:
    op = value.op
    if op is None or not op.symbolic or depth == 0:
        raise NotKnown
    if isinstance(op, ShapeReader):
        source = op.inputs[0]
        sizes = [Open((source, axis)) if n is None else n for axis, n in enumerate(source.shape)]
        return op.from_shape(np.array(sizes, object))
    operands = [x and _entries(x, depth - 1, seen) for x in op.operands]
    return op.compute_all(operands)[value.index]

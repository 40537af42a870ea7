"""Partial knowledge of small integer tensors, such as the [batch, 49, 10] of a dynamic shape.

Ops marked `symbolic` run their ordinary `compute` on arrays of Python objects, in which an entry
known only at run time is a `Dim`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.ir.dims import Dim
from tensorkiln.ir.op import MALFORMED, Op
from tensorkiln.ir.types import Array, MaybeDims, Shape, Tensor, shape_of
from tensorkiln.ir.value import NotKnown, Value

MAX_ENTRIES = 64
MAX_DEPTH = 24  # Of shape arithmetic that is looked through.


class ShapeReader(Op):
    """An op that depends only on the shape of its first operand."""

    symbolic = True

    def from_shape(self, shape: Array) -> Any:
        return shape

    def compute(self, input: Array) -> Any:
        return self.from_shape(np.array(input.shape, np.int64))


def entries(value: Value) -> list[int | Dim]:
    """Returns the elements of a small integer tensor, flattened."""
    return list(_entries(value, MAX_DEPTH, {}).ravel().tolist())


def described_dims(value: Value) -> MaybeDims:
    """Returns the shape that the vector `value` holds, with None for what may be no size."""
    return tuple(
        n if (n.is_size if isinstance(n, Dim) else n >= 0) else None for n in entries(value)
    )


def described_shape(value: Value) -> Shape:
    return shape_of(described_dims(value))


def has_entries(value: Value) -> bool:
    type = value.type
    if not isinstance(type, Tensor) or not type.element.is_integer:
        return False
    return (size := type.size) is not None and size <= MAX_ENTRIES


def _entries(value: Value, depth: int, seen: dict[Value, Array]) -> Array:
    """Returns an integer array if every entry is known, else an array of objects."""
    if (constant := value.constant) is not None:
        return constant
    if not has_entries(value):
        raise NotKnown("the length of a shape operand is not known")
    if value not in seen:
        try:
            found = np.asarray(_compute(value, depth, seen), object).reshape(value.static_shape)
        except (NotKnown, *MALFORMED):
            found = np.array([Dim.unknown() for _ in np.ndindex(value.static_shape)], object)
            found = found.reshape(value.static_shape)
        seen[value] = found if Dim in map(type, found.flat) else found.astype(value.dtype)
    return seen[value]


def _compute(value: Value, depth: int, seen: dict[Value, Array]) -> Any:
    op = value.op
    if op is None or not op.symbolic or depth == 0:
        raise NotKnown
    if isinstance(op, ShapeReader):
        return op.from_shape(np.array(op.inputs[0].dims, object))
    operands = [x and _entries(x, depth - 1, seen) for x in op.operands]
    return op.compute_all(operands)[value.index]

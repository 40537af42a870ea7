"""Attributes are plain Python values where one fits, and these classes where none does.

bool, int, float, str, bytes    `true`, `1 : i64`, `1.0 : f32`, `"text"`, `"\\FF"`
tuple, dict                     `[1, 2]`, `{key = 1}`
NumPy array                     `dense<[1, 2]> : tensor<2xi32>`
Type                            `f32`
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, Self

import numpy as np

from tensorkiln.ir.types import Shape, Type

COMPARED_BY_CONTENT = 1024  # Elements. Larger arrays are equal only if they are the same memory.


class Symbol(str):
    """`@name`: a reference to a function or global of the module."""

    __slots__ = ()


class OpaqueAttribute(str):
    """An attribute that we do not model, kept as it was written."""

    __slots__ = ()


UNIT = OpaqueAttribute("unit")  # Its presence is its whole meaning.


class Placed(str):
    """An op's location that is a name, and also knows the line of code that made the op."""

    source: str

    @classmethod
    def at(cls, name: str, source: str) -> Self:
        location = cls(name)
        location.source = source
        return location


class TypedInt(int):
    """An integer of an explicit type: `1 : i32`."""

    type: Type

    @classmethod
    def of(cls, value: int, type: Type) -> Self:
        number = cls(value)
        number.type = type
        return number


class TypedFloat(float):
    """A float of an explicit type: `1.0 : f64`."""

    type: Type

    @classmethod
    def of(cls, value: float, type: Type) -> Self:
        number = cls(value)
        number.type = type
        return number


class TypedTuple(tuple[Any, ...]):
    """A flat list of numbers of one type: `array<i64: 1, 2>`."""

    type: Type

    @classmethod
    def of(cls, values: Iterable[Any], type: Type) -> Self:
        numbers = cls(values)
        numbers.type = type
        return numbers


class ShapeAttribute:
    """`#tf_type.shape<?x3>`."""

    __slots__ = ("shape",)

    def __init__(self, shape: Shape | None) -> None:
        self.shape = shape

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeAttribute) and self.shape == other.shape

    def __hash__(self) -> int:
        return hash(self.shape)


def attribute_key(value: Any) -> Hashable:
    """Returns a key, equal only for interchangeable attributes, that reads no large array."""
    match value:
        case np.ndarray() if value.size > COMPARED_BY_CONTENT:
            return value.dtype, value.shape, value.strides, value.ctypes.data
        case np.ndarray():
            content = tuple(value.flat) if value.dtype == object else value.tobytes()
            return value.dtype, value.shape, content
        case dict():
            return frozenset((name, attribute_key(item)) for name, item in value.items())
        case tuple() | list():
            return tuple(map(attribute_key, value))
        case float():
            return value.hex()  # Tells -0.0 from 0.0.
    key: Hashable = value
    return key

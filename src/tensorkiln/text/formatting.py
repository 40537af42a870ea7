"""Attributes and locations as text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum
from typing import Any

import numpy as np

from tensorkiln.ir import (
    BOOL,
    F32,
    I64,
    UNIT,
    Array,
    OpaqueAttribute,
    Quantized,
    Scalar,
    ShapeAttribute,
    Symbol,
    Tensor,
    Type,
    TypedFloat,
    TypedInt,
    TypedTuple,
    element_of,
)
from tensorkiln.text.numbers import format_dense, format_numbers, quote
from tensorkiln.text.scanner import WORD

FILE_PLACE = re.compile(r"(.*):([0-9]{1,9}):([0-9]{1,9})", re.DOTALL)


class FunctionReference(Symbol):
    """`#tf_type.func<@name, {...}>`: a symbol that carries attributes for its callee."""

    attributes: dict[str, Any]


def format_attribute(value: Any) -> str:
    match value:
        case FunctionReference():
            return f"#tf_type.func<{format_symbol(value)}, {format_dictionary(value.attributes)}>"
        case Symbol():
            return format_symbol(value)
        case OpaqueAttribute():
            return str(value)
        case Enum():
            return format_attribute(value.value)
        case str() | bytes():
            return quote(value)
        case bool() | np.bool_():
            return str(value).lower()
        case TypedInt() | TypedFloat():
            return f"{_format_all([value], value.type)} : {value.type}"
        case int() | np.integer():
            return f"{value} : {I64}"
        case float() | np.floating():
            return f"{_format_all([value], F32)} : {F32}"
        case np.ndarray():
            return format_array(value, element_of(value.dtype))
        case TypedTuple():
            return f"array<{value.type}{': ' if value else ''}{_format_all(value, value.type)}>"
        case tuple() | list():
            return f"[{', '.join(map(_format_item, value))}]"
        case dict():
            return format_dictionary(value)
        case ShapeAttribute(shape=None):
            return "#tf_type.shape<*>"
        case ShapeAttribute(shape=tuple(shape)):
            return f"#tf_type.shape<{'x'.join('?' if n is None else str(n) for n in shape)}>"
    return str(value)  # Types and structured attributes format themselves.


def _format_item(value: Any) -> str:
    written = format_attribute(value)
    return written.removesuffix(" : i64") if isinstance(value, int | np.integer) else written


def _format_all(numbers: Iterable[Any], type: Type) -> str:
    assert isinstance(type, Scalar)
    if not type.is_float and type is not BOOL:
        return ", ".join(str(int(number)) for number in numbers)
    with np.errstate(over="ignore"):
        return ", ".join(format_numbers(np.array(list(numbers), type.dtype), type))


def format_array(array: Array, element: Scalar) -> str:
    return f"dense<{format_dense(array, element)}> : {Tensor(array.shape, element)}"


def stored_type(type: Type) -> Type:
    """Returns the type of the array that a constant of `type` holds."""
    if isinstance(type, Tensor) and isinstance(type.element, Quantized):
        return type.with_element(type.element.storage)
    return type


def format_dictionary(attributes: dict[str, Any]) -> str:
    entries = (
        _format_name(name) if value is UNIT else f"{_format_name(name)} = {format_attribute(value)}"
        for name, value in sorted(attributes.items())
    )
    return f"{{{', '.join(entries)}}}"


def optional_dictionary(attributes: dict[str, Any], keyword: str = "") -> str:
    """Formats the attributes with a leading space, or as "" if there are none."""
    return f"{keyword and ' '}{keyword} {format_dictionary(attributes)}" if attributes else ""


def format_types(types: Iterable[Type]) -> str:
    return ", ".join(map(str, types))


def format_symbol(name: str) -> str:
    return "@" + _format_name(name)


def _format_name(name: str) -> str:
    return name if WORD.fullmatch(name) else quote(name)


def format_location(location: str) -> str:
    if place := FILE_PLACE.fullmatch(location):
        return f"loc({quote(place[1])}:{place[2]}:{place[3]})"
    return f"loc({quote(location) if location else 'unknown'})"

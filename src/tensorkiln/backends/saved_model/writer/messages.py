"""Types, arrays and attributes, written into TensorFlow's messages."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tensorkiln.formats.tf_protos import Message
from tensorkiln.formats.tf_tensors import DATA_TYPES
from tensorkiln.ir import (
    Array,
    Element,
    Handle,
    Scalar,
    Shape,
    ShapeAttribute,
    Symbol,
    element_of,
    unsplat,
)

_LISTED = "float32", "float64", "int32", "int64", "bool"  # A TensorProto lists these as they are.


@cache
def data_type_of(element: Element) -> int:
    """Raises ValueError for one that TensorFlow lacks."""
    for number, known in DATA_TYPES.items():
        if isinstance(element, Handle) and known.name == element.kind.upper():
            return number
        is_alike = isinstance(element, Scalar) and known.dtype == element.dtype.name
        if is_alike and known.name.startswith("Q") == str(element).startswith("!tf_type.q"):
            return number
    raise ValueError(f"TensorFlow has no tensors of {element}")


def write_shape(proto: Message, shape: Shape | None) -> None:
    proto.SetInParent()
    proto.unknown_rank = shape is None
    for size in shape or ():
        proto.dim.add(size=-1 if size is None else size)


def is_splat(array: Array) -> bool:
    """Returns whether one listed value stands for all."""
    return array.size > 1 and unsplat(array).size == 1 and array.dtype.name in _LISTED


def write_tensor(proto: Message, array: Array, element: Element) -> None:
    proto.dtype = data_type_of(element)
    write_shape(proto.tensor_shape, array.shape)
    if array.dtype.hasobject:
        proto.string_val.extend(array.flat)
    elif is_splat(array):
        getattr(proto, DATA_TYPES[proto.dtype].field).append(unsplat(array).item())
    else:
        proto.tensor_content = array.tobytes()


def write_attribute(proto: Message, value: Any) -> None:
    if isinstance(value, np.ndarray):
        write_tensor(proto.tensor, value, element_of(value.dtype))
    elif isinstance(value, tuple | list):
        _write_list(proto.list, value)
    elif isinstance(value, ShapeAttribute):
        write_shape(proto.shape, value.shape)
    elif isinstance(value, Symbol):
        proto.func.name = value
    else:
        setattr(proto, *_plain(value))


def _write_list(proto: Message, items: Sequence[Any]) -> None:
    proto.SetInParent()
    for item in items:
        if isinstance(item, ShapeAttribute):
            write_shape(proto.shape.add(), item.shape)
        elif isinstance(item, Symbol):
            proto.func.add(name=item)
        else:
            field, plain = _plain(item)
            getattr(proto, field).append(plain)


def _plain(value: Any) -> tuple[str, Any]:
    """Returns the field that holds it, and what that field takes."""
    match value:
        case bool() | np.bool_():
            return "b", bool(value)
        case int() | np.integer():
            return "i", int(value)
        case float() | np.floating():
            return "f", float(value)
        case str():
            return "s", value.encode()
        case bytes():
            return "s", value
        case Element():
            return "type", data_type_of(value)
    raise ValueError(f"a node cannot hold the attribute {value!r}")

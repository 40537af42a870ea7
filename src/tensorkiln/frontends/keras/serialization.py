"""Keras's JSON as plain Python values, and the nests of lists and dicts that layers exchange."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.errors import ModelError
from tensorkiln.ir import F32, MALFORMED, Scalar

_ELEMENTS = {
    "bool": ir.BOOL,
    "string": ir.STRING,
    **{f"int{x.bits}": x for x in (ir.I8, ir.I16, ir.I32, ir.I64)},
    **{f"uint{x.bits}": x for x in (ir.U8, ir.U16, ir.U32, ir.U64)},
    **{f"float{x.bits}": x for x in (ir.F16, ir.F32, ir.F64)},
    "bfloat16": ir.BF16,
    "complex64": ir.C64,
}


class Reference:
    """Output `tensor` of call number `node` of the layer named `layer`."""

    __slots__ = ("layer", "node", "shape", "tensor")

    def __init__(self, layer: str, node: int, tensor: int, shape: Any = None) -> None:
        self.layer, self.node, self.tensor = layer, node, tensor
        self.shape = shape  # As Keras 3 recorded it.


def parse_config(text: str | bytes) -> Any:
    try:
        return json.loads(text, object_hook=_revive)
    except (*MALFORMED, RecursionError) as error:
        raise ModelError(
            f"its configuration is damaged ({error}). Copy or save the model again"
        ) from error


def _revive(entry: dict[str, Any]) -> Any:
    """Deserializes data only. Functions and classes stay the dicts that name them."""
    content = entry.get("config", entry)
    match entry.get("class_name"):
        case "__keras_tensor__":
            layer, node, tensor = content["keras_history"]
            return Reference(layer, node, tensor, content.get("shape"))
        case "__tuple__" | "TensorShape":
            return content.get("items", content.get("value")) if type(content) is dict else content
        case "__slice__":
            return slice(content["start"], content["stop"], content["step"])
        case "__ellipsis__":
            return ...
        case "__tensor__" | "__numpy__":
            return np.array(content["value"], element_named(content["dtype"]).dtype)
    return entry


def element_named(name: str) -> Scalar:
    if name not in _ELEMENTS:
        raise ValueError(f"the type {name} is not supported")
    return _ELEMENTS[name]


def widened(element: Scalar) -> Scalar:
    """Returns float32 in place of a half-precision type, as LiteRT's kernels need."""
    return F32 if element in (ir.F16, ir.BF16) else element


def flatten(nest: Any) -> list[Any]:
    """Returns the leaves, in Keras's order: a dict's by sorted key."""
    match nest:
        case dict():
            return flatten([nest[key] for key in sorted(nest)])
        case slice():
            return flatten([nest.start, nest.stop, nest.step])
        case list() | tuple():
            return [leaf for item in nest for leaf in flatten(item)]
    return [nest]


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    match nest:
        case dict():
            return {key: map_leaves(function, item) for key, item in nest.items()}
        case slice():
            return slice(*map_leaves(function, [nest.start, nest.stop, nest.step]))
        case list() | tuple():
            return [map_leaves(function, item) for item in nest]
    return function(nest)


def as_list(value: Any, length: int = 1) -> list[Any]:
    """Returns an option as a list, repeating a single value `length` times."""
    return list(value) if isinstance(value, list | tuple) else [value] * length

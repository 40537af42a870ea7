"""AttrValues and data types, as the IR has them. Faults raise ValueError."""

from __future__ import annotations

import re
from collections import ChainMap
from functools import cache
from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.formats.tf_protos import Message
from tensorkiln.formats.tf_tensors import DATA_TYPES, REFERENCE, array_of, shape_of

_ELEMENTS_BY_NAME: dict[str, ir.Element] = {
    "FLOAT": ir.F32,
    "DOUBLE": ir.F64,
    "HALF": ir.F16,
    "BFLOAT16": ir.BF16,
    "FLOAT8_E5M2": ir.F8E5M2,
    "FLOAT8_E4M3FN": ir.F8E4M3FN,
    "COMPLEX64": ir.C64,
    "COMPLEX128": ir.C128,
    "BOOL": ir.BOOL,
    "STRING": ir.STRING,
    "RESOURCE": ir.RESOURCE,
    "VARIANT": ir.VARIANT,
    **{f"INT{x.bits}": x for x in (ir.I4, ir.I8, ir.I16, ir.I32, ir.I64)},
    **{f"UINT{x.bits}": x for x in (ir.U4, ir.U8, ir.U16, ir.U32, ir.U64)},
    **{f"QINT{x.bits}": x for x in (ir.QINT8, ir.QINT16, ir.QINT32)},
    **{f"QUINT{x.bits}": x for x in (ir.QUINT8, ir.QUINT16)},
}
_ELEMENTS = {number: _ELEMENTS_BY_NAME[known.name] for number, known in DATA_TYPES.items()}
_LIST_FIELDS = ("i", "s", "f", "b", "type", "shape", "tensor", "func")

# How an op class annotates an attribute, and the kind of value that suits it.
_KINDS: dict[str, Any] = {
    **{kind.__name__: kind for kind in (bool, int, float, tuple, ir.Element, ir.ShapeAttribute)},
    "Array": np.ndarray,
    "str": str | bytes,
}


@cache
def attribute_kinds(op_name: str) -> dict[str, Any]:
    """Returns the type of each attribute of a declared op."""
    declared = ir.OPS[op_name]
    annotations = ChainMap(*(getattr(base, "__annotations__", {}) for base in declared.__mro__))
    written = {
        name: str(annotations[name]).removeprefix("ir.") for name in declared.fields.attributes
    }
    return {name: _KINDS.get(re.split(r"\W", text)[0], object) for name, text in written.items()}


def element_for(data_type: int) -> ir.Element:
    element = _ELEMENTS.get(data_type % REFERENCE)
    if element is None:
        raise ValueError(f"its data type, number {data_type}, is not known")
    return element


def attribute_from(value: Message) -> Any:
    kind = value.WhichOneof("value")
    if kind not in (None, "list"):
        return _item(kind, getattr(value, kind))
    for kind in _LIST_FIELDS:
        if items := getattr(value.list, kind):
            return tuple(_item(kind, item) for item in items)
    return ()


def _item(kind: str, item: Any) -> Any:
    match kind:
        case "s":
            try:
                return item.decode()
            except UnicodeDecodeError:
                return item
        case "type":
            return element_for(item)
        case "shape":
            return ir.ShapeAttribute(shape_of(item))
        case "tensor":
            return array_of(item)
        case "func":
            return ir.Symbol(item.name)
    return item

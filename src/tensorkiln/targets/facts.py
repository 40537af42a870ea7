"""Measures of an op that a target file can limit by name, beside the op's own attributes.

A fact is None for an op that it says nothing about.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorkiln.dialects import tfl
from tensorkiln.ir import STRING, Element, Handle, Op, Quantized, Scalar, Tensor, Value

FACTS: dict[str, Callable[[Op], Any]] = {}


def fact(function: Callable[[Op], Any]) -> Callable[[Op], Any]:
    FACTS[function.__name__] = function
    return function


@fact
def rank(op: Op) -> int:
    """The most axes of any computed tensor."""
    return max((value.rank for value in activations(op)), default=0)


@fact
def groups(op: Op) -> int | None:
    """Of a convolution's channels."""
    return op.input.dim(-1) // op.filter.dim(-1) if isinstance(op, tfl.Conv2D) else None


@fact
def inference_type(op: Op) -> str:
    """Upstream's name for the arithmetic that its operands call for."""
    tensors = (value.type for value in op.inputs if isinstance(value.type, Tensor))
    types = {type_name(tensor.element) for tensor in tensors}
    quantized = [name for name in ("int8", "uint8") if name in types]
    if len(quantized) != 1:
        return "UNKNOWN" if quantized else "FLOAT"
    return "HYBRID" if "float32" in types else f"QUANTIZED_{quantized[0].upper()}"


def activations(op: Op) -> list[Value]:
    values = (*op.inputs, *op.results)
    return [x for x in values if isinstance(x.type, Tensor) and not is_weight(x)]


def is_weight(value: Value) -> bool:
    """A constant, perhaps stored compressed."""
    while isinstance(value.op, tfl.Dequantize):
        value = value.op.input
    return value.constant is not None


def type_name(element: Element) -> str:
    """As target files write it. `int8` is quantized; an integer with no scale is `plain int8`."""
    if isinstance(element, Quantized):
        return element.storage.name.replace("i", "int")
    if isinstance(element, Handle) or element is STRING:
        return element.kind if isinstance(element, Handle) else "string"
    is_narrow = isinstance(element, Scalar) and element.is_integer and element.bits < 32
    return "plain " * is_narrow + element.dtype.name


TYPE_NAMES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool"),
    *("int2", "int4", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"),
    *("plain int8", "plain uint8", "plain int16", "plain uint16", "string", "resource", "variant"),
)

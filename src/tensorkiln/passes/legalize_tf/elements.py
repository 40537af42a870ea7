"""Where a kernel lacks an element type, computes in a wider one that gives the same result."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from tensorkiln.dialects import tf
from tensorkiln.dialects.tf import builder as b
from tensorkiln.ir import (
    BOOL,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    Element,
    Op,
    Scalar,
    Value,
    const,
)
from tensorkiln.passes.legalize_tf.kernels import (
    KERNELS,
    POSITION_OPERANDS,
    SIZE_OPERANDS,
    data_element,
    data_operands,
)
from tensorkiln.rewrite import require, rule

# Types that hold every value of the key. Sums and products wrap alike in both, once cast back.
_WIDER: dict[Element, tuple[Scalar, ...]] = {
    BOOL: (I8, I32),
    I8: (I32,),
    U8: (I32,),
    I16: (I32,),
    U16: (I32,),
    U32: (I64,),
}


def require_element(element: Element, accepted: Collection[Element]) -> None:
    advice = "; compute in float32 instead" if element is F64 else ""
    name = "strings" if element.dtype == object else element.dtype.name
    require(element in accepted, f"LiteRT has no kernel for it on {name}{advice}")


def as_int32(sizes: Value) -> Value:
    """A constant saturates, since slices use the greatest int64 to mean "to the end"."""
    if sizes.constant is not None and sizes.element is not I32:
        return const(np.clip(sizes.array.astype(np.int64), *I32.limits), I32)
    return b.cast(sizes, I32).value


@rule
def fit_index_operands(op: Op) -> Op | None:
    """f(x, sizes)  ->  f(x, int32(sizes)), and so for positions of a narrow type"""
    if type(op) not in KERNELS:
        return None
    changes = {}
    for name in op.fields.operands:
        operand = getattr(op, name)
        is_narrow = name in POSITION_OPERANDS and operand.element in (I8, U8, I16, U16, U32)
        if is_narrow or (name in SIZE_OPERANDS and operand.element is not I32):
            changes[name] = as_int32(operand)
    return op.but(**changes) if changes else None


@rule
def widen_elements(op: Op) -> list[Value] | None:
    """f(x)  ->  narrow(f(widen(x)))"""
    kernel = KERNELS.get(type(op))
    if kernel is None or kernel.elements is None:
        return None
    element = data_element(op)
    wide = next((each for each in _WIDER.get(element, ()) if each in kernel.elements), None)
    if element in kernel.elements or wide is None:
        return None
    changes: dict[str, Any] = {}
    for name, operands in data_operands(op).items():
        widened = [b.cast(operand, wide).value for operand in operands]
        changes[name] = widened if isinstance(getattr(op, name), list) else widened[0]
    results = zip(op.results, op.but(**changes).results)
    return [b.cast(new, old.element).value for old, new in results]


@rule
def resize_as_floats(op: tf.ResizeBilinear) -> Op | None:
    """resize(x)  ->  resize(float32(x)), as TensorFlow's kernel does"""
    return None if op.input.element is F32 else op.but(input=b.cast(op.input, F32).value)


@rule
def widen_arg_result(op: tf.ArgMax | tf.ArgMin) -> Value | None:
    """arg_max(x, int16)  ->  int16(arg_max(x, int32))"""
    element = op.result.element
    if element in (I32, I64):
        return None
    return b.cast(op.but(output_type=I32).result, element).value

"""The type in which tensors, arrays and Python's numbers are combined, by Keras's rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.serialization import element_named, flatten, widened
from tensorkiln.ir import BOOL, F32, I32, Element, element_of

_FOR_NUMBERS = {"b": BOOL, "i": I32, "f": F32}  # By NumPy's kind.


def promoted(*operands: Any, to_float: bool = False) -> list[Expr]:
    """Casts all to one type: floats outrank integers, those booleans, and then the widest wins."""
    leaves = flatten([operands, *[0.0] * to_float])
    typed, untyped = [], []
    for x in leaves:
        if isinstance(x, Expr):
            typed.append(x.element)
        elif isinstance(x, np.ndarray) and x.dtype.kind in "iu":
            typed.append(element_of(x.dtype))
        elif (kind := np.asarray(x).dtype.kind) in _FOR_NUMBERS:
            untyped.append(_FOR_NUMBERS[kind])
    typed.sort(key=lambda element: -element.dtype.itemsize)
    common = max([*typed, *untyped], key=_standing, default=I32)  # The first among equals.
    if common.is_integer:  # int8 and uint8 meet in int16.
        common = element_of(np.result_type(common.dtype, *(x.dtype for x in typed)))
    return [b.cast(x, common) for x in operands]


def _standing(element: Element) -> tuple[bool, ...]:
    return element.is_complex, element.is_float, element is not BOOL


def as_tensor(x: Any) -> Expr:
    return promoted(x)[0]


def floats(x: Any) -> Expr:
    return promoted(x, to_float=True)[0]


def cast(x: Any, dtype: str | None) -> Expr:
    """Casts `x`. A cast to half precision rounds, but its result stays in float32."""
    if dtype is None:
        return as_tensor(x)
    element = element_named(dtype)
    return b.cast(b.cast(as_tensor(x), element), widened(element))


def saturate(x: Expr, element: Element) -> Expr:
    """Casts `x`, saturating at the limits of an integer type."""
    if not element.is_integer or x.element is BOOL:
        return b.cast(x, element)
    low, high = np.iinfo(element.dtype).min, np.iinfo(element.dtype).max
    if x.element.is_integer:
        low, high = max(low, np.iinfo(x.dtype).min), min(high, np.iinfo(x.dtype).max)
    elif int(x.dtype.type(high)) > high:  # As a float, it would round up and overflow.
        high = np.nextafter(x.dtype.type(high), x.dtype.type(0))
    return b.cast(b.clip(x, low, high), element)

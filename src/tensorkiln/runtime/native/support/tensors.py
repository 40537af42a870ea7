"""What any tensor of native code must be."""

from __future__ import annotations

import math

from tensorkiln.ir import BOOL, F32, I8, I32, I64, U8, Quantized, Value
from tensorkiln.rewrite import require

MAX_ELEMENTS = 1 << 28  # So that offsets fit 32 bits.
MAX_RANK = 8
INTEGERS = I32, I64


def check_value(value: Value) -> None:
    shape = value.static_shape
    require(len(shape) <= MAX_RANK, "a tensor has too many axes")
    lists_nothing = shape == (0,) and value.element in INTEGERS  # As the shape of a scalar does.
    require(0 not in shape or lists_nothing, "a tensor is empty")
    require(math.prod(shape) <= MAX_ELEMENTS, "a tensor is too large")
    if value.constant is not None:
        _check_constant(value)


def _check_constant(value: Value) -> None:
    array, element = value.array, value.element
    require((array.shape, array.dtype) == (value.shape, value.dtype), "a constant belies its type")
    if isinstance(element, Quantized) and not element.is_per_tensor:
        if size := element.block_size:
            fits = (*element.scales.shape[:-1], element.scales.shape[-1] * size) == array.shape
        else:
            fits = element.scales.shape == (array.shape[element.axis or 0],)
        require(fits and (element.block_size or element.axis in range(array.ndim)), "odd scales")


def check_tensor(value: Value) -> None:
    check_value(value)
    require(0 not in value.shape, "a tensor is empty")
    element = value.element
    if isinstance(element, Quantized):
        require(element.storage in (I8, U8) and element.is_per_tensor, "it is not 8-bit per tensor")
        low, high = element.storage.limits
        require(low <= element.limits[0] <= element.limits[1] <= high, "its limits are not 8-bit")
        require(low <= element.zero_points <= high, "its zero point is out of range")
        require(1e-18 < element.scales < 1e18, "its scale is out of range")
    else:
        require(element in (F32, BOOL, *INTEGERS), f"it is on {element}")

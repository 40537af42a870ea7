"""How a tensor should lie in memory, going by the ops that use it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.ir import Op, Value
from tensorkiln.runtime.native.image import ALIGNMENT
from tensorkiln.runtime.native.support import kinds
from tensorkiln.runtime.native.views import Margin, View


def only_user(value: Value) -> Op | None:
    return next((op for op in value.users if value.used_once and op.block is value.block), None)


def margin_for(op: Op) -> Margin | None:
    """Returns the border that `op` reads around its input, if that is an image."""
    match op:
        case tfl.Convolution() | tfl.Pool2D():
            return window_margin(op)
        case tfl.Pad(input, paddings) if input.rank == 4 and not paddings.array[[0, 3]].any():
            return Margin(paddings.array[1:3].tolist(), 0)
    return None


def window_margin(op: tfl.Convolution | tfl.Pool2D) -> Margin:
    """Returns a margin that changes no result: zeros, or for a maximum the least value."""
    pads = op.window.pads(op.input.static_shape[1:3])
    if not isinstance(op, tfl.MaxPool2D):
        return Margin(pads, 0)
    element = quantized_element(op.input)
    least = element.storage.limits[0] - int(element.zero_points) if element else -math.inf
    return Margin(pads, least)


def owns_padding(value: Value, fill: float) -> bool:
    """Returns whether `fill` may be written past its dynamic sizes, where nothing else lies."""
    is_fresh = isinstance(value.op, (*kinds.LAYERS, *kinds.ELEMENTWISE, *kinds.POOLS))
    is_padded = isinstance(value.op, tfl.Pad) and fill == 0 and value.op.paddings.array.any()
    return value.used_once and (is_fresh or bool(is_padded)) and not tfl.is_weight(value)


def wanted_margin(value: Value) -> Margin | None:
    """Returns a margin for the first user that wants any, and all that want the same fill."""
    margins = [margin for op in value.users if (margin := margin_for(op)) and np.any(margin.pads)]
    if not margins:
        return None
    alike = [margin.pads for margin in margins if margin.fill == margins[0].fill]
    return Margin(np.max(alike, 0).tolist(), margins[0].fill)


def wanted_order(value: Value) -> Sequence[int]:
    """Returns its axes as they should lie in memory: as after a transpose of whole rows."""
    user = only_user(value)
    takes_any_order = isinstance(value.op, (tfl.BatchMatMul, *kinds.ELEMENTWISE))
    if isinstance(user, tfl.Transpose) and takes_any_order:
        order = [axis % value.rank for axis in user.perm.ints]
        if order[-1:] == [value.rank - 1]:
            return order
    return range(value.rank)


def staggered(shape: tuple[int, ...], dtype: np.dtype[Any], zero: int) -> View:
    """Allocates rows, padded if their length would map them all to the same cache sets."""
    if math.prod(shape[:-1]) < 8 or shape[-1] * dtype.itemsize % 1024:
        return View.empty(shape, dtype, zero)
    longer = *shape[:-1], shape[-1] + ALIGNMENT // dtype.itemsize
    return View.empty(longer, dtype, zero)[..., : shape[-1]]


def empty_port(value: Value) -> View:
    return View.empty(value.static_shape, value.dtype, zero_in(value.dtype, value))


def zero_in(dtype: np.dtype[Any], value: Value) -> int:
    """Returns the stored zero: bytes keep their place in the range, wider types are centered."""
    element = quantized_element(value)
    if element is None or dtype.itemsize > 1:
        return 0
    return int(element.zero_points) - element.storage.limits[0] + int(np.iinfo(dtype).min)
